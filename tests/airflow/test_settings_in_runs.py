"""The bare hooks, `instrument`, and the settings that change a run. The policy is off throughout."""

import pytest

from tests.airflow.world import World, by_id, digest, gaps, parameters
from tests.services.airflow_stack import AIRFLOW_2, CURRENT
from tests.support import stored_manifests, write

# A step of another orchestrator, which shares the store.
DAGSTER_STEP = """
import os, dagster, runfacts, runfacts_dagster

root = os.environ["AIRFLOW__RUNFACTS__ROOT"]

@dagster.asset
def raw() -> None:
    runfacts.current().output("raw", f"{root}/in/raw.csv")
    with open(f"{root}/in/raw.csv", "w") as stream:
        stream.write("b\\na\\n")

@dagster.asset
def last() -> None:
    runfacts.current().input("sound", f"{root}/out/sound.txt")

settings = {"root": root, "store": os.environ["AIRFLOW__RUNFACTS__STORE"]}
defs = runfacts_dagster.with_manifests(dagster.Definitions([raw, last]), **settings)
job = defs.resolve_implicit_global_asset_job_def()
job.execute_in_process(asset_selection=[dagster.AssetKey(os.environ["ASSET"])])
"""


@pytest.fixture(
    scope="module", params=[CURRENT, pytest.param(AIRFLOW_2, marks=pytest.mark.services)], ids=["3", "2"]
)
def world(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    world = World(folder, bin_folder=request.param, files=["options", "frames"])
    runs = [{"dag": dag} for dag in ("by_hand", "values", "gated", "no_store", "checks", "reruns", "reruns")]
    runs += [{"dag": "reruns", "date": "2024-03-02"}, {"dag": "variables"}]
    if world.stack.is_3:  # the other environment has neither Dagster nor pandas
        runs.append({"dag": "frames", "file": "frames.py"})
        world.python(write(world.data / "step.py", DAGSTER_STEP), env={"ASSET": "raw"})
    world.run_in_one_process(*({"file": "options.py", "enabled": False, **run} for run in runs))
    return world


@pytest.fixture
def world_3(world):
    if not world.stack.is_3:
        pytest.skip("needs the main environment")
    return world


def test_the_pair_of_hooks_records_a_task(world):
    run = world.run("by_hand.both_hooks")
    assert run["inputs"][0]["digests"] == digest("b\na\n") and not gaps(run)
    assert world.attempts("by_hand.both_hooks") == [("succeeded", True)]
    assert world.xcom("by_hand", "both_hooks") == {"manifest_id": world.id("by_hand.both_hooks")}
    assert list(world.run("by_hand.with_settings")["outputs"][0]["digests"]) == ["sha256"]


def test_post_execute_alone_vouches_for_an_input_that_is_older_than_the_task(world):
    # Airflow 2's dag.test() gives a task no start, so nothing shows that the output is this run's.
    doubts = set() if world.stack.is_3 else {("output-not-written", "out/post_alone.txt")}
    assert gaps(world.run("by_hand.post_alone")) == doubts
    assert world.attempts("by_hand.post_alone") == [("succeeded", True)]
    assert world.cli("verify", "out/post_alone.txt").code == (2 if doubts else 0)


def test_one_task_can_be_instrumented_any_number_of_times(world):
    assert world.attempts("by_hand.one_task") == [("succeeded", True)]
    assert (world.attempts("by_hand.left_alone"), world.xcom("by_hand", "left_alone")) == ([], None)


def test_a_skipped_name_is_passed_over_in_the_chain(world):
    assert world.attempts("reruns.skip_me") == []
    assert world.run("reruns.dated")["parents"] == [world.id("reruns.steady")]


def test_only_an_unexplained_difference_is_called_nondeterministic(world):
    def rerun(name):
        return world.cli("compare", f"out/{name}.txt~2", f"out/{name}.txt~1")

    assert rerun("steady").verdict == rerun("dated").verdict == (0, "runs-reproduced")
    assert "output-nondeterministic" in rerun("unseeded").rules
    next_day = world.cli("compare", "out/dated.txt~1", "out/dated.txt")
    assert next_day.code == 1 and "output-nondeterministic" not in next_day.rules
    by_run_id = world.cli("compare", "out/stamped.txt~2", "out/stamped.txt~1")
    assert "output-nondeterministic" not in by_run_id.rules
    assert world.run("reruns.stamped")["runtime"]["unseen"] == ["run_id"]


def test_xcom_values_are_digested_on_request(world):
    (written,), (read,) = world.run("values.produce")["outputs"], world.run("values.consume")["inputs"]
    assert written["digests"] == read["digests"] == digest('{"a":"MARKER-xcom","b":[1,2]}')
    assert (read["id"], read["kind"], read["producers"]) == (
        "xcom:values.produce",
        "value",
        [world.id("values.produce")],
    )
    assert world.run("values.double[1]")["inputs"][0]["digests"] == digest("2")
    gather = world.run("values.gather")
    assert gather["inputs"][0]["digests"] == digest("[2,4]")
    assert set(gather["parents"]) == {world.id("values.double[0]"), world.id("values.double[1]")}
    assert world.cli("verify", "xcom:values.produce").code == 2
    assert "MARKER" not in world.all_that_we_wrote()


def test_xcom_values_are_followed_by_key_and_through_xcom_pull(world):
    keyed = world.id("values.keyed")
    for step, keys in (("pulls", {"high": "2", "pushed": "[3]"}), ("templated", {"low": "1"})):
        run = world.run(f"values.{step}")
        read = {entry["id"]: (entry["digests"], entry["producers"]) for entry in run["inputs"]}
        assert read == {f"xcom:values.keyed#{key}": (digest(text), [keyed]) for key, text in keys.items()}
        assert "value-not-digested" not in str(run.get("gaps"))


def test_gate_stops_a_task_whose_input_was_changed_outside(world):
    assert world.stack.states("gated")["stopped"] == "failed"
    assert not (world.data / "out/stopped.txt").exists()
    assert "out/guarded.txt was changed outside the pipeline" in world.output


def test_a_store_that_cannot_be_written_fails_no_task_unless_strict(world):
    assert world.stack.states("no_store") == {
        "carries_on": "success",
        "strict": "failed",
        "bad_setting": "success",
    }
    assert (world.data / "out/carries_on.txt").exists() and not (world.data / "out/strict.txt").exists()
    assert "cannot be written" in world.xcom("no_store", "carries_on")["error"]
    assert "max_hash_seconds" in world.xcom("no_store", "bad_setting")["error"]
    # Under `dag.test()`, Airflow 2 prints each line once for each of its handlers.
    once = world.output.count(f"runfacts verify {world.id('by_hand.both_hooks')}")
    assert world.output.count("could not record no_store.carries_on") == once > 0


def test_verify_operator_passes_only_on_a_pass_and_can_be_mapped(world):
    states = world.stack.states("checks")
    assert [states[f"verify[{index}]"] for index in range(3)] == ["success", "failed", "failed"]
    assert states["verify_xcom"] == "success" and world.attempts("checks.verify_xcom") == []
    assert "out/spoilt.txt did not verify (fail): output-digest-mismatch" in world.output
    assert "no-such-dataset did not verify (incomplete): manifest-unreadable" in world.output


def test_producers_are_found_between_airflow_and_dagster(world_3):
    world_3.python(world_3.data / "step.py", env={"ASSET": "last"})
    steps = {one["run"]["transformation"]["id"]: one for one in stored_manifests(world_3.store)}
    assert world_3.run("checks.sound")["inputs"][0]["producers"] == [steps["raw"]["integrity"]["digest"]]
    assert by_id(steps["last"]["run"], "inputs")["sound"]["producers"] == [world_3.id("checks.sound")]


def test_a_database_table_and_a_frame_in_xcom_get_table_digests(world_3):
    (stored,), frame = world_3.run("frames.loads")["outputs"], world_3.run("frames.frame")
    assert (stored["kind"], stored["root"], stored["table"]["rows"]) == ("table", "warehouse", 2)
    assert frame["inputs"][0]["producers"] == [world_3.id("frames.loads")]
    assert (frame["outputs"][0]["kind"], frame["outputs"][0]["table"]["digest"]) == (
        "value",
        stored["table"]["digest"],
    )
    counts = world_3.run("frames.counts")
    assert counts["inputs"][0]["producers"] == [world_3.id("frames.frame")] and "outputs" not in counts
    database = f"warehouse=sqlite:///{world_3.data}/warehouse.db"
    assert world_3.cli("verify", "x-orders", "--root", database).code == 0


def test_a_variable_that_may_be_read_has_the_value_that_the_task_fetched(world):
    in_code, in_template = world.run("variables.in_code"), world.run("variables.in_template")
    assert parameters(in_code) == {"zone": "a", "var.zone": "plain-zone", "POKE_SECONDS": "0.1"}
    assert {"other", "zone", "POKE_SECONDS"}.intersection(in_code["runtime"]["unseen"]) == {"other"}
    assert parameters(in_template) == {"zone": "a", "rate": "plain-rate"}
    assert "rate" not in in_template["runtime"]["unseen"]
    fetched = (world.data / "secrets.log").read_text().split()
    assert [fetched.count(name) for name in ("rate", "zone", "unused")] == [1, 1, 0]


def test_a_task_says_whether_it_uses_its_dates(world):
    steps = ("reruns.steady", "reruns.dated", "variables.in_code", "variables.in_template")
    assert [world.run(step)["runtime"]["usesSchedule"] for step in steps] == [False, True, False, True]
    assert "argument bash_command" in world.run("variables.in_template")["transformation"]["reached"]
