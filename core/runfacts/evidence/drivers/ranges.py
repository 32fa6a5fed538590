"""Bytes that can be fetched by range, as a file that can seek, which the readers of tables need."""

import io
from collections.abc import Callable
from typing import Any


class RangeFile(io.RawIOBase):
    """A read-only file whose bytes are fetched as they are read."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, longest: int) -> None:
        """`fetch` takes an offset and a length, which is never over `longest`."""
        self._fetch = fetch
        self._size = size
        self._longest = longest
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self._next(self._longest), b""))

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, wanted: int) -> bytes:
        length = min(wanted, self._longest, self._size - self._position)
        data = self._fetch(self._position, length) if length > 0 else b""
        self._position += len(data)
        return data
