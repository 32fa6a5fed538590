"""Pairing the entries of two runs, and judging each pair. No I/O."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from runfacts.audit.lake_rules import compare_versions
from runfacts.audit.table_differences import TableComparison, compare_tables
from runfacts.model.listings import ListingSource, summarise
from runfacts.model.manifest import Entry, Role
from runfacts.model.reasons import describe_unresolved, explain, meaning

Verdict = Literal["same", "equivalent", "differs", "unknown"]
_Key = tuple[str, str]
_Finding = tuple[Verdict, str, str | None]  # with a detail and a remedy
_PICKLE_SUFFIXES = (".pkl", ".pickle")
_DATED_SUFFIXES = (".gz", ".tgz", ".tar", ".zip", ".xlsx", ".npz")  # their bytes hold a time


class Pair(Struct, frozen=True):
    """One entry in two runs. "same" is in bytes, "equivalent" as a table or a value only."""

    role: Role
    baseline: Entry | None
    candidate: Entry | None
    verdict: Verdict
    detail: str = ""  # completes a sentence that starts with the entry's name
    remedy: str | None = None
    label_only: bool = False  # it differs in its `version`, while its content is not known to
    relied_on: tuple[str, ...] = ()  # the table options without which it would differ
    rows: str | None = None  # the end of `detail`: how the rows compare, where the bytes differ
    packaging: str | None = None  # why its other bytes may hold the same values

    @property
    def entry(self) -> Entry:
        entry = self.candidate or self.baseline
        assert entry is not None
        return entry

    @property
    def renamed(self) -> bool:
        before, after = self.baseline, self.candidate
        return bool(before and after and _key(before)[0] != _key(after)[0])


def pair_entries(
    role: Role,
    baseline: Sequence[Entry],
    candidate: Sequence[Entry],
    listings: ListingSource,
    *,
    exact: bool = False,
) -> list[Pair]:
    """Pair by id and partition, or code by path and root. A name that each side has once pairs regardless.

    Nobody chose an observed entry's id, so it pairs by its place first, then by its last name or alone.
    """
    placed = _at_one_place(baseline, candidate)
    taken = {id(entry) for pair in placed for entry in pair}
    sides = [[entry for entry in side if id(entry) not in taken] for side in (baseline, candidate)]
    counts = [Counter(_key(entry)[0] for entry in side) for side in sides]

    def key(entry: Entry) -> _Key:
        name, qualifier = _key(entry)
        return name, "" if counts[0][name] == counts[1][name] == 1 else qualifier

    before, after = ({key(entry): entry for entry in side} for side in sides)
    for kind_of in _last_name, _is_table:
        for old, new in _alone(before, after, kind_of):
            before[new] = before.pop(old)
    named = ((before.get(name), after.get(name)) for name in before.keys() | after.keys())
    pairs = (_judge(role, old, new, listings, exact) for old, new in (*placed, *named))
    return sorted(pairs, key=lambda pair: _key(pair.entry))


def _at_one_place(baseline: Sequence[Entry], candidate: Sequence[Entry]) -> list[tuple[Entry, Entry]]:
    counts = [Counter(entry.location for entry in side) for side in (baseline, candidate)]
    earlier: dict[object, Entry] = {entry.location: entry for entry in baseline if entry.location}
    return [
        (old, new)
        for new in candidate
        if (old := earlier.get(new.location)) and (old.observed or new.observed)
        if counts[0][new.location] == counts[1][new.location] == 1
    ]


def _alone(
    before: dict[_Key, Entry], after: dict[_Key, Entry], kind_of: Callable[[Entry], object]
) -> list[tuple[_Key, _Key]]:
    """Return the keys of the observed entries that are the only ones of their kind left on each side."""
    left: dict[object, tuple[list[_Key], list[_Key]]] = {}
    for number, (side, other) in enumerate(((before, after), (after, before))):
        for key, entry in side.items():
            if key not in other and entry.observed and entry.id:
                left.setdefault(kind_of(entry), ([], []))[number].append(key)
    alone = ((old[0], new[0]) for old, new in left.values() if len(old) == len(new) == 1)
    return [(old, new) for old, new in alone if old[0] != new[0]]  # not two partitions of one dataset


def _is_table(entry: Entry) -> bool:
    return entry.kind == "table"


def _last_name(entry: Entry) -> object:
    """A folder for each run leaves its files their names."""
    return entry.kind, (entry.path or entry.id or "").rpartition("/")[2]


def _key(entry: Entry) -> _Key:
    return (entry.path or "", repr(entry.root)) if entry.id is None else (entry.id, repr(entry.partition))


def _judge(
    role: Role, before: Entry | None, after: Entry | None, listings: ListingSource, exact: bool
) -> Pair:
    if before is None or after is None:
        return Pair(role, before, after, "differs", f"is only in the {'baseline' if before else 'candidate'}")
    tables = compare_tables(before.table, after.table, may_ignore=True)
    verdict, detail, remedy = _content(before, after, tables, listings, exact)
    if (
        verdict != "differs"
        and None not in (before.version, after.version)
        and before.version != after.version
    ):
        detail = f"has another version: {before.version} to {after.version}"
        return Pair(role, before, after, "differs", detail, label_only=True)
    pair = Pair(role, before, after, verdict, detail, remedy)
    if verdict != "differs":
        return replace(pair, relied_on=tables.relied_on) if verdict == "equivalent" else pair
    is_told = tables.outcome == "different" or bool(
        before.value and after.value and before.value != after.value
    )
    return replace(
        pair,
        detail=f"(formerly {before.name}) {detail}" if pair.renamed else detail,
        rows=tables.explanation if before.table or after.table else None,
        packaging=None if is_told else _packaging(before) or _packaging(after),
    )


def _content(
    before: Entry, after: Entry, tables: TableComparison, listings: ListingSource, exact: bool
) -> _Finding:
    for side, entry in (("baseline", before), ("candidate", after)):
        if not entry.identity:
            reason = entry.unresolved or (entry.table and entry.table.unresolved) or "unreadable"
            cause = (
                describe_unresolved(entry.table)
                if entry.table and entry.table.unresolved
                else explain(reason)
            )
            return "unknown", f"has no digest in the {side}: {cause}", meaning(reason).remedy
    if before.snapshot and after.snapshot:
        return compare_versions(before.snapshot, after.snapshot, tables, exact=exact)
    if not (before.digests and after.digests):
        return _rows_alone(tables, exact)
    verdict, detail, remedy = _bytes(before, after, listings)
    if verdict != "differs":
        return verdict, detail, remedy
    if before.value and before.value == after.value:
        if exact:
            return "differs", f"{detail}; it has the same value; --exact accepts only the same bytes", None
        return "equivalent", "has other bytes but the same value", None
    if tables.outcome == "equal" and not exact:
        return "equivalent", f"has other bytes but {tables.explanation}", None
    if tables.outcome == "equal":
        return "differs", f"{detail}; it has {tables.explanation}; --exact accepts only the same bytes", None
    if (
        tables.outcome == "not-comparable"
        and not (before.value and after.value)
        and (_is_pickle(before) or _is_pickle(after))
    ):
        detail += "; it is a pickle, so other bytes do not prove that the values differ"
    if before.table is None and after.table is None:
        return "differs", detail, _suggest_tables(after)
    return "differs", f"{detail}; {tables.explanation}", tables.remedy


def _rows_alone(tables: TableComparison, exact: bool) -> _Finding:
    """Judge a pair of which one side, at least, is a database table or a frame, and so has no bytes."""
    if tables.outcome == "different":
        return "differs", f"differs: {tables.explanation}", None
    if tables.outcome == "not-comparable":
        return "unknown", f"has no bytes to compare, and {tables.explanation}", tables.remedy
    if exact:
        return "unknown", f"has {tables.explanation}, but no bytes to compare", "Compare without --exact."
    return "equivalent", f"has {tables.explanation}", None


def _is_pickle(entry: Entry) -> bool:
    return entry.format == "pickle" or (entry.path or "").endswith(_PICKLE_SUFFIXES)


def _packaging(entry: Entry) -> str | None:
    if _is_pickle(entry):
        return "a pickle"
    if entry.snapshot is not None:
        return "a Delta or Iceberg table"
    return "an archive with a time in it" if (entry.path or "").endswith(_DATED_SUFFIXES) else None


def _suggest_tables(entry: Entry) -> str | None:
    if entry.id is None or not (entry.path or "").endswith((".parquet", ".gz")):
        return None  # these two often change their bytes while the content stays
    return "Record with tables on (--tables) to tell other content from the same content in other bytes."


def _bytes(before: Entry, after: Entry, listings: ListingSource) -> _Finding:
    if before.is_tree != after.is_tree:
        return "differs", f"was a {before.kind} and is now a {after.kind}", None
    same = before.same_content(after)
    if same is None:
        theirs, ours = " and ".join(before.algorithms), " and ".join(after.algorithms)
        remedy = f"Record again with --algorithm {before.algorithms[0]}."
        return "unknown", f"was hashed with {theirs} in the baseline, but {ours} in the candidate", remedy
    return ("same", "", None) if same else ("differs", _how_bytes_differ(before, after, listings), None)


def _how_bytes_differ(before: Entry, after: Entry, listings: ListingSource) -> str:
    algorithm = next(
        name for name, digest in before.digests.items() if after.digests.get(name, digest) != digest
    )
    then, now = before.digests[algorithm], after.digests[algorithm]
    files = summarise(listings(then), listings(now)) if before.is_tree else None
    return f"differs: {files}" if files else f"differs ({algorithm} {then[:12]} to {now[:12]})"
