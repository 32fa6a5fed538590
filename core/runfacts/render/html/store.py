"""The page on a whole store."""

from collections.abc import Iterator, Sequence

from runfacts.history.overview import RECENT_RUNS, Beat, Overview, Story
from runfacts.history.status import STATES
from runfacts.model.text import counted, listed
from runfacts.model.times import format_time
from runfacts.render.columns import short_time
from runfacts.render.html.frame import document
from runfacts.render.html.graph import Shape, lineage, mark
from runfacts.render.html.markup import Content, Markup, tag
from runfacts.render.html.pieces import (
    MAX_ITEMS,
    badge,
    digest_of,
    entry_list,
    facts,
    labelled_causes,
    more,
    note,
    panel,
    route_of,
    section,
)
from runfacts.render.status import RECORDS_ONLY, detail_of, summary_of

_MEANINGS = {
    "failed": "the last attempt failed",
    "missing": "its data is gone",
    "edited": "changed by no run",
    "unknown": "cannot be checked",
    "stale": "inputs or code moved on",
    "ok": "as it was recorded",
}
_BEATS = {
    "same": "same content",
    "changed": "content changed",
    "new": "first on record",
    "failed": "failed",
    "unknown": "no digest to compare",
}
_MOST_NOTES = 10  # in one dataset's facts, since the page has thousands of them


def render_store(overview: Overview) -> bytes:
    status, stories = overview.status, overview.stories
    newest = max((beat.time for story in stories for beat in story.beats), default=None)
    subtitle = [f"Last run {_when(newest)}" if newest else None]
    shapes = [_shape(story, number) for number, story in enumerate(stories)]
    graph = lineage(
        shapes, overview.links, counted(len(stories), "dataset"), {state: state for state in STATES}
    )
    details = tag("section", _panels(overview), class_="card details", aria_label="Facts")
    return document(
        "store",
        _headline(overview),
        " · ".join(filter(None, [*subtitle, RECORDS_ONLY if status.records_only else None])),
        summary_of(status),
        tag("div", _tiles(overview), class_="tiles"),
        tag("div", graph, details, _list(overview), _steps(overview), class_="board"),
    )


def _headline(overview: Overview) -> str:
    status = overview.status
    amiss = len(status.datasets) - status.summary["ok"]
    if amiss:
        verb = "needs" if amiss == 1 else "need"
        return f"{amiss:,} of {counted(len(status.datasets), 'dataset')} {verb} a look"
    return (
        f"{counted(len(status.failed_steps), 'step')} failed"
        if status.failed_steps
        else "Every dataset is ok"
    )


def _tiles(overview: Overview) -> Iterator[Markup]:
    tiles = [(state, count, _MEANINGS[state]) for state, count in overview.status.summary.items()]
    blind = sum(story.status.step in overview.blind for story in overview.stories)
    for name, count, meaning in [*tiles, ("blind", blind, "its step has blind spots")]:
        yield tag(
            "button",
            tag("b", f"{count:,}"),
            tag("span", name),
            tag("small", meaning),
            type="button",
            class_=f"tile {name}",
            data_action="only",
            data_only=name,
            aria_pressed="false",
            disabled=not count,
        )


def _shape(story: Story, number: int) -> Shape:
    status = story.status
    partitions = sum(status.partitions.values())
    caption = f"{status.state} · {counted(partitions, 'partition')}" if partitions else status.state
    return Shape(name=status.id, caption=caption, anchor=f"d-{number}", kind="dataset", status=status.state)


def _list(overview: Overview) -> Markup:
    titles = ("Dataset", "Recent runs", "State", "Why it last changed")
    narrow = tag(
        "input", id="filter", type="search", placeholder="Filter", aria_label="Filter", class_="needs-script"
    )
    count = tag("span", f"{len(overview.stories):,}", id="listed", class_="soft", aria_live="polite")
    rows = (_row(story, number, overview) for number, story in enumerate(overview.stories))
    present = {beat.mark for story in overview.stories for beat in story.beats}
    key = (
        tag("li", tag("i", class_=f"beat {name}"), text) for name, text in _BEATS.items() if name in present
    )
    return tag(
        "section",
        tag("div", tag("h2", "Datasets ", count), tag("ul", key, class_="legend"), narrow, class_="toolbar"),
        tag("table", tag("thead", tag("tr", (tag("th", title) for title in titles))), tag("tbody", rows)),
        id="datasets",
        class_="card",
        aria_label="Datasets",
    )


def _row(story: Story, number: int, overview: Overview) -> Markup:
    status, is_blind = story.status, story.status.step in overview.blind
    detail = detail_of(status)
    name = [
        tag("a", status.id, href=f"#d-{number}"),
        [" ", tag("span", "blind", class_="chip")] if is_blind else None,
    ]
    return tag(
        "tr",
        tag("td", mark(status.state), tag("span", name)),
        tag("td", _strip(story.beats)),
        tag("td", tag("b", status.state), tag("span", f" · {detail}", class_="soft") if detail else None),
        tag("td", _last_change(story), class_="soft"),
        class_=status.state + " blind" * is_blind,
    )


def _strip(beats: Sequence[Beat]) -> Markup:
    """Draw the recent runs, the newest on the right."""
    cells = (tag("i", class_=f"beat {beat.mark}", title=_beat_text(beat)) for beat in beats)
    changes = sum(beat.mark == "changed" for beat in beats)
    label = f"{counted(len(beats), 'run')}, {counted(changes, 'change')}"
    return tag("span", cells, class_="strip", role="img", aria_label=label)


def _beat_text(beat: Beat) -> str:
    partition = "" if beat.partition is None else f", partition {beat.partition}"
    return f"{_when(beat.time)}{partition}: {_BEATS[beat.mark]}"


def _last_change(story: Story) -> str:
    change, why = story.change, story.why
    if change is None:
        compared = sum(beat.mark == "same" for beat in story.beats)
        return (
            f"No change in its last {compared} runs" if compared == RECENT_RUNS else "No change is on record"
        )
    if change.mark == "new":
        return (
            "No earlier run is on record"
            if change.partition is None
            else f"The partition {change.partition} arrived"
        )
    if why is None or not why.causes:
        return "No cause is proven"
    causes = list(
        dict.fromkeys(f"{cause.kind} {cause.name}".removeprefix(f"{cause.name} ") for cause in why.causes)
    )
    return listed(causes, 2) + ("" if why.certain else ", and perhaps more")


def _panels(overview: Overview) -> Iterator[Markup]:
    stories = overview.stories
    above: list[list[int]] = [[] for _ in stories]
    below: list[list[int]] = [[] for _ in stories]
    for link in overview.links:
        above[link.end].append(link.start)
        below[link.start].append(link.end)

    def links(title: str, numbers: list[int], names: Sequence[str] = ()) -> Content:
        items: list[Content] = [tag("a", stories[other].status.id, href=f"#d-{other}") for other in numbers]
        items += ([name, " ", tag("span", "source", class_="chip")] for name in names)
        shown = tag("ul", (tag("li", item) for item in items[:MAX_ITEMS]), class_="entries")
        return section(title, shown, more(items, "runfacts trace")) if items else None

    for number, story in enumerate(stories):
        status, run = story.status, story.manifest.run if story.manifest else None
        reasons = [
            note(reason.state, reason.partition or reason.state, reason.message, reason.suggestion)
            for reason in status.reasons[:_MOST_NOTES]
        ]
        rows: list[tuple[str, Content]] = [
            ("Step", status.step),
            ("Written", short_time(run.recorded_at) if run else None),
            ("Run", run.run_id if run else None),
            ("Manifest", status.manifest and digest_of(status.manifest)),
            ("Partitions", ", ".join(f"{count:,} {state}" for state, count in status.partitions.items())),
        ]
        spots = overview.blind.get(status.step or "")
        outputs = [output for output in run.outputs if output.id == status.id] if run else []
        yield panel(
            f"d-{number}",
            status.id,
            badge(status.state),
            tag("ul", reasons, class_="notes"),
            more(status.reasons, "runfacts status --json", _MOST_NOTES),
            facts(rows),
            _change(story),
            links("Made from", above[number], story.sources),
            links("Leads to", below[number]),
            section("Blind spots", (tag("p", spot, class_="soft") for spot in spots)) if spots else None,
            entry_list("As it was written", outputs[-1:]),
        )


def _change(story: Story) -> Content:
    if story.change is None:
        return None
    found = labelled_causes(story.why) if story.why else []
    notes = (note(tone, label, cause.message, route_of(cause)) for cause, tone, label in found[:_MOST_NOTES])
    return section(
        "Last change",
        tag("p", f"{_beat_text(story.change)}, in run {story.change.run_id}.", class_="soft"),
        tag("ul", notes, class_="notes"),
        more(found, "runfacts why", _MOST_NOTES),
    )


def _steps(overview: Overview) -> Markup:
    """List the steps that failed with no dataset to show for it, and those that are still blind."""
    failed = (note("failed", step.step, step.message) for step in overview.status.failed_steps)
    alike: dict[tuple[str, ...], list[str]] = {}
    for step, spots in overview.blind.items():
        alike.setdefault(tuple(spots), []).append(step)
    blind = (note("info", listed(steps, MAX_ITEMS), None, *spots) for spots, steps in alike.items())
    summary = (
        f"{counted(len(overview.blind), 'step has', 'steps have')} blind spots, where a change goes unseen."
        if overview.blind
        else "No step has a blind spot: all that each one used is in its manifest."
    )
    return tag(
        "section",
        tag("h2", "Steps"),
        tag("p", summary, class_="soft"),
        tag("ul", failed, blind, class_="notes"),
        id="steps",
        class_="card",
        aria_label="Steps",
    )


def _when(time: int) -> str:
    return short_time(format_time(time))
