"""Plans: Meltano beside `meltano compile`, and an unchanged project beside its first compile."""

import json
import os
import shutil
import sys
from pathlib import Path

import yaml
from harness import REPOSITORY, RUNFACTS, command, heading, row, scratch, side_by_side

sys.path.append(str(REPOSITORY))
from tests.meltano.real import Meltano

TAPS, SETTINGS, STREAMS, FIELDS = 10, 30, 10, 20


def write_large_project(folder: Path) -> None:
    """Locked extractors with cached catalogs, each with a job and a schedule, in three environments."""
    taps = [f"tap-{number}" for number in range(TAPS)]
    fields = {f"field_{number}": {"type": ["string", "null"]} for number in range(FIELDS)}
    crumbs = [[], *(["properties", name] for name in fields)]
    metadata = [{"breadcrumb": crumb, "metadata": {"inclusion": "available"}} for crumb in crumbs]
    streams = [
        {"tap_stream_id": f"stream_{number}", "schema": {"properties": fields}, "metadata": metadata}
        for number in range(STREAMS)
    ]
    settings = [
        {"name": f"setting_{n}", "description": "What it sets.", "value": "x"} for n in range(SETTINGS)
    ]
    settings.append({"name": "api_token", "sensitive": True})
    overrides = {
        "plugins": {"extractors": [{"name": tap, "config": {"setting_1": "$STAGE"}} for tap in taps]}
    }
    project = {
        "project_id": "bench",
        "send_anonymous_usage_stats": False,
        "plugins": {
            "extractors": [{"name": tap, "variant": "v", "select": ["*.*", "!*.field_1"]} for tap in taps],
            "loaders": [{"name": "target", "namespace": "target", "executable": "target"}],
        },
        "environments": [
            {"name": n, "env": {"STAGE": n}, "config": overrides} for n in ("dev", "test", "prod")
        ],
        "jobs": [{"name": f"load-{tap}", "tasks": [f"{tap} target"]} for tap in taps],
        "schedules": [{"name": f"daily-{tap}", "job": f"load-{tap}", "interval": "@daily"} for tap in taps],
    }
    files = {"meltano.yml": yaml.safe_dump(project)}
    for tap in taps:
        lock = {"plugin_type": "extractors", "name": tap, "namespace": tap.replace("-", "_"), "variant": "v"}
        lock |= {"capabilities": ["catalog", "discover"], "settings": settings}
        files[f"plugins/extractors/{tap}--v.lock"] = json.dumps(lock)
        files[f".meltano/run/{tap}/tap.properties.json"] = json.dumps({"streams": streams})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def from_nothing(kind: str, target: str, folder: Path):
    compile_ = command([RUNFACTS, "compile", kind, target], cwd=folder)

    def run():
        shutil.rmtree(folder / "plans", ignore_errors=True)
        return compile_()

    return run


def beside_meltano(name: str, folder: Path) -> None:
    meltano = Meltano(folder.parent)  # with no telemetry and no network
    variables = [f"{name}={value}" for name, value in meltano.environment.items()]
    peer = command(["env", *variables, meltano.program, "compile"], cwd=folder)
    ours, theirs = side_by_side(from_nothing("meltano", ".", folder), peer, rounds=3)
    plans, manifests = (len(os.listdir(folder / one)) for one in ("plans", ".meltano/manifests"))
    detail = (
        f"{plans} plans in {ours.seconds:.2f} s; Meltano's {manifests} manifests in {theirs.seconds:.2f} s"
    )
    row(f"{name} / `meltano compile`", ours.seconds / theirs.seconds, "x", detail, at_most=0.2)


def unchanged(kind: str, target: str, folder: Path) -> None:
    again = command([RUNFACTS, "compile", kind, target], cwd=folder)
    first, second = side_by_side(from_nothing(kind, target, folder), again, rounds=3)
    detail = f"the flights example: {second.seconds:.2f} s, after {first.seconds:.2f} s"
    row(
        f"Unchanged {kind.title()} project / first compile",
        second.seconds / first.seconds,
        "x",
        detail,
        at_most=0.2,
    )


def main() -> None:
    heading("Plans")
    with scratch() as name:
        folder = Path(name)
        beside_meltano("6 plugins", shutil.copytree(REPOSITORY / "tests/meltano/shop", folder / "shop"))
        write_large_project(folder / "large")
        beside_meltano(f"{TAPS} extractors of {SETTINGS} settings, with catalogs", folder / "large")
        skipped = shutil.ignore_patterns("data", ".runfacts", "plans")
        flights = shutil.copytree(REPOSITORY / "examples/flights", folder / "flights", ignore=skipped)
        unchanged("dagster", "dagster_defs.py", flights)
        unchanged("airflow", ".", flights)


if __name__ == "__main__":
    main()
