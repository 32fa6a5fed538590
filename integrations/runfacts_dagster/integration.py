"""Dagster's row in the table of orchestrators."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from runfacts.adapter.planning import CompileError, Integration, Target


def _find_target(text: str) -> Target:
    name, attribute = text, None
    if not os.path.exists(text) and ":" in text and text.rpartition(":")[2].isidentifier():
        name, attribute = text.rsplit(":", 1)
    path = Path(os.path.realpath(name))
    if not path.is_file() and not (path / "__init__.py").is_file():
        path = _find_module(name)
    if path.name == "__init__.py":
        path = path.parent
    code_root = path.parent
    while (code_root / "__init__.py").is_file() and code_root != code_root.parent:
        code_root = code_root.parent
    # Dagster imports from its working directory.
    return Target("dagster", path, code_root, attribute, (Path(), Path.cwd()))


def _find_module(name: str) -> Path:
    search: list[str] = [os.getcwd(), os.path.abspath("src"), *sys.path]
    origin = None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, search) if part.isidentifier() else None
        origin, search = (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])
    if origin is None:
        raise CompileError(f"{name}: no such Python file or module")
    return Path(os.path.realpath(origin))


DAGSTER = Integration(
    find_target=_find_target,
    compiler="runfacts_dagster.plan:compile_drafts",
    distribution="dagster",
    examine="runfacts_dagster.doctor:examine",
)
