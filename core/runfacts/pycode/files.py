"""Parsing a Python file once, for all the questions that are asked of it."""

import ast
import os
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

from runfacts.store.descriptors import open_file

T = TypeVar("T")

Nodes = list[ast.AST]  # every node of a file, with the module first


def per_file(question: Callable[[Nodes], T]) -> Callable[[str], T]:
    """Turn a question about a file's nodes into one about its path, with answers kept until the file changes.

    A file that is missing or cannot be parsed counts as an empty one.
    """

    @lru_cache(maxsize=256)
    def answer(file: str, changed_ns: int | None) -> T:
        return question(_nodes(file, changed_ns))

    return lambda file: answer(file, os.stat(file).st_ctime_ns if os.path.isfile(file) else None)


@lru_cache(maxsize=8)  # few, because a tree is far larger than the answers
def _nodes(file: str, changed_ns: int | None) -> Nodes:
    empty: Nodes = [ast.Module([], [])]
    if changed_ns is None:
        return empty
    try:
        with open_file(file) as stream:
            return list(ast.walk(ast.parse(stream.read())))
    except (PermissionError, SyntaxError, ValueError):
        return empty
