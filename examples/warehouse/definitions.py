"""Python loads the flights into DuckDB, dbt models them, and Python exports a file. Nothing is declared.

In this folder:

    python ../flights/get_data.py data
    dbt parse
    dagster asset materialize -f definitions.py --select '*'
"""

from pathlib import Path

import dagster as dg
import duckdb
from dagster_dbt import DbtCliResource, dbt_assets

from runfacts_dagster import with_manifests

HERE = Path(__file__).parent
WAREHOUSE = HERE / "warehouse.duckdb"


def load(table: str) -> None:
    with duckdb.connect(WAREHOUSE) as connection:
        file = str(HERE / "data" / "raw" / f"{table}.csv")
        connection.execute(f"create or replace table {table} as from read_csv(?, nullstr = 'NA')", [file])


@dg.asset
def flights() -> None:
    load("flights")


@dg.asset
def airlines() -> None:
    load("airlines")


@dbt_assets(manifest=HERE / "target" / "manifest.json")
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["build"], context=context).stream()


@dg.asset(deps=["punctuality"])
def ranking() -> None:
    with duckdb.connect(WAREHOUSE, read_only=True) as connection:
        query = "select * from punctuality order by on_time / flights desc, airline"
        connection.sql(query).write_csv(str(HERE / "data" / "out" / "ranking.csv"))


defs = with_manifests(
    dg.Definitions(
        assets=[flights, airlines, models, ranking],
        resources={"dbt": DbtCliResource(project_dir=HERE)},
        executor=dg.in_process_executor,  # a DuckDB file takes one writer at a time
    )
)
