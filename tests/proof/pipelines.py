"""Small recorded pipelines in the working directory."""

import json
from pathlib import Path

import pytest

import runfacts
from runfacts.model.canonical import new_hasher, payload_of
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import Context, Dataset, Step
from runfacts.settings import load_settings, with_default_root
from tests.support import write


def step(name, inputs, output, *, run_id="night-1", parameters=None, **settings):
    """Record a step that joins its inputs into one file. Datasets are named as their paths."""
    with runfacts.record(
        name,
        inputs={path: path for path in inputs},
        outputs={output: output},
        parameters=parameters,
        run_id=run_id,
        **{"strict": True, **settings},
    ) as run:
        files = [
            file
            for path in map(Path, inputs)
            for file in (sorted(path.iterdir()) if path.is_dir() else [path])
        ]
        content = b"".join(file.read_bytes() for file in files) + repr((name, parameters)).encode()
        write(output, new_hasher("blake3", content).hexdigest())
    return run.manifest


def sources():
    write("raw/a.csv", "id\n1\n")
    write("raw/b.csv", "id\n2\n")
    write("rates.csv", "rate\n3\n")


def pipeline(run_id="night-1", **settings):
    """raw/ -> clean -> priced (with rates.csv) -> total. Returns the three manifests."""
    if not Path("raw").exists():
        sources()
    return [
        step("load", ["raw"], "clean", run_id=run_id, **settings),
        step("price", ["clean", "rates.csv"], "priced", run_id=run_id, parameters={"batch": 500}, **settings),
        step("sum", ["priced"], "total", run_id=run_id, **settings),
    ]


def begin(name, *, inputs=(), outputs=(), run_id="night-1", upstream=(), **settings):
    """Begin a step with the recorder that the integrations use."""
    datasets = [
        tuple(Dataset(id=one, location=str(Path(one).absolute())) for one in side)
        for side in (inputs, outputs)
    ]
    described = Step(
        name=name,
        context=Context(orchestrator="python"),
        run_id=run_id,
        inputs=datasets[0],
        outputs=datasets[1],
        upstream=upstream,
    )
    return Recorder(with_default_root(load_settings({"strict": True, **settings}))).begin(described)


def failed_after_manifest(name="late", output="late.out", outcomes=("failed",)):
    recording = begin(name, outputs=[output])
    write(output, name)
    manifest = recording.finish()
    for outcome in outcomes:
        recording.end(outcome)
    return manifest


def failed_with_late_output():
    with pytest.raises(ZeroDivisionError), runfacts.record("crash", run_id="night-1"):
        runfacts.current().output("half", "half.out")
        raise ZeroDivisionError


def files_of(folder):
    folder = Path(folder)
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def file_of(manifest, store=".runfacts"):
    return Path(store, "manifests", f"{manifest.id}.json")


def reseal(path, edit):
    """Edit a manifest and give it the id that fits, as anyone can. Returns the new id."""
    document = json.loads(path.read_bytes())
    edit(document["run"])
    new_id = document["integrity"]["digest"] = new_hasher("blake3", payload_of(document)).hexdigest()
    path.with_name(f"{new_id}.json").write_text(json.dumps(document))
    return new_id
