"""Frames and slices, which only a running step has, declared as an integration declares them."""

import pickle

import duckdb
import pandas as pd
import polars as pl
import pytest
from msgspec.structs import replace

from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.roots import Root
from runfacts.model.manifest import Context
from runfacts.model.table import Condition
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import StepSpec
from runfacts.settings import load_settings
from tests.evidence.tables import reference, warehouse
from tests.support import cli, write

COLUMNS = {"id": [1, 2], "city": ["Oslo", "Lima"]}


@pytest.fixture
def run(here):
    def run_step(inputs=(), outputs=(), work=lambda: None, **settings):
        settings = load_settings(
            {"store": ".runfacts", "root": ".", "strict": True, "tables": True, **settings}
        )
        step = StepSpec(
            name="step", context=Context(orchestrator="python"), inputs=tuple(inputs), outputs=tuple(outputs)
        )
        recording = Recorder(settings).begin(step)
        work()
        manifest = recording.finish().manifest
        recording.end("succeeded")
        return manifest

    return run_step


def sql(script):
    with duckdb.connect("wh.duckdb") as connection:
        connection.execute(script)


def test_a_frame_with_no_location_can_be_compared_and_traced_but_not_verified(run):
    first = run(outputs=[Dataset(id="orders", frame=pd.DataFrame(COLUMNS))])
    second = run(
        outputs=[
            Dataset(id="orders", frame=pl.DataFrame(COLUMNS).reverse(), place=Place(path="bq://p/orders"))
        ]
    )
    (entry,) = second.run.outputs
    assert (entry.kind, entry.path, entry.table.digest) == ("value", None, reference.digest(COLUMNS))
    assert cli("compare", first.id, second.id).verdict == (0, "runs-equivalent")
    assert cli("verify", first.id).verdict == (2, "digest-unresolved")
    reader = run(inputs=[Dataset(id="orders", frame=pd.DataFrame(COLUMNS))])
    assert reader.run.inputs[0].producers == (second.id,)


def test_a_frame_is_left_alone_unless_tables_are_asked_for_and_a_lazy_one_always(run):
    for frame, tables in ((pd.DataFrame(COLUMNS), False), (pl.LazyFrame(COLUMNS), True)):
        (entry,) = run(outputs=[Dataset(id="orders", frame=frame)], tables=tables).run.outputs
        assert (entry.unresolved, entry.table) == ("no-location", None)


def test_a_frame_does_not_stand_in_for_a_file_that_is_missing(run):
    (entry,) = run(
        outputs=[Dataset(id="o", frame=pd.DataFrame(COLUMNS), place=Place(path="o.parquet"))]
    ).run.outputs
    assert (entry.unresolved, entry.table) == ("not-found", None)


def test_a_pickled_frame_has_the_bytes_of_the_pickle_and_the_rows_of_the_frame(run):
    def store(frame):
        output = Dataset(id="orders", frame=frame, place=Place(path="orders", format="pickle"))
        return run(outputs=[output], work=lambda: write("orders", pickle.dumps(frame)))

    frame = pd.DataFrame(COLUMNS)
    first, second, third = store(frame), store(frame[::-1]), store(frame[:1])
    assert cli("compare", first.id, second.id).verdict == (0, "runs-equivalent")
    (message,) = cli("compare", first.id, third.id).messages("outputs-differ")
    assert "2 rows became 1 row" in message and "pickle" not in message
    assert cli("verify", third.id).code == 0


def test_each_slice_of_a_table_is_a_dataset_of_its_own(run, here):
    url = f"duckdb:///{here}/wh.duckdb"

    def day(number):
        where = (Condition("at", f"2024-01-0{number} 00:00:00", f"2024-01-0{number + 1} 00:00:00"),)
        root = Root("io.wh", url)
        return Dataset(
            id="events",
            partition=str(number),
            place=Place(database=url, path="main.events", own_root=root, rows=where),
        )

    def verify(manifest):
        return cli("verify", manifest.id, "--root", f"io.wh={url}").verdict

    first = run(outputs=[day(1)], work=lambda: sql(warehouse.EVENTS))
    again = "UPDATE events SET id = id + 100; UPDATE events SET id = id - 100"
    second = run(inputs=[day(1)], outputs=[day(2)], gate=True, work=lambda: sql(again))
    assert (first.run.outputs[0].table.rows, second.run.outputs[0].table.rows) == (2, 1)
    assert run(inputs=[day(1)], gate=True).run.inputs[0].producers == (first.id,)
    sql("INSERT INTO events VALUES (9, '2024-01-05', 'eu')")
    assert verify(first) == verify(second) == (0, "verification-complete")
    sql("DELETE FROM events WHERE id = 1")
    assert (verify(first), verify(second)) == ((1, "output-digest-mismatch"), (1, "input-digest-mismatch"))
    assert run(outputs=[replace(day(1), table=False)]).run.outputs[0].unresolved == "tables-off"


def test_an_incremental_table_under_a_configured_root(run, here):
    url = f"duckdb:///{here}/wh.duckdb"
    output = Dataset(id="t", incremental=True, place=Place(path=f"{url}/main/t"))
    grow = "CREATE TABLE IF NOT EXISTS t (n INTEGER); INSERT INTO t VALUES (1)"
    first, second = (run(outputs=[output], work=lambda: sql(grow), roots={"wh": url}) for _ in range(2))
    assert first.run.inputs == ()
    (earlier,) = second.run.inputs
    assert (earlier.root, earlier.path, earlier.producers) == ("wh", "main.t", (first.id,))
    assert cli("verify", second.id, "--root", f"wh={url}").verdict == (
        0,
        "input-replaced",
        "verification-complete",
    )


def test_bad_options_on_one_entry_cost_only_its_table_digest(run):
    write("a.csv", "id\n1\n")
    (entry,) = run(inputs=[Dataset(id="a", table={"hints": True}, place=Place(path="a.csv"))]).run.inputs
    assert entry.digests and entry.table.unresolved == "bad-table-options"
