"""What the driver of a table format gives. Every method raises UnresolvedError to say why it cannot."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from runfacts.model.snapshot import Snapshot

if TYPE_CHECKING:
    from runfacts.evidence.tables.engine import Batches

EXPIRED = "version-expired"


class DataFile(NamedTuple):
    """A file of rows, or one that says which rows of others are deleted."""

    path: str  # below the root
    size: int | None
    partition: Mapping[str, str | None]  # by column, as text
    vector: str = ""  # tells one deletion vector of this file from another
    vector_path: str | None = None  # the file that holds the vector, unless the log does

    @property
    def key(self) -> tuple[str, str]:
        return self.path, self.vector


class Commit(NamedTuple):
    """The step from one version to the next."""

    version: str
    time_ns: int  # by the writer's clock
    added: Sequence[DataFile]
    removed: Sequence[DataFile]
    changes_rows: bool  # false for compaction
    rewrites: bool  # its new files may hold rows of the removed ones, as after a merge or a delete


class TableVersion(Protocol):
    """One version of a table."""

    name: Snapshot  # its format, UUID, version and schema id
    schema: str  # its columns' names and types, in any one spelling
    files: Sequence[DataFile]

    def commits(self) -> Iterator[Commit]:
        """Yield the commits that led here, newest first, as far back as the log still goes."""

    def batches(self, files: Sequence[DataFile]) -> "Batches":
        """Read the rows of some of its files, as the table's own library sees them."""


class LakeDriver(Protocol):
    """Reads the log of one table. It is made with that table's `TableFolder`."""

    def load(self, wanted: Snapshot | None = None) -> TableVersion:
        """Load the version that `wanted` names, or else the newest. One that is gone is `EXPIRED`."""
