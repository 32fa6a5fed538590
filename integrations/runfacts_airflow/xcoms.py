"""Values that pass through XCom. They can be secrets, so they are digested only on request."""

import datetime
import decimal
import json
from collections.abc import Iterator, Mapping
from typing import Any

from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import DECLARED_AT_RUN_TIME, Dataset, Gap, Place, is_frame
from runfacts_airflow import internals
from runfacts_airflow.fields import ABSENT, Path, value_at, xcom_sources
from runfacts_airflow.internals import Task
from runfacts_airflow.task_run import POINTER_KEY, TaskRun
from runfacts_airflow.xcom_calls import XComCall, calls_of

NOT_DIGESTED = "value-not-digested"
_RETURNED = "return_value"
_BOOKKEEPING = (POINTER_KEY, "skipmixin_key")  # keys under which no task's data passes


def xcom_input(
    task: Task, name: str, path: Path, leaf: Any, settings: Settings, moment: TaskRun | None
) -> Dataset | Gap:
    """Describe one argument that comes from XCom."""
    source = leaf.operator if isinstance(leaf, internals.PlainXComArg) else None
    if source is not None and _has_one_value_for(source, task):
        index = moment.map_index if moment and internals.is_mapped(source) else -1
        dataset_id, partition, expected = _id_of(source, leaf.key), _partition(index), leaf.key == _RETURNED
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
    return found or _gap(name, settings)


def _pulled(ti: Any, calls: list[XComCall], settings: Settings) -> Iterator[Dataset | Gap]:
    """Describe what a task's own code and templates pulled."""
    for call in (call for call in calls if call.method == "xcom_pull"):
        given, key = call.arguments, call.arguments.get("key") or _RETURNED
        sources, index = given.get("task_ids") or ti.task_id, given.get("map_indexes")
        if isinstance(sources, str):
            values = {sources: call.value}
        elif (
            isinstance(sources, list | tuple) and type(call.value) is list and len(call.value) == len(sources)
        ):
            values = dict(zip(sources, call.value, strict=True))
        else:
            yield _gap("xcom_pull", settings)
            continue
        for task_id, value in values.items() if key not in _BOOKKEEPING else ():
            name = _name(given.get("dag_id") or ti.dag_id, task_id, key)
            if value is not None and value is not given.get("default"):
                partition = _partition(index if isinstance(index, int) else -1)
                is_at_hand = not internals.is_lazy_xcom(value)
                yield (is_at_hand and _dataset(name, partition, value, settings)) or _gap(name, settings)


def xcom_datasets(
    ti: Any, task: Task, result: object, settings: Settings, map_index: int
) -> tuple[list[Dataset | Gap], list[Dataset | Gap]]:
    """Describe what a task pulled, and what it returned or pushed, as far as that is asked for."""
    calls = calls_of(ti) if settings.xcom else []
    pushed = {str(call.arguments.get("key")): call.value for call in calls if call.method == "xcom_push"}
    if result is not None and task.do_xcom_push and not (isinstance(result, str) and not result):
        pushed[_RETURNED] = result
        if isinstance(result, Mapping) and getattr(task, "multiple_outputs", False):
            pushed.update(result)
    outputs: list[Dataset | Gap] = []
    for key, value in pushed.items():
        if value is not None and key not in _BOOKKEEPING:
            found = _dataset(_id_of(task, key), _partition(map_index), value, settings)
            outputs += [found or _gap(key, settings)] if found or settings.xcom else []
    return list(_pulled(ti, calls, settings)), outputs


def _id_of(task: Task, key: str = _RETURNED) -> str:
    return _name(task.dag_id, task.task_id, key)


def _name(dag_id: str, task_id: str, key: str) -> str:
    return f"xcom:{dag_id}.{task_id}" + ("" if key == _RETURNED else f"#{key}")


def _partition(map_index: int) -> str | None:
    return None if map_index < 0 else str(map_index)


def _gap(name: str, settings: Settings) -> Gap:
    return Gap("value-not-plain" if settings.xcom else NOT_DIGESTED, name)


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
