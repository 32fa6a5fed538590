"""What `runfacts run` adds to a command, beside roar."""

import os
import subprocess
import sys
from pathlib import Path

from harness import RUNFACTS, command, heading, peer_environment, row, scratch, side_by_side

OPENS = 20_000
OPEN_OFTEN = f"import os\nfor _ in range({OPENS}): os.close(os.open(os.__file__, os.O_RDONLY))"


def fixed_cost(folder: Path, roar: Path) -> None:
    subprocess.run([roar, "init", "--yes"], cwd=folder, check=True, capture_output=True)
    bare, ours, theirs = side_by_side(
        command([sys.executable, "-c", "pass"], folder),
        command([RUNFACTS, "run", "--", "true"], folder),
        command([roar, "run", "true"], folder),
        rounds=11,
    )
    detail = f"{ours.seconds * 1000:.0f} ms against {bare.seconds * 1000:.0f} ms"
    row("`runfacts run -- true`, to `python -c pass`", ours.seconds / bare.seconds, "x", detail, at_most=8)
    detail = f"{theirs.seconds * 1000:.0f} ms against {ours.seconds * 1000:.0f} ms"
    row("`roar run true`, to `runfacts run -- true`", theirs.seconds / ours.seconds, "x", detail)


def cost_of_an_open(folder: Path) -> None:
    job = [sys.executable, "-c", OPEN_OFTEN]
    unfollowed, followed = side_by_side(
        command([RUNFACTS, "run", "--no-follow", "--", *job], folder),
        command([RUNFACTS, "run", "--", *job], folder),
    )
    added = (followed.seconds - unfollowed.seconds) / OPENS * 1e6
    row("Time that following adds to an open", added, " µs", f"{OPENS:,} opens of an ignored file")


if __name__ == "__main__":
    roar = peer_environment("roar", "roar-cli==0.4.*") / "roar"
    heading("A command as a step")
    with scratch() as home, scratch() as name:
        os.environ["HOME"] = home  # roar keeps its settings there
        fixed_cost(Path(name), roar)
        cost_of_an_open(Path(name))
