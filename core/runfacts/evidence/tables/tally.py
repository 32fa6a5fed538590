"""Sorts and counts row hashes in bounded memory, however many there are and however often they repeat.

Hashes are sorted a run at a time. Each run, with its repeats counted, goes to a nameless temporary file,
which so holds no cell. The runs are merged a few buckets at a time, a bucket being the hashes that share
their first bits.
"""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from typing import IO

import numpy as np

from runfacts.evidence.problems import blaming
from runfacts.evidence.tables.buffers import Vector
from runfacts.evidence.tables.rows import RowHashes
from runfacts.objectstore.bucket import running_ahead

RUN_ROWS = 1 << 18  # one run fills while another is sorted
_BUCKET_BITS = 12
_MERGING_THREADS = 2
_BUCKET_STARTS = np.arange(1 << _BUCKET_BITS, dtype=np.uint64) << np.uint64(64 - _BUCKET_BITS)
_RECORD_BYTES = 40  # as five little-endian words: four of the hash, and its count


class Tally:
    """A multiset of row hashes. `sorter` spills its runs, so that the caller can go on feeding workers."""

    def __init__(self, sorter: Executor) -> None:
        self._sorter = sorter
        self._pending, self._spare = _new_run(), _new_run()
        self._filled = 0
        self._spilling: Future[None] | None = None
        self._file: IO[bytes] | None = None
        self._runs: list[tuple[int, Vector]] = []  # each run's place in the file, and its buckets' bounds

    def add(self, rows: RowHashes) -> None:
        hashes, counts = (
            np.frombuffer(rows.hashes, "<u8").reshape(-1, 4),
            np.frombuffer(rows.counts, np.int64),
        )
        while len(hashes):
            if self._filled == RUN_ROWS:
                self._start_spill()
            room = self._pending[self._filled : self._filled + len(hashes)]
            room[:, :4] = hashes[: len(room)]
            room[:, 4] = counts[: len(room)] if rows.counts else 1
            hashes, counts = hashes[len(room) :], counts[len(room) :]
            self._filled += len(room)

    def records(self) -> Iterator[bytes]:
        """Yield, in chunks, each distinct hash in order, followed by its count."""
        if self._spilling is None:
            yield _sort_and_count(self._pending[: self._filled]).tobytes()
            return
        self._start_spill().result()
        assert self._file is not None
        total = sum(int(bounds[-1]) for _, bounds in self._runs)
        step = max(1, len(_BUCKET_STARTS) * (RUN_ROWS // 4) // total)
        # The workers are done by now, and sorting needs no GIL, so threads put the other cores to use.
        with ThreadPoolExecutor(_MERGING_THREADS) as threads:
            firsts = range(0, len(_BUCKET_STARTS), step)
            merges = (threads.submit(self._merge, self._file.fileno(), first, step) for first in firsts)
            with running_ahead(merges, _MERGING_THREADS + 1) as in_order:
                yield from (merge.result() for merge in in_order)

    def close(self) -> None:
        if self._spilling is not None:
            wait([self._spilling])
        if self._file is not None:
            self._file.close()

    def _merge(self, descriptor: int, first: int, buckets: int) -> bytes:
        last = min(first + buckets, len(_BUCKET_STARTS))
        chunk = b"".join(
            os.pread(
                descriptor,
                int(bounds[last] - bounds[first]) * _RECORD_BYTES,
                place + int(bounds[first]) * _RECORD_BYTES,
            )
            for place, bounds in self._runs
        )
        return _sort_and_count(np.frombuffer(chunk, "<u8").reshape(-1, 5)).tobytes()

    def _start_spill(self) -> Future[None]:
        if self._spilling is not None:
            self._spilling.result()
        self._spilling = self._sorter.submit(self._spill, self._pending[: self._filled])
        self._pending, self._spare, self._filled = self._spare, self._pending, 0
        return self._spilling

    def _spill(self, run: Vector) -> None:
        records = _sort_and_count(run)
        bounds = np.append(np.searchsorted(_starts(records), _BUCKET_STARTS), len(records))
        with blaming("no-temporary-space"):
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - close() does
            self._runs.append((self._file.tell(), bounds.astype(np.uint32)))
            self._file.write(records.reshape(-1).data)
            self._file.flush()


def _new_run() -> Vector:
    """Room for a run. It takes memory only as it fills, and in huge pages, unlike a growing bytearray."""
    return np.empty((RUN_ROWS, 5), "<u8")


def _sort_and_count(records: Vector) -> Vector:
    records = records.take(_order(_starts(records)), axis=0)
    same_start = records[1:, 0] == records[:-1, 0]
    if not same_start.any():
        return records
    differs = _differs_from_previous(records)
    if (same_start & differs).any():  # two hashes share 64 bits, so the rest must decide their order
        records = records.take(np.lexsort(records[:, 3::-1].byteswap().T), axis=0)
        differs = _differs_from_previous(records)
    firsts = np.flatnonzero(np.append(True, differs))
    counted = records.take(firsts, axis=0)
    counted[:, 4] = np.add.reduceat(records[:, 4], firsts)
    return counted


def _starts(records: Vector) -> Vector:
    """Each hash's first 8 bytes, as a number that sorts as they do."""
    return records[:, 0].view(">u8").astype(np.uint64)


def _order(keys: Vector) -> Vector:
    """As argsort, which takes four times as long as sorting keys whose last bits are their positions."""
    mask = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys & ~mask | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order: Vector = (packed & mask).view(np.int64)
    close = np.flatnonzero(
        packed[1:] ^ packed[:-1] <= mask
    )  # only the bits that were given up can order these
    return np.argsort(keys) if (keys[order[close]] > keys[order[close + 1]]).any() else order


def _differs_from_previous(records: Vector) -> Vector:
    differs: Vector = np.logical_or.reduce([records[1:, word] != records[:-1, word] for word in range(4)])
    return differs
