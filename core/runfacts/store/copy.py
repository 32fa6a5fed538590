"""Copying records from one store into another: the routine beneath `sync` and `bundle`.

A copy can be stopped at any moment and run again, because of the order in which it writes:
- markers before the record that they index, so a record that is there needs nothing more;
- listings, signatures and attempts before any manifest, so a manifest never arrives without its outcome;
- of one attempt's records, an end that is no success first;
- tombstones last, and only for what the destination lacks, so that an archive stays whole.

A damaged record is reported, and copied only where the destination has none, so that it does not go unnoticed
there. For the same reason, a manifest that neither store has keeps its markers.
An intact record replaces a damaged one. Nothing else at the destination is ever changed.
"""

import heapq
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from runfacts.store import index, records
from runfacts.store.attempts import attempt_from
from runfacts.store.backend import Backend, batches
from runfacts.store.layout import MANIFESTS, PRUNED, SIGNATURES, RecordKey, manifest_key, parse_keys
from runfacts.store.records import Damage, Examined, examine
from runfacts.store.store import Store, each

_Result = Literal["copied", "present", "mended", "absent"]
_Done = tuple[_Result, list[Damage]]

_ATTEMPT_MARKERS = f"{index.PREFIX}attempt-"


class KeysToCopy(Struct, frozen=True, kw_only=True):
    """The keys to copy."""

    manifests: list[RecordKey]
    listings: Iterable[RecordKey]
    signatures: Iterable[RecordKey]
    attempts: list[list[RecordKey]]
    tombstones: Iterable[RecordKey] = ()
    given: dict[RecordKey, bytes] = {}  # records that the source does not hold, such as a manifest in a file
    lost: list[Damage] = []  # manifests that neither store has


class Copied(Struct, frozen=True, kw_only=True):
    """How many of each kind were new to the destination, and what else the copy met."""

    manifests: int
    attempts: int
    listings: int
    signatures: int
    present: int
    mended: int
    pruned: int  # manifests that were left out, since they were pruned at the destination
    damaged: list[Damage]


def sync(source: Store, destination: Store) -> Copied:
    """Copy all of a store but what was pruned at the destination. Steps may go on writing to either."""
    # Manifests are listed first, so that whatever was written before one of them is in the later listings.
    listed = {key.subject: key for key in source.records(MANIFESTS)}
    groups = {keys[0].subject: keys for keys in source.attempts.records("")}
    refused = {
        key.pruned_id
        for key in destination.records(PRUNED)
        if key.pruned_id in listed or key.pruned_id in groups
    }
    manifests = [key for name, key in listed.items() if name not in refused]
    whole_attempts, lost = [], []
    for keys in (keys for name, keys in groups.items() if name not in refused):
        promised = records.promised_manifest(keys)
        if promised and promised not in listed and not destination.holds(key := manifest_key(promised)):
            # It ended just now, or is being pruned. Without its manifest, it would look lost in the copy.
            if source.holds(key) or source.is_pruned(promised):
                continue
            lost.append(records.lost_manifest(promised))
        whole_attempts.append(keys)
    selection = KeysToCopy(
        manifests=manifests,
        listings=_listings_named(manifests, source) if refused else records.listing_keys(source),
        signatures=(key for key in source.records(SIGNATURES) if key.subject not in refused),
        attempts=whole_attempts,
        tombstones=source.records(PRUNED),
        lost=lost,
    )
    return replace(copy(selection, source, destination), pruned=len(listed) - len(manifests))


def _listings_named(manifests: list[RecordKey], store: Store) -> list[RecordKey]:
    named = each(lambda key: examine(store, key).listings, manifests, store)
    return [RecordKey("listing", digest) for digest in sorted(set().union(*named))]


def copy(selection: KeysToCopy, source: Store, destination: Store) -> Copied:
    """Raises StoreError if either store does not answer. What was copied until then is sound."""
    copier = _Copier(source, destination, selection.given)
    counts: Counter[str] = Counter()
    damaged = list(selection.lost)

    def tally(kind: str, results: Iterable[_Done]) -> None:
        for result, damage in results:
            counts[kind if result == "copied" else result] += 1
            damaged.extend(damage)

    tally("listings", each(copier.record, selection.listings, source, destination))
    tally("signatures", each(copier.record, selection.signatures, source, destination))
    # Outputs that a step declared while it ran, and then left no manifest of, are known to the index alone.
    bare = [attempt.id for attempt in map(attempt_from, selection.attempts) if attempt.manifest_id is None]
    copier.carry_markers(bare, _ATTEMPT_MARKERS)
    tally("attempts", each(copier.attempt, selection.attempts, source, destination))
    tally("manifests", each(copier.manifest, selection.manifests, source, destination))
    copier.carry_tombstones(selection.tombstones)
    # A damaged or lost manifest cannot be indexed by what it says.
    reported = {damage.key for damage in damaged}
    copier.carry_markers(
        [key.subject for key in parse_keys(reported) if key.kind == "manifest"], index.PREFIX
    )
    damaged += (
        lost for lost in map(records.lost_listing, copier.unmet_listings()) if lost.key not in reported
    )
    kinds = (name for name in Copied.__struct_fields__ if name != "damaged")
    return Copied(**{kind: counts[kind] for kind in kinds}, damaged=sorted(damaged))


class _Copier:
    def __init__(self, source: Store, destination: Store, given: dict[RecordKey, bytes]) -> None:
        self._source = source
        self._destination = destination
        self._given = given
        self._held_back: set[str] = set()  # manifests whose attempt did not arrive whole
        self._named_listings: set[str] = set()

    def record(self, key: RecordKey) -> _Done:
        there = examine(self._destination, key)
        if _is_intact(there):
            self._named_listings.update(there.listings)
            return "present", []
        ours = self._read(key)
        self._named_listings.update(ours.listings)
        for piece in ours.pieces:  # what is wrong with one is reported of its listing
            self.record(piece)
        return self._put(key, ours, there)

    def manifest(self, key: RecordKey) -> _Done:
        return ("absent", []) if key.subject in self._held_back else self.record(key)

    def attempt(self, keys: list[RecordKey]) -> _Done:
        backend = self._destination.backend
        listed = set(next(self._destination.attempts.records(keys[0].subject), ()))
        there = {
            key: examine(self._destination, key)
            for key in listed.intersection(keys)
            if not key.is_only_a_name
        }
        wanted = (set(keys) - listed) | {key for key, file in there.items() if not _is_intact(file)}
        if not wanted:
            return "present", []
        backend.mark(records.attempt_markers(keys, self._source, self._destination))
        results: list[_Result] = []
        damage = []
        for key in sorted(wanted, key=_worst_end_first):
            if key.is_only_a_name:
                _write_name(backend, key)
                results.append("copied")
                continue
            result, found = self._put(key, self._read(key), there.get(key, Examined(None)))
            results.append(result)
            damage += found
            if result == "absent" and key.kind == "end" and key not in listed:
                # The outcome cannot follow, so neither a better one nor the manifest may.
                self._held_back.add(attempt_from(keys).manifest_id or "")
                return "absent", damage
        return "copied" if "copied" in results else "mended" if "mended" in results else "absent", damage

    def unmet_listings(self) -> list[str]:
        """Return the digests of the listings that the manifests name, and that neither store has.

        Until a manifest arrived, a `prune` at the destination may have taken its listings for unneeded.
        """
        keys = [RecordKey("listing", digest) for digest in self._named_listings]
        holds = each(self._destination.listings.copies, keys, self._destination)
        lacking = [key for key, copies in zip(keys, holds, strict=True) if not copies]
        return [key.subject for key in lacking if self.record(key)[0] == "absent"]

    def carry_tombstones(self, tombstones: Iterable[RecordKey]) -> None:
        destination = self._destination
        there = destination.records(PRUNED)  # both are sorted, and can be too many to hold
        merged = heapq.merge(
            ((key.path, key) for key in tombstones), ((key.path, None) for key in there), key=itemgetter(0)
        )
        same = ([key for _, key in group] for _, group in groupby(merged, itemgetter(0)))

        def carry(key: RecordKey) -> str | None:
            return None if destination.outlives(key) else key.path

        new = (keys[0] for keys in same if keys[0] and all(keys))
        for batch in batches(filter(None, each(carry, new, destination))):
            destination.backend.mark(batch)

    def carry_markers(self, targets: list[str], prefix: str) -> None:
        if targets:
            self._destination.backend.mark(
                list(records.markers_of(targets, self._source.backend.keys(prefix)))
            )

    def _put(self, key: RecordKey, ours: Examined, there: Examined) -> _Done:
        backend, damage = self._destination.backend, [ours.damage] if ours.damage else []
        if ours.data is None or (ours.damage and there.damage):
            return "absent", damage
        backend.mark(ours.markers)
        # Only where a write would not replace it: while a failure's record is gone, its run is unconfirmed.
        if there.data is not None and len(there.data) == len(ours.data):
            backend.remove([key.path])
        backend.write(key.path, ours.data, key.must_last)
        return "mended" if there.damage else "copied", damage

    def _read(self, key: RecordKey) -> Examined:
        if key in self._given:
            return records.judge(key, self._given[key], self._source)
        return examine(self._source, key)


def _write_name(backend: Backend, key: RecordKey) -> None:
    if key.kind == "end":
        backend.write(key.path, b"", key.must_last)
    else:
        backend.mark([key.path])


def _is_intact(file: Examined) -> bool:
    return file.data is not None and file.damage is None


def _worst_end_first(key: RecordKey) -> tuple[int, str]:
    if key.kind == "end":
        return (3 if key.is_success else 0), key.path
    return (2 if key.is_only_a_name else 1), key.path
