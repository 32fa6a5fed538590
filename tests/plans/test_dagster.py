import json
import shutil
from pathlib import Path

import jsonschema
import pytest

from runfacts.plans import loader
from tests.meltano.support import edit
from tests.plans.pipelines import against_plan, copy_flights, read, run_python, steps_of, values_of
from tests.support import cli, everything_in, stored_manifests, write


def copy_warehouse(folder):
    return shutil.copytree(
        Path(__file__).with_name("warehouse"), folder, ignore=shutil.ignore_patterns("__pycache__")
    )


def compile_warehouse(folder, *options):
    return cli("compile", "dagster", folder / "shop/defs.py", "--output-dir", folder / "plans", *options)


def plan(folder, context):
    return folder / f"plans/runfacts-plan.{context}.json"


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    folder = copy_warehouse(tmp_path_factory.mktemp("dagster") / "warehouse")
    with pytest.MonkeyPatch.context() as patch:
        for name in ("REGION", "WAREHOUSE_TOKEN", "DEPLOYMENT"):
            patch.setenv(name, "PLANTED-shell")
        result = compile_warehouse(folder)
    assert result.code == 0, result.err
    write(folder.parent / "printed", result.out + result.err)
    return folder


def test_each_schedule_goes_with_its_own_job(warehouse):
    contexts = [
        ".",
        ".chores",
        ".sales",
        "by_the_clock.sales",
        "fixed.chores",
        "needs_resource.chores",
        "nightly.sales",
    ]
    expected = {plan(warehouse, f"{environment}.{rest}") for environment in ("", "prod") for rest in contexts}
    assert set((warehouse / "plans").iterdir()) == expected
    validator = jsonschema.Draft202012Validator(cli("schema", "plan").json)
    for file in expected:
        validator.validate(read(file))
    assert list(steps_of(plan(warehouse, ".."))) == ["chores.double", "chores.split", "orders", "revenue"]


def test_secrets_are_named_and_a_literal_one_is_warned_of(warehouse):
    printed = (warehouse.parent / "printed").read_text()
    assert "PLANTED" not in everything_in(warehouse / "plans").decode() + printed
    assert "warning: warehouse.password is a secret written in the project" in printed
    secrets = steps_of(plan(warehouse, "..sales"))["orders"]["secretRefs"]
    assert [secret["name"] for secret in secrets] == ["WAREHOUSE_TOKEN", "warehouse.password"]


def test_config_follows_environment_job_and_schedule(warehouse):
    def config(context, step="orders"):
        found = steps_of(plan(warehouse, context))[step]
        return values_of(found), found.get("runTimeParameters")

    assert config("..sales") == ({"batch": 10, "day": "none", "region": "eu"}, None)
    assert config("prod..sales")[0]["batch"] == 100
    assert config("prod.nightly.sales") == ({"batch": 500, "region": "eu"}, ["day"])
    assert config(".by_the_clock.sales") == ({"batch": 10, "region": "eu"}, ["day"])
    assert config(".fixed.chores", "chores.split") == ({"folder": "/srv", "parts": 3}, None)
    unknown = {"code": "schedule-config-unknown", "subject": "needs_resource"}
    assert unknown in read(plan(warehouse, ".needs_resource.chores"))["gaps"]


def test_assets_have_their_deps_partitions_resources_and_columns(warehouse):
    file = plan(warehouse, ".nightly.sales")
    orders, revenue = steps_of(file).values()
    assert (revenue["upstream"], orders["transformation"]["version"]) == (["orders"], "3")
    assert orders["attributes"]["resources"] == ["io_manager", "warehouse"]
    assert orders["attributes"]["partitions"]["start"] == "2024-01-01T00:00:00+00:00"
    assert orders["inputs"] == [{"id": "rates_${RUN_TIME}", "unresolved": "declared-at-run-time"}]
    assert (read(file)["schedule"]["cron"], read(file)["schedule"]["timezone"]) == (
        ["0 2 * * *"],
        "Europe/Paris",
    )
    [stream] = read(file)["streams"]
    assert (stream["name"], stream["key_properties"]) == ("orders", ["id"])
    types = {name: column.get("type") for name, column in stream["schema"]["properties"].items()}
    assert types == {"id": "integer", "placed": ["string", "null"], "area": None}


def test_an_unchanged_project_is_not_imported_wherever_it_lies(warehouse, tmp_path, monkeypatch):
    moved = shutil.copytree(warehouse, tmp_path / "moved")
    assert compile_warehouse(moved, "--check", "--environment", "prod").code == 0
    monkeypatch.setattr(loader, "run_isolated", lambda *_, **__: pytest.fail("compiled"))
    assert {file["state"] for file in compile_warehouse(moved, "--json").json["files"]} == {"kept"}
    write(moved / "sql/new.sql", "")
    with pytest.raises(pytest.fail.Exception, match="compiled"):
        compile_warehouse(moved)


def test_runs_follow_the_plan_of_their_schedule_and_job(warehouse, tmp_path):
    moved = shutil.copytree(warehouse, tmp_path / "moved")
    source = """
import datetime, dagster as dg
from shop.defs import defs, nightly
tick = dg.build_schedule_context(scheduled_execution_time=datetime.datetime(2024, 5, 5))
defs.resolve_job_def("sales").execute_in_process(nightly(tick).run_config, partition_key="2024-01-02")
defs.resolve_job_def("chores").execute_in_process()
"""
    run_python(moved, source, WAREHOUSE_TOKEN="x")
    manifests = stored_manifests(moved / ".runfacts")
    assert len(manifests) == 5
    for manifest in manifests:
        context = {"sales": ".nightly.sales", "chores": "..chores"}[manifest["run"]["context"]["job"]]
        assert list(against_plan(manifest, plan(warehouse, context), moved / ".runfacts")) == [
            "plan-followed"
        ]
    drift = against_plan(manifests[0], plan(warehouse, "..sales"), moved / ".runfacts")["plan-drift"]
    assert "orders: the parameter batch is 10 in the plan, but 500 in the run." in drift


def test_compare_names_the_files_that_a_deploy_changes(warehouse, tmp_path):
    moved = shutil.copytree(warehouse, tmp_path / "moved")
    edit(moved / "sql/orders.sql", "1", "2")
    edit(moved / "shop/rules.py", "RATE = 2", "RATE = 3")
    assert compile_warehouse(moved, "--environment", "").code == 0
    result = cli("compare", plan(warehouse, "..sales"), plan(moved, "..sales"))
    assert result.messages("plans-differ") == [
        "(modules): shop/rules.py differs, and any step may use it.",
        "orders: the code sql differs, in sql/orders.sql.",
    ]


def test_nothing_from_a_dotenv_reaches_a_plan(here):
    write(".env", "BUCKET=PLANTED-bucket\nLABEL='PLANTED label'\nPIN=48151623\nNAME=report\n")
    source = """
import os, dagster as dg, dotenv
dotenv.load_dotenv(".env")

class Settings(dg.Config):
    label: str = os.environ["LABEL"]
    kind: str = "written here"
    pin: int = int(os.environ["PIN"])
    size: int = 3

@dg.asset(key=[os.environ["BUCKET"], "report"], metadata={"runfacts/path": f"/mnt/{os.environ['BUCKET']}/a"})
def report(config: Settings): ...

defs = dg.Definitions([report])
"""
    write("defs.py", source)
    result = cli("compile", "dagster", "defs.py", "--output", "plan.json")
    assert "opens a .env file" in result.err
    text = Path("plan.json").read_text()
    assert "PLANTED" not in text
    assert "48151623" not in text
    assert list(json.loads(text)["sources"]["files"]) == ["defs.py"]
    step = steps_of("plan.json")["${BUCKET}/report"]
    assert values_of(step) == {"kind": "dotenv-opened", "pin": "dotenv-opened", "size": 3}


def test_an_import_error_leaves_the_plans_as_they_were(warehouse, tmp_path):
    moved = shutil.copytree(warehouse, tmp_path / "moved")
    edit(moved / "shop/rules.py", "RATE = 2", "raise ValueError('PLANTED')")
    result = compile_warehouse(moved, "--environment", "prod")
    message = "runfacts: shop/rules.py, line 3: ValueError while loading (in the environment prod)\n"
    assert (result.code, result.err) == (2, message)
    assert read(plan(moved, "prod..")) == read(plan(warehouse, "prod.."))


def test_the_example_follows_its_plan_until_something_is_changed(tmp_path, monkeypatch):
    flights = copy_flights(tmp_path / "flights")
    monkeypatch.chdir(flights)
    declared = '@dg.asset(metadata={"runfacts/code": "airline_delays.sql"})'  # a plan holds what is declared
    edit(flights / "dagster_defs.py", "@dg.asset\ndef airline_delays", f"{declared}\ndef airline_delays")
    assert cli("compile", "dagster", "dagster_defs.py", "--output", "plan.json").code == 0
    source = """
import pathlib
from dagster_defs import defs
job = defs.resolve_implicit_global_asset_job_def()
job.execute_in_process()
last = [defs.resolve_assets_def("airline_delays").key]
config = {"ops": {"airline_delays": {"config": {"late_after_minutes": 30}}}}
job.execute_in_process(config, asset_selection=last)
sql = pathlib.Path("airline_delays.sql")
sql.write_text(sql.read_text() + "-- edited")
job.execute_in_process(asset_selection=last)
"""
    run_python(flights, source, TAIL_NUMBER_SECRET="x")
    *planned, overridden, edited = stored_manifests(".runfacts")
    assert [list(against_plan(one, "plan.json", ".runfacts")) for one in planned] == [["plan-followed"]] * 7
    assert against_plan(overridden, "plan.json", ".runfacts") == {
        "plan-drift": [
            "airline_delays: the parameter late_after_minutes is 15 in the plan, but 30 in the run."
        ]
    }
    result = cli("verify", edited["integrity"]["digest"], "--plan", "plan.json")
    assert result.verdict == (1, "plan-drift")
    assert result.messages("plan-drift") == ["airline_delays: the code airline_delays.sql differs."]

    edit(flights / "delays.py", "What the", "All that the")
    assert cli("compile", "dagster", "dagster_defs.py", "--output", "plan.json").code == 0
    drift = against_plan(planned[0], "plan.json", ".runfacts")["plan-drift"]
    assert [message.partition(": ")[2] for message in drift] == ["the module delays.py differs."]
