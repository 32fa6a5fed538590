"""`which`: the runs that wrote, or read, the bytes of a file or directory, under any name."""

import os
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.observe import Observer
from runfacts.history.subjects import Brief, brief, state_of
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest, Record
from runfacts.model.paths import join, tree_folder
from runfacts.model.reasons import explain
from runfacts.model.text import without_credentials
from runfacts.settings import Algorithm, Settings
from runfacts.store.catalog import Catalog
from runfacts.urls import is_url

Direction = Literal["input", "output"]


class Use(Struct, frozen=True):
    """A manifest's entry that is, or holds, the bytes asked about."""

    manifest: Manifest
    entry: Entry
    file: str | None  # their path, where the entry is a tree that holds them


class Match(Record, frozen=True, kw_only=True):
    manifest: Brief
    state: str
    dataset: str
    root: str | None = None
    path: str | None = None


class Which(Record, frozen=True, kw_only=True):
    file: str
    digest: str
    writers: tuple[Match, ...]  # newest first
    readers: tuple[Match, ...]  # only where no run wrote them
    more: bool
    unsearched: tuple[str, ...] = ()  # possible writers that are damaged or lost, or lack a listing

    @property
    def exit_code(self) -> int:
        return 0 if self.writers else 2 if self.unsearched else 1


def which(file: str, catalog: Catalog, limit: int, budget: Budget | None = None) -> Which:
    """Raises DocumentError if the file cannot be hashed."""
    store, digests = catalog.store, list[str]()
    writers: list[Use] = []
    readers: list[Use] = []
    unsearched: list[str] = []
    for content in contents_of(file, store.settings, budget):
        digests += content.digests.values()
        if writers := list(islice(uses(content, "output", catalog, unsearched), limit + 1)):
            readers = []
            break
        readers = readers or list(islice(uses(content, "input", catalog, []), limit + 1))
    if not (writers or readers):
        require_records(catalog)

    def matches(found: list[Use]) -> tuple[Match, ...]:
        return tuple(
            Match(
                manifest=brief(use.manifest),
                state=state_of(use.manifest, store),
                dataset=use.entry.name,
                root=use.entry.root,
                path=use.file or use.entry.path,
            )
            for use in found[:limit]
        )

    return Which(
        file=without_credentials(file),
        digest=digests[0],
        writers=matches(writers),
        readers=matches(readers),
        more=len(writers or readers) > limit,
        unsearched=tuple(dict.fromkeys(unsearched)),
    )


def require_records(catalog: Catalog) -> None:
    """Refuse to answer "nothing" from a mistyped store."""
    if catalog.is_empty():
        raise StoreError(f"no manifest is indexed in the store {catalog.store.name}; check --store")


def contents_of(file: str, settings: Settings, budget: Budget | None = None) -> Iterator[Entry]:
    """Hash a path or URL with each algorithm in turn, since SHA-256 is slow and seldom needed."""
    algorithms: tuple[Algorithm, ...] = ("blake3", "sha256")
    for algorithm in algorithms:
        observer = Observer(replace(settings, algorithm=(algorithm,)), budget)
        try:
            root, path = observer.roots.locate(file if is_url(file) else os.path.realpath(file))
            entry = observer.observe(Entry(id=path, root=root, path=path)).entry
        except UnresolvedError as error:
            entry = Entry(unresolved=error.reason)
        if not entry.digests:
            reason = explain(entry.unresolved or "not-a-file")
            raise DocumentError("unreadable", f"{without_credentials(file)} cannot be hashed: {reason}")
        yield entry


def uses(content: Entry, side: Direction, catalog: Catalog, unsearched: list[str]) -> Iterator[Use]:
    """Yield the entries that have this content or hold it as a file, newest first.

    A manifest that the index points to, and that cannot answer, is added to `unsearched`.
    """
    [digest] = content.digests.values()

    @cache  # only the answer is kept: a large directory may have thousands of listings
    def names_in(tree: str) -> list[str] | None:
        listing = catalog.store.intact_listing(tree)
        return None if listing is None else [name for name, _, member in listing if member == digest]

    for node in catalog.with_digest(digest, side, catalog.scope, content):
        manifest = node.manifest
        if catalog.is_unusable(node):
            unsearched.append(node.id)
        if manifest is None:
            continue
        found, blind = [], False
        for entry in manifest.run.written if side == "output" else manifest.run.inputs:
            if digest in entry.identity.values():
                found.append(Use(manifest, entry, None))
            elif entry.is_tree and entry.digests and not content.is_tree:
                names, folder = (
                    list(map(names_in, entry.digests.values())),
                    tree_folder(entry.path or "", entry.kind),
                )
                blind = blind or None in names
                if held := [join(folder, name) for own in names for name in own or ()]:
                    found.append(Use(manifest, entry, content.path if content.path in held else held[0]))
        if blind and not found:
            unsearched.append(node.id)
        yield from found
