"""Every kind of task, and every planted secret: under `dag.test()` on Airflow 3 and 2, and a real scheduler.

The tests that only a scheduler can serve are here too, so that they share its start.
"""

import json
import re
import shlex
from urllib.parse import urlsplit

import pytest

from tests.airflow.world import CONF, DAY, World, by_id, code_files, digest, gaps, names, parameters
from tests.services.airflow_stack import AIRFLOW_2, PASSWORD
from tests.services.browser import chromium
from tests.support import cli

services = pytest.mark.services
DONE = ("succeeded", True)


def in_one_process(folder, **options):
    world = World(folder, files=["kinds", "secrets_everywhere"], **options)
    world.run_in_one_process(
        {"file": "kinds.py", "dag": "kinds"},
        {"file": "secrets_everywhere.py", "dag": "secrets", "conf": CONF},
    )
    return world


@pytest.fixture(scope="module")
def on_airflow_3(tmp_path_factory):
    return in_one_process(tmp_path_factory.mktemp("airflow3"))


@pytest.fixture(scope="module")
def on_airflow_2(tmp_path_factory):
    return in_one_process(tmp_path_factory.mktemp("airflow2"), bin_folder=AIRFLOW_2)


@pytest.fixture(scope="module")
def scheduled(tmp_path_factory):
    env = {"POKE_SECONDS": "10", "AIRFLOW__CORE__AUTH_MANAGER": "one_dag_auth.OneDagAuthManager"}
    world = World(
        tmp_path_factory.mktemp("scheduled"), files=["kinds", "secrets_everywhere", "scheduled"], env=env
    )
    with world.stack as stack:
        stack.trigger("kinds", run_id="first", logical_date=f"{DAY}T00:00:00Z")
        stack.trigger("secrets", conf=CONF)
        stack.trigger("upstream", run_id="first")
        stack.trigger("base")
        for dag_id in ("kinds", "secrets", "upstream", "downstream", "after_decision", "base", "derived"):
            stack.wait(dag_id)
        stack.wait_until(lambda: world.attempts("derived.derived") == [DONE], "the last success callback")
        yield world


@pytest.fixture(
    params=[
        "on_airflow_3",
        pytest.param("on_airflow_2", marks=services),
        pytest.param("scheduled", marks=services),
    ]
)
def world(request):
    return request.getfixturevalue(request.param)


def test_recording_changes_no_outcome(world):
    unusual = {task: state for task, state in world.stack.states("kinds").items() if state != "success"}
    assert unusual == {"not_chosen": "skipped", "skips": "skipped", "fails_late": "failed"}
    assert set(world.stack.states("secrets").values()) == {"success"}
    assert not [line for line in world.log_lines() if "could not" in line]


def test_a_classic_operator_gets_its_files_code_and_parameters(world):
    run = world.run("kinds.extract")
    assert by_id(run, "inputs")["in/raw.csv"]["digests"] == digest("b\na\n")
    assert code_files(run) == {"kinds.py"}
    assert parameters(run) == {"region": "eu"}
    assert {"name": "runfacts.logical_date", "value": f"{DAY}T00:00:00+00:00"} in run["parameters"]
    assert run["transformation"]["id"] == "kinds.extract"
    assert not gaps(run) and run["runtime"]["unseen"] == ["AIRFLOW__RUNFACTS__ROOT", "the command bash"]


def test_a_dated_path_is_hashed_as_that_days_file(world):
    """datahub-project/datahub#9305: templated inlets arrive unrendered."""
    (daily,) = world.run("kinds.extract")["outputs"]
    assert (daily["id"], daily["partition"], daily["path"]) == ("daily", DAY, f"out/{DAY}.csv")
    assert daily["digests"] == digest("a\nb\n")
    run = world.run("kinds.total")
    assert run["inputs"][0]["producers"] == [world.id("kinds.extract")]
    assert [(one["id"], one["path"]) for one in run["outputs"]] == [
        ("out/total-{{ ds_nodash }}.txt", "out/total-20240301.txt")
    ]
    assert parameters(run) == {"region": "eu", "factor": 2, "columns.0": "id", "columns.1": "amount"}
    assert world.cli("verify", world.id("kinds.total"), "--chain").code == 0


def test_the_id_is_in_the_xcom_the_event_and_a_command_that_works(world):
    manifest_id = world.id("kinds.extract")
    assert world.xcom("kinds", "extract") == {"manifest_id": manifest_id}
    assert world.event_extras("extract")[0] == {"runfacts/manifest_id": manifest_id}
    line = next(line for line in world.log_lines() if manifest_id in line)
    command = re.search(r"runfacts (verify \w+( --\w+ [\w/=.-]+)+)", line)[1]
    assert cli(*shlex.split(command)).verdict == (0, "verification-complete")


def test_a_task_that_declares_nothing_keeps_its_parents_and_never_passes(world):
    run = world.run("kinds.undeclared")
    assert run["parents"] == [world.id("kinds.extract")]
    assert gaps(run) == {("outputs-undeclared", "kinds.undeclared")}
    assert world.attempts("kinds.empty") == world.attempts("kinds.waits") == []
    verdict = world.cli("verify", world.id("kinds.undeclared"))
    assert verdict.code == 2 and "no-evidence-recorded" in verdict.rules


def test_an_xcom_argument_is_a_gap_and_a_parent(world):
    run = world.run("kinds.uses_xcom")
    assert ("value-not-digested", "names") in gaps(run)
    assert run["parents"] == [world.id("kinds.total")] and "inputs" not in run


def test_a_mapped_task_gets_a_manifest_for_each_index(world):
    """apache/airflow#24547: a policy that sets callbacks breaks mapped tasks."""
    for index, name in enumerate("xy"):
        run = world.run(f"kinds.mapped[{index}]")
        outputs = by_id(run, "outputs")
        assert parameters(run)["name"] == name
        assert (outputs["part"]["partition"], outputs["part"]["digests"]) == (name, digest(name))
        assert outputs["out/all.txt"]["unresolved"] == "shared-by-map-indices"
        assert world.attempts(f"kinds.mapped[{index}]") == [DONE]


def test_an_index_of_a_mapped_group_follows_only_its_own(world):
    for index, size in enumerate((10, 20)):
        first = world.run(f"kinds.group.first[{index}]")
        assert (parameters(first)["size"], first["outputs"][0]["bytes"]) == (size, size)
        assert world.run(f"kinds.group.second[{index}]")["parents"] == [
            world.id(f"kinds.group.first[{index}]")
        ]


def test_a_locator_covers_its_class(world):
    run = world.run("kinds.located[1]")
    assert (run["inputs"][0]["path"], run["outputs"][0]["path"]) == ("in/raw.csv", "out/c2.csv")
    assert code_files(run) == {"kinds.py", "own_operators.py"}
    assert world.cli("verify", world.id("kinds.located[1]")).code == 0


def test_current_declares_paths_at_run_time(world):
    run = world.run("kinds.dynamic")
    assert by_id(run, "inputs")["rates"]["digests"] == digest("b\na\n")
    assert by_id(run, "outputs")["found"]["digests"] == digest("written\n") and not gaps(run)


def test_a_deferred_task_keeps_the_digest_from_before(world):
    """apache/airflow#41707: a deferred task runs its pre-execute hook again."""
    run = world.run("kinds.deferred")
    assert run["inputs"][0]["digests"] == digest("before\n")
    assert gaps(run) == {("input-changed-during-step", "in/deferred.txt")}
    assert world.attempts("kinds.deferred") == [DONE]


def test_a_rescheduled_sensor_leaves_no_attempt_open(world):
    assert world.attempts("kinds.rescheduled") == [("skipped", False), DONE]


def test_a_branch_is_recorded_and_what_it_skips_is_not(world):
    assert world.attempts("kinds.branch") == [DONE]
    assert world.xcom("kinds", "branch") == {"manifest_id": world.id("kinds.branch")}
    assert world.event_extras("branch") == [{"runfacts/manifest_id": world.id("kinds.branch")}]
    assert world.attempts("kinds.not_chosen") == []


def test_only_the_try_that_succeeded_has_a_manifest(world):
    assert world.attempts("kinds.retried") == [("failed", False), DONE]
    run = world.run("kinds.retried")
    assert (run["context"]["attempt"], run["outputs"][0]["digests"]) == (2, digest("try 2"))


def test_a_try_that_failed_or_was_skipped_is_no_producer(world):
    assert world.attempts("kinds.skips") == [("skipped", False)]
    assert world.attempts("kinds.fails_late") == [("failed", world.stack.is_3)]
    run = world.run("kinds.reads_leftovers")
    assert [(one.get("producers"), one["producerUnknown"]) for one in run["inputs"]] == [(None, True)] * 2
    assert "parents" not in run


def test_the_users_own_hooks_and_callbacks_run_first(world):
    assert (world.data / "hooks.log").read_text().splitlines() == ["pre", "post result", "success"]
    assert world.cli("verify", world.id("kinds.hooked")).code == 0
    assert world.event_extras("hooked") == [{"rows": 7, "runfacts/manifest_id": world.id("kinds.hooked")}]


@pytest.mark.parametrize("step", ["kinds.overriding", "kinds.overriding_mapped[0]"])
def test_hook_methods_that_skip_super_run_first_too(world, step):
    run = world.run(step)
    assert [one["digests"] for one in (*run["inputs"], *run["outputs"])] == [digest("written\n")] * 2
    assert not gaps(run)
    assert sorted((world.data / "overriding.log").read_text().split()) == ["0", "plain"]


def test_an_alias_stands_for_the_assets_behind_it(world):
    assert by_id(world.run("kinds.exports"), "outputs")["out/export-7.csv"]["digests"] == digest("written\n")
    assert world.event_extras("exports") == [{"rows": 1, "runfacts/manifest_id": world.id("kinds.exports")}]
    (read,) = world.run("kinds.reads_alias")["inputs"]
    assert (read["id"], read["producers"]) == ("out/export-7.csv", [world.id("kinds.exports")])


def test_what_cannot_be_hashed_is_listed_with_its_reason(world):
    assert {one["id"]: one["unresolved"] for one in world.run("kinds.unhashable")["inputs"]} == {
        "orders": "no-location",
        "x-store://bucket/key": "no-root",
        "in/missing.csv": "not-found",
        "by_connection": "template-unresolved",
        "by_default": "template-unresolved",
    }


def test_no_planted_marker_is_in_anything_that_we_write(world):
    rendered = (world.data / "rendered.log").read_text()
    for name in ("warehouse", "footer_text", "pod_token", "read_at_parse_time", "api", "mapped"):
        assert f"MARKER-{name}" in rendered
    assert re.findall(r"(?i)marker[\w-]*", world.all_that_we_wrote()) == []


def test_the_secrets_backend_gets_no_call_from_us(world):
    calls = (world.data / "secrets.log").read_text().splitlines()
    assert "airflow warehouse" in calls
    assert not [
        call
        for call in calls
        if call.startswith("runfacts") or call.split()[1] in ("never_rendered", "declared_only")
    ]


def test_a_template_gives_only_the_names_of_its_secrets(world):
    """Captured SQL leaks (OpenLineage/OpenLineage#920), as do nested objects (apache/airflow#69021)."""
    run = world.run("secrets.query")
    assert names(run["secretRefs"]) == {"declared_only", "warehouse", "never_rendered", "pod_token", "login"}
    assert {"footer_text", "warehouse", "baked"} <= set(run["runtime"]["unseen"])
    assert code_files(run) == {
        "secrets_everywhere.py",
        "own_operators.py",
        "sql/report.sql",
        "sql/footer.sql",
    }
    assert parameters(run) == {
        "region": "us",
        "image": "registry.example/etl:1.4",
        "extra": "undeclared",
        "deep": "undeclared",
    }


def test_only_strings_that_the_source_spells_out_are_recorded(world):
    run = world.run("secrets.arguments")
    own = {name: value for name, value in parameters(run).items() if name not in CONF}
    assert own == {"nested.plain": "kept", "link": "may-hold-credential", "size": 3}
    assert {"baked_in", "nested.inner.0", "by_key", "api"} <= set(run["runtime"]["unseen"])
    assert names(run["secretRefs"]) == {"api", "dsn", "login"}
    assert set(by_id(run, "inputs")) == {"x-db://host/db", "x-web://host/file"}
    shell = world.run("secrets.shell")
    assert {"read_at_parse_time", "env", "MODE", "mode", "smtp"} <= set(shell["runtime"]["unseen"])
    assert {"name": "API_TOKEN", "source": "env"} in shell["secretRefs"]


# Only under a real scheduler, triggerer and API server.


@services
def test_a_killed_try_is_visible_as_incomplete(scheduled):
    assert scheduled.stack.states("upstream")["killed"] == "failed"
    assert scheduled.attempts("upstream.killed") == [(None, False)]
    assert scheduled.cli("verify", "run:upstream/first").code == 2
    status, page = scheduled.stack.request("GET", "/runfacts/dags/upstream/tasks/killed?run_id=first")
    assert status == 404 and "it was killed" in page


@services
def test_a_virtualenv_task_is_recorded(scheduled):
    run = scheduled.run("upstream.in_virtualenv")
    assert (run["outputs"][0]["digests"], parameters(run)) == (digest("written"), {"name": "venv.dat"})


@services
def test_a_producer_is_found_across_dags_and_a_missing_date_is_a_reason(scheduled):
    inputs = by_id(scheduled.run("downstream.reads_feed"), "inputs")
    assert inputs["out/feed.txt"]["producers"] == [scheduled.id("upstream.feeds")]
    assert inputs["daily"]["unresolved"] == "template-unresolved"


@services
def test_the_task_that_triggered_a_run_is_its_parent(scheduled):
    assert scheduled.run("after_decision.follows")["parents"] == [scheduled.id("upstream.decides")]


@services
def test_assets_and_their_refs_form_a_chain(scheduled):
    (read,) = scheduled.run("derived.derived")["inputs"]
    assert (read["id"], read["producers"]) == ("base", [scheduled.id("base.base")])
    assert scheduled.cli("verify", "derived", "--chain").code == 0


@services
def test_a_cleared_task_gets_a_second_manifest_that_reproduces_the_first(scheduled):
    scheduled.stack.clear("kinds", "first", "dynamic")
    scheduled.stack.wait_until(lambda: scheduled.attempts("kinds.dynamic") == [DONE] * 2, "the second try")
    assert [one["run"]["context"]["attempt"] for one in scheduled.manifests("kinds.dynamic")] == [1, 2]
    assert scheduled.cli("compare", "found~1", "found").verdict == (0, "runs-reproduced")
    scheduled.stack.wait("kinds", "first")
    for number, manifest in enumerate(scheduled.manifests("kinds.dynamic"), 1):
        path = f"/runfacts/dags/kinds/tasks/dynamic?run_id=first&try_number={number}&json=1"
        assert json.loads(scheduled.stack.request("GET", path)[1]) == manifest


@services
def test_a_manifest_is_served_only_to_those_who_may_see_its_dag(scheduled):
    def status(path, user):
        return scheduled.stack.request("GET", f"/runfacts/dags/{path}", user=user)[0]

    assert status("kinds/tasks/extract?run_id=first", None) == 401
    assert status("kinds/tasks/extract?run_id=first", "viewer") == 200
    assert status("upstream/tasks/feeds?run_id=first", "admin") == 200
    assert status("upstream/tasks/feeds?run_id=first", "viewer") == 403
    assert status("upstream/tasks/feeds?run_id=first&dag_id=kinds", "viewer") == 403
    # The DAG "kinds.group" and its task "first" would have the same dotted name as a task of "kinds".
    assert status("kinds/tasks/group.first?run_id=first&map_index=0", "admin") == 200
    assert status("kinds.group/tasks/first?run_id=first&map_index=0", "admin") == 404
    page = scheduled.stack.request("GET", "/runfacts/dags/kinds/tasks/extract?run_id=%3Cscript%3E")[1]
    assert "&lt;script&gt;" in page and "<script>" not in page


@services
def test_the_tasks_page_links_to_its_manifest_in_a_browser(scheduled):
    stack = scheduled.stack
    with chromium() as browser:
        window = browser.new_context(viewport={"width": 1280, "height": 800})
        window.set_default_timeout(120_000)
        page = window.new_page()
        page.goto(stack.url)
        page.locator("input[name=username]").fill("admin")
        page.locator("input[name=password]").fill(PASSWORD)
        page.locator("button[type=submit]").click()
        page.wait_for_url(lambda address: not urlsplit(address).path.startswith("/auth"))
        page.goto(f"{stack.url}/dags/kinds/runs/first/tasks/total/details")
        link = page.get_by_role("link", name="Manifest")
        link.wait_for()
        page.screenshot(path=stack.home / "task.png")
        page.goto(link.evaluate("link => link.href"))
        text = page.inner_text("body")
        page.screenshot(path=stack.home / "manifest.png", full_page=True)
    assert scheduled.id("kinds.total") in text and "out/total-20240301.txt" in text and "succeeded" in text


@services
def test_a_task_that_declares_nothing_has_its_own_files_and_none_of_airflows(scheduled):
    run = scheduled.run("upstream.undeclared")
    assert [(entry["path"], entry["producers"]) for entry in run["inputs"]] == [
        ("out/feed.txt", [scheduled.id("upstream.feeds")])
    ]
    assert [entry["path"] for entry in run["outputs"]] == ["out/undeclared.txt"]
    assert "the network" not in run["runtime"].get("unseen", ())
