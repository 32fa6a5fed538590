"""The manifests that one descends from: its inputs' producers, its declared parents, and theirs.

Nothing here recurses, so a chain may be of any depth. A missing or damaged ancestor is a node too, with no
links of its own: what a damaged manifest says of its past cannot be believed.
"""

from collections import deque
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.reading import ParsedManifest
from runfacts.store.producers import ProducerFinder
from runfacts.store.refs import load_one
from runfacts.store.store import Store

State = Literal["intact", "missing", "damaged"]


class InputOrigin(Struct, frozen=True):
    """Where one input came from. With no producers and nothing unknown, it is a source."""

    entry: Entry
    producers: tuple[str, ...] = ()  # those recorded, then those that a repeated look-up found
    unknown: bool = False  # another step should have written it, or a part of it, and none is known to have
    changed_outside: str | None = None  # the latest run on its location, which wrote something else


class Node(Struct, frozen=True):
    id: str
    loaded: ParsedManifest | None = None  # None if it is missing or cannot be parsed
    error: DocumentError | None = None  # why it cannot be parsed
    origins: tuple[InputOrigin, ...] = ()  # one for each input
    declared: tuple[str, ...] = ()  # parents that no digest proves

    @property
    def state(self) -> State:
        if self.loaded is None and self.error is None:
            return "missing"
        return "damaged" if self.manifest is None else "intact"

    @property
    def manifest(self) -> Manifest | None:
        """The manifest, if it is intact."""
        return self.loaded.manifest if self.loaded and self.loaded.damage is None else None

    @property
    def problem(self) -> str | None:
        """Why it is not intact, as a phrase that starts with "it"."""
        if self.loaded is not None:
            return self.loaded.damage
        return "it is not in the store" if self.error is None else _as_phrase(self.error)

    @property
    def upstream(self) -> list[str]:
        """The ids of its producers, then of its declared parents, each once."""
        proven = (producer for origin in self.origins for producer in origin.producers)
        return list(dict.fromkeys((*proven, *self.declared)))


def _as_phrase(error: DocumentError) -> str:
    return f"its {error}" if error.problems[0].pointer else f"it {error}"


class Lineage:
    """A store's manifests as a graph, each read once. Every method raises StoreError."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._nodes: dict[str, Node] = {}
        self._listings: dict[str, Listing | None] = {}

    def start(self, loaded: ParsedManifest) -> Node:
        """Take in a manifest that is at hand already, and need not be in the store."""
        if loaded.damage is None:
            self._listings.update(loaded.manifest.listings)
        node = self._nodes[loaded.manifest.id] = self._linked(loaded.manifest.id, loaded)
        return node

    def node(self, manifest_id: str) -> Node:
        if manifest_id not in self._nodes:
            try:
                loaded = load_one(self.store, manifest_id)
            except DocumentError as error:
                self._nodes[manifest_id] = Node(manifest_id, error=error)
            else:
                self._nodes[manifest_id] = self._linked(manifest_id, loaded) if loaded else Node(manifest_id)
        return self._nodes[manifest_id]

    def is_unusable(self, node: Node) -> bool:
        """Tell whether a manifest that the index points to should be able to answer, and cannot."""
        return node.state == "damaged" or (node.state == "missing" and self.store.is_lost(node.id))

    def walk(self, *starts: Node) -> Iterator[Node]:
        """Yield the starts, then each of their ancestors once, nearest first."""
        seen = {start.id for start in starts}
        pending = deque(starts)
        while pending:
            node = pending.popleft()
            yield node
            for manifest_id in node.upstream:
                if manifest_id not in seen:
                    seen.add(manifest_id)
                    pending.append(self.node(manifest_id))

    def listing(self, digest: str) -> Listing | None:
        """Fetch a tree's listing, or None if it is missing or damaged."""
        if digest not in self._listings:
            self._listings[digest] = self.store.intact_listing(digest)
        return self._listings[digest]

    def _linked(self, manifest_id: str, loaded: ParsedManifest) -> Node:
        if loaded.damage is not None:
            return Node(manifest_id, loaded)
        manifest = loaded.manifest
        finder = ProducerFinder(self.store, manifest.run.environment, reader=manifest)
        origins = tuple(self._origin(entry, finder) for entry in manifest.run.inputs)
        proven = {producer for origin in origins for producer in origin.producers}
        declared = tuple(parent for parent in manifest.run.parents if parent not in proven)
        return Node(manifest_id, loaded, origins=origins, declared=declared)

    def _origin(self, entry: Entry, finder: ProducerFinder) -> InputOrigin:
        if not (entry.producer_unknown or entry.producer_unchecked):
            return InputOrigin(entry, entry.producers)
        found = finder.find(entry, self.listing)
        later = sorted({manifest.id for manifest in found.producers} - set(entry.producers))
        # A store that holds less than the recorder's did must not make a known miss disappear.
        unknown = found.unknown or (entry.producer_unknown and not later)
        writer = found.changed_outside.id if found.changed_outside else None
        return InputOrigin(entry, (*entry.producers, *later), unknown, writer)
