"""A progress bar for long work. It appears only on a terminal, and only once the work proves long."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from runfacts.evidence.budget import Progress

_DELAY_SECONDS = 0.4
_REFRESH_SECONDS = 0.1


class _Bar(Progress):
    def __init__(self) -> None:
        self.begin("Hashing", in_bytes=True)

    def begin(self, stage: str, total: int | None = None, *, in_bytes: bool = False) -> None:
        self._stage, self._done = (stage, total or None, in_bytes), 0

    def advance(self, amount: int) -> None:
        self._done += amount

    def draw(self, stream: TextIO, finished: threading.Event) -> None:
        if finished.wait(_DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        console = Console(file=stream)
        while not finished.is_set():
            name, total, in_bytes = stage = self._stage
            size = progress.DownloadColumn() if total else progress.FileSizeColumn()
            count = [progress.MofNCompleteColumn()] if total else []
            columns = (
                name,
                progress.BarColumn(),
                *([size, progress.TransferSpeedColumn()] if in_bytes else count),
            )
            with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
                task = bar.add_task("", total=total, completed=self._done)
                while not finished.wait(_REFRESH_SECONDS) and self._stage is stage:
                    bar.update(task, completed=self._done)


@contextmanager
def progress_bar(stream: TextIO) -> Iterator[Progress]:
    """Yield what to tell of the work. Until it is told of another stage, it counts bytes hashed."""
    bar, finished = _Bar(), threading.Event()
    drawer = threading.Thread(target=bar.draw, args=(stream, finished), daemon=True)
    drawer.start()
    try:
        yield bar
    finally:
        finished.set()
        drawer.join()
