"""Random columns of every supported type, each both as an Arrow array and as the reference's values."""

import datetime as dt
import struct
from collections import namedtuple
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa

from tests.evidence.tables.reference import Interval, Map, Stamp, Time

Kind = namedtuple(
    "Kind", "type draw"
)  # draw(random) gives (the value for Arrow, the value for the reference)
UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
FLOATS = [0.0, -0.0, 1.0, 0.1, float("inf"), float("-inf"), float("nan"), -float("nan"), 6e-8]
TEXTS = ["", " ", "a", "A", "1", "null", "é", "e\u0301", "日本語", "🙂", "a,b", 'say "hi"\n', "x" * 1100]


def plain(kind, draw):
    return Kind(kind, lambda random: (draw(random),) * 2)


def converted(kind, draw, convert):
    return Kind(kind, lambda random: ((value := draw(random)), convert(value)))


def integer(bits, signed):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1)
    kind = pa.type_for_alias(f"{'' if signed else 'u'}int{bits}")
    return plain(kind, lambda r: r.choice([low, high, 0, 10, r.randint(low, high)]))


def floating(kind, narrow):
    return converted(kind, lambda r: narrow(r.choice([*FLOATS, r.uniform(-1e4, 1e4)])), float)


def decimal(kind):
    def draw(r):
        digits = r.randint(1, kind.precision)
        coefficient = r.randrange(10**digits) * 10 ** r.randint(0, kind.precision - digits)
        if kind.precision > 18 and r.random() < 0.2:
            coefficient = 2**63 + r.randint(-1, 1)
        return Decimal(f"{r.choice('+-')}{coefficient}e{-kind.scale}")

    return plain(kind, draw)


def timestamp(unit, zone):
    limit = 9 * 10**18 // UNITS[unit]
    return converted(
        pa.timestamp(unit, zone),
        lambda r: r.randint(-limit, limit) // (step := r.choice([1, 1000])) * step,
        lambda value: Stamp(value * UNITS[unit], zone is not None),
    )


def time(kind):
    unit = UNITS[kind.unit]
    return converted(kind, lambda r: r.randrange(86_400 * 10**9 // unit), lambda value: Time(value * unit))


def duration(unit):
    return converted(
        pa.duration(unit),
        lambda r: r.randint(-(10**15), 10**15),
        lambda value: Interval(0, 0, value * UNITS[unit]),
    )


def draw_many(kind, random, count, nulls=0.2):
    pairs = [(None, None) if random.random() < nulls else kind.draw(random) for _ in range(count)]
    return [pair[0] for pair in pairs], [pair[1] for pair in pairs]


def listed(make, item, size=None):
    return Kind(make(item.type), lambda r: draw_many(item, r, size or r.randrange(4)))


def structure(**fields):
    def draw(random):
        drawn = {name: draw_many(kind, random, 1) for name, kind in fields.items()}
        return tuple({name: both[side][0] for name, both in drawn.items()} for side in (0, 1))

    return Kind(pa.struct({name: kind.type for name, kind in fields.items()}), draw)


def mapping(item):
    def draw(random):
        keys = random.sample(TEXTS, random.randrange(4))
        stored, meant = draw_many(item, random, len(keys))
        return list(zip(keys, stored, strict=True)), Map(list(zip(keys, meant, strict=True)))

    return Kind(pa.map_(pa.string(), item.type), draw)


def text(kind):
    return plain(kind, lambda r: r.choice([*TEXTS, str(r.random())]))


def date(kind):
    return plain(kind, lambda r: dt.date.fromordinal(r.randint(1, 3_652_059)))


NUMBER, TEXT = integer(64, True), text(pa.string())
# The types that survive a trip through Parquet.
STORABLE = [
    plain(pa.null(), lambda r: None),
    plain(pa.bool_(), lambda r: r.random() < 0.5),
    *(integer(bits, signed) for bits in (8, 16, 32, 64) for signed in (True, False)),
    floating(pa.float16(), np.float16),
    floating(pa.float32(), lambda value: struct.unpack("f", struct.pack("f", value))[0]),
    floating(pa.float64(), float),
    *map(decimal, [pa.decimal128(9, 2), pa.decimal128(18, 0), pa.decimal128(38, 18), pa.decimal256(76, 40)]),
    *map(text, [pa.string(), pa.large_string(), pa.dictionary(pa.int16(), pa.string()), pa.json_()]),
    *(plain(kind, lambda r: r.randbytes(r.randrange(4))) for kind in (pa.binary(), pa.large_binary())),
    plain(pa.binary(3), lambda r: r.randbytes(3)),
    converted(pa.uuid(), lambda r: r.randbytes(16), lambda value: UUID(bytes=value)),
    *map(date, [pa.date32(), pa.date64()]),
    *map(time, [pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")]),
    *(timestamp(unit, zone) for unit in UNITS for zone in (None, "Asia/Kolkata")),
    *map(duration, UNITS),
    listed(pa.list_, NUMBER),
    listed(pa.large_list, TEXT),
    listed(pa.list_, listed(pa.list_, decimal(pa.decimal128(38, 4)))),
    structure(z=NUMBER, a=TEXT, é=structure(when=timestamp("ns", None))),
    listed(pa.list_, structure(tags=mapping(listed(pa.list_, TEXT)))),
    mapping(NUMBER),
]
KINDS = [
    *STORABLE,
    *map(decimal, [pa.decimal32(7, 3), pa.decimal64(18, 9), pa.decimal128(20, -3)]),
    text(pa.string_view()),
    text(pa.run_end_encoded(pa.int32(), pa.string())),
    plain(pa.binary_view(), lambda r: r.randbytes(r.randrange(30))),
    converted(pa.bool8(), lambda r: r.randint(-1, 2), bool),
    converted(
        pa.month_day_nano_interval(),
        lambda r: (r.randint(-30, 30), r.randint(-40, 40), r.randint(-(10**15), 10**15)),
        lambda value: Interval(*value),
    ),
    listed(lambda item: pa.list_(item, 2), NUMBER, size=2),
    listed(pa.list_view, TEXT),
    listed(pa.large_list_view, NUMBER),
    structure(),
]


def table(kinds, random, rows, nulls=0.2):
    """Return an Arrow table, and the same as the reference takes it."""
    arrays, columns = {}, {}
    for position, kind in enumerate(kinds):
        name = f"{random.choice(['a', 'Z', 'é', '🙂', '～'])}{position}"  # noqa: RUF001 - UTF-16 sorts these otherwise
        stored, columns[name] = draw_many(kind, random, rows, nulls)
        arrays[name] = pa.array(stored, kind.type)
    return pa.table(arrays), columns
