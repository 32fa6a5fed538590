"""Objects, prefixes and globs under a URL root. A prefix has the digest that a download of it would have.

Every byte is fetched and hashed. An ETag only ever shows that an object was replaced.
"""

import io
import struct
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from blake3 import blake3

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers import Hashed, Stamp
from runfacts.evidence.drivers.prefixes import PAGE_SIZE, await_listing, list_tree
from runfacts.evidence.drivers.ranges import RangeFile
from runfacts.model.canonical import Listing, new_hasher
from runfacts.model.manifest import Kind
from runfacts.model.paths import Filter, is_pattern, normal, split_glob
from runfacts.objectstore.bucket import Bucket, Info, Part, RemoteError, result, running_ahead
from runfacts.settings import Limits

PART_BYTES = 8 * 2**20
_BYTES_IN_FLIGHT = 48 * 2**20
_MOST_SILENCES = 3  # in a row; then a step with many entries stops waiting for the server on each of them
_PAUSE_SECONDS = 30
_GONE = ("not-found", "no-bucket", "other-size")

_Files = dict[str, Info]


class ObjectDriver:
    """Finds objects below a URL, and stops asking a server that does not answer."""

    def __init__(self, bucket: Bucket, limits: Limits) -> None:
        self._bucket = bucket
        self._limits = limits
        self._silences = 0
        self._resume_at = 0.0

    def select(self, path: str, kind: Kind | None, exclude: Sequence[str], budget: Budget) -> "ObjectFiles":
        if self._silences >= _MOST_SILENCES and time.monotonic() < self._resume_at:
            raise UnresolvedError("unreachable")
        silences, self._silences = self._silences, 0
        try:
            return self._select(normal(path), kind, exclude, budget)
        except RemoteError as error:
            if error.failure in ("unreachable", "throttled"):
                self._silences, self._resume_at = silences + 1, time.monotonic() + _PAUSE_SECONDS
            raise UnresolvedError("not-found" if error.failure in _GONE else error.failure) from None

    def _select(self, path: str, kind: Kind | None, exclude: Sequence[str], budget: Budget) -> "ObjectFiles":
        def selection(found_kind: Kind, look: Callable[[], _Files | None]) -> ObjectFiles | None:
            files = look()
            return (
                None
                if files is None
                else ObjectFiles(self._bucket, self._limits, budget, found_kind, files, look)
            )

        def tree(folder: str, pattern: str) -> Callable[[], _Files | None]:
            wanted, limit = Filter.of(pattern, exclude), self._limits.max_tree_files
            return lambda: list_tree(self._bucket, _prefix(folder), pattern, wanted, limit, budget)

        refusal = None
        if kind not in ("glob", "directory"):
            try:
                if found := selection("file", lambda: self._single(path, budget)):
                    return found
            except RemoteError as error:
                if error.failure != "permission-denied" or kind == "file":
                    raise
                refusal = error  # a policy may allow what is below a prefix, and not the bare name
        if kind == "file":
            raise UnresolvedError("not-a-file" if self._is_prefix(path, budget) else "not-found")
        if kind != "glob" and (found := selection("directory", tree(path, "**"))):
            return found
        if kind == "glob" or (kind is None and is_pattern(path)):
            if (found := selection("glob", tree(*split_glob(path)))) and found.names:
                return found
            raise UnresolvedError("no-match")
        is_file = kind == "directory" and self._single(path, budget) is not None
        raise refusal or UnresolvedError("not-a-directory" if is_file else "not-found")

    def _single(self, path: str, budget: Budget) -> _Files | None:
        try:
            info = await_listing(self._bucket.head("" if path == "." else path), budget)
        except RemoteError as error:
            if error.failure == "not-found":
                return None
            raise
        if not info.regular:
            raise UnresolvedError("not-a-file")
        is_marker = not info.size and self._is_prefix(path, budget)
        return None if is_marker else {path.rpartition("/")[2]: info}

    def _is_prefix(self, path: str, budget: Budget) -> bool:
        try:
            page = await_listing(self._bucket.page(_prefix(path), 1), budget)
            while page.token is not None and not (page.objects or page.folders):
                budget.spend()
                page = await_listing(self._bucket.page(_prefix(path), PAGE_SIZE, page.token), budget)
        except RemoteError as error:
            if error.failure == "permission-denied":  # reading one object needs no right to list
                return False
            raise
        return bool(page.objects or page.folders)


class _Span(NamedTuple):
    """Some bytes of an object, and what they must turn out to be."""

    of: Info
    start: int
    length: int
    culprit: str | None

    def request(self, bucket: Bucket) -> Future[Part]:
        if self.of.transcoded:
            raise UnresolvedError("content-encoded", self.culprit)
        return bucket.get(self.of.key, self.length, None if self.length == self.of.size else self.start)

    def receive(self, request: Future[Part], budget: Budget) -> bytes:
        with _as_reason(self.culprit):
            part = result(request, budget.spend)
        if len(part.data) != self.length or part.tag not in (None, self.of.tag):
            raise UnresolvedError("changed-while-read", self.culprit)
        return part.data


class ObjectFiles:
    """Objects as they were listed. `look` lists them again."""

    tick_ns = 1_020_000_000  # whole seconds, from a clock that may tick as a kernel's does
    skew_ns = 0

    def __init__(
        self,
        bucket: Bucket,
        limits: Limits,
        budget: Budget,
        kind: Kind,
        files: _Files,
        look: Callable[[], _Files | None],
    ) -> None:
        self.kind = kind
        self.names = list(files)
        self._bucket = bucket
        self._limits = limits
        self._budget = budget
        self._files = files
        self._look = look
        self._just_listed = True

    def stamps(self) -> list[Stamp]:
        if self._just_listed:
            self._just_listed = False
            return [_stamp(info) for info in self._files.values()]
        now = self._look_again()
        if not self._files.keys() <= now.keys():
            raise UnresolvedError("not-found")
        return [_stamp(now[name]) for name in self.names]

    def only(self, names: list[str]) -> "ObjectFiles":
        files = {name: self._files[name] for name in names}

        def look() -> _Files:
            return {name: info for name, info in ((files and self._look()) or {}).items() if name in files}

        return ObjectFiles(self._bucket, self._limits, self._budget, self.kind, files, look)

    def open(self, name: str) -> BinaryIO:
        self._just_listed = False
        info = self._files[name]

        def fetch(start: int, length: int) -> bytes:
            span = _Span(info, start, length, self._culprit(name))
            return span.receive(span.request(self._bucket), self._budget)

        reader = RangeFile(fetch, info.size, PART_BYTES)
        return (
            io.BytesIO(reader.readall()) if info.size <= PART_BYTES else io.BufferedReader(reader, PART_BYTES)
        )

    def hash(self, algorithms: Sequence[str], budget: Budget) -> Hashed:
        self._just_listed = False
        for name, info in self._files.items():
            if info.size > self._limits.max_file_bytes:
                raise UnresolvedError("too-large", self._culprit(name))
        largest = min(PART_BYTES, max((info.size for info in self._files.values()), default=0))
        window = min(self._bucket.concurrency, _BYTES_IN_FLIGHT // max(largest, 1))
        requests = (span.request(self._bucket) for name in self.names for span in self._spans(name))
        listings: list[Listing] = [[] for _ in algorithms]
        with running_ahead(requests, window) as in_order:
            for name, info in self._files.items():
                hashers = [new_hasher(algorithm) for algorithm in algorithms]
                for span in self._spans(name):
                    data = span.receive(next(in_order), budget)
                    for hasher in hashers:
                        hasher.update(data)
                    budget.spend(len(data))
                for hasher, listing in zip(hashers, listings, strict=True):
                    listing.append((name, info.size, hasher.hexdigest()))
        # Look again after the last object, so that the digest is of one moment of the whole tree.
        if changed := self._look_again().items() ^ self._files.items():
            raise UnresolvedError("changed-while-read", self._culprit(min(changed)[0]))
        return Hashed(dict(zip(algorithms, listings, strict=True)), list(map(_stamp, self._files.values())))

    def _spans(self, name: str) -> Iterator[_Span]:
        info = self._files[name]
        for start in range(0, info.size or 1, PART_BYTES):  # an empty object is fetched too: it may be denied
            yield _Span(info, start, min(PART_BYTES, info.size - start), self._culprit(name))

    def _look_again(self) -> _Files:
        with _as_reason(None):
            return self._look() or {}

    def _culprit(self, name: str) -> str | None:
        return None if self.kind == "file" else name


@contextmanager
def _as_reason(culprit: str | None) -> Iterator[None]:
    """For objects that were there a moment ago."""
    try:
        yield
    except RemoteError as error:
        raise UnresolvedError(
            "changed-while-read" if error.failure in _GONE else error.failure, culprit
        ) from None


def _prefix(folder: str) -> str:
    return "" if folder == "." else folder + "/"


def _stamp(info: Info) -> Stamp:
    return struct.pack("<qq", info.modified * 10**9, info.size) + blake3(info.tag.encode()).digest(8)
