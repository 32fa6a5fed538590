"""Comparing two whole runs: what compare would say of each step, cut down to a line."""

from collections import Counter
from collections.abc import Iterator

from runfacts.audit.bearing import hides_no_write
from runfacts.audit.compare_rules import HUNT, Side, judge_comparison
from runfacts.audit.differences import Differences, differences
from runfacts.audit.verifier import listings_of
from runfacts.model.canonical import Listing
from runfacts.model.policy import INTERVAL_END, INTERVAL_START, LOGICAL_DATE, PARTITION
from runfacts.model.report import Finding, Findings, Label, Subject
from runfacts.model.rules import RULES
from runfacts.model.text import counted, listed
from runfacts.store.catalog import Catalog
from runfacts.store.refs import Resolved
from runfacts.store.runs import RunStep, WholeRun

_Line = tuple[str, str, str | None]  # a rule, a message and a remedy
_SCHEDULE = {
    PARTITION: "partition",
    LOGICAL_DATE: "date",
    INTERVAL_START: "interval's start",
    INTERVAL_END: "interval's end",
}
_NOT_COMPARED = {"step-skipped", "step-without-data"}
_NO_MANIFEST = {None: "has not ended", "failed": "failed", "succeeded": "has no manifest in the store"}


def compare_runs(
    findings: Findings, baseline: WholeRun, candidate: WholeRun, catalog: Catalog, *, exact: bool
) -> dict[str, int]:
    """Add each step's findings, under its name, and return the summary's counts of steps."""
    if baseline == candidate:
        message = f"Both REFs name the run {candidate.name}, and a run cannot reproduce itself."
        findings.add("evidence-unresolved", message, Label.CANDIDATE)
        return {"checked": 0, "differing": 0, "unresolved": 0}
    for label, run in ((Label.BASELINE, baseline), (Label.CANDIDATE, candidate)):
        if run.pruned:
            findings.add("record-pruned", f"Some steps of the {label.word} were pruned.", label)
    comparer = _StepComparer(findings, catalog, exact)
    pairs = _paired(baseline.steps, candidate.steps)
    # A step that one run seems to lack may be among those that were pruned.
    known = (
        (old, new) for old, new in pairs if (old or not baseline.pruned) and (new or not candidate.pruned)
    )
    verdicts = [comparer.compare(*pair) for pair in known]
    rules = {rule for own in verdicts for rule in own}
    if not findings.problems:
        steps = counted(sum(_NOT_COMPARED.isdisjoint(own) for own in verdicts), "step")
        if rules <= _NOT_COMPARED:
            findings.add("no-evidence-recorded", "No step of either run wrote anything.", Label.CANDIDATE)
        elif "step-equivalent" in rules:
            findings.add(
                "runs-equivalent", f"{steps} gave the same bytes or the same content.", Label.CANDIDATE
            )
        else:
            findings.add("runs-reproduced", f"{steps} gave the same bytes.", Label.CANDIDATE)
    return {
        "checked": len(verdicts),
        "differing": sum(any(RULES[rule].severity == "error" for rule in own) for own in verdicts),
        "unresolved": sum(any(RULES[rule].incomplete for rule in own) for own in verdicts),
    }


def _paired(
    baseline: list[RunStep], candidate: list[RunStep]
) -> Iterator[tuple[RunStep | None, RunStep | None]]:
    """Pair by step, index, partition and outputs, using only as many as it takes to tell steps apart."""

    def names(step: RunStep) -> list[tuple[object, ...]]:
        whole = (step.step, step.context.step, step.partitions, step.outputs)
        return [whole[:length] for length in range(1, len(whole) + 1)]

    sides = (baseline, candidate)
    first, second = (Counter(name for step in side for name in names(step)) for side in sides)

    def key(step: RunStep) -> tuple[object, ...]:
        if step.step is None:
            return (step.time, step.manifest_id)
        return next((name for name in names(step) if first[name] == second[name] == 1), names(step)[-1])

    before, after = ({key(step): step for step in side} for side in sides)
    return ((before.get(name), after.get(name)) for name in {**after, **before})


class _StepComparer:
    def __init__(self, findings: Findings, catalog: Catalog, exact: bool) -> None:
        self._findings = findings
        self._catalog = catalog
        self._exact = exact

    def compare(self, before: RunStep | None, after: RunStep | None) -> list[str]:
        """Add a step's findings, and return their rules."""
        step = after or before
        assert step is not None
        lines = list(self._lines(before, after))
        for rule, message, remedy in lines:
            self._findings.add(rule, message, step.name, None, remedy, about=Subject(title=step.name))
        return [rule for rule, _, _ in lines]

    def _lines(self, *steps: RunStep | None) -> Iterator[_Line]:
        ran = {
            label: step
            for label, step in zip((Label.BASELINE, Label.CANDIDATE), steps, strict=True)
            if step is not None and step.outcome != "skipped"
        }
        sides, listings = [], dict[str, Listing]()
        for label, step in ran.items():
            name = label.word
            node = self._catalog.get(step.manifest_id) if step.manifest_id else None
            if node is None or node.state == "missing":
                yield "evidence-unresolved", f"In the {name} it {_NO_MANIFEST[step.outcome]}.", None
            elif node.loaded is None:
                yield "manifest-unreadable", f"The {name}'s manifest is damaged: {node.problem}.", None
            else:
                subject = Resolved(node.loaded, self._catalog)
                own, damage = listings_of(subject)
                if damage is not None:
                    message = f"The {name}'s manifest was changed after it was written: {damage}."
                    yield "manifest-integrity-mismatch", message, "Fetch an untouched copy."
                else:
                    listings |= own
                    sides.append(Side(label, subject.manifest.run, subject.attempt))
        if not ran:
            yield "step-skipped", "It was skipped.", None
        elif len(ran) == 1:
            yield "steps-differ", f"It ran only in the {next(iter(ran)).word}.", None
        elif len(sides) == 2:
            found = differences(sides[0].run, sides[1].run, listings.get, exact=self._exact)
            own_findings = Findings(self._catalog.store.settings.max_findings)
            judge_comparison(own_findings, sides[0], sides[1], found)
            lines = list(_condensed(own_findings.report().findings, found))
            if all(map(_is_idle, sides)):
                lines = [line for line in lines if line[0] != "evidence-unresolved"]
            yield from lines or [("step-without-data", "It wrote nothing in either run.", None)]


def _condensed(findings: tuple[Finding, ...], found: Differences) -> Iterator[_Line]:
    """Yield what differs or agrees, and what is unknown."""
    rules = [finding.rule_id for finding in findings]
    unknown = [finding for finding in findings if RULES[finding.rule_id].incomplete]
    failures = [rule for rule in rules if RULES[rule].severity == "error" and not RULES[rule].incomplete]
    outputs = listed([pair.entry.name for pair in found.outputs])
    changed = [pair.entry for pair in found.outputs if pair.verdict == "differs"]
    names = listed([entry.name for entry in changed])
    others = listed(list(_other_differences(found)), 3)
    if "output-nondeterministic" in rules:
        yield "output-nondeterministic", f"{names} changed, from the same code, parameters and inputs.", HUNT
    elif changed:
        message = f"{names} changed, as did {others}." if others else f"{names} changed."
        yield "outputs-differ", message, "runfacts why DATASET finds the cause."
    elif failures:
        settled = found.outputs and all(pair.verdict != "unknown" for pair in found.outputs)
        lead = f"{outputs} did not change. " if settled else ""
        yield failures[0], f"{lead}What differs: {others}.", None
    elif "runs-equivalent" in rules:
        options = [
            option
            for option in ("ignoreColumns", "round")
            if any(option in pair.relied_on for pair in found.pairs)
        ]
        aside = f", with {' and '.join(options)} applied" if options else ""
        yield "step-equivalent", f"The same content in {outputs}{aside}.", None
    elif "runs-reproduced" in rules:
        yield "step-reproduced", f"The same bytes in {outputs}.", None
    if unknown:
        more = f" ({len(unknown) - 1:,} more like this)" if len(unknown) > 1 else ""
        yield "evidence-unresolved", unknown[0].message + more, unknown[0].suggestion


def _is_idle(side: Side) -> bool:
    """Tell whether a step is known to have succeeded without writing anything, as a check or a join does."""
    succeeded = side.attempt is not None and side.attempt.outcome == "succeeded"
    has_gap = any(gap.code != "outputs-undeclared" for gap in side.run.gaps)
    return succeeded and hides_no_write(side.run) and not (side.run.outputs or has_gap)


def _other_differences(found: Differences) -> Iterator[str]:
    for pair in (*found.code, *found.inputs):
        if pair.verdict == "differs":
            yield f"the {pair.role} {pair.entry.name}"
    dates = [fact for fact in found.facts if fact.verdict == "differs" and fact.name in _SCHEDULE]
    for fact in sorted(dates, key=lambda fact: list(_SCHEDULE).index(fact.name))[:1]:  # they move together
        yield f"the {_SCHEDULE[fact.name]} {fact.change or fact.detail}"
    for fact in (fact for fact in found.facts if fact.name not in _SCHEDULE):
        if fact.verdict == "differs" and fact.kind == "code":
            yield f"the {fact.noun}" + (f" ({listed(fact.parts, 3)})" if fact.parts else "")
        elif fact.verdict == "differs":
            yield f"{fact.name} {fact.change or fact.detail}"
