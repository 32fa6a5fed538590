"""Reading a user's file without dropping the locks that this process holds on it.

Closing any descriptor of a file releases all of the process's POSIX locks on that file, and SQLite and DuckDB
rest on those. So a descriptor whose closing could do that is kept, used for the next read of its file, and
closed once that is safe. Open every file that a user can name with `open_file`, or `acquire` and `release`.
"""

import io
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

HEAD_BYTES = 16
PAGE_BYTES = 512  # the size of a database's file is a multiple of this
SQLITE_HEAD = b"SQLite format 3\0"
_SQLITE_INDEX_HEADS = (b"\x18\xe2\x2d\x00", b"\x00\x2d\xe2\x18")  # of NAME-shm, in either byte order
_MOST_IDLE = 32
_DESCRIPTORS_TRIED = 4096  # where they cannot be listed

_kept: dict[int, tuple[int, int]] = {}  # by descriptor, its file's device and inode; oldest first


def is_database(head: bytes) -> bool:
    """Tell whether a file that starts with these bytes is a SQLite or DuckDB database."""
    return head.startswith(SQLITE_HEAD) or head[8:12] == b"DUCK"


def is_lockable(head: bytes) -> bool:
    """Tell whether a connection to a database would lock a file that starts with these bytes."""
    return is_database(head) or head.startswith(_SQLITE_INDEX_HEADS)


def any_kept() -> bool:
    """Tell whether `acquire` could do other than `os.open` does."""
    return bool(_kept)


def acquire(path: str | bytes, flags: int, *, dir_fd: int | None = None) -> int:
    """Open a file for reading, or take up a descriptor that was kept for it. Hand it to `release`."""
    if _kept:
        wanted = _identity(os.stat(path, dir_fd=dir_fd, follow_symlinks=not flags & os.O_NOFOLLOW))
        for descriptor, identity in _kept.copy().items():
            if identity == wanted and _take(descriptor):
                os.lseek(descriptor, 0, os.SEEK_SET)
                return descriptor
    return os.open(path, flags, dir_fd=dir_fd)


def release(descriptor: int) -> None:
    """Close a descriptor, now or when that is safe."""
    _kept[descriptor] = _identity(os.fstat(descriptor))
    close_unneeded()


def close_unneeded() -> None:
    """Close the kept descriptors of files that the process no longer has open."""
    if not (kept := _kept.copy()):
        return
    others = {identity for descriptor, identity in open_files().items() if descriptor not in kept}
    idle = [descriptor for descriptor, identity in kept.items() if identity not in others]
    # Another thread could connect to a database between our look and our close.
    at_risk = list(filter(_may_be_locked_soon, idle)) if threading.active_count() > 1 else []
    for descriptor in set(idle).difference(at_risk[-_MOST_IDLE:]):
        if _kept.get(descriptor) == kept[descriptor] and _take(descriptor):
            os.close(descriptor)


def open_files() -> dict[int, tuple[int, int]]:
    """Return the device and inode behind each of the process's descriptors."""
    try:
        descriptors = list(map(int, os.listdir("/dev/fd")))
    except (FileNotFoundError, PermissionError):
        descriptors = list(range(_DESCRIPTORS_TRIED))
    found = {}
    for descriptor in descriptors:
        if identity := _identity_behind(descriptor):
            found[descriptor] = identity
    return found


@contextmanager
def opened(path: str | bytes, flags: int = os.O_RDONLY | os.O_NONBLOCK) -> Iterator[int]:
    """Give a descriptor for reading, and release it afterwards."""
    descriptor = acquire(path, flags)
    try:
        yield descriptor
    finally:
        release(descriptor)


def open_file(path: str | bytes, flags: int = os.O_RDONLY | os.O_NONBLOCK) -> BinaryIO:
    """Open a file as `open(path, "rb")` does, except that closing it drops no lock."""
    descriptor = acquire(path, flags)
    try:
        return io.BufferedReader(_ReleasingFile(descriptor, closefd=False))
    except IsADirectoryError:
        release(descriptor)
        raise


class _ReleasingFile(io.FileIO):
    def close(self) -> None:
        if not self.closed:
            descriptor = self.fileno()
            super().close()
            release(descriptor)


def _identity(info: os.stat_result) -> tuple[int, int]:
    return info.st_dev, info.st_ino


def _identity_behind(descriptor: int) -> tuple[int, int] | None:
    try:
        return _identity(os.fstat(descriptor))
    except OSError as error:
        if error.errno is None:  # a framework's timeout
            raise
        return None


def _take(descriptor: int) -> bool:
    """Become a kept descriptor's only user, unless another thread was first or the program has closed it."""
    identity = _kept.pop(descriptor, None)
    return identity is not None and identity == _identity_behind(descriptor)


def _may_be_locked_soon(descriptor: int) -> bool:
    try:
        return os.fstat(descriptor).st_nlink > 0 and is_lockable(os.pread(descriptor, HEAD_BYTES, 0))
    except OSError as error:
        if error.errno is None:
            raise
        return False


def _close_inherited() -> None:
    """A forked child holds no lock yet, and would share each descriptor's position with its parent."""
    for descriptor in list(_kept):
        if _take(descriptor):
            with suppress(OSError):
                os.close(descriptor)


os.register_at_fork(after_in_child=_close_inherited)
