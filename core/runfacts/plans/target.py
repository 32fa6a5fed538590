"""Find what TARGET names, and the project around it, without importing anything."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path

import msgspec

from runfacts.plans.compiled import CompileError


class Target(msgspec.Struct, frozen=True):
    """Paths are absolute, with links resolved."""

    kind: str
    path: Path  # a file, a package's folder, a DAG folder or a Meltano project
    code_root: Path  # the DAG folder, or the parent of the top package
    attribute: str | None = None  # what follows a colon in a Dagster target

    @property
    def module(self) -> str:
        return ".".join(self.path.with_suffix("").relative_to(self.code_root).parts)


def find_target(kind: str, text: str) -> Target:
    name, attribute = text, None
    if (
        kind == "dagster"
        and not os.path.exists(text)
        and text.rpartition(":")[2].isidentifier()
        and ":" in text
    ):
        name, attribute = text.rsplit(":", 1)
    path = Path(os.path.realpath(name))
    if kind == "dagster" and not path.is_file() and not (path / "__init__.py").is_file():
        path = _find_module(name)
    if not path.exists():
        raise CompileError(f"{text}: no such file or folder")
    if kind == "meltano":
        folder = path.parent if path.name == "meltano.yml" else path
        return Target(kind, folder, folder)
    if kind == "airflow":
        return Target(kind, path, path if path.is_dir() else path.parent)
    if path.name == "__init__.py":
        path = path.parent
    code_root = path.parent
    while (code_root / "__init__.py").is_file() and code_root != code_root.parent:
        code_root = code_root.parent
    return Target(kind, path, code_root, attribute)


def _find_module(name: str) -> Path:
    search: list[str] = [os.getcwd(), os.path.abspath("src"), *sys.path]
    origin = None
    for part in name.split("."):
        spec = PathFinder.find_spec(part, search) if part.isidentifier() else None
        origin, search = (spec.origin, list(spec.submodule_search_locations or ())) if spec else (None, [])
    if origin is None:
        raise CompileError(f"{name}: no such Python file or module")
    return Path(os.path.realpath(origin))
