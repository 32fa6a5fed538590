"""Reading a SQLite or DuckDB file drops no lock, loses no commit, leaves no file, and heeds its log."""

import fcntl
import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import duckdb
import pytest

import runfacts
from runfacts.store import descriptors
from tests.evidence.tables.helpers import of_database
from tests.support import cli, write

TRY_LOCK = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+b'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
# Commits a row for each line that it reads, on a connection of its own, and says whether it got in.
WRITER = """
import importlib, sys
driver = importlib.import_module(sys.argv[1])
for line in sys.stdin:
    try:
        connection = driver.connect(sys.argv[2])
    except driver.OperationalError:
        print("refused", flush=True)
        continue
    connection.execute("INSERT INTO t VALUES (?)", [int(line)])
    connection.commit()
    connection.close()
    print("committed", flush=True)
"""
DYING_WRITER = """
import importlib, os, sys
connection = importlib.import_module(sys.argv[1]).connect(sys.argv[2])
for statement in sys.argv[3:]:
    connection.execute(statement)
os._exit(0)
"""


def is_locked(path):
    done = subprocess.run([sys.executable, "-S", "-c", TRY_LOCK, path], capture_output=True, check=False)
    assert done.returncode == 0 or b"BlockingIOError" in done.stderr, done.stderr
    return done.returncode != 0


def descriptors_of(path):
    info = os.stat(path)
    return list(descriptors.open_files().values()).count((info.st_dev, info.st_ino))


def new_database(driver, path):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    connection = driver.connect(path)
    if driver is sqlite3:
        connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("CREATE TABLE t (n INTEGER)")
    return connection


def die_after(driver, path, *statements):
    subprocess.run([sys.executable, "-c", DYING_WRITER, driver.__name__, path, *statements], check=True)


@pytest.mark.parametrize("rows", [1, 100_000], ids=["small", "large"])
def test_no_way_of_reading_a_file_drops_its_lock(step, rows):
    path = write("data/held.csv", "n\n" + "1\n" * rows)
    with open(path, "r+b") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        inputs = {"file": "data/held.csv", "folder": "data", "glob": "data/*.csv"}
        run = step("load", inputs, {"out": ("out", "x")}, tables=True, code=["data/held.csv"]).run
        assert [entry.table.rows for entry in run.inputs] == [rows] * 3
        assert runfacts.verify("out").status == "pass"
        assert cli("verify", "--manifest", path).code == 2
        assert is_locked(path)
        assert descriptors_of(path) <= 3  # the holder's, and ours used again and again
    step("again", inputs, {"out": ("out", "y")})
    assert descriptors_of(path) == 0


def test_a_database_is_not_closed_while_another_thread_could_be_connecting(step):
    new_database(sqlite3, "data/app.db").close()
    done = threading.Event()
    other = threading.Thread(target=done.wait)
    other.start()
    try:
        for name in ("first", "second"):
            step(name, {"db": "data/app.db"}, {"out": ("out", name)})
        assert descriptors_of("data/app.db") == 1
        info = os.stat("data/app.db")
        os.remove("data/app.db")
        descriptors.close_unneeded()
        assert (info.st_dev, info.st_ino) not in descriptors.open_files().values()
    finally:
        done.set()
        other.join()


def test_writers_that_commit_throughout_200_steps_lose_nothing(step):
    roots = {"app": "sqlite:///data/app.db", "wh": "duckdb:///data/wh.duckdb"}
    files = {"app": "data/app.db", "wh": "data/wh.duckdb", "folder": "data"}
    tables = {f"{root}.t": {"root": root, "path": "t"} for root in roots}

    def writer(*arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", WRITER, *arguments], text=True, bufsize=1, **pipes)

    with (
        closing(new_database(sqlite3, "data/app.db")) as app,
        closing(new_database(duckdb, "data/wh.duckdb")) as wh,
        writer("sqlite3", "data/app.db") as app_writer,
        writer("duckdb", "data/wh.duckdb") as wh_writer,
    ):
        for number in range(1, 201):
            for other in (app_writer, wh_writer):
                print(-number, file=other.stdin)  # they try while the step is recorded
            with_tables = number % 25 == 0
            inputs = files | (tables if with_tables else {})
            with runfacts.record(
                "load", inputs=inputs, outputs={"out": "out"}, roots=roots, strict=True
            ) as run:
                for own in (app, wh):
                    own.execute("INSERT INTO t VALUES (?)", [number])
                    own.commit()
                write("out", str(number))
            assert (app_writer.stdout.readline(), wh_writer.stdout.readline()) == ("committed\n", "refused\n")
            if with_tables:
                rows = {entry.id: entry.table.rows for entry in run.manifest.run.inputs if entry.table}
                assert rows["wh.t"] == number - 1
                assert rows["app.t"] in (2 * number - 2, 2 * number - 1)
            if number % 2:  # so that the next step finds no log, and reads the files to their ends
                app.execute("PRAGMA wal_checkpoint(TRUNCATE)")
                wh.execute("CHECKPOINT")
    for driver, path, expected in (
        (sqlite3, "data/app.db", [*range(-200, 0), *range(1, 201)]),
        (duckdb, "data/wh.duckdb", list(range(1, 201))),
    ):
        with closing(driver.connect(path)) as connection:
            assert [n for (n,) in connection.execute("SELECT n FROM t ORDER BY n").fetchall()] == expected


@pytest.mark.parametrize("driver", [sqlite3, duckdb], ids=["sqlite", "duckdb"])
def test_a_commit_that_is_only_in_the_log_keeps_the_file_from_passing(step, driver):
    new_database(driver, "data/a.db").close()
    inputs = {"file": "data/a.db", "folder": "data", "glob": "data/*.db"}
    step("read", inputs, {"out": ("out", "x")})
    assert cli("verify", "out").code == 0
    die_after(driver, "data/a.db", "BEGIN", "INSERT INTO t VALUES (1)", "COMMIT")
    verdict = cli("verify", "out", "--json")
    assert verdict.code == 2
    assert sum("in a log beside it" in finding["message"] for finding in verdict.json["findings"]) == 3
    run = step("read", inputs, {"out": ("out", "y")}).run
    assert [entry.unresolved for entry in run.inputs] == ["database-log-pending"] * 3


def test_an_idle_connections_files_are_no_part_of_a_folder_but_their_namesakes_are(step):
    new_database(sqlite3, "data/app.db").close()
    write("data/notes", "a")
    write("data/notes-journal", "b")
    with closing(sqlite3.connect("data/app.db")) as reader:
        reader.execute("SELECT * FROM t").fetchall()
        assert os.path.exists("data/app.db-shm")
        step("read", {"folder": "data"}, {"out": ("out", "x")})
    assert cli("verify", "out").code == 0
    write("data/notes-journal", "c")
    assert cli("verify", "out").code == 1


@pytest.mark.parametrize(
    ("statements", "rows"),
    [
        ([], 0),
        (["BEGIN", "INSERT INTO t VALUES (1)", "COMMIT"], 1),
        (["PRAGMA journal_mode = PERSIST", "BEGIN", "INSERT INTO t VALUES (1)", "COMMIT"], 1),
        (
            [
                "PRAGMA journal_mode = DELETE",
                "PRAGMA cache_size = 1",
                "BEGIN",
                *["INSERT INTO t VALUES (zeroblob(99999))"] * 3,
            ],
            0,
        ),
    ],
    ids=["no log", "a dead writer's log", "a spent journal", "a hot journal"],
)
def test_reading_a_sqlite_table_changes_no_file(here, statements, rows):
    new_database(sqlite3, "data/app.db").close()
    die_after(sqlite3, "data/app.db", *statements)
    before = {path.name: path.read_bytes() for path in (here / "data").iterdir()}
    assert of_database("sqlite:///data/app.db", "t").rows == rows
    assert {path.name: path.read_bytes() for path in (here / "data").iterdir()} == before


def test_a_reader_that_outlasts_the_last_writer_puts_the_log_away(here, monkeypatch):
    own = new_database(sqlite3, "data/app.db")
    own.executemany("INSERT INTO t VALUES (?)", ([n] for n in range(100_000)))
    own.commit()
    monkeypatch.setattr("runfacts.evidence.tables.engine.check_columns", lambda *_: own.close())
    assert of_database("sqlite:///data/app.db", "t").rows == 100_000
    assert os.listdir("data") == ["app.db"]


def test_reading_a_sqlite_table_keeps_locks_that_pythons_sqlite_knows_nothing_of(here):
    new_database(sqlite3, "data/app.db").close()
    with open("data/app.db", "r+b") as held:  # as another copy of the library holds it
        fcntl.lockf(held, fcntl.LOCK_SH, 510, 0x40000002)
        assert of_database("sqlite:///data/app.db", "t").rows == 0
        assert is_locked("data/app.db")
