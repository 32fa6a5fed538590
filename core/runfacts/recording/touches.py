"""Telling from stamps whether a step's files were touched. Stamps only ever raise gaps."""

from collections.abc import Iterator

from blake3 import blake3

from runfacts.evidence.source import Selection, Stamp, changed_at
from runfacts.model.attempt import Watched
from runfacts.model.manifest import Gap


def fingerprint(files: Selection, stamps: list[Stamp]) -> str:
    """One hash of all names and stamps."""
    return blake3("\0".join(files.names).encode() + b"\0" + b"".join(stamps)).hexdigest(16)


def marks(files: Selection, stamps: list[Stamp]) -> Iterator[str]:
    """A hash of each name and stamp."""
    for name, stamp in zip(files.names, stamps, strict=True):
        yield blake3(stamp + name.encode()).hexdigest(8)


def output_gap(watched: Watched, files: Selection, stamps: list[Stamp], began_ns: int) -> Gap | None:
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
    if untouched and untouched == len(stamps):
        return Gap("output-not-written", watched.entry.name)
    if untouched and not watched.incremental:
        return Gap("output-has-earlier-files", watched.entry.name)
    return None
