"""Digests a gzip file's header apart from its content, since most writers put the time in the header."""

import gzip
from typing import BinaryIO

from blake3 import blake3

from runfacts.evidence.budget import Budget
from runfacts.model.table import Gzip

_EXTRA, _NAME, _COMMENT = 4, 8, 16  # header flags, RFC 1952
_CHUNK = 1 << 18


def describe_gzip(file: BinaryIO, budget: Budget) -> Gzip:
    content = blake3()
    with gzip.GzipFile(fileobj=file, mode="rb") as unpacked:
        while chunk := unpacked.read(_CHUNK):
            content.update(chunk)
            budget.spend()
    file.seek(0)
    start = file.read(_CHUNK)
    flags, end = start[3], 10
    if flags & _EXTRA:
        end += 2 + int.from_bytes(start[end : end + 2], "little")
    for flag in (_NAME, _COMMENT):
        if flags & flag:
            end = start.index(0, end) + 1
    return Gzip(header=blake3(start[:end]).hexdigest(), content=content.hexdigest())
