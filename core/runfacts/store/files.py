"""Reading and writing whole local files, without hanging and without leaving half of one."""

import contextlib
import errno
import fcntl
import os
import stat
import sys

from runfacts.errors import cause_of, is_interrupt
from runfacts.model.documents import DocumentError
from runfacts.model.text import without_credentials
from runfacts.store.descriptors import open_file
from runfacts.urls import TEMPORARY_PREFIX


def read_bounded(path: str, limit: int, *, ours: bool = False) -> bytes:
    """Read a regular file of at most `limit` bytes. Raises OSError, or DocumentError for any other file.

    `ours` says that it is a store's own file, on which the process can hold no lock.
    """
    info = os.stat(path)  # before opening, since opening a FIFO or a device can block or act
    if not stat.S_ISREG(info.st_mode):
        raise DocumentError("unreadable", "is not a regular file")
    if info.st_size > limit:
        raise too_large(limit)
    with open(path, "rb") if ours else open_file(path) as file:
        return file.read(info.st_size)


def too_large(limit: int) -> DocumentError:
    return DocumentError("unreadable", f"is larger than {limit:,} bytes (--max-document-bytes)")


def read_document(path: str, limit: int) -> bytes:
    """Read a file that a user named, or raise DocumentError."""
    try:
        return read_bounded(path, limit)
    except (OSError, ValueError) as error:
        if is_interrupt(error):
            raise
        message = f"cannot be read from {without_credentials(path)}: {cause_of(error)}"
        raise DocumentError("unreadable", message) from None


def write_atomically(path: str, data: bytes, *, sync: bool = True) -> None:
    """Replace a file in one step. With `sync`, it has reached the disk when this returns."""
    folder = os.path.dirname(path) or os.curdir
    temporary = os.path.join(folder, TEMPORARY_PREFIX + os.urandom(8).hex())
    try:
        with open(temporary, "xb") as file:
            file.write(data)
            file.flush()
            if sync:
                _sync(file.fileno())
        os.replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    if sync:
        _sync_folder(folder)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # whose fsync leaves the data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:  # a network file system has only fsync
            if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY):
                raise
    os.fsync(descriptor)


def _sync_folder(folder: str) -> None:
    # Some network and container file systems cannot sync a directory. The file is in place all the same.
    with contextlib.suppress(PermissionError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):
                raise
        finally:
            os.close(descriptor)
