"""Copying records from one store into another: the routine beneath `sync` and `bundle`.

A copy can be stopped at any moment and run again, because of the order in which it writes:
- markers before the record that they index, so a record that is there needs nothing more;
- listings, signatures and attempts before any manifest, so a manifest never arrives without its outcome;
- of one attempt's records, an end that is no success first.

A damaged record is reported, and copied only where the destination has none, so that it does not go unnoticed
there. An intact record replaces a damaged one. Nothing else at the destination is ever changed.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from runfacts.store import attempts, index, records
from runfacts.store.records import Damage, Examined, examine, record_keys, subject_of
from runfacts.store.signatures import SIGNATURES
from runfacts.store.store import LISTINGS, MANIFESTS, Store, each

_Result = Literal["copied", "present", "mended", "absent"]
_Done = tuple[_Result, list[Damage]]

_ATTEMPT_MARKERS = f"{index.PREFIX}attempt-"


class Selection(Struct, frozen=True, kw_only=True):
    """The keys to copy."""

    manifests: list[str]
    listings: Iterable[str]
    signatures: Iterable[str]
    attempts: list[list[str]]
    given: dict[str, bytes] = {}  # records that the source does not hold, such as a manifest in a file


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
    selection = Selection(
        manifests=list(record_keys(source, MANIFESTS)),
        listings=record_keys(source, LISTINGS),
        signatures=record_keys(source, SIGNATURES),
        attempts=list(records.attempt_groups(source)),
    )
    return copy(selection, source, destination)


def copy(selection: Selection, source: Store, destination: Store) -> Copied:
    """Raises StoreError if either store does not answer. What was copied until then is sound."""
    copier = _Copier(source, destination, selection.given)
    counts: Counter[str] = Counter()
    damaged: list[Damage] = []

    def tally(kind: str, results: Iterable[_Done]) -> None:
        for result, damage in results:
            counts[kind if result == "copied" else result] += 1
            damaged.extend(damage)

    tally("listings", each(copier.record, selection.listings, source, destination))
    tally("signatures", each(copier.record, selection.signatures, source, destination))
    # Outputs that a step declared while it ran, and then left no manifest of, are known to the index alone.
    bare = [subject_of(keys[0]) for keys in selection.attempts if records.linked_manifest(keys) is None]
    copier.carry_markers(bare, _ATTEMPT_MARKERS)
    tally("attempts", each(copier.attempt, selection.attempts, source, destination))
    tally("manifests", each(copier.manifest, selection.manifests, source, destination))
    # What a damaged manifest says cannot be relied on to index it.
    copier.carry_markers(
        [subject_of(one.key) for one in damaged if one.key.startswith(MANIFESTS)], index.PREFIX
    )
    kinds = (name for name in Copied.__struct_fields__ if name != "damaged")
    return Copied(**{kind: counts[kind] for kind in kinds}, damaged=sorted(damaged))


class _Copier:
    def __init__(self, source: Store, destination: Store, given: dict[str, bytes]) -> None:
        self._source = source
        self._destination = destination
        self._given = given
        self._held_back: set[str] = set()  # manifests whose attempt did not arrive whole

    def record(self, key: str) -> _Done:
        there = examine(self._destination, key)
        if there.data is not None and there.damage is None:
            return "present", []
        ours = self._read(key)
        damage = [ours.damage] if ours.damage else []
        if ours.data is None or (ours.damage and there.damage):
            return "absent", damage
        self._destination.backend.mark(ours.markers)
        if there.data is not None:
            self._destination.backend.remove([key])
        self._destination.backend.write(key, ours.data)
        return "mended" if there.damage else "copied", damage

    def manifest(self, key: str) -> _Done:
        return ("absent", []) if subject_of(key) in self._held_back else self.record(key)

    def attempt(self, keys: list[str]) -> _Done:
        backend = self._destination.backend
        there = set(backend.keys(attempts.key_prefix(subject_of(keys[0])) + "."))
        new = sorted(set(keys) - there, key=_worst_end_first)
        if not new:
            return "present", []
        backend.mark(records.attempt_markers(keys, self._source, self._destination))
        damage = []
        for key in new:
            if ".manifest-" in key:
                backend.mark([key])
                continue
            ours = self._read(key)
            damage += [ours.damage] if ours.damage else []
            if ours.data is not None:
                backend.write(key, ours.data, attempts.must_last(key))
            elif ".end-" in key:  # the outcome cannot follow, so neither a better one nor the manifest may
                self._held_back.add(records.linked_manifest(keys) or "")
                return "absent", damage
        return "copied", damage

    def carry_markers(self, targets: list[str], prefix: str) -> None:
        if targets:
            self._destination.backend.mark(
                list(records.markers_of(targets, self._source.backend.keys(prefix)))
            )

    def _read(self, key: str) -> Examined:
        if key in self._given:
            return records.judge(key, self._given[key], self._source.settings)
        return examine(self._source, key)


def _worst_end_first(key: str) -> tuple[int, str]:
    if ".end-" in key:
        return (3 if ".end-succeeded." in key else 0), key
    return (2 if ".manifest-" in key else 1), key
