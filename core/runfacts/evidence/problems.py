"""Why a table has no digest, and where that arose."""

from collections.abc import Iterator
from contextlib import contextmanager

from runfacts.errors import is_interrupt
from runfacts.evidence.budget import UnresolvedError


class TableError(UnresolvedError):
    """A reason that can name a file, a line and a column. It never holds a cell or a library's message."""

    def __init__(
        self, reason: str, *, file: str | None = None, line: int | None = None, column: str | None = None
    ) -> None:
        super().__init__(reason, file)
        self.line = line
        self.column = column


@contextmanager
def blaming(reason: str, *, file: str | None = None, column: str | None = None) -> Iterator[None]:
    """Turn a library's error into `reason`, and add the place to a reason that lacks it."""
    try:
        yield
    except TableError as error:
        error.culprit = file or error.culprit
        error.column = error.column if column is None else column
        raise
    except (UnresolvedError, MemoryError, ImportError, GeneratorExit):
        raise
    except BaseException as error:
        # polars reports a type that it cannot export with a panic, which is no Exception.
        if is_interrupt(error) and type(error).__name__ != "PanicException":
            raise
        raise TableError(reason, file=file, column=column) from None
