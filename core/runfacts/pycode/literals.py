"""Telling a string that is written in the source from one that was baked in while the source loaded.

`os.getenv("X")` at the top of a file leaves a plain string, which could be a secret.
"""

import ast
import os
from collections.abc import Iterable, Iterator, Mapping

from runfacts.model.policy import MAX_DEPTH, Argument, flatten
from runfacts.pycode.files import Nodes, per_file
from runfacts.pycode.project import project_listing


def written_strings(files: Iterable[str]) -> frozenset[str]:
    """Return every string constant in these Python files."""
    return frozenset().union(*map(_strings, files))


def written_numbers(files: Iterable[str]) -> frozenset[float]:
    """Return every number in these Python files."""
    return frozenset().union(*map(_numbers, files))


def is_written_in(files: Iterable[str], code_root: str, text: str) -> bool:
    """Tell whether a string is a constant in these files, or else in a loaded module of the project."""
    modules = (os.path.join(code_root, path) for path, _, _ in project_listing(code_root))
    return text in written_strings(files) or text in written_strings(modules)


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
    if depth > MAX_DEPTH or not isinstance(value, Mapping | list | tuple | set | frozenset):
        return True
    if isinstance(value, Mapping) and any(isinstance(key, str) and key not in written for key in value):
        return False
    items = value.values() if isinstance(value, Mapping) else value
    return all(_has_written_keys(item, written, depth + 1) for item in items)


@per_file
def _strings(nodes: Nodes) -> frozenset[str]:
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    keywords = (node.arg for node in nodes if isinstance(node, ast.keyword))  # as in dict(key=...)
    return frozenset(text for text in (*constants, *keywords) if isinstance(text, str))


@per_file
def _numbers(nodes: Nodes) -> frozenset[float]:
    constants = (node.value for node in nodes if isinstance(node, ast.Constant))
    return frozenset(number for number in constants if isinstance(number, int | float))
