"""Reads a table or view from DuckDB, SQLite or PostgreSQL: read-only, in one query, and without waiting.

Names are always quoted and values always bound, since both can come from a manifest that someone else wrote.
"""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote as quote_url

import pyarrow as pa
from msgspec.structs import replace

from runfacts.evidence.budget import Budget
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.addresses import engine_of, file_of, quote
from runfacts.evidence.tables.engine import BATCH_ROWS, Batches
from runfacts.evidence.tables.problems import TableError, blaming
from runfacts.evidence.tables.queries import fetch_columns, interruptible, load_driver, select
from runfacts.model.table import Condition, Slice, Table

# Without these, a name could be taken for a file, a URL or a Python variable, and a view could read any.
_DUCKDB_CONFIG = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
}
# Arrow has no form for these: DuckDB would export something that loses or changes their meaning.
_DUCKDB_UNSUPPORTED = {"time with time zone", "uhugeint", "bit", "bignum", "varint", "variant"}
_DUCKDB_NESTED = {"list", "array", "struct", "map", "union"}
_SQLITE_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.large_string(), bytes: pa.large_binary()}


def digest(url: str, name: str, blank: Table, budget: Budget) -> Table:
    kind = engine_of(url)
    if kind is None:
        raise TableError("not-a-database")
    if kind == "postgresql":
        load_driver("psycopg")
        from runfacts.evidence.tables import postgresql

        return engine.digest(postgresql.batches(url, name, blank.where, budget), blank, budget)
    if not os.path.isfile(path := file_of(url)):
        raise TableError("not-found")
    if kind == "sqlite":
        return engine.digest(_sqlite(path, name, blank.where, budget), blank, budget)
    with _duckdb_connection(path) as connection:
        with _duckdb_errors():
            noted, exact = _prepare_duckdb(connection, name, blank.where)
        batches = interruptible(_duckdb(connection, name, exact), budget, connection.interrupt)
        return engine.digest(batches, replace(blank, where=noted), budget)


@contextmanager
def _duckdb_connection(path: str) -> Iterator[Any]:
    duckdb = load_driver("duckdb")
    with blaming("database-unreadable"):
        try:
            connection = duckdb.connect(path, read_only=True, config=_DUCKDB_CONFIG)
        except (duckdb.IOException, duckdb.ConnectionException, duckdb.BinderException) as error:
            # Only an IOException can mean anything else; the others say that this process has it open.
            if isinstance(error, duckdb.IOException) and "Could not set lock" not in str(error):
                raise
            raise TableError("database-locked") from None
    with closing(connection):
        yield connection


@contextmanager
def _duckdb_errors() -> Iterator[None]:
    duckdb = load_driver("duckdb")
    with blaming("database-unreadable"):
        try:
            yield
        except duckdb.CatalogException:
            raise TableError("not-found") from None
        except duckdb.PermissionException:
            raise TableError("view-reads-outside") from None
        except RuntimeError as error:
            # DuckDB wraps whatever a signal handler raised during a query.
            raise (error.__cause__ or error) from None


def _prepare_duckdb(connection: Any, name: str, where: Slice) -> tuple[Slice, Slice]:
    """Check the columns. Return the slice as it is recorded, and with bounds that hold in every zone."""
    connection.execute("SET enable_progress_bar = false")
    relation = connection.sql(select(name, (), "?")[0])
    types = dict(zip(relation.columns, relation.types, strict=True))
    for column, kind in types.items():
        if not _duckdb_exports(kind):
            raise TableError("unsupported-type", column=column)
    ids = {column.lower(): kind.id for column, kind in types.items()}

    # The pipeline's own query read the bounds in the machine's zone, so we do too, and note which it was.
    (local_zone,) = connection.execute("SELECT current_setting('TimeZone')").fetchone()
    noted, exact = list(where), list(where)
    for position, condition in enumerate(where):
        if condition.column.lower() not in ids:
            raise TableError("slice-column-missing")  # not named: it may be an expression, holding anything
        if ids[condition.column.lower()] == "timestamp with time zone":
            zone = condition.zone or local_zone
            connection.execute("SET TimeZone = ?", [zone])
            start, end, *values = (
                connection.execute("SELECT ?::TIMESTAMPTZ::VARCHAR", [text]).fetchone()[0]
                for text in (condition.start, condition.end, *condition.values)
            )
            noted[position] = replace(condition, zone=zone)
            exact[position] = Condition(condition.column, start, end, tuple(values))
    connection.execute("SET TimeZone = 'UTC'")  # a view's values can depend on it
    return tuple(noted), tuple(exact)


def _duckdb_exports(kind: Any) -> bool:
    if kind.id in _DUCKDB_NESTED:
        # An interval is exported safely only as a column of its own: see _with_days_carried.
        children = [child for _, child in kind.children if hasattr(child, "id")]
        return all(child.id != "interval" and _duckdb_exports(child) for child in children)
    return kind.id not in _DUCKDB_UNSUPPORTED


def _with_days_carried(relation: Any) -> Any:
    """DuckDB exports an interval's hours as nanoseconds, which silently wrap around after 292 years."""
    carried = [
        f"{name} - to_hours(hour({name}) // 24 * 24) + to_days((hour({name}) // 24)::INTEGER) AS {name}"
        for name, kind in zip(map(quote, relation.columns), relation.types, strict=True)
        if kind.id == "interval"
    ]
    return relation.project(f"* REPLACE ({', '.join(carried)})") if carried else relation


def _duckdb(connection: Any, name: str, where: Slice) -> Batches:
    # Closed here already, so that writers are not kept out while the hashes are sorted.
    with closing(connection), _duckdb_errors():
        query, parameters = select(name, where, "?")
        result = _with_days_carried(connection.sql(query, params=parameters))
        reader = (getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader)(BATCH_ROWS)
        with closing(reader):
            yield engine.empty_batch(reader.schema)
            yield from reader


def _sqlite(path: str, name: str, where: Slice, budget: Budget) -> Batches:
    address = f"file:{quote_url(path)}?mode=ro"
    with (
        blaming("database-unreadable"),
        closing(sqlite3.connect(address, uri=True, timeout=0, check_same_thread=False)) as connection,
    ):
        yield from interruptible(_sqlite_rows(connection, name, where), budget, connection.interrupt)


def _sqlite_rows(connection: sqlite3.Connection, name: str, where: Slice) -> Batches:
    try:
        with closing(connection.execute(*select(name, where, "?"))) as cursor:
            names = [column[0] for column in cursor.description]
            for columns in fetch_columns(cursor):
                yield pa.RecordBatch.from_arrays(list(map(_sqlite_array, columns)), names)
    except sqlite3.OperationalError as error:
        raise TableError(_sqlite_reason(str(error))) from None


def _sqlite_reason(message: str) -> str:
    reasons = {
        "database is locked": "database-locked",
        "no such table": "not-found",
        "no such column: t.": "slice-column-missing",
        "Could not decode": "wrong-encoding",
    }
    return next(
        (reason for start, reason in reasons.items() if message.startswith(start)), "database-unreadable"
    )


def _sqlite_array(values: Sequence[object]) -> pa.Array:
    """In SQLite each cell has its own type, so a column may need a union."""
    present = set(map(type, values))
    classes = [one for one in _SQLITE_TYPES if one in present]
    if len(classes) <= 1:
        return pa.array(values, _SQLITE_TYPES[classes[0]] if classes else pa.null())
    codes = [0 if value is None else classes.index(type(value)) for value in values]
    members = [
        pa.array([value if type(value) is one else None for value in values], _SQLITE_TYPES[one])
        for one in classes
    ]
    return pa.UnionArray.from_sparse(pa.array(codes, pa.int8()), members)
