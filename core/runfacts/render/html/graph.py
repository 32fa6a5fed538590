"""A graph, drawn: boxes over their links, an overview for one too large to see, and the controls."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from runfacts.history.page import Edge
from runfacts.render.html.labels import shorten, width_of
from runfacts.render.html.layout import NODE_HEIGHT, Layout, lay_out
from runfacts.render.html.markup import Content, Markup, tag
from runfacts.render.html.pieces import button

_MARKS = {
    **dict.fromkeys(("pass", "ok"), "✓"),
    **dict.fromkeys(("fail", "failed"), "✕"),
    **dict.fromkeys(("incomplete", "unknown"), "?"),
    "unread": "\N{EN DASH}",
    "stale": "↻",
    "edited": "≠",
    "missing": "!",
}
_QUIET = ("pass", "ok", "unread")
_NARROWEST_LABEL = 96
_NODE_PADDING = 52
_CAPTION_SCALE = 0.8
_DENSE_LINKS = 80


class Shape(Struct, frozen=True, kw_only=True):
    """A box as it is drawn."""

    name: str
    caption: str
    anchor: str  # the id of its facts
    kind: str  # "source" is drawn round
    status: str  # a key of _MARKS
    flag: str | None = None  # its part in a change
    absent: bool = False

    @property
    def is_notable(self) -> bool:
        return self.status not in _QUIET or self.flag == "cause"


def lineage(shapes: Sequence[Shape], links: Sequence[Edge], size: str, words: Mapping[str, str]) -> Markup:
    """Return the graph's card. `size` counts its boxes, and `words` says what each status means."""
    names, captions = shorten(shape.name for shape in shapes), shorten(shape.caption for shape in shapes)
    widths = [
        *map(width_of, names.values()),
        *(width_of(text) * _CAPTION_SCALE for text in captions.values()),
    ]
    node_width = _NODE_PADDING + round(max(_NARROWEST_LABEL, *widths))
    layout = lay_out(len(shapes), [(link.start, link.end) for link in links], node_width)
    sizes = {"width": layout.width, "height": layout.height}
    style = f"--width:{layout.width};--height:{layout.height};"
    style += f"--node-width:{node_width}px;--node-height:{NODE_HEIGHT}px"
    # Links that carried the change are drawn last, over the others.
    drawn = sorted(zip(links, layout.paths, strict=True), key=lambda pair: _carries_change(pair[0], shapes))
    graph = tag(
        "div",
        tag(
            "svg", _arrow(), (_link(link, path, shapes) for link, path in drawn), aria_hidden="true", **sizes
        ),
        (
            _node(shape, names[shape.name], captions[shape.caption], corner)
            for shape, corner in zip(shapes, layout.corners, strict=True)
        ),
        id="graph",
        class_="dense" if len(links) > _DENSE_LINKS else None,
    )
    return tag(
        "section",
        _toolbar(shapes, size),
        tag("div", tag("div", graph, id="canvas", style=style), id="viewport"),
        _overview(shapes, layout, node_width),
        _legend(shapes, links, words),
        class_="card lineage",
        aria_label="Lineage",
    )


def mark(status: str) -> Markup:
    return tag("span", _MARKS[status], class_=f"mark {status}", aria_hidden="true")


def _carries_change(link: Edge, shapes: Sequence[Shape]) -> bool:
    return bool(shapes[link.start].flag and shapes[link.end].flag) and not link.declared


def _link(link: Edge, path: str, shapes: Sequence[Shape]) -> Markup:
    kind = " declared" if link.declared else " changed" if _carries_change(link, shapes) else ""
    return tag("path", class_=f"link{kind}", d=path, data_from=link.start, data_to=link.end)


def _arrow() -> Markup:
    size = {"markerWidth": 8, "markerHeight": 8, "refX": 8, "refY": 4, "markerUnits": "userSpaceOnUse"}
    return tag("marker", tag("path", d="M0 0L8 4L0 8z"), id="arrow", orient="auto", **size)  # type: ignore[arg-type]


def _node(shape: Shape, label: str, caption: str, corner: tuple[int, int]) -> Markup:
    return tag(
        "a",
        mark(shape.status),
        tag("b", label),
        tag("small", caption),
        tag("span", shape.flag, class_=f"flag {shape.flag}") if shape.flag else None,
        href=f"#{shape.anchor}",
        class_=f"node {shape.status} {shape.kind}" + " absent" * shape.absent,
        style=f"left:{corner[0]}px;top:{corner[1]}px",
        title=shape.name,
        aria_label=", ".join(filter(None, (shape.name, shape.kind, shape.status, shape.flag))),
        data_notable=shape.is_notable,
    )


def _overview(shapes: Sequence[Shape], layout: Layout, node_width: int) -> Markup:
    dots: dict[str, list[str]] = {"plain": [], "changed": []}
    for shape, (x, y) in zip(shapes, layout.corners, strict=True):
        tone = shape.status if shape.status not in _QUIET else "changed" if shape.flag else "plain"
        dots.setdefault(tone, []).append(f"M{x} {y + NODE_HEIGHT // 2}h{node_width}")
    return tag(
        "svg",
        (tag("path", class_=tone, d="".join(path)) for tone, path in dots.items() if path),
        tag("rect"),
        id="overview",
        viewBox=f"0 0 {layout.width} {layout.height}",
        preserveAspectRatio="none",
        aria_hidden="true",
        hidden=True,
    )


def _toolbar(shapes: Sequence[Shape], size: str) -> Markup:
    search = tag(
        "input",
        id="search",
        type="search",
        placeholder="Find a step, file or digest",
        autocomplete="off",
        role="combobox",
        aria_label="Find a step, file or digest",
        aria_controls="matches",
        aria_expanded="false",
    )
    matches = tag("ul", id="matches", role="listbox", aria_label="Matches", tabindex=-1, hidden=True)
    return tag(
        "div",
        tag("h2", "Lineage ", tag("span", size, class_="soft")),
        tag("div", search, matches, class_="finder needs-script"),
        button("Next finding", "next") if any(shape.is_notable for shape in shapes) else None,
        button("\N{MINUS SIGN}", "zoom-out", "Zoom out"),
        button("+", "zoom-in", "Zoom in"),
        button("Fit", "fit"),
        class_="toolbar",
    )


def _legend(shapes: Sequence[Shape], links: Sequence[Edge], words: Mapping[str, str]) -> Markup:
    present = {shape.status for shape in shapes}
    items: list[Content] = [[mark(status), word] for status, word in words.items() if status in present]
    items.append([tag("span", class_="wire"), "linked by digest"])
    if any(link.declared for link in links):
        items.append([tag("span", class_="wire declared"), "only declared"])
    keys = {"←↑↓→": "move", "Enter": "facts", "/": "find", "n": "next"}
    hints = ([tag("kbd", key), meaning] for key, meaning in keys.items())
    return tag(
        "ul",
        (tag("li", item) for item in items),
        tag("li", hints, class_="keys needs-script"),
        class_="legend",
    )
