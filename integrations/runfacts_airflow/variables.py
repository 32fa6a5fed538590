"""Noting the values that a task itself fetches, of the Variables that the setting `read` names.

No Variable is ever fetched here. Templates are rendered before any hook runs, so watching starts at load.
"""

from collections.abc import Callable, Collection
from copy import deepcopy
from functools import wraps
from typing import Any

from runfacts_airflow import internals

_readable: set[str] = set()
_fetched: dict[str, list[object]] = {}


def watch(names: Collection[str]) -> None:
    if names and not _readable:
        internals.wrap_variable_fetch(_noting)
    _readable.update(names)


def begin(rendered: Collection[str]) -> None:
    """Forget what an earlier task of this process fetched. `rendered` are named by this one's templates."""
    for name in list(_fetched):
        _fetched[name] = _fetched[name][-1:] if name in rendered else []


def take(names: Collection[str]) -> list[tuple[str, object]]:
    """Return what the task fetched. A Variable that changed meanwhile comes twice."""
    return [(name, value) for name in names for value in _fetched.pop(name, ())]


def _noting(fetch: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(fetch)
    def noting(key: str, *given: Any, **named: Any) -> Any:
        value = fetch(key, *given, **named)
        if isinstance(key, str) and key in _readable and isinstance(value, str | int | float | list | dict):
            earlier = [other for other in _fetched.get(key, ()) if other != value]
            _fetched[key] = [*earlier[-1:], deepcopy(value)]  # two are enough to show that it changed
        return value

    return noting
