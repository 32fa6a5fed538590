"""Turns record batches, from whatever source, into a table digest."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa
from blake3 import blake3
from msgspec.structs import replace

from runfacts.evidence.budget import Budget
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables.buffers import Vector
from runfacts.evidence.tables.cells import rule_for, text_cell
from runfacts.evidence.tables.rows import Job
from runfacts.evidence.tables.tally import Tally
from runfacts.evidence.tables.workers import hash_batches
from runfacts.model.table import ALGORITHM, Column, Table

# A source yields at least one batch, so that a table with no rows still has its columns.
Batches = Generator[pa.RecordBatch, None, None]

BATCH_ROWS = 1 << 15
BATCH_BYTES = 8 << 20
MAX_ROWS = 1 << 32
MAX_COLUMNS = 20_000
MAX_NAME_LENGTH = 1024


def digest(source: Batches, blank: Table, budget: Budget, *, is_text: bool = False) -> Table:
    """Fill in `blank`, which holds the options. The source is closed before the final sort."""
    with (
        closing(source),
        ThreadPoolExecutor(1) as sorter,  # one for all three, to bound memory
        closing(Tally(sorter)) as whole,
        closing(Tally(sorter)) as ignoring,
        closing(Tally(sorter)) as rounded,
    ):
        first = next(source)
        shape = _Shape(first.schema.names)
        kept = [name for name in shape.names if name not in blank.ignore_columns]
        digits = {name: count for name in kept if (count := blank.digits_of(name))}
        job = Job(tuple(sorted(set(shape.names) - set(kept))), blank.column_hints, digits, is_text)
        sums = np.zeros((len(shape.names), 2), np.uint64)
        with closing(hash_batches(shape.pieces(chain([first], source)), job, budget)) as results:
            for hashed in results:
                whole.add(hashed.rows)
                ignoring.add(hashed.rows_ignoring)
                rounded.add(hashed.rows_rounded)
                if job.hints:
                    sums += np.frombuffer(hashed.sums, np.uint64).reshape(-1, 2)
        table_digest = _finish(shape.names, whole, budget)
        digest_ignoring = None  # and so it stays if every column is ignored: a row count is no evidence
        if blank.ignore_columns and kept:
            digest_ignoring = _finish(kept, ignoring, budget) if job.ignored else table_digest
        digest_rounded = _finish(kept, rounded, budget) if digits else None
    columns = [Column(name, shape.type_of(name)) for name in shape.names]
    if job.hints:
        columns = [_with_hints(column, pair) for column, pair in zip(columns, sums, strict=True)]
    return replace(
        blank,
        digest=table_digest,
        digest_ignoring=digest_ignoring,
        digest_rounded=digest_rounded,
        rows=shape.rows,
        columns=tuple(columns),
    )


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)


def rows_per_batch(rows: int, size: int, columns: int) -> int:
    """How many rows to take at a time, given the size of some. Encoding adds 9 bytes to each cell."""
    return max(1, min(BATCH_ROWS, BATCH_BYTES // (size // max(rows, 1) + 9 * columns + 1)))


def check_columns(names: Sequence[str], expected: Sequence[str] | None = None) -> None:
    """Raise TableError unless the names can be recorded and, in any order, are the expected ones."""
    if not names:
        raise TableError("no-columns")
    if len(names) > MAX_COLUMNS:
        raise TableError("too-many-columns")
    seen = set()
    for name in names:
        if len(name) > MAX_NAME_LENGTH:
            raise TableError("column-name-too-long")
        if name in seen:
            raise TableError("duplicate-column", column=name)
        seen.add(name)
    if expected is not None and (odd := seen.symmetric_difference(expected)):
        raise TableError("parts-differ", column=min(odd))


class _Shape:
    """Notes the types and the rows that go by."""

    def __init__(self, names: Sequence[str]) -> None:
        check_columns(names)
        self.names = sorted(names)  # by code point, which is the order of their UTF-8 bytes
        self.rows = 0
        self._types: dict[str, set[str]] = {name: set() for name in names}

    def type_of(self, name: str) -> str:
        return "|".join(sorted(self._types[name] - {"null"})) or "null"

    def pieces(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Cut batches to a bounded size, with their columns in name order."""
        known = None
        for batch in batches:
            if known is None or not batch.schema.equals(known, check_metadata=True):
                known = batch.schema
                self._note_types(known)
            self.rows += batch.num_rows
            if self.rows > MAX_ROWS:
                raise TableError("too-many-rows")
            ordered = batch.select(self.names).replace_schema_metadata()
            step = rows_per_batch(batch.num_rows, size_of(batch), len(self.names))
            for start in range(0, batch.num_rows, step):
                yield ordered.slice(start, step)

    def _note_types(self, schema: pa.Schema) -> None:
        check_columns(schema.names, self.names)
        for field in sorted(schema, key=lambda field: field.name):
            with blaming("unsupported-type", column=field.name):
                name = rule_for(field).name
            self._types[field.name].update(name.split("|") if pa.types.is_union(field.type) else [name])


def size_of(batch: pa.RecordBatch) -> int:
    try:
        return int(batch.nbytes)
    except pa.ArrowTypeError:  # older releases cannot measure the view types
        return int(batch.get_total_buffer_size())


def _finish(names: Sequence[str], tally: Tally, budget: Budget) -> str:
    hasher = blake3(ALGORITHM.encode() + len(names).to_bytes(8, "little") + b"".join(map(text_cell, names)))
    for records in tally.records():
        hasher.update(records)
        budget.spend()
    return hasher.hexdigest()


def _with_hints(column: Column, sums: Vector) -> Column:
    # Hashed once more, because a bare sum can be solved for a column's counts.
    values, rest = (blake3(int(total).to_bytes(8, "little")).hexdigest(8) for total in sums)
    return replace(column, values_hint=values, rest_hint=rest)
