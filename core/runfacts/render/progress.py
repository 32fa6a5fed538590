"""A progress bar for long hashing. It appears only on a terminal, and only once the work proves long."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

_DELAY_SECONDS = 0.4
_REFRESH_SECONDS = 0.1


@contextmanager
def hashing_progress(stream: TextIO) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each number of bytes hashed."""
    hashed = 0
    done = threading.Event()

    def advance(size: int) -> None:
        nonlocal hashed
        hashed += size

    def draw() -> None:
        if done.wait(_DELAY_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        columns = ("Hashing", progress.BarColumn(), progress.FileSizeColumn(), progress.TransferSpeedColumn())
        with progress.Progress(
            *columns, console=Console(file=stream), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task("", total=None, completed=hashed)
            while not done.wait(_REFRESH_SECONDS):
                bar.update(task, completed=hashed)

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield advance
    finally:
        done.set()
        drawer.join()
