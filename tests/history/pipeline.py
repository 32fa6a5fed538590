"""Recording small pipelines in the working directory, through the real recorder."""

import json
from pathlib import Path

from runfacts.evidence.datasets import Dataset, Place
from runfacts.model.manifest import Context
from runfacts.model.policy import Argument, disclose
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import StepSpec, Upstream
from runfacts.settings import load_settings, with_default_root
from tests.support import cli, write


def content(path):
    path = Path(path)
    if path.is_file():
        return path.read_text()
    files = sorted(path.rglob("*") if path.is_dir() else Path().glob(str(path)))
    return "".join(file.read_text() for file in files if file.is_file())


def begin(name, inputs=None, outputs=None, *, run="r", after=(), parameters=None, code=(), **more):
    """Datasets are given as paths by id, or as a `Dataset`. Other keywords go to the context or the step."""
    settings = with_default_root(load_settings(more.pop("settings", {})))
    place = {key: more.pop(key) for key in Context.__struct_fields__ if key in more}

    def datasets(given):
        return tuple(
            one
            if isinstance(one, Dataset)
            else Dataset(id=key, partition=place.get("partition"), place=Place(path=one))
            for key, one in (given or {}).items()
        )

    described = StepSpec(
        name=name,
        run_id=run,
        context=Context(**{"orchestrator": "dagster", **place}),
        inputs=datasets(inputs),
        outputs=datasets(outputs),
        code_paths=tuple(str(Path(path).absolute()) for path in code),
        arguments=disclose([Argument(*item) for item in (parameters or {}).items()], settings),
        upstream=tuple(Upstream(step=one) for one in after),
        **more,
    )
    recorder = Recorder(settings, warn=lambda message: None)
    recording = recorder.begin(described)
    # These steps declare all that they touch, so they count as observed with nothing watched.
    recorder.activate(recording, is_watched=False)()
    return recording


def step(name, inputs=None, outputs=None, *, writes=None, outcome="succeeded", **options):
    """Run a step that by default writes its name and all it read to out/NAME. Return its manifest's id."""
    outputs = {name: f"out/{name}"} if outputs is None else outputs
    recording = begin(name, inputs, outputs, **options)
    if writes is None:
        read = "".join(content(one) for one in (inputs or {}).values() if isinstance(one, str))
        writes = {path: f"{name}({read}{options.get('parameters') or ''})" for path in outputs.values()}
    for path, text in writes.items():
        Path(path).unlink() if text is None else write(path, text)
    manifest = recording.finish().manifest
    assert manifest is not None, recording.receipt.problem
    if outcome is not None:
        recording.end(outcome)
    return manifest.id


def line_of_three(run="r", **options):
    """raw -> clean -> daily -> report. Returns the three ids."""
    if not Path("raw.csv").exists():
        write("raw.csv", "1")
    return [
        step("clean", {"raw": "raw.csv"}, run=run, **options),
        step("daily", {"clean": "out/clean"}, run=run, **options),
        step("report", {"daily": "out/daily"}, run=run, **options),
    ]


def stored(manifest_id):
    return Path(f".runfacts/manifests/{manifest_id}.json")


def tamper(manifest_id):
    document = json.loads(stored(manifest_id).read_text())
    document["run"]["runId"] = "edited"
    stored(manifest_id).write_text(json.dumps(document))


def why(*arguments):
    return cli("why", *arguments, "--json").json


def named(answer, section="causes"):
    return sorted((cause["kind"], cause["name"]) for cause in answer[section])
