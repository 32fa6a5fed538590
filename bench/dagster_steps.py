"""What recording adds to each step of a Dagster run, with a new store and with a full one.

Usage: dagster_steps.py [ASSETS [MANIFESTS]]
"""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import dagster as dg
from harness import Measure, call, heading, row, scratch, side_by_side
from msgspec.structs import replace

from runfacts.model.manifest import seal
from runfacts.model.times import format_time, parse_time
from runfacts.settings import Settings
from runfacts.store.attempts import new_attempt_id
from runfacts.store.store import Store
from runfacts_dagster import with_manifests

QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
# Dagster's own start takes seconds and varies by more than is measured here, so it runs once untimed.
FIRST_STEP = """
import sys, time
import dagster as dg

def run(recorded):
    start = time.perf_counter()
    files = dg.FilesystemIOManager(base_dir="data")
    defs = dg.Definitions([dg.asset(name="one")(lambda: 1)], resources={"io_manager": files})
    if recorded:
        import runfacts_dagster
        defs = runfacts_dagster.with_manifests(defs, store="store", strict=True)
    defs.resolve_implicit_global_asset_job_def().execute_in_process(run_config=%r)
    return time.perf_counter() - start

run(False)
print(run(sys.argv[1] == "True"))
"""


class Step(dg.Config):
    amount: int = 1


def chain(length: int) -> list[dg.AssetsDefinition]:
    """Assets that each load the one before, and store a small number."""

    def link(number: int) -> dg.AssetsDefinition:
        @dg.asset(name=f"asset_{number}", ins={"before": dg.AssetIn(f"asset_{number - 1}")} if number else {})
        def body(config: Step, **loaded: int) -> int:
            return loaded.get("before", 0) + config.amount

        return body

    return [link(number) for number in range(length)]


def runner(assets: list[dg.AssetsDefinition], folder: Path, store: Path | None):
    defs = dg.Definitions(assets, resources={"io_manager": dg.FilesystemIOManager(base_dir=str(folder))})
    job = (
        with_manifests(defs, store=store, strict=True) if store else defs
    ).resolve_implicit_global_asset_job_def()
    _ = job.run_config_schema  # built once, on first use
    return lambda: job.execute_in_process(run_config=QUIET)


def fill(folder: Path, count: int) -> None:
    """Add earlier runs of the same assets with the same digests, which is the hardest case for a look-up."""
    workers = os.cpu_count() or 1
    with ProcessPoolExecutor(workers, mp_context=multiprocessing.get_context("fork")) as pool:
        names = [file.stem for file in (folder / "manifests").glob("*.json")]
        list(
            pool.map(partial(add_runs, folder, names), (range(one, count, workers) for one in range(workers)))
        )
    os.sync()


def add_runs(folder: Path, names: list[str], numbers: range) -> None:
    os.fsync = lambda _: None  # in this worker only, which is not timed
    store = Store(Settings(store=str(folder)))
    models = [replace(store.intact(name).run, runtime=None) for name in names]
    for number in numbers:
        hours, index = divmod(number, len(models))
        earlier = parse_time(models[index].recorded_at) - (1 + hours) * 3_600_000_000
        manifest = seal(replace(models[index], run_id=f"earlier-{hours}", recorded_at=format_time(earlier)))
        store.save(manifest, new_attempt_id(manifest.run, earlier))


def first_step(rounds: int = 31) -> None:
    """Dagster's default executor starts a new Python for each step, which imports runfacts anew."""

    def run(folder: str, recorded: bool) -> Measure:
        words = [sys.executable, "-c", FIRST_STEP % QUIET, str(recorded)]
        return Measure(float(subprocess.check_output(words, cwd=folder)))

    with scratch() as name:
        runs = (partial(run, name, recorded) for recorded in (False, True))
        plain, recorded = side_by_side(*runs, rounds=rounds, warm_up=False)
        assert len(list(Path(name).glob("store/manifests/*"))) == rounds
    added = (recorded.seconds - plain.seconds) * 1000
    row("Added to the first step of a process", added, " ms", "with importing runfacts and `with_manifests`")


def main(length: int = 200, earlier: int = 100_000) -> None:
    with scratch() as name:
        folder, assets = Path(name), chain(length)
        plain = runner(assets, folder / "plain", None)
        empty, full = (runner(assets, folder / one, folder / f"{one}-store") for one in ("empty", "full"))
        full()  # also warms up
        fill(folder / "full-store", earlier)
        base, few, many = side_by_side(call(plain), call(empty), call(full), rounds=7, warm_up=False)

    heading("Dagster")
    alone = base.seconds / length * 1000
    detail = f"{length} small assets, in-process; Dagster alone takes {alone:.0f} ms for each"
    row("Added to a step", (few.seconds - base.seconds) / length * 1000, " ms", detail, at_most=20)
    added = (many.seconds - base.seconds) / length * 1000
    row(
        f"Added to a step, with {earlier:,} manifests stored",
        added,
        " ms",
        "earlier runs of the same assets",
        at_most=20,
    )
    row(
        "Run with the full store, against a new one",
        many.seconds / few.seconds,
        "x",
        "wall time",
        at_most=1.1,
    )
    first_step()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
