"""The parameter policy: which of a step's arguments are recorded, withheld, or named as secrets.

Every entry point applies this one policy. An integration only says where each value came from.
"""

import datetime
import enum
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, Literal

from msgspec import UNSET, Struct, UnsetType

from runfacts.model.credentials import CUT, labelled_secret
from runfacts.model.manifest import Parameter, Scalar, SecretRef, SecretSource, exact
from runfacts.model.plain import is_plain, looks_random
from runfacts.model.text import holds_credential, is_unicode, without_credentials
from runfacts.secret_names import names_a_password, sounds_secret
from runfacts.settings import Settings

# Parameters that say which slice of time or data a run was for. Plans ignore them.
SCHEDULING_PREFIX = "runfacts."
PARTITION = "runfacts.partition"
INTERVAL_START = "runfacts.data_interval_start"
INTERVAL_END = "runfacts.data_interval_end"
LOGICAL_DATE = "runfacts.logical_date"

MAX_DEPTH = 32
MAX_LEAVES = 10_000

# Objects that are parameters as the text that they print, by module and class.
_PRINTED = (("decimal", "Decimal"), ("uuid", "UUID"), ("datetime", "timedelta"))

# Tells whether a string is written in the project's source.
IsWritten = Callable[[str], bool]

Origin = Literal[
    "literal",  # written in the project, or given for this run
    "secret",  # marked secret by the framework
    "connection",
    "environment",  # an environment variable, known by name
    "variable",  # a value in the orchestrator's own key-value store, known by name
    "unproven",  # a string that is not written in the source, so it may have been baked in at load
    "undeclared",  # given for this run under a name that the pipeline does not declare
    "resource",  # a literal setting of a resource
    "label",  # a partition, a date or an image, which faces only the known shapes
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
    arguments: Iterable[Argument],
    settings: Settings,
    secrets: Iterable[SecretRef] = (),
    is_written: IsWritten = lambda text: False,
) -> Disclosure:
    """Apply the policy. `secrets` are names that the step itself declares."""
    parameters: dict[str, Parameter] = {}
    sources = {_safe_name(secret.name, is_written): secret.source for secret in secrets}
    declared: dict[str, list[str]] = {}  # by first part, so that a name meets only those that could fit
    for secret in sources:
        declared.setdefault(secret.partition(".")[0], []).append(secret)
    unseen: set[str] = set()
    leaves = [leaf for given in arguments for leaf in _leaves(given, settings)]
    labelled = set(labelled_secret({leaf.name: leaf.value for leaf in leaves}))
    for argument in leaves:
        name = _safe_name(argument.name, is_written)
        label = _safe_name(argument.reference, is_written) if argument.reference else name
        allowed = _is_listed(argument.name, settings.allow)
        if _is_known_secret(argument, settings) or _is_declared(argument.name, declared):
            sources.setdefault(label, _source(argument))
            unseen.update([label] if argument.origin == "connection" else [])
        elif not allowed and (argument.name in labelled or _has_secret_name(argument, settings)):
            sources.setdefault(label, _source(argument))
            unseen.add(label)  # the name may mislead, as eos_token does
        elif _is_reference(argument) or (
            argument.origin == "unproven" and _is_text(argument) and not allowed
        ):
            unseen.add(label)
        elif allowed or argument.origin != "resource" or isinstance(argument.value, int | float):
            parameter = _parameter(name, argument, allowed, is_written)
            earlier = parameters.setdefault(name, parameter)
            if not same_value(earlier.value, parameter.value):
                parameters[name] = Parameter(name, withheld="ambiguous-name")
    return Disclosure(
        tuple(parameters[name] for name in sorted(parameters)),
        tuple(SecretRef(name, sources[name]) for name in sorted(sources)),
        tuple(sorted(unseen)),
    )


def joined(first: Disclosure, second: Disclosure) -> Disclosure:
    """Combine two disclosures. Of two parameters or secrets with one name, the second stands."""
    parameters = {parameter.name: parameter for parameter in (*first.parameters, *second.parameters)}
    secrets = {secret.name: secret for secret in (*first.secret_refs, *second.secret_refs)}
    return Disclosure(
        tuple(parameters[name] for name in sorted(parameters)),
        tuple(secrets[name] for name in sorted(secrets)),
        tuple(sorted({*first.unseen, *second.unseen})),
    )


def flatten(name: str, value: object) -> list[tuple[str, object]]:
    """Turn nested mappings and lists into dotted names. One that is too large or too deep stays whole."""
    leaves: list[tuple[str, object]] = []
    pending = [(name, value, 0)]
    while pending:
        path, item, depth = pending.pop()
        if isinstance(item, set | frozenset):
            item = sorted(item, key=lambda member: repr(_scalar(member)))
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
    return isinstance(value, str | bytes | PurePath) or _is_instance(value, "uuid", "UUID")


def _is_known_secret(argument: Argument, settings: Settings) -> bool:
    names = filter(None, (argument.name, argument.reference))
    return argument.origin in ("secret", "connection") or any(
        f".{listed}." in f".{name}." for name in names for listed in settings.secret
    )


def _has_secret_name(argument: Argument, settings: Settings) -> bool:
    if argument.reference in settings.allow:
        return False
    if type(argument.value) is int:
        return names_a_password(argument.name)
    names = filter(None, (argument.name, argument.reference))
    return (_is_reference(argument) or _is_text(argument)) and any(map(sounds_secret, names))


def _safe_name(name: str, is_written: IsWritten) -> str:
    """A mapping's keys become names, and a key can be a token too."""
    parts = without_credentials(name).split(".")
    return ".".join(CUT if looks_random(part) and not is_written(part) else part for part in parts) or "_"


def _source(argument: Argument) -> SecretSource:
    return "env" if argument.origin == "environment" else "other"


def _parameter(name: str, argument: Argument, allowed: bool, is_written: IsWritten) -> Parameter:
    if argument.origin == "undeclared" and not allowed:
        return Parameter(name, withheld="undeclared")
    value = _scalar(argument.value)
    if value is UNSET:
        return Parameter(name, withheld="not-a-scalar")
    if isinstance(value, str) and not is_unicode(value):
        return Parameter(name, withheld="not-unicode")
    if isinstance(value, str) and not allowed:
        if holds_credential(value):
            return Parameter(name, withheld="may-hold-credential")
        is_free_text = argument.origin != "label" and isinstance(argument.value, str | PurePath)
        if is_free_text and not (is_plain(value) or is_written(value)):
            return Parameter(name, withheld="not-plain")
    return Parameter(name, value)


def _scalar(value: Any) -> Scalar | UnsetType:
    if isinstance(value, enum.Enum):
        value = value.value
    if _is_instance(value, "numpy", "generic"):
        value = str(value) if value.dtype.kind in "mM" else value.item()
    # A subclass of str may be a framework's wrapper around a secret, so only str itself is taken.
    if value is None or type(value) is str or type(value) is bool:
        return value
    if isinstance(value, numbers.Integral):
        return exact(int(value)) if int(value).bit_length() < 14_000 else UNSET  # Python prints no longer one
    if isinstance(value, float):
        return exact(float(value))
    if isinstance(value, PurePath) or any(_is_instance(value, *kind) for kind in _PRINTED):
        return str(value)
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else UNSET


def _is_instance(value: object, module: str, name: str) -> bool:
    """Test for a class without importing its module."""
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
