"""Tasks that are written in unusual ways: recording neither disturbs nor misreads them."""

import pytest

from tests.airflow.world import CONF, World, by_id, names
from tests.services.airflow_stack import AIRFLOW_2, CURRENT


@pytest.fixture(
    scope="module", params=[CURRENT, pytest.param(AIRFLOW_2, marks=pytest.mark.services)], ids=["3", "2"]
)
def world(request, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("unusual"), bin_folder=request.param, files=["unusual"])
    runs = [{"dag": "unusual"}, {"dag": "unusual_bare", "conf": CONF}]
    world.run_in_one_process(*({"file": "unusual.py", "enabled": False, **run} for run in runs))
    return world


def test_an_operators_own_attributes_and_hook_methods_stay_as_they_are(world):
    assert set(world.stack.states("unusual").values()) == {"success"}
    assert sorted((world.data / "unusual.log").read_text().split()) == ["StaticHooks", "skip=0", "static"]
    assert world.attempts("unusual.static_hooks") == [("succeeded", True)]


def test_a_dags_own_filter_is_named_and_never_called_by_us(world):
    assert (world.data / "vault.log").read_text().split() == ["db"]
    assert world.run("unusual.filtered")["runtime"]["unseen"] == ["from_vault", "the command bash"]


def test_what_a_callable_brings_along_is_unseen_unless_the_source_spells_it_out(world):
    unseen = set(world.run("unusual.brings_along")["runtime"]["unseen"])
    assert unseen == {"MODE", "PLANTED", "POKE_SECONDS", "python_callable", "run_id"}


def test_a_path_object_is_a_path_whatever_it_looks_like(world):
    assert "digests" in world.run("unusual.filtered")["inputs"][0]


def test_an_outlet_that_some_indices_share_is_not_hashed(world):
    outputs = by_id(world.run("unusual.crossed[0]"), "outputs")
    assert outputs["by_one"]["unresolved"] == "shared-by-map-indices" and "digests" in outputs["by_both"]


def test_a_connection_id_that_was_rendered_in_place_is_not_stored(world):
    assert names(world.run("unusual_bare.rendered")["secretRefs"]) == {"(dynamic)"}
    assert "MARKER" not in world.all_that_we_wrote()
