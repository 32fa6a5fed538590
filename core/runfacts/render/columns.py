"""Lining up rows of text, and the short forms of times and outcomes that go in them."""

from collections.abc import Iterable, Iterator, Sequence

from runfacts.model.text import printable
from runfacts.model.times import format_time, parse_time
from runfacts.render.terminal import Line, Span

_WIDEST_COLUMN = 48  # one longer cell must not push every other row aside

_STATE_STYLES = {"succeeded": "green", "failed": "red", "damaged": "red", "missing": "red", "skipped": "dim"}


def aligned(rows: Iterable[Sequence[Span]]) -> Iterator[Line]:
    table = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in table:
        for column, (text, _) in enumerate(row):
            widths[column] = min(max(widths.get(column, 0), len(printable(text))), _WIDEST_COLUMN)
    for row in table:
        while row and not row[-1][0]:
            row.pop()
        padded = [
            (printable(text).ljust(widths[column]) + "  ", style)
            for column, (text, style) in enumerate(row[:-1])
        ]
        yield [*padded, *row[-1:]]


def short_time(recorded_at: str | None) -> str:
    """A time to the second, in UTC."""
    time = parse_time(recorded_at)
    return recorded_at or "no time" if time is None else format_time(time)[:19].replace("T", " ") + "Z"


def state(word: str) -> Span:
    return word, _STATE_STYLES.get(word, "yellow")
