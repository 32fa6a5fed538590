"""Opens a DuckDB file without its lock, so that neither we nor a writer keeps the other out.

DuckDB locks a local file even to read it, but not one that it gets from an fsspec file system. While the file
itself stands still its log only grows, so the two are what DuckDB would recover after a crash: one committed
state. Each block is checked before DuckDB sees it, since a block of a later state could crash it.
"""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import duckdb
from fsspec import AbstractFileSystem

from runfacts.evidence.budget import Budget
from runfacts.evidence.database_files import DUCKDB_LOGS, WriteCheck
from runfacts.evidence.drivers.addresses import quote
from runfacts.evidence.drivers.sql import run_interruptibly
from runfacts.evidence.problems import TableError, blaming
from runfacts.store import descriptors

# With these and no external access, a name is never taken for a file, a URL or a Python variable.
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",  # by default, a large view would spill into the working directory
}
_PROTOCOL = "runfacts"
_NAME = "database"
# Detaching "memory" frees that name for a file that has it.
_ATTACH = """
    ATTACH ':memory:' AS "runfacts.scratch"; USE "runfacts.scratch"; DETACH memory;
    ATTACH '{protocol}://{name}' AS {catalog} (TYPE duckdb, READ_ONLY); USE {catalog};
    DETACH "runfacts.scratch"; SET enable_external_access = false
"""


@contextmanager
def connect(path: str, budget: Budget) -> Iterator[Any]:
    """Give a read-only connection. Raises UnresolvedError if a writer changes the file under it.

    Query it outside the main thread: DuckDB would swallow what a signal handler raises during a read.
    """
    path = os.path.realpath(path)
    with ExitStack() as stack:
        with blaming("database-unreadable"):
            files = {_NAME: stack.enter_context(descriptors.opened(path))}
            watch = WriteCheck(files[_NAME])
            for suffix in DUCKDB_LOGS:
                with suppress(FileNotFoundError):
                    files[_NAME + suffix] = stack.enter_context(descriptors.opened(path + suffix))
            connection = stack.enter_context(closing(duckdb.connect(":memory:", config=_CONFIG)))
        try:
            with blaming("database-unreadable"):
                connection.register_filesystem(_Files(files, watch))
                attach = _ATTACH.format(protocol=_PROTOCOL, name=_NAME, catalog=_catalog(path))
                run_interruptibly(lambda: connection.execute(attach), budget, connection.interrupt)
            yield connection
        except TableError:
            watch.check()  # DuckDB has turned a failed check into an error of its own
            raise


def _catalog(path: str) -> str:
    """Name the database as DuckDB does when it opens the file, since a view may use that name."""
    name = os.path.basename(path).lstrip(".").partition(".")[0]
    return quote(f"{name}_db" if name in ("main", "temp", "system") else name)


class _Files(AbstractFileSystem):  # type: ignore[misc]
    """A database and its logs, each as long as it was at first."""

    protocol = _PROTOCOL
    cachable = False

    def __init__(self, files: dict[str, int], watch: WriteCheck) -> None:
        super().__init__()
        self._files = files
        self._sizes = {name: os.fstat(descriptor).st_size for name, descriptor in files.items()}
        self._watch = watch

    def info(self, path: str, **_: object) -> dict[str, object]:
        name = self._strip_protocol(path)
        if name not in self._sizes:
            raise FileNotFoundError(name)
        return {"name": name, "size": self._sizes[name], "type": "file"}

    def _open(self, path: str, *_: object, **__: object) -> "_File":
        return _File(self._files[path], self._sizes[path], self._watch)


class _File(io.RawIOBase):
    """DuckDB's threads share a file, and each seeks before it reads, so each has its own position."""

    def __init__(self, descriptor: int, size: int, watch: WriteCheck) -> None:
        self._descriptor = descriptor
        self._size = size
        self._watch = watch
        self._positions: dict[int, int] = {}

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        thread = threading.get_ident()
        self._positions[thread] = offset + (0, self._positions.get(thread, 0), self._size)[whence]
        return self._positions[thread]

    def read(self, size: int = -1) -> bytes:
        start = self.tell()
        left = max(self._size - start, 0)
        data = os.pread(self._descriptor, left if size < 0 else min(size, left), start)
        self._watch.check()
        self.seek(start + len(data))
        return data
