"""What a dbt node adds to its asset: its SQL and macros, and its table if that lies in a DuckDB file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import Argument, Dataset, Root, engine_of, file_of, join_name
from runfacts_dagster.declared import plain

_MANIFEST = "dagster_dbt/manifest"
_UNIQUE_ID = "dagster_dbt/unique_id"
_PROJECT = "dagster_dbt/project"
_UNKNOWN = "{unknown}"


def is_dbt_node(metadata: Mapping[str, object]) -> bool:
    return _UNIQUE_ID in metadata


class DbtProject(NamedTuple):
    manifest: Mapping[str, Any]
    folder: str | None
    settings: Mapping[str, object]  # the literal ones of the step's DbtCliResource

    def code_of(self, metadata: Mapping[str, object]) -> tuple[str, ...] | None:
        """Return the files that dbt reads for a node, or None if the project's folder is not known."""
        node = self._node(metadata)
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

    def with_table(self, dataset: Dataset, metadata: Mapping[str, object], settings: Settings) -> Dataset:
        """Locate a model, seed, snapshot or source, unless the user has."""
        node = self._node(metadata)
        if node is None:
            return dataset
        dataset = replace(
            dataset, incremental=dataset.incremental or _kind(node) in ("incremental", "snapshot")
        )
        if dataset.place.path is not None:
            return dataset
        table = join_name([node["schema"], node.get("alias") or node.get("identifier") or node["name"]])
        if _kind(node) != "external":
            adapter = self.manifest["metadata"].get("adapter_type")
            engine = "postgresql" if adapter == "postgres" else adapter
            for name, base in sorted(settings.roots.items()):
                if engine_of(base) == engine and node["database"] == _database_name(base):
                    return dataset.placed(root=name, path=table)
            url = self._duckdb_url()
            if url is not None and node["database"] == _database_name(url):
                return dataset.placed(database=url, path=table, own_root=Root("io.dbt", url))
        # Without a table to read there is no earlier state to record either.
        return replace(dataset.placed(unresolved="no-database-root"), incremental=False)

    def _node(self, metadata: Mapping[str, object]) -> Mapping[str, Any] | None:
        name = plain(metadata, _UNIQUE_ID)
        node: Mapping[str, Any] | None = self.manifest["nodes"].get(name) or self.manifest["sources"].get(
            name
        )
        return node

    def _duckdb_url(self) -> str | None:
        if self.folder is None or self.manifest["metadata"].get("adapter_type") != "duckdb":
            return None
        profiles = os.path.join(self.folder, str(self.settings.get("profiles_dir") or ""), "profiles.yml")
        name = self.settings.get("profile") or _yaml(os.path.join(self.folder, "dbt_project.yml")).get(
            "profile"
        )
        profile = _yaml(profiles).get(name, {})
        target = profile.get("outputs", {}).get(self.settings.get("target") or profile.get("target"), {})
        path = target.get("path")
        # A template may read the environment, and "md:" names a service.
        if not isinstance(path, str) or "{" in path or ":" in path:
            return None
        return "duckdb:///" + os.path.normpath(os.path.join(self.folder, path))


def dbt_project_of(specs: Iterable[Mapping[str, object]], resources: Sequence[Argument]) -> DbtProject | None:
    """Return the dbt project behind some assets, from their metadata and the settings of resources."""
    metadata = next((one for one in specs if _MANIFEST in one), None)
    if metadata is None:
        return None
    wrapper: Any = metadata[_MANIFEST]
    manifest = getattr(getattr(wrapper, "instance", wrapper), "manifest", wrapper)
    prefixes = [
        one.name.removesuffix("project_dir") for one in resources if one.name.endswith(".project_dir")
    ]
    own: dict[str, object] = {}
    if len(prefixes) == 1:
        # What the environment picks is not known here, and the profile's default would be a guess.
        found = (one for one in resources if one.name.startswith(prefixes[0]))
        own = {one.name.removeprefix(prefixes[0]): _UNKNOWN if one.reference else one.value for one in found}
    folder = own.get("project_dir")
    if folder in (None, _UNKNOWN):
        folder = getattr(metadata.get(_PROJECT), "project_dir", None)
    return DbtProject(manifest, os.path.abspath(str(folder)) if folder else None, own)


def _kind(node: Mapping[str, Any]) -> object:
    return node.get("config", {}).get("materialized")


def _database_name(url: str) -> str:
    return os.path.splitext(os.path.basename(file_of(url)))[0] if ":///" in url else url.rpartition("/")[2]


def _yaml(file: str) -> Mapping[Any, Any]:
    return _parsed(file, os.stat(file).st_ctime_ns) if os.path.isfile(file) else {}


@lru_cache(maxsize=8)
def _parsed(file: str, changed_ns: int) -> Mapping[Any, Any]:
    import yaml

    with open(file, "rb") as stream, suppress(yaml.YAMLError):  # dbt will say what is wrong with it
        if isinstance(parsed := yaml.safe_load(stream), dict):
            return parsed
    return {}
