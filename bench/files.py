"""Verifying files, beside `b3sum --check` and a bare Python start."""

import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

from harness import command, heading, row, scratch, side_by_side
from shapes import GIB, KIB, SHAPES, make_files, record, require

TARGETS = dict(zip(SHAPES, (1.4, 1.25, 1.3), strict=True))
MEMORY_DISK = "/dev/shm"
LIBRARIES = "import argparse, blake3, json, msgspec"


def beside_b3sum(shape: str, count: int, size: int) -> None:
    with scratch() as name:
        folder = Path(name)
        make_files(folder, count, size)
        subprocess.run("find data -type f -exec b3sum {} + > sums", shell=True, cwd=folder, check=True)
        ours, theirs = side_by_side(
            command(record(folder, "data"), folder), command(["b3sum", "--check", "sums"], folder), rounds=11
        )
    detail = f"{ours.seconds:.2f} s against {theirs.seconds:.2f} s; {ours.megabytes:.0f} MB"
    row(f"Verify {shape}, to b3sum", ours.seconds / theirs.seconds, "x", detail, at_most=TARGETS[shape])
    if count == 100_000:
        row(f"Peak memory for {shape}", ours.megabytes, " MB", at_most=150)


def start_up() -> None:
    with scratch() as name:
        folder = Path(name)
        make_files(folder, 3, 4 * KIB)
        verify = record(folder, *(f"data/000/{number:07}.bin" for number in range(3)))
        pythons = (command([sys.executable, "-c", code]) for code in ("pass", LIBRARIES))
        ours, bare, floor = side_by_side(command(verify, folder), *pythons, rounds=61)
    detail = f"{ours.seconds * 1000:.0f} ms against {bare.seconds * 1000:.0f} ms"
    detail += f"; `{LIBRARIES}` alone takes {floor.seconds * 1000:.0f} ms"
    row("Verify three files, to `python -c pass`", ours.seconds / bare.seconds, "x", detail, at_most=4)


def growth() -> None:
    """A million files take 4 GiB of cache. On a disk, whatever is evicted would be timed instead of us."""
    in_memory = Path(MEMORY_DISK).is_dir() and shutil.disk_usage(MEMORY_DISK).free > 6 * GIB
    with scratch(MEMORY_DISK if in_memory else None) as name:
        folders = {count: Path(name, str(count)) for count in (10_000, 100_000, 1_000_000)}
        for count, folder in folders.items():
            make_files(folder, count, 64)
        verifying = [command(record(folder, "data"), folder) for folder in folders.values()]
        measures = side_by_side(*verifying, rounds=5, warm_up=False)
    for (fewer, few), (more, many) in pairwise(zip(folders, measures, strict=True)):
        detail = f"{many.seconds:.1f} s against {few.seconds:.2f} s; {many.megabytes:,.0f} MB"
        detail += "; on tmpfs" if in_memory else "; on disk"
        measure = f"Verify {more:,} files of 64 bytes, to {fewer:,}"
        row(measure, many.seconds / few.seconds, "x", detail, at_most=11)


if __name__ == "__main__":
    require("b3sum")
    heading("Files")
    start_up()
    for shape, (count, size) in SHAPES.items():
        beside_b3sum(shape, count, size)
    growth()
