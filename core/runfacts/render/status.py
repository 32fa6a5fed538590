"""The answer of `status` as people read it."""

from collections.abc import Iterator

from runfacts.history.status import DatasetStatus, Status
from runfacts.model.text import counted
from runfacts.render.columns import aligned, short_time
from runfacts.render.terminal import Line, Span

RECORDS_ONLY = "Only records were read, so an edit or a loss that no run has met does not show."

_STYLES = {"ok": "green", "stale": "cyan", "unknown": "yellow"}
_MOST_SUGGESTIONS = 5


def status_lines(status: Status, store: str, *, is_narrowed: bool) -> Iterator[Line]:
    rows = [
        [("failed", "red"), (f"step {step.step}", "bold"), "-", step.message] for step in status.failed_steps
    ]
    if rows or status.datasets:
        titles = [(title, "dim") for title in ("STATE", "DATASET", "WRITTEN", "DETAIL")]
        yield from aligned([titles, *rows, *map(_row, status.datasets)])  # type: ignore[list-item]
        yield []
    if not status.datasets:
        yield [f"No dataset {'matches' if is_narrowed else 'is recorded'} in the store {store}."]
        return
    yield [(counted(len(status.datasets), "dataset"), "bold"), f": {summary_of(status)}."]
    if status.records_only:
        yield [(RECORDS_ONLY, "dim")]
    suggestions = (reason.suggestion for dataset in status.datasets for reason in dataset.reasons[:1])
    for suggestion in list(dict.fromkeys(filter(None, suggestions)))[:_MOST_SUGGESTIONS]:
        yield [("Next: ", "bold"), suggestion]


def summary_of(status: Status) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in status.summary.items() if count)


def detail_of(dataset: DatasetStatus) -> str:
    """Sum up a dataset's partitions, and give its worst reason."""
    total, parts = sum(dataset.partitions.values()), []
    if total:
        amiss = ", ".join(
            f"{count:,} {state}" for state, count in dataset.partitions.items() if state != "ok"
        )
        parts.append(counted(total, "partition") + (f" ({amiss})" if amiss else ""))
    if dataset.reasons:
        first, more = dataset.reasons[0], len(dataset.reasons) - 1
        where = "" if first.partition is None else f"{first.partition}: "
        parts.append(
            where + first.message + (f" (and {counted(more, 'more reason')})" if more and not total else "")
        )
    return "; ".join(parts)


def _row(dataset: DatasetStatus) -> list[Span]:
    written = short_time(dataset.recorded_at) if dataset.manifest else "-"
    return [
        (dataset.state, _STYLES.get(dataset.state, "red")),
        (dataset.id, "bold"),
        written,
        detail_of(dataset),
    ]
