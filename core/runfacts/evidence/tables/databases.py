"""Reads a table or view from DuckDB, SQLite or PostgreSQL: in one query, and keeping no writer out.

Names are always quoted and values always bound, since both can come from a manifest that someone else wrote.
"""

import marshal
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import children, engine
from runfacts.evidence.tables.addresses import engine_of, file_of, join_name, quote, split_name
from runfacts.evidence.tables.engine import BATCH_ROWS, Batches
from runfacts.evidence.tables.queries import interruptible, load_driver, run_interruptibly, select
from runfacts.model.table import Condition, Slice, Table

_PAUSES_SECONDS = (0.05, 0.2)  # before each further try at a file that a writer was busy with
_PASSING_REASONS = ("changed-while-read", "database-locked")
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
    read = _digest_sqlite if kind == "sqlite" else _digest_duckdb
    for pause in _PAUSES_SECONDS:
        try:
            return read(path, name, blank, budget)
        except UnresolvedError as error:
            if error.reason not in _PASSING_REASONS:
                raise
        time.sleep(pause)
    return read(path, name, blank, budget)


def _digest_duckdb(path: str, name: str, blank: Table, budget: Budget) -> Table:
    load_driver("duckdb")
    load_driver("fsspec")
    from runfacts.evidence.tables import duckdb_files

    with duckdb_files.connect(path, budget) as connection:

        def prepare() -> tuple[str, Slice, Slice]:
            with _duckdb_errors():
                full_name = _with_catalog(connection, name)
                return full_name, *_prepare_duckdb(connection, full_name, blank.where)

        full_name, noted, exact = run_interruptibly(prepare, budget, connection.interrupt)
        batches = interruptible(_duckdb(connection, full_name, exact), budget, connection.interrupt)
        return engine.digest(batches, replace(blank, where=noted), budget)


def _with_catalog(connection: Any, name: str) -> str:
    """DuckDB finds `schema.table` ambiguous where the schema is named like the file."""
    parts = split_name(name)
    query = """SELECT database_name FROM duckdb_schemas()
        WHERE database_name = current_database() AND lower(schema_name) = lower(?)"""
    catalog = connection.execute(query, [parts[0]]).fetchone() if len(parts) == 2 else None
    return join_name([*catalog, *parts]) if catalog else name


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
    # Closed here already, so that its memory is free while the hashes are sorted.
    with closing(connection), _duckdb_errors():
        query, parameters = select(name, where, "?")
        result = _with_days_carried(connection.sql(query, params=parameters))
        reader = (getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader)(BATCH_ROWS)
        with closing(reader):
            yield engine.empty_batch(reader.schema)
            yield from reader


def _digest_sqlite(path: str, name: str, blank: Table, budget: Budget) -> Table:
    return engine.digest(_sqlite(path, *select(name, blank.where, "?"), budget), blank, budget)


def _sqlite(path: str, query: str, parameters: list[str], budget: Budget) -> Batches:
    with (
        tempfile.TemporaryDirectory(prefix="runfacts-") as scratch,
        closing(children.start_reader(f"{__package__}.sqlite_reader")) as child,
        blaming("reader-crashed"),
    ):
        child.requests.send_bytes(marshal.dumps((os.fsencode(path), os.fsencode(scratch), query, parameters)))
        names = None
        while isinstance(reply := marshal.loads(child.receive(budget)), list):
            if names is None:
                names, reply = reply, [()] * len(reply)
            yield pa.RecordBatch.from_arrays(list(map(_sqlite_array, reply)), names)
        if reply is not None:
            raise TableError(reply)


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
