"""Questions to a store. Nothing else reads the index.

Every query is lazy and newest first. It confirms each intact manifest against the question, and yields the
damaged and missing ones too: a REF gives those their place, `why` refuses, and a recorder skips them.
"""

import heapq
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import groupby, islice, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest, Role
from runfacts.model.paths import ancestors
from runfacts.model.reading import ParsedManifest
from runfacts.store import attempts, index
from runfacts.store.layout import manifest_key
from runfacts.store.nodes import AttemptView, CutShortError, InputOrigin, Node, Scope
from runfacts.store.store import Store, each

_IS_SPELLED_ONE_WAY = re.compile(r"[ !#-.0-\[\]-~]*").fullmatch  # by any writer of JSON
_STARTS_KEPT = 256
_MOST_TRIED = 10  # starts, for the name of an output that may have been declared only later


class Dated(NamedTuple):
    """A manifest with its time in the index, which a damaged one cannot tell."""

    time: int
    node: Node


class Catalog:
    """A store's manifests and attempts, each manifest read once. Every method raises StoreError.

    While `recording`, others write too, so only intact manifests are remembered.
    """

    def __init__(self, store: Store, *, recording: bool = False) -> None:
        self.store = store
        self.settings = store.settings
        self.scope = Scope(store.settings.environment or ...)  # what a command was asked to look at
        self.read_start = lru_cache(_STARTS_KEPT)(store.attempts.read_start)
        self._recording = recording
        self._nodes: dict[str, Node] = {}
        self._listings: dict[str, Listing | None] = {}

    # Records, by name.

    def get(self, manifest_id: str) -> Node:
        node = self._nodes.get(manifest_id) or self._load(manifest_id)
        if node.manifest or not self._recording:
            self._nodes[manifest_id] = node
        return node

    def adopt(self, loaded: ParsedManifest) -> Node:
        """Take in a manifest that is at hand already, and need not be in the store."""
        if loaded.damage is None:
            self._listings.update(loaded.manifest.listings)
        known = self._nodes.get(loaded.manifest.id)
        if known is None or known.loaded is not loaded:
            known = self._nodes[loaded.manifest.id] = Node(self, loaded.manifest.id, loaded)
        return known

    def listing(self, digest: str) -> Listing | None:
        """Fetch a tree's listing, or None if it is missing or damaged."""
        if digest not in self._listings:
            self._listings[digest] = self.store.intact_listing(digest)
        return self._listings[digest]

    def is_lost(self, node: Node) -> bool:
        """Tell a missing manifest that was there from one whose writer was killed first, or is at work.

        Nothing indexes attempts by manifest, so the first call lists them all. A recorder never asks.
        """
        is_promised = node.state == "missing" and node.id in self._promised
        return is_promised and not node.is_pruned and not self.store.holds(manifest_key(node.id))

    def is_unusable(self, node: Node) -> bool:
        """Tell whether a manifest that the index points to should be able to answer, and cannot."""
        return node.state == "damaged" or self.is_lost(node)

    def is_empty(self) -> bool:
        return not any(self._hits([index.BY_TIME]))

    def ids_starting(self, prefix: str) -> list[str]:
        """Return the indexed manifest ids that start with 8 or more digits."""
        return sorted(hit.id for hit in self._hits([index.by_id(prefix)]) if hit.id.startswith(prefix))

    # What the store has a history of. The cost grows with the number of names, and not with their runs.

    def datasets(self) -> list[str]:
        """Return the id of every dataset that a manifest has as an output, or an attempt declared as one."""

        def written(key: index.Key) -> Iterator[str]:
            manifests = filter(None, (self.get(hit.id).manifest for hit in self._hits([key])))
            ids = (output.id or "" for manifest in manifests for output in manifest.run.outputs)
            return (name for name in ids if index.by_dataset(name) == key)

        def declared(key: index.Key) -> Iterator[str]:
            starts = filter(None, (self.read_start(hit.id) for hit in islice(self._hits([key]), _MOST_TRIED)))
            ids = (watched.entry.id or "" for start in starts for watched in start.declared.outputs)
            return (name for name in ids if index.attempts_by_dataset(name) == key)

        found = self._names("dataset", written)
        return sorted(
            found | self._names("attempt-dataset", declared, set(map(index.attempts_by_dataset, found)))
        )

    def partitions_of(self, dataset: str) -> list[str]:
        """Return a dataset's partitions that have a manifest. None do if its latest manifest has none."""

        def named(nodes: Iterable[Node]) -> set[str]:
            outputs = (output for node in nodes if node.manifest for output in node.manifest.run.outputs)
            return {
                output.partition
                for output in outputs
                if output.id == dataset and output.partition is not None
            }

        intact = (node for node in self.writers_of(dataset, None, self.scope) if node.manifest)
        if not (latest := named(islice(intact, 1))):
            return []
        hits = (
            hit for hit in self._hits([index.by_dataset(dataset)]) if hit.id in self._newest_of_partitions
        )
        return sorted(latest | named(self.get(hit.id) for hit in hits))

    def steps(self) -> list[str]:
        """Return the name of every step. Those that only release 0.1 recorded need `reindex` first."""

        def started(key: index.Key) -> Iterator[str]:
            starts = filter(None, (self.read_start(hit.id) for hit in self._hits([key])))
            return (start.run.transformation.id for start in starts)

        return sorted(self._names("attempt-step", started))

    def attempts_at(self, dataset: str) -> Iterator[AttemptView]:
        """Yield the attempts that set out to write a dataset, in any partition."""
        return self._attempts([index.attempts_by_dataset(dataset)], self.scope)

    def attempts_of_step(self, step: str, scope: Scope) -> Iterator[AttemptView]:
        """Yield the attempts of a step, in every run."""
        return self._attempts([index.attempts_by_step(step)], scope)

    def _names(
        self, kind: str, names_in: Callable[[index.Key], Iterator[str]], known: Collection[index.Key] = ()
    ) -> set[str]:
        """The index holds only hashes, so each key's name is read from its newest record."""
        keys = (key for key in index.every_key(kind, self.store.backend) if key not in known)
        return set(filter(None, each(lambda key: next(names_in(key), None), keys, self.store)))

    @cached_property
    def _newest_of_partitions(self) -> set[str]:
        return set(index.newest_of_each_partition(self.store.backend))

    # Manifests, by what they wrote or read.

    def writers_of(self, dataset: str, partition: str | None, scope: Scope) -> Iterator[Node]:
        """Yield the manifests that have a dataset as an output: in any partition, or in the one given."""
        for node in self._select([index.by_dataset(dataset, partition)], scope):
            if node.manifest is None or any(
                output.id == dataset and partition in (None, output.partition)
                for output in node.manifest.run.outputs
            ):
                yield node

    def last_written(self, dataset: str, partition: str | None = None) -> int:
        """Return the time of a dataset's latest manifest, or 0."""
        return next((hit.time for hit in self._hits([index.by_dataset(dataset, partition)])), 0)

    def with_content(self, entry: Entry, environment: str | None) -> Iterator[Node]:
        """Yield the manifests that may have written an entry's very content, under its id or at its place."""
        return self._select(index.by_content(entry, environment), Scope(environment))

    def writers_with(self, digest: str, scope: Scope) -> Iterator[Node]:
        """Yield the manifests that have this digest as a whole output, under any name."""
        return self._select([index.by_output(digest)], scope)

    def with_digest(self, digest: str, role: Role, scope: Scope, at: Entry | None = None) -> Iterator[Node]:
        """Yield the manifests that may have these bytes as an entry, or as a file of one.

        The files of a large tree are not in the index, but its folder is: `at` says where the file lies.
        """
        by_digest = index.by_output if role == "output" else index.by_input
        by_folder = index.by_tree_folder if role == "output" else index.by_input_folder
        trees = (hit.id for hit in self._hits([index.by_member(digest)]))
        keys = [by_digest(name) for name in (digest, *trees)]
        if at is not None and at.path is not None and not at.is_tree:
            keys += [by_folder(at.root, folder) for folder in ancestors(at.path)]
        return self._select(keys, scope)

    def trees_at(self, root: str | None, folder: str, scope: Scope) -> Iterable[Node]:
        """Find the manifests that wrote a tree at a folder. The answer can be gone through many times."""
        hits = self._hits([index.by_tree_folder(root, folder)])
        return _Repeatable(self, list(islice(hits, scope.most and scope.most + 1)), scope)

    def writers_below(self, root: str | None, folder: str, scope: Scope) -> Iterator[Node]:
        return self._select([index.written_below(root, folder)], scope)

    def is_written_below(self, root: str | None, folder: str) -> bool:
        return any(self._hits([index.written_below(root, folder)]))

    def removers_of(self, root: str | None, path: str, scope: Scope) -> Iterator[Node]:
        """Yield the manifests that may have removed a path, or a folder above it."""
        return self._select([index.by_removal(root, at) for at in (path, *ancestors(path))], scope)

    def readers_of(self, node: Node) -> Iterator[Dated]:
        """Yield the manifests that named one as a producer or a parent when they were recorded."""
        return self._dated([index.by_link(node.id)])

    def mentioning(
        self, words: Collection[str], since: int = 0, until: int | None = None
    ) -> Iterator[Node | None]:
        """Go through all manifests, for a question that the index cannot answer.

        Yields None for each whose text holds none of the words, so that the caller can stop at any point.
        """
        needles = [word.encode() for word in words if _IS_SPELLED_ONE_WAY(word)]

        def look(hit: index.Hit) -> Node | None:
            with suppress(StoreError, DocumentError):
                text = self.store.backend.read(manifest_key(hit.id), self.settings.max_document_bytes)
                if text is None or (len(needles) == len(words) and not any(map(text.__contains__, needles))):
                    return None
            node = self._nodes.get(hit.id) or self._load(hit.id)  # not kept: there may be millions
            return node if _is_in(self.scope, node) else None

        hits = takewhile(lambda hit: hit.time >= since, self._hits([index.BY_TIME]))
        return each(look, _within(Scope(before=until), hits), self.store)

    def manifests_of(self, run_id: str) -> Iterator[Dated]:
        return self._dated([index.by_run(run_id)])

    # Attempts.

    def attempts_on(self, entry: Entry, scope: Scope, *, located: bool = False) -> Iterator[AttemptView]:
        """Yield the attempts that set out to write an entry's place.

        Unless `located`, also those that set out to write its dataset before they knew where.
        """
        targets = (entry,) if located else (entry, replace(entry, path=None))
        return self._attempts(set(map(index.attempts_by_target, targets)), scope)

    def attempts_of(self, run_id: str, step: str | None, scope: Scope) -> Iterator[AttemptView]:
        """Yield the attempts of a run, or of one of its steps."""
        if step is None:
            return self._attempts([index.attempts_by_run(run_id)], scope)
        records = self.store.attempts.find(attempts.step_prefix(run_id, step))
        views = [AttemptView(self, record.id, attempts.time_of(record.id), record) for record in records]
        views.sort(key=lambda view: view.time, reverse=True)
        return (view for view in views if _admits(scope, view))

    def newest(
        self, dataset: str | None = None, partition: str | None = None
    ) -> Iterator[Dated | AttemptView]:
        """Yield the manifests and the attempts of the store or of a dataset, merged by time."""
        manifests = index.BY_TIME if dataset is None else index.by_dataset(dataset, partition)
        tried = index.ATTEMPTS_BY_TIME if dataset is None else index.attempts_by_dataset(dataset)
        streams = (
            ((hit, True) for hit in self._hits([manifests])),
            ((hit, False) for hit in self._hits([tried])),
        )
        for hit, is_manifest in heapq.merge(*streams, reverse=True):
            yield Dated(hit.time, self.get(hit.id)) if is_manifest else AttemptView(self, hit.id, hit.time)

    # Ancestry.

    def ancestors(self, *starts: Node) -> Iterator[Node]:
        """Yield the starts, then each of their ancestors once, nearest first. The depth has no limit."""
        seen = {start.id for start in starts}
        pending = deque(starts)
        while pending:
            node = pending.popleft()
            yield node
            for manifest_id in node.upstream:
                if manifest_id not in seen:
                    seen.add(manifest_id)
                    pending.append(self.get(manifest_id))

    def origins_of(self, reader: Manifest) -> tuple[InputOrigin, ...]:
        """Say where each input came from, looking again where the recorder could not tell."""
        from runfacts.store.producers import ProducerFinder

        finder = ProducerFinder(self, reader.run.environment, reader=reader)
        return tuple(finder.origin(entry) for entry in reader.run.inputs)

    def _load(self, manifest_id: str) -> Node:
        try:
            return Node(self, manifest_id, self.store.load(manifest_id))
        except DocumentError as error:
            return Node(self, manifest_id, error=error)
        except StoreError as error:
            if self._recording:
                raise
            self.store.holds(manifest_key(manifest_id))  # raises in turn, unless this one file is to blame
            problem = f"cannot be read: {error.cause}"
            return Node(self, manifest_id, error=DocumentError("unreadable", problem))

    @cached_property
    def _promised(self) -> set[str | None]:
        return {
            record.manifest_id for record in self.store.attempts.find("") if record.outcome == "succeeded"
        }

    def _hits(self, keys: Iterable[index.Key]) -> Iterator[index.Hit]:
        merged = heapq.merge(*(key.hits(self.store.backend) for key in keys), reverse=True)
        return (hit for hit, _ in groupby(merged))

    def _dated(self, keys: Iterable[index.Key]) -> Iterator[Dated]:
        return (Dated(hit.time, self.get(hit.id)) for hit in self._hits(keys))

    def _select(self, keys: Iterable[index.Key], scope: Scope) -> Iterator[Node]:
        return iter(_Repeatable(self, self._hits(keys), scope))

    def _attempts(self, keys: Iterable[index.Key], scope: Scope) -> Iterator[AttemptView]:
        views = (AttemptView(self, hit.id, hit.time) for hit in _within(scope, self._hits(keys)))
        return (view for view in views if _admits(scope, view))


class _Repeatable:
    def __init__(self, catalog: Catalog, hits: Iterable[index.Hit], scope: Scope) -> None:
        self._catalog, self._hits, self._scope = catalog, hits, scope

    def __iter__(self) -> Iterator[Node]:
        nodes = (self._catalog.get(hit.id) for hit in _within(self._scope, self._hits))
        return (node for node in nodes if _is_in(self._scope, node))


def _is_in(scope: Scope, node: Node) -> bool:
    return scope.environment is ... or node.may_be_of(scope.environment)


def _within(scope: Scope, hits: Iterable[index.Hit]) -> Iterator[index.Hit]:
    wanted = (
        hit for hit in hits if hit.id != scope.without and (scope.before is None or hit.time < scope.before)
    )
    for count, hit in enumerate(wanted):
        if count == scope.most:
            raise CutShortError
        yield hit


def _admits(scope: Scope, attempt: AttemptView) -> bool:
    """One whose start cannot be read may be of any environment."""
    return scope.environment is ... or not attempt.start or attempt.start.run.environment == scope.environment
