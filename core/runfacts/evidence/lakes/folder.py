"""The files of one table, by their paths below its root."""

import posixpath
from collections.abc import Sequence
from functools import partial
from typing import BinaryIO

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers import FileSet, Stamp
from runfacts.evidence.hashing import core_count, in_threads
from runfacts.evidence.roots import Roots
from runfacts.model.paths import join, normal, path_problem
from runfacts.urls import is_url, local_path

ABSENT = ("not-found", "not-a-directory")
_REQUESTS_AT_ONCE = 8
_WORTH_A_THREAD_BYTES = 256 * 1024


class TableFolder:
    """Lists, opens and hashes the files of the table at `path`. Raises UnresolvedError."""

    def __init__(self, roots: Roots, root: str | None, path: str, budget: Budget) -> None:
        self.path = path
        self.budget = budget
        self._roots = roots
        self._root = root
        self._digests: dict[tuple[str, Stamp], tuple[int, str]] = {}

    def list(self, name: str) -> FileSet | None:
        """Return the files of a folder inside the table, or None if there is no such folder."""
        try:
            return self._roots.source(self._root).select(join(self.path, name), "directory", (), self.budget)
        except UnresolvedError as error:
            if error.reason in ABSENT and error.culprit is None:
                return None
            raise

    def path_of(self, location: str) -> str:
        """Turn what a log calls a file, relative or absolute, into its path below the root."""
        location = local_path(location)
        location = location.removeprefix("file:") if location.startswith("file:/") else location
        if is_url(location) or location.startswith("/"):
            path = self._roots.relative(location, self._root)
        else:
            path = posixpath.normpath(join(self.path, location))
        if path is None or path_problem(path):
            raise UnresolvedError("file-outside-root")
        return normal(path)

    def open(self, path: str) -> BinaryIO:
        file = self._file(path)
        return file.open(file.names[0])

    def hash(self, sizes: dict[str, int | None], budget: Budget) -> dict[str, tuple[int, str] | None]:
        """Return each file's size and BLAKE3 digest, or None if it is gone. `sizes` are those expected."""
        paths: Sequence[str] = sorted(sizes)
        are_large = sum(filter(None, sizes.values())) >= _WORTH_A_THREAD_BYTES * len(paths)
        is_remote = is_url(self._roots.base(self._root) or "")
        threads = _REQUESTS_AT_ONCE if is_remote else core_count() if are_large else 1
        with budget.running():
            return dict(
                zip(paths, in_threads(partial(self._hash, budget), paths, budget, threads), strict=True)
            )

    def _hash(self, budget: Budget, path: str) -> tuple[int, str] | None:
        """Versions share most of their files, so one that has not been touched is hashed once."""
        try:
            file = self._file(path)
            key = (path, file.stamps()[0])
            if key not in self._digests:
                self._digests[key] = file.hash(["blake3"], budget).listings["blake3"][0][1:]
        except UnresolvedError as error:
            if error.reason == "not-found":
                return None
            raise
        return self._digests[key]

    def _file(self, path: str) -> FileSet:
        return self._roots.source(self._root).select(path, "file", (), self.budget)
