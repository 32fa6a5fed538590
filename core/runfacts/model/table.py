"""An entry's second identity: what its rows are, whatever their bytes."""

from msgspec import Struct


class TableOptions(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    """How a table digest is asked for: the object form of an entry's `table`."""

    format: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    column_hints: bool = False
    ignore_columns: tuple[str, ...] = ()


class Table(TableOptions, frozen=True, kw_only=True):
    """A table digest, or the reason why there is none."""

    algorithm: str
    digest: str | None = None
    unresolved: str | None = None
