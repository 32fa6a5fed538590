"""What `dag.test()` cannot show on Airflow 2: a real scheduler and triggerer, and a process for each try."""

import pytest

from tests.airflow.world import World, by_id, digest
from tests.services.airflow_stack import AIRFLOW_2

pytestmark = pytest.mark.services


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    world = World(tmp_path_factory.mktemp("airflow2"), bin_folder=AIRFLOW_2, files=["scheduled"])
    with world.stack as stack:
        stack.wait("upstream", stack.trigger("upstream", run_id="first"))
        stack.wait("downstream")
    return world


def test_recording_changes_no_outcome(world):
    assert {task for task, state in world.stack.states("upstream").items() if state != "success"} == {
        "killed"
    }
    assert world.stack.states("downstream") == {"reads_feed": "success"}


def test_a_deferred_task_keeps_the_digest_from_before(world):
    assert world.run("upstream.deferred")["inputs"][0]["digests"] == digest("before\n")
    assert world.attempts("upstream.deferred") == [("succeeded", True)]


def test_a_mapped_task_gets_a_manifest_for_each_index(world):
    digests = [world.run(f"upstream.mapped[{index}]")["outputs"][0]["digests"] for index in (0, 1)]
    assert digests == [digest("x"), digest("y")]


def test_a_killed_try_is_visible_as_incomplete(world):
    assert world.attempts("upstream.killed") == [(None, False)]
    assert world.cli("verify", "run:upstream/first").code == 2


def test_the_id_reaches_the_xcom_the_log_and_another_dag(world):
    manifest_id = world.id("upstream.feeds")
    assert world.xcom("upstream", "feeds") == {"manifest_id": manifest_id}
    assert world.event_extras("feeds") == [{"runfacts/manifest_id": manifest_id}]
    assert world.stack.task_log("upstream", "first", "feeds").count(f"runfacts verify {manifest_id}") == 1
    assert by_id(world.run("downstream.reads_feed"), "inputs")["out/feed.txt"]["producers"] == [manifest_id]


def test_a_task_that_declares_nothing_has_its_own_files_and_none_of_airflows(world):
    run = world.run("upstream.undeclared")
    assert [(entry["path"], entry["producers"]) for entry in run["inputs"]] == [
        ("out/feed.txt", [world.id("upstream.feeds")])
    ]
    assert [entry["path"] for entry in run["outputs"]] == ["out/undeclared.txt"]
    assert "the network" not in run["runtime"].get("unseen", ())
