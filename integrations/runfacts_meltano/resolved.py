"""The `meltano` key of a plan: the project in the shape of `meltano.yml`, with nothing left to look up."""

from collections.abc import Collection
from functools import cached_property, lru_cache
from typing import Any

from runfacts.adapter.settings import holds_credential
from runfacts.adapter.steps import Gap

from .catalog import as_doubles
from .plugins import Plugin, Setting
from .project import Declared, Json
from .resolution import Resolution, VariableScope
from .values import expand, leave_open, spell

# Lock files hold more, which `meltano.yml` does not allow.
_SETTING_KEYS = (
    *("name", "aliases", "label", "placeholder", "kind", "description", "tooltip", "documentation"),
    *("hidden", "sensitive", "env", "value_processor", "value_post_processor", "oauth", "options"),
)
_LINKS = ("docs", "repo", "ext_repo", "logo_url", "description")
_EXTRAS_OF_LOCKS_ONLY = ("_log_parser", "_update")

_holds_credential = lru_cache(maxsize=None)(holds_credential)


class ResolvedProject:
    """The project under one environment and one schedule's variables."""

    def __init__(self, scope: VariableScope, plugins: Collection[Plugin]) -> None:
        self.scope = scope
        self._plugins = plugins
        self._resolutions: dict[Plugin, Resolution] = {}
        self._gaps: set[Gap] = set()

    def alone(self, plugin: Plugin) -> Resolution:
        """A plugin's settings when no other plugin comes before it."""
        if plugin not in self._resolutions:
            self._resolutions[plugin] = Resolution(plugin, self.scope)
        return self._resolutions[plugin]

    def plugin_entry(self, plugin: Plugin) -> Json:
        return self._entries[plugin.type, plugin.name]

    def document(self, job: Declared | None, schedule: Declared | None) -> tuple[Json, set[Gap]]:
        """Return the project, with only the plan's own job and schedule, and what was left out of it."""
        project, environment = self.scope.project, self.scope.environment
        jobs = [job] if job else [] if schedule else [project.jobs[name] for name in sorted(project.jobs)]
        gaps: set[Gap] = set()
        document = self._section("project", project.settings, gaps)
        document["plugins"] = self._by_type
        document["jobs"] = [self._section(one.entry["name"], one.entry, gaps) for one in jobs]
        document["schedules"] = (
            [self._section(schedule.entry["name"], schedule.entry, gaps)] if schedule else []
        )
        document["environments"] = []
        if environment is not None:
            # Its config is in the plugins by now.
            entry = {
                key: value
                for key, value in project.environments[environment].entry.items()
                if key != "config"
            }
            document["environments"] = [self._section(environment, entry, gaps)]
        return document, gaps | self._gaps

    @cached_property
    def _by_type(self) -> dict[str, list[Json]]:
        by_type: dict[str, list[Json]] = {}
        for (plugin_type, _), entry in self._entries.items():
            by_type.setdefault(plugin_type, []).append(entry)
        return by_type

    @cached_property
    def _entries(self) -> dict[tuple[str, str], Json]:
        return {(plugin.type, plugin.name): self._entry(plugin) for plugin in self._plugins}

    def _section(self, subject: str, entry: Json, gaps: set[Gap]) -> Json:
        section = self._cleaned(subject, {key: value for key, value in entry.items() if key != "env"}, gaps)
        if entry.get("env"):
            section["env"] = _as_env(self.scope.secrecy.variables(entry["env"], gaps))
        return section

    def _cleaned(self, subject: str, entry: Json, gaps: set[Gap]) -> Json:
        cleaned = self.scope.secrecy.clean("", leave_open(entry))
        gaps.update(Gap(code, f"{subject}: {name}") for name, code in cleaned.left_out.items())
        return {key: spell(value) for key, value in (cleaned.value or {}).items() if value is not None}

    def _entry(self, plugin: Plugin) -> Json:
        resolution = self.alone(plugin)
        self._gaps.update(resolution.gaps())
        definition = dict(plugin.definition, annotations=plugin.entry.get("annotations"))
        declared = definition.pop("settings")
        if definition["commands"]:
            definition["commands"] = expand(definition["commands"], resolution.exports() | resolution.env)
        # A link with a query is left out like any other, but is not worth a warning.
        entry = self._cleaned(plugin.name, {key: definition.pop(key, None) for key in _LINKS}, set())
        entry |= self._cleaned(
            plugin.name, {key: value for key, value in definition.items() if value}, self._gaps
        )
        entry |= {"name": plugin.name, "namespace": plugin.namespace, "config": spell(resolution.config)}
        entry["settings"] = [_declaration(item, plugin.settings[item["name"]]) for item in declared]
        for name, cleaned in resolution.extras.items():
            is_own = "." not in name and (name not in _EXTRAS_OF_LOCKS_ONLY or name in plugin.config)
            if is_own and cleaned.value is not None:
                entry[name[1:]] = spell(cleaned.value)
        if resolution.env:
            entry["env"] = _as_env(resolution.env)
        return entry


def _declaration(declared: Json, setting: Setting) -> Json:
    """A setting's definition, without its default: that is in `config`, unless it is a secret."""
    examples = ("placeholder", "options") if setting.is_sensitive else ()
    return {
        key: as_doubles(value)
        for key, value in declared.items()
        if key in _SETTING_KEYS
        and key not in examples
        and value is not None
        and not _holds_credential(str(value))
    }


def _as_env(variables: dict[str, Any]) -> dict[str, str]:
    return {name: spell(str(value)) for name, value in variables.items()}
