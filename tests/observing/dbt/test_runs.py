"""dbt as a command of a step. The tests share two runs, between which one thing of each kind changes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import duckdb
import pytest

import runfacts
from runfacts.observing.dbt.runs import NO_ARTIFACTS
from tests.observing.dbt.shop import RAW, digested, edit, in_duckdb, make_shop, with_dbt
from tests.support import cli, cli_process, everything_in, stored_manifests, write

TABLES = {"prod.rates", "prod.staged", "prod.total", "prod.book", "prod.history"}
SOURCES = {"raw.orders", "raw.extra", "regions.csv", "shop/seeds/rates.csv"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("dbt"))
        make_shop()
        in_duckdb(RAW)
        env = with_dbt() | {"SHOP_REGION": "okapi"}
        command = ["run", "--name", "models", "--", "sh", "-c"]
        done = cli_process(
            *command, "cd shop && dbt build -q -t prod --vars '{floor: 1, unused: 1}'", env=env
        )
        assert (done.code, done.err) == (0, "")
        assert cli("verify", "models").code == 0

        in_duckdb("update raw.orders set amount = 20")
        edit("shop/macros/fee.sql", "fee() %}1", "fee() %}2")
        edit("shop/macros/apply.sql", "{% endmacro %}", "{% endmacro %}{% macro other() %}{% endmacro %}")
        edit("shop/models/sources.yml", "factor: 1", "factor: 3")
        line = "cd shop; dbt build -q --target=prod --vars '{floor: 2}' && dbt test -q --target=prod"
        command.insert(1, "--no-follow")
        done = cli_process(*command, line, env=env)
        assert (done.code, done.err) == (0, "")
    return folder


@pytest.fixture
def runs(folder, monkeypatch):
    monkeypatch.chdir(folder)
    return [manifest["run"] for manifest in stored_manifests(".runfacts")]


def test_what_the_runs_own_target_built_is_the_output(runs):
    for run in runs:
        assert (digested(run, "outputs"), run.get("gaps")) == (TABLES | {"exported.parquet"}, None)
        assert len(run["outputs"]) == len(TABLES) + 1


def test_sources_are_inputs_and_so_is_the_earlier_state_of_what_grows(runs):
    first, second = runs
    assert (digested(first, "inputs"), len(first["inputs"])) == (SOURCES, len(SOURCES))
    assert digested(second, "inputs") == SOURCES | {"prod.book", "prod.history"}
    (before,), (after,) = (
        [entry for entry in second[role] if entry["path"] == "prod.book"] for role in ("inputs", "outputs")
    )
    assert (before["table"]["rows"], after["table"]["rows"], len(before["producers"])) == (1, 2, 1)


def test_used_vars_are_parameters_and_variables_are_unseen(runs):
    for run, floor in zip(runs, (1, 2), strict=True):
        given = {
            item["name"]: item.get("value") for item in run["parameters"] if item["name"].startswith("vars")
        }
        assert (given, "SHOP_REGION" in run["runtime"]["unseen"]) == ({"vars.floor": floor}, True)
    assert b"okapi" not in everything_in(".runfacts")
    assert not any("profiles.yml" in entry["path"] for run in runs for entry in run["transformation"]["code"])


def test_only_the_code_that_is_reached_differs(runs):
    first, second = (run["transformation"]["reached"] for run in runs)
    assert {name for name in first | second if first.get(name) != second.get(name)} == {
        "macros/fee.sql:fee",
        "models/sources.yml:total properties",
        "config of total",
    }


def test_why_lists_each_change_and_verify_passes(runs):
    told = json.dumps(cli("why", "prod.total", "--json").json["causes"])
    assert all(word in told for word in ("raw.orders", "fee", "vars.floor")), told
    assert "apply.sql" not in told
    assert cli("verify", "prod.total").code == 0


def test_a_table_that_the_step_itself_wrote_is_no_input(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "copy"))
    write(tmp_path / "dbt", "#!/bin/sh\nsleep 0.05; touch target/*.json target/run/shop/models/*.sql").chmod(
        0o755
    )
    with runfacts.record("both") as recorded:
        with duckdb.connect("wh.duckdb") as connection:
            connection.execute("create or replace table raw.extra as select 1 as extra")
        os.system(f"cd shop && {tmp_path}/dbt run -t prod; {tmp_path}/dbt test -t prod")
        with duckdb.connect("wh.duckdb") as connection:
            connection.execute("from prod.total").fetchall()
    run = recorded.manifest.run
    assert {"raw.extra", "prod.total"} <= {entry.path for entry in run.outputs} - {
        entry.path for entry in run.inputs
    }


def test_the_artifacts_of_an_earlier_run_are_not_taken(runs, tmp_path):
    write(tmp_path / "dbt", "#!/bin/sh").chmod(0o755)
    with runfacts.record("nothing", store=tmp_path / "store") as recorded:
        subprocess.run([tmp_path / "dbt", "build"], cwd="shop", check=True)
    assert (recorded.manifest.run.outputs, NO_ARTIFACTS in recorded.manifest.run.runtime.unseen) == ((), True)


def test_the_results_of_a_rival_task_are_not_taken(runs, tmp_path):
    rival = Path("shop/target/run_results.json").read_text().replace('"select": []', '"select": ["staged"]')
    script = f"#!/bin/sh\ncp {write(tmp_path / 'rival', rival)} target/run_results.json; touch target/*.json"
    write(tmp_path / "dbt", script).chmod(0o755)
    with runfacts.record("rival", store=tmp_path / "store") as recorded:
        os.system(f"cd shop && {tmp_path}/dbt build -s total")
    assert (recorded.manifest.run.outputs, NO_ARTIFACTS in recorded.manifest.run.runtime.unseen) == ((), True)
