"""What lies at recorded locations now. A file is hashed once, however many entries name or hold it."""

import os
from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from runfacts.audit.claims import Claim
from runfacts.evidence.budget import Budget
from runfacts.evidence.hashing import core_count, in_threads
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.canonical import TREE_SUFFIX, Listing, listing_digest
from runfacts.model.listings import ListingSource
from runfacts.model.manifest import Entry
from runfacts.model.paths import ancestors, below, join, split_glob, tree_folder, tree_takes
from runfacts.settings import Settings

_WORTH_A_THREAD_BYTES = 256 * 1024


class CurrentData:
    """Observes recorded entries again, and remembers what it saw."""

    def __init__(self, settings: Settings, budget: Budget | None = None) -> None:
        self._observer = Observer(settings, budget)
        self._seen: dict[tuple[object, ...], Observation] = {}
        self._trees: dict[tuple[str | None, str, tuple[str, ...]], list[Observation]] = {}

    def prepare(self, entries: Iterable[Entry]) -> None:
        """Hash the widest trees first, which answer for what they hold, then large files side by side."""
        distinct = {_key(entry): entry for entry in entries if entry.digests}.values()
        for tree in sorted((entry for entry in distinct if entry.is_tree), key=_width):
            self.observe(tree)
        large = [
            file for file in distinct if file.kind == "file" and (file.bytes or 0) >= _WORTH_A_THREAD_BYTES
        ]
        in_threads(self.observe, large, self._observer.budget, core_count())

    def observe(self, entry: Entry) -> Observation:
        key = _key(entry)
        if key not in self._seen:
            seen = self._from_tree(entry) or self._observer.observe_again(entry)
            self._seen[key] = seen = replace(seen, files=None, stamps=[])
            if entry.is_tree and seen.entry.digests:
                self._trees.setdefault((entry.root, _folder(entry), entry.algorithms), []).append(seen)
        return self._seen[key]

    def observe_subset(self, entry: Entry, members: list[Entry] | None) -> Observation:
        """Observe just these files of a folder. Its other files are not opened, since any may be a secret."""
        unread = replace(entry, bytes=None, digests={}, table=None)
        if members is None:
            return Observation(replace(unread, unresolved="listing-missing"))
        present = []
        for member in members:
            now, name = self.observe(member).entry, below(_folder(entry), member.path or "") or ""
            if now.digests:
                present.append((name, now.bytes or 0, now.identity))
            elif now.unresolved != "not-found":
                return Observation(replace(unread, unresolved=now.unresolved), culprit=name)
        digests: dict[Any, str] = {}
        listings: dict[str, Listing] = {}
        for algorithm in entry.algorithms:
            listing = [(name, size, found[algorithm]) for name, size, found in present]
            digests[algorithm + TREE_SUFFIX] = digest = listing_digest(listing, algorithm)
            listings[digest] = listing
        return Observation(replace(unread, bytes=sum(row[1] for row in present), digests=digests), listings)

    def has_link(self, entry: Entry) -> bool:
        """Tell whether the way from its root to an entry goes through a link, even one that dangles."""
        base, path = self._observer.roots.base(entry.root), entry.path or ""
        return any(os.path.islink(f"{base}/{place}") for place in (path, *ancestors(path)) if place != ".")

    def _from_tree(self, entry: Entry) -> Observation | None:
        if not (self._trees and entry.digests):
            return None
        folder = _folder(entry)
        for holder in (folder, *ancestors(folder)):
            for tree in self._trees.get((entry.root, holder, entry.algorithms), ()):
                inside = below(holder, folder)
                part = _subtree(entry, tree, inside) if entry.is_tree else _member(entry, tree, inside or "")
                if part is not None:
                    return part
        return None


class RecordedData(CurrentData):
    """Stands in for the data where none may be read: each place is as its latest entry has it."""

    def __init__(self, claims: Iterable[Claim]) -> None:
        in_order = sorted(claims, key=lambda claim: (claim.manifest.run.time, claim.role == "output"))
        whole = (claim for claim in in_order if not (claim.entry.subset or claim.entry.snapshot))
        self._latest = {_key(claim.entry): claim for claim in whole}

    def prepare(self, entries: Iterable[Entry]) -> None:
        pass

    def observe(self, entry: Entry) -> Observation:
        if entry.snapshot is not None:  # in a fresh look, an unread file is one that is gone
            return Observation(replace(entry, snapshot=replace(entry.snapshot, unread=0)))
        if (claim := self._latest.get(_key(entry))) is None:
            return Observation(entry)
        digests = claim.entry.digests.values() if entry.is_tree else ()
        found = {digest: listing for digest in digests if (listing := claim.listings(digest)) is not None}
        return Observation(claim.entry, found)

    def observe_subset(self, entry: Entry, members: list[Entry] | None) -> Observation:
        return Observation(entry)


def members_of(tree: Entry, listings: ListingSource) -> list[Entry] | None:
    """Return each file of a tree as an entry of its own, or None if its listing is missing."""
    digest = next(iter(tree.digests.values()))
    if (listing := listings(digest)) is None:
        return None
    folder = _folder(tree)
    # Only the names of its algorithms matter to a fresh look.
    digests: dict[Any, str] = dict.fromkeys(tree.algorithms, digest)
    return [
        Entry(id=tree.id, root=tree.root, path=join(folder, name), kind="file", bytes=size, digests=digests)
        for name, size, _ in listing
    ]


def _key(entry: Entry) -> tuple[object, ...]:
    table = None if entry.digests else repr(entry.snapshot or (entry.table and entry.table.algorithm))
    return entry.location, entry.kind, entry.exclude, entry.algorithms, table


def _folder(entry: Entry) -> str:
    return tree_folder(entry.path or "", entry.kind)


def _width(tree: Entry) -> tuple[int, bool]:
    return len(ancestors(_folder(tree))), tree.kind == "glob"


def _member(file: Entry, tree: Observation, name: str) -> Observation | None:
    digests: dict[Any, str] = {}
    for algorithm, digest in tree.entry.digests.items():
        listing = tree.listings[digest]
        at = bisect_left(listing, (name,))
        if at == len(listing) or listing[at][0] != name:
            return None
        _, size, digests[algorithm.removesuffix(TREE_SUFFIX)] = listing[at]
    return Observation(replace(file, bytes=size, digests=digests, table=None))


def _subtree(entry: Entry, tree: Observation, inside: str | None) -> Observation | None:
    """Cut a tree out of a directory that left out just the same names, at every depth."""
    anywhere = all(pattern.startswith("**/") and "/" not in pattern[3:] for pattern in entry.exclude)
    if tree.entry.kind != "directory" or tree.entry.exclude != entry.exclude or not anywhere:
        return None
    prefix, path = "" if inside is None else inside + "/", entry.path or ""
    takes_all = entry.kind == "directory" or split_glob(path)[1] == "**"
    digests: dict[Any, str] = {}
    listings: dict[str, Listing] = {}
    for algorithm, digest in tree.entry.digests.items():
        held = (
            (name[len(prefix) :], size, member)
            for name, size, member in tree.listings[digest]
            if name.startswith(prefix)
        )
        listing = [row for row in held if takes_all or tree_takes(path, entry.kind, (), row[0])]
        if not listing:  # a listing cannot tell an empty directory from a missing one
            return None
        digests[algorithm] = listing_digest(listing, algorithm.removesuffix(TREE_SUFFIX))
        listings[digests[algorithm]] = listing
    size = sum(row[1] for row in listing)
    return Observation(replace(entry, bytes=size, digests=digests, table=None), listings)
