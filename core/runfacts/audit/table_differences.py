"""Decides from two table digests alone whether the rows are the same, and says what differs.

Only digests decide. Row counts, types and hints explain a difference, and never make or excuse one.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from msgspec import Struct

from runfacts.model.table import Table

_MAX_NAMED = 10
_REASONS = {
    "ambiguous-separator": "more than one separator fits the header; set `delimiter`",
    "bad-delimiter": "`delimiter` must be one character, and no quote or line end",
    "bad-quoting": "a quoted cell is never closed, or text follows its closing quote",
    "bad-table-name": "the path is not of the form table, schema.table or database.schema.table",
    "column-name-too-long": "a column's name is longer than 1,024 characters",
    "damaged-file": "the file is cut off, damaged or in another format",
    "database-locked": "a writer has the database or the table locked",
    "database-missing": "the database file does not exist",
    "database-unreachable": "the database server refused the connection or the login, or did not answer",
    "database-unreadable": "the database could not answer the query",
    "driver-missing": "the database's driver is missing; install runfacts[duckdb] or runfacts[postgresql]",
    "duplicate-column": "two columns have one name",
    "mixed-types": "a column of Python objects mixes types",
    "no-columns": "there is no header, or no column",
    "no-parts": "the directory holds no data file",
    "no-temporary-space": "the row hashes could not be written to the temporary directory (TMPDIR)",
    "not-a-database": "the root is not a DuckDB, SQLite or PostgreSQL URL",
    "not-a-table": "this is neither a Parquet, Arrow, CSV or TSV file nor a directory of such parts alone",
    "out-of-memory": "memory ran out",
    "partition-conflict": "a partition folder's value is not that of the same column in the file",
    "parts-differ": "the parts do not all have the same columns",
    "permission-denied": "reading it is not permitted",
    "ragged-row": "a row has more or fewer cells than the header, or a title stands above the header",
    "row-too-long": "a line is longer than 32 Mi characters",
    "slice-column-missing": "the partition is not defined by a plain column of the table",
    "table-missing": "the database has no such table or view",
    "tables-extra-missing": "pyarrow is missing; install runfacts[tables]",
    "time-limit": "hashing took longer than `max_hash_seconds`",
    "title-above-header": "a title seems to stand above the header; if it is the one column, set `delimiter`",
    "too-many-columns": "there are more than 20,000 columns",
    "too-many-rows": "there are more than 2^32 rows",
    "unknown-encoding": "`encoding` names no text encoding that Python knows",
    "unknown-format": "`format` must be parquet, arrow, csv or tsv",
    "unreadable": "it could not be read",
    "unsupported-type": "a column's type has no rule",
    "unsupported-value": "a value lies outside what its type's rule covers",
    "view-reads-outside": "the view reads files or URLs outside the database",
    "wrong-encoding": "the text is not in the expected encoding (UTF-8, unless `encoding` names another)",
}


class TableComparison(Struct, frozen=True):
    outcome: Literal["equal", "different", "not-comparable"]
    explanation: str  # clauses for a finding, with no full stop
    ignored: tuple[str, ...] = ()  # the columns without which alone the tables are equal


def compare_tables(baseline: Table | None, candidate: Table | None, *, may_ignore: bool) -> TableComparison:
    """Compare two tables. `may_ignore` lets `ignoreColumns` count, as it does for outputs in compare."""
    if baseline is None or candidate is None:
        side = "baseline" if baseline is None else "candidate"
        which = "neither run has a" if baseline is candidate else f"the {side} has no"
        return TableComparison("not-comparable", f"{which} table digest")
    packing = list(_gzip_difference(baseline, candidate))
    if obstacles := list(_obstacles(baseline, candidate)):
        return TableComparison("not-comparable", "; ".join(packing + obstacles))
    rows = f"the same {_count(baseline.rows, 'row')}"
    if baseline.digest == candidate.digest:
        return TableComparison("equal", "; ".join([rows, *packing]))
    same_ignored = set(baseline.ignore_columns) == set(candidate.ignore_columns)
    ignored = baseline.ignore_columns if may_ignore and same_ignored else ()
    if ignored and baseline.digest_ignoring and baseline.digest_ignoring == candidate.digest_ignoring:
        return TableComparison("equal", f"{rows}, ignoring {_columns(ignored)} (ignoreColumns)", ignored)
    clauses = list(_shape_differences(baseline, candidate))
    if baseline.rows == candidate.rows:
        clauses += _value_differences(baseline, candidate, ignored, explained=bool(clauses))
    if may_ignore and not same_ignored:
        clauses.append("ignoreColumns was not applied, because the two runs list different columns")
    return TableComparison("different", "; ".join(clauses + packing))


def describe_unresolved(table: Table) -> str:
    """Say why a table has no digest, and where."""
    reason = table.unresolved or "unresolved"
    places = [
        f"{label} {place}"
        for label, place in (("file", table.file), ("line", table.line), ("column", table.column))
        if place is not None
        for place in [f'"{place}"' if isinstance(place, str) else place]
    ]
    heading = f"{reason} at {', '.join(places)}" if places else reason
    return f"{heading}: {_REASONS[reason]}" if reason in _REASONS else heading


def _obstacles(baseline: Table, candidate: Table) -> Iterator[str]:
    problems = [
        describe_unresolved(t) if t.unresolved or not t.digest else None for t in (baseline, candidate)
    ]
    if problems[0] and problems[0] == problems[1]:
        yield f"neither run has a table digest ({problems[0]})"
        return
    for side, problem in zip(("baseline", "candidate"), problems, strict=True):
        if problem:
            yield f"the {side} has no table digest ({problem})"
    if baseline.algorithm != candidate.algorithm:
        yield f"the table digests use different algorithms, {baseline.algorithm} and {candidate.algorithm}"


def _gzip_difference(baseline: Table, candidate: Table) -> Iterator[str]:
    if baseline.gzip is None or candidate.gzip is None:
        return
    if baseline.gzip.content != candidate.gzip.content:
        yield "the unpacked content differs"
    elif baseline.gzip.header != candidate.gzip.header:
        yield "the unpacked content is equal, and the gzip header (which holds a time and a file name) differs"
    else:
        yield "the unpacked content and the gzip header are equal"


def _shape_differences(baseline: Table, candidate: Table) -> Iterator[str]:
    if baseline.rows != candidate.rows:
        yield f"{_count(baseline.rows, 'row')} became {_count(candidate.rows, 'row')}"
    before, after = ({column.name: column.type for column in t.columns} for t in (baseline, candidate))
    if added := [name for name in after if name not in before]:
        yield f"{_columns(added)} added"
    if removed := [name for name in before if name not in after]:
        yield f"{_columns(removed)} removed"
    retyped = [name for name in before if after.get(name, before[name]) != before[name]]
    for name in retyped[:_MAX_NAMED]:
        yield f"{_columns([name])} retyped from {before[name]} to {after[name]}"
    if len(retyped) > _MAX_NAMED:
        yield f"{len(retyped) - _MAX_NAMED} more retyped"


def _value_differences(
    baseline: Table, candidate: Table, ignored: Sequence[str], *, explained: bool
) -> Iterator[str]:
    """Say what the hints show, for two tables of one length."""
    if not all(
        t.columns and all(c.values_hint and c.rest_hint for c in t.columns) for t in (baseline, candidate)
    ):
        if not explained:
            rows = _count(baseline.rows, "row")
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


def _count(number: int | None, noun: str) -> str:
    return f"{noun}s" if number is None else f"{number:,} {noun}{'' if number == 1 else 's'}"


def _columns(names: Sequence[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in names[:_MAX_NAMED])
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return f"column{'' if len(names) == 1 else 's'} {listed}{more}"
