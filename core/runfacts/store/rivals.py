"""Placing an attempt among the others that write where it does, without trusting any worker's clock."""

from collections.abc import Iterable
from itertools import takewhile

from runfacts.model.manifest import Entry, Run
from runfacts.store import attempts
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import AttemptView, Scope
from runfacts.store.store import each


def next_attempt_time(run: Run, outputs: Iterable[Entry], catalog: Catalog, now: int) -> int:
    """Return the time that orders a new attempt: now, or just after those that must come before it."""
    places = {output.location or (output.id, output.partition, None): output for output in outputs}.values()
    newest = each(
        lambda place: next(catalog.attempts_on(place, Scope(), located=True), None), places, catalog.store
    )
    tries = catalog.attempts_of(run.run_id, run.transformation.id, Scope())
    earlier = [attempt.time for attempt in (*newest, *tries) if attempt]
    return max(now, max(earlier, default=0) + 1)


class Rivals:
    """The attempts that begin on an attempt's outputs while it runs.

    Of two that overlap, the earlier one finds the later, and marks it too. The later one cannot tell whether
    an earlier one without an end is still running or was killed.
    """

    def __init__(self, catalog: Catalog, attempt_id: str, siblings: set[str]) -> None:
        """`siblings` are the attempts of the same step's other manifests."""
        self._catalog = catalog
        self._store = catalog.store
        self._time = attempts.time_of(attempt_id)
        self._siblings = siblings
        self._over: set[tuple[object, str]] = set()

    def excuse_ended(self, output: Entry) -> None:
        """Pass over those that have come and gone, for an output that the step has yet to write."""
        for attempt in self._later(output):
            if attempt.record and attempt.record.outcome is not None:
                self._over.add((output.location, attempt.id))

    def contested(self, outputs: list[Entry]) -> list[Entry]:
        """Return the outputs that have a rival, and mark each rival."""
        found = list(each(self._of, outputs, self._store))
        self._store.attempts.mark_overlapped({rival for rivals in found for rival in rivals})
        return [output for output, rivals in zip(outputs, found, strict=True) if rivals]

    def _of(self, output: Entry) -> list[str]:
        return [
            attempt.id
            for attempt in self._later(output)
            if (output.location, attempt.id) not in self._over and self._competes(attempt.id, output)
        ]

    def _later(self, output: Entry) -> list[AttemptView]:
        if output.location is None:
            return []
        found = self._catalog.attempts_on(output, Scope(), located=True)
        later = takewhile(lambda attempt: attempt.time >= self._time, found)
        return [attempt for attempt in later if attempt.id not in self._siblings]

    def _competes(self, attempt_id: str, output: Entry) -> bool:
        start = self._store.attempts.read_start(attempt_id)
        if start is None or start.run.context is None:  # it has not begun, or was described afterwards
            return False
        declared = (watched.entry for watched in start.declared.outputs)
        partitions = {entry.partition for entry in declared if entry.location == output.location}
        # The partitions of one folder are written side by side, each into files of its own.
        return not ((output.is_tree or output.snapshot) and partitions and output.partition not in partitions)
