"""Following commands and all their descendants on behalf of one listener."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator

from runfacts.observing.children import calls, kernel
from runfacts.observing.children.answering import Answerer
from runfacts.observing.listener import Listener, paused

NOT_FOLLOWED = "a process that is not followed"
LEFT_RUNNING = "a process that outlived the step"
FAILED = "files that could not be followed"


class Follower:
    """Tells a listener what commands touch. It has threads only from the first until it is closed."""

    def __init__(self, listener: Listener, executes: calls.Executes) -> None:
        self.refusal: str | None = None  # why commands ran without being followed
        self.unheard: set[int] = set()  # processes whose files are known in another way
        self._listener, self._executes = listener, executes
        self._lock = threading.Lock()
        self._answerer: Answerer | None = None
        self._is_closed = False
        self._tickets = itertools.count()

    @contextlib.contextmanager
    def starting(self) -> Iterator[Callable[[], None] | None]:
        """Surround the start of one command. Gives its `preexec_fn`, or None if it cannot be followed."""
        answerer = self._ready_answerer()
        if answerer is None:
            yield None
            return
        ticket = next(self._tickets)
        yield lambda: answerer.enlist(ticket)
        if ticket not in answerer.arrived:
            self.refusal = "a command could not be put under the filter"
            self._miss(NOT_FOLLOWED)
        answerer.arrived.discard(ticket)

    def close(self) -> None:
        """Stop listening. A process that still runs goes on unharmed, and is reported as missed."""
        self._is_closed = True
        if self._answerer is not None:
            self._answerer.close()
            if self._answerer.left_running:
                self._miss(LEFT_RUNNING)

    def _ready_answerer(self) -> Answerer | None:
        with self._lock, paused():
            if self._answerer is None and self.refusal is None and not self._is_closed:
                try:
                    self.refusal = kernel.refusal()
                    if self.refusal is None:
                        self._answerer = Answerer(self._hear, lambda: self._miss(FAILED))
                except Exception as error:
                    self.refusal = getattr(error, "strerror", None) or "following could not be set up"
        if self._answerer is None or self._is_closed:
            return None
        if self._answerer.can_enlist():
            return self._answerer
        self.refusal = "following had stopped, or the step had forked"
        return None

    def _hear(self, call: kernel.SystemCall, is_waiting: Callable[[], bool]) -> None:
        try:
            if any(os.path.exists(f"/proc/{process}/task/{call.thread}") for process in list(self.unheard)):
                return
            notices = calls.notices(call, self._listener, self._executes)
            if notices and is_waiting():
                for tell in notices:
                    tell()
        except Exception:
            self._miss(FAILED)

    def _miss(self, name: str) -> None:
        with contextlib.suppress(Exception):
            self._listener.misses(name)
