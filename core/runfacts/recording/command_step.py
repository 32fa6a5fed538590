"""A command as a recorded step, for `runfacts run`."""

import contextlib
import os
import shlex
import uuid
from collections.abc import Mapping, Sequence

from runfacts.evidence.datasets import dataset_from
from runfacts.model.credentials import without_known_shapes
from runfacts.model.manifest import Context
from runfacts.model.plain import is_plain
from runfacts.model.policy import Argument, disclose
from runfacts.observing.children.foreground import Ended, run_in_foreground
from runfacts.observing.children.words import named_by
from runfacts.observing.listener import Listener, listener_here, paused
from runfacts.recording.current import anchored
from runfacts.recording.guard import Guard
from runfacts.recording.recorder import recorded
from runfacts.recording.step import StepSpec
from runfacts.recording.task_context import Task, task_in
from runfacts.settings import Settings, load_settings, with_default_root
from runfacts.store.lasting import outside_container


class _FailedError(Exception):
    """Ends the attempt of a command that failed."""


def record_command(
    words: Sequence[str],
    overrides: Mapping[str, object],
    *,
    name: str | None,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    follow: bool,
) -> Ended:
    """Run a command as one step, which succeeds if it exits with 0. It runs even if it cannot be recorded.

    Raises:
        GateError: `gate` is set, and a declared input was changed outside the pipeline.
        RecordingError: `strict` is set, and the step could not be recorded.
    """
    own_name = name or _name_of(words)
    with contextlib.suppress(_FailedError), contextlib.ExitStack() as recording:
        with Guard(own_name, strict=False)():
            settings = with_default_root(load_settings(overrides))
            with Guard(own_name, strict=settings.strict)():
                if "KUBERNETES_SERVICE_HOST" in os.environ:
                    settings = outside_container(settings, None, "this pod")
                task = task_in(os.environ) or Task("", str(uuid.uuid4()), Context(orchestrator="command"), ())
                step_name = name or ".".join(filter(None, (task.name, own_name)))
                if not settings.skips(step_name):
                    step = _step(step_name, words, task, inputs, outputs, settings)
                    recording.enter_context(recorded(step, settings, runs_python=False))
        listener = listener_here()
        with paused():
            ended = run_in_foreground(words, listener or Listener(), follow=follow and listener is not None)
        if ended.code:
            raise _FailedError
    return ended


def _name_of(words: Sequence[str]) -> str:
    """Name a step after the script that its command runs, or else after the program."""
    named = named_by(words, os.getcwd(), os.environ, lambda location: False)
    scripts = [os.path.basename(found.location) for found in named.candidates if found.use == "program"]
    runs = next(iter(named.invocations), None)
    given = {os.path.basename(word or "") for word in runs.words} if runs else set()
    name = next((script for script in scripts[1::-1] if script in given), runs.program if runs else "")
    return name if name and is_plain(name) else "command"


def _step(
    name: str,
    words: Sequence[str],
    task: Task,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    settings: Settings,
) -> StepSpec:
    # Some shapes span several words, as `mysql -u me -pWORD` does.
    safe = without_known_shapes(shlex.join(words))
    arguments = [
        Argument(f"command.{index}", word, "literal" if shlex.quote(word) in safe else "secret")
        for index, word in enumerate(words)
    ]
    return StepSpec(
        name=name,
        context=task.context,
        run_id=task.run_id,
        arguments=disclose([*arguments, *task.schedule], settings),
        code_root=os.getcwd(),
        inputs=tuple(
            anchored(dataset_from(id, {"path": path}, role="input"), None) for id, path in inputs.items()
        ),
        outputs=tuple(
            anchored(dataset_from(id, {"path": path}, role="output"), None) for id, path in outputs.items()
        ),
    )
