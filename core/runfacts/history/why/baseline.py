"""The run that `why` compares with: the one before, or that of a date."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice

from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.model.policy import SCHEDULING_PREFIX
from runfacts.model.times import parse_time
from runfacts.store.catalog import Catalog
from runfacts.store.names import runs_of_step
from runfacts.store.nodes import Scope

_RECENT_PARTITIONS = 64
_DAY = 86_400_000_000
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(:\d\d(?:\.\d+)?)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)


def previous_run(manifest: Manifest, outputs: list[Entry], catalog: Catalog) -> Manifest | None:
    """Return the run before: of the same dataset, else at the same place, else of the same step."""
    found = chain(
        (_previous_of(manifest, output, catalog) for output in outputs),
        (_previous_at(manifest, output, catalog) for output in outputs),
    )
    return next(filter(None, found), None) or _previous_of_step(manifest, catalog)


def is_date(text: str) -> bool:
    return _DATE.fullmatch(text) is not None


def run_of_date(text: str, manifest: Manifest, outputs: list[Entry], catalog: Catalog) -> Manifest:
    """Return the partition of that name, else the last run up to then, else the run for that logical date.

    A date alone means its end, and times are UTC unless they say otherwise. Raises DocumentError.
    """
    day, minute, second, zone = _DATE.findall(text)[0]
    start = parse_time(f"{day}T{minute or '00:00'}{second or ':00'}{zone or 'Z'}")
    if start is None:
        raise DocumentError("invalid", f"{text} is no date")
    end = start + (1_000_000 if second else 60_000_000 if minute else _DAY)

    def earlier(partition: str | None, before: int | None = None) -> Iterator[Manifest]:
        if outputs:
            return _earlier(manifest, outputs[0].id or "", partition, catalog, before)
        return (
            run for run in _of_step(manifest, catalog, partition) if before is None or run.run.time < before
        )

    own = outputs[0].partition if outputs else manifest.run.partition
    scheduled = (other for other in earlier(None) if _logical_date(other).startswith(text))
    ways = (
        earlier(text) if own not in (None, text) else (),
        earlier(own, end),
        earlier(None, end),
        scheduled,
    )
    if (found := next(chain(*ways), None)) is None:
        raise DocumentError(
            "unreadable", f"no earlier run had been recorded by {text}; runfacts log lists them"
        )
    return found


def replaced_run(before: Manifest, after: Manifest, catalog: Catalog) -> Manifest | None:
    """If partitions update one place in turn, return the last run of `after`'s partition up to `before`."""
    for output in after.run.outputs:
        left = [
            entry for entry in before.run.outputs if output.location and entry.location == output.location
        ]
        is_other = output.partition is not None and any(entry.partition != output.partition for entry in left)
        if is_other and any(map(output.same_dataset, after.run.inputs)):
            with suppress(DocumentError):  # it is lost, so the two partitions are all there is to compare
                return next(
                    _earlier(after, output.id or "", output.partition, catalog, before.run.time), None
                )
    return None


def _logical_date(manifest: Manifest) -> str:
    name = f"{SCHEDULING_PREFIX}logical_date"
    return next((str(given.value) for given in manifest.run.parameters if given.name == name), "")


def _previous_of(manifest: Manifest, output: Entry, catalog: Catalog) -> Manifest | None:
    """Return the manifest before in the same partition, else one of the previous partition."""
    earlier = _earlier(manifest, output.id or "", output.partition, catalog)
    if (same := next(earlier, None)) is not None or output.partition is None:
        return same
    recent = list(
        islice(_earlier(manifest, output.id or "", None, catalog, kept_only=True), _RECENT_PARTITIONS)
    )
    own = in_order(output.partition)
    before = [
        (key, other)
        for other in recent
        for entry in other.run.outputs
        if entry.id == output.id and entry.partition is not None and (key := in_order(entry.partition)) < own
    ]
    # A backfill records partitions in any order. Of equals, `max` keeps the first, which is the newest.
    return max(before, key=lambda keyed: keyed[0])[1] if before else next(iter(recent), None)


def _previous_at(manifest: Manifest, output: Entry, catalog: Catalog) -> Manifest | None:
    """For a dataset that was renamed. A step that this one read from is no earlier run of it."""
    scope = Scope(manifest.run.environment, before=manifest.run.time)
    attempts = catalog.attempts_on(output, scope, located=True) if output.location else ()
    read = {producer for entry in manifest.run.inputs for producer in entry.producers}
    others = (attempt.node.manifest for attempt in islice(attempts, _RECENT_PARTITIONS) if attempt.node)
    for other in filter(None, others):
        if other.id not in {manifest.id, *read} and is_same_step(other.run, manifest.run):
            return other if catalog.store.may_be_producer(other) else None
    return None


def _previous_of_step(manifest: Manifest, catalog: Catalog) -> Manifest | None:
    """For a step with no output, or with other outputs each time."""
    context = manifest.run.context
    for other in islice(_of_step(manifest, catalog, None), _RECENT_PARTITIONS):
        theirs = other.run.context
        # A block of plain Python in a loop is a step of its own in each turn.
        is_same = (
            (theirs and theirs.step) == context.step if context and context.step else not manifest.run.outputs
        )
        if is_same or (other.run.run_id != manifest.run.run_id and _share_input(other.run, manifest.run)):
            return other
    return None


def is_same_step(before: Run, after: Run) -> bool:
    """Tell whether two runs are of one step, perhaps under two names."""
    return (
        before.transformation.id == after.transformation.id
        or _share_input(before, after)
        or not (before.inputs or after.inputs)
    )


def _share_input(before: Run, after: Run) -> bool:
    names = {name for entry in before.inputs for name in (entry.id, entry.location) if name}
    return any(entry.id in names or entry.location in names for entry in after.inputs)


def _of_step(manifest: Manifest, catalog: Catalog, partition: str | None) -> Iterator[Manifest]:
    run = manifest.run
    for node in runs_of_step(run.transformation.id, partition, catalog):
        other = node.manifest
        is_earlier = other and other.run.time < run.time and other.run.environment == run.environment
        if other and is_earlier and catalog.store.may_be_producer(other):
            yield other


def _earlier(
    manifest: Manifest,
    dataset: str,
    partition: str | None,
    catalog: Catalog,
    before: int | None = None,
    *,
    kept_only: bool = False,
) -> Iterator[Manifest]:
    run = manifest.run
    if run.recorded_at is not None:
        before = min(run.time + 1, before or run.time + 1)
    for node in catalog.writers_of(dataset, partition, Scope(run.environment, before, without=manifest.id)):
        if node.is_pruned and not kept_only:
            raise DocumentError(
                "unreadable", f"the earlier run of {dataset} was pruned, so nothing can be compared"
            )
        if catalog.is_unusable(node):  # the run before it must not pass for the previous one
            message = f"the previous manifest of {dataset}, {node.id[:12]}, is {node.state}: {node.problem}"
            raise DocumentError("invalid", f"{message}; name another with --baseline")
        if (other := node.manifest) is None or not catalog.store.may_be_producer(other):
            continue
        if run.recorded_at is None or (other.run.time, other.id) < (run.time, manifest.id):
            yield other


def in_order(partition: str) -> list[str]:
    """Sort numbers by value, so that 9 comes before 10."""
    return [part.zfill(32) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", partition))]
