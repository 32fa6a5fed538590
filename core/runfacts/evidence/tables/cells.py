"""The canonical bytes of a cell, worked out for a whole Arrow array at a time.

A cell is a tag byte, a 64-bit word and a tail; where there is a tail, the word is its length.
docs/table-digest.md has the rule for each type, and tests/evidence/tables/reference.py says the same in
plain Python.
"""

import json
import struct
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from runfacts.evidence.problems import TableError
from runfacts.evidence.tables import buffers
from runfacts.evidence.tables.buffers import Vector
from runfacts.evidence.tables.rounding import rounded_words

EXTENSION_KEY = b"ARROW:extension:name"  # where a field names an extension type that nobody registered
JSON_VALUES = "runfacts.json"  # our own: text that stands for the value which it spells


class Tag(IntEnum):
    """The first byte of a cell, which says what kind of value it is."""

    NULL = 0
    BOOLEAN = 1
    FLOAT = 2
    TEXT = 3
    BINARY = 4
    DATE = 5
    TIME = 6
    TIMESTAMP = 7  # in microseconds; the next tag is for nanoseconds
    INSTANT = 9  # likewise
    INTERVAL = 11
    LIST = 12
    STRUCT = 13
    MAP = 14
    WIDE_NUMBER = 15
    NUMBER = 128  # plus the scale


class Cells(NamedTuple):
    """The canonical cells of one column."""

    tags: Vector  # uint8
    words: Vector  # int64
    tails: pa.Array | None = None  # large_binary, with no nulls


class CellRule(NamedTuple):
    """How one type is digested. `values` may give anything for a null."""

    name: str
    values: Callable[[pa.Array], Cells]

    def encode(self, array: pa.Array) -> Cells:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        if not len(array):
            return _nulls(array)
        cells = self.values(array)
        if not array.null_count:
            return cells
        valid = buffers.flags(array.is_valid())
        tails = cells.tails
        if tails is not None and cells.words[~valid].any():
            tails = pc.if_else(array.is_valid(), tails, buffers.repeated(b"", 1)[0])
        return Cells(cells.tags * valid, cells.words * valid, tails)


_HEAD = np.dtype([("tag", "u1"), ("word", "<i8")])
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400 * 10**9
_QUIET_NAN = 0x7FF8 << 48
_INT64 = range(-(2**63), 2**63)
_MAX_SCALE = 127


def row_bytes(columns: Sequence[Cells]) -> pa.Array:
    """Lay out each row: the tag and word of every cell, then the tails."""
    heads = np.empty((len(columns[0].tags), len(columns)), _HEAD)
    for position, cells in enumerate(columns):
        heads["tag"][:, position] = cells.tags
        heads["word"][:, position] = cells.words
    tails = [cells.tails for cells in columns if cells.tails is not None]
    return buffers.join([buffers.binary_rows(heads), *tails])


def text_cell(text: str) -> bytes:
    data = text.encode()
    return bytes([Tag.TEXT]) + len(data).to_bytes(8, "little") + data


def rule_for(field: pa.Field, digits: int | None = None) -> CellRule:
    """Find a field's rule, which rounds floats to `digits`. Raises TableError for a type that has none."""
    kind = field.type
    if isinstance(kind, pa.BaseExtensionType):
        return _extension_rule(kind.extension_name, kind.storage_type, digits)
    if extension := (field.metadata or {}).get(EXTENSION_KEY):
        return _extension_rule(extension.decode(), kind, digits)
    if digits and types.is_floating(kind):
        return CellRule("float", lambda array: _fixed(Tag.FLOAT, rounded_words(_floats(array).words, digits)))
    return _scalar_rule(kind) or _nested_rule(kind, partial(rule_for, digits=digits))


def _extension_rule(name: str, storage: pa.DataType, digits: int | None) -> CellRule:
    if name == JSON_VALUES:
        return CellRule("json", partial(_json_values, digits))
    if name == "arrow.uuid" and storage == pa.binary(16):
        return CellRule("text", _uuids)
    if name == "arrow.bool8":
        return CellRule(
            "boolean", lambda array: _fixed(Tag.BOOLEAN, buffers.fixed_values(array, np.int8) != 0)
        )
    if name in ("arrow.json", "geoarrow.wkb"):
        return rule_for(pa.field("", storage))
    raise TableError("unsupported-type")  # its storage alone would not say what the values mean


def _scalar_rule(kind: pa.DataType) -> CellRule | None:
    if types.is_timestamp(kind):
        name, tag = ("instant", Tag.INSTANT) if kind.tz else ("timestamp", Tag.TIMESTAMP)
        return CellRule(name, partial(_timestamps, tag))
    return next((rule for tests, rule in _SCALARS if any(test(kind) for test in tests)), None)


def _nested_rule(kind: pa.DataType, rule_of: Callable[[pa.Field], CellRule]) -> CellRule:
    # Field names stay out of a type's name: in a frame of dicts they are data.
    if types.is_dictionary(kind):
        rule = rule_of(pa.field("", kind.value_type))
        return CellRule(
            rule.name, lambda array: rule.encode(_without_views(array.dictionary).take(array.indices))
        )
    if types.is_run_end_encoded(kind):
        rule = rule_of(pa.field("", kind.value_type))
        return CellRule(rule.name, lambda array: rule.encode(pc.run_end_decode(array)))
    if types.is_map(kind):
        return CellRule("map", partial(_maps, rule_of(kind.key_field), rule_of(kind.item_field)))
    if any(test(kind) for test in _LIST_TESTS):
        rule = rule_of(kind.value_field)
        return CellRule(f"list<{rule.name}>", partial(_lists, rule))
    if types.is_struct(kind):
        if len({field.name for field in kind}) < kind.num_fields:
            raise TableError("duplicate-column")
        return CellRule("struct", partial(_structs, [rule_of(field) for field in kind]))
    if types.is_union(kind):
        rules = [rule_of(field) for field in kind]
        return CellRule("|".join(rule.name for rule in rules), partial(_unions, rules))
    raise TableError("unsupported-type")


def _fixed(tag: int, words: Vector) -> Cells:
    return Cells(np.full(len(words), tag, np.uint8), words.astype(np.int64, copy=False))


def _tailed(tag: int, tails: pa.Array) -> Cells:
    return Cells(np.full(len(tails), tag, np.uint8), np.diff(buffers.offsets_of(tails)), tails)


def _signed(array: pa.Array) -> Vector:
    """The integers that a temporal array stores, with zero for a null."""
    values = buffers.fixed_values(array, f"i{array.type.bit_width // 8}").astype(np.int64, copy=False)
    return values * buffers.flags(array.is_valid()) if array.null_count else values


def _scaled(values: Vector, factor: int) -> Vector:
    if factor > 1 and not (int(values.min()) * factor in _INT64 and int(values.max()) * factor in _INT64):
        raise TableError("unsupported-value")
    return values * factor


def _nulls(array: pa.Array) -> Cells:
    return _fixed(Tag.NULL, np.zeros(len(array), np.int64))


def _booleans(array: pa.Array) -> Cells:
    return _fixed(Tag.BOOLEAN, buffers.flags(array))


def _floats(array: pa.Array) -> Cells:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        # Adding zero turns -0.0 into 0.0.
        values = buffers.fixed_values(array, f"f{array.type.bit_width // 8}").astype(np.float64) + 0.0
    words = values.view(np.int64)
    words[np.isnan(values)] = _QUIET_NAN
    return _fixed(Tag.FLOAT, words)


def _integers(array: pa.Array) -> Cells:
    sign = "i" if types.is_signed_integer(array.type) else "u"
    values = buffers.fixed_values(array, f"{sign}{array.type.bit_width // 8}")
    cells = _fixed(Tag.NUMBER, values)
    if types.is_uint64(array.type) and len(wide := np.flatnonzero(cells.words < 0)):
        return _with_wide_numbers(cells, wide, values[wide].tolist(), 0)
    return cells


def _decimals(array: pa.Array) -> Cells:
    scale, size = array.type.scale, array.type.bit_width // 8
    limb = np.dtype(np.int64 if size >= 8 else np.int32)
    limbs = buffers.fixed_values(array, (limb, (size // limb.itemsize,)))
    cells = _fixed(Tag.NUMBER, limbs[:, 0].astype(np.int64))
    fits = (limbs[:, 1:] == (cells.words >> 63)[:, None]).all(axis=1)
    if 0 <= scale <= _MAX_SCALE:
        cells.tags[:] += scale
        rows = np.flatnonzero(fits)
        for _ in range(scale):  # drop trailing zeros, so that 1.50 is 1.5
            words = cells.words[rows]
            tenths = words // 10
            exact = tenths * 10 == words
            rows = rows[exact]
            cells.words[rows] = tenths[exact]
            cells.tags[rows] -= 1
    else:
        fits[:] = False
    if not len(wide := np.flatnonzero(~fits)):
        return cells
    stored = buffers.each_value(buffers.binary_rows(limbs[wide]))
    return _with_wide_numbers(
        cells, wide, [int.from_bytes(raw, "little", signed=True) for raw in stored], scale
    )


def _with_wide_numbers(cells: Cells, rows: Vector, coefficients: list[int], scale: int) -> Cells:
    """Fill in, one by one, the numbers whose stored coefficient does not fit a word."""
    tags, words, tails = zip(*(_number(coefficient, scale) for coefficient in coefficients), strict=True)
    cells.tags[rows], cells.words[rows] = tags, words
    lengths = np.zeros(len(cells.tags), np.int64)
    lengths[rows] = list(map(len, tails))
    return cells._replace(tails=buffers.binary(buffers.running_total(lengths), b"".join(tails)))


def _number(coefficient: int, scale: int) -> tuple[int, int, bytes]:
    if abs(scale) > 1000:  # only a damaged file says so, and the power would take forever
        raise TableError("unsupported-type")
    if scale < 0:
        coefficient, scale = coefficient * 10**-scale, 0
    while scale and coefficient % 10 == 0:
        coefficient, scale = coefficient // 10, scale - 1
    if coefficient in _INT64 and scale <= _MAX_SCALE:
        return Tag.NUMBER + scale, coefficient, b""
    tail = b"%de-%d" % (coefficient, scale)
    return Tag.WIDE_NUMBER, len(tail), tail


def _without_views(array: pa.Array) -> pa.Array:
    """Arrow cannot `take` from the view types."""
    if types.is_string_view(array.type):
        return array.cast(pa.large_string())
    return array.cast(pa.large_binary()) if types.is_binary_view(array.type) else array


def _strings(tag: int, array: pa.Array) -> Cells:
    strings = array.cast(pa.large_binary())
    return _tailed(tag, buffers.binary(buffers.offsets_of(strings), strings.buffers()[2] or b""))


def _uuids(array: pa.Array) -> Cells:
    digits = np.frombuffer(buffers.fixed_values(array, "V16").tobytes().hex().encode(), np.uint8)
    spelled = np.insert(digits.reshape(-1, 32), [8, 12, 16, 20], ord("-"), axis=1)
    return _tailed(Tag.TEXT, buffers.binary_rows(spelled))


def _dates(array: pa.Array) -> Cells:
    return _fixed(Tag.DATE, _signed(array.cast(pa.date32())))


def _times(array: pa.Array) -> Cells:
    return _fixed(Tag.TIME, _scaled(_signed(array), _NANOSECONDS[array.type.unit]))


def _timestamps(tag: int, array: pa.Array) -> Cells:
    values = _signed(array)
    if array.type.unit != "ns":
        return _fixed(tag, _scaled(values, _NANOSECONDS[array.type.unit] // 1000))
    microseconds = values // 1000
    finer = microseconds * 1000 != values
    return Cells((finer + int(tag)).astype(np.uint8), np.where(finer, values, microseconds))


def _durations(array: pa.Array) -> Cells:
    unit = _NANOSECONDS[array.type.unit]
    days, rest = np.divmod(_signed(array), _DAY // unit)
    return _spans(np.zeros_like(days), days, rest * unit)


def _intervals(array: pa.Array) -> Cells:
    if array.type != pa.month_day_nano_interval():
        raise TableError("unsupported-type")
    values = buffers.fixed_values(array, [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    days, rest = np.divmod(values["nanoseconds"], _DAY)
    return _spans(values["months"], values["days"] + days, rest)


def _spans(months: Vector, days: Vector, nanoseconds: Vector) -> Cells:
    return _tailed(Tag.INTERVAL, buffers.binary_rows(np.stack([months, days, nanoseconds], 1).astype("<i8")))


def _lists(item: CellRule, array: pa.Array) -> Cells:
    bounds = buffers.running_total(_signed(pc.list_value_length(array)))
    return _tailed(Tag.LIST, buffers.regroup(row_bytes([item.encode(array.flatten())]), bounds))


def _structs(rules: Sequence[CellRule], array: pa.Array) -> Cells:
    children = array.flatten()
    pieces = [buffers.repeated(b"", len(array))]
    for name, position in sorted((field.name, position) for position, field in enumerate(array.type)):
        pieces.append(buffers.repeated(text_cell(name), len(array)))
        pieces.append(row_bytes([rules[position].encode(children[position])]))
    return _tailed(Tag.STRUCT, buffers.join(pieces))


def _maps(key: CellRule, item: CellRule, array: pa.Array) -> Cells:
    offsets = buffers.fixed_values(array.offsets, np.int32)
    keys, items = array.values.slice(offsets[0], offsets[-1] - offsets[0]).flatten()
    entries = buffers.join([row_bytes([key.encode(keys)]), row_bytes([item.encode(items)])])
    owners = buffers.integers(np.repeat(np.arange(len(array)), np.diff(offsets)))
    order = pc.sort_indices(
        pa.RecordBatch.from_arrays([owners, entries], ["owner", "entry"]),
        sort_keys=[("owner", "ascending"), ("entry", "ascending")],
    )
    return _tailed(Tag.MAP, buffers.regroup(entries.take(order), offsets - offsets[0]))


def _unions(rules: Sequence[CellRule], array: pa.Array) -> Cells:
    """A union's cell is that of the member in use."""
    array = array.take(buffers.integers(np.arange(len(array))))  # a slice's members would still be whole
    codes = buffers.fixed_values(array, np.int8)
    members = [rule.encode(array.field(position)) for position, rule in enumerate(rules)]
    dense = array.type.mode == "dense"
    picks = np.frombuffer(array.buffers()[2], np.int32, len(array)) if dense else np.arange(len(array))
    starts = np.zeros(128, np.int64)
    starts[array.type.type_codes] = buffers.running_total(np.array([len(m.tags) for m in members]))[:-1]
    picks = picks + starts[codes]
    tails = [buffers.repeated(b"", len(m.tags)) if m.tails is None else m.tails for m in members]
    return Cells(
        np.concatenate([member.tags for member in members])[picks],
        np.concatenate([member.words for member in members])[picks],
        pa.concat_arrays(tails).take(buffers.integers(picks)),
    )


def _json_values(digits: int | None, array: pa.Array) -> Cells:
    cells = [_json_cell(json.loads(text or "null"), digits) for text in array.to_pylist()]
    tags, words, tails = zip(*cells, strict=True)
    offsets = buffers.running_total(np.array(list(map(len, tails))))
    return Cells(
        np.array(tags, np.uint8), np.array(words, np.int64), buffers.binary(offsets, b"".join(tails))
    )


def _json_cell(value: Any, digits: int | None) -> tuple[int, int, bytes]:
    """An array is a list, and an object a struct."""
    if value is None or isinstance(value, bool):
        return Tag.NULL if value is None else Tag.BOOLEAN, int(value or 0), b""
    if isinstance(value, int):
        return _number(value, 0)
    if isinstance(value, float):
        words = np.array([_QUIET_NAN]) if np.isnan(value) else np.array([value + 0.0]).view(np.int64)
        return Tag.FLOAT, int((rounded_words(words, digits) if digits else words)[0]), b""
    if isinstance(value, str):
        return Tag.TEXT, len(tail := value.encode()), tail
    members = (
        value if isinstance(value, list) else [part for key in sorted(value) for part in (key, value[key])]
    )
    cells = (_json_cell(member, digits) for member in members)
    tail = b"".join(struct.pack("<Bq", tag, word) + rest for tag, word, rest in cells)
    return Tag.LIST if isinstance(value, list) else Tag.STRUCT, len(tail), tail


_LIST_TESTS = (
    types.is_list,
    types.is_large_list,
    types.is_fixed_size_list,
    types.is_list_view,
    types.is_large_list_view,
)
_SCALARS: Sequence[tuple[Sequence[Callable[[pa.DataType], bool]], CellRule]] = (
    ([types.is_integer], CellRule("integer", _integers)),
    ([types.is_floating], CellRule("float", _floats)),
    (
        [types.is_string, types.is_large_string, types.is_string_view],
        CellRule("text", partial(_strings, Tag.TEXT)),
    ),
    ([types.is_boolean], CellRule("boolean", _booleans)),
    ([types.is_decimal], CellRule("decimal", _decimals)),
    ([types.is_date], CellRule("date", _dates)),
    ([types.is_time], CellRule("time", _times)),
    ([types.is_duration], CellRule("interval", _durations)),
    ([types.is_interval], CellRule("interval", _intervals)),
    ([types.is_null], CellRule("null", _nulls)),
    (
        [types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary],
        CellRule("binary", partial(_strings, Tag.BINARY)),
    ),
)
