"""What one look at an entry gives."""

from typing import TYPE_CHECKING

from msgspec import Struct

from runfacts.evidence.drivers import FileSet, Stamp
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Entry

if TYPE_CHECKING:
    from runfacts.evidence.lakes.versions import DataFile


class Observation(Struct, frozen=True):
    """An entry as it was just seen, with the listings and files behind its digests."""

    entry: Entry
    listings: dict[str, Listing] = {}  # by tree digest
    files: FileSet | None = None
    stamps: list[Stamp] = []  # of `files.names`, when they were hashed
    culprit: str | None = None  # the file that left a tree unresolved
    # Of a recorded version of a Delta or Iceberg table:
    faults: dict[str, str] = {}  # the files that its log shows to be "changed" or "removed"
    expired: list["DataFile"] = []  # those that a later commit removed, and that are gone
    present: Entry | None = None  # the table as it is now, if its rows have moved on since
