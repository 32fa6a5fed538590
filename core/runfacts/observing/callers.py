"""Telling the step's own calls from those that Python, runfacts or the orchestrator make during a step."""

import re
import sys
from functools import lru_cache
from types import FrameType

from runfacts.pycode.files import is_library

_PYTHON = (
    r"importlib(?!\.resources)|_frozen_importlib\w*|zipimport|pkgutil|logging|linecache|traceback|warnings"
    r"|structlog"
)
_DAGSTER = (
    r"dagster\._core\.(?:instance|log_manager|events|telemetry\w*|launcher|secrets|instance_for_test"
    r"|storage\.(?:event_log|runs|schedules|\w*compute_log\w*|root))|dagster_(?:shared|postgres|mysql)"
)
# All of Airflow is the orchestrator, but for the providers and helpers that a task works with.
_AIRFLOW = (
    r"airflow\.(?!(?:sdk\.)?(?:io|lineage)\b|operators|hooks\.(?!base)|sensors|decorators"
    r"|sdk\.bases\.(?:operator|decorator|sensor)|utils\.(?:file|operator_helpers|process_utils|python_v)"
    r"|providers\.(?!openlineage))\w+"
)
# lakes.py speaks for pyiceberg, whose catalog and manifests are no data of the step.
_FOREIGN = re.compile(rf"(?:pyiceberg|{_PYTHON}|{_DAGSTER}|{_AIRFLOW})(?:\.|$)")
_OPERATOR_METHODS = ("execute", "execute_complete", "poke")


def is_steps_call(*, by_default: bool = True) -> bool:
    """Walk the stack outward until a frame is the project's, an operator's, or someone else's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        verdict = _verdict(frame.f_globals.get("__name__"), code.co_filename, code.co_name)
        if verdict is not None:
            return verdict
        if code.co_name in _OPERATOR_METHODS and "context" in code.co_varnames[:2]:
            return True  # an operator of any package
        frame = frame.f_back
    return by_default


@lru_cache(maxsize=8192)
def _verdict(module: object, file: str, function: str) -> bool | None:
    name = str(module)
    if name.partition(".")[0] in ("runfacts", "runfacts_dagster", "runfacts_airflow"):
        return None  # a watcher; our other work is paused
    if not file.startswith("<") and not is_library(file):
        return True
    if name.startswith("airflow.") and function in _OPERATOR_METHODS:
        return True
    return False if _FOREIGN.match(name) else None
