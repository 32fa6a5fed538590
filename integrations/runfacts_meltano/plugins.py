"""What each plugin is, whatever the environment: its lock file, its ancestors, and which settings it has."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from runfacts.adapter.planning import CompileError, SourceLog
from runfacts.adapter.steps import DocumentError, parse_json

from .project import PLUGIN_TYPES, Json, MeltanoProject, PluginShape, check_shape
from .values import flatten, variable_name

MAX_ANCESTORS = 50

# The keys that a plugin takes from its parent unless it has its own.
_INHERITED_KEYS = (
    *("variant", "pip_url", "python", "executable", "capabilities", "settings_group_validation"),
    *("description", "docs", "repo", "ext_repo", "logo_url", "requires", "requires_meltano"),
)
# Any other key of a plugin is an "extra": a setting whose name starts with an underscore.
_NOT_EXTRAS = frozenset(
    (
        *_INHERITED_KEYS,
        *("name", "namespace", "label", "plugin_type", "inherit_from", "hidden", "annotations"),
        *("settings", "commands", "config", "env", "supported_python_versions"),
    )
)
_KIND_OF_TYPE = {bool: "boolean", int: "integer", float: "decimal", dict: "object", list: "array"}


class Setting(msgspec.Struct, frozen=True):
    name: str
    kind: str | None = None
    value: Any = None
    aliases: list[str] = []
    env: str | None = None
    env_aliases: list[str] = []
    options: list[Json] = []
    sensitive: Any = False
    value_processor: str | None = None
    value_post_processor: str | None = None

    @property
    def is_extra(self) -> bool:
        return self.name.startswith("_")

    @property
    def is_sensitive(self) -> bool:
        return bool(self.sensitive) or self.kind in ("password", "oauth")


_BUILT_IN_EXTRAS = {
    "extractors": (
        Setting("_catalog"),
        Setting("_state"),
        Setting("_load_schema", value="$MELTANO_EXTRACTOR_NAMESPACE"),
        Setting("_select", "array", ["*.*"]),
        Setting("_metadata", "object", {}, ["metadata"], value_processor="nest_object"),
        Setting("_schema", "object", {}, value_processor="nest_object"),
        Setting("_select_filter", "array", []),
        Setting("_use_cached_catalog", "boolean", True),
    ),
    "loaders": (Setting("_dialect", value="$MELTANO_LOADER_NAMESPACE"),),
    "transforms": (
        Setting("_package_name", value="$MELTANO_TRANSFORM_NAMESPACE"),
        Setting("_vars", "object", {}),
    ),
    "files": (Setting("_update", "object", aliases=["update"]),),
}


class Plugin(msgspec.Struct, frozen=True, eq=False):
    type: str
    name: str
    file: str
    entry: Json
    parent: "Plugin | None"
    namespace: str
    definition: Json  # the inherited keys, `commands`, and `settings` as they were declared
    settings: dict[str, Setting]
    config: Json  # flattened, with the extras
    exported_prefixes: tuple[str, ...]
    sensitive: frozenset[str]  # the names and aliases that it or its lock file declares sensitive

    @property
    def family(self) -> tuple[str, str]:
        """The type and name of its first ancestor in the project."""
        return self.parent.family if self.parent else (self.type, self.name)

    def variables_read(self, setting: Setting) -> tuple[str, ...]:
        """The variables that set a setting. One that starts with `!` sets the opposite."""
        own = _variables((self.name, self.namespace), (setting.name, *setting.aliases))
        return own if self.entry.get("inherit_from") else (*own, *setting.env_aliases)

    def variables_written(self, setting: Setting) -> Iterator[str]:
        """The variables under which the plugin, and those after it in a pipeline, see a setting."""
        if setting.env:
            yield setting.env
        yield from _variables(self.exported_prefixes, (setting.name,))
        yield from (alias for alias in setting.env_aliases if not alias.startswith("!"))

    def own_variables(self) -> dict[str, str]:
        about = {"name": self.name, "namespace": self.namespace, "variant": self.definition.get("variant")}
        singular = PLUGIN_TYPES[self.type][0]
        return {variable_name("meltano", singular, key): text or "default" for key, text in about.items()}

    def with_mapping(self, mapping: Json) -> "Plugin":
        """A mapper as it runs under a mapping's name, where the mapping's config replaces its own."""
        config = config_of(self.entry | {"config": mapping.get("config"), "mappings": None})
        declared = {item["name"] for item in self.definition["settings"]}
        settings = {k: v for k, v in self.settings.items() if k in declared or k not in self.config}
        return msgspec.structs.replace(self, config=config, settings=with_undeclared(settings, config))


@cache
def _variables(prefixes: tuple[str, ...], names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(variable_name(prefix, name) for name in names for prefix in prefixes))


def config_of(entry: Json) -> Json:
    return flatten((entry.get("config") or {}) | _extras_of(entry))


def _extras_of(entry: Json) -> Json:
    return {f"_{key}": value for key, value in entry.items() if key not in _NOT_EXTRAS}


def with_undeclared(
    settings: dict[str, Setting], config: Json, *, default: bool = False
) -> dict[str, Setting]:
    """Add a setting for each key of `config` that has none. Its kind is that of the value."""
    return settings | {
        name: Setting(name, _KIND_OF_TYPE.get(type(value)), value if default else None)
        for name, value in config.items()
        if name not in settings
    }


def read_plugins(project: MeltanoProject, sources: SourceLog) -> dict[tuple[str, str], Plugin]:
    plugins: dict[tuple[str, str], Plugin] = {}

    def resolve(plugin_type: str, name: str, heirs: tuple[str, ...]) -> Plugin:
        if (plugin_type, name) in plugins:
            return plugins[plugin_type, name]
        declared = project.plugins[plugin_type, name]
        if name in heirs:
            cycle = " -> ".join((*heirs[heirs.index(name) :], name))
            raise CompileError(f"{declared.file}: inherit_from goes in a cycle: {cycle}")
        if len(heirs) > MAX_ANCESTORS:
            raise CompileError(f"{declared.file}: {heirs[0]} has more than {MAX_ANCESTORS} ancestors")
        entry = declared.entry
        origin = entry.get("inherit_from") or name
        parent, lock = None, {}
        if origin != name and not entry.get("variant") and (plugin_type, origin) in project.plugins:
            parent = resolve(plugin_type, origin, (*heirs, name))
        elif origin != name or not entry.get("namespace"):
            lock = _read_lock(sources, plugin_type, origin, entry, declared.file)
        plugins[plugin_type, name] = _plugin(plugin_type, declared.file, entry, parent, lock)
        return plugins[plugin_type, name]

    order = list(PLUGIN_TYPES)
    return {
        key: resolve(*key, ()) for key in sorted(project.plugins, key=lambda k: (order.index(k[0]), k[1]))
    }


def _read_lock(sources: SourceLog, plugin_type: str, name: str, entry: Json, file: str) -> Json:
    variant = entry.get("variant")
    stem = f"plugins/{plugin_type}/{name}"
    path = f"{stem}--{variant}.lock" if variant else f"{stem}.lock"
    content = sources.read(path)
    if content is None and not variant and len(locks := sources.find(f"{stem}--*.lock")) == 1:
        path = locks[0]
        content = sources.read(path)
    if content is None:
        kind = "is" if name == entry["name"] else f"inherits from {name}, which is"
        raise CompileError(
            f"{file}: {entry['name']} {kind} defined neither in the project nor by {path}; run `meltano lock`"
        )
    try:
        lock: Json = parse_json(content)
    except DocumentError as error:
        raise CompileError(f"{path}: {error}") from None
    check_shape(lock, PluginShape, path)
    return lock


def _plugin(plugin_type: str, file: str, entry: Json, parent: Plugin | None, lock: Json) -> Plugin:
    name = entry["name"]
    inherits = entry.get("inherit_from") not in (None, "", name)
    base: Json = parent.definition if parent else {"executable": lock.get("name", name)} | _present(lock)
    namespace = entry.get("namespace") or (not inherits and lock.get("namespace")) or name.replace("-", "_")
    own_settings = entry.get("settings") or []
    definition = {key: value for key in _INHERITED_KEYS if (value := entry.get(key) or base.get(key))}
    definition["label"] = entry.get("label") or (not inherits and lock.get("label")) or name
    definition["commands"] = base.get("commands", {}) | (entry.get("commands") or {})
    definition["settings"] = list(
        {item["name"]: item for item in (*base.get("settings", ()), *own_settings)}.values()
    )
    config = config_of(entry)
    settings = parent.settings if parent else _locked_settings(plugin_type, lock)
    declared = _settings(own_settings)
    sensitive = (one for one in (*settings.values(), *declared.values()) if one.is_sensitive)
    ancestors = parent.exported_prefixes if parent else (lock.get("name"), lock.get("namespace"))
    prefixes = (name, namespace, *ancestors, f"meltano_{PLUGIN_TYPES[plugin_type][1]}")
    return Plugin(
        type=plugin_type,
        name=name,
        file=file,
        entry=entry,
        parent=parent,
        namespace=namespace,
        definition=definition,
        settings=with_undeclared(settings | declared, config),
        config=config,
        exported_prefixes=tuple(dict.fromkeys(filter(None, prefixes))),
        sensitive=frozenset(name for one in sensitive for name in (one.name, *one.aliases)),
    )


def _locked_settings(plugin_type: str, lock: Json) -> dict[str, Setting]:
    defaults = _present(_extras_of(lock))
    settings = _settings(lock.get("settings") or ())
    for extra in _BUILT_IN_EXTRAS.get(plugin_type, ()):
        settings[extra.name] = msgspec.structs.replace(extra, value=defaults.get(extra.name, extra.value))
    return with_undeclared(settings, flatten(defaults), default=True)


def _settings(declared: Iterable[Json]) -> dict[str, Setting]:
    return {item["name"]: msgspec.convert(_present(item), Setting) for item in declared}


def _present(entry: Json) -> Json:
    return {key: value for key, value in entry.items() if value is not None}
