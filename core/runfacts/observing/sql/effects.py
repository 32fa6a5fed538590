"""What one SQL statement does, in names alone."""

from typing import Literal, NamedTuple

Name = tuple[str, ...]
"""A table's name as the statement gives it, folded: up to a database, a schema and the table."""

Write = Literal["create", "replace", "change", "ensure", "drop"]
"""How a table is written. After `create` and `replace` nothing of its earlier rows is left, and after
`change` some may be. `ensure` is CREATE TABLE IF NOT EXISTS."""

Kind = (
    Write
    | Literal["read", "rename", "view", "temporary", "read_file", "write_file"]
    | Literal["attach", "detach", "use", "search_path", "define", "begin", "commit", "rollback"]
    | Literal["call", "unknown"]
)


class Parameter(NamedTuple):
    """A path that is bound when the statement runs, by its name or by its position from 1."""

    key: str


class Effect(NamedTuple):
    """One thing that a statement does.

    `temporary` makes a temporary table, `define` makes a routine, `call`
    runs a function that is not known to be built in, and `unknown` is whatever was not understood.
    """

    kind: Kind
    name: Name = ()
    to: Name = ()  # the new name after `rename`, or the schemas of `search_path`
    location: str | Parameter = ""  # of a file; with `read`, the file that DuckDB tries if no table is found
    beneath: tuple["Effect", ...] = ()  # what reading a `view` does
    temporary: bool = False  # a temporary `view`, or a `search_path` that ends with the transaction
    deletes: bool = False  # a write that may delete rows, and so set off a foreign key's cascade


UNKNOWN = Effect("unknown")
