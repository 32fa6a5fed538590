"""The lineage, drawn: boxes over their links, an overview for a graph too large to see, and the controls."""

from runfacts.history.page import Box, Edge, Page
from runfacts.model.text import counted
from runfacts.render.html.layout import NODE_HEIGHT, Layout, lay_out
from runfacts.render.html.markup import Content, Markup, tag
from runfacts.render.html.panels import anchor_of, name_of, status_word

_MARKS = {"pass": "✓", "fail": "✕", "incomplete": "?", "unread": "\N{EN DASH}"}
_LONGEST_NAME = 26
_SHORTEST_NAME = 13
_LETTER_WIDTH = 8
_NODE_PADDING = 50
_DENSE_LINKS = 80
_TROUBLE = ("fail", "incomplete")


def lineage(page: Page) -> Markup:
    longest = max(_SHORTEST_NAME, *(len(_labels(box)[0]) for box in page.boxes))
    node_width = _NODE_PADDING + _LETTER_WIDTH * longest
    layout = lay_out(len(page.boxes), [(link.start, link.end) for link in page.links], node_width)
    sizes = {"width": layout.width, "height": layout.height}
    style = f"--width:{layout.width};--height:{layout.height};"
    style += f"--node-width:{node_width}px;--node-height:{NODE_HEIGHT}px"
    # Links that carried the change are drawn last, over the others.
    drawn = sorted(zip(page.links, layout.paths, strict=True), key=lambda one: _carries_change(one[0], page))
    graph = tag(
        "div",
        tag("svg", _arrow(), (_link(link, path, page) for link, path in drawn), aria_hidden="true", **sizes),
        (_node(box, number, layout.corners[number]) for number, box in enumerate(page.boxes)),
        id="graph",
        class_="dense" if len(page.links) > _DENSE_LINKS else None,
    )
    return tag(
        "section",
        _toolbar(page),
        tag("div", tag("div", graph, id="canvas", style=style), id="viewport"),
        _overview(page, layout, node_width),
        _legend(page),
        class_="card lineage",
        aria_label="Lineage",
    )


def _is_notable(box: Box) -> bool:
    return box.status in _TROUBLE or box.change == "cause"


def _carries_change(link: Edge, page: Page) -> bool:
    return bool(page.boxes[link.start].change and page.boxes[link.end].change) and not link.declared


def _link(link: Edge, path: str, page: Page) -> Markup:
    kind = " declared" if link.declared else " changed" if _carries_change(link, page) else ""
    return tag("path", class_=f"link{kind}", d=path, data_from=link.start, data_to=link.end)


def _arrow() -> Markup:
    size = {"markerWidth": 8, "markerHeight": 8, "refX": 8, "refY": 4, "markerUnits": "userSpaceOnUse"}
    return tag("marker", tag("path", d="M0 0L8 4L0 8z"), id="arrow", orient="auto", **size)  # type: ignore[arg-type]


def _node(box: Box, number: int, corner: tuple[int, int]) -> Markup:
    name, (title, caption) = name_of(box), _labels(box)
    absent = box.unknown_origin or (box.node is not None and box.node.manifest is None)
    return tag(
        "a",
        _mark(box.status),
        tag("b", title),
        tag("small", caption),
        tag("span", box.change, class_=f"flag {box.change}") if box.change else None,
        href=f"#{anchor_of(box, number)}",
        class_=" ".join(filter(None, ("node", box.status, "" if box.node else "source", "absent" * absent))),
        style=f"left:{corner[0]}px;top:{corner[1]}px",
        title=name,
        aria_label=", ".join(filter(None, (name, "step" if box.node else "source", box.status, box.change))),
        data_notable=_is_notable(box),
    )


def _labels(box: Box) -> tuple[str, str]:
    """Return a box's two lines. A long name keeps its end, which is what tells it from its siblings."""
    manifest = box.node.manifest if box.node else None
    if box.node is None:
        name, paths = name_of(box), [entry.path or "" for entry in box.entries]
        file = paths[0].rpartition("/")[2] if len(paths) == 1 and paths[0] != name else ""
        caption = "writer unknown" if box.unknown_origin else file or "source"
    elif manifest is None:
        name, caption = name_of(box), box.node.id[:8]
    else:
        context = manifest.run.context
        name = manifest.run.transformation.id
        caption = (context.partition or context.orchestrator) if context else box.node.id[:12]
    return (name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"), caption


def _mark(status: str) -> Markup:
    return tag("span", _MARKS[status], class_=f"mark {status}", aria_hidden="true")


def _overview(page: Page, layout: Layout, node_width: int) -> Markup:
    dots = dict.fromkeys(("plain", "changed", "incomplete", "fail"), "")
    for box, (x, y) in zip(page.boxes, layout.corners, strict=True):
        tone = box.status if box.status in _TROUBLE else "changed" if box.change else "plain"
        dots[tone] += f"M{x} {y + NODE_HEIGHT // 2}h{node_width}"
    return tag(
        "svg",
        (tag("path", class_=tone, d=path) for tone, path in dots.items() if path),
        tag("rect"),
        id="overview",
        viewBox=f"0 0 {layout.width} {layout.height}",
        preserveAspectRatio="none",
        aria_hidden="true",
        hidden=True,
    )


def _toolbar(page: Page) -> Markup:
    steps = sum(box.node is not None for box in page.boxes)
    sources = sum(len(box.entries) for box in page.boxes)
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
        tag(
            "h2",
            "Lineage ",
            tag("span", f"{counted(steps, 'step')}, {counted(sources, 'source')}", class_="soft"),
        ),
        tag("div", search, matches, class_="finder needs-script"),
        button("Next finding", "next") if any(map(_is_notable, page.boxes)) else None,
        button("\N{MINUS SIGN}", "zoom-out", "Zoom out"),
        button("+", "zoom-in", "Zoom in"),
        button("Fit", "fit"),
        class_="toolbar",
    )


def button(text: str, action: str, label: str | None = None) -> Markup:
    return tag("button", text, type="button", class_="needs-script", data_action=action, aria_label=label)


def _legend(page: Page) -> Markup:
    present = dict.fromkeys(sorted(box.status for box in page.boxes))
    items: list[Content] = [[_mark(status), status_word(status, page)] for status in present]
    items.append([tag("span", class_="wire"), "linked by digest"])
    if any(link.declared for link in page.links):
        items.append([tag("span", class_="wire declared"), "only declared"])
    keys = {"←↑↓→": "move", "Enter": "facts", "/": "find", "n": "next"}
    hints = ([tag("kbd", key), meaning] for key, meaning in keys.items())
    return tag(
        "ul",
        (tag("li", item) for item in items),
        tag("li", hints, class_="keys needs-script"),
        class_="legend",
    )
