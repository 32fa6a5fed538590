"""Decides from two table digests alone whether the rows are the same, and says what differs.

Only digests decide. Row counts, types and hints explain a difference, and never make or excuse one.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from runfacts.model.reasons import describe_unresolved, meaning
from runfacts.model.table import Gzip, Table, unmatched_columns
from runfacts.model.text import counted, listed

_MAX_NAMED = 10


class TableComparison(Struct, frozen=True):
    """Whether two tables have the same rows, and how to say so."""

    outcome: Literal["equal", "different", "not-comparable"]
    explanation: str  # clauses for a finding, with no full stop
    remedy: str | None = None
    relied_on: tuple[str, ...] = ()  # the options without which they would differ


def compare_tables(baseline: Table | None, candidate: Table | None, *, may_ignore: bool) -> TableComparison:
    """Compare two tables. `may_ignore` lets `ignoreColumns` and `round` count, as they do in compare."""
    if baseline is None or candidate is None:
        side = "baseline" if baseline is None else "candidate"
        which = "neither run has a" if baseline is candidate else f"the {side} has no"
        return TableComparison("not-comparable", f"{which} table digest")
    if baseline.zip and candidate.zip:
        return _compare_zips(baseline.zip, candidate.zip)
    packing = list(_gzip_difference(baseline, candidate))
    if obstacles := list(_obstacles(baseline, candidate)):
        remedy = meaning(candidate.unresolved or baseline.unresolved or "").remedy
        return TableComparison("not-comparable", "; ".join(packing + obstacles), remedy)
    rows = f"the same {_rows(baseline)}"
    if baseline.digest == candidate.digest:
        return TableComparison("equal", "; ".join([rows, *packing]))
    same_ignored = set(baseline.ignore_columns) == set(candidate.ignore_columns)
    ignored = baseline.ignore_columns if may_ignore and same_ignored else ()
    if ignored and baseline.digest_ignoring and baseline.digest_ignoring == candidate.digest_ignoring:
        return TableComparison(
            "equal", f"{rows}, ignoring {_columns(ignored)} (ignoreColumns)", relied_on=("ignoreColumns",)
        )
    same_rounding = same_ignored and baseline.round == candidate.round
    if (
        may_ignore
        and same_rounding
        and baseline.digest_rounded
        and baseline.digest_rounded == candidate.digest_rounded
    ):
        aside = f", ignoring {_columns(ignored)} (ignoreColumns)" if ignored else ""
        return TableComparison(
            "equal",
            f"{rows}, rounding {_rounding(baseline)} (round){aside}",
            relied_on=("round", "ignoreColumns") if ignored else ("round",),
        )
    clauses = list(_shape_differences(baseline, candidate))
    if baseline.rows == candidate.rows:
        clauses += _value_differences(baseline, candidate, ignored, explained=bool(clauses))
    if may_ignore and not same_ignored:
        clauses.append("ignoreColumns was not applied, because the two runs list different columns")
    if may_ignore and baseline.round != candidate.round:
        clauses.append("round was not applied, because the two runs round otherwise")
    if may_ignore and (unmatched := unmatched_columns([candidate])):
        clauses.append(f"{_columns(unmatched)} of ignoreColumns or round matched nothing")
    return TableComparison("different", "; ".join(clauses + packing))


def _compare_zips(baseline: Gzip, candidate: Gzip) -> TableComparison:
    if baseline.content != candidate.content:
        return TableComparison("different", "its members differ")
    how = "packed otherwise" if baseline.header == candidate.header else "with other dates"
    return TableComparison("equal", f"the same members, {how}")


def _rounding(table: Table) -> str:
    if not isinstance(table.round, dict):
        return f"floats to {counted(table.round or 0, 'significant digit')}"
    each = [
        f"{_columns([name])} to {counted(digits, 'significant digit')}"
        for name, digits in table.round.items()
    ]
    return listed(each, _MAX_NAMED)


def _obstacles(baseline: Table, candidate: Table) -> Iterator[str]:
    problems = [
        describe_unresolved(t) if t.unresolved or not t.digest else None for t in (baseline, candidate)
    ]
    if problems[0] and problems[0] == problems[1]:
        yield f"neither run has a table digest: {problems[0]}"
        return
    for side, problem in zip(("baseline", "candidate"), problems, strict=True):
        if problem:
            yield f"the {side} has no table digest: {problem}"
    if baseline.algorithm != candidate.algorithm:
        yield f"the table digests use different algorithms, {baseline.algorithm} and {candidate.algorithm}"


def _gzip_difference(baseline: Table, candidate: Table) -> Iterator[str]:
    if baseline.gzip is None or candidate.gzip is None:
        return
    if baseline.gzip.content != candidate.gzip.content:
        yield "the unpacked content differs"
    elif baseline.gzip.header != candidate.gzip.header:
        yield "the unpacked content is equal, and the gzip header (a time and a file name) differs"
    else:
        yield "the unpacked content and the gzip header are equal"


def _shape_differences(baseline: Table, candidate: Table) -> Iterator[str]:
    if baseline.rows != candidate.rows:
        yield f"{_rows(baseline)} became {_rows(candidate)}"
    before, after = ({column.name: column.type for column in t.columns} for t in (baseline, candidate))
    if added := [name for name in after if name not in before]:
        yield f"{_columns(added)} added"
    if removed := [name for name in before if name not in after]:
        yield f"{_columns(removed)} removed"
    retyped = [name for name in before if name in after and _class_of(before[name]) != _class_of(after[name])]
    for name in retyped[:_MAX_NAMED]:
        yield f"{_columns([name])} retyped from {before[name]} to {after[name]}"
    if len(retyped) > _MAX_NAMED:
        yield f"{len(retyped) - _MAX_NAMED} more retyped"


def _class_of(column_type: str) -> set[str]:
    """Integers and decimals are one class, so a change between them explains nothing."""
    return set(column_type.replace("decimal", "integer").split("|"))


def _value_differences(
    baseline: Table, candidate: Table, ignored: Sequence[str], *, explained: bool
) -> Iterator[str]:
    """Say what the hints show, for two tables of one length."""
    if not all(
        t.columns and all(c.values_hint and c.rest_hint for c in t.columns) for t in (baseline, candidate)
    ):
        if not explained:
            rows = _rows(baseline)
            yield f"both have {rows} and the same columns, but values differ (columnHints would say where)"
        return
    after = {column.name: column for column in candidate.columns}
    pairs = [
        (old, after[old.name]) for old in baseline.columns if old.name in after and old.name not in ignored
    ]
    changed = [old.name for old, new in pairs if old.values_hint != new.values_hint]
    # A column's own hint misses values that were swapped between rows; that of the rest does not.
    # The rest leaves out each run's ignored columns, so it speaks only where those are ignored here too.
    unseen = {*baseline.ignore_columns, *candidate.ignore_columns}.difference(ignored)
    sole = [old.name for old, new in pairs if old.rest_hint == new.rest_hint and not unseen]
    aside = f", ignoring {_columns(ignored)} (ignoreColumns)" if ignored else ""
    if len(changed) == 1 and changed[0] in sole:
        yield f"only {_columns(changed)} differs{aside}"
    elif changed:
        yield f"values differ in {_columns(changed)}{aside}"
    elif len(sole) == 1 and not explained:
        yield f"only {_columns(sole)} differs: it holds the same values, in other rows{aside}"
    elif not explained:
        yield f"each column holds the same values, but they are combined into other rows{aside}"


def _rows(table: Table) -> str:
    return counted(table.rows or 0, "row")


def _columns(names: Sequence[str]) -> str:
    shown = ", ".join(f'"{name}"' for name in names[:_MAX_NAMED])
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"column{'' if len(names) == 1 else 's'} {shown}{more}"
