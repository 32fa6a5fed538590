"""Dotted names, and references to environment variables, in Meltano's values.

A reference that the project does not define has to survive being copied from value to value, and must not be
confused with a dollar sign that is only text. So while it is open, a private character stands for its `$`.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

OPEN = "\ue000"

_REFERENCE = re.compile(r"(?P<escape>\\)?\$(?:\{(?P<braced>\w+)\}|(?P<bare>[A-Z][A-Z0-9_]*))")
OPEN_REFERENCE = re.compile(OPEN + r"(?:\{(\w+)\}|([A-Z][A-Z0-9_]*))")
_DOT = re.compile(r"(?<!\\)\.")
_NOT_IN_VARIABLE = re.compile("[^A-Za-z0-9]")


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Copy a value with `change` applied to each string in it, keys apart."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return value


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar in a value under its dotted name, list positions included."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, value


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Name settings as Meltano does: nested mappings are joined with dots, and lists stay whole."""
    flat = {}
    for key, value in config.items():
        if isinstance(value, dict) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[prefix + key] = value
    return flat


def split_name(name: str, limit: int = 0) -> list[str]:
    """Split at dots; a backslash keeps one."""
    return [part.replace("\\.", ".") for part in _DOT.split(name, maxsplit=limit)]


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undo `flatten`. Where two names claim one place, the first keeps it."""
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *parents, last = split_name(name)
        place = nested
        for parent in parents:
            place = place.setdefault(parent, {})
            if not isinstance(place, dict):
                nested[name] = value
                break
        else:
            place.setdefault(last, map_text(value, str))
    return nested


def variable_name(*parts: str) -> str:
    return _NOT_IN_VARIABLE.sub("_", "_".join(part for part in parts if part)).upper()


def reference_to(variable: str) -> str:
    return f"{OPEN}{{{variable}}}"


def expand(value: Any, variables: Mapping[str, Any]) -> Any:
    """Replace the references that `variables` defines, one level deep, and leave the others open."""

    def replace(match: re.Match[str]) -> str:
        name = match["braced"] or match["bare"]
        if match["escape"]:
            return match[0][1:]
        if name in variables:
            return str(variables[name])
        # Without braces, the name would run into whatever replaces the next reference.
        return reference_to(name) if match.string.startswith("$", match.end()) else OPEN + match[0][1:]

    return map_text(value, lambda text: _REFERENCE.sub(replace, text) if "$" in text else text)


def leave_open(value: Any) -> Any:
    """Open every reference of a value that Meltano passes on as it is written."""
    return map_text(
        value, lambda text: _REFERENCE.sub(lambda m: m[0] if m["escape"] else OPEN + m[0][1:], text)
    )


def open_references(value: Any) -> set[str]:
    return {
        braced or bare
        for _, leaf in leaves(value)
        if isinstance(leaf, str) and OPEN in leaf
        for braced, bare in OPEN_REFERENCE.findall(leaf)
    }


def spell(value: Any) -> Any:
    """Write open references with their dollar sign again."""
    return map_text(value, lambda text: text.replace(OPEN, "$"))
