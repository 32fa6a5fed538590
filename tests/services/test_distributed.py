"""The example pipelines on two Celery workers each, of which one is killed in mid-step."""

import http.client
import json
import subprocess
import urllib.request
from contextlib import closing

import psycopg
import pytest

from tests.services.airflow_stack import AirflowStack
from tests.services.cluster import Ambush, cluster, compose_services
from tests.services.page import blocks, in_shell
from tests.services.processes import LOOPBACK, wait_until
from tests.services.s3 import ALL_KEYS, BUCKET
from tests.support import REPOSITORY, RUNFACTS, Result

pytestmark = pytest.mark.services

STEPS = 7
LEAVES = ["airline_delays", "aircraft_delays", "route_counts", "spot_check"]


@pytest.fixture
def stack(tmp_path, s3_server):
    with cluster(tmp_path, s3_server) as running:
        yield running


class Auditor:
    """A third place: the CLI, this checkout's copy of the example, and a key that can only read."""

    def __init__(self, stack, store):
        self._stack = stack
        self._store = store

    def ask(self, *words):
        command = [*RUNFACTS, *words, "--store", f"s3://{BUCKET}/{self._store}", "--json"]
        if words[0] == "verify":
            command += ["--root", "examples/flights", "--root", f"flights=s3://{BUCKET}/flights"]
        keys = self._stack.s3.environment("auditor")
        done = subprocess.run(command, cwd=REPOSITORY, env=keys, capture_output=True, text=True, check=False)
        return Result(done.returncode, done.stdout, done.stderr)

    def states(self, dataset):
        return [attempt["state"] for attempt in self.ask("log", dataset).json["attempts"]]

    def check_the_run(self):
        assert self.states("airline_delays") == ["succeeded", "unfinished"]
        for dataset in LEAVES:
            found = self.ask("verify", dataset, "--chain")
            assert found.verdict == (0, "verification-complete"), found.out + found.err
        runs = [json.loads(data)["run"] for key, data in self._records().items() if "/manifests/" in key]
        assert len(runs) == STEPS
        assert not [run["gaps"] for run in runs if "gaps" in run]
        assert all("digest" in output["table"] for run in runs for output in run["outputs"])

        s3, weather = self._stack.s3, "flights/raw/weather.csv"
        original = s3.get(BUCKET, weather)
        s3.put(BUCKET, weather, original.replace(b"EWR", b"JFK", 1))
        found = self.ask("verify", "airline_delays", "--chain")
        s3.put(BUCKET, weather, original)
        assert found.verdict == (1, "input-digest-mismatch")

    def check_for_leaks(self, *texts):
        logs = [path.read_bytes() for path in self._stack.folder.rglob("*.log")]
        seen = b"\n".join([*self._records().values(), *logs, *(text.encode() for text in texts)])
        secrets = [*ALL_KEYS, self._stack.settings()["TAIL_NUMBER_SECRET"]]
        assert not [secret for secret in secrets if secret.encode() in seen]

    def _records(self):
        s3 = self._stack.s3
        return {key: s3.get(BUCKET, key) for key in s3.keys(BUCKET, self._store) if "/index/" not in key}


def wait_for_all_but_the_held_step(workers, ambush, wait):
    def reached():
        assert all(worker.process.running for worker in workers)
        return ambush.caught and sum(worker.manifests_written for worker in workers) == STEPS - 1

    wait(reached, "the other steps to end")


class AirflowOnPostgres(AirflowStack):
    database = None

    def query(self, sql, *values):
        with psycopg.connect(self.database) as connection:
            return connection.execute(sql.replace("?", "%s").replace("ifnull", "coalesce"), values).fetchall()


def test_airflow_on_the_celery_executor(stack):
    stack.complete("data", "airflow-migrate")
    stack.shorten_flights()
    auditor = Auditor(stack, "stores/airflow")
    project, variables = stack.machine("airflow-ui")
    airflow = AirflowOnPostgres(variables["AIRFLOW_HOME"], project, env=variables, triggerer=False)
    airflow.database = stack.database
    airflow.url = f"http://{LOOPBACK}:{stack.airflow_port}"
    airflow.env |= {"AIRFLOW__API__PORT": str(stack.airflow_port), "AIRFLOW__API__BASE_URL": airflow.url}

    def start_worker(service, name):
        # The log server would listen on every interface.
        return stack.start_worker(service, "--skip-serve-logs", "--celery-hostname", name, name=name)

    workers = [start_worker(name, name) for name in ("airflow-worker-1", "airflow-worker-2")]
    ambush = Ambush(workers, "/out/airline_delays")
    with airflow:
        run = airflow.trigger("flights")
        wait_for_all_but_the_held_step(workers, ambush, airflow.wait_until)
        ambush.caught.process.stop()
        workers.append(start_worker(ambush.caught.name, "replacement"))
        assert auditor.states("airline_delays") == ["unfinished"]
        assert auditor.ask("verify", "airline_delays").code == 2

        assert airflow.wait("flights", run) == "success"
        assert sum(bool(worker.manifests_written) for worker in workers) >= 2
        auditor.check_the_run()

        [from_outside] = [block for block in blocks("sh") if "localhost:8333" in block]
        done = in_shell(from_outside, {"http://localhost:8333": stack.s3.endpoint}, cwd=REPOSITORY)
        assert done.verdict == (0, "verification-complete")

        audit = airflow.trigger("audit")
        assert airflow.wait("audit", audit) == "success"
        assert list(airflow.states("audit", audit).values()) == ["success"] * len(LEAVES)
        audited_by = {log.relative_to(stack.folder).parts[0] for log in stack.folder.rglob("dag_id=audit")}
        assert audited_by == {worker.name for worker in workers} - {ambush.caught.name}
    auditor.check_for_leaks()


LAUNCH = """mutation { launchRun(executionParams: {selector: {
    repositoryLocationName: "on_celery", repositoryName: "__repository__", jobName: "__ASSET_JOB"
}}) { __typename ... on PythonError { message } } }"""


def test_dagster_on_celery(stack):
    stack.complete("data", "dagster-migrate")
    stack.shorten_flights()
    auditor = Auditor(stack, "stores/dagster")
    ui = stack.start("dagster-ui")
    workers = [
        stack.start_worker(name, "--hostname", name) for name in ("dagster-worker-1", "dagster-worker-2")
    ]
    ambush = Ambush(workers, "/out/airline_delays")

    def graphql(query):
        body, headers = json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{LOOPBACK}:{stack.dagster_port}/graphql", body, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)["data"]

    def events():
        with psycopg.connect(stack.database.removesuffix("airflow") + "dagster") as connection:
            return "\n".join(
                event for (event,) in connection.execute("select event from event_logs order by id")
            )

    def wait(condition, what):
        def met():
            assert "PIPELINE_FAILURE" not in (logged := events()), logged[-6000:]
            return condition()

        wait_until(met, what, seconds=400, every=0.5, explain=lambda: events()[-6000:])

    ui.wait_for_port(stack.dagster_port, seconds=300)
    assert graphql(LAUNCH)["launchRun"] == {"__typename": "LaunchRunSuccess"}
    wait_for_all_but_the_held_step(workers, ambush, wait)
    wait(lambda: events().count('"STEP_SUCCESS"') == STEPS - 1, "their events")
    ambush.caught.process.stop()
    assert auditor.states("airline_delays") == ["unfinished"]
    assert auditor.ask("verify", "airline_delays").code == 2

    impatient = {"DAGSTER_REDELIVER_SECONDS": "1"}
    workers.append(
        stack.start_worker(ambush.caught.name, "--hostname", "new", name="replacement", env=impatient)
    )
    wait(lambda: "PIPELINE_SUCCESS" in events(), "the run to succeed")
    assert sum(bool(worker.manifests_written) for worker in workers) >= 2
    # Python caches what it imports beside it, which shows whose copy of the code a worker ran.
    for worker in workers[:2]:
        assert list((stack.folder / worker.name).glob("flights/__pycache__/delays.*"))
    auditor.check_the_run()
    auditor.check_for_leaks(events())


def test_the_compose_file_is_closed_to_the_network_pinned_and_checked():
    services = compose_services()
    awaited_to_end = {
        name
        for service in services.values()
        for name, wanted in service.get("depends_on", {}).items()
        if wanted["condition"] == "service_completed_successfully"
    }
    ports = {(port["host_ip"], port["target"]) for one in services.values() for port in one.get("ports", ())}
    assert ports == {(LOOPBACK, 8080), (LOOPBACK, 3000), (LOOPBACK, 8333)}
    for name, service in services.items():
        assert ("healthcheck" in service) != (name in awaited_to_end), name
        if "build" in service:
            mounts = [(mount["target"], mount["read_only"]) for mount in service["volumes"]]
            assert mounts == [("/examples", True), ("/project", True)]
        else:
            assert service["image"].partition(":")[2][:1].isdigit(), name


def test_the_s3_server_answers_its_health_check(s3_server):
    path = compose_services()["s3"]["healthcheck"]["test"][1].partition(":8333")[2]
    with closing(http.client.HTTPConnection(LOOPBACK, s3_server.port)) as connection:
        connection.request("GET", path)
        assert connection.getresponse().status == 200
