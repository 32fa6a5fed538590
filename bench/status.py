"""`status --records-only` and the store's page, with a short history and a long one.

    python bench/status.py [SMALL LARGE [DATASETS]]   # 10000 and 100000 manifests of 500 datasets by default

Each store holds the hourly runs of pipelines of 20 steps in a row, whose sources change every time. So every
dataset has a last change for the page to explain.
"""

import json
import subprocess
import sys
from pathlib import Path

from harness import RUNFACTS, command, heading, row, scratch, side_by_side
from history import STEPS, text_of, write_past


def build(folder: Path, manifests: int, datasets: int) -> None:
    folder.mkdir()
    runs = manifests // datasets
    write_past(folder, runs, STEPS, pipelines=datasets // STEPS)
    for dataset in range(datasets // STEPS * (STEPS + 1)):
        (folder / f"d{dataset}.csv").write_bytes(text_of(dataset, runs - 1))
    answer = subprocess.run([RUNFACTS, "status", "--json"], cwd=folder, capture_output=True, check=True)
    if (summary := json.loads(answer.stdout)["summary"])["ok"] != datasets:
        raise SystemExit(f"status gave a wrong answer: {summary}")


def main() -> None:
    small, large, datasets = [*map(int, sys.argv[1:]), *[10_000, 100_000, 500][len(sys.argv) - 1 :]]
    asked = {
        "`status --records-only`": ["status", "--records-only"],
        "The store's page": ["report", "--out", "a.html"],
    }
    with scratch() as top:
        heading(f"The status of {datasets:,} datasets")
        folders = [Path(top, str(size)) for size in (small, large)]
        for folder in folders:
            build(folder, int(folder.name), datasets)
        for name, words in asked.items():
            short, long = side_by_side(*(command([RUNFACTS, *words], folder) for folder in folders))
            detail = f"{long.seconds:.2f} s against {short.seconds:.2f} s; {long.megabytes:.0f} MB"
            measure = f"{name} with {large:,} manifests, against {small:,}"
            row(measure, long.seconds / short.seconds, "x", detail, at_most=1.5)


if __name__ == "__main__":
    main()
