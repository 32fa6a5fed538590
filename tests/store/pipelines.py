"""Small recorded pipelines in the working directory."""

import json
import random
from pathlib import Path

import pytest

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from runfacts.model.canonical import new_hasher, payload_of
from runfacts.model.manifest import Entry, Run, Transformation, encode, seal
from runfacts.model.times import format_time
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import Context, StepSpec
from runfacts.settings import load_settings, with_default_root
from runfacts.store import index
from runfacts.store.store import Store
from tests.support import write

# Where this code lies is remembered only for the store that it wrote to.
CODE_ROOTS = (f"--root=code={Path(__file__).parent}", "--root=fs=/")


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
        tuple(Dataset(id=one, place=Place(path=str(Path(one).absolute()))) for one in side)
        for side in (inputs, outputs)
    ]
    described = StepSpec(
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
    manifest = recording.finish().manifest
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


def as_first_released(store=".runfacts"):
    """Give the end records the form that they had in release 0.1."""
    for path in list(Path(store).rglob("*.end-*")):
        outcome, time = path.name.partition(".end-")[2].split(".")
        record = {"schema": "runfacts.attempt-end/v1", "endedAt": format_time(int(time)), "outcome": outcome}
        write(path.with_suffix(".json"), json.dumps(record))
        path.unlink()


def reseal(path, edit):
    """Edit a manifest and give it the id that fits, as anyone can. Returns the new id."""
    document = json.loads(path.read_bytes())
    edit(document["run"])
    new_id = document["integrity"]["digest"] = new_hasher("blake3", payload_of(document)).hexdigest()
    path.with_name(f"{new_id}.json").write_text(json.dumps(document))
    return new_id


def warehouse(count, seed=1, layers=12):
    """Store `count` steps in layers, each reading a few earlier ones, and return their output names.

    They are stored directly, without the recorder, since hundreds are needed quickly. The last is "final".
    """
    chance, store = random.Random(seed), Store(load_settings())
    written, unread = [], {}

    def entry(name, producer=None):
        digests = {"blake3": new_hasher("blake3", name.encode()).hexdigest()}
        return Entry(
            id=name, path=name, kind="file", bytes=len(name), digests=digests, producers=producer or ()
        )

    width = max(1, count // layers)
    for number in range(count):
        layer, row = divmod(number, width)
        name = "final" if number == count - 1 else f"layer{layer}/table_{number}"
        near = [
            (layer - chance.choice([1, 1, 1, 1, 2])) * width + row + chance.randint(-2, 2) for _ in range(2)
        ]
        picked = dict(written[at] for at in near if 0 <= at < layer * width)
        picked = dict(unread) if name == "final" else picked
        inputs = [entry(one, (producer,)) for one, producer in picked.items()] or [entry(f"raw/{number}.csv")]
        for one in (*inputs, entry(name)):
            write(one.path, one.path)
        run = Run(
            run_id="night-1",
            recorded_at=format_time(1_700_000_000_000_000 + number),
            transformation=Transformation(id=name),
            inputs=tuple(inputs),
            outputs=(entry(name),),
        )
        manifest = seal(run)
        write(file_of(manifest), encode(manifest))
        unread = {one: producer for one, producer in unread.items() if one not in picked} | {
            name: manifest.id
        }
        written.append((name, manifest.id))
        store.backend.mark(index.manifest_markers(manifest))
    return [name for name, _ in written]
