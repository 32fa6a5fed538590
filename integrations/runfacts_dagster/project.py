"""A wrapped code location: its settings, and its code as it was loaded."""

import functools
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from runfacts.model.manifest import Entry
from runfacts.recording.code import code_root_of, project_listing, snapshot_code
from runfacts.recording.literals import written_strings
from runfacts.settings import Settings, load_settings
from runfacts_dagster import internals
from runfacts_dagster.ambient import ambient_names
from runfacts_dagster.internals import NodeHandle

# A job is recorded if it has this resource. No step requires it, so it is never started.
RESOURCE_KEY = "runfacts_manifests"

_MOST_FUNCTIONS = 32
_STANDARD_LIBRARY = os.path.join(sysconfig.get_path("stdlib"), "")


class CodeLocation:
    def __init__(self, file: str | None, keywords: Mapping[str, Any]) -> None:
        """`file` is the one that calls `with_manifests`, and `keywords` are what it passed."""
        self.file = os.path.abspath(file) if file else None
        self.keywords = dict(keywords)
        self.code_root = code_root_of(file) if file else os.getcwd()
        start = os.path.dirname(self.file) if self.file else None
        self.settings: Settings = load_settings(keywords, start=start, home=os.environ.get("DAGSTER_HOME"))
        # A job that runs some assets sees the others as external, so only this list knows better.
        self.materializable: set[dg.AssetKey] = set()
        self.resource = dg.ResourceDefinition.none_resource("Has runfacts record a manifest for each step.")
        internals.mark(self.resource, self)
        self._snapshots: dict[str, tuple[object, tuple[Entry, ...]]] = {}

    def with_overrides(self, overrides: Mapping[str, object]) -> "CodeLocation":
        """Return the same project under a command line's settings."""
        given = {name: value for name, value in overrides.items() if value is not None}
        roots: Any = given.get("roots", {})
        project = CodeLocation(
            self.file, {**self.keywords, **given, "roots": {**self.keywords.get("roots", {}), **roots}}
        )
        project.materializable = self.materializable
        return project

    def code_of(self, op: dg.OpDefinition) -> tuple[Entry, ...]:
        """Return the files that define an op, each as it was when this first saw its module."""
        entries = (self._snapshot(file, module) for file, module in _defining_files(op).items())
        return tuple({entry.location: entry for group in entries for entry in group}.values())

    def snapshot_modules(self) -> None:
        """Hash the project's loaded modules, when it is not known yet which of them define steps."""
        files = {os.path.join(self.code_root, path) for path, _, _ in project_listing(self.code_root)}
        for module in list(sys.modules.values()):
            with suppress(AttributeError):
                names = object.__getattribute__(module, "__dict__")  # does not wake a lazy module
                if isinstance(file := names.get("__file__"), str) and os.path.abspath(file) in files:
                    self._snapshot(os.path.abspath(file), names)

    def written(self, op: dg.OpDefinition, wanted: Iterable[str]) -> frozenset[str]:
        """Return the project's string constants, reading no more of it than `wanted` needs."""
        near = written_strings({*_defining_files(op), *filter(None, [self.file])})
        if near.issuperset(wanted):
            return near
        paths = (path for path, _, _ in project_listing(self.code_root, self.code_of(op)))
        return near | written_strings(os.path.join(self.code_root, path) for path in paths)

    def _snapshot(self, file: str, module: Mapping[str, Any]) -> tuple[Entry, ...]:
        loaded = module.get("__spec__") or module  # loading a module again replaces these
        if file not in self._snapshots or self._snapshots[file][0] is not loaded:
            self._snapshots[file] = (loaded, snapshot_code([file], self.settings, self.code_root))
        return self._snapshots[file][1]


def project_of(job: dg.JobDefinition, handle: NodeHandle) -> CodeLocation | None:
    """Return the project that records an op: the job's, or else that of an IO manager which it writes to."""
    managers = (output.io_manager_key for output in job.get_node(handle).definition.output_defs)
    for key in (RESOURCE_KEY, *managers):
        if isinstance(found := internals.mark_of(job.resource_defs.get(key)), CodeLocation):
            return found
    return None


def ambient_in(op: dg.OpDefinition) -> set[str]:
    """Name what the functions in an op's defining files take from their surroundings."""
    files = _defining_files(op)
    return {
        name
        for function in _functions_behind(internals.body_of(op))
        if os.path.abspath(function.__code__.co_filename) in files
        for name in ambient_names(function)
    }


def _defining_files(op: dg.OpDefinition) -> dict[str, Mapping[str, Any]]:
    """Return files with their modules' globals. A library's file counts only if the project has none."""
    files = {
        os.path.abspath(function.__code__.co_filename): function.__globals__
        for function in _functions_behind(internals.body_of(op))
    }
    own = {file: module for file, module in files.items() if os.path.isfile(file) and not _is_library(file)}
    return own or {file: module for file, module in files.items() if os.path.isfile(file)} or files


def _functions_behind(body: object) -> Iterator[Any]:
    """Follow decorators and factories: the function that does the work is often in a closure."""
    pending = [body]
    for found in pending:
        inner = [getattr(found, "__wrapped__", None), getattr(found, "__func__", None)]
        if isinstance(found, functools.partial):
            inner.append(found.func)
        elif inspect.isfunction(found):
            yield found
            for cell in found.__closure__ or ():
                with suppress(ValueError):  # an empty cell
                    inner.append(cell.cell_contents)
        elif found is body:
            inner.append(getattr(type(found), "__call__", None))  # noqa: B004
        for one in inner:
            is_code = inspect.isfunction(one) or inspect.ismethod(one) or isinstance(one, functools.partial)
            if is_code and len(pending) < _MOST_FUNCTIONS and not any(one is seen for seen in pending):
                pending.append(one)


def _is_library(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) or "/site-packages/" in file or "/dist-packages/" in file
