"""Reads the parts of a table from Parquet, Arrow and text files, and adds their partition columns."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from runfacts.evidence.budget import Budget
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import buffers, delimited, engine, json_lines
from runfacts.evidence.tables.cells import EXTENSION_KEY
from runfacts.evidence.tables.engine import BATCH_ROWS, Batches
from runfacts.evidence.tables.layout import TablePart, find_parts
from runfacts.evidence.tables.text import lines_of
from runfacts.model.plain import reads_as_name
from runfacts.model.table import Table

_SAMPLE_ROWS = 64
_READ_BUFFER = 1 << 18  # for each column; with none, Arrow holds a whole row group
# A folder's name gets a type only in the one spelling that writers use, so two names never become one value.
_PARTITION_TYPES = (
    (r"0|-?[1-9][0-9]{0,18}", pa.int64()),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", pa.date32()),
    (r"true|false", pa.bool_()),
)


def digest(names: Sequence[str], open_file: Callable[[str], BinaryIO], blank: Table, budget: Budget) -> Table:
    """Digest the table that these files are the parts of."""
    table_format, parts = find_parts(names, blank.format)
    is_text, has_schema = table_format in ("csv", "tsv"), table_format in ("parquet", "arrow")
    partition_types = {} if is_text else _partition_types(parts)
    keys: dict[str, None] = {}
    columns: list[str] | None = None

    @contextmanager
    def opened(name: str) -> Iterator[BinaryIO]:
        budget.spend()
        with blaming("unreadable", file=name), open_file(name) as file, blaming("damaged-file"):
            yield file

    def read(name: str, file: BinaryIO) -> Batches:
        if has_schema:
            yield from _with_pandas_index(_parquet(file) if table_format == "parquet" else _arrow(file))
        elif is_text:
            yield from delimited.batches(file, name, table_format, blank, budget)
        else:
            with lines_of(file, name, blank.encoding, budget) as lines:
                yield from json_lines.batches(lines, list(keys))

    def batches() -> Batches:
        nonlocal columns
        _check_commit_markers(names, opened)
        for part in parts if table_format == "jsonl" else ():
            with opened(part.name) as file, lines_of(file, part.name, blank.encoding, budget) as lines:
                json_lines.add_keys(lines, keys)
        for part in parts:
            with opened(part.name) as file, closing(read(part.name, file)) as stored:
                for position, batch in enumerate(stored):
                    whole = _with_partition(batch, part, partition_types)
                    if position == 0:
                        engine.check_columns(whole.schema.names, columns)
                        columns = whole.schema.names
                    yield whole
        if columns is None:
            raise TableError("no-columns")

    try:
        table = engine.digest(batches(), blank, budget, is_text=is_text)
    except TableError as error:
        error.column = error.column if has_schema or reads_as_name(error.column or "") else None
        raise
    return table if has_schema or columns is None else _without_cells(table, columns)


def _check_commit_markers(
    names: Sequence[str], opened: Callable[[str], AbstractContextManager[BinaryIO]]
) -> None:
    """Databricks leaves in place the files that a write replaced, and those of a write that failed."""
    present = set(names)
    for name in names:
        if not (marker := re.fullmatch(r"(.*/|)_(started|committed)_(\d+)", name)):
            continue
        folder, kind, write = marker.groups()
        if kind == "committed":
            with opened(name) as file:
                listed = json.loads(file.read() or "{}").get("removed") or ()
            stray = [folder + removed for removed in listed if folder + removed in present]
        elif f"{folder}_committed_{write}" in present:
            continue
        else:
            stray = [part for part in names if part.startswith(folder) and f"-tid-{write}-" in part]
        if stray:
            raise TableError("uncommitted-parts", file=stray[0])


def _without_cells(table: Table, first_row: list[str]) -> Table:
    """Number the columns of a text file whose first row, or whose keys, may be data."""
    if all(map(reads_as_name, first_row)):
        return table
    by_name = {column.name: column for column in table.columns}
    numbered = (replace(by_name[name], name=f"#{number}") for number, name in enumerate(first_row, 1))
    return replace(table, columns=tuple(numbered))


def _parquet(file: BinaryIO) -> Batches:
    reader = pq.ParquetFile(file, buffer_size=_READ_BUFFER, pre_buffer=False)
    metadata = reader.metadata
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    leaves = [reader.schema.column(leaf) for leaf in range(metadata.num_columns)]
    logical = {leaf.path: leaf.logical_type.type for leaf in leaves}
    yield _with_logical_types(engine.empty_batch(reader.schema_arrow), logical)

    coarse = None
    if any(leaf.physical_type == "INT96" for leaf in leaves):
        coarse = pq.ParquetFile(
            file, buffer_size=_READ_BUFFER, pre_buffer=False, coerce_int96_timestamp_unit="us"
        )
    # The footer's sizes count a repeated value once, however long it is, so a sample is measured too.
    sample = next(reader.iter_batches(_SAMPLE_ROWS, use_threads=False), None) if groups else None
    most = engine.rows_per_batch(len(sample), engine.size_of(sample), len(leaves)) if sample else BATCH_ROWS
    for position, group in enumerate(groups):
        size = min(most, engine.rows_per_batch(group.num_rows, group.total_byte_size, len(leaves)))
        batches = reader.iter_batches(size, [position], use_threads=False)
        if coarse is not None:
            batches = map(_exact_int96, batches, coarse.iter_batches(size, [position], use_threads=False))
        for batch in batches:
            yield _with_logical_types(batch, logical)


def _with_logical_types(batch: pa.RecordBatch, logical: dict[str, str]) -> pa.RecordBatch:
    """Older releases of pyarrow read UUID and JSON columns as plain bytes."""
    for position, field in enumerate(batch.schema):
        if logical.get(field.name) == "UUID" and field.type == pa.binary(16):
            named = field.with_metadata({EXTENSION_KEY: "arrow.uuid"})
            batch = batch.set_column(position, named, batch.column(position))
        elif logical.get(field.name) == "JSON" and field.type == pa.binary():
            batch = batch.set_column(position, field.name, batch.column(position).view(pa.string()))
    return batch


def _exact_int96(fine: pa.RecordBatch, coarse: pa.RecordBatch) -> pa.RecordBatch:
    """Read Spark's timestamps as nanoseconds where they fit, and elsewhere as microseconds.

    As nanoseconds, a date such as 9999-12-31 silently wraps around; as microseconds, digits are cut off.
    """
    fields, arrays = list(fine.schema), fine.columns
    for position, (field, array) in enumerate(zip(coarse.schema, coarse.columns, strict=True)):
        fine_type = fields[position].type
        if field.type == fine_type:
            continue
        if array.cast(fine_type, safe=False).equals(arrays[position]):
            arrays[position] = array
        elif pa.types.is_timestamp(fine_type):
            microseconds, nanoseconds = (buffers.fixed_values(a, np.int64) for a in (array, arrays[position]))
            in_range = buffers.integers(nanoseconds // 1000 == microseconds).cast(pa.int8())
            arrays[position] = pa.UnionArray.from_sparse(in_range, [array, arrays[position]])
        else:
            with blaming("unsupported-value", column=field.name):
                array.cast(fine_type)  # raises if the nanoseconds have wrapped around
        fields[position] = field.with_type(arrays[position].type)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields, fine.schema.metadata))


def _arrow(file: BinaryIO) -> Batches:
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    reader = pa.ipc.open_stream(file) if is_stream else pa.ipc.open_file(file)
    yield engine.empty_batch(reader.schema)
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        batch.validate(full=True)  # Arrow trusts a file's offsets, and a bad one would crash the process
        yield batch
    if is_stream:
        # A stream that was cut between two batches reads well; only its end marker shows that it is whole.
        end = file.tell()
        file.seek(end - 8)
        if file.read(9) != b"\xff\xff\xff\xff\0\0\0\0":
            raise TableError("damaged-file")


def _with_pandas_index(stored: Batches) -> Batches:
    """Treat an index that pandas stored as that of a frame: a named one is a column, row numbers are not."""
    first = next(stored)
    index = _lone_pandas_index(first.schema)
    numbered = index == "__index_level_0__" and index in first.schema.names
    numbered = numbered and pa.types.is_integer(first.schema.field(index).type)
    named_range = isinstance(index, dict) and index.get("name") is not None
    row = 0
    batch: pa.RecordBatch | None = first
    while batch is not None:
        if numbered:
            batch = batch.drop_columns([index])
        elif named_range:  # kept in the metadata alone
            labels = index["start"] + index["step"] * np.arange(row, row + batch.num_rows)
            name = "__index_level_0__" if str(index["name"]) in batch.schema.names else str(index["name"])
            batch = batch.append_column(name, buffers.integers(labels))
        row += batch.num_rows
        yield batch
        batch = next(stored, None)


def _lone_pandas_index(schema: pa.Schema) -> Any:
    with suppress(ValueError, KeyError, TypeError):
        (index,) = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return index
    return None


def _partition_types(parts: Sequence[TablePart]) -> dict[str, pa.DataType]:
    values: dict[str, set[str]] = {}
    for part in parts:
        for key, value in part.partition.items():
            values.setdefault(key, set()).update([] if value is None else [value])
    found = {}
    for key, texts in values.items():
        for pattern, kind in _PARTITION_TYPES:
            if all(re.fullmatch(pattern, text) for text in texts):
                with suppress(pa.ArrowInvalid):  # such as 2024-13-01
                    pa.array(texts, pa.string()).cast(kind)
                    found[key] = kind
    return found


def _with_partition(batch: pa.RecordBatch, part: TablePart, types: dict[str, pa.DataType]) -> pa.RecordBatch:
    for key, text in part.partition.items():
        value = pa.scalar(text, pa.string())
        if key not in batch.schema.names:
            batch = batch.append_column(
                key, pa.repeat(value.cast(types.get(key, pa.string())), batch.num_rows)
            )
            continue
        # Some writers keep the column in the file too. Readers disagree on which wins, so both must agree.
        with blaming("partition-conflict", column=key):
            if not _holds_only(batch.column(key), value):
                raise TableError("partition-conflict")
    return batch


def _holds_only(array: pa.Array, text: pa.Scalar) -> bool:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    distinct = pc.unique(array).to_pylist()
    if not text.is_valid:
        return all(value in (None, "") for value in distinct)  # Hive files both under one name
    return all(value == text.cast(array.type).as_py() for value in distinct)
