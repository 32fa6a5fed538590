"""DuckDB's many ways in, its files, and that a watched step cannot tell."""

import pickle
import subprocess
import sys
from contextlib import closing
from functools import partial

import duckdb
import pandas as pd
import pytest

from runfacts.observing.sql import duckdb_tables
from tests.manual import follow
from tests.observing.sql.helpers import gaps, running, seen, step, unseen
from tests.support import cli, everything_in, stored_manifests, write

sql = partial(running, lambda: duckdb.connect("wh.duckdb"))
GLOBAL_FRAME = pd.DataFrame({"n": [7]})


def is_locked():
    probe = [sys.executable, "-c", "import duckdb; duckdb.connect('wh.duckdb')"]
    return subprocess.run(probe, capture_output=True, check=False).returncode != 0


def test_the_files_that_it_reads_and_copies_to_are_entries(here):
    for name in ("a", "b", "c", "d"):
        write(f"{name}.csv", "n\n1\n")

    def work():
        duckdb.execute("COPY (FROM 'a.csv' UNION ALL FROM read_csv(?)) TO 'one.parquet'", ["b.csv"])
        duckdb.read_csv("c.csv").filter("n > 0").write_csv("two.csv")
        duckdb.sql("FROM d.csv").fetchall()

    run = step("files", work)
    assert seen(run) == (
        dict.fromkeys(["a.csv", "b.csv", "c.csv", "d.csv"], "file"),
        dict.fromkeys(["one.parquet", "two.csv"], "file"),
    )
    assert unseen(run) == []


def test_relations_frames_and_appends_are_followed(here):
    sql("CREATE TABLE a AS SELECT 1 AS n", "CREATE TABLE b AS FROM a", "CREATE TABLE shadowed AS FROM a")()

    def work():
        local_frame = pd.DataFrame({"n": [1, 2]})
        with duckdb.connect("wh.duckdb") as connection:
            connection.table("a").filter("n > 0").create("made")
            connection.sql("FROM local_frame UNION ALL FROM GLOBAL_FRAME").insert_into("made")
            connection.sql("CREATE TABLE framed AS FROM local_frame; SELECT 1").fetchall()
            connection.register("shadowed", local_frame)
            connection.execute("INSERT INTO framed FROM shadowed UNION ALL FROM local_frame")
            connection.append("b", local_frame)

    run = step("relations", work)
    assert (seen(run), unseen(run)) == (({"a": 1, "b": 1}, {"made": 4, "framed": 6, "b": 3}), [])


def test_attached_files_and_use_decide_what_a_name_means(here):
    sql("CREATE SCHEMA raw", "CREATE TABLE raw.t AS FROM range(2)", "CREATE TABLE t AS FROM range(5)")()
    script = """ATTACH 'wh.duckdb' AS w; ATTACH 'mart.duckdb';
        CREATE TABLE scratch AS FROM w.raw.t; CREATE TABLE mart.out AS FROM scratch"""
    run = step("attach", running(duckdb.connect, script))
    assert (seen(run), unseen(run)) == (({"raw.t": 2}, {"out": 2}), [])
    assert run["outputs"][0]["root"] == "duckdb:mart.duckdb"
    with duckdb.connect("wh.duckdb") as connection:
        connection.execute("USE raw")
        assert seen(step("earlier", lambda: connection.execute("FROM t"))) == ({"raw.t": 2}, {})


def test_a_table_in_memory_from_before_the_step_is_unseen(here):
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE kept AS SELECT 1")
        assert unseen(step("read", lambda: connection.execute("FROM kept"))) == ["table kept in memory"]


def test_a_pending_result_an_error_and_the_lock_are_as_when_unobserved(here):
    sql("CREATE TABLE t AS FROM range(5000)", "CREATE TABLE u AS FROM t")()

    def work():
        frame = GLOBAL_FRAME  # noqa: F841
        connection = duckdb.connect("wh.duckdb")
        assert connection.execute("FROM t ORDER BY 1").fetchone() == (0,)
        with closing(connection.cursor()) as cursor:
            cursor.execute("UPDATE u SET range = 1")
        assert connection.fetchone() == (1,)
        with pytest.raises(duckdb.CatalogException, match="nowhere"):
            connection.execute("FROM nowhere")
        connection.execute("SELECT 1")
        del connection, cursor
        assert not is_locked()

    assert seen(step("same", work)) == ({"t": 5000, "u": 5000}, {"u": 5000})


def test_a_secret_reaches_neither_the_store_nor_the_log(here, caplog):
    caplog.set_level("DEBUG")
    marker = "planted" + "Value9"
    work = sql(
        f"CREATE SECRET s (TYPE http, BEARER_TOKEN '{marker}')", f"CREATE TABLE t AS SELECT '{marker}' AS a"
    )
    assert seen(step("secret", work)) == ({}, {"t": 1})
    assert marker.encode() not in everything_in(".runfacts") + caplog.text.encode()


def test_a_table_too_large_for_the_lock_is_read_without_it(here, monkeypatch):
    monkeypatch.setattr(duckdb_tables, "MOST_CELLS_HELD", 10)
    sql("CREATE TABLE t AS FROM range(100)")()
    run = step("large", sql("CREATE TABLE u AS FROM t"))
    assert (seen(run), gaps(run)) == (({"t": 100}, {"u": 100}), set())
    # An earlier state cannot wait. From the second run on, it is read before the lock is taken.
    append = sql("INSERT INTO u VALUES (1)")
    assert seen(step("append", append)) == ({"u": "time-limit"}, {"u": 101})
    assert seen(step("append", append)) == ({"u": 101}, {"u": 102})


WRITER = """
import sys, time
from duckdb import IOException, connect
import runfacts

for number in range(25):
    name = f"t{sys.argv[1]}_{number}"
    declared = {name: f"duckdb:///wh.duckdb/{name}"} if number % 5 == 0 else {}
    with runfacts.record(name, outputs=declared):
        while True:
            try:
                connection = connect("wh.duckdb")
                break
            except IOException:
                time.sleep(0.02)
        connection.execute(f"CREATE TABLE {name} AS FROM range(3)").close()
"""


def test_four_processes_of_25_steps_on_one_file_leave_100_digests(here):
    write("writer.py", WRITER)
    processes = [subprocess.Popen([sys.executable, "writer.py", str(number)]) for number in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    outputs = [output for manifest in stored_manifests(".runfacts") for output in manifest["run"]["outputs"]]
    assert [output["table"].get("rows") for output in outputs] == [3] * 100
    assert cli("verify", "t3_24").code == 0


def test_the_manuals_example_runs(here):
    follow("sql.md")


def test_the_connections_settings_stay_the_steps_own_and_may_be_locked(here):
    sql("CREATE TABLE t AS FROM range(2)")()

    def work():
        with duckdb.connect("wh.duckdb") as connection:
            connection.execute("SET GLOBAL TimeZone = 'Asia/Tokyo'; FROM t")
            assert connection.execute("SELECT current_setting('TimeZone')").fetchone() == ("Asia/Tokyo",)
        with duckdb.connect("wh.duckdb", config={"lock_configuration": True}) as connection:
            connection.execute("CREATE TABLE u AS FROM t")

    assert seen(step("locked", work)) == ({"t": 2}, {"u": 2})


def test_a_watched_function_can_still_be_sent_to_a_pool(here):
    step("any", sql("SELECT 1"))
    for function in (duckdb.connect, duckdb.execute, duckdb.DuckDBPyConnection.execute):
        assert pickle.loads(pickle.dumps(function)) is function
