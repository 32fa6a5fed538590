"""Rebuilding a store's index from its records, and reporting those that are damaged.

Steps may go on writing meanwhile. A marker is written before its record, so one that points to nothing is
left in place: readers skip it. Only a marker that its own intact manifest contradicts is removed.
"""

from collections import Counter

from msgspec import Struct

from runfacts.store import index, records
from runfacts.store.layout import MANIFESTS, SIGNATURES, RecordKey
from runfacts.store.records import Damage, examine
from runfacts.store.store import Store, each


class Reindexed(Struct, frozen=True, kw_only=True):
    """How many records of each kind were read, and how many markers were added and removed."""

    manifests: int
    attempts: int
    listings: int
    signatures: int
    added: int
    removed: int
    damaged: list[Damage]


def reindex(store: Store) -> Reindexed:
    records.require_store(store)
    # Attempts are listed first: the manifest of one that has succeeded by now is in the later listing.
    attempts = list(store.attempts.records(""))
    manifests = list(store.records(MANIFESTS))
    listings = records.listing_keys(store)
    named: set[str] = set()
    claimed = dict.fromkeys(map(index.as_rebuilt, store.backend.keys(index.PREFIX)), False)
    added: set[str] = set()
    counts: Counter[str] = Counter()
    promised = set(filter(None, map(records.promised_manifest, attempts)))
    absent = promised.difference(key.subject for key in manifests)
    damaged = [records.lost_manifest(name) for name in absent if not store.is_pruned(name)]

    def rebuild(keys: list[RecordKey]) -> tuple[list[str], list[Damage]]:
        files = [examine(store, key) for key in keys]
        named.update(files[0].listings)
        is_attempt = keys[0].kind not in ("manifest", "listing", "signature")
        markers = records.attempt_markers(keys, store) if is_attempt else files[0].markers
        store.backend.mark([marker for marker in markers if marker not in claimed])
        return markers, [file.damage for file in files if file.damage]

    for kind, groups in {
        "manifests": ([key] for key in manifests),
        "listings": ([key] for key in listings),
        "signatures": ([key] for key in store.records(SIGNATURES)),
        "attempts": iter(attempts),
    }.items():
        for markers, damage in each(rebuild, groups, store):
            counts[kind] += 1
            damaged += damage
            added.update(marker for marker in markers if marker not in claimed)
            claimed.update((marker, True) for marker in markers if marker in claimed)

    unlisted = named.difference(key.subject for key in listings)  # `prune` may have moved one just then
    damaged += (
        records.lost_listing(digest)
        for digest in unlisted
        if not store.listings.copies(RecordKey("listing", digest))
    )
    reported = {damage.key for damage in damaged}
    intact = [key.subject for key in manifests if key.path not in reported]
    wrong = list(
        records.markers_of(intact, (marker for marker, is_claimed in claimed.items() if not is_claimed))
    )
    store.backend.remove(wrong)
    return Reindexed(
        manifests=counts["manifests"],
        attempts=counts["attempts"],
        listings=counts["listings"],
        signatures=counts["signatures"],
        added=len(added),
        removed=len(wrong),
        damaged=sorted(damaged),
    )
