"""Digests an archive's content apart from its dates, since most writers put the time into it."""

import gzip
import re
import stat
import zipfile
from io import BufferedIOBase
from typing import IO, BinaryIO

from blake3 import blake3

from runfacts.evidence.budget import Budget
from runfacts.model.canonical import canonical
from runfacts.model.table import Gzip

_EXTRA, _NAME, _COMMENT = 4, 8, 16  # header flags, RFC 1952
_CHUNK = 1 << 18
# A workbook also says inside when it was made and saved.
_PROPERTIES = ("docProps/core.xml", "meta.xml")
_DATES = re.compile(rb"<(dcterms:created|dcterms:modified|meta:creation-date|dc:date)\b[^>]*>[^<]*</\1>")


def describe_gzip(file: BinaryIO, budget: Budget) -> Gzip:
    with gzip.GzipFile(fileobj=file, mode="rb") as unpacked:
        content = _digest_rest(unpacked, b"", budget)
    file.seek(0)
    start = file.read(_CHUNK)
    flags, end = start[3], 10
    if flags & _EXTRA:
        end += 2 + int.from_bytes(start[end : end + 2], "little")
    for flag in (_NAME, _COMMENT):
        if flags & flag:
            end = start.index(0, end) + 1
    return Gzip(header=blake3(start[:end]).hexdigest(), content=content)


def describe_zip(file: BinaryIO, budget: Budget) -> Gzip:
    """The content is each member's name, bytes, and whether it is a link or can be run, in any order."""
    members, dates = [], blake3()
    with zipfile.ZipFile(file) as archive:
        for info in sorted(archive.infolist(), key=lambda info: info.filename):
            dates.update(bytes(str(info.date_time), "ascii"))
            with archive.open(info) as member:
                start = member.read(_CHUNK)
                if info.filename in _PROPERTIES:
                    dates.update(b"".join(date[0] for date in _DATES.finditer(start)))
                    start = _DATES.sub(b"", start)
                mode = info.external_attr >> 16
                kind = [stat.S_ISLNK(mode), bool(mode & stat.S_IXUSR)]
                members.append([info.filename, *kind, _digest_rest(member, start, budget)])
    return Gzip(header=dates.hexdigest(), content=blake3(canonical(members)).hexdigest())


def _digest_rest(stream: IO[bytes] | BufferedIOBase, start: bytes, budget: Budget) -> str:
    content = blake3(start)
    budget.spend()
    while chunk := stream.read(_CHUNK):
        content.update(chunk)
        budget.spend()
    return content.hexdigest()
