"""Writing styled lines to a terminal, and plain ones to anything else."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from runfacts.model.text import printable

# Text, or text with a rich style. Markup in it is never interpreted.
Span = str | tuple[str, str]
Line = Sequence[Span]


def write_lines(stream: TextIO, lines: Iterable[Line]) -> None:
    styled = ([(span, "") if isinstance(span, str) else span for span in line] for line in lines)
    if not stream.isatty():
        stream.writelines("".join(printable(text) for text, _ in line) + "\n" for line in styled)
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for line in styled:
        console.print(Text.assemble(*((printable(text), style) for text, style in line)))
