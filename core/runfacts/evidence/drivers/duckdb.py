"""Reads a table or view from a DuckDB file: in one query, and keeping no writer out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

from msgspec.structs import replace

from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers.addresses import join_name, quote, split_name
from runfacts.evidence.drivers.contents import DUCKDB, Inventory
from runfacts.evidence.drivers.sql import (
    DatabaseFileDriver,
    interruptible,
    load_driver,
    run_interruptibly,
    select,
)
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.engine import BATCH_ROWS, Batches
from runfacts.model.table import Condition, Slice, Table

# Arrow has no form for these: DuckDB would export something that loses or changes their meaning.
_UNSUPPORTED = {"time with time zone", "uhugeint", "bit", "bignum", "varint", "variant"}
_NESTED = {"list", "array", "struct", "map", "union"}


class DuckDBDriver(DatabaseFileDriver):
    """The driver of `duckdb:///` roots."""

    reads_copies = True

    def digest_file(self, path: str, name: str, asked: Table, budget: Budget) -> Table:
        with _connect(path, budget) as connection:
            return digest_through(connection, name, asked, budget)

    def contents_of_file(self, path: str, budget: Budget) -> Inventory:
        with _connect(path, budget) as connection, _errors():
            return Inventory.of(
                run_interruptibly(
                    lambda: connection.execute(DUCKDB, [None]).fetchall(), budget, connection.interrupt
                )
            )


def _connect(path: str, budget: Budget) -> AbstractContextManager[Any]:
    load_driver("duckdb")
    load_driver("fsspec")
    from runfacts.evidence.drivers import duckdb_files

    return duckdb_files.connect(path, budget)


def digest_through(connection: Any, name: str, asked: Table, budget: Budget) -> Table:
    """Digest a table through a connection or cursor, which this changes the settings of and closes."""

    def prepare() -> tuple[str, Slice, Slice]:
        with _errors():
            full_name = _with_catalog(connection, name)
            return full_name, *_prepare(connection, full_name, asked.where)

    full_name, noted, exact = run_interruptibly(prepare, budget, connection.interrupt)
    batches = interruptible(_batches(connection, full_name, exact), budget, connection.interrupt)
    return engine.digest(batches, replace(asked, where=noted), budget)


def _with_catalog(connection: Any, name: str) -> str:
    """DuckDB finds `schema.table` ambiguous where the schema is named like the file."""
    parts = split_name(name)
    query = """SELECT database_name FROM duckdb_schemas()
        WHERE database_name = current_database() AND lower(schema_name) = lower(?)"""
    catalog = connection.execute(query, [parts[0]]).fetchone() if len(parts) == 2 else None
    return join_name([*catalog, *parts]) if catalog else name


@contextmanager
def _errors() -> Iterator[None]:
    duckdb = load_driver("duckdb")
    with blaming("database-unreadable"):
        try:
            yield
        except duckdb.CatalogException:
            raise TableError("not-found") from None
        except duckdb.PermissionException:
            raise TableError("view-reads-outside") from None


def _prepare(connection: Any, name: str, where: Slice) -> tuple[Slice, Slice]:
    """Check the columns. Return the slice as it is recorded, and with bounds that hold in every zone."""
    connection.execute("SET enable_progress_bar = false")
    relation = connection.sql(select(name, (), "?")[0])
    types = dict(zip(relation.columns, relation.types, strict=True))
    for column, kind in types.items():
        if not _exports(kind):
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


def _exports(kind: Any) -> bool:
    if kind.id in _NESTED:
        # An interval is exported safely only as a column of its own: see _with_days_carried.
        children = [child for _, child in kind.children if hasattr(child, "id")]
        return all(child.id != "interval" and _exports(child) for child in children)
    return kind.id not in _UNSUPPORTED


def _with_days_carried(relation: Any) -> Any:
    """DuckDB exports an interval's hours as nanoseconds, which silently wrap around after 292 years."""
    carried = [
        f"{name} - to_hours(hour({name}) // 24 * 24) + to_days((hour({name}) // 24)::INTEGER) AS {name}"
        for name, kind in zip(map(quote, relation.columns), relation.types, strict=True)
        if kind.id == "interval"
    ]
    return relation.project(f"* REPLACE ({', '.join(carried)})") if carried else relation


def _batches(connection: Any, name: str, where: Slice) -> Batches:
    # Closed here already, so that its memory is free while the hashes are sorted.
    with closing(connection), _errors():
        query, parameters = select(name, where, "?")
        result = _with_days_carried(connection.sql(query, params=parameters))
        reader = (getattr(result, "to_arrow_reader", None) or result.fetch_arrow_reader)(BATCH_ROWS)
        with closing(reader):
            yield engine.empty_batch(reader.schema)
            yield from reader
