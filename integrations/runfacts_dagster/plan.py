"""Turn a code location into the drafts of its plans. This runs in the isolated process of `compile`."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timezone
from typing import Any, NamedTuple

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.code import names_used_by
from runfacts.adapter.planning import CompileError, Drafter, Load, common_part, plan
from runfacts.adapter.steps import Dataset, Gap
from runfacts_dagster import internals
from runfacts_dagster.declared import dataset_id, plain
from runfacts_dagster.describe import OpDescription, describe_job
from runfacts_dagster.loading import LoadedTarget, LoadError, load_target

_RunConfig = Mapping[str, Any] | None

_IMPLICIT_JOB = "__ASSET_JOB"
# Two ticks that differ in every field. What a schedule sets differently for them, only a run can know.
_TICKS = (
    datetime(2036, 3, 2, 1, 0, tzinfo=timezone.utc),
    datetime(2037, 10, 22, 14, 35, tzinfo=timezone.utc),
)
_READS_THE_CLOCK = {"now", "utcnow", "today", "time", "uuid4", "random"}
_JSON_TYPES = (
    (r".*\[\]|array|list", {"type": "array"}),
    (r"bool", {"type": "boolean"}),
    (r"(u|big|small|tiny|huge)?int(eger)?(\b|\d)|long", {"type": "integer"}),
    (r"float|double|real|numeric|decimal|number", {"type": "number"}),
    (r"timestamp|datetime", {"type": "string", "format": "date-time"}),
    (r"date", {"type": "string", "format": "date"}),
    (r"str|text|(var)?char|utf8|uuid", {"type": "string"}),
    (r"struct|map|dict|record", {"type": "object"}),
)


class _Work(NamedTuple):
    steps: list[plan.Step]
    streams: list[plan.Stream]
    gaps: list[Gap]


def compile_drafts(load: Load) -> object:
    target = load.target
    name = target.module if target.path.is_dir() or target.path.parent != target.code_root else target.path
    text = f"{name}:{target.attribute}" if target.attribute else str(name)
    try:
        # A step that is not recorded is still meant to run.
        loaded = load_target(text, {"environment": load.environment, "skip": []})
    except LoadError as error:
        raise CompileError(load.explain(error.__context__ or error)) from None
    drafter = Drafter(load)
    return drafter.finish(list(_Compiler(loaded, load, drafter).drafts()))


class _Compiler:
    def __init__(self, loaded: LoadedTarget, load: Load, drafter: Drafter) -> None:
        self._repository, self._project = loaded.repository, loaded.project
        self._load, self._drafter = load, drafter

    def drafts(self) -> Iterator[plan.Draft]:
        jobs = {job.name: job for job in self._repository.get_all_jobs()}
        by_hand = {name: self._work(job, self._configs_by_hand(job)) for name, job in jobs.items()}
        # With no job, an asset is materialized by itself, so no job's config applies to it.
        whole = (by_hand[name] for name in sorted(jobs, key=lambda name: (name == _IMPLICIT_JOB, name)))
        yield _draft(None, None, *whole)
        yield from (_draft(name, None, work) for name, work in by_hand.items() if name != _IMPLICIT_JOB)
        for schedule in self._repository.schedule_defs:
            work = self._scheduled(schedule, jobs[schedule.job_name], by_hand[schedule.job_name])
            crons = schedule.cron_schedule
            timing = plan.Schedule(
                name=schedule.name,
                cron=(crons,) if isinstance(crons, str) else tuple(crons),
                timezone=schedule.execution_timezone or "UTC",
                attributes={"defaultStatus": schedule.default_status.value.lower()},
            )
            yield _draft(schedule.job_name, timing, work)

    def _configs_by_hand(self, job: dg.JobDefinition) -> list[_RunConfig]:
        config = job.partitioned_config
        if config is None or job.name == _IMPLICIT_JOB:
            return [None]
        partitions = config.partitions_def

        def configs() -> list[_RunConfig]:
            with internals.partition_loading_context(_TICKS[-1]):
                keys = (partitions.get_first_partition_key(), partitions.get_last_partition_key())
                return [config.get_run_config_for_partition_key(key) for key in keys if key is not None]

        return _or_nothing(configs) or [None]

    def _scheduled(self, schedule: dg.ScheduleDefinition, job: dg.JobDefinition, by_hand: _Work) -> _Work:
        def configs() -> list[_RunConfig]:
            found: list[_RunConfig] = []
            for tick in _TICKS:
                with dg.build_schedule_context(
                    scheduled_execution_time=tick, repository_def=self._repository
                ) as at:
                    found += (request.run_config for request in schedule.evaluate_tick(at).run_requests or ())
            return found

        # Its resources would have to be started, and no plan may do that.
        found = [] if schedule.required_resource_keys else _or_nothing(configs)
        if not found:
            return by_hand._replace(gaps=[*by_hand.gaps, Gap("schedule-config-unknown", schedule.name)])
        work = self._work(job, found)
        if names_used_by(internals.function_of(schedule), self._load.watch.in_project) & _READS_THE_CLOCK:
            # Then any value that it sets may be another one tomorrow.
            steps = [common_part(pair) for pair in zip(work.steps, by_hand.steps, strict=True)]
            return work._replace(steps=steps)
        return work

    def _work(self, job: dg.JobDefinition, configs: list[_RunConfig]) -> _Work:
        distinct = [config for index, config in enumerate(configs) if config not in configs[:index]]
        variants = [describe_job(job, self._project, config) for config in distinct]
        optional = {
            dataset
            for one in variants[0]
            for name, dataset in one.outputs.items()
            if one.asset is None and _is_optional(job.get_op(one.handle).definition.output_def_named(name))
        }
        work = _Work([], [], [])
        for same in zip(*variants, strict=True):
            work.steps.append(common_part([self._step(job, one, optional) for one in same]))
            work.gaps.extend(
                self._drafter.literal_secrets(same[0].step, same[0].arguments, self._project.settings)
            )
            if same[0].asset is not None:
                work.streams.extend(_streams(work.steps[-1].id, job.asset_layer.get(same[0].asset).metadata))
        return work

    def _step(self, job: dg.JobDefinition, described: OpDescription, optional: set[str]) -> plan.Step:
        op = job.get_op(described.handle).definition
        body, step = internals.body_of(op), described.step
        node = job.asset_layer.get(described.asset) if described.asset else None
        mappings = {dataset_id(key): one for key, one in node.partition_mappings.items()} if node else {}
        # A partition mapping can come to no partition at all, as at the start of a time window.
        inputs = [_perhaps(one) if one.id in optional or one.id in mappings else one for one in step.inputs]
        if "load_asset_value" in names_used_by(body, self._load.watch.in_project):
            inputs.append(_perhaps(Dataset(id=plan.RUN_TIME)))
        outputs = tuple(_perhaps(one) if one.id in optional else one for one in step.outputs)
        keys = {*op.required_resource_keys, *described.loaded.values(), *described.stored.values()}
        drafted = self._drafter.step(
            replace(step, inputs=tuple(inputs), outputs=outputs),
            self._project.settings,
            upstream=(one.dataset or one.step or "" for one in step.upstream),
            attributes={
                "op": str(described.handle),
                "group": node.group_name if node else None,
                "partitions": _partitions(node.partitions_def if node else job.partitions_def),
                "partitionMappings": {
                    name: type(one).__name__ for name, one in mappings.items() if name in described.assets
                },
                "resources": sorted(keys),
            },
            functions=[body],
        )
        if node is None and len(drafted.outputs) > len(outputs):  # it may return None in their place
            perhaps = (replace(one, unresolved=plan.DECLARED_AT_RUN_TIME) for one in drafted.outputs)
            return replace(drafted, outputs=tuple(perhaps))
        return drafted


def _draft(job: str | None, schedule: plan.Schedule | None, *works: _Work) -> plan.Draft:
    """Of two steps with one id, the later stands."""
    return plan.Draft(
        job=job,
        schedule=schedule,
        steps=tuple({step.id: step for work in works for step in work.steps}.values()),
        streams=tuple({stream.name: stream for work in works for stream in work.streams}.values()),
        gaps=tuple(gap for work in works for gap in work.gaps),
    )


def _or_nothing(configs: Callable[[], list[_RunConfig]]) -> list[_RunConfig]:
    """Call the project's own function, which may well need a running instance."""
    try:
        return configs()
    except Exception:
        return []


def _is_optional(output: internals.OutputDefinition) -> bool:
    return output.is_dynamic or not output.is_required


def _perhaps(dataset: Dataset) -> Dataset:
    return dataset.placed(unresolved=plan.DECLARED_AT_RUN_TIME)


def _partitions(definition: object) -> dict[str, Any] | None:
    if isinstance(definition, dg.TimeWindowPartitionsDefinition):
        end = {"end": definition.end.isoformat()} if definition.end else {}
        return {
            "type": "time-window",
            "cron": definition.cron_schedule,
            "start": definition.start.isoformat(),
            "endOffset": definition.end_offset,
            "timezone": definition.timezone,
            "format": definition.fmt,
            **end,
        }
    if isinstance(definition, dg.StaticPartitionsDefinition):
        return {"type": "static", "keys": list(definition.get_partition_keys())}
    if isinstance(definition, dg.DynamicPartitionsDefinition):
        return {"type": "dynamic", "name": definition.name}
    if isinstance(definition, dg.MultiPartitionsDefinition):
        dimensions = {one.name: _partitions(one.partitions_def) for one in definition.partitions_defs}
        return {"type": "multi", "dimensions": dimensions}
    return None if definition is None else {"type": type(definition).__name__}


def _streams(step: str, metadata: Mapping[str, object]) -> Iterator[plan.Stream]:
    table = plain(metadata, "dagster/column_schema")
    if isinstance(table, dg.TableSchema):
        schema = {"type": "object", "properties": {column.name: _column(column) for column in table.columns}}
        keys = (one.name for one in table.columns if one.constraints.unique and not one.constraints.nullable)
        yield plan.Stream(
            name=step, step=step, key_properties=tuple(keys)[:1], replication_key=None, schema=schema
        )


def _column(column: dg.TableColumn) -> dict[str, Any]:
    """A column's type is free text, so it is kept beside the JSON type that it most likely means."""
    known = (schema for pattern, schema in _JSON_TYPES if re.match(pattern, column.type, re.IGNORECASE))
    schema: dict[str, Any] = {**next(known, {}), "x-declared-type": column.type}
    if "type" in schema and column.constraints.nullable:
        schema["type"] = [schema["type"], "null"]
    return schema
