"""Give each setting the value that Meltano would, were the shell, `.env` and the system database empty.

The first of these that has a value wins: a variable of an `env` block, the environment's config, the plugin's
config, its parent, the default.
"""

import ast
import json
from collections.abc import Mapping
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from runfacts.adapter.planning import CompileError
from runfacts.adapter.steps import Gap

from .plugins import Plugin, Setting, config_of, with_undeclared
from .project import Json, MeltanoProject
from .secrecy import Cleaned, Secrecy
from .values import OPEN, expand, leave_open, map_text, nest, open_references, reference_to, split_name

_SINGER_TYPES = ("extractors", "loaders", "mappers")
_TRUE = ("true", "1", "yes", "on")


class _Source(IntEnum):
    VARIABLE = 0
    ENVIRONMENT = 1
    PLUGIN = 2
    PARENT = 3
    DEFAULT = 4


class _Found(NamedTuple):
    value: Any
    source: _Source
    expandable: bool


class VariableScope(msgspec.Struct, frozen=True):
    """All that a plugin's settings depend on, besides the plugin and its place in a pipeline."""

    project: MeltanoProject
    secrecy: Secrecy
    environment: str | None
    schedule_env: Json


class Resolution:
    """One plugin's settings. `upstream` holds what the plugins before it in a pipeline export."""

    def __init__(
        self, plugin: Plugin, scope: VariableScope, upstream: Mapping[str, str] | None = None
    ) -> None:
        self.plugin = plugin
        self._secrecy = scope.secrecy
        self._parent: Resolution | None = (
            Resolution(plugin.parent, scope, upstream) if plugin.parent else None
        )
        overrides = scope.project.overrides(scope.environment, plugin.type, plugin.name)
        self._overrides = config_of(overrides)
        self.settings = with_undeclared(plugin.settings, self._overrides)

        self._variable_gaps: set[Gap] = set()

        def block(holder: Json) -> Json:
            return scope.secrecy.variables(holder.get("env"), self._variable_gaps)

        # A schedule's variables stand in for the shell, so every other block beats them.
        shared = leave_open(block({"env": scope.schedule_env}) | block(scope.project.settings))
        own = block(plugin.entry)
        self._variables: Json = {
            **(self._parent._variables if self._parent else {}),
            "MELTANO_ENVIRONMENT": scope.environment or "",
            **shared,
            **(upstream or {}),
            **plugin.own_variables(),
            **leave_open(own),
        }
        active = {}
        if scope.environment is not None:
            active = expand(block(scope.project.environments[scope.environment].entry), self._variables)
        self._variables |= active | leave_open(block(overrides))
        # For the process, though not for settings, Meltano expands each block with the one before it.
        own = expand(own, active)
        self.env: Json = {
            **(self._parent.env if self._parent else {}),
            **shared,
            **own,
            **active,
            **expand(block(overrides), own),
        }
        self._own_env = {name: self.env[name] for name in own | block(overrides)}

    @cached_property
    def values(self) -> dict[str, Cleaned]:
        """Each setting that is not an extra, with its secrets left out."""
        return self._resolve(self._variables, extras=False)

    @cached_property
    def extras(self) -> dict[str, Cleaned]:
        return self._resolve(self._variables | self._as_variables(self.values), extras=True)

    def gaps(self) -> set[Gap]:
        left_out = (item for one in (self.values | self.extras).values() for item in one.left_out.items())
        return self._variable_gaps | {Gap(code, f"{self.plugin.name}: {name}") for name, code in left_out}

    def secret_variables(self) -> set[str]:
        """The secrets that the plugin's own `env` blocks hand to its process."""
        return set(filter(self._secrecy.is_secret_variable, open_references(self._own_env)))

    def exports(self) -> dict[str, str]:
        """The variables that the next plugin of a pipeline can refer to."""
        return self.plugin.own_variables() | self._as_variables(self.values | self.extras)

    @cached_property
    def config(self) -> Json:
        """The settings as the plugin receives them."""
        flat = {}
        for name, cleaned in self.values.items():
            if cleaned.value is not None:
                flat[name] = _processed(cleaned.value, self.settings[name].value_post_processor)
                if self.plugin.type in _SINGER_TYPES or any(
                    key.startswith(f"{name}.") for key in self.values
                ):
                    flat[name] = _without_dotted_keys(flat[name])
        return nest(flat)

    def _as_variables(self, values: dict[str, Cleaned]) -> dict[str, str]:
        variables = {}
        for name, cleaned in values.items():
            if cleaned.value is not None:
                text = _as_text(cleaned.value, self.settings[name].kind)
                for variable in self.plugin.variables_written(self.settings[name]):
                    hidden = cleaned.left_out or self._secrecy.is_secret_variable(variable)
                    variables[variable] = reference_to(variable) if hidden else text
        return variables

    def _resolve(self, variables: Json, *, extras: bool) -> dict[str, Cleaned]:
        return {
            name: self._secrecy.setting(self.plugin, setting, self._get(setting, variables).value)
            for name, setting in self.settings.items()
            if setting.is_extra == extras
        }

    def _get(self, setting: Setting, variables: Json | None) -> _Found:
        """Resolve one setting. An heir passes no variables, since it expands what it inherits by its own."""
        value, source, expandable = self._find(setting)
        if expandable and variables is not None:
            expanded = expand(value, variables)
            value, expandable = (None if value and not expanded else expanded), False
        if setting.kind == "object" and source >= _Source.PARENT:
            members = self._members(setting, variables)
            if members:
                value = {key: member.value for key, member in members.items()}
                source = min(source, *(member.source for member in members.values()))
        return _Found(value if expandable else self._cast(setting, value), source, expandable)

    def _members(self, setting: Setting, variables: Json | None) -> dict[str, _Found]:
        members = {}
        for prefix in (f"{name}." for name in (setting.name, *setting.aliases)):
            for name, member in self.settings.items():
                if name.startswith(prefix) and member is not setting and name[len(prefix) :] not in members:
                    members[name[len(prefix) :]] = self._get(member, variables)
        return members

    def _find(self, setting: Setting) -> _Found:
        for variable in self.plugin.variables_read(setting):
            value = self._variables.get(variable.removeprefix("!"))
            if value is not None:
                opposite = variable.startswith("!") and OPEN not in str(value)
                return _Found(str(not _is_true(value)) if opposite else value, _Source.VARIABLE, False)
        for source, config in ((_Source.ENVIRONMENT, self._overrides), (_Source.PLUGIN, self.plugin.config)):
            for name in (setting.name, *setting.aliases):
                if config.get(name) is not None:
                    return _Found(config[name], source, True)
        if self._parent and setting.name in self._parent.settings:
            inherited = self._parent._get(self._parent.settings[setting.name], None)
            if inherited.value is not None and inherited.source != _Source.DEFAULT:
                return inherited._replace(source=_Source.PARENT)
        return _Found(setting.value, _Source.DEFAULT, setting.value is not None)

    def _cast(self, setting: Setting, value: Any) -> Any:
        is_open = isinstance(value, str) and OPEN in value
        try:
            if isinstance(value, str) and not (is_open and setting.kind == "boolean"):
                value = _parsed(value, setting.kind)
            if setting.kind == "options" and value not in (None, *(o.get("value") for o in setting.options)):
                raise ValueError
        except (ValueError, TypeError, SyntaxError, MemoryError):
            if is_open:
                return value
            expected = "one of its options" if setting.kind == "options" else f"a valid {setting.kind}"
            raise CompileError(
                f"{self.plugin.file}: the setting {setting.name} of {self.plugin.name} is not {expected}"
            ) from None
        return _processed(value, setting.value_processor)


def _is_true(value: Any) -> bool:
    return str(value).lower() in _TRUE


def _parsed(text: str, kind: str | None) -> Any:
    if kind in ("object", "array"):
        try:
            parsed = json.loads(text)
        except ValueError:
            parsed = json.loads(json.dumps(ast.literal_eval(text)))
        if not isinstance(parsed, dict if kind == "object" else list):
            raise TypeError
        return parsed
    if kind == "boolean":
        return _is_true(text)
    return int(text) if kind == "integer" else float(text) if kind == "decimal" else text


def _processed(value: Any, processor: str | None) -> Any:
    """Apply a setting's processor. `parse_date` would need the clock, so dates stay as written."""
    if processor == "nest_object" and isinstance(value, dict):
        return nest(value)
    if processor == "upcase_string" and isinstance(value, str) and OPEN not in value:
        return value.upper()
    if processor == "stringify" and value is not None:
        return _as_text(value, "object")
    return value


def _as_text(value: Any, kind: str | None) -> str:
    if isinstance(value, str) or kind in (None, "string", "decimal"):
        return str(value)
    return json.dumps(value).replace(json.dumps(OPEN)[1:-1], OPEN)


def _without_dotted_keys(value: Any) -> Any:
    """Drop the flat spelling of an object's members, which are settings of their own too."""
    if not isinstance(value, dict):
        return map_text(value, str)
    names = {key: split_name(key) for key in value}
    return {parts[0]: _without_dotted_keys(value[key]) for key, parts in names.items() if len(parts) == 1}
