"""Hashing open files in constant memory.

Only a fork maps a file, since a mapped file that is truncated kills the process that reads it.
"""

import mmap
import os
from collections.abc import Callable, Generator, Sequence, Sized
from contextlib import closing
from typing import TypeVar

from runfacts.evidence.budget import Budget
from runfacts.model.canonical import new_hasher

_BLOCK_BYTES = 1024 * 1024
_WINDOW_BYTES = 64 * 1024 * 1024  # of a file, that are mapped at once
_BUFFERS_AHEAD = 4
_MOST_CORES = 8
_MOST_THREADS_PER_FILE = 4  # a block is read three times as fast as it is hashed, so more would only wait

_spare_buffers: list[memoryview] = []

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    """Count the cores that this process may use, up to the most that any of our work gains from."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_CORES)


def hash_descriptor(
    descriptor: int, size: int, algorithms: Sequence[str], budget: Budget, *, cores: int
) -> list[str] | None:
    """Hash a file, or return None if it does not hold `size` bytes.

    With several `cores`, they share the hashing of each block, and a thread reads the next ones meanwhile.
    """
    blocks = (_blocks_read_ahead if cores > 1 else _blocks)(descriptor)
    return _hash_blocks(blocks, size, algorithms, budget, min(cores, _MOST_THREADS_PER_FILE))


def hash_mapped(
    descriptor: int, size: int, algorithms: Sequence[str], budget: Budget, *, cores: int
) -> list[str] | None:
    """Hash a file's first `size` bytes without copying them. Call this only in a fork."""
    return _hash_blocks(_windows(descriptor, size), size, algorithms, budget, cores)


def _hash_blocks(
    blocks: Generator[Sized, None, None], size: int, algorithms: Sequence[str], budget: Budget, threads: int
) -> list[str] | None:
    hashers = [new_hasher(algorithm, threads=threads) for algorithm in algorithms]
    with closing(blocks):
        for block in blocks:
            for hasher in hashers:
                hasher.update(block)
            budget.spend(len(block))
            size -= len(block)
            if size <= 0:  # a file can grow as fast as we read; its caller stats it again
                break
    return None if size else [hasher.hexdigest() for hasher in hashers]


def _windows(descriptor: int, size: int) -> Generator[mmap.mmap, None, None]:
    for start in range(0, size, _WINDOW_BYTES):
        length = min(_WINDOW_BYTES, size - start)
        with mmap.mmap(descriptor, length, access=mmap.ACCESS_READ, offset=start) as window:
            window.madvise(mmap.MADV_SEQUENTIAL)
            yield window


def _new_buffer() -> memoryview:
    """Anonymous pages, for their alignment: some AMD processors copy into a bytearray four times slower."""
    return memoryview(mmap.mmap(-1, _BLOCK_BYTES, mmap.MAP_PRIVATE))


def _blocks(descriptor: int) -> Generator[memoryview, None, None]:
    try:
        buffer = _spare_buffers.pop()
    except IndexError:
        buffer = _new_buffer()
    try:
        while size := os.readv(descriptor, [buffer]):
            yield buffer[:size]
    finally:
        _spare_buffers.append(buffer)


def _blocks_read_ahead(descriptor: int) -> Generator[memoryview, None, None]:
    from concurrent.futures import ThreadPoolExecutor
    from queue import SimpleQueue

    free: SimpleQueue[memoryview | None] = SimpleQueue()
    full: SimpleQueue[tuple[memoryview, int] | None] = SimpleQueue()
    for _ in range(_BUFFERS_AHEAD):
        free.put(_new_buffer())

    def read() -> None:
        try:
            while (buffer := free.get()) is not None and (size := os.readv(descriptor, [buffer])):
                full.put((buffer, size))
        finally:
            full.put(None)

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for buffer, size in iter(full.get, None):
                yield buffer[:size]
                free.put(buffer)
        finally:
            free.put(None)
        reading.result()


def in_threads(work: Callable[[T], R], items: Sequence[T], budget: Budget, threads: int) -> list[R]:
    """Work on items side by side. The first item's error wins, so the thread count changes no result.

    `work` must call `budget.spend` often: that is where it stops if this thread is interrupted.
    """
    if min(threads, len(items)) < 2:
        return [work(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    queue = enumerate(items)  # one future per thread, not per item, keeps memory flat
    results: dict[int, R] = {}
    errors: dict[int, Exception] = {}

    def drain() -> None:
        for index, item in queue:
            try:
                budget.spend()
                results[index] = work(item)
            except Exception as error:
                errors[index] = error
            if errors:
                return

    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(drain) for _ in range(min(threads, len(items)))]:
                future.result()
        except BaseException:
            budget.cancel()
            raise
    if errors:
        raise errors[min(errors)]
    return [results[index] for index in range(len(items))]
