"""Calling an operator class's locator.

A locator is given the task, unrendered, and returns `{"inputs": ..., "outputs": ...}`. Each is a list of
paths or assets, or maps ids to paths as `runfacts.record` does.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from runfacts.adapter.settings import Settings, SettingsError, is_interrupt
from runfacts.adapter.steps import DATASET_KEYS, Dataset, dataset_from, find_locator
from runfacts_airflow import internals
from runfacts_airflow.fields import ABSENT, Mapped, leaves, value_at
from runfacts_airflow.internals import Task
from runfacts_airflow.task_run import TaskRun


class Located(NamedTuple):
    inputs: list[Any]
    outputs: list[Any]  # those that every index of a mapped task shares
    own_outputs: list[Any]  # those that hold one of this index's values
    at_run_time: bool = False  # the locator needs a value that only a run has


class _NeedsRunError(Exception):
    pass


class _Unrendered:
    """A task with its fields as they were declared, and with this index's mapped values."""

    def __init__(self, task: Task, fields: dict[str, Any], moment: TaskRun | None) -> None:
        self._task, self._fields = task, fields
        self._running = moment and moment.running
        self.mapped_texts: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        mapped = [path for path, leaf in leaves((name,), self._fields.get(name)) if isinstance(leaf, Mapped)]
        if mapped and self._running is None:
            raise _NeedsRunError
        if not mapped:
            given = internals.given_arguments(self._task)
            is_plain = not isinstance(self._task, internals.MappedOperator)
            return (
                getattr(self._task, name)
                if (is_plain and hasattr(self._task, name)) or name not in given
                else given[name]
            )
        in_group = not isinstance(self._task, internals.MappedOperator)
        value = self._fields[name]
        for path in mapped:
            own = value_at(self._running, path, rendered=in_group)
            self.mapped_texts.update(str(leaf) for _, leaf in leaves((), own) if isinstance(leaf, str | int))
            value = _put(value, path[1:], None if own is ABSENT else own)
        return value


def locate(task: Task, fields: dict[str, Any], settings: Settings, moment: TaskRun | None) -> Located:
    kind = internals.operator_class(task)
    locator = find_locator(kind, settings) if settings.locators else None
    if locator is None:
        return Located([], [], [])
    view = _Unrendered(task, fields, moment)
    try:
        found = locator(view) or {}
    except _NeedsRunError:
        return Located([], [], [], at_run_time=True)
    except Exception as error:
        if is_interrupt(error):
            raise
        raise SettingsError(f"the locator of {kind.__name__} raised {type(error).__name__}") from None
    if not isinstance(found, Mapping) or not set(found) <= {"inputs", "outputs"}:
        raise SettingsError(f'the locator of {kind.__name__} must return a dict of "inputs" and "outputs"')
    outputs = _items(found.get("outputs"))
    own = [one for one in outputs if any(text in _place(one) for text in view.mapped_texts)]
    return Located(_items(found.get("inputs")), [one for one in outputs if one not in own], own)


def _items(declared: Any) -> list[Any]:
    if isinstance(declared, Mapping):
        return [_dataset(name, given) for name, given in declared.items()]
    return list(declared) if isinstance(declared, list | tuple) else [declared] if declared else []


def _dataset(name: str, declared: Any) -> Dataset:
    options = dict(declared) if isinstance(declared, Mapping) else {"path": declared}
    if isinstance(options.get("path"), internals.XComArg):
        del options["path"]
    return dataset_from(name, {key: options.get(key) for key in DATASET_KEYS}, role="output")


def _place(item: Any) -> str:
    if isinstance(item, Dataset):
        return item.place.path or ""
    return str(item.uri if isinstance(item, internals.Asset) else item)


def _put(container: Any, path: tuple[Any, ...], value: Any) -> Any:
    if not path:
        return value
    copy = container.copy()
    copy[path[0]] = _put(container[path[0]], path[1:], value)
    return copy
