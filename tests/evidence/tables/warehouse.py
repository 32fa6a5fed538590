"""One table, as SQL that DuckDB and PostgreSQL both accept and as the values that it means."""

import datetime as dt
from decimal import Decimal

from tests.evidence.tables.reference import Interval, Stamp, Time

NOON = 1_704_110_400 * 10**9  # of 2024-01-01, UTC
UUID = "12345678-9abc-def0-1234-56789abcdef0"
_COLUMNS = {
    "small": ("SMALLINT", "-7", -7),
    "big": ("BIGINT", "9223372036854775807", 2**63 - 1),
    "price": ("DECIMAL(10, 3)", "1.5", Decimal("1.5")),
    "wide": ("DECIMAL(38, 10)", "'1234567890123456789012.5'", Decimal("1234567890123456789012.5")),
    "single": ("REAL", "0.1", 0.10000000149011612),
    "nan": ("DOUBLE PRECISION", "'NaN'", float("nan")),
    "flag": ("BOOLEAN", "true", True),
    "Name": ("VARCHAR", "'Zoë'", "Zoë"),
    "padded": ("CHAR(5)", "'ab'", "ab"),
    "data": ("BYTEA", "'ab'", b"ab"),
    "day": ("DATE", "'1999-12-31'", dt.date(1999, 12, 31)),
    "clock": ("TIME", "'00:00:01.5'", Time(1_500_000_000)),
    "naive": ("TIMESTAMP", "'2024-01-01 12:00:00.000001'", Stamp(NOON + 1000, False)),
    "zoned": ("TIMESTAMPTZ", "'2024-01-01 14:00:00+02'", Stamp(NOON, True)),
    "until": ("TIMESTAMP", "'infinity'", Stamp((2**63 - 1) * 1000, False)),
    "since": ("TIMESTAMP", "'-infinity'", Stamp((1 - 2**63) * 1000, False)),
    "span": ("INTERVAL", "'1 month 2 days 25 hours'", Interval(1, 3, 3600 * 10**9)),
    "uid": ("UUID", f"'{UUID}'", UUID),
    "doc": ("JSON", "'{\"a\": 1}'", '{"a": 1}'),
    "mood": ("mood", "'glad'", "glad"),
    "moods": ("mood[]", "ARRAY['sad']::mood[]", ["sad"]),
    "days": ("DATE[]", "ARRAY[DATE '2024-01-01', NULL]", [dt.date(2024, 1, 1), None]),
    "prices": ("DECIMAL(5, 2)[]", "ARRAY[1.25, 3]", [Decimal("1.25"), 3]),
}
VALUES = {name: [value, None] for name, (_, _, value) in _COLUMNS.items()}
CREATE = f"""
    CREATE TYPE mood AS ENUM ('sad', 'glad');
    CREATE TABLE everything ({", ".join(f'"{name}" {kind}' for name, (kind, _, _) in _COLUMNS.items())});
    INSERT INTO everything VALUES ({", ".join(literal for _, literal, _ in _COLUMNS.values())});
    INSERT INTO everything (small) VALUES (NULL);
    CREATE VIEW seen AS SELECT * FROM everything;
"""

# These work in SQLite too.
ODD_NAME = 'x"; DROP TABLE events; -- 100%s ?'
EVENTS = f"""
    CREATE TABLE events (id INTEGER, "at" TIMESTAMP, region TEXT);
    INSERT INTO events VALUES (1, '2024-01-01 00:00:00', 'eu'), (2, '2024-01-01 23:59:59', 'o''hare'),
        (3, '2024-01-02 00:00:00', 'eu');
    CREATE TABLE first_day AS SELECT * FROM events WHERE id < 3;
    CREATE TABLE second_event AS SELECT * FROM events WHERE id = 2;
    CREATE TABLE "{ODD_NAME.replace('"', '""')}" AS SELECT * FROM events;
    CREATE TABLE "a.b" AS SELECT * FROM events;
"""
