"""What the benchmarks share: timing commands side by side, peers' environments, and printing rows."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

REPOSITORY = Path(__file__).resolve().parents[1]
BUILD = REPOSITORY / "build" / "bench"
BIN = Path(sys.executable).parent
RUNFACTS = str(BIN / "runfacts")

# The kernel credits a child with its parent's peak memory, so a small process starts each command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
silent = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=silent), 0)
print(time.perf_counter() - start, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
"""


class Measure(NamedTuple):
    seconds: float
    megabytes: float = 0.0


def command(arguments: Sequence[object], cwd: object = None, exit_code: int = 0) -> Callable[[], Measure]:
    """Return a function that runs a command once, and fails if it exits with another code."""

    def run() -> Measure:
        words = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, arguments)]
        done = subprocess.run(words, cwd=cwd, capture_output=True, text=True, check=True)
        seconds, peak, code = done.stdout.split()
        if int(code) != exit_code:
            raise SystemExit(f"{arguments} exited with {code}:\n{done.stderr}")
        return Measure(float(seconds), int(peak) / (2**20 if sys.platform == "darwin" else 2**10))

    return run


def call(function: Callable[[], object]) -> Callable[[], Measure]:
    def run() -> Measure:
        start = time.perf_counter()
        function()
        return Measure(time.perf_counter() - start)

    return run


def side_by_side(*contenders: Callable[[], Measure], rounds: int = 5, warm_up: bool = True) -> list[Measure]:
    """Run the contenders in turn. Return each one's median time and highest peak of memory."""
    if warm_up:
        for contender in contenders:
            contender()
    runs = zip(*([contender() for contender in contenders] for _ in range(rounds)), strict=True)
    return [
        Measure(statistics.median(one.seconds for one in own), max(one.megabytes for one in own))
        for own in runs
    ]


def peer_environment(name: str, *requirements: str) -> Path:
    """Install a peer in an environment of its own, once, and return its bin folder."""
    folder = BUILD / f"venv-{name}"
    if not (folder / "ready").exists():
        subprocess.run([BIN / "uv", "venv", "-q", "--clear", "--python", sys.executable, folder], check=True)
        install = [
            BIN / "uv",
            "pip",
            "install",
            "-q",
            "--compile-bytecode",
            "--python",
            folder / "bin" / "python",
        ]
        subprocess.run([*install, *requirements], check=True)
        (folder / "ready").touch()
    return folder / "bin"


def scratch(parent: str | None = None) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="runfacts-bench-", dir=parent)


def heading(title: str) -> None:
    print(f"\n### {title}\n\n| Measure | Result | Target | Detail |\n|---|---|---|---|", flush=True)


def row(measure: str, value: float, unit: str, detail: str = "", *, at_most: float | None = None) -> None:
    """Print one row of the Markdown table that docs/performance.md is made from."""
    target = (
        "" if at_most is None else f"at most {at_most:g}{unit}" + (", **missed**" if value > at_most else "")
    )
    shown = f"{value:,.0f}" if abs(value) >= 100 or isinstance(value, int) else f"{value:#.3g}"
    print(f"| {measure} | {shown}{unit} | {target} | {detail} |", flush=True)


os.environ.update(
    DAGSTER_DISABLE_TELEMETRY="1",
    MELTANO_SEND_ANONYMOUS_USAGE_STATS="false",
    DVC_NO_ANALYTICS="1",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
)
