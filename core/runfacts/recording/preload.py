"""For a process that forks a child for each step: doing once what each child would do for itself."""

import codecs

import msgspec

from runfacts.model import plan, reasons  # noqa: F401
from runfacts.model.attempt import Start
from runfacts.model.manifest import Manifest
from runfacts.observing import install  # noqa: F401
from runfacts.pycode import (
    literals,  # noqa: F401
    reach,  # noqa: F401
)
from runfacts.pycode.project import modules_outside_libraries
from runfacts.recording import current, locators, recorder  # noqa: F401
from runfacts.recording.runtime import installed_packages


def preload() -> None:
    """Fill the caches. Nothing in them can go stale, however long the process lives."""
    codecs.lookup("utf-8-sig")
    for document in (Start, Manifest):
        msgspec.json.Decoder(document)  # msgspec reads a type's annotations once, and keeps the result on it
    installed_packages()
    modules_outside_libraries()
