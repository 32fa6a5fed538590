"""Stamping a run's time, sealing it, and putting it into a store."""

import time
from collections.abc import Iterable

from msgspec.structs import replace

from runfacts.errors import SettingsError, StoreError
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Manifest, Run, encode, payload, seal, tree_digests
from runfacts.model.reading import read_manifest
from runfacts.model.times import format_time
from runfacts.recording.runtime import share_packages
from runfacts.settings import Limits
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store, each


class UnsignedError(SettingsError):
    """A manifest is in the store, but `signing_key` could not be used on it."""


def now() -> int:
    return time.time_ns() // 1000


def assign_time(run: Run, catalog: Catalog, ancestors: Iterable[int]) -> Run:
    """Stamp the clock, or just after what must come before, since another worker's clock may be ahead."""
    try:
        earlier = list(each(catalog.last_written, {output.id or "" for output in run.outputs}, catalog.store))
    except StoreError:
        earlier = []  # saving will report it, or spool the manifest
    latest = max([*earlier, *ancestors], default=0)
    return replace(run, recorded_at=format_time(max(now(), latest + 1)))


def seal_checked(run: Run, listings: dict[str, Listing], limits: Limits) -> Manifest:
    """Seal a run, and raise DocumentError rather than write what a reader would refuse."""
    if run.runtime is not None and run.runtime.installed is None:
        runtime, shared = share_packages(run.runtime)
        run, listings = replace(run, runtime=runtime), listings | shared
    manifest = seal(run)
    read_manifest(encode(manifest), limits)
    return replace(
        manifest, listings={digest: listings[digest] for digest in tree_digests(run) & listings.keys()}
    )


def publish(manifest: Manifest, attempt_id: str, store: Store) -> None:
    """Store a manifest, after its signature if `signing_key` is set.

    A key that cannot be used raises UnsignedError once the manifest is safe, since it can be signed later.
    """
    try:
        _sign(manifest, store)
    except SettingsError as error:
        store.save(manifest, attempt_id)
        raise UnsignedError(
            f"the manifest {manifest.id[:12]} was stored without a signature: {error}"
        ) from None
    store.save(manifest, attempt_id)


def _sign(manifest: Manifest, store: Store) -> None:
    if store.settings.signing_key is not None:
        from runfacts.signing.keys import load_private_key
        from runfacts.store.signatures import save_signature

        save_signature(
            store, manifest.id, payload(manifest.run), load_private_key(store.settings.signing_key)
        )
