"""Apply the parameter policy to a Meltano project, in which a secret can travel through variables.

A variable is secret if the policy says so of its name, if it sets a secret setting, or if a secret is made
from it, in any environment. Its literal value is then replaced by a reference to itself before anything is
resolved, so that no other value can pick it up.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from msgspec import Struct, field, to_builtins

from runfacts.adapter.settings import Settings, holds_credential, sounds_secret, without_credentials
from runfacts.adapter.steps import Argument, Gap, Parameter, disclose

from .plugins import Plugin, Setting, config_of, with_undeclared
from .project import Json, MeltanoProject
from .values import OPEN, OPEN_REFERENCE, leave_open, leaves, open_references, reference_to, spell

_REFERENCES = rf"(?:{OPEN}(?:\{{\w+\}}|[A-Z][A-Z0-9_]*))+"
_ONLY_REFERENCES = re.compile(rf"\s*(?:{_REFERENCES})?\s*")
# A URL whose password, or whole userinfo, is a reference.
_URL_TEMPLATE = re.compile(rf"(?P<scheme>[\w+.-]+://)(?:[^:/@\s]*:)?(?P<secret>{_REFERENCES})@(?P<rest>.*)")
_ASSIGNED_REFERENCES = re.compile(rf"""[=:\s"']({_REFERENCES})""")
# A command line's flag with its value, or a key of JSON that is kept as text.
_NAME_IN_TEXT = re.compile(rf"""--([\w-]{{1,80}})[= ]+(?![-{OPEN}])|["']([\w-]{{1,80}})["']\s*:""")
_FLAG_WITH_REFERENCES = re.compile(rf"""--([\w-]{{1,80}})[= ]+["']?({_REFERENCES})""")
_MAPPING_CONFIG = re.compile(r"^_mappings\.\d+\.config\.")

# These extras name streams and columns, and a column may well be called "password".
_STRUCTURAL = ("_select", "_select_filter", "_metadata", "_schema")
_NEVER_TEXT = ("integer", "boolean", "decimal")
_SENSITIVE_PROJECT_SETTINGS = ("state_backend.azure.connection_string",)


class Cleaned(Struct):
    """A value with its secrets left out, and what a step says of it."""

    value: Any = None
    parameters: list[Parameter] = field(default_factory=list)
    secrets: set[str] = field(default_factory=set)  # the names of variables
    unseen: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)  # a dotted name, and the code of its gap


class _Verdict(NamedTuple):
    parameter: Parameter | None = None
    gap: str | None = None  # why the value is left out
    secrets: Collection[str] = ()  # the variables that it takes a secret from


class Secrecy:
    def __init__(self, project: MeltanoProject, plugins: Collection[Plugin], settings: Settings) -> None:
        self._settings = settings
        self.by_words: set[str] = set()  # the names that only the word test calls secret
        self._verdicts: dict[tuple[str, type, Any, bool], _Verdict] = {}
        self._secret_names: dict[tuple[str, bool], bool] = {}
        # What one plugin of a family declares sensitive is so for all, since they hand values down.
        self._sensitive: dict[tuple[str, str], set[str]] = {}
        for plugin in plugins:
            self._sensitive.setdefault(plugin.family, set()).update(plugin.sensitive)
        self._secret_variables: set[str] = set()
        self._setting_variables: set[str] = set()
        for name, value in leaves(leave_open({**project.settings, "env": None})):
            self._secret_variables.update(
                self._judge(name, value, name in _SENSITIVE_PROJECT_SETTINGS).secrets
            )
        for plugin in plugins:
            self._learn_from(plugin, project)
        definitions = [item for block in project.env_blocks() for item in leave_open(block).items()]
        known = -1
        while known != (known := len(self._secret_variables)):
            for name, value in definitions:
                self._secret_variables.update(self._judge_variable(name, value).secrets)

    def is_secret_variable(self, name: str) -> bool:
        if name in self._secret_variables:
            return True
        # A setting's variable goes by the setting's name, or all of tap-webhook's would be secret.
        return self._is_secret_name(name, by_words=name not in self._setting_variables)

    def variables(self, block: Json | None, gaps: set[Gap]) -> Json:
        """Return an `env` block in which each secret is a reference."""
        cleaned = {}
        for name, value in (block or {}).items():
            if value is not None:
                gap = self._judge_variable(name, leave_open(value)).gap
                cleaned[name] = reference_to(name) if gap else value
                if gap:
                    gaps.add(Gap(gap, f"env: {name}"))
        return cleaned

    def setting(self, plugin: Plugin, setting: Setting, value: Any) -> Cleaned:
        cleaned = self.clean(setting.name, value, self._sensitive[plugin.family])
        is_unset_secret = value is None and setting.is_sensitive
        is_left_out = "secret-literal" in cleaned.left_out.values() and not _spells_credential(setting.name)
        if is_unset_secret or is_left_out:
            cleaned.secrets.add(plugin.variables_read(setting)[0])
        return cleaned

    def clean(
        self, name: str, value: Any, sensitive: Collection[str] = _SENSITIVE_PROJECT_SETTINGS
    ) -> Cleaned:
        """Leave out of a value whatever is secret. Names in `sensitive` cover all that is nested in them."""
        cleaned = Cleaned()
        if value is not None:
            cleaned.value = self._clean(name, value, {*sensitive, *self._labelled(name, value)}, cleaned)
        return cleaned

    def _labelled(self, name: str, value: Any) -> Iterator[str]:
        """Name the values that the key beside them calls secret, as in `{name: X-Api-Key, value: ...}`."""
        if isinstance(value, dict) and isinstance(value.get("value"), str):
            labels = (value[key] for key in ("name", "key") if isinstance(value.get(key), str))
            is_allowed = _is_covered(f"{name}.value", self._settings.allow)
            if any(map(sounds_secret, labels)) and not is_allowed:
                yield _MAPPING_CONFIG.sub("", f"{name}.value")
        if isinstance(value, dict | list):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._labelled(f"{name}.{key}" if name else str(key), item)

    def _clean(self, name: str, value: Any, sensitive: Collection[str], notes: Cleaned) -> Any:
        if _spells_credential(name):
            notes.left_out[without_credentials(name)] = "secret-literal"
            return None
        if isinstance(value, list):
            return [
                self._clean(f"{name}.{index}", item, sensitive, notes) for index, item in enumerate(value)
            ]
        if isinstance(value, dict):
            names = {key: f"{name}.{key}" if name else key for key in value}
            items = {key: self._clean(names[key], item, sensitive, notes) for key, item in value.items()}
            kept = {key: item for key, item in items.items() if item is not None or value[key] is None}
            return kept if kept or not value else None
        verdict = self._judge(name, value, _is_covered(name, sensitive))
        references = open_references(value)
        secrets = {*verdict.secrets, *filter(self.is_secret_variable, references)}
        notes.secrets |= secrets
        notes.unseen |= references - secrets
        if verdict.parameter and (verdict.gap or not secrets):
            notes.parameters.append(verdict.parameter)
        if verdict.gap:
            notes.left_out[name] = verdict.gap
            return None
        is_number = verdict.parameter and isinstance(value, int | float)
        return to_builtins(verdict.parameter.value) if verdict.parameter and is_number else value

    def _judge(self, name: str, value: Any, is_sensitive: bool) -> _Verdict:
        key = (name, type(value), value, is_sensitive)
        if key not in self._verdicts:
            self._verdicts[key] = self._decide(_MAPPING_CONFIG.sub("", name), value, is_sensitive)
        return self._verdicts[key]

    def _decide(self, name: str, value: Any, is_sensitive: bool) -> _Verdict:
        text = value if isinstance(value, str) else None
        if name.partition(".")[0] in _STRUCTURAL:
            [parameter] = self._parameters("_", spell(value))
            return _Verdict(Parameter(name, parameter.value, parameter.withheld))
        is_sensitive = is_sensitive or self._is_secret_name(name, by_words=False)
        if text and not is_sensitive and (url := _URL_TEMPLATE.fullmatch(text)):
            address = self._decide("_", url["scheme"] + url["rest"], False)
            if not address.gap:
                return _Verdict(secrets=open_references(url["secret"]))
        parameters = () if is_sensitive else self._parameters(name, spell(value))
        if not parameters:
            self.by_words.update(() if is_sensitive or holds_credential(text or "") else [name])
            has_no_literal = value is None or (text is not None and _ONLY_REFERENCES.fullmatch(text))
            return _Verdict(
                None, None if has_no_literal else "secret-literal", _secret_references(text or "")
            )
        if text and (parameters[0].withheld or (_names_a_secret(text) and name not in self._settings.allow)):
            withheld = Parameter(name, withheld="may-hold-credential")
            return _Verdict(
                withheld, "may-hold-credential", open_references(_ASSIGNED_REFERENCES.findall(text))
            )
        flags = _FLAG_WITH_REFERENCES.findall(text or "")
        return _Verdict(
            parameters[0], None, open_references([ref for flag, ref in flags if sounds_secret(flag)])
        )

    def _parameters(self, name: str, value: Any) -> tuple[Parameter, ...]:
        return disclose([Argument(name, value)], self._settings, is_written=lambda text: True).parameters

    def _is_secret_name(self, name: str, *, by_words: bool) -> bool:
        """Ask the policy, which for a number goes only by the setting `secret`, and for text by words too."""
        if (name, by_words) not in self._secret_names:
            self._secret_names[name, by_words] = not self._parameters(name, "" if by_words else 0)
        return self._secret_names[name, by_words]

    def _judge_variable(self, name: str, value: Any) -> _Verdict:
        if name in self._secret_variables or self._is_secret_name(name, by_words=False):
            return self._judge(name, str(value), True)
        return self._judge("_" if name in self._setting_variables else name, str(value), False)

    def _learn_from(self, plugin: Plugin, project: MeltanoProject) -> None:
        sensitive = self._sensitive[plugin.family]
        overrides = (project.overrides(name, plugin.type, plugin.name) for name in project.environments)
        configs = [plugin.config, *map(config_of, overrides)]
        settings = plugin.settings
        for config in configs:
            settings = with_undeclared(settings, config)
        configs.append({name: setting.value for name, setting in settings.items()})
        configs.append({key: plugin.definition.get(key) for key in ("pip_url", "commands")})
        sensitive = sensitive.union(*(self._labelled("", config) for config in configs))
        for name, value in (leaf for config in configs for leaf in leaves(leave_open(config))):
            if isinstance(value, str) and OPEN in value:
                self._secret_variables.update(self._judge(name, value, _is_covered(name, sensitive)).secrets)
        for name, setting in settings.items():
            variables = {*plugin.variables_read(setting), *plugin.variables_written(setting)}
            holds_secret = _is_covered(name, sensitive) or any(
                one.startswith(f"{name}.") for one in sensitive
            )
            if holds_secret or self._judge(name, 0 if setting.kind in _NEVER_TEXT else "_", False).gap:
                self._secret_variables |= variables
            self._setting_variables |= variables


def _spells_credential(name: str) -> bool:
    """A URL can be used as a key."""
    return "@" in name and holds_credential(name)


def _is_covered(name: str, sensitive: Collection[str]) -> bool:
    return any(prefix in sensitive for prefix in _prefixes(_MAPPING_CONFIG.sub("", name)))


def _prefixes(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition(".")[0]


def _names_a_secret(text: str) -> bool:
    return any(sounds_secret(flag or key) for flag, key in _NAME_IN_TEXT.findall(text))


def _secret_references(text: str) -> set[str]:
    """A URL's secret is its password, so its host can be used elsewhere. In other text it may be any part."""
    url = _URL_TEMPLATE.fullmatch(text)
    is_plain_url = url and not re.search("[?;#]", url["rest"])
    return {
        braced or bare
        for braced, bare in OPEN_REFERENCE.findall(url["secret"] if url and is_plain_url else text)
    }
