"""The one description of a task, which recording, `doctor` and `compile` all use."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import UNSET, Struct
from msgspec.structs import replace

from runfacts.adapter.code import snapshot_code
from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import (
    Argument,
    Context,
    Dataset,
    Disclosure,
    ExactNumber,
    Gap,
    StepSpec,
    Upstream,
    disclose,
    find_locator,
)
from runfacts_airflow import internals
from runfacts_airflow.arguments import ArgumentScan
from runfacts_airflow.datasets import DatasetBuilder, code_paths
from runfacts_airflow.fields import callable_of, fields_of, leaves
from runfacts_airflow.instrumenting import loaded_of
from runfacts_airflow.internals import AssetFacts, Task
from runfacts_airflow.loaded import TaskSnapshot
from runfacts_airflow.locating import locate
from runfacts_airflow.paths import path_values
from runfacts_airflow.reaching import with_task_code
from runfacts_airflow.source import look_ups
from runfacts_airflow.task_run import TaskRun, id_in_event, step_label
from runfacts_airflow.templates import is_template
from runfacts_airflow.xcoms import NOT_DIGESTED, xcom_input


class TaskDescription(Struct, frozen=True):
    step: StepSpec
    arguments: list[Argument]  # before the parameter policy, so they can hold secrets
    translator: DatasetBuilder  # for the outlets that appear while the task runs
    mapped: frozenset[str]  # parameters, with what is nested under them, that each index has its own value of
    more_at_run_time: bool  # an alias, a locator or an XCom may add datasets that are not listed
    outputs_at_run_time: bool  # and some of those would be outputs


def step_name(task: Task) -> str:
    return f"{task.dag_id}.{task.task_id}"


def is_recorded(task: Task, settings: Settings) -> bool:
    """Tell whether a task leaves a manifest. One that does not is passed over in the chain of parents."""
    kind = internals.operator_class(task)
    if settings.skips(step_name(task)) or not internals.reaches_a_worker(task):
        return False
    waits = issubclass(kind, internals.BaseSensorOperator) or task.inherits_from_empty_operator
    if waits or getattr(kind, "only_checks", False):
        return bool(task.inlets or task.outlets or find_locator(kind, settings))
    return True


def describe(
    task: Task,
    loaded: TaskSnapshot,
    moment: TaskRun | None = None,
    assets: Mapping[str, AssetFacts] | None = None,
) -> TaskDescription:
    """Describe a declared task, in one try or, without `moment`, in any.

    Without a run, `assets` resolves refs by name or URI, and a dated path stays unrendered.
    """
    project, settings = loaded.project, loaded.project.settings
    fields = fields_of(task, loaded)
    survey = ArgumentScan(task, loaded, fields, moment)
    disclosure = disclose(survey.arguments, settings, is_written=survey.written.__contains__)
    translator = _translator(task, loaded, moment, survey, disclosure, assets or {})
    located = locate(task, fields, settings, moment)

    inlets = [*_data_inlets(task, loaded.inlets), *_asset_arguments(fields), *located.inputs]
    xcoms = [xcom_input(task, *argument, settings, moment) for argument in survey.xcoms]
    gaps = {one for one in xcoms if isinstance(one, Gap)}
    gaps.update(Gap(NOT_DIGESTED, field) for field in survey.references.pulling if not settings.xcom)
    templates = snapshot_code(sorted(survey.references.files), settings, project.code_root)
    step = StepSpec(
        name=step_name(task),
        context=Context(
            orchestrator="airflow",
            job=task.dag_id,
            step=step_label(task.task_id, moment.map_index if moment else -1),
            partition=moment.partition_key if moment else None,
            attempt=moment.attempt if moment else None,
        ),
        run_id=moment.run_id if moment else "-",
        arguments=disclosure,
        code=(*loaded.code, *templates),
        code_paths=tuple(code_paths(loaded.outlets, project.dag_file)),
        code_root=project.code_root,
        inputs=(
            *_expecting(list(translator.inputs(inlets)), task, settings),
            *(one for one in xcoms if isinstance(one, Dataset)),
        ),
        outputs=(
            *translator.outputs([*loaded.outlets, *located.outputs]),
            *translator.outputs(located.own_outputs, own_index=True),
        ),
        upstream=tuple(_upstream(task, settings, moment)),
        unseen=tuple(sorted(survey.unseen)),
        gaps=tuple(sorted(gaps)),
    )
    step = with_task_code(step, task, loaded, survey)
    more_outputs = located.at_run_time or _has_alias(loaded.outlets)
    more = more_outputs or _has_alias(loaded.inlets) or settings.xcom or bool(settings.tables)
    more_outputs = more_outputs or (settings.xcom and look_ups(callable_of(task)).returns_value)
    return TaskDescription(step, survey.arguments, translator, frozenset(survey.mapped), more, more_outputs)


def _has_alias(lineage: list[Any]) -> bool:
    return any(isinstance(one, internals.AssetAlias) for one in lineage)


def recorded_parents(task: Task, settings: Settings) -> list[Task]:
    """Return the nearest recorded tasks upstream."""
    found, seen, pending = [], set(), list(task.upstream_task_ids)
    while pending:
        if (task_id := pending.pop()) not in seen:
            seen.add(task_id)
            parent = task.dag.task_dict[task_id]
            if _leaves_manifest(parent, settings):
                found.append(parent)
            else:
                pending.extend(parent.upstream_task_ids)
    return sorted(found, key=step_name)


def _leaves_manifest(task: Task, settings: Settings) -> bool:
    loaded = loaded_of(task)
    return is_recorded(task, loaded.project.settings if loaded else settings)


def _upstream(task: Task, settings: Settings, moment: TaskRun | None) -> Iterator[Upstream]:
    parents = recorded_parents(task, settings)
    for parent in parents:
        if moment and moment.manifest_of and internals.mapped_groups(parent) & internals.mapped_groups(task):
            # Within a mapped group, an index follows only its own.
            if manifest_id := moment.manifest_of(parent.task_id, moment.map_index):
                yield Upstream(manifest_id=manifest_id)
        else:
            yield Upstream(step=step_name(parent))
    if moment and not parents:
        yield from (Upstream(manifest_id=one) for one in map(id_in_event, moment.events) if one)


def _expecting(inputs: list[Dataset], task: Task, settings: Settings) -> Iterator[Dataset]:
    """An input that a task upstream declares as its outlet has a producer, even if none is found."""
    upstream = task.get_flat_relatives(upstream=True) if inputs else ()
    outlets = (
        outlet
        for one in upstream
        if one.outlets and _leaves_manifest(one, settings)
        for outlet in one.outlets
    )
    written = {
        facts.name
        for facts in (internals.facts_of(one) for one in outlets if isinstance(one, internals.Asset))
        if not is_template(str(facts.extra.get("runfacts/path", facts.uri)))
    }
    return (replace(one, expects_producer=True) if one.id in written else one for one in inputs)


def _data_inlets(task: Task, inlets: list[Any]) -> list[Any]:
    """In Airflow 2 an inlet can also be a task, its id, or "auto", which stand for that task's outlets."""
    if internals.IS_AIRFLOW_3:
        return inlets
    found = []
    for inlet in inlets:
        name = getattr(inlet, "task_id", inlet)
        if isinstance(name, str) and (name.lower() == "auto" or name in task.dag.task_dict):
            sources = task.upstream_list if name.lower() == "auto" else [task.dag.task_dict[name]]
            found += [outlet for one in sources if (kept := loaded_of(one)) for outlet in kept.outlets]
        else:
            found.append(inlet)
    return found


def _asset_arguments(fields: dict[str, Any]) -> list[Any]:
    """Airflow makes an inlet of an asset that is passed to a `@task`."""
    arguments = [fields.get("op_args"), fields.get("op_kwargs")]
    return [leaf for _, leaf in leaves((), arguments) if isinstance(leaf, internals.Asset)]


def _translator(
    task: Task,
    loaded: TaskSnapshot,
    moment: TaskRun | None,
    survey: ArgumentScan,
    disclosure: Disclosure,
    assets: Mapping[str, AssetFacts],
) -> DatasetBuilder:
    mapped = internals.is_mapped(task)
    if moment is None:
        return DatasetBuilder(None, None, [{}] if mapped else [], assets)
    recorded = {
        one.name: one.value
        for one in disclosure.parameters
        if one.value is not UNSET and not isinstance(one.value, ExactNumber)
    }
    if moment.running is None:  # `doctor` tries paths out with no index in hand
        recorded |= dict.fromkeys(survey.mapped - {name for name, _, _ in survey.xcoms}, "0")
    params = {name: recorded[name] for name in (*loaded.params, *moment.conf) if name in recorded}
    own = {keyword: recorded[name] for keyword, name in survey.op_kwargs.items() if name in recorded}
    shared = {
        keyword: value for keyword, value in own.items() if survey.op_kwargs[keyword] not in survey.mapped
    }
    values = path_values(task.dag_id, task.task_id, moment, params, own)
    # Indices that differ only in one crossed argument have all the others in common.
    partly = [{key: value for key, value in own.items() if key != left_out} for left_out in _crossed(task)]
    common = [
        path_values(task.dag_id, task.task_id, moment, params, arguments, with_index=False)
        for arguments in (shared, *partly)
    ]
    return DatasetBuilder(moment, values, common if mapped else [], assets)


def _crossed(task: Task) -> list[str]:
    """Name the arguments of `expand` that may take several values: it runs every combination of them."""
    source = internals.expansion(task)[0] if isinstance(task, internals.MappedOperator) else None
    choices = source.items() if isinstance(source, Mapping) else ()
    return [key for key, one in choices if not isinstance(one, list | tuple | dict) or len(one) > 1]
