"""`trace` and `impact`: the manifests above or below one, and what links them."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal

from runfacts.audit.contents import Contents
from runfacts.evidence.budget import Budget
from runfacts.history.subjects import Brief, brief, find_intact, state_of
from runfacts.history.which import contents_of, require_records, uses
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest, Record
from runfacts.model.text import without_credentials
from runfacts.store.catalog import MAX_INDEXED_MEMBERS, Catalog, Dated
from runfacts.store.nodes import Node
from runfacts.store.refs import Resolved
from runfacts.store.store import Store
from runfacts.urls import is_url

LinkKind = Literal[
    "proven",  # the digests agree
    "declared",  # the orchestrator says so
    "unproven",  # the reader names a producer that is missing, or whose digests do not show it
    "source",  # no step writes it
    "unknown",  # some step should have written it, and none is known to have
    "undigested",  # it has no digest to look for a producer by
]


class Link(Record, frozen=True, kw_only=True):
    kind: LinkKind
    reader: str
    producer: str | None = None
    dataset: str | None = None  # as the reader names it
    path: str | None = None


class TracedStep(Record, frozen=True, kw_only=True):
    id: str
    state: str  # how its attempt ended, or "missing" or "damaged"
    manifest: Brief | None = None
    outputs: tuple[str, ...] = ()
    cut: bool = False  # it has links beyond the depth asked for


class Graph(Record, frozen=True, kw_only=True):
    """Flat, so that no reader needs to recurse. It starts at a manifest, or at the bytes of a file."""

    direction: Literal["up", "down"]
    start: str | None = None
    file: str | None = None
    steps: tuple[TracedStep, ...]  # nearest first
    links: tuple[Link, ...]

    @property
    def exit_code(self) -> int:
        return 2 if any(step.state in ("missing", "damaged") for step in self.steps) else 0


def trace(ref: str, catalog: Catalog, depth: int | None = None) -> Graph:
    subject = find_intact(ref, catalog)
    links = _Links(subject.catalog)
    start = subject.node
    steps, found = _spread(links.catalog, [start.id], links.above, depth)
    return Graph(direction="up", start=start.id, steps=steps, links=found)


def impact(ref: str, catalog: Catalog, depth: int | None = None, budget: Budget | None = None) -> Graph:
    """`ref` may also be a data file or directory, or the digest of one."""
    subject = _manifest_named(ref, catalog)
    if subject is None:
        return _impact_of_data(ref, catalog, depth, budget)
    links = _Links(subject.catalog)
    start = subject.node

    def below(node: Node) -> Iterable[Link]:
        return links.below(node, subject if node.id == start.id else None)

    steps, found = _spread(links.catalog, [start.id], below, depth)
    return Graph(direction="down", start=start.id, steps=steps, links=found)


def _manifest_named(ref: str, catalog: Catalog) -> Resolved | None:
    """Return None for data. A file that may be large is not parsed just to learn that it is no manifest."""
    if os.path.lexists(ref) or is_url(ref):
        with suppress(DocumentError):
            return find_intact(ref if ref.endswith(".json") else f"dataset:{ref}", catalog)
        return None
    try:
        return find_intact(ref, catalog)
    except DocumentError as error:
        if _is_digest(ref) and catalog.get(ref.lower()).state == "missing":
            return None
        raise DocumentError(error.fault, f"{error}; for a source, give its file or its digest") from None


def _is_digest(text: str) -> bool:
    return re.fullmatch("[0-9a-fA-F]{64}", text) is not None


def _impact_of_data(ref: str, catalog: Catalog, depth: int | None, budget: Budget | None) -> Graph:
    links = _Links(catalog)
    if _is_digest(ref) and not os.path.lexists(ref):
        contents: Iterable[Entry] = [Entry(kind="file", digests={"blake3": ref.lower()})]
    else:
        contents = contents_of(ref, catalog.settings, budget)
    unsearched: list[str] = []
    first = {
        Link(
            kind="proven", reader=use.manifest.id, dataset=use.entry.name, path=use.file or use.entry.path
        ): None
        for content in contents
        for use in uses(content, "input", links.catalog, unsearched)
    }
    first |= {Link(kind="unproven", reader=reader): None for reader in unsearched}
    if not first:
        require_records(catalog)
    readers = list(dict.fromkeys(link.reader for link in first))
    steps, found = _spread(links.catalog, readers, links.below, None if depth is None else depth - 1)
    return Graph(direction="down", file=without_credentials(ref), steps=steps, links=(*first, *found))


def _spread(
    catalog: Catalog, starts: list[str], links_of: Callable[[Node], Iterable[Link]], most: int | None
) -> tuple[tuple[TracedStep, ...], tuple[Link, ...]]:
    steps, links, seen = [], [], set(starts)
    pending = deque((start, 0) for start in starts)
    while pending:
        manifest_id, depth = pending.popleft()
        node = catalog.get(manifest_id)
        own = list(links_of(node))
        cut = most is not None and depth >= most
        steps.append(_step(node, catalog.store, cut=cut and bool(own)))
        for link in () if cut else own:
            links.append(link)
            for other in (link.producer, link.reader):
                if other is not None and other not in seen:
                    seen.add(other)
                    pending.append((other, depth + 1))
    return tuple(steps), tuple(links)


def _step(node: Node, store: Store, *, cut: bool) -> TracedStep:
    manifest = node.manifest
    if manifest is None:
        return TracedStep(id=node.id, state=node.state)
    outputs = tuple(output.name for output in manifest.run.outputs)
    return TracedStep(
        id=node.id, state=state_of(manifest, store), manifest=brief(manifest), outputs=outputs, cut=cut
    )


class _Links:
    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._contents = Contents(self.catalog.listing)
        self._asked: set[str] = set()
        self._late_readers: dict[str, set[Dated]] = {}

    def above(self, node: Node, only: str | None = None) -> Iterator[Link]:
        """Yield a manifest's links upward; with `only`, just those to that manifest."""
        for origin in node.origins:
            entry = origin.entry
            for producer in origin.producers if only is None else {only}.intersection(origin.producers):
                manifest = self.catalog.get(producer).manifest
                proven = manifest is not None and self._contents.supplies(manifest.run, entry)
                kind: LinkKind = "proven" if proven else "unproven"
                yield Link(kind=kind, reader=node.id, producer=producer, dataset=entry.name, path=entry.path)
            if only is None and (origin.unknown or not origin.producers):
                kind = "unknown" if origin.unknown else "source" if entry.identity else "undigested"
                yield Link(kind=kind, reader=node.id, dataset=entry.name, path=entry.path)
        for parent in node.declared:
            if only in (None, parent):
                yield Link(kind="declared", reader=node.id, producer=parent)

    def below(self, node: Node, named: Resolved | None = None) -> Iterator[Link]:
        """Yield the links to a manifest, oldest first. `named` may narrow it to one of its datasets."""
        if node.manifest is None:
            return
        self._find_late_readers(node.manifest)
        readers = {*self.catalog.readers_of(node), *self._late_readers.get(node.id, ())}
        for _, reader in sorted(readers, key=lambda dated: (dated.time, dated.node.id)):
            if self.catalog.is_unusable(reader):
                yield Link(kind="unproven", reader=reader.id, producer=node.id)
            for link in self.above(reader, node.id):
                if named is None or link.kind != "proven" or self._carries(link, reader, named):
                    yield link

    def _carries(self, link: Link, reader: Node, named: Resolved) -> bool:
        entries = (origin.entry for origin in reader.origins if origin.entry.name == link.dataset)
        return any(
            named.dataset in (None, supply.output.id) and named.partition in (None, supply.output.partition)
            for entry in entries
            for supply in self._contents.supplies(named.manifest.run, entry) or ()
        )

    def _find_late_readers(self, manifest: Manifest) -> None:
        """A reader that could not find its producer has no link in the index, only its input's digest."""
        digests = {digest for output in manifest.run.outputs for digest in output.identity.values()}
        for output in manifest.run.outputs:
            files = self._contents.files(output) or {}
            if len(files) <= MAX_INDEXED_MEMBERS:
                digests.update(digest for own in files.values() for digest in own.values())
        for reader in self.catalog.readers_with(digests, self._asked):
            for origin in reader.node.origins:
                for producer in origin.producers[len(origin.entry.producers) :]:
                    self._late_readers.setdefault(producer, set()).add(reader)
