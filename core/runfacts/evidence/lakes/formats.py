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


def table_holding(location: str) -> str | None:
    """Return the table that a file or folder is or lies in, if that format's extra is installed.

    No server is asked, so below a URL only a file of a log gives its table away.
    """
    if is_url(location):
        for kind in FORMATS:
            table, found, name = location.rpartition(f"/{kind.log}/")
            if found and kind.is_log([name]) and kind.is_installed:
                return table
        return None
    is_folder = os.path.isdir(location)
    folder = location.rstrip("/") if is_folder else os.path.dirname(location)
    while (is_folder or location.endswith(_LOG_OR_DATA)) and os.path.dirname(folder) != folder:
        for kind in FORMATS:
            with suppress(OSError), os.scandir(os.path.join(folder, kind.log)) as entries:
                if kind.is_log(entry.name for entry in entries) and kind.is_installed:
                    return folder
        folder = os.path.dirname(folder)
    return None
