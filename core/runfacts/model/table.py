"""An entry's second identity: what its rows are, whatever their bytes."""

from typing import Annotated

from msgspec import Meta, Struct

ALGORITHM = "blake3-rows/v1"  # defined in docs/tables.md; any change to a digest needs a new name

_Hex = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
_Count = Annotated[int, Meta(ge=0, le=2**53 - 1)]


class _Part(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    pass


class TableOptions(_Part, frozen=True):
    """How a table digest is asked for: the object form of an entry's `table`."""

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    column_hints: bool = False
    ignore_columns: tuple[str, ...] = ()


class Condition(_Part, frozen=True):
    """The rows whose `column` is at least `start`, below `end` and one of `values`, as far as each is given.

    Bounds and values are text, which the database reads as the column's type.
    """

    column: str
    start: str | None = None
    end: str | None = None
    values: tuple[str, ...] = ()
    zone: str | None = None  # the one that the bounds were read in, noted where the column holds instants


Slice = tuple[Condition, ...]  # a partition's rows: those that meet every condition


class Column(_Part, frozen=True):
    """A column. Its two hints help to explain a difference, and never decide one."""

    name: str
    type: str
    values_hint: str | None = None  # of this column's values alone
    rest_hint: str | None = None  # of the rows without this column, and without the ignored ones


class Gzip(_Part, frozen=True):
    """The BLAKE3 digests of a gzip file's header and of its unpacked content."""

    header: _Hex
    content: _Hex


class Table(TableOptions, frozen=True, kw_only=True):
    """A table digest, or the reason why there is none."""

    algorithm: str
    where: Slice = ()
    digest: _Hex | None = None
    digest_ignoring: _Hex | None = None  # of the table without `ignore_columns`
    rows: _Count | None = None
    columns: tuple[Column, ...] = ()
    gzip: Gzip | None = None
    unresolved: str | None = None
    # Where the reason arose, as far as that is known.
    file: str | None = None
    line: _Count | None = None
    column: str | None = None

    @property
    def options(self) -> TableOptions:
        """The options that give this digest again."""
        return TableOptions(**{name: getattr(self, name) for name in TableOptions.__struct_fields__})
