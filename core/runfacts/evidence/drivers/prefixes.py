"""Listing the objects below a prefix as the files that a download of it would hold."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.model.paths import Filter
from runfacts.objectstore.bucket import Bucket, Info, KeyPage, result, running_ahead

PAGE_SIZE = 1000
PATIENCE_SECONDS = 60.0

T = TypeVar("T")


def await_listing(request: Future[T], budget: Budget) -> T:
    """Await a listing or a stat. Some clients wait for ever, and a look with no hashing has no time limit."""
    return result(request, budget.spend, PATIENCE_SECONDS)


def list_tree(
    bucket: Bucket, folder: str, pattern: str, wanted: Filter, limit: int, budget: Budget
) -> dict[str, Info] | None:
    """Return the files that belong, by name and sorted, or None if nothing at all is there.

    `folder` is "" or ends in "/". Raises RemoteError and UnresolvedError.
    """
    walk = _Walk(bucket, folder, wanted, limit, budget)
    prefixes = [folder if bucket.folders_only else folder + re.split(r"[*?\[/]", pattern)[0]]
    while prefixes:
        first_pages = (bucket.page(prefix, PAGE_SIZE) for prefix in prefixes)
        with running_ahead(first_pages, bucket.concurrency) as requests:
            below = [walk.read(prefix, request) for prefix, request in zip(prefixes, requests, strict=True)]
        prefixes = [prefix for folders in below for prefix in folders]
    return walk.files() if walk.saw_anything else None


class _Walk:
    def __init__(self, bucket: Bucket, folder: str, wanted: Filter, limit: int, budget: Budget) -> None:
        self._bucket = bucket
        self._skip = len(folder)
        self._limit = limit
        self._budget = budget
        self._found: dict[str, Info] = {}
        # By each folder seen, with its final "/". None if nothing in it can belong.
        self._filters: dict[str, Filter | None] = {"": wanted}
        self._tests: dict[Filter, Callable[[str], object]] = {}
        self.saw_anything = False

    def read(self, prefix: str, request: Future[KeyPage]) -> list[str]:
        """Take in a listing, and return the folders that are still to be listed."""
        folders: list[str] = []
        deep = True
        while True:
            page = await_listing(request, self._budget)
            self._budget.spend()
            self.saw_anything = self.saw_anything or bool(page.objects or page.folders)
            useful = [self._take(info) for info in page.objects]
            folders += [below for below in page.folders if self._filter_of(below[self._skip :]) is not None]
            if page.token is None:
                return folders
            if deep and useful and not any(useful):
                # This is deep in a folder that is left out, and it may be huge. Start again, and go round it.
                deep, folders = False, []
                request = self._bucket.page(prefix, PAGE_SIZE, deep=False)
            else:
                request = self._bucket.page(prefix, PAGE_SIZE, page.token, deep=deep)

    def files(self) -> dict[str, Info]:
        # Some tools mark a directory with an empty object of its name, with no final "/".
        files = {
            name: info
            for name, info in sorted(self._found.items())
            if info.size or name + "/" not in self._filters
        }
        for name, info in files.items():
            if not info.regular:
                raise UnresolvedError("not-a-file", name)
            if {"", ".", ".."} & set(name.split("/")):
                raise UnresolvedError("name-not-a-path", name)
        return files

    def _take(self, info: Info) -> bool:
        """Keep an object if it belongs. Tell whether anything in its folder could."""
        name = info.key[self._skip :]
        cut = name.rfind("/") + 1
        wanted = self._filter_of(name[:cut])
        if wanted is None:
            return False
        if wanted not in self._tests:
            self._tests[wanted] = wanted.file_test()
        is_marker = cut == len(name) and not info.size
        if not is_marker and self._tests[wanted](name[cut:]):
            self._found[name] = info
            if len(self._found) > self._limit:
                raise UnresolvedError("too-many-files")
        return True

    def _filter_of(self, folder: str) -> Filter | None:
        if folder not in self._filters:
            path, wanted = "", self._filters[""]
            for name in folder.split("/")[:-1]:
                path += name + "/"
                if path not in self._filters:
                    self._filters[path] = wanted and wanted.enter(name)
                wanted = self._filters[path]
        return self._filters[folder]
