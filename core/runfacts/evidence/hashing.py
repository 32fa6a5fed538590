"""Hashing open files in constant memory. Never mmap: a file truncated meanwhile would kill the process."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from runfacts.evidence.budget import Budget
from runfacts.model.canonical import new_hasher

_BUFFER_BYTES = 256 * 1024
_READ_AHEAD_BYTES = 2 * 1024 * 1024
_MOST_THREADS = 8

T = TypeVar("T")
R = TypeVar("R")

# Told the size of each block that is hashed. It raises to stop the work.
Tick = Callable[[int], None]


def core_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MOST_THREADS)


def hash_descriptor(descriptor: int, algorithms: Sequence[str], tick: Tick, *, read_ahead: bool) -> list[str]:
    """Hash to the end of a file. With `read_ahead`, a second thread reads the next block meanwhile."""
    hashers = [new_hasher(algorithm) for algorithm in algorithms]

    def consume(block: memoryview) -> None:
        for hasher in hashers:
            hasher.update(block)
        tick(len(block))

    if read_ahead:
        from concurrent.futures import ThreadPoolExecutor

        filling, full = (memoryview(bytearray(_READ_AHEAD_BYTES)) for _ in range(2))
        with ThreadPoolExecutor(1) as reader:
            reading = reader.submit(os.readv, descriptor, [filling])
            while size := reading.result():
                filling, full = full, filling
                reading = reader.submit(os.readv, descriptor, [filling])
                consume(full[:size])
    else:
        buffer = memoryview(bytearray(_BUFFER_BYTES))
        while size := os.readv(descriptor, [buffer]):
            consume(buffer[:size])
    return [hasher.hexdigest() for hasher in hashers]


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
