"""What an entry says of a Delta or Iceberg table: which version it was, and which files that holds."""

from typing import Literal

from runfacts.model.table import Count, Hex, Slice, TableRecord

LakeFormat = Literal["delta", "iceberg"]


class Snapshot(TableRecord, frozen=True, kw_only=True):
    """One version of a table, or of a slice of it. Before the table is read, it says which one is meant."""

    format: LakeFormat | None = None
    uuid: str | None = None
    version: str | None = None  # Delta's number, or Iceberg's snapshot id, which JSON cannot hold as a number
    schema_id: Count | None = None  # Iceberg changes its schema without making a snapshot
    pinned: bool = False  # the step asked for this version, so later commits did not reach it
    past: bool = False  # and the table's rows had moved on from it already
    where: Slice = ()
    # These three come from the log alone.
    schema: Hex | None = None
    files: Hex | None = None  # of the live files' names, sizes and deletion vectors
    origin: Hex | None = (
        None  # of the UUID and the files that the last change of rows left: compaction keeps it
    )
    # These come from reading the files.
    content: Hex | None = None  # of their bytes and partitions, whatever they are called
    listing: Hex | None = (
        None  # the key of the listing of those that were hashed, by their paths below the root
    )
    unread: Count = 0  # files that were there before the step and were not hashed; `content` has their names
    # These are an input's, if no one output is just like it.
    made_of: tuple[Hex, ...] = ()  # the origins of its producers' outputs
    changed_after: tuple[Hex, ...] = ()  # the manifests whose output it should hold, and does not
    rest: Hex | None = None  # of the names of its files that lie in no slice that a recorded run wrote

    @property
    def identity(self) -> dict[str, str]:
        """The digests by which a reader finds its producer."""
        digests = {"lake-origin": self.origin, "lake-content": self.content}
        return {name: digest for name, digest in digests.items() if digest is not None}

    def same_bytes(self, other: "Snapshot") -> bool:
        """Tell whether the two hold the same files, under whatever names."""
        unedited = self.content == other.content or bool(self.unread or other.unread)
        same_log = (self.files, self.origin) == (other.files, other.origin)
        return self.schema == other.schema and (self.content == other.content or (same_log and unedited))

    def is_compaction_of(self, other: "Snapshot") -> bool:
        """Tell whether, by the log, only compaction lies between the two."""
        return (self.schema, self.origin) == (other.schema, other.origin) and self.files != other.files
