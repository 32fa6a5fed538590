"""What `doctor` can tell of a body or an IO manager without running it. No manifest rests on this."""

import ast
import inspect
import textwrap
import typing
from typing import Any, NamedTuple

import dagster as dg

from runfacts.recording.locators import find_locator
from runfacts.settings import Settings
from runfacts_dagster import internals
from runfacts_dagster.declared import PATH, URI

_RESULTS = ("MaterializeResult", "AssetCheckResult", "AssetMaterialization", "AssetObservation")
_ON_FILES = ("FilesystemIOManager", "UPathIOManager", "S3PickleIOManager", "GCSPickleIOManager")
_LEGACY_ON_FILES = (
    "default_job_io_manager",
    "fs_io_manager",
    "s3_pickle_io_manager",
    "gcs_pickle_io_manager",
)


class Body(NamedTuple):
    gives_value: bool = True
    declares_input: bool = False
    declares_output: bool = False


def body_of(op: dg.OpDefinition) -> Body:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(internals.body_of(op))))
    except (OSError, TypeError, SyntaxError):
        return Body()
    statements = getattr(tree.body[0], "body", None)
    if not isinstance(statements, list):
        return Body()
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = {_name_of(node) for node in nodes}
    keys = {
        key.value
        for node in nodes
        if isinstance(node, ast.Dict)
        for key in node.keys
        if isinstance(key, ast.Constant)
    }
    given = (node.value for node in nodes if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom))
    return Body(
        gives_value=any(map(_is_value, given)),
        declares_input={"current", "input"} <= names,
        declares_output={"current", "output"} <= names or not keys.isdisjoint((PATH, URI, "path")),
    )


def manager_reason(definition: dg.ResourceDefinition | None, settings: Settings) -> tuple[str | None, str]:
    """Return why a manager's data would get no digest, if it would not, and the manager's name."""
    if definition is None:
        return None, ""
    kinds = _classes_of(definition)
    function = getattr(definition.resource_fn, "__name__", "")
    names = {base.__name__ for kind in kinds for base in kind.__mro__}
    label = kinds[-1].__name__ if kinds else "ITS_CLASS"
    if any(find_locator(kind, settings) for kind in kinds):
        return None, label
    if not names.isdisjoint(_ON_FILES) or function.startswith(_LEGACY_ON_FILES):
        return None, label
    if "InMemoryIOManager" in names or function == "mem_io_manager":
        return "kept-in-memory", label
    if "DuckDBIOManager" in names or function == "duckdb_io_manager":
        has_root = any(base.startswith("duckdb:") for base in settings.roots.values())
        return (None if settings.tables or has_root else "tables-off"), label
    return "no-locator", label


def _classes_of(definition: Any) -> list[type]:
    """Return the classes that a definition names: its own, and that which it says it makes."""
    own = getattr(definition, "configurable_resource_cls", None)
    maker = getattr(own, "create_io_manager", None) or definition.resource_fn
    try:
        made = typing.get_type_hints(maker).get("return")
    except (NameError, TypeError):
        made = None
    held = inspect.getclosurevars(maker).nonlocals.values() if inspect.isfunction(maker) else ()
    found = [own, made, *(type(one) for one in held if isinstance(one, dg.IOManager))]
    return [kind for kind in found if isinstance(kind, type) and kind is not dg.IOManager]


def _name_of(node: ast.AST) -> str | None:
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else None


def _is_value(node: ast.expr | None) -> bool:
    if node is None or (isinstance(node, ast.Constant) and node.value is None):
        return False
    if isinstance(node, ast.Call) and _name_of(node.func) in (
        *_RESULTS,
        "get_materialize_result",
        "get_results",
    ):
        return any(keyword.arg == "value" for keyword in node.keywords)
    return True
