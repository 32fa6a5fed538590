"""Python files: whose they are, and parsing each once for all the questions that are asked of it."""

import ast
import os
import sysconfig
import traceback
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar

from runfacts.store.descriptors import open_file

T = TypeVar("T")

Nodes = list[ast.AST]  # every node of a file, with the module first


_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


def is_installed(file: str) -> bool:
    """Tell whether a file belongs to an installed package."""
    return "/site-packages/" in file or "/dist-packages/" in file


def is_library(file: str) -> bool:
    """Tell whether a file belongs to Python or to an installed package."""
    return file.startswith(_STANDARD_LIBRARY) or is_installed(file)


class LoadFailure(NamedTuple):
    """Why a pipeline's files did not load, and the last place in them that the error passed."""

    error: BaseException
    file: str | None
    line: int | None


def load_failure(error: BaseException, is_own: Callable[[str], object]) -> LoadFailure:
    """Find where loading failed. An ImportError stands for the error that a framework wrapped it in."""
    if isinstance(error.__cause__, ImportError):
        error = error.__cause__
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    return LoadFailure(error, *next((place for place in places[::-1] if is_own(place[0])), (None, None)))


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
            tree = parsed(stream.read())
    except PermissionError:
        return empty
    return list(ast.walk(tree)) if tree else empty


@lru_cache(maxsize=8)
def parsed(source: bytes) -> ast.Module | None:
    """Parse a file's bytes. None if they are not Python."""
    try:
        with warnings.catch_warnings():  # Python has given them already, with the file's name
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError):
        return None
