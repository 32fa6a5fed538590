"""The page behind a task's Manifest link. It shows that task's own records and nothing of any other DAG."""

from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import jinja2
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from fastapi import Depends, FastAPI, Response

from runfacts.adapter.recording import Catalog, Scope, Store, verify_command
from runfacts.adapter.settings import RunfactsError, cause_of, printable, without_credentials
from runfacts.adapter.steps import Attempt, DocumentError, Manifest, Roots, encode, explain
from runfacts_airflow.options import dag_folders, dags_folder, settings_for
from runfacts_airflow.task_run import step_label

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'self'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_NO_MANIFEST = {
    None: "This try began and left no manifest: it is still running, or it was killed.",
    "failed": "This try failed before it wrote a manifest.",
    "skipped": "This try was skipped, so it wrote no manifest.",
    "succeeded": "This try succeeded, but its manifest could not be written. The task's log says why.",
}
_NO_RECORD = (
    "The store holds no record of this try. It has not run yet, it is a task that is not recorded "
    "(such as a sensor with nothing declared), or it writes to a store that this server does not read."
)

# A plugin's routes are open to anyone unless they say otherwise.
_MAY_SEE_THE_DAG = Depends(requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE))

app = FastAPI(openapi_url=None, dependencies=[_MAY_SEE_THE_DAG])


@app.get("/dags/{dag_id}/tasks/{task_id}")
def manifest_page(
    dag_id: str, task_id: str, run_id: str, map_index: int = -1, try_number: int = 0, json: bool = False
) -> Response:
    """Without `try_number`, show the latest try."""
    facts: dict[str, Any] = {"title": f"{dag_id}.{step_label(task_id, map_index)}", "run_id": run_id}
    try:
        for store in (Store(settings_for(folder)) for folder in dag_folders()):
            if tries := list(_tries(store, dag_id, run_id, task_id, map_index)):
                break
        attempt = next((attempt for number, attempt in tries if try_number in (0, number)), None)
        loaded = store.load(attempt.manifest_id) if attempt and attempt.manifest_id else None
    except (RunfactsError, DocumentError) as error:
        return _page(503, notice=f"The store cannot be read: {cause_of(error)}.", **facts)
    if attempt is None or loaded is None:
        return _page(404, notice=_NO_MANIFEST[attempt.outcome] if attempt else _NO_RECORD, **facts)
    if loaded.damage is not None:
        return _page(409, notice=f"The manifest is damaged: {loaded.damage}.", **facts)
    if json:
        return Response(encode(loaded.manifest), media_type="application/json", headers=_HEADERS)
    command = _command(loaded.manifest, store)
    return _page(
        200, manifest=loaded.manifest, outcome=attempt.outcome, command=command, map_index=map_index, **facts
    )


def _tries(
    store: Store, dag_id: str, run_id: str, task_id: str, map_index: int
) -> Iterator[tuple[int | None, Attempt]]:
    """Yield each try with its number, newest first. DAG and task are confirmed apart: both can hold dots."""
    step, scope = f"{dag_id}.{task_id}", Scope(store.settings.environment)
    for attempt in Catalog(store).attempts_of(without_credentials(run_id), step, scope):
        context = attempt.start.run.context if attempt.start else None
        if (
            attempt.record
            and context
            and (context.job, context.step) == (dag_id, step_label(task_id, map_index))
        ):
            yield context.attempt, attempt.record


def _command(manifest: Manifest, store: Store) -> str:
    roots = Roots(store.settings)
    roots.for_step(dags_folder())
    return verify_command(manifest, roots)


def _page(status: int, **values: Any) -> Response:
    environment = jinja2.Environment(autoescape=True, finalize=_shown)
    environment.filters["explain"] = explain
    template = environment.from_string(files(__package__).joinpath("manifest.html").read_text("utf-8"))
    return Response(template.render(values), status, _HEADERS, "text/html")


def _shown(value: object) -> object:
    return printable(value) if type(value) is str else value
