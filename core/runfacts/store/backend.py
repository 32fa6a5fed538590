"""What a store needs from the place that holds it."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Protocol, TypeVar

from runfacts.errors import StoreError
from runfacts.settings import Settings
from runfacts.store.local_backend import LocalBackend
from runfacts.urls import is_url

# How long one request to a remote store may take.
STEP_PATIENCE_SECONDS = 10.0
COMMAND_PATIENCE_SECONDS = 120.0

_THREADS = 16
_BATCH = 1000
T = TypeVar("T")
R = TypeVar("R")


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

    def folders(self, prefix: str) -> list[str]:
        """Return the folders right inside a folder. Each name, like `prefix`, is whole and ends in "/"."""

    def remove(self, keys: Sequence[str]) -> None:
        """Delete files: to prune, to mend the index, and to replace a damaged record."""


def side_by_side(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Work through items in order, several at a time. An interrupt does not wait for those in progress."""
    from runfacts.objectstore.bucket import in_background, running_ahead

    with running_ahead((in_background(partial(work, item)) for item in items), _THREADS) as in_order:
        for started in in_order:
            yield started.result()


def batches(keys: Iterable[str]) -> Iterator[list[str]]:
    """Cut many keys into lists for `mark` or `remove`."""
    remaining = iter(keys)
    return iter(lambda: list(islice(remaining, _BATCH)), [])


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
