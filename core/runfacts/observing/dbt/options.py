"""What a dbt command is told, by its flags, its variables and `dbt_project.yml`."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from runfacts.observing.children.words import Invocation

# The commands that change tables, and those that run SQL of which the artifacts say nothing.
BUILDING = frozenset({"build", "run", "seed", "snapshot", "retry", "clone"})
OPAQUE = frozenset({"run-operation"})

_COMMANDS = (
    BUILDING
    | OPAQUE
    | {"test", "compile", "parse", "deps", "docs", "ls", "list", "debug", "clean", "source", "show"}
)
_FLAGS = (
    "project-dir",
    "profiles-dir",
    "target-path",
    "profile",
    "target",
    "vars",
    "event-time-start",
    "event-time-end",
)
_SELECTING = ("-s", "--select", "-m", "--model", "--models")
_ENV_VAR = re.compile(
    r"""\{\{\s*env_var\(\s*(['"])(\w+)\1\s*(?:,\s*(['"]?)(.*?)\3\s*)?\)\s*(?:\|\s*\w+\s*)*\}\}"""
)


class Options(NamedTuple):
    """Where one dbt command works. Its folders are absolute."""

    words: Sequence[str | None]
    folder: str  # its working directory, where DuckDB's relative paths start
    project_folder: str
    artifacts_folder: str
    profiles_folder: str
    project: Mapping[str, Any]  # dbt_project.yml
    flags: Mapping[str, str]  # those of `_FLAGS` that are given
    env: Mapping[str, str | None]


def command_of(words: Sequence[str | None]) -> str | None:
    """Find dbt's subcommand among its words."""
    values = {index + 1 for index, word in enumerate(words) if (word or "").removeprefix("--") in _FLAGS}
    return next((word for index, word in enumerate(words) if word in _COMMANDS and index not in values), None)


def options_of(invocation: Invocation) -> Options | None:
    """Work out a command's options as dbt does. None if its project cannot be found."""
    folder, env = invocation.folder, invocation.env
    flags = _flags(invocation)
    if folder is None:
        return None
    project_folder = os.path.normpath(os.path.join(folder, flags.get("project-dir", "")))
    while not os.path.isfile(file := os.path.join(project_folder, "dbt_project.yml")):
        if "project-dir" in flags or project_folder == (project_folder := os.path.dirname(project_folder)):
            return None
    project = read_yaml(file)
    artifacts = flags.get("target-path") or rendered(project.get("target-path"), env) or "target"
    candidates = (folder, project_folder, os.path.join(env.get("HOME") or os.path.expanduser("~"), ".dbt"))
    profiles = flags.get("profiles-dir") or next(
        (candidate for candidate in candidates if os.path.isfile(os.path.join(candidate, "profiles.yml"))), ""
    )
    return Options(
        invocation.words,
        folder,
        project_folder,
        os.path.join(project_folder, artifacts),
        os.path.join(folder, profiles),
        project,
        flags,
        env,
    )


def _flags(invocation: Invocation) -> dict[str, str]:
    flags = {
        flag: value
        for prefix in ("DBT_", "DBT_ENGINE_")
        for flag in _FLAGS
        if flag != "vars" and (value := invocation.env.get(prefix + flag.upper().replace("-", "_")))
    }
    for word, following in zip(invocation.words, [*invocation.words[1:], None], strict=True):
        flag, equals, value = ("--target" if word == "-t" else word or "").partition("=")
        if flag.startswith("--") and flag[2:] in _FLAGS:
            flags[flag[2:]] = value if equals else following or ""
    return flags


def selection_of(options: Options) -> list[str] | None:
    """Return the words that follow `--select`. None if the command may get others from elsewhere."""
    if command_of(options.words) == "retry" or any(
        options.env.get(f"DBT_{name}") for name in ("SELECT", "ENGINE_SELECT")
    ):
        return None
    selected, is_selecting = [], False
    for word in options.words:
        if word is None:
            return None
        flag, _, value = word.partition("=") if word.startswith("-") else ("", "", word)
        is_selecting = flag in _SELECTING if flag else is_selecting
        selected += value.split() if is_selecting else []
    return selected


def rendered(value: object, env: Mapping[str, str | None]) -> str | None:
    """Fill in a setting's `env_var()` calls. None if it is absent, or is any other template."""
    if not isinstance(value, str | int):
        return None
    text = _ENV_VAR.sub(lambda call: env.get(call[2], call[4]) or "{{", str(value))
    return None if "{{" in text or "{%" in text else text


def read_text(file: str) -> str:
    """Read a file of the project. One that is absent is empty: dbt says what is wrong."""
    try:
        with open(file, encoding="utf-8-sig", errors="replace") as stream:
            return stream.read()
    except OSError:
        return ""


def read_yaml(file: str) -> Mapping[str, Any]:
    """Read a YAML mapping. A file that is absent or broken gives an empty one."""
    return parse_yaml(read_text(file))


def parse_yaml(text: str) -> Mapping[str, Any]:
    """Parse a YAML mapping, or give an empty one."""
    import yaml

    try:
        parsed = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError):
        return {}
    return parsed if isinstance(parsed, dict) else {}
