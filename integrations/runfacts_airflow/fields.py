"""A task's arguments in one shape, whether it is plain, mapped, or inside a mapped group."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from runfacts.adapter.steps import MAX_DEPTH
from runfacts_airflow import internals
from runfacts_airflow.internals import Task
from runfacts_airflow.loaded import Nested, TaskSnapshot, unrendered

Path = tuple[Any, ...]  # a field's name, then keys and positions within it

ABSENT = object()


class Mapped(Struct, frozen=True):
    """An argument that takes one of these values in each index."""

    choices: Any  # a list, a dict or an XComArg


def fields_of(task: Task, loaded: TaskSnapshot) -> dict[str, Any]:
    """Return the unrendered arguments that say what a task does."""
    scheduling = internals.scheduling_arguments()
    given = internals.given_arguments(task)
    fields = {
        name: unrendered(value)
        for name, value in given.items()
        if name not in scheduling and not name.startswith("_") and name != "python_callable"
    }
    fields |= loaded.fields
    if not isinstance(task, internals.MappedOperator):
        # A connection that was not given has a default, which only the attribute shows.
        return {name: value for name, value in vars(task).items() if name.endswith("conn_id")} | fields
    source, feeds_op_kwargs = internals.expansion(task)
    mapped = {key: Mapped(_choices(source, key)) for key in _keys(source)}
    if not isinstance(source, Mapping) and any(
        isinstance(item, internals.XComArg) for item in _items(source)
    ):
        fields["expand_kwargs"] = Mapped(source)  # its keys are not known beforehand
    if feeds_op_kwargs:
        return fields | {"op_kwargs": {**fields.get("op_kwargs", {}), **mapped}}
    return _default_connections(task.operator_class) | fields | mapped


def leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    """Yield everything that is no container, with a mapped group's arguments as Mapped."""
    if isinstance(value, internals.MappedArgument):
        yield path, Mapped(_choices(*internals.group_expansion(value)))
    elif isinstance(value, Nested | Mapping | list | tuple | set | frozenset) and len(path) <= MAX_DEPTH:
        inner = value.fields if isinstance(value, Nested) else value
        for key, item in inner.items() if isinstance(inner, Mapping) else enumerate(inner):
            yield from leaves((*path, key), item)
    else:
        yield path, value


def possible_leaves(path: Path, value: Any) -> Iterator[tuple[Path, Any]]:
    """Like `leaves`, but with the choices of all indices in place of each Mapped."""
    for inner, leaf in leaves(path, value):
        if isinstance(leaf, Mapped):
            yield from ((inner, choice) for _, choice in leaves(inner, leaf.choices))
        else:
            yield inner, leaf


def xcom_sources(leaf: Any) -> list[Any]:
    """Return the XComArgs that a leaf takes its value from."""
    found = (item for _, item in leaves((), leaf.choices)) if isinstance(leaf, Mapped) else [leaf]
    return [item for item in found if isinstance(item, internals.XComArg)]


def value_at(running: Task, path: Path, *, rendered: bool) -> Any:
    """Read one argument of the copy that runs, or return ABSENT."""
    given = internals.given_arguments(running).get(path[0], ABSENT)
    value = getattr(running, path[0], given) if rendered else given
    for key in path[1:]:
        try:
            value = value[key] if isinstance(value, Mapping | list | tuple) else getattr(value, key)
        except (LookupError, AttributeError, TypeError):
            return ABSENT
    return value


def callable_of(task: Task) -> Any:
    return getattr(task, "python_callable", None) or internals.given_arguments(task).get("python_callable")


def positional_names(task: Task) -> list[str]:
    try:
        parameters = inspect.signature(callable_of(task)).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        item.name for item in parameters if item.kind in (item.POSITIONAL_ONLY, item.POSITIONAL_OR_KEYWORD)
    ]


def _items(source: Any) -> list[Any]:
    return [source] if isinstance(source, internals.XComArg) else list(source)


def _keys(source: Any) -> list[str]:
    if isinstance(source, Mapping):
        return list(source)
    return list({key: None for item in _items(source) if isinstance(item, Mapping) for key in item})


def _choices(source: Any, key: str) -> Any:
    if isinstance(source, Mapping):
        return unrendered(source[key])
    return unrendered([item.get(key) if isinstance(item, Mapping) else item for item in _items(source)])


def _default_connections(kind: type) -> dict[str, Any]:
    signatures = (
        inspect.signature(vars(base)["__init__"]) for base in kind.__mro__[-2::-1] if "__init__" in vars(base)
    )
    return {
        name: parameter.default
        for signature in signatures
        for name, parameter in signature.parameters.items()
        if name.endswith("conn_id") and isinstance(parameter.default, str)
    }
