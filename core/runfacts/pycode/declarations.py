"""Read off a step's source which datasets it may declare through `runfacts.current()` when it runs."""

import ast
from collections.abc import Callable, Iterator
from functools import cache
from types import FunctionType, ModuleType
from typing import Any

from runfacts.model.plan import RUN_TIME
from runfacts.pycode.functions import closure_of, definition_of, names_in

Declaration = tuple[str, str]  # "input" or "output", and the dataset's id


def declared_by(function: object, is_own_file: Callable[[str], object], current: object) -> set[Declaration]:
    """Return what a function, or one that it names, declares through the function `current`."""
    reached = _reached_from(function, is_own_file)
    return {declaration for inner in reached for declaration in _declarations(inner, current)}


def names_used_by(function: object, is_own_file: Callable[[str], object]) -> set[str]:
    """Return the global names and attributes that a function's code mentions."""
    return {name for reached in _reached_from(function, is_own_file) for name in names_in(reached.__code__)}


def _reached_from(function: object, is_own_file: Callable[[str], object]) -> Iterator[FunctionType]:
    """Yield a function, and the project's functions that it names, however indirectly."""
    seen, pending = set(), [function]
    while pending:
        candidate: Any = pending.pop()
        if isinstance(candidate, FunctionType) and candidate not in seen:
            seen.add(candidate)
            pending.append(getattr(candidate, "__wrapped__", None))
            if is_own_file(candidate.__code__.co_filename):
                yield candidate
                pending += _named_by(candidate)
            else:  # a library's wrapper
                pending += (value for _, value in closure_of(candidate))


@cache
def _parsed(function: FunctionType) -> tuple[list[ast.AST], dict[str, Any]]:
    """Return a function's nodes, and the values of the names that it takes from outside."""
    definition, code = definition_of(function.__code__), function.__code__
    local = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
    scope = {name: value for name, value in function.__globals__.items() if name not in local}
    return list(ast.walk(definition)) if definition else [], scope | dict(closure_of(function))


def _named_by(function: FunctionType) -> list[object]:
    nodes, scope = _parsed(function)
    return [_value(node, scope) for node in nodes if isinstance(node, ast.Name | ast.Attribute)]


@cache
def _declarations(function: FunctionType, current: object) -> set[Declaration]:
    nodes, scope = _parsed(function)
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    steps = {call for call in calls if _is_current(call.func, scope, current)}
    aliases = {
        ast.unparse(target)
        for node in nodes
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value in steps
        for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
    }
    declarations = set()
    for call in calls:
        method = call.func
        if not isinstance(method, ast.Attribute) or method.attr not in ("input", "output"):
            continue
        if method.value in steps or ast.unparse(method.value) in aliases:
            names = [*call.args[:1], *(word.value for word in call.keywords if word.arg == "name")]
            declarations.add((method.attr, _text(names[0], scope) if names else RUN_TIME))
    return declarations


def _is_current(node: ast.expr, scope: dict[str, Any], current: object) -> bool:
    # The spelling counts too, for an import inside the function.
    value = _value(node, scope)
    return value is current or (value is None and ast.unparse(node) in ("runfacts.current", "current"))


def _value(node: ast.AST, scope: dict[str, Any]) -> object:
    """Look up a name, or a module's member, without running any code."""
    if isinstance(node, ast.Attribute):
        owner = _value(node.value, scope)
        return vars(owner).get(node.attr) if type(owner) is ModuleType else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None


def _text(node: ast.expr, scope: dict[str, Any]) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(
            _text(part, scope) if isinstance(part, ast.Constant) else RUN_TIME for part in node.values
        )
    value = node.value if isinstance(node, ast.Constant) else _value(node, scope)
    return value if type(value) is str and value else RUN_TIME
