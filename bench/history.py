"""`log`, `which` and `why` in a large store, against a three-file `verify` and against a small store.

    python bench/history.py [SMALL LARGE]     # numbers of manifests; 10000 and 100000 by default

Each store holds the hourly runs of one pipeline of 20 steps in a row, whose source changes every time. The
last two runs are recorded for real. The earlier ones are written straight into the store.
"""

import errno
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

from harness import RUNFACTS, command, heading, row, scratch, side_by_side
from msgspec.structs import replace

import runfacts
from runfacts.model.attempt import START_SCHEMA, Declarations, Start, Watched
from runfacts.model.canonical import new_hasher
from runfacts.model.manifest import Context, Entry, Run, Transformation, seal
from runfacts.model.times import format_time
from runfacts.recording.publish import now
from runfacts.settings import load_settings
from runfacts.store.attempts import Attempts, new_attempt_id
from runfacts.store.local_backend import LocalBackend
from runfacts.store.store import Store

STEPS = 20
DEPTH = 5_000
HOUR = 3_600_000_000


class HastyBackend(LocalBackend):
    """Writes the same names and bytes, with no syncing, and with the empty files as links to a few."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self.folders: set[str] = set()
        self.empty: str | None = None

    def place(self, key: str) -> str:
        path = f"{self._folder}/{key}"
        if (folder := path.rpartition("/")[0]) not in self.folders:
            os.makedirs(folder, exist_ok=True)
            self.folders.add(folder)
        return path

    def write(self, key: str, data: bytes, durable: bool = True) -> None:
        with open(self.place(key), "wb", buffering=0) as file:
            file.write(data)

    def mark(self, keys: Sequence[str]) -> None:
        for key in keys:
            try:
                os.link(self.empty or "", self.place(key))
            except OSError as error:
                if error.errno != errno.EEXIST:  # the first one, or one link too many
                    self.write(key, b"")
                    self.empty = self.place(key)


def text_of(dataset: int, run: int) -> bytes:
    return f"dataset {dataset} of run {run}\n".encode()


def entry(dataset: int, run: int, producers: tuple[str, ...] = ()) -> Entry:
    digests = {"blake3": new_hasher("blake3", text_of(dataset, run)).hexdigest()}
    return Entry(id=f"d{dataset}", path=f"d{dataset}.csv", kind="file", digests=digests, producers=producers)


def write_past(folder: Path, runs: int, steps: int, pipelines: int = 1) -> None:
    first, workers = now() - (runs + 1) * HOUR, min(os.cpu_count() or 1, 8)
    shares = [range(worker, runs, workers) for worker in range(workers)]
    with ProcessPoolExecutor(workers) as pool:
        list(pool.map(partial(write_runs, folder, first, steps, pipelines), shares))


def write_runs(folder: Path, first: int, steps: int, pipelines: int, runs: range) -> None:
    store = Store(load_settings(start=str(folder), home=str(folder)))
    store.backend = HastyBackend(store.settings.store)
    store.attempts = Attempts(store.backend, store.settings)
    for run, source in product(runs, range(0, pipelines * (steps + 1), steps + 1)):
        producers: tuple[str, ...] = ()
        for step in range(source + 1, source + steps + 1):
            time = first + run * HOUR + step * 100_000
            outline = Run(
                run_id=f"run-{run}",
                transformation=Transformation(id=f"d{step}"),
                context=Context(orchestrator="python"),
            )
            output, attempt = entry(step, run), new_attempt_id(outline, time)
            declared = Declarations(outputs=(Watched(entry=output),))
            start = Start(schema=START_SCHEMA, started_at=format_time(time), run=outline, declared=declared)
            inputs, ended = (entry(step - 1, run, producers),), format_time(time + 1)
            manifest = seal(replace(outline, recorded_at=ended, inputs=inputs, outputs=(output,)))
            store.attempts.start(attempt, start)
            store.save(manifest, attempt)
            store.attempts.end(attempt, "succeeded", ended)
            producers = (manifest.id,)


def build(folder: Path, manifests: int) -> None:
    folder.mkdir()
    runs = manifests // STEPS
    write_past(folder, runs - 2, STEPS)
    os.chdir(folder)
    Path("step.sql").write_text("select 1\n")
    for run in (runs - 2, runs - 1):
        Path("d0.csv").write_bytes(text_of(0, run))
        for step in range(1, STEPS + 1):
            inputs, outputs = {f"d{step - 1}": f"d{step - 1}.csv"}, {f"d{step}": f"d{step}.csv"}
            with runfacts.record(f"d{step}", inputs=inputs, outputs=outputs, code="step.sql", strict=True):
                Path(f"d{step}.csv").write_bytes(text_of(step, run))
    answer = subprocess.run([RUNFACTS, "why", f"d{STEPS}", "--json"], capture_output=True, check=True)
    [cause] = json.loads(answer.stdout)["causes"]
    if (cause["files"], len(cause["path"])) != (["d0.csv"], STEPS):
        raise SystemExit(f"why gave a wrong answer: {cause}")


def three_files(folder: Path) -> None:
    folder.mkdir()
    for name in ("in.csv", "out.csv", "step.sql"):
        (folder / name).write_text(name)
    description = {
        "schema": "runfacts.run/v1",
        "runId": "small",
        "transformation": {"id": "small", "version": "1", "code": [{"path": "step.sql"}]},
        "inputs": [{"id": "in", "path": "in.csv"}],
        "outputs": [{"id": "out", "path": "out.csv"}],
    }
    (folder / "run.json").write_text(json.dumps(description))
    command([RUNFACTS, "record", "--run", "run.json", "--out", "manifest.json"], folder)()


def questions(top: Path, sizes: list[int]) -> None:
    three_files(top / "three")
    verify = command([RUNFACTS, "verify", "manifest.json"], top / "three")
    for size in sizes:
        build(top / str(size), size)
    asked = {
        "`log`": ["log"],
        "`which`": ["which", f"d{STEPS}.csv"],
        f"`why` over {STEPS} steps": ["why", f"d{STEPS}"],
    }
    for name, words in asked.items():
        contenders = [command([RUNFACTS, *words], top / str(size)) for size in sizes]
        base, small, large = (one.seconds for one in side_by_side(verify, *contenders, rounds=11))
        measure = f"{name} with {sizes[1]:,} manifests"
        detail = f"{large * 1000:.0f} ms against"
        row(
            f"{measure}, against a three-file `verify`",
            large / base,
            "x",
            f"{detail} {base * 1000:.0f} ms",
            at_most=3,
        )
        row(
            f"{measure}, against {sizes[0]:,}",
            large / small,
            "x",
            f"{detail} {small * 1000:.0f} ms",
            at_most=1.5,
        )


def deep_chain(folder: Path) -> None:
    folder.mkdir()
    write_past(folder, 2, DEPTH)
    for dataset in range(DEPTH + 1):
        (folder / f"d{dataset}.csv").write_bytes(text_of(dataset, 1))
    for words in (["verify", "--chain"], ["why"], ["trace"]):
        took = command([RUNFACTS, *words, f"d{DEPTH}", "--json"], folder)()
        detail = f"{took.megabytes:.0f} MB; one run"
        row(f"`{' '.join(words)}` on a chain {DEPTH:,} deep", took.seconds, " s", detail)


def main() -> None:
    sizes = [int(size) for size in sys.argv[1:]] or [10_000, 100_000]
    with scratch() as top:
        heading("History")
        questions(Path(top), sizes)
        deep_chain(Path(top) / "deep")
        os.chdir("/")


if __name__ == "__main__":
    main()
