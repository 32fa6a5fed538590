"""The driver of Delta tables.

The log is replayed here, and deltalake runs only in a child process, to read rows. In the step's process it
would start a runtime after which it fails in every forked child, and it would log in to a store by itself.
"""

import json
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.drivers import FileSet, Stamp, changed_at
from runfacts.evidence.lakes.folder import TableFolder
from runfacts.evidence.lakes.versions import EXPIRED, Commit, DataFile
from runfacts.model.snapshot import Snapshot

if TYPE_CHECKING:
    from runfacts.evidence.tables.engine import Batches

Action = dict[str, Any]

_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10})|\.[0-9a-f-]{36})?\.(?:parquet|json)")
_FILE_FIELDS = ("path", "size", "partitionValues", "deletionVector")
_CHECKPOINT_COLUMNS = ["protocol", "metaData", "sidecar", *(f"add.{field}" for field in _FILE_FIELDS)]
_REPLACING = ("WRITE", "CREATE", "REPLACE", "TRUNCATE")  # how the names of operations that read no row start
_PHYSICAL_NAME = "delta.columnMapping.physicalName"
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


class DeltaDriver:
    """Reads `_delta_log`. A file of the log is parsed once, for as long as its stamp stays."""

    def __init__(self, folder: TableFolder) -> None:
        self.folder = folder
        self._actions: dict[tuple[str, Stamp], list[Action]] = {}
        self._versions: dict[tuple[tuple[str, Stamp], ...], DeltaVersion] = {}

    def load(self, wanted: Snapshot | None = None) -> "DeltaVersion":
        if (files := self.folder.list("_delta_log")) is None:
            raise UnresolvedError("not-found")
        log = _Log(files, self._actions)
        version = log.newest if wanted is None or wanted.version is None else int(wanted.version)
        names = log.files_of(version)
        key = tuple((name, log.stamps[name]) for name in names)
        if key not in self._versions:
            self._versions[key] = DeltaVersion(self.folder, log, version, names)
        return self._versions[key]


class _Log:
    """The log's folder as it was listed once."""

    def __init__(self, files: FileSet, parsed: dict[tuple[str, Stamp], list[Action]]) -> None:
        self._files = files
        self._parsed = parsed
        try:
            self.stamps = dict(zip(files.names, files.stamps(), strict=True))
        except UnresolvedError:  # a writer's temporary file has gone
            raise UnresolvedError("changed-while-read") from None
        parts: dict[tuple[int, str], list[str]] = defaultdict(list)
        for match in filter(None, map(_CHECKPOINT.fullmatch, files.names)):
            parts[int(match[1]), match[2] or match[0]].append(match[0])
        self._checkpoints = {
            version: names
            for (version, count), names in parts.items()
            if len(names) == (int(count) if count.isdigit() else 1)
        }
        commits = (int(name[:20]) for name in files.names if re.fullmatch(r"\d{20}\.json", name))
        self.newest = max([*commits, *self._checkpoints], default=0)

    def files_of(self, version: int) -> list[str]:
        """Name the checkpoint and the commits that a version is made of."""
        if version > self.newest:
            raise UnresolvedError("version-unknown")
        start = max((found for found in self._checkpoints if found <= version), default=-1)
        commits = []
        for number in range(version, start, -1):
            if _commit_file(number) not in self.stamps:
                raise UnresolvedError(EXPIRED if version < self.newest else "damaged-log")
            commits.append(_commit_file(number))
        return [*self._checkpoints.get(start, ()), *reversed(commits)]

    def actions(self, name: str) -> list[Action]:
        key = (name, self.stamps[name])
        if key not in self._parsed:
            self._parsed[key] = self._parse(name)
        return self._parsed[key]

    def _parse(self, name: str) -> list[Action]:
        with self._files.open(name) as file:
            if name.endswith(".json"):
                actions = [msgspec.json.decode(line) for line in file if line.strip()]
            else:
                import pyarrow.parquet as pq

                actions = pq.ParquetFile(file).read(_CHECKPOINT_COLUMNS, use_threads=False).to_pylist()
        for action in actions:
            (action.get("add") or {}).pop("stats", None)  # most of a log's size
        sidecars = [
            action["sidecar"]["path"].rpartition("/")[2] for action in actions if action.get("sidecar")
        ]
        return actions + [action for name in sidecars for action in self._parse(f"_sidecars/{name}")]


class DeltaVersion:
    """The state that a checkpoint and the commits after it add up to."""

    def __init__(self, folder: TableFolder, log: _Log, version: int, names: Iterable[str]) -> None:
        self._folder = folder
        self._log = log
        self._version = version
        self._commits: dict[int, Commit] = {}
        latest: Action = {}
        adds: dict[tuple[str, str], Action] = {}
        for name in names:
            folder.budget.spend()
            actions = log.actions(name)
            # Within one commit the order of actions means nothing.
            for removed in _of_kind(actions, "remove"):
                adds.pop(_key(removed), None)
            adds.update((_key(added), added) for added in _of_kind(actions, "add"))
            latest.update((kind, new) for kind in ("protocol", "metaData") for new in _of_kind(actions, kind))
        self._protocol, self._metadata = latest["protocol"], latest["metaData"]
        if any(feature.startswith("catalog") for feature in self._protocol.get("readerFeatures") or ()):
            raise UnresolvedError("catalog-managed")
        schema = json.loads(self._metadata["schemaString"])
        self._columns = {_physical_name(field): field["name"] for field in schema["fields"]}
        self.name = Snapshot(format="delta", uuid=self._metadata["id"], version=str(version))
        self.schema = json.dumps(_without_remarks(schema), sort_keys=True)
        self.files: Sequence[DataFile] = [self._file(added) for added in adds.values()]
        self._adds = {file.key: added for file, added in zip(self.files, adds.values(), strict=True)}

    def commits(self) -> Iterator[Commit]:
        for version in range(self._version, -1, -1):
            if _commit_file(version) not in self._log.stamps:
                return
            if version not in self._commits:
                self._commits[version] = self._commit(version)
            yield self._commits[version]

    def batches(self, files: Sequence[DataFile]) -> "Batches":
        from runfacts.evidence.lakes import delta_reader

        metadata = {**self._metadata, "format": {"provider": "parquet", "options": {}}}
        metadata["configuration"] = dict(metadata.get("configuration") or {})
        head = [{"protocol": _given(self._protocol)}, {"metaData": _given(metadata)}]
        return delta_reader.batches(self._folder, head, [(file, self._adds[file.key]) for file in files])

    def _commit(self, version: int) -> Commit:
        actions = self._log.actions(_commit_file(version))
        info: Action = next(_of_kind(actions, "commitInfo"), {})
        added, removed = list(_of_kind(actions, "add")), list(_of_kind(actions, "remove"))
        predicate = (info.get("operationParameters") or {}).get("predicate")
        replaces = str(info.get("operation")).startswith(_REPLACING)
        if predicate not in (None, "[]"):  # unless it names partitions alone, it keeps some rows of a file
            words = set(re.findall(r"\w+", re.sub(r"'[^']*'", "", str(predicate))))
            others = set(self._columns.values()).difference(self._metadata["partitionColumns"])
            replaces = replaces and words.isdisjoint(others)
        return Commit(
            str(version),
            int(info.get("timestamp") or 0) * 10**6 or changed_at(self._log.stamps[_commit_file(version)]),
            [self._file(action) for action in added],
            [self._file(action) for action in removed],
            changes_rows=any(action.get("dataChange", True) for action in (*added, *removed)),
            rewrites=not replaces,
        )

    def _file(self, action: Action) -> DataFile:
        values: Any = action.get("partitionValues")
        if values is None:  # a removal need not say
            folders = (step.split("=", 1) for step in unquote(action["path"]).split("/")[:-1] if "=" in step)
            values = [(unquote(name), unquote(value)) for name, value in folders]
        partition = {
            self._columns.get(name) or str(name): value or None for name, value in dict(values).items()
        }
        vector = action.get("deletionVector")
        holder = _vector_file(vector) if vector else None
        return DataFile(
            self._folder.path_of(unquote(action["path"])),
            action.get("size"),
            partition,
            _key(action)[1],
            holder and self._folder.path_of(holder),
        )


def _vector_file(vector: Action) -> str | None:
    """Name the file that holds a deletion vector, unless the log itself does."""
    kind, text = vector["storageType"], vector["pathOrInlineDv"]
    if kind != "u":
        return unquote(text) if kind == "p" else None
    prefix, number = text[:-20], 0
    for start in range(len(prefix), len(text), 5):
        digits = reversed(text[start : start + 5])
        number = number << 32 | sum(_Z85.index(digit) * 85**power for power, digit in enumerate(digits))
    return f"{prefix}{'/' if prefix else ''}deletion_vector_{uuid.UUID(int=number)}.bin"


def _commit_file(version: int) -> str:
    return f"{version:020}.json"


def _of_kind(actions: Iterable[Action], kind: str) -> Iterator[Action]:
    return (action[kind] for action in actions if action.get(kind))


def _given(action: Action) -> Action:
    return {name: value for name, value in action.items() if value is not None}


def _key(action: Action) -> tuple[str, str]:
    vector = action.get("deletionVector")
    name = f"{vector['storageType']}{vector['pathOrInlineDv']}@{vector.get('offset') or 0}" if vector else ""
    return unquote(action["path"]), name


def _physical_name(field: Action) -> str:
    return str((field.get("metadata") or {}).get(_PHYSICAL_NAME, field["name"]))


def _without_remarks(kind: Any) -> Any:
    """Keep of a type what decides the rows: a comment or a constraint does not."""
    if not isinstance(kind, dict):
        return kind
    if kind["type"] == "struct":
        return [
            [field["name"], _physical_name(field), _without_remarks(field["type"])]
            for field in kind["fields"]
        ]
    return {key: _without_remarks(value) for key, value in kind.items() if not key.endswith("Null")}
