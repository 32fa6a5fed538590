"""The child process that runs a query on a SQLite file, keeps no writer out, and leaves no file behind.

It is a child because a step can use another copy of the SQLite library than Python's, such as DuckDB's or
APSW's, and one copy's connection drops another's locks when it closes. It loads no pyarrow, to start quickly.
"""

import fcntl
import marshal
import os
import shutil
import sqlite3
import struct
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from urllib.parse import quote

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.database_files import WriteCheck, pending_logs
from runfacts.store import descriptors

_FIRST_FETCH = 64
_MOST_ROWS = 1 << 15
_MESSAGE_BYTES = 4 << 20
_SHARED_LOCK = (0x40000002, 510)  # the start and length of the bytes that every connection locks
_WAL_MODE = (18, b"\2")  # where the header says so, and how
_REASONS = {
    "database is locked": "database-locked",
    "no such table": "not-found",
    "no such column: t.": "slice-column-missing",
    "Could not decode": "wrong-encoding",
}


def serve(requests: Connection, replies: Connection) -> None:
    """Reply with the columns' names, then with batches of columns, and last with None or a reason."""
    path, scratch, query, parameters = marshal.loads(requests.recv_bytes())
    threading.Thread(target=_end_with_parent, args=[requests], daemon=True).start()
    reason = None
    try:
        with _connect(os.path.realpath(path), scratch) as connection:
            _send_rows(connection.execute(query, parameters), replies)
    except UnresolvedError as error:
        reason = error.reason
    except (sqlite3.Error, OSError) as error:
        known = (word for start, word in _REASONS.items() if str(error).startswith(start))
        reason = next(known, "database-unreadable")
    replies.send_bytes(marshal.dumps(reason))


def _end_with_parent(requests: Connection) -> None:
    """A view can run for hours before its first row, and the parent may be killed meanwhile."""
    requests.poll(None)
    os._exit(1)


def _send_rows(cursor: sqlite3.Cursor, replies: Connection) -> None:
    with closing(cursor):
        replies.send_bytes(marshal.dumps([column[0] for column in cursor.description]))
        count = _FIRST_FETCH
        while rows := cursor.fetchmany(count):
            message = marshal.dumps(list(zip(*rows, strict=True)))
            replies.send_bytes(message)
            count = max(1, min(4 * count, _MOST_ROWS, len(rows) * _MESSAGE_BYTES // len(message)))


@contextmanager
def _connect(path: bytes, scratch: bytes) -> Iterator[sqlite3.Connection]:
    with descriptors.opened(path) as descriptor:
        watch = WriteCheck(descriptor)
        lock, holder = _lock_of_others(descriptor)
        # A step's large transaction locks the file. The step waits for us, and its log undoes the rest.
        if lock == fcntl.F_WRLCK and not (holder == os.getppid() and pending_logs(path)):
            raise UnresolvedError("database-locked")
        if lock == fcntl.F_RDLCK and os.pread(descriptor, 1, _WAL_MODE[0]) == _WAL_MODE[1]:
            # It is in use, and here a reader keeps no writer out. Whoever closes last must put the log away,
            # which a read-only connection cannot.
            with _open(path, "mode=rw") as connection:
                yield connection
        elif logs := pending_logs(path):
            # Its writer died, say. Recovery writes, so it is done in a copy.
            with _open(_copy(path, logs, scratch, watch), "mode=rw") as connection:
                yield connection
        else:
            try:
                with _open(path, "immutable=1") as connection:  # which takes no lock
                    yield connection
            finally:
                watch.check()


@contextmanager
def _open(path: bytes, options: str) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(f"file:{quote(path)}?{options}", uri=True, timeout=0)) as connection:
        connection.execute("PRAGMA query_only = true")
        yield connection


def _copy(path: bytes, logs: list[str], scratch: bytes, watch: WriteCheck) -> bytes:
    copy = os.path.join(scratch, b"database")
    try:
        for suffix in map(str.encode, logs):
            with descriptors.opened(path + suffix) as descriptor:
                log_watch = WriteCheck(descriptor)
                shutil.copyfile(path + suffix, copy + suffix)
                log_watch.check()
    except FileNotFoundError:
        raise UnresolvedError("changed-while-read") from None
    shutil.copyfile(path, copy)
    watch.check()
    return copy


def _lock_of_others(descriptor: int) -> tuple[int, int]:
    """Ask, without taking one, what kind of lock another process holds on a database, and which process."""
    if sys.platform == "linux":
        layout, kind, holder, fields = "hhqqi4x", 0, 4, (fcntl.F_WRLCK, os.SEEK_SET, *_SHARED_LOCK, 0)
    else:  # macOS and the BSDs order `struct flock` otherwise
        layout, kind, holder, fields = "qqihh8x", 3, 2, (*_SHARED_LOCK, 0, fcntl.F_WRLCK, os.SEEK_SET)
    answer = struct.unpack(layout, fcntl.fcntl(descriptor, fcntl.F_GETLK, struct.pack(layout, *fields)))
    return answer[kind], answer[holder]
