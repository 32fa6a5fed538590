"""Keeping a step's records in a local store while the real one fails, for `runfacts sync` to deliver.

Records reach the real store in the order in which they were written, or not at all: a manifest that is there
always has its listings and its index entries.
"""

import heapq
import os
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import TYPE_CHECKING

from runfacts.errors import StoreError
from runfacts.model.canonical import short_hash
from runfacts.model.text import printable, without_credentials
from runfacts.settings import LARGEST_LIMIT, Settings
from runfacts.store.layout import ATTEMPTS, LISTINGS
from runfacts.urls import is_url

if TYPE_CHECKING:
    from runfacts.store.backend import Backend

PAUSE_SECONDS = 30  # how long a store that failed is left alone
MOST_FAILURES = 3  # in one step; with the time that a request may take, this bounds the step's delay


def spool_of(store: str, settings: Settings) -> str:
    """The setting `spool`, or else a folder for this store alone under the user's state directory."""
    if settings.spool is not None:
        if is_url(settings.spool):
            raise StoreError("the setting spool must be a local directory")
        return settings.spool
    name = without_credentials(store)
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    label = re.sub(r"[^A-Za-z0-9]+", "-", name)[:60]
    return os.path.join(state, "runfacts", "spool", f"{label}-{short_hash(name, digits=8)}")


class SpoolingBackend:
    """A remote store as one step sees it. With no `spool`, a write fails while the store does."""

    def __init__(self, remote: "Backend", spool: "Backend | None", announce: Callable[[str], None]) -> None:
        self._remote = remote
        self._spool = spool
        self._announce = announce
        self._failures: list[str] = []
        self._resume_at = 0.0
        self._owed: list[str | Sequence[str]] = []  # a file's key, or the keys of markers
        self._announced = False
        self.reads_only_the_store = True  # until a file is read from the spool

    @property
    def holds_records(self) -> bool:
        """Tell whether anything that this step wrote is still only in the spool."""
        return bool(self._owed)

    def read(self, key: str, limit: int) -> bytes | None:
        with suppress(StoreError):  # a spool that cannot be used must not hide a store that can
            if self._spool is not None and (data := self._spool.read(key, limit)) is not None:
                self.reads_only_the_store = False
                return data
        with self._reaching():
            return self._remote.read(key, limit)

    def write(self, key: str, data: bytes, durable: bool = True) -> None:
        self._put(lambda backend: backend.write(key, data, durable), key)

    def mark(self, keys: Sequence[str]) -> None:
        if keys:
            self._put(lambda backend: backend.mark(keys), tuple(keys))

    def remove(self, keys: Sequence[str]) -> None:
        self._remote.remove(keys)

    def folders(self, prefix: str) -> list[str]:
        with self._reaching():
            return self._remote.folders(prefix)

    def keys(self, prefix: str) -> Iterator[str]:
        # A listing is looked for only to spare writing it, and one in the spool has yet to be delivered.
        is_listing = prefix.startswith(LISTINGS)
        spooled: list[str] = []
        if self._spool is not None and not is_listing:
            with suppress(StoreError):
                spooled = list(self._spool.keys(prefix))
        last = ""
        try:
            for last, _ in groupby(heapq.merge(self._remote_keys(prefix), spooled)):
                yield last
        except StoreError:
            # An attempt that began in the spool can go on there. Elsewhere, half an answer would mislead.
            if last or not (is_listing or (spooled and prefix.startswith(ATTEMPTS))):
                raise
            yield from spooled

    def _remote_keys(self, prefix: str) -> Iterator[str]:
        with self._reaching():
            yield from self._remote.keys(prefix)

    def _put(self, write: Callable[["Backend"], None], record: str | Sequence[str]) -> None:
        try:
            with self._reaching():
                if self._spool is not None:
                    self._deliver(self._spool)
                write(self._remote)
            return
        except StoreError:
            if self._spool is None:
                raise
        try:
            write(self._spool)
        except StoreError as error:
            raise StoreError(f"{self._failures[-1]}; and as its spool, {error}") from None
        self._owed.append(record)
        if not self._announced:
            self._announced = True
            self._announce(self._failures[-1])

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        """Raise StoreError while the store is left alone. Look-ups can be in here side by side."""
        if self._failures and (len(self._failures) >= MOST_FAILURES or time.monotonic() < self._resume_at):
            raise StoreError(self._failures[-1])
        try:
            yield
        except StoreError as error:
            if time.monotonic() >= self._resume_at:  # requests that fail together count once
                self._failures.append(str(error))
                self._resume_at = time.monotonic() + PAUSE_SECONDS
            raise

    def _deliver(self, spool: "Backend") -> None:
        """The copies stay, since another step's record in the spool may share a listing with them."""
        while self._owed:
            record = self._owed[0]
            if not isinstance(record, str):
                self._remote.mark(record)
            elif (data := spool.read(record, LARGEST_LIMIT)) is not None:  # else `sync` has taken it
                self._remote.write(record, data)
            del self._owed[0]


def spooling_notice(cause: str, spool: str, store: str) -> str:
    command = shlex.join(["runfacts", "sync", spool, without_credentials(store)])
    return printable(f"runfacts: {cause}. The record is kept in a spool; deliver it with: {command}")
