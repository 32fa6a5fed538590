"""The entry points of pyarrow, polars and pandas that open files in native code, past the audit hook."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from runfacts.model.paths import is_pattern
from runfacts.observing.audit import absolute
from runfacts.observing.hooks import before, report
from runfacts.observing.imports import when_imported
from runfacts.observing.listener import Listener, current_listener
from runfacts.urls import is_url, local_path

_POLARS_READS = (
    "csv parquet ipc ndjson json avro ipc_stream excel ods lines parquet_schema ipc_schema csv_batched"
)
_POLARS_FORMATS = "csv parquet ipc ndjson json avro ipc_stream lines"
# By function, the arguments of which one may name files.
_READERS = {
    "pyarrow.parquet:read_table": "source",
    "pyarrow.parquet:ParquetFile.__init__": "source",
    "pyarrow.parquet:ParquetDataset.__init__": "path_or_paths",
    "pyarrow.parquet:read_metadata": "where",
    "pyarrow.parquet:read_schema": "where",
    "pyarrow.dataset:dataset": "source",
    "pyarrow.feather:read_table": "source",
    "pyarrow.orc:ORCFile.__init__": "source",
    **{f"polars:{verb}_{name}": "source" for verb in ("read", "scan") for name in _POLARS_READS.split()},
}
_WRITERS = {
    "pyarrow.parquet:ParquetWriter.__init__": "where",
    "pyarrow.dataset:write_dataset": "base_dir",
    "pyarrow.feather:write_feather": "dest",
    "pyarrow.orc:ORCWriter.__init__": "where",
    **{f"polars:DataFrame.write_{name}": "file" for name in _POLARS_FORMATS.split()},
    **{f"polars:LazyFrame.sink_{name}": "path" for name in _POLARS_FORMATS.split()},
}
_FILE_SYSTEM = "a pyarrow file system"
_SEEN_ABOVE = ("pyarrow.fs", "pyarrow.parquet", "pyarrow.dataset", "pandas.io.parquet")  # by an entry point
_SCAN = re.compile(r"^\s*\w+ SCAN \[(.*?)(, \.\.\. \d+ other \w+)?\]", re.MULTILINE)


def install() -> None:
    for function, argument in _READERS.items():
        before(function, partial(_reads, argument))
    for function, argument in _WRITERS.items():
        before(function, partial(_writes, argument))
    before("pyarrow.util:_stringify_path", _mentions)
    when_imported("pyarrow.lib", partial(_hook_native, "encode_file_path"))
    when_imported("pyarrow._fs", partial(_hook_native, "tobytes"))
    before("pyarrow.fs:_resolve_filesystem_and_path", _resolves)
    before("polars:LazyFrame.collect", _collects)
    before("pandas.io.pytables:HDFStore.open", _opens_hdf)


def _hook_native(name: str, module: ModuleType) -> None:
    """pyarrow's compiled code looks this function up by name, to encode the path of a file that it opens."""
    encode = getattr(module, name)

    def hooked(path: object) -> object:
        if listener := current_listener():
            report(listener, _mentions, listener, {"path": path})
        return encode(path)

    setattr(module, name, hooked)


def _locations(value: Any, files: Any = None) -> Iterator[str]:
    """Yield the paths and URLs in an argument. `files` is the file system that they belong to."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from _locations(item, files)
    elif isinstance(value, str | os.PathLike):
        text = local_path(str(value) if is_url(str(value)) else os.fsdecode(value))
        scheme = _scheme(files)
        if is_url(text) or scheme:
            yield text if is_url(text) else f"{scheme}://{text.lstrip('/')}"
        else:
            yield absolute(os.path.expanduser(text))
    elif hasattr(value, "_pl_partition_by") or type(value).__name__.startswith("Partition"):  # polars' sinks
        inner = getattr(value, "_pl_partition_by", value)
        yield from _locations(getattr(inner, "base_path", None) or getattr(inner, "_base_path", None))


def _scheme(files: Any) -> str | None:
    """Name a pyarrow or fsspec file system's protocol, unless it is the local one."""
    files = getattr(getattr(files, "handler", None), "fs", files)
    names: Any = getattr(files, "type_name", None) or getattr(files, "protocol", "local")
    name = names if isinstance(names, str) else names[0]
    return None if name in ("local", "file") else {"gcs": "gs"}.get(name, name)


def _reads(name: str, listener: Listener, arguments: Mapping[str, Any]) -> None:
    for location in _locations(arguments.get(name), arguments.get("filesystem")):
        listener.reads(location, pattern=is_pattern(location) and not os.path.lexists(location))


def _writes(name: str, listener: Listener, arguments: Mapping[str, Any]) -> None:
    for location in _locations(arguments.get(name), arguments.get("filesystem")):
        listener.writes(location)
    if hasattr(arguments.get("self"), "_ldf"):
        _collects(listener, arguments)


def _mentions(listener: Listener, arguments: Mapping[str, Any]) -> None:
    """pyarrow's native readers and writers all pass their path through here."""
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__", "").startswith(("runfacts.", "pyarrow.util")):
        frame = frame.f_back
    if not frame.f_globals.get("__name__", "").startswith(_SEEN_ABOVE):
        for location in _locations(arguments.get("path")):
            if is_url(location) or not os.path.isdir(os.path.dirname(location)):
                listener.misses(_FILE_SYSTEM)  # such as a key in its own client for S3
            else:
                listener.mentions(location, (id(frame), frame.f_lasti))


def _resolves(listener: Listener, arguments: Mapping[str, Any]) -> None:
    if _scheme(arguments.get("filesystem")) == "subtree":
        listener.misses(_FILE_SYSTEM)


def _collects(listener: Listener, arguments: Mapping[str, Any]) -> None:
    """A lazy frame is read now, and may have been scanned before the step began."""
    if getattr(getattr(arguments.get("optimizations"), "_pyoptflags", None), "eager", False):
        return  # an operation on a frame in memory
    try:
        plan = arguments["self"]._ldf.describe_plan()
    except Exception:  # the step's own call will raise it
        return
    for sources, more in _SCAN.findall(plan):
        for location in _locations([sources] if os.path.exists(sources) else sources.split(", ")):
            if more and not listener.has_read(location):
                listener.misses("a lazy frame that was scanned before the step")
            listener.reads(location)


def _opens_hdf(listener: Listener, arguments: Mapping[str, Any]) -> None:
    mode = arguments.get("mode", "a")
    for location in _locations(arguments["self"]._path):
        if mode == "r":
            listener.reads(location)
        else:
            listener.writes(location, keeps_content=mode != "w")
