"""The table formats, and telling by its log that a folder is a table."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from runfacts.evidence.lakes.folder import TableFolder
from runfacts.model.snapshot import LakeFormat
from runfacts.urls import is_url


class Format(NamedTuple):
    """A table format. Its name is also that of its extra."""

    name: LakeFormat
    log: str  # the folder that holds its log
    log_file: str  # a pattern for a name in that folder
    library: str
    driver: str  # "module:class", imported on use

    @property
    def is_installed(self) -> bool:
        return all(
            sys.modules[name] is not None if name in sys.modules else importlib.util.find_spec(name)
            for name in (self.library, "pyarrow")
        )

    def is_log(self, names: Iterable[str]) -> bool:
        return any(re.fullmatch(self.log_file, name) for name in names)

    def lies_in(self, folder: TableFolder) -> bool:
        log = folder.list(self.log)
        return log is not None and self.is_log(log.names)


DELTA = Format("delta", "_delta_log", r"\d{20}\..+", "deltalake", "runfacts.evidence.lakes.delta:DeltaDriver")
ICEBERG = Format(
    "iceberg",
    "metadata",
    r"(?:v(\d+)|(\d+)-[0-9a-f-]{36})(?:\.gz)?\.metadata\.json",
    "pyiceberg",
    "runfacts.evidence.lakes.iceberg:IcebergDriver",
)
FORMATS = (DELTA, ICEBERG)
_LOG_OR_DATA = (".parquet", ".json", ".avro", ".orc", ".bin", ".puffin", ".crc", ".text", "_last_checkpoint")


def table_of_log(location: str) -> str | None:
    """Return the table that a file is named like a log file of, if that format's extra is installed."""
    for kind in FORMATS:
        table, found, name = location.rpartition(f"/{kind.log}/")
        if found and kind.is_log([name]) and kind.is_installed:
            return table
    return None


def table_holding(location: str) -> str | None:
    """Return the table that a local folder is or lies in, or that a file of a log or of data lies in."""
    if is_url(location):  # no server is asked
        return table_of_log(location)
    if location.endswith(_LOG_OR_DATA):
        return _table_above(os.path.dirname(location))
    return _table_above(location) if os.path.isdir(location) or location.endswith("*") else None


def _table_above(folder: str) -> str | None:
    while os.path.dirname(folder) != folder:
        for kind in FORMATS:
            if os.access(log := f"{folder}/{kind.log}", os.F_OK):
                with suppress(OSError), os.scandir(log) as entries:
                    if kind.is_log(entry.name for entry in entries) and kind.is_installed:
                        return folder
        folder = os.path.dirname(folder)
    return None
