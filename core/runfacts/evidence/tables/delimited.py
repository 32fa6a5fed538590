"""Reads CSV and TSV files, with every cell as text.

This uses Python's parser in strict mode. Arrow's is faster, but takes `"a"b` for `ab` and accepts a file that
ends inside quotes, and cannot name a line.
"""

import importlib.util
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from runfacts.evidence.budget import Budget
from runfacts.evidence.problems import TableError
from runfacts.evidence.tables import buffers, engine
from runfacts.evidence.tables.engine import Batches
from runfacts.evidence.tables.text import BATCH_LENGTH, MAX_ROW_LENGTH, Lines, lines_of
from runfacts.model.table import TableOptions

_SEPARATORS = ",;\t|"
_SAMPLE_LINES = 200


def _private_parser() -> Any:
    """Load our own copy of the `csv` module's parser: its cell limit is global, and the pipeline's to set."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(2 * MAX_ROW_LENGTH)
    return module


_csv = _private_parser()


def batches(file: BinaryIO, name: str, table_format: str, options: TableOptions, budget: Budget) -> Batches:
    """Read one file. An empty one, such as Spark writes for an empty part, yields nothing."""
    if options.delimiter is not None and (len(options.delimiter) != 1 or options.delimiter in '"\r\n'):
        raise TableError("bad-delimiter")
    with lines_of(file, name, options.encoding, budget) as lines:
        yield from _parse(lines, options.delimiter, "\t" if table_format == "tsv" else ",")


def _parse(source: Lines, delimiter: str | None, usual: str) -> Batches:
    lines = iter(source)
    blank_lines = 0
    for first in lines:
        if first.strip():
            break
        blank_lines += 1
    else:
        return
    sample = [first]
    while len(sample) < _SAMPLE_LINES and source.length < BATCH_LENGTH and (line := next(lines, None)):
        sample.append(line)
    separator = delimiter or _find_separator(sample, usual, blank_lines + 1)
    reader = _csv.reader(chain(sample, lines), delimiter=separator, strict=True)
    row_ended = 0
    try:
        header = next(reader)
        if len(header) > 1 and not any(header):
            raise TableError("empty-row", line=blank_lines + 1)
        if _is_padded_title(header, _rows(sample, separator)[1:]):
            raise TableError("title-above-header", line=blank_lines + 1)
        engine.check_columns(header)
        cells: list[str] = []
        row_ended, batch_end = reader.line_num, BATCH_LENGTH
        for row in reader:
            # A spreadsheet's padding, or a row of nulls? To skip it or to count it would each be a guess.
            if (len(row) > 1 and not any(row)) or (not row and len(header) == 1):
                raise TableError("empty-row", line=blank_lines + row_ended + 1)
            if len(row) == len(header):
                cells += row
            elif len(row) > 1 or "".join(row).strip():
                raise TableError("ragged-row", line=blank_lines + row_ended + 1)
            row_ended = reader.line_num
            if source.length > batch_end:
                yield _batch(header, cells)
                cells, batch_end = [], source.length + BATCH_LENGTH
    except _csv.Error:
        raise TableError("bad-quoting", line=blank_lines + row_ended + 1) from None
    yield _batch(header, cells)


def _is_padded_title(first: list[str], below: list[list[str]]) -> bool:
    """A spreadsheet pads a title with separators: it ends in an empty cell, above one that is filled."""
    return len(first) > 1 and not first[-1] and any(len(row) >= len(first) and row[-1] for row in below)


def _batch(header: Sequence[str], cells: list[str]) -> pa.RecordBatch:
    # No cell holds a NUL, so one can mark where each ends.
    data = np.frombuffer("\0".join([*cells, ""]).encode(), np.uint8)
    ends = np.flatnonzero(data == 0)
    offsets = np.append(0, ends - np.arange(len(ends)))
    flat = buffers.binary(offsets, data[data != 0]).view(pa.large_string())
    columns = [
        flat.take(buffers.integers(np.arange(at, len(cells), len(header)))) for at in range(len(header))
    ]
    return pa.RecordBatch.from_arrays(columns, header)


def _find_separator(sample: list[str], usual: str, header_line: int) -> str:
    """Choose the separator that splits the header; of several, the one that splits the rows alike."""
    widths = {separator: list(map(len, _rows(sample, separator))) for separator in _SEPARATORS}
    splitting = [separator for separator, found in widths.items() if found and found[0] > 1]
    if not splitting:
        for found in widths.values():
            for width, rows in Counter(found[1:]).most_common(1):
                if width > 1 and 2 * rows >= len(found[1:]):
                    raise TableError("title-above-header", line=header_line)
        return usual
    agreeing = {separator: widths[separator].count(widths[separator][0]) for separator in splitting}
    best = [separator for separator in splitting if agreeing[separator] == max(agreeing.values())]
    if usual == "\t" and usual in best:
        return usual  # .tsv says which it is, whereas .csv is used for all of them
    if len(best) > 1:
        raise TableError("ambiguous-separator", line=header_line)
    return best[0]


def _rows(sample: list[str], separator: str) -> list[list[str]]:
    rows = []
    try:
        for row in filter(None, _csv.reader(sample, delimiter=separator, strict=True)):
            rows.append(row)
    except _csv.Error:
        pass  # another separator's quoting, or the sample ends inside a cell
    return rows
