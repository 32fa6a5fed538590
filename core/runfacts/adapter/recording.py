"""Recording a step while it runs, and checking or showing what was recorded."""

from runfacts.audit.api import verify_with
from runfacts.audit.differences import shown
from runfacts.observing.hooks import before
from runfacts.observing.listener import Listener
from runfacts.recording.command import managers_roots_in, verify_command
from runfacts.recording.current import as_opened
from runfacts.recording.file_changes import FileState
from runfacts.recording.guard import Guard, log_warning
from runfacts.recording.recorder import LastOutput, Receipt, Recorder, Recording
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope
from runfacts.store.store import Store

__all__ = [
    "Catalog", "FileState", "Guard", "LastOutput", "Listener", "Receipt", "Recorder", "Recording", "Scope",
    "Store", "as_opened", "before", "log_warning", "managers_roots_in", "shown", "verify_command",
    "verify_with",
]  # fmt: skip
