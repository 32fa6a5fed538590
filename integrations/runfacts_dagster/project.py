"""A wrapped code location: its settings, and its code as it was loaded."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import dagster as dg

from runfacts.adapter.code import (
    code_root_of,
    functions_behind,
    is_library,
    loaded_files,
    project_listing,
    snapshot_code,
    written_strings,
)
from runfacts.adapter.settings import Settings, load_settings
from runfacts.adapter.steps import Entry
from runfacts_dagster import internals
from runfacts_dagster.components import Component, read_component
from runfacts_dagster.internals import NodeHandle

# A job is recorded if it has this resource. No step requires it, so it is never started.
RESOURCE_KEY = "runfacts_manifests"


class CodeLocation:
    """The definitions that one call of `with_manifests` wraps: their settings and their code."""

    def __init__(self, file: str | None, keywords: Mapping[str, Any]) -> None:
        """`file` is the one that calls `with_manifests`, and `keywords` are what it passed."""
        self.file = os.path.abspath(file) if file else None
        self.keywords = dict(keywords)
        self.code_root = code_root_of(file) if file else os.getcwd()
        start = os.path.dirname(self.file) if self.file else None
        self.settings: Settings = load_settings(keywords, start=start, home=os.environ.get("DAGSTER_HOME"))
        # A job that runs some assets sees the others as external, so only this list knows better.
        self.materializable: set[dg.AssetKey] = set()
        self.dbt_nodes: list[Mapping[str, object]] = []  # one asset's metadata for each dbt definition
        self.resource = dg.ResourceDefinition.none_resource("Has runfacts record a manifest for each step.")
        internals.mark(self.resource, self)
        self._components: dict[str, Component] = {}
        self._snapshots: dict[str, tuple[object, tuple[Entry, ...]]] = {}

    def with_overrides(self, overrides: Mapping[str, object]) -> "CodeLocation":
        """Return the same project under a command line's settings."""
        given = {name: value for name, value in overrides.items() if value is not None}
        roots: Any = given.get("roots", {})
        project = CodeLocation(
            self.file, {**self.keywords, **given, "roots": {**self.keywords.get("roots", {}), **roots}}
        )
        project.materializable, project.dbt_nodes = self.materializable, self.dbt_nodes
        return project

    def code_of(self, op: dg.OpDefinition) -> tuple[Entry, ...]:
        """Return the files that define an op, each as it was when this first saw its module."""
        entries = (self._snapshot(file, module) for file, module in _defining_files(op).items())
        return tuple({entry.location: entry for group in entries for entry in group}.values())

    def components_of(self, metadata: Mapping[str, object]) -> list[Component]:
        """Return the YAML that defines an asset, as it was when this first saw the asset."""
        references = metadata.get("dagster/code_references")
        files = (
            getattr(reference, "file_path", "") for reference in getattr(references, "code_references", ())
        )
        found = []
        for file in dict.fromkeys(file for file in files if file.endswith((".yaml", ".yml"))):
            if file not in self._components:
                self._components[file] = read_component(file, self.settings, self.code_root)
            found.append(self._components[file])
        return found

    def snapshot_components(self, assets: Iterable[dg.AssetsDefinition]) -> None:
        """Read the YAML of these assets anew, since they have just been loaded from it."""
        files = {
            component.file
            for asset in assets
            for spec in asset.specs
            for component in self.components_of(spec.metadata)
        }
        self._components.update({file: read_component(file, self.settings, self.code_root) for file in files})

    def snapshot_modules(self) -> None:
        """Hash the project's loaded modules, when it is not known yet which of them define steps."""
        files = {os.path.join(self.code_root, path) for path, _, _ in project_listing(self.code_root)}
        for file, names in loaded_files().items():
            if file in files:
                self._snapshot(file, names)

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


def _defining_files(op: dg.OpDefinition) -> dict[str, dict[str, Any]]:
    """Return files with their modules' globals. A library's file counts only if the project has none."""
    files = {
        os.path.abspath(function.__code__.co_filename): function.__globals__
        for function in functions_behind(internals.body_of(op), closures=True)
    }
    own = {file: module for file, module in files.items() if os.path.isfile(file) and not is_library(file)}
    return own or {file: module for file, module in files.items() if os.path.isfile(file)} or files
