"""An entry's second identity: what its rows are, whatever their bytes."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Struct

ALGORITHM = "blake3-rows/v1"  # see docs/table-digest.md; any change to a digest needs a new name
VIEW_ALGORITHM = "blake3-view/v1"  # of a view's definition, in place of its rows

Hex = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]
Digits = Annotated[int, Meta(ge=1, le=15)]


class TableRecord(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    """A JSON object that describes a table, and whose keys are an allow-list."""


class TableOptions(TableRecord, frozen=True):
    """How a table digest is asked for: the object form of an entry's `table`."""

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    column_hints: bool = False
    ignore_columns: tuple[str, ...] = ()
    round: Digits | dict[str, Digits] | None = None  # significant digits of floats: of all, or by column

    def digits_of(self, column: str) -> int | None:
        return self.round.get(column) if isinstance(self.round, dict) else self.round


class Condition(TableRecord, frozen=True):
    """The rows whose `column` is at least `start`, below `end` and one of `values`, as far as each is given.

    Bounds and values are text, which the database reads as the column's type.
    """

    column: str
    start: str | None = None
    end: str | None = None
    values: tuple[str, ...] = ()
    zone: str | None = None  # the one that the bounds were read in, noted where the column holds instants


Slice = tuple[Condition, ...]  # a partition's rows: those that meet every condition


class Column(TableRecord, frozen=True):
    """A column. Its two hints help to explain a difference, and never decide one."""

    name: str
    type: str
    values_hint: str | None = None  # of this column's values alone
    rest_hint: str | None = None  # of the rows without this column, and without the ignored ones


class Gzip(TableRecord, frozen=True):
    """The BLAKE3 digests of a gzip file's header or a zip file's dates, and of its unpacked content."""

    header: Hex
    content: Hex


class Table(TableOptions, frozen=True, kw_only=True):
    """A table digest, or the reason why there is none."""

    algorithm: str
    where: Slice = ()
    digest: Hex | None = None
    digest_ignoring: Hex | None = None  # of the table without `ignore_columns`
    digest_rounded: Hex | None = None  # of that, with its floats rounded
    rows: Count | None = None
    columns: tuple[Column, ...] = ()
    gzip: Gzip | None = None
    zip: Gzip | None = None
    unresolved: str | None = None
    # Where the reason arose, as far as that is known.
    file: str | None = None
    line: Count | None = None
    column: str | None = None

    @property
    def options(self) -> TableOptions:
        """The options that give this digest again."""
        return TableOptions(**{name: getattr(self, name) for name in TableOptions.__struct_fields__})


def unmatched_columns(tables: Iterable[Table | None]) -> list[str]:
    """Return the names in `ignoreColumns` and `round` that none of these tables has as a column."""
    asked: set[str] = set()
    found: set[str] = set()
    for table in tables:
        if table is not None and table.digest is not None:
            asked.update(table.ignore_columns, table.round if isinstance(table.round, dict) else ())
            found.update(column.name for column in table.columns)
    return [] if "#1" in found else sorted(asked - found)  # numbered columns may be any of them
