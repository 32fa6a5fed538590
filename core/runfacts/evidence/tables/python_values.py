"""Finds the Arrow type of a pandas column of Python objects, or says why it has none.

Arrow converts many objects by losing something: a datetime's time among dates, a time's zone, nanoseconds.
Two different frames would then share a digest, so only what converts whole gets through, at any depth.
"""

import datetime as dt
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa

from runfacts.evidence.problems import TableError
from runfacts.evidence.tables.buffers import Vector

MAX_KEYS = 1000  # each becomes a field of every row, so dicts keyed by an id would take rows² of memory

# The first that fits counts: a bool is an int, and so is numpy's timedelta; a datetime is a date.
_FAMILIES: dict[str, Any] = {
    "boolean": (bool, np.bool_),
    "numpy duration": np.timedelta64,
    "numpy timestamp": np.datetime64,
    "number": (int, float, np.integer, np.floating),
    "decimal": Decimal,
    "text": str,
    "binary": (bytes, bytearray, memoryview),
    "uuid": UUID,
    "timestamp": dt.datetime,
    "date": dt.date,
    "time": dt.time,
    "duration": dt.timedelta,
    "list": (list, tuple, np.ndarray),
    "dict": dict,
}


def type_of(objects: Vector) -> pa.DataType:
    """Work from all the values, or the digest would depend on the order of rows."""
    values = objects[~pd.isna(objects)]
    has_nanoseconds = _inspect(values)
    kind = pa.infer_type(values, from_pandas=True) if len(values) else pa.null()
    if not has_nanoseconds:
        return kind
    return pa.timestamp("ns", kind.tz) if pa.types.is_timestamp(kind) else pa.duration("ns")


def check_members(members: Iterable[object]) -> None:
    """Check values whose type Arrow chooses: a list's items, a dict's values, or categories."""
    objects = np.fromiter(members, object)
    if _inspect(objects[~pd.isna(objects)]):
        raise TableError("unsupported-value")


def _inspect(values: Vector) -> bool:
    """Raise TableError unless the values are of one family. Tell whether they need nanoseconds."""
    families = set(map(_family_of, set(map(type, values))))
    if len(families) > 1:
        raise TableError("mixed-types")
    if "timestamp" in families:
        if len({value.utcoffset() is None for value in values}) > 1:
            raise TableError("mixed-types")
        return any(getattr(value, "nanosecond", 0) for value in values)
    if "duration" in families:
        return any(getattr(value, "nanoseconds", 0) for value in values)
    if "time" in families and any(value.tzinfo is not None for value in values):
        raise TableError("unsupported-type")
    if "list" in families:
        check_members(chain.from_iterable(map(_telling_items, values)))
    if "dict" in families:
        for members in _by_key(values):
            check_members(members)
    return False


def _family_of(kind: type) -> str:
    for family, classes in _FAMILIES.items():
        if issubclass(kind, classes) and not issubclass(kind, np.ma.MaskedArray):
            return family
    raise TableError("unsupported-type")


def _telling_items(items: Any) -> Any:
    """A typed array's items are all alike, so one will do."""
    return np.zeros(1, items.dtype) if isinstance(items, np.ndarray) and items.dtype != object else items


def _by_key(dicts: Vector) -> Iterable[list[object]]:
    members = defaultdict(list)
    for mapping in dicts:
        for key, value in mapping.items():
            members[key].append(value)
        if len(members) > MAX_KEYS:
            raise TableError("too-many-keys")
    if not all(isinstance(key, str) for key in members):
        raise TableError("unsupported-type")
    return members.values()
