"""Manifests and listings in a store."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import msgspec

from runfacts.model.attempt import Attempt, Outcome
from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Manifest, encode, tree_digests
from runfacts.model.reading import ParsedManifest, read_manifest
from runfacts.model.text import without_credentials
from runfacts.settings import Settings
from runfacts.store import index
from runfacts.store.attempts import Attempts
from runfacts.store.backend import open_backend, side_by_side
from runfacts.store.layout import (
    RecordKey,
    attempt_prefix,
    manifest_key,
    parse_keys,
    pruned_prefix,
    run_name_prefix,
)
from runfacts.store.listings import Listings
from runfacts.urls import is_url

T = TypeVar("T")
R = TypeVar("R")


class Store:
    """A store's manifests and listings. Opening one touches nothing, and an absent one reads as empty."""

    def __init__(
        self,
        settings: Settings,
        location: str | None = None,
        *,
        recording: bool = False,
        warn: Callable[[str], object] | None = None,
    ) -> None:
        self.settings = settings
        self.name = without_credentials(place) if is_url(place := location or settings.store) else place
        self.backend = open_backend(location or settings.store, settings, recording=recording, warn=warn)
        self.attempts = Attempts(self.backend, settings)
        self.listings = Listings(self.backend, settings)

    def save(self, manifest: Manifest, attempt_id: str) -> None:
        """Write the manifest last: after a kill at any moment, one that exists is whole and can be found."""
        self.save_listings(manifest.listings)
        self.attempts.link(attempt_id, manifest.id)
        self.backend.mark(index.manifest_markers(manifest))
        self.backend.write(manifest_key(manifest.id), encode(msgspec.structs.replace(manifest, listings={})))

    def save_listings(self, listings: dict[str, Listing]) -> None:
        self.listings.save(listings)

    def load(self, manifest_id: str) -> ParsedManifest | None:
        """Fetch a manifest by id. Raises DocumentError if it is there but cannot be used."""
        data = self.backend.read(manifest_key(manifest_id), self.settings.max_document_bytes)
        if data is None:
            return None
        loaded = read_manifest(data, self.settings)
        if loaded.damage is None and getattr(self.backend, "reads_only_the_store", False):
            self.listings.take_as_saved(tree_digests(loaded.manifest.run) - loaded.manifest.listings.keys())
        if loaded.damage is None and loaded.manifest.id != manifest_id:
            return ParsedManifest(
                loaded.manifest, loaded.payload, f"it is not the manifest {manifest_id[:12]} of its name"
            )
        return loaded

    def intact(self, manifest_id: str) -> Manifest | None:
        """Fetch a manifest by id, or None if it is missing or damaged."""
        try:
            loaded = self.load(manifest_id)
        except DocumentError:
            return None
        return loaded.manifest if loaded is not None and loaded.damage is None else None

    def holds(self, key: str) -> bool:
        return next(self.backend.keys(key), None) is not None

    def records(self, prefix: str) -> Iterator[RecordKey]:
        """Yield the records whose names start like this, sorted."""
        return parse_keys(self.backend.keys(prefix))

    def tombstone_of(self, manifest_id: str) -> RecordKey | None:
        return next(self.records(pruned_prefix(manifest_id)), None)

    def is_pruned(self, manifest_id: str) -> bool:
        """Tell whether `prune` removed a manifest that is not in the store."""
        return self.tombstone_of(manifest_id) is not None

    def tombstones_in(self, run_id: str) -> list[RecordKey]:
        """Return the tombstones of the steps that `prune` removed from the runs with this id."""
        found = self.records(pruned_prefix(run_name_prefix(run_id)))
        return [key for key in found if key.kind == "pruned-step" and not self.outlives(key)]

    def outlives(self, tombstone: RecordKey) -> bool:
        """Tell whether the store holds what a tombstone stands for. Then the tombstone means nothing."""
        name = tombstone.pruned_id
        return self.holds(manifest_key(name) if len(name) == 64 else attempt_prefix(name))

    def listing(self, digest: str) -> Listing | None:
        """Fetch a listing, or None if it is missing. Raises DocumentError if it is damaged."""
        return self.listings.get(digest)

    def intact_listing(self, digest: str) -> Listing | None:
        try:
            return self.listing(digest)
        except DocumentError:
            return None

    def attempt_of(self, manifest: Manifest) -> Attempt | None:
        """Find the attempt that wrote a manifest. Only a running step can go wrong after that."""
        return self.attempts.of_manifest(manifest.run, manifest.id) if manifest.run.context else None

    def outcome(self, manifest: Manifest) -> Outcome | None:
        """Say how the attempt that wrote a manifest ended. None means unconfirmed."""
        attempt = self.attempts.of_manifest(manifest.run, manifest.id)
        return attempt.outcome if attempt else None

    def may_be_producer(self, manifest: Manifest) -> bool:
        """Tell whether a manifest can be a producer or a dataset's REF."""
        return self.outcome(manifest) in (None, "succeeded")


def each(work: Callable[[T], R], items: Iterable[T], *stores: Store) -> Iterator[R]:
    """Work through items in order, several at a time where each one waits for a network."""
    return side_by_side(work, items) if any(is_url(store.name) for store in stores) else map(work, items)
