"""The code that a dbt node reaches: its SQL, its macros, its config and the YAML that sets it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from runfacts.model.canonical import new_hasher
from runfacts.model.plain import is_plain
from runfacts.observing.dbt.options import Options, read_yaml
from runfacts.secret_names import sounds_secret

Node = Mapping[str, Any]

_JINJA = re.compile(r"\{\{.*?\}\}|\{%.*?%\}", re.S)
_JINJA_COMMENT = re.compile(r"\{#.*?#\}", re.S)
_CALL = re.compile(r"""\b(env_var|var)\s*\(\s*(?:\\?['"]([\w.-]+)\\?['"]\s*[,)])?""")
_QUERY = re.compile(r"\b(?:run_query|statement|adapter\.execute)\s*\(")
_FOR_PEOPLE = frozenset(
    {"description", "docs", "tags", "tests", "data_tests", "persist_docs", "access", "group"}
)
_PROJECT_WIDE = ("dispatch", "flags", "quoting", "on-run-start", "on-run-end")


class _Part(NamedTuple):
    """A piece of code. `file` is None for one that lies in no one file of the project."""

    file: str | None
    name: str


class NodeCode(NamedTuple):
    """What one node reaches. In the two sets of names, "" stands for one that is computed."""

    files: tuple[str, ...]
    reached: Mapping[str, str]  # as in `Transformation.reached`
    runs_queries: bool  # its templates ask the database while they are rendered
    vars: frozenset[str]
    env_vars: frozenset[str]


class ProjectCode:
    """Finds the code of the nodes of one manifest."""

    def __init__(self, manifest: Mapping[str, Any], options: Options) -> None:
        self._options = options
        self._name = manifest["metadata"].get("project_name")
        # Cosmos runs dbt in a temporary folder of links to the project.
        self._folder = os.path.dirname(
            os.path.realpath(os.path.join(options.project_folder, "dbt_project.yml"))
        )
        self._yaml = cache(read_yaml)
        adapter = manifest["metadata"].get("adapter_type")
        built_in = {"dbt", f"dbt_{adapter}", "dbt_postgres", "dbt_spark"} - {self._name}
        macros = manifest.get("macros", {}).values()
        self._macros: dict[str, list[Node]] = defaultdict(list)  # by the name that calls them
        for macro in (macro for macro in macros if macro["package_name"] not in built_in):
            self._macros[_called(macro)].append(macro)
        # dbt calls these itself, for any model.
        names = {
            "ref",
            "source",
            "config",
            *(_called(macro) for macro in macros if macro["package_name"] in built_in),
        }
        self._overrides = [
            macro
            for name in names
            for macro in self._macros.get(name, ())
            if macro["package_name"] == self._name
        ]

    def of(self, node: Node, inlined: Sequence[Node], sources: Sequence[Node]) -> NodeCode:
        """Find a node's code. `inlined` are the ephemeral models that dbt pastes into it."""
        texts: dict[_Part, str] = {}
        for model in (node, *inlined):
            if model["resource_type"] != "seed":
                texts[self._part(model, model["original_file_path"])] = model.get("raw_code", "")
        for described in (node, *inlined, *sources):
            texts.update(self._sections(described))
        project_file = os.path.join(self._folder, "dbt_project.yml")
        project = self._options.project
        settings = _json([{key: project.get(key) for key in _PROJECT_WIDE}, *self._project_config(node)])
        for macro in self._reached([*texts.values(), settings], node):
            texts[self._part(macro, macro["original_file_path"])] = macro["macro_sql"]
        calls = {
            call.groups("")
            for text in (*texts.values(), settings)
            for call in _CALL.finditer(_templates(text))
        }
        used, env_vars = (
            frozenset(name for kind, name in calls if kind == wanted) for wanted in ("var", "env_var")
        )
        defaults = _json(self._default_vars(node, used))
        env_vars |= {call[2] or "" for call in _CALL.finditer(defaults) if call[1] == "env_var"}
        texts[_Part(project_file, node["name"])] = settings + defaults
        texts[_Part(None, f"config of {node['name']}")] = self._without_secrets(
            _json(node["config"]), env_vars
        )
        if lock := self._yaml(lock_file := os.path.join(self._folder, "package-lock.yml")):
            texts[_Part(lock_file, "packages")] = _json(lock.get("packages"))
        reached = {
            name if file is None else f"{os.path.relpath(file, self._folder)}:{name}": _digest(text)
            for (file, name), text in texts.items()
        }
        runs_queries = any(_QUERY.search(_templates(text)) for text in texts.values())
        return NodeCode(
            tuple(sorted({file for file, _ in texts if file})), reached, runs_queries, used, env_vars
        )

    def file_of(self, node: Node) -> str:
        """Return where a node's own file lies, in the project or in one of its packages."""
        path = node["original_file_path"]
        if node["package_name"] == self._name:
            return os.path.join(self._folder, path)
        packages = self._options.project.get("packages-install-path", "dbt_packages")
        return os.path.join(self._folder, packages, node["package_name"], path)

    def _part(self, node: Node, path: str) -> _Part:
        if node["package_name"] == self._name:
            return _Part(os.path.join(self._folder, path), node["name"])
        return _Part(None, f"{node['resource_type']} {node['package_name']}.{node['name']}")

    def _sections(self, node: Node) -> Iterator[tuple[_Part, str]]:
        """Yield what a YAML file of the project says of a node, as it is written."""
        package, _, path = (node.get("patch_path") or "").partition("://")
        is_source = node["resource_type"] == "source"
        if is_source:
            package, path = node["package_name"], node["original_file_path"]
        if package == self._name:
            file = os.path.join(self._folder, path)
            name = node["source_name"] if is_source else node["name"]
            section = _named(self._yaml(file).get(node["resource_type"] + "s"), name)
            if is_source:
                section = {**section, "tables": _named(section.get("tables"), node["name"])}
                name = f"{name}.{node['name']}"
            columns = [column for column in _bare(section).get("columns") or () if len(column) > 1]
            # A YAML snapshot's SQL has the same file and name.
            yield _Part(file, f"{name} properties"), _json({**section, "columns": columns})

    def _project_config(self, node: Node) -> Iterator[object]:
        """Yield the settings of each level of `dbt_project.yml` that has any, on the way down to a node."""
        level = self._options.project.get(node["resource_type"] + "s")
        for name in (*node["fqn"], None):
            if isinstance(level, dict):
                own = {
                    key: value
                    for key, value in level.items()
                    if str(key).startswith("+") or key in node["config"] or not isinstance(value, dict)
                }
                yield from [own] if _bare(own) else ()
                level = level.get(name)

    def _default_vars(self, node: Node, used: frozenset[str]) -> dict[str, object]:
        everywhere = self._options.project.get("vars") or {}
        scoped = everywhere.get(node["package_name"])
        values = {**everywhere, **(scoped if isinstance(scoped, dict) else {})}
        return {f"var {name}": value for name, value in values.items() if name in used or "" in used}

    def _reached(self, texts: list[str], node: Node) -> list[Node]:
        """Go by the names in templates: dbt's `depends_on` misses a macro that is passed as a value."""
        kind = f"materialization_{node['config'].get('materialized')}_"
        own = [macro for name, macros in self._macros.items() if name.startswith(kind) for macro in macros]
        overrides = [macro for macro in self._overrides if not macro["name"].startswith("materialization_")]
        found = {macro["unique_id"]: macro for macro in (*overrides, *own)}
        pending = [*texts, *(macro["macro_sql"] for macro in found.values())]
        for text in pending:
            for name in set(re.findall(r"\w+", _templates(text))):
                for macro in self._macros.get(name.rpartition("__")[2], ()):
                    if macro["unique_id"] not in found:
                        found[macro["unique_id"]] = macro
                        pending.append(macro["macro_sql"])
        return list(found.values())

    def _without_secrets(self, config: str, names: frozenset[str]) -> str:
        """A resolved config holds the values of variables, and a digest of little text can be guessed."""
        for name in sorted(names):
            if (value := self._options.env.get(name)) and (sounds_secret(name) or not is_plain(value)):
                config = config.replace(json.dumps(value)[1:-1], name)
        return config


def _called(macro: Node) -> str:
    """dbt dispatches `name` to `adapter__name`."""
    return str(macro["name"]).rpartition("__")[2]


def _templates(text: str) -> str:
    return " ".join(_JINJA.findall(_JINJA_COMMENT.sub("", text)))


def _named(items: object, name: str) -> dict[str, Any]:
    listed = items if isinstance(items, list) else []
    return next((item for item in listed if isinstance(item, dict) and item.get("name") == name), {})


def _bare(value: Any) -> Any:
    """Sort a YAML value, and leave out what changes no rows. `meta` and variables stay whole."""
    if isinstance(value, dict):
        pairs = sorted(((str(key), item) for key, item in value.items()), key=lambda pair: pair[0])
        return {
            key: item if key == "meta" or key.startswith("var ") else _bare(item)
            for key, item in pairs
            if key.lstrip("+") not in _FOR_PEOPLE
        }
    return [_bare(item) for item in value] if isinstance(value, list) else value


def _json(value: object) -> str:
    return json.dumps(_bare(value), default=str, skipkeys=True)


def _digest(text: str) -> str:
    lines = (line.rstrip() for line in text.removeprefix("\ufeff").strip().splitlines())
    return new_hasher("blake3", "\n".join(lines).encode(errors="backslashreplace")).hexdigest()
