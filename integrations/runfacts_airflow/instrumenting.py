"""Marking tasks to be recorded: one at a time, a DAG's, or all of them through the cluster policy.

A marked task gains one hook and nothing else, so the serialized DAG, which is all that the scheduler
sees, stays as it was. The other hooks are added to the copy that runs.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from runfacts.adapter.settings import check_keywords, is_interrupt
from runfacts_airflow import internals, xcom_calls
from runfacts_airflow.internals import Context, Dag, Task
from runfacts_airflow.loaded import DagSnapshot, TaskSnapshot, load

T = TypeVar("T")

_KEYWORDS = "_runfacts_keywords"
_LOADED = "_runfacts_loaded"


def instrument(target: T, /, **settings: Any) -> T:
    """Record a DAG's tasks, or one task, and return `target`. The keywords are settings.

    Calling it again changes only the settings. Raises TypeError for an unknown setting or target.
    """
    check_keywords(settings)
    subject: Any = target.operator if isinstance(target, internals.PlainXComArg) else target
    if isinstance(subject, internals.DAG):
        vars(subject)[_KEYWORDS] = settings
        _mark(subject, subject.tasks, None)
    elif isinstance(subject, internals.BaseOperator | internals.MappedOperator):
        _mark(subject.dag if subject.has_dag() else None, [subject], settings)
    else:
        hint = "; call the @dag function first" if callable(target) else ""
        raise TypeError(f"instrument() takes a DAG or a task, not {type(target).__name__}{hint}")
    return target


def apply_policy(dag: Dag, *, enabled: bool) -> None:
    """Mark a DAG that is fully loaded. Tasks that were added or changed after `instrument` count too."""
    whole = enabled or _KEYWORDS in vars(dag)
    _mark(dag, dag.tasks if whole else [task for task in dag.tasks if is_marked(task)], None)


def is_marked(task: Task) -> bool:
    return _KEYWORDS in vars(task)


def keywords_of(task: Task) -> dict[str, object]:
    return {**vars(task.dag).get(_KEYWORDS, {}), **vars(task).get(_KEYWORDS, {})}


def loaded_of(task: Task) -> TaskSnapshot | None:
    """Return what was kept of a task when its DAG was loaded, if that could be done."""
    return vars(task).get(_LOADED)


def _mark(dag: Dag | None, tasks: list[Task], settings: Mapping[str, object] | None) -> None:
    shared: DagSnapshot | None = None
    for task in tasks:
        attributes = task.__dict__
        if _KEYWORDS not in attributes:
            internals.call_before(task, _begin)
        own = attributes[_KEYWORDS] = attributes.get(_KEYWORDS, {}) if settings is None else settings
        try:
            project = shared if shared and not own else DagSnapshot.of(dag, keywords_of(task))
            shared = shared if own else project
            attributes[_LOADED] = load(task, project)
            if project.settings.xcom:
                xcom_calls.watch()
        except Exception as error:  # the DAG must still import; the task meets this again, and reports it
            if is_interrupt(error):
                raise
            attributes.pop(_LOADED, None)


def _begin(context: Context) -> None:
    from runfacts_airflow.hooks import begin  # a parser never needs the recorder

    begin(context, {})
