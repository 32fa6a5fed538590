"""Table digests of files and data frames, as docs/table-digest.md defines them.

Each `digest_*` function returns a Table with a digest or a reason, and raises only to let an interrupt
through. Importing this package is cheap: pyarrow is loaded when a digest is asked for.
"""

import sys
from collections.abc import Callable, Sequence
from typing import BinaryIO

from msgspec.structs import asdict, replace

from runfacts.errors import is_interrupt
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.problems import TableError
from runfacts.evidence.tables.layout import ZIP_SUFFIXES, is_arrow, looks_tabular, named_like_parts
from runfacts.model.table import ALGORITHM, Slice, Table, TableOptions

__all__ = [
    "digest_files",
    "digest_frame",
    "digest_or_reason",
    "is_frame",
    "looks_tabular",
    "named_like_parts",
]

_FRAMES = (("pandas", "DataFrame"), ("polars", "DataFrame"), ("pyarrow", "Table"), ("pyarrow", "RecordBatch"))


def is_frame(value: object) -> bool:
    """Tell whether this is a table held in memory. Lazy frames and streams are not: reading uses them up."""
    return any(
        issubclass(type(value), getattr(sys.modules.get(module), name, ())) for module, name in _FRAMES
    )


def digest_files(
    names: Sequence[str], open_file: Callable[[str], BinaryIO], options: TableOptions, budget: Budget
) -> Table:
    """Digest one file, or the parts of a tree. `open_file` opens one of `names`, seekable."""

    def digest(_: Table) -> Table:
        from runfacts.evidence.tables import arrow_process

        return arrow_process.digest(names, open_file, options, budget)

    if not is_arrow(names, options.format):
        return digest_files_in_process(names, open_file, options, budget)
    table = digest_or_reason(digest, options, budget)
    return replace(table, file=None) if len(names) == 1 else table


def digest_files_in_process(
    names: Sequence[str], open_file: Callable[[str], BinaryIO], options: TableOptions, budget: Budget
) -> Table:
    """The same, with no guard against an Arrow file that crashes its reader."""

    def digest(blank: Table) -> Table:
        from runfacts.evidence.tables import files

        return files.digest(names, open_file, blank, budget)

    table = digest_or_reason(digest, options, budget)
    if len(names) != 1:
        return table

    def add_packing(_: Table) -> Table:
        from runfacts.evidence.tables.archives import describe_gzip, describe_zip

        with open_file(names[0]) as file:
            if names[0].lower().endswith(".gz"):
                return replace(table, gzip=describe_gzip(file, budget))
            return replace(table, zip=describe_zip(file, budget))

    if names[0].lower().endswith((".gz", *ZIP_SUFFIXES)):
        described = digest_or_reason(add_packing, options, budget)
        table = described if described.gzip or described.zip else table
    return replace(table, file=None)  # the entry's path names it already


def digest_frame(value: object, options: TableOptions, budget: Budget) -> Table:
    """Digest a pandas, polars or Arrow table from memory, leaving it as it is."""

    def digest(blank: Table) -> Table:
        if not is_frame(value):
            raise TableError("not-a-table")
        from runfacts.evidence.tables import engine, frames

        return engine.digest(frames.batches(value), blank, budget)

    return digest_or_reason(digest, options, budget)


def digest_or_reason(
    digest: Callable[[Table], Table], options: TableOptions, budget: Budget, where: Slice = ()
) -> Table:
    """Have `digest` fill in a Table that holds the options, and turn whatever it raises into a reason."""
    asked = {name: value for name, value in asdict(options).items() if name in TableOptions.__struct_fields__}
    asked["ignore_columns"] = tuple(sorted(set(options.ignore_columns)))
    blank = Table(algorithm=ALGORITHM, where=where, **asked)
    try:
        with budget.running():
            return digest(blank)
    except TableError as error:
        column = (
            error.column and error.column.encode(errors="backslashreplace").decode()
        )  # it may be no Unicode
        return replace(blank, unresolved=error.reason, file=error.culprit, line=error.line, column=column)
    except UnresolvedError as error:
        return replace(blank, unresolved=error.reason)
    except ImportError:
        return replace(blank, unresolved="tables-extra-missing")
    except Exception as error:
        if is_interrupt(error):
            raise
        return replace(blank, unresolved="out-of-memory" if isinstance(error, MemoryError) else "unreadable")
