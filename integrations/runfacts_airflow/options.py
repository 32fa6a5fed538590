"""The settings as Airflow gives them: `runfacts.toml`, beaten by the `[runfacts]` section, then keywords.

This is imported while Airflow is still importing itself, so it uses nothing of Airflow but its configuration.
"""

import json
import os
import re
from collections.abc import Mapping
from configparser import RawConfigParser

from airflow.configuration import AIRFLOW_HOME, conf

from runfacts.errors import SettingsError
from runfacts.settings import Settings, load_settings
from runfacts.urls import anchor

SECTION = "runfacts"

_VARIABLE_PREFIX = "AIRFLOW__RUNFACTS__"
_DEFAULTS = Settings()
_PATHS = ("store", "root", "roots", "code", "spool", "signing_key")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}  # as Airflow's own
_LOCAL_EXECUTORS = ("LocalExecutor", "SequentialExecutor", "DebugExecutor")


def settings_for(folder: str, keywords: Mapping[str, object] | None = None) -> Settings:
    """Return the settings of the DAGs in a folder. Raises SettingsError."""
    section = {name: _anchored(name, parse_option(name, text)) for name, text in section_texts().items()}
    return load_settings(section, keywords or {}, start=folder, home=AIRFLOW_HOME)


def is_set(switch: str, keywords: Mapping[str, object] | None = None) -> bool:
    """Read one switch without the other settings, which may be at fault."""
    if keywords and keywords.get(switch) is not None:
        return bool(keywords[switch])
    return _TRUTHS.get(section_texts().get(switch, "").lower(), False)


def section_texts() -> dict[str, str]:
    """Return the options that are given in airflow.cfg or the environment. An empty one is not given."""
    # Airflow's own look-up cannot list a section, and takes "Gate" for another option than "gate".
    in_file = RawConfigParser.options(conf, SECTION) if RawConfigParser.has_section(conf, SECTION) else ()
    texts = {name.lower(): RawConfigParser.get(conf, SECTION, name, raw=True) for name in in_file}
    for variable in (name for name in os.environ if name.startswith(_VARIABLE_PREFIX)):
        texts[variable.removeprefix(_VARIABLE_PREFIX).lower()] = os.environ[variable]
    return {name: os.path.expandvars(text.strip()) for name, text in texts.items() if text and text.strip()}


def parse_option(name: str, text: str) -> object:
    """Turn an option's text into the type of its setting. An unknown name is left for the core to refuse."""
    default = getattr(_DEFAULTS, name, None)
    try:
        if text[0] in "[{" and isinstance(default, tuple | dict | bool):
            return json.loads(text)
        if isinstance(default, bool):
            return _TRUTHS[text.partition("#")[0].strip().lower()]
        if isinstance(default, int | float):
            return json.loads(text)
        items = [item.strip() for item in re.split("[,\n]", text) if item.strip()]
        if isinstance(default, dict):
            return {key.strip(): value.strip() for key, value in (item.split("=", 1) for item in items)}
    except (ValueError, KeyError):
        raise SettingsError(f"[runfacts] {name} must be {_form_of(default)}") from None
    return items if isinstance(default, tuple) else text


def dags_folder() -> str:
    return os.path.abspath(os.path.expanduser(conf.get("core", "dags_folder") or ""))


def store_may_be_lost(settings: Settings) -> bool:
    """Tell whether the store is the default one, on a worker that other machines cannot see."""
    executors = (conf.get("core", "executor") or "").split(",")
    return settings.store_is_default and not all(one.strip().endswith(_LOCAL_EXECUTORS) for one in executors)


def _form_of(default: object) -> str:
    if isinstance(default, bool):
        return "True or False"
    if isinstance(default, dict):
        return "NAME=VALUE pairs separated by commas, or a JSON object"
    return "names separated by commas, or a JSON list" if isinstance(default, tuple) else "a number"


def _anchored(name: str, value: object) -> object:
    """Start relative paths at AIRFLOW_HOME: each component has a working directory of its own."""
    if name not in _PATHS:
        return value
    if isinstance(value, dict):
        return {key: _anchored(name, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_anchored(name, item) for item in value]
    return anchor(value, AIRFLOW_HOME) if isinstance(value, str) else value
