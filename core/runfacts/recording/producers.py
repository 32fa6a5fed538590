"""Linking a step to the manifests that it descends from."""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.model.text import without_credentials
from runfacts.recording.step import Dataset, Upstream
from runfacts.store import index
from runfacts.store.attempts import step_prefix, time_of
from runfacts.store.producers import ProducerFinder, Provenance
from runfacts.store.store import Store

_MOST_TRIED = 100


def complete_input(
    seen: Observation, dataset: Dataset, observer: Observer, finder: ProducerFinder
) -> tuple[Observation, Provenance]:
    """Add an input's producers and table digest. A producer's digest of the same bytes spares the work."""
    if not seen.entry.digests:  # then its rows are all that a producer can be found by
        seen = observer.with_table(seen, dataset.table, frame=dataset.frame)
    linked, found = _link(seen, finder, dataset.expects_producer, dataset.pointed_to)
    seen = replace(seen, entry=linked)
    if linked.digests:
        known = found.output.table if found.output else None
        seen = observer.with_table(seen, dataset.table, frame=dataset.frame, known=known)
    return seen, found


def _link(
    seen: Observation, finder: ProducerFinder, expected: bool, preferred: str | None
) -> tuple[Entry, Provenance]:
    """Return an input's entry with its producers, or with the word that they are unknown."""
    entry = seen.entry
    if not entry.identity:
        return entry, Provenance()
    try:
        found = finder.find(entry, seen.listings.get, preferred)
    except StoreError:
        return replace(entry, producer_unknown=expected, producer_unchecked=not expected), Provenance()
    producers = tuple(sorted(manifest.id for manifest in found.producers))
    unknown = found.unknown or (expected and not producers)
    unchecked = found.cut_short and not unknown  # either way, a reader looks again
    return replace(entry, producers=producers, producer_unknown=unknown, producer_unchecked=unchecked), found


def changed_outside(entry: Entry, writer: Manifest) -> str:
    return (
        f"the input {entry.name} was changed outside the pipeline: {entry.path} is not what "
        f"{writer.run.transformation.id} wrote in {writer.id[:12]}"
    )


def declared_parents(upstream: Iterable[Upstream], run: Run, store: Store) -> set[str]:
    """Return the ids of the manifests that the orchestrator puts before a run."""
    parents: set[str] = set()
    for one in upstream:
        if one.manifest_id is not None:
            parents.add(one.manifest_id)
        elif one.step is not None:
            parents.update(_of_step(without_credentials(one.step), run, store))
        elif one.dataset is not None:
            parents.update(
                islice(_of_dataset(without_credentials(one.dataset), one.partition, run, store), 1)
            )
    return parents


def _of_step(name: str, run: Run, store: Store) -> Iterator[str]:
    """Yield the manifest of the latest try of each index and partition, unless that try came to nothing."""
    latest: dict[tuple[str | None, str | None], tuple[int, str | None]] = {}
    for attempt in store.attempts.find(step_prefix(run.run_id, name)):
        start = store.attempts.read_start(attempt.id)
        context = start.run.context if start else None
        if start is not None and context is not None and context.environment == run.environment:
            stands = attempt.manifest_id if attempt.outcome in (None, "succeeded") else None
            slot = (context.step, context.partition)
            if slot not in latest or time_of(attempt.id) > latest[slot][0]:
                latest[slot] = (time_of(attempt.id), stands)
    return (manifest_id for _, manifest_id in latest.values() if manifest_id is not None)


def _of_dataset(dataset: str, partition: str | None, run: Run, store: Store) -> Iterator[str]:
    for manifest in islice(store.manifests(index.by_dataset(dataset, partition)), _MOST_TRIED):
        wrote = any(
            output.id == dataset and partition in (None, output.partition) for output in manifest.run.outputs
        )
        if wrote and manifest.run.environment == run.environment and store.may_be_producer(manifest):
            yield manifest.id
