import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing

import duckdb
import psycopg
import pytest
from msgspec.structs import replace

from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers import digest_database_table, locate_table
from runfacts.model.table import Condition, TableOptions
from tests.evidence.tables import reference, warehouse
from tests.evidence.tables.helpers import digest_of, of_database, of_path, problem_of
from tests.services.postgres import postgres

FIRST_DAY = Condition("at", start="2024-01-01 00:00:00", end="2024-01-02 00:00:00")
ENDLESS = """CREATE VIEW endless AS
    WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n FROM r) SELECT max(n) AS n FROM r"""
POSTGRESQL = pytest.param("postgresql", marks=pytest.mark.services)
ENGINES = ["duckdb", "sqlite", POSTGRESQL]


@pytest.fixture(scope="module")
def server():
    with postgres() as url:
        yield url


class Database:
    def __init__(self, engine, request, folder):
        self.engine, self.path = engine, str(folder / ("a #1?.db" if engine == "sqlite" else "a #1.db"))
        self.url = request.getfixturevalue("server") if engine == "postgresql" else f"{engine}:///{self.path}"
        self.driver = "sqlite3" if engine == "sqlite" else engine
        if engine == "postgresql":
            self.run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    def connect(self):
        if self.engine == "postgresql":
            return closing(psycopg.connect(self.url, autocommit=True))
        return closing((duckdb if self.engine == "duckdb" else sqlite3).connect(self.path))

    def run(self, script):
        with self.connect() as connection:
            (connection.executescript if self.engine == "sqlite" else connection.execute)(script)
        return self.url


@pytest.fixture
def database(engine, request, tmp_path):
    return Database(engine, request, tmp_path)


@pytest.mark.parametrize("engine", ["duckdb", POSTGRESQL])
def test_every_type_has_the_references_digest_in_a_table_and_a_view(database):
    url = database.run(warehouse.CREATE)
    for name in ("everything", "seen", "main.seen" if database.engine == "duckdb" else "test.public.seen"):
        assert digest_of(of_database(url, name)) == reference.digest(warehouse.VALUES)


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_table_and_its_parquet_export_agree(database, tmp_path):
    # Parquet's own interval type is one that pyarrow reads as bytes.
    url = database.run(f"""{warehouse.CREATE}
        CREATE TABLE t AS SELECT * EXCLUDE span, {{'a': [1]}} AS s, MAP {{'k': 1}} AS m FROM everything;
        COPY t TO '{tmp_path}/t.parquet'""")
    assert digest_of(of_database(url, "t")) == of_path(tmp_path / "t.parquet").digest


@pytest.mark.parametrize("engine", ["sqlite"])
def test_sqlite_cells_keep_their_own_types(database):
    url = database.run("CREATE TABLE t (a); INSERT INTO t VALUES (1), (1.0), ('1'), (x'31'), (NULL)")
    table = of_database(url, "t")
    assert table.digest == reference.digest({"a": [1, 1.0, "1", b"1", None]})
    assert table.columns[0].type == "binary|float|integer|text"


@pytest.mark.parametrize("engine", ENGINES)
def test_long_and_empty_tables(database):
    url = database.run("""
        CREATE TABLE long AS WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < 39)
            SELECT a.n * 40 + b.n AS n FROM r a, r b;
        CREATE TABLE empty (n INTEGER)""")
    assert of_database(url, "long").digest == reference.digest({"n": list(range(1600))})
    assert of_database(url, "empty").digest == reference.digest({"n": []})


@pytest.mark.parametrize("engine", ENGINES)
def test_a_slice_has_only_its_partitions_rows(database):
    url = database.run(warehouse.EVENTS)
    both = (FIRST_DAY, Condition("region", values=("o'hare", "us")))
    assert of_database(url, "events", (FIRST_DAY,)).digest == digest_of(of_database(url, "first_day"))
    for where in (both, (Condition("id", values=("2",)),)):
        table = of_database(url, "events", where)
        assert (table.digest, table.where) == (digest_of(of_database(url, "second_event")), where)
    assert of_database(url, "events", (Condition("region"),)).rows == 0
    expression = (Condition("lower(region)", values=("eu",)),)
    assert problem_of(of_database(url, "events", expression)) == ("slice-column-missing",)


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_slice_of_instants_is_the_pipelines_and_repeats_in_any_zone(database):
    url = database.run("CREATE TABLE t AS SELECT TIMESTAMPTZ '2023-12-31 20:00:00+00' AS \"at\"")
    script = f"""
from tests.evidence.tables.helpers import of_database
from runfacts.model.table import Condition
table = of_database({url!r}, "t", ({FIRST_DAY!r},))
print(table.rows, table.where[0].zone)
"""
    environment = {**os.environ, "TZ": "Asia/Tokyo", "PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"1 Asia/Tokyo\n"
    assert of_database(url, "t", (replace(FIRST_DAY, zone="Asia/Tokyo"),)).rows == 1
    assert of_database(url, "t", (replace(FIRST_DAY, zone="UTC"),)).rows == 0


@pytest.mark.parametrize("engine", ENGINES)
def test_names_are_quoted_and_never_run(database):
    url = database.run(warehouse.EVENTS)
    for name in (warehouse.ODD_NAME, '"a.b"'):
        assert of_database(url, name).digest == digest_of(of_database(url, "events"))
    for name in (
        "events; DROP TABLE events",
        "(SELECT 1)",
        "events WHERE 1=0",
        "nowhere.events",
        "connection",
    ):
        assert problem_of(of_database(url, name)) == ("not-found",), name
    for name in ("", "a..b", "a.b.c.d", '"open', "a\0"):
        assert problem_of(of_database(url, name)) == ("bad-table-name",)
    assert of_database(url, "events", (Condition("region", values=("' OR ''='",)),)).rows == 0
    assert of_database(url, "events").rows == 3


@pytest.mark.parametrize("engine", ["sqlite", POSTGRESQL])
def test_a_locked_database_is_a_reason_and_we_leave_no_lock(database):
    url = database.run(warehouse.EVENTS)
    assert digest_of(of_database(url, "events"))
    locks = {"sqlite": "BEGIN EXCLUSIVE", "postgresql": "BEGIN; LOCK events NOWAIT"}
    with database.connect() as writer:
        writer.execute(locks[database.engine])
        assert problem_of(of_database(url, "events")) == ("database-locked",)
        writer.execute("DELETE FROM events")
        writer.execute("COMMIT")
    assert of_database(url, "events").rows == 0


@pytest.mark.parametrize("engine", ["duckdb"])
def test_a_duckdb_file_that_another_process_holds_is_read(database):
    url = database.run(warehouse.EVENTS)
    script = "import duckdb, sys; held = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    command = [sys.executable, "-c", script, database.path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        assert of_database(url, "events").rows == 3


@pytest.mark.parametrize("engine", ["duckdb", "sqlite"])
def test_an_open_database_gives_its_committed_rows_those_in_its_log_too(database):
    with database.connect() as own:
        own.execute("PRAGMA journal_mode = WAL" if database.engine == "sqlite" else "SELECT 1")
        for statement in ("CREATE TABLE t (n INT)", "BEGIN", "INSERT INTO t VALUES (1)", "COMMIT", "BEGIN"):
            own.execute(statement)
        own.execute("INSERT INTO t VALUES (2)")
        assert of_database(database.url, "t").digest == reference.digest({"n": [1]})
        own.execute("COMMIT")
        assert of_database(database.url, "t").digest == reference.digest({"n": [1, 2]})


@pytest.mark.parametrize("engine", ["duckdb", "sqlite"])
def test_a_writer_gets_in_during_the_read_and_the_digest_is_of_one_state(database, monkeypatch):
    # Several batches, and more than the reader fetches ahead.
    url = database.run("""
        CREATE TABLE t AS WITH RECURSIVE r(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM r WHERE n < 499)
            SELECT a.n * 500 + b.n AS n FROM r a, r b""")
    before, written = digest_of(of_database(url, "t")), []
    script = f"import {database.driver}, sys; c = {database.driver}.connect(sys.argv[1]); "
    script += "c.execute('UPDATE t SET n = -n'); c.commit(); c.close()"

    def write_once(names):
        if not written:
            written.append(subprocess.run([sys.executable, "-c", script, database.path], check=True))

    monkeypatch.setattr("runfacts.evidence.tables.engine.check_columns", lambda names, *_: write_once(names))
    during = digest_of(of_database(url, "t"))
    after = digest_of(of_database(url, "t"))
    assert written and before != after
    assert during in (before, after)


@pytest.mark.parametrize("name", ["analytics", "memory", "main"])
def test_duckdb_names_that_hold_the_files_own(tmp_path, name):
    with duckdb.connect(tmp_path / f"{name}.v2.duckdb") as own:
        (catalog,) = own.execute("SELECT current_database()").fetchone()
        own.execute(f"""CREATE SCHEMA {catalog};
            CREATE TABLE {catalog}.{catalog}.orders AS SELECT 1 AS n;
            CREATE TABLE plain AS SELECT 1 AS n; CREATE VIEW seen AS FROM {catalog}.main.plain""")
    for table in (f"{catalog}.orders", "seen", f"{catalog}.{catalog}.orders"):
        assert of_database(f"duckdb:///{tmp_path}/{name}.v2.duckdb", table).rows == 1


@pytest.mark.parametrize("engine", [POSTGRESQL])
def test_rows_that_a_policy_hides_are_a_reason(database):
    url = database.run("""CREATE TABLE t AS SELECT 1 AS n; CREATE ROLE reader LOGIN;
        GRANT USAGE ON SCHEMA public TO reader; GRANT SELECT ON t TO reader""").replace(
        "postgres@", "reader@"
    )
    assert of_database(url, "t").rows == 1
    database.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY")
    assert problem_of(of_database(url, "t")) == ("permission-denied",)


@pytest.mark.parametrize("engine", [POSTGRESQL])
def test_a_table_that_is_reloaded_while_we_wait_is_never_empty(database):
    url = database.run("CREATE TABLE t AS SELECT 1 AS n")
    with database.connect() as loader:
        loader.execute("BEGIN; TRUNCATE t; INSERT INTO t VALUES (2), (3)")
        reading = threading.Event()

        def commit_once_awaited():
            while not loader.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0]:
                if reading.is_set():
                    return
                time.sleep(0.001)
            loader.execute("COMMIT")

        committer = threading.Thread(target=commit_once_awaited)
        committer.start()
        # On a busy machine the commit can miss a short wait, which is a reason and no digest.
        rows = next((table.rows for _ in range(20) if (table := of_database(url, "t")).digest), None)
        reading.set()
        committer.join()
    assert rows == 2


@pytest.mark.parametrize("engine", ENGINES)
def test_an_endless_view_ends_at_the_time_limit(database):
    url = database.run(ENDLESS)
    assert problem_of(of_database(url, "endless", seconds=0.3)) == ("time-limit",)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_frameworks_timeout_gets_through_a_running_query(database):
    url = database.run(ENDLESS)

    def time_out(*_):
        raise TimeoutError

    earlier = signal.signal(signal.SIGUSR1, time_out)
    timer = threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1])
    timer.start()
    budget = Budget(20)
    try:
        with pytest.raises(TimeoutError):
            digest_database_table(url, "endless", TableOptions(), budget)
    finally:
        timer.join()
        signal.signal(signal.SIGUSR1, earlier)
    with budget.running():
        budget.spend()  # raises if the query ran until our own limit


@pytest.mark.parametrize("engine", [POSTGRESQL])
def test_rows_come_from_one_snapshot(database):
    url = database.run("CREATE TABLE t AS SELECT generate_series(1, 1000) AS n")
    calls = []

    def delete_once_reading(_):
        with database.connect() as other:
            active = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'FETCH%'"
            if other.execute(active).fetchone()[0]:
                calls.append(other.execute("DELETE FROM t").rowcount)

    table = digest_database_table(url, "t", TableOptions(), Budget(progress=delete_once_reading))
    assert 1000 in calls
    assert table.digest == reference.digest({"n": list(range(1, 1001))})


@pytest.mark.parametrize(
    ("engine", "value", "reason"),
    [
        ("duckdb", "TIMETZ '12:00:00+02'", "unsupported-type"),
        ("duckdb", "[{'bits': '101'::BIT}]", "unsupported-type"),
        pytest.param("postgresql", "point(1, 2)", "unsupported-type", marks=pytest.mark.services),
        pytest.param("postgresql", "'NaN'::numeric", "unsupported-value", marks=pytest.mark.services),
        pytest.param("postgresql", "ARRAY[[1], [2]]", "unsupported-value", marks=pytest.mark.services),
    ],
)
def test_a_column_with_no_rule_is_named(database, value, reason):
    url = database.run(f"CREATE TABLE t AS SELECT 1 AS id, {value} AS odd")
    assert problem_of(of_database(url, "t")) == (reason, "odd")


@pytest.mark.parametrize("engine", ["duckdb"])
def test_duckdb_reads_nothing_outside_its_file(database, tmp_path):
    (tmp_path / "outside.csv").write_text("a\n1\n")
    url = database.run(f"CREATE VIEW v AS SELECT * FROM '{tmp_path}/outside.csv'")
    assert problem_of(of_database(url, "v")) == ("view-reads-outside",)
    assert of_database(url, f'"{tmp_path}/outside.csv"').digest is None


@pytest.mark.parametrize("engine", ["duckdb", "sqlite"])
def test_a_missing_file_is_not_created_and_another_kind_is_a_reason(database):
    assert problem_of(of_database(database.url, "t")) == ("not-found",)
    assert not os.path.exists(database.path)
    with open(database.path, "w") as file:
        file.write("not a database\n" * 1000)
    assert problem_of(of_database(database.url, "t")) == ("database-unreadable",)


@pytest.mark.services
def test_a_refused_login_is_a_reason_that_holds_no_credential(server):
    table = of_database(server.replace("postgres@", "stranger:hunter2@"), "t")
    assert problem_of(table) == ("database-unreachable",)
    assert "hunter2" not in repr(table)


@pytest.mark.parametrize(
    ("uri", "found"),
    [
        ("postgres://db.example:5432/shop/public/orders", ("pg", "public.orders")),
        ("postgresql://user:pw@DB.example/shop/a.b/c%20d", ("pg", '"a.b".c d')),
        ("postgres://db.example:5433/shop/public/orders", None),
        ("postgres://db.example:port/shop/public/orders", None),
        ("postgres://db.example/shopping/public/orders", None),
        ("postgres://db.example/shop", None),
        ("duckdb:///data/wh.duckdb/main/orders", ("wh", "main.orders")),
        ("duckdb:////data/wh.duckdb/main.orders", ("wh", "main.orders")),
        ("sqlite:////data/wh.duckdb/orders", None),
        ("s3://bucket/orders", None),
    ],
)
def test_an_assets_uri_is_found_under_its_root(uri, found):
    roots = {
        "pg": "postgresql://reader@db.example/shop",
        "wh": "duckdb:////data/wh.duckdb",
        "lake": "s3://bucket",
    }
    assert locate_table(uri, roots) == found


@pytest.mark.parametrize("engine", ["duckdb"])
def test_an_interval_of_centuries_in_hours_does_not_wrap_around(database):
    url = database.run("""
        CREATE TABLE t AS SELECT to_hours(n) AS "a b", 1 AS k FROM (VALUES (3000001), (-25), (NULL)) v(n);
        CREATE VIEW nested AS SELECT ["a b"] AS spans FROM t""")
    hour = 3600 * 10**9
    spans = [reference.Interval(0, 125_000, hour), reference.Interval(0, -2, 23 * hour), None]
    for where in (None, (Condition("k", values=("1",)),)):
        assert digest_of(of_database(url, "t", where)) == reference.digest({"a b": spans, "k": [1, 1, 1]})
    assert problem_of(of_database(url, "nested")) == ("unsupported-type", "spans")
