"""The digest of a plain Python value, whose pickle can differ from run to run while the value does not.

Only exact built-in types count, so no code of the user's runs and nothing is unpickled. The order of a set or
a dict is left out, as `==` leaves it out. Types are kept apart: 1, 1.0 and True are three values.
"""

import datetime
import decimal
import uuid
from collections import Counter, OrderedDict
from collections.abc import Collection
from typing import Any

from runfacts.model.canonical import new_hasher

MOST_MEMBERS = 200_000  # keeps the cost to a step at about a tenth of a second
_MOST_CHARACTERS = 16 * 1024 * 1024

# The repr of each of these says all that there is to it.
_SCALARS = {type(None), bool, int, float, complex, str, bytes, decimal.Decimal, uuid.UUID}
_SCALARS |= {datetime.date, datetime.timedelta}
# A defaultdict is left out: what its factory gives is part of its value.
_MAPPINGS = (dict, Counter, OrderedDict)
_UNORDERED = (set, frozenset, dict, Counter)


class _NotPlainError(Exception):
    pass


def value_digest(value: object) -> str | None:
    """Return None for a value that is not plain all through, or is too large."""
    try:
        text = _Speller().spell(value)
    except (_NotPlainError, RuntimeError, ValueError):  # it holds itself, is being changed, or a huge integer
        return None
    return new_hasher("blake3", text.encode()).hexdigest()


class _Speller:
    def __init__(self) -> None:
        self._members = 0
        self._characters = 0

    def spell(self, value: Any) -> str:
        kind = type(value)
        if kind in _SCALARS:
            self._characters += len(value) if kind in (str, bytes) else 0
            if self._characters > _MOST_CHARACTERS:
                raise _NotPlainError
            return ascii(value)
        if kind in (datetime.datetime, datetime.time) and _has_plain_zone(value):
            return ascii(value)
        if kind not in (list, tuple, *_UNORDERED, *_MAPPINGS):
            raise _NotPlainError
        self._count(value)
        if kind in _MAPPINGS:
            members = [f"{self.spell(key)}:{self.spell(member)}" for key, member in value.items()]
        else:
            members = [self.spell(member) for member in value]
        return f"{kind.__name__}({','.join(sorted(members) if kind in _UNORDERED else members)})"

    def _count(self, members: Collection[object]) -> None:
        self._members += len(members)
        if self._members > MOST_MEMBERS:
            raise _NotPlainError


def _has_plain_zone(moment: datetime.datetime | datetime.time) -> bool:
    return moment.tzinfo is None or type(moment.tzinfo) is datetime.timezone
