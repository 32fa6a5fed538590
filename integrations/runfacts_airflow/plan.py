"""Turn a DAG folder into the drafts of its plans. This runs in the isolated process of `compile`."""

import datetime
import enum
import os
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from runfacts.adapter.code import functions_behind
from runfacts.adapter.planning import CompileError, Drafter, Load, plan
from runfacts.adapter.settings import without_credentials
from runfacts.adapter.steps import Dataset, Gap, Place, escape, find_locator, join
from runfacts_airflow import internals
from runfacts_airflow.describe import TaskDescription, describe, is_recorded, step_name
from runfacts_airflow.fields import callable_of
from runfacts_airflow.folder import Folder, load_folder, tasks_of
from runfacts_airflow.internals import Dag, Task
from runfacts_airflow.loaded import TaskSnapshot

_ANY_DATASET = Dataset(id=plan.RUN_TIME, place=Place(unresolved=plan.DECLARED_AT_RUN_TIME))
_TASK_SETTINGS = (
    *("owner", "retries", "retry_delay", "execution_timeout", "trigger_rule", "depends_on_past"),
    *("pool", "queue", "priority_weight", "max_active_tis_per_dag"),
)
_DAG_SETTINGS = ("catchup", "start_date", "end_date", "max_active_runs")


def compile_drafts(load: Load) -> object:
    if load.target.path.is_dir():
        below = escape(os.path.relpath(load.target.path, load.sources.root))
        for pattern in ("*.py", "*.zip", ".airflowignore", "runfacts.toml"):
            load.sources.find(join(below, f"***/{pattern}"))  # Airflow follows links to folders
    folder = load_folder(str(load.target.path))
    if folder.errors:
        raise CompileError(
            f"{'; '.join(folder.errors)} (compile gives it no variable, connection or Variable)"
        )
    if not folder.dags:
        raise CompileError(f"{load.target.path.name}: it holds no DAG")
    drafter = Drafter(load)
    drafts = [_draft(dag, folder, load, drafter) for dag in folder.dags]
    whole = plan.Draft(
        steps=tuple(step for draft in drafts for step in draft.steps),
        gaps=tuple(gap for draft in drafts for gap in draft.gaps),
    )
    return drafter.finish([whole, *drafts])


def _draft(dag: Dag, folder: Folder, load: Load, drafter: Drafter) -> plan.Draft:
    steps: list[plan.Step] = []
    gaps: list[Gap] = []
    for task, loaded in tasks_of(dag, {"environment": load.environment}):
        settings = loaded.project.settings
        described = describe(task, loaded, assets=folder.assets)
        inputs, outputs = _more_datasets(task, loaded, described)
        step = drafter.step(
            replace(
                described.step,
                inputs=(*described.step.inputs, *inputs),
                outputs=(*described.step.outputs, *outputs),
            ),
            settings,
            upstream=map(step_name, task.upstream_list),
            attributes={
                "operator": getattr(task, "operator_name", None) or internals.operator_class(task).__name__,
                "mapped": internals.is_mapped(task),
                "recorded": is_recorded(task, settings),
                "connections": sorted(
                    {
                        without_credentials(one.name)
                        for one in described.arguments
                        if one.origin == "connection"
                    }
                ),
                **_settings(task, _TASK_SETTINGS),
            },
            functions=functions_behind(callable_of(task), closures=False),
        )
        steps.append(replace(step, run_time_parameters=tuple(sorted({*described.mapped, *settings.read}))))
        gaps += _literal_secrets(dag, described, loaded, drafter)
    return plan.Draft(job=dag.dag_id, schedule=_schedule(dag), steps=tuple(steps), gaps=tuple(gaps))


def _literal_secrets(
    dag: Dag, described: TaskDescription, loaded: TaskSnapshot, drafter: Drafter
) -> Iterator[Gap]:
    """Params are the DAG's, so each is named once. One in the format "password" may have no default."""
    settings, defaults = loaded.project.settings, {name: one[0] for name, one in loaded.params.items()}
    params = (
        one for one in described.arguments if isinstance(defaults.get(one.name), str) and defaults[one.name]
    )
    yield from drafter.literal_secrets(replace(described.step, name=dag.dag_id), params, settings)
    own = (one for one in described.arguments if one.name not in defaults)
    yield from drafter.literal_secrets(described.step, own, settings)


def _more_datasets(
    task: Task, loaded: TaskSnapshot, described: TaskDescription
) -> tuple[list[Dataset], list[Dataset]]:
    """Stand-ins for the inputs and outputs that only a run can name."""
    settings = loaded.project.settings
    waits = (
        described.outputs_at_run_time and find_locator(internals.operator_class(task), settings) is not None
    )
    inputs, outputs = (
        [_ANY_DATASET] if waits or any(isinstance(one, internals.AssetAlias) for one in lineage) else []
        for lineage in (loaded.inlets, loaded.outlets)
    )
    if settings.xcom or settings.tables:
        outputs.append(replace(_ANY_DATASET, id=f"xcom:{step_name(task)}"))
    if settings.xcom:
        inputs.append(replace(_ANY_DATASET, id=f"xcom:{plan.RUN_TIME}"))
    return inputs, outputs


def _schedule(dag: Dag) -> plan.Schedule:
    """A timetable belongs to its DAG and has no name of its own."""
    outer = dag.timetable
    timetable = getattr(outer, "timetable", outer)  # of a schedule by assets or time
    parts = _first(timetable, "timetables", "_timetables") or [timetable]
    crons = tuple(
        cron for part in parts if isinstance(cron := _first(part, "expression", "_expression"), str)
    )
    zone = _first(parts[0], "timezone", "_timezone") or dag.timezone
    condition = _first(outer, "asset_condition", "dataset_condition")
    attributes = {
        "timetable": type(outer).__name__,
        "every": _plain(_first(timetable, "delta", "_delta")),
        "dates": [_plain(date) for date in getattr(timetable, "event_dates", ())],
        "assets": _condition(condition) if condition is not None else None,
        **_settings(dag, _DAG_SETTINGS),
    }
    return plan.Schedule(
        cron=crons,
        timezone=str(getattr(zone, "name", zone)),
        attributes={key: value for key, value in attributes.items() if value not in (None, [])},
    )


def _condition(condition: Any) -> object:
    if isinstance(condition, internals.Asset):
        return without_credentials(internals.facts_of(condition).name)
    if isinstance(condition, internals.AssetRef):
        return without_credentials(internals.ref_label(condition))
    if isinstance(condition, internals.AssetAlias) or not hasattr(condition, "objects"):
        return without_credentials(str(getattr(condition, "name", ""))) or None
    members = [_condition(one) for one in condition.objects]
    return {"all" if type(condition).__name__.endswith("All") else "any": members}


def _first(owner: object, *names: str) -> Any:
    """Airflow 2 and 3 name these differently."""
    return next((value for name in names if (value := getattr(owner, name, None)) is not None), None)


def _settings(owner: object, names: tuple[str, ...]) -> dict[str, object]:
    return {name: _plain(getattr(owner, name, None)) for name in names}


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, datetime.datetime):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.15g} s"
    if type(value).__name__ == "relativedelta":
        return repr(value)
    return without_credentials(value) if isinstance(value, str) else value if isinstance(value, int) else None
