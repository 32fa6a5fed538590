"""dagster-dbt: dbt's starter project in its own scaffold, and one with every kind of node."""

import importlib
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from urllib.parse import urlsplit

import dagster as dg
import duckdb
import psycopg
import pytest

from tests.dagster.helpers import gaps, inputs, metadata, outputs, parameters, unseen, verify_as_shown
from tests.observing.dbt.shop import RAW, digested, edit, make_shop, with_dbt
from tests.services.postgres import postgres
from tests.support import REPOSITORY, cli, write

BIN = Path(sys.executable).parent
FIRST, SECOND = "my_first_dbt_model", "my_second_dbt_model"
THE_LINE = "\nimport runfacts_dagster\ndefs = runfacts_dagster.with_manifests(defs)\n"


@pytest.fixture
def scaffold(pipeline, monkeypatch, offline_dbt):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    shutil.copytree(files("dbt.include.starter_project"), "jaffle", ignore=shutil.ignore_patterns("__*"))
    settings = Path("jaffle/dbt_project.yml")
    settings.write_text(settings.read_text().format(project_name="jaffle", profile_name="jaffle"))
    write("jaffle/profiles.yml", "jaffle: {target: dev, outputs: {dev: {type: duckdb, path: dev.duckdb}}}\n")
    subprocess.run(["dbt", "parse", "--quiet"], cwd="jaffle", check=True)
    options = ["--project-name", "shop", "--dbt-project-dir", "jaffle", "--ignore-package-conflict"]
    subprocess.run(["dagster-dbt", "project", "scaffold", *options], check=True, capture_output=True)
    with open("shop/shop/definitions.py", "a") as stream:
        stream.write(THE_LINE)
    write("runfacts.toml", 'store = "store"\ntables = true\nstrict = true\n')
    monkeypatch.syspath_prepend(pipeline.folder / "shop")
    return importlib.import_module("shop.definitions").defs


@pytest.mark.services
def test_the_starter_project_is_recorded_with_the_one_line(pipeline, scaffold):
    assert cli("doctor", "dagster", "shop.definitions").code == 0

    # The starter project's own not_null test fails, after its first model was built.
    result = pipeline.run(scaffold, succeeds=False)
    assert sorted(pipeline.outcomes()) == [(FIRST, "succeeded"), (SECOND, "failed")]
    assert outputs(pipeline.latest(FIRST))[FIRST]["table"]["rows"] == 2
    assert metadata(result, FIRST)["runfacts/complete"] is True

    pipeline.run(scaffold, FIRST, succeeds=False)
    assert pipeline.outcomes()[-1] == (FIRST, "succeeded")

    sql = Path(f"jaffle/models/example/{FIRST}.sql")
    sql.write_text(sql.read_text().replace("-- where id is not null", "where id is not null"))
    assert verify_as_shown(result, FIRST).verdict == (1, "code-digest-mismatch")
    result = pipeline.run(scaffold)

    run = pipeline.latest(SECOND)
    code = {one["path"].rpartition("/")[2] for one in run["transformation"]["code"]}
    assert code == {"assets.py", "project.py", "dbt_project.yml", "schema.yml", f"{SECOND}.sql"}
    view = outputs(run)[SECOND]
    assert (view["path"], view["table"]["algorithm"], gaps(run)) == (f"main.{SECOND}", "blake3-view/v1", [])
    assert inputs(run)[FIRST]["table"]["rows"] == 1
    assert inputs(run)[FIRST]["producers"] == [pipeline.id_of(FIRST)]
    targets = [one.target_materialization_data.run_id for one in result.get_asset_check_evaluations()]
    assert targets == [result.run_id] * 4
    assert verify_as_shown(result, SECOND, "--chain").code == 0

    after = dg.asset(name="after", deps=[SECOND])(lambda: 1)
    pipeline.run(dg.Definitions.merge(scaffold, dg.Definitions([after])), "after")
    assert inputs(pipeline.latest("after"))[SECOND]["producers"] == [pipeline.id_of(SECOND)]

    with duckdb.connect("jaffle/dev.duckdb") as connection:
        connection.execute(f"insert into {FIRST} values (7)")
    assert verify_as_shown(result, SECOND).code == 1


SHOP = """
import dagster as dg
from dagster_dbt import DbtCliResource, dbt_assets

@dg.asset
def orders():
    import os, sys
    os.system(f"{sys.executable} load.py")

@dbt_assets(
    manifest="shop/target/manifest.json",
    partitions_def=dg.StaticPartitionsDefinition(["a", "b", "c"]),
    backfill_policy=dg.BackfillPolicy.single_run(),
)
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    invocation = dbt.cli(["build", "--vars", "{floor: 1}"], context=context)
    yield from invocation.stream().fetch_row_counts()
    invocation.get_artifact("run_results.json")  # which is no input

resources = {"dbt": DbtCliResource("shop", target="prod")}
"""
ALL_PARTITIONS = {"dagster/asset_partition_range_start": "a", "dagster/asset_partition_range_end": "c"}


def test_each_asset_is_what_the_run_built(pipeline, monkeypatch, offline_dbt):
    from runfacts.evidence import table_cache

    monkeypatch.setenv("PATH", with_dbt()["PATH"])
    make_shop()
    edit("shop/profiles.yml", "../wh.duckdb", str(pipeline.folder / "wh.duckdb"))
    write("load.py", f"import duckdb; duckdb.connect('wh.duckdb').execute({RAW!r}).close()")
    subprocess.run(["dbt", "parse", "--quiet"], cwd="shop", check=True)  # for the other target
    shop = pipeline.load(SHOP)
    defs = pipeline.define([shop.orders, shop.models], resources=shop.resources, root=".")
    pipeline.run(defs, "orders")
    assert digested(pipeline.latest("orders"), "outputs") == {"raw.orders"}

    read = []
    digest = table_cache.digest_database_table
    monkeypatch.setattr(
        table_cache, "digest_database_table", lambda *given: read.append(given[1]) or digest(*given)
    )
    names = ["rates", "staged", "total", "ledger", "history", "exported"]
    pipeline.run(defs, *names, tags=ALL_PARTITIONS)
    assert read.count("prod.book") == read.count("prod.total") == 1
    assert {
        name: (digested(run, "outputs"), digested(run, "inputs"), gaps(run))
        for name in names
        for run in [pipeline.latest(name, "b")]
    } == {
        "rates": ({"prod.rates"}, set(), []),
        "staged": ({"prod.staged"}, {"raw.orders"}, []),
        "total": ({"prod.total"}, {"prod.staged", "prod.rates", "raw.orders"}, []),
        "ledger": ({"prod.book"}, {"prod.total", "raw.extra"}, []),
        "history": ({"prod.history"}, {"raw.orders"}, []),
        "exported": ({"exported.parquet"}, {"prod.total", "regions.csv"}, []),
    }
    assert (
        parameters(pipeline.latest("total"))["vars.floor"],
        "vars.floor" in parameters(pipeline.latest("ledger")),
    ) == (1, False)
    assert "SHOP_REGION" in unseen(pipeline.latest("total"))
    # fetch_row_counts() changes the working directory from several threads, and may leave it changed.
    assert pipeline.cli("verify", "exported@b", "--chain", "--root", pipeline.folder).code == 0


@pytest.mark.services
def test_a_components_results_stream_from_postgresql(pipeline, monkeypatch, offline_dbt):
    from dagster_dbt import DbtProject, DbtProjectComponent

    monkeypatch.setenv("PATH", with_dbt(REPOSITORY / ".venv-dbt" / "bin")["PATH"])
    monkeypatch.setenv("PGUSER", "postgres")  # the command that is shown has no login
    with postgres("shop") as url:
        address = {"host": "127.0.0.1", "port": urlsplit(url).port, "dbname": "shop"}
        make_shop({"type": "postgres", "user": "postgres", "password": "", **address})
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(
                RAW + "create schema prod; create table prod.book (total int, region text, extra int)"
            )
        subprocess.run(["dbt", "parse", "--quiet"], cwd="shop", check=True)
        component = DbtProjectComponent(project=DbtProject(pipeline.folder / "shop", target="prod"))
        built = component.build_defs_from_state(dg.ComponentTree.for_test().load_context, None)
        result = pipeline.run(pipeline.define(built.assets, root=".", roots={"warehouse": url}))

        total, ledger = pipeline.latest("total"), pipeline.latest("ledger")
        assert (digested(total, "inputs"), gaps(total)) == ({"prod.staged", "prod.rates", "raw.orders"}, [])
        assert (digested(ledger, "inputs"), gaps(ledger)) == ({"prod.total", "raw.extra", "prod.book"}, [])
        assert [side(ledger)["ledger"]["table"]["rows"] for side in (inputs, outputs)] == [0, 1]
        assert verify_as_shown(result, "ledger", "--chain").code == 0


def test_why_lists_an_edit_of_a_model_once(pipeline, monkeypatch, offline_dbt):
    from dagster_dbt.dbt_manifest import read_manifest_path

    monkeypatch.setenv("PATH", with_dbt()["PATH"])
    write("shop/dbt_project.yml", "{name: shop, profile: shop, models: {+materialized: table}}\n")
    target = f"{{type: duckdb, path: {pipeline.folder}/wh.duckdb}}"
    write("shop/profiles.yml", f"shop: {{target: prod, outputs: {{prod: {target}}}}}\n")
    for number in (1, 2):
        write("shop/models/total.sql", f"select {number} as n")
        subprocess.run(["dbt", "parse", "--quiet"], cwd="shop", check=True)
        read_manifest_path.cache_clear()
        shop = pipeline.load(SHOP.replace(".fetch_row_counts()", ""))
        pipeline.run(pipeline.define([shop.models], resources=shop.resources, root="."), tags=ALL_PARTITIONS)
    causes = pipeline.cli("why", "total@a", "--json").json["causes"]
    assert [(cause["kind"], cause["name"]) for cause in causes] == [("code", "shop/models/total.sql")]
