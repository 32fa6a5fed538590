"""For a process that forks a child for each step: doing once what each child would do for itself."""

import codecs
import os
import tempfile
from functools import cache

from runfacts.evidence.datasets import Dataset, Place
from runfacts.model import plan  # noqa: F401
from runfacts.model.manifest import Context
from runfacts.model.policy import Argument, disclose
from runfacts.observing import install, sql  # noqa: F401
from runfacts.pycode import literals, reach  # noqa: F401
from runfacts.pycode.modules import modules_outside_libraries
from runfacts.pycode.packages import distributions_of
from runfacts.recording import locators  # noqa: F401
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import StepSpec
from runfacts.settings import Settings

# Between them, they meet each pattern that ordinary parameters do.
_SAMPLES = (
    "run --on 2024-03-01T00:00:00Z > a_long_folder/step_1.csv",
    "mode=fast",
    "quarterly_revenue_report",
)


@cache
def preload(*libraries: str) -> None:
    """Load the recorder and fill its caches. `libraries` are dotted names that most steps use.

    No watcher is installed. The list of packages is read again if its folder changes.
    """
    codecs.lookup("utf-8-sig")
    sql.load_watchers()
    distributions_of(libraries)
    _rehearse()
    os.register_at_fork(before=modules_outside_libraries)  # the process goes on importing


def _rehearse() -> None:
    """Record two steps in a store that is thrown away. That compiles the patterns that a step needs."""
    with tempfile.TemporaryDirectory(prefix="runfacts-") as folder:
        settings = Settings(store=f"{folder}/store", root=folder, observe=False)
        arguments = disclose([Argument(text[:3], text, "literal") for text in _SAMPLES], settings)
        file = Dataset(id="file", place=Place(path=f"{folder}/file"))
        for inputs in (), (file,):
            step = StepSpec(
                name="rehearsal",
                context=Context(orchestrator="python"),
                arguments=arguments,
                inputs=inputs,
                outputs=(file,),
            )
            recording = Recorder(settings, lambda message: None).begin(step)
            with open(os.path.join(folder, "file"), "a") as stream:
                stream.write("row\n")
            recording.finish()
            recording.end("succeeded")
