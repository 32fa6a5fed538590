"""Reads JSON Lines: each line is a row, and each key that any line has is a column.

Arrow's own reader guesses: it takes some strings for times, and makes floats of integers that stand among
floats or are too large. So each cell keeps the type that its line gives it.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.cells import EXTENSION_KEY, JSON_VALUES
from runfacts.evidence.tables.engine import Batches
from runfacts.evidence.tables.text import BATCH_LENGTH, Lines

Row = dict[str, Any]

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.large_string()}


def _without_repeats(pairs: list[tuple[str, Any]]) -> Row:
    if len(row := dict(pairs)) < len(pairs):
        raise ValueError("readers disagree on which of the two counts")
    return row


_decode = json.JSONDecoder(object_pairs_hook=_without_repeats).decode


def add_keys(lines: Lines, keys: dict[str, None]) -> None:
    """Add a file's keys to those found so far, in the order in which they first occur."""
    for row in _rows(lines):
        if not row.keys() <= keys.keys():
            keys.update(dict.fromkeys(row))
        if len(keys) > engine.MAX_COLUMNS:
            raise TableError("too-many-columns")


def batches(lines: Lines, keys: Sequence[str]) -> Batches:
    """Read one file. A key that a line lacks is null."""
    rows: list[Row] = []
    batch_end, most_rows = BATCH_LENGTH, engine.rows_per_batch(0, 0, len(keys))
    for row in _rows(lines):
        rows.append(row)
        if lines.length > batch_end or len(rows) >= most_rows:
            yield _batch(rows, keys)
            rows, batch_end = [], lines.length + BATCH_LENGTH
    if rows:
        yield _batch(rows, keys)


def _rows(lines: Lines) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            row = _decode(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise TableError("bad-json", line=number)
        yield row


def _batch(rows: list[Row], keys: Sequence[str]) -> pa.RecordBatch:
    fields, arrays = [], []
    for key in keys:
        with blaming("unsupported-value", column=key):
            array, is_text = _array([row.get(key) for row in rows])
            fields.append(
                pa.field(key, array.type, metadata={EXTENSION_KEY: JSON_VALUES} if is_text else None)
            )
        arrays.append(array)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def _array(values: list[Any]) -> tuple[pa.Array, bool]:
    """Return an array of one plain type or, with True, of each value's JSON text."""
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values)), False
    if len(kinds) == 1 and (kind := _TYPES.get(kinds.pop())) is not None:
        try:
            return pa.array(values, kind), False
        except OverflowError:
            pass  # an integer of more than 64 bits
    return pa.array(list(map(json.dumps, values)), pa.large_string()), True
