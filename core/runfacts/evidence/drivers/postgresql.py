"""Reads a PostgreSQL table through a server-side cursor, in the binary protocol.

Text would round floats and depend on the session's settings. Dates, times and intervals are decoded here,
because Python's own types have no infinity, no year 0, no 24:00 and no months.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
import pyarrow as pa
from psycopg import errors
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import Format
from psycopg.types import TypeInfo

from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers.addresses import quote, split_name
from runfacts.evidence.drivers.contents import POSTGRESQL, Inventory
from runfacts.evidence.drivers.sql import SqlDriver, fetch_columns, interruptible, run_interruptibly, select
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.engine import Batches
from runfacts.model.table import Slice, Table

_CONNECT_SECONDS = 10
_EPOCH_DAYS = 10_957  # PostgreSQL counts from 2000
_DAY = 86_400 * 10**6


def _since_1970(shift: int, bits: int) -> Callable[[bytes], int]:
    infinity = 2 ** (bits - 1) - 1

    def decode(data: bytes) -> int:
        value = int.from_bytes(data, "big", signed=True)
        # DuckDB's two infinities are the largest number and its negative.
        return max(value, -infinity) if abs(value) >= infinity else value + shift

    return decode


def _interval(data: bytes) -> tuple[int, int, int]:
    microseconds, days, months = struct.unpack(">qii", data)
    carried, rest = divmod(microseconds, _DAY)
    return months, days + carried, rest * 1000


def _uuid(data: bytes) -> str:
    return "-".join(data[start:end].hex() for start, end in ((0, 4), (4, 6), (6, 8), (8, 10), (10, 16)))


# Each type's Arrow form (None: worked out from the values), and its decoder (None: the driver's).
_TEXT = (pa.large_string(), bytes.decode)
_TYPES: dict[str, tuple[pa.DataType | None, Callable[[bytes], object] | None]] = {
    "bool": (pa.bool_(), None),
    **dict.fromkeys(["int2", "int4", "int8", "oid"], (pa.int64(), None)),
    **dict.fromkeys(["float4", "float8"], (pa.float64(), None)),
    "numeric": (None, None),
    **dict.fromkeys(["text", "varchar", "name"], (pa.large_string(), None)),
    **dict.fromkeys(["json", "xml", "citext"], _TEXT),
    "bpchar": (pa.large_string(), lambda data: data.decode().rstrip(" ")),  # the padding means nothing
    "jsonb": (pa.large_string(), lambda data: data[1:].decode()),  # after a version byte
    "uuid": (pa.large_string(), _uuid),
    "bytea": (pa.large_binary(), None),
    "date": (pa.date32(), _since_1970(_EPOCH_DAYS, 32)),
    "time": (pa.time64("us"), lambda data: int.from_bytes(data, "big")),
    "timestamp": (pa.timestamp("us"), _since_1970(_EPOCH_DAYS * _DAY, 64)),
    "timestamptz": (pa.timestamp("us", "UTC"), _since_1970(_EPOCH_DAYS * _DAY, 64)),
    "interval": (pa.month_day_nano_interval(), _interval),
}
_DESCRIBE_TYPE = """
    SELECT item.oid, item.typname, item.typtype = 'e', item.oid <> whole.oid
    FROM pg_catalog.pg_type whole JOIN pg_catalog.pg_type item
      ON item.oid = CASE WHEN whole.typcategory = 'A' THEN whole.typelem ELSE whole.oid END
    WHERE whole.oid = %s AND (item.typtype = 'e' OR item.typtype = 'b')
"""
# With no search path, the definition names each table in full.
_DEFINITION = """
    WITH view AS MATERIALIZED (SELECT oid FROM pg_class WHERE oid = to_regclass(%s) AND relkind = 'v')
    SELECT pg_get_viewdef(oid) FROM view WHERE set_config('search_path', '', oid > 0) = ''
"""
_STAMP = """SELECT count(*), sum(t.xmin::text::bigint),
    (SELECT sum(xmin::text::bigint) FROM pg_attribute WHERE attrelid = to_regclass(%s))"""


class PostgresqlDriver(SqlDriver):
    """The driver of `postgresql://` roots."""

    def digest_rows(self, url: str, name: str, asked: Table, budget: Budget) -> Table:
        return engine.digest(_batches(url, name, asked.where, budget), asked, budget)

    def contents(self, url: str, budget: Budget) -> Inventory:
        return Inventory.of(_ask(url, POSTGRESQL, [], budget))

    def definition(self, url: str, name: str, budget: Budget) -> str:
        rows = _ask(url, _DEFINITION, [_quoted(name)], budget)
        if not rows:
            raise TableError("not-found")
        return f"CREATE VIEW v AS {rows[0][0]}"

    def stamp(self, url: str, name: str, where: Slice, budget: Budget) -> str | None:
        """Sum the transactions that wrote the rows and columns, which is far quicker than a digest."""
        query, parameters = select(name, where, "%s")
        query = query.replace("SELECT *", _STAMP, 1)
        ((count, *sums),) = _ask(url, query, [_quoted(name), *parameters], budget)
        return repr([count, *sums]) if count else None  # no rows leave no trace of their writer


def _quoted(name: str) -> str:
    return ".".join(map(quote, split_name(name)))


def _connect(url: str) -> closing[psycopg.Connection[Any]]:
    """Closing the connection ends its transaction, and with it any cursor."""
    with blaming("database-unreachable"):
        settings: dict[str, Any] = conninfo_to_dict("postgresql://" + url.partition("://")[2])
        return closing(
            psycopg.connect(**{"connect_timeout": _CONNECT_SECONDS, **settings, "client_encoding": "utf8"})
        )


def _ask(url: str, query: str, parameters: list[str], budget: Budget) -> list[Any]:
    def fetch() -> list[Any]:
        with _errors():
            _begin(connection)
            return connection.execute(query, parameters or None).fetchall()

    with _connect(url) as connection:
        return run_interruptibly(fetch, budget, connection.cancel)


def _batches(url: str, name: str, where: Slice, budget: Budget) -> Batches:
    query, parameters = select(name, where, "%s")
    with _connect(url) as connection:
        yield from interruptible(_rows(connection, query, parameters), budget, connection.cancel)


def _begin(connection: psycopg.Connection[Any]) -> None:
    connection.read_only = True
    # A cursor's snapshot must be taken after the first query has waited for the table's lock: to an earlier
    # one, a table that was truncated and filled meanwhile looks empty.
    connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
    connection.execute("SET LOCAL lock_timeout = '100ms'; SET LOCAL TimeZone = 'UTC'")
    connection.execute("SET LOCAL row_security = off")  # an error, where a policy would hide rows


def _rows(connection: psycopg.Connection[Any], query: str, parameters: list[str]) -> Batches:
    with _errors():
        _begin(connection)
        described = connection.execute(f"{query} LIMIT 0", parameters).description or []
        types = [_arrow_type(connection, column.name, column.type_code) for column in described]
        with connection.cursor("runfacts", binary=True) as cursor:
            cursor.execute(query, parameters)
            for columns in fetch_columns(cursor):
                arrays = []
                for column, kind, values in zip(described, types, columns, strict=True):
                    with blaming("unsupported-value", column=column.name):
                        arrays.append(pa.array(values, kind))
                yield pa.RecordBatch.from_arrays(arrays, [column.name for column in described])


@contextmanager
def _errors() -> Iterator[None]:
    with blaming("database-unreadable"):
        try:
            yield
        except errors.LockNotAvailable:
            raise TableError("database-locked") from None
        except (errors.UndefinedTable, errors.InvalidSchemaName):
            raise TableError("not-found") from None
        except errors.UndefinedColumn:
            raise TableError("slice-column-missing") from None
        except errors.InsufficientPrivilege:
            raise TableError("permission-denied") from None


def _arrow_type(connection: psycopg.Connection[Any], column: str, oid: int) -> pa.DataType | None:
    """Find a column's Arrow type, and tell the driver how to decode it."""
    item_oid, name, is_enum, is_array = connection.execute(_DESCRIBE_TYPE, [oid]).fetchone() or (0, "", 0, 0)
    if not is_enum and name not in _TYPES:
        raise TableError("unsupported-type", column=column)
    kind, decode = _TEXT if is_enum else _TYPES[name]
    if decode is not None:
        connection.adapters.register_loader(item_oid, _loader(decode))
    if not is_array:
        return kind
    if connection.adapters.get_loader(oid, Format.BINARY) is None:
        TypeInfo(name, item_oid, oid).register(connection)
    return None if kind is None else pa.list_(kind)


def _loader(decode: Callable[[bytes], object]) -> type[Loader]:
    class Decoding(Loader):
        format = Format.BINARY

        def load(self, data: Any) -> object:
            return decode(bytes(data))

    return Decoding
