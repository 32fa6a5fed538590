"""What a store needs from the place that holds it, and that place as a local directory."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from runfacts.errors import StoreError, cause_of, is_interrupt
from runfacts.settings import Settings
from runfacts.store.files import read_bounded, write_atomically
from runfacts.urls import TEMPORARY_PREFIX, is_url

# How long one request to a remote store may take.
STEP_PATIENCE_SECONDS = 10.0
COMMAND_PATIENCE_SECONDS = 120.0

_NO_RENAME = "its file system lacks an operation such as renaming; for a mounted bucket, give its s3:// URL"


class Backend(Protocol):
    """Write-once files under keys that are separated by "/". Every method raises StoreError."""

    def read(self, key: str, limit: int) -> bytes | None:
        """Return a file, or None if there is none. One over `limit` raises DocumentError."""

    def write(self, key: str, data: bytes, durable: bool = True) -> None:
        """Write a file atomically. One of that size may be left as it is. `durable`: through a power cut."""

    def mark(self, keys: Sequence[str]) -> None:
        """Create empty files."""

    def keys(self, prefix: str) -> Iterator[str]:
        """Yield the keys that start with `prefix`, sorted, reading no further than the caller does."""

    def remove(self, keys: Sequence[str]) -> None:
        """Delete files. Only for the index, and to replace a damaged record."""


def open_backend(
    location: str, settings: Settings, *, recording: bool = False, warn: Callable[[str], object] | None = None
) -> Backend:
    """`recording` is set inside a pipeline's step, which an unreachable store must not hold up.

    `warn` is told, once, if the step's records go to the spool.
    """
    if not is_url(location):
        # Path("s3://lake/store") has lost a slash, and would put the records in a directory, unseen.
        before, cut, _ = f"{location}/".partition(":/")
        if cut and not os.path.isdir(f"{before}:"):
            raise StoreError(
                f"the store is neither a directory nor a URL: write {os.path.basename(before)}://NAME"
            )
        return LocalBackend(location)
    import logging

    from runfacts.store.remote_backend import ObjectBackend
    from runfacts.store.spool import SpoolingBackend, spool_of, spooling_notice

    if not recording:
        return ObjectBackend(location, COMMAND_PATIENCE_SECONDS)
    spool = spool_of(location, settings)

    def announce(cause: str) -> None:
        (warn or logging.getLogger("runfacts").warning)(spooling_notice(cause, spool, location))

    # A worker's disk can vanish with the worker, so a spool is not what `strict` asks for.
    local = None if settings.strict else LocalBackend(spool)
    return SpoolingBackend(ObjectBackend(location, STEP_PATIENCE_SECONDS), local, announce)


class LocalBackend:
    """A store in a directory."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, key: str, limit: int) -> bytes | None:
        with self._failing_to("read"):
            try:
                return read_bounded(f"{self._folder}/{key}", limit, ours=True)
            except FileNotFoundError:
                return None

    def write(self, key: str, data: bytes, durable: bool = True) -> None:
        path = f"{self._folder}/{key}"
        with self._failing_to("written"):
            # A file of another size was cut off or damaged, and is mended by writing it again.
            if not (os.path.isfile(path) and os.path.getsize(path) == len(data)):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                write_atomically(path, data, sync=durable)

    def mark(self, keys: Sequence[str]) -> None:
        with self._failing_to("written"):
            for key in keys:
                path = f"{self._folder}/{key}"
                try:
                    _touch(path)
                except FileNotFoundError:
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    _touch(path)

    def keys(self, prefix: str) -> Iterator[str]:
        folder, separator, start = prefix.rpartition("/")
        with self._failing_to("read"):
            try:
                with os.scandir(f"{self._folder}/{folder}") as entries:
                    names = [
                        entry.name + "/" if entry.is_dir(follow_symlinks=False) else entry.name
                        for entry in entries
                        if entry.name.startswith(start) and not entry.name.startswith(TEMPORARY_PREFIX)
                    ]
            except FileNotFoundError:
                return
        for name in sorted(names):
            if name.endswith("/"):
                yield from self.keys(folder + separator + name)
            else:
                yield folder + separator + name

    def remove(self, keys: Sequence[str]) -> None:
        with self._failing_to("written"):
            for key in keys:
                if os.path.lexists(path := f"{self._folder}/{key}"):
                    os.unlink(path)

    @contextmanager
    def _failing_to(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_interrupt(error):
                raise
            cause = _NO_RENAME if error.errno in (errno.ENOSYS, errno.ENOTSUP) else cause_of(error)
            raise StoreError(f"the store {self._folder} cannot be {action}", cause) from None


def _touch(path: str) -> None:
    os.close(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
