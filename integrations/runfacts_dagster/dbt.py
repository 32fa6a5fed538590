"""What the definitions say of a dbt node. That serves plans and `doctor`; a step goes by its own run."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import Argument, Dataset, Place
from runfacts_dagster.declared import PATH, URI, location_in, plain

if TYPE_CHECKING:
    from runfacts.adapter.dbt import Project

_MANIFEST = "dagster_dbt/manifest"
_UNIQUE_ID = "dagster_dbt/unique_id"
_PROJECT = "dagster_dbt/project"
_TRANSLATOR = "dagster_dbt/dagster_dbt_translator"
_UNKNOWN = "{unknown}"


def unique_id_of(metadata: Mapping[str, object]) -> str | None:
    """Return dbt's name for the node behind an asset, if there is one."""
    name = plain(metadata, _UNIQUE_ID)
    return None if name is None else str(name)


class DbtProject:
    """The dbt project behind some assets, as it was parsed when they were defined."""

    def __init__(
        self, metadata: Mapping[str, Any], resources: Sequence[Argument], settings: Settings
    ) -> None:
        self.manifest: Mapping[str, Any] = getattr(
            _object(metadata, _MANIFEST), "manifest", metadata[_MANIFEST]
        )
        self._translator, self._project = _object(metadata, _TRANSLATOR), _object(metadata, _PROJECT)
        self._settings = settings
        self._given = _resource_settings(resources)
        folder = self._given.get("project_dir")
        if folder in (None, _UNKNOWN):
            folder = getattr(self._project, "project_dir", None)
        self.folder = os.path.abspath(str(folder)) if folder else None

    def code_of(self, metadata: Mapping[str, object]) -> tuple[str, ...] | None:
        """Return the files that dbt reads for a node, or None if the project's folder is not known."""
        node = self.manifest["nodes"].get(unique_id_of(metadata))
        if node is None or self.folder is None:
            return None
        known = {**self.manifest.get("macros", {}), **self.manifest["nodes"]}
        used, own = {node["unique_id"]: node}, self.manifest["metadata"].get("project_name")
        for one in (pending := [node]):
            depends_on = one.get("depends_on", {})
            for name in (*depends_on.get("macros", ()), *depends_on.get("nodes", ())):
                # An ephemeral model is no asset: its SQL is pasted into its children.
                inlined = name in known and (name.startswith("macro.") or _kind(known[name]) == "ephemeral")
                if inlined and name not in used:
                    used[name] = known[name]
                    pending.append(known[name])
        paths = {"dbt_project.yml"}
        for one in used.values():
            if one["package_name"] == own:
                paths.add(one["original_file_path"])
            elif one is node:
                paths.add(f"dbt_packages/{one['package_name']}/{one['original_file_path']}")
        return tuple(os.path.join(self.folder, path) for path in sorted(paths))

    def key_of(self, unique_id: str) -> dg.AssetKey | None:
        """Return the key that the translator gives a node."""
        if self._translator is None or not any(
            unique_id in self.manifest[kind] for kind in ("nodes", "sources")
        ):
            return None
        key: dg.AssetKey = self._translator.get_asset_spec(self.manifest, unique_id, self._project).key
        return key

    @cached_property
    def sources(self) -> Mapping[dg.AssetKey | None, str]:
        """The unique id of each source that is used, by its key."""
        return {
            self.key_of(name): name
            for name in self.manifest["sources"]
            if self.manifest["child_map"].get(name)
        }

    def with_table(
        self, dataset: Dataset, key: dg.AssetKey, metadata: Mapping[str, object], *, is_running: bool
    ) -> Dataset:
        """Locate a model, seed, snapshot or source, unless the user has.

        A running step is given no place: its dbt may be sent to another target.
        """
        name = unique_id_of(metadata) or self.sources.get(key)
        node = self.manifest["nodes"].get(name) or self.manifest["sources"].get(name)
        if node is None:
            return dataset
        if location_in(metadata, PATH, URI) is not None:
            return replace(
                dataset, incremental=dataset.incremental or _kind(node) in ("incremental", "snapshot")
            )
        if is_running:
            return replace(dataset, place=Place(), incremental=False)
        if (found := self.table_of(node["unique_id"])) is None:
            return replace(dataset, place=Place(unresolved="no-database-root"), incremental=False)
        return replace(dataset, place=found.place, incremental=found.incremental)

    def table_of(self, unique_id: str) -> Dataset | None:
        """Return a node's table or file on the target that the definitions name, if it can be located."""
        found = self._nodes and self._nodes.dataset(self._nodes.nodes[unique_id])
        return found if found and found.place.path is not None else None

    @cached_property
    def _nodes(self) -> "Project | None":
        from runfacts.adapter.dbt import Invocation, Project, options_of

        words: list[str | None] = ["dbt"]
        for name in ("profiles_dir", "profile", "target"):
            if value := self._given.get(name) or getattr(self._project, name, None):
                words += [f"--{name.replace('_', '-')}", str(value)]
        options = options_of(Invocation(words, self.folder, {}))
        return options and Project(self.manifest, options, self._settings)


def one_node_of_each(assets: Iterable[dg.AssetsDefinition]) -> list[Mapping[str, object]]:
    """Return the metadata of one asset from each definition that dagster-dbt made."""
    firsts = (next(iter(definition.specs), None) for definition in assets)
    return [spec.metadata for spec in firsts if spec is not None and _MANIFEST in spec.metadata]


def dbt_project_of(
    specs: Iterable[Mapping[str, object]], resources: Sequence[Argument], settings: Settings
) -> DbtProject | None:
    """Return the dbt project behind some assets, from their metadata and the settings of resources."""
    return next(
        (DbtProject(metadata, resources, settings) for metadata in specs if _MANIFEST in metadata), None
    )


def _resource_settings(resources: Sequence[Argument]) -> Mapping[str, object]:
    """Return the settings of the step's DbtCliResource, if it has just one."""
    prefixes = [
        given.name.removesuffix("project_dir") for given in resources if given.name.endswith(".project_dir")
    ]
    if len(prefixes) != 1:
        return {}
    # What the environment picks is not known here, and the profile's default would be a guess.
    return {
        given.name.removeprefix(prefixes[0]): _UNKNOWN if given.reference else given.value
        for given in resources
        if given.name.startswith(prefixes[0])
    }


def _object(metadata: Mapping[str, Any], name: str) -> Any:
    return getattr(metadata.get(name), "instance", metadata.get(name))


def _kind(node: Mapping[str, Any]) -> object:
    return node.get("config", {}).get("materialized")
