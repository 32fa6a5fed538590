"""Questions that a step asks about a file without opening it: whether it is there, how large, how old."""

import sys
from collections.abc import Mapping
from functools import partial
from types import FrameType
from typing import Any

from runfacts.observing.audit import absolute
from runfacts.observing.hooks import before
from runfacts.observing.listener import Listener
from runfacts.pycode.files import is_library

_PASSING_ON = ("runfacts", "genericpath", "pathlib")


def install() -> None:
    for name in "exists", "isfile", "isdir", "getsize":
        before(f"genericpath:{name}", partial(_asks, of_time=False))
    for name in "getmtime", "getctime":
        before(f"genericpath:{name}", partial(_asks, of_time=True))
    for name in "exists", "is_file", "is_dir", "stat":
        before(f"pathlib:Path.{name}", partial(_asks, of_time=False))


def _asks(listener: Listener, arguments: Mapping[str, Any], *, of_time: bool) -> None:
    """Only the project's own questions count: libraries look for their settings everywhere."""
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _PASSING_ON:
        frame = frame.f_back
    path = next(filter(None, map(arguments.get, ("self", "path", "filename", "s"))), None)
    if frame and path and not isinstance(path, int) and not is_library(frame.f_code.co_filename):
        listener.probes(absolute(path), of_time=of_time)
