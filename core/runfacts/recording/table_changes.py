"""Telling whether a step wrote its output tables, and whether its input tables changed meanwhile."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from runfacts.evidence.databases import TableKey, table_key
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
        self._written: set[TableKey] = set()
        self._consumed: set[TableKey] = set()
        self._explained: set[str] = set()  # the databases in which every write of the step's was seen

    def note_sql(self, written: set[TableKey], consumed: set[TableKey], *, is_whole: bool) -> None:
        """Note what the step's SQL wrote and dropped. `is_whole`: the step did nothing that is unseen."""
        self._written, self._consumed = written, consumed
        self._explained = {database for database, _ in written if is_whole}

    def with_consumed(self, entry: Entry) -> Entry:
        is_consumed = self._consumed and table_key(entry, self._observer.roots) in self._consumed
        return replace(entry, consumed=True) if is_consumed else entry

    def note_input(self, entry: Entry, dataset: Dataset) -> None:
        if dataset.digest is not None:
            self._settled.add((entry.id, entry.partition))

    def note_output(self, entry: Entry, dataset: Dataset, when: str) -> None:
        key = (entry.id, entry.partition)
        self.taken[key] = dataset.digest
        if dataset.incremental or when == "during-step":  # as an IO manager's is, whose SQL is not seen
            self._stamps.pop(key, None)
        elif when == "before-step":
            self._stamps[key] = self._observer.table_stamp(entry)

    def gaps(self, inputs: Sequence[Entry], outputs: Sequence[Entry]) -> Iterator[Gap]:
        roots = self._observer.roots
        for entry in outputs:
            key, stamp = table_key(entry, roots), self._stamps.get((entry.id, entry.partition))
            if key is None or stamp is None or not entry.identity or key in self._written:
                continue
            if key[0] in self._explained or stamp == self._observer.table_stamp(entry):
                yield Gap("output-not-written", entry.name)
        own = {*self._consumed, *(table_key(entry, roots) for entry in outputs)}
        for entry in inputs:
            is_watched = (entry.id, entry.partition) not in self._settled and table_key(
                entry, roots
            ) not in own
            if is_watched and self._observer.table_has_changed(entry):
                yield Gap("input-changed-during-step", entry.name)
