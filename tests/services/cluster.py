"""The stack of docker-compose.yml as loopback processes, with that file's settings and commands.

Each service has a folder of its own for its copy of the project, its home and its temporary files. Each
worker reaches S3 through a relay of its own, which shows what it did and can hold it in mid-step.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import psycopg

from tests.services.gateway import Gateway, gateway
from tests.services.postgres import postgres
from tests.services.processes import LOOPBACK, Process, free_ports, program
from tests.services.redis import redis
from tests.services.s3 import BUCKET, client_environment
from tests.support import REPOSITORY

_FLIGHTS_KEPT = 5000


def compose_services():
    """The services as Compose itself reads them. This needs no Docker engine."""
    command = [program("docker-compose", "conda-forge package: docker-compose"), "config", "--format", "json"]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def copy_project(folder):
    """Do what the image's entry point does."""
    for source in ("examples/flights", "deploy/project"):
        left_out = shutil.ignore_patterns("data", ".runfacts", "__pycache__")
        shutil.copytree(REPOSITORY / source, folder, ignore=left_out, dirs_exist_ok=True)
    return folder


class Worker(NamedTuple):
    name: str
    process: Process
    relay: Gateway

    @property
    def manifests_written(self):
        return sum(method == "PUT" and "/manifests/" in path for method, path in self.relay.requests)


class Cluster:
    def __init__(self, folder, s3_server, stack):
        self.folder, self.s3 = folder, s3_server
        self.services = compose_services()
        self._stack = stack
        self.database = stack.enter_context(postgres("airflow"))
        with psycopg.connect(self.database, autocommit=True) as connection:
            connection.execute((REPOSITORY / "deploy/databases.sql").read_text())
        self.airflow_port, self.dagster_port = free_ports(2)
        self._addresses = {
            "postgres:5432": re.search(r"@(.*)/", self.database)[1],
            "redis:6379": stack.enter_context(redis()).removeprefix("redis://"),
            "s3:8333": f"{LOOPBACK}:{s3_server.port}",
            "airflow-ui:8080": f"{LOOPBACK}:{self.airflow_port}",
        }

    def settings(self):
        """deploy/stack.env, with every host replaced."""
        settings = dict(self.services["data"]["environment"])
        for name, value in settings.items():
            if found := re.search(r"(?<=[/@])[\w.-]+:\d+", value):
                settings[name] = value.replace(found[0], self._addresses[found[0]])
        return settings

    def machine(self, name, endpoint=None):
        """Make a service's own folders. Return its project's folder and its variables."""
        home = self.folder / name
        project = home / "flights" if home.exists() else copy_project(home / "flights")
        (home / "tmp").mkdir(exist_ok=True)
        return project, {
            **client_environment(self.s3.endpoint),
            **self.settings(),
            **dict.fromkeys(["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"], endpoint or self.s3.endpoint),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "HOME": str(home),
            "TMPDIR": str(home / "tmp"),
            "AIRFLOW_HOME": str(home / "airflow"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(project),
            "DAGSTER_HOME": str(project),
            "DAGSTER_WEBSERVER_HOST": LOOPBACK,
            "DAGSTER_WEBSERVER_PORT": str(self.dagster_port),
        }

    def start(self, service, *flags, name=None, endpoint=None, env=None):
        name = name or service
        project, variables = self.machine(name, endpoint)
        first, *rest = self.services[service]["command"]
        log = self.folder / name / "output.log"
        process = Process([program(first), *rest, *flags], log, env={**variables, **(env or {})}, cwd=project)
        return self._stack.enter_context(process)

    def complete(self, *services):
        """Run services that end by themselves, side by side."""
        for process in [self.start(service) for service in services]:
            assert process.wait() == 0, process.output()

    def start_worker(self, service, *flags, name=None, env=None):
        relay = self._stack.enter_context(gateway(self.s3.port))
        process = self.start(service, *flags, name=name, endpoint=relay.endpoint, env=env)
        return Worker(name or service, process, relay)

    def shorten_flights(self):
        """The tests are about where the steps run, which a few days of flights show as well as a year."""
        key = "flights/raw/flights.csv"
        self.s3.put(BUCKET, key, b"".join(self.s3.get(BUCKET, key).splitlines(True)[:_FLIGHTS_KEPT]))


class Ambush:
    """Holds the first worker that begins to write an object, so that it can be killed in mid-step."""

    def __init__(self, workers, name):
        self.caught = None
        self._name = name
        self._lock = threading.Lock()
        for worker in workers:
            worker.relay.before = lambda method, path, worker=worker: self._watch(worker, method, path)

    def _watch(self, worker, method, path):
        with self._lock:
            if method in ("PUT", "POST") and self._name in path and self.caught in (None, worker):
                self.caught = worker
                return "hang"
        return None


@contextmanager
def cluster(folder, s3_server):
    with ExitStack() as stack:
        yield Cluster(folder, s3_server, stack)
