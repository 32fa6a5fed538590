"""Moves columns between Arrow and numpy without copying. pyarrow's own conversions would import pandas."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

Vector = NDArray[Any]


def fixed_values(array: pa.Array, dtype: DTypeLike) -> Vector:
    """View a fixed-width array's values. Those under a null are arbitrary."""
    size = np.dtype(dtype).itemsize
    return np.frombuffer(
        array.buffers()[1] or b"", dtype, len(array), array.offset * size if len(array) else 0
    )


def flags(array: pa.Array) -> Vector:
    """Unpack a boolean array."""
    bits = np.unpackbits(np.frombuffer(array.buffers()[1] or b"", np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)


def integers(values: Vector) -> pa.Array:
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values.astype(np.int64))])


def offsets_of(strings: pa.Array) -> Vector:
    """Where each value of a large_binary array starts, and where the last one ends."""
    return np.frombuffer(strings.buffers()[1], np.int64, len(strings) + 1, strings.offset * 8)


def running_total(lengths: Vector) -> Vector:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def binary(offsets: Vector, data: Any) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def binary_rows(matrix: Vector) -> pa.Array:
    """Make one value of each row of a matrix."""
    width = matrix.shape[1] * matrix.itemsize
    return binary(np.arange(len(matrix) + 1) * width, np.ascontiguousarray(matrix).reshape(-1).view(np.uint8))


def repeated(value: bytes, count: int) -> pa.Array:
    return binary(np.arange(count + 1) * len(value), value * count)


def regroup(strings: pa.Array, bounds: Vector) -> pa.Array:
    """Join the values between each two bounds into one."""
    return binary(offsets_of(strings)[bounds], strings.buffers()[2] or b"")


def join(pieces: Sequence[pa.Array]) -> pa.Array:
    """Join large_binary arrays value by value."""
    return pieces[0] if len(pieces) == 1 else pc.binary_join_element_wise(*pieces, repeated(b"", 1)[0])


def each_value(strings: pa.Array) -> Iterator[bytes]:
    """Iterate over a large_binary array with no Python code per value."""
    offsets = offsets_of(strings)
    data = memoryview(strings.buffers()[2] or b"")[offsets[0] : offsets[-1]]
    return map(BytesIO(data).read, np.diff(offsets).tolist())
