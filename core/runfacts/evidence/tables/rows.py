"""Hashes the rows of one batch. This is most of the work, and is the same here and in a worker process."""

from collections.abc import Sequence
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from blake3 import blake3
from msgspec import Struct

from runfacts.evidence.problems import blaming
from runfacts.evidence.tables import buffers
from runfacts.evidence.tables.buffers import Vector
from runfacts.evidence.tables.cells import Cells, row_bytes, rule_for
from runfacts.evidence.tables.rounding import with_floats

_ROWS_PER_SAMPLED = 32
_SAMPLED_PER_REPEAT = 128  # about what a full batch shows if a third of its rows are copies


class Job(Struct, frozen=True):
    """What is wanted of every batch of a table."""

    ignored: tuple[str, ...]  # columns that the table has
    hints: bool
    digits: dict[str, int] = {}  # of the columns to round
    is_text: bool = False  # every cell is, so floats are told by their spelling


class RowHashes(Struct, frozen=True):
    """Hashes of rows, in any order."""

    hashes: bytes = b""  # 32 bytes each
    counts: bytes = b""  # an int64 for each hash, or nothing if each stands for one row


class HashedBatch(Struct, frozen=True):
    """The row hashes of one batch."""

    rows: RowHashes
    rows_ignoring: RowHashes  # without the ignored columns, if there are any
    rows_rounded: RowHashes  # the same with floats rounded, if that is wanted
    sums: bytes  # two uint64 for each column, if hints are wanted


def hash_batch(batch: pa.RecordBatch, job: Job) -> HashedBatch:
    """Hash a batch whose columns are in name order."""
    columns = {}
    for field, array in zip(batch.schema, batch.columns, strict=True):
        with blaming("unsupported-value", column=field.name):
            columns[field.name] = rule_for(field).encode(array)
    kept = {name: cells for name, cells in columns.items() if name not in job.ignored}
    rounded = {name: _rounded(batch, name, job) for name in job.digits}
    return HashedBatch(
        rows=_hash_rows(list(columns.values())),
        rows_ignoring=_hash_rows(list(kept.values())) if job.ignored and kept else RowHashes(),
        rows_rounded=_hash_rows(list((kept | rounded).values())) if rounded else RowHashes(),
        sums=_hint_sums(columns, job.ignored).tobytes() if job.hints else b"",
    )


def _rounded(batch: pa.RecordBatch, name: str, job: Job) -> Cells:
    field, array = batch.schema.field(name), batch.column(name)
    if job.is_text:
        array = with_floats(array)
        field = field.with_type(array.type)
    return rule_for(field, job.digits[name]).encode(array)


def _hash_rows(columns: Sequence[Cells]) -> RowHashes:
    rows = row_bytes(columns)
    if not _seem_to_repeat(rows):
        return RowHashes(_hash_each(rows))
    distinct, counts = pc.value_counts(rows).flatten()
    return RowHashes(_hash_each(distinct), buffers.fixed_values(counts, np.int64).tobytes())


def _seem_to_repeat(rows: pa.Array) -> bool:
    """Judge by a sample, since counting every row takes a fifth of the time of hashing it."""
    # Scattered, because even steps would miss copies that lie side by side.
    picks = _mix(np.arange(len(rows) // _ROWS_PER_SAMPLED, dtype=np.uint64)) % np.uint64(len(rows))
    if len(picks) < 2:
        return False
    sample = rows.take(pc.unique(buffers.integers(picks)))
    return len(sample) - len(pc.unique(sample)) > len(sample) // _SAMPLED_PER_REPEAT


def _hash_each(rows: pa.Array) -> bytes:
    hasher = blake3()  # to reset one hasher takes half the time of making one for each row
    update, digest, reset = hasher.update, hasher.digest, hasher.reset
    hashes = bytearray()
    for row in buffers.each_value(rows):
        update(row)
        hashes += digest()
        reset()
    return bytes(hashes)


def _hint_sums(columns: dict[str, Cells], ignored: Sequence[str]) -> Vector:
    marks = {name: _marks(name, cells) for name, cells in columns.items()}
    whole = np.zeros_like(next(iter(marks.values())))
    for name, mark in marks.items():
        if name not in ignored:
            whole += mark
    sums = [
        (mark.sum(), _mix(whole if name in ignored else whole - mark).sum()) for name, mark in marks.items()
    ]
    return np.array(sums, np.uint64)


def _marks(name: str, cells: Cells) -> Vector:
    """A quick 64-bit hash of each cell together with its column's name."""
    extra = cells.tags.astype(np.uint64) << np.uint64(32)
    if cells.tails is not None:
        extra |= np.fromiter(map(crc32, buffers.each_value(cells.tails)), np.uint64, len(extra))
    salt = np.uint64(int.from_bytes(blake3(name.encode()).digest(8), "little"))
    return _mix(_mix(cells.words.view(np.uint64) + salt) + extra)


def _mix(values: Vector) -> Vector:
    """One step of SplitMix64."""
    mixed: Vector = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed
