"""What recording adds to Airflow: to parsing a DAG of 500 tasks, and to running one task.

Parsing is timed in forks of one warm process, as in Airflow's DAG processor. Tasks run under a real scheduler
and API server.
"""

import json
import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from harness import REPOSITORY, Measure, heading, row, scratch, side_by_side

sys.path.insert(0, str(REPOSITORY))

from tests.services.airflow_stack import AirflowStack, airflow_environment, create_database

TASKS = 500
CHAINED_TASKS = 31
PARTS = ("hooks", "xcom", "marking")
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 41
DAG_FILE = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Asset, task

@task
def transform(number, mode):
    with open(f"%(folder)s/out/{number}.txt", "w") as stream:
        stream.write(str(number))

with DAG("%(name)s", schedule=None, params={"region": "eu"}) as dag:
    before = None
    for number in range(1, %(tasks)d + 1):
        files = {"inlets": [Asset(f"out/{number - 1}.txt")], "outlets": [Asset(f"out/{number}.txt")]}
        if number %% 2:
            one = transform.override(task_id=f"t{number}", **files)(number, mode="fast")
        else:
            command = "echo {{ ds }} > out/{{ task.task_id[1:] }}.txt"
            one = BashOperator(task_id=f"t{number}", bash_command=command, cwd="%(folder)s", **files)
        if before is not None:
            before >> one
        before = one
"""


def in_fork(measure: Callable[[], float]) -> float:
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, repr(measure()).encode())
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader) as stream:
        answer = stream.read()
    os.waitpid(child, 0)
    return float(answer)


def parsing(file: Path, *, enabled: bool) -> Callable[[], Measure]:
    from airflow.dag_processing.dagbag import DagBag

    def parse() -> float:
        os.environ["AIRFLOW__RUNFACTS__ENABLED"] = str(enabled)
        start = time.process_time()
        (dag,) = DagBag(file).dags.values()
        seconds = time.process_time() - start
        assert len(dag.tasks) == TASKS and ("_runfacts_loaded" in vars(dag.tasks[0])) == enabled
        return seconds

    return lambda: Measure(in_fork(parse))


def in_parser(folder: Path) -> None:
    home, dags = folder / "home", folder / "dags"
    dags.mkdir(parents=True)
    (dags / "wide.py").write_text(DAG_FILE % {"name": "wide", "tasks": TASKS, "folder": folder})
    create_database(home)
    own = {"AIRFLOW__RUNFACTS__ENABLED": "True", "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
    os.environ.update(airflow_environment(home, dags, env=own))
    import airflow.providers.standard.operators.bash  # noqa: F401

    off, on = side_by_side(*(parsing(dags / "wide.py", enabled=one) for one in (False, True)), rounds=ROUNDS)
    detail = f"{off.seconds * 1000:.0f} ms of CPU without, {on.seconds * 1000:.0f} ms with"
    added = (on.seconds / off.seconds - 1) * 100
    row(f"Added to parsing a DAG of {TASKS} tasks", added, "%", detail, at_most=10)


def median_times(folder: Path, options: dict[str, object], last_line: str = "") -> list[float]:
    """Run a chain of tasks on real workers. Return the milliseconds that each of PARTS took in a task."""
    dags = folder / "dags"
    dags.mkdir(parents=True)
    (folder / "out").mkdir()
    (folder / "out" / "0.txt").write_text("0")
    (dags / "chain.py").write_text(DAG_FILE % {"name": "chain", "tasks": CHAINED_TASKS, "folder": folder})
    with open(dags / "chain.py", "a") as stream:
        stream.write(f"import airflow_stopwatch\n{last_line}\n")
    own = options | {"PYTHONPATH": REPOSITORY / "bench", "STOPWATCH_FILE": folder / "times"}
    with AirflowStack(folder / "home", dags, env=own, triggerer=False) as stack:
        run_id = stack.trigger("chain", logical_date="2020-01-01T00:00:00Z")
        assert stack.wait("chain", run_id) == "success"
    tasks = [json.loads(line) for line in (folder / "times").read_text().splitlines()]
    assert len(tasks) == len(list(folder.glob("home/.runfacts/manifests/*"))) == CHAINED_TASKS
    return [statistics.median(task[part] for task in tasks) * 1000 for part in PARTS]


def on_workers(folder: Path) -> None:
    options = {"AIRFLOW__RUNFACTS__ENABLED": True, "AIRFLOW__RUNFACTS__ROOT": folder}
    hooks, xcom, marking = median_times(folder, options)
    detail = f"the median of {CHAINED_TASKS} tasks, each with two tiny files; a local store"
    row("Added to each task", hooks, " ms", detail, at_most=50)
    row("Of that, waiting for Airflow to store our XCom", xcom, " ms", "one call to the API server")
    row("Added to each task's own parse of its DAG", marking, " ms", f"a DAG of {CHAINED_TASKS} tasks")


def on_workers_without_options(folder: Path) -> None:
    """Nothing tells Airflow that runfacts is in use before it reads the DAG file, so nothing is preloaded."""
    hooks, _, marking = median_times(folder, {}, f"airflow_stopwatch.instrument(dag, root={str(folder)!r})")
    detail = f"with no `[runfacts]` option and no `runfacts.toml`; {marking:.0f} ms more in its own parse"
    row("Added to each task by `instrument(dag)` alone", hooks, " ms", detail, at_most=50)


if __name__ == "__main__":
    heading("Airflow")
    with scratch() as name:
        on_workers(Path(name, "workers"))
        on_workers_without_options(Path(name, "unconfigured"))
        in_parser(Path(name, "parser"))
