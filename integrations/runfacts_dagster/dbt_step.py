"""A step of dbt assets: each asset gets its table, inputs and code from the run that built it."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.dbt import BUILDING, DbtRun, Invocation, Model, Project, command_of, is_file, options_of
from runfacts.adapter.recording import Recorder, paused
from runfacts.adapter.steps import Dataset, Gap, Place, disclose, joined
from runfacts_dagster.dbt import DbtProject, unique_id_of
from runfacts_dagster.declared import dataset_id
from runfacts_dagster.internals import StepExecutionContext
from runfacts_dagster.manifest_draft import ManifestDraft

_END = object()
_running: ContextVar["DbtStep | None"] = ContextVar("runfacts_dbt_step", default=None)


class DbtStep:
    """The runs of dbt that one step starts through a DbtCliResource."""

    def __init__(
        self,
        context: StepExecutionContext,
        defined: DbtProject,
        drafts: Sequence[ManifestDraft],
        recorder: Recorder,
        working: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._layer, self._defined = context.job_def.asset_layer, defined
        self._recorder, self._working = recorder, working
        keys = {draft.described.asset for draft in drafts if draft.described.asset is not None}
        self._unique_ids = {
            key: name for key in keys if (name := unique_id_of(self._layer.get(key).metadata))
        }
        self._runs: list[DbtRun] = []
        _watch_invocations()

    def around_body(self, results: Iterator[Any]) -> Iterator[Any]:
        """dbt locks a DuckDB file until it exits, so there its results wait until the body has ended."""
        is_locked = self._defined.manifest["metadata"].get("adapter_type") == "duckdb"
        held: list[Any] = []
        try:
            while (result := self._next(results)) is not _END:
                if is_locked and self._runs:
                    held.append(result)
                else:
                    yield result
        except (Exception, dg.DagsterExecutionInterruptedError):
            yield from held
            raise
        yield from held

    def starts(self, invocation: Invocation) -> bool:
        """Prepare for a dbt command, and tell whether it builds the assets."""
        if command_of(invocation.words) not in BUILDING:
            return False
        with self._working():
            if options := options_of(invocation):
                guess = Project(self._defined.manifest, options, self._recorder.settings).guess(
                    self._unique_ids.values()
                )
                self._runs.append(DbtRun([options], self._recorder.settings, guess))
                if self._recorder.activity is not None:
                    self._runs[-1].hide_artifacts(self._recorder.activity)
        return True

    def complete(self, drafts: Sequence[ManifestDraft]) -> None:
        """Fill in the manifests of an asset that dbt has built, one for each partition."""
        name = self._unique_ids.get(drafts[0].described.asset)  # type: ignore[arg-type]
        runs = [run for run in self._runs if name and run.may_have_built(name)]
        if not runs or name is None or (project := runs[-1].project()) is None:
            return
        node = project.nodes[name]
        model = runs[-1].model(node)
        parents = {
            dataset.id: parent for parent in project.parents(node) if (dataset := project.dataset(parent))
        }
        ended_ns = max(run.ended_ns for run in self._runs)
        # A seed's file is its code.
        reads = [
            runs[-1].read(dataset, ended_ns) for dataset in model.inputs if node["resource_type"] != "seed"
        ]
        arguments = disclose(model.arguments, self._recorder.settings)
        for draft in drafts:
            self._place_output(draft, model, runs[0])
            for read in reads:
                self._place_input(draft, read.dataset, parents.get(read.dataset.id), is_late=read.is_late)
            draft.recording.add_code(model.code.files, model.code.reached)
            step = draft.recording.step
            draft.recording.step = replace(
                step, arguments=joined(arguments, step.arguments), unseen=(*step.unseen, *model.unseen)
            )

    def _next(self, results: Iterator[Any]) -> Any:
        token = _running.set(self)
        try:
            return next(results, _END)
        finally:
            _running.reset(token)

    def _place_output(self, draft: ManifestDraft, model: Model, first: DbtRun) -> None:
        output = draft.written.get(draft.slot)
        if output is None or output.place.path is not None:
            return  # the user has said where it lies
        if model.output is None or model.output.place.path is None:
            draft.written[draft.slot] = replace(output, place=Place(unresolved="no-database-root"))
            return
        draft.written[draft.slot] = replace(output, place=model.output.place)
        if earlier := first.earlier_state(model.output):
            if earlier.is_late:
                draft.recording.add_gap(Gap("input-hashed-late", output.id))
            else:
                draft.add_input(
                    replace(earlier.dataset, id=output.id, partition=output.partition, table=output.table)
                )

    def _place_input(
        self, draft: ManifestDraft, dataset: Dataset, node: Mapping[str, Any] | None, *, is_late: bool
    ) -> None:
        """Give a parent the place where dbt read it, or else add that as an observed input."""
        name = self._id_of(draft, node["unique_id"]) if node else None
        known = [read for read in draft.read.values() if read.id == name]
        located = [read for read in known if read.place.path is not None]
        if any(self._recorder.is_same_place(read, dataset) for read in located):
            return
        is_declared = name in draft.inputs and draft.inputs[name].place.path is not None
        is_model = node is not None and node["resource_type"] != "source"
        if known and not is_declared and (is_model or not located):
            for read in known:
                draft.add_input(replace(read, place=dataset.place, observed=False), late=is_late)
        elif not is_declared:
            own = self._recorder.path_of(dataset) if is_file(dataset) else dataset.id
            draft.add_input(
                replace(dataset, id=own if known or not name else name, observed=True), late=is_late
            )

    def _id_of(self, draft: ManifestDraft, unique_id: str) -> str | None:
        """A key may have been changed after the translator gave it."""
        for name, key in draft.described.assets.items():
            if unique_id_of(self._layer.get(key).metadata) == unique_id:
                return name
        translated = self._defined.key_of(unique_id)
        return dataset_id(translated) if translated else None


@functools.cache
def _watch_invocations() -> None:
    from dagster_dbt import DbtCliInvocation

    run = DbtCliInvocation.run.__func__  # type: ignore[attr-defined]

    @functools.wraps(run)
    def running(kind: type, *arguments: Any, **given: Any) -> Any:
        step = _running.get()
        if (
            step
            and not arguments
            and step.starts(Invocation(given["args"], os.fspath(given["project_dir"]), given["env"]))
        ):
            with paused():
                return run(kind, **given)
        return run(kind, *arguments, **given)

    DbtCliInvocation.run = classmethod(running)  # type: ignore[method-assign, assignment]
