"""What the Python source of a task says: which numbers are written in it, and what its callable looks up."""

import ast
import os
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

from runfacts_airflow.loaded import functions_of
from runfacts_airflow.templates import DYNAMIC


class LookUps(NamedTuple):
    connections: set[str]
    variables: set[str]
    pulls_xcom: bool
    returns_value: bool
    texts: list[str]


class _Source(NamedTuple):
    numbers: frozenset[float]
    functions: dict[int, list[ast.AST]]  # by the line that their code objects start on


def written_numbers(files: Iterable[str]) -> frozenset[float]:
    return frozenset().union(*(_source(file).numbers for file in files))


def look_ups(function: Any) -> LookUps:
    """Find `Variable.get`, `get_connection`, `conn_id=` and `xcom_pull` in a callable's own body."""
    connections, variables, pulls, returns = set(), set(), False, False
    texts: list[str] = []
    for code in (one.__code__ for one in functions_of(function)):
        bodies = _source(code.co_filename).functions.get(code.co_firstlineno, [])
        nodes = [node for body in bodies for node in _inside(body)]
        texts += [
            node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        returns = returns or any(isinstance(node, ast.Return) and node.value for node in nodes)
        for call in (node for node in nodes if isinstance(node, ast.Call)):
            name = ast.unparse(call.func) if isinstance(call.func, ast.Attribute) else ""
            first = _text([*call.args, *(keyword.value for keyword in call.keywords), None][0])
            pulls = pulls or name.endswith(".xcom_pull")
            if name.endswith("Variable.get"):
                variables.add(first)
            elif name.endswith(("Hook.get_connection", "Hook.get_hook", "Connection.get")):
                connections.add(first)
            connections.update(
                _text(one.value) for one in call.keywords if (one.arg or "").endswith("conn_id")
            )
    return LookUps(connections, variables, pulls, returns, texts)


def _inside(function: Any) -> list[ast.AST]:
    statements = [ast.Return(function.body)] if isinstance(function, ast.Lambda) else function.body
    return [node for statement in statements for node in ast.walk(statement)]


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else DYNAMIC


def _source(file: str) -> _Source:
    return _parsed(file, os.stat(file).st_ctime_ns) if os.path.isfile(file) else _Source(frozenset(), {})


@lru_cache(maxsize=64)
def _parsed(file: str, changed_ns: int) -> _Source:
    numbers: set[float] = set()
    functions: dict[int, list[ast.AST]] = {}
    try:
        with open(file, "rb") as stream:
            tree = ast.parse(stream.read())
    except (PermissionError, SyntaxError, ValueError):
        return _Source(frozenset(), {})
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            numbers.add(node.value)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", ()), node][0]
            functions.setdefault(first.lineno, []).append(node)
    return _Source(frozenset(numbers), functions)
