"""Files, directories and globs under a local root.

Paths go to the operating system as UTF-8 bytes, so that the locale changes nothing.
"""

import errno
import math
import os
import stat
import sys
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice, pairwise
from typing import BinaryIO, TypeVar

from runfacts.errors import is_interrupt
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.clocks import clock_skew
from runfacts.evidence.database_files import SIDE_FILES, is_database_file, pending_logs
from runfacts.evidence.drivers import Hashed, Stamp, pack_local_stamp
from runfacts.evidence.hashing import core_count, hash_descriptor, hash_mapped, in_threads
from runfacts.model.canonical import Hasher, Listing, hasher_type
from runfacts.model.listings import link_digest
from runfacts.model.manifest import Kind
from runfacts.model.paths import Filter, is_pattern, split_glob
from runfacts.model.text import is_unicode
from runfacts.settings import Limits
from runfacts.store import descriptors
from runfacts.store.descriptors import HEAD_BYTES, PAGE_BYTES

# Links are resolved and checked beforehand, and a FIFO swapped in meanwhile must not block us.
_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_SMALL_BYTES = 128 * 1024  # below this, threads cost more than they gain
_LARGE_BYTES = 16 * 1024 * 1024
_FILES_PER_FORK = 2_000  # fewer take less time than a fork does
_ENTRIES_AT_ONCE = 4096
_BYTES_PER_FORK = 32 * 1024 * 1024
_REASONS = {
    errno.ENOENT: "not-found",
    errno.ENOTDIR: "not-found",
    errno.ELOOP: "link-cycle",
    errno.EACCES: "permission-denied",
    errno.EPERM: "permission-denied",
    errno.ENAMETOOLONG: "name-too-long",
}


R = TypeVar("R")


def _stamp(info: os.stat_result) -> Stamp:
    return pack_local_stamp(
        info.st_ctime_ns, info.st_size, info.st_mtime, info.st_ino, info.st_nlink, info.st_mode
    )


def _unresolved(error: OSError, culprit: str | None = None) -> BaseException:
    if is_interrupt(error):
        return error
    return UnresolvedError(_REASONS.get(error.errno or 0, "unreadable"), culprit)


@contextmanager
def _as_reason(culprit: str | None = None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _unresolved(error, culprit) from None


def _can_fork(budget: Budget) -> bool:
    """Tell whether `in_forks` may be used. The libraries of macOS do not survive a fork."""
    return (
        budget.may_fork and sys.platform == "linux" and threading.current_thread() is threading.main_thread()
    )


def _decoded(names: list[bytes]) -> list[str]:
    return b"/".join(names).decode("utf-8", "surrogateescape").split("/") if names else []


def _inodes_open_besides(descriptor: int) -> set[int]:
    return {inode for other, (_, inode) in descriptors.open_files().items() if other != descriptor}


class LocalDriver:
    """Finds files below a local directory, and follows no link out of it."""

    def __init__(self, base: str, limits: Limits) -> None:
        self._base = os.path.join(os.path.realpath(os.fsencode(base)), b"")
        self.limits = limits

    def select(self, path: str, kind: Kind | None, exclude: Sequence[str], budget: Budget) -> "LocalFiles":
        written = self._base + path.encode()
        if kind == "glob" or (kind is None and is_pattern(path) and not os.path.lexists(written)):
            folder, pattern = split_glob(path)
            if not os.path.lexists(self._base + folder.encode()):
                raise UnresolvedError("no-match")
            real, _ = self.resolve(self._base + folder.encode())
            return LocalFiles(self, "glob", real, Filter.of(pattern, exclude), budget)
        real, mode = self.resolve(written)
        if stat.S_ISDIR(mode) and kind != "file":
            return LocalFiles(self, "directory", real, Filter.of("**", exclude), budget)
        if kind == "directory":
            raise UnresolvedError("not-a-directory")
        if not stat.S_ISREG(mode):
            raise UnresolvedError("not-a-file")
        return LocalFiles(self, "file", real, path.rpartition("/")[2], budget)

    def resolve(self, path: bytes, culprit: str | None = None) -> tuple[bytes, int]:
        """Follow links, and return the real path and its mode if it lies in the root."""
        with _as_reason(culprit):
            mode = os.stat(path).st_mode  # first, because the kernel bounds a chain of links
            real = os.path.realpath(path, strict=True)
        if not (real + b"/").startswith(self._base):
            raise UnresolvedError("outside-root", culprit)
        return real, mode


class LocalFiles:
    """One file, given by its name, or the files below a directory that a filter takes."""

    tick_ns = 0  # `file_clock` has allowed for it

    def __init__(
        self, source: LocalDriver, kind: Kind, real: bytes, wanted: Filter | str, budget: Budget
    ) -> None:
        self.kind = kind
        self._source = source
        self._filter = wanted if isinstance(wanted, Filter) else None
        self._folder = os.path.join(real, b"")
        self._listed: dict[bytes, int] = {}  # by directory, a hash of all the names in it
        self._links: dict[str, bytes] = {}  # where each link to one of the tree's own directories leads
        self.names, self._targets = (
            ([wanted], {wanted: real}) if isinstance(wanted, str) else self._walk(budget)
        )
        if kind == "glob" and not self.names:
            raise UnresolvedError("no-match")

    @property
    def skew_ns(self) -> int:
        return clock_skew(self._real(self.names[0]) if self.names else self._folder)

    def stamps(self) -> list[Stamp]:
        with _as_reason(), self._opened_folder() as folder:
            return [_stamp(os.lstat(path, dir_fd=folder)) for path in self._paths()]

    def only(self, names: list[str]) -> "LocalFiles":
        some = self._with_names(names)
        some._targets, some._filter = {name: self._real(name) for name in names}, None
        return some

    def open(self, name: str) -> BinaryIO:
        with _as_reason(self._culprit(name)):
            return descriptors.open_file(self._real(name), _OPEN_FLAGS)

    def hash(self, algorithms: Sequence[str], budget: Budget) -> Hashed:
        listings: dict[str, Listing] = {algorithm: [] for algorithm in algorithms}
        stamps: list[Stamp] = []
        large: list[int] = []
        databases: list[str] = []
        makers = {algorithm: hasher_type(algorithm) for algorithm in algorithms}  # a fork must not import
        for part in self._in_parts(lambda files, budget: files._hash_small(makers, budget), budget):
            some_listings, some_stamps, some_large, some_databases = part
            for listing, rows in zip(listings.values(), some_listings, strict=True):
                listing.extend(rows)
            large += (len(stamps) + index for index in some_large)
            stamps += some_stamps
            databases += some_databases
        self._check_logs(databases)
        files = [listings[algorithms[0]][index][:2] for index in large]
        found = self._hash_in_forks(files, algorithms, budget) or self._hash_in_threads(
            files, algorithms, budget
        )
        for index, (name, size) in zip(large, files, strict=True):
            for digest, listing in zip(found[name], listings.values(), strict=True):
                listing[index] = (name, size, digest)
        descriptors.close_unneeded()
        self._check_logs(databases)
        self._check_unchanged(stamps, budget)
        return Hashed(listings, stamps)

    def _in_parts(self, work: Callable[["LocalFiles", Budget], R], budget: Budget) -> list[R]:
        """Work on the files in order: in a few forks if they are many, or else all at once."""
        count = min(len(self.names) // _FILES_PER_FORK, core_count()) if _can_fork(budget) else 1
        if count > 1:
            from runfacts.evidence.forks import in_forks

            ends = pairwise(len(self.names) * number // count for number in range(count + 1))
            parts = [self._with_names(self.names[start:end]) for start, end in ends]
            if results := in_forks(work, parts, budget):
                return results
        return [work(self, budget)]

    def _with_names(self, names: list[str]) -> "LocalFiles":
        from copy import copy

        some = copy(self)
        some.names = names
        return some

    def _real(self, name: str) -> bytes:
        return self._targets.get(name) or self._folder + name.encode()

    def _paths(self) -> Iterator[bytes]:
        """Each file's path: from the open folder, which spares the kernel a walk, or a link's real one."""
        if not self._targets:
            return map(str.encode, self.names)
        return (self._targets.get(name) or name.encode() for name in self.names)

    @contextmanager
    def _opened_folder(self) -> Iterator[int | None]:
        folder = None if self._filter is None else os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield folder
        finally:
            if folder is not None:
                os.close(folder)

    def _culprit(self, name: str) -> str | None:
        return None if self.kind == "file" else name

    def _hash_small(
        self, makers: Mapping[str, Callable[[bytes], Hasher]], budget: Budget
    ) -> tuple[list[Listing], list[Stamp], list[int], list[str]]:
        """Stamp every file and hash the small ones. Return rows, stamps, the others' indices and databases.

        With many small files this loop is most of the time, so it calls as little as it can: a file that is
        no database, and that the process does not have open, is opened and closed directly.
        """
        listings: dict[str, Listing] = {algorithm: [] for algorithm in makers}
        hashers = [(makers[algorithm], listing.append) for algorithm, listing in listings.items()]
        stamps: list[Stamp] = []
        large: list[int] = []
        databases: list[str] = []
        name, limit = None, self._source.limits.max_file_bytes
        acquire = descriptors.acquire if descriptors.any_kept() else os.open
        usual_descriptor, held, links = None, set[int](), self._links
        try:
            with self._opened_folder() as folder:
                for name, path in zip(self.names, self._paths(), strict=True):
                    if name in links:  # no file has a size of 0 with such a digest
                        stamps.append(_stamp(os.lstat(path, dir_fd=folder)))
                        for algorithm, listing in listings.items():
                            listing.append((name, 0, link_digest(links[name], algorithm)))
                        continue
                    descriptor = acquire(path, _OPEN_FLAGS, dir_fd=folder)
                    release: Callable[[int], None] = descriptors.release
                    try:
                        if descriptor != usual_descriptor:  # at first, and when a thread has opened a file
                            usual_descriptor, held = descriptor, _inodes_open_besides(descriptor)
                        info = os.fstat(descriptor)
                        size = info.st_size
                        if size > limit or not stat.S_ISREG(info.st_mode):
                            raise UnresolvedError(
                                "too-large" if size > limit else "not-a-file", self._culprit(name)
                            )
                        data = os.read(descriptor, size + 1) if size < _SMALL_BYTES else b""
                        if size % PAGE_BYTES or not descriptors.is_lockable(
                            head := data or os.pread(descriptor, HEAD_BYTES, 0)
                        ):
                            if info.st_ino not in held:
                                release = os.close
                        elif descriptors.is_database(head):
                            databases.append(name)
                    finally:
                        release(descriptor)
                    if len(data) != size:
                        large.append(len(stamps))
                    stamps.append(_stamp(info))
                    for hasher, add_row in hashers:
                        add_row((name, size, hasher(data).hexdigest()))
                    budget.spend(len(data))
        except OSError as error:
            raise _unresolved(error, name and self._culprit(name)) from None
        return list(listings.values()), stamps, large, databases

    def _check_logs(self, databases: list[str]) -> None:
        for name in databases:
            with _as_reason(self._culprit(name)):
                if pending_logs(self._real(name)):
                    raise UnresolvedError("database-log-pending", self._culprit(name))

    def _hash_in_threads(
        self, files: list[tuple[str, int]], algorithms: Sequence[str], budget: Budget
    ) -> dict[str, list[str]]:
        """Return the digests of large files, given by name and size."""
        cores = core_count() if files else 1

        def work(file: tuple[str, int]) -> tuple[str, list[str]]:
            return file[0], self._hash_large(*file, algorithms, budget, math.ceil(cores / len(files)))

        return dict(in_threads(work, files, budget, cores))

    def _hash_in_forks(
        self, files: list[tuple[str, int]], algorithms: Sequence[str], budget: Budget
    ) -> dict[str, list[str]] | None:
        """As `_hash_in_threads`, but sooner. Return None if forks are not allowed, not worth it, or fail."""
        if not _can_fork(budget) or sum(size for _, size in files) < _BYTES_PER_FORK:
            return None
        from runfacts.evidence.forks import in_forks

        cores = core_count()

        def work(share: list[tuple[str, int]], budget: Budget) -> list[tuple[str, list[str]]]:
            return [
                (file[0], self._hash_large(*file, algorithms, budget, cores, hash_mapped)) for file in share
            ]

        count, by_size = min(cores, len(files)), sorted(files, key=lambda file: file[1])
        results = in_forks(work, [by_size[number::count] for number in range(count)], budget)
        return dict(chain(*results)) if results else None

    def _hash_large(
        self,
        name: str,
        size: int,
        algorithms: Sequence[str],
        budget: Budget,
        cores: int,
        hash_very_large: Callable[..., list[str] | None] = hash_descriptor,
    ) -> list[str]:
        try:
            with descriptors.opened(self._real(name), _OPEN_FLAGS) as descriptor:
                if size > _LARGE_BYTES:
                    digests = hash_very_large(descriptor, size, algorithms, budget, cores=cores)
                else:
                    digests = hash_descriptor(descriptor, size, algorithms, budget, cores=1)
        except OSError as error:
            raise _unresolved(error, self._culprit(name)) from None
        if digests is None:
            raise UnresolvedError("changed-while-read", self._culprit(name))
        return digests

    def _check_unchanged(self, stamps: list[Stamp], budget: Budget) -> None:
        """Look again after the last file, so that the digest is of one moment of the whole tree."""
        try:
            now = b"".join(self._in_parts(lambda files, _: b"".join(files.stamps()), budget))
        except UnresolvedError:
            raise UnresolvedError("changed-while-read") from None
        if now != b"".join(stamps):
            moved = next(at for at, stamp in enumerate(stamps) if not now.startswith(stamp, at * len(stamp)))
            raise UnresolvedError("changed-while-read", self._culprit(self.names[moved]))
        if self._filter is None:
            return
        with _as_reason():  # listing is far quicker than walking, which can tell what was excluded
            same = not self._targets and all(
                os.path.isdir(folder) and hash(tuple(os.listdir(folder))) == listed
                for folder, listed in self._listed.items()
            )
        if not same and self._walk(budget) != (self.names, self._targets):
            raise UnresolvedError("changed-while-read")

    def _walk(self, budget: Budget) -> tuple[list[str], dict[str, bytes]]:
        """Return the names that belong, and the real paths of those that are links."""
        names: list[str] = []
        odd: list[tuple[str, bool]] = []
        pending = [("", self._filter)] if self._filter else []
        limit = self._source.limits.max_tree_files
        while pending:
            prefix, wanted = pending.pop()
            takes = wanted.file_test()
            budget.spend()
            folder = self._folder + prefix.encode(errors="surrogateescape")
            listed: list[bytes] = []
            with _as_reason(prefix[:-1] or None), os.scandir(folder) as entries:
                while batch := list(islice(entries, _ENTRIES_AT_ONCE)):
                    listed += [entry.name for entry in batch]
                    files = [entry.name for entry in batch if entry.is_file(follow_symlinks=False)]
                    names += [prefix + name for name in filter(takes, _decoded(files))]
                    for entry in batch if len(files) < len(batch) else ():
                        if entry.is_file(follow_symlinks=False):
                            continue
                        [name] = _decoded([entry.name])
                        if entry.is_dir(follow_symlinks=False):
                            if inner := wanted.enter(name):
                                pending.append((f"{prefix}{name}/", inner))
                        elif takes(name) or (wanted.enter(name) and os.path.isdir(entry.path)):
                            names.append(prefix + name)
                            odd.append((prefix + name, entry.is_symlink()))
                    if len(names) > limit:
                        raise UnresolvedError("too-many-files")
            self._listed[folder] = hash(tuple(listed))
        names.sort()  # the order of code points is the order of UTF-8 bytes
        if not is_unicode(text := "\0".join((*names, ""))):
            raise UnresolvedError("name-not-utf8", next(name for name in names if not is_unicode(name)))
        targets = {name: real for name, is_link in sorted(odd) if (real := self._link_target(name, is_link))}
        ends = tuple(ending for ending in SIDE_FILES if f"{ending}\0" in text)
        if passing := ends and {
            name for name in names if name.endswith(ends) and self._is_side_file(name, names)
        }:
            names = [name for name in names if name in targets or name in self._links or name not in passing]
        return names, targets

    def _is_side_file(self, name: str, names: list[str]) -> bool:
        """Tell whether this comes and goes with the connections to a database that is among the files.

        Such a file is no data, unless it is a pending log, and then the database has no digest.
        """
        database = name.removesuffix(next(filter(name.endswith, SIDE_FILES)))
        path = self._folder + database.encode()
        if names[bisect_left(names, database)] != database or os.path.islink(path):
            return False
        with _as_reason(database):
            return is_database_file(path)

    def _link_target(self, name: str, is_link: bool) -> bytes | None:
        """Return the file that a link leads to. One to a directory that was walked stays a link."""
        real, mode = self._source.resolve(self._folder + name.encode(), name)
        if is_link and os.path.join(real, b"") in self._listed:
            self._links[name] = os.path.relpath(real, self._folder)
            return None
        if not is_link or not stat.S_ISREG(mode):
            raise UnresolvedError("link-to-directory" if stat.S_ISDIR(mode) else "not-a-file", name)
        return real
