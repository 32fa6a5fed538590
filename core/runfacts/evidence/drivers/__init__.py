"""Drivers: the code that reads one kind of root.

A root that holds files, a directory or an object store, has a `FileDriver`. A database has a `TableDriver`.

To add a database:
1. Write a module here with a class that meets `TableDriver`. Most read the rows as Arrow batches and hand
   them to `tables.engine.digest`; sql.py has the query and its time limit. Import the client at the top.
2. Add a line to `DATABASES`. The module is imported only when one of its tables is digested.
3. Give the client an extra in pyproject.toml, and name it in the remedy of the reason `driver-missing`.

tests/evidence/test_toy_driver.py is a whole example.
"""

import importlib
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import BinaryIO, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from runfacts.evidence import tables
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.database_files import stamp_of_database
from runfacts.evidence.drivers.addresses import below_file, below_server, file_of, join_name, same_address
from runfacts.evidence.problems import TableError
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Kind
from runfacts.model.table import Slice, Table, TableOptions
from runfacts.urls import FILE_DATABASES, scheme_of

# Whatever changes when a file is written. It starts with the time of that change: nanoseconds since 1970,
# as 8 signed little-endian bytes. A stamp can withhold a verdict, never give one.
Stamp = bytes
# A local file's: that time, its size, its modification time, its inode, its number of links and its mode.
pack_local_stamp = struct.Struct("<qqdQII").pack
_WRITE, _INODE, _LINKS_AND_MODE = slice(8, 32), slice(24, 32), slice(32, 40)


def changed_at(stamp: Stamp) -> int:
    return int.from_bytes(stamp[:8], "little", signed=True)


def inode_of(stamp: Stamp) -> bytes:
    """Return a local file's inode. An object's stamp is too short to hold one."""
    return stamp[_INODE]


def is_same_write(before: Stamp, after: Stamp) -> bool:
    """Tell whether two stamps are equal, or differ only as a new hard link or mode would make them."""
    return before == after or (
        before[_WRITE] == after[_WRITE] and before[_LINKS_AND_MODE] != after[_LINKS_AND_MODE]
    )


class Hashed(Struct, frozen=True):
    """The digests of some files, and their stamps when they were read."""

    listings: dict[str, Listing]  # by algorithm
    stamps: list[Stamp]


class FileSet(Protocol):
    """The files that a path names. Every method raises UnresolvedError rather than skip a file."""

    kind: Kind
    names: list[str]  # sorted by their UTF-8 bytes; relative to the tree's folder, or one file's base name
    tick_ns: int  # how coarse the times in its stamps can be

    @property
    def skew_ns(self) -> int:
        """How far the clock that sets its stamps may be behind ours."""

    def stamps(self) -> list[Stamp]:
        """Return each file's stamp as it is now."""

    def hash(self, algorithms: Sequence[str], budget: Budget) -> Hashed:
        """Hash every file, and make sure that none changed, came or went meanwhile."""

    def only(self, names: list[str]) -> "FileSet":
        """Return some of these files, to hash with no regard to what else comes or goes."""

    def open(self, name: str) -> BinaryIO: ...


class FileDriver(Protocol):
    """Finds files below one root."""

    def select(self, path: str, kind: Kind | None, exclude: Sequence[str], budget: Budget) -> FileSet:
        """Find the files at a path below the root. With no `kind`, what is there decides it."""


class TableDriver(Protocol):
    """Digests the tables of one kind of database."""

    @property
    def algorithms(self) -> Sequence[str]:
        """The table digests that it can compute. A new recording gets the first."""

    def digest(self, url: str, name: str, asked: Table, budget: Budget) -> Table:
        """Fill in `asked`, which holds the algorithm, the options and the slice, or raise TableError."""


class Database(NamedTuple):
    """A kind of database, and where its driver is."""

    schemes: tuple[str, ...]  # the first is its name
    driver: str  # "module:class"
    table_in: Callable[
        [str, str], list[str]
    ]  # an asset's URI and a root's URL, to the parts of a table's name


DATABASES = (
    Database(("sqlite",), "runfacts.evidence.drivers.sqlite:SqliteDriver", below_file),
    Database(("duckdb",), "runfacts.evidence.drivers.duckdb:DuckDBDriver", below_file),
    Database(
        ("postgresql", "postgres"), "runfacts.evidence.drivers.postgresql:PostgresqlDriver", below_server
    ),
)


def database_of(url: str) -> Database | None:
    """Find the kind of database that a URL names. SQLAlchemy's `+driver` is accepted and ignored."""
    scheme = scheme_of(url)
    return next((database for database in DATABASES if scheme in database.schemes), None)


def engine_of(url: str) -> str | None:
    """Name the kind of database."""
    database = database_of(url)
    return database.schemes[0] if database else None


def is_database(url: str) -> bool:
    """Tell whether a root is a database, whose paths are table names."""
    return database_of(url) is not None


def locate_table(url: str, roots: Mapping[str, str]) -> tuple[str, str] | None:
    """Find the root and the table that an asset's URI names."""
    database = database_of(url)
    for name, root in sorted(roots.items()):
        if database is None or database_of(root) is not database:
            continue
        try:
            below = database.table_in(url, root)
        except ValueError:  # a port that is no number, say
            continue
        if 1 <= len(below) <= 2 and all(below):
            return name, below[0] if len(below) == 1 else join_name(below)
    return None


def digest_database_table(
    url: str,
    name: str,
    options: TableOptions,
    budget: Budget,
    where: Slice | None = None,
    algorithm: str | None = None,
) -> Table:
    """Digest a table or view, or a slice of it. To repeat that, pass the result's `where` and `algorithm`."""

    def digest(asked: Table) -> Table:
        driver = driver_for(url)
        if algorithm is not None and algorithm not in driver.algorithms:
            raise TableError("table-algorithm-unknown")
        return driver.digest(url, name, replace(asked, algorithm=algorithm or driver.algorithms[0]), budget)

    return tables.digest_or_reason(digest, options, budget, where or ())


def stamp_of_table(url: str, name: str, where: Slice, budget: Budget) -> str | None:
    """Return text that stays the same only while a table is not written, or None if there is none.

    A file's stamp also changes with its other tables. A server's driver may offer a method `stamp`.
    """
    if scheme_of(url) in FILE_DATABASES:
        return stamp_of_database(file_of(url))
    try:
        with budget.running():
            stamp = getattr(driver_for(url), "stamp", None)
            return stamp(url, name, where, budget) if stamp else None
    except UnresolvedError:
        return None


def root_of_database(url: str, roots: Mapping[str, str]) -> str | None:
    """Name the root that is this database."""
    kind = database_of(url)
    found = (
        name for name, base in sorted(roots.items()) if database_of(base) is kind and same_address(base, url)
    )
    return next(found, None) if kind else None


def driver_for(url: str) -> TableDriver:
    """Load a database's driver, or raise TableError."""
    if (database := database_of(url)) is None:
        raise TableError("not-a-database")
    module, _, name = database.driver.partition(":")
    try:
        driver: TableDriver = getattr(importlib.import_module(module), name)()
    except ImportError as error:
        needs_arrow = (error.name or "").startswith(("pyarrow", "numpy"))
        raise TableError("tables-extra-missing" if needs_arrow else "driver-missing") from None
    return driver
