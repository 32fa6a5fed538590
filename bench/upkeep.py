"""What steps add to a store on disk, and `prune` in a large store against a small one.

python bench/upkeep.py [SMALL LARGE]     # numbers of manifests; 10000 and 100000 by default
"""

import os
import sys
import time
from pathlib import Path

from harness import RUNFACTS, command, heading, row, scratch
from history import STEPS, build

import runfacts

FILES = 20_000


def growth(before: tuple[int, int] = (0, 0)) -> tuple[int, int]:
    """Return the inodes and the bytes on disk that the store has beyond these."""
    stats = {stat.st_ino: stat for stat in map(os.lstat, Path(".runfacts").rglob("*"))}
    return len(stats) - before[0], sum(stat.st_blocks for stat in stats.values()) * 512 - before[1]


def small_steps(folder: Path) -> None:
    folder.mkdir()
    os.chdir(folder)
    for first, count in ((0, 100), (100, 100), (200, 2000)):
        before = growth()
        for number in range(first, first + count):
            Path("in").write_text(str(number))
            with runfacts.record("copy", inputs={"in": "in"}, outputs={"out": "out"}, strict=True):
                Path("out").write_text(Path("in").read_text())
        inodes, size = growth(before)
        if first:  # the first ones also make the shared folders
            steps = f"steps {first + 1:,} to {first + count:,} of a store"
            row("A small step's inodes", inodes / count, "", steps, at_most=10)
            row("A small step's space on disk", size / count / 1000, " kB", steps, at_most=16)


def one_more_file(folder: Path) -> None:
    (folder / "lake").mkdir(parents=True)
    os.chdir(folder)
    os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
    for number in range(FILES):
        Path(f"lake/part-{number:07}.parquet").write_bytes(os.urandom(32_000))
    time.sleep(2.1)

    def append(name: str, *, reuse: bool) -> float:
        began, outputs = time.perf_counter(), {"lake": {"path": "lake", "incremental": True}}
        with runfacts.record("append", outputs=outputs, reuse_digests=reuse, strict=True):
            Path("lake", name).write_text(name)
        return time.perf_counter() - began

    append("first", reuse=True)
    before = growth()
    reading = append("part-0010000.new", reuse=False)
    row(
        f"The store's growth for one more file in a folder of {FILES:,}",
        growth(before)[1] / 1000,
        " kB",
        at_most=200,
    )
    reusing = append("third", reuse=True)
    detail = f"{reusing:.2f} s against {reading:.2f} s; files of 32 kB, in the page cache"
    row("That step with `reuse_digests`, against without", reusing / reading, "x", detail)


def pruning(top: Path, sizes: list[int]) -> None:
    took = []
    for size in sizes:
        build(folder := top / str(size), size)
        took.append(command([RUNFACTS, "prune", "--keep-days", 0, "--keep-runs", 2, "--yes"], folder)())
        if len(os.listdir(folder / ".runfacts/manifests")) != 2 * STEPS:
            raise SystemExit("prune kept other runs than the last two")
        command([RUNFACTS, "verify", f"d{STEPS}", "--chain", "--quiet"], folder)()
    small, large = (measure.seconds / size for measure, size in zip(took, sizes, strict=True))
    detail = f"{took[1].seconds:.1f} s against {took[0].seconds:.1f} s; one run"
    row(
        f"`prune`'s time for each of {sizes[1]:,} manifests, against {sizes[0]:,}",
        large / small,
        "x",
        detail,
        at_most=1.5,
    )
    row(f"`prune`'s memory with {sizes[1]:,} manifests", took[1].megabytes, " MB", at_most=500)


if __name__ == "__main__":
    heading("Keeping a store")
    with scratch() as name:
        small_steps(Path(name, "steps"))
        one_more_file(Path(name, "folder"))
        pruning(Path(name), [int(size) for size in sys.argv[1:]] or [10_000, 100_000])
        os.chdir("/")
