"""Rendering a dated path, in a sandbox that holds only values which the manifest records anyway."""

import datetime
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from runfacts.adapter.settings import is_interrupt
from runfacts_airflow.task_run import TaskRun

_FILTERS: dict[str, Callable[[datetime.datetime], str]] = {
    "ds": lambda date: date.strftime("%Y-%m-%d"),
    "ds_nodash": lambda date: date.strftime("%Y%m%d"),
    "ts": lambda date: date.isoformat(),
    "ts_nodash": lambda date: date.strftime("%Y%m%dT%H%M%S"),
    "ts_nodash_with_tz": lambda date: date.isoformat().replace("-", "").replace(":", ""),
}
_MACROS = {
    "datetime": datetime.datetime,
    "timedelta": datetime.timedelta,
    "ds_add": lambda ds, days: (datetime.date.fromisoformat(ds) + datetime.timedelta(days)).isoformat(),
    "ds_format": lambda ds, given, wanted: datetime.datetime.strptime(ds, given).strftime(wanted),
}


class Rendered(NamedTuple):
    path: str
    partition: str | None  # the values that were filled in, joined by "/"


def path_values(
    dag_id: str,
    task_id: str,
    moment: TaskRun,
    params: Mapping[str, Any],
    op_kwargs: Mapping[str, Any],
    *,
    with_index: bool = True,
) -> dict[str, Any]:
    """Return all that a path may refer to, under the names that Airflow's templates use."""
    index = {"map_index": moment.map_index} if with_index else {}
    ti = {"dag_id": dag_id, "task_id": task_id, "run_id": moment.run_id, **index}
    values = {
        "dag": {"dag_id": dag_id},
        "task": {"dag_id": dag_id, "task_id": task_id, "op_kwargs": op_kwargs},
        "ti": ti,
        "task_instance": ti,
        "run_id": moment.run_id,
        "params": params,
        "macros": _MACROS,
        **index,
        **moment.dates,
    }
    if "logical_date" in moment.dates:
        values |= {name: show(moment.dates["logical_date"]) for name, show in _FILTERS.items()}
    if moment.partition_key is not None:
        values["partition_key"] = moment.partition_key
    return values


def render_path(template: str, values: Mapping[str, Any]) -> Rendered | None:
    """Return None if the template needs anything else, such as a connection, or a date that the run lacks."""
    filled: list[str] = []

    @jinja2.pass_context  # keeps Jinja from also passing the template's own text
    def note(context: object, value: object) -> object:
        filled.append(str(value))
        return value

    environment = ImmutableSandboxedEnvironment(undefined=_Refused, finalize=note)
    environment.filters.update(_FILTERS)
    try:
        path = environment.from_string(template).render(values)
    except Exception as error:
        if is_interrupt(error):
            raise
        return None
    return Rendered(path, "/".join(dict.fromkeys(filled)) or None) if path else None


class _Refused(jinja2.StrictUndefined):
    """Fails at once: under `default` or `is defined`, a value that we withhold would give another path."""

    def __init__(self, *given: Any, **named: Any) -> None:
        raise jinja2.UndefinedError
