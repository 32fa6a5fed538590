"""What a node of dbt's `manifest.json` writes and reads, as datasets."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from runfacts.evidence.databases import table_dataset
from runfacts.evidence.datasets import Dataset, Place
from runfacts.model.policy import Argument
from runfacts.observing.dbt.code import Node, NodeCode, ProjectCode
from runfacts.observing.dbt.earlier import Guess, written_names
from runfacts.observing.dbt.options import Options, read_text, rendered
from runfacts.observing.dbt.profiles import IN_MEMORY, DbtTarget
from runfacts.settings import Settings
from runfacts.urls import is_url

BUILT_KINDS = ("model", "seed", "snapshot")

_GROWING = ("incremental", "snapshot")
_DIALECTS = {"sqlserver": "tsql", "synapse": "tsql"}  # sqlglot's names, where they are not dbt's
_HARMLESS_HOOK = re.compile(
    r"(?is)\s*(grant|revoke|comment|analyze|vacuum|checkpoint|install|create\s+(unique\s+)?index)\b[^;]*;?\s*"
)


class Model(NamedTuple):
    """A model, seed or snapshot. A file's dataset has its absolute path or URL as its id."""

    output: Dataset | None  # None for a table in memory
    inputs: tuple[Dataset, ...]
    code: NodeCode
    arguments: tuple[Argument, ...]
    unseen: tuple[str, ...]


class Project:
    """The nodes of one manifest, as one command's target places them."""

    def __init__(self, manifest: Mapping[str, Any], options: Options, settings: Settings) -> None:
        self.nodes: Mapping[str, Node] = {**manifest["nodes"], **manifest["sources"]}
        self._options, self._settings = options, settings
        self._adapter = manifest["metadata"].get("adapter_type") or "unknown"
        self._target = DbtTarget(options, settings.roots, self._adapter)
        self._code = ProjectCode(manifest, options)
        self._hooks = [
            node["raw_code"] for node in self.nodes.values() if node["resource_type"] == "operation"
        ]
        self._by_name = {
            _folded(*_name(node)): node for node in self.nodes.values() if node.get("relation_name")
        }

    def dataset(self, node: Node) -> Dataset | None:
        """Return a node's table, its view's definition or its external file. None for a table in memory."""
        if node["resource_type"] == "source" and (files := self._external_source(node)) is not None:
            return files[0] if len(files) == 1 else _unlocated(node)
        if _kind(node) == "external":
            return self._external_model(node)
        table = self._table(_name(node), is_view=_kind(node) == "view")
        return table and replace(table, incremental=_kind(node) in _GROWING)

    def model(self, node: Node, given_vars: Mapping[str, object] | None) -> Model:
        """Describe a node that is built. `given_vars` are those of `--vars`, or None if not known."""
        above = list(self._above(node, ("ephemeral",)))
        inlined = [parent for parent in above if _kind(parent) == "ephemeral"]
        code = self._code.of(
            node, inlined, [parent for parent in above if parent["resource_type"] == "source"]
        )
        output = self.dataset(node)
        named, is_understood = self._named_in_sql(node)
        inputs = [dataset for parent in self.parents(node) for dataset in self._read_of(parent)] + named
        if node["resource_type"] == "seed":
            inputs.append(_file(self._code.file_of(node)))
        env, flags = self._options.env, self._options.flags
        arguments = [
            *(
                Argument(f"vars.{name}", value)
                for name, value in (given_vars or {}).items()
                if {name, ""} & code.vars
            ),
            *(Argument(name, env.get(name), "environment", name) for name in sorted(code.env_vars) if name),
            *(
                Argument(flag, value, "label")
                for flag, value in flags.items()
                if flag.startswith("event-time")
            ),
        ]
        hooks = [
            *self._hooks,
            *(hook["sql"] for when in ("pre", "post") for hook in node["config"].get(f"{when}-hook", ())),
        ]
        doubts = {
            "dbt": True,  # its version, its adapter's, and the profile's settings
            "dbt's --vars": given_vars is None and code.vars,
            "a variable that dbt's env_var() reads": "" in code.env_vars,
            "a dbt hook": not all(map(_HARMLESS_HOOK.fullmatch, hooks)),
            "a query in a dbt template": code.runs_queries,
            f"the code of the dbt model {node['name']}": not is_understood,
        }
        others = {dataset.id: replace(dataset, incremental=False) for dataset in reversed(inputs)}
        others.pop(output.id if output else "", None)
        unseen = tuple(name for name, holds in doubts.items() if holds)
        return Model(output, tuple(others.values()), code, tuple(arguments), unseen)

    def parents(self, node: Node) -> list[Node]:
        """Return the nodes that a node reads: its parents, and what lies beneath the views among them."""
        return [parent for parent in self._above(node, ("ephemeral", "view")) if _kind(parent) != "ephemeral"]

    def guess(self, unique_ids: Iterable[str]) -> Guess:
        """Name the tables that building these nodes would use, on any target."""
        built = {name: self.nodes[name] for name in unique_ids if name in self.nodes}
        parents = (parent for node in built.values() for parent in self.parents(node))
        read = [parent for parent in parents if parent["unique_id"] not in built and _kind(parent) != "view"]
        named = (name for node in built.values() for name in written_names(node.get("raw_code", "")))
        return Guess(
            {*named, *(_name(node)[2].lower() for node in read)},
            {_name(node)[2].lower() for node in built.values() if _kind(node) in _GROWING},
        )

    def _above(self, node: Node, through: tuple[str, ...]) -> Iterator[Node]:
        seen, pending = set(), [node]
        for child in pending:
            for name in child.get("depends_on", {}).get("nodes", ()):
                if name in self.nodes and name not in seen:
                    seen.add(name)
                    yield self.nodes[name]
                    pending += [self.nodes[name]] if _kind(self.nodes[name]) in through else []

    def _read_of(self, node: Node) -> list[Dataset]:
        if node["resource_type"] == "source" and (files := self._external_source(node)):
            return files
        own = self.dataset(node)
        # A table in memory was made by this very run, from its parents.
        beneath = (
            [] if own else [dataset for parent in self.parents(node) for dataset in self._read_of(parent)]
        )
        is_seen_through = node["resource_type"] == "model" and (own is None or _kind(node) == "view")
        named = self._named_in_sql(node)[0] if is_seen_through else []
        return [*filter(None, [own]), *beneath, *named]

    def _named_in_sql(self, node: Node) -> tuple[list[Dataset], bool]:
        """Find what a model reads with no `ref` or `source`, and tell whether that is all of it."""
        if node["resource_type"] == "seed":
            return [], True
        # The manifest gains the compiled SQL only when dbt ends.
        sql = node.get("compiled_code") or read_text(self.artifact(node, "compiled"))
        return self._read_by(sql, node) if sql and node.get("language", "sql") == "sql" else ([], False)

    def artifact(self, node: Node, folder: str) -> str:
        """Return where dbt leaves a node's SQL, under `compiled` or `run`."""
        own = node["original_file_path"]
        below = [own] if os.path.basename(own) == os.path.basename(node["path"]) else [own, node["path"]]
        return os.path.join(self._options.artifacts_folder, folder, node["package_name"], *below)

    def _read_by(self, sql: str, node: Node) -> tuple[list[Dataset], bool]:
        from runfacts.observing.sql.statements import effects

        found, is_whole = [], True
        for effect in effects(sql, _DIALECTS.get(self._adapter, self._adapter)):
            location = effect.location if isinstance(effect.location, str) else ""
            name = (node["database"], *effect.name)[-3:]
            if location and (effect.kind == "read_file" or re.search(r"[./]", effect.name[-1])):
                found.append(_file(self._anchored(location)))
            elif effect.kind != "read" or len(name) < 3:  # the search path decides which table a bare name is
                is_whole = False
            elif known := self._by_name.get(_folded(*name)):
                found += filter(None, [self.dataset(known)])
            else:
                found += filter(None, [self._table(name, is_view=False)])
        return found, is_whole

    def _external_source(self, source: Node) -> list[Dataset] | None:
        """dbt-duckdb gives such a source a quoted path or a call as its relation."""
        relation = source.get("relation_name") or ""
        if self._adapter != "duckdb" or not re.match(r"'|[\w.]*\(", relation):
            return None
        return self._read_by(f"select * from {relation}", source)[0]

    def _external_model(self, node: Node) -> Dataset:
        config = node["config"]
        options = {str(key).lower(): value for key, value in (config.get("options") or {}).items()}
        location = rendered(config.get("location"), self._options.env)
        if "location" not in config and self._target.external_root is not None:
            ending = (
                ""
                if "partition_by" in options
                else f".{config.get('format') or options.get('format') or 'parquet'}"
            )
            location = f"{self._target.external_root}/{_name(node)[2]}{ending}"
        return _file(self._anchored(location)) if location else _unlocated(node)

    def _table(self, name: tuple[str, ...], *, is_view: bool) -> Dataset | None:
        url = self._target.url_of(name[0])
        return None if url == IN_MEMORY else table_dataset(url, name, self._settings, view=is_view)

    def _anchored(self, location: str) -> str:
        return (
            location if is_url(location) else os.path.normpath(os.path.join(self._options.folder, location))
        )


def is_file(dataset: Dataset) -> bool:
    """Tell a file's dataset from a table's."""
    return dataset.id == dataset.place.path and dataset.place.database is None


def _file(location: str) -> Dataset:
    return Dataset(id=location, place=Place(path=location))


def _unlocated(node: Node) -> Dataset:
    return Dataset(id=node["name"], place=Place(unresolved="no-location"))


def _kind(node: Node) -> object:
    return node.get("config", {}).get("materialized")


def _name(node: Node) -> tuple[str, ...]:
    return node["database"] or "", node["schema"], node.get("alias") or node.get("identifier") or node["name"]


def _folded(*parts: str) -> tuple[str, ...]:
    return tuple(part.lower() for part in parts)
