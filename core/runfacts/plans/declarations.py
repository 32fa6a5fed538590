"""Read off a step's source which datasets it may declare through `runfacts.current()` when it runs."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from runfacts.model.plan import RUN_TIME
from runfacts.recording.current import current

Declaration = tuple[str, str]  # "input" or "output", and the dataset's id


def declared_by(function: object, is_own_file: Callable[[str], object]) -> set[Declaration]:
    return {one for reached in _reached_from(function, is_own_file) for one in _search(reached)[0]}


def names_used_by(function: object, is_own_file: Callable[[str], object]) -> set[str]:
    """Return the global names and attributes that a function's code mentions."""
    return {name for reached in _reached_from(function, is_own_file) for name in _names(reached.__code__)}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    yield from (name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner))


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
                pending += _search(candidate)[1]
            else:  # a library's wrapper
                pending += (value for _, value in _closure(candidate))


@cache
def _search(function: FunctionType) -> tuple[set[Declaration], list[object]]:
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function.__code__)))))
    except (OSError, SyntaxError):  # no source, or a lambda in the middle of a statement
        return set(), []
    local = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    scope = {name: value for name, value in function.__globals__.items() if name not in local}
    scope.update(_closure(function))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    steps = {call for call in calls if _is_current(call.func, scope)}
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
    return declarations, [_value(node, scope) for node in nodes if isinstance(node, ast.Name | ast.Attribute)]


def _closure(function: FunctionType) -> Iterator[tuple[str, object]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield name, cell.cell_contents
        except ValueError:  # not assigned yet
            yield name, None


def _is_current(node: ast.expr, scope: dict[str, Any]) -> bool:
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
