"""Following one try of one step, from before its first input is loaded until Dagster knows how it ended."""

import inspect
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dagster as dg
from msgspec.structs import replace

from runfacts.errors import GateError, RecordingError
from runfacts.evidence.drivers import changed_at, is_database
from runfacts.evidence.drivers.addresses import file_of
from runfacts.model.manifest import Gap
from runfacts.model.policy import PARTITION, Argument, disclose, joined
from runfacts.model.text import printable
from runfacts.recording.current import activate
from runfacts.recording.file_changes import fingerprint
from runfacts.recording.guard import Guard
from runfacts.recording.publish import now
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import Dataset, StepSpec, declare
from runfacts.store.lasting import outside_container
from runfacts_dagster import internals, metadata
from runfacts_dagster.dbt import is_dbt_node
from runfacts_dagster.describe import OpDescription, describe_op
from runfacts_dagster.inputs import PendingLoad, StepInputs
from runfacts_dagster.internals import StepExecutionContext
from runfacts_dagster.managers import Managers
from runfacts_dagster.manifest_draft import ManifestDraft
from runfacts_dagster.outputs import StepOutputs
from runfacts_dagster.partitions import run_partition, written_partitions
from runfacts_dagster.project import CodeLocation, project_of

_LOCAL_EXECUTORS = (
    "in_process",
    "multiprocess",
    "multi_or_in_process_executor",
    "execute_in_process_executor",
)
_CLOCK_TICK_NS = 20_000_000
_NOT_YET_WRITTEN = "it was yielded before it was written, so it is recorded when the step ends"


def watcher_for(context: StepExecutionContext) -> "StepWatcher | None":
    project = project_of(context.job_def, context.node_handle)
    return StepWatcher(context, project) if project else None


class StepWatcher:
    def __init__(self, context: StepExecutionContext, project: CodeLocation) -> None:
        self._context = context
        self._project = project
        self._settings = project.settings
        if container := internals.own_container(context):
            self._settings = outside_container(self._settings, os.environ.get("DAGSTER_HOME"), container)
        self._said: set[str] = set()
        self._guard = Guard(context.step.key, strict=self._settings.strict, warn=self._warn)
        self._recorder = Recorder(self._settings, self._warn)
        managers = Managers(context, self._settings)
        self._reader = StepInputs(context, self._recorder, managers)
        self._writer = StepOutputs(context, self._settings, managers)
        self._shares: list[ManifestDraft] = []
        self._by_output: dict[str, list[ManifestDraft]] = defaultdict(list)
        self._postponed: list[ManifestDraft] = []
        self._stamps: dict[ManifestDraft, list[str | None]] = {}
        self._began_ns = now() * 1000
        body = inspect.unwrap(internals.body_of(context.op_def))
        self._yields = inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body)

    def around_step(self, events: Iterator[Any]) -> Iterator[Any]:
        yield next(events)  # the step has started, and has loaded nothing yet
        deactivate, has_succeeded = activate(self, self._settings), False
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
            loads = self._reader.before_load(self._shares, manager, context)
        for item in load:
            if not isinstance(item, dg.DagsterEvent):
                with self._working():
                    self._reader.after_load(loads, item)
            yield item

    def around_body(self, results: Iterator[Any]) -> Iterator[Any]:
        """dbt locks its DuckDB file until it exits, so its results wait if a table there is to be read."""
        return _after_the_last(results) if self._reads_dbt_tables() else results

    def stored(self, context: dg.OutputContext, output: Any) -> None:
        shares = self._by_output.get(output.output_name, [])
        with self._working():
            if shares and shares[0].described.asset is None:
                self._writer.note_op(shares[0], context, output)
            elif shares:
                self._writer.note_asset(shares, context, output)
                self._finish_asset(shares)
                self._set_data_version(shares, output)
        if (
            self._guard.problem
            and context.has_asset_key
            and not any(one.recording.manifest for one in shares)
        ):
            internals.add_metadata(
                self._context, context.asset_key, None, metadata.not_recorded(self._guard.problem)
            )

    def around_outputs(self, outputs: Iterator[Any]) -> Iterator[Any]:
        """Close every attempt before Dagster announces the step's success, which lets the next ones start."""
        yield from outputs
        with self._working():
            for share in self._shares:
                if share.described.asset is None or share in self._postponed:
                    self._finish(share)
                    self._log(share)
                elif self._was_changed_since(share):
                    self._record_again(share)
        with self._working():
            for share in self._shares:
                share.recording.end("succeeded" if share.is_finished or self._guard.problem else "skipped")

    def loading_by_hand(self, key: dg.AssetKey, partition: str | None) -> None:
        with self._working():
            self._reader.read_by_hand(self._open_shares(), key, partition)

    def add_input(self, dataset: Dataset) -> None:
        for share in self._open_shares():
            share.add_body_input(dataset)

    def add_output(self, dataset: Dataset) -> None:
        """An output that is named after one of the step's assets belongs to that asset alone."""
        named = [one for one in self._shares if one.described.asset and one.slot[0] == dataset.id]
        for share in named or self._shares:
            is_other_partition = (
                None not in (dataset.partition, share.slot[1]) and dataset.partition != share.slot[1]
            )
            if not share.is_finished and not (is_other_partition and len(self._shares) > 1):
                share.add_body_output(dataset)

    def _begin(self) -> None:
        context = self._context
        found = describe_op(
            context.job_def, context.node_handle, self._project, context.dagster_run.run_config
        )
        for described in found:
            if described.asset is None:
                self._open(described, self._partition_of_op(described), (), is_range=False)
                continue
            partitions = written_partitions(context, described.asset)
            for partition, output in zip(
                partitions, self._writer.expected(described, partitions), strict=True
            ):
                self._open(described, partition, (output,), is_range=len(partitions) > 1)
        self._reader.read_dependencies(self._shares)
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
        share = ManifestDraft(described, partition, recording)
        self._shares.append(share)
        for name in described.outputs:
            self._by_output[name].append(share)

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
        return replace(step, run_id=context.dagster_run.run_id, context=where, arguments=arguments)

    def _finish_asset(self, shares: list[ManifestDraft]) -> None:
        for share in shares:
            may_write_on = self._yields and not share.is_stored
            if may_write_on and self._is_unwritten(share):
                self._postponed.append(share)
                described = metadata.not_recorded(_NOT_YET_WRITTEN)
            else:
                if may_write_on:
                    self._stamps[share] = self._fingerprints(share)
                self._finish(share)
                manifest, command = share.recording.manifest, share.recording.verify_command
                if manifest is not None and command is not None:
                    described = metadata.recorded(manifest, command, spooled=share.recording.spooled)
                else:
                    described = metadata.not_recorded(share.recording.problem or "the step was not recorded")
            key: Any = share.described.asset
            internals.add_metadata(self._context, key, share.partition, described)

    def _finish(self, share: ManifestDraft) -> None:
        self._reader.catch_up(share)
        if self._guard.problem is not None:  # an input or an output may have gone unnoticed
            share.recording.add_gap(Gap("step-not-followed", share.slot[0]))
        if not share.is_stored:
            for dataset in filter(self._lies_in_untouched_file, share.written.values()):
                share.recording.add_gap(Gap("output-not-written", dataset.id))
        share.finish()
        self._reader.pass_on(share)

    def _record_again(self, share: ManifestDraft) -> None:
        """The body wrote on after it yielded. Left as it is, the manifest would blame someone outside."""
        self._warn(f"runfacts: {share.slot[0]} was changed after it was yielded, and is recorded again")
        share.recording.end("skipped")
        step = replace(share.recording.step, inputs=tuple(share.read.values()), outputs=())
        share.recording = self._recorder.begin(step, late=True)
        share.finish()
        self._log(share)

    def _set_data_version(self, shares: list[ManifestDraft], output: Any) -> None:
        key: Any = shares[0].described.asset
        manifest = shares[0].recording.manifest
        # Dagster gives all partitions of one step the same version, and a user's own version wins.
        if self._settings.data_versions and manifest and len(shares) == 1 and output.data_version is None:
            version = metadata.content_version(manifest)
            if version is not None and not self._context.has_data_version(key):
                self._context.set_data_version(key, version)

    def _fail(self) -> None:
        """If some assets of the step were never yielded, the failure is theirs: Dagster keeps the others.

        dbt reports on each model, and exits with a failure if any test of any model failed.
        """
        has_others = any(not share.is_finished for share in self._shares)
        for share in self._shares:
            stands = share.is_finished and share.described.asset is not None
            stands = stands and (has_others or self._is_dbt(share))
            with Guard(share.slot[0], strict=False, warn=self._warn)(), suppress(RecordingError):
                stands = stands and not self._was_changed_since(share)
                share.recording.end("succeeded" if stands else "failed")

    def _surveys(self, share: ManifestDraft) -> Iterator[Any]:
        observer = self._recorder.observer
        for entry in (declare(dataset, observer.roots) for dataset in share.written.values()):
            base = observer.roots.base(entry.root)
            if entry.path is not None and base is not None and not is_database(base):
                yield observer.try_stat(entry)

    def _is_unwritten(self, share: ManifestDraft) -> bool:
        return any(
            found is None or all(changed_at(stamp) < self._began_ns - found[0].tick_ns for stamp in found[1])
            for found in self._surveys(share)
        )

    def _lies_in_untouched_file(self, dataset: Dataset) -> bool:
        """A table has no time of its own, but its file has: dbt may have been sent to another target."""
        roots = self._recorder.observer.roots
        entry = declare(dataset, roots)
        base = roots.base(entry.root) if entry.path is not None else None
        if base is None or not base.startswith("duckdb:///"):
            return False
        times = [
            os.stat(file).st_ctime_ns
            for file in (file_of(base), file_of(base) + ".wal")
            if os.path.exists(file)
        ]
        return bool(times) and max(times) < self._began_ns - _CLOCK_TICK_NS

    def _was_changed_since(self, share: ManifestDraft) -> bool:
        return share in self._stamps and self._stamps[share] != self._fingerprints(share)

    def _fingerprints(self, share: ManifestDraft) -> list[str | None]:
        return [found and fingerprint(*found) for found in self._surveys(share)]

    def _reads_dbt_tables(self) -> bool:
        for share in filter(self._is_dbt, self._shares):
            (output,) = share.described.step.outputs
            url = self._recorder.observer.roots.base(output.root) if output.root else output.location
            if (self._settings.tables or output.table or output.root) and str(url).startswith("duckdb:"):
                return True
        return False

    def _is_dbt(self, share: ManifestDraft) -> bool:
        key = share.described.asset
        return key is not None and is_dbt_node(self._context.job_def.asset_layer.get(key).metadata)

    def _open_shares(self) -> list[ManifestDraft]:
        return [share for share in self._shares if not share.is_finished]

    def _log(self, share: ManifestDraft) -> None:
        """Name a manifest that no materialization's metadata names."""
        if share.recording.verify_command is not None:
            self._context.log.info(
                f"runfacts: recorded {printable(share.slot[0])}: {share.recording.verify_command}"
            )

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


def _after_the_last(results: Iterator[Any]) -> Iterator[Any]:
    """Hand on the same results in the same order, once the body has ended or failed."""
    held = []
    try:
        for result in results:
            held.append(result)
    except BaseException:
        yield from held
        raise
    yield from held
