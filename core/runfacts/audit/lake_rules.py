"""Verify's and compare's rules for Delta and Iceberg tables. No I/O."""

from typing import Literal

from msgspec.structs import replace

from runfacts.audit.claims import Change, Claim, Verdict
from runfacts.audit.table_differences import TableComparison
from runfacts.evidence.lakes.versions import EXPIRED
from runfacts.evidence.observe import Observation
from runfacts.model.report import Findings
from runfacts.model.snapshot import Snapshot
from runfacts.model.text import counted

_REPLACED = "replaced by another table, with another UUID,"
_REWRITTEN = "given another log"
_REMEDIES = {
    _REPLACED: "Verify the run that made the new table, or run the step again.",
    _REWRITTEN: "Restore the table's log from a backup.",
}


def judge_version(claim: Claim, seen: Observation) -> Verdict:
    """Hold the files of a recorded version against what is there now."""
    then, now = claim.entry.snapshot, seen.entry.snapshot
    if then is None or now is None:
        return Verdict(claim, "unresolved", seen)
    if (then.uuid, then.files, then.schema) != (now.uuid, now.files, now.schema):
        return Verdict(
            claim, "mismatched", seen, (Change(None, _REWRITTEN if then.uuid == now.uuid else _REPLACED),)
        )
    faults: dict[str | None, str] = dict(seen.faults.items())
    found = {file: digest for listing in seen.listings.values() for file, _, digest in listing}
    if (listing := claim.listings(then.listing or "")) is not None:
        faults |= {file: "changed" for file, _, digest in listing if found.get(file, digest) != digest}
    elif not (faults or then.unread or now.unread) and then.content != now.content:
        faults[None] = "changed"
    if faults:
        return Verdict(claim, "mismatched", seen, tuple(Change(*fault) for fault in faults.items()))
    if now.unread:  # files that a later commit removed are gone
        return Verdict(claim, "unresolved", replace(seen, entry=replace(seen.entry, unresolved=EXPIRED)))
    return Verdict(claim, "verified", seen)


def may_be_superseded(verdict: Verdict) -> bool:
    """Tell whether a later run could answer for what is amiss. Nothing excuses an edited file."""
    return verdict.seen.entry.unresolved == EXPIRED or verdict.changes == (Change(None, _REPLACED),)


def report_version(findings: Findings, verdict: Verdict) -> None:
    """Put a verdict in words, and say apart whether the table has moved on."""
    claim, seen = verdict.claim, verdict.seen
    entry, about, path = claim.entry, claim.about, claim.entry.path or ""
    then, present = entry.snapshot or Snapshot(), seen.present and seen.present.snapshot
    if verdict.result == "unresolved":
        findings.add_unread(seen.entry, None, None, about=about)
    for file, how, _ in verdict.changes:
        message = f"{file or path} was {how} since the {claim.role} {entry.name} was recorded."
        remedy = _REMEDIES.get(how, "A table's files never change. Restore this one from a backup.")
        findings.add(f"{claim.role}-digest-mismatch", message, file or path, None, remedy, about=about)
    if isinstance(present, Snapshot) and present.uuid == then.uuid:
        message = f"{entry.name} has moved on, from version {then.version} to {present.version}."
        findings.add("table-moved-on", message, path, about=about)
    if verdict.result == "verified" and then.unread:
        files = f"{counted(then.unread, 'file')} of {entry.name}"
        message = f"{files} can be checked by size alone: no recorded run hashed them."
        findings.add(
            "gap-recorded", message, path, None, "Record with tables on to read them all.", about=about
        )


def compare_versions(
    before: Snapshot, after: Snapshot, rows: TableComparison, *, exact: bool
) -> tuple[Literal["same", "equivalent", "differs"], str, str | None]:
    """Return a verdict, a detail and a remedy. Neither the UUID nor the version counts."""
    if rows.outcome == "different":
        return "differs", f"differs: {rows.explanation}", None
    if before.same_bytes(after):
        return "same", "", None
    if rows.outcome == "equal" or before.is_compaction_of(after):
        how = rows.explanation if rows.outcome == "equal" else "the same rows: its log shows only compaction"
        if exact:
            return "differs", f"has other files, and {how}; --exact accepts only the same bytes", None
        return "equivalent", f"has other files but {how}", None
    what = (
        "its schema"
        if before.schema != after.schema
        else "the bytes of a file"
        if before.files == after.files
        else "its files"
    )
    remedy = rows.remedy or "Record with tables on to tell other rows from the same rows in other files."
    return "differs", f"differs in {what}; {rows.explanation}", remedy
