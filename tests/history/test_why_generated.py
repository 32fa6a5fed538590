"""Random pipelines are run twice, with causes planted in between. The pipeline itself tracks, file by file,
which causes each change descends from, and `why` must name exactly those for every dataset."""

import hashlib
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests.history.pipeline import begin, why
from tests.support import write

KINDS = ["source", "source-in-folder", "code", "parameter", "seed", "nondeterministic", "edited-outside"]
SEEDS = range(8 * len(KINDS))


@dataclass
class Stage:
    name: str
    is_folder: bool  # then it holds `live`, which depends on everything, and `fixed`, which does not
    reads: dict = field(default_factory=dict)  # id: (path, the files below it)
    size: int = 500
    seed: int = 1
    verbose: bool = False  # a parameter with no effect
    noise: str = ""
    own: set = field(default_factory=set)
    edit: str | None = None

    @property
    def files(self):
        return [f"out/{self.name}/live", f"out/{self.name}/fixed"] if self.is_folder else [f"out/{self.name}"]


def generate(rng):
    stages = []
    for number in range(rng.randint(4, 8)):
        stage = Stage(f"s{number}", rng.random() < 0.4)
        write(f"code/{stage.name}.sql", "select\n")
        for other in rng.sample(stages, min(len(stages), rng.randint(1, 3))):
            ways = {other.name: (f"out/{other.name}", other.files)}
            if other.is_folder:
                ways[f"{other.name}_live"] = (other.files[0], other.files[:1])
                ways[f"{other.name}_fixed"] = (other.files[1], other.files[1:])
                ways[f"{other.name}_glob"] = (f"out/{other.name}/*", other.files)
            name = rng.choice(sorted(ways))
            stage.reads[name] = ways[name]
        files = [f"in/{stage.name}/{part}" for part in "ab"]
        stage.reads[f"{stage.name}_export"] = (f"in/{stage.name}.csv", [f"in/{stage.name}.csv"])
        stage.reads[f"{stage.name}_drop"] = (f"in/{stage.name}", files)
        for path in (*files, f"in/{stage.name}.csv"):
            write(path, f"{path}\n")
        stages.append(stage)
    return stages


def first_line(path):
    """Steps ignore all but the first line of a file, so a change further down dies out."""
    return Path(path).read_text().partition("\n")[0]


def execute(stages, run, descent):
    """Return the causes behind each dataset as its step wrote it."""
    behind = {}
    for stage in stages:
        code = f"code/{stage.name}.sql"
        recording = begin(
            stage.name,
            {name: path for name, (path, _) in stage.reads.items()},
            {stage.name: f"out/{stage.name}"},
            run=run,
            code=[code],
            seed=stage.seed,
            parameters={
                "size": stage.size,
                "verbose": stage.verbose,
                "runfacts.logical_date": stage.noise or run,
            },
        )
        read = [file for _, files in stage.reads.values() for file in files]
        facts = (*map(first_line, (code, *read)), stage.size, stage.seed, stage.noise and run)
        write(stage.files[0], hashlib.sha256(repr(facts).encode()).hexdigest())
        for fixed in stage.files[1:]:
            write(fixed, "fixed")
        recording.finish()
        recording.end("succeeded")
        behind[stage.name] = descent[stage.files[0]] = stage.own.union(
            *(descent.get(file, ()) for file in read)
        )
        if stage.edit:
            write(stage.edit, "edited by hand")
            descent[stage.edit] = {("edited-outside", stage.edit)}
    return behind


def plant(kind, stage, rng, descent):
    if kind.startswith("source"):
        path = f"in/{stage.name}.csv" if kind == "source" else f"in/{stage.name}/{rng.choice('ab')}"
        write(path, "another row\n")
        descent[path] = {("source", path)}
    elif kind == "code":
        write(f"code/{stage.name}.sql", "select distinct\n")
        stage.own.add(("code", f"code/{stage.name}.sql"))
    elif kind == "edited-outside":
        stage.edit = rng.choice(stage.files)
    else:
        stage.size, stage.seed = stage.size + 100 * (kind == "parameter"), stage.seed + (kind == "seed")
        stage.own.add((kind, stage.name))


def plant_decoy(stage, rng):
    choice = rng.randrange(3)
    if choice == 0:
        stage.verbose = True
    else:
        path = Path(f"code/{stage.name}.sql" if choice == 1 else f"in/{stage.name}/a")
        path.write_text(path.read_text() + "-- a remark\n")


def reach(stages, planted):
    """The stages that a planted change may come to, whatever they read of their inputs."""
    files, reached = set(), set()
    for stage in stages:
        if stage in planted or any(files.intersection(read) for _, read in stage.reads.values()):
            reached.add(stage.name)
            files.update(stage.files)
    return reached


def identify(cause):
    if cause["kind"] in ("source", "code", "edited-outside"):
        return [(cause["kind"], file) for file in cause["files"]]
    return [(cause["kind"], cause["step"])]


@pytest.mark.parametrize("seed", SEEDS)
def test_why_names_the_planted_causes_and_no_other(here, seed):
    rng, descent = random.Random(seed), {}
    kind, stages = KINDS[seed % len(KINDS)], generate(rng)
    # Any other change at or above a nondeterministic step would hide it, so it is planted alone.
    extra = (
        [] if kind == "nondeterministic" else rng.sample([*KINDS[:5], "edited-outside"], rng.randint(0, 2))
    )
    planted = rng.sample(stages[:-1], 1 + len(extra))
    if kind == "nondeterministic":
        planted[0].noise = "the same date"
    execute(stages, "first", {})

    for one, stage in zip([kind, *extra], planted, strict=True):
        plant(one, stage, rng, descent)
    reached = reach(stages, planted)
    for stage in stages:
        if stage.name not in reached:
            plant_decoy(stage, rng)
    behind = execute(stages, "second", descent)

    for stage in stages:
        answer = why(stage.name)
        found = Counter(one for cause in answer["causes"] for one in identify(cause))
        assert found == Counter(behind[stage.name]), stage.name
        assert answer["status"] == ("changed" if found else "unchanged")
        assert answer["trailEnds"] == []
        assert all(cause["path"][-1] == stage.name for cause in answer["causes"])
