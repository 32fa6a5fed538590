"""An Airflow home, a data folder and a store, and reading back what runs left in them."""

import json
import shutil
import subprocess
from pathlib import Path

from blake3 import blake3

from runfacts.settings import Settings
from runfacts.store.store import Store
from tests.services.airflow_stack import CURRENT, AirflowStack, create_database
from tests.support import cli, everything_in, stored_manifests, write

HERE = Path(__file__).parent
DAY = "2024-03-01"
CONF = {"region": "us", "login": "MARKER-login", "extra": "MARKER-conf", "deep": {"MARKER-key": 1}}
# The trigger form sends each default back, even one that was baked in before its secret was rotated.
CONF["baked"] = "MARKER-rotated"


def digest(text):
    return {"blake3": blake3(text.encode()).hexdigest()}


def by_id(run, role):
    return {entry["id"]: entry for entry in run.get(role, [])}


def parameters(run):
    """The value of each, or why it is withheld, leaving out the run's dates."""
    own = (one for one in run.get("parameters", []) if not one["name"].startswith("runfacts."))
    return {one["name"]: one.get("value", one.get("withheld")) for one in own}


def gaps(run):
    return {(gap["code"], gap["subject"]) for gap in run.get("gaps", [])}


def names(items):
    return {item["name"] for item in items}


def code_files(run):
    return {entry["path"] for entry in run["transformation"]["code"] if not entry.get("observed")}


class World:
    def __init__(self, folder, *, bin_folder=CURRENT, files=None, env=None):
        self.data, self.store, self.dags = folder / "data", folder / "store", folder / "dags"
        shutil.copytree(HERE / "dags", self.dags, ignore=shutil.ignore_patterns("__pycache__"))
        if files is not None:
            optional = {
                "kinds",
                "secrets_everywhere",
                "options",
                "frames",
                "scheduled",
                "unusual",
                "undeclared",
                "warehouse",
            }
            for name in optional - set(files):
                (self.dags / f"{name}.py").unlink()
        write(self.data / "in/raw.csv", "b\na\n")
        write(self.data / "in/deferred.txt", "before\n")
        (self.data / "out").mkdir()
        own = {
            "AIRFLOW__RUNFACTS__ENABLED": "True",
            "AIRFLOW__RUNFACTS__ROOT": self.data,
            "AIRFLOW__RUNFACTS__STORE": self.store,
            "AIRFLOW__RUNFACTS__LOCATORS": "CopyOperator=own_operators:locate_copy",
            "AIRFLOW__SECRETS__BACKEND": "counting_secrets.CountingBackend",
            "AIRFLOW__STANDARD__VENV_INSTALL_METHOD": "pip",
            "PYTHONPATH": self.dags,
            "PLANTED": "MARKER-shell",
            "POKE_SECONDS": "0.1",
        }
        self.stack = AirflowStack(folder / "home", self.dags, bin_folder=bin_folder, env=own | (env or {}))
        self.output = ""

    def python(self, *arguments, check=True, env=None):
        command = [self.stack.bin_folder / "python", *arguments]
        environment = self.stack.env | (env or {})
        done = subprocess.run(
            command,
            env=environment,
            cwd=self.data.parent,
            capture_output=True,
            text=True,
            check=False,
            timeout=300,
        )
        assert not (check and done.returncode), (done.stdout + done.stderr)[-6000:]
        return done

    def run_in_one_process(self, *requests):
        create_database(self.stack.home, self.stack.bin_folder)
        full = [{"enabled": True, "date": DAY, "conf": None, **request} for request in requests]
        done = self.python(HERE / "run_dags.py", json.dumps(full))
        self.output = done.stdout + done.stderr
        write(self.stack.home / "output.log", self.output)

    def log_lines(self):
        """The lines that we wrote to tasks' logs."""
        files = (path.read_text(errors="replace") for path in self.stack.home.glob("logs/dag_id=*/**/*.log"))
        lines = (line for text in (self.output, *files) for line in text.splitlines())
        return [line for line in lines if "runfacts: " in line or "runfacts could not" in line]

    def manifests(self, step):
        """Oldest first. `step` is dag.task or dag.task[index]."""
        contexts = ((one, one["run"]["context"]) for one in stored_manifests(self.store))
        return [one for one, context in contexts if f"{context.get('job')}.{context.get('step')}" == step]

    def run(self, step):
        return self.manifests(step)[0]["run"]

    def id(self, step):
        return self.manifests(step)[0]["integrity"]["digest"]

    def attempts(self, step):
        """The outcome of each attempt, and whether it left a manifest, oldest first."""
        attempts = Store(Settings(store=str(self.store))).attempts
        starts = sorted(
            ((attempts.read_start(one.id), one) for one in attempts.find("")),
            key=lambda pair: pair[0].started_at,
        )
        own = (one for start, one in starts if f"{start.run.context.job}.{start.run.context.step}" == step)
        return [(one.outcome, one.manifest_id is not None) for one in own]

    def xcom(self, dag_id, task_id):
        ((run_id,),) = self.stack.query("select min(run_id) from dag_run where dag_id = ?", dag_id)
        return self.stack.xcom(dag_id, run_id, task_id)

    def event_extras(self, task_id=None):
        table = "asset_event" if self.stack.is_3 else "dataset_event"
        rows = self.stack.query(
            f"select extra from {table} where source_task_id = ifnull(?, source_task_id)", task_id
        )
        return [json.loads(extra) for (extra,) in rows]

    def cli(self, command, *arguments):
        roots = ["--root", self.data, "--root", f"code={self.dags}"] if command == "verify" else []
        return cli(command, *arguments, "--store", self.store, *roots)

    def all_that_we_wrote(self):
        xcoms = self.stack.query("select value from xcom where key = 'runfacts'")
        return everything_in(self.store).decode() + str([xcoms, self.event_extras(), self.log_lines()])
