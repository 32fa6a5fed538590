"""Telling from stamps whether a step's files were touched. Stamps only ever raise gaps."""

import os
from collections.abc import Iterator

from blake3 import blake3
from msgspec import Struct

from runfacts.evidence.clocks import TICK_NS
from runfacts.evidence.drivers import FileSet, Stamp, changed_at, inode_of, is_database
from runfacts.evidence.observe import Observer
from runfacts.model.attempt import Watched
from runfacts.model.manifest import Entry, Gap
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


def output_gap(watched: Watched, files: FileSet, stamps: list[Stamp], began_ns: int) -> Gap | None:
    """Return the gap for an output that holds files which the step did not write."""
    if watched.earlier == ():
        return None
    earlier = set(watched.earlier or ())
    untouched = sum(
        (watched.earlier is None or mark in earlier)
        # One declared after the step began may have been written by then, so the clock must agree.
        and not (watched.late and changed_at(stamp) >= began_ns - files.tick_ns)
        for mark, stamp in zip(marks(files, stamps), stamps, strict=True)
    )
    if not untouched or watched.incremental:
        return None
    code = "output-not-written" if untouched == len(stamps) else "output-has-earlier-files"
    return Gap(code, watched.entry.name)
