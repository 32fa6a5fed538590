"""Run the example pipelines in real Dagster, Airflow and dbt, then question them with the CLI alone.

Usage: python demo.py FOLDER. Each answer is checked, so this fails if runfacts gives a wrong one.
"""

import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import duckdb
from flights.get_data import get_data

EXAMPLES = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
PLANTED_SECRET = f"planted-{secrets.token_hex(8)}"
WEATHER, FLIGHTS = "data/raw/weather.csv", "data/raw/flights.csv"

COMMANDS = {
    "dagster": "dagster asset materialize -f dagster_defs.py --select '*'",
    "airflow": "airflow dags test flights 2013-12-31",
    "warehouse": "dagster asset materialize -f definitions.py --select '*'",
}
# dagster-dbt calls `dbt --version`, which would ask a registry for the latest release.
OFFLINE_DBT = """#!/bin/sh
[ "$1" = --version ] && exec echo {version}
exec {dbt} "$@"
"""


class Project:
    """A fresh copy of the example, with its own data, store and orchestrator home."""

    def __init__(self, orchestrator: str, folder: Path, example: str = "flights") -> None:
        self.orchestrator = orchestrator
        self.folder = folder / orchestrator
        self.home = folder / f"{orchestrator}-home"
        self.log = folder / f"{orchestrator}.log"
        self.printed = ""
        for stale in (self.folder, self.home):
            shutil.rmtree(stale, ignore_errors=True)
        left_by_a_run = shutil.ignore_patterns("data", ".runfacts", "__pycache__", "target", "*.duckdb")
        shutil.copytree(EXAMPLES / example, self.folder, ignore=left_by_a_run)
        get_data(self.folder / "data")
        self.home.mkdir()
        self.log.write_text("")
        (self.home / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "FLIGHTS"))
        }
        self.environment = inherited | {
            "PATH": os.pathsep.join([str(self.home), str(BIN), os.environ["PATH"]]),
            "DO_NOT_TRACK": "1",
            "DAGSTER_HOME": str(self.home),
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(self.folder),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "TAIL_NUMBER_SECRET": PLANTED_SECRET,
            "AIRFLOW_VAR_TAIL_NUMBER_SECRET": PLANTED_SECRET,
        }

    def orchestrate(self, command: str | None = None) -> None:
        command = command or COMMANDS[self.orchestrator]
        print(f"$ {command}", end="", flush=True)
        started = time.monotonic()
        with self.log.open("a") as log:
            done = self._run(command, stdout=log, stderr=subprocess.STDOUT)
        print(f"    ({time.monotonic() - started:.0f} s)")
        check(done.returncode == 0, f"{self.orchestrator} failed; see {self.log}")

    def ask(self, question: str, exit_code: int, *expected: str) -> None:
        """Show a command's answer, and check its exit code and that it says each of the expected things."""
        print(f"$ runfacts {question}", flush=True)
        done = self._run(f"runfacts {question}", capture_output=True, text=True)
        is_report = question.startswith(("verify", "compare"))
        shown = done.stderr if is_report else done.stdout + done.stderr
        print(shown)
        self.printed += done.stdout + done.stderr
        check(done.returncode == exit_code, f"expected exit code {exit_code}, got {done.returncode}")
        for text in expected:
            check(text in shown, f"expected the answer to say {text}")

    def edit_cell(self, file: str, row: int, column: str, value: str) -> None:
        path = self.folder / file
        header, *rows = path.read_text().splitlines()
        cells = rows[row].split(",")
        cells[header.split(",").index(column)] = value
        rows[row] = ",".join(cells)
        path.write_text("\n".join([header, *rows, ""]))

    def check_secret(self) -> None:
        files = [self.log, *(path for path in self.folder.rglob("*") if path.is_file())]
        leaks = [str(path) for path in files if PLANTED_SECRET.encode() in path.read_bytes()]
        check(not leaks and PLANTED_SECRET not in self.printed, f"the secret's value leaked: {leaks}")
        manifests = [json.loads(path.read_text()) for path in self.folder.glob(".runfacts/manifests/*.json")]
        names = {ref["name"] for manifest in manifests for ref in manifest["run"].get("secretRefs", ())}
        check(len(names) == 1, f"expected one secret's name, found {names}")
        print(f"The manifests name {names.pop()}. Its value is in none of {len(files):,} files.\n")

    def _run(self, command: str, **options) -> subprocess.CompletedProcess:
        return subprocess.run(
            shlex.split(command), cwd=self.folder, env=self.environment, check=False, **options
        )


def check(holds: bool, problem: str) -> None:
    if not holds:
        sys.exit(f"demo: {problem}")


def say(text: str) -> None:
    print(f"# {text}", flush=True)


def record_and_question(project: Project) -> None:
    print(f"\n==== {project.orchestrator.title()}: 336,776 flights, in {project.folder}\n")
    if project.orchestrator == "airflow":
        project.orchestrate("airflow db migrate")
    project.orchestrate()
    say("Does the result, and all that it came from, still hold?")
    project.ask("verify airline_delays --chain", 0, "verification-complete")

    project.orchestrate()
    say("Did the rerun reproduce it?")
    project.ask("compare airline_delays~1 airline_delays", 0, "runs-reproduced")
    say("This step writes the same rows in another order each time.")
    project.ask("compare route_counts~1 route_counts", 0, "runs-equivalent")
    say("This one takes a sample with no seed.")
    project.ask("compare spot_check~1 spot_check", 1, "output-nondeterministic")

    say("Someone edits one row of the weather data.")
    project.edit_cell(WEATHER, 8, "precip", "0.5")  # a dry hour at Newark becomes a wet one
    project.ask("verify airline_delays --chain", 1, "input-digest-mismatch", WEATHER)
    project.check_secret()


def explain_a_change(project: Project) -> None:
    print(f"==== {project.orchestrator.title()} runs again, on the edited weather\n")
    project.orchestrate()
    say("Which column changed?")
    project.ask("compare hourly_weather~1 hourly_weather", 1, "outputs-differ", "precip")
    say("The delays are different now. Why?")
    project.ask("why airline_delays", 0, WEATHER)
    project.ask("report airline_delays --out report.html", 0)
    print(f"Open {project.folder / 'report.html'}")


def question_a_warehouse(project: Project) -> None:
    print(f"\n==== Python, DuckDB and dbt with nothing declared, in {project.folder}\n")
    dbt = project.home / "dbt"
    dbt.write_text(OFFLINE_DBT.format(version=version("dbt-core"), dbt=shlex.quote(str(BIN / "dbt"))))
    dbt.chmod(0o755)
    project.orchestrate("dbt parse")
    project.orchestrate()
    project.ask("verify ranking --chain", 0, "verification-complete")

    say("One flight's delay is corrected in the source file.")
    project.edit_cell(FLIGHTS, 0, "arr_delay", "111")
    project.orchestrate()
    project.ask("why ranking", 0, FLIGHTS)

    say("Someone renames an airline by hand: UPDATE airlines SET name = ...")
    with duckdb.connect(project.folder / "warehouse.duckdb") as connection:
        connection.execute("update airlines set name = 'Envoy' where carrier = 'MQ'")
    models = "dagster asset materialize -f definitions.py --select punctuality,ranking"
    project.orchestrate(models)
    project.ask("why ranking", 0, "airlines", "outside")

    say("A model now counts a flight as on time up to 30 minutes late.")
    model = project.folder / "models" / "punctuality.sql"
    model.write_text(model.read_text().replace("<= 15", "<= 30"))
    project.orchestrate(models)
    project.ask("why ranking", 0, "models/punctuality.sql")


def main(folder: Path) -> None:
    dagster, airflow = Project("dagster", folder), Project("airflow", folder)
    record_and_question(dagster)
    record_and_question(airflow)
    explain_a_change(dagster)
    question_a_warehouse(Project("warehouse", folder, "warehouse"))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
