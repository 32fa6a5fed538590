"""An attempt's records: that it started, and how it ended."""

from typing import Final, Literal

from msgspec import Struct

from runfacts.model.manifest import Entry, Gap, Run
from runfacts.model.snapshot import Snapshot

START_SCHEMA: Final = "runfacts.attempt-start/v1"

OVERLAP: Final = "attempts-overlapped"

Outcome = Literal["succeeded", "failed", "skipped"]


class _AttemptRecord(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """Unknown keys are ignored here, since no verdict rests on these records' content."""


class Watched(_AttemptRecord, frozen=True, kw_only=True):
    """An entry as a running step holds it, with what finish needs to tell whether its files were touched."""

    entry: Entry
    stamp: str | None = None  # an input's: a hash of the names and stats of its files
    copy: str | None = None  # an input's: a hash of its files' inodes, which another machine's copy lacks
    # An output's: a hash of the name and stat of each file already there. None if they were not seen.
    earlier: tuple[str, ...] | None = ()
    earlier_listing: str | None = None  # in a store, stands for a long `earlier`
    late: bool = False  # not looked at before the step began, so `earlier` alone cannot tell what it wrote
    incremental: bool = False
    version: Snapshot | None = None  # an output's, if it was a Delta or Iceberg table already
    table: bool | dict[str, object] | None = None


class Declarations(_AttemptRecord, frozen=True, kw_only=True):
    code: tuple[Watched, ...] = ()
    inputs: tuple[Watched, ...] = ()
    outputs: tuple[Watched, ...] = ()
    gaps: tuple[Gap, ...] = ()


class Start(_AttemptRecord, frozen=True, kw_only=True):
    """Written before the step runs. Its `run` has no datasets yet: they are in `declared`."""

    schema: str
    started_at: str
    run: Run
    declared: Declarations = Declarations()


class End(_AttemptRecord, frozen=True, kw_only=True):
    """An end record as release 0.1 wrote it. Now its name says all."""

    schema: str
    ended_at: str | None = None
    outcome: Outcome


class Attempt(Struct, frozen=True):
    """What a store knows of one attempt. With no outcome, it is still running or was killed."""

    id: str
    manifest_id: str | None = None
    outcome: Outcome | None = None
    overlapped: bool = False  # another attempt set out to write one of its outputs while it ran
    ended: int | None = None  # in microseconds; see `Attempts.ended`


def gaps_of(run: Run, attempt: Attempt | None) -> tuple[Gap, ...]:
    """Return a run's gaps, with the one that may be found only after its manifest is sealed."""
    if attempt is None or not attempt.overlapped or any(gap.code == OVERLAP for gap in run.gaps):
        return run.gaps
    return (*run.gaps, Gap(OVERLAP, run.transformation.id))
