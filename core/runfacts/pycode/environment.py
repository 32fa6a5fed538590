"""What a body uses that is neither an input nor config, so that a change in it leaves no trace.

No value is recorded. A name goes into `unseen`, where a needless one only withholds an accusation.
"""

import ast
import os
from collections.abc import Iterable
from pathlib import PurePath
from types import FunctionType

from runfacts.pycode.files import Nodes, per_file
from runfacts.pycode.functions import name_of, names_in

ENVIRONMENT_VARIABLES = "environment variables"

_ENVIRONMENT = frozenset({"environ", "environb", "getenv", "EnvVar"})


def reads_environment(function: FunctionType) -> bool:
    """Tell whether a function uses the environment, itself or through a name in its own module."""
    names = names_in(function.__code__)
    resting = names & _set_from_environment(function.__code__.co_filename)
    return bool(names & _ENVIRONMENT) or not all(
        is_location(function.__globals__.get(name)) for name in resting
    )


def is_location(value: object) -> bool:
    """Where data lies is never a difference: if the step declares it, its digest is what counts."""
    return issubclass(type(value), PurePath) or (type(value) is str and os.path.isabs(value))


@per_file
def _set_from_environment(nodes: Nodes) -> frozenset[str]:
    """Return a module's constants, functions and classes that rest on the environment, at any remove."""
    statements = [] if _ENVIRONMENT.isdisjoint(_used_in(nodes)) else ast.iter_child_nodes(nodes[0])
    pending = [(_bound_by(statement), _used_in(ast.walk(statement))) for statement in statements]
    found = set(_ENVIRONMENT)
    while new := {name for bound, used in pending if used & found for name in bound - found}:
        found |= new
    return frozenset(found)


def _bound_by(statement: ast.AST) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _used_in(nodes: Iterable[ast.AST]) -> set[str]:
    return set(filter(None, map(name_of, nodes)))
