"""Dagster's private API. It is imported here and nowhere else, and checked when this module loads.

Other modules read plain attributes of the objects that these functions hand out. `_EXPECTED` lists them.
"""

import copy
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from typing import Any, Protocol

import dagster as dg

from runfacts.adapter.settings import SettingsError


def _unsupported(what: object) -> SettingsError:
    return SettingsError(f"runfacts does not work with Dagster {dg.__version__}, which lacks {what}")


try:
    from dagster._config import ConfigType, ConfigTypeKind
    from dagster._config.field_utils import IntEnvVar
    from dagster._config.pythonic_config import ConfigurableResourceFactory, PartialResource
    from dagster._core.code_pointer import load_python_file, load_python_module
    from dagster._core.definitions.assets.job.asset_layer import AssetLayer
    from dagster._core.definitions.definition_config_schema import ConfiguredDefinitionConfigSchema
    from dagster._core.definitions.dependency import DependencyStructure, Node, NodeHandle
    from dagster._core.definitions.output import OutputDefinition
    from dagster._core.definitions.partitions.context import partition_loading_context
    from dagster._core.definitions.reconstruct import repository_def_from_target_def
    from dagster._core.definitions.utils import NoValueSentinel
    from dagster._core.errors import raise_execution_interrupts
    from dagster._core.execution.build_resources import wrap_resource_for_execution
    from dagster._core.execution.context.metadata_logging import OutputMetadataAccumulator
    from dagster._core.execution.context.system import StepExecutionContext
    from dagster._core.execution.plan import execute_plan, execute_step, inputs
    from dagster._core.execution.plan.outputs import StepOutputHandle
    from dagster._core.storage.db_io_manager import DbIOManager
    from dagster._core.workspace.autodiscovery import loadable_targets_from_loaded_module
    from dagster._record import replace as replace_record
    from dagster._utils import alter_sys_path
    from dagster.components.definitions import LazyDefinitions
except ImportError as error:
    raise _unsupported(error.name) from None

__all__ = [
    "ConfigType",
    "ConfigTypeKind",
    "DbIOManager",
    "LazyDefinitions",
    "NoValueSentinel",
    "NodeHandle",
    "OutputDefinition",
    "StepExecutionContext",
    "alter_sys_path",
    "load_python_file",
    "load_python_module",
    "partition_loading_context",
    "raise_execution_interrupts",
    "replace_record",
    "repository_def_from_target_def",
    "wrap_resource_for_execution",
]

_EXPECTED: dict[object, str] = {
    execute_plan: "core_dagster_event_sequence_for_step",
    execute_step: "execute_core_compute _store_output _step_output_error_checked_user_event_sequence "
    "_log_materialization_or_observation_events_for_asset",
    inputs: "_load_input_with_input_manager",
    StepExecutionContext: "step node_handle job_def op_def resources required_resource_keys dagster_run "
    "resolved_run_config execution_plan previous_attempt_count get_output_context get_io_manager "
    "get_asset_metadata has_partitions partition_key_range has_data_version set_data_version "
    "maybe_fetch_and_get_input_asset_version_info",
    AssetLayer: "get get_assets_def_for_node get_asset_key_for_node_input get_asset_key_for_node_output "
    "get_asset_check_key_for_node_output get_selected_entity_keys_for_node",
    DependencyStructure: "has_deps get_deps_list",
    Node: "get_input",
    OutputMetadataAccumulator: "with_additional_asset_metadata",
    DbIOManager: "_get_table_slice",
    dg.UPathIOManager: "_get_path _get_paths_for_partitions",
    dg.JobDefinition: "run_config_schema asset_layer get_node graph",
    dg.GraphDefinition: "iterate_node_handles resolve_output_to_origin has_config_mapping",
}
for _owner, _names in _EXPECTED.items():
    for _name in _names.split():
        if not hasattr(_owner, _name):
            raise _unsupported(_name)
# These exist only on instances, so the constructor that sets each is searched.
for _owner, _name in (
    (dg.JobDefinition, "_resource_defs"),
    (StepExecutionContext, "_metadata_accumulator"),
    (dg.OpExecutionContext, "_step_execution_context"),
    (dg.UPathIOManager, "_base_path"),
    (DbIOManager, "_db_client"),
):
    if _name not in inspect.unwrap(_owner.__init__).__code__.co_names:
        raise _unsupported(_name)

_CONTAINERS = r"(?i:k8s|docker|serverless)|Ecs|(?<![a-z])ecs"
_WATCHER = "_runfacts_watcher"
_PROJECT = "_runfacts_project"


class Watcher(Protocol):
    """What follows one try of one step."""

    def around_step(self, events: Iterator[Any]) -> Iterator[Any]: ...
    def around_load(
        self, manager: object, context: dg.InputContext, load: Iterator[Any]
    ) -> Iterator[Any]: ...
    def around_body(self, results: Iterator[Any]) -> Iterator[Any]: ...
    def around_outputs(self, outputs: Iterator[Any]) -> Iterator[Any]: ...
    def around_store(self, output_name: str, store: Iterator[Any]) -> Iterator[Any]: ...

    def stored(self, context: dg.OutputContext, output: Any) -> None: ...
    def loading_by_hand(self, key: dg.AssetKey, partition: str | None) -> None: ...


@functools.cache
def install(watcher_for: Callable[[StepExecutionContext], Watcher | None]) -> None:
    """Hook Dagster's step loop, once in a process. A step that gets no watcher runs as it always did.

    No op and no IO manager is replaced, so their config, identity and teardown cannot change.
    """

    def step(original: Any, step_context: StepExecutionContext) -> Any:
        watcher = watcher_for(step_context)
        setattr(step_context, _WATCHER, watcher)
        return watcher.around_step(original(step_context)) if watcher else original(step_context)

    def load(original: Any, manager: object, context: dg.InputContext) -> Any:
        watcher, loading = _watcher(context.step_context), original(manager, context)
        return watcher.around_load(manager, context, loading) if watcher else loading

    def body(original: Any, step_context: StepExecutionContext, *rest: object) -> Any:
        watcher, results = _watcher(step_context), original(step_context, *rest)
        return watcher.around_body(results) if watcher else results

    def outputs(original: Any, step_context: StepExecutionContext, *rest: object) -> Any:
        watcher, checked = _watcher(step_context), original(step_context, *rest)
        return watcher.around_outputs(checked) if watcher else checked

    def store(original: Any, step_context: StepExecutionContext, handle: Any, *rest: object) -> Any:
        watcher, storing = _watcher(step_context), original(step_context, handle, *rest)
        return watcher.around_store(handle.output_name, storing) if watcher else storing

    def announce(original: Any, **given: Any) -> Any:
        if watcher := _watcher(given["step_context"]):
            watcher.stored(given["output_context"], given["output"])
        return original(**given)

    def load_by_hand(original: Any, context: Any, asset_key: dg.AssetKey, **options: Any) -> Any:
        if watcher := _watcher(context._step_execution_context):
            watcher.loading_by_hand(asset_key, options.get("partition_key"))
        return original(context, asset_key, **options)

    _surround(execute_plan, "core_dagster_event_sequence_for_step", step)
    _surround(inputs, "_load_input_with_input_manager", load)
    _surround(execute_step, "execute_core_compute", body)
    _surround(execute_step, "_step_output_error_checked_user_event_sequence", outputs)
    _surround(execute_step, "_store_output", store)
    _surround(execute_step, "_log_materialization_or_observation_events_for_asset", announce)
    if hasattr(dg.OpExecutionContext, "load_asset_value"):
        _surround(dg.OpExecutionContext, "load_asset_value", load_by_hand)


def _surround(owner: object, name: str, hook: Callable[..., Any]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        return hook(original, *arguments, **keywords)

    setattr(owner, name, hooked)


def _watcher(step_context: StepExecutionContext) -> Watcher | None:
    return getattr(step_context, _WATCHER, None)


def mark(definition: dg.ResourceDefinition, project: object) -> None:
    setattr(definition, _PROJECT, project)


def mark_of(definition: object) -> object:
    """Return what a resource was marked with, before or after `configured` was called on it."""
    while (found := getattr(definition, _PROJECT, None)) is None:
        schema = getattr(definition, "config_schema", None)
        if not isinstance(schema, ConfiguredDefinitionConfigSchema):
            return None
        definition = schema.parent_def
    return found


def marked_manager(manager: object, project: object) -> object:
    definition = wrap_resource_for_execution(manager)
    # A resource that another one nests is found by its identity, so it must stay the same object.
    if isinstance(manager, ConfigurableResourceFactory | PartialResource):
        mark(definition, project)
        return manager
    definition = copy.copy(definition)
    mark(definition, project)
    return definition


def give_resource(job: dg.JobDefinition, key: str, definition: dg.ResourceDefinition) -> None:
    """Add a resource in place: a copy of the job would clash with the one that its schedules hold."""
    job._resource_defs = {**job.resource_defs, key: definition}


def own_container(context: StepExecutionContext) -> str | None:
    """Name the container that this step has to itself, or to its run, if it has one."""
    instance = context.instance
    launcher = None if instance.is_ephemeral else instance.get_ref().run_launcher_data
    # A launcher that is only configured is not made: that would load its cluster's credentials.
    kind = launcher.class_name if launcher else type(instance._run_launcher).__name__
    if re.search(_CONTAINERS, kind) or "DAGSTER_CLOUD_DEPLOYMENT_NAME" in os.environ:
        return "this run's container"
    return "this step's container" if re.search(_CONTAINERS, context.job_def.executor_def.name) else None


def after_reload(defs: dg.Definitions, wrap: Callable[[dg.Definitions], dg.Definitions]) -> None:
    """Wrap again what the code server rebuilds from the component tree when its state is refreshed."""
    tree = getattr(defs, "component_tree", None)
    kind: Any = type(tree)
    if hasattr(tree, "reload_with_state"):
        _rewrapping(kind)[id(tree)] = wrap


@functools.cache
def _rewrapping(kind: type) -> dict[int, Callable[[dg.Definitions], dg.Definitions]]:
    wrappers: dict[int, Callable[[dg.Definitions], dg.Definitions]] = {}

    def reload(original: Any, tree: object, *given: Any, **named: Any) -> Any:
        defs = original(tree, *given, **named)
        return wrappers[id(tree)](defs) if id(tree) in wrappers else defs

    _surround(kind, "reload_with_state", reload)
    return wrappers


def only_target_in(module: Any) -> object:
    return loadable_targets_from_loaded_module(module)[0].target_definition


def function_of(schedule: dg.ScheduleDefinition) -> Any:
    return getattr(schedule._execution_fn, "decorated_fn", schedule._execution_fn)


def body_of(op: dg.OpDefinition) -> Any:
    return getattr(op.compute_fn, "decorated_fn", op.compute_fn)


def version_of(op: dg.OpDefinition) -> str | None:
    return op._version  # the public property warns that it is deprecated, in the user's log


def environment_name(value: object) -> str | None:
    return value.env_var_name if isinstance(value, dg.EnvVar | IntEnvVar) else None


def configured_with(schema: object) -> tuple[Any, object] | None:
    """For the result of `configured`: the definition that it configures, and its argument, never called."""
    if not isinstance(schema, ConfiguredDefinitionConfigSchema):
        return None
    function = schema._config_fn
    if getattr(function, "__module__", None) == ConfiguredDefinitionConfigSchema.__module__:
        return schema.parent_def, inspect.getclosurevars(function).nonlocals["config_or_config_fn"]
    return schema.parent_def, function


def maps_config(job: dg.JobDefinition) -> bool:
    """Tell a user's ConfigMapping from the one with which Dagster applies a job's default config."""
    mapping = job.config_mapping
    return mapping is not None and getattr(mapping.config_fn, "__module__", "") != dg.JobDefinition.__module__


def paths_in(manager: Any, context: dg.InputContext | dg.OutputContext) -> Mapping[Any, Any]:
    """Return a UPathIOManager's path for each partition, or for None."""
    if context.has_asset_key and context.has_asset_partitions:
        return dict(manager._get_paths_for_partitions(context))
    return {None: manager._get_path(context)}


def base_path_of(manager: Any) -> Any:
    return manager._base_path


def url_in(manager: Any, path: Any) -> str | None:
    """The managers for S3, GCS and ADLS work with bare keys, which look like local paths."""
    return str(manager._uri_for_path(path)) if hasattr(manager, "_uri_for_path") else None


def has_own_storage(manager: Any) -> bool:
    """Tell whether a manager's paths may be keys in a service, since it looks for them in its own way."""
    kinds = takewhile(lambda kind: kind is not dg.UPathIOManager, type(manager).__mro__)
    return any(
        kind.__module__.startswith("dagster_cloud") or {"path_exists", "make_directory"} & vars(kind).keys()
        for kind in kinds
    )


def s3_client_of(manager: Any) -> object:
    return (
        manager.s3
        if any(kind.__name__ == "PickledObjectS3IOManager" for kind in type(manager).__mro__)
        else None
    )


def delegate_of(manager: Any) -> object:
    """Return the manager that does the work for one of Dagster's Pythonic object-store managers."""
    if any(kind.__module__.startswith("dagster_") for kind in type(manager).__mro__):
        if hasattr(type(manager), "inner_io_manager"):
            return manager.inner_io_manager()
        if hasattr(type(manager), "_internal_io_manager"):
            return manager._internal_io_manager
    return manager


def table_slice_in(manager: DbIOManager, context: dg.InputContext | dg.OutputContext) -> Any:
    written: Any = context.upstream_output if isinstance(context, dg.InputContext) else context
    return manager._get_table_slice(context, written)


def duckdb_database_of(manager: DbIOManager) -> str | None:
    is_duckdb = any(kind.__name__ == "DuckDbClient" for kind in type(manager._db_client).__mro__)
    return manager._database if is_duckdb else None


def keeps_delta_tables(manager: DbIOManager) -> bool:
    return any(kind.__name__ == "DeltaLakeDbClient" for kind in type(manager._db_client).__mro__)


def output_handle(step_key: str, output_name: str) -> StepOutputHandle:
    return StepOutputHandle(step_key, output_name)


def add_metadata(
    step_context: StepExecutionContext, key: dg.AssetKey, partition: str | None, metadata: Mapping[str, Any]
) -> None:
    """Like `add_asset_metadata`, which lists every partition of the run on each call."""
    step_context._metadata_accumulator = step_context._metadata_accumulator.with_additional_asset_metadata(
        asset_key=key, partition_key=partition, metadata=metadata
    )


def parse_step_key(step_key: str) -> tuple[NodeHandle, str | None]:
    """Split `graph.op[index]`."""
    path, _, index = step_key.partition("[")
    return NodeHandle.from_string(path), index.removesuffix("]") or None
