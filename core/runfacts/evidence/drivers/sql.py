"""What the SQL drivers share: the one query, its time limit, and fetching in batches.

Names are always quoted and values always bound, since both can come from a manifest that someone else wrote.
"""

import importlib
import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from typing import Any, TypeVar

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers.addresses import file_of, quote, split_name
from runfacts.evidence.problems import TableError
from runfacts.evidence.tables.engine import Batches, rows_per_batch
from runfacts.model.table import ALGORITHM, Slice, Table

_FIRST_FETCH = 64
_PAUSES_SECONDS = (0.05, 0.2)  # before each further try at a file that a writer was busy with
_PASSING_REASONS = ("changed-while-read", "database-locked")

T = TypeVar("T")


class DatabaseFileDriver(ABC):
    """The base of a driver whose database is one local file. It tries again if a writer is in the way."""

    algorithms = (ALGORITHM,)

    def digest(self, url: str, name: str, asked: Table, budget: Budget) -> Table:
        if not os.path.isfile(path := file_of(url)):
            raise TableError("not-found")
        for pause in _PAUSES_SECONDS:
            try:
                return self.digest_file(path, name, asked, budget)
            except UnresolvedError as error:
                if error.reason not in _PASSING_REASONS:
                    raise
            time.sleep(pause)
        return self.digest_file(path, name, asked, budget)

    @abstractmethod
    def digest_file(self, path: str, name: str, asked: Table, budget: Budget) -> Table:
        """Try once."""


def load_driver(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise TableError("driver-missing") from None


def select(table: str, where: Slice, mark: str) -> tuple[str, list[str]]:
    """Return the query and its parameters. `mark` is the driver's placeholder."""

    def name(text: str) -> str:
        return quote(text).replace("%", "%%") if mark == "%s" else quote(text)

    tests, parameters = [], []
    for condition in where:
        column = f"t.{name(condition.column)}"  # unqualified, SQLite would take an unknown name for a string
        bounds = [(">=", condition.start), ("<", condition.end)]
        for operator, bound in bounds:
            if bound is not None:
                tests.append(f"{column} {operator} {mark}")
                parameters.append(bound)
        if condition.values:
            tests.append(f"{column} IN ({', '.join([mark] * len(condition.values))})")
            parameters += condition.values
        elif condition.start is None and condition.end is None:
            tests.append("1 = 0")  # one of no values
    query = f"SELECT * FROM {'.'.join(map(name, split_name(table)))} AS t"
    return (f"{query} WHERE {' AND '.join(tests)}" if tests else query), parameters


def interruptible(batches: Batches, budget: Budget, cancel: Callable[[], object]) -> Batches:
    """Fetch in another thread, so that this one can stop the query.

    A view can run for hours before its first row. Inside a driver we would notice neither our own time limit
    nor the signal of a framework's timeout.
    """
    with closing(batches), ThreadPoolExecutor(1, "runfacts-query") as thread:
        while (batch := _await(thread.submit(next, batches, None), budget, cancel)) is not None:
            yield batch


def run_interruptibly(work: Callable[[], T], budget: Budget, cancel: Callable[[], object]) -> T:
    """As `interruptible`, for one call into a driver."""
    with ThreadPoolExecutor(1, "runfacts-query") as thread:
        return _await(thread.submit(work), budget, cancel)


def _await(call: Future[T], budget: Budget, cancel: Callable[[], object]) -> T:
    try:
        while not wait([call], 0.1).done:
            budget.spend()
    finally:
        while not call.done():
            with suppress(Exception):  # the query may just have ended
                cancel()
            wait([call], 0.1)
    return call.result()


def fetch_columns(cursor: Any) -> Iterator[Sequence[Sequence[Any]]]:
    """Yield a DB-API cursor's rows as columns, an empty batch first, in batches that suit the rows' size."""
    yield [()] * len(cursor.description)
    count = _FIRST_FETCH
    while rows := cursor.fetchmany(count):
        yield list(zip(*rows, strict=True))
        sample = rows[:: len(rows) // _FIRST_FETCH + 1]
        size = sum(sys.getsizeof(value) for row in sample for value in row)
        count = min(4 * count, rows_per_batch(len(sample), size, len(rows[0])))
