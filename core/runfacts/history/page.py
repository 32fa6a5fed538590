"""What the HTML report shows: steps and sources, each with its verdict and its part in a change."""

from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from runfacts.audit.api import verify_ref
from runfacts.errors import SettingsError
from runfacts.evidence.budget import Budget
from runfacts.history.why.causes import Cause, Explanation
from runfacts.history.why.inquiry import explain
from runfacts.model.attempt import Outcome, Start
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry
from runfacts.model.report import Finding, Report, Status
from runfacts.model.rules import RULES
from runfacts.model.text import printable
from runfacts.store.ancestry import Ancestry
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Node, Scope
from runfacts.store.refs import Resolved
from runfacts.store.runs import RunStep, WholeRun

MAX_SOURCES_DRAWN = 6  # for one step; more are drawn as one

# After one of these, a manifest with no finding may simply not have been looked at.
_CUT_SHORT = ("finding-limit-reached", "manifest-unreadable")
_INPUT_CAUSES = ("source", "edited-outside")

Change = Literal["cause", "changed"]
# A source is "unread" if only records were checked, or if a later state has replaced it by design.
BoxStatus = Status | Literal["unread"]


class Box(Struct, kw_only=True):
    """A step's manifest (`node`), a step that left none (`attempt`), or inputs that no known step wrote."""

    node: Node | None = None
    attempt: RunStep | None = None
    entries: list[Entry] = []
    outcome: Outcome | None = None
    unknown_origin: bool = False
    findings: list[Finding] = []
    status: BoxStatus = "pass"
    trouble_above: bool = False  # something that it descends from fails or is unknown
    causes: list[Cause] = []
    change: Change | None = None


class Edge(Struct, frozen=True):
    """A link between two boxes, by their numbers. No digest proves a `declared` one."""

    start: int
    end: int
    declared: bool = False


class Page(Struct, frozen=True, kw_only=True):
    """All that the report on one manifest or run shows."""

    title: str
    boxes: list[Box]  # the first is the manifest that was asked for
    links: list[Edge]
    report: Report
    records_only: bool
    trusted_keys: int
    is_run: bool
    explanation: Explanation | None  # None for a whole run, or where `no_explanation` says why
    no_explanation: str | None = None

    @property
    def steps(self) -> int:
        return sum(not box.entries for box in self.boxes)


def gather_page(
    ref: str,
    ancestry: Ancestry,
    *,
    baseline: str | None = None,
    records_only: bool = False,
    trust: Sequence[str] = (),
    budget: Budget | None = None,
) -> Page:
    subject, catalog = ancestry.subject, ancestry.catalog
    # A dataset can gain a newer manifest meanwhile, so the very one that was drawn is verified.
    pinned = subject if isinstance(subject, Resolved) else ref
    report = verify_ref(
        pinned,
        catalog.settings,
        catalog=catalog,
        chain=True,
        records_only=records_only,
        trust=trust,
        budget=budget,
    )
    explanation, problem = None, None
    if isinstance(subject, Resolved):
        title = subject.dataset or subject.manifest.run.transformation.id
        try:
            explanation = explain(ref, catalog, baseline=baseline)
        except DocumentError as error:
            if baseline is not None:
                raise SettingsError(f"--baseline cannot be used: {error}") from None
            problem = f"The runs cannot be compared: {error}."
    elif baseline is not None:
        raise SettingsError("a whole run takes no --baseline; see runfacts compare run:A run:B")
    else:
        title, problem = f"Run {subject.name}", "For a whole run, ask runfacts compare run:A run:B."

    graph = _Graph(ancestry.walk(), [] if isinstance(subject, Resolved) else _unrecorded(subject, catalog))
    for box in graph.boxes:
        if box.node and box.node.manifest and (attempt := catalog.store.attempt_of(box.node.manifest)):
            box.outcome = attempt.outcome
    graph.add_findings(report.findings)
    graph.mark_unread(report.findings, everything=records_only)
    if explanation is not None:
        graph.add_causes(explanation)
    return Page(
        title=title,
        boxes=graph.boxes,
        links=list(graph.links),
        report=report,
        records_only=records_only,
        trusted_keys=len(trust),
        is_run=not isinstance(subject, Resolved),
        explanation=explanation,
        no_explanation=problem,
    )


def _unrecorded(run: WholeRun, catalog: Catalog) -> list[tuple[RunStep, Start | None]]:
    """Return the steps of a run that left no manifest, each with what it set out to do."""
    attempts = {attempt.time: attempt for attempt in catalog.attempts_of(run.run_id, None, Scope())}
    return [
        (step, attempts[step.time].start if step.time in attempts else None)
        for step in run.steps
        if step.manifest_id is None
    ]


class _Graph:
    """The boxes and links of a page. No I/O."""

    def __init__(self, nodes: list[Node], unrecorded: list[tuple[RunStep, Start | None]]) -> None:
        self.boxes = [Box(node=node) for node in nodes]
        self.links: dict[Edge, None] = {}
        self._steps = {node.id: number for number, node in enumerate(nodes)}
        self._sources: dict[object, int] = {}
        self._inputs: dict[tuple[str, int | None], Box] = {}  # by the reader's id and the input's number
        for number, node in enumerate(nodes):
            declared = set(node.declared)
            self.links.update(
                (Edge(self._steps[above], number, above in declared), None) for above in node.upstream
            )
            for unknown in (False, True):
                self._add_sources(node, unknown)
        self._attempts = {printable(step.name): self._add_attempt(step, start) for step, start in unrecorded}
        self._leaving: list[list[Edge]] = [[] for _ in self.boxes]
        for link in self.links:
            self._leaving[link.start].append(link)

    def _add_attempt(self, step: RunStep, start: Start | None) -> Box:
        if start is not None:
            producers = {above for watched in start.declared.inputs for above in watched.entry.producers}
            for above in sorted({*producers, *start.run.parents} & self._steps.keys()):
                self.links[Edge(self._steps[above], len(self.boxes), above not in producers)] = None
        self.boxes.append(Box(attempt=step, outcome=step.outcome))
        return self.boxes[-1]

    def _add_sources(self, node: Node, unknown: bool) -> None:
        inputs = [
            (position, origin.entry)
            for position, origin in enumerate(node.origins)
            if origin.unknown == unknown and (unknown or not origin.producers)
        ]
        for group in [inputs] if len(inputs) > MAX_SOURCES_DRAWN else [[source] for source in inputs]:
            entries = [entry for _, entry in group]
            key = (
                unknown,
                *((entry.name, entry.location, *sorted(entry.identity.items())) for entry in entries),
            )
            if key not in self._sources:
                self._sources[key] = len(self.boxes)
                self.boxes.append(Box(entries=entries, unknown_origin=unknown))
            self.links[Edge(self._sources[key], self._steps[node.id])] = None
            for position, _ in group:
                self._inputs[node.id, position] = self.boxes[self._sources[key]]

    def add_findings(self, findings: Iterable[Finding]) -> None:
        cut_short = False
        for finding in findings:
            owner = finding.about.manifest_id
            if owner is None and finding.location.file in self._attempts:
                self._attempts[finding.location.file].findings.append(finding)
            elif owner is None:  # it speaks of the whole chain
                cut_short = cut_short or finding.rule_id in _CUT_SHORT
            elif owner in self._steps:
                self.boxes[self._steps[owner]].findings.append(finding)
                if finding.about.role == "input" and (
                    source := self._inputs.get((owner, finding.about.number))
                ):
                    source.findings.append(finding)
        for box in self.boxes:
            box.status = _status(box, cut_short)
        troubled = [number for number, box in enumerate(self.boxes) if box.status in ("fail", "incomplete")]
        for box in self._below(troubled):
            box.trouble_above = True

    def mark_unread(self, findings: Iterable[Finding], *, everything: bool) -> None:
        replaced = {
            finding.location.file
            for finding in findings
            if finding.rule_id in ("input-replaced", "superseded")
        }
        for box in self.boxes:
            if box.status == "pass" and any(everything or entry.path in replaced for entry in box.entries):
                box.status = "unread"

    def add_causes(self, why: Explanation) -> None:
        """Mark where each cause entered, and every step that carried one down."""
        for manifest_id in self._steps.keys() & why.carried if why.causes else ():
            self.boxes[self._steps[manifest_id]].change = "changed"
        for cause in why.causes:
            if (number := self._steps.get(cause.candidate)) is not None:
                box = self._source_named(self.boxes[number], cause) or self.boxes[number]
                box.change = "cause"
                box.causes.append(cause)

    def _below(self, starts: list[int]) -> list[Box]:
        reached: set[int] = set()
        pending = list(set(starts))
        while pending:
            for link in self._leaving[pending.pop()]:
                if link.end not in reached:
                    reached.add(link.end)
                    pending.append(link.end)
        return [self.boxes[number] for number in reached]

    def _source_named(self, step: Box, cause: Cause) -> Box | None:
        node = step.node
        for position, origin in enumerate(node.origins if node else ()):
            if node and cause.kind in _INPUT_CAUSES and cause.name in (origin.entry.name, origin.entry.path):
                return self._inputs.get((node.id, position))
        return None


def _status(box: Box, cut_short: bool) -> BoxStatus:
    """A proven failure shows as one, whatever else is unknown of the box."""
    rules = [RULES[finding.rule_id] for finding in box.findings]
    if any(rule.severity == "error" and not rule.incomplete for rule in rules):
        return "fail"
    if box.unknown_origin or cut_short or any(rule.incomplete for rule in rules):
        return "incomplete"
    # Whoever links to a pruned manifest says whether that matters.
    if box.attempt is not None or (box.node and box.node.is_pruned):
        return "unread"
    return "incomplete" if box.node and box.node.state != "intact" else "pass"
