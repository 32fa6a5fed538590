"""The setting `reuse_digests`: sparing a recorder the files whose stamps are as when it last read them.

This is the one place where a stamp stands for content, so an entry that rests on it says so.
"""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from runfacts.errors import is_interrupt
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.clocks import clock_skew
from runfacts.evidence.drivers import FileSet, Hashed, Stamp, changed_at
from runfacts.model.canonical import Listing, short_hash
from runfacts.model.documents import DocumentError
from runfacts.settings import LARGEST_LIMIT
from runfacts.store.descriptors import HEAD_BYTES, PAGE_BYTES, is_lockable
from runfacts.store.files import read_bounded, write_atomically

_SETTLED_NS = 2 * 10**9  # the coarsest tick of a file system's clock: a second write within it would not show
_UNUSED_SECONDS = 30 * 86_400
_SAVES_PER_SWEEP = 32

# By a file's name: its stamp, its size, and its digest by each algorithm.
_Known = dict[str, tuple[Stamp, int, list[str]]]


class DigestCache:
    """The digests of the files that this user's steps have read, in one file for each place."""

    def __init__(self, began_ns: int) -> None:
        """What was written since `began_ns` may be the step's own work, and is always read."""
        self._began_ns = began_ns
        self._folder = os.path.join(
            os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "runfacts", "digests"
        )

    def hash(
        self,
        place: tuple[str | None, ...],
        files: FileSet,
        algorithms: Sequence[str],
        budget: Budget,
        select_again: Callable[[], FileSet],
    ) -> tuple[Hashed, bool]:
        """As `files.hash`. Also tell whether any file was spared."""
        path, now = self._path(*place, *algorithms), time.time_ns()
        known, stamps = _load(path), files.stamps()
        spared = {
            name: known[name]
            for name, stamp in zip(files.names, stamps, strict=True)
            if name in known and known[name][0] == stamp and changed_at(stamp) < self._began_ns
        }
        unread = [name for name in files.names if name not in spared]
        read = _rows(unread, (files.only(unread) if spared else files).hash(algorithms, budget))
        rows = spared | read
        if spared and files.kind != "file":  # the digest must be of one moment of the whole tree
            again = select_again()
            if again.names != files.names or again.stamps() != [rows[name][0] for name in files.names]:
                raise UnresolvedError("changed-while-read")

        settled = now - _SETTLED_NS - files.skew_ns
        fresh = {
            name: row
            for name, row in read.items()
            if changed_at(row[0]) <= settled and not _is_database(files, name, row[1])
        }
        if fresh:
            _save(path, spared | fresh)
        listings: dict[str, Listing] = {
            algorithm: [(name, rows[name][1], rows[name][2][number]) for name in files.names]
            for number, algorithm in enumerate(algorithms)
        }
        return Hashed(listings, [rows[name][0] for name in files.names]), bool(spared)

    def hash_file(
        self, file: str, stamp: Stamp, size: int, algorithms: Sequence[str], read: Callable[[], list[str]]
    ) -> tuple[list[str], bool]:
        """The same for one local file that is no database. `read` returns its digests."""
        path, now = self._path(os.fsencode(file).hex(), *algorithms), time.time_ns()
        if (row := _load(path).get("")) and row[0] == stamp and changed_at(stamp) < self._began_ns:
            return row[2], True
        digests = read()
        if changed_at(stamp) <= now - _SETTLED_NS - clock_skew(os.fsencode(file)):
            _save(path, {"": (stamp, size, digests)})
        return digests, False

    def _path(self, *key: str | None) -> str:
        name = short_hash(*key)
        return os.path.join(self._folder, name[:2], name)


def _rows(names: list[str], hashed: Hashed) -> _Known:
    each = zip(names, hashed.stamps, *hashed.listings.values(), strict=True)
    return {name: (stamp, rows[0][1], [row[2] for row in rows]) for name, stamp, *rows in each}


def _is_database(files: FileSet, name: str, size: int) -> bool:
    """Its latest rows can lie in a log beside it, or be written through a memory map."""
    if size % PAGE_BYTES or not size:
        return False
    with files.open(name) as file:
        return is_lockable(file.read(HEAD_BYTES))


def _load(path: str) -> _Known:
    with _at_best():
        known = msgspec.msgpack.decode(read_bounded(path, LARGEST_LIMIT, ours=True), type=_Known)
        os.utime(path)
        return known
    return {}


def _save(path: str, known: _Known) -> None:
    folder = os.path.dirname(path)
    with _at_best():
        os.makedirs(os.path.dirname(folder), mode=0o700, exist_ok=True)
        os.makedirs(folder, exist_ok=True)
        write_atomically(path, msgspec.msgpack.encode(known), sync=False)
        for entry in (
            list(os.scandir(folder)) if random.SystemRandom().randrange(_SAVES_PER_SWEEP) == 0 else ()
        ):
            if entry.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                os.unlink(entry.path)


@contextmanager
def _at_best() -> Iterator[None]:
    """A cache that is absent, damaged or read-only costs only time."""
    try:
        yield
    except (OSError, DocumentError, msgspec.DecodeError, UnicodeDecodeError) as error:
        if is_interrupt(error):
            raise
