"""The small parts that both pages are made of."""

from collections.abc import Iterable, Sequence

from runfacts.history.why.causes import Cause, Explanation
from runfacts.model.manifest import Entry
from runfacts.model.reasons import explain
from runfacts.model.text import counted, listed
from runfacts.render.html.markup import Content, Markup, tag

MAX_ITEMS = 200  # in one list, which keeps the page of a step with 100,000 inputs small enough to open
_PATH_ENDS = 3
_OBSERVED = "The step did not declare it. runfacts saw the step use it."


def button(text: str, action: str, label: str | None = None) -> Markup:
    return tag("button", text, type="button", class_="needs-script", data_action=action, aria_label=label)


def panel(anchor: str, name: str, verdict: Markup, *content: Content) -> Markup:
    """Return the facts that open when a box is selected."""
    heading = tag("div", tag("h3", name), verdict, class_="heading")
    return tag("article", heading, content, id=anchor, class_="panel", tabindex=0, aria_label=name)


def labelled_causes(why: Explanation) -> list[tuple[Cause, str, str]]:
    """Return all that `why` found, each with its tone and label."""
    return [
        *((cause, "cause", cause.kind) for cause in why.causes),
        *((end, "unknown", "trail ends") for end in why.trail_ends),
        *((suspect, "unknown", "suspect") for suspect in why.suspects),
    ]


def route_of(cause: Cause) -> str:
    """Say at which steps a change entered, and which datasets it passed through."""
    names = list(cause.path)
    if len(names) > 2 * _PATH_ENDS + 1:
        names[_PATH_ENDS:-_PATH_ENDS] = [f"({len(names) - 2 * _PATH_ENDS:,} more)"]
    through = f", through {' → '.join(names)}" if len(names) > 1 else ""
    return f"At {listed([cause.step, *cause.other_steps], MAX_ITEMS)}{through}"


def badge(word: str, tone: str | None = None) -> Markup:
    return tag("span", word, class_=f"badge {tone or word}")


def note(tone: str, label: str, text: Content, *below: Content) -> Markup:
    extras = (tag("p", line, class_="soft") for line in below if line)
    return tag("li", tag("span", label, class_="label"), " ", text, extras, class_=tone)


def more(items: Sequence[object], where: str, shown: int = MAX_ITEMS) -> Markup | None:
    hidden = len(items) - shown
    return tag("p", f"And {hidden:,} more, which {where} lists.", class_="soft") if hidden > 0 else None


def section(title: str, *content: Content) -> Content:
    return [tag("h4", title), *content]


def facts(rows: Iterable[tuple[str, Content]]) -> Markup:
    return tag("dl", ([tag("dt", name), tag("dd", value)] for name, value in rows if value))


def digest_of(digest: str) -> Markup:
    """All of it is there to search for and to copy, and the style sheet shows its start."""
    return tag("code", digest, class_="digest", title=digest)


def entry_list(title: str, entries: Sequence[Entry], origins: Sequence[Content] = ()) -> Content:
    items = [
        _entry(entry, origins[number] if origins else None)
        for number, entry in enumerate(entries[:MAX_ITEMS])
    ]
    return (
        section(title, tag("ul", items, class_="entries"), more(entries, "runfacts show")) if items else None
    )


def _entry(entry: Entry, origin: Content) -> Markup:
    table = entry.table
    place = [None if entry.path in (None, entry.name) else entry.path, entry.root and f"under {entry.root}"]
    size = [
        None if entry.kind == "file" else entry.kind,
        "only the files that the step touched" if entry.subset else None,
        None if entry.bytes is None else counted(entry.bytes, "byte"),
        counted(table.rows, "row") if table and table.rows is not None else None,
        entry.version and f"version {entry.version}",
    ]
    digests: list[tuple[str, str]] = list(entry.digests.items())
    digests += entry.snapshot.identity.items() if entry.snapshot else ()
    digests += [("rows", table.digest)] if table and table.digest else []
    reasons = {"No digest": entry.unresolved, "No table digest": table.unresolved if table else None}
    return tag(
        "li",
        tag("b", entry.name),
        [" ", tag("span", "observed", class_="chip", title=_OBSERVED)] if entry.observed else None,
        [" ", tag("span", origin, class_="soft")] if origin else None,
        (tag("p", " · ".join(filter(None, line)), class_="soft") for line in (place, size) if any(line)),
        (tag("p", f"{name} ", digest_of(digest), class_="soft") for name, digest in digests),
        (
            tag("p", f"{what}: {explain(reason)}.", class_="unknown")
            for what, reason in reasons.items()
            if reason
        ),
    )
