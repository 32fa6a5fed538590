"""What the evidence layer needs from a place that holds files, be it a directory or an object store."""

from collections.abc import Sequence
from typing import BinaryIO, Protocol

from msgspec import Struct

from runfacts.evidence.budget import Budget
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Kind

# Whatever changes when a file is written. It starts with the time of that change: nanoseconds since 1970,
# as 8 signed little-endian bytes. A stamp can withhold a verdict, never give one.
Stamp = bytes


def changed_at(stamp: Stamp) -> int:
    return int.from_bytes(stamp[:8], "little", signed=True)


class Hashed(Struct, frozen=True):
    listings: dict[str, Listing]  # by algorithm
    stamps: list[Stamp]


class Selection(Protocol):
    """The files that a path names. Every method raises UnresolvedError rather than skip a file."""

    kind: Kind
    names: list[str]  # sorted by their UTF-8 bytes; relative to the tree's folder, or one file's base name
    tick_ns: int  # how coarse the times in its stamps can be

    def stamps(self) -> list[Stamp]:
        """Return each file's stamp as it is now."""

    def hash(self, algorithms: Sequence[str], budget: Budget) -> Hashed:
        """Hash every file, and make sure that none changed, came or went meanwhile."""

    def open(self, name: str) -> BinaryIO: ...


class Source(Protocol):
    def select(self, path: str, kind: Kind | None, exclude: Sequence[str], budget: Budget) -> Selection:
        """Find the files at a path below the root. With no `kind`, what is there decides it."""
