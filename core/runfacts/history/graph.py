"""`trace`, and the graph that it shares with `impact`: the manifests above or below one, and their links."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from runfacts.audit.contents import Contents
from runfacts.history.subjects import Brief, brief, find_intact, state_of
from runfacts.model.manifest import Record
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Node
from runfacts.store.store import Store

LinkKind = Literal[
    "proven",  # the digests agree
    "declared",  # the orchestrator says so
    "unproven",  # the reader names a producer that is missing, or whose digests do not show it
    "source",  # no step writes it
    "unknown",  # some step should have written it, and none is known to have
    "undigested",  # it has no digest to look for a producer by
    "code",  # the reader ran it
    "earlier",  # the reader took other content from the same place or dataset
    "edited",  # the reader took the producer's output after something else had changed it
]


class Link(Record, frozen=True, kw_only=True):
    """What one manifest took from another, or from no step."""

    kind: LinkKind
    reader: str
    producer: str | None = None
    dataset: str | None = None  # as the reader names it
    path: str | None = None
    observed: bool = False  # the reader was seen to use it, and did not declare it


class TracedStep(Record, frozen=True, kw_only=True):
    """A manifest in a graph."""

    id: str
    state: str  # how its attempt ended, or "missing", "damaged" or "pruned"
    manifest: Brief | None = None
    outputs: tuple[str, ...] = ()
    unseen: tuple[str, ...] = ()  # what else it uses, whose value is not recorded
    cut: bool = False  # it has links beyond the depth asked for


class Graph(Record, frozen=True, kw_only=True):
    """The manifests around a manifest or a file. It is flat, so that no reader needs to recurse."""

    direction: Literal["up", "down"]
    start: str | None = None
    file: str | None = None
    steps: tuple[TracedStep, ...]  # nearest first
    links: tuple[Link, ...]
    cut_short: bool = False  # the search for readers ran out of time
    partly_seen: tuple[str, ...] = ()  # where no reader was found: recent steps that may be one unnoticed

    @property
    def exit_code(self) -> int:
        return 2 if self.cut_short or any(step.state in ("missing", "damaged") for step in self.steps) else 0


def trace(ref: str, catalog: Catalog, depth: int | None = None) -> Graph:
    subject = find_intact(ref, catalog)
    catalog, contents = subject.catalog, Contents(subject.catalog.listing)
    steps, links = spread(
        catalog, [subject.node.id], lambda node: links_above(node, catalog, contents), depth
    )
    return Graph(direction="up", start=subject.node.id, steps=steps, links=links)


def links_above(node: Node, catalog: Catalog, contents: Contents, only: str | None = None) -> Iterator[Link]:
    """Yield a manifest's links upward; with `only`, just those to that manifest."""
    for origin in node.origins:
        entry = origin.entry
        link = Link(
            kind="source", reader=node.id, dataset=entry.name, path=entry.path, observed=entry.observed
        )
        for producer in origin.producers if only is None else {only}.intersection(origin.producers):
            manifest = catalog.get(producer).manifest
            proven = manifest is not None and contents.supplies(manifest.run, entry)
            yield replace(link, kind="proven" if proven else "unproven", producer=producer)
        if only is None and (origin.unknown or not origin.producers):
            yield replace(
                link, kind="unknown" if origin.unknown else "source" if entry.identity else "undigested"
            )
    for parent in node.declared:
        if only in (None, parent):
            yield Link(kind="declared", reader=node.id, producer=parent)


def spread(
    catalog: Catalog, starts: list[str], links_of: Callable[[Node], Iterable[Link]], most: int | None
) -> tuple[tuple[TracedStep, ...], tuple[Link, ...]]:
    """Follow links from the starts, breadth first, and at most `most` in a row."""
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
        return TracedStep(id=node.id, state="pruned" if node.is_pruned else node.state)
    run = manifest.run
    return TracedStep(
        id=node.id,
        state=state_of(manifest, store),
        manifest=brief(manifest),
        outputs=tuple(output.name for output in run.outputs),
        unseen=run.runtime.unseen if run.runtime else (),
        cut=cut,
    )
