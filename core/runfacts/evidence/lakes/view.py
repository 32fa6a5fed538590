"""One version of a table, or of a slice of it, and the digests that an entry keeps of it."""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NoReturn

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from runfacts.evidence import tables
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers import Stamp
from runfacts.evidence.lakes.commits import COMMIT_TICK_NS
from runfacts.evidence.lakes.folder import TableFolder
from runfacts.evidence.lakes.slices import files_in
from runfacts.evidence.lakes.versions import Commit, DataFile, LakeDriver, TableVersion
from runfacts.evidence.problems import blaming
from runfacts.model.canonical import Listing, listing_digest
from runfacts.model.manifest import Kind
from runfacts.model.snapshot import Snapshot
from runfacts.model.table import Slice, Table, TableOptions

MOST_COMMITS = 500  # how far back the last change of a slice's rows is looked for

# Files by their paths below the root, each with its size and digest.
Hashes = Mapping[str, tuple[int, str]]


class View:
    """The live files of a slice. To a recorder it looks like one file, whose stamp changes with its rows."""

    kind: Kind = "file"
    tick_ns = COMMIT_TICK_NS
    skew_ns = 0

    def __init__(
        self,
        folder: TableFolder,
        driver: LakeDriver,
        version: TableVersion,
        where: Slice,
        *,
        pinned: bool = False,
    ) -> None:
        self.folder = folder
        self._driver = driver
        self.version = version
        self.where = where
        self.names = [repr(where)]
        self.files = files_in(version.files, where)
        self._pinned = pinned
        self.snapshot = self._from_log()

    def _from_log(self) -> Snapshot:
        live = sorted((*self._inside(file.key), file.size or 0) for file in self.files)
        return replace(
            self.version.name,
            pinned=self._pinned,
            where=self.where,
            schema=digest_of(self.version.schema),
            files=digest_of(live),
            origin=digest_of(
                [self.version.name.uuid, sorted(self._inside(file.key) for file in self.origin)]
            ),
        )

    @cached_property
    def sizes(self) -> dict[str, int | None]:
        """Every file that the rows depend on, with the size that the log gives it."""
        vectors = dict.fromkeys(file.vector_path for file in self.files if file.vector_path)
        return {**vectors, **{file.path: file.size for file in self.files}}

    def commits(self) -> Iterator[Commit]:
        """Yield the recent commits, newest first. The manifests of an old one may be gone."""
        try:
            with blaming("damaged-log"):
                yield from islice(self.version.commits(), MOST_COMMITS)
        except UnresolvedError as error:
            if error.reason != "not-found":
                raise

    def at(self, wanted: Snapshot | None, where: Slice) -> "View":
        """Look at another version or slice of the same table. With none wanted, it is the newest."""
        with blaming("damaged-log"):
            version = self._driver.load(wanted)
        if version.name.uuid != self.snapshot.uuid:
            raise UnresolvedError("another-table")
        return View(self.folder, self._driver, version, where)

    def hash_files(self, paths: Iterable[str], budget: Budget | None = None) -> dict[str, tuple[int, str]]:
        """Hash those of these files that are there."""
        found = self.folder.hash({path: self.sizes[path] for path in paths}, budget or self.folder.budget)
        return {path: hashed for path, hashed in found.items() if hashed is not None}

    def with_hashes(self, hashes: Hashes) -> tuple[Snapshot, Listing]:
        """Complete the snapshot with the digests of as many of its files as are known."""
        listing = [(path, *hashes[path]) for path in sorted(self.sizes) if path in hashes]

        def content(file: DataFile) -> list[object]:
            data = hashes[file.path][1] if file.path in hashes else self._inside(file.key)[0]
            held = hashes.get(file.vector_path or "")
            vector = f"{held[1]}@{file.vector.rpartition('@')[2]}" if held else file.vector
            return [data, vector, repr(sorted(file.partition.items()))]

        snapshot = replace(
            self.snapshot,
            content=digest_of([self.snapshot.schema, sorted(map(content, self.files))]),
            listing=listing_digest(listing, "blake3"),
            unread=len(self.sizes) - len(listing),
        )
        return snapshot, listing

    def rows(self, options: TableOptions) -> Table:
        """Digest the rows, which gives what the same rows give in one Parquet file."""

        def digest(asked: Table) -> Table:
            from runfacts.evidence.tables import engine

            return engine.digest(self.version.batches(self.files), asked, self.folder.budget)

        return tables.digest_or_reason(digest, options, self.folder.budget)

    def stamps(self) -> list[Stamp]:
        time_ns = 0 if self._pinned else self._last_change[1]
        # Another partition's writer may add a column meanwhile, which changes none of a slice's values.
        state = [self.snapshot.origin, None if self.where else self.snapshot.schema]
        return [struct.pack("<q", time_ns) + bytes.fromhex(digest_of(state))[:16]]

    def hash(self, algorithms: Sequence[str], budget: Budget) -> NoReturn:
        raise UnresolvedError("not-a-file")

    def only(self, names: list[str]) -> NoReturn:
        raise UnresolvedError("not-a-file")

    def open(self, name: str) -> NoReturn:
        raise UnresolvedError("not-a-file")

    @property
    def origin(self) -> list[DataFile]:
        """The files as the last change of rows left them, before any compaction."""
        return self._last_change[0]

    @cached_property
    def _last_change(self) -> tuple[list[DataFile], int]:
        """Undo compaction back to the last change of rows. Return the files that it left, and its time."""
        files = {file.key: file for file in self.files}
        for commit in self.commits():
            added, removed = files_in(commit.added, self.where), files_in(commit.removed, self.where)
            if commit.changes_rows and (added or removed):
                return list(files.values()), commit.time_ns
            for file in added:
                files.pop(file.key, None)
            files.update((file.key, file) for file in removed)
        return list(files.values()), 0

    def _inside(self, key: tuple[str, str]) -> tuple[str, str]:
        """Name a file so that a copy of the table calls it the same."""
        return key[0].removeprefix(self.folder.path + "/"), key[1]


def digest_of(value: object) -> str:
    return blake3(msgspec.json.encode(value)).hexdigest()
