"""The page on one manifest or run, and all that it came from."""

from collections.abc import Sequence

from runfacts.history.page import Box, Page
from runfacts.history.why.causes import Explanation
from runfacts.model.report import Finding
from runfacts.model.rules import RULES
from runfacts.model.text import counted
from runfacts.render.columns import short_time
from runfacts.render.html.frame import document
from runfacts.render.html.graph import Shape, lineage
from runfacts.render.html.markup import Content, Markup, tag
from runfacts.render.html.panels import Panels, anchor_of, finding_note, name_of, status_words
from runfacts.render.html.pieces import MAX_ITEMS, badge, labelled_causes, more, note, route_of

_UNFOLDED = 2  # notes of a card that show before a click, which leaves room for the graph


def render_report(page: Page) -> bytes:
    panels = Panels(page)
    sources = sum(len(box.entries) for box in page.boxes)
    graph = lineage(
        [_shape(box, number) for number, box in enumerate(page.boxes)],
        page.links,
        f"{counted(page.steps, 'step')}, {counted(sources, 'source')}",
        status_words(page),
    )
    details = tag(
        "section", map(panels.panel, range(len(page.boxes))), class_="card details", aria_label="Facts"
    )
    return document(
        "report",
        page.title,
        _subtitle(page),
        page.report.status,
        tag("div", _verdict(page, panels), _change(page, panels), class_="answers"),
        tag("div", graph, details, class_="explorer"),
    )


def _subtitle(page: Page) -> str:
    node = page.boxes[0].node
    if node is None or page.is_run:
        return ""
    run = node.manifest.run if node.manifest else None
    facts = [f"run {run.run_id}", short_time(run.recorded_at)] if run else []
    return " · ".join([f"manifest {node.id[:12]}", *facts])


def _shape(box: Box, number: int) -> Shape:
    name, manifest = name_of(box), box.node.manifest if box.node else None
    if box.attempt is not None:
        caption = "no manifest"
    elif box.node is None:
        paths = [entry.path or "" for entry in box.entries]
        file = paths[0].rpartition("/")[2] if len(paths) == 1 and paths[0] != name else ""
        caption = "writer unknown" if box.unknown_origin else file or "source"
    elif manifest is None or manifest.run.context is None:
        caption = box.node.id[:12]
    else:
        caption = manifest.run.context.orchestrator
    return Shape(
        name=name,
        caption=caption,
        anchor=anchor_of(box, number),
        kind="source" if box.entries else "step",
        status=box.status,
        flag=box.change,
        absent=box.unknown_origin or not (box.entries or manifest),
    )


def _card(name: str, question: str, answer: Content, *content: Content) -> Markup:
    heading = tag("div", tag("h2", question), answer, class_="heading")
    return tag("section", heading, content, id=name, class_="card", aria_label=question)


def _count(**numbers: int) -> Markup:
    """Count a card's notes by kind, beside its verdict."""
    counts = [counted(number, noun.replace("_", " ")) for noun, number in numbers.items() if number]
    return tag("span", ", ".join(counts), class_="count soft")


def _folded(notes: Sequence[Markup]) -> Content:
    rest = notes[_UNFOLDED:MAX_ITEMS]
    folded = tag("details", tag("summary", f"{len(rest):,} more"), tag("ul", rest, class_="notes"))
    return [tag("ul", notes[:_UNFOLDED], class_="notes"), folded if rest else None]


def _verdict(page: Page, panels: Panels) -> Markup:
    report = page.report
    owners = {
        finding: number for number, box in reversed(list(enumerate(page.boxes))) for finding in box.findings
    }
    # What is only information on one step stands beside that step.
    listed = sorted(
        (finding for finding in report.findings if finding.severity != "info" or finding not in owners),
        key=_weight,
    )
    manifests, summary = counted(report.summary.get("manifests", 0), "manifest"), report.summary
    entries = counted(summary["checked"], "entry", "entries")
    scope = f"{summary['verified']:,} of {entries} in {manifests} match what was recorded."
    if page.records_only:
        scope = f"The records of {manifests} were checked. No data was read."
    keys = counted(page.trusted_keys, "trusted key")
    signatures = (
        f"Signatures were held against {keys}." if page.trusted_keys else "Signatures were not checked."
    )
    notes = [
        finding_note(finding, panels.link(owners[finding], "Show") if finding in owners else None)
        for finding in listed[:MAX_ITEMS]
    ]
    return _card(
        "verdict",
        "Are the records intact?" if page.records_only else "Does it still hold?",
        [_count(error=summary["errors"], warning=summary["warnings"]), badge(report.status)],
        tag("p", f"{scope} {signatures}", class_="soft"),
        _folded(notes),
        more(listed, "runfacts verify --chain"),
    )


def _weight(finding: Finding) -> tuple[bool, bool]:
    return finding.severity != "error", not RULES[finding.rule_id].incomplete


def _change(page: Page, panels: Panels) -> Markup:
    question, why = "What changed since the previous run?", page.explanation
    if why is None:
        return _card(
            "change", question, badge("not compared", "plain"), tag("p", page.no_explanation, class_="soft")
        )
    owners = {id(cause): number for number, box in enumerate(page.boxes) for cause in box.causes}
    notes = []
    for cause, tone, label in labelled_causes(why):
        link = panels.link(owners[id(cause)], "Show") if id(cause) in owners else None
        notes.append(note(tone, label, [cause.message, " ", link], route_of(cause), cause.suggestion))
    notes += [note("info", "note", text) for text in why.notes]
    count = _count(cause=len(why.causes), suspect=len(why.suspects), trail_end=len(why.trail_ends))
    return _card(
        "change",
        question,
        [count, badge(why.status.replace("-", " "), why.status)],
        tag("p", _comparison(why), class_="soft"),
        _folded(notes),
        more(notes, "runfacts why"),
    )


def _comparison(why: Explanation) -> str:
    if why.baseline is None:
        return "There is no earlier run to compare with."
    when = f" of {short_time(why.baseline.recorded_at)}" if why.baseline.recorded_at else ""
    return " ".join([f"Compared with {why.baseline.id[:12]}{when}.", *why.changes[:MAX_ITEMS]])
