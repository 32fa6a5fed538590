"""Manifests and listings in a store."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import msgspec

from runfacts.model.attempt import Attempt, Outcome
from runfacts.model.canonical import Listing, is_listing_of
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Manifest, encode
from runfacts.model.reading import ParsedManifest, read_manifest
from runfacts.model.text import without_credentials
from runfacts.settings import Settings
from runfacts.store import index
from runfacts.store.attempts import Attempts
from runfacts.store.backend import LocalBackend, open_backend
from runfacts.store.layout import RecordKey, manifest_key, parse_keys
from runfacts.urls import is_url

_REMOTE_THREADS = 16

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
        self._saved_listings: set[str] = set()

    def save(self, manifest: Manifest, attempt_id: str) -> None:
        """Write the manifest last: after a kill at any moment, one that exists is whole and can be found."""
        self.save_listings(manifest.listings)
        self.attempts.link(attempt_id, manifest.id)
        self.backend.mark(index.manifest_markers(manifest))
        self.backend.write(manifest_key(manifest.id), encode(msgspec.structs.replace(manifest, listings={})))

    def save_listings(self, listings: dict[str, Listing]) -> None:
        for digest in listings.keys() - self._saved_listings:
            # A local write mends a file that was cut off, and skips a whole one.
            is_local = isinstance(self.backend, LocalBackend)
            key = RecordKey("listing", digest).path
            if is_local or not self.holds(key):
                stamp = 0 if is_local else time.time_ns() // 1000
                self.backend.mark(index.listing_markers(digest, listings[digest], stamp))
                self.backend.write(key, msgspec.json.encode(listings[digest]))
            self._saved_listings.add(digest)

    def load(self, manifest_id: str) -> ParsedManifest | None:
        """Fetch a manifest by id. Raises DocumentError if it is there but cannot be used."""
        data = self.backend.read(manifest_key(manifest_id), self.settings.max_document_bytes)
        if data is None:
            return None
        loaded = read_manifest(data, self.settings)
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

    def listing(self, digest: str) -> Listing | None:
        """Fetch a listing, or None if it is missing. Raises DocumentError if it is damaged."""
        data = self.backend.read(RecordKey("listing", digest).path, self.settings.max_document_bytes)
        if data is None:
            return None
        try:
            listing: Listing | None = msgspec.json.decode(data, type=Listing)
        except (msgspec.DecodeError, UnicodeDecodeError):
            listing = None
        if listing is None or not is_listing_of(digest, listing):
            raise DocumentError("invalid", f"its listing {digest[:12]} does not hash to its key")
        return listing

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
    """Work through items in order, several at a time where each one waits for a network.

    An interrupt does not wait for the items in progress.
    """
    if not any(is_url(store.name) for store in stores):
        yield from map(work, items)
        return
    from runfacts.objectstore.bucket import in_background, running_ahead

    with running_ahead((in_background(partial(work, item)) for item in items), _REMOTE_THREADS) as in_order:
        for started in in_order:
            yield started.result()
