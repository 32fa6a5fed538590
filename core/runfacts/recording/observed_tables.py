"""Fitting the tables that a step's SQL touches to what it declares, and to what earlier steps recorded."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.databases import TableKey, other_spelling, table_key
from runfacts.evidence.datasets import Dataset, declare, place_of
from runfacts.evidence.roots import Roots
from runfacts.model.manifest import Entry, Role
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope

_MOST_ATTEMPTS = 5


class ObservedTables:
    """One step's observed tables. A declaration wins, and a table keeps the spelling that the store knows."""

    def __init__(
        self,
        roots: Roots,
        catalog: Callable[[], Catalog],
        declarations: Callable[[], Iterable[tuple[Role, Entry]]],
    ) -> None:
        self._roots, self._catalog, self._declarations = roots, catalog, declarations
        self.written: set[TableKey] = set()
        self.consumed: set[TableKey] = set()

    def key_of(self, dataset: Dataset) -> TableKey | None:
        return table_key(declare(dataset, self._roots), self._roots)

    def declared(self, key: TableKey) -> dict[Role, Entry]:
        """Return the declared entries of a table, whatever their slice."""
        return {role: entry for role, entry in self._declarations() if table_key(entry, self._roots) == key}

    def fit(self, role: Role, dataset: Dataset) -> Dataset | None:
        """Return a dataset as it is to be entered, or None if a declared entry covers it."""
        key = self.key_of(dataset)
        if key is None and dataset.place.unresolved != "no-root":
            return dataset
        declared = self.declared(key) if key else {}
        if role in declared:
            return None
        if (other := declared.get("output") or declared.get("input")) is not None:
            is_plain = other.table is None or not other.table.where
            dataset = replace(
                dataset,
                id=other.id or dataset.id,
                partition=other.partition,
                place=place_of(other),
                digest=dataset.digest if is_plain and not dataset.place.view else None,
            )
        elif key is not None:
            dataset = self._spelt_as_before(dataset)
        is_taken = any(
            entry.id == dataset.id and (role == "output" or entry.path is not None)
            for known, entry in self._declarations()
            if known == role
        )
        longer = dataset.place.path if dataset.place.path not in (None, dataset.id) else f"table.{dataset.id}"
        return replace(dataset, id=str(longer)) if is_taken else dataset

    def _spelt_as_before(self, dataset: Dataset) -> Dataset:
        entry = declare(dataset, self._roots)
        other = other_spelling(entry, self._roots)
        if (
            other is not None
            and not self._was_written(entry)
            and self._was_written(replace(entry, path=other))
        ):
            return dataset.placed(path=other)
        return dataset

    def _was_written(self, entry: Entry) -> bool:
        with suppress(StoreError):
            return next(self._catalog().attempts_on(entry, Scope(), located=True), None) is not None
        return False

    def last_inputs(self, step: str, database: str) -> list[Entry]:
        """Return the tables of one database that the step read or changed when it last finished."""
        with suppress(StoreError):
            for attempt in islice(self._catalog().attempts_of_step(step, Scope()), _MOST_ATTEMPTS):
                if attempt.node is not None and attempt.node.manifest is not None:
                    keyed = (
                        (table_key(entry, self._roots), entry) for entry in attempt.node.manifest.run.inputs
                    )
                    return [entry for key, entry in keyed if key and key[0] == database and entry.observed]
        return []
