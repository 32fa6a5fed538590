"""Decides from file names alone whether they make up a table, and which partition each part holds."""

import re
from collections.abc import Sequence

from msgspec import Struct

from runfacts.evidence.problems import TableError

FORMATS = ("parquet", "arrow", "csv", "tsv", "jsonl")
_SUFFIXES = {
    "parquet": r"\.(parquet|parq|pq)",
    "arrow": r"\.(arrows?|feather|ipc)",
    "csv": r"\.csv(\.gz)?",
    "tsv": r"\.(tsv|tab)(\.gz)?",
    "jsonl": r"\.(jsonl|ndjson)(\.gz)?",
}
ZIP_SUFFIXES = (".zip", ".xlsx", ".xlsm", ".ods")
# What Hadoop, Spark, Dask and Databricks write beside the parts.
_SIDE_FILE = r"_SUCCESS|_metadata|_common_metadata|_(started|committed)_(vacuum)?\d+|.*\.crc"
_HEX_WORD = r"(?<![^\W_])[0-9a-f]+(?![^\W_])"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class TablePart(Struct, frozen=True):
    """One file of a table."""

    name: str
    partition: dict[str, str | None]  # from the `key=value` folders above it


def looks_tabular(names: Sequence[str]) -> bool:
    """Tell whether the setting `tables` applies to a file, or a tree, with these file names."""
    if len(names) == 1 and names[0].lower().endswith((".gz", *ZIP_SUFFIXES)):
        return True  # whatever it holds, its dates can be told from its content
    try:
        find_parts(names, None)
    except TableError:
        return False
    return True


def is_arrow(names: Sequence[str], given_format: str | None) -> bool:
    try:
        return find_parts(names, given_format)[0] == "arrow"
    except TableError:
        return False


def named_like_parts(names: Sequence[str]) -> bool:
    """Tell whether file names differ only in counters and UUIDs, unlike train.csv and test.csv."""
    files = (name.rpartition("/")[2].lower().removesuffix(".gz") for name in names if not _is_side_file(name))
    return len({tuple(re.findall(r"[^\W\d_]+", re.sub(_HEX_WORD, "", file))) for file in files}) <= 1


def find_parts(names: Sequence[str], given_format: str | None) -> tuple[str, list[TablePart]]:
    """Return the format and the parts. Raises TableError, naming the file, if they are not one table."""
    if given_format is not None and given_format not in FORMATS:
        raise TableError("unknown-format")
    data = sorted(name for name in names if not _is_side_file(name))
    if not data:
        raise TableError("no-parts")
    table_format = given_format or next(filter(None, map(_format_of, data)), None)
    if table_format is None:
        raise TableError("not-a-table", file=data[0])
    plain_folders = _plain_folders(data[0])
    for name in data:
        # Readers skip these (_delta_log, _temporary, .hoodie), so with them the parts are not the rows.
        hidden = len(names) > 1 and any(step[:1] in "_." and "=" not in step for step in name.split("/"))
        if hidden or (_format_of(name) != table_format and given_format is None):
            raise TableError("not-a-table", file=name)
    for name in data:
        # Folders such as train/ and test/ say something about their rows that no column would record.
        if _plain_folders(name) != plain_folders:
            raise TableError("not-a-table", file=name)
    return table_format, [TablePart(name, _partition_of(name)) for name in data]


def _is_side_file(name: str) -> bool:
    return re.fullmatch(_SIDE_FILE, name.rpartition("/")[2]) is not None


def _format_of(name: str) -> str | None:
    return next((key for key, suffix in _SUFFIXES.items() if re.search(suffix + r"\Z", name.lower())), None)


def _plain_folders(name: str) -> list[str]:
    return [folder for folder in name.split("/")[:-1] if "=" not in folder]


def _partition_of(name: str) -> dict[str, str | None]:
    from urllib.parse import unquote

    partition: dict[str, str | None] = {}
    for folder in name.split("/")[:-1]:
        if "=" not in folder:
            continue
        try:
            key, value = (unquote(half, errors="strict") for half in folder.split("=", 1))
        except UnicodeDecodeError:
            raise TableError("wrong-encoding", file=name) from None
        if key in partition:
            raise TableError("duplicate-column", file=name, column=key)
        partition[key] = None if value == _HIVE_NULL else value
    return partition
