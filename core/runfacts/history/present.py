"""The records that speak for a store's present: the latest manifests, and the attempts that went wrong.

Only the newest records of each dataset and partition are read, so a longer history costs no more.
"""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from runfacts.audit.bearing import is_xcom
from runfacts.audit.contents import overlap
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import AttemptView, Node
from runfacts.store.store import each

_SPARE_ATTEMPTS = 50  # that are looked through, beyond two for each partition

Slot = tuple[str, str | None, str | None]  # a step's name, its mapped index and its partition


class Head(NamedTuple):
    """The latest manifest of a dataset or of one partition. A damaged or lost one has no `output`."""

    node: Node
    output: Entry | None


class Latest(Struct, frozen=True):
    """What a store last heard of one dataset, by partition. None stands for a dataset without any."""

    id: str
    heads: dict[str | None, Head]
    setbacks: dict[str | None, AttemptView]  # a last attempt that failed, has not ended or left no manifest

    @property
    def newest(self) -> Manifest | None:
        manifests = (head.node.manifest for head in self.heads.values() if head.node.manifest)
        return max(manifests, key=lambda manifest: manifest.run.time, default=None)


class Uplink(NamedTuple):
    """From a run up to the run that now stands for one of its producers or parents."""

    above: Node
    read: Entry | None = None  # None for a declared parent
    written: Entry | None = None  # the producer's output, where it is that dataset or lies around it


class Present:
    """The latest manifest of every dataset and partition, and what each rests on. Raises StoreError."""

    def __init__(self, catalog: Catalog, datasets: Iterable[Latest]) -> None:
        self._catalog = catalog
        self.datasets = {latest.id: latest for latest in datasets}
        heads = (head.node for latest in self.datasets.values() for head in latest.heads.values())
        # Beside the heads, the runs that they rest on and that no dataset ends in, such as one that
        # only hands on a value, or whose table a later step updates.
        self.runs = {node.id: node for node in heads if node.manifest}
        self._whole = {
            latest.heads[None].node.id for latest in self.datasets.values() if None in latest.heads
        }
        self.links: dict[str, list[Uplink]] = {}
        pending = sorted(self.runs.values(), key=_time)
        self._slots = {slot_of(node.manifest.run): node for node in pending if node.manifest}
        while pending:
            node = pending.pop()
            self.links[node.id] = list(self._links_of(node))
            for link in self.links[node.id]:
                if link.above.id not in self.runs:
                    self.runs[link.above.id] = link.above
                    pending.append(link.above)

    def head_of(self, output: Entry) -> Head | None:
        latest = self.datasets.get(output.id or "")
        return latest.heads.get(output.partition) if latest else None

    def above(self, ids: Iterable[str]) -> set[str]:
        """Return these runs, and all that they rest on."""
        found = set(ids) & self.runs.keys()
        pending = list(found)
        while pending:
            fresh = {link.above.id for link in self.links[pending.pop()]} - found
            found |= fresh
            pending += fresh
        return found

    def _links_of(self, node: Node) -> Iterator[Uplink]:
        reads = [(origin.entry, producer) for origin in node.origins for producer in origin.producers]
        for entry, manifest_id in [*reads, *((None, parent) for parent in node.declared)]:
            producer = self._catalog.get(manifest_id)
            if producer.manifest is None:
                continue
            run = producer.manifest.run
            written = _source_of(entry, producer) if entry else None
            head = self.head_of(written) if written else None
            rerun = head.node.manifest if head else None
            if head and rerun and rerun.run.transformation.id == run.transformation.id:
                producer = head.node
            elif producer.id not in self.runs:
                producer = self._standing_for(producer, slot_of(run), node)
            if producer.id != node.id:
                yield Uplink(producer, entry, written)

    def _standing_for(self, producer: Node, slot: Slot, reader: Node) -> Node:
        """Return the newest known run of the producer's step, unless a whole dataset has missed that run."""
        newest = self._slots.setdefault(slot, producer)
        is_missed = reader.id in self._whole and _time(newest) > _time(reader)
        return producer if is_missed else newest


def slot_of(run: Run) -> Slot:
    return run.transformation.id, run.context.step if run.context else None, run.partition


def _time(node: Node) -> int:
    return node.manifest.run.time if node.manifest else 0


def _source_of(entry: Entry, producer: Node) -> Entry | None:
    around = (
        output
        for output in (producer.manifest.run.written if producer.manifest else ())
        if overlap(output, entry) or output.same_content(entry)
    )
    return next(iter(producer.outputs_like(entry)), None) or next(around, None)


def latest_of_all(catalog: Catalog, names: Iterable[str]) -> Iterator[Latest | None]:
    """Yield the latest of each dataset, or None for one that holds no data: an XCom, or one never written."""
    return each(lambda name: _latest(catalog, name), names, catalog.store)


def _latest(catalog: Catalog, dataset: str) -> Latest | None:
    partitions: list[str | None] = [*catalog.partitions_of(dataset)] or [None]
    heads = {partition: head for partition in partitions if (head := _head(catalog, dataset, partition))}
    if any(head.output and is_xcom(head.output) for head in heads.values()):
        return None
    latest = Latest(dataset, heads, {})
    most = _SPARE_ATTEMPTS + 2 * len(heads)
    streams = [_last_of_each(catalog.attempts_at(dataset), latest, most)]
    if (newest := latest.newest) is not None:
        # An observed step that fails has declared nothing, so it is found by its name alone.
        tries = catalog.attempts_of_step(newest.run.transformation.id, catalog.scope)
        streams.append(_last_of_each(tries, latest, most, like=newest.run))
    for stream in streams:
        latest.setbacks.update(stream)
    return latest if heads or latest.setbacks else None


def _head(catalog: Catalog, dataset: str, partition: str | None) -> Head | None:
    for node in catalog.writers_of(dataset, partition, catalog.scope):
        if catalog.is_unusable(node):
            return Head(node, None)
        if node.manifest and catalog.store.may_be_producer(node.manifest):
            outputs = (output for output in node.manifest.run.outputs if output.id == dataset)
            return Head(node, next(output for output in outputs if partition in (None, output.partition)))
    return None


def _last_of_each(
    attempts: Iterable[AttemptView], latest: Latest, most: int, like: Run | None = None
) -> Iterator[tuple[str | None, AttemptView]]:
    """Yield each partition's last attempt, if it went wrong. With `like`, these are a step's attempts."""
    is_whole = not any(latest.heads)
    settled: set[str | None] = set()
    for attempt in islice(attempts, most):
        if attempt.record is None or attempt.record.outcome == "skipped":
            continue
        manifest, start = attempt.node and attempt.node.manifest, attempt.start
        run = manifest.run if manifest else start.run if start else None
        declared = [watched.entry for watched in start.declared.outputs] if start else []
        outputs = manifest.run.outputs if manifest else declared
        partitions = {output.partition for output in outputs if output.id == latest.id}
        if like is not None and (run is None or slot_of(run)[:2] != slot_of(like)[:2]):
            continue
        if like is not None and not partitions and _is_setback(attempt) and not all(map(is_xcom, declared)):
            continue  # the same block, at work on other datasets
        partitions = {None} if is_whole else partitions or {run.partition if run else None}
        if _is_setback(attempt):
            yield from ((partition, attempt) for partition in partitions - settled)
        if is_whole:
            return
        settled |= {None, *partitions}  # an attempt of no known partition counts only as the very last


def _is_setback(attempt: AttemptView) -> bool:
    record = attempt.record
    return record is not None and (record.outcome != "succeeded" or record.manifest_id is None)


def last_attempts(catalog: Catalog) -> dict[str, AttemptView]:
    """Return the last attempt of each step, leaving out those that were skipped."""

    def last(step: str) -> AttemptView | None:
        attempts = islice(catalog.attempts_of_step(step, catalog.scope), _SPARE_ATTEMPTS)
        return next((view for view in attempts if view.record and view.record.outcome != "skipped"), None)

    steps = catalog.steps()
    found = zip(steps, each(last, steps, catalog.store), strict=True)
    return {step: attempt for step, attempt in found if attempt is not None}
