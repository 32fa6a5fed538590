"""The facts of each step and source, and the pieces that the page shares with them."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import UNSET

from runfacts.audit.differences import shown
from runfacts.history.page import Box, BoxStatus, Page
from runfacts.model.manifest import Entry, Manifest, Parameter, Run
from runfacts.model.reasons import explain
from runfacts.model.report import Finding
from runfacts.model.text import counted, without_credentials
from runfacts.render.html.markup import Content, Markup, tag

MAX_ITEMS = 200  # in one list, which keeps the page of a step with 100,000 inputs small enough to open


def name_of(box: Box) -> str:
    if box.node is None:
        return box.entries[0].name if len(box.entries) == 1 else counted(len(box.entries), "input")
    if box.node.manifest is None:
        return f"{box.node.state} manifest"
    run = box.node.manifest.run
    partition = run.context.partition if run.context else None
    return run.transformation.id if partition is None else f"{run.transformation.id}@{partition}"


def anchor_of(box: Box, number: int) -> str:
    return f"m-{box.node.id[:16]}" if box.node else f"s-{number}"


def status_word(status: BoxStatus, page: Page) -> str:
    """Say it of one box, in other words than the verdict on the whole."""
    passed = "record intact" if page.records_only else "holds"
    return {"pass": passed, "fail": "fails", "incomplete": "unknown", "unread": "not read"}[status]


def badge(word: str, tone: str | None = None) -> Markup:
    return tag("span", word, class_=f"badge {tone or word}")


def note(tone: str, label: str, text: Content, *below: Content) -> Markup:
    extras = (tag("p", one, class_="soft") for one in below if one)
    return tag("li", tag("span", label, class_="label"), " ", text, extras, class_=tone)


def finding_note(finding: Finding, link: Content = None) -> Markup:
    return note(finding.severity, finding.rule_id, [finding.message, " ", link], finding.suggestion)


def more(items: Sequence[object], where: str) -> Markup | None:
    hidden = len(items) - MAX_ITEMS
    return tag("p", f"And {hidden:,} more, which {where} lists.", class_="soft") if hidden > 0 else None


class Panels:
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
        return tag(
            "article",
            tag(
                "div",
                tag("h3", name_of(box)),
                badge(status_word(box.status, self._page), box.status),
                class_="heading",
            ),
            tag("ul", notes, class_="notes") if notes else None,
            more(findings, "runfacts verify"),
            self._facts(box),
            _section("Leads to", self._links(readers), more(readers, "runfacts impact")) if readers else None,
            id=anchor_of(box, number),
            class_="panel",
            tabindex=0,
            aria_label=name_of(box),
        )

    def _facts(self, box: Box) -> Content:
        if box.node is None:
            origin = (
                "Another step should have written this, but no manifest has this content."
                if box.unknown_origin
                else "A source: no recorded step wrote it."
            )
            return [tag("p", origin, class_="soft"), _entries("As it was read", box.entries)]
        if box.node.manifest is None:
            problem = f"Nothing is known of this step, since {box.node.problem}."
            return [tag("p", problem, class_="soft"), _table([("Id", _digest(box.node.id))])]
        manifest, declared = box.node.manifest, [self._steps[one] for one in box.node.declared]
        run = manifest.run
        origins = [
            ["from ", self._joined(origin.producers)] if origin.producers else None
            for origin in box.node.origins
        ]
        return [
            _table(_identity(manifest, box)),
            _entries("Outputs", run.outputs),
            _entries("Inputs", run.inputs, origins),
            _section("Declared after, which no digest proves", self._links(declared)) if declared else None,
            _parameters(run),
            _entries("Code", run.transformation.code),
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
    yield "Id", _digest(manifest.id)
    yield "Recorded", run.recorded_at
    yield "Run", run.run_id
    yield "Version", run.transformation.version
    if context is not None:
        yield "Ran in", " · ".join(filter(None, (context.orchestrator, context.environment, context.job)))
        yield "Step", context.step if context.step != run.transformation.id else None
        attempt = f"attempt {context.attempt} " if context.attempt is not None else ""
        yield "Outcome", attempt + (box.outcome or "unconfirmed")


def _entries(title: str, entries: Sequence[Entry], origins: Sequence[Content] = ()) -> Content:
    items = [
        _entry(entry, origins[number] if origins else None)
        for number, entry in enumerate(entries[:MAX_ITEMS])
    ]
    return (
        _section(title, tag("ul", items, class_="entries"), more(entries, "runfacts show")) if items else None
    )


def _entry(entry: Entry, origin: Content) -> Markup:
    table = entry.table
    place = [None if entry.path in (None, entry.name) else entry.path, entry.root and f"under {entry.root}"]
    size = [
        None if entry.kind == "file" else entry.kind,
        None if entry.bytes is None else counted(entry.bytes, "byte"),
        counted(table.rows, "row") if table and table.rows is not None else None,
        entry.version and f"version {entry.version}",
    ]
    digests: list[tuple[str, str]] = list(entry.digests.items())
    digests += [("rows", table.digest)] if table and table.digest else []
    reasons = {"No digest": entry.unresolved, "No table digest": table.unresolved if table else None}
    return tag(
        "li",
        tag("b", entry.name),
        [" ", tag("span", origin, class_="soft")] if origin else None,
        (tag("p", " · ".join(filter(None, line)), class_="soft") for line in (place, size) if any(line)),
        (tag("p", f"{name} ", _digest(digest), class_="soft") for name, digest in digests),
        (
            tag("p", f"{what}: {explain(reason)}.", class_="unknown")
            for what, reason in reasons.items()
            if reason
        ),
    )


def _digest(digest: str) -> Markup:
    """All of it is there to search for and to copy, and the style sheet shows its start."""
    return tag("code", digest, class_="digest", title=digest)


def _parameters(run: Run) -> Content:
    rows: list[tuple[str, Content]] = [(one.name, _value(one)) for one in run.parameters]
    rows += [("(seed)", tag("code", shown(run.seed)))] if run.seed is not None else []
    secrets = [(one.name, tag("span", one.source, class_="soft")) for one in run.secret_refs]
    return [
        _section(title, _table(items[:MAX_ITEMS]), more(items, "runfacts show"))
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
    facts: list[tuple[str, Content]] = [
        ("Python", runtime.python),
        ("Revision", runtime.revision and _digest(runtime.revision)),
        ("Modules", runtime.project and _digest(runtime.project)),
        ("Unseen", ", ".join(map(without_credentials, runtime.unseen))),
    ]
    # One run of text, not a table: the same few hundred packages come again in every step.
    packages = tag(
        "p", ", ".join(f"{name} {version}" for name, version in runtime.packages.items()), class_="soft"
    )
    folded = tag("details", tag("summary", counted(len(runtime.packages), "package")), packages)
    return _section("Runtime", _table(facts), folded if runtime.packages else None)


def _section(title: str, *content: Content) -> Content:
    return [tag("h4", title), *content]


def _table(rows: Iterable[tuple[str, Content]]) -> Markup:
    return tag("dl", ([tag("dt", name), tag("dd", value)] for name, value in rows if value))
