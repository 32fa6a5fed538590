"""Looking into the values that a step's code is given, without running any of their code."""

import dataclasses
import datetime
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from runfacts.model.policy import MAX_LEAVES
from runfacts.pycode.modules import globals_of

ATOMS = (str, bytes, int, float, bool, complex, type(None))
_CONTAINERS = (list, tuple, set, frozenset)


def is_location(value: object) -> bool:
    """Where data lies is never a difference: the digest of what the step reads there is what counts."""
    return issubclass(type(value), PurePath) or (type(value) is str and value.startswith("/"))


def is_code(value: object) -> bool:
    is_cached = type(value).__name__ == "_lru_cache_wrapper"
    return is_cached or issubclass(type(value), FunctionType | BuiltinFunctionType | ModuleType | type)


def is_inert(value: object) -> bool:
    """Tell whether a value cannot be what differs. If None became something else, that would be seen."""
    return value is None or is_location(value) or issubclass(type(value), logging.Logger)


def leaves_of(value: object, is_open: Callable[[Any], bool] = lambda kind: False) -> Iterator[object]:
    """Yield what a value holds, keys too. An object is looked into if `is_open` says so of its class."""
    pending: list[Any] = [value]
    met = set()
    for item in pending:
        kind = type(item)
        if kind in ATOMS or is_code(item):
            yield item
        elif id(item) in met:
            continue
        elif issubclass(kind, dict) and len(pending) + dict.__len__(item) < MAX_LEAVES:
            pending += (part for pair in dict.items(item) for part in pair)
        elif kind in _CONTAINERS and len(pending) + len(item) < MAX_LEAVES:
            pending += sorted(item, key=_order) if kind in (set, frozenset) else item
        elif kind is partial:
            pending += (item.func, *item.args, *item.keywords.values())
        elif kind is MethodType:
            pending += (item.__func__, item.__self__)
        elif is_open(kind) and kind.__dictoffset__:
            pending += (kind, *globals_of(item).values())
        else:
            yield item
        met.add(id(item))


def is_record(kind: type) -> bool:
    """Tell whether a class only holds values, as the result of parsing a command line does."""
    return dataclasses.is_dataclass(kind) or kind.__name__ in ("Namespace", "SimpleNamespace")


def fact_of(leaf: object) -> object:
    """Return a leaf in a form that can be compared without running its code."""
    is_plain = type(leaf) in ATOMS or type(leaf) in (datetime.date, datetime.datetime, datetime.timedelta)
    return (type(leaf), leaf) if is_plain else (type(leaf), id(leaf))


def _order(item: object) -> str:
    return repr(item) if type(item) in ATOMS else ""
