"""What a catalog answers with: manifests in any state, and attempts. Each is read on demand."""

from functools import cached_property
from types import EllipsisType
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct

from runfacts.model.attempt import Attempt, Start
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import tree_folder
from runfacts.model.reading import ParsedManifest
from runfacts.store.layout import RecordKey, environment_name
from runfacts.store.retention import is_updated_in_place

if TYPE_CHECKING:
    from runfacts.store.catalog import Catalog

State = Literal["intact", "missing", "damaged"]


class Scope(NamedTuple):
    """The part of a store that a query looks at."""

    environment: str | EllipsisType | None = ...  # `...` is any; None is "no environment"
    before: int | None = None
    without: str | None = None  # the id of the manifest or attempt that asks
    most: int | None = None  # the records to go through, after which the query raises CutShortError


class CutShortError(Exception):
    """A query was asked for more than `Scope.most` records."""


class InputOrigin(Struct, frozen=True):
    """Where one input came from. With no producers and nothing unknown, it is a source."""

    entry: Entry
    producers: tuple[str, ...] = ()  # those recorded, then those that a repeated look-up found
    unknown: bool = False  # another step should have written it, or a part of it, and none is known to have
    changed_outside: str | None = None  # the latest run on its location, which wrote something else


class Node:
    """A manifest of a store: intact, missing or damaged.

    Only an intact one has links, since what a damaged one says of its past cannot be believed.
    """

    def __init__(
        self,
        catalog: "Catalog",
        id: str,
        loaded: ParsedManifest | None = None,
        error: DocumentError | None = None,
    ) -> None:
        self._catalog = catalog
        self.id = id
        self.loaded = loaded  # None if it is missing or cannot be parsed
        self.error = error  # why it cannot be parsed
        self.manifest: Manifest | None = loaded.manifest if loaded and loaded.damage is None else None

    @property
    def state(self) -> State:
        if self.loaded is None and self.error is None:
            return "missing"
        return "damaged" if self.manifest is None else "intact"

    @property
    def problem(self) -> str | None:
        """Why it is not intact, as a phrase that starts with "it"."""
        if self.error is not None:
            return f"its {self.error}" if self.error.problems[0].pointer else f"it {self.error}"
        if self.loaded is None:
            return "it was pruned" if self.is_pruned else "it is not in the store"
        return self.loaded.damage

    @cached_property
    def tombstone(self) -> RecordKey | None:
        """What `prune` left of it, if that is why it is missing."""
        return self._catalog.store.tombstone_of(self.id) if self.state == "missing" else None

    @property
    def is_pruned(self) -> bool:
        return self.tombstone is not None

    def may_be_of(self, environment: str | None) -> bool:
        """Tell whether it is of an environment. One that is lost or damaged may be of any."""
        if self.manifest is not None:
            return self.manifest.run.environment == environment
        return self.tombstone is None or self.tombstone.detail == environment_name(environment)

    @cached_property
    def origins(self) -> tuple[InputOrigin, ...]:
        """One for each input."""
        return self._catalog.origins_of(self.manifest) if self.manifest else ()

    @cached_property
    def declared(self) -> tuple[str, ...]:
        """The ids of the parents that no digest proves."""
        proven = {producer for origin in self.origins for producer in origin.producers}
        parents = self.manifest.run.parents if self.manifest else ()
        return tuple(parent for parent in parents if parent not in proven)

    @property
    def upstream(self) -> list[str]:
        """The ids of its producers, then of its declared parents, each once."""
        proven = (producer for origin in self.origins for producer in origin.producers)
        return list(dict.fromkeys((*proven, *self.declared)))

    def follows_cut(self, entry: Entry) -> bool:
        """Tell whether it updated an entry's place in place, and `prune` removed the run before it there."""
        run = self.manifest.run if self.manifest else None
        return run is not None and any(
            (read.root, read.path) == (entry.root, entry.path)
            and not read.producer_unknown
            and is_updated_in_place(read, run)
            and any(self._catalog.get(producer).is_pruned for producer in read.producers)
            for read in run.inputs
        )

    def outputs_like(self, entry: Entry) -> list[Entry]:
        """Return what it wrote as the same dataset, or at the same location."""
        keys = filter(None, (("id", entry.id, entry.partition), entry.location))
        return [output for key in keys for output in self._outputs.get(key, ())]

    def trees_at(self, root: str | None, folder: str) -> list[Entry]:
        """Return the directories and globs that it wrote whose listings are relative to this folder."""
        return self._outputs.get(("tree", root, folder), [])

    @cached_property
    def _outputs(self) -> dict[object, list[Entry]]:
        """One run can have written thousands of a step's inputs."""
        found: dict[object, list[Entry]] = {}
        for output in self.manifest.run.written if self.manifest else ():
            keys: list[object] = [("id", output.id, output.partition), output.location]
            if output.is_tree:
                keys.append(("tree", output.root, tree_folder(output.path or "", output.kind)))
            for key in keys:
                found.setdefault(key, []).append(output)
        return found


class AttemptView:
    """An attempt of a store. `time` orders it among the others."""

    def __init__(self, catalog: "Catalog", id: str, time: int, record: Attempt | None = None) -> None:
        self._catalog = catalog
        self.id = id
        self.time = time
        if record is not None:
            self.record = record

    @cached_property
    def record(self) -> Attempt | None:
        """Its outcome and its manifest's id. None if its writer was killed before the step began."""
        return self._catalog.store.attempts.get(self.id)

    @cached_property
    def start(self) -> Start | None:
        """None if the start record is missing or damaged."""
        return self._catalog.read_start(self.id)

    @cached_property
    def node(self) -> Node | None:
        """Its manifest, if it got as far as one."""
        manifest_id = self.record.manifest_id if self.record else None
        return self._catalog.get(manifest_id) if manifest_id else None
