"""The plugin that links each task's page to its manifest, on Airflow 3.

Every component loads plugins, so the web application is imported only when it is first asked.
"""

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import airflow
from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin

from runfacts_airflow.options import USUAL_LIBRARIES, dag_folders, forks_tasks, is_set, settings_for

PREFIX = "/runfacts"


class ManifestLink:
    """An extra link whose address follows from the task instance, so no task has to store it."""

    name = "Manifest"
    operators = ()
    xcom_key = "_link_ManifestLink"

    def get_link(self, operator: object, *, ti_key: Any) -> str:
        base = urlsplit(conf.get("api", "base_url", fallback="")).path.rstrip("/")
        query = {"run_id": ti_key.run_id, "map_index": ti_key.map_index, "try_number": ti_key.try_number}
        return f"{base}{PREFIX}/dags/{quote(ti_key.dag_id)}/tasks/{quote(ti_key.task_id)}?{urlencode(query)}"


async def application(scope: Mapping[str, Any], receive: Any, send: Any) -> None:
    await import_module("runfacts_airflow.web").app(scope, receive, send)


def _is_wanted() -> bool:
    """Installed but not set up, we add nothing. Naming a store counts, for teams that use `instrument`."""
    if airflow.__version__.startswith("2."):
        return False
    with suppress(Exception):  # tasks report faulty settings
        found = map(settings_for, dag_folders())
        return any(settings.enabled or settings.file or not settings.store_is_default for settings in found)
    return is_set("enabled")


def _preload_hooks() -> None:
    """Load them once, in the process that tasks are forked from. If that fails, each task reports it."""
    with suppress(Exception):
        import_module("runfacts_airflow.hooks").internals.scheduling_arguments()
        import_module("runfacts.recording.preload").preload(*USUAL_LIBRARIES)


_IS_WANTED = _is_wanted()
if _IS_WANTED or forks_tasks():
    _preload_hooks()


class RunfactsPlugin(AirflowPlugin):
    name = "runfacts"

    if _IS_WANTED:
        global_operator_extra_links = [ManifestLink()]
        fastapi_apps = [{"name": "runfacts", "app": application, "url_prefix": PREFIX}]
