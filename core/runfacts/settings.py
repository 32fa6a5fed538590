"""The settings and limits, and how `runfacts.toml` and arguments combine into them."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from runfacts.errors import SettingsError, cause_of
from runfacts.secret_names import sounds_secret
from runfacts.urls import anchor, local_path

FILE_NAME = "runfacts.toml"
STORE_NAME = ".runfacts"
ROOT_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")
LARGEST_LIMIT = 2**53 - 1

_PATHS = ("store", "root", "spool", "signing_key")
_LISTS = ("skip", "code", "algorithm", "allow", "secret", "read", "ignore")
_MAPPINGS = ("roots", "locators", "env")

Bound = Annotated[int, Meta(ge=1, le=LARGEST_LIMIT)]
Algorithm = Literal["blake3", "sha256"]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Every bound on size and count. The bound itself is allowed. Each is a setting and a flag."""

    max_document_bytes: Bound = 2**30
    max_file_bytes: Bound = LARGEST_LIMIT
    max_tree_files: Bound = 2_000_000
    max_inputs: Bound = 100_000
    max_outputs: Bound = 100_000
    max_code_files: Bound = 100_000
    max_parameters: Bound = 100_000
    max_secret_refs: Bound = 10_000
    max_parent_runs: Bound = 100_000
    max_producers: Bound = 2_000
    max_findings: Bound = 10_000


class Settings(Limits, frozen=True, kw_only=True):
    """What the CLI, the Python API and the integrations are told. Local paths are absolute."""

    store: str = STORE_NAME
    root: str | None = None
    roots: dict[str, str] = {}
    environment: str | None = None
    skip: tuple[str, ...] = ()
    code: tuple[str, ...] = ()
    algorithm: Annotated[tuple[Algorithm, ...], Meta(min_length=1)] = ("blake3",)
    allow: tuple[str, ...] = ()
    secret: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    observe: bool | Literal["children"] = True
    ignore: tuple[str, ...] = ()
    max_observe_seconds: Annotated[float, Meta(gt=0)] = 30
    reuse_digests: bool = False
    strict: bool = False
    gate: bool = False
    max_hash_seconds: Annotated[float, Meta(gt=0)] = 600
    tables: bool | dict[str, Any] = False
    signing_key: str | None = None
    spool: str | None = None
    locators: dict[Any, Any] = {}
    env: dict[str, str] = {}
    checks: bool = False
    data_versions: bool = False
    enabled: bool = False
    xcom: bool = False

    # Not settings, but where they came from.
    file: str | None = None
    environments: tuple[str, ...] = ()
    store_is_default: bool = False
    root_is_implied: bool = False  # the default root is the file's folder, which no setting says
    remembered: tuple[str, ...] = ()  # the roots that come from earlier runs on this machine
    store_problem: str | None = None  # why no step may record into it

    @property
    def start(self) -> str | None:
        """The folder that a declared relative path starts at. None is the working directory."""
        return None if self.root_is_implied else self.root

    def skips(self, step: str) -> bool:
        """Tell whether the setting `skip` names this step."""
        from fnmatch import fnmatchcase

        return any(step == pattern or fnmatchcase(step, pattern) for pattern in self.skip)


_ORIGINS = {"file", "environments", "store_is_default", "store_problem", "root_is_implied", "remembered"}
NAMES = frozenset(Settings.__struct_fields__) - _ORIGINS


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def load_settings(
    *overrides: Mapping[str, object], start: str | None = None, home: str | None = None
) -> Settings:
    """Combine `runfacts.toml` with overrides, of which the last wins. A value of None is not given.

    The file is sought from `start` (the working directory) upward. Without one, the default store lies
    under `home` (the working directory).
    """
    file = _find_file(os.path.abspath(start or os.curdir))
    folder = os.path.dirname(file) if file else os.path.abspath(home or os.curdir)
    written = _read_file(file) if file else {}
    try:
        return _combine(written, overrides, file, folder)
    except SettingsError as error:
        said = [layer["strict"] for layer in (written, *overrides) if layer.get("strict") is not None]
        error._is_strict = said[-1:] == [True]
        raise


def _combine(
    written: dict[str, Any], overrides: Sequence[Mapping[str, object]], file: str | None, folder: str
) -> Settings:
    given = [_normalise(layer, os.getcwd(), "") for layer in overrides]
    environments = written.pop("environments", {})
    if not isinstance(environments, dict) or not all(isinstance(one, dict) for one in environments.values()):
        raise SettingsError(f"{file}: write each environment as a table, [environments.NAME]")

    layers = [_normalise(written, folder, f"{file}: ")]
    chosen = _merge([*layers, *given]).get("environment")
    if chosen is not None and environments:
        if chosen not in environments:
            raise SettingsError(f"{file} has no environment {chosen!r}, only: {', '.join(environments)}")
        layers.append(_normalise(environments[chosen], folder, f"{file}: [environments.{chosen}] "))
    values = _merge([*layers, *given])
    origin = {"file": file, "environments": tuple(environments), "store_is_default": "store" not in values}
    if file and "root" not in values:
        values |= {"root": folder, "root_is_implied": True}
    return msgspec.convert({"store": os.path.join(folder, STORE_NAME), **values, **origin}, Settings)


def check_keywords(keywords: Mapping[str, object]) -> None:
    """Refuse a misspelt setting in a call, as Python refuses any other unknown keyword."""
    if unknown := sorted(set(keywords) - NAMES - {"parameters"}):
        raise TypeError(f"there is no setting {unknown[0]!r}{_near_miss(unknown[0])}")


def with_default_root(settings: Settings) -> Settings:
    """Outside an orchestrator there is always a default root: the file's folder, or the working directory."""
    return msgspec.structs.replace(settings, root=settings.root or os.getcwd(), root_is_implied=False)


def _find_file(folder: str) -> str | None:
    while not os.path.isfile(candidate := os.path.join(folder, FILE_NAME)):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return candidate


def _read_file(file: str) -> dict[str, Any]:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    try:
        with open(file, encoding="utf-8-sig") as stream:
            written: dict[str, Any] = tomllib.loads(stream.read())
    except UnicodeDecodeError:
        raise SettingsError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{file} is not valid TOML: {error}") from None
    except (OSError, RecursionError, ValueError) as error:
        raise SettingsError(f"{file} cannot be read: {cause_of(error)}") from None
    return written


def _normalise(layer: Mapping[str, object], folder: str, where: str) -> dict[str, Any]:
    """Check one source of settings, and make its paths absolute."""
    values: dict[str, Any] = {name: _plain(value) for name, value in layer.items() if value is not None}
    policy = values.pop("parameters", {})
    if not isinstance(policy, dict) or not set(policy) <= {"allow", "secret", "read"}:
        raise SettingsError(f"{where}[parameters] takes only the lists allow, secret and read")
    if both := sorted(values.keys() & policy.keys()):
        raise SettingsError(f"{where}{both[0]} is set twice; keep the one under [parameters]")
    values |= policy
    if unknown := sorted(set(values) - NAMES):
        raise SettingsError(f"{where}there is no setting {unknown[0]!r}{_near_miss(unknown[0])}")
    values |= {name: [values[name]] for name in _LISTS if isinstance(values.get(name), str)}
    try:
        msgspec.convert(values, Settings)
    except msgspec.ValidationError as error:
        raise SettingsError(f"{where}a setting is not valid: {error}") from None
    if not all(ROOT_NAME.fullmatch(name) for name in values.get("roots", ())):
        raise SettingsError(f"{where}a root's name may hold only letters, digits, '_', '.' and '-'")
    if refused := next(filter(sounds_secret, values.get("read", ())), None):
        raise SettingsError(f"{where}read names {refused!r}, which sounds like a secret; take it out")

    values |= {name: _anchor(values[name], folder) for name in _PATHS if name in values}
    if "roots" in values:
        values["roots"] = {name: _anchor(base, folder) for name, base in values["roots"].items()}
    if "code" in values:
        values["code"] = [_anchor(path, folder) for path in values["code"]]
    return values


def _plain(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return value


def _near_miss(name: str) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name.lower(), sorted(NAMES | {"parameters", "environments"}), n=1)
    return f"; did you mean {close[0]!r}?" if close else ""


def _anchor(location: str, folder: str) -> str:
    if "\0" in local_path(location):
        raise SettingsError("a setting's path holds a NUL character")
    return anchor(location, folder)


def _merge(layers: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for layer in layers:
        for name, value in layer.items():
            if name in _MAPPINGS:
                merged[name] = {**merged.get(name, {}), **value}
            elif name == "secret":  # a later source must not turn an earlier one's secret into a parameter
                merged[name] = [*merged.get(name, ()), *value]
            else:
                merged[name] = value
    return merged
