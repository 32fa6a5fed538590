"""`log` and `which` as tables."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from runfacts.model.text import listed
from runfacts.render.columns import aligned, short_time, state
from runfacts.render.terminal import Line, Span

if TYPE_CHECKING:
    from runfacts.history.log import Log, Row
    from runfacts.history.which import Which

CUT_SHORT: Line = [("The search ran out of time, so this may not be all: raise --search-seconds.", "yellow")]
_MORE: Line = [("There are earlier ones: raise --limit.", "dim")]


def log_lines(log: "Log", store: str) -> Iterator[Line]:
    if not log.attempts:
        yield [f"Nothing is recorded in the store {store}."]
        return
    titles = ("TIME", "STATE", "MANIFEST", "STEP", "OUTPUTS", "CONTENT", "RUN")
    yield from aligned([[(title, "dim") for title in titles], *map(_log_row, log.attempts)])
    if log.more:
        yield _MORE


def _log_row(row: "Row") -> list[Span]:
    retry = f" (try {row.attempt})" if row.attempt and row.attempt > 1 else ""
    digest = row.outputs[0].digest if len(row.outputs) == 1 else None
    return [
        short_time(row.time),
        state(row.state),
        (row.manifest or "-")[:12],
        ((row.step or "?") + retry, "bold"),
        listed([output.name for output in row.outputs], 2) or "-",
        (digest or "-")[:8],
        (row.run_id or "?") if row.job is None else f"{row.job}/{row.run_id}",
    ]


def which_lines(answer: "Which") -> Iterator[Line]:
    name: list[Span] = [(answer.file, "bold"), (f" (blake3 {answer.digest[:12]})", "dim")]
    if answer.writers:
        yield [*name, " was written by:"]
    elif answer.unsearched or answer.cut_short:
        yield [*name, " has no known writer", ", and was read by:" if answer.readers else "."]
    elif answer.readers:
        yield [*name, " was written by no recorded run, but read by:"]
    else:
        yield [*name, " was written by no recorded run, and read by none."]
    yield from aligned(
        [
            "",
            match.manifest.id[:12],
            short_time(match.manifest.recorded_at),
            state(match.state),
            (match.manifest.step, "bold"),
            f"as {'code ' if match.role else ''}{match.dataset}"
            + (f" ({match.path})" if match.path not in (None, match.dataset) else ""),
            (f"run {match.manifest.run_id}", "dim"),
        ]
        for match in (*answer.writers, *answer.readers)
    )
    if last := answer.last_writer:
        run = f"{last.manifest.step} ({last.manifest.id[:12]}, {short_time(last.manifest.recorded_at)})"
        yield [f"The last run to write there was {run}, and it wrote other bytes."]
    if answer.cut_short:
        yield CUT_SHORT
    if answer.unsearched:
        ids = listed([manifest_id[:12] for manifest_id in answer.unsearched])
        yield [(f"Not searched, because a manifest or listing is damaged or lost: {ids}.", "yellow")]
    if answer.more:
        yield _MORE
