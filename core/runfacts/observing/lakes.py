"""The entry points of deltalake, pyiceberg and polars that read and write Delta and Iceberg tables."""

import functools
import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any
from weakref import WeakValueDictionary

from runfacts.model.snapshot import Snapshot
from runfacts.observing.audit import absolute
from runfacts.observing.hooks import before, divert, report
from runfacts.observing.imports import when_imported
from runfacts.observing.listener import (
    Listener,
    current_listener,
    listener_here,
    listener_of_step,
    paused,
    watch,
)
from runfacts.urls import is_url, local_path

_DELTA_READS = (
    "scan to_pyarrow_dataset to_pyarrow_table to_pandas load_cdf file_uris count partitions get_add_actions "
    "__datafusion_table_provider__"
)
# By function, the argument that holds the table.
_DELTA_WRITERS = {
    "write_deltalake": "table_or_uri",
    "convert_to_deltalake": "uri",
    **{f"DeltaTable.{name}": "self" for name in ("update", "delete", "restore", "create_write_transaction")},
    "table.TableMerger.execute": "self",
}
# These do not show by what means the step writes its rows.
_DELTA_UPKEEP = {
    "DeltaTable.create.__func__": "table_uri",
    **dict.fromkeys(("DeltaTable.repair", "table.TableAlterer.add_columns"), "self"),
    **dict.fromkeys(("table.TableOptimizer.compact", "table.TableOptimizer.z_order"), "self"),
}
_COUNT_OF_FILES = re.compile(r"(?i)added|removed|restored")  # among the metrics that a call returns
_TRAVELS = "_runfacts_travels"  # marks a DeltaTable whose version the step chose
_sinks: WeakValueDictionary[str, Listener] = WeakValueDictionary()  # by the id of a sink_iceberg under way


def install() -> None:
    for name in _DELTA_READS.split():
        before(f"deltalake:DeltaTable.{name}", functools.partial(_reads_delta, "self"))
    before("deltalake:QueryBuilder.register", functools.partial(_reads_delta, "delta_table"))
    for name in "__init__", "load_as_version":
        before(f"deltalake:DeltaTable.{name}", _notes_travel)
    for function, argument in (_DELTA_WRITERS | _DELTA_UPKEEP).items():
        writer = functools.partial(_delta_writer, argument, writes_rows=function in _DELTA_WRITERS)
        divert(f"deltalake:{function}", writer)
    # polars opens the table later, in a thread of its own.
    for verb in "read", "scan":
        before(f"polars:{verb}_delta", _polars_reads_delta)
    before("polars:scan_iceberg", _polars_reads_iceberg)
    before("polars.io.iceberg._sink:IcebergSinkState.attach_sink", _notes_sink)
    divert("polars.io.iceberg._sink:IcebergSinkState.commit", _sink_committer)
    divert("pyiceberg.table:Table._do_commit", _iceberg_writer)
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


def _delta_writer(
    name: str, function: Any, arguments: Callable[[], Mapping[str, Any]], *, writes_rows: bool
) -> Any:
    """Return a function that commits to a table, wrapped so that the step can tell its commit from others."""
    if watching := current_listener():
        report(watching, lambda: watching.writes_table(_location(arguments()[name])))
    if (listener := listener_of_step()) is None:
        return function

    def timed(*given: Any, **named: Any) -> Any:
        began, metrics, has_returned = _clock(), None, False
        try:
            metrics, has_returned = function(*given, **named), True
            return metrics
        finally:
            report(listener, note, [(began, _clock())] if has_returned and _has_committed(metrics) else [])

    def note(calls: list[tuple[int, int]]) -> None:
        own = listener.commits_to(_location(arguments()[name]))
        own.calls.extend(calls)
        own.writes_rows |= writes_rows

    return timed


def _clock() -> int:
    """Read the clock that deltalake reads. A mock such as time-machine moves every one of Python's."""
    try:
        import ctypes

        now = (ctypes.c_long * 2)()
        if ctypes.pythonapi.clock_gettime(time.CLOCK_REALTIME, now) == 0:
            return int(now[0] * 10**9 + now[1])
    except (ImportError, AttributeError):
        pass
    return time.clock_gettime_ns(time.CLOCK_REALTIME)


def _has_committed(metrics: object) -> bool:
    """A merge or a delete that finds nothing to do makes no commit. A compaction's needs no owner."""
    if not isinstance(metrics, dict):
        return True
    counts = (count for name, count in metrics.items() if _COUNT_OF_FILES.search(name))
    return "totalConsideredFiles" not in metrics and any(counts)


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


def _notes_sink(listener: Listener, arguments: Mapping[str, Any]) -> None:
    _sinks[arguments["self"].sink_uuid_str] = listener


def _sink_committer(function: Any, _: object) -> Any:
    """polars commits in a thread of its own, on behalf of the step that began the sink."""

    def commit(sink: Any, *given: Any, **named: Any) -> Any:
        listener = _sinks.pop(getattr(sink, "sink_uuid_str", ""), None)
        with nullcontext() if listener is None else watch(listener):
            return function(sink, *given, **named)

    return commit


def _iceberg_writer(function: Any, arguments: Callable[[], Mapping[str, Any]]) -> Any:
    if watching := listener_here():
        report(watching, lambda: watching.writes_table(_location(arguments()["self"].metadata.location)))
    if listener := listener_of_step():
        report(
            listener, lambda: _notes_snapshots(listener, arguments()["self"].metadata, arguments()["updates"])
        )
    return function


def _notes_snapshots(listener: Listener, metadata: Any, updates: Any) -> None:
    """A step's snapshots are those that it adds, and those that it rolls back to or publishes."""
    from pyiceberg.table.snapshots import ancestors_of

    own = listener.commits_to(_location(metadata.location)).versions
    for update in updates:
        if update.action == "add-snapshot":
            own.add(str(update.snapshot.snapshot_id))
        elif update.action == "set-snapshot-ref" and update.ref_name == "main":
            chosen = metadata.snapshot_by_id(update.snapshot_id)
            if chosen is not None and update.snapshot_id != metadata.current_snapshot_id:
                own.update(str(snapshot.snapshot_id) for snapshot in ancestors_of(chosen, metadata))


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
    wrap("InspectTable", "__init__", lambda listener, _: listener.misses("an Iceberg table's metadata"))
    # It scans the table to rewrite it, which its earlier state accounts for.
    wrap("Transaction", "delete", None)
