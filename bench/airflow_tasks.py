"""What recording adds to Airflow: to parsing a DAG of 500 tasks, and to running one task.

Each is measured in a fork of one warm process, as Airflow's DAG processor and workers are.
"""

import os
import statistics
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import REPOSITORY, Measure, heading, row, scratch, side_by_side

sys.path.insert(0, str(REPOSITORY))

from tests.services.airflow_stack import airflow_environment, create_database

TASKS = 500
ROUNDS = int(sys.argv[1]) if sys.argv[1:] else 9
DAG_FILE = """
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Asset, task

@task
def transform(number, mode):
    with open(f"out/{number}.txt", "w") as stream:
        stream.write(str(number))

with DAG("%(name)s", schedule=None, params={"region": "eu"}):
    before = None
    for number in range(1, %(tasks)d + 1):
        files = {"inlets": [Asset(f"out/{number - 1}.txt")], "outlets": [Asset(f"out/{number}.txt")]}
        if number %% 2:
            one = transform.override(task_id=f"t{number}", **files)(number, mode="fast")
        else:
            command = "echo {{ ds }} > out/{{ task.task_id[1:] }}.txt"
            one = BashOperator(task_id=f"t{number}", bash_command=command, cwd=".", **files)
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


def seconds_in_hooks(file: Path, *, with_xcom: bool) -> float:
    """Time our hooks in the first task of a process: that is how a worker meets them, with nothing cached."""
    from airflow.dag_processing.dagbag import DagBag

    from runfacts_airflow import instrumenting

    spent = []

    def timed(hook: Callable[..., None]) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            start = time.perf_counter()
            hook(*arguments)
            spent.append(time.perf_counter() - start)

        return call

    def begin(context: dict) -> None:
        from runfacts_airflow import hooks

        hooks._finish, hooks._end = timed(hooks._finish), timed(hooks._end)
        hooks.begin(context, {})

    instrumenting._begin = timed(begin)
    if not with_xcom:
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        push = RuntimeTaskInstance.xcom_push

        def untimed_push(*arguments: object, **keywords: object) -> None:
            start = time.perf_counter()
            push(*arguments, **keywords)
            spent.append(start - time.perf_counter())

        RuntimeTaskInstance.xcom_push = untimed_push
    (dag,) = DagBag(file).dags.values()
    assert dag.test().state == "success" and list(Path("store/manifests").iterdir())
    return sum(spent)


def main() -> None:
    with scratch() as folder:
        home, dags = Path(folder, "home"), Path(folder, "dags")
        dags.mkdir()
        Path(folder, "out").mkdir()
        Path(folder, "out", "0.txt").write_text("0")
        (dags / "wide.py").write_text(DAG_FILE % {"name": "wide", "tasks": TASKS})
        (dags / "single.py").write_text(DAG_FILE % {"name": "single", "tasks": 1})
        create_database(home)
        own = {"AIRFLOW__RUNFACTS__ENABLED": "True", "AIRFLOW__LOGGING__LOGGING_LEVEL": "ERROR"}
        own["AIRFLOW__RUNFACTS__STORE"] = f"{folder}/store"
        os.environ.update(airflow_environment(home, dags, env=own))
        os.chdir(folder)
        import airflow.providers.standard.operators.bash  # noqa: F401

        heading("Airflow")
        off, on = side_by_side(
            *(parsing(dags / "wide.py", enabled=one) for one in (False, True)), rounds=ROUNDS
        )
        detail = f"{off.seconds * 1000:.0f} ms of CPU without, {on.seconds * 1000:.0f} ms with"
        added = (on.seconds / off.seconds - 1) * 100
        row(f"Added to parsing a DAG of {TASKS} tasks", added, "%", detail, at_most=10)
        (dags / "wide.py").unlink()
        whole, ours = (
            statistics.median(
                in_fork(partial(seconds_in_hooks, dags / "single.py", with_xcom=one))
                for _ in range(1 + ROUNDS // 2)
            )
            for one in (True, False)
        )
        detail = "a new process, two one-byte files, a local store"
        row("Added to each task", whole * 1000, " ms", detail, at_most=50)
        row(
            "The same, less the time Airflow takes to store our XCom",
            ours * 1000,
            " ms",
            "under `dag.test()`",
        )


if __name__ == "__main__":
    main()
