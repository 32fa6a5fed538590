"""Copying records from one store into another: the routine beneath `sync` and `bundle`.

A copy can be stopped at any moment and run again, because of the order in which it writes:
- markers before the record that they index, so a record that is there needs nothing more;
- listings, signatures and attempts before any manifest, so a manifest never arrives without its outcome;
- of one attempt's records, an end that is no success first.

A damaged record is reported, and copied only where the destination has none, so that it does not go unnoticed
there. For the same reason, a manifest that neither store has keeps its markers.
An intact record replaces a damaged one. Nothing else at the destination is ever changed.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from runfacts.store import index, records
from runfacts.store.attempts import attempt_from
from runfacts.store.layout import LISTINGS, MANIFESTS, SIGNATURES, RecordKey, manifest_key, parse_keys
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
    damaged: list[Damage]


def sync(source: Store, destination: Store) -> Copied:
    """Copy all of a store. Steps may go on writing to either."""
    # Manifests are listed first, so that whatever was written before one of them is in the later listings.
    manifests = list(source.records(MANIFESTS))
    listed, whole_attempts, lost = {key.subject for key in manifests}, [], []
    for keys in source.attempts.records(""):
        promised = records.promised_manifest(keys)
        if promised and promised not in listed and not destination.holds(key := manifest_key(promised)):
            if source.holds(key):  # it ended just now; without its manifest, it would look lost in the copy
                continue
            lost.append(records.lost_manifest(promised))
        whole_attempts.append(keys)
    selection = KeysToCopy(
        manifests=manifests,
        listings=source.records(LISTINGS),
        signatures=source.records(SIGNATURES),
        attempts=whole_attempts,
        lost=lost,
    )
    return copy(selection, source, destination)


def copy(selection: KeysToCopy, source: Store, destination: Store) -> Copied:
    """Raises StoreError if either store does not answer. What was copied until then is sound."""
    copier = _Copier(source, destination, selection.given)
    counts: Counter[str] = Counter()
    damaged = list(selection.lost)

    def tally(kind: str, results: Iterable[_Done]) -> None:
        for result, damage in results:
            counts[kind if result == "copied" else result] += 1
            damaged.extend(damage)

    tally("listings", each(copier.listing, selection.listings, source, destination))
    tally("signatures", each(copier.record, selection.signatures, source, destination))
    # Outputs that a step declared while it ran, and then left no manifest of, are known to the index alone.
    bare = [attempt.id for attempt in map(attempt_from, selection.attempts) if attempt.manifest_id is None]
    copier.carry_markers(bare, _ATTEMPT_MARKERS)
    tally("attempts", each(copier.attempt, selection.attempts, source, destination))
    tally("manifests", each(copier.manifest, selection.manifests, source, destination))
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
        self._met_listings: set[str] = set()

    def record(self, key: RecordKey) -> _Done:
        there = examine(self._destination, key)
        if _is_intact(there):
            self._named_listings.update(there.listings)
            return "present", []
        ours = self._read(key)
        self._named_listings.update(ours.listings)
        return self._put(key, ours, there)

    def listing(self, key: RecordKey) -> _Done:
        result, damage = self.record(key)
        if result != "absent":
            self._met_listings.add(key.subject)
        return result, damage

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
                backend.mark([key.path])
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
        """Return the digests of the listings that the manifests name, and that the destination lacks."""
        digests = self._named_listings - self._met_listings
        return [
            digest for digest in digests if not self._destination.holds(RecordKey("listing", digest).path)
        ]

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
            return records.judge(key, self._given[key], self._source.settings)
        return examine(self._source, key)


def _is_intact(file: Examined) -> bool:
    return file.data is not None and file.damage is None


def _worst_end_first(key: RecordKey) -> tuple[int, str]:
    if key.kind == "end":
        return (3 if key.is_success else 0), key.path
    return (2 if key.is_only_a_name else 1), key.path
