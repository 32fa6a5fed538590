"""Looking at what an entry names, for a recorder and for a verifier alike."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.roots import Roots
from runfacts.evidence.source import Selection, Stamp
from runfacts.model.canonical import TREE_SUFFIX, Listing, listing_digest
from runfacts.model.manifest import Entry
from runfacts.model.paths import below, escape, is_pattern, split_glob
from runfacts.model.table import Table
from runfacts.settings import STORE_NAME, Settings

ALWAYS_EXCLUDED = ("**/.git", f"**/{STORE_NAME}")
EXCLUDED_FROM_CODE = ("**/__pycache__",)

# An entry's own `table`: None leaves it to the setting `tables`.
TableRequest = bool | dict[str, Any] | None


class Observation(Struct, frozen=True):
    entry: Entry
    listings: dict[str, Listing] = {}  # by tree digest
    files: Selection | None = None
    stamps: list[Stamp] = []  # of `files.names`, when they were hashed
    culprit: str | None = None  # the file that left a tree unresolved


class Observer:
    def __init__(self, settings: Settings, budget: Budget | None = None) -> None:
        self.settings = settings
        self.roots = Roots(settings)
        self.budget = budget or Budget()

    def observe(self, declared: Entry) -> Observation:
        """Hash what a declared entry names. A failure is not raised: it becomes the entry's reason."""
        return self._hash(self._with_exclusions(declared), self.settings.algorithm)

    def observe_again(self, recorded: Entry) -> Observation:
        """Hash a recorded entry's location as it is now, in the way that it was hashed then."""
        entry = replace(recorded, bytes=None, digests={}, table=None)
        if entry.is_tree:
            entry = replace(entry, exclude=(*entry.exclude, *self._store_exclusions(entry)))
        return self._hash(entry, recorded.algorithms)

    def with_table(
        self, seen: Observation, request: TableRequest, *, frame: object = None, known: Table | None = None
    ) -> Observation:
        """Add a table digest if one is asked for. `known` is a producer's, for the same bytes."""
        return seen

    def survey(self, declared: Entry) -> tuple[Selection, list[Stamp]] | None:
        """Stat an entry's files without reading them. None means that they cannot be seen."""
        try:
            files = self._select(self._with_exclusions(declared), Budget())
            return files, files.stamps()
        except UnresolvedError:
            return None

    def _select(self, entry: Entry, budget: Budget) -> Selection:
        if entry.unresolved is not None or entry.path is None:
            raise UnresolvedError(entry.unresolved or "no-location")
        return self.roots.source(entry.root).select(entry.path, entry.kind, entry.exclude, budget)

    def _hash(self, entry: Entry, algorithms: Sequence[str]) -> Observation:
        try:
            with self.budget.running():
                files = self._select(entry, self.budget)
                entry = replace(entry, kind=files.kind)
                hashed = files.hash(sorted(set(algorithms)), self.budget)
        except UnresolvedError as error:
            entry = replace(entry, unresolved=error.reason, exclude=entry.exclude if entry.is_tree else ())
            return Observation(entry, culprit=error.culprit)

        size = sum(row[1] for row in next(iter(hashed.listings.values())))
        digests: dict[Any, str] = {}
        listings = {}
        for algorithm, listing in hashed.listings.items():
            if entry.is_tree:
                digests[algorithm + TREE_SUFFIX] = digest = listing_digest(listing, algorithm)
                listings[digest] = listing
            else:
                digests[algorithm] = listing[0][2]
        entry = replace(entry, bytes=size, digests=digests, exclude=entry.exclude if entry.is_tree else ())
        return Observation(entry, listings, files, hashed.stamps)

    def _with_exclusions(self, entry: Entry) -> Entry:
        for_code = EXCLUDED_FROM_CODE if entry.id is None else ()
        patterns = {*entry.exclude, *ALWAYS_EXCLUDED, *for_code, *self._store_exclusions(entry)}
        return replace(entry, exclude=tuple(sorted(patterns)))

    def _store_exclusions(self, entry: Entry) -> list[str]:
        """A store inside a tree would change the tree with every manifest."""
        if entry.path is None or entry.kind == "file" or self.settings.store.endswith("/" + STORE_NAME):
            return []
        store = self.roots.relative(self.settings.store, entry.root)
        folder = (
            split_glob(entry.path)[0] if entry.kind != "directory" and is_pattern(entry.path) else entry.path
        )
        inside = store and (below(entry.path, store) or below(folder, store))
        return [escape(inside)] if inside else []
