"""Reads the rows of a Delta table's files with deltalake, which knows deletion vectors and column mapping.

The files are copied, some at a time, into a temporary table of one commit, which a child process scans. So
deltalake needs no login, reads nothing outside the root, and sees just the files that were chosen.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

import pyarrow as pa

from runfacts.evidence import children
from runfacts.evidence.lakes.delta import Action
from runfacts.evidence.lakes.folder import TableFolder
from runfacts.evidence.lakes.versions import DataFile
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.engine import Batches

_GROUP_BYTES = 256 << 20
_BLOCK_BYTES = 1 << 20
_END, _REFUSED = b"end", b"refused"

_Chosen = Sequence[tuple[DataFile, Action]]


def batches(folder: TableFolder, head: list[Action], files: _Chosen) -> Batches:
    """`head` holds the table's protocol and metadata."""
    with closing(children.start_reader(__name__)) as child:
        for group in _groups(files):
            with tempfile.TemporaryDirectory(prefix="runfacts-") as scratch:
                with blaming("no-temporary-space"):
                    _stage(folder, head, group, Path(scratch))
                with blaming("reader-crashed"):
                    child.requests.send_bytes(os.fsencode(scratch))
                    while (reply := child.receive(folder.budget)) not in (_END, _REFUSED):
                        yield pa.ipc.open_stream(reply).read_next_batch()
            if reply == _REFUSED:
                raise TableError("rows-refused")


def _groups(files: _Chosen) -> Iterator[_Chosen]:
    """Yield at least one, so that a table with no files still has its columns."""
    start = size = 0
    for position, (file, _) in enumerate(files):
        if size >= _GROUP_BYTES:
            yield files[start:position]
            start, size = position, 0
        size += file.size or 0
    yield files[start:]


def _stage(folder: TableFolder, head: list[Action], files: _Chosen, scratch: Path) -> None:
    copies: dict[str, Path] = {}

    def copy(path: str, suffix: str) -> Path:
        if path not in copies:
            copies[path] = scratch / f"{len(copies)}{suffix}"
            with folder.open(path) as source, copies[path].open("wb") as target:
                while block := source.read(_BLOCK_BYTES):
                    target.write(block)
                    folder.budget.spend()
        return copies[path]

    actions = list(head)
    for file, added in files:
        data = copy(file.path, ".parquet")
        add = {"path": data.name, "size": data.stat().st_size, "modificationTime": 0, "dataChange": True}
        add["partitionValues"] = dict(added.get("partitionValues") or {})
        if vector := added.get("deletionVector"):
            if file.vector_path is not None:
                vector = {
                    **vector,
                    "storageType": "p",
                    "pathOrInlineDv": copy(file.vector_path, ".bin").as_uri(),
                }
            add["deletionVector"] = vector
            add["stats"] = json.dumps(
                {"numRecords": _row_count(data)}
            )  # which a file with a vector must have
        actions.append({"add": add})
    (scratch / "_delta_log").mkdir()
    (scratch / f"_delta_log/{0:020}.json").write_text(
        "".join(json.dumps(action) + "\n" for action in actions)
    )


def _row_count(path: Path) -> int:
    import pyarrow.parquet as pq

    with blaming("damaged-file"):
        return int(pq.read_metadata(path).num_rows)


def serve(requests: Connection, replies: Connection) -> None:
    """The child's side: answer each table's path with its batches."""
    from deltalake import DeltaTable

    while True:
        path = os.fsdecode(requests.recv_bytes())
        try:
            table = DeltaTable(path)
            # Earlier releases have only the second way, which refuses vectors and mapped columns.
            rows = (
                table.scan() if hasattr(table, "scan") else table.to_pyarrow_dataset().scanner().to_reader()
            )
            reader = pa.RecordBatchReader.from_stream(rows)
            _send(engine.empty_batch(reader.schema), replies)
            for batch in reader:
                _send(batch, replies)
        except Exception:
            replies.send_bytes(_REFUSED)
        else:
            replies.send_bytes(_END)


def _send(batch: pa.RecordBatch, replies: Connection) -> None:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    replies.send_bytes(sink.getvalue())
