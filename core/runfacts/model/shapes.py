"""Explaining why JSON does not fit a model. msgspec stops at the first problem, and can quote a value."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec import inspect

from runfacts.model.documents import Problem

_MOST_PROBLEMS = 1000
_JSON_TYPES: dict[type, tuple[tuple[type, ...], str]] = {
    inspect.StructType: ((dict,), "an object"),
    inspect.DictType: ((dict,), "an object"),
    inspect.ListType: ((list,), "a list"),
    inspect.VarTupleType: ((list,), "a list"),
    inspect.TupleType: ((list,), "a list"),
    inspect.StrType: ((str,), "a string"),
    inspect.LiteralType: ((str,), "a string"),
    inspect.BoolType: ((bool,), "true or false"),
    inspect.IntType: ((int,), "a whole number"),
    inspect.FloatType: ((int, float), "a number"),
    inspect.NoneType: ((type(None),), "null"),
}


def shape_problems(value: Any, model: type) -> list[Problem]:
    return list(islice(_problems(value, inspect.type_info(model), ""), _MOST_PROBLEMS))


def _problems(value: Any, expected: inspect.Type, pointer: str) -> Iterator[Problem]:
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    if any(type(option) not in _JSON_TYPES for option in options):
        return
    shape = next((option for option in options if type(value) in _JSON_TYPES[type(option)][0]), None)
    if shape is None:
        yield Problem(pointer, "must be " + " or ".join(_JSON_TYPES[type(option)][1] for option in options))
    elif isinstance(shape, inspect.StructType):
        yield from _object_problems(value, shape, pointer)
    elif isinstance(shape, inspect.DictType):
        for key, item in value.items():
            yield from _problems(key, shape.key_type, f"{pointer}/{key}")
            yield from _problems(item, shape.value_type, f"{pointer}/{key}")
    elif isinstance(shape, inspect.ListType | inspect.VarTupleType):
        for index, item in enumerate(value):
            yield from _problems(item, shape.item_type, f"{pointer}/{index}")
    elif isinstance(shape, inspect.LiteralType) and value not in shape.values:
        yield Problem(pointer, f"must be one of: {', '.join(map(str, shape.values))}", is_unknown=True)
    elif complaint := _constraint(value, shape):
        yield Problem(pointer, complaint)


def _object_problems(value: dict[str, Any], shape: inspect.StructType, pointer: str) -> Iterator[Problem]:
    fields = {field.encode_name: field for field in shape.fields}
    for name, field in fields.items():
        if name in value:
            yield from _problems(value[name], field.type, f"{pointer}/{name}")
        elif field.required:
            yield Problem(f"{pointer}/{name}", "is required")
    if shape.forbid_unknown_fields:
        for name in sorted(value.keys() - fields.keys()):
            message = f"is not a known key (known here: {', '.join(fields)})"
            yield Problem(f"{pointer}/{name[:80]}", message, is_unknown=True)


def _constraint(value: Any, shape: inspect.Type) -> str | None:
    if isinstance(shape, inspect.StrType):
        if len(value) < (shape.min_length or 0):
            return "must not be empty"
        if shape.max_length is not None and len(value) > shape.max_length:
            return f"must be at most {shape.max_length} characters long"
        if shape.pattern is not None and not re.search(shape.pattern, value):
            return f"must match {shape.pattern}"
    if isinstance(shape, inspect.IntType) and not (shape.ge or 0) <= value <= (shape.le or value):
        return None if shape.ge is None else f"must lie between {shape.ge} and {shape.le}"
    if isinstance(shape, inspect.TupleType) and len(value) != len(shape.item_types):
        return f"must have {len(shape.item_types)} items"
    return None
