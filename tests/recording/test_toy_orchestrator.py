"""A whole integration, written against the adapter alone. docs/architecture.md shows it."""

import os
from pathlib import Path

from runfacts.adapter.checking import verify_with
from runfacts.adapter.recording import Recorder
from runfacts.adapter.settings import load_settings
from runfacts.adapter.steps import Argument, Context, StepSpec, dataset_from, disclose


def run_task(function, reads, writes, settings, **arguments):
    step = StepSpec(
        name=function.__name__,
        context=Context(orchestrator="toy"),
        arguments=disclose([Argument(name, value) for name, value in arguments.items()], settings),
        inputs=tuple(dataset_from(path, {"path": path}, role="input") for path in reads),
        outputs=tuple(dataset_from(path, {"path": path}, role="output") for path in writes),
    )
    recording = Recorder(settings).begin(step)
    try:
        function(**arguments)
    except BaseException:
        recording.end("failed")
        raise
    receipt = recording.finish()
    recording.end("succeeded")
    return receipt.manifest


def extract(rows):
    Path("raw.txt").write_text("row\n" * rows)


def count():
    Path("count.txt").write_text(str(len(Path("raw.txt").read_text().split())))


def test_two_steps_are_recorded_linked_and_verified(here):
    settings = load_settings({"root": here})
    first = run_task(extract, [], ["raw.txt"], settings, rows=3)
    second = run_task(count, ["raw.txt"], ["count.txt"], settings)
    assert second.run.inputs[0].producers == (first.id,)
    assert verify_with("count.txt", settings, code_root=os.getcwd(), chain=True).status == "pass"
    Path("raw.txt").write_text("edited")
    assert verify_with("count.txt", settings, code_root=os.getcwd(), chain=True).status == "fail"
