"""The cluster policy. It is always installed, and changes nothing unless `enabled` is set.

Airflow imports this while it is importing itself, and an exception here would break a DAG's import.
"""

import logging
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from airflow.policies import hookimpl

from runfacts.adapter.settings import cause_of, is_interrupt
from runfacts_airflow.options import USUAL_LIBRARIES, forks_tasks, is_set, section_texts, settings_for

with suppress(Exception):
    # Once, rather than in each parser and task that is forked from this process. A worker cannot know
    # beforehand whether a DAG calls `instrument`.
    if is_set("enabled") or section_texts().keys() - {"enabled"} or forks_tasks():
        import_module("runfacts.recording.preload").preload(*USUAL_LIBRARIES)


@hookimpl(trylast=True)
def task_policy(task: Any) -> None:
    """Act once for each DAG, on its last task, when every other policy has had its say on all of them."""
    dag = task.dag
    if task.task_id != next(reversed(dag.task_dict)):
        return
    try:
        enabled = _is_enabled(dag)
        if enabled or "runfacts_airflow.instrumenting" in sys.modules:
            import_module("runfacts_airflow.instrumenting").apply_policy(dag, enabled=enabled)
    except Exception as error:
        if is_interrupt(error):
            raise
        logging.getLogger("runfacts").warning("runfacts cannot record %s: %s", dag.dag_id, cause_of(error))


def _is_enabled(dag: Any) -> bool:
    if is_set("enabled"):
        return True
    with suppress(Exception):  # settings that nobody has turned on are not ours to complain of
        return settings_for(os.path.dirname(dag.fileloc)).enabled
    return False
