"""The page behind a task's Manifest link. It shows that task's own records and nothing of any other DAG."""

from collections.abc import Iterator
from datetime import datetime, timezone
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode, urlsplit

import jinja2
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import requires_access_dag
from airflow.configuration import conf
from airflow.models import DagRun, TaskInstance
from airflow.utils.session import create_session
from fastapi import Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from sqlalchemy import select

from runfacts.adapter.checking import shown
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
    "(such as a sensor with nothing declared), its records were pruned, or it writes to a store that this "
    "server does not read."
)
_EARLIER_RUN = (
    "This try has left no record. The store holds one only from an earlier run with the same id, "
    "which was deleted."
)

# A plugin's routes are open to anyone unless they say otherwise.
_MAY_SEE_THE_DAG = Depends(requires_access_dag("GET", DagAccessEntity.TASK_INSTANCE))

app = FastAPI(openapi_url=None, dependencies=[_MAY_SEE_THE_DAG])


@app.exception_handler(HTTPException)
def refusal(request: Request, error: HTTPException) -> Response:
    """Give a person a page with a way to sign in, and a program the usual JSON."""
    if "text/html" not in request.headers.get("accept", ""):
        return JSONResponse({"detail": error.detail}, error.status_code, error.headers)
    notice = "You are not signed in." if error.status_code == 401 else "You may not see this DAG's tasks."
    base = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
    back = urlencode({"next": f"{request.url.path}?{request.url.query}"})
    return _page(error.status_code, title="Manifest", notice=notice, login=f"{base}/api/v2/auth/login?{back}")


@app.get("/dags/{dag_id}/tasks/{task_id}")
def manifest_page(
    dag_id: str, task_id: str, run_id: str, map_index: int = -1, try_number: int = 0, json: bool = False
) -> Response:
    """Without `try_number`, show the latest try."""
    facts: dict[str, Any] = {"title": f"{dag_id}.{step_label(task_id, map_index)}", "run_id": run_id}
    try:
        for store in (Store(settings_for(folder)) for folder in dag_folders()):
            if tries := list(_tries(store, dag_id, run_id, task_id, map_index, try_number)):
                break
        since = _run_began(dag_id, run_id, task_id, map_index)
        attempt = next((attempt for began, attempt in tries if began >= since), None)
        loaded = store.load(attempt.manifest_id) if attempt and attempt.manifest_id else None
    except (RunfactsError, DocumentError) as error:
        return _page(503, notice=f"The store cannot be read: {cause_of(error)}.", **facts)
    if attempt is None:
        return _page(404, notice=_EARLIER_RUN if tries else _NO_RECORD, **facts)
    if loaded is None:
        return _page(404, notice=_why_no_manifest(attempt), **facts)
    if loaded.damage is not None:
        return _page(409, notice=f"The manifest is damaged: {loaded.damage}.", **facts)
    if json:
        return Response(encode(loaded.manifest), media_type="application/json", headers=_HEADERS)
    command = _command(loaded.manifest, store)
    return _page(
        200, manifest=loaded.manifest, outcome=attempt.outcome, command=command, map_index=map_index, **facts
    )


def _tries(
    store: Store, dag_id: str, run_id: str, task_id: str, map_index: int, try_number: int
) -> Iterator[tuple[datetime, Attempt]]:
    """Yield each try with its start, newest first. DAG and task are confirmed apart: both can hold dots."""
    step, scope = f"{dag_id}.{task_id}", Scope(store.settings.environment)
    for attempt in Catalog(store).attempts_of(without_credentials(run_id), step, scope):
        start = attempt.start
        if start is None or attempt.record is None or (context := start.run.context) is None:
            continue
        is_this_task = (context.job, context.step) == (dag_id, step_label(task_id, map_index))
        if is_this_task and try_number in (0, context.attempt):
            yield datetime.fromisoformat(start.started_at.replace("Z", "+00:00")), attempt.record


def _run_began(dag_id: str, run_id: str, task_id: str, map_index: int) -> datetime:
    """Return the time before which a record belongs to a deleted run that had the same id.

    The task's own start counts too, since it is by the worker's clock, which may be behind.
    """
    task = {"dag_id": dag_id, "run_id": run_id, "task_id": task_id, "map_index": map_index}
    with create_session() as session:
        made = session.scalar(select(DagRun.created_at).filter_by(dag_id=dag_id, run_id=run_id))
        started = session.scalar(select(TaskInstance.start_date).filter_by(**task))
    return min(made, started or made) if made else datetime.min.replace(tzinfo=timezone.utc)


def _why_no_manifest(attempt: Attempt) -> str:
    if attempt.manifest_id and attempt.outcome:
        return f"The manifest of this try, {attempt.manifest_id[:12]}, is no longer in the store."
    return _NO_MANIFEST[attempt.outcome]


def _command(manifest: Manifest, store: Store) -> str:
    roots = Roots(store.settings)
    roots.for_step(dags_folder())
    return verify_command(manifest, roots)


def _page(status: int, **values: Any) -> Response:
    environment = jinja2.Environment(autoescape=True, finalize=_printable)
    environment.filters.update(explain=explain, shown=shown)
    template = environment.from_string(files(__package__).joinpath("manifest.html").read_text("utf-8"))
    return Response(template.render(values), status, _HEADERS, "text/html")


def _printable(value: object) -> object:
    return printable(value) if type(value) is str else value
