"""The answer of `why` as people read it."""

from collections.abc import Iterator, Sequence

from runfacts.history.subjects import Brief
from runfacts.history.why.causes import Cause, Explanation
from runfacts.model.text import counted, listed
from runfacts.render.columns import aligned, short_time
from runfacts.render.terminal import Line, Span

MOST_SHOWN = 20
_PATH_ENDS = 4

_HEADLINES = {
    "changed": ("changed", "bold red"),
    "unchanged": ("did not change", "bold green"),
    "unknown": ("may have changed: the manifests cannot tell", "bold yellow"),
    "first-run": ("has no earlier run to compare with", "bold yellow"),
}


def why_lines(answer: Explanation) -> Iterator[Line]:
    yield [(answer.dataset, "bold"), " ", _HEADLINES[answer.status]]
    sides = (("baseline", answer.baseline), ("candidate", answer.candidate))
    yield from aligned(_side(name, side) for name, side in sides if side is not None)
    yield from (["  ", change] for change in answer.changes[:MOST_SHOWN] if answer.status != "unknown")
    roots = "Root cause" if len(answer.causes) == 1 else f"{len(answer.causes):,} root causes"
    title = roots if answer.certain else "Where the change entered, as far as digests prove it"
    yield from _section(title, "red", answer.causes)
    if answer.status == "changed" and not answer.causes:
        yield from ([], [("No cause is proven.", "bold yellow")])
    yield from _section("Where the trail ends", "yellow", answer.trail_ends)
    yield from _section("Suspects, which no digest ties to it", "yellow", answer.suspects)
    shown = (*answer.causes[:MOST_SHOWN], *answer.trail_ends[:MOST_SHOWN])
    suggestions = dict.fromkeys(cause.suggestion for cause in shown if cause.suggestion)
    if answer.notes or suggestions:
        yield []
    for label, texts in (("Note: ", answer.notes), ("Next: ", tuple(suggestions))):
        for text in texts:
            yield [(label, "bold"), text]


def _side(name: str, side: Brief) -> list[Span]:
    partition = "" if side.partition is None else f"partition {side.partition}"
    return ["", (name, "dim"), side.id[:12], short_time(side.recorded_at), f"run {side.run_id}", partition]


def _section(title: str, colour: str, causes: Sequence[Cause]) -> Iterator[Line]:
    if causes:
        yield from ([], [(title, "bold")])
    for cause in causes[:MOST_SHOWN]:
        label: list[Span] = [] if cause.kind == "evidence" else [(cause.kind, colour), ": "]
        yield ["  ", *label, cause.message]
        also = f"; also at {listed(cause.other_steps, 3)}" if cause.other_steps else ""
        yield [(f"    at {cause.step} ({cause.baseline[:12]} to {cause.candidate[:12]}){also}", "dim")]
        if len(cause.path) > 1:
            yield [("    through ", "dim"), _path(cause.path)]
    if len(causes) > MOST_SHOWN:
        yield [(f"  ... and {len(causes) - MOST_SHOWN:,} more, which --json lists.", "dim")]


def _path(names: Sequence[str]) -> str:
    if len(names) > 2 * _PATH_ENDS + 1:
        skipped = counted(len(names) - 2 * _PATH_ENDS, "more dataset")
        names = [*names[:_PATH_ENDS], f"({skipped})", *names[-_PATH_ENDS:]]
    return " -> ".join(names)
