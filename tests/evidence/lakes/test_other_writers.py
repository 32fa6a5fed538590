"""Commits that someone else makes to a table while a step writes it."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

import dagster as dg
import deltalake
import polars as pl
import pyarrow as pa
import pytest
from dagster_polars import PolarsDeltaIOManager

import runfacts
from runfacts.observing.listener import paused
from runfacts_dagster import with_manifests
from tests.evidence.lakes.formats import Delta, Iceberg, rows
from tests.support import cli, stored_manifests

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Delete operation")]

KINDS = pytest.mark.parametrize("kind", [Delta, Iceberg])
DECLARED = pytest.mark.parametrize("declared", [{}, {"sales": "sales"}])
APPEND = [
    sys.executable,
    "-c",
    "import deltalake, arro3.core as a;"
    "rows = a.Table.from_pydict({'id': a.Array([7], a.DataType.int64())});"
    "deltalake.write_deltalake('sales', rows, mode='append')",
]


def gaps():
    return [gap["code"] for gap in stored_manifests(".runfacts")[-1]["run"].get("gaps", ())]


def by_another(work, *arguments):
    with paused():
        work(*arguments)


def use_the_network():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()


@KINDS
@DECLARED
@pytest.mark.parametrize("beside", [list, use_the_network, lambda: subprocess.run(["true"], check=True)])
def test_another_writers_commit_is_a_gap_whatever_else_the_step_uses(kind, declared, beside):
    table = kind()
    with runfacts.record("step", outputs=declared):
        beside()
        table.append(rows(1))
        table.merge(rows(1, 2, day="x"))
        table.overwrite(rows(1, 2))
    assert not gaps()
    with runfacts.record("step", outputs=declared):
        beside()
        table.append(rows(3))
        by_another(table.append, rows(4))
    assert gaps() == ["foreign-commit"]
    assert cli("verify", "sales").code == 2


@KINDS
@DECLARED
def test_a_call_that_commits_nothing_does_not_answer_for_anothers_commit(kind, declared):
    table = kind()
    table.append(rows(1))
    with runfacts.record("step", outputs=declared):
        table.append(rows(2))
        table.delete(99)
        with contextlib.suppress(Exception):
            table.append(pa.table({"other": ["columns"]}))
        by_another(table.append, rows(4))
    assert gaps() == ["foreign-commit"]


def test_a_commit_that_lands_inside_the_steps_own_call_is_found():
    table = Delta()
    table.append(ids := rows(1).select(["id"]))

    def batches():
        by_another(subprocess.run, APPEND)
        yield from ids.to_batches()

    with runfacts.record("step"):
        table.append(pa.RecordBatchReader.from_batches(ids.schema, batches()))
    assert gaps() == ["foreign-commit"] and table.read().num_rows == 3


@KINDS
def test_a_step_that_wrote_nothing_is_no_producer_of_anothers_commit(kind):
    table = kind()
    table.append(rows(1))
    with runfacts.record("step", outputs={"sales": "sales"}):
        by_another(table.append, rows(2))
    assert gaps() == ["foreign-commit"]


@KINDS
def test_anothers_compaction_and_anothers_partition_are_no_gap(kind):
    table, day = kind(by_day=True), "2024-01-01"
    table.append(rows(1))
    with runfacts.record("step", outputs={"sales": {"path": "sales", "partition": day}}):
        table.append(rows(2))
        by_another(table.compact)
        by_another(table.append, rows(3, day="2024-01-02"))
    assert not gaps()


def test_a_roll_back_is_the_steps_own():
    delta, iceberg = Delta("delta"), Iceberg()
    for number in 1, 2, 3:
        delta.append(rows(number))
        iceberg.append(rows(number))
    with runfacts.record("step"):
        deltalake.DeltaTable("delta").restore(1)
        second = iceberg.table.snapshots()[1].snapshot_id
        iceberg.table.manage_snapshots().rollback_to_snapshot(second).commit()
    assert not gaps() and len(stored_manifests(".runfacts")[-1]["run"]["outputs"]) == 2


def test_a_declared_table_that_only_a_command_writes_is_the_steps():
    with runfacts.record("step", outputs={"sales": "sales"}):
        subprocess.run(APPEND, check=True)
    assert not gaps()


def test_a_followed_commands_commits_are_told_from_others():
    with runfacts.record("step", observe="children"):
        subprocess.run(APPEND, check=True)
    assert not gaps()
    with runfacts.record("step", observe="children"):
        subprocess.run(APPEND, check=True)
        by_another(Delta().append, rows(4).select(["id"]))
    assert gaps() == ["foreign-commit"]


@pytest.mark.parametrize("is_shared", [False, True])
def test_an_io_managers_commit_is_told_from_others(here, is_shared):
    table = Delta("lake/sales.delta")
    table.append(rows(1))

    @dg.asset(metadata={"mode": "append"})
    def sales() -> pl.DataFrame:
        if is_shared:
            by_another(table.append, rows(2))
        return pl.from_arrow(rows(3))

    manager = PolarsDeltaIOManager(base_dir=str(here / "lake"))
    definitions = with_manifests(dg.Definitions(assets=[sales], resources={"io_manager": manager}), root=".")
    assert definitions.resolve_implicit_global_asset_job_def().execute_in_process().success
    assert gaps() == ["foreign-commit"] * is_shared


@DECLARED
def test_a_commit_by_polars_own_thread_is_the_steps(here, declared):
    table = Iceberg(uri=f"sqlite:///{here.parent}/{here.name}.db")
    table.append(rows(1))
    for before in list, lambda: table.append(rows(2)):
        with runfacts.record("step", outputs=declared):
            before()
            pl.from_arrow(rows(3)).lazy().sink_iceberg(table.table, mode="append")
        (output,) = stored_manifests(".runfacts")[-1]["run"]["outputs"]
        assert not gaps() and (output["path"], output["kind"]) == ("sales", "table")
    with runfacts.record("step", outputs=declared):
        pl.from_arrow(rows(3)).lazy().sink_iceberg(table.table, mode="append")
        by_another(table.append, rows(4))
    assert gaps() == ["foreign-commit"]


def test_a_mocked_clock_does_not_disown_a_commit(monkeypatch):
    real = time.clock_gettime_ns
    with runfacts.record("step"), monkeypatch.context() as patch:
        # As time-machine does.
        patch.setattr(time, "clock_gettime_ns", lambda clock: clock and real(clock))
        Delta().append(rows(1))
    assert not gaps()


def test_creating_a_table_is_a_write():
    with runfacts.record("step"):
        deltalake.DeltaTable.create("sales", rows(1).schema)
    assert not gaps() and cli("verify", "sales").code == 0


@pytest.mark.parametrize(
    "upkeep",
    [
        lambda: deltalake.DeltaTable("sales").optimize.z_order(["id"]),
        lambda: deltalake.DeltaTable.create("sales", rows(1).select(["id"]).schema, mode="ignore"),
    ],
)
def test_upkeep_of_a_table_that_a_command_fills_is_no_gap(upkeep):
    subprocess.run(APPEND, check=True)
    with runfacts.record("step", outputs={"sales": "sales"}):
        upkeep()
        subprocess.run(APPEND, check=True)
    assert not gaps()
    with runfacts.record("step", outputs={"sales": "sales"}):
        upkeep()
        by_another(subprocess.run, APPEND)
    assert gaps() == ["foreign-commit"]


def test_a_change_of_properties_beside_unseen_means_is_no_gap():
    table = Iceberg()
    table.append(rows(1))
    with runfacts.record("step", outputs={"sales": "sales"}):
        table.table.transaction().set_properties(owner="shop").commit_transaction()
        use_the_network()
        by_another(table.append, rows(2))  # as the remote job would
    assert not gaps()


@KINDS
@DECLARED
def test_anothers_commit_to_a_table_that_was_made_anew_is_a_gap(kind, declared):
    table = kind()
    table.append(rows(1))
    for is_shared in False, True:
        with runfacts.record("step", outputs=declared):
            table.append(rows(2))
            table.drop()
            table.append(rows(3))
            if is_shared:
                by_another(table.append, rows(4))
        assert gaps() == ["foreign-commit"] * is_shared


@DECLARED
@pytest.mark.parametrize("is_staged_earlier", [False, True])
def test_a_table_that_is_moved_into_place_has_no_other_writer(declared, is_staged_earlier):
    for _ in "new", "replaced":
        if is_staged_earlier:
            Delta("staging").append(rows(1))
            time.sleep(0.03)
        with runfacts.record("step", outputs=declared):
            if not is_staged_earlier:
                Delta("staging").append(rows(1))
            shutil.rmtree("sales", ignore_errors=True)
            os.rename("staging", "sales")
            Delta().append(rows(2))
        assert not gaps() and cli("verify", "sales").code == 0


def test_a_scratch_table_is_no_output():
    with runfacts.record("step"):
        Delta("scratch").append(rows(1))
        Delta().append(Delta("scratch").read())
        shutil.rmtree("scratch")
    assert [output["path"] for output in stored_manifests(".runfacts")[-1]["run"]["outputs"]] == ["sales"]
    assert cli("verify", "sales").code == 0
