"""A manifest for every step of a pipeline, and the checks that can be made from it offline."""

from importlib import import_module
from typing import TYPE_CHECKING

from runfacts.errors import GateError, RecordingError, RunfactsError, SettingsError, StoreError

if TYPE_CHECKING:
    from runfacts.audit.api import compare, verify
    from runfacts.model.report import Finding, Report
    from runfacts.recording.block import record
    from runfacts.recording.current import current

__version__ = "0.2.0"

__all__ = [
    "Finding",
    "GateError",
    "RecordingError",
    "Report",
    "RunfactsError",
    "SettingsError",
    "StoreError",
    "compare",
    "current",
    "record",
    "verify",
]

# Imported on use, so that the command line loads only what its command needs.
_MODULES = {
    "Finding": "runfacts.model.report",
    "Report": "runfacts.model.report",
    "compare": "runfacts.audit.api",
    "current": "runfacts.recording.current",
    "record": "runfacts.recording.block",
    "verify": "runfacts.audit.api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'runfacts' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
