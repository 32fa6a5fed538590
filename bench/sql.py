"""Watching SQL: noting a statement, a table that partitions share, and a DuckDB file that steps share."""

import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import duckdb
from harness import call, heading, row, scratch, side_by_side

import runfacts
from runfacts.adapter.recording import Recorder
from runfacts.evidence.datasets import Dataset, Place
from runfacts.model.manifest import Context
from runfacts.recording.step import StepSpec
from runfacts.settings import Settings

REPEATS = 2000
STATEMENTS = {
    "a query with a parameter": lambda n: ("SELECT t.a FROM t JOIN u ON t.a = u.a WHERE t.a = ?", [n]),
    "an INSERT with its values written in": lambda n: (f"INSERT INTO w VALUES ({n}, 'row {n}')", []),
}
WRITER = """
import sys, time, duckdb, runfacts
for number in range(25):
    with runfacts.record(name := f"t{sys.argv[1]}_{number}", inputs={}, outputs={}):
        while True:
            try:
                connection = duckdb.connect("wh.duckdb")
                break
            except duckdb.IOException:
                time.sleep(0.02)
        connection.execute(f"CREATE TABLE {name} AS FROM range(1000)").close()
"""


def noting(engine: str, connection: object, label: str) -> None:
    def repeat(*, observe: bool) -> float:
        with runfacts.record("step", inputs={}, outputs={}, observe=observe) as recorded:
            connection.execute(*STATEMENTS[label](0))
            connection.execute("BEGIN")
            start = time.perf_counter()
            for number in range(REPEATS):
                connection.execute(*STATEMENTS[label](number))
            seconds = time.perf_counter() - start
            connection.execute("ROLLBACK")
        if observe and not recorded.manifest.run.inputs:
            raise SystemExit(f"{engine}'s statements were not seen")
        return seconds / REPEATS * 1000

    bare, watched = (min(repeat(observe=observe) for _ in range(3)) for observe in (False, True))
    detail = f"{watched:.3f} ms against {bare:.3f} ms unobserved"
    row(f"Noting {label}, {engine}", max(watched - bare, 0.0), " ms", detail, at_most=0.2)


def shared_by_partitions() -> None:
    with duckdb.connect("big.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT range AS a, range::VARCHAR AS b FROM range(2000000)")
    table = Dataset(id="t", place=Place(database=f"duckdb:///{os.path.abspath('big.duckdb')}", path="main.t"))

    def step(partitions: int) -> None:
        recorder = Recorder(Settings(store=os.path.abspath(".runfacts"), root=os.getcwd()), lambda _: None)
        contexts = (Context(orchestrator="bench", partition=str(number)) for number in range(partitions))
        specs = (StepSpec(name="step", context=context, inputs=(table,)) for context in contexts)
        for recording in [recorder.begin(spec) for spec in specs]:
            recording.finish()

    one, many = side_by_side(call(lambda: step(1)), call(lambda: step(30)), rounds=3)
    detail = f"{many.seconds:.2f} s against {one.seconds:.2f} s; 30x if each partition read it"
    row(
        "30 partitions that read one table of 2 million rows, to 1",
        many.seconds / one.seconds,
        "x",
        detail,
        at_most=2,
    )


def shared_by_processes() -> None:
    Path("writer.py").write_text(WRITER)
    start = time.perf_counter()
    for process in [subprocess.Popen([sys.executable, "writer.py", str(number)]) for number in range(4)]:
        process.wait()
    seconds = time.perf_counter() - start
    manifests = (path.read_text() for path in Path(".runfacts/manifests").rglob("*.json"))
    digested = sum('"duckdb:wh.duckdb"' in text and '"rows": 1000' in text for text in manifests)
    row(
        "Steps with no digest, of 4 processes of 25 on one DuckDB file",
        100 - digested,
        "",
        f"{seconds:.1f} s",
        at_most=0,
    )


if __name__ == "__main__":
    heading("Watching SQL")
    with scratch() as folder:
        os.chdir(folder)
        connections = {
            "DuckDB": duckdb.connect("a.duckdb"),
            "SQLite": sqlite3.connect("a.db", isolation_level=None),
        }
        for name, opened in connections.items():
            for table in "tuw":
                opened.execute(f"CREATE TABLE {table} (a INTEGER, b TEXT)")
            for statement in STATEMENTS:
                noting(name, opened, statement)
            opened.close()
        shared_by_partitions()
        shared_by_processes()
