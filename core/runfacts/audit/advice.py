"""What to do about an entry that does not hold. The advice fits the case, and never costs data. No I/O."""

import shlex
from collections.abc import Sequence

from runfacts.audit.claims import Change, Verdict
from runfacts.model.manifest import Entry, Manifest, Run

OUTPUTS_ALONE = "To check just the outputs, add --outputs."
_STRAY = "Find out who added the file. If it does not belong there, move it elsewhere."
_HOLDS = ("verified", "superseded")


def advise(
    verdict: Verdict, change: Change, author: Manifest | None, others: Sequence[Verdict] | None
) -> str:
    """Return the next step. `author` wrote what is there now; `others` are the step's inputs, if read."""
    claim = verdict.claim
    run, step = claim.manifest.run, claim.manifest.run.transformation.id
    obstacle = _obstacle_to_rerun(run, others)
    if claim.role == "code":
        todo = OUTPUTS_ALONE if obstacle else f"If the edit matters to {step}, run it again."
        return todo + _git_diff(run, change.file or claim.entry.path or ".")
    if claim.role == "input" and claim.entry.producers and author is None and change.how != "added":
        name = claim.entry.name
        return f"Another step writes {name}, and verify --chain says how to get it back. {OUTPUTS_ALONE}"
    if claim.role == "input" and claim.entry.producers and author is None:
        return _STRAY
    if claim.role == "input":
        if obstacle:
            return f"{obstacle}, so a rerun would not give the same result. {OUTPUTS_ALONE}"
        return f"Run {step} again to bring its outputs up to date."
    if author is not None and author.run.time > run.time:
        if author.run.run_id == run.run_id and author.run.transformation.id != step:
            other = author.run.transformation.id
            return f"{step} and {other} write one place. Give each its own, or make {other} depend on {step}."
        return f"To check what is there now: runfacts verify {author.id[:12]}"
    if change.how == "added":
        return _STRAY
    keep = "" if change.how == "removed" else "Keep a copy of what is there now. "
    if not change.is_own:
        return f"{keep}This run did not write the file, and cannot bring it back: restore it from a backup."
    if obstacle:
        return f"{keep}{obstacle}, so a rerun would not bring the output back: restore it from a backup."
    condition = " if its inputs are still there" if others is None and run.inputs else ""
    return f"{keep}Restore the output from a backup, or run {step} again{condition}."


def _obstacle_to_rerun(run: Run, inputs: Sequence[Verdict] | None) -> str | None:
    """Say why running a step again would fail, or would put other data in the place of its output."""
    step = run.transformation.id
    for verdict in inputs or ():
        entry = verdict.claim.entry
        if entry.consumed:
            return f"{step} moved or removed its input {entry.name}"
        if verdict.successor is not None and verdict.successor.run is not run:
            return f"The input {entry.name} has moved on since {step} ran"
        if verdict.result != "mismatched" and verdict.changes:
            return f"The input {entry.name} is gone"
        if verdict.changes and (part := _slice_of(run)) and _serves_every_slice(entry, part):
            return f"The source {entry.name} no longer holds what {step} read for {part}"
    updated = (
        entry for entry in run.inputs if not entry.subset and any(map(entry.same_dataset, run.outputs))
    )
    if (state := next(updated, None)) and all(verdict.result in _HOLDS for verdict in inputs or ()):
        return f"{step} updates {state.name} in place"
    return None


def _slice_of(run: Run) -> str | None:
    """Name the partition or date that a step ran for."""
    named = (run.context.partition if run.context else None, *(output.partition for output in run.outputs))
    dated = run.runtime is not None and run.runtime.uses_schedule
    return next((name for name in named if name), "its date" if dated else None)


def _serves_every_slice(entry: Entry, part: str) -> bool:
    """A source of the partition's own that has changed was corrected, and a rerun is what it needs."""
    return not entry.producers and entry.partition is None and part not in (entry.path or "")


def _git_diff(run: Run, file: str) -> str:
    revision = run.runtime.revision if run.runtime else None
    return f" See the edit: git diff {revision[:12]}{pathspecs([file])}" if revision else ""


def pathspecs(files: Sequence[str]) -> str:
    """Name files to git from any folder of its checkout, whose top a manifest does not know."""
    words = [shlex.quote(f":/*{file}") for file in files if file != "."]
    return f" -- {' '.join(words)}" if words else ""
