"""Dagster's IO managers for Delta tables: each partition is a slice of one table."""

import datetime as dt
from pathlib import Path

import dagster as dg
import polars as pl
import pyarrow as pa
import pytest
from dagster_polars import PolarsDeltaIOManager
from deltalake import DeltaTable

from runfacts_dagster import with_manifests
from tests.support import cli, stored_manifests

DAYS = ["2024-01-01", "2024-01-02"]


def polars_manager():
    return (
        PolarsDeltaIOManager(base_dir="lake"),
        "partition_by",
        pl.DataFrame,
        pl.DataFrame,
        "lake/sales.delta",
    )


def arrow_manager():
    module = pytest.importorskip("dagster_deltalake")
    manager = module.DeltaLakePyarrowIOManager(root_uri="lake", storage_options=module.LocalConfig())
    return manager, "partition_expr", pa.Table, pa.table, "lake/public/sales"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("setup", [polars_manager, arrow_manager])
def test_one_day_holds_after_the_next_is_written_and_after_compaction(setup, here):
    manager, column_key, frame_type, make, path = setup()
    daily = {"partitions_def": dg.DailyPartitionsDefinition(DAYS[0]), "metadata": {column_key: "day"}}

    @dg.asset(**daily)
    def sales(context) -> frame_type:
        return make(
            {
                "day": [dt.date.fromisoformat(context.partition_key)],
                "amount": [int(context.partition_key[-1])],
            }
        )

    @dg.asset(**daily)
    def copied(sales: frame_type) -> frame_type:
        return sales

    definitions = dg.Definitions(assets=[sales, copied], resources={"io_manager": manager})
    job = with_manifests(
        definitions, root=".", gate=True, tables=True
    ).resolve_implicit_global_asset_job_def()
    for day in DAYS:
        assert job.execute_in_process(partition_key=day, asset_selection=[sales.key]).success
    DeltaTable(path).optimize.z_order(["amount"])
    assert job.execute_in_process(partition_key=DAYS[0], asset_selection=[copied.key]).success

    first, second, reader = stored_manifests(".runfacts")
    assert [manifest["run"].get("gaps") for manifest in (first, second, reader)] == [None] * 3
    assert "inputs" not in second["run"]
    (read,) = reader["run"]["inputs"]
    assert read["producers"] == [first["integrity"]["digest"]]
    assert (read["path"], read["table"]["rows"], read["snapshot"]["version"]) == (path, 1, "2")
    code = (
        Path(__file__)
        .resolve()
        .parents[len(Path(first["run"]["transformation"]["code"][0]["path"]).parents) - 1]
    )
    for ref in (f"sales@{DAYS[0]}", f"sales@{DAYS[1]}", f"copied@{DAYS[0]}"):
        assert cli("verify", ref, "--chain", "--root", f"code={code}").code == 0


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_input_that_asks_for_an_old_version_has_that_one(here):
    amounts = iter([1, 2])

    @dg.asset
    def sales() -> pl.DataFrame:
        return pl.DataFrame({"amount": [next(amounts)]})

    @dg.asset(ins={"sales": dg.AssetIn(metadata={"version": 0})})
    def copied(sales: pl.DataFrame) -> pl.DataFrame:
        return sales

    definitions = dg.Definitions(assets=[sales, copied], resources={"io_manager": polars_manager()[0]})
    job = with_manifests(definitions, root=".").resolve_implicit_global_asset_job_def()
    job.execute_in_process(asset_selection=[sales.key])
    job.execute_in_process()
    first, _, reader = stored_manifests(".runfacts")
    assert [entry["producers"] for entry in reader["run"]["inputs"]] == [[first["integrity"]["digest"]]]
