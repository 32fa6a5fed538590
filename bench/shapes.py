"""The shapes of data that the file benchmarks hash."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from harness import RUNFACTS

KIB, MIB, GIB = 2**10, 2**20, 2**30

SHAPES = {
    "one file of 2 GiB": (1, 2 * GIB),
    "2,000 files of 1 MiB": (2_000, MIB),
    "100,000 files of 4 KiB": (100_000, 4 * KIB),
}


def require(program: str) -> None:
    if shutil.which(program) is None:
        raise SystemExit(f"This benchmark needs {program} on PATH.")


def make_files(folder: Path, count: int, size: int) -> None:
    """Fill folder/data with files that all differ, a thousand to a directory."""
    block = os.urandom(min(size, MIB))
    for number in range(count):
        path = folder / "data" / f"{number // 1000:03}" / f"{number:07}.bin"
        if number % 1000 == 0:
            path.parent.mkdir(parents=True)
        with path.open("wb") as file:
            for part in range(size // len(block)):
                file.write(f"{number:08}{part:08}".encode() + block[16:])
    os.sync()  # or writing back would compete with what is measured


def record(folder: Path, *paths: str) -> list[str]:
    """Record these paths, and return the command that verifies them."""
    description = {
        "schema": "runfacts.run/v1",
        "runId": "bench",
        "transformation": {"id": "bench", "version": "1"},
        "inputs": [{"id": path, "path": path} for path in paths],
        "outputs": [],
    }
    (folder / "run.json").write_text(json.dumps(description))
    recording = [RUNFACTS, "record", "--run", "run.json", "--out", "manifest.json"]
    subprocess.run(recording, cwd=folder, check=True, capture_output=True)
    return [RUNFACTS, "verify", "manifest.json"]
