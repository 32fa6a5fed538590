"""`status`: the state of every dataset of a store, with its partitions summed up."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, get_args

from runfacts.evidence.budget import Budget, Progress
from runfacts.history.present import Latest, Present, last_attempts, latest_of_all
from runfacts.history.problems import Examination, Problem, State
from runfacts.model.manifest import Record
from runfacts.model.times import format_time
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import AttemptView

STATES: tuple[State, ...] = get_args(State)
ALERTS: tuple[State, ...] = ("failed", "missing", "edited")
MOST_REASONS = 100  # for one dataset


class Reason(Record, frozen=True, kw_only=True):
    """Why a dataset, or one partition of it, is not `ok`."""

    state: State
    message: str
    partition: str | None = None
    suggestion: str | None = None


class DatasetStatus(Record, frozen=True, kw_only=True):
    """One dataset. Its state is the worst of its partitions', and its manifest the newest of theirs."""

    id: str
    state: State
    reasons: tuple[Reason, ...]  # the worst first
    partitions: dict[State, int] = {}  # how many are in each state
    step: str | None = None
    manifest: str | None = None
    recorded_at: str | None = None


class FailedStep(Record, frozen=True, kw_only=True):
    """A step whose last attempt failed, and of which no dataset tells."""

    step: str
    message: str


class Status(Record, frozen=True, kw_only=True):
    """The answer of `status`."""

    records_only: bool
    summary: dict[State, int]
    datasets: tuple[DatasetStatus, ...]  # the worst first, then by id
    failed_steps: tuple[FailedStep, ...]

    @property
    def exit_code(self) -> int:
        if self.failed_steps or any(self.summary[state] for state in ALERTS):
            return 1
        return 2 if self.summary["unknown"] or not self.datasets else 0


class Selection(NamedTuple):
    """Shell patterns for the datasets and steps to take. With no `patterns`, all are."""

    patterns: Sequence[str] = ()
    excluded: Sequence[str] = ()

    def takes(self, name: str) -> bool:
        def matches(patterns: Sequence[str]) -> bool:
            return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)

        return (not self.patterns or matches(self.patterns)) and not matches(self.excluded)


class Assessment(NamedTuple):
    """A status, with the records that it rests on."""

    status: Status
    present: Present
    steps: dict[str, AttemptView]  # the last attempt of each


def survey(catalog: Catalog, selection: Selection, progress: Progress, *, records_only: bool) -> Assessment:
    """Find the state of the selected datasets. Only their data and their ancestors' is read."""
    progress.begin("Listing datasets")
    names, found = catalog.datasets(), []
    progress.begin("Reading records", len(names))
    for latest in latest_of_all(catalog, names):
        found += [latest] if latest else []
        progress.advance(1)
    progress.begin("Checking records")
    present, steps = Present(catalog, found), last_attempts(catalog)
    chosen = [latest for latest in found if selection.takes(latest.id)]
    wanted = present.above(head.node.id for latest in chosen for head in latest.heads.values())
    examination = Examination(present, catalog, Budget(progress=progress.advance), records_only=records_only)
    if not records_only:
        progress.begin("Hashing", examination.size(wanted), in_bytes=True)
    examination.run(wanted)

    datasets = filter(None, (_summed_up(latest, examination) for latest in chosen))
    ordered = tuple(sorted(datasets, key=lambda dataset: (STATES.index(dataset.state), dataset.id)))
    told = {attempt.id for latest in found for attempt in latest.setbacks.values()}
    failed = (
        FailedStep(step=step, message=_of_attempt(attempt).reason)
        for step, attempt in steps.items()
        if attempt.record and attempt.record.outcome == "failed"
        if attempt.id not in told and selection.takes(step)
    )
    counts = Counter(dataset.state for dataset in ordered)
    summary = {state: counts[state] for state in STATES}
    status = Status(records_only=records_only, summary=summary, datasets=ordered, failed_steps=tuple(failed))
    return Assessment(status, present, steps)


def _summed_up(latest: Latest, examination: Examination) -> DatasetStatus | None:
    by_partition = dict(_problems_by_partition(latest, examination))
    if not by_partition:
        return None
    reasons = [
        Reason(state=problem.state, message=problem.reason, partition=partition, suggestion=problem.remedy)
        for partition in sorted(by_partition, key=lambda partition: partition or "", reverse=True)
        for problem in by_partition[partition]
    ]
    counts = Counter(
        _worst(problems) for partition, problems in by_partition.items() if partition is not None
    )
    newest = latest.newest
    return DatasetStatus(
        id=latest.id,
        state=_worst(reasons),
        reasons=tuple(sorted(reasons, key=lambda reason: STATES.index(reason.state))[:MOST_REASONS]),
        partitions={state: counts[state] for state in STATES if counts[state]},
        step=newest.run.transformation.id if newest else None,
        manifest=newest.id if newest else None,
        recorded_at=newest.run.recorded_at if newest else None,
    )


def _problems_by_partition(
    latest: Latest, examination: Examination
) -> Iterator[tuple[str | None, list[Problem]]]:
    for partition in {*latest.heads, *latest.setbacks}:
        head, attempt = latest.heads.get(partition), latest.setbacks.get(partition)
        problems: list[Problem] = []
        if head is not None and head.output is None:
            reason = f"its latest manifest, {head.node.id[:12]}, cannot be used: {head.node.problem}"
            problems = [Problem("unknown", reason, "Run runfacts reindex to list the store's damage.")]
        elif head is not None and head.output is not None:
            key = head.node.id, head.output.name
            if key in examination.scratch and attempt is None:
                continue
            own = () if key in examination.replaced else examination.problems[head.node.id]
            problems = [problem for problem in own if problem.output in (None, head.output)]
        # An attempt that went wrong, or is at work, may itself have changed or removed the output.
        if attempt is not None or None in latest.setbacks:
            problems = [problem for problem in problems if problem.state not in ALERTS]
        yield partition, [_of_attempt(attempt), *problems] if attempt else problems


def _of_attempt(attempt: AttemptView) -> Problem:
    outcome, start = attempt.record.outcome if attempt.record else None, attempt.start
    began = (start.started_at if start else format_time(attempt.time))[:19].replace("T", " ")
    step = start.run.transformation.id if start else "its step"
    where = (f" in run {start.run.run_id}" if start else "") + f", begun {began}Z"
    if outcome == "failed":
        return Problem("failed", f"{step} failed{where}")
    if outcome is None:
        return Problem("unknown", f"{step} is still running or was killed{where}")
    return Problem(
        "unknown", f"{step} left no manifest{where}", "The step's log says why it was not recorded."
    )


def _worst(problems: Iterable[Problem | Reason]) -> State:
    return min((problem.state for problem in problems), key=STATES.index, default="ok")
