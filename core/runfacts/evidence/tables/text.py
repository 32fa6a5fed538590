"""Opens a text file as people and tools save it: packed or not, with or without a byte order mark."""

import codecs
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

from runfacts.evidence.budget import Budget
from runfacts.evidence.problems import TableError

MAX_ROW_LENGTH = 32 << 20  # in characters
BATCH_LENGTH = 1 << 20

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Lines:
    """A file's lines, and how much text they have held."""

    def __init__(self, text: io.TextIOWrapper, budget: Budget) -> None:
        self.length = 0
        self._text = text
        self._budget = budget

    def __iter__(self) -> Iterator[str]:
        line = self._text.readline(MAX_ROW_LENGTH).removeprefix("\ufeff")
        number = 0
        while line:
            number += 1
            self.length += len(line)
            if "\0" in line:  # UTF-16 with no BOM is valid UTF-8
                raise TableError("wrong-encoding", line=number)
            if len(line) >= MAX_ROW_LENGTH - 1:
                raise TableError("row-too-long", line=number)
            if not number % 4096:
                self._budget.spend()
            yield line
            line = self._text.readline(MAX_ROW_LENGTH)


@contextmanager
def lines_of(file: BinaryIO, name: str, encoding: str | None, budget: Budget) -> Iterator[Lines]:
    """Decode a file. Unless `encoding` says otherwise it is UTF-8, or UTF-16 if its first bytes say so."""
    unpacked: Any = gzip.GzipFile(fileobj=file, mode="rb") if name.lower().endswith(".gz") else file
    if encoding is None:
        encoding = "utf-16" if unpacked.read(2) in _UTF16_MARKS else "utf-8"
        unpacked.seek(0)
    try:
        text = io.TextIOWrapper(unpacked, encoding)
    except LookupError:
        raise TableError("unknown-encoding") from None
    with text:
        try:
            yield Lines(text, budget)
        except UnicodeError:
            raise TableError("wrong-encoding") from None
