"""Imported by a DAG file, this times runfacts in each task's process, and adds a line to STOPWATCH_FILE."""

import json
import os
import time
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from typing import Any

spent: Counter[str] = Counter()


def timed(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: object, **keywords: object) -> Any:
        start = time.perf_counter()
        result = function(*arguments, **keywords)
        spent[part] += time.perf_counter() - start
        return result

    return call


def begin(context: dict) -> None:
    from runfacts_airflow import hooks

    end, instance = timed("hooks", hooks._end), type(context["ti"])
    push = instance.xcom_push

    def end_and_report(*arguments: object) -> None:
        end(*arguments)
        with open(os.environ["STOPWATCH_FILE"], "a") as stream:
            print(json.dumps(spent), file=stream)

    def push_timing_ours(self: object, key: str, value: object) -> None:
        (timed("xcom", push) if key == hooks.POINTER_KEY else push)(self, key, value)

    hooks._finish, hooks._end = timed("hooks", hooks._finish), end_and_report
    instance.xcom_push = push_timing_ours
    hooks.begin(context, {})


instrumenting = timed("marking", import_module)("runfacts_airflow.instrumenting")
instrumenting.apply_policy = timed("marking", instrumenting.apply_policy)
instrumenting._begin = timed("hooks", begin)
instrument = timed("marking", instrumenting.instrument)
