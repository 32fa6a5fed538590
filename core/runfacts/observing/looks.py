"""Stamping and hashing single files and objects, quickly enough to do so for every one that is opened."""

import os
import stat
import time
from typing import BinaryIO, NamedTuple

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.clocks import file_clock
from runfacts.evidence.datasets import Dataset, Place, declare
from runfacts.evidence.drivers import Stamp, pack_local_stamp
from runfacts.evidence.hashing import core_count, hash_descriptor
from runfacts.evidence.observe import Observer
from runfacts.model.manifest import Entry
from runfacts.store import descriptors
from runfacts.urls import is_url, scheme_of

TIME_LIMIT = "observe-time-limit"
DATABASE = "database"  # not a reason that is recorded: such a file is handed to the watcher of SQL
_LARGE_BYTES = 16 * 2**20


class Look(NamedTuple):
    """A file at one moment: its digests, in the order of the algorithms' names, or why there are none."""

    stamp: Stamp | None
    size: int = 0
    digests: tuple[str, ...] = ()
    reason: str | None = None
    reused: bool = False


def stamp_of(info: os.stat_result) -> Stamp:
    return pack_local_stamp(
        info.st_ctime_ns, info.st_size, info.st_mtime, info.st_ino, info.st_nlink, info.st_mode
    )


def try_stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (OSError, ValueError) as error:
        if isinstance(error, OSError) and error.errno is None:  # a framework's timeout
            raise
        return None


def settled(info: os.stat_result) -> Stamp:
    """Return a stamp that any later write changes, by waiting out the file clock's tick."""
    while 0 <= info.st_ctime_ns - file_clock() < 10**8:
        time.sleep(0.001)
    return stamp_of(info)


def _files_below(folder: str) -> list[str]:
    return [f"{parent}/{name}" for parent, _, names in os.walk(folder) for name in names]


class RealPaths:
    """Resolves links, and remembers what it found of each folder."""

    def __init__(self) -> None:
        self._folders: dict[str, str] = {}

    def __call__(self, location: str, *, follow: bool = True) -> str:
        """Return the one spelling of a path or a URL. Unless `follow`, its last name stays as it is."""
        if is_url(location):
            scheme = "s3" if scheme_of(location) == "s3a" else scheme_of(location)
            return f"{scheme}://{location.partition('://')[2].rstrip('/')}"
        folder, _, name = location.rstrip("/").rpartition("/")
        if name in ("", ".", "..") or (follow and os.path.islink(location)):
            return os.path.realpath(location)
        if (real := self._folders.get(folder)) is None:
            real = self._folders[folder] = os.path.realpath(folder or "/").rstrip("/")
        return f"{real}/{name}"

    def forget(self) -> None:
        self._folders.clear()


class Looker:
    """Looks at locations, which are real paths and URLs, within the budget for observing."""

    def __init__(self, observer: Observer, budget: Budget) -> None:
        self.observer = Observer(observer.settings, budget)
        self.observer.roots, self.observer.digest_cache = observer.roots, observer.digest_cache
        self.algorithms = sorted(set(observer.settings.algorithm))

    def entry(self, location: str) -> Entry:
        return declare(Dataset(id=location, place=Place(path=location), observed=True), self.observer.roots)

    def stamp(self, location: str) -> Stamp | None:
        """Return the stamp of a regular file or an object, if it is there."""
        if is_url(location):
            found = self.observer.try_stat(self.entry(location))
            return found[1][0] if found and found[0].kind == "file" else None
        info = try_stat(location)
        return stamp_of(info) if info and stat.S_ISREG(info.st_mode) else None

    def stamps_below(self, location: str) -> dict[str, Stamp] | None:
        """Return the files in a folder or a prefix, each with a settled stamp. None if it is neither."""
        if is_url(location):
            found = self.observer.try_stat(self.entry(location))
            if found is None or found[0].kind == "file":
                return None
            return dict(zip((f"{location}/{name}" for name in found[0].names), found[1], strict=True))
        if not os.path.isdir(location):
            return None
        infos = ((file, try_stat(file)) for file in _files_below(location))
        return {file: settled(info) for file, info in infos if info and stat.S_ISREG(info.st_mode)}

    def open(self, location: str) -> BinaryIO:
        if not is_url(location):
            return descriptors.open_file(location)
        files, _ = self.observer.stat(self.entry(location))
        return files.open(files.names[0])

    def hash(self, path: str, stamp: Stamp, *, is_output: bool = False) -> Look:
        """Hash a local file that has this stamp."""
        budget = self.observer.budget
        try:
            with budget.running():
                budget.spend()
                return self._hash(path, stamp, budget, is_output)
        except UnresolvedError as error:
            return Look(stamp, reason=TIME_LIMIT if error.reason == "time-limit" else error.reason)
        except OSError as error:
            if error.errno is None:
                raise
            return Look(
                stamp, reason="permission-denied" if isinstance(error, PermissionError) else "unreadable"
            )

    def _hash(self, path: str, stamp: Stamp, budget: Budget, is_output: bool) -> Look:
        with descriptors.opened(path) as descriptor:
            size = os.fstat(descriptor).st_size
            if descriptors.is_lockable(os.pread(descriptor, descriptors.HEAD_BYTES, 0)):
                raise UnresolvedError(DATABASE)
            if size > self.observer.settings.max_file_bytes:
                raise UnresolvedError("too-large")

            def read() -> list[str]:
                cores = core_count() if size > _LARGE_BYTES else 1
                digests = hash_descriptor(descriptor, size, self.algorithms, budget, cores=cores)
                if digests is None or stamp_of(os.fstat(descriptor)) != stamp:
                    raise UnresolvedError("changed-while-read")
                return digests

            if is_output or (cache := self.observer.digest_cache) is None:
                return Look(stamp, size, tuple(read()))
            digests, reused = cache.hash_file(path, stamp, size, self.algorithms, read)
        return Look(stamp, size, tuple(digests), reused=reused)

    def fetch(self, url: str, *, is_output: bool = False) -> Look:
        """Hash an object."""
        seen = self.observer.observe(self.entry(url), is_output=is_output)
        if reason := seen.entry.unresolved or (None if seen.entry.kind == "file" else "not-a-file"):
            return Look(None, reason=TIME_LIMIT if reason == "time-limit" else reason)
        digests = tuple(digest for _, digest in sorted(seen.entry.digests.items()))
        return Look(seen.stamps[0], seen.entry.bytes or 0, digests, reused=seen.entry.reused)
