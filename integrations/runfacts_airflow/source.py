"""What the Python source of a task says: what its callable looks up."""

import ast
from typing import Any

from msgspec import Struct

from runfacts.adapter.code import functions_behind, nodes_inside
from runfacts_airflow.templates import DYNAMIC


class LookUps(Struct, frozen=True):
    """What the body of a task's callable asks Airflow for."""

    connections: set[str]
    variables: set[str]
    pulls_xcom: bool
    returns_value: bool
    texts: list[str]


def look_ups(function: Any) -> LookUps:
    """Find `Variable.get`, `get_connection`, `conn_id=` and `xcom_pull` in a callable's own body."""
    connections, variables, pulls, returns = set(), set(), False, False
    texts: list[str] = []
    for nodes in map(nodes_inside, functions_behind(function, closures=False)):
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
                _text(keyword.value) for keyword in call.keywords if (keyword.arg or "").endswith("conn_id")
            )
    return LookUps(connections, variables, pulls, returns, texts)


def _text(node: ast.AST | None) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else DYNAMIC
