"""The files that SQLite and DuckDB keep beside a database, and telling that a database stood still."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.clocks import TICK_NS
from runfacts.store import descriptors

DUCKDB_LOGS = (".wal", ".wal.checkpoint", ".wal.recovery")
SQLITE_LOGS = ("-wal", "-journal")
SIDE_FILES = (*DUCKDB_LOGS, *SQLITE_LOGS, "-shm")

_HEADERS_BYTES = 3 * 4096  # in which both kinds of database count their changes


def pending_logs(database: bytes) -> list[str]:
    """Return the suffixes of the logs without which a database's own file is not its committed state."""
    return [suffix for suffix in (*DUCKDB_LOGS, *SQLITE_LOGS) if _is_pending(database, suffix)]


def is_database_file(path: bytes) -> bool:
    """Tell by its first bytes whether a regular file is a SQLite or DuckDB database."""
    with descriptors.opened(path) as descriptor:
        return descriptors.is_database(os.pread(descriptor, descriptors.HEAD_BYTES, 0))


def _is_pending(database: bytes, suffix: str) -> bool:
    log = database + suffix.encode()
    try:
        if not os.path.isfile(log) or not os.path.getsize(log):
            return False
        if suffix != "-journal":
            return True
        with descriptors.opened(log) as descriptor:
            return any(os.pread(descriptor, 1, 0))  # a journal that is kept for reuse starts with zeros
    except FileNotFoundError:
        return False


class WriteCheck:
    """Tells whether an open file has been written since now, for a reader that holds no lock on it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        # A second write within the tick of the last would leave the file's times as they are.
        if abs(time.time_ns() - os.fstat(descriptor).st_ctime_ns) < TICK_NS:
            time.sleep(TICK_NS / 1e9)
        self._state = self._look()

    def check(self) -> None:
        """Raise UnresolvedError if it has."""
        if self._look() != self._state:
            raise UnresolvedError("changed-while-read")

    def _look(self) -> tuple[int, int, bytes]:
        info = os.fstat(self._descriptor)
        return info.st_ctime_ns, info.st_size, os.pread(self._descriptor, _HEADERS_BYTES, 0)


def stamp_of_database(path: str, *, waits: bool = True) -> str | None:
    """Return text that changes whenever the database is written, or None if its file is not there."""
    path = os.path.realpath(path)
    found = []
    for suffix in ("", *DUCKDB_LOGS, *SQLITE_LOGS):
        with suppress(OSError):
            info = os.stat(path + suffix)
            if info.st_size:  # a reader may make an empty log
                found.append((suffix, info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns))
    # A second write within the tick of the last would leave the file's times as they are.
    if (
        waits
        and 0 < (wait := max((row[-1] for row in found), default=0) + TICK_NS - time.time_ns()) <= 2 * TICK_NS
    ):
        time.sleep(wait / 1e9)
    return repr(found) if found else None


@contextmanager
def copy_of_database(path: str) -> Iterator[str]:
    """Give a copy of a DuckDB file and its logs. Raises UnresolvedError if the file changed meanwhile."""
    import shutil
    import tempfile

    path = os.path.realpath(path)
    with tempfile.TemporaryDirectory(prefix="runfacts-") as scratch, descriptors.opened(path) as descriptor:
        copy, watch = os.path.join(scratch, os.path.basename(path)), WriteCheck(descriptor)
        for suffix in (*DUCKDB_LOGS, ""):
            with (
                suppress(FileNotFoundError),
                descriptors.open_file(path + suffix) as source,
                open(copy + suffix, "wb") as target,
            ):
                shutil.copyfileobj(source, target, 1 << 20)
        watch.check()
        yield copy
