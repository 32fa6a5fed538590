"""Verify's rules: what a manifest and a fresh look at its data add up to. No I/O."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from runfacts.evidence.observe import Observation
from runfacts.model.attempt import Attempt, gaps_of
from runfacts.model.listings import ListingSource, changed_files
from runfacts.model.manifest import Entry, Manifest, Role, Run
from runfacts.model.paths import join, tree_folder
from runfacts.model.reasons import DOUBTS, explain, meaning
from runfacts.model.report import WHOLE_REPORT, Findings, Label, Subject

Result = Literal["verified", "mismatched", "unresolved"]

_REMEDIES: dict[Role, str] = {
    "code": "Check out the code that ran, or run the step again.",
    "input": "Restore the input, or run the step again to bring its outputs up to date.",
    "output": "Restore the output, or run the step again.",
}


def judge_integrity(
    findings: Findings, damage: str | None, label: Label, about: Subject = WHOLE_REPORT
) -> None:
    if damage is not None:
        message = f"The {label.word} was changed after it was written: {damage}."
        remedy = "Fetch an untouched copy."
        findings.add("manifest-integrity-mismatch", message, label, "/integrity", remedy, about=about)


def judge_record(findings: Findings, manifest: Manifest, attempt: Attempt | None, about: Subject) -> None:
    """Report what the manifest and its attempt say of themselves."""
    run, step = manifest.run, manifest.run.transformation.id
    add = partial(findings.add, file=Label.MANIFEST, pointer="/run", about=about)
    if attempt is None:
        if run.context is not None:
            message = f"The store has no record of this attempt of {step}, so it is unconfirmed."
            add("run-unconfirmed", message)
    elif attempt.outcome is None:
        message = f"The attempt of {step} has not ended: it is still running, or was killed."
        add("run-unfinished", message, suggestion="Wait for it, or run it again.")
    elif attempt.outcome != "succeeded":
        ending = "failed" if attempt.outcome == "failed" else "was skipped"
        message = f"The attempt of {step} {ending} after this manifest was written."
        add("run-failed", message, suggestion="Verify a run that succeeded.")
    if not run.has_evidence:
        message = f"The manifest of {step} names no data, so there is nothing to verify."
        add("no-evidence-recorded", message, suggestion="Declare the step's inputs and outputs.")
    for number, gap in enumerate(gaps_of(run, attempt)):
        message = f"Gap at {gap.subject}: {explain(gap.code)}."
        rule = "entry-in-doubt" if gap.code in DOUBTS else "gap-recorded"
        add(rule, message, pointer=f"/run/gaps/{number}", suggestion=meaning(gap.code).remedy)


def replaced_locations(run: Run) -> dict[tuple[str | None, str], Entry]:
    """Return the outputs that have a digest, by location: an input there may have been replaced by one."""
    return {output.location: output for output in run.outputs if output.location and output.identity}


def is_replaced(entry: Entry, outputs: dict[tuple[str | None, str], Entry]) -> bool:
    output = outputs.get(entry.location) if entry.location else None
    # An output that leaves out other files than the input, or is other rows of a table, does not cover it.
    return output is not None and _extent(output) == _extent(entry) and output.same_content(entry) is False


def _extent(entry: Entry) -> tuple[object, ...]:
    return entry.exclude, entry.table.where if entry.table else ()


def can_be_checked(entry: Entry) -> bool:
    return bool(entry.identity) and entry.kind != "value"


def judge_unchecked(findings: Findings, entry: Entry, about: Subject) -> Result:
    """Report an entry that gives verify nothing to look at."""
    if entry.identity:
        message, remedy = f"{entry.name} was digested in memory, and has no location to read.", None
    else:
        reason = entry.unresolved or (entry.table and entry.table.unresolved) or "unreadable"
        message = f"{entry.name} was recorded with no digest: {explain(reason)}."
        remedy = f"{meaning(reason).remedy or ''} Only a new recording can give it one.".strip()
    findings.add("digest-unresolved", message, entry.path or Label.MANIFEST, None, remedy, about=about)
    return "unresolved"


def judge_entry(
    findings: Findings,
    role: Role,
    about: Subject,
    recorded: Entry,
    seen: Observation,
    listings: ListingSource,
    author: Callable[[str | None], str] = lambda file: "",
) -> Result:
    """Hold a recorded entry against what is at its location now.

    `author` gives a sentence on who wrote what is there now: one file of a tree, or with None all of it.
    """
    now, path = seen.entry, recorded.path or ""
    if not now.identity:
        findings.add_unread(now, None, seen.culprit, about=about)
        return "unresolved"
    if now.identity == recorded.identity:
        return "verified"

    rule, remedy = f"{role}-digest-mismatch", _REMEDIES[role]
    owner = "the code" if role == "code" else f"the {role} {recorded.name}"
    algorithm = next(name for name, digest in recorded.identity.items() if now.identity.get(name) != digest)
    then, found = recorded.identity[algorithm], now.identity.get(algorithm, "")
    before, after = listings(then), seen.listings.get(found)
    changes = changed_files(before, after) if before is not None and after is not None else []
    for name, change in changes:
        file = join(tree_folder(path, recorded.kind), name)
        message = f"{file} was {change} since {owner} was recorded. {author(file)}"
        findings.add(rule, message.strip(), file, None, remedy, about=about)
    if not changes:
        how = _how_changed(recorded, now, f"{algorithm} {then[:12]} to {found[:12]}")
        message = f"{path} changed since {owner} was recorded{how}. {author(None)}"
        findings.add(rule, message.strip(), path, None, remedy, about=about)
    return "mismatched"


def _how_changed(recorded: Entry, now: Entry, digests: str) -> str:
    if recorded.kind == "table":
        from runfacts.audit.table_differences import compare_tables

        return f": {compare_tables(recorded.table, now.table, may_ignore=False).explanation}"
    sizes = f", {recorded.bytes:,} to {now.bytes:,} bytes" if recorded.bytes not in (None, now.bytes) else ""
    return f" ({digests}{sizes})"
