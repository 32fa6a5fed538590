"""Read `meltano.yml` and the files that it includes, as one project whose shape has been checked."""

from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Any, Literal

import msgspec

from runfacts.adapter.planning import CompileError, SourceLog

from .documents import parse_yaml

PROJECT_FILE = "meltano.yml"

# In the order that Meltano searches them for a name. Each has its singular, and the verb in its variables.
PLUGIN_TYPES = {
    "extractors": ("extractor", "extract"),
    "loaders": ("loader", "load"),
    "transforms": ("transform", "transform"),
    "orchestrators": ("orchestrator", "orchestrat"),
    "transformers": ("transformer", "transform"),
    "files": ("file", "fi"),
    "utilities": ("utility", "utilize"),
    "mappers": ("mapper", "map"),
}

Json = dict[str, Any]
_Variables = dict[str, str | int | float | bool | None] | None


class _Option(msgspec.Struct):
    value: Any = None


class _Setting(msgspec.Struct):
    name: str
    aliases: list[str] | None = None
    kind: str | None = None
    env: str | None = None
    env_aliases: list[str] | None = None
    options: list[_Option] | None = None
    value_processor: str | None = None
    value_post_processor: str | None = None


class _Configured(msgspec.Struct):
    name: str
    config: Json | None = None
    env: _Variables = None


class PluginShape(_Configured):
    inherit_from: str | None = None
    namespace: str | None = None
    variant: str | None = None
    pip_url: str | None = None
    capabilities: list[str] | None = None
    settings: list[_Setting] | None = None
    commands: dict[str, str | Json] | None = None
    mappings: list[_Configured] | None = None
    annotations: Json | None = None


class _EnvironmentConfig(msgspec.Struct):
    plugins: dict[str, list[_Configured] | None] | None = None


class _Environment(msgspec.Struct):
    name: str
    config: _EnvironmentConfig | None = None
    env: _Variables = None


class _Job(msgspec.Struct):
    name: str
    tasks: str | list[str | list[str]]
    env: _Variables = None


class _Schedule(msgspec.Struct):
    name: str
    interval: str | None = None
    job: str | None = None
    extractor: str | None = None
    loader: str | None = None
    transform: Literal["run", "skip", "only"] | None = None
    env: _Variables = None


class _File(msgspec.Struct):
    include_paths: list[str] | None = None
    env: _Variables = None
    plugins: dict[str, list[PluginShape] | None] | None = None
    environments: list[_Environment] | None = None
    jobs: list[_Job] | None = None
    schedules: list[_Schedule] | None = None


class Declared(msgspec.Struct, frozen=True):
    """A plugin, environment, job or schedule, with the file to name in a message about it."""

    file: str
    entry: Json


class MeltanoProject(msgspec.Struct):
    settings: Json = {}  # every top-level key that is not one of the sections below
    plugins: dict[tuple[str, str], Declared] = {}
    environments: dict[str, Declared] = {}
    jobs: dict[str, Declared] = {}
    schedules: dict[str, Declared] = {}

    def overrides(self, environment: str | None, plugin_type: str, name: str) -> Json:
        """What an environment says of one plugin."""
        if environment is None:
            return {}
        entries = _plugins_of(self.environments[environment].entry).get(plugin_type) or ()
        return next((entry for entry in entries if entry["name"] == name), {})

    def env_blocks(self) -> Iterator[Json]:
        holders = [self.settings]
        holders += (
            item.entry for item in (*self.plugins.values(), *self.jobs.values(), *self.schedules.values())
        )
        for environment in self.environments.values():
            holders.append(environment.entry)
            for entries in _plugins_of(environment.entry).values():
                holders += entries or ()
        return (holder["env"] for holder in holders if holder.get("env"))


def _plugins_of(environment: Json) -> Json:
    return (environment.get("config") or {}).get("plugins") or {}


def check_shape(document: Any, shape: type, file: str) -> None:
    try:
        msgspec.convert(document, shape)
    except msgspec.ValidationError as error:  # it names types and places, not the values of settings
        raise CompileError(f"{file}: {error}") from None


def read_project(sources: SourceLog) -> MeltanoProject:
    project = MeltanoProject()
    main = _read_file(sources, PROJECT_FILE)
    _merge_file(project, main, PROJECT_FILE)
    included: dict[str, None] = {}
    for pattern in main.get("include_paths") or ():
        path = PurePosixPath(pattern)
        if path.is_absolute() or ".." in path.parts:
            raise CompileError(f"{PROJECT_FILE}: the include {pattern} is outside the project")
        try:
            included.update(dict.fromkeys(sources.find(str(path))))
        except (ValueError, IndexError):
            raise CompileError(f"{PROJECT_FILE}: the include {pattern!r} is not a valid pattern") from None
    for file in included:
        if file != PROJECT_FILE:
            _merge_file(project, _read_file(sources, file), file)
    project.settings.pop("include_paths", None)
    return project


def _read_file(sources: SourceLog, file: str) -> Json:
    content = sources.read(file)
    if content is None:
        raise CompileError(f"{file}: no such file in {sources.root}")
    document: Json = parse_yaml(content, file) or {}
    check_shape(document, _File, file)
    return document


def _merge_file(project: MeltanoProject, document: Json, file: str) -> None:
    for key, value in document.items():
        if key == "plugins":
            for plugin_type, entries in (value or {}).items():
                if plugin_type not in PLUGIN_TYPES:
                    known = ", ".join(sorted(PLUGIN_TYPES))
                    raise CompileError(f"{file}: {plugin_type} is not a type of plugin ({known})")
                for entry in entries or ():
                    _declare(project.plugins, (plugin_type, entry["name"]), Declared(file, entry))
        elif key in ("environments", "jobs", "schedules"):
            for entry in value or ():
                _declare(getattr(project, key), entry["name"], Declared(file, entry))
        else:
            project.settings[key] = _merged(project.settings.get(key), value)


def _declare(section: dict[Any, Declared], key: object, new: Declared) -> None:
    if not new.entry["name"]:
        raise CompileError(f"{new.file}: a name is empty")
    first = section.setdefault(key, new)
    # Meltano lets its main file win. Between included files it refuses too.
    if first is not new and first.file != PROJECT_FILE:
        raise CompileError(f"{new.file}: {new.entry['name']} is already declared in {first.file}")


def _merged(old: Any, new: Any) -> Any:
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: _merged(old.get(key), value) for key, value in new.items()}
    if isinstance(old, list) and isinstance(new, list):
        return old + new
    return new
