"""Recording a step while it runs, and checking or showing what was recorded."""

from runfacts.audit.api import verify_with
from runfacts.audit.differences import shown
from runfacts.observing.children.words import Invocation
from runfacts.observing.dbt.nodes import Model, Project, is_file
from runfacts.observing.dbt.options import BUILDING, command_of, options_of
from runfacts.observing.dbt.runs import DbtRun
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
    "BUILDING", "Catalog", "DbtRun", "FileState", "Guard", "Invocation", "LastOutput", "Listener", "Model",
    "Project", "Receipt", "Recorder", "Recording", "Scope", "Store", "as_opened", "before", "command_of",
    "is_file", "log_warning", "managers_roots_in", "name_connection", "options_of", "paused", "shown",
    "tracer_for", "verify_command", "verify_with", "watch_hook", "when_imported", "with_reach",
]  # fmt: skip
