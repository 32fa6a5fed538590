"""Finding the entries that are, hold or lie at a piece of data: the search behind `which` and `impact`."""

import os
import re
import time
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.observe import Observer
from runfacts.evidence.roots import CODE, FILE_SYSTEM, Roots
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest, Role
from runfacts.model.paths import below, join, tree_folder
from runfacts.model.reasons import explain
from runfacts.model.text import without_credentials
from runfacts.settings import Algorithm, Settings
from runfacts.store.catalog import Catalog
from runfacts.store.names import is_called
from runfacts.store.nodes import Node
from runfacts.urls import is_url

SEARCH_SECONDS = 60
_ALGORITHMS: tuple[Algorithm, ...] = ("blake3", "sha256")
_HAS_TREE = "-tree"  # in the name of every tree's digest


class Data(Struct, frozen=True):
    """What is asked about: its bytes, its place, or a source's name. Any of them may be unknown."""

    contents: tuple[Entry, ...] = ()  # one for each algorithm
    members: frozenset[tuple[str, str]] = frozenset()  # of a directory: each file's name and digest
    location: str | None = None  # an absolute path or a URL
    name: str | None = None

    @property
    def digests(self) -> list[str]:
        return [digest for content in self.contents for digest in content.identity.values()]


class Use(Struct, frozen=True):
    """An entry of a manifest that has to do with the data."""

    manifest: Manifest
    role: Role
    entry: Entry
    match: Literal["content", "place"]  # "place": it lay there, and had other bytes or no digest
    path: str | None


def is_digest(text: str) -> bool:
    return re.fullmatch("[0-9a-fA-F]{64}", text) is not None


def hashed(file: str, settings: Settings, budget: Budget | None, *, quickly: bool = False) -> Data:
    """Hash a path or URL. `quickly` leaves out SHA-256, which is slow and seldom needed.

    Raises DocumentError.
    """
    observer = Observer(replace(settings, algorithm=_ALGORITHMS[: 1 if quickly else None]), budget)
    try:
        root, path = observer.roots.locate(file if is_url(file) else os.path.realpath(file))
        seen = observer.observe(Entry(id=path, root=root, path=path))
        entry, listings = seen.entry, seen.listings
    except UnresolvedError as error:
        entry, listings = Entry(unresolved=error.reason), {}
    if not entry.identity:
        reason = explain(entry.unresolved or "not-a-file")
        raise DocumentError("unreadable", f"{without_credentials(file)} cannot be hashed: {reason}")
    contents = tuple(replace(entry, digests={name: digest}) for name, digest in entry.digests.items())
    members = frozenset((name, digest) for rows in listings.values() for name, _, digest in rows)
    return Data(contents or (entry,), members, file if is_url(file) else os.path.abspath(file))


def require_records(catalog: Catalog) -> None:
    """Refuse to answer "nothing" from a mistyped store."""
    if catalog.is_empty():
        raise StoreError(f"no manifest is indexed in the store {catalog.store.name}; check --store")


class Search:
    """One command's look through a store, and what it could not look at."""

    def __init__(self, catalog: Catalog, seconds: float = SEARCH_SECONDS) -> None:
        self.catalog = catalog
        self.cut_short = False
        self.unsearched: dict[str, None] = {}  # the manifests that are damaged or lost, or lack a listing
        self._seconds = seconds
        self._roots = Roots(catalog.settings)
        self._roots.add(FILE_SYSTEM)

    @cached_property
    def _deadline(self) -> float:
        """The time starts when the data has been hashed."""
        return time.monotonic() + self._seconds

    def indexed(self, data: Data, role: Role) -> Iterator[Use]:
        """Yield, newest first, the uses of the data's content that the index knows. That is quick."""
        matcher = _Matcher(data, self._roots, self.catalog)
        for content, digest in (
            (entry, digest) for entry in data.contents for digest in entry.identity.values()
        ):
            for node in self.catalog.with_digest(digest, role, self.catalog.scope, at=content):
                yield from (use for use in self._uses(node, matcher, [role]) if use.match == "content")

    def everywhere(self, data: Data, roles: Collection[Role]) -> list[Use]:
        """Return every use, newest first: also by place, as code, and inside folders of any size."""
        found = [use for role in roles if role != "code" for use in self.indexed(data, role)]
        matcher = _Matcher(data, self._roots, self.catalog)
        names = [os.path.basename(text.rstrip("/")) for text in (data.location, data.name) if text]
        if data.location and matcher.holds_a_root():
            names.append("")  # then no path below that root need hold its name
        imported = ["project"] if (data.location or "").endswith(".py") else []
        for node in self.through([*data.digests, *names, *imported, _HAS_TREE, "snapshot"]):
            found += self._uses(node, matcher, roles)
        distinct = {(use.manifest.id, use.role, use.entry.name): use for use in found}
        return sorted(
            distinct.values(), key=lambda use: (use.manifest.run.time, use.manifest.id), reverse=True
        )

    def through(self, words: Collection[str], since: int = 0, until: int | None = None) -> Iterator[Node]:
        """Yield the manifests that hold any of the words, newest first, while there is time."""
        for node in self.catalog.mentioning(words, since, until):
            if time.monotonic() > self._deadline:
                self.cut_short = True
                return
            if node is not None:
                yield node

    def _uses(self, node: Node, matcher: "_Matcher", roles: Collection[Role]) -> list[Use]:
        found, is_blind = matcher.uses(node.manifest, roles) if node.manifest else ([], False)
        if self.catalog.is_unusable(node) or (is_blind and not found):
            self.unsearched[node.id] = None
        return found


class _Matcher:
    def __init__(self, data: Data, roots: Roots, catalog: Catalog) -> None:
        self._data = data
        self._roots = roots
        self._catalog = catalog
        self._digests = set(data.digests)
        self._place_in = cache(self._find_place)
        self._look_in = cache(self._read_listing)  # only the answer is kept: listings can be huge

    def holds_a_root(self) -> bool:
        settings, folder = self._catalog.settings, (self._data.location or "").rstrip("/") + "/"
        return any(f"{base}/".startswith(folder) for base in (settings.root, *settings.roots.values()))

    def uses(self, manifest: Manifest, roles: Collection[Role]) -> tuple[list[Use], bool]:
        """Also tell whether a listing was missing."""
        run, found, is_blind = manifest.run, [], False
        entries = {**run.entries, "output": run.written}
        if run.runtime and run.runtime.project and not run.transformation.reached:
            # Where the reached code is not known, any module that was loaded may have been used.
            loaded = Entry(
                root=CODE, path=".", kind="directory", digests={"blake3-tree": run.runtime.project}
            )
            entries["code"] += (loaded,) if (self._data.location or "").endswith(".py") else ()
        for role in roles:
            for entry in entries[role]:
                matches = self._matches(entry)
                is_blind = is_blind or matches is None
                if matches:
                    path = min(matches, key=lambda path: (not matches[path], path != self._place_of(entry)))
                    found.append(Use(manifest, role, entry, "content" if matches[path] else "place", path))
        return found, is_blind

    def _matches(self, entry: Entry) -> dict[str | None, bool] | None:
        """Return the entry's paths that match, each with whether its bytes do. None: a listing is missing."""
        if entry.snapshot is not None and any(content.snapshot for content in self._data.contents):
            return self._matches_version(entry, entry.snapshot.listing or "")
        if not self._digests.isdisjoint(entry.identity.values()) and entry.own is None:
            return {entry.path: True}
        if self._data.name is not None and is_called(entry, self._data.name):
            return {entry.path: False}
        if entry.path is None:
            return {}
        if entry.is_tree and entry.digests:
            folder = tree_folder(entry.path, entry.kind)
            whole = not self._digests.isdisjoint(entry.digests.values())
            listing = entry.own or next(iter(entry.digests.values()))
            return {entry.path: True} if whole else self._look_in(listing, folder, self._place_of(entry))
        place = self._place_of(entry)
        if entry.snapshot is not None and self._data.contents:
            return self._look_in(entry.snapshot.listing or "", ".", place)
        inside = place is not None and entry.is_tree and below(entry.path, place) is not None
        is_same = self._at(place, entry.path, *entry.digests.values())
        return {entry.path: bool(is_same)} if inside or is_same is not None else {}

    def _matches_version(self, entry: Entry, listing: str) -> dict[str | None, bool] | None:
        """Hold a Delta or Iceberg table against a recorded one. An edited file leaves its log as it was."""
        (table,), now = self._data.contents, dict(self._data.members)
        if not entry.same_content(table):
            return {entry.path: False} if self._place_of(entry) == entry.path else {}
        rows = self._catalog.listing(listing)
        return (
            None
            if rows is None
            else {entry.path: all(now.get(path, digest) == digest for path, _, digest in rows)}
        )

    def _read_listing(self, digest: str, folder: str, place: str | None) -> dict[str | None, bool] | None:
        listing = self._catalog.store.intact_listing(digest)
        if listing is None:
            return None
        found: dict[str | None, bool] = {}
        for name, _, member in listing:
            path = join(folder, name)
            is_same = member in self._digests or self._at(place, path, member)
            if is_same is not None:
                found[path] = is_same
        first = sorted(found, key=lambda path: (not found[path], path != place))[:1]
        return {path: found[path] for path in first}

    def _at(self, place: str | None, path: str, *digests: str) -> bool | None:
        """Tell whether a file at or below the data's place has its bytes. None if it lies elsewhere."""
        if place is None or (path != place and below(place, path) is None):
            return None
        return any((below(place, path), digest) in self._data.members for digest in digests)

    def _place_of(self, entry: Entry) -> str | None:
        """Return where the data lies below an entry's root."""
        location = self._data.location
        if location and self._roots.base(entry.root) is None and entry.path:
            # Only the recorder knew this root, so the path itself has to tell.
            _, found, tail = f"{location}/".rpartition(f"/{entry.path}/")
            return (entry.path + "/" + tail).rstrip("/") if found else None
        return self._place_in(entry.root)

    def _find_place(self, root: str | None) -> str | None:
        return self._data.location and self._roots.relative(self._data.location, root)
