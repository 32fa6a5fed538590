"""Following one try of one step, from before its first input is loaded until Dagster knows how it ended.

Dagster calls the hooks in this order: `around_step`; `around_load` for each input; `around_body`; `stored`
for each output, while the body may still be running; and the end of `around_outputs`.
"""

import inspect
import os
import time
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.recording import FileState, Guard, Recorder
from runfacts.adapter.settings import GateError, RecordingError, outside_container, printable
from runfacts.adapter.steps import PARTITION, Argument, Dataset, Gap, StepSpec, disclose, joined
from runfacts_dagster import internals, metadata
from runfacts_dagster.declared import unread_keys
from runfacts_dagster.describe import OpDescription, describe_op
from runfacts_dagster.inputs import PendingLoad, StepInputs
from runfacts_dagster.internals import StepExecutionContext
from runfacts_dagster.managers import Managers
from runfacts_dagster.manifest_draft import ManifestDraft
from runfacts_dagster.outputs import StepOutputs
from runfacts_dagster.partitions import run_partition, written_partitions
from runfacts_dagster.project import CodeLocation, project_of

if TYPE_CHECKING:
    from runfacts_dagster.dbt_step import DbtStep

_LOCAL_EXECUTORS = (
    "in_process",
    "multiprocess",
    "multi_or_in_process_executor",
    "execute_in_process_executor",
)
_END = object()
_NOT_YET_WRITTEN = "it was yielded before it was written, so it is recorded when the step ends"


def watcher_for(context: StepExecutionContext) -> "StepWatcher | None":
    project = project_of(context.job_def, context.node_handle)
    return StepWatcher(context, project) if project else None


class StepWatcher:
    """Records one try of one step, as a manifest for each of its assets and partitions."""

    def __init__(self, context: StepExecutionContext, project: CodeLocation) -> None:
        self._context = context
        self._project = project
        self._settings = project.settings
        if container := internals.own_container(context):
            self._settings = outside_container(self._settings, os.environ.get("DAGSTER_HOME"), container)
        self._said: set[str] = set()
        self._guard = Guard(context.step.key, strict=self._settings.strict, warn=self._warn)
        self._recorder = Recorder(self._settings, self._warn)
        self._managers = managers = Managers(context, self._settings)
        self._inputs = StepInputs(context, self._recorder, managers)
        self._outputs = StepOutputs(context, self._recorder, managers)
        self._drafts: list[ManifestDraft] = []
        self._by_output: dict[str, list[ManifestDraft]] = defaultdict(list)
        self._postponed: list[ManifestDraft] = []
        self._stamps: dict[ManifestDraft, FileState] = {}
        self._dbt: DbtStep | None = None
        self._began_ns = time.time_ns()
        body = inspect.unwrap(internals.body_of(context.op_def))
        self._yields = inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)

    def around_step(self, events: Iterator[Any]) -> Iterator[Any]:
        yield next(events)  # the step has started, and has loaded nothing yet
        deactivate, has_succeeded = self._recorder.activate(self, is_watched=False), False
        try:
            with self._working():
                self._begin()
            for event in events:
                has_succeeded = has_succeeded or event.is_step_success
                yield event
        except BaseException:
            if not has_succeeded:
                self._fail()
            raise
        finally:
            deactivate()

    def around_load(self, manager: object, context: dg.InputContext, load: Iterator[Any]) -> Iterator[Any]:
        loads: list[PendingLoad] = []
        with self._working():
            loads = self._inputs.before_load(self._drafts, manager, context)
        # A manager that says where its data lies needs no watching.
        for item in self._watched(load) if any(one.managed.place.path is None for one in loads) else load:
            if not isinstance(item, dg.DagsterEvent):
                with self._working():
                    self._inputs.after_load(loads, item)
            yield item

    def around_body(self, results: Iterator[Any]) -> Iterator[Any]:
        results = self._watched(results)
        return self._dbt.around_body(results) if self._dbt else results

    def around_store(self, output_name: str, store: Iterator[Any]) -> Iterator[Any]:
        drafts = self._by_output.get(output_name, [])
        is_known = True
        with self._working():
            described = drafts[0].described if drafts else None
            if described and (key := described.stored.get(described.outputs.get(output_name, ""))):
                is_known = self._managers.has_locator(key)
                self._recorder.writes_unwatched()
        return store if is_known else self._watched(store)

    def stored(self, context: dg.OutputContext, output: Any) -> None:
        drafts = self._by_output.get(output.output_name, [])
        with self._working():
            if drafts and drafts[0].described.asset is None:
                self._outputs.note_op(drafts[0], context, output)
            elif drafts:
                self._outputs.note_asset(drafts, context, output)
                if self._dbt is not None:
                    self._dbt.complete(drafts)
                with self._recorder.at_one_moment() if len(drafts) > 1 else nullcontext():
                    self._finish_asset(drafts)
                self._set_data_version(drafts, output)
        if (
            self._guard.problem
            and context.has_asset_key
            and not any(one.recording.manifest for one in drafts)
        ):
            internals.add_metadata(
                self._context, context.asset_key, None, metadata.not_recorded(self._guard.problem)
            )

    def around_outputs(self, outputs: Iterator[Any]) -> Iterator[Any]:
        """Close every attempt before Dagster announces the step's success, which lets the next ones start."""
        yield from outputs
        with self._working():
            for draft in self._drafts:
                if draft.described.asset is None or draft in self._postponed:
                    self._finish(draft)
                    self._log(draft)
                elif self._was_changed_since(draft):
                    self._record_again(draft)
        with self._working():
            for draft in self._drafts:
                draft.recording.end("succeeded" if draft.is_finished or self._guard.problem else "skipped")

    def loading_by_hand(self, key: dg.AssetKey, partition: str | None) -> None:
        with self._working():
            self._inputs.read_by_hand(self._open_drafts(), key, partition)

    def add_input(self, dataset: Dataset) -> None:
        for draft in self._open_drafts():
            draft.add_body_input(dataset)

    def add_output(self, dataset: Dataset) -> None:
        """An output that is named after one of the step's assets belongs to that asset alone."""
        named = [one for one in self._drafts if one.described.asset and one.slot[0] == dataset.id]
        for draft in named or self._drafts:
            is_other_partition = (
                None not in (dataset.partition, draft.slot[1]) and dataset.partition != draft.slot[1]
            )
            if not draft.is_finished and not (is_other_partition and len(self._drafts) > 1):
                draft.add_body_output(dataset)

    def _watched(self, items: Iterator[Any]) -> Iterator[Any]:
        """Observe a generator while it runs, and not Dagster's work between its items."""
        with closing(items) if isinstance(items, Generator) else nullcontext():
            while True:
                with self._recorder.watching():
                    item = next(items, _END)
                if item is _END:
                    return
                yield item

    def _begin(self) -> None:
        context = self._context
        found = describe_op(
            context.job_def,
            context.node_handle,
            self._project,
            context.dagster_run.run_config,
            is_running=True,
        )
        for described in found:
            if described.asset is None:
                self._open(described, self._partition_of_op(described), (), is_range=False)
                continue
            for name in unread_keys(context.job_def.asset_layer.get(described.asset).metadata):
                self._warn(printable(f"runfacts does not read the metadata {name} of {described.step.name}"))
            partitions = written_partitions(context, described.asset)
            for partition, output in zip(
                partitions, self._outputs.expected(described, partitions), strict=True
            ):
                self._open(described, partition, (output,), is_range=len(partitions) > 1)
        self._inputs.read_dependencies(self._drafts)
        if found and found[0].dbt is not None:
            from runfacts_dagster.dbt_step import DbtStep

            self._dbt = DbtStep(context, found[0].dbt, self._drafts, self._recorder, self._working)
        executor = context.job_def.executor_def.name
        is_kept = self._settings.store_problem is None
        if found and is_kept and self._settings.store_is_default and executor not in _LOCAL_EXECUTORS:
            self._warn(
                f"runfacts: no store is set, so manifests stay on this {executor} worker. Set `store`."
            )

    def _partition_of_op(self, described: OpDescription) -> str | None:
        owner = self._context.job_def.asset_layer.get_assets_def_for_node(described.handle)
        return run_partition(self._context) if owner is None or owner.partitions_def else None

    def _open(
        self, described: OpDescription, partition: str | None, outputs: tuple[Dataset, ...], *, is_range: bool
    ) -> None:
        step = self._as_run(described.step, None if partition is None else str(partition))
        # The body saw the other partitions' inputs too, so a different output need not be its code's fault.
        unseen = (*step.unseen, "partition range") if is_range else step.unseen
        recording = self._recorder.begin(
            replace(step, inputs=(), upstream=(), outputs=outputs, unseen=unseen)
        )
        draft = ManifestDraft(described, partition, recording)
        self._drafts.append(draft)
        for name in described.outputs:
            self._by_output[name].append(draft)

    def _as_run(self, step: StepSpec, partition: str | None) -> StepSpec:
        context, arguments = self._context, step.arguments
        if partition is not None:
            arguments = joined(arguments, disclose([Argument(PARTITION, partition, "label")], self._settings))
        where = replace(
            step.context,
            step=context.step.key,
            partition=partition,
            attempt=context.previous_attempt_count + 1,
        )
        return replace(
            step,
            run_id=context.dagster_run.run_id,
            context=where,
            arguments=arguments,
            folders=(os.getcwd(),),
        )

    def _finish_asset(self, drafts: list[ManifestDraft]) -> None:
        for draft in drafts:
            may_write_on = self._yields and not draft.is_stored
            if may_write_on and not self._file_state(draft).written_since(self._began_ns):
                self._postponed.append(draft)
                described = metadata.not_recorded(_NOT_YET_WRITTEN)
            else:
                if may_write_on:
                    self._stamps[draft] = self._file_state(draft)
                self._finish(draft)
                described = metadata.recorded(draft.recording.receipt)
            key: Any = draft.described.asset
            internals.add_metadata(self._context, key, draft.partition, described)

    def _finish(self, draft: ManifestDraft) -> None:
        self._inputs.catch_up(draft)
        if self._guard.problem is not None:  # an input or an output may have gone unnoticed
            draft.recording.add_gap(Gap("step-not-followed", draft.slot[0]))
        if not draft.is_stored:
            self._place_at_source(draft)
            for name, written in self._file_state(draft).database_writes.items():
                if written < self._began_ns:
                    draft.recording.add_gap(Gap("output-not-written", name))
        draft.finish()
        self._inputs.pass_on(draft)

    def _place_at_source(self, draft: ManifestDraft) -> None:
        """An asset that has a dbt source's key lies in that table, unless it was seen to write something."""
        output, source = draft.written.get(draft.slot), draft.described.source
        if source and output and output.place.path is None and not draft.recording.was_seen_to_write():
            draft.written[draft.slot] = replace(output, place=source)

    def _record_again(self, draft: ManifestDraft) -> None:
        """The body wrote on after it yielded. Left as it is, the manifest would blame someone outside."""
        self._warn(f"runfacts: {draft.slot[0]} was changed after it was yielded, and is recorded again")
        draft.recording.end("skipped")
        step = replace(draft.recording.step, inputs=tuple(draft.read.values()), outputs=())
        draft.recording = self._recorder.begin(step, already_ran=True)
        draft.finish()
        self._log(draft)

    def _set_data_version(self, drafts: list[ManifestDraft], output: Any) -> None:
        key: Any = drafts[0].described.asset
        manifest = drafts[0].recording.manifest
        # Dagster gives all partitions of one step the same version, and a user's own version wins.
        if self._settings.data_versions and manifest and len(drafts) == 1 and output.data_version is None:
            version = metadata.content_version(manifest)
            if version is not None and not self._context.has_data_version(key):
                self._context.set_data_version(key, version)

    def _fail(self) -> None:
        """If some assets of the step were never yielded, the failure is theirs: Dagster keeps the others.

        dbt reports on each model, and exits with a failure if any test of any model failed.
        """
        has_others = any(not draft.is_finished for draft in self._drafts)
        for draft in self._drafts:
            stands = draft.is_finished and draft.described.asset is not None
            stands = stands and (has_others or draft.described.dbt is not None)
            with Guard(draft.slot[0], strict=False, warn=self._warn)(), suppress(RecordingError):
                stands = stands and not self._was_changed_since(draft)
                draft.recording.end("succeeded" if stands else "failed")

    def _was_changed_since(self, draft: ManifestDraft) -> bool:
        if self._yields and draft.recording.has_written_on():
            return True
        return (
            draft in self._stamps and self._stamps[draft].fingerprints != self._file_state(draft).fingerprints
        )

    def _file_state(self, draft: ManifestDraft) -> FileState:
        return self._recorder.file_state(draft.written.values())

    def _open_drafts(self) -> list[ManifestDraft]:
        return [draft for draft in self._drafts if not draft.is_finished]

    def _log(self, draft: ManifestDraft) -> None:
        """Name a manifest that no materialization's metadata names."""
        if command := draft.recording.receipt.verify_command:
            self._context.log.info(f"runfacts: recorded {printable(draft.slot[0])}: {command}")

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._context.log.warning(message)

    @contextmanager
    def _working(self) -> Iterator[None]:
        """Do our own work. Dagster holds back a cancellation outside user code, and hashing can be long."""
        try:
            with internals.raise_execution_interrupts(), self._guard():
                yield
        except (GateError, RecordingError) as error:
            # A retry would find the same, or run a body again whose data is written already.
            raise dg.Failure(str(error), allow_retries=False) from error
