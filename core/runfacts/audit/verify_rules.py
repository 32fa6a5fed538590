"""Verify's rules: the findings on a manifest's record, and on the verdicts of its entries. No I/O."""

from collections.abc import Callable, Sequence
from functools import partial

from runfacts.audit.bearing import hides_no_write, is_xcom, may_be_lost, names_data
from runfacts.audit.claims import Change, Result, Verdict, is_gone
from runfacts.model.attempt import Attempt, gaps_of
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.model.reasons import DOUBTS, explain, meaning
from runfacts.model.report import WHOLE_REPORT, Findings, Label, Subject
from runfacts.model.text import listed

# Tells whether the store was asked who wrote what is there now, and what it said.
AuthorLookup = Callable[[Verdict, Change], tuple[bool, Manifest | None]]


def title_of(manifest: Manifest) -> str:
    return f"{manifest.run.transformation.id} ({manifest.id[:12]})"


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
    if not names_data(run) and about.title and hides_no_write(run):
        add("step-without-data", "It read and wrote no data.")
    elif not names_data(run):
        message = f"The manifest of {step} names no data, so there is nothing to verify."
        remedy = "Declare the step's inputs and outputs."
        if run.observed and run.runtime and not hides_no_write(run):
            message += f" It may have written by way of {listed(run.runtime.unseen, 3)}."
            remedy += " If it has none, as a notifier has not, name it in the setting skip."
        add("no-evidence-recorded", message, suggestion=remedy)
    for number, gap in enumerate(gaps_of(run, attempt)):
        if gap.code == "outputs-undeclared" and (hides_no_write(run) or not names_data(run)):
            continue  # it was seen to write nothing, or that is told already
        message = f"Gap at {gap.subject}: {explain(gap.code)}."
        rule = "entry-in-doubt" if gap.code in DOUBTS else "gap-recorded"
        add(rule, message, pointer=f"/run/gaps/{number}", suggestion=meaning(gap.code).remedy)


def can_be_checked(entry: Entry) -> bool:
    return bool(entry.identity) and entry.kind != "value"


def judge_unchecked(findings: Findings, entry: Entry, run: Run, about: Subject) -> Result | None:
    """Report an entry that gives verify nothing to look at. One that is no data has no result."""
    if is_xcom(entry):
        return None
    file = entry.path or Label.MANIFEST
    if entry.identity:
        message, remedy = f"{entry.name} was digested in memory, and has no location to read.", None
    else:
        reason = entry.unresolved or (entry.table and entry.table.unresolved) or "unreadable"
        message = f"{entry.name} was recorded with no digest: {explain(reason)}."
        remedy = f"{meaning(reason).remedy or ''} Only a new recording can give it one.".strip()
    if may_be_lost(entry, run):
        findings.add("entry-unseen", f"{message} It is undeclared, and so is not checked.", file, about=about)
        return "unseen"
    findings.add("digest-unresolved", message, file, None, remedy, about=about)
    return "unresolved"


def report_verdict(
    findings: Findings, verdict: Verdict, inputs: Sequence[Verdict] | None, author_of: AuthorLookup
) -> None:
    """Add the findings on an entry that does not hold. `inputs` are the verdicts on its step's inputs."""
    from runfacts.audit.advice import advise

    claim, seen = verdict.claim, verdict.seen
    entry, about, path = claim.entry, claim.about, claim.entry.path or ""
    owner = "the code" if claim.role == "code" else f"the {claim.role} {entry.name}"
    if verdict.result == "unseen" and seen.entry.unresolved == "root-unmapped":
        message = f"{path} is undeclared code, and is checked only with --root {entry.root}=FOLDER."
        findings.add("entry-unseen", message, path, about=about)
    elif verdict.result == "unseen":
        gone = path if is_gone(seen) else listed([change.file or path for change in verdict.changes])
        findings.add(
            "entry-unseen", f"{gone} is gone. It is undeclared, and so is not checked.", path, about=about
        )
    elif not verdict.changes:
        findings.add_unread(seen.entry, None, seen.culprit, about=about)
    elif is_gone(seen):
        remedy = "Check that the root is the right one. " + advise(
            verdict, Change(None, "removed"), None, inputs
        )
        place = "" if entry.id in (None, path) else f", {owner},"
        message = f"{path}{place} is gone ({seen.entry.unresolved})."
        findings.add("file-unreadable", message, path, None, remedy, about=about)
    else:
        rule = f"{claim.role}-digest-mismatch" if verdict.result == "mismatched" else "file-unreadable"
        for change in verdict.changes:
            was_asked, author = author_of(verdict, change)
            if change.file is None:
                named = "it" if entry.id == path else owner
                message = f"{path} changed since {named} was recorded{_how_changed(entry, seen.entry)}."
            else:
                message = f"{change.file} was {change.how} since {owner} was recorded."
            message += _who(claim.manifest, change, author) if was_asked else ""
            remedy = advise(verdict, change, author, inputs)
            findings.add(rule, message, change.file or path, None, remedy, about=about)


def report_lost_link(findings: Findings, verdict: Verdict) -> None:
    entry = verdict.claim.entry
    message = f"{entry.via} no longer leads to the input {entry.name}, which is itself intact."
    findings.add("entry-unseen", message, entry.via or "", about=verdict.claim.about)


def report_superseded(findings: Findings, verdicts: Sequence[Verdict]) -> None:
    """Add one finding for each place that has earlier states, however many there are."""
    latest: dict[tuple[str | None, str], tuple[Verdict, Manifest]] = {}
    for verdict in sorted(
        verdicts, key=lambda verdict: verdict.successor.run.time if verdict.successor else 0
    ):
        if verdict.successor is not None:
            latest[verdict.claim.entry.root, verdict.claim.entry.path or ""] = verdict, verdict.successor
    for (_, path), (verdict, successor) in latest.items():
        claim = verdict.claim
        if claim.entry.consumed:
            message = f"{title_of(successor)} moved or removed its input {path}, so that is not checked."
            findings.add("superseded", message, path)
        elif successor.run.removed and is_gone(verdict.seen):
            findings.add("superseded", f"{title_of(successor)} removed {path}, so that is not checked.", path)
        elif any(
            entry.path == path and any(map(entry.same_dataset, successor.run.outputs))
            for entry in successor.run.inputs
        ):
            message = f"{path} was updated in place, so only its last state is checked."
            findings.add("input-replaced", message, path)
        else:
            message = f"{path} has moved on by design, so {title_of(successor)} answers for it."
            findings.add("superseded", message, path)


def _who(manifest: Manifest, change: Change, author: Manifest | None) -> str:
    if author is None:
        return "" if change.how == "removed" else " No recorded run that succeeded wrote what is there now."
    when = "A later" if author.run.time > manifest.run.time else "An earlier"
    deed = "ended without it" if change.how == "removed" else "wrote what is there now"
    return f" {when} run {deed}: {title_of(author)}."


def _how_changed(recorded: Entry, now: Entry) -> str:
    if recorded.kind == "table":
        from runfacts.audit.table_differences import compare_tables

        return f": {compare_tables(recorded.table, now.table, may_ignore=False).explanation}"
    algorithm = next(name for name, digest in recorded.identity.items() if now.identity.get(name) != digest)
    digests = f"{algorithm} {recorded.identity[algorithm][:12]} to {now.identity.get(algorithm, '')[:12]}"
    sizes = f", {recorded.bytes:,} to {now.bytes:,} bytes" if recorded.bytes not in (None, now.bytes) else ""
    return f" ({digests}{sizes})"
