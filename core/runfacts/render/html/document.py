"""The whole page. Its policy lets it run its own script, and load nothing."""

import base64
import hashlib
from importlib.resources import files

from runfacts import __version__
from runfacts.history.page import INPUT_CAUSES, Page
from runfacts.history.why.causes import Cause, Explanation
from runfacts.model.report import Finding
from runfacts.model.rules import RULES
from runfacts.model.text import counted
from runfacts.render.columns import short_time
from runfacts.render.html.graph import button, lineage
from runfacts.render.html.markup import Content, Markup, tag
from runfacts.render.html.panels import MAX_ITEMS, Panels, badge, finding_note, more, note


def render_page(page: Page) -> bytes:
    style, script = (
        Markup((files(__package__) / name).read_text(encoding="utf-8")) for name in ("page.css", "page.js")
    )
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'; img-src data:"
    )
    panels = Panels(page)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{page.title}: {page.report.status} · runfacts"),
        tag("link", rel="icon", href="data:,"),
        tag("style", style),
    )
    details = tag(
        "section", map(panels.panel, range(len(page.boxes))), class_="card details", aria_label="Facts"
    )
    body = tag(
        "body",
        tag("a", "Skip to the graph", href="#viewport", class_="skip"),
        _masthead(page),
        tag(
            "main",
            tag("div", _verdict(page, panels), _change(page, panels), class_="answers"),
            tag("div", lineage(page), details, class_="explorer"),
        ),
        tag(
            "footer",
            f"What runfacts {__version__} found when it wrote this page. The page itself proves nothing.",
        ),
        tag("script", script),
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n".encode()


def _masthead(page: Page) -> Markup:
    node = page.boxes[0].node
    facts = []
    if node is not None and not page.is_run:
        facts.append(f"manifest {node.id[:12]}")
        if node.manifest is not None:
            facts += [f"run {node.manifest.run.run_id}", short_time(node.manifest.run.recorded_at)]
    title = [
        tag("p", "runfacts report", class_="brand"),
        tag("h1", page.title),
        tag("p", " · ".join(facts), class_="soft"),
    ]
    return tag("header", tag("div", title), button("Light / dark", "theme"), class_="masthead")


def _card(name: str, question: str, answer: Markup, *content: Content) -> Markup:
    heading = tag("div", tag("h2", question), answer, class_="heading")
    return tag(
        "section", heading, tag("div", content, class_="scroll"), id=name, class_="card", aria_label=question
    )


def _verdict(page: Page, panels: Panels) -> Markup:
    report = page.report
    owners = {
        finding: number for number, box in reversed(list(enumerate(page.boxes))) for finding in box.findings
    }
    # What is only information on one step stands beside that step.
    listed = sorted(
        (one for one in report.findings if one.severity != "info" or one not in owners), key=_weight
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
    notes = (
        finding_note(one, panels.link(owners[one], "Show") if one in owners else None)
        for one in listed[:MAX_ITEMS]
    )
    return _card(
        "verdict",
        "Are the records intact?" if page.records_only else "Does it still hold?",
        badge(report.status),
        tag("p", f"{scope} {signatures}", class_="soft"),
        tag("ul", notes, class_="notes"),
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

    def cause_note(cause: Cause, tone: str, label: str) -> Markup:
        link = panels.link(owners[id(cause)], "Show") if id(cause) in owners else None
        return note(tone, label, [cause.message, " ", link], _path(cause), cause.suggestion)

    notes = [
        *(cause_note(cause, "cause", cause.kind) for cause in why.causes),
        *(cause_note(end, "unknown", "trail ends") for end in why.trail_ends),
        *(cause_note(suspect, "unknown", "suspect") for suspect in why.suspects),
        *(note("info", "note", text) for text in why.notes),
    ]
    return _card(
        "change",
        question,
        badge(why.status.replace("-", " "), why.status),
        tag("p", _comparison(why), class_="soft"),
        tag("ul", notes[:MAX_ITEMS], class_="notes"),
        more(notes, "runfacts why"),
    )


def _comparison(why: Explanation) -> str:
    if why.baseline is None:
        return "There is no earlier run to compare with."
    when = f" of {short_time(why.baseline.recorded_at)}" if why.baseline.recorded_at else ""
    return " ".join([f"Compared with {why.baseline.id[:12]}{when}.", *why.changes[:MAX_ITEMS]])


def _path(cause: Cause) -> str | None:
    is_data = cause.kind in INPUT_CAUSES and cause.name not in cause.path
    names = (cause.name, *cause.path) if is_data else cause.path
    shown = [*names[:3], f"({len(names) - 6:,} more)", *names[-3:]] if len(names) > 7 else list(names)
    return " → ".join(shown) if len(names) > 1 else None
