"""A running step's outputs: which location stands for an asset once Dagster has stored it."""

from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.recording import Recorder, as_opened
from runfacts.adapter.steps import Dataset, Gap, Place, is_frame
from runfacts_dagster import internals
from runfacts_dagster.declared import PATH, URI, fill, for_partition, holds_paths, location_in, returned_path
from runfacts_dagster.describe import OpDescription
from runfacts_dagster.inputs import mapping_label
from runfacts_dagster.internals import StepExecutionContext
from runfacts_dagster.managers import Managers
from runfacts_dagster.manifest_draft import ManifestDraft


class StepOutputs:
    """Decides where each output of one running step lies."""

    def __init__(self, context: StepExecutionContext, recorder: Recorder, managers: Managers) -> None:
        self._context = context
        self._recorder = recorder
        self._settings = recorder.settings
        self._managers = managers

    def expected(self, described: OpDescription, partitions: Sequence[str | None]) -> list[Dataset]:
        """Say where each partition of an asset will be written, so that what lies there now can be noted."""
        (spec,) = described.step.outputs
        declared = [for_partition(spec, partition) for partition in partitions]
        if spec.place.path is not None or spec.id not in described.stored:
            return declared
        (name,) = described.outputs
        context = self._context.get_output_context(internals.output_handle(self._context.step.key, name))
        places = self._managers.locate(described.stored[spec.id], context, partitions)
        return [
            replace(one, place=places[partition]) for partition, one in zip(partitions, declared, strict=True)
        ]

    def note_asset(self, drafts: Sequence[ManifestDraft], context: dg.OutputContext, output: Any) -> None:
        """Decide what the manifest of each partition of one asset is to hash."""
        described, value = drafts[0].described, _stored_value(context, output)
        (spec,) = described.step.outputs
        partitions = [draft.partition for draft in drafts]
        places = (
            {} if value is None else self._managers.locate(described.stored[spec.id], context, partitions)
        )
        version = output.data_version.value if output.data_version else self._set_version(described.asset)
        for draft in drafts:
            base = replace(for_partition(spec, draft.partition), version=version)
            named, hinted = self._declared(draft, base, output.metadata)
            if value is None:
                found = [named or hinted or _only_output(draft, base)]
            else:
                # One frame that holds many partitions is the content of none of them.
                managed = replace(base, place=places[draft.partition])
                found = self._with_value(
                    draft,
                    self._with_frame(managed, value if len(drafts) == 1 else None),
                    value,
                    named,
                    hinted,
                )
            self._keep(draft, found, value)
            draft.is_stored = value is not None

    def note_op(self, draft: ManifestDraft, context: dg.OutputContext, output: Any) -> None:
        name, value = draft.described.outputs.get(output.output_name), _stored_value(context, output)
        if name is None:
            return
        _, index = internals.parse_step_key(self._context.step.key)
        base = Dataset(id=name, partition=mapping_label(index, context.mapping_key))
        named, hinted = (
            self._in_result(base, output.metadata, PATH),
            self._in_result(base, output.metadata, URI, "path"),
        )
        if value is not None:
            place = self._managers.locate(draft.described.stored[name], context, [None])[None]
            self._keep(
                draft,
                self._with_value(
                    draft, self._with_frame(replace(base, place=place), value), value, named, hinted
                ),
                value,
            )
        elif named or hinted or not draft.from_body:
            self._keep(draft, [named or hinted or base], value)

    def _declared(
        self, draft: ManifestDraft, base: Dataset, result: Mapping[str, object]
    ) -> tuple[Dataset | None, Dataset | None]:
        """Return the location that was declared to runfacts, and the one that other metadata hints at."""
        key: Any = draft.described.asset
        added = [
            self._context.get_asset_metadata(key, one) or {} for one in dict.fromkeys((None, draft.partition))
        ]
        result = {name: value for one in (result, *added) for name, value in one.items()}
        is_named = location_in(self._context.job_def.asset_layer.get(key).metadata, PATH) is not None
        in_body = draft.from_body.get(draft.slot)
        if in_body is not None:
            table = base.table if in_body.table is None else in_body.table
            in_body = replace(in_body, version=in_body.version or base.version, table=table)
        named = (
            in_body
            or self._in_result(base, result, PATH, partition=draft.partition)
            or (base if is_named else None)
        )
        hinted = self._in_result(base, result, URI, partition=draft.partition) or (
            base if base.place.path else None
        )
        return named, hinted or self._in_result(base, result, "path", partition=draft.partition)

    def _in_result(
        self, base: Dataset, metadata: Mapping[str, object], *names: str, partition: str | None = None
    ) -> Dataset | None:
        location = location_in(metadata, *names)
        if location is None:
            return None
        location = location if partition is None else fill(location, partition)
        return replace(base, place=Place(path=as_opened(location, self._settings.start)))

    def _set_version(self, key: Any) -> str | None:
        return self._context.get_data_version(key).value if self._context.has_data_version(key) else None

    def _with_value(
        self,
        draft: ManifestDraft,
        managed: Dataset,
        value: object,
        named: Dataset | None,
        hinted: Dataset | None,
    ) -> list[Dataset]:
        """Return the entries of an output whose value went to an IO manager."""
        path = returned_path(value)
        if path is not None and not self._points_to_source(draft, managed, path):
            named = named or replace(managed, place=Place(path=path), frame=None)
            if managed.place.format == "pickle":
                return [named]
        if managed.place.path is None:
            return [replace(named or hinted or managed, frame=managed.frame)]
        if named is None or named.place.path == managed.place.path:
            return [managed]
        # The body wrote one file and the manager another, which is the one that later steps load.
        return [named, replace(managed, id=f"{managed.id}#stored", incremental=False)]

    def _points_to_source(self, draft: ManifestDraft, managed: Dataset, path: str) -> bool:
        """A step that merely picks a file has the choice as its output. The file is its readers' source."""
        pointed = replace(managed, place=Place(path=path), frame=None)
        return managed.place.format == "pickle" and self._recorder.is_source(draft.recording.step, pointed)

    def _with_frame(self, dataset: Dataset, value: object) -> Dataset:
        is_asked = self._settings.tables or dataset.table
        is_kept = is_asked if is_frame(value) else dataset.place.format == "pickle"
        return replace(dataset, frame=value) if is_kept else dataset

    def _keep(self, draft: ManifestDraft, datasets: Sequence[Dataset], value: object) -> None:
        draft.written.update(((dataset.id, dataset.partition), dataset) for dataset in datasets)
        if holds_paths(value):
            draft.recording.add_gap(Gap("paths-not-followed", datasets[0].id))


def _stored_value(context: dg.OutputContext, output: Any) -> object:
    """Return what the IO manager was given. None stands for nothing, too: its pickle attests to nothing."""
    is_absent = context.dagster_type.is_nothing or output.value is internals.NoValueSentinel
    return None if is_absent else output.value


def _only_output(draft: ManifestDraft, base: Dataset) -> Dataset:
    """If the body declared just one output, under any name, that is where the asset lies."""
    if len(draft.from_body) != 1:
        return base
    (declared,) = draft.from_body.values()
    return replace(base, place=declared.place, table=declared.table, incremental=declared.incremental)
