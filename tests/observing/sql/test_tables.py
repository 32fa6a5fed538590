"""What a step's SQL leaves in its manifest, on each database and driver."""

import itertools
import os
import sqlite3
import tempfile
from contextlib import closing, suppress
from functools import partial
from types import SimpleNamespace

import duckdb
import psycopg
import psycopg2
import pytest

from tests.observing.sql.helpers import gaps, running, seen, step, unseen
from tests.services.postgres import postgres
from tests.support import cli, everything_in, write

ON_A_SERVER = [pytest.param(name, marks=pytest.mark.services) for name in ("psycopg", "psycopg2")]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def server():
    with postgres() as url:
        yield url


@pytest.fixture(params=["duckdb", "sqlite", *ON_A_SERVER])
def database(request, here):
    """A database with two orders. A file has no root."""
    if request.param == "duckdb":
        connect, root = partial(duckdb.connect, "wh.duckdb"), "duckdb:///wh.duckdb"
    elif request.param == "sqlite":
        connect, root = partial(sqlite3.connect, "wh.db"), "sqlite:///wh.db"
    else:
        url, name = request.getfixturevalue("server"), f"db{next(_numbers)}"
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        root = f"{url.rpartition('/')[0]}/{name}"
        connect = partial(psycopg.connect if request.param == "psycopg" else psycopg2.connect, root)
        write("runfacts.toml", f'[roots]\nwh = "{root}"\n')
    sql = partial(running, connect)
    sql("CREATE TABLE orders (id int PRIMARY KEY, n int)", "INSERT INTO orders VALUES (1, 10), (2, 20)")()
    name = partial(write, "runfacts.toml", f'[roots]\nwh = "{root}"\n')
    return SimpleNamespace(kind=request.param, connect=connect, sql=sql, name_as_root=name)


def test_tables_link_steps_and_are_verified_with_nothing_declared(database):
    first = step(
        "sum", database.sql("CREATE TABLE total AS SELECT sum(n) AS n FROM orders WHERE n != 424242")
    )
    second = step("copy", database.sql("CREATE TABLE copied AS SELECT * FROM total"))
    assert seen(first) == ({"orders": 2}, {"total": 1})
    assert (unseen(first), gaps(first)) == ([], set())
    assert second["inputs"][0]["producers"] == [first["id"]]
    assert cli("verify", "copied", "--chain").code == 0
    assert b"424242" not in everything_in(".runfacts")
    database.sql("UPDATE total SET n = 0")()
    assert cli("verify", "total").verdict == (1, "output-digest-mismatch")


def test_a_manual_update_that_survives_an_upsert_is_found(database):
    upsert = database.sql("INSERT INTO orders VALUES (3, 30) ON CONFLICT (id) DO UPDATE SET n = excluded.n")
    first = step("upsert", upsert)
    assert seen(first) == ({"orders": 2}, {"orders": 3})
    assert cli("verify", "orders").code == 0
    step("upsert", upsert)
    database.sql("UPDATE orders SET n = 0 WHERE id = 1")()
    step("upsert", upsert)
    assert [cause["kind"] for cause in cli("why", "orders", "--json").json["causes"]] == ["edited-outside"]


def test_what_is_replaced_swapped_out_or_only_passing_is_no_input(database):
    work = database.sql(
        "CREATE TEMP TABLE passing AS SELECT 1 AS id, 1 AS n",
        "CREATE TABLE fresh AS SELECT * FROM passing",
        "ALTER TABLE orders RENAME TO old",
        "ALTER TABLE fresh RENAME TO orders",
        "DROP TABLE old",
    )
    run = step("swap", work)
    assert (seen(run), unseen(run)) == (({}, {"orders": 1}), [])
    refill = database.sql(
        "CREATE TABLE IF NOT EXISTS orders (id int)", "DELETE FROM orders", "INSERT INTO orders VALUES (5, 5)"
    )
    assert seen(step("refill", refill)) == ({}, {"orders": 1})


def test_an_input_that_the_step_drops_or_renames_is_consumed(database):
    run = step("archive", database.sql("ALTER TABLE orders RENAME TO archive"))
    assert (seen(run), gaps(run)) == (({"orders": 2}, {"archive": 2}), set())
    assert cli("verify", "archive").code == 0


def test_a_write_that_failed_or_was_rolled_back_is_no_output(database):
    def work():
        with closing(database.connect()) as connection:
            cursor = connection if database.kind == "duckdb" else connection.cursor()
            for end in (connection.rollback, lambda: None):
                if database.kind == "duckdb":
                    connection.begin()
                cursor.execute("DELETE FROM orders")
                end()
        with suppress(Exception):
            database.sql("CREATE TABLE broken AS SELECT * FROM nowhere")()

    run = step("undecided", work)
    assert (seen(run), unseen(run)) == (({}, {}), [])


def test_a_write_that_is_not_yet_committed_has_no_digest(database):
    with closing(database.connect()) as connection:
        cursor = connection.cursor()
        if database.kind == "duckdb":
            run = step("early", lambda: cursor.execute("BEGIN; DELETE FROM orders"))
        else:
            run = step("early", lambda: cursor.execute("DELETE FROM orders"))
    assert seen(run) == ({}, {"orders": "not-committed"})


def test_a_view_stands_for_its_definition_and_the_tables_beneath_it(database):
    made = step("views", database.sql("CREATE VIEW big AS SELECT * FROM orders WHERE n > 10"))
    database.sql("CREATE VIEW ids AS SELECT id FROM big", "INSERT INTO orders VALUES (3, 30)")()
    run = step("read", database.sql("CREATE TABLE kept AS SELECT * FROM ids"))
    assert seen(made) == ({}, {"big": "view"})
    assert seen(run) == ({"ids": "view", "big": "view", "orders": 3}, {"kept": 2})
    assert cli("verify", "kept", "--chain").code == 0
    database.sql("DROP VIEW ids", "CREATE VIEW ids AS SELECT id + 0 AS id FROM big")()
    assert cli("verify", "kept").verdict == (1, "input-digest-mismatch")


def test_both_spellings_of_a_table_are_one_place(database):
    database.name_as_root()
    schema = "public" if database.kind.startswith("psycopg") else "main"
    declared = {"all": {"root": "wh", "path": f"{schema}.a"}, "short": {"root": "wh", "path": "b"}}
    made = step("make", database.sql(*(f"CREATE TABLE {t} AS SELECT 1 AS n" for t in "ab")), outputs=declared)
    run = step("read", database.sql(f"CREATE TABLE c AS SELECT * FROM a UNION SELECT * FROM {schema}.b"))
    assert seen(made) == ({}, {"all": 1, "short": 1})
    assert [entry.get("producers") for entry in run["inputs"]] == [[made["id"]]] * 2


def test_a_declared_table_that_the_step_did_not_write_is_a_gap(database):
    database.name_as_root()
    outputs = {"orders": {"root": "wh", "path": "orders"}}
    for statement in ("SELECT 1", "CREATE TABLE other AS SELECT 1 AS n"):
        assert gaps(step("idle", database.sql(statement), outputs=outputs)) == {
            ("output-not-written", "orders")
        }
    nothing_new = database.sql("INSERT INTO orders VALUES (1, 1) ON CONFLICT DO NOTHING")
    assert gaps(step("upsert", nothing_new, outputs=outputs)) == set()


@pytest.mark.parametrize("declared", [False, True])
def test_a_table_that_changes_under_its_reader_is_a_gap(database, declared):
    from runfacts.observing.listener import paused

    def work():
        database.sql("SELECT * FROM orders")()
        with paused():
            database.sql("UPDATE orders SET n = n + 1")()
        database.sql("SELECT * FROM orders")()

    database.name_as_root()
    inputs = {"orders": {"root": "wh", "path": "orders"}} if declared else {}
    assert gaps(step("read", work, inputs=inputs)) == {("input-changed-during-step", "orders")}


def test_what_may_touch_other_tables_is_unseen(database):
    setup, statement, name = {
        "duckdb": ("CREATE MACRO most() AS (SELECT max(n) FROM orders)", "SELECT most()", "SQL routine most"),
        "sqlite": (
            "CREATE TRIGGER t AFTER UPDATE ON orders BEGIN SELECT 1; END",
            "UPDATE orders SET n = 1",
            "triggers on orders",
        ),
    }.get(
        database.kind,
        (
            "CREATE FUNCTION most() RETURNS int LANGUAGE sql AS 'SELECT max(n) FROM orders'",
            "SELECT most(), pg_backend_pid(), width_bucket(1, 0, 5, 2)",
            "SQL routine most",
        ),
    )
    database.sql(setup)()
    assert unseen(step("call", database.sql(statement))) == [name]


def test_a_table_that_is_copied_between_databases_keeps_its_name_in_both(here):
    running(partial(sqlite3.connect, "app.db"), "CREATE TABLE orders AS SELECT 1 AS n")()

    def work():
        with closing(sqlite3.connect("app.db")) as source, duckdb.connect("wh.duckdb") as target:
            (n,) = source.execute("SELECT n FROM orders").fetchone()
            target.execute("CREATE OR REPLACE TABLE orders AS SELECT ? AS n", [n + 1])

    step("load", work)
    run = step("load", work)
    assert [(entry["root"], entry["path"]) for entry in run["inputs"] + run["outputs"]] == [
        ("sqlite:app.db", "orders"),
        ("duckdb:wh.duckdb", "main.orders"),
    ]
    assert cli("verify", "orders", "--chain").code == 0


def test_a_database_url_declares_a_table_with_no_root(here):
    work = running(partial(duckdb.connect, "wh.duckdb"), "CREATE SCHEMA s", "CREATE TABLE s.t AS SELECT 1")
    run = step("load", work, outputs={"mine": "duckdb:///wh.duckdb/s/t"})
    assert seen(run) == ({}, {"mine": 1})
    assert cli("verify", "mine").code == 0


@pytest.mark.services
def test_a_server_with_no_root_is_not_opened_and_its_tables_link_steps(server, here):
    sql = partial(running, partial(psycopg.connect, server))
    first = step("load", sql("CREATE SCHEMA raw", "SET search_path TO raw", "CREATE TABLE t AS SELECT 1"))
    second = step("read", sql("SELECT * FROM raw.t"))
    assert (seen(first), seen(second)) == (({}, {"raw.t": "no-root"}), ({"raw.t": "no-root"}, {}))
    assert second["parents"] == [first["id"]]
    assert len(unseen(second)) == 1 and "network" in unseen(second)[0]


@pytest.mark.services
def test_copy_transaction_blocks_async_cursors_and_pandas_are_followed(server, here):
    import asyncio

    import pandas as pd
    import sqlalchemy

    async def count():
        async with await psycopg.AsyncConnection.connect(server) as connection:
            await connection.execute("CREATE TABLE counted AS SELECT count(*) FROM framed")

    def work():
        engine = sqlalchemy.create_engine(server.replace("postgresql:", "postgresql+psycopg2:"))
        pd.DataFrame({"n": [1, 2]}).to_sql("framed", engine, index=False)
        engine.dispose()
        with psycopg.connect(server, autocommit=True) as connection:
            with connection.transaction(force_rollback=True):
                connection.execute("CREATE TABLE undone (n int)")
            with connection.transaction():
                connection.execute("CREATE TABLE copied (n int)")
                with connection.cursor().copy("COPY copied FROM STDIN") as copy:
                    copy.write_row([1])
        asyncio.run(count())

    run = step("load", work, roots={"wh": server})
    assert (seen(run), unseen(run)) == (({}, {"framed": 2, "copied": 1, "counted": 1}), [])


def test_a_name_beyond_ascii_and_one_like_the_databases_own_are_tables(database):
    made = database.sql("CREATE TABLE Übersicht AS SELECT * FROM orders", "CREATE TABLE duckdb_stats (n int)")
    assert seen(step("make", made)) == ({"orders": 2}, {"Übersicht": 2, "duckdb_stats": 0})
    run = step("read", database.sql("CREATE TABLE t AS SELECT id FROM Übersicht, duckdb_stats"))
    assert (seen(run), unseen(run)) == (({"Übersicht": 2, "duckdb_stats": 0}, {"t": 0}), [])
    assert cli("verify", "t", "--chain").code == 0


@pytest.mark.parametrize("connect", [duckdb.connect, sqlite3.connect])
def test_a_database_that_is_renamed_into_place_has_its_tables_there(here, connect):
    def build():
        running(partial(connect, "next.db"), "CREATE TABLE t AS SELECT 1 AS n")()
        os.replace("next.db", "wh.db")
        running(partial(connect, "wh.db"), "SELECT * FROM t")()

    for _ in range(2):
        run = step("build", build)
        assert (seen(run), unseen(run), gaps(run)) == (({}, {"t": 1}), [], set())
    assert run["outputs"][0]["root"].endswith(":wh.db")
    reader = step("read", running(partial(connect, "wh.db"), "CREATE TABLE u AS SELECT * FROM t"))
    assert reader["inputs"][0]["producers"] == [run["id"]]
    assert cli("verify", "u", "--chain").code == 0


@pytest.mark.parametrize("connect", [duckdb.connect, sqlite3.connect])
def test_a_database_that_the_step_removes_leaves_no_output(here, connect):
    running(partial(connect, "drop.db"), "CREATE TABLE sent AS SELECT 1 AS n")()

    def work():
        with tempfile.TemporaryDirectory(dir=here) as scratch:
            running(partial(connect, f"{scratch}/x.db"), "CREATE TABLE t AS SELECT 1 AS n")()
        running(partial(connect, "drop.db"), "SELECT * FROM sent")()
        os.remove("drop.db")
        write("out.txt", "1")

    run = step("work", work)
    assert (seen(run), gaps(run)) == (({"sent": 1}, {"out.txt": "file"}), set())
    assert cli("verify", "work").code == 0
