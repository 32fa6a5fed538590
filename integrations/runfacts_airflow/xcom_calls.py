"""Noting the values that a task itself pulls from XCom and pushes to it, when `xcom` is set.

No value is ever fetched here. Templates are rendered before any hook runs, so watching starts at load.
"""

import inspect
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import cache, wraps
from importlib import import_module
from typing import Any, NamedTuple

from runfacts_airflow import internals


class XComCall(NamedTuple):
    """One call of `xcom_pull` or `xcom_push`."""

    method: str
    arguments: dict[str, Any]  # by name
    value: object


_calls: dict[tuple[object, ...], list[XComCall]] = {}  # of the one try that this process runs


@cache
def watch() -> None:
    if internals.IS_AIRFLOW_3:
        kind = import_module("airflow.sdk.execution_time.task_runner").RuntimeTaskInstance
    else:
        kind = import_module("airflow.models.taskinstance").TaskInstance
    for name in ("xcom_pull", "xcom_push"):
        setattr(kind, name, _noting(name, getattr(kind, name)))


def calls_of(ti: Any) -> list[XComCall]:
    return _calls.pop(_try_of(ti), [])


def _try_of(ti: Any) -> tuple[object, ...]:
    return ti.dag_id, ti.run_id, ti.task_id, ti.map_index, ti.try_number


def _noting(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(method)

    @wraps(method)
    def noting(ti: Any, /, *given: Any, **named: Any) -> Any:
        result = method(ti, *given, **named)
        if _try_of(ti) not in _calls:
            _calls.clear()
        arguments = dict(signature.bind(ti, *given, **named).arguments)
        value = result if name == "xcom_pull" else arguments.pop("value", None)
        if isinstance(value, list | dict | set):  # the task may go on to change it
            with suppress(TypeError, RecursionError):
                value = deepcopy(value)
        _calls.setdefault(_try_of(ti), []).append(XComCall(name, arguments, value))
        return result

    return noting
