"""Telling whether a step wrote its output tables, and whether its input tables changed meanwhile."""

from collections.abc import Iterator, Sequence

from runfacts.evidence.databases import table_key
from runfacts.evidence.datasets import Dataset
from runfacts.evidence.observe import Observer
from runfacts.model.manifest import Entry, Gap
from runfacts.model.table import Table

_Key = tuple[str | None, str | None]


class TableChanges:
    """What one attempt knows of its database tables, beside their entries."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self.taken: dict[_Key, Table | None] = {}  # outputs' digests, from the step's own connection
        self._settled: set[_Key] = set()  # inputs that were digested under the step's own lock
        self._stamps: dict[_Key, str | None] = {}  # of outputs, from before the step

    def note_input(self, entry: Entry, dataset: Dataset) -> None:
        if dataset.digest is not None:
            self._settled.add((entry.id, entry.partition))

    def note_output(self, entry: Entry, dataset: Dataset, when: str) -> None:
        key = (entry.id, entry.partition)
        self.taken[key] = dataset.digest
        if dataset.incremental:
            self._stamps.pop(key, None)
        elif when == "before-step":
            self._stamps[key] = self._observer.table_stamp(entry)

    def gaps(self, inputs: Sequence[Entry], outputs: Sequence[Entry]) -> Iterator[Gap]:
        roots = self._observer.roots
        read, written = ({table_key(entry, roots) for entry in entries} for entries in (inputs, outputs))
        for entry in outputs:
            stamp = self._stamps.get((entry.id, entry.partition))
            # An upsert that found nothing new has its earlier state as an input.
            is_suspect = stamp is not None and entry.identity and table_key(entry, roots) not in read
            if is_suspect and stamp == self._observer.table_stamp(entry):
                yield Gap("output-not-written", entry.name)
        for entry in inputs:
            if (
                (entry.id, entry.partition) in self._settled
                or entry.consumed
                or table_key(entry, roots) in written
            ):
                continue
            if self._observer.table_has_changed(entry):
                yield Gap("input-changed-during-step", entry.name)
