"""What the Python source of a task says: which numbers are written in it, and what its callable looks up."""

import ast
import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct

from runfacts.pycode.files import Nodes, per_file
from runfacts_airflow.loaded import functions_of, is_framework
from runfacts_airflow.templates import DYNAMIC

_OF_THIS_RUN = frozenset(
    "run_id try_number prev_start_date_success prev_end_date_success "  # noqa: SIM905
    "prev_data_interval_start_success prev_data_interval_end_success task_state_store".split()
)


class LookUps(Struct, frozen=True):
    connections: set[str]
    variables: set[str]
    pulls_xcom: bool
    returns_value: bool
    texts: list[str]
    of_this_run: set[str]  # parts of the context that differ on a rerun, and that no parameter records


class _Source(Struct, frozen=True):
    numbers: frozenset[float]
    functions: dict[int, list[ast.AST]]  # by the line that their code objects start on


def written_numbers(files: Iterable[str]) -> frozenset[float]:
    return frozenset().union(*(_source(file).numbers for file in files))


def look_ups(function: Any) -> LookUps:
    """Find `Variable.get`, `get_connection`, `conn_id=` and `xcom_pull` in a callable's own body."""
    connections, variables, pulls, returns = set(), set(), False, False
    texts: list[str] = []
    words: set[str] = set()
    for code in (one.__code__ for one in functions_of(function)):
        bodies = _source(code.co_filename).functions.get(code.co_firstlineno, [])
        nodes = [node for body in bodies for node in _inside(body)]
        texts += [
            node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        words.update(getattr(node, "id", "") or getattr(node, "attr", "") for node in nodes)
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
    return LookUps(connections, variables, pulls, returns, texts, set(_OF_THIS_RUN & {*words, *texts}))


def captured(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield the values that a callable brings along: of partials, defaults, closures and globals."""
    if isinstance(function, partial):
        yield from (("python_callable", value) for value in function.args)
        yield from function.keywords.items()
    for one in filter(inspect.isfunction, functions_of(function)):
        if is_framework(one):
            continue
        code = one.__code__
        yield from zip(
            code.co_varnames[: code.co_argcount][::-1], (one.__defaults__ or ())[::-1], strict=False
        )
        yield from (one.__kwdefaults__ or {}).items()
        for name, cell in zip(code.co_freevars, one.__closure__ or (), strict=True):
            with suppress(ValueError):  # a cell that was never filled
                yield name, cell.cell_contents
        bodies = _source(code.co_filename).functions.get(code.co_firstlineno, [])
        used = {node.id for body in bodies for node in _inside(body) if isinstance(node, ast.Name)}
        for name in (
            used - {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        ) & one.__globals__.keys():
            if not name.startswith("__"):
                yield name, one.__globals__[name]


def _inside(function: Any) -> list[ast.AST]:
    statements = [ast.Return(function.body)] if isinstance(function, ast.Lambda) else function.body
    return [node for statement in statements for node in ast.walk(statement)]


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else DYNAMIC


@per_file
def _source(nodes: Nodes) -> _Source:
    numbers: set[float] = set()
    functions: dict[int, list[ast.AST]] = {}
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
            numbers.add(node.value)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            first = [*getattr(node, "decorator_list", ()), node][0]
            functions.setdefault(first.lineno, []).append(node)
    return _Source(frozenset(numbers), functions)
