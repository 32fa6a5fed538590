"""The streams and fields that an extractor will emit: a Singer catalog after Meltano's rules."""

import math
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from .project import Json
from .values import flatten, split_name

_Path = tuple[str, ...]  # a Singer breadcrumb: ("properties", "address", "properties", "city")
_WORD = re.compile(r"\w*")  # Meltano takes only fields with such names for fields
_WILDCARD = re.compile(r"[*?\[]")


class _Metadata(msgspec.Struct):
    breadcrumb: list[str]
    metadata: Json = {}


class CatalogStream(msgspec.Struct):
    tap_stream_id: str
    schema: Json = {}
    metadata: list[_Metadata] | None = None
    key_properties: list[str] | None = None
    replication_key: str | None = None
    selected: bool | None = None


class SingerCatalog(msgspec.Struct):
    streams: list[CatalogStream]


class Rules(msgspec.Struct, frozen=True):
    """An extractor's extras of the same names."""

    select: list[str] = []
    select_filter: list[str] = []
    metadata: Json = {}
    schema: dict[str, dict[str, Json]] = {}


class Selected(msgspec.Struct, frozen=True):
    name: str
    key_properties: list[str]
    replication_key: str | None
    schema: Json


class _Assignment(msgspec.Struct, frozen=True):
    """Set one metadata key wherever two patterns match."""

    stream: str
    path: str
    key: str
    value: Any


def select_streams(catalog: SingerCatalog, rules: Rules | None, *, as_it_stands: bool) -> list[Selected]:
    """Apply the rules. With None, the extractor takes no catalog, and so emits all that it has."""
    applies = rules is not None and not as_it_stands
    assignments = _assignments(rules) if rules and applies else []
    chosen = []
    for stream in catalog.streams:
        name, schema = stream.tap_stream_id, stream.schema or {"type": "object"}
        own = [rule for rule in assignments if fnmatchcase(name, rule.stream)]
        metadata = {tuple(item.breadcrumb): dict(item.metadata) for item in stream.metadata or ()}
        root = metadata.setdefault(
            (), {"inclusion": "automatic"} if applies else {"selected": stream.selected}
        )
        _assign({(): root}, own)
        if rules and not _passes_filter(name, rules.select_filter):
            root["selected"] = False
        if rules and not _is_selected(root):
            continue
        if rules and applies:
            schema = _with_overrides(schema, name, rules.schema)
            _add_missing_metadata(schema, (), metadata)
            _assign(metadata, own)
        keys = root.get("table-key-properties") or root.get("view-key-properties") or stream.key_properties
        replication_key = root.get("replication-key") or stream.replication_key
        chosen.append(
            Selected(
                name,
                [str(key) for key in keys] if isinstance(keys, list) else [],
                replication_key if isinstance(replication_key, str) else None,
                as_doubles(_pruned(schema, (), metadata) if rules else schema),
            )
        )
    return chosen


def _path(fields: Iterable[str]) -> str:
    return ".".join(f"properties.{field}" for field in fields)


def _assignments(rules: Rules) -> list[_Assignment]:
    """List what to set, in order: nothing is selected, then inclusions, exclusions and `metadata`."""
    assignments = []
    for pattern in ("!*", *sorted(rules.select, key=lambda pattern: pattern.startswith("!"))):
        selected = not pattern.startswith("!")
        stream, *rest = split_name(pattern.removeprefix("!"), 1)
        fields = ("".join(rest) or "*").split(".")
        # A selected field brings its stream and its parents. An excluded one takes only `*` with it.
        depths = range(len(fields) + 1) if selected or fields == ["*"] else [len(fields)]
        assignments += [_Assignment(stream, _path(fields[:depth]), "selected", selected) for depth in depths]
    for name, value in flatten(rules.metadata).items():
        stream, *fields = name.split(".")
        if fields:
            assignments.append(_Assignment(stream, _path(fields[:-1]), fields[-1], value))
    return assignments


def _assign(metadata: dict[_Path, Json], assignments: list[_Assignment]) -> None:
    for path, entry in metadata.items():
        dotted = ".".join(path)
        for rule in assignments:
            refused = (rule.key, rule.value, entry.get("inclusion")) == ("selected", True, "unsupported")
            if fnmatchcase(dotted, rule.path) and not refused:
                entry[rule.key] = rule.value


def _passes_filter(stream: str, patterns: list[str]) -> bool:
    matches = {
        pattern: fnmatchcase(stream, split_name(pattern.removeprefix("!"), 1)[0]) for pattern in patterns
    }
    included = [match for pattern, match in matches.items() if not pattern.startswith("!")]
    excluded = [match for pattern, match in matches.items() if pattern.startswith("!")]
    return (not included or any(included)) and not any(excluded)


def _is_selected(entry: Json) -> bool:
    if entry.get("inclusion") in ("automatic", "unsupported"):
        return bool(entry["inclusion"] == "automatic")
    selected = entry.get("selected")
    return selected is True or (selected is None and bool(entry.get("selected-by-default")))


def _fields(schema: Any) -> Json:
    fields = schema.get("properties") if isinstance(schema, dict) else None
    return fields if isinstance(fields, dict) else {}


def _with_overrides(schema: Json, stream: str, overrides: dict[str, dict[str, Json]]) -> Json:
    own = [item for name, fields in overrides.items() if fnmatchcase(stream, name) for item in fields.items()]
    if not own:
        return schema

    def replaced(parent: Any, path: _Path) -> Any:
        fields = {}
        for name, field in _fields(parent).items():
            here = (*path, name)
            matching = [new for pattern, new in own if fnmatchcase(_path(here), _path([pattern]))]
            fields[name] = matching[-1] if matching and _WORD.fullmatch(name) else replaced(field, here)
        return parent | {"properties": fields} if fields else parent

    added: Json = {name: {} for name, _ in own if not _WILDCARD.search(name)}
    result: Json = replaced(schema | {"properties": added | _fields(schema)}, ())
    return result


def _add_missing_metadata(schema: Any, path: _Path, metadata: dict[_Path, Json]) -> None:
    for name, field in _fields(schema).items():
        if _WORD.fullmatch(name):
            here = (*path, "properties", name)
            metadata.setdefault(here, {"inclusion": "available" if path else "automatic"})
            _add_missing_metadata(field, here, metadata)


def _pruned(schema: Any, path: _Path, metadata: dict[_Path, Json]) -> Any:
    fields = _fields(schema)
    if not fields:
        return schema
    kept = {}
    for name, field in fields.items():
        here = (*path, "properties", name)
        if here not in metadata or _is_selected(metadata[here]):
            kept[name] = _pruned(field, here, metadata)
    pruned = schema | {"properties": kept}
    if isinstance(schema.get("required"), list):
        dropped = [name for name in fields if name not in kept]
        pruned["required"] = [name for name in schema["required"] if name not in dropped]
    return pruned


def as_doubles(value: Any) -> Any:
    """Round the bounds of 64-bit columns to what a plan's canonical form can carry, keeping them numbers."""
    if isinstance(value, dict):
        return {key: as_doubles(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_doubles(item) for item in value]
    if isinstance(value, int | float) and not abs(value) < 2**53:
        return float(value) if abs(value) < 1e308 else math.copysign(1e308, 1 if value > 0 else -1)
    return value
