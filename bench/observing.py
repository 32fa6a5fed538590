"""What observing costs, each time against the same step with `observe = false`."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from harness import REPOSITORY, heading, row, scratch

EXAMPLE = REPOSITORY / "examples/flights"
# Each measure runs in a process of its own, since an audit hook cannot be removed.
MANY_FILES = """
import os, resource, sys, time, runfacts
names = [f"in/{n % 100}/{n}.txt" for n in range(int(sys.argv[2]))]
started = time.perf_counter()
with runfacts.record("s", observe=sys.argv[1] == "on", max_observe_seconds=600, strict=True) as step:
    for name in names:
        open(name).close()
assert sys.argv[1] == "off" or sum(entry.bytes for entry in step.manifest.run.inputs) == len(names)
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
"""
IGNORED = """
import sys, time, runfacts
with runfacts.record("s", observe=sys.argv[1] == "on", ignore=["in"], strict=True):
    started = time.perf_counter()
    for n in range(100_000):
        open(sys.argv[2].format(n % 100, n)).close()
    print((time.perf_counter() - started) * 10)
"""
STEPS = """
import sys, time, delays, runfacts
def timed(work, **declared):
    with runfacts.record("s", observe=sys.argv[1] == "on", strict=True, **declared):
        started = time.perf_counter()
        result = work()
        spent.append(time.perf_counter() - started)
    return result
for _ in range(2):
    spent = []
    flights = timed(delays.departures, inputs={"flights": delays.FLIGHTS})
    weather = timed(delays.hourly_weather, inputs={"weather": delays.WEATHER})
    joined = timed(lambda: delays.flights_in_weather(flights, weather))
    timed(lambda: delays.airline_delays(joined, 15), inputs={"airlines": delays.AIRLINES})
    timed(lambda: delays.route_counts(flights).to_parquet("routes.parquet"))
print(sum(spent))
"""


def medians(script, *arguments, rounds=5, **environment):
    """Run a script with observing off and on in turn, and return the median of each number that it prints."""
    results = {"off": [], "on": []}
    Path("measure.py").write_text(script)
    for _ in range(rounds):
        for mode, rows in results.items():
            command = [sys.executable, "measure.py", mode, *map(str, arguments)]
            printed = subprocess.check_output(command, env=os.environ | environment)
            rows.append(list(map(float, printed.split())))
    return [[statistics.median(column) for column in zip(*rows, strict=True)] for rows in results.values()]


def example_steps():
    subprocess.run([sys.executable, EXAMPLE / "get_data.py", "data"], check=True, stdout=subprocess.DEVNULL)
    (off,), (on,) = medians(STEPS, PYTHONPATH=str(EXAMPLE), FLIGHTS_DATA=os.path.abspath("data"))
    detail = f"{on:.2f} s against {off:.2f} s; their declared inputs are hashed beforehand"
    row("The bodies of the flights example's steps, to unobserved", on / off, "x", detail, at_most=1.05)


def ignored_files():
    for label, path in (
        ("one of Python's own files", statistics.__file__),
        ("one ignored file", "in/0/0.txt"),
        ("each of 100,000 ignored files", "in/{}/{}.txt"),
    ):
        (off,), (on,) = medians(IGNORED, path, rounds=3)
        row(f"Added to opening {label}", on - off, " µs", f"{off:.1f} µs unobserved", at_most=10)


def many_files():
    each = []
    for count in (10_000, 100_000):
        (off, memory_off), (on, memory_on) = medians(MANY_FILES, count, rounds=1)
        each.append((on - off) / count * 1e6)
    detail = f"{each[1]:.0f} µs against {each[0]:.0f} µs, with hashing; one run"
    row("Added for each of 100,000 files read, against 10,000", each[1] / each[0], "x", detail, at_most=1.5)
    row("Memory added by reading 100,000 files", memory_on - memory_off, " MB", "one run", at_most=200)


def main():
    heading("Observing")
    example_steps()
    for number in range(100_000):
        Path(f"in/{number % 100}").mkdir(parents=True, exist_ok=True)
        Path(f"in/{number % 100}/{number}.txt").write_text("x")
    os.sync()
    ignored_files()
    many_files()


if __name__ == "__main__":
    with scratch() as folder:
        os.chdir(folder)
        os.environ["XDG_STATE_HOME"] = f"{folder}/.state"
        main()
        os.chdir("/")
