"""Every private Airflow API that we use, and every difference between Airflow 2 and 3.

They are checked when this module loads, so an Airflow that has moved one gives one clear error.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import airflow

from runfacts.adapter.settings import SettingsError

Task = Any  # an operator, mapped or not
Dag = Any
Context = Mapping[str, Any]
Hook = Callable[..., Any]

IS_AIRFLOW_3 = not airflow.__version__.startswith("2.")

_MOST_ALIAS_EVENTS = 100
_INIT_KWARGS = "_BaseOperator__init_kwargs"


def _find(in_3: str, in_2: str, *attributes: str) -> Any:
    """Import a name, and check that the class has these attributes, or that it sets them on instances."""
    module, _, name = (in_3 if IS_AIRFLOW_3 else in_2).partition(":")
    try:
        found = getattr(import_module(module), name)
        for attribute in attributes:
            if not hasattr(found, attribute):
                setters = (inspect.unwrap(found.__init__), found.__setattr__)
                [used for setter in setters for used in setter.__code__.co_names].index(attribute)
    except (ImportError, AttributeError, ValueError):
        message = f"this release of runfacts does not support Airflow {airflow.__version__}: {name} changed"
        raise SettingsError(message) from None
    return found


DAG = _find("airflow.sdk:DAG", "airflow.models.dag:DAG", "get_template_env")
BaseOperator = _find(
    "airflow.sdk:BaseOperator",
    "airflow.models.baseoperator:BaseOperator",
    "pre_execute",
    "_post_execute_hook",
    _INIT_KWARGS,
)
MappedOperator = _find(
    "airflow.sdk.definitions.mappedoperator:MappedOperator",
    "airflow.models.mappedoperator:MappedOperator",
    "unmap",
    "_get_specified_expand_input",
    "iter_mapped_task_groups",
)
BaseSensorOperator = _find("airflow.sdk:BaseSensorOperator", "airflow.sensors.base:BaseSensorOperator")
XComArg = _find("airflow.sdk:XComArg", "airflow.models.xcom_arg:XComArg", "iter_references")
PlainXComArg = _find("airflow.sdk.definitions.xcom_arg:PlainXComArg", "airflow.models.xcom_arg:PlainXComArg")
MappedArgument = _find(
    "airflow.sdk.definitions._internal.expandinput:MappedArgument",
    "airflow.models.expandinput:MappedArgument",
    "_input",
    "_key",
)
DagParam = _find("airflow.sdk.definitions.param:DagParam", "airflow.models.param:DagParam")
NOTSET = _find("airflow.sdk.definitions._internal.types:NOTSET", "airflow.utils.types:NOTSET")
Asset = _find("airflow.sdk:Asset", "airflow.datasets:Dataset")
AssetAlias = _find("airflow.sdk:AssetAlias", "airflow.datasets:DatasetAlias")
AssetRef = _find("airflow.sdk.definitions.asset:AssetRef", "") if IS_AIRFLOW_3 else ()


_LINEAGE = (
    "airflow.sdk.lineage" if IS_AIRFLOW_3 and find_spec("airflow.sdk.lineage") else "airflow.lineage.hook"
)
HOOK_LINEAGE = (_LINEAGE, "asset" if IS_AIRFLOW_3 else "dataset")


class AssetFacts(NamedTuple):
    name: str
    uri: str
    extra: Mapping[str, Any]


class Event(NamedTuple):
    """An asset event that some task emitted."""

    asset: AssetFacts
    extra: Any
    aliases: tuple[str, ...]
    source: tuple[str | None, str | None, str | None, int | None]  # DAG, run, task and map index


def facts_of(asset: Any) -> AssetFacts:
    extra = getattr(asset, "extra", None)
    name = asset.name if IS_AIRFLOW_3 else asset.uri
    return AssetFacts(name, asset.uri, extra if isinstance(extra, Mapping) else {})


# Tasks as they are declared.


def operator_class(task: Task) -> type:
    kind: type = task.operator_class if isinstance(task, MappedOperator) else type(task)
    return kind


def given_arguments(task: Task) -> Mapping[str, Any]:
    """Return what an operator was constructed with. An unmapped operator keeps these unrendered."""
    given: Mapping[str, Any] = (
        task.partial_kwargs if isinstance(task, MappedOperator) else getattr(task, _INIT_KWARGS)
    )
    return given


@lru_cache(maxsize=1)
def scheduling_arguments() -> frozenset[str]:
    """Name the arguments that say when and where a task runs, rather than what it does."""
    bases = (BaseOperator, BaseSensorOperator)
    names = {name for base in bases for name in inspect.signature(base.__init__).parameters}
    return frozenset({*names, "is_setup", "is_teardown", "on_failure_fail_dagrun", "kwargs_to_upstream"})


def expansion(task: Task) -> tuple[Any, bool]:
    """Return what a mapped task expands over, and whether that feeds `op_kwargs`."""
    return task._get_specified_expand_input().value, hasattr(task, "op_kwargs_expand_input")


def group_expansion(argument: Any) -> tuple[Any, str]:
    """Return what a mapped group expands over, and the key that this argument takes from it."""
    return argument._input.value, argument._key


def mapped_groups(task: Task) -> set[str]:
    return {group.group_id for group in task.iter_mapped_task_groups()}


def is_mapped(task: Task) -> bool:
    return isinstance(task, MappedOperator) or bool(mapped_groups(task))


def declared_params(params: Any) -> dict[str, tuple[Any, Mapping[str, Any]]]:
    """Return each param's default, or NOTSET, and its schema, without validating either."""
    if not hasattr(params, "get_param"):
        return {
            name: (getattr(one, "value", one), getattr(one, "schema", {})) for name, one in params.items()
        }
    return {name: ((one := params.get_param(name)).value, one.schema) for name in params}


def wrap_variable_fetch(wrap: Callable[[Hook], Hook]) -> None:
    """Wrap the one function through which code and templates get a Variable."""
    if IS_AIRFLOW_3:
        fetch = _find("airflow.sdk.execution_time.context:_get_variable", "")
        vars(sys.modules["airflow.sdk.execution_time.context"])["_get_variable"] = wrap(fetch)
    else:
        variable = _find("", "airflow.models.variable:Variable", "get")
        variable.get = staticmethod(wrap(variable.get))


def bundle_folder(dag: Dag) -> str | None:
    relative = getattr(dag, "relative_fileloc", None) if IS_AIRFLOW_3 else None
    if relative and dag.fileloc.endswith(f"/{relative}"):
        return str(dag.fileloc)[: -len(relative) - 1]
    return None


def reaches_a_worker(task: Task) -> bool:
    """The scheduler itself completes an empty task, unless it has one of these."""
    return not task.inherits_from_empty_operator or bool(
        task.outlets or (IS_AIRFLOW_3 and task.inlets) or task.on_execute_callback or task.on_success_callback
    )


# Hooks. Each is a partial of module-level functions, so that a task can still be copied and pickled.


def call_before(task: Task, hook: Hook) -> None:
    """Have `hook(context)` called after the task's own pre-execute code."""
    if isinstance(task, MappedOperator):
        # Its partial_kwargs would go into the serialized DAG, and can clash with a subclass's own arguments.
        task.__dict__["unmap"] = partial(_unmap, task, hook)
    else:
        _append(task, "pre_execute", hook)


def call_after(task: Task, keep_result: Hook, hook: Hook) -> None:
    """Have `keep_result(context, result)` called, and `hook` after the task's own post-execute code."""
    # Airflow 3 passes the result to the hook attribute, but not to the method.
    if IS_AIRFLOW_3 and task._post_execute_hook is None:
        task.__dict__["_post_execute_hook"] = keep_result
    elif IS_AIRFLOW_3:
        task.__dict__["_post_execute_hook"] = _chained(task, task._post_execute_hook, False, keep_result)
    _append(task, "post_execute", hook)


def call_before_skipping(task: Task, hook: Callable[[], None]) -> None:
    """In Airflow 3 a branch ends by raising, which passes over the post-execute hooks."""
    for name in ("skip", "skip_all_except") if IS_AIRFLOW_3 else ():
        # An operator may have an argument of this name, such as a number of rows to skip.
        if name not in vars(task) and inspect.isfunction(getattr(type(task), name, None)):
            task.__dict__[name] = partial(_skip, getattr(task, name), hook)


def _skip(method: Hook, hook: Callable[[], None], /, *given: Any, **named: Any) -> Any:
    try:
        return method(*given, **named)
    except Exception as error:
        if type(error).__name__ == "DownstreamTasksSkipped":  # its module differs between releases
            hook()
        raise


def call_on(task: Task, state: str, callback: Hook) -> None:
    """Add a state callback to the running copy. It goes first, since Airflow 3 kills slow callbacks."""
    own = getattr(task, f"on_{state}_callback") or []
    setattr(task, f"on_{state}_callback", [callback, *(own if isinstance(own, list | tuple) else [own])])


def _append(task: Task, method: Literal["pre_execute", "post_execute"], hook: Hook) -> None:
    """Shadow the method: unlike the hook attribute, that is not serialized, and follows an override."""
    own = task.__dict__.get(method)
    kind: type = type(task)
    unbound = own is None and _takes_self(kind, method)
    task.__dict__[method] = _chained(task, own or getattr(kind, method), unbound, hook)


@lru_cache(maxsize=512)
def _takes_self(kind: type, method: str) -> bool:
    declared = inspect.getattr_static(kind, method)
    return hasattr(declared, "__get__") and not isinstance(declared, staticmethod | classmethod | partial)


def _chained(task: Task, first: Hook, unbound: bool, second: Hook) -> Hook:
    """A hook may yield metadata, which Airflow collects only from a generator function."""
    return partial(
        _yield_both if inspect.isgeneratorfunction(first) else _call_both, task, first, unbound, second
    )


def _call_both(task: Task, first: Hook, unbound: bool, second: Hook, /, *given: Any, **named: Any) -> None:
    running = _running_copy(task, *given, **named)
    first(*([running or task] if unbound else []), *given, **named)
    if running is not None:
        second(*given, **named)


def _yield_both(
    task: Task, first: Hook, unbound: bool, second: Hook, /, *given: Any, **named: Any
) -> Iterator[Any]:
    running = _running_copy(task, *given, **named)
    yield from first(*([running or task] if unbound else []), *given, **named)
    if running is not None:
        second(*given, **named)


def _running_copy(task: Task, context: Context | None = None, result: object = None) -> Task | None:
    """Return None if it is not Airflow that calls, but a unit test or another operator."""
    running: Task = getattr(context.get("ti"), "task", None) if context else None
    return running if type(running) is type(task) and running.task_id == task.task_id else None


def _unmap(task: Task, hook: Hook, /, *given: Any, **named: Any) -> Task:
    unmapped = type(task).unmap(task, *given, **named)
    _append(unmapped, "pre_execute", hook)
    return unmapped


# A task that is running.


def running_task(context: Context) -> Task:
    """Return the copy that runs. Its fields are rendered, so they can hold secrets."""
    return context["ti"].task


def declared_task(context: Context) -> Task:
    task = running_task(context)
    return task.dag.task_dict.get(task.task_id, task)


def is_resuming(context: Context) -> bool:
    ti = context["ti"]
    return bool(getattr(ti._ti_context_from_server if IS_AIRFLOW_3 else ti, "next_method", None))


def resolve_ref(context: Context, ref: Any) -> AssetFacts:
    """Ask the server for the asset behind a ref, without adding to the task's outlet events."""
    return facts_of(context["outlet_events"]._get_asset_from_db(**_ref_key(ref)))


def ref_label(ref: Any) -> str:
    return next(iter(_ref_key(ref).values()))


def _ref_key(ref: Any) -> dict[str, str]:
    return {"name": ref.name} if hasattr(ref, "name") else {"uri": ref.uri}


def triggering_events(context: Context) -> list[Event]:
    if not IS_AIRFLOW_3 and context["dag_run"].run_type != "dataset_triggered":
        return []  # there it is a query, which fails under `dag.test()`
    key = "triggering_asset_events" if IS_AIRFLOW_3 else "triggering_dataset_events"
    by_asset: Any = context.get(key) or {}
    groups = by_asset._events.values() if IS_AIRFLOW_3 and by_asset else by_asset.values()
    return [_event(one) for one in {id(one): one for group in groups for one in group}.values()]


def latest_alias_events(context: Context, alias: Any) -> list[Event]:
    """Return the events that the last task to write to an alias emitted."""
    events = context["inlet_events"][alias]
    if hasattr(events, "limit"):
        newest = list(events.ascending(False).limit(_MOST_ALIAS_EVENTS))
    else:
        count = len(events)
        newest = list(events[max(0, count - _MOST_ALIAS_EVENTS) : count])[::-1] if count else []
    found = [_event(one) for one in newest]
    return list(takewhile(lambda event: event.source[:3] == found[0].source[:3], found))


def _event(event: Any) -> Event:
    source = (event.source_dag_id, event.source_run_id, event.source_task_id, event.source_map_index)
    asset = event.asset if IS_AIRFLOW_3 else event.dataset
    aliases = tuple(alias.name for alias in getattr(event, "source_aliases", ()))
    return Event(facts_of(asset), event.extra, aliases, source)


def emitted_through(context: Context, alias: Any) -> list[AssetFacts]:
    """Return the assets that this task has added to an alias."""
    events = _alias_events(context, alias)
    if not IS_AIRFLOW_3:
        return [AssetFacts(event["dest_dataset_uri"], event["dest_dataset_uri"], {}) for event in events]
    return [
        AssetFacts(key.name, key.uri, getattr(event, "dest_asset_extra", None) or {})
        for event in events
        for key in [event.dest_asset_key]
    ]


def stamp_events(context: Context, stamp: Mapping[str, Any]) -> None:
    """Add to the extra of each event that this task will emit. The task's own dict stays as it is."""
    for outlet in running_task(context).outlets:
        if isinstance(outlet, AssetAlias):
            for event in _alias_events(context, outlet):
                if IS_AIRFLOW_3:
                    event.extra = {**event.extra, **stamp}
                else:
                    event["extra"] = {**event["extra"], **stamp}
        elif isinstance(outlet, (Asset, AssetRef)):
            accessor = context["outlet_events"][outlet]
            accessor.extra = {**accessor.extra, **stamp}


def _alias_events(context: Context, alias: Any) -> list[Any]:
    accessor = context["outlet_events"][alias]
    return list(accessor.asset_alias_events if IS_AIRFLOW_3 else accessor.dataset_alias_events)


def is_lazy_xcom(value: object) -> bool:
    """Tell whether this stands for the values of all indices of a mapped task."""
    return (
        type(value).__module__.startswith("airflow.")
        and hasattr(value, "__len__")
        and (type(value).__name__.startswith("LazyXCom") or type(value).__name__.endswith("Result"))
    )


# Loading a folder, and failing a task.


def dag_bag(target: str, folder: str) -> Any:
    """Load a DAG file or folder as a worker would, with `folder` as its bundle."""
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        bag = import_module("airflow.dag_processing.dagbag").DagBag
    except ImportError:
        bag = import_module("airflow.models.dagbag").DagBag
    wanted = {"include_examples": False, "load_op_links": False, "bundle_path": Path(folder)}
    taken = inspect.signature(bag.__init__).parameters
    return bag(target, **{name: value for name, value in wanted.items() if name in taken})


def failure_without_retry(message: str) -> Exception:
    exceptions = import_module("airflow.sdk.exceptions" if IS_AIRFLOW_3 else "airflow.exceptions")
    kind = getattr(exceptions, "AirflowFailException", None)
    error: Exception = (kind or import_module("airflow.exceptions").AirflowFailException)(message)
    return error
