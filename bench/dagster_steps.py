"""What recording adds to each step of a Dagster run, with an empty store and with a full one.

Usage: dagster_steps.py [ASSETS [MANIFESTS]]
"""

import os
import sys
from pathlib import Path

import dagster as dg
from harness import call, heading, row, scratch, side_by_side
from msgspec.structs import replace

from runfacts.model.manifest import seal
from runfacts.model.times import format_time, parse_time
from runfacts.settings import Settings
from runfacts.store.attempts import new_attempt_id
from runfacts.store.store import Store
from runfacts_dagster import with_manifests

QUIET = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}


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
    return lambda: job.execute_in_process(run_config=QUIET)


def fill(folder: Path, count: int) -> None:
    """Add earlier runs of the same assets with the same digests, which is the hardest case for a look-up."""
    store = Store(Settings(store=str(folder)))
    models = [store.intact(file.stem) for file in (folder / "manifests").glob("*.json")]
    sync, os.fsync = os.fsync, lambda _: None  # only while filling
    try:
        for number in range(count):
            run = models[number % len(models)].run
            earlier = parse_time(run.recorded_at) - (1 + number // len(models)) * 3_600_000_000
            manifest = seal(
                replace(run, run_id=f"earlier-{number // len(models)}", recorded_at=format_time(earlier))
            )
            store.save(manifest, new_attempt_id(manifest.run, earlier))
    finally:
        os.fsync = sync
    os.sync()


def main(length: int = 200, earlier: int = 100_000) -> None:
    with scratch() as name:
        folder, assets = Path(name), chain(length)
        plain = runner(assets, folder / "plain", None)
        empty, full = (runner(assets, folder / one, folder / f"{one}-store") for one in ("empty", "full"))
        full()
        fill(folder / "full-store", earlier)
        plain()
        empty()
        base, few, many = side_by_side(call(plain), call(empty), call(full), rounds=3, warm_up=False)

    heading("Dagster")
    detail = f"{length} small assets in one process; Dagster alone takes {base.seconds / length * 1000:.0f} ms for each"
    row("Added to a step", (few.seconds - base.seconds) / length * 1000, " ms", detail, at_most=25)
    added = (many.seconds - base.seconds) / length * 1000
    row(
        f"Added to a step, with {earlier:,} manifests stored",
        added,
        " ms",
        "earlier runs of the same assets",
        at_most=25,
    )
    row(
        "Run with the full store, against the empty one",
        many.seconds / few.seconds,
        "x",
        "wall time",
        at_most=1.1,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
