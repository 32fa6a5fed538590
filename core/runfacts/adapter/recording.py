"""Recording a step while it runs, and finding what was recorded."""

from runfacts.observing.hooks import before
from runfacts.observing.imports import when_imported
from runfacts.observing.listener import Listener, paused
from runfacts.observing.sql.connections import name_connection, watch_hook
from runfacts.recording.attempt import Receipt, Recording
from runfacts.recording.command import managers_roots_in, verify_command
from runfacts.recording.current import as_opened
from runfacts.recording.file_changes import FileState
from runfacts.recording.guard import Guard, log_warning
from runfacts.recording.reached import tracer_for, with_reach
from runfacts.recording.recorder import LastOutput, Recorder
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope
from runfacts.store.store import Store

__all__ = [
    "Catalog", "FileState", "Guard", "LastOutput", "Listener", "Receipt", "Recorder", "Recording", "Scope",
    "Store", "as_opened", "before", "log_warning", "managers_roots_in", "name_connection", "paused",
    "tracer_for", "verify_command", "watch_hook", "when_imported", "with_reach",
]  # fmt: skip
