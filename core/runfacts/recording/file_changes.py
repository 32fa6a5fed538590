"""Telling from stamps whether a step's files were touched. Stamps only ever raise gaps."""

from collections.abc import Iterator

from blake3 import blake3

from runfacts.evidence.drivers import FileSet, Stamp, changed_at, inode_of
from runfacts.model.attempt import Watched
from runfacts.model.manifest import Gap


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
