"""Building HTML so that users' text stays text: whatever did not come from `tag` is escaped."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias

from runfacts.model.text import printable


class Markup(str):
    """Text that is HTML already."""


Content: TypeAlias = "str | Iterable[Content] | None"

_VOID = frozenset({"meta", "input", "link"})


def tag(element: str, /, *content: Content, **attributes: str | int | bool | None) -> Markup:
    """In an attribute's name, "_" stands for "-", and a last one is dropped, as in `class_`."""
    written = "".join(
        f" {name.rstrip('_').replace('_', '-')}" + ("" if value is True else f'="{_text(str(value))}"')
        for name, value in attributes.items()
        if value is not None and value is not False
    )
    return Markup(f"<{element}{written}>" + ("" if element in _VOID else f"{_join(content)}</{element}>"))


def _join(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else _text(content)
    return "".join(map(_join, content or ()))


def _text(text: str) -> str:
    return escape(printable(text))
