"""Letting an asset that has no location stand for what its step was seen to write."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

from msgspec.structs import replace

from runfacts.model.manifest import Entry, Gap, Run

_NO_PLACE = ("no-location", "no-locator")


def lacks_place(entry: Entry) -> bool:
    return entry.path is None and entry.unresolved in _NO_PLACE


def is_named_like(asset: str, entry: Entry) -> bool:
    """Tell whether a file or a table has an asset's name, as data/orders.csv and main.orders have."""
    last = (entry.id or "").replace("{partition}", "").strip("/_-.").rpartition("/")[2]
    is_table = entry.kind == "table" and not entry.snapshot
    return _stem(last.rpartition(".")[2] if is_table else last) == _last_name(asset)


def share_of(own: Collection[Entry], siblings: Collection[Entry]) -> Callable[[str], bool]:
    """Return a test that leaves out the files which are named after a sibling's asset or partition.

    It comes before files are grouped, or a step's many assets would each stand for all of their folder.
    """
    if not siblings:
        return lambda _: True
    own_names = {_last_name(entry.id or "") for entry in own}
    names = own_names | set(map(_last_name, {entry.id or "" for entry in siblings if lacks_place(entry)}))
    own_keys = {entry.partition for entry in own}
    keys = {entry.partition for entry in (*own, *siblings) if entry.partition}
    find_keys = _finder_of(frozenset(keys)) if keys - own_keys else None

    def is_own(path: str) -> bool:
        if find_keys and (found := find_keys(path)) and own_keys.isdisjoint(found):
            return False
        nearest = next((name for name in map(_stem, reversed(path.split("/"))) if name in names), None)
        return nearest is None or nearest in own_names

    return is_own


def _stem(name: str) -> str:
    return name.partition(".")[0].rstrip("_-").replace("-", "_").lower()


def _last_name(asset: str) -> str:
    return asset.rpartition("/")[2].lower()


@lru_cache(maxsize=1)
def _finder_of(keys: frozenset[str]) -> Callable[[str], list[str]]:
    """Return a search for keys in a path. It remembers, since every manifest of a step asks the same."""
    longest_first = "|".join(map(re.escape, sorted(keys, key=lambda key: (-len(key), key))))
    return lru_cache(maxsize=65_536)(
        re.compile(rf"(?<![A-Za-z0-9])(?:{longest_first})(?![A-Za-z0-9])").findall
    )


def with_stand_ins(run: Run, siblings: Collection[Entry], taken: Collection[object]) -> Run:
    """Give a run's placeless datasets the observed ones that they stand for.

    `siblings` are the outputs of the step's other manifests, and `taken` the locations that those have.
    """
    own = [entry for entry in run.outputs if not entry.observed]
    is_own = share_of(own, [entry for entry in siblings if any(entry.id == asset.id for asset in own)])
    observed = sorted(
        (
            entry
            for entry in run.outputs
            if entry.observed and is_own(entry.path or "") and not _is_anothers(entry, own, siblings, taken)
        ),
        key=lambda entry: (not entry.identity, entry.name),
    )
    placeless = {entry.id for entry in (*own, *siblings) if lacks_place(entry)}
    renamed: dict[tuple[object, object], Entry] = {}
    outputs = []
    for asset in own:
        free = [entry for entry in observed if _key(entry) not in renamed] if lacks_place(asset) else []
        named = [entry for entry in free if is_named_like(asset.id or "", entry)]
        found = [*named, *(entry for entry in free if entry not in named and len(placeless) == 1)]
        for number, entry in enumerate(found):
            label = f"{asset.id}#{entry.id}" if number else asset.id
            renamed[_key(entry)] = replace(entry, id=label, partition=asset.partition, version=asset.version)
        outputs += [] if found else [asset]
    outputs += (renamed.get(_key(entry), entry) for entry in observed)
    names = {entry.name: renamed[_key(entry)].name for entry in observed if _key(entry) in renamed}
    gone = {entry.name for entry in run.outputs} - {entry.name for entry in (*own, *observed)}
    gaps = (
        Gap(gap.code, gap.subject if gap.code.startswith("input") else names.get(gap.subject, gap.subject))
        for gap in run.gaps
        if gap.subject not in gone or gap.code.startswith("input")
    )
    return replace(run, inputs=_inputs(run.inputs, run.gaps), outputs=tuple(outputs), gaps=tuple(gaps))


def _is_anothers(
    entry: Entry, own: list[Entry], siblings: Iterable[Entry], taken: Collection[object]
) -> bool:
    if any(is_named_like(asset.id or "", entry) for asset in own if lacks_place(asset)):
        siblings = [sibling for sibling in siblings if any(sibling.id == asset.id for asset in own)]
    elif entry.location in taken:
        return True
    ids = {asset.id for asset in own}
    return any(
        sibling.id not in ids and lacks_place(sibling) and is_named_like(sibling.id or "", entry)
        for sibling in siblings
    )


def _inputs(inputs: tuple[Entry, ...], gaps: tuple[Gap, ...]) -> tuple[Entry, ...]:
    """A parent that has no location stands for the one observed input that has its name."""
    kept = {_key(entry): entry for entry in inputs}
    in_doubt = {gap.subject for gap in gaps}
    for asset in filter(lacks_place, inputs):
        named = [entry for entry in kept.values() if entry.observed and is_named_like(asset.id or "", entry)]
        if len(named) == 1 and named[0].name not in in_doubt and not named[0].producers:
            del kept[_key(named[0])]
            kept[_key(asset)] = replace(named[0], id=asset.id, partition=asset.partition)
    return tuple(kept.values())


def _key(entry: Entry) -> tuple[object, object]:
    return entry.id, entry.partition
