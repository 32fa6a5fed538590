"""Table digests through DuckDB's IO manager, dagster-polars and frames in memory."""

import sqlite3
import time
from contextlib import closing
from functools import partial

import dagster as dg
import duckdb
import pandas as pd
import polars as pl
import pytest
from dagster_duckdb import DuckDBResource
from dagster_duckdb_pandas import DuckDBPandasIOManager
from dagster_polars import PolarsParquetIOManager

import runfacts
from tests.dagster.helpers import gaps, inputs, outputs, verify_as_shown
from tests.observing.sql.helpers import running, seen
from tests.support import write

DAYS = ["2024-01-01", "2024-01-02"]
DAILY = dg.DailyPartitionsDefinition(DAYS[0], end_date="2024-01-03")


def warehouse():
    return {"io_manager": DuckDBPandasIOManager(database="wh.duckdb", schema="marts")}


def execute(statement):
    with duckdb.connect("wh.duckdb") as connection:
        connection.execute(statement)


def shuffling():
    orders = iter([[1, 2, 3], [3, 1, 2]])

    @dg.asset
    def rows() -> pd.DataFrame:
        return pd.DataFrame({"n": next(orders)})

    @dg.asset
    def summed(rows: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"total": [int(rows["n"].sum())]})

    return [rows, summed]


def test_a_duckdb_table_is_located_and_digested_with_no_setting(pipeline):
    defs = pipeline.define(shuffling(), resources=warehouse(), gate=True)
    result = pipeline.run(defs)
    entry = outputs(pipeline.latest("rows"))["rows"]
    assert (entry["root"], entry["path"], entry["table"]["rows"]) == ("io.io_manager", "marts.rows", 3)
    assert inputs(pipeline.latest("summed"))["rows"]["producers"] == [pipeline.id_of("rows")]
    assert verify_as_shown(result, "summed", "--chain").code == 0
    execute("update marts.rows set n = 9 where n = 1")
    assert verify_as_shown(result, "rows").code == 1
    pipeline.run(defs, "summed", succeeds=False)


def test_a_partition_is_its_slice_of_the_table(pipeline):
    options = {
        "partitions_def": DAILY,
        "backfill_policy": dg.BackfillPolicy.single_run(),
        "metadata": {"partition_expr": "day"},
    }

    @dg.asset(**options)
    def visits(context: dg.AssetExecutionContext) -> pd.DataFrame:
        days = [day for day in context.partition_keys for _ in range(int(day[-1]))]
        return pd.DataFrame({"day": pd.to_datetime(days), "n": 1})

    @dg.asset(**options)
    def copied(visits: pd.DataFrame) -> pd.DataFrame:
        return visits

    tags = {"dagster/asset_partition_range_start": DAYS[0], "dagster/asset_partition_range_end": DAYS[1]}
    result = pipeline.run(pipeline.define([visits, copied], resources=warehouse(), tables=True), tags=tags)
    for count, day in enumerate(DAYS, 1):
        run = pipeline.latest("copied", day)
        assert outputs(run)[f"copied@{day}"]["table"]["rows"] == count
        assert {name: one["producers"] for name, one in inputs(run).items()} == {
            f"visits@{day}": [pipeline.id_of("visits", day)]
        }
    execute(f"update marts.visits set n = 2 where day = '{DAYS[1]}'")
    assert [verify_as_shown(result, "visits", partition=day).code for day in DAYS] == [0, 1]


def test_a_slice_of_two_dimensions_and_a_child_that_queries_by_itself(pipeline):
    grid = dg.MultiPartitionsDefinition({"when": DAILY, "area": dg.StaticPartitionsDefinition(["eu", "us"])})

    @dg.asset(partitions_def=grid, metadata={"partition_expr": {"when": "day", "area": "region"}})
    def sales(context: dg.AssetExecutionContext) -> pd.DataFrame:
        keys = context.partition_key.keys_by_dimension
        return pd.DataFrame({"day": pd.to_datetime([keys["when"]]), "region": [keys["area"]]})

    @dg.asset(partitions_def=grid, deps=[sales])
    def queried() -> None:
        pass

    defs = pipeline.define([sales, queried], resources=warehouse(), tables=True)
    for area in ("eu", "us"):
        key = dg.MultiPartitionKey({"when": DAYS[0], "area": area})
        pipeline.run(defs, partition_key=key)
        assert outputs(pipeline.latest("sales"))[f"sales@{key}"]["table"]["rows"] == 1
        assert inputs(pipeline.latest("queried"))[f"sales@{key}"]["producers"] == [pipeline.id_of("sales")]


class Elsewhere(dg.IOManager):
    """Stands for a warehouse that we cannot reach."""

    def __init__(self):
        self.held = {}

    def handle_output(self, context, obj):
        self.held[context.asset_key] = obj.copy()

    def load_input(self, context):
        return self.held[context.asset_key].copy()


@pytest.mark.parametrize("resources", [{}, {"io_manager": Elsewhere()}], ids=["pickled", "unreachable"])
def test_a_frame_is_digested_from_memory(pipeline, resources):
    defs = pipeline.define(shuffling(), resources=resources, tables=True)
    pipeline.run(defs)
    result = pipeline.run(defs)
    assert pipeline.cli("compare", "rows~1", "rows").code == 0
    assert inputs(pipeline.latest("summed"))["rows"]["producers"] == [pipeline.id_of("rows")]
    assert verify_as_shown(result, "rows").code == (2 if resources else 0)


def test_dagster_polars_with_eager_and_lazy_frames(pipeline):
    orders = iter([[1, 2, 3], [3, 1, 2]])

    @dg.asset
    def eager() -> pl.DataFrame:
        return pl.DataFrame({"n": next(orders)})

    @dg.asset
    def lazy(eager: pl.LazyFrame) -> pl.LazyFrame:
        return eager.filter(pl.col("n") > 1)

    defs = pipeline.define(
        [eager, lazy], resources={"io_manager": PolarsParquetIOManager(base_dir="lake")}, tables=True
    )
    pipeline.run(defs)
    result = pipeline.run(defs)
    entry = outputs(pipeline.latest("lazy"))["lazy"]
    assert (entry["path"], entry["table"]["rows"], entry.get("format")) == ("lazy.parquet", 2, None)
    assert "runs-equivalent" in pipeline.cli("compare", "eager~1", "eager").rules
    assert verify_as_shown(result, "lazy", "--chain").code == 0


def test_a_table_in_a_file_that_the_step_never_touched_is_a_gap(pipeline):
    execute("create table kept as select 1 as n")
    time.sleep(0.05)  # past the tick of the file system's clock

    @dg.asset
    def kept() -> None:
        runfacts.current().output("kept", "kept", root="wh")

    pipeline.run(pipeline.define([kept], roots={"wh": "duckdb:///wh.duckdb"}))
    run = pipeline.latest("kept")
    assert (outputs(run)["kept"]["table"]["rows"], gaps(run)) == (1, ["output-not-written"])


def test_a_parent_is_found_although_the_run_does_not_start_its_manager(pipeline):
    @dg.asset(io_manager_key="warehouse")
    def rows() -> pd.DataFrame:
        return pd.DataFrame({"n": [1]})

    after = dg.asset(name="after", deps=[rows])(lambda: 1)
    defs = pipeline.define([rows, after], resources={"warehouse": warehouse()["io_manager"]}, tables=True)
    pipeline.run(defs, "rows")
    pipeline.run(defs, "after")
    assert inputs(pipeline.latest("after"))["rows"]["producers"] == [pipeline.id_of("rows")]


def test_assets_that_only_run_sql_stand_for_their_tables(pipeline):
    write("orders.csv", "n\n1\n2\n")

    def run(database, statement):
        with database.get_connection() as connection:
            connection.execute(statement)

    @dg.asset
    def raw(database: DuckDBResource) -> None:
        run(database, "create or replace table raw as from 'orders.csv'")

    @dg.multi_asset(specs=[dg.AssetSpec(name, deps=[raw]) for name in ("low", "high")])
    def split(database: DuckDBResource):
        run(database, "create or replace table low as from raw where n < 2")
        run(database, "create or replace table high as from raw where n >= 0")
        yield from (dg.MaterializeResult(asset_key=name) for name in ("low", "high"))

    @dg.asset(deps=["high"], metadata={"dagster/table_name": "wh.main.sums"})
    def total(database: DuckDBResource) -> None:
        run(database, "create or replace table sums as select sum(n) from high")

    resources = {"database": DuckDBResource(database="wh.duckdb")}
    result = pipeline.run(
        pipeline.define([raw, split, total], resources=resources, roots={"wh": "duckdb:///wh.duckdb"})
    )
    written = {name: outputs(pipeline.latest(name)) for name in ("raw", "low", "high", "total")}
    assert {
        name: [(entry["path"], entry["table"]["rows"]) for entry in found.values()]
        for name, found in written.items()
    } == {
        "raw": [("main.raw", 2)],
        "low": [("main.low", 1)],
        "high": [("main.high", 2)],
        "total": [("main.sums", 1)],
    }
    assert "observed" not in written["total"]["total"]
    assert [entry["producers"] for entry in inputs(pipeline.latest("total")).values()] == [
        [pipeline.id_of("high")]
    ]
    assert verify_as_shown(result, "total", "--chain").code == 0


@pytest.mark.parametrize("connect", [duckdb.connect, sqlite3.connect])
def test_a_table_that_is_written_after_the_yield_is_recorded(pipeline, connect):
    write("io/kept", "")
    sql = partial(running, partial(connect, "wh.db"))
    sql("CREATE TABLE source AS SELECT 1 AS n")()

    @dg.asset
    def grown():
        sql("CREATE TABLE grown AS SELECT * FROM source")()
        yield dg.MaterializeResult()
        sql("INSERT INTO grown VALUES (2)")()

    @dg.asset
    def committed():
        with closing(connect("wh.db")) as connection:
            connection.execute("BEGIN")
            connection.execute("CREATE TABLE committed AS SELECT * FROM source")
            yield dg.MaterializeResult()
            connection.commit()

    @dg.multi_asset(specs=[dg.AssetSpec("one"), dg.AssetSpec("two")])
    def in_turn():
        for name in ("one", "two"):
            sql(f"CREATE TABLE {name} AS SELECT * FROM source")()
            yield dg.MaterializeResult(asset_key=name)

    pipeline.run(pipeline.define([grown, committed, in_turn], root=pipeline.folder))
    for name, rows in {"grown": 2, "committed": 1, "one": 1, "two": 1}.items():
        assert seen(pipeline.latest(name)) == ({"source": 1}, {name: rows})
        assert pipeline.cli("verify", name).code == 0
    assert len(pipeline.manifests("one")) == len(pipeline.manifests("two")) == 1
