"""What the tests of Dagster's and Airflow's plans share."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import REPOSITORY, cli, write

HOUR = "2013-01-01T10:00:00Z"


def copy_flights(folder):
    """The example pipelines, with a few rows of data."""
    skipped = shutil.ignore_patterns("data", ".runfacts", "__pycache__", "plans")
    shutil.copytree(REPOSITORY / "examples/flights", folder, ignore=skipped)
    flights = "".join(f"{HOUR},EWR,IAH,UA,N{number},{number % 40}\n" for number in range(2000))
    write(folder / "data/raw/flights.csv", "time_hour,origin,dest,carrier,tailnum,dep_delay\n" + flights)
    write(folder / "data/raw/weather.csv", f"time_hour,origin,precip,visib\n{HOUR},EWR,0.0,10\n")
    write(folder / "data/raw/airlines.csv", "carrier,name\nUA,United\n")
    (folder / "data/out").mkdir()
    return folder


def run_python(folder, source, **variables):
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "FLIGHTS"))
    }
    done = subprocess.run(
        [sys.executable, "-c", source],
        cwd=folder,
        env=environment | variables,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr[-3000:]


def read(file):
    return json.loads(Path(file).read_text())


def steps_of(file):
    return {step["id"]: step for step in read(file)["steps"]}


def values_of(step):
    return {one["name"]: one.get("value", one.get("withheld")) for one in step.get("parameters", ())}


def against_plan(manifest, plan, store):
    """Verify a stored manifest against a plan, and return only what was said of the plan."""
    result = cli("verify", manifest["integrity"]["digest"], "--plan", plan, "--store", store)
    about_plan = ("plan-drift", "evidence-unresolved", "plan-followed")
    return {rule: result.messages(rule) for rule in about_plan if rule in result.rules}
