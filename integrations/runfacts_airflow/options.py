"""The settings as Airflow gives them: `runfacts.toml`, beaten by the `[runfacts]` section, then keywords.

Airflow imports this while it is importing itself, so Airflow's configuration is imported only on use.
"""

import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping
from configparser import RawConfigParser
from importlib import import_module
from typing import Any

from runfacts.adapter.settings import (
    Settings,
    SettingsError,
    anchor,
    is_inside,
    load_settings,
    outside_container,
    outside_folder,
)

SECTION = "runfacts"

_VARIABLE_PREFIX = "AIRFLOW__RUNFACTS__"
_DEFAULTS = Settings()
_PATHS = ("store", "root", "roots", "code", "spool", "signing_key")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}  # as Airflow's own
_LOCAL_EXECUTORS = ("LocalExecutor", "SequentialExecutor", "DebugExecutor")
_CONTAINER_EXECUTORS = ("KubernetesExecutor", "AwsEcsExecutor", "AwsBatchExecutor", "AwsLambdaExecutor")

USUAL_LIBRARIES = (
    *(
        f"airflow.sdk{name}"
        for name in ("", ".bases.decorator", ".bases.operator", ".definitions.decorators")
    ),
    *(f"airflow.providers.standard{name}" for name in ("", ".decorators", ".operators")),
)


def _conf() -> Any:
    return import_module("airflow.configuration").conf


def home() -> str:
    return str(import_module("airflow.configuration").AIRFLOW_HOME)


def settings_for(folder: str, keywords: Mapping[str, object] | None = None) -> Settings:
    """Return the settings of the DAGs in a folder. Raises SettingsError."""
    section = {name: _anchored(name, parse_option(name, text)) for name, text in section_texts().items()}
    settings = load_settings(section, keywords or {}, start=folder, home=home())
    checkout = _checkout_of(folder) if settings.file else None
    return outside_folder(settings, checkout, home()) if checkout else settings


def on_this_worker(settings: Settings) -> Settings:
    """Return the settings of a task that is running, perhaps in a pod or container of its own."""
    executors = _executors()
    in_own_container = os.environ.get("AIRFLOW_IS_K8S_EXECUTOR_POD", "").lower() == "true" or all(
        executor.endswith(_CONTAINER_EXECUTORS) for executor in executors
    )
    return outside_container(settings, home(), "this task's container") if in_own_container else settings


def store_warning(settings: Settings, folder: str) -> str | None:
    """Say why a store that can be written may yet be lost, or be out of the other workers' sight."""
    if (checkout := _checkout_of(folder)) and is_inside(settings.store, checkout):
        return f"the store {settings.store} lies in a checkout that Airflow deletes; set [runfacts] store"
    if settings.store_is_default and not all(name.endswith(_LOCAL_EXECUTORS) for name in _executors()):
        return f"the store {settings.store} is on this worker only; set [runfacts] store"
    return None


def dag_folders() -> list[str]:
    """Return the DAG folder, and each DAG bundle's folder that this machine has."""
    folders = [dags_folder()]
    for bundle in _conf().getjson("dag_processor", "dag_bundle_config_list", fallback=None) or ():
        given, stored = bundle.get("kwargs") or {}, os.path.join(_bundle_storage(), bundle["name"])
        folders += [
            given.get("path", ""),
            os.path.join(stored, "tracking_repo", given.get("subdir") or ""),
            stored,
        ]
    return [
        folder for number, folder in enumerate(folders) if not number or (folder and os.path.isdir(folder))
    ]


def secrets_backend_files() -> tuple[str, ...]:
    """Return the files that a local secrets backend is told to read."""
    options = (("secrets", "backend_kwargs"), ("workers", "secrets_backend_kwargs"))
    texts = (_conf().get(*option, fallback=None) or "" for option in options)
    return tuple(path for text in texts for path in re.findall(r'_file_path"\s*:\s*"([^"]+)"', text))


def _executors() -> list[str]:
    return [name.strip() for name in (_conf().get("core", "executor") or "").split(",")]


def _bundle_storage() -> str:
    given = _conf().get("dag_processor", "dag_bundle_storage_path", fallback=None)
    return str(given or os.path.join(tempfile.gettempdir(), "airflow", "dag_bundles"))


def _checkout_of(folder: str) -> str | None:
    """Return the folder above this one that Airflow, or git-sync, replaces with each new version."""
    before, found, _ = os.path.realpath(folder).partition("/.worktrees/")
    return before + found if found else _bundle_storage() if is_inside(folder, _bundle_storage()) else None


def is_set(switch: str, keywords: Mapping[str, object] | None = None) -> bool:
    """Read one switch without the other settings, which may be at fault."""
    if keywords and keywords.get(switch) is not None:
        return bool(keywords[switch])
    return _TRUTHS.get(section_texts().get(switch, "").lower(), False)


def forks_tasks() -> bool:
    """Tell whether this is a worker, or a scheduler that runs tasks itself. Each task is a fork of it."""
    command = sys.argv[1:3]
    if command[:1] == ["scheduler"]:
        return any(executor.endswith("LocalExecutor") for executor in _executors())
    return command in (["celery", "worker"], ["edge", "worker"])


def section_texts() -> dict[str, str]:
    """Return the options that are given in airflow.cfg or the environment. An empty one is not given."""
    # Airflow's own look-up cannot list a section, and takes "Gate" for another option than "gate".
    conf = _conf()
    in_file = RawConfigParser.options(conf, SECTION) if RawConfigParser.has_section(conf, SECTION) else ()
    texts = {
        name.lower(): RawConfigParser.get(conf, SECTION, name, raw=True).replace("%%", "%")
        for name in in_file
    }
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
    return os.path.abspath(os.path.expanduser(_conf().get("core", "dags_folder") or ""))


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
    return anchor(value, home()) if isinstance(value, str) else value
