"""Finding a task instance's attempts in a store."""

from runfacts.model.attempt import Attempt, Start
from runfacts.model.text import without_credentials
from runfacts.store.attempts import step_prefix
from runfacts.store.store import Store
from runfacts_airflow.task_run import step_label


def tries_of(
    store: Store, dag_id: str, run_id: str, task_id: str, map_index: int
) -> list[tuple[Start, Attempt]]:
    """Return them newest first. DAG and task are confirmed apart, since both ids can hold dots."""
    found = []
    wanted = (dag_id, step_label(task_id, map_index), store.settings.environment)
    for attempt in store.attempts.find(step_prefix(without_credentials(run_id), f"{dag_id}.{task_id}")):
        start = store.attempts.read_start(attempt.id)
        context = start.run.context if start else None
        if start and context and (context.job, context.step, context.environment) == wanted:
            found.append((start, attempt))
    return sorted(found, key=lambda one: one[0].started_at, reverse=True)
