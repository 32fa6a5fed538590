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
from runfacts.evidence.database_files import copy_of_database
from runfacts.evidence.drivers.addresses import file_of, fold_case, quote, split_name
from runfacts.evidence.drivers.contents import Inventory, digest_of_view
from runfacts.evidence.problems import TableError
from runfacts.evidence.tables.engine import Batches, rows_per_batch
from runfacts.model.table import ALGORITHM, VIEW_ALGORITHM, Slice, Table

_FIRST_FETCH = 64
_FIRST_PAUSE_SECONDS = 0.05  # doubled for each further try at a file that a writer was busy with
# Twelve tries take about 100 s, as Dagster's own do. A lock may be the step's own, which no wait would end.
_MOST_TRIES = {"changed-while-read": 12, "database-locked": 4}
_MOST_COPIED_BYTES = 1 << 30


T = TypeVar("T")


class SqlDriver(ABC):
    """The base of a driver that can also say what its database holds."""

    algorithms = (ALGORITHM, VIEW_ALGORITHM)

    def digest(self, url: str, name: str, asked: Table, budget: Budget) -> Table:
        if asked.algorithm == VIEW_ALGORITHM:
            return digest_of_view(self.definition(url, name, budget))
        return self.digest_rows(url, name, asked, budget)

    @abstractmethod
    def digest_rows(self, url: str, name: str, asked: Table, budget: Budget) -> Table: ...

    @abstractmethod
    def contents(self, url: str, budget: Budget) -> Inventory: ...

    @abstractmethod
    def definition(self, url: str, name: str, budget: Budget) -> str:
        """Return a view's CREATE VIEW, as the database keeps it."""


class DatabaseFileDriver(SqlDriver):
    """The base of a driver whose database is one local file. It tries again if a writer is in the way."""

    reads_copies = False  # whether a further try reads a copy of the file

    def digest_rows(self, url: str, name: str, asked: Table, budget: Budget) -> Table:
        return self._retrying(lambda path: self.digest_file(path, name, asked, budget), url, budget)

    def contents(self, url: str, budget: Budget) -> Inventory:
        return self._retrying(lambda path: self.contents_of_file(path, budget), url, budget)

    def definition(self, url: str, name: str, budget: Budget) -> str:
        found = self.contents(url, budget).views.get(("main", *split_name(fold_case(name)))[-2:])
        if found is None:
            raise TableError("not-found")
        return found

    @abstractmethod
    def digest_file(self, path: str, name: str, asked: Table, budget: Budget) -> Table:
        """Try once."""

    @abstractmethod
    def contents_of_file(self, path: str, budget: Budget) -> Inventory:
        """Try once."""

    def _retrying(self, read: Callable[[str], T], url: str, budget: Budget) -> T:
        if not os.path.isfile(path := file_of(url)):
            raise TableError("not-found")
        tries = 0
        while True:
            try:
                if tries == 0 or os.path.getsize(path) > _MOST_COPIED_BYTES or not self.reads_copies:
                    return read(path)
                with copy_of_database(path) as copy:  # quicker than a read, so it fits between two writers
                    return read(copy)
            except UnresolvedError as error:
                tries += 1
                if tries >= _MOST_TRIES.get(error.reason, 0):
                    raise
            resume = time.monotonic() + _FIRST_PAUSE_SECONDS * 2 ** (tries - 1)
            while (left := resume - time.monotonic()) > 0:
                budget.spend()
                time.sleep(min(left, 0.1))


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
