"""Keeping a failure to record from becoming a failure of the step."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from runfacts.errors import GateError, RecordingError, SettingsError, cause_of, is_interrupt
from runfacts.model.text import printable
from runfacts.observing.listener import paused

Warn = Callable[[str], object]

log_warning: Warn = logging.getLogger("runfacts").warning


class Guard:
    """Turns failures into one log line, or into RecordingError if `strict` is set."""

    def __init__(self, name: str, *, strict: bool, warn: Warn = log_warning) -> None:
        self._name = name
        self._strict = strict
        self._warn = warn
        self.problem: str | None = None

    @contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            with paused():  # our own work is none of the step's
                yield
        except (GateError, RecordingError):
            raise
        except BaseException as error:
            if is_interrupt(error):
                raise
            cause = printable(cause_of(error))
            strict = self._strict or (isinstance(error, SettingsError) and error._is_strict)
        else:
            return
        first, self.problem = self.problem is None, self.problem or cause
        message = f"runfacts could not record {printable(self._name)}: {cause}"
        if strict:
            raise RecordingError(message) from None
        if first:
            self._warn(message)
