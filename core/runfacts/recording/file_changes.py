"""Telling from stamps whether a step's files were touched. A stamp never stands in for a digest."""

import os
from collections.abc import Collection, Iterator
from typing import Any

from blake3 import blake3
from msgspec import Struct
from msgspec.structs import replace

from runfacts.evidence.clocks import TICK_NS
from runfacts.evidence.drivers import FileSet, Stamp, changed_at, inode_of, is_database, is_same_write
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.attempt import Watched
from runfacts.model.canonical import TREE_SUFFIX, listing_digest
from runfacts.model.manifest import Entry
from runfacts.model.paths import below, join, tree_folder, tree_takes
from runfacts.urls import scheme_of


class FileState(Struct, frozen=True):
    """The stamps of some datasets. Two states are equal if no file was touched between them."""

    fingerprints: list[str | None]
    last_writes: list[int]  # of each dataset that is files, at the latest; 0 if it has none
    database_writes: dict[str, int]  # by the id of each table in a DuckDB file, which has the only stamp

    def written_since(self, time_ns: int) -> bool:
        """Tell whether each dataset that is files has one that was written since then."""
        return all(written >= time_ns for written in self.last_writes)


def file_state(entries: list[Entry], observer: Observer) -> FileState:
    state = FileState([], [], {})
    for entry in entries:
        base = observer.roots.base(entry.root) if entry.path is not None else None
        if base is not None and not is_database(base):
            files, stamps = observer.try_stat(entry) or (None, [])
            state.fingerprints.append(fingerprint(files, stamps) if files else None)
            state.last_writes.append(
                max(map(changed_at, stamps), default=0) + (files.tick_ns if files else 0)
            )
        elif base is not None and scheme_of(base) == "duckdb":
            paths = filter(os.path.exists, (base.partition(":///")[2] + suffix for suffix in ("", ".wal")))
            if times := [os.stat(path).st_ctime_ns for path in paths]:
                state.database_writes[entry.id or ""] = max(times) + TICK_NS
    return state


def fingerprint(files: FileSet, stamps: list[Stamp]) -> str:
    """One hash of all names and stamps."""
    return blake3("\0".join(files.names).encode() + b"\0" + b"".join(stamps)).hexdigest(16)


def copy_mark(stamps: list[Stamp]) -> str:
    """A hash that tells these files from a copy of them."""
    return blake3(b"".join(map(inode_of, stamps))).hexdigest(8)


def predates(files: FileSet | None, stamps: list[Stamp], began_ns: int) -> bool:
    """Tell whether one file was last written before a step began. A tree may have lost a file since."""
    if files is None or files.kind != "file":
        return False
    return changed_at(stamps[0]) < began_ns - files.tick_ns - files.skew_ns


def marks(files: FileSet, stamps: list[Stamp]) -> Iterator[str]:
    """A hash of each name and stamp."""
    for name, stamp in zip(files.names, stamps, strict=True):
        yield blake3(stamp + name.encode()).hexdigest(8)


def left_in_place(watched: Watched, files: FileSet, stamps: list[Stamp], began_ns: int) -> set[str]:
    """Return the names of an output's files that the step did not write."""
    if watched.earlier == ():
        return set()
    earlier = set(watched.earlier or ())
    return {
        name
        for name, mark, stamp in zip(files.names, marks(files, stamps), stamps, strict=True)
        if (watched.earlier is None or mark in earlier)
        # One declared after the step began may have been written by then, so the clock must agree.
        and not (watched.late and changed_at(stamp) >= began_ns - files.tick_ns)
    }


def part_of(tree: Observation, names: Collection[str]) -> Observation:
    """Cut some files out of a tree that has been hashed."""
    digests: dict[Any, str] = {}
    listings, size = {}, 0
    for algorithm, digest in tree.entry.digests.items():
        listing = [row for row in tree.listings[digest] if row[0] in names]
        digests[algorithm] = listing_digest(listing, algorithm.removesuffix(TREE_SUFFIX))
        listings[digests[algorithm]], size = listing, sum(row[1] for row in listing)
    entry = replace(
        tree.entry, digests=digests, bytes=size, subset=True, table=None, version=None, value=None
    )
    return Observation(entry, listings)


def touched(entry: Entry, before: dict[str, Stamp], now: dict[str, Stamp]) -> dict[str, bool]:
    """Return the path of each file that was written, added or removed, and whether it is gone."""
    names = [
        name
        for name in before.keys() | now.keys()
        if name not in before or name not in now or not is_same_write(before[name], now[name])
    ]
    folder = tree_folder(entry.path or "", entry.kind)
    return {join(folder, name) if entry.is_tree else folder: name not in now for name in names}


def holds(output: Entry, root: str | None, file: str) -> bool:
    """Tell whether an output that was declared whole takes in the file at this path."""
    if output.path is None or output.root != root or output.subset:
        return False
    name = below(tree_folder(output.path, output.kind), file) if output.is_tree else None
    return output.path == file or bool(name and tree_takes(output.path, output.kind, output.exclude, name))
