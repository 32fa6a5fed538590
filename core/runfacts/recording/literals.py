"""Telling a string that is written in the source from one that was baked in while the source loaded.

`os.getenv("X")` at the top of a file leaves a plain string, which could be a secret.
"""

import ast
import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from runfacts.model.policy import MAX_DEPTH, Argument, flatten


def written_strings(files: Iterable[str]) -> frozenset[str]:
    """Return every string constant in these Python files."""
    existing = (file for file in files if os.path.isfile(file))
    return frozenset().union(*(_constants(file, os.stat(file).st_ctime_ns) for file in existing))


def as_written(name: str, value: object, written: frozenset[str]) -> Iterator[Argument]:
    """Yield a value's leaves as arguments, with each string that is not in `written` marked as unproven."""
    if not _has_written_keys(value, written):
        yield Argument(name, "", "unproven")
        return
    for leaf_name, leaf in flatten(name, value):
        proven = not isinstance(leaf, str) or leaf in written or not leaf
        yield Argument(leaf_name, leaf, "literal" if proven else "unproven")


def _has_written_keys(value: object, written: frozenset[str], depth: int = 0) -> bool:
    """Keys become parameters' names, so a baked-in key would leak as surely as a value."""
    if depth > MAX_DEPTH or not isinstance(value, Mapping | list | tuple):
        return True
    if isinstance(value, Mapping) and any(isinstance(key, str) and key not in written for key in value):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return all(_has_written_keys(item, written, depth + 1) for item in items)


@lru_cache(maxsize=256)
def _constants(file: str, changed_ns: int) -> frozenset[str]:
    try:
        with open(file, "rb") as stream:
            tree = ast.parse(stream.read())
    except (PermissionError, SyntaxError, ValueError):
        return frozenset()
    nodes = list(ast.walk(tree))
    keywords = {
        node.arg for node in nodes if isinstance(node, ast.keyword) and node.arg
    }  # as in dict(key=...)
    return frozenset(
        keywords
        | {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    )
