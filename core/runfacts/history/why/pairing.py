"""The pairs of entries that `why` goes by: those of `compare`, mended for renames and partitions."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from runfacts.audit.pairs import Pair, pair_entries
from runfacts.model.manifest import Entry
from runfacts.store.catalog import Catalog

_DATE = re.compile(r"\d{4}[-/_]?\d\d[-/_]?\d\d(?:[T_ -]?\d\d[:-]?\d\d(?:[:-]?\d\d)?)?")


def rejoined(pairs: list[Pair], catalog: Catalog) -> list[Pair]:
    """Pair what has another name in each run, wherever some likeness leaves one entry on each side."""

    def writer(entry: Entry) -> object:
        manifest = catalog.get(entry.producers[0]).manifest if len(entry.producers) == 1 else None
        return manifest and manifest.run.transformation.id

    keys: list[Callable[[Entry], object]] = [
        lambda entry: entry.location,
        lambda entry: _DATE.sub("", entry.id or ""),
        writer,
        lambda entry: bool(entry.producers or pairs[0].role == "output"),
    ]
    counts = Counter(pair.entry.id for pair in pairs)
    pairs = list(_by_place_first(pairs))
    for key in keys:
        sides: dict[object, tuple[list[Entry], list[Entry]]] = {}
        for pair in pairs:
            is_one_of_many = (
                key is not keys[0] and pair.entry.partition is not None and counts[pair.entry.id] > 1
            )
            if not ((pair.baseline and pair.candidate) or is_one_of_many) and key(pair.entry):
                sides.setdefault(key(pair.entry), ([], []))[pair.baseline is None].append(pair.entry)
        for [before], [after] in (side for side in sides.values() if len(side[0]) == len(side[1]) == 1):
            relabelled = replace(before, id=after.id, partition=after.partition)
            [joined] = pair_entries(pairs[0].role, [relabelled], [after], catalog.listing)
            pairs = [pair for pair in pairs if pair.entry is not before and pair.entry is not after]
            pairs.append(replace(joined, baseline=before))
    return pairs


def _by_place_first(pairs: list[Pair]) -> Iterator[Pair]:
    """Yesterday's file has another id today, since only a run's own date is cut from one."""
    old, new = (
        {entry.location for entry in side if entry and entry.observed and entry.location}
        for side in ([pair.baseline for pair in pairs], [pair.candidate for pair in pairs])
    )
    for pair in pairs:
        before, after = pair.baseline, pair.candidate
        if (
            before
            and after
            and before.location != after.location
            and (before.location in new or after.location in old)
        ):
            yield from (
                Pair(pair.role, before, None, "differs", "is only in the baseline"),
                Pair(pair.role, None, after, "differs", "is only in the candidate"),
            )
        else:
            yield pair


def split_partitions(pairs: list[Pair]) -> Iterator[Pair]:
    """In a step that reads several partitions, one that left and one that arrived are not one input."""
    counts = Counter(pair.entry.id for pair in pairs)
    for pair in pairs:
        before, after = pair.baseline, pair.candidate
        if before and after and before.partition != after.partition and counts[after.id] > 1:
            yield from (Pair("input", before, None, "differs"), Pair("input", None, after, "differs"))
        elif before and after and before.is_vacant and after.producers:
            yield Pair("input", None, after, "differs")
        else:
            yield pair
