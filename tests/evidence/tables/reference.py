"""The table digest as docs/table-digest.md defines it, in plain Python, sharing no code with the product."""

import datetime as dt
import struct
from collections import Counter, namedtuple
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

from blake3 import blake3

# Values that Python has no type for. Times are in nanoseconds.
Time = namedtuple("Time", "nanoseconds")
Stamp = namedtuple("Stamp", "nanoseconds zoned")
Interval = namedtuple("Interval", "months days nanoseconds")
Map = namedtuple("Map", "pairs")


def fixed(tag, word):
    return struct.pack("<Bq", tag, word), b""


def tailed(tag, tail):
    return struct.pack("<Bq", tag, len(tail)), tail


def number(value):
    value, scale = Fraction(value), 0
    while value.denominator != 1:
        value, scale = value * 10, scale + 1
    if -(2**63) <= value < 2**63 and scale <= 127:
        return fixed(128 + scale, int(value))
    return tailed(15, f"{value}e-{scale}".encode())


def floating(value):
    bits = struct.unpack("<q", struct.pack("<d", value or 0.0))[0]
    return fixed(2, bits if value == value else 0x7FF8000000000000)


def stamp(value):
    tag = 9 if value.zoned else 7
    return (
        fixed(tag + 1, value.nanoseconds)
        if value.nanoseconds % 1000
        else fixed(tag, value.nanoseconds // 1000)
    )


def interval(value):
    days, rest = divmod(value.nanoseconds, 86_400 * 10**9)
    return tailed(11, struct.pack("<qqq", value.months, value.days + days, rest))


def whole(value):
    return b"".join(RULES[type(value)](value))


RULES = {
    type(None): lambda _: fixed(0, 0),
    bool: lambda value: fixed(1, value),
    float: floating,
    str: lambda value: tailed(3, value.encode()),
    UUID: lambda value: tailed(3, str(value).encode()),
    bytes: lambda value: tailed(4, value),
    dt.date: lambda value: fixed(5, (value - dt.date(1970, 1, 1)).days),
    Time: lambda value: fixed(6, value.nanoseconds),
    Stamp: stamp,
    Interval: interval,
    list: lambda value: tailed(12, b"".join(map(whole, value))),
    dict: lambda value: tailed(
        13, b"".join(whole(k) + whole(value[k]) for k in sorted(value, key=str.encode))
    ),
    Map: lambda value: tailed(14, b"".join(sorted(whole(k) + whole(v) for k, v in value.pairs))),
    int: number,
    Decimal: number,
}


def row_bytes(row):
    heads, tails = zip(*(RULES[type(value)](value) for value in row), strict=True)
    return b"".join(heads + tails)


def digest(columns):
    """Digest a dict of column name to list of values."""
    names = sorted(columns, key=str.encode)
    counts = Counter(blake3(row_bytes(row)).digest() for row in zip(*map(columns.get, names), strict=True))
    data = b"blake3-rows/v1" + struct.pack("<Q", len(names)) + b"".join(map(whole, names))
    return blake3(data + b"".join(h + struct.pack("<Q", counts[h]) for h in sorted(counts))).hexdigest()
