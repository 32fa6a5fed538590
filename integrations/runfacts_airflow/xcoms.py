"""Values that pass through XCom. They can be secrets, so they are digested only on request."""

import datetime
import decimal
import json
from typing import Any

from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import DECLARED_AT_RUN_TIME, Dataset, Gap, Place, is_frame
from runfacts_airflow import internals
from runfacts_airflow.fields import ABSENT, Path, value_at, xcom_sources
from runfacts_airflow.internals import Task
from runfacts_airflow.task_run import TaskRun

NOT_DIGESTED = "value-not-digested"


def xcom_input(
    task: Task, name: str, path: Path, leaf: Any, settings: Settings, moment: TaskRun | None
) -> Dataset | Gap:
    """Describe one argument that comes from XCom."""
    whole = isinstance(leaf, internals.PlainXComArg) and leaf.key == "return_value"
    source = leaf.operator if whole else None
    if whole and _has_one_value_for(source, task):
        index = moment.map_index if moment and internals.is_mapped(source) else -1
        dataset_id, partition, expected = _id_of(source), None if index < 0 else str(index), True
    else:  # a part of a value, or several of them: no output has this digest
        dataset_id, partition, expected = f"{_id_of(task)}#{name}", None, False
    if moment is None or moment.running is None:
        return (
            Dataset(id=dataset_id, place=Place(unresolved=DECLARED_AT_RUN_TIME))
            if settings.xcom
            else Gap(NOT_DIGESTED, name)
        )
    value = value_at(moment.running, path, rendered=True)
    if value is ABSENT or xcom_sources(value):
        return Gap(NOT_DIGESTED, name)
    found = _dataset(dataset_id, partition, value, settings, expected=expected and value is not None)
    return found or Gap(NOT_DIGESTED, name)


def xcom_output(task: Task, result: object, settings: Settings, map_index: int) -> Dataset | Gap | None:
    """Describe what a task returned, if that is asked for."""
    if result is None or not task.do_xcom_push or (isinstance(result, str) and not result):
        return None
    found = _dataset(_id_of(task), None if map_index < 0 else str(map_index), result, settings)
    return found or (Gap(NOT_DIGESTED, "return_value") if settings.xcom else None)


def _id_of(task: Task) -> str:
    return f"xcom:{task.dag_id}.{task.task_id}"


def _has_one_value_for(source: Task, reader: Task) -> bool:
    groups = internals.mapped_groups(source)
    return not isinstance(source, internals.MappedOperator) and groups <= internals.mapped_groups(reader)


def _dataset(
    dataset_id: str, partition: str | None, value: object, settings: Settings, *, expected: bool = False
) -> Dataset | None:
    labels: dict[str, Any] = {"id": dataset_id, "partition": partition, "expects_producer": expected}
    if is_frame(value):
        if not (settings.tables or settings.xcom):
            return None
        return Dataset(**labels, frame=value, table=None if settings.tables else True)
    if not settings.xcom:
        return None
    try:
        content = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_plain).encode()
    except (TypeError, ValueError, RecursionError):
        return None
    return Dataset(**labels, content=content)


def _plain(value: Any) -> object:
    """Give a form to the types that have an exact one. Nothing else is iterated, pickled or printed."""
    if internals.is_lazy_xcom(value):
        return list(value)
    if isinstance(value, datetime.date):
        return {"$date": value.isoformat()}
    if isinstance(value, decimal.Decimal):
        return {"$decimal": str(value)}
    if isinstance(value, set | frozenset):
        return {"$set": sorted(value)}
    raise TypeError
