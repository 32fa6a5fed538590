"""Reads a pandas, polars or Arrow table from memory a slice at a time, without changing it."""

import sys
from typing import Any

import pyarrow as pa

from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.engine import BATCH_ROWS, Batches


def batches(frame: Any) -> Batches:
    if isinstance(frame, pa.RecordBatch):
        yield frame
    elif isinstance(frame, pa.Table):
        yield from _table(frame)
    elif isinstance(frame, getattr(sys.modules.get("polars"), "DataFrame", ())):
        yield from _polars(frame)
    else:
        yield from _pandas(frame)


def _table(table: pa.Table) -> Batches:
    yield engine.empty_batch(table.schema)
    yield from table.to_batches()


def _polars(frame: Any) -> Batches:
    for name, dtype in frame.schema.items():
        if dtype == sys.modules["polars"].Object:  # it would be exported as addresses in memory
            raise TableError("unsupported-type", column=name)
    for start in range(0, max(frame.height, 1), BATCH_ROWS):
        arrays = []
        for series in frame.slice(start, BATCH_ROWS).get_columns():
            with blaming("unsupported-type", column=series.name):
                arrays.append(series.to_arrow())
        yield from _table(pa.Table.from_arrays(arrays, frame.columns))


def _pandas(frame: Any) -> Batches:
    columns = [(str(name), series) for name, series in frame.items()] + _index_columns(frame)
    types = []
    for name, series in columns:
        with blaming("unsupported-type", column=name):
            types.append(_object_type(series))
    for start in range(0, max(len(frame), 1), BATCH_ROWS):
        arrays = []
        for (name, series), kind in zip(columns, types, strict=True):
            with blaming("unsupported-type", column=name):
                arrays.append(pa.array(series.iloc[start : start + BATCH_ROWS], kind, from_pandas=True))
        yield from _table(pa.Table.from_arrays(arrays, [name for name, _ in columns]))


def _index_columns(frame: Any) -> list[tuple[str, Any]]:
    """The index levels, named as in Parquet. A lone, unnamed index of integers only numbers the rows."""
    index = frame.index
    if index.nlevels == 1 and index.name is None and (index.dtype.kind in "iu" or not len(index)):
        return []
    taken = set(map(str, frame.columns))
    return [
        (
            f"__index_level_{level}__" if name is None or str(name) in taken else str(name),
            index.get_level_values(level).to_series(),
        )
        for level, name in enumerate(index.names)
    ]


def _object_type(series: Any) -> pa.DataType | None:
    """None leaves the type to the column's dtype."""
    from runfacts.evidence.tables import python_values  # which imports pandas

    if series.dtype.name == "category" and series.cat.categories.dtype == object:
        python_values.check_members(series.cat.categories)
    return python_values.type_of(series.to_numpy()) if series.dtype == object else None
