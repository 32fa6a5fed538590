"""The run that `why` compares with, unless it is told one."""

import re
from collections.abc import Iterator
from itertools import islice

from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope

_RECENT_PARTITIONS = 64


def previous_run(manifest: Manifest, output: Entry, catalog: Catalog) -> Manifest | None:
    """Return the manifest before in the same partition, else one of the previous partition."""
    earlier = _earlier(manifest, output.id or "", output.partition, catalog)
    if (same := next(earlier, None)) is not None or output.partition is None:
        return same
    recent = list(islice(_earlier(manifest, output.id or "", None, catalog), _RECENT_PARTITIONS))
    own = _in_order(output.partition)
    before = [
        (key, other)
        for other in recent
        for entry in other.run.outputs
        if entry.id == output.id and entry.partition is not None and (key := _in_order(entry.partition)) < own
    ]
    # A backfill records partitions in any order. Of equals, `max` keeps the first, which is the newest.
    return max(before, key=lambda one: one[0])[1] if before else next(iter(recent), None)


def _earlier(manifest: Manifest, dataset: str, partition: str | None, catalog: Catalog) -> Iterator[Manifest]:
    run = manifest.run
    scope = Scope(
        run.environment, before=None if run.recorded_at is None else run.time + 1, without=manifest.id
    )
    for node in catalog.writers_of(dataset, partition, scope):
        if catalog.is_unusable(node):  # the run before it must not pass for the previous one
            message = f"the previous manifest of {dataset}, {node.id[:12]}, is {node.state}: {node.problem}"
            raise DocumentError("invalid", f"{message}; name another with --baseline")
        if (other := node.manifest) is None or not catalog.store.may_be_producer(other):
            continue
        if scope.before is None or (other.run.time, other.id) < (run.time, manifest.id):
            yield other


def _in_order(partition: str) -> list[str]:
    """Sort numbers by value, so that 9 comes before 10."""
    return [part.zfill(32) if at % 2 else part for at, part in enumerate(re.split("([0-9]+)", partition))]
