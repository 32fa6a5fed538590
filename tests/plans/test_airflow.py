import shutil
from pathlib import Path

import jsonschema
import pytest

from tests.plans.pipelines import against_plan, copy_flights, read, run_python, steps_of, values_of
from tests.support import cli, everything_in, stored_manifests, write


def compile_dags(folder, *options):
    return cli("compile", "airflow", folder, "--output-dir", folder / "plans", *options)


@pytest.fixture(scope="module")
def dags(tmp_path_factory):
    folder = tmp_path_factory.mktemp("airflow") / "dags"
    shutil.copytree(Path(__file__).with_name("dags"), folder, ignore=shutil.ignore_patterns("__pycache__"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REGION", "PLANTED-shell")
        patch.setenv("AIRFLOW_CONN_REPORTING", "postgresql://me:PLANTED-shell@db.invalid/reports")
        result = compile_dags(folder)
    assert result.code == 0, result.err
    write(folder.parent / "printed", result.out + result.err)
    return folder


def test_each_dag_is_a_job_with_its_timetable(dags):
    plans = {read(file)["context"]["job"]: read(file) for file in (dags / "plans").iterdir()}
    assert set(plans) == {None, "Reports", "on_clean"}
    for plan in plans.values():
        jsonschema.validate(plan, cli("schema", "plan").json)
    assert (plans["Reports"]["schedule"]["cron"], plans["Reports"]["schedule"]["timezone"]) == (
        ["0 3 * * *"],
        "UTC",
    )
    assert plans["on_clean"]["schedule"]["attributes"]["assets"] == {"any": ["clean", "other"]}
    assert len(plans[None]["steps"]) == 4


def test_tasks_are_listed_after_default_args_mapped_ones_too(dags):
    clean, join, report = steps_of(dags / "plans/runfacts-plan...%52eports.json").values()
    assert [step["attributes"]["retries"] for step in (clean, join, report)] == [2, 2, 5]
    assert (join["upstream"], report["upstream"]) == (["Reports.clean"], ["Reports.join"])
    assert (clean["attributes"]["mapped"], join["attributes"]["recorded"]) == (True, False)
    assert (values_of(clean), clean["runTimeParameters"]) == ({"limit": 10, "region": "eu"}, ["country"])
    assert clean["inputs"] == [{"id": "raw", "root": "fs", "path": "${PROJECT_ROOT}/raw/{{ ds }}.csv"}]
    assert clean["outputs"] == [{"id": "clean", "root": "fs", "path": "${PROJECT_ROOT}/clean.csv"}]
    assert report["attributes"]["connections"] == ["reporting", "warehouse"]
    assert [entry["path"] for entry in report["transformation"]["code"]] == ["reports.py", "sql/report.sql"]


def test_no_secret_is_in_a_plan(dags):
    printed = (dags.parent / "printed").read_text()
    assert "PLANTED" not in everything_in(dags / "plans").decode() + printed
    assert "Reports.clean: api_token is a secret written in the project" in printed
    assert "Reports: pin is a secret written in the project" in printed


def test_plans_are_kept_until_a_dag_is_added_and_a_broken_one_is_incomplete(dags, tmp_path):
    moved = shutil.copytree(dags, tmp_path / "moved")
    for unused in (".env", "clean.csv", ".runfacts/manifests/one.json"):
        write(moved / unused, "A=b")
    assert compile_dags(moved, "--check").code == 0
    assert {file["state"] for file in compile_dags(moved, "--json").json["files"]} == {"kept"}
    before = everything_in(moved / "plans")
    write(moved / "team/new.py", "from airflow.sdk import DAG\nraise ValueError('PLANTED')")
    result = compile_dags(moved)
    assert result.code == 2
    assert result.err.startswith("runfacts: team/new.py, line 2: ValueError while loading")
    assert "PLANTED" not in result.err
    assert everything_in(moved / "plans") == before


@pytest.mark.services
def test_the_example_follows_its_plan_until_something_is_changed(tmp_path, monkeypatch):
    flights = copy_flights(tmp_path / "flights")
    monkeypatch.chdir(flights)
    assert cli("compile", "airflow", ".", "--job", "flights", "--output", "plan.json").code == 0
    variables = {
        "AIRFLOW_HOME": str(tmp_path / "home"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(flights),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW_VAR_TAIL_NUMBER_SECRET": "x",
    }

    # One process for both runs, since Airflow takes longer to start than to run them.
    source = """
import datetime
from airflow.utils.db import upgradedb
upgradedb()
from airflow_dag import dag
day = datetime.datetime(2013, 12, 30, tzinfo=datetime.timezone.utc)
dag.test(logical_date=day)
conf, others = {"late_after_minutes": 30}, "(?!airline_delays).*"
dag.test(logical_date=day.replace(day=31), run_conf=conf, mark_success_pattern=others)
"""
    run_python(flights, source, **variables)
    *planned, _ = stored_manifests(".runfacts")
    assert [list(against_plan(one, "plan.json", ".runfacts")) for one in planned] == [["plan-followed"]] * 7
    result = cli("verify", "airline_delays", "--plan", "plan.json")
    assert result.verdict == (1, "plan-drift")
    assert result.messages("plan-drift") == [
        "flights.airline_delays: the parameter late_after_minutes is 15 in the plan, but 30 in the run.",
    ]


def test_a_new_dag_in_a_linked_folder_is_picked_up(here):
    source = "from airflow import DAG\ndag = DAG({!r}, schedule=None)\n"
    write("team/first.py", source.format("first"))
    (here / "linked").mkdir()
    (here / "linked/team").symlink_to("../team")
    assert cli("compile", "airflow", "linked").code == 0
    write("team/second.py", source.format("second"))
    assert cli("compile", "airflow", "linked").code == 0
    assert (here / "plans/runfacts-plan...second.json").exists()
