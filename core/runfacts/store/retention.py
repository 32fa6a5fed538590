"""Deciding what `prune` keeps. Nothing here reads or writes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from msgspec import Struct

from runfacts.model.manifest import Entry, Run
from runfacts.model.paths import below, tree_folder
from runfacts.store.attempts import step_of
from runfacts.store.layout import RecordKey, run_name

# What has a history of its own: a role, a dataset or step, a partition and an environment.
Series = tuple[str, str, str | None, str | None]


class Policy(Struct, frozen=True, kw_only=True):
    """What the user asked to keep."""

    since: int  # all from this time on
    runs: int  # the last ones of each series
    signed: bool  # every signed manifest
    environment: str | None = None  # if set, all of every other environment


class StepRun(Struct, kw_only=True, gc=False, eq=False):
    """A manifest with its attempts, or an attempt that has no manifest: what is kept or removed as one."""

    time: int
    step: str = ""
    run_name: str = run_name("", None, None)
    environment: str | None = None
    series: tuple[Series, ...] = ()
    manifest_id: str | None = None  # of one that is in the store
    attempts: tuple[list[RecordKey], ...] = ()
    upstream: tuple[str, ...] = ()  # the manifests that it names
    earlier_states: tuple[str, ...] = ()  # those of them that only wrote what it then updated in place
    listings: tuple[str, ...] = ()
    may_produce: bool = False  # a step can still link to it
    settled: int | None = None  # since when every step could see that it succeeded
    is_signed: bool = False
    is_pinned: bool = False  # it is running, or cannot be read


def is_updated_in_place(entry: Entry, run: Run) -> bool:
    """Tell whether an input is the earlier state of one of the same step's outputs."""
    return entry.path is not None and any(
        output.root == entry.root
        and output.path is not None
        and (
            output.path == entry.path
            or (output.is_tree and bool(below(tree_folder(output.path, output.kind), entry.path)))
        )
        for output in run.outputs
    )


def series_of(run: Run, outputs: Iterable[Entry], written: Iterable[Entry] = ()) -> tuple[Series, ...]:
    """A REF names the last run that declared a dataset, and a reader links to the last that wrote it."""
    found: list[Series] = [
        (role, entry.id or "", entry.partition, run.environment)
        for role, entries in (("output", outputs), ("written", written))
        for entry in entries
    ]
    # The last run to remove a file is why that does not read as missing.
    removed = (("removed", removal.path, removal.root, run.environment) for removal in run.removed)
    return (*(found or [("step", run.transformation.id, None, run.environment)]), *removed)


def choose_kept(runs: list[StepRun], policy: Policy, running_since: int | None) -> set[StepRun]:
    """`running_since` is when the oldest of the steps that still run began."""
    newest_first = sorted(runs, key=lambda run: (run.time, run.manifest_id or ""), reverse=True)
    kept = {
        run
        for run in runs
        if run.is_pinned
        or run.time >= policy.since
        or (policy.signed and run.is_signed)
        or policy.environment not in (None, run.environment)
    }
    kept.update(_last_successes(newest_first, policy.runs, running_since))
    kept.update(_last_failures(newest_first, policy.runs))
    _add_ancestry(kept, {run.manifest_id: run for run in runs if run.manifest_id})
    # A step's failed tries stay with it, so that its run is still whole.
    steps = {step_of(keys[0].subject) for run in kept for keys in run.attempts}
    failures = (run for run in runs if not run.may_produce and not run.manifest_id)
    kept.update(run for run in failures if any(step_of(keys[0].subject) in steps for keys in run.attempts))
    return kept


def _last_successes(newest_first: list[StepRun], count: int, running_since: int | None) -> Iterator[StepRun]:
    """A running step may have read any state from the one that was the latest when it began."""
    successes: dict[Series, int] = defaultdict(int)
    reached: set[Series] = set()
    for run in (run for run in newest_first if run.may_produce):
        if any(successes[series] < count or series not in reached for series in run.series):
            yield run
        if run.settled is not None:
            for series in run.series:
                successes[series] += 1
            if running_since is None or run.settled < running_since:
                reached.update(run.series)


def _last_failures(newest_first: list[StepRun], count: int) -> Iterator[StepRun]:
    """One that is among the last tries is why a dataset reads as failed, and not as edited."""
    tries: dict[Series, int] = defaultdict(int)
    for run in newest_first:
        counted = {series for series in run.series if series[0] == "output"}
        counted.add(("step", run.step, None, run.environment))
        if not run.may_produce and any(tries[series] < count for series in counted):
            yield run
        for series in counted:
            tries[series] += 1


def _add_ancestry(kept: set[StepRun], manifests: dict[str, StepRun]) -> None:
    pending = list(kept)
    while pending:
        run = pending.pop()
        for ancestor in filter(None, map(manifests.get, run.upstream)):
            if ancestor not in kept and not _is_cut(run, ancestor):
                kept.add(ancestor)
                pending.append(ancestor)


def _is_cut(run: StepRun, ancestor: StepRun) -> bool:
    """Updates in place would keep each other for ever. Those of one run's steps are kept together."""
    if ancestor.manifest_id not in run.earlier_states:
        return False
    return ancestor.step == run.step or (bool(ancestor.earlier_states) and ancestor.run_name != run.run_name)
