"""A step that uses sqlite3 cannot tell that it is watched."""

import sqlite3
from contextlib import closing
from functools import partial

import pandas as pd
import pytest
import sqlalchemy

from tests.observing.sql.helpers import running, seen, step, unseen
from tests.support import cli


@pytest.fixture(autouse=True)
def app(here):
    running(partial(sqlite3.connect, "app.db"), "CREATE TABLE t AS SELECT 1 AS n")()


def test_the_steps_own_callbacks_hear_only_its_own_statements():
    heard = []

    def work():
        with closing(sqlite3.connect("app.db")) as connection:
            assert type(connection) is sqlite3.Connection
            connection.set_trace_callback(heard.append)
            with connection:
                connection.executemany("INSERT INTO t VALUES (?)", iter([(2,), (3,)]))

    assert seen(step("traced", work)) == ({"t": 1}, {"t": 3})
    assert [text.strip() for text in heard] == [
        "BEGIN",
        "INSERT INTO t VALUES (2)",
        "INSERT INTO t VALUES (3)",
        "COMMIT",
    ]


def test_a_connection_from_before_the_step_is_seen_whatever_its_factories():
    with closing(sqlite3.connect("app.db")) as connection:
        connection.row_factory, connection.text_factory = (lambda cursor, row: {"row": row}), bytes

        def work():
            connection.execute("ATTACH ? AS other", ["other.db"])
            connection.executescript(
                "CREATE TABLE other.new AS SELECT * FROM t; ALTER TABLE other.new RENAME TO u"
            )

        run = step("earlier", work)
    assert (seen(run), unseen(run)) == (({"t": 1}, {"u": 1}), [])
    assert run["outputs"][0]["root"] == "sqlite:other.db"


def test_a_connection_that_is_dropped_without_a_commit_wrote_nothing():
    def work():
        sqlite3.connect("app.db").execute("DELETE FROM t").close()
        import gc

        gc.collect()

    assert seen(step("forgetful", work)) == ({}, {})


def test_pandas_and_sqlalchemy_are_seen_through_their_driver():
    def work():
        engine = sqlalchemy.create_engine("sqlite:///app.db")
        pd.read_sql("SELECT * FROM t", engine).to_sql("u", engine, if_exists="replace")
        engine.dispose()

    run = step("frames", work)
    assert (seen(run), unseen(run)) == (({"t": 1}, {"u": 1}), [])


@pytest.mark.parametrize(
    ("file", "settings"), [("credentials.db", {}), ("cache.db", {"ignore": ["cache.db"]})]
)
def test_an_ignored_or_secret_database_is_only_named(file, settings):
    sql = partial(running, partial(sqlite3.connect, file))
    sql("CREATE TABLE t AS SELECT 1 AS n")()
    run = step("read", sql("INSERT INTO t SELECT * FROM t"), **settings)
    assert seen(run) == ({}, {})
    assert any(file in name for name in run["runtime"]["unseen"])


def test_what_a_failed_step_wrote_is_no_edit_outside_the_pipeline():
    sql = partial(running, partial(sqlite3.connect, "app.db"))

    def fail():
        sql("UPDATE a SET n = 2")()
        raise RuntimeError

    step("load", sql("CREATE TABLE a AS SELECT 1 AS n"))
    copy = sql("DROP TABLE IF EXISTS b", "CREATE TABLE b AS SELECT * FROM a")
    step("copy", copy)
    with pytest.raises(RuntimeError):
        step("load", fail)
    step("copy", copy)
    answer = cli("why", "b", "--json").json
    assert "edited-outside" not in [cause["kind"] for cause in answer["causes"]]
    assert "failed" in str(answer)


def test_an_input_is_read_although_the_steps_own_transaction_has_locked_the_file():
    def work():
        with closing(sqlite3.connect("app.db")) as connection, connection:
            connection.execute("PRAGMA cache_size = 1")
            connection.execute("CREATE TABLE loaded (text)")
            connection.executemany("INSERT INTO loaded VALUES (?)", [("x" * 500,)] * 500)
            connection.execute("INSERT INTO t SELECT count(*) FROM loaded")

    assert seen(step("load", work)) == ({"t": 1}, {"loaded": 500, "t": 2})
