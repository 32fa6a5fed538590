"""The errors that runfacts raises, grouped by whose fault they are.

Their messages are written by us, field by field, so they are safe to log: none quotes another exception.
"""

import os


class RunfactsError(Exception):
    """The base of every error that runfacts raises."""


class SettingsError(RunfactsError):
    """A setting, argument or flag cannot be used as given."""

    _is_strict = False  # the settings that could not be loaded set `strict`


class StoreError(RunfactsError):
    """The store could not be read or written. `cause` is the reason alone, such as "access was denied"."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message if cause is None else f"{message}: {cause}")
        self.cause = cause or message


class RecordingError(RunfactsError):
    """A step could not be recorded, and `strict` is set."""


class GateError(RunfactsError):
    """An input was changed outside the pipeline, and `gate` is set."""


def is_interrupt(error: BaseException) -> bool:
    """Tell whether a signal handler raised this to stop the step, so that it must not be swallowed."""
    if type(error).__name__ == "PanicException":  # a failure in a Rust library, though it is no Exception
        return False
    if not isinstance(error, Exception) or type(error).__name__ == "SoftTimeLimitExceeded":  # Celery's
        return True
    import signal

    numbers = (signal.SIGALRM, signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)
    handlers = {_code_of(signal.getsignal(number)) for number in numbers}
    trace = error.__traceback__
    while trace is not None and trace.tb_frame.f_code not in handlers:
        trace = trace.tb_next
    return trace is not None


def _code_of(handler: object) -> object:
    """Return the code that runs first when a function, a partial or a callable object is called."""
    handler = getattr(handler, "func", handler)
    return getattr(handler, "__code__", None) or getattr(type(handler).__call__, "__code__", None)


def is_success(error: BaseException | None) -> bool:
    """Tell whether code that ended with this exception, or with none, ended well, as after `sys.exit(0)`."""
    return error is None or (isinstance(error, SystemExit) and error.code in (None, 0))


def cause_of(error: BaseException) -> str:
    """Name an error without quoting it, since a foreign message can hold a secret."""
    if isinstance(error, RunfactsError):
        return str(error)
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return os.strerror(error.errno)
    return type(error).__name__
