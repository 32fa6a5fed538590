"""The driver of Iceberg tables. It asks no catalog: the newest metadata file in the folder is the table."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NoReturn

from pyiceberg.expressions import AlwaysTrue
from pyiceberg.io import FileIO, InputFile
from pyiceberg.manifest import DataFileContent, ManifestEntryStatus, read_manifest_list
from pyiceberg.serializers import FromInputFile
from pyiceberg.table.snapshots import Operation, ancestors_of

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.drivers import FileSet, Stamp
from runfacts.evidence.lakes.folder import TableFolder
from runfacts.evidence.lakes.formats import ICEBERG
from runfacts.evidence.lakes.versions import EXPIRED, Commit, DataFile
from runfacts.evidence.problems import TableError, blaming
from runfacts.evidence.tables import engine
from runfacts.evidence.tables.engine import Batches
from runfacts.model.snapshot import Snapshot

NO_SNAPSHOT = "none"  # the version of a table that has never been written


class IcebergDriver:
    """Reads `metadata`. What it has parsed is kept for as long as the folder's stamps stay."""

    def __init__(self, folder: TableFolder) -> None:
        self._folder = folder
        self._stamps: list[Stamp] = []
        self._versions: dict[tuple[str, int], IcebergVersion] = {}

    def load(self, wanted: Snapshot | None = None) -> "IcebergVersion":
        log = self._folder.list(ICEBERG.log)
        if log is None or not ICEBERG.is_log(log.names):
            raise UnresolvedError("not-found")
        if (stamps := log.stamps()) != self._stamps:
            self._table = _Table(self._folder, self._newest(log))
            self._stamps, self._versions = stamps, {}
        metadata, wanted = self._table.metadata, wanted or Snapshot()
        current = metadata.current_snapshot()
        version = wanted.version or (str(current.snapshot_id) if current else NO_SNAPSHOT)
        key = (version, metadata.current_schema_id if wanted.schema_id is None else wanted.schema_id)
        if key not in self._versions:
            self._versions[key] = IcebergVersion(self._table, *key)
        return self._versions[key]

    def _newest(self, log: FileSet) -> Any:
        """Choose among the files that no other follows. The highest number is not enough.

        A dropped table leaves its files, and the next one starts at 0. A failed attempt to create the table
        leaves a file with no snapshot, and the loser of two commits a later file of the same number.
        """
        by_number = defaultdict(list)
        for name in log.names:
            if match := re.fullmatch(ICEBERG.log_file, name):
                by_number[int(match[1] or match[2])].append(name)
        ends = [
            (number, name)
            for number, names in by_number.items()
            if len(names) > len(by_number.get(number + 1, ()))
            for name in names
        ]
        paths = (self._folder.path_of(f"{ICEBERG.log}/{name}") for _, name in ends)
        found = [FromInputFile.table_metadata(_File(self._folder, path, path)) for path in paths]
        table = max(
            found, key=lambda metadata: (bool(metadata.snapshots), metadata.last_updated_ms)
        ).table_uuid
        ranks = [
            (metadata.table_uuid == table, number, -metadata.last_updated_ms)
            for (number, _), metadata in zip(ends, found, strict=True)
        ]
        return found[ranks.index(max(ranks))]


class _File(InputFile):
    def __init__(self, folder: TableFolder, location: str, path: str) -> None:
        super().__init__(location)
        self._folder = folder
        self._path = path

    def __len__(self) -> int:
        with self.open() as file:
            return int(file.seek(0, 2))

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return self._folder.open(self._path)


class _Table(FileIO):
    """One metadata file, and pyiceberg's way to the files that it names: through the table's root."""

    def __init__(self, folder: TableFolder, metadata: Any) -> None:
        super().__init__()
        self.folder = folder
        self.metadata = metadata
        self._entries: dict[str, list[tuple[Any, DataFile]]] = {}

    def new_input(self, location: str) -> InputFile:
        return _File(self.folder, location, self.path_of(location))

    def new_output(self, location: str) -> NoReturn:
        raise PermissionError("runfacts only reads")

    def delete(self, location: object) -> NoReturn:
        raise PermissionError("runfacts only reads")

    def path_of(self, location: str) -> str:
        """Iceberg names files by URL. Those inside the table follow it when it is copied."""
        return self.folder.path_of(location.removeprefix(self.metadata.location.rstrip("/") + "/"))

    def entries(self, snapshot: Any, *, own: bool = False) -> Iterator[tuple[Any, DataFile]]:
        """Yield the entries of a snapshot's manifests, or with `own` those that it added and removed."""
        for manifest in read_manifest_list(self.new_input(snapshot.manifest_list)):
            if own and manifest.added_snapshot_id != snapshot.snapshot_id:
                continue
            if manifest.manifest_path not in self._entries:
                self.folder.budget.spend()
                spec = self.metadata.specs()[manifest.partition_spec_id]
                entries = manifest.fetch_manifest_entry(self, discard_deleted=False)
                self._entries[manifest.manifest_path] = [
                    (entry, self._file(entry.data_file, spec)) for entry in entries
                ]
            for entry, file in self._entries[manifest.manifest_path]:
                if not own or entry.snapshot_id == snapshot.snapshot_id:
                    yield entry, file

    def _file(self, stored: Any, spec: Any) -> DataFile:
        partition = {}
        for position, field in enumerate(spec.fields):
            value, kind = stored.partition[position], self._source_types[field.source_id]
            partition[field.name] = None if value is None else field.transform.to_human_string(kind, value)
        deletes = "" if stored.content == DataFileContent.DATA else stored.content.name
        return DataFile(self.path_of(stored.file_path), stored.file_size_in_bytes, partition, deletes)

    @cached_property
    def _source_types(self) -> dict[int, Any]:
        schemas = self.metadata.schemas
        return {field: schema.find_type(field) for schema in schemas for field in schema.field_ids}


class IcebergVersion:
    """One snapshot, read with one schema."""

    def __init__(self, table: _Table, version: str, schema_id: int) -> None:
        metadata = table.metadata
        self._table = table
        self._snapshot = None if version == NO_SNAPSHOT else metadata.snapshot_by_id(int(version))
        self._schema = metadata.schema_by_id(schema_id)
        if self._schema is None or (self._snapshot is None and version != NO_SNAPSHOT):
            raise UnresolvedError(EXPIRED)
        self._commits: dict[int, Commit] = {}
        self.name = Snapshot(
            format="iceberg", uuid=str(metadata.table_uuid), version=version, schema_id=schema_id
        )
        self.schema = json.dumps(
            [[field.field_id, field.name, str(field.field_type)] for field in self._schema.fields]
        )
        entries = table.entries(self._snapshot) if self._snapshot else ()
        self.files: Sequence[DataFile] = [
            file for entry, file in entries if entry.status != ManifestEntryStatus.DELETED
        ]

    def commits(self) -> Iterator[Commit]:
        for snapshot in ancestors_of(self._snapshot, self._table.metadata):
            if snapshot.snapshot_id not in self._commits:
                self._commits[snapshot.snapshot_id] = self._commit(snapshot)
            yield self._commits[snapshot.snapshot_id]

    def batches(self, files: Sequence[DataFile]) -> Batches:
        from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow
        from pyiceberg.table import DataScan

        if any(file.vector == DataFileContent.EQUALITY_DELETES.name for file in files):
            raise TableError("equality-deletes")
        table, chosen = self._table, {file.path for file in files}
        yield engine.empty_batch(schema_to_pyarrow(self._schema, include_field_ids=False))
        if self._snapshot is None:
            return
        with blaming("rows-refused"):
            scan = ArrowScan(table.metadata, table, self._schema, AlwaysTrue())
            for task in DataScan(table.metadata, table, snapshot_id=self._snapshot.snapshot_id).plan_files():
                if table.path_of(task.file.file_path) in chosen:
                    yield from scan.to_record_batches([task])  # one at a time: it holds all that it reads

    def _commit(self, snapshot: Any) -> Commit:
        entries = list(self._table.entries(snapshot, own=True))
        added, removed = (
            [file for entry, file in entries if entry.status == status]
            for status in (ManifestEntryStatus.ADDED, ManifestEntryStatus.DELETED)
        )
        operation = snapshot.summary.operation if snapshot.summary else None
        return Commit(
            str(snapshot.snapshot_id),
            snapshot.timestamp_ms * 10**6,
            added,
            removed,
            changes_rows=operation != Operation.REPLACE,
            rewrites=bool(added and removed),
        )
