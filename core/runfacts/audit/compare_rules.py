"""Compare's rules: which findings and which verdict two runs' differences add up to. No I/O."""

from collections.abc import Iterator

from msgspec import Struct

from runfacts.audit.bearing import is_fully_seen, is_xcom
from runfacts.audit.differences import Differences, Fact
from runfacts.audit.pairs import Pair
from runfacts.model.attempt import Attempt, gaps_of
from runfacts.model.manifest import POINTERS, Entry, Run
from runfacts.model.paths import split_glob
from runfacts.model.reasons import explain, meaning
from runfacts.model.report import Findings, Label
from runfacts.model.table import unmatched_columns
from runfacts.model.text import counted, listed

_FACTS = {
    "id": ("transformation-differs", "/run/transformation"),
    "version": ("transformation-differs", "/run/transformation"),
    "code": ("transformation-differs", "/run/transformation/reached"),
    "seed": ("seed-differs", "/run"),
    "parameter": ("parameters-differ", "/run/parameters"),
}
HUNT = "Look for an unseeded random number, the clock or an unordered result."
_PAIR_RULES = {"code": "transformation-differs", "input": "inputs-differ", "output": "outputs-differ"}


class Side(Struct, frozen=True):
    """One of the two runs that are compared."""

    label: Label
    run: Run
    attempt: Attempt | None = None


def judge_comparison(
    findings: Findings, baseline: Side, candidate: Side, found: Differences
) -> dict[str, int]:
    """Add the findings and return the summary's counts. A problem already found rules out a verdict."""
    for side in (baseline, candidate):
        _judge_side(findings, side)
    if not (baseline.run.has_evidence or candidate.run.has_evidence):
        message = "Neither manifest names any data, so nothing can be said of the runs."
        findings.add(
            "no-evidence-recorded", message, Label.CANDIDATE, "/run", "Declare the step's inputs and outputs."
        )
    for fact in found.facts:
        _add_fact(findings, fact)
    for pair in (*found.code, *found.inputs, *(pair for pair in found.outputs if pair.verdict != "differs")):
        _add_pair(findings, pair)

    all_else_agrees = not findings.problems
    changed = [pair for pair in found.outputs if pair.verdict == "differs"]
    suspects = other_suspects(found)
    for pair in changed:
        _add_pair(findings, pair, suspects if pair is changed[0] else None)
    if changed and all_else_agrees and not suspects:
        names = listed([pair.entry.name for pair in changed])
        message = f"The same code, parameters and inputs gave different outputs: {names}."
        remedy = HUNT if found.in_pipeline else f"{HUNT} Or the description may lack an input."
        findings.add("output-nondeterministic", message, Label.CANDIDATE, "/run/outputs", remedy)
    elif all_else_agrees and not changed:
        _add_agreement(findings, found)
    _add_information(findings, found)

    verdicts = [*(fact.verdict for fact in found.facts), *(pair.verdict for pair in found.pairs)]
    checked = len({(fact.kind, fact.name) for fact in found.facts}) + len(found.pairs)
    return {
        "checked": checked,
        "differing": verdicts.count("differs"),
        "unresolved": verdicts.count("unknown"),
    }


def other_suspects(found: Differences) -> list[str]:
    """Name what, besides the code and the recorded facts, could have changed the outputs.

    Only if there is nothing may a step be called nondeterministic.
    """
    suspects = found.blind_spots
    if reordered := [pair.entry.name for pair in found.inputs if pair.verdict == "equivalent"]:
        suspects.append(f"{listed(reordered)} has the same content, but is not known to have the same bytes")
    changed = [pair for pair in found.outputs if pair.verdict == "differs"]
    if found.in_pipeline:
        suspects += _pipeline_suspects(found, changed)
    if changed and all(pair.label_only for pair in changed):
        suspects.append("whoever gives the version, since no digest differs")
    sides = [(pair.baseline, pair.candidate) for pair in changed if pair.baseline and pair.candidate]
    moved = [after.name for before, after in sides if before.partition != after.partition]
    # An orchestrator's partition is a parameter too, and is named there.
    if moved and all(fact.verdict == "same" for fact in found.facts):
        suspects.append(f"{listed(moved)} is another partition than the baseline's")
    if recut := [after.name for before, after in sides if _takes_other_files(before, after)]:
        suspects.append(f"{listed(recut)} was declared with another pattern or other exclusions")
    if found.other_packages and not suspects:  # what the step imports may import them in turn
        suspects.append(f"packages that the step does not import itself ({listed(found.other_packages)})")
    return suspects


def _pipeline_suspects(found: Differences, changed: list[Pair]) -> Iterator[str]:
    before, after = found.baseline, found.candidate
    if before.environment != after.environment:
        yield f"the environment was {before.environment or 'none'}, and is {after.environment or 'none'}"
    for pair in found.inputs:
        if pair.verdict != "differs" and pair.baseline and pair.candidate:
            then, now = _seen_as(pair.baseline, before), _seen_as(pair.candidate, after)
            if then != now:
                yield f"the step read {now} in place of {then}, and may use the name"
    if reused := _reused(found):
        yield f"{listed(reused)} was not read again, and may have changed unnoticed (reuse_digests)"
    if changed and all(pair.packaging for pair in changed):
        yield f"{changed[0].entry.name} is {changed[0].packaging}, whose bytes can differ for the same values"
    if changed and not any(pair.baseline and pair.candidate for pair in changed):
        yield "the step writes under other names each time"


def _seen_as(entry: Entry, run: Run) -> str:
    """Name an input as its step could tell it from another. An IO manager's folder for the run is no part."""
    return "/".join(part for part in (entry.path or entry.name).split("/") if part != run.run_id)


def _reused(found: Differences) -> list[str]:
    return [
        pair.entry.name
        for pair in found.pairs
        if pair.verdict == "same" and any(entry and entry.reused for entry in (pair.baseline, pair.candidate))
    ]


def _takes_other_files(before: Entry, after: Entry) -> bool:
    choices = {
        (split_glob(entry.path or "")[1] if entry.kind == "glob" else "**", entry.exclude)
        for entry in (before, after)
    }
    return before.is_tree and after.is_tree and len(choices) > 1


def _judge_side(findings: Findings, side: Side) -> None:
    name = side.label.word
    if side.attempt is None:
        if side.run.context is not None:
            message = f"The store has no record of the {name}'s attempt, so it is unconfirmed."
            findings.add("run-unconfirmed", message, side.label, "/run")
    elif (outcome := side.attempt.outcome) != "succeeded":
        ending = f"did not succeed: it ended as {outcome}" if outcome else "has not ended"
        message = f"The {name}'s attempt {ending}."
        findings.add("evidence-unresolved", message, side.label, "/run", "Compare runs that succeeded.")
    for gap in gaps_of(side.run, side.attempt):
        message = f"The {name} has a gap at {gap.subject}: {explain(gap.code)}."
        findings.add(
            "evidence-unresolved", message, side.label, f"/run/gaps/{gap.code}", meaning(gap.code).remedy
        )


def _add_fact(findings: Findings, fact: Fact) -> None:
    if fact.verdict != "same":
        rule, pointer = _FACTS[fact.kind]
        rule = rule if fact.verdict == "differs" else "evidence-unresolved"
        file = fact.files[0] if fact.files else Label.CANDIDATE
        findings.add(rule, f"The {fact.noun} {fact.detail}.", file, f"{pointer}/{fact.name}", fact.remedy)


def _add_pair(findings: Findings, pair: Pair, suspects: list[str] | None = None) -> None:
    if pair.verdict in ("differs", "unknown"):
        entry = pair.entry
        rule = _PAIR_RULES[pair.role] if pair.verdict == "differs" else "evidence-unresolved"
        message = f"The {pair.role} {entry.name} {pair.detail}."
        if suspects:
            message += f" Suspects: {'; '.join(suspects)}."
        findings.add(
            rule, message, entry.path or Label.CANDIDATE, f"{POINTERS[pair.role]}/{entry.name}", pair.remedy
        )


def _add_agreement(findings: Findings, found: Differences) -> None:
    equivalent = [pair for pair in found.pairs if pair.verdict == "equivalent"]
    if not found.outputs:
        message = "The runs agree, but neither has an output, so nothing was reproduced."
        findings.add(
            "evidence-unresolved", message, Label.CANDIDATE, "/run/outputs", "Declare the step's outputs."
        )
    elif all(is_xcom(pair.entry) for pair in found.outputs) and not (
        is_fully_seen(found.baseline) and is_fully_seen(found.candidate)
    ):
        message = "The task returned the same value, which says nothing of what it wrote."
        findings.add("evidence-unresolved", message, Label.CANDIDATE, "/run/outputs", "Declare its outputs.")
    elif equivalent:
        details = listed(
            [f"the {pair.role} {pair.entry.name} {pair.detail}" for pair in equivalent], len(equivalent)
        )
        findings.add("runs-equivalent", f"The runs are equivalent: {details}.", Label.CANDIDATE)
    else:
        outputs = counted(len(found.outputs), "output")
        message = f"The same code, parameters and inputs gave the same bytes in {outputs}."
        findings.add("runs-reproduced", message, Label.CANDIDATE)


def _add_information(findings: Findings, found: Differences) -> None:
    baseline, candidate = found.baseline, found.candidate
    if unmatched := unmatched_columns(entry.table for entry in (*candidate.inputs, *candidate.outputs)):
        message = f"ignoreColumns or round names {listed(unmatched)}, which no table of this step has."
        findings.add("column-unmatched", message, Label.CANDIDATE, "/run", "Check the spelling.")
    if found.harmless_edits:
        message = f"{listed(found.harmless_edits)} was edited, but not in code that this step reaches."
        findings.add("unreached-code-differs", message, Label.CANDIDATE, POINTERS["code"])
    if found.one_sided:
        message = f"Not compared, since only one of the runs could record it: {listed(found.one_sided)}."
        findings.add("recorded-on-one-side", message, Label.CANDIDATE, "/run")
    if reused := _reused(found):
        message = f"{listed(reused)} counts as the same by a digest that was reused, not read again."
        findings.add("digest-reused", message, Label.CANDIDATE, "/run")
    if changed := sorted(set(baseline.secret_refs) ^ set(candidate.secret_refs)):
        names = listed([f"{secret.name} ({secret.source})" for secret in changed])
        findings.add(
            "secret-refs-differ",
            f"Only one run names the secrets {names}.",
            Label.CANDIDATE,
            "/run/secretRefs",
        )
    changes = list(found.runtime)
    if found.other_packages:
        changes.append(f"packages that the step does not import changed ({listed(found.other_packages)})")
    before, after = (run.runtime.revision if run.runtime else None for run in (baseline, candidate))
    if before and after and before != after:
        changes.append(f"the revision changed from {before[:12]} to {after[:12]}")
    if changes:
        findings.add(
            "runtime-differs", f"The runtime differs: {'; '.join(changes)}.", Label.CANDIDATE, "/run/runtime"
        )
