"""A running step's inputs: what its managers load, and the parents that it reads by itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.recording import LastOutput, Recorder
from runfacts.adapter.steps import Dataset, Gap, Place, Upstream, is_frame
from runfacts_dagster import internals
from runfacts_dagster.declared import dataset_id, declared_dataset, for_partition, holds_paths, returned_path
from runfacts_dagster.describe import op_name
from runfacts_dagster.internals import StepExecutionContext
from runfacts_dagster.managers import Managers
from runfacts_dagster.manifest_draft import ManifestDraft, Slot
from runfacts_dagster.partitions import read_partitions

_MOST_PARTITIONS = 10_000  # of one parent that no manager loads


class PendingLoad(NamedTuple):
    """One partition that a manager is about to load for one manifest."""

    draft: ManifestDraft
    partition: str | None
    declared: Dataset  # as its spec has it
    managed: Dataset  # where the manager keeps it
    upstream: Upstream | None
    is_hashed: bool


class StepInputs:
    """Hashes each input of one running step, before it is read."""

    def __init__(self, context: StepExecutionContext, recorder: Recorder, managers: Managers) -> None:
        self._context = context
        self._recorder = recorder
        self._managers = managers
        self._latest: dict[Slot, LastOutput | None] = {}
        self._waiting: dict[Slot, dict[ManifestDraft, str | None]] = defaultdict(dict)
        self._awaited: dict[ManifestDraft, list[Slot]] = defaultdict(list)

    def read_dependencies(self, drafts: Sequence[ManifestDraft]) -> None:
        """Hash the parents that no manager loads. One that this step writes has to wait until it has."""
        own = {draft.slot for draft in drafts}
        own_ids = {name for name, _ in own}
        for draft in drafts:
            draft.recording.add_upstream(
                one
                for one in draft.described.step.upstream
                if one.step and not any(name.startswith(f"{one.step}.") for name in draft.described.loaded)
            )
            for name, key in draft.described.assets.items():
                is_loaded = name in draft.described.loaded
                if is_loaded and name not in own_ids:
                    continue
                partitions = read_partitions(self._context, draft.described.asset, draft.partition, key)
                if len(partitions) > _MOST_PARTITIONS:
                    draft.add_input(Dataset(id=name, place=Place(unresolved="too-many-partitions")))
                    continue
                for partition in partitions:
                    slot = (name, None if partition is None else str(partition))
                    if slot in own:
                        self._waiting[slot][draft] = partition
                        self._awaited[draft].append(slot)
                    elif not is_loaded:
                        self._read_parent(draft, draft.inputs[name], partition)

    def pass_on(self, finished: ManifestDraft) -> None:
        """Hash what the step has just written as an input of its other assets."""
        self._latest.pop(finished.slot, None)
        for draft, partition in self._waiting.pop(finished.slot, {}).items():
            if not draft.is_finished:
                self._read_parent(draft, draft.inputs[finished.slot[0]], partition)

    def catch_up(self, draft: ManifestDraft) -> None:
        """Hash the parents that the step could have written before this asset, and has not."""
        for slot in self._awaited.pop(draft, ()):
            if draft in self._waiting.get(slot, ()):
                self._read_parent(draft, draft.inputs[slot[0]], self._waiting[slot].pop(draft), late=True)

    def read_by_hand(self, drafts: Sequence[ManifestDraft], key: dg.AssetKey, partition: str | None) -> None:
        """Hash an asset that the body loads with `load_asset_value`."""
        dataset = declared_dataset(
            key, self._context.job_def.asset_layer.get(key).metadata, self._managers.settings
        )
        for draft in drafts:
            if (dataset.id, partition) not in draft.read:
                self._read_parent(draft, replace(dataset, incremental=False), partition)

    def before_load(
        self, drafts: Sequence[ManifestDraft], manager: object, context: dg.InputContext
    ) -> list[PendingLoad]:
        name, label, upstream = self._source_of(context)
        takers = [draft for draft in drafts if name in draft.described.loaded or self._is_in_graph(draft)]
        if not takers:
            return []
        is_partitioned = context.has_asset_key and context.has_asset_partitions
        partitions: list[str | None] = [*context.asset_partition_keys] if is_partitioned else [None]
        key = self._managers.key_of(manager, takers[0].described.loaded.get(name))
        places = self._managers.locate(key, context, partitions)
        loads = []
        for draft in takers:
            for partition in self._partitions_for(draft, context, partitions):
                declared = draft.inputs.get(name) or Dataset(id=name, expects_producer=True)
                declared = for_partition(declared, label if partition is None else partition)
                loads.append(self._announce(draft, partition, declared, places[partition], upstream))
        return loads

    def after_load(self, loads: Sequence[PendingLoad], value: object) -> None:
        """Look at what was loaded: a stored None or path attests to nothing, and a frame has rows."""
        is_single = len({load.partition for load in loads}) == 1
        for load in loads:
            if is_single:
                self._settle(load, value)
            elif isinstance(value, Mapping):
                self._settle(load, value.get(load.partition))
            elif not load.is_hashed:
                load.draft.add_input(load.managed, load.upstream, late=True)

    def _announce(
        self,
        draft: ManifestDraft,
        partition: str | None,
        declared: Dataset,
        place: Place,
        upstream: Upstream | None,
    ) -> PendingLoad:
        managed, is_hashed = replace(declared, place=place), True
        if upstream is None and declared.id in draft.described.assets:
            earlier = self._latest_of(draft, declared)
            upstream = Upstream(manifest_id=earlier.manifest_id) if earlier else None
            # Another manager than the parent's own may read from anywhere.
            parent = self._context.job_def.asset_layer.get(draft.described.assets[declared.id])
            is_own_manager = draft.described.loaded.get(declared.id) == parent.io_manager_key
            if managed.place.path is None and is_own_manager:
                managed = self._as_parent(draft, declared, place.unresolved)
            else:
                managed = replace(managed, version=earlier.version if earlier else None)
                # The parent last stored a path or None. Its pickle is no output, so must not trip the gate.
                is_hashed = not (
                    earlier and managed.place.format == "pickle" and earlier.place.format != "pickle"
                )
        if is_hashed:
            draft.add_input(managed, upstream)
        return PendingLoad(draft, partition, declared, managed, upstream, is_hashed)

    def _settle(self, load: PendingLoad, value: object) -> None:
        draft, managed = load.draft, load.managed
        says_nothing = managed.place.format == "pickle" or managed.place.path is None
        path = returned_path(value)
        if path is not None:
            pointed = replace(load.declared, place=Place(path=path))
            stored = draft.recording.input_entry(managed.id, managed.partition)
            if says_nothing and load.is_hashed and stored and stored.producers:
                # The parent's output is the path itself: it picked a file, and did not write it.
                says_nothing, pointed = False, replace(pointed, expects_producer=False)
            draft.add_input(
                pointed if says_nothing else replace(pointed, id=f"{pointed.id}#path"), load.upstream
            )
        elif value is None and says_nothing and (not load.is_hashed or draft.has_digest(managed)):
            draft.add_input(self._as_parent(draft, load.declared, None), load.upstream)
        elif not load.is_hashed:
            draft.add_input(managed, load.upstream, late=True)
        elif (
            is_frame(value)
            and (self._recorder.settings.tables or managed.table)
            and not draft.has_digest(managed)
        ):
            draft.add_input(replace(managed, frame=value), load.upstream)
        if holds_paths(value):
            draft.recording.add_gap(Gap("paths-not-followed", managed.id))

    def _source_of(self, context: dg.InputContext) -> tuple[str, str | None, Upstream | None]:
        """Return the dataset that is loaded, its mapping key if it has one, and the op that wrote it."""
        job, output = self._context.job_def, context.upstream_output
        if context.has_asset_key:
            return dataset_id(context.asset_key), None, None
        if output is None:
            return f"{op_name(job, self._context.node_handle)}.{context.name}", None, None
        if output.step_key == "none" and output.has_asset_key:
            return dataset_id(output.asset_key), None, None
        handle, index = internals.parse_step_key(output.step_key)
        source = op_name(job, handle)
        return f"{source}.{output.name}", mapping_label(index, output.mapping_key), Upstream(step=source)

    def _is_in_graph(self, draft: ManifestDraft) -> bool:
        """Whatever an op is handed counts, unless it is a multi-asset, whose assets have their own deps."""
        return draft.described.asset is None or self._context.node_handle.parent is not None

    def _partitions_for(
        self, draft: ManifestDraft, context: dg.InputContext, loaded: Sequence[str | None]
    ) -> Sequence[str | None]:
        """In a run of many partitions, each one descends from those that its mapping names."""
        key = draft.described.asset
        if key is None or draft.partition is None or loaded == [None]:
            return loaded
        first, last = self._context.partition_key_range
        if first == last:
            return loaded
        mapped = set(read_partitions(self._context, key, draft.partition, context.asset_key))
        return [partition for partition in loaded if partition in mapped]

    def _read_parent(
        self, draft: ManifestDraft, spec: Dataset, partition: str | None, *, late: bool = False
    ) -> None:
        declared = for_partition(spec, partition)
        earlier = self._latest_of(draft, declared)
        upstream = Upstream(manifest_id=earlier.manifest_id) if earlier else None
        if (
            upstream
            and earlier
            and earlier.subset
            and self._recorder.activity
            and declared.place.path is None
        ):
            draft.recording.add_upstream([upstream])  # only some files of a folder, which are seen if read
        else:
            draft.add_input(self._as_parent(draft, declared, None), upstream, late=late)

    def _as_parent(self, draft: ManifestDraft, declared: Dataset, reason: str | None) -> Dataset:
        """Locate a parent by its spec, or else by where its latest manifest says that it was written."""
        earlier = self._latest_of(draft, declared)
        dataset = replace(
            declared, version=earlier.version if earlier else self._observed_version(draft, declared)
        )
        if declared.place.path is not None:
            return dataset
        if earlier is None or earlier.place.path is None:
            return dataset.placed(unresolved=reason or declared.place.unresolved)
        name = earlier.place.root
        if self._recorder.base_of(name) is None:
            if name is None:
                return dataset.placed(unresolved="root-unmapped")
            if root := self._managers.root_named(name):
                self._recorder.add_root(root)
        return replace(dataset, place=earlier.place, observed=earlier.observed)

    def _observed_version(self, draft: ManifestDraft, dataset: Dataset) -> str | None:
        """Return the data version that was last reported for an external asset which cannot be hashed."""
        key = draft.described.assets.get(dataset.id)
        if key is None or dataset.expects_producer or dataset.partition is not None or dataset.place.path:
            return None
        observed = self._context.maybe_fetch_and_get_input_asset_version_info(key)
        return observed.data_version.value if observed and observed.data_version else None

    def _latest_of(self, draft: ManifestDraft, dataset: Dataset) -> LastOutput | None:
        slot = (dataset.id, dataset.partition)
        if slot not in self._latest:
            self._latest[slot] = self._recorder.last_output(draft.recording.step, *slot)
        return self._latest[slot]


def mapping_label(step_index: str | None, mapping_key: str | None) -> str | None:
    """What tells apart the outputs of a dynamic op, and those of each step that is mapped over them."""
    return "/".join(filter(None, (step_index, mapping_key))) or None
