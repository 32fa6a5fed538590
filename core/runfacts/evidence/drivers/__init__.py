"""What the evidence layer needs from a place that holds files, be it a directory or an object store."""

import struct
from collections.abc import Sequence
from typing import BinaryIO, Protocol

from msgspec import Struct

from runfacts.evidence.budget import Budget
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Kind

# Whatever changes when a file is written. It starts with the time of that change: nanoseconds since 1970,
# as 8 signed little-endian bytes. A stamp can withhold a verdict, never give one.
Stamp = bytes
# A local file's: that time, its size, its modification time, its inode, its number of links and its mode.
pack_local_stamp = struct.Struct("<qqdQII").pack
_WRITE, _INODE, _LINKS_AND_MODE = slice(8, 32), slice(24, 32), slice(32, 40)


def changed_at(stamp: Stamp) -> int:
    return int.from_bytes(stamp[:8], "little", signed=True)


def inode_of(stamp: Stamp) -> bytes:
    """Return a local file's inode. An object's stamp is too short to hold one."""
    return stamp[_INODE]


def is_same_write(before: Stamp, after: Stamp) -> bool:
    """Tell whether two stamps are equal, or differ only as a new hard link or mode would make them."""
    return before == after or (
        before[_WRITE] == after[_WRITE] and before[_LINKS_AND_MODE] != after[_LINKS_AND_MODE]
    )


class Hashed(Struct, frozen=True):
    listings: dict[str, Listing]  # by algorithm
    stamps: list[Stamp]


class FileSet(Protocol):
    """The files that a path names. Every method raises UnresolvedError rather than skip a file."""

    kind: Kind
    names: list[str]  # sorted by their UTF-8 bytes; relative to the tree's folder, or one file's base name
    tick_ns: int  # how coarse the times in its stamps can be

    @property
    def skew_ns(self) -> int:
        """How far the clock that sets its stamps may be behind ours."""

    def stamps(self) -> list[Stamp]:
        """Return each file's stamp as it is now."""

    def hash(self, algorithms: Sequence[str], budget: Budget) -> Hashed:
        """Hash every file, and make sure that none changed, came or went meanwhile."""

    def open(self, name: str) -> BinaryIO: ...


class FileDriver(Protocol):
    def select(self, path: str, kind: Kind | None, exclude: Sequence[str], budget: Budget) -> FileSet:
        """Find the files at a path below the root. With no `kind`, what is there decides it."""
