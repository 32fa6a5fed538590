"""Sharing work among forks of the command line's process, which have no imports to wait for.

A fork only saves time. If one cannot start, fails or is killed, there is no result, and the caller does the
work itself. So every error is found and worded in one place.
"""

import marshal
import os
import resource
import signal
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from select import POLLIN, poll
from typing import Any, NoReturn, TypeVar

from runfacts.evidence.budget import Budget

_REPORT_EVERY_BYTES = 8 * 1024 * 1024
_WORD = 8  # A fork's pipe carries counts of bytes read, as words; then a word of 0, and its result.

T = TypeVar("T")
R = TypeVar("R")


def in_forks(work: Callable[[T, Budget], R], shares: Sequence[T], budget: Budget) -> list[R] | None:
    """Work on each share in a fork of its own. Return the results in order, or None if any is missing.

    `work` must return plain data. It must not import, print or wait for a lock, because the fork lacks the
    thread that may hold it. A fork has none of this process's file locks, so it cannot drop one.
    """
    with ExitStack() as stack:
        try:
            pipes = [_start(work, share, stack) for share in shares]
            return _collect(pipes, budget)
        except (OSError, EOFError):
            return None


def _start(work: Callable[[T, Budget], object], share: T, stack: ExitStack) -> int:
    reader, writer = os.pipe()
    stack.callback(os.close, reader)
    try:
        if (child := os.fork()) == 0:
            _serve(work, share, reader, writer)
        stack.callback(_end, child)
    finally:
        os.close(writer)
    return reader


def _serve(work: Callable[[T, Budget], Any], share: T, reader: int, writer: int) -> NoReturn:
    unreported = 0

    def report(size: int) -> None:
        nonlocal unreported
        unreported += size
        if unreported >= _REPORT_EVERY_BYTES:
            os.write(
                writer, unreported.to_bytes(_WORD, "little")
            )  # fails, and ends us, if the parent is gone
            unreported = 0

    try:
        os.close(reader)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold the user's data
        result = work(share, Budget(progress=report))
        with open(writer, "wb") as pipe:
            pipe.write(bytes(_WORD) + marshal.dumps((result, unreported)))
    finally:
        os._exit(0)


def _collect(pipes: list[int], budget: Budget) -> list[Any]:
    """Pass on the forks' progress until each has answered. Raise EOFError if one ends before that."""
    results: dict[int, Any] = {}
    waiting = poll()
    for pipe in pipes:
        waiting.register(pipe, POLLIN)
    while len(results) < len(pipes):
        for pipe, _ in waiting.poll():
            if not (size := int.from_bytes(os.read(pipe, _WORD), "little")):
                waiting.unregister(pipe)
                with open(pipe, "rb", closefd=False) as rest:
                    results[pipe], size = marshal.loads(rest.read())
            budget.spend(size)
    return [results[pipe] for pipe in pipes]


def _end(child: int) -> None:
    with suppress(ChildProcessError, ProcessLookupError):  # where SIGCHLD is ignored, the kernel collects it
        if os.waitpid(child, os.WNOHANG) == (0, 0):
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
