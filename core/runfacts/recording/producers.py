"""Linking a step to the manifests that it descends from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.datasets import Dataset
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.model.text import without_credentials
from runfacts.recording.step import Upstream
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import CutShortError, Scope
from runfacts.store.producers import ProducerFinder, Provenance
from runfacts.store.store import each

_MOST_TRIED = 100
_ABSENT = ("not-found", "no-match")


def complete_input(
    seen: Observation, dataset: Dataset, observer: Observer, finder: ProducerFinder
) -> tuple[Observation, Provenance]:
    """Add an input's producers and table digest. A producer's digest of the same bytes spares the work."""
    if not seen.entry.digests:  # then its rows are all that a producer can be found by
        seen = observer.with_table(seen, dataset.table, frame=dataset.frame, known=dataset.digest)
    linked, found = link_input(seen, observer, finder, dataset)
    seen = replace(seen, entry=linked)
    known = found.output.table if found.output else None
    if linked.digests:
        seen = replace(seen, entry=replace(linked, value=found.output.value if found.output else None))
        seen = observer.with_table(seen, dataset.table, frame=dataset.frame, known=known)
    elif (
        known and linked.table and known.digest == linked.table.digest and not isinstance(dataset.table, dict)
    ):
        # The producer's ignoreColumns and round carry down.
        seen = replace(seen, entry=replace(linked, table=replace(known, where=linked.table.where)))
    return seen, found


def link_input(
    seen: Observation, observer: Observer, finder: ProducerFinder, dataset: Dataset
) -> tuple[Entry, Provenance]:
    """Return an input's entry with its producers, or with the word that they are unknown."""
    entry, expected = seen.entry, dataset.expects_producer
    if not entry.identity:
        return entry, Provenance()
    try:
        found = finder.find(entry, seen.listings.get, dataset.producer_hint)
        if not (found.producers or found.changed_outside):
            found = _moved_here(entry, observer, finder) or found
    except StoreError:
        return replace(entry, producer_unknown=expected, producer_unchecked=not expected), Provenance()
    producers = tuple(sorted(manifest.id for manifest in found.producers))
    unknown = found.unknown or (expected and not producers)
    unchecked = found.cut_short and not unknown  # either way, a reader looks again
    return replace(entry, producers=producers, producer_unknown=unknown, producer_unchecked=unchecked), found


def _moved_here(entry: Entry, observer: Observer, finder: ProducerFinder) -> Provenance | None:
    """Find the run that wrote an input at another place, from which it has since been moved."""
    made = finder.first_writer(entry) if entry.bytes and entry.location else None
    if made is None or made[1].location is None:
        return None
    try:
        observer.stat(made[1])
    except UnresolvedError as error:
        if error.reason in _ABSENT and error.culprit is None:
            return Provenance((made[0],), made[1], time=made[0].run.time)
    return None


def changed_outside(entry: Entry, writer: Manifest) -> str:
    return (
        f"the input {entry.name} was changed outside the pipeline: {entry.path} is not what "
        f"{writer.run.transformation.id} wrote in {writer.id[:12]}"
    )


def declared_parents(upstream: Iterable[Upstream], run: Run, catalog: Catalog) -> set[str]:
    """Return the ids of the manifests that the orchestrator puts before a run."""
    parents: set[str] = set()
    for parent in upstream:
        if parent.manifest_id is not None:
            parents.add(parent.manifest_id)
        elif parent.step is not None:
            parents.update(_of_step(without_credentials(parent.step), run, catalog))
        elif parent.dataset and (
            found := last_writer(parent.dataset, parent.partition, run.environment, catalog)
        ):
            parents.add(found.id)
    return parents


def last_writer(
    dataset: str, partition: str | None, environment: str | None, catalog: Catalog
) -> Manifest | None:
    """Return the latest manifest of a dataset whose attempt stands."""
    with suppress(CutShortError):
        for node in catalog.writers_of(
            without_credentials(dataset), partition, Scope(environment, most=_MOST_TRIED)
        ):
            if node.manifest and catalog.store.may_be_producer(node.manifest):
                return node.manifest
    return None


def _of_step(name: str, run: Run, catalog: Catalog) -> Iterator[str]:
    """Yield the manifest of the latest try of each index and partition, unless that try came to nothing."""
    latest: dict[tuple[str | None, str | None], str | None] = {}
    for attempt in catalog.attempts_of(run.run_id, name, Scope(run.environment)):
        if attempt.record and attempt.start and (context := attempt.start.run.context):
            stands = attempt.record.outcome in (None, "succeeded")
            latest.setdefault(
                (context.step, context.partition), attempt.record.manifest_id if stands else None
            )
    return filter(None, latest.values())


def without_vacant_partitions(run: Run, catalog: Catalog) -> Run:
    """Leave out the partitions that a step asked for, that hold nothing, and that no run ever wrote.

    A step that depends on all of a daily dataset would otherwise store an entry for each day since its start.
    """
    counts = Counter(entry.id for entry in run.inputs)
    vacant = [entry for entry in run.inputs if entry.is_vacant and counts[entry.id] > 1]
    with suppress(StoreError):
        times = each(
            lambda entry: catalog.last_written(entry.id or "", entry.partition), vacant, catalog.store
        )
        never = {entry.name: entry for entry, time in zip(vacant, times, strict=True) if not time}
        kept = [entry for entry in run.inputs if entry.name not in never]
        # Of a dataset that never ran at all, one entry stays, to say that the step reads it.
        present = {entry.id for entry in kept}
        kept += {entry.id: entry for entry in never.values() if entry.id not in present}.values()
        unlocated = {
            f"partitions of {entry.id} that never ran" for entry in never.values() if not entry.location
        }
        runtime = run.runtime and replace(
            run.runtime, unseen=tuple(sorted({*run.runtime.unseen, *unlocated}))
        )
        return replace(run, inputs=tuple(kept), runtime=runtime)
    return run
