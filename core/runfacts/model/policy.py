"""The parameter policy: which of a step's arguments are recorded, withheld, or named as secrets.

Every entry point applies this one policy. An integration only says where each value came from.
"""

import datetime
import enum
import numbers
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from runfacts.model.manifest import Parameter, Scalar, SecretRef, SecretSource, exact
from runfacts.model.text import holds_credential, is_unicode, without_credentials
from runfacts.settings import Settings

# Parameters that say which slice of time or data a run was for. Plans ignore them.
SCHEDULING_PREFIX = "runfacts."
PARTITION = "runfacts.partition"
INTERVAL_START = "runfacts.data_interval_start"
INTERVAL_END = "runfacts.data_interval_end"
LOGICAL_DATE = "runfacts.logical_date"

MAX_DEPTH = 32
MAX_LEAVES = 10_000

_SECRET_WORDS = frozenset(
    {"password", "passwd", "passphrase", "pwd", "secret", "secrets", "token", "credential", "credentials"}
    | {"auth", "authorization", "dsn", "webhook", "apikey"}
)
_BEFORE_KEY = frozenset(("api", "access", "private", "signing"))
# A run of capitals ends before its last letter in DBPassword, and after it in DBpassword.
_WORDS = (re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"), re.compile(r"[A-Z]{2,}|[A-Z]?[a-z]+"))

Origin = Literal[
    "literal",  # written in the project, or given for this run
    "secret",  # marked secret by the framework
    "connection",
    "environment",  # an environment variable, known by name
    "variable",  # a value in the orchestrator's own key-value store, known by name
    "unproven",  # a string that is not written in the source, so it may have been baked in at load
    "undeclared",  # given for this run under a name that the pipeline does not declare
    "resource",  # a literal setting of a resource
]


class Argument(Struct, frozen=True):
    """A value that a step was given. For a reference, `value` stays None and `reference` is its name."""

    name: str
    value: object = None
    origin: Origin = "literal"
    reference: str | None = None


class Disclosure(Struct, frozen=True):
    """What the policy lets a manifest say of a step's arguments."""

    parameters: tuple[Parameter, ...] = ()
    secret_refs: tuple[SecretRef, ...] = ()
    unseen: tuple[str, ...] = ()


def disclose(
    arguments: Iterable[Argument], settings: Settings, secrets: Iterable[SecretRef] = ()
) -> Disclosure:
    """Apply the policy. `secrets` are names that the step itself declares."""
    parameters: dict[str, Parameter] = {}
    sources = {without_credentials(secret.name): secret.source for secret in secrets}
    declared: dict[str, list[str]] = {}  # by first part, so that a name meets only those that could fit
    for secret in sources:
        declared.setdefault(secret.partition(".")[0], []).append(secret)
    unseen: set[str] = set()
    for argument in (leaf for given in arguments for leaf in _leaves(given, settings)):
        name = without_credentials(argument.name) or "_"
        label = without_credentials(argument.reference or name)
        allowed = _is_listed(argument.name, settings.allow)
        if _is_secret(argument, settings, allowed) or _is_declared(argument.name, declared):
            sources.setdefault(label, _source(argument))
            if argument.origin == "connection":
                unseen.add(label)
        elif _is_reference(argument) or (
            argument.origin == "unproven" and _is_text(argument) and not allowed
        ):
            unseen.add(label)
        elif allowed or argument.origin != "resource":
            parameter = _parameter(name, argument, allowed)
            earlier = parameters.setdefault(name, parameter)
            if not same_value(earlier.value, parameter.value):
                parameters[name] = Parameter(name, withheld="ambiguous-name")
    return Disclosure(
        tuple(parameters[name] for name in sorted(parameters)),
        tuple(SecretRef(name, sources[name]) for name in sorted(sources)),
        tuple(sorted(unseen)),
    )


def flatten(name: str, value: object) -> list[tuple[str, object]]:
    """Turn nested mappings and lists into dotted names. One that is too large or too deep stays whole."""
    leaves: list[tuple[str, object]] = []
    pending = [(name, value, 0)]
    while pending:
        path, item, depth = pending.pop()
        if not isinstance(item, Mapping | list | tuple):
            leaves.append((path, item))
        elif depth >= MAX_DEPTH or len(leaves) + len(pending) + len(item) > MAX_LEAVES:
            return [(name, value)]
        elif not item:
            leaves.append((path, _Empty.MAPPING if isinstance(item, Mapping) else _Empty.LIST))
        elif isinstance(item, Mapping) and not all(isinstance(key, str | int) for key in item):
            leaves.append((path, item))
        else:
            children = item.items() if isinstance(item, Mapping) else enumerate(item)
            pending.extend((f"{path}.{key}", child, depth + 1) for key, child in children)
    return leaves[::-1]


class _Empty(enum.Enum):
    """An empty list is a fact too: it must differ from an absent one."""

    LIST = "[]"
    MAPPING = "{}"


def sounds_secret(name: str) -> bool:
    """Apply the word test. Words split at punctuation, digits and changes of case."""
    for pattern in _WORDS:
        words = [word.lower() for word in pattern.findall(name)]
        for word, following in zip_longest(words, words[1:], fillvalue=""):
            is_key = word in _BEFORE_KEY and following in ("key", "keys")
            if is_key or {word, word + following} & _SECRET_WORDS or word.endswith("password"):  # PGPASSWORD
                return True
    return False


def same_value(first: Scalar | UnsetType, second: Scalar | UnsetType) -> bool:
    """Compare on type and value: 1 equals 1.0, and differs from true and from "1"."""
    return isinstance(first, bool) == isinstance(second, bool) and _comparable(first) == _comparable(second)


def _comparable(value: Scalar | UnsetType) -> object:
    text = getattr(value, "number", "nan")
    if text == "nan":
        return value
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _leaves(argument: Argument, settings: Settings) -> Iterator[Argument]:
    if argument.origin in ("secret", "connection") or _is_listed(argument.name, settings.secret):
        yield argument  # not even its keys are looked at
        return
    for name, value in flatten(argument.name, argument.value):
        yield Argument(name, value, argument.origin, argument.reference)


def _is_listed(name: str, names: Iterable[str]) -> bool:
    """A listed name covers what is nested under it."""
    return any(name == listed or name.startswith(listed + ".") for listed in names)


def _is_declared(name: str, declared: Mapping[str, list[str]]) -> bool:
    return any(f".{secret}." in f".{name}." for part in name.split(".") for secret in declared.get(part, ()))


def _is_reference(argument: Argument) -> bool:
    return argument.origin in ("environment", "variable")


def _is_text(argument: Argument) -> bool:
    value = argument.value
    if isinstance(value, enum.Enum):
        return not isinstance(value, _Empty) and isinstance(value.value, str)
    return isinstance(value, str | bytes)


def _is_secret(argument: Argument, settings: Settings, allowed: bool) -> bool:
    names = [argument.name, *filter(None, [argument.reference])]
    if argument.origin in ("secret", "connection"):
        return True
    if any(f".{listed}." in f".{name}." for listed in settings.secret for name in names):
        return True
    if allowed or (argument.reference is not None and argument.reference in settings.allow):
        return False
    if type(argument.value) is int and argument.name.lower().endswith(("password", "passwd", "pwd")):
        return True  # YAML reads an unquoted password of digits as a number
    return (_is_reference(argument) or _is_text(argument)) and any(map(sounds_secret, names))


def _source(argument: Argument) -> SecretSource:
    return "env" if argument.origin == "environment" else "other"


def _parameter(name: str, argument: Argument, allowed: bool) -> Parameter:
    if argument.origin == "undeclared" and not allowed:
        return Parameter(name, withheld="undeclared")
    value = _scalar(argument.value)
    if value is UNSET:
        return Parameter(name, withheld="not-a-scalar")
    if isinstance(value, str) and not is_unicode(value):
        return Parameter(name, withheld="not-unicode")
    if isinstance(value, str) and not allowed and holds_credential(value):
        return Parameter(name, withheld="may-hold-credential")
    return Parameter(name, value)


def _scalar(value: object) -> Scalar | UnsetType:
    if isinstance(value, enum.Enum):
        value = value.value
    # A subclass of str may be a framework's wrapper around a secret, so only str itself is taken.
    if value is None or type(value) is str or type(value) is bool:
        return value
    if isinstance(value, numbers.Integral):
        return exact(int(value)) if int(value).bit_length() < 14_000 else UNSET  # Python prints no longer one
    if isinstance(value, float):
        return exact(float(value))
    return value.isoformat() if isinstance(value, datetime.date) else UNSET
