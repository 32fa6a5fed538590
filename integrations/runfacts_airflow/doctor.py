"""`runfacts doctor airflow`: what each task would leave unrecorded, and the line that would fix it."""

import datetime
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout

from runfacts import current
from runfacts.adapter.code import declared_by
from runfacts.adapter.planning import Advice, Checkup, Shortcoming, checkup, shortcomings
from runfacts.adapter.settings import SettingsError
from runfacts.adapter.steps import DECLARED_AT_RUN_TIME, meaning
from runfacts_airflow import internals
from runfacts_airflow.datasets import SHARED
from runfacts_airflow.describe import TaskDescription, describe, is_recorded, step_name
from runfacts_airflow.fields import callable_of
from runfacts_airflow.folder import load_folder, tasks_of
from runfacts_airflow.internals import Task
from runfacts_airflow.loaded import TaskSnapshot
from runfacts_airflow.task_run import DATES, TaskRun
from runfacts_airflow.xcoms import NOT_DIGESTED

_NO_DATABASE_ROOT = "no-database-root"
_ASSET = internals.Asset.__name__
_SOME_DATE = datetime.datetime(2001, 1, 1, tzinfo=datetime.timezone.utc)


def examine(target: str, overrides: Mapping[str, object]) -> Checkup:
    """Load a DAG folder and describe its tasks as if recording were on. No task is run."""
    with _silence():
        folder = load_folder(target)
    if not folder.dags and not folder.errors:
        raise SettingsError(f"{target} holds no DAG")
    steps, advice, errors = [], [], list(folder.errors)
    for task, loaded in (one for dag in folder.dags for one in tasks_of(dag, overrides)):
        try:
            if is_recorded(task, loaded.project.settings):
                description = describe(task, loaded, _typical_run(task), folder.assets)
                steps.append((description.step, loaded.project.settings))
                for one in dict.fromkeys(_shortcomings(task, loaded, description)):
                    advice.append(Advice(step_name(task), one.subject, one.reason, _fix(task, one)))
        except SettingsError as error:
            errors.append(f"{step_name(task)}: {error}")
    return checkup(steps, advice, errors)


@contextmanager
def _silence() -> Iterator[None]:
    """Airflow logs the text of an import error, which can hold a secret, to streams that it keeps itself."""

    def point(targets: dict[int, int]) -> None:
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            stream.flush()
        for descriptor, target in targets.items():
            os.dup2(target, descriptor)

    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere):
        point(dict.fromkeys(saved, nowhere.fileno()))
        try:
            yield
        finally:
            point(saved)
            for descriptor in saved.values():
                os.close(descriptor)


def _shortcomings(task: Task, loaded: TaskSnapshot, description: TaskDescription) -> Iterator[Shortcoming]:
    inside = declared_by(callable_of(task), lambda file: _is_own(file, loaded), current)
    outputs_to_come = description.outputs_at_run_time or any(role == "output" for role, _ in inside)
    connection = _sql_connection(task) if loaded.project.settings.observe else None
    if connection is not None and connection not in loaded.project.settings.roots:
        yield Shortcoming("output", connection, _NO_DATABASE_ROOT)
    outputs_to_come = outputs_to_come or connection is not None
    for one in shortcomings(description.step, loaded.project.settings):
        expected = one.reason == "outputs-undeclared" and outputs_to_come
        if not (expected or one.reason == DECLARED_AT_RUN_TIME or (one.kind, one.subject) in inside):
            yield one
    if getattr(task, "start_from_trigger", False) and description.step.inputs:
        yield Shortcoming("gap", "start_from_trigger", "input-hashed-late")
    if getattr(task, "end_from_trigger", False):
        yield Shortcoming("gap", "end_from_trigger", "never-finished")


def _is_own(file: str, loaded: TaskSnapshot) -> bool:
    return file in loaded.files or file.startswith(loaded.project.code_root + "/")


def _sql_connection(task: Task) -> str | None:
    """Return the id of the connection that a SQL operator runs its statements on."""
    given = internals.given_arguments(task)
    ids = (value for name, value in given.items() if name.endswith("conn_id") and "sql" in given)
    return next((value for value in ids if isinstance(value, str) and "{{" not in value), None)


def _typical_run(task: Task) -> TaskRun:
    """Paths are tried out on this. In Airflow 3, a run that assets trigger has no dates."""
    kind = type(task.dag.timetable).__name__
    partitioned = "Partition" in kind
    dateless = internals.IS_AIRFLOW_3 and (partitioned or kind == "AssetTriggeredTimetable")
    return TaskRun(
        run_id="run",
        map_index=0 if internals.is_mapped(task) else -1,
        partition_key="partition" if partitioned else None,
        dates={} if dateless else dict.fromkeys(DATES, _SOME_DATE),
    )


def _fix(task: Task, one: Shortcoming) -> str:
    path = 'extra={"runfacts/path": "%s"}'
    fixes = {
        "outputs-undeclared": _how_to_declare(task),
        "no-location": f"give the {_ASSET} " + path % "/path/to/its/data",
        "no-root": "name its bucket or database in airflow.cfg: [runfacts] roots = lake=s3://bucket/prefix",
        _NO_DATABASE_ROOT: f"[runfacts] roots = {one.subject}=postgresql://HOST/DATABASE, or sqlite:///FILE. "
        "The tables of any other database are only named",
        SHARED: f"give the {_ASSET} " + path % "out/part-{{ ti.map_index }}.csv",
        "template-unresolved": "use only this run's dates, partition_key, ti.map_index and recorded params, "
        'or call runfacts.current().input("name", path) or .output(...) in the task',
        NOT_DIGESTED: "pass the value as an argument, and set [runfacts] xcom = True",
        "not-a-scalar": f"pass {one.subject} as a string, a number, or a list or dict of those",
        "may-hold-credential": f"[runfacts] secret = {one.subject}, or allow, if it holds none",
        "input-hashed-late": "start_from_trigger=False",
        "never-finished": "end_from_trigger=False",
    }
    return fixes.get(one.reason) or meaning(one.reason).remedy or "check the declared path"


def _how_to_declare(task: Task) -> str:
    line = f'outlets=[{_ASSET}("/path/to/what/it/writes")]'
    if callable_of(task):
        return f'{line}, or runfacts.current().output("name", path) in its function'
    kind = internals.operator_class(task).__name__
    return f"{line}, or for all such tasks [runfacts] locators = {kind}=your_module:your_function"
