"""Reads a table or view from a SQLite file, by way of the child process in sqlite_reader.py."""

import marshal
import os
import tempfile
from collections.abc import Sequence
from contextlib import closing

import pyarrow as pa

from runfacts.evidence import children
from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers.contents import SQLITE, Inventory
from runfacts.evidence.drivers.sql import DatabaseFileDriver, select
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.engine import Batches
from runfacts.model.table import Table

_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.large_string(), bytes: pa.large_binary()}


class SqliteDriver(DatabaseFileDriver):
    """The driver of `sqlite:///` roots."""

    def digest_file(self, path: str, name: str, asked: Table, budget: Budget) -> Table:
        return engine.digest(_batches(path, *select(name, asked.where, "?"), budget), asked, budget)

    def contents_of_file(self, path: str, budget: Budget) -> Inventory:
        batches = _batches(path, SQLITE, [], budget)
        columns = ([column.to_pylist() for column in batch.columns] for batch in batches)
        return Inventory.of(row for batch in columns for row in zip(*batch, strict=True))


def _batches(path: str, query: str, parameters: list[str], budget: Budget) -> Batches:
    with (
        tempfile.TemporaryDirectory(prefix="runfacts-") as scratch,
        closing(children.start_reader(f"{__package__}.sqlite_reader")) as child,
        blaming("reader-crashed"),
    ):
        child.requests.send_bytes(marshal.dumps((os.fsencode(path), os.fsencode(scratch), query, parameters)))
        names = None
        while isinstance(reply := marshal.loads(child.receive(budget)), list):
            if names is None:
                names, reply = reply, [()] * len(reply)
            yield pa.RecordBatch.from_arrays(list(map(_array, reply)), names)
        if reply is not None:
            raise TableError(reply)


def _array(values: Sequence[object]) -> pa.Array:
    """In SQLite each cell has its own type, so a column may need a union."""
    present = set(map(type, values))
    classes = [kind for kind in _TYPES if kind in present]
    if len(classes) <= 1:
        return pa.array(values, _TYPES[classes[0]] if classes else pa.null())
    codes = [0 if value is None else classes.index(type(value)) for value in values]
    members = [
        pa.array([value if type(value) is kind else None for value in values], _TYPES[kind])
        for kind in classes
    ]
    return pa.UnionArray.from_sparse(pa.array(codes, pa.int8()), members)
