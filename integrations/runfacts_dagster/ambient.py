"""What a body uses that is neither an input nor config, so that a change in it leaves no trace.

Only names are read, never values. They go into `unseen`, where a needless one only withholds an accusation.
"""

import ast
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType

_ENVIRONMENT = frozenset({"environ", "environb", "getenv", "EnvVar"})


def ambient_names(function: FunctionType) -> Iterator[str]:
    code = function.__code__
    names = _names_in(code)
    if names & (_ENVIRONMENT | _set_from_environment(code.co_filename)):
        yield "environment variables"
    if names & {"run_tags", "get_tag"} or ("tags" in names and names & {"run", "dagster_run"}):
        yield "run tags"
    # A factory's arguments often come from a YAML file, and its code is the same whatever they are.
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            if not _is_code(cell.cell_contents):
                yield f"closure variable {name}"


def _is_code(value: object) -> bool:
    return inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value)


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(one) for one in code.co_consts if isinstance(one, CodeType))
    return set(code.co_names).union(*inner)


def _set_from_environment(file: str) -> frozenset[str]:
    """Return a module's constants, functions and classes that rest on the environment, at any remove."""
    return _resting_names(file, os.stat(file).st_ctime_ns) if os.path.isfile(file) else frozenset()


@lru_cache(maxsize=256)
def _resting_names(file: str, changed_ns: int) -> frozenset[str]:
    try:
        with open(file, "rb") as stream:
            source = stream.read()
        statements = ast.parse(source).body if any(word.encode() in source for word in _ENVIRONMENT) else []
    except (PermissionError, SyntaxError, ValueError):
        return frozenset()
    pending = [(_bound_by(one), _used_by(one)) for one in statements]
    found = set(_ENVIRONMENT)
    while new := {name for bound, used in pending if used & found for name in bound - found}:
        found |= new
    return frozenset(found)


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _used_by(statement: ast.stmt) -> set[str]:
    nodes = (node for node in ast.walk(statement) if isinstance(node, ast.Name | ast.Attribute))
    return {node.id if isinstance(node, ast.Name) else node.attr for node in nodes}
