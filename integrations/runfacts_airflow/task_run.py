"""What is known of a task only when it runs, read out of Airflow's context field by field."""

import datetime
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct

from runfacts_airflow import internals
from runfacts_airflow.internals import AssetFacts, Context, Event, Task

POINTER_KEY = "runfacts"  # of the XCom
# In an asset event's extra. Its value is a plain string: Airflow 2 hashes the values of an alias's events.
EVENT_KEY = "runfacts/manifest_id"
DATES = ("logical_date", "data_interval_start", "data_interval_end")


class TaskRun(Struct, frozen=True, kw_only=True):
    """One try of one task."""

    run_id: str
    attempt: int = 1
    map_index: int = -1
    partition_key: str | None = None
    dates: Mapping[str, datetime.datetime] = {}  # a run that an asset triggered may have none
    conf: Mapping[str, Any] = {}
    params: Mapping[str, Any] | None = None  # with the conf merged in
    running: Task | None = None  # the rendered copy: only XCom and mapped values may be read from it
    events: tuple[Event, ...] = ()  # those that triggered the run
    alias_events: Callable[[Any], list[Event]] | None = None
    resolve_ref: Callable[[Any], AssetFacts | None] | None = None
    manifest_of: Callable[[str, int], str | None] | None = None  # of another task and index of this run


def moment_of(context: Context) -> TaskRun:
    ti, run = context["ti"], context.get("dag_run")

    def resolve_ref(ref: Any) -> AssetFacts | None:
        with suppress(Exception):  # it is then listed as unresolved
            return internals.resolve_ref(context, ref)
        return None

    def alias_events(alias: Any) -> list[Event]:
        with suppress(Exception):
            return internals.latest_alias_events(context, alias)
        return []

    def manifest_of(task_id: str, map_index: int) -> str | None:
        return id_in(ti.xcom_pull(task_ids=task_id, key=POINTER_KEY, map_indexes=map_index))

    return TaskRun(
        run_id=ti.run_id,
        attempt=ti.try_number,
        map_index=-1 if ti.map_index is None else ti.map_index,
        partition_key=context.get("partition_key"),
        dates={name: date for name in DATES if (date := context.get(name)) is not None},
        conf=getattr(run, "conf", None) or {},
        params=context.get("params") or {},
        running=internals.running_task(context),
        events=tuple(internals.triggering_events(context)),
        alias_events=alias_events,
        resolve_ref=resolve_ref,
        manifest_of=manifest_of,
    )


def pointer(manifest_id: str) -> dict[str, str]:
    return {"manifest_id": manifest_id}


def id_in(value: object) -> str | None:
    """Read a pointer. Anyone can write an XCom or an event, so it may be anything."""
    found = value.get("manifest_id") if isinstance(value, Mapping) else None
    return found if isinstance(found, str) and re.fullmatch("[0-9a-f]{64}", found) else None


def id_in_event(event: Event) -> str | None:
    return id_in({"manifest_id": event.extra.get(EVENT_KEY)}) if isinstance(event.extra, Mapping) else None


def step_label(task_id: str, map_index: int) -> str:
    return task_id if map_index < 0 else f"{task_id}[{map_index}]"
