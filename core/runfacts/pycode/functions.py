"""Loaded functions: what lies behind a callable, and what a function names and brings along."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from runfacts.pycode.files import Nodes, per_file

_MOST_FUNCTIONS = 32


def functions_behind(body: object, *, closures: bool) -> Iterator[FunctionType]:
    """Yield the plain functions behind a callable: through partials, methods, wrappers and `__call__`.

    With `closures`, also those that they hold: a factory's function that does the work is often there.
    """
    pending: list[Any] = [body]
    for found in pending:
        inner = [getattr(found, "__wrapped__", None)]
        if isinstance(found, FunctionType):
            yield found
            held = (value for _, value in closure_of(found) if closures)
            inner += (value for value in held if isinstance(value, FunctionType | MethodType | partial))
        elif isinstance(found, MethodType | partial):
            inner.append(found.func if isinstance(found, partial) else found.__func__)
        elif callable(found) and (closures or inner[0] is None):
            inner += filter(inspect.isfunction, [type(found).__call__])
        for each in inner:
            if (
                each is not None
                and len(pending) < _MOST_FUNCTIONS
                and not any(each is seen for seen in pending)
            ):
                pending.append(each)


def closure_of(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yield the names and values that a function takes from the functions around it."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents


def names_in(code: CodeType) -> set[str]:
    """Return the global names and the attributes that some code mentions."""
    inner = (names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def defaults_of(function: FunctionType) -> Iterator[tuple[str, object]]:
    """Yield the names and defaults of a function's parameters."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    yield from zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False)
    yield from (function.__kwdefaults__ or {}).items()


def definition_of(function: Any) -> ast.stmt | None:
    """Parse the statement that defines a function. None without source, as for most lambdas."""
    try:
        return ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return None


def nodes_inside(function: FunctionType) -> Nodes:
    """Return every node of a function's body."""
    code = function.__code__
    statements = _bodies(code.co_filename).get(code.co_firstlineno, [])
    return [node for statement in statements for node in ast.walk(statement)]


def name_of(node: ast.AST) -> str | None:
    """Return the last word of a name, or of an attribute."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


@per_file
def _bodies(nodes: Nodes) -> dict[int, list[ast.stmt]]:
    """Return the statements of a file's functions, by the line that their code objects start on."""
    bodies: dict[int, list[ast.stmt]] = {}
    for node in nodes:
        if isinstance(node, ast.Lambda):
            bodies.setdefault(node.lineno, []).append(ast.Return(node.body))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            bodies.setdefault(min(part.lineno for part in (node, *node.decorator_list)), []).extend(node.body)
    return bodies
