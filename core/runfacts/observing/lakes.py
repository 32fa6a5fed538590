"""The entry points of deltalake, pyiceberg and polars that read and write Delta and Iceberg tables."""

import functools
import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from runfacts.model.snapshot import Snapshot
from runfacts.observing.audit import absolute
from runfacts.observing.hooks import before, report
from runfacts.observing.imports import when_imported
from runfacts.observing.listener import Listener, listener_here, paused
from runfacts.urls import is_url, local_path

_DELTA_READS = (
    "scan to_pyarrow_dataset to_pyarrow_table to_pandas load_cdf file_uris count partitions get_add_actions "
    "__datafusion_table_provider__"
)
# By function, the argument that holds the table.
_DELTA_WRITERS = {
    "write_deltalake": "table_or_uri",
    "convert_to_deltalake": "uri",
    "DeltaTable.create": "table_uri",
    **{
        f"DeltaTable.{name}": "self"
        for name in ("update", "delete", "restore", "repair", "create_write_transaction")
    },
    **dict.fromkeys(("table.TableMerger.execute", "table.TableAlterer.add_columns"), "self"),
    **dict.fromkeys(("table.TableOptimizer.compact", "table.TableOptimizer.z_order"), "self"),
}
_TRAVELS = "_runfacts_travels"  # marks a DeltaTable whose version the step chose


def install() -> None:
    for name in _DELTA_READS.split():
        before(f"deltalake:DeltaTable.{name}", functools.partial(_reads_delta, "self"))
    before("deltalake:QueryBuilder.register", functools.partial(_reads_delta, "delta_table"))
    for name in "__init__", "load_as_version":
        before(f"deltalake:DeltaTable.{name}", _notes_travel)
    for function, argument in _DELTA_WRITERS.items():
        before(f"deltalake:{function}", functools.partial(_writes_delta, argument))
    # polars opens the table later, in a thread of its own.
    for verb in "read", "scan":
        before(f"polars:{verb}_delta", _polars_reads_delta)
    before("polars:scan_iceberg", _polars_reads_iceberg)
    when_imported("pyiceberg.table", _watch_pyiceberg)


def _location(table: Any) -> str:
    """Say where a table lies that is given as a path, a URL, or one of deltalake's objects."""
    raw = getattr(getattr(table, "table", table), "_table", None)
    text = local_path(str(table) if raw is None else raw.table_uri())
    return text if is_url(text) else absolute(os.path.expanduser(text))


def _notes_travel(listener: Listener, arguments: Mapping[str, Any]) -> None:
    if arguments.get("version") is not None:
        setattr(arguments["self"], _TRAVELS, True)


def _reads_delta(name: str, listener: Listener, arguments: Mapping[str, Any]) -> None:
    table = arguments[name]
    version = Snapshot(version=str(table.version()), pinned=True)
    listener.reads_table(_location(table), version, is_old=hasattr(table, _TRAVELS))


def _writes_delta(name: str, listener: Listener, arguments: Mapping[str, Any]) -> None:
    listener.writes_table(location := _location(arguments[name]))
    listener.commits_to(location)


def _polars_reads_delta(listener: Listener, arguments: Mapping[str, Any]) -> None:
    source, version = arguments["source"], arguments.get("version")
    if isinstance(version, int):
        listener.reads_table(_location(source), Snapshot(version=str(version), pinned=True), is_old=True)
    elif version is not None:
        listener.misses("a Delta table as it was at some time")
    elif hasattr(source, "version"):
        _reads_delta("source", listener, arguments)
    else:
        listener.reads_table(_location(source))


def _polars_reads_iceberg(listener: Listener, arguments: Mapping[str, Any]) -> None:
    source = arguments["source"]
    if not hasattr(source, "scan"):
        from pyiceberg.table import StaticTable

        if is_url(path := local_path(str(source))) or not os.path.exists(path):
            listener.misses("an Iceberg table that polars finds by its name or URL")
            return
        source = StaticTable.from_metadata(path)
    _reads_iceberg(listener, source.scan(snapshot_id=arguments.get("snapshot_id")))


def _reads_iceberg(listener: Listener, scan: Any) -> None:
    metadata, chosen = scan.table_metadata, getattr(scan, "snapshot_id", None)
    snapshot = metadata.current_snapshot() if chosen is None else metadata.snapshot_by_id(chosen)
    version = Snapshot(
        uuid=str(metadata.table_uuid),
        version=str(snapshot.snapshot_id) if snapshot else "none",
        schema_id=metadata.current_schema_id if chosen is None else snapshot.schema_id,
        pinned=True,
    )
    listener.reads_table(_location(metadata.location), version, is_old=chosen is not None)


def _writes_iceberg(listener: Listener, table: Any) -> None:
    listener.writes_table(_location(table.metadata.location))


def _watch_pyiceberg(module: Any) -> None:
    """Plain wrappers, since pyiceberg's own calls are otherwise not taken for the step's."""

    def wrap(kind: str, name: str, tell: Callable[[Listener, Any], object] | None) -> None:
        if (method := getattr(getattr(module, kind, None), name, None)) is None:
            return

        @functools.wraps(method)
        def wrapper(self: Any, *given: Any, **named: Any) -> Any:
            if tell and (listener := listener_here()):
                report(listener, tell, listener, self)
            with nullcontext() if tell else paused():
                return method(self, *given, **named)

        setattr(getattr(module, kind), name, wrapper)

    for kind in "DataScan", "IncrementalAppendScan":
        wrap(kind, "plan_files", _reads_iceberg)
    wrap("Table", "_do_commit", _writes_iceberg)
    wrap("InspectTable", "__init__", lambda listener, _: listener.misses("an Iceberg table's metadata"))
    # It scans the table to rewrite it, which its earlier state accounts for.
    wrap("Transaction", "delete", None)
