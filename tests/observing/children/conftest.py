import os
import threading

import pytest

from runfacts.observing import audit
from runfacts.observing.children import kernel, subprocesses
from runfacts.observing.children.commands import Commands
from runfacts.observing.listener import listening, watch
from tests.observing.children.notes import Notes


@pytest.fixture
def notes(here):
    if reason := kernel.refusal():
        pytest.skip(reason)
    (here / "in.txt").write_text("b\na\n")
    return Notes(here)


@pytest.fixture
def commands(notes, monkeypatch):
    """Follows the test's subprocesses, and checks that this leaves no thread or descriptor."""
    before = threading.enumerate(), os.listdir("/proc/self/fd")
    monkeypatch.setattr(audit, "_EVENTS", {})  # an earlier test may have installed the audit hook
    subprocesses.install()
    with listening(notes), watch(notes):
        yield notes.part(Commands)
    notes.part(Commands).finish()
    assert (threading.enumerate(), os.listdir("/proc/self/fd")) == before
