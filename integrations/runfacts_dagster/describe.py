"""A job's steps as core `Step`s, from the definitions alone. Recording, `doctor` and `compile` start here.

An asset is one step, named by its key. Any other op is one step, named `job.op`; inside a graph asset it is
named `graph.op`, whichever job runs it. What only a run can know is left out: the partition, and where an IO
manager puts its data.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any, NamedTuple

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.steps import (
    Argument,
    Context,
    Dataset,
    Disclosure,
    Gap,
    Place,
    StepSpec,
    Upstream,
    disclose,
    joined,
)
from runfacts_dagster.config import JobConfig, default_argument
from runfacts_dagster.dbt import DbtProject, dbt_project_of, unique_id_of
from runfacts_dagster.declared import dataset_id, declared_code, declared_dataset
from runfacts_dagster.internals import NodeHandle, OutputDefinition, version_of
from runfacts_dagster.project import CodeLocation
from runfacts_dagster.reaching import OpCode


class OpDescription(NamedTuple):
    """One manifest that an op leaves each time it runs, or for each partition."""

    step: StepSpec
    handle: NodeHandle
    asset: dg.AssetKey | None
    arguments: tuple[Argument, ...]  # before the parameter policy, with those of its resources
    assets: Mapping[str, dg.AssetKey]  # the inputs that are assets, by dataset id
    loaded: Mapping[str, str]  # the inputs that a manager loads: its resource key, by dataset id
    stored: Mapping[str, str]  # likewise for the outputs that a manager may store
    outputs: Mapping[str, str]  # dataset ids, by the op's output name
    dbt: DbtProject | None = None  # the project whose node it builds
    source: Place | None = None  # the table of the dbt source that has its key


class _Inputs(NamedTuple):
    datasets: dict[str, Dataset]
    upstream: dict[str, Upstream]
    assets: dict[str, dg.AssetKey]
    loaded: dict[str, str]


def describe_job(
    job: dg.JobDefinition, project: CodeLocation, run_config: Mapping[str, Any] | None = None
) -> list[OpDescription]:
    """Describe every step of a job, in order of name. Nothing runs, and no resource starts."""
    found = (one for handle in op_handles(job) for one in describe_op(job, handle, project, run_config))
    return sorted(found, key=lambda described: described.step.name)


def op_handles(job: dg.JobDefinition) -> list[NodeHandle]:
    handles = job.graph.iterate_node_handles()
    return [one for one in handles if isinstance(job.get_node(one).definition, dg.OpDefinition)]


def describe_op(
    job: dg.JobDefinition,
    handle: NodeHandle,
    project: CodeLocation,
    run_config: Mapping[str, Any] | None = None,
    *,
    is_running: bool = False,
) -> list[OpDescription]:
    """Describe one op. Checks, observations and what the setting `skip` names leave no manifest."""
    owner = job.asset_layer.get_assets_def_for_node(handle)
    if owner is not None and not (owner.keys and owner.is_materializable):
        return []
    found = _OpDescriber(job, handle, project, run_config, is_running).describe()
    return [one for one in found if not project.settings.skips(one.step.name)]


def op_name(job: dg.JobDefinition, handle: NodeHandle) -> str:
    in_asset = job.asset_layer.get_assets_def_for_node(handle) is not None
    return str(handle) if in_asset else f"{job.name}.{handle}"


class _OpDescriber:
    def __init__(
        self,
        job: dg.JobDefinition,
        handle: NodeHandle,
        project: CodeLocation,
        run_config: Mapping[str, Any] | None,
        is_running: bool,
    ) -> None:
        self._is_running = is_running
        self._job, self._handle, self._project = job, handle, project
        self._layer = job.asset_layer
        self._op: dg.OpDefinition = job.get_op(handle).definition
        self._config = JobConfig(job, run_config)
        self._written = partial(project.written, self._op)
        self._arguments, self._unseen = self._config.of_op(handle, self._written)
        resources = _with_dependencies(self._op.required_resource_keys, job)
        self._unseen += resources
        self._arguments += (argument for key in resources for argument in self._config.of_resource(key))
        owner = self._layer.get_assets_def_for_node(handle)
        specs = (spec.metadata for spec in owner.specs) if owner else ()
        self._dbt: DbtProject | None = dbt_project_of(specs, self._arguments, project.settings)
        self._wired = self._wired_inputs()
        self._disclosure = self._disclose()
        managers = {*self._wired.loaded.values(), *(output.io_manager_key for output in self._op.output_defs)}
        used = (job.resource_defs[key] for key in sorted({*resources, *managers} & job.resource_defs.keys()))
        self._code = OpCode(self._op, project, used, [spec.metadata for spec in owner.specs] if owner else [])

    def describe(self) -> Iterator[OpDescription]:
        selected = self._layer.get_selected_entity_keys_for_node(self._handle)
        is_whole_asset = bool(selected) and self._handle.parent is None
        others = []
        for output in self._op.output_defs:
            key = self._layer.get_asset_key_for_node_output(self._handle, output.name)
            if key is not None and key in selected:
                yield self._asset(key, output, self._own_inputs(key) if is_whole_asset else self._wired)
            elif not is_whole_asset and not self._layer.get_asset_check_key_for_node_output(
                self._handle, output.name
            ):
                others.append(output)
        if others or not self._op.output_defs:
            yield self._plain_op(others)

    def _asset(self, key: dg.AssetKey, output: OutputDefinition, inputs: _Inputs) -> OpDescription:
        node, dataset = self._layer.get(key), self._dataset(key)
        code, gaps = declared_code(node.metadata), []
        if self._dbt is not None:
            sql = self._dbt.code_of(node.metadata)
            code += sql or ()
            gaps += [Gap("code-not-located", dataset.id)] if sql is None else []
        step = replace(
            self._step(dataset.id, inputs),
            version=node.code_version,
            code_paths=code,
            outputs=(dataset,),
            gaps=tuple(gaps),
        )
        described = self._described(step, key, inputs, {output.name: dataset.id})
        if self._dbt is not None or dataset.place.path is not None:
            return described._replace(dbt=self._dbt)
        sources = (dbt.table_of(dbt.sources[key]) for dbt in self._dbt_projects if key in dbt.sources)
        return described._replace(source=next((table.place for table in sources if table), None))

    def _plain_op(self, outputs: list[OutputDefinition]) -> OpDescription:
        name = op_name(self._job, self._handle)
        ids = {one.name: f"{name}.{one.name}" for one in outputs if not one.dagster_type.is_nothing}
        step = replace(
            self._step(name, self._wired),
            version=version_of(self._op),
            outputs=tuple(Dataset(id=one) for one in ids.values()),
        )
        return self._described(step, None, self._wired, ids)

    def _described(
        self, step: StepSpec, key: dg.AssetKey | None, inputs: _Inputs, ids: dict[str, str]
    ) -> OpDescription:
        outputs = (self._op.output_def_named(name) for name in ids)
        stored = {ids[one.name]: one.io_manager_key for one in outputs if not one.dagster_type.is_nothing}
        return OpDescription(
            step, self._handle, key, tuple(self._arguments), inputs.assets, inputs.loaded, stored, ids
        )

    def _step(self, name: str, inputs: _Inputs) -> StepSpec:
        step = StepSpec(
            name=name,
            context=Context(orchestrator="dagster", job=self._job.name, step=str(self._handle)),
            arguments=self._disclosure,
            code_root=self._project.code_root,
            inputs=tuple(inputs.datasets[one] for one in sorted(inputs.datasets)),
            upstream=tuple(inputs.upstream[one] for one in sorted(inputs.upstream)),
            # The body of a multi-asset holds the other assets' inputs too, and may have used them.
            unseen=tuple(sorted({*self._unseen, *(self._wired.loaded.keys() - inputs.loaded.keys())})),
        )
        return self._code.add_to(step, self._arguments)

    def _disclose(self) -> Disclosure:
        """An IO manager's secrets are named too. What else it is set to changes only where data lies."""
        settings = self._project.settings
        managers = {*self._wired.loaded.values(), *(one.io_manager_key for one in self._op.output_defs)}
        theirs = (
            one for key in _with_dependencies(managers, self._job) for one in self._config.of_resource(key)
        )
        secrets = Disclosure(secret_refs=disclose(theirs, settings).secret_refs)
        own = disclose(self._arguments, settings, is_written=lambda text: text in self._written([text]))
        return joined(secrets, own)

    def _dataset(self, key: dg.AssetKey) -> Dataset:
        metadata = self._layer.get(key).metadata
        dataset = declared_dataset(key, metadata, self._project.settings)
        if self._dbt is None and unique_id_of(metadata) is None:
            return dataset
        # It may be a model that a step in Python depends on.
        dbt = self._dbt or dbt_project_of([metadata], self._all_resources, self._project.settings)
        return dbt.with_table(dataset, key, metadata, is_running=self._is_running) if dbt else dataset

    @cached_property
    def _all_resources(self) -> list[Argument]:
        return [argument for key in self._job.resource_defs for argument in self._config.of_resource(key)]

    @cached_property
    def _dbt_projects(self) -> list[DbtProject]:
        return [
            DbtProject(metadata, self._all_resources, self._project.settings)
            for metadata in self._project.dbt_nodes
        ]

    def _own_inputs(self, key: dg.AssetKey) -> _Inputs:
        """A multi-asset is handed every input, but each of its assets descends from its own deps only."""
        inputs = _Inputs({}, {}, {}, {})
        for parent in self._layer.get(key).parent_keys:
            self._add_asset(inputs, parent, self._wired.loaded.get(dataset_id(parent)))
        return inputs

    def _wired_inputs(self) -> _Inputs:
        inputs = _Inputs({}, {}, {}, {})
        for one in self._op.input_defs:
            is_loaded = not one.dagster_type.is_nothing
            key = self._layer.get_asset_key_for_node_input(self._handle, one.name) or one.hardcoded_asset_key
            if key is not None and self._layer.has(key):
                manager = one.input_manager_key or self._layer.get(key).io_manager_key
                self._add_asset(inputs, key, manager if is_loaded else None)
                continue
            sources = list(_sources(self._job, self._handle, one.name))
            for handle, output in sources:
                if not self._layer.get_asset_check_key_for_node_output(handle, output.name):
                    manager = one.input_manager_key or output.io_manager_key
                    self._add_op_output(inputs, handle, output.name, manager if is_loaded else None)
            if not sources and one.input_manager_key:
                name = f"{op_name(self._job, self._handle)}.{one.name}"
                inputs.datasets[name], inputs.loaded[name] = Dataset(id=name), one.input_manager_key
            elif not sources and one.has_default_value:
                name = f"inputs.{one.name}"
                if not any(f"{given.name}.".startswith(f"{name}.") for given in self._arguments):
                    self._arguments += default_argument(name, one.default_value, self._written)
        return inputs

    def _add_asset(self, inputs: _Inputs, key: dg.AssetKey, manager: str | None) -> None:
        name = dataset_id(key)
        is_made = key in self._project.materializable or self._layer.get(key).is_materializable
        inputs.datasets[name] = replace(self._dataset(key), incremental=False, expects_producer=is_made)
        inputs.upstream[name], inputs.assets[name] = Upstream(dataset=name), key
        if manager is not None:
            inputs.loaded[name] = manager

    def _add_op_output(self, inputs: _Inputs, handle: NodeHandle, output: str, manager: str | None) -> None:
        source = op_name(self._job, handle)
        inputs.upstream[source] = Upstream(step=source)
        if manager is None:
            self._unseen.append(source)  # whatever it hands over goes by a way that Dagster does not know
        else:
            name = f"{source}.{output}"
            inputs.datasets[name], inputs.loaded[name] = Dataset(id=name, expects_producer=True), manager


def _sources(
    job: dg.JobDefinition, handle: NodeHandle, name: str
) -> Iterator[tuple[NodeHandle, OutputDefinition]]:
    """Yield the op outputs that feed an input, through any number of nested graphs."""
    graph: Any = job.get_node(handle.parent).definition if handle.parent else job.graph
    node = graph.node_named(handle.name)
    if graph.dependency_structure.has_deps(node.get_input(name)):
        for source in graph.dependency_structure.get_deps_list(node.get_input(name)):
            output, origin = source.node.definition.resolve_output_to_origin(
                source.output_name, NodeHandle(source.node_name, handle.parent)
            )
            yield origin, output
    if handle.parent is not None:
        for mapping in graph.input_mappings:
            if (mapping.maps_to.node_name, mapping.maps_to.input_name) == (handle.name, name):
                yield from _sources(job, handle.parent, mapping.graph_input_name)


def _with_dependencies(keys: Iterable[str], job: dg.JobDefinition) -> list[str]:
    found = sorted(keys)
    for key in found:
        if key in job.resource_defs:
            found += sorted(job.resource_defs[key].get_required_resource_keys(job.resource_defs) - set(found))
    return sorted(found)
