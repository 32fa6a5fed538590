"""Real Airflow components on loopback: scheduler, triggerer and, on Airflow 3, DAG processor and API server.

with AirflowStack(tmp_path / "home", dags, env={"AIRFLOW__RUNFACTS__ENABLED": "True"}) as stack:
    run_id = stack.trigger("orders")
    assert stack.wait("orders", run_id) == "success"
"""

import contextlib
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
import uuid
from pathlib import Path
from urllib.parse import quote

from tests.services.processes import LOOPBACK, Process, free_ports, wait_until
from tests.support import REPOSITORY

CURRENT = Path(sys.executable).parent
AIRFLOW_2 = REPOSITORY / ".venv-airflow2" / "bin"
PASSWORD = "for-tests-only"

_USERS = {"admin": "admin", "viewer": "viewer"}
_QUIET_AND_QUICK = {
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    "CORE__FERNET_KEY": "Zm9yLXRlc3RzLW9ubHktZm9yLXRlc3RzLW9ubHktMDA=",
    "CORE__PARALLELISM": "3",
    "CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(f"{name}:{role}" for name, role in _USERS.items()),
    "API__HOST": LOOPBACK,
    "API__WORKERS": "1",
    "API__SECRET_KEY": "for-tests-only",
    "API_AUTH__JWT_SECRET": "for-tests-only-" * 5,
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
    "DAG_PROCESSOR__PARSING_PROCESSES": "1",
    "WORKERS__EXECUTION_API_TIMEOUT": "60",
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.3",
    "USAGE_DATA_COLLECTION__ENABLED": "False",
}


def version_in(bin_folder):
    found = sorted(Path(bin_folder).parent.glob("lib/*/site-packages/apache_airflow-[0-9]*.dist-info"))
    if not found:
        raise RuntimeError(f"these tests need Airflow in {bin_folder}; `make test-services` installs it")
    return found[-1].name.removeprefix("apache_airflow-").removesuffix(".dist-info")


def airflow_environment(home, dags, *, bin_folder=CURRENT, env=None):
    """The variables of an Airflow that knows nothing of this shell's."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return {
        **inherited,
        **{f"AIRFLOW__{name}": value for name, value in _QUIET_AND_QUICK.items()},
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
        "PATH": f"{bin_folder}{os.pathsep}{os.environ['PATH']}",
        "PYTHONWARNINGS": "ignore",
        "SCARF_ANALYTICS": "false",
        **{name: str(value) for name, value in (env or {}).items()},
    }


def create_database(home, bin_folder=CURRENT):
    """Put an empty SQLite metadata database in `home`. It is migrated once for each environment."""
    kept = Path(bin_folder).parent / f"airflow-{version_in(bin_folder)}-empty.db"
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=kept.parent) as scratch:
            environment = airflow_environment(scratch, scratch, bin_folder=bin_folder)
            _run([Path(bin_folder) / "airflow", "db", "migrate"], environment)
            with contextlib.closing(sqlite3.connect(Path(scratch) / "airflow.db")) as database:
                database.execute("pragma journal_mode = wal")  # so that readers never block the components
            os.replace(Path(scratch) / "airflow.db", kept)
    Path(home).mkdir(parents=True, exist_ok=True)
    shutil.copy(kept, Path(home) / "airflow.db")


def _run(command, environment, **options):
    words = [str(word) for word in command]
    done = subprocess.run(words, env=environment, capture_output=True, text=True, check=False, **options)
    if done.returncode:
        raise RuntimeError(
            f"{words} ended with {done.returncode}:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        )
    return done.stdout


class AirflowStack:
    """`env` is added to every component's. `bin_folder` chooses the environment, and so the version."""

    def __init__(self, home, dags, *, env=None, executor=None, bin_folder=CURRENT, triggerer=True):
        self.home, self.bin_folder = Path(home), Path(bin_folder)
        self.is_3 = not version_in(bin_folder).startswith("2.")
        (self.port,) = free_ports(1)
        self.url = f"http://{LOOPBACK}:{self.port}"
        own = {
            "AIRFLOW__CORE__EXECUTOR": executor or ("LocalExecutor" if self.is_3 else "SequentialExecutor"),
            "AIRFLOW__API__PORT": self.port,
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
        }
        if not self.is_3:
            own["AIRFLOW__SCHEDULER__MIN_FILE_PROCESS_INTERVAL"] = 3600
        self.env = airflow_environment(home, dags, bin_folder=bin_folder, env={**own, **(env or {})})
        self.processes = {}
        self._triggerer = triggerer
        self._tokens = {}

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        create_database(self.home, self.bin_folder)
        passwords = json.dumps(dict.fromkeys(_USERS, PASSWORD))
        (self.home / "simple_auth_manager_passwords.json.generated").write_text(passwords)
        (self.home / "airflow.cfg").touch()  # or the components would race to write it
        if self.is_3:
            self.run("api-server", "api-server")
            self.run("dag-processor", "dag-processor")
        # Their log servers would listen on every interface.
        self.run("scheduler", "scheduler", "--skip-serve-logs")
        if self._triggerer:
            self.run("triggerer", "triggerer", "--skip-serve-logs")
        if self.is_3:
            self.processes["api-server"].wait_until(self._answers, seconds=400, every=0.5)

    def run(self, name, *arguments, env=None, cwd=None):
        """Start one more component, such as `celery worker`. It stops with the others."""
        command, environment = [self.bin_folder / "airflow", *arguments], {**self.env, **(env or {})}
        log = self.home / "components" / f"{name}.log"
        self.processes[name] = Process(command, log, env=environment, cwd=cwd or self.home)
        return self.processes[name]

    def stop(self):
        for process in self.processes.values():
            process.stop()

    def cli(self, *arguments):
        return _run([self.bin_folder / "airflow", *arguments], self.env, cwd=self.home)

    def token(self, user="admin"):
        if user not in self._tokens:
            body = {"username": user, "password": PASSWORD}
            self._tokens[user] = json.loads(self.request("POST", "/auth/token", body, user=None)[1])[
                "access_token"
            ]
        return self._tokens[user]

    def request(self, method, path, body=None, *, user="admin"):
        """Return the status and the text of the API server's answer. With `user=None`, ask anonymously."""
        headers = {"Content-Type": "application/json"}
        if user:
            headers["Authorization"] = f"Bearer {self.token(user)}"
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=120
            ) as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def api(self, method, path, body=None):
        status, text = self.request(method, f"/api/v2{path}", body)
        assert status < 300, f"{method} {path}: {status} {text}"
        return json.loads(text)

    def query(self, sql, *values):
        with contextlib.closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database:
            return database.execute(sql, values).fetchall()

    def wait_until(self, condition, what, *, seconds=400):
        """Fails at once if a component ends, or a DAG file does not import."""

        def met():
            for name, process in self.processes.items():
                assert process.running, f"the {name} ended:\n{process.output()[-4000:]}"
            assert not (errors := self.query("select filename, stacktrace from import_error")), errors
            return condition()

        waiting = "select dag_id, task_id, state from task_instance where ifnull(state, '') != 'success'"
        return wait_until(met, what, seconds=seconds, every=0.3, explain=lambda: str(self.query(waiting)))

    def trigger(self, dag_id, *, run_id=None, logical_date=None, conf=None):
        """Start a run, once the DAG has been parsed, and return its id."""
        run_id = run_id or f"test-{uuid.uuid4().hex[:8]}"
        self.wait_until(lambda: self.query("select 1 from serialized_dag where dag_id = ?", dag_id), dag_id)
        if self.is_3:
            body = {"dag_run_id": run_id, "logical_date": logical_date, "conf": conf or {}}
            self.api("POST", f"/dags/{dag_id}/dagRuns", body)
        else:
            date = ["-e", logical_date] if logical_date else []
            self.cli("dags", "trigger", dag_id, "-r", run_id, "-c", json.dumps(conf or {}), *date)
        return run_id

    def wait(self, dag_id, run_id=None, *, seconds=400):
        """Wait for a run, or the DAG's first, to end. Return "success" or "failed"."""
        sql = "select state from dag_run where dag_id = ? and run_id = ifnull(?, run_id) order by id limit 1"

        def ended():
            return next(
                (state for (state,) in self.query(sql, dag_id, run_id) if state in ("success", "failed")),
                None,
            )

        return self.wait_until(ended, f"the run of {dag_id}", seconds=seconds)

    def clear(self, dag_id, run_id, *task_ids):
        body = {"dry_run": False, "only_failed": False, "dag_run_id": run_id, "task_ids": task_ids}
        self.api("POST", f"/dags/{dag_id}/clearTaskInstances", body)

    def states(self, dag_id, run_id=None):
        """Each task's state, with mapped ones as `task[index]`."""
        sql = "select task_id, map_index, state from task_instance "
        sql += "where dag_id = ? and run_id = ifnull(?, run_id)"
        return {
            task if index < 0 else f"{task}[{index}]": state
            for task, index, state in self.query(sql, dag_id, run_id)
        }

    def xcom(self, dag_id, run_id, task_id, key="runfacts", map_index=-1):
        sql = "select value from xcom where (dag_id, run_id, task_id, key, map_index) = (?, ?, ?, ?, ?)"
        rows = self.query(sql, dag_id, run_id, task_id, key, map_index)
        return json.loads(rows[0][0]) if rows else None

    def task_log(self, dag_id, run_id, task_id):
        """The logs of all tries and indices of a task."""
        folder = self.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}" / f"task_id={task_id}"
        return "\n".join(path.read_text(errors="replace") for path in sorted(folder.rglob("*.log")))

    def task_path(self, dag_id, run_id, task_id):
        return f"/dags/{dag_id}/dagRuns/{quote(run_id, safe='')}/taskInstances/{task_id}"

    def _answers(self):
        with contextlib.suppress(OSError):
            return self.request("GET", "/api/v2/monitor/health", user=None)[0] == 200
        return False
