"""Delta and Iceberg tables that a step reads and writes with nothing declared."""

import os
import pkgutil
import shutil
from functools import partial

import dagster as dg
import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, QueryBuilder, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

import runfacts
from runfacts.observing import lakes
from runfacts_dagster import with_manifests
from tests.evidence.lakes.formats import Delta, Iceberg, rows
from tests.support import cli, stored_manifests, write

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore:Delete operation", "ignore:The pyarrow engine"),
]


def step(work, name="step", **options):
    with runfacts.record(name, **options):
        work()
    return stored_manifests(".runfacts")[-1]["run"]


def tables(run, role):
    return [
        (entry["id"], entry["snapshot"]["version"]) for entry in run.get(role, ()) if entry["id"] != "out"
    ]


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_each_kind_of_write_is_one_output_and_a_read_finds_it(kind):
    table = kind()
    changes = [
        ("append", rows(1, 2)),
        ("append", rows(3)),
        ("merge", rows(3, day="x")),
        ("delete", 1),
        ("overwrite", rows(9)),
    ]
    earlier_states = []
    for operation, argument in changes:
        run = step(lambda: (getattr(table, operation)(argument), table.read()))  # noqa: B023
        assert [entry["id"] for entry in run["outputs"]] == ["sales"] and "gaps" not in run
        assert run["runtime"]["unseen"] == ["argument", "changes", "operation", "table"]  # this test's own
        earlier_states.append([len(entry["producers"]) for entry in run.get("inputs", ())])
    assert earlier_states == [[], [1], [1], [1], []]
    (read,) = step(lambda: write("out", str(table.read())), "read")["inputs"]
    assert read["observed"] and read["producers"]
    assert cli("verify", "out", "--chain").code == 0
    table.delete(9)
    assert cli("verify", "out").messages("table-moved-on")
    step(lambda: write("out", str(table.read())), "read", gate=True)
    assert [cause["kind"] for cause in cli("why", "out", "--json").json["causes"]] == ["edited-outside"]


@pytest.mark.parametrize(
    ("read", "version"),
    [
        (lambda: DeltaTable("sales").to_pandas(), "1"),
        (lambda: DeltaTable("sales", version=0).to_pyarrow_table(), "0"),
        (
            lambda: QueryBuilder().register("t", DeltaTable("sales")).execute("select * from t").read_all(),
            "1",
        ),
        (lambda: pl.read_delta("sales"), "1"),
        (lambda: pl.scan_delta("sales", version=0).collect(), "0"),
        (lambda: pq.read_table(Delta().live_files()[0]), "1"),
        (lambda: pl.read_parquet("sales/*.parquet"), "1"),
    ],
)
def test_a_read_of_a_delta_table_is_of_the_version_that_was_read(read, version):
    for number in 1, 2:
        Delta().append(rows(number))
    run = step(read)
    assert tables(run, "inputs") == [("sales", version)]
    assert not run["runtime"].get("unseen")


def test_an_old_version_that_is_read_after_a_write_is_an_input():
    write_deltalake("sales", rows(1))

    def replace_and_compare():
        pl.from_arrow(rows(2)).write_delta("sales", mode="overwrite")
        DeltaTable("sales", version=0).to_pandas()

    run = step(replace_and_compare)
    assert (tables(run, "inputs"), tables(run, "outputs")) == ([("sales", "0")], [("sales", "1")])
    assert "outputs" not in step(lambda: write_deltalake("sales", rows(3), mode="ignore"))


def test_an_iceberg_catalog_is_no_data_and_an_old_snapshot_can_be_read(here):
    def load():
        catalog = SqlCatalog("shop", uri=f"sqlite:///{here}/catalog.db", warehouse=f"file://{here}/lake")
        catalog.create_namespace_if_not_exists("shop")
        return catalog.create_table_if_not_exists("shop.sales", rows(1).schema)

    first, second = (step(lambda: load().append(rows(1))) for _ in range(2))
    assert tables(second, "inputs") == tables(first, "outputs") and len(tables(second, "outputs")) == 1
    ((name, old),) = tables(first, "outputs")
    for read in (
        lambda: load().scan(snapshot_id=int(old)).to_arrow(),
        lambda: pl.scan_iceberg(load(), snapshot_id=int(old)).collect(),
    ):
        assert tables(step(read), "inputs") == [(name, old)]
    assert tables(step(lambda: pl.scan_iceberg(load().metadata_location).collect()), "inputs") == tables(
        second, "outputs"
    )


def test_a_partitioned_asset_stands_for_its_slice():
    @dg.asset(partitions_def=dg.DailyPartitionsDefinition("2024-01-01"))
    def daily(context) -> None:
        Delta(by_day=True).overwrite(rows(1, day=context.partition_key), context.partition_key)

    job = with_manifests(dg.Definitions(assets=[daily]), root=".").resolve_implicit_global_asset_job_def()
    for day in "2024-01-01", "2024-01-02":
        job.execute_in_process(partition_key=day)
        run = stored_manifests(".runfacts")[-1]["run"]
        (output,) = run["outputs"]
        assert (output["id"], output["partition"], output["path"]) == ("daily", day, "sales")
        assert output["snapshot"]["where"] == [{"column": "day", "values": [day]}] and "inputs" not in run


def test_every_function_that_is_watched_exists():
    """One that a new release had renamed would be passed over in silence."""
    names = [*lakes._DELTA_WRITERS, *(f"DeltaTable.{name}" for name in lakes._DELTA_READS.split())]
    assert all(callable(pkgutil.resolve_name(f"deltalake:{name}")) for name in names)


def test_a_table_too_large_to_hash_in_time_still_has_its_version():
    step(lambda: Delta().append(rows(1)))
    (read,) = step(lambda: Delta().read(), max_observe_seconds=1e-9)["inputs"]
    assert read["producers"] and read["snapshot"]["unread"] == 1


def states():
    return {row["id"]: row["state"] for row in cli("status", "--json").json["datasets"]}


@pytest.mark.parametrize("kind", [Delta, Iceberg])
def test_a_recorded_compaction_answers_for_the_files_that_are_vacuumed(kind):
    table = kind()
    step(lambda: (table.append(rows(1)), table.append(rows(2))), "load", run_id="r")
    step(lambda: write("out", str(table.read())), "read", run_id="r")
    step(table.compact, "compact", run_id="r")
    table.vacuum()
    assert cli("verify", "run:r").code == 0
    assert states() == {"sales": "ok", "out": "ok"}
    assert cli("verify", "out").code == 2
    write(table.live_files()[0], "edited")
    assert cli("verify", "run:r").code == 1


def test_a_descendant_that_wrote_one_slice_answers_for_that_slice_alone():
    table, days = Delta(by_day=True), ("2024-01-01", "2024-01-02")
    step(lambda: ([table.append(rows(1, day=day)) for day in days], write("done", "1")), "whole", run_id="r")
    with runfacts.record(
        "fix", inputs={"done": "done"}, outputs={"sales": {"path": "sales", "partition": days[1]}}, run_id="r"
    ):
        table.overwrite(rows(2, day=days[1]), days[1])
    assert cli("verify", "run:r").code == 0
    table.vacuum()
    assert cli("verify", "run:r").code == 0
    table.overwrite(rows(3, day=days[0]), days[0])
    table.vacuum()
    assert cli("verify", "run:r").code == 2


@pytest.mark.services
def test_an_observed_delta_table_in_s3(lake, monkeypatch):
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    monkeypatch.setenv("AWS_S3_ALLOW_UNSAFE_RENAME", "true")
    write("runfacts.toml", f'[roots]\nlake = "{lake.url}"\n')
    table = Delta(f"{lake.url}/sales")
    for text in "12":
        source = write("in", text)
        run = step(lambda: table.append(rows(int(source.read_text()))), "load")  # noqa: B023
        assert [(entry["root"], entry["path"]) for entry in run["outputs"]] == [("lake", "sales")]
        step(lambda: write("out", str(table.read())), "read")
    assert cli("verify", "out", "--chain").code == 0
    assert [cause["name"] for cause in cli("why", "out", "--json").json["causes"]] == ["in"]
    table.delete(1)
    assert states() == {table.path: "edited", "out": "stale"}
    lake.put({DeltaTable(table.path).file_uris()[0].removeprefix(lake.url + "/"): b"edited"})
    assert cli("verify", "out").code == 1


@pytest.mark.parametrize("keeps_the_old_one", [False, True])
def test_a_table_that_is_renamed_into_place_is_one_output(keeps_the_old_one):
    def swap(number):
        Delta("staging").append(rows(number))
        if os.path.isdir("sales"):
            os.rename("sales", "old") if keeps_the_old_one else shutil.rmtree("sales")
        os.rename("staging", "sales")
        shutil.rmtree("old", ignore_errors=True)

    for number in 1, 2:
        run = step(partial(swap, number))
        assert tables(run, "outputs") == [("sales", "0")] and not run.get("gaps")
        assert cli("verify", "sales").code == 0
    (read,) = step(lambda: write("out", str(Delta().read())), "read")["inputs"]
    assert read["producers"]


def test_a_table_that_an_earlier_step_staged_is_followed_into_place():
    step(lambda: Delta("staging").append(rows(1)), "stage")
    run = step(lambda: os.rename("staging", "sales"), "publish")
    assert tables(run, "outputs") == [("sales", "0")] and not run.get("gaps")
    assert [bool(read["producers"]) for read in run["inputs"]] == [True]
    assert cli("verify", "sales", "--chain").code == 0
