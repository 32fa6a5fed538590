"""`impact`: what was built from a manifest, a dataset, or a piece of data or code."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from runfacts.audit.contents import Contents, overlap
from runfacts.evidence.budget import Budget
from runfacts.history.graph import Graph, Link, LinkKind, links_above, spread
from runfacts.history.subjects import find_intact
from runfacts.history.uses import Data, Search, Use, hashed, is_digest, require_records
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.text import is_unicode, without_credentials
from runfacts.store.nodes import InputOrigin, Node, Scope
from runfacts.store.refs import Resolved
from runfacts.urls import is_url

_MOST_VERSIONS = 100  # of a dataset, that are tried when its latest has no reader
_RECENT = 200  # manifests, that are asked whether their step was seen in full


def impact(ref: str, search: Search, depth: int | None = None, budget: Budget | None = None) -> Graph:
    """`ref` may also be a file or directory, a digest, or a source's name. Raises DocumentError."""
    catalog, failure = search.catalog, None
    if os.path.lexists(ref) or is_url(ref):
        # A file that may be large is not parsed just to learn that it is no manifest.
        with suppress(DocumentError):
            subject = find_intact(ref if ref.endswith(".json") else f"dataset:{ref}", catalog)
            if subject.is_file or is_url(ref) or subject.dataset != ref or not _lies_at(subject, ref):
                return _of_manifest(subject, search, depth)
        data = hashed(ref, catalog.settings, budget)
    else:
        try:
            return _of_manifest(find_intact(ref, catalog), search, depth)
        except DocumentError as error:
            if is_digest(ref) and catalog.get(ref.lower()).state == "missing":
                data = Data((Entry(kind="file", digests={"blake3": ref.lower()}),))
            elif ref and is_unicode(ref) and error.fault == "unreadable":
                data, failure = Data(location=os.path.abspath(ref), name=ref), error
            else:
                raise
    uses = search.everywhere(data, ("input", "code"))
    if failure is not None and not uses:
        raise failure
    return _of_data(without_credentials(ref), uses, search, depth)


def _lies_at(subject: Resolved, path: str) -> bool:
    """A dataset that is named after its file is asked about as that file, with whatever it holds now."""
    return any(output.id == output.path == path for output in subject.manifest.run.outputs)


def _of_manifest(subject: Resolved, search: Search, depth: int | None) -> Graph:
    search.catalog, start = subject.catalog, subject.node
    readers = _Readers(search)
    first = list(readers.of_subject(subject))
    steps, links = spread(
        search.catalog, [start.id], lambda node: first if node is start else readers.of(node), depth
    )
    return _finished(
        Graph(direction="down", start=start.id, steps=steps, links=links), search, found=bool(first)
    )


def _of_data(name: str, uses: list[Use], search: Search, depth: int | None) -> Graph:
    latest: dict[object, str] = {}
    first: dict[Link, None] = {}
    for use in uses:
        run = use.manifest.run
        slot = (run.transformation.id, run.environment, *(output.name for output in run.outputs))
        is_latest = latest.setdefault(slot, use.manifest.id) == use.manifest.id
        # A run on other content matters only until its step has run again.
        if use.match == "content" or is_latest:
            kind: LinkKind = "earlier" if use.match == "place" else "code" if use.role == "code" else "proven"
            dataset, observed = use.entry.name, use.entry.observed
            first[
                Link(kind=kind, reader=use.manifest.id, dataset=dataset, path=use.path, observed=observed)
            ] = None
    first |= {Link(kind="unproven", reader=reader): None for reader in search.unsearched}
    if not first:
        require_records(search.catalog)
    starts = list(dict.fromkeys(link.reader for link in first))
    steps, links = spread(search.catalog, starts, _Readers(search).of, None if depth is None else depth - 1)
    return _finished(
        Graph(direction="down", file=name, steps=steps, links=(*first, *links)), search, found=bool(first)
    )


def _finished(graph: Graph, search: Search, *, found: bool) -> Graph:
    recent = () if found else filter(None, islice(search.catalog.mentioning([""]), _RECENT))
    runs = (node.manifest.run for node in recent if node.manifest and node.id != graph.start)
    blind = {
        run.transformation.id
        for run in runs
        if run.context and (not run.observed or (run.runtime and run.runtime.unseen))
    }
    return replace(graph, cut_short=search.cut_short, partly_seen=tuple(sorted(blind)))


class _Readers:
    """Finds the links from a manifest to those that were built from it."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self._catalog = search.catalog
        self._contents = Contents(search.catalog.listing)
        # The readers that named no producer for some input, and so have no link in the index.
        self._late: dict[str, dict[str, Node]] = {}
        self._puzzled: list[tuple[Node, InputOrigin]] = []
        self._searched_since: int | None = None

    def of(self, node: Node, outputs: list[Entry] | None = None) -> Iterator[Link]:
        """Yield the links to a manifest, oldest first. `outputs` may narrow it to some of its datasets."""
        if node.manifest is None:
            return
        self._find_late_readers(node.manifest.run.time)
        readers = {reader.id: reader for _, reader in reversed(list(self._catalog.readers_of(node)))}
        for reader in (readers | self._late.get(node.id, {})).values():
            if self._catalog.is_unusable(reader):
                yield Link(kind="unproven", reader=reader.id, producer=node.id)
            for link in links_above(reader, self._catalog, self._contents, node.id):
                if (
                    outputs is None
                    or link.kind != "proven"
                    or self._carries(link, reader, node.manifest, outputs)
                ):
                    yield link
        for reader, origin in self._puzzled:
            if self._was_changed_after(node, origin, reader, outputs or node.manifest.run.written):
                entry = origin.entry
                yield Link(
                    kind="edited", reader=reader.id, producer=node.id, dataset=entry.name, path=entry.path
                )
        for output in outputs or node.manifest.run.written:
            yield from self._edited_after_move(node.manifest, output)

    def of_subject(self, subject: Resolved) -> Iterable[Link]:
        """A dataset is its content, whichever run wrote that; with no reader, the last version read."""
        start, outputs = subject.node, subject.outputs
        links = list(self.of(start, outputs))
        if not subject.is_latest:
            return links
        environment = subject.manifest.run.environment
        for output in outputs:
            for twin in self._catalog.with_content(output, environment):
                if twin.id != start.id and (
                    same := list(filter(output.same_content, twin.outputs_like(output)))
                ):
                    links += [replace(link, producer=start.id) for link in self.of(twin, same)]
        for output in () if links else outputs:
            versions = self._catalog.writers_of(
                output.id or "", output.partition, Scope(environment, without=start.id)
            )
            read = (
                list(self.of(node, node.outputs_like(output))) for node in islice(versions, _MOST_VERSIONS)
            )
            links += [
                replace(link, kind="earlier", producer=start.id) for link in next(filter(None, read), [])
            ]
        return {link: None for link in links if link.reader != start.id}

    def _carries(self, link: Link, reader: Node, producer: Manifest, outputs: list[Entry]) -> bool:
        entries = (origin.entry for origin in reader.origins if origin.entry.name == link.dataset)
        supplies = (
            supply for entry in entries for supply in self._contents.supplies(producer.run, entry) or ()
        )
        return any(supply.output in outputs for supply in supplies)

    def _edited_after_move(self, writer: Manifest, output: Entry) -> Iterator[Link]:
        """Its last version was read at another place, so what no run wrote there since stands for it."""
        run = writer.run
        versions = self._catalog.writers_of(output.id or "", None, Scope(run.environment, before=run.time))
        if output.kind != "file" or (last := next(versions, None)) is None:
            return
        then = last.outputs_like(output)
        readers = filter(None, (reader.manifest for _, reader in self._catalog.readers_of(last)))
        places = {
            entry.location
            for reader in readers
            for entry in reader.run.inputs
            if last.id in entry.producers and entry.location not in (None, output.location)
            if any(old.same_content(entry) and old.location != entry.location for old in then)
        }
        words = [place[1] for place in places if place]
        for reader in self._search.through(words, run.time) if words else ():
            for entry in (origin.entry for origin in reader.origins if not origin.producers):
                if entry.location in places and self._wrote_last(writer.id, output, reader):
                    yield Link(
                        kind="edited",
                        reader=reader.id,
                        producer=writer.id,
                        dataset=entry.name,
                        path=entry.path,
                    )

    def _wrote_last(self, writer: str, output: Entry, reader: Node) -> bool:
        """Tell whether a run was the last to write an output's place before a reader ran."""
        if reader.manifest is None:
            return False
        scope = Scope(reader.manifest.run.environment, before=reader.manifest.run.time)
        nodes = (attempt.node for attempt in self._catalog.attempts_on(output, scope, located=True))
        return next((last.id for last in nodes if last and last.id != reader.id), None) == writer

    def _was_changed_after(
        self, node: Node, origin: InputOrigin, reader: Node, outputs: Iterable[Entry]
    ) -> bool:
        """Tell whether a run was the last to write where a reader then found what no run had written."""
        entry = origin.entry
        return node.id not in (reader.id, *origin.producers) and any(
            output.location
            and (output.location == entry.location or overlap(output, entry))
            and self._wrote_last(node.id, output, reader)
            for output in outputs
        )

    def _find_late_readers(self, since: int) -> None:
        if self._searched_since is not None and since >= self._searched_since:
            return
        until, self._searched_since = self._searched_since, since
        # The word starts both producerUnknown and producerUnchecked.
        for reader in self._search.through(["producerUn"], since, until):
            for origin in reader.origins:
                for producer in origin.producers[len(origin.entry.producers) :]:
                    self._late.setdefault(producer, {})[reader.id] = reader
                if origin.unknown:
                    self._puzzled.append((reader, origin))
