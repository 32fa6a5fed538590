"""A step's effective config, with references left as names.

Dagster's resolved config holds the values of environment variables, so it is never read. The run config as it
was given is laid over the schema's defaults instead.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import dagster as dg

from runfacts.adapter.code import as_written
from runfacts.adapter.steps import MAX_DEPTH, Argument
from runfacts_dagster import internals
from runfacts_dagster.internals import ConfigType, ConfigTypeKind, NodeHandle

# Given the strings in question, returns the string constants of the project's source.
Written = Callable[[Iterable[str]], frozenset[str]]

MAPPED = "config mapping"


class Value(NamedTuple):
    """A piece of config and its place in the schema."""

    type: ConfigType | None = None
    value: Any = None
    defaults: tuple[object, ...] = ()  # what the definitions put here, perhaps from the environment
    declared: ConfigType | None = None  # a job's default config rebuilds the schema, and drops `is_secret`
    secret: bool = False

    def child(self, name: str) -> "Value":
        field, declared = (getattr(kind, "fields", {}).get(name) for kind in (self.type, self.declared))
        if field is None:
            return Value()
        own = [spec.default_value for spec in (field, declared) if spec is not None and spec.default_provided]
        # A default from inside a list or a map has no one place, so it is handed down whole.
        inherited = [outer.get(name) if isinstance(outer, Mapping) else outer for outer in self.defaults]
        if isinstance(self.value, Mapping) and name in self.value:
            value = self.value[name]
        elif field.default_provided:
            value = field.default_value
        else:
            return Value()
        secret = any(getattr(spec, "is_secret", False) for spec in (field, declared))
        return Value(field.config_type, value, (*inherited, *own), declared and declared.config_type, secret)


class JobConfig:
    """The config of one run, or of a run that is only planned."""

    def __init__(self, job: dg.JobDefinition, run_config: Mapping[str, Any] | None) -> None:
        self._job = job
        schema = job.run_config_schema
        self._is_mapped = internals.maps_config(job)
        declared = None if self._is_mapped else schema.run_config_schema_type
        outer = job.config_mapping.config_schema if job.config_mapping else None
        defaults = (outer.default_value,) if outer and outer.default_provided else ()
        self._root = Value(schema.config_type, run_config or {}, defaults, declared)

    def of_op(self, handle: NodeHandle, written: Written) -> tuple[list[Argument], list[str]]:
        """Return an op's arguments, and the names of what else sets its config."""
        if self._is_mapped:
            return list(arguments("", self._root, written)), [MAPPED]
        found = list(arguments("inputs", self._root.child("inputs"), written))
        unseen = [f"inputs.{name}" for name in self._job.input_values]
        place, definition = self._root.child("ops"), self._job.graph
        for depth, name in enumerate(handle.path):
            if definition.has_config_mapping:
                return [*found, *arguments("", place.child("config"), written)], [*unseen, MAPPED]
            place = (place.child("ops") if depth else place).child(name)
            for part in ("inputs", "outputs"):
                found += arguments(part, place.child(part), written)
            definition = definition.node_named(name).definition  # type: ignore[assignment]
        config, is_mapped = _through_configured(definition, place.child("config"))
        return [*found, *arguments("", config, written)], [*unseen, *([MAPPED] if is_mapped else [])]

    def of_resource(self, key: str) -> list[Argument]:
        """Return a resource's settings and those of the resources nested in it, named `key.field`."""
        definition = self._job.resource_defs.get(key)
        given = Value() if self._is_mapped else self._root.child("resources").child(key).child("config")
        return list(_resource_arguments(key, definition, given, 0)) if definition else []


def arguments(name: str, place: Value, written: Written, depth: int = 0) -> Iterator[Argument]:
    """Yield the leaves of a piece of config."""
    kind: Any = place.type
    value, label = place.value, name or "config"
    if kind is None or (value is None and not name):
        return
    if (reference := _reference(place)) is not None:
        yield Argument(label, None, "secret" if place.secret else "environment", reference)
    elif place.secret:
        yield Argument(label, None, "secret")
    elif kind.kind == ConfigTypeKind.ENUM:
        yield Argument(label, value)
    elif kind.kind == ConfigTypeKind.NONEABLE and value is not None:
        yield from arguments(name, _inner(place, value), written, depth)
    elif depth < MAX_DEPTH and (parts := _parts(place, written)) is not None:
        for key, part in parts:
            yield from arguments(f"{name}.{key}" if name else str(key), part, written, depth + 1)
    else:
        for leaf in as_written(label, value, _proven(value, place.defaults, written)):
            reference = internals.environment_name(leaf.value)
            yield leaf if reference is None else Argument(leaf.name, None, "environment", reference)


def default_argument(name: str, value: object, written: Written) -> Iterator[Argument]:
    """Yield the leaves of a default that no schema describes."""
    return as_written(name, value, _proven(value, (value,), written))


def _parts(place: Value, written: Written) -> list[tuple[object, Value]] | None:
    """Split a shape, list or map. None means that the value has to be taken whole."""
    kind: Any = place.type
    value = place.value
    if kind.kind == ConfigTypeKind.ARRAY and isinstance(value, list | tuple) and value:
        return [(index, _inner(place, item)) for index, item in enumerate(value)]
    if not isinstance(value, Mapping):
        return None
    if kind.kind == ConfigTypeKind.SELECTOR:
        return [(key, _chosen(place, key)) for key in value or kind.fields]
    fields = getattr(kind, "fields", {})
    if not ConfigTypeKind.is_shape(kind.kind) and not (kind.kind == ConfigTypeKind.MAP and value):
        return None
    extra = [key for key in value if key not in fields]
    if not _strings(extra) <= _proven(extra, place.defaults, written):
        return None  # a key becomes a parameter's name
    if kind.kind == ConfigTypeKind.MAP:
        return [(key, _inner(place, item)) for key, item in value.items()]
    anything = dg.Field(dg.Any).config_type
    return [
        *((key, place.child(key)) for key in fields),
        *((key, Value(anything, value[key], place.defaults)) for key in extra),
    ]


def _chosen(selector: Value, key: str) -> Value:
    """Which option was chosen is a fact, even if the option has no settings."""
    option = selector.child(key)
    if option.value or (option.type and not hasattr(option.type, "fields")):
        return option
    if option.type and any(field.default_provided for field in option.type.fields.values()):  # type: ignore[attr-defined]
        return option._replace(value={})
    return Value(dg.Field(dg.Any).config_type, {})


def _inner(place: Value, value: object) -> Value:
    inner, declared = (getattr(kind, "inner_type", None) for kind in (place.type, place.declared))
    return Value(inner, value, place.defaults if value is place.value else (place.defaults,), declared)


def _reference(place: Value) -> str | None:
    value = place.value
    is_source = place.type is not None and place.type.kind == ConfigTypeKind.SCALAR_UNION
    if is_source and isinstance(value, Mapping) and set(value) == {"env"}:
        return internals.environment_name(value["env"]) or str(value["env"])
    return internals.environment_name(value)


def _proven(value: object, defaults: object, written: Written) -> frozenset[str]:
    """A string given for this run is a literal, unless it is a default: the launchpad copies those in."""
    strings = _strings(value)
    baked = strings & _strings(defaults) if strings else strings
    return (strings - baked) | (written(baked) if baked else frozenset())


def _strings(value: object, depth: int = 0) -> frozenset[str]:
    if isinstance(value, str):
        return frozenset([value])
    if depth > 2 * MAX_DEPTH or not isinstance(value, Mapping | list | tuple):
        return frozenset()
    items = (*value, *value.values()) if isinstance(value, Mapping) else value
    return frozenset().union(*(_strings(item, depth + 1) for item in items))


def _through_configured(definition: Any, outer: Value) -> tuple[Value, bool]:
    """Return the config that `configured` fixed. If a function makes it, return that function's config."""
    while (found := internals.configured_with(definition.config_schema)) is not None:
        definition, fixed = found
        if callable(fixed):
            return outer, True
        outer = Value(definition.config_schema.config_type, fixed, (fixed,))
    return outer, False


def _resource_arguments(name: str, definition: Any, given: Value, depth: int) -> Iterator[Argument]:
    schema = definition.config_schema
    if given.type is None:
        given = Value(schema.config_type, schema.default_value if schema.default_provided else {})
    config, _ = _through_configured(definition, given)
    # No string of a resource is recorded unless `allow` names it, so none needs proof.
    for argument in arguments(name, config, frozenset):
        is_literal = argument.origin in ("literal", "unproven")
        yield Argument(argument.name, argument.value, "resource") if is_literal else argument
    if depth < MAX_DEPTH:
        for field, nested in getattr(definition, "nested_resources", {}).items():
            inner = internals.wrap_resource_for_execution(nested)
            yield from _resource_arguments(f"{name}.{field}", inner, Value(), depth + 1)
