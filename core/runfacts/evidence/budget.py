"""How long hashing may go on, and who is told of its progress."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class UnresolvedError(Exception):
    """No digest can be given. It never leaves the evidence layer: it becomes an entry's `unresolved`."""

    def __init__(self, reason: str, culprit: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.culprit = culprit  # the file within a tree that caused it


class Budget:
    """The hashing time of one step. Without a limit it reads no clock.

    `may_fork` says that the process is our own command line, and no user's program.
    """

    def __init__(
        self,
        seconds: float | None = None,
        progress: Callable[[int], None] | None = None,
        *,
        may_fork: bool = False,
    ) -> None:
        self.may_fork = may_fork
        self._left = seconds
        self._deadline: float | None = None
        self._progress = progress
        self._cancelled = False
        self._users = 0
        self._lock = threading.RLock()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count the time that any thread spends inside, so that the step's own work is not charged."""
        if self._left is None:
            yield
            return
        with self._lock:
            self._users += 1
            deadline = self._deadline = self._deadline or time.monotonic() + self._left
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._left, self._deadline = deadline - time.monotonic(), None

    def cancel(self) -> None:
        """Stop the threads that still hash, because the one that waits for them was interrupted."""
        self._cancelled = True

    def spend(self, size: int = 0) -> None:
        """Report bytes read, and raise UnresolvedError once the time is used up."""
        if self._progress is not None:
            self._progress(size)
        deadline = self._deadline
        if self._cancelled or (deadline is not None and time.monotonic() > deadline):
            raise UnresolvedError("time-limit")


class Progress:
    """Hears how far a long command has come. This one tells nobody."""

    def begin(self, stage: str, total: int | None = None, *, in_bytes: bool = False) -> None:
        """Start a stage of so many items or bytes."""

    def advance(self, amount: int) -> None:
        """Count items or bytes of the current stage as done."""
