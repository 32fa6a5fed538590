"""The facts of each step and source in the report."""

from collections.abc import Iterator, Sequence

from msgspec import UNSET

from runfacts.audit.differences import shown
from runfacts.history.page import Box, Page
from runfacts.model.manifest import Context, Manifest, Parameter, Run
from runfacts.model.reasons import explain
from runfacts.model.report import Finding
from runfacts.model.text import counted, without_credentials
from runfacts.model.times import format_time
from runfacts.render.columns import short_time
from runfacts.render.html.markup import Content, Markup, tag
from runfacts.render.html.pieces import (
    MAX_ITEMS,
    badge,
    digest_of,
    entry_list,
    facts,
    more,
    note,
    panel,
    section,
)

_OBSERVED = {
    True: "yes",
    False: "no: observing was off, so only what it declared is here",
    None: "no: only what it declared is here",
}


def name_of(box: Box) -> str:
    if box.attempt is not None:
        return box.attempt.name
    if box.node is None:
        return box.entries[0].name if len(box.entries) == 1 else counted(len(box.entries), "input")
    if box.node.manifest is None:
        return f"{'pruned' if box.node.is_pruned else box.node.state} manifest"
    run = box.node.manifest.run
    partition = run.context.partition if run.context else None
    return run.transformation.id if partition is None else f"{run.transformation.id}@{partition}"


def anchor_of(box: Box, number: int) -> str:
    return f"m-{box.node.id[:16]}" if box.node else f"s-{number}"


def status_words(page: Page) -> dict[str, str]:
    """Return what to say of one box, in other words than the verdict on the whole."""
    passed = "record intact" if page.records_only else "holds"
    return {"pass": passed, "fail": "fails", "incomplete": "unknown", "unread": "not read"}


def finding_note(finding: Finding, link: Content = None) -> Markup:
    return note(finding.severity, finding.rule_id, [finding.message, " ", link], finding.suggestion)


class Panels:
    """Writes the panel of each box, and links to it."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._boxes = page.boxes
        self._steps = {box.node.id: number for number, box in enumerate(page.boxes) if box.node}
        self._readers: list[list[int]] = [[] for _ in page.boxes]
        for link in page.links:
            self._readers[link.start].append(link.end)

    def link(self, number: int, text: str | None = None) -> Markup:
        box = self._boxes[number]
        return tag("a", text or name_of(box), href=f"#{anchor_of(box, number)}")

    def panel(self, number: int) -> Markup:
        box = self._boxes[number]
        findings = list(dict.fromkeys(box.findings))
        notes = [
            *(note("cause", "cause", cause.message) for cause in box.causes[:MAX_ITEMS]),
            *map(finding_note, findings[:MAX_ITEMS]),
        ]
        if box.trouble_above and box.status == "pass":
            notes.append(note("warning", "upstream", "Something that it descends from fails or is unknown."))
        readers = self._readers[number]
        return panel(
            anchor_of(box, number),
            name_of(box),
            badge(status_words(self._page)[box.status], box.status),
            tag("ul", notes, class_="notes") if notes else None,
            more(findings, "runfacts verify"),
            self._facts(box),
            section("Leads to", self._links(readers), more(readers, "runfacts impact")) if readers else None,
        )

    def _facts(self, box: Box) -> Content:
        if box.attempt is not None:
            context = box.attempt.context
            rows = [("Began", short_time(format_time(box.attempt.time))), *_context(context, box)]
            return [tag("p", "This step left no manifest.", class_="soft"), facts(rows)]
        if box.node is None:
            origin = (
                "Another step should have written this, but no manifest has this content."
                if box.unknown_origin
                else "A source: no recorded step wrote it."
            )
            return [tag("p", origin, class_="soft"), entry_list("As it was read", box.entries)]
        if box.node.manifest is None:
            problem = f"Nothing is known of this step, since {box.node.problem}."
            return [tag("p", problem, class_="soft"), facts([("Id", digest_of(box.node.id))])]
        manifest, declared = box.node.manifest, [self._steps[parent] for parent in box.node.declared]
        run = manifest.run
        origins = [
            ["from ", self._joined(origin.producers)] if origin.producers else None
            for origin in box.node.origins
        ]
        return [
            facts(_identity(manifest, box)),
            entry_list("Outputs", run.outputs),
            entry_list("Inputs", run.inputs, origins),
            section("Declared after, which no digest proves", self._links(declared)) if declared else None,
            _parameters(run),
            entry_list("Code", run.transformation.code),
            _runtime(run),
        ]

    def _links(self, numbers: Sequence[int]) -> Markup:
        return tag("ul", (tag("li", self.link(number)) for number in numbers[:MAX_ITEMS]), class_="entries")

    def _joined(self, ids: Sequence[str]) -> Iterator[Content]:
        for position, manifest_id in enumerate(ids[:MAX_ITEMS]):
            yield [", " if position else None, self.link(self._steps[manifest_id])]
        if len(ids) > MAX_ITEMS:
            yield f" and {len(ids) - MAX_ITEMS:,} more"


def _identity(manifest: Manifest, box: Box) -> Iterator[tuple[str, Content]]:
    run, context = manifest.run, manifest.run.context
    yield "Id", digest_of(manifest.id)
    yield "Recorded", run.recorded_at
    yield "Run", run.run_id
    yield "Version", run.transformation.version
    if context is not None:
        yield "Step", context.step if context.step != run.transformation.id else None
        yield from _context(context, box)
        yield "Observed", _OBSERVED[run.observed]


def _context(context: Context, box: Box) -> Iterator[tuple[str, Content]]:
    yield "Ran in", " · ".join(filter(None, (context.orchestrator, context.environment, context.job)))
    attempt = f"attempt {context.attempt} " if context.attempt is not None else ""
    yield "Outcome", attempt + (box.outcome or "unconfirmed")


def _parameters(run: Run) -> Content:
    rows: list[tuple[str, Content]] = [(parameter.name, _value(parameter)) for parameter in run.parameters]
    rows += [("(seed)", tag("code", shown(run.seed)))] if run.seed is not None else []
    secrets = [(ref.name, tag("span", ref.source, class_="soft")) for ref in run.secret_refs]
    return [
        section(title, facts(items[:MAX_ITEMS]), more(items, "runfacts show"))
        for title, items in (("Parameters", rows), ("Secrets, by name only", secrets))
        if items
    ]


def _value(parameter: Parameter) -> Markup:
    if parameter.value is UNSET:
        return tag("span", f"withheld: {explain(parameter.withheld or '')}", class_="soft")
    return tag("code", shown(parameter.value))


def _runtime(run: Run) -> Content:
    if (runtime := run.runtime) is None:
        return None
    rows: list[tuple[str, Content]] = [
        ("Python", runtime.python),
        ("Revision", runtime.revision and digest_of(runtime.revision)),
        ("Modules", runtime.project and digest_of(runtime.project)),
        ("Unseen", ", ".join(map(without_credentials, runtime.unseen))),
    ]
    # One run of text, not a table: the same few hundred packages come again in every step.
    packages = tag(
        "p", ", ".join(f"{name} {version}" for name, version in runtime.packages.items()), class_="soft"
    )
    folded = tag("details", tag("summary", counted(len(runtime.packages), "package")), packages)
    return section("Runtime", facts(rows), folded if runtime.packages else None)
