"""Tasks that declare nothing, on Airflow 3 and on Airflow 2."""

import pytest

from tests.airflow.world import DAY, World, digest
from tests.services.airflow_stack import AIRFLOW_2, CURRENT

TOKEN = "q8ZrT2vLx9KbW4nYp6Hc"


@pytest.fixture(
    scope="module", params=[CURRENT, pytest.param(AIRFLOW_2, marks=pytest.mark.services)], ids="32"
)
def world(request, tmp_path_factory):
    world = World(tmp_path_factory.mktemp("observed"), bin_folder=request.param, files=["undeclared"])
    world.run_in_one_process({"file": "undeclared.py", "dag": "undeclared", "conf": {"note": TOKEN}})
    return world


def seen(run, side):
    return [(entry["id"], entry.get("partition"), entry["observed"]) for entry in run.get(side, ())]


def test_a_task_gets_its_own_files_and_none_of_airflows(world):
    run = world.run("undeclared.copy")
    assert seen(run, "inputs") == [("in/raw.csv", None, True)]
    assert seen(run, "outputs") == [("out/copy-{partition}.csv", DAY, True)]
    assert run["outputs"][0]["digests"] == digest("b\na\n")
    assert "the network" not in run["runtime"]["unseen"]


def test_an_object_storage_path_links_to_the_task_before(world):
    run = world.run("undeclared.through_object_path")
    assert run["inputs"][0]["producers"] == [world.id("undeclared.copy")]
    assert world.cli("verify", "out/upper.csv", "--chain").code == 0


def test_what_a_hook_reports_is_named(world):
    (output,) = world.run("undeclared.through_a_hook")["outputs"]
    assert (output["id"], output["unresolved"]) == ("gs://bucket/report.csv", "no-root")


def test_an_inlet_that_an_operator_adds_while_it_runs_is_an_input(world):
    (entry,) = world.run("undeclared.late_inlet")["inputs"]
    assert (entry["path"], entry["digests"]) == ("in/deferred.txt", digest("before\n"))


def test_a_token_in_the_runs_conf_is_withheld(world):
    assert {"name": "note", "withheld": "not-plain"} in world.run("undeclared.through_object_path")[
        "parameters"
    ]
    assert TOKEN not in world.all_that_we_wrote()
