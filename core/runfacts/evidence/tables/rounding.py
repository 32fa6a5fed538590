"""Rounds floats to significant digits, with arithmetic that gives the same bits on every machine."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from runfacts.evidence.tables import buffers
from runfacts.evidence.tables.buffers import Vector

_LEAST_EXPONENT = -307
_POWERS = np.array([float(f"1e{exponent}") for exponent in range(_LEAST_EXPONENT, 309)])
# With a point or an exponent. Whole numbers are often ids, and are never rounded.
_SPELLED_AS_FLOAT = r"^[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]\d+)$"


def rounded_words(words: Vector, digits: int) -> Vector:
    """Turn floats' bits into words that are equal if the floats round alike. Ties go to the even digit.

    Zero, NaN, the infinities and what is below 1e-307 keep their bits.
    """
    values = words.view(np.float64)
    usual = np.isfinite(values) & (np.abs(values) >= _POWERS[0])
    sizes = np.where(usual, np.abs(values), 1.0)
    places = np.searchsorted(_POWERS, sizes, "right") - 1
    leading = np.rint(sizes / _POWERS[places] * 10.0 ** (digits - 1)).astype(np.int64)
    carried = leading == 10**digits
    coded = 1 << 61 | np.where(carried, leading // 10, leading) << 10 | (places + carried)
    return np.where(usual, np.where(values < 0, -coded, coded), words)


def with_floats(text: pa.Array) -> pa.Array:
    """Turn those cells of a CSV column that are spelled as floats into floats."""
    spelled = pc.match_substring_regex(text, _SPELLED_AS_FLOAT)
    floats = pc.if_else(spelled, pc.utf8_ltrim(text, "+"), pa.scalar(None, text.type)).cast(pa.float64())
    members = buffers.integers(buffers.flags(pc.is_finite(floats)) & buffers.flags(floats.is_valid()))
    return pa.UnionArray.from_sparse(members.cast(pa.int8()), [text, floats])
