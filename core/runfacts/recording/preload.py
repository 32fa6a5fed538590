"""For a process that forks a child for each step: doing once what each child would do for itself."""

import codecs

import msgspec

from runfacts.model import plan, reasons  # noqa: F401
from runfacts.model.attempt import Start
from runfacts.model.credentials import without_known_shapes
from runfacts.model.manifest import Manifest
from runfacts.model.plain import is_plain
from runfacts.model.text import holds_credential
from runfacts.model.times import parse_time
from runfacts.observing import install  # noqa: F401
from runfacts.pycode import (
    literals,  # noqa: F401
    reach,  # noqa: F401
)
from runfacts.pycode.packages import distributions_of
from runfacts.pycode.project import modules_outside_libraries
from runfacts.recording import current, locators, recorder  # noqa: F401
from runfacts.recording.runtime import installed_packages
from runfacts.secret_names import sounds_secret


def preload(*libraries: str) -> None:
    """Fill the caches. Nothing in them can go stale, however long the process lives.

    `libraries` are dotted names that most steps use.
    """
    codecs.lookup("utf-8-sig")
    for document in (Start, Manifest):
        msgspec.json.Decoder(document)  # msgspec reads a type's annotations once, and keeps the result on it
    for judge in (without_known_shapes, holds_credential, sounds_secret, is_plain, parse_time):
        judge("runs 2024-03-01 as step_1")  # each compiles its patterns when it first needs them
    distributions_of(libraries)
    installed_packages()
    modules_outside_libraries()
