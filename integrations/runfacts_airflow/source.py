"""What the Python source of a task says: what its callable looks up, and the values that it brings along."""

import ast
import inspect
from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

from msgspec import Struct

from runfacts.adapter.code import captured_by, functions_behind, name_of, nodes_inside
from runfacts_airflow.loaded import own_functions
from runfacts_airflow.templates import DYNAMIC

_OF_THIS_RUN = frozenset(
    "run_id try_number prev_start_date_success prev_end_date_success "  # noqa: SIM905
    "prev_data_interval_start_success prev_data_interval_end_success task_state_store".split()
)


class LookUps(Struct, frozen=True):
    """What the body of a task's callable asks Airflow for."""

    connections: set[str]
    variables: set[str]
    pulls_xcom: bool
    returns_value: bool
    texts: list[str]
    of_this_run: set[str]  # parts of the context that differ on a rerun, and that no parameter records


def look_ups(function: Any) -> LookUps:
    """Find `Variable.get`, `get_connection`, `conn_id=` and `xcom_pull` in a callable's own body."""
    connections, variables, pulls, returns = set(), set(), False, False
    texts: list[str] = []
    words: set[str] = set()
    for nodes in map(nodes_inside, functions_behind(function, closures=False)):
        texts += [
            node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)
        ]
        words.update(filter(None, map(name_of, nodes)))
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
                _text(keyword.value) for keyword in call.keywords if (keyword.arg or "").endswith("conn_id")
            )
    return LookUps(connections, variables, pulls, returns, texts, set(_OF_THIS_RUN & {*words, *texts}))


def captured(function: Any) -> Iterator[tuple[str, Any]]:
    """Yield the values that a callable brings along: of partials, defaults, closures and globals."""
    if isinstance(function, partial):
        yield from (("python_callable", value) for value in function.args)
        yield from function.keywords.items()
    for own in plain_functions(function):
        yield from captured_by(own)


def plain_functions(body: object) -> Iterator[FunctionType]:
    """Yield a callable's own functions, unless it is a bound method."""
    return own_functions(None if inspect.ismethod(getattr(body, "func", body)) else body)


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else DYNAMIC
