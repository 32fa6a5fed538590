"""A running step's inputs: what its managers load, and the parents that it reads by itself."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import dagster as dg
from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.tables import is_frame
from runfacts.model.manifest import Entry, Gap
from runfacts.recording.producers import declared_parents
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import Dataset, Upstream, outline
from runfacts_dagster import internals
from runfacts_dagster.declared import dataset_id, declared_dataset, for_partition, holds_paths, returned_path
from runfacts_dagster.describe import op_name
from runfacts_dagster.internals import StepExecutionContext
from runfacts_dagster.managers import Managers, at
from runfacts_dagster.manifest_draft import ManifestDraft, Slot
from runfacts_dagster.partitions import read_partitions

_MOST_PARTITIONS = 10_000  # of one parent that no manager loads


class PendingLoad(NamedTuple):
    """One partition that a manager is about to load for one manifest."""

    share: ManifestDraft
    partition: str | None
    declared: Dataset  # as its spec has it
    managed: Dataset  # where the manager keeps it
    upstream: Upstream | None
    is_hashed: bool


class StepInputs:
    def __init__(self, context: StepExecutionContext, recorder: Recorder, managers: Managers) -> None:
        self._context = context
        self._recorder = recorder
        self._managers = managers
        self._latest: dict[Slot, tuple[Upstream, Entry] | None] = {}
        self._waiting: dict[Slot, dict[ManifestDraft, str | None]] = defaultdict(dict)
        self._awaited: dict[ManifestDraft, list[Slot]] = defaultdict(list)

    def read_dependencies(self, shares: Sequence[ManifestDraft]) -> None:
        """Hash the parents that no manager loads. One that this step writes has to wait until it has."""
        own = {share.slot for share in shares}
        own_ids = {name for name, _ in own}
        for share in shares:
            share.recording.add_upstream(
                one
                for one in share.described.step.upstream
                if one.step and not any(name.startswith(f"{one.step}.") for name in share.described.loaded)
            )
            for name, key in share.described.assets.items():
                is_loaded = name in share.described.loaded
                if is_loaded and name not in own_ids:
                    continue
                partitions = read_partitions(self._context, share.described.asset, share.partition, key)
                if len(partitions) > _MOST_PARTITIONS:
                    share.add_input(Dataset(id=name, unresolved="too-many-partitions"))
                    continue
                for partition in partitions:
                    slot = (name, None if partition is None else str(partition))
                    if slot in own:
                        self._waiting[slot][share] = partition
                        self._awaited[share].append(slot)
                    elif not is_loaded:
                        self._read_parent(share, share.inputs[name], partition)

    def pass_on(self, finished: ManifestDraft) -> None:
        """Hash what the step has just written as an input of its other assets."""
        self._latest.pop(finished.slot, None)
        for share, partition in self._waiting.pop(finished.slot, {}).items():
            if not share.is_finished:
                self._read_parent(share, share.inputs[finished.slot[0]], partition)

    def catch_up(self, share: ManifestDraft) -> None:
        """Hash the parents that the step could have written before this asset, and has not."""
        for slot in self._awaited.pop(share, ()):
            if share in self._waiting.get(slot, ()):
                self._read_parent(share, share.inputs[slot[0]], self._waiting[slot].pop(share), late=True)

    def read_by_hand(self, shares: Sequence[ManifestDraft], key: dg.AssetKey, partition: str | None) -> None:
        """Hash an asset that the body loads with `load_asset_value`."""
        dataset = declared_dataset(key, self._context.job_def.asset_layer.get(key).metadata)
        for share in shares:
            if (dataset.id, partition) not in share.read:
                self._read_parent(share, replace(dataset, incremental=False), partition)

    def before_load(
        self, shares: Sequence[ManifestDraft], manager: object, context: dg.InputContext
    ) -> list[PendingLoad]:
        name, label, upstream = self._source_of(context)
        takers = [share for share in shares if name in share.described.loaded or self._is_in_graph(share)]
        if not takers:
            return []
        is_partitioned = context.has_asset_key and context.has_asset_partitions
        partitions: list[str | None] = [*context.asset_partition_keys] if is_partitioned else [None]
        key = self._managers.key_of(manager, takers[0].described.loaded.get(name))
        places = self._managers.locate(key, context, partitions)
        loads = []
        for share in takers:
            for partition in self._share_of(share, context, partitions):
                declared = share.inputs.get(name) or Dataset(id=name, expects_producer=True)
                declared = for_partition(declared, label if partition is None else partition)
                loads.append(self._announce(share, partition, declared, places[partition], upstream))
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
                load.share.add_input(load.managed, load.upstream, late=True)

    def _announce(
        self,
        share: ManifestDraft,
        partition: str | None,
        declared: Dataset,
        place: Dataset,
        upstream: Upstream | None,
    ) -> PendingLoad:
        managed, is_hashed = at(place, declared), True
        if upstream is None and declared.id in share.described.assets:
            upstream, earlier = self._latest_of(share, declared) or (None, None)
            # Another manager than the parent's own may read from anywhere.
            parent = self._context.job_def.asset_layer.get(share.described.assets[declared.id])
            is_own_manager = share.described.loaded.get(declared.id) == parent.io_manager_key
            if managed.location is None and is_own_manager:
                managed = self._as_parent(share, declared, place.unresolved)
            else:
                managed = replace(managed, version=earlier.version if earlier else None)
                # The parent last stored a path or None. Its pickle is no output, so must not trip the gate.
                is_hashed = not (earlier and managed.format == "pickle" and earlier.format != "pickle")
        if is_hashed:
            share.add_input(managed, upstream)
        return PendingLoad(share, partition, declared, managed, upstream, is_hashed)

    def _settle(self, load: PendingLoad, value: object) -> None:
        share, managed = load.share, load.managed
        says_nothing = managed.format == "pickle" or managed.location is None
        path = returned_path(value)
        if path is not None:
            pointed = at(Dataset(id="", location=path), load.declared)
            share.add_input(
                pointed if says_nothing else replace(pointed, id=f"{pointed.id}#path"), load.upstream
            )
        elif value is None and says_nothing and (not load.is_hashed or share.has_digest(managed)):
            share.add_input(self._as_parent(share, load.declared, None), load.upstream)
        elif not load.is_hashed:
            share.add_input(managed, load.upstream, late=True)
        elif (
            is_frame(value)
            and (self._recorder.settings.tables or managed.table)
            and not share.has_digest(managed)
        ):
            share.add_input(replace(managed, frame=value), load.upstream)
        if holds_paths(value):
            share.recording.add_gap(Gap("paths-not-followed", managed.id))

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

    def _is_in_graph(self, share: ManifestDraft) -> bool:
        """Whatever an op is handed counts, unless it is a multi-asset, whose assets have their own deps."""
        return share.described.asset is None or self._context.node_handle.parent is not None

    def _share_of(
        self, share: ManifestDraft, context: dg.InputContext, loaded: Sequence[str | None]
    ) -> Sequence[str | None]:
        """In a run of many partitions, each one descends from those that its mapping names."""
        key = share.described.asset
        if key is None or share.partition is None or loaded == [None]:
            return loaded
        first, last = self._context.partition_key_range
        if first == last:
            return loaded
        mapped = set(read_partitions(self._context, key, share.partition, context.asset_key))
        return [partition for partition in loaded if partition in mapped]

    def _read_parent(
        self, share: ManifestDraft, spec: Dataset, partition: str | None, *, late: bool = False
    ) -> None:
        declared = for_partition(spec, partition)
        upstream, _ = self._latest_of(share, declared) or (None, None)
        share.add_input(self._as_parent(share, declared, None), upstream, late=late)

    def _as_parent(self, share: ManifestDraft, declared: Dataset, reason: str | None) -> Dataset:
        """Locate a parent by its spec, or else by where its latest manifest says that it was written."""
        _, earlier = self._latest_of(share, declared) or (None, None)
        dataset = replace(
            declared, version=earlier.version if earlier else self._observed_version(share, declared)
        )
        if declared.location is not None:
            return dataset
        if earlier is None or earlier.path is None:
            return replace(dataset, unresolved=reason or declared.unresolved)
        roots = self._recorder.observer.roots
        if (
            earlier.root
            and roots.base(earlier.root) is None
            and (root := self._managers.root_named(earlier.root))
        ):
            roots.implicit[root.name] = root
        if earlier.root is None and roots.base(None) is None:
            return replace(dataset, unresolved="root-unmapped")
        where = earlier.table.where if earlier.table else None
        place = Dataset(
            id="", root=earlier.root, location=earlier.path, format=earlier.format, exclude=earlier.exclude
        )
        return at(replace(place, where=where) if where else place, dataset)

    def _observed_version(self, share: ManifestDraft, dataset: Dataset) -> str | None:
        """Return the data version that was last reported for an external asset which cannot be hashed."""
        key = share.described.assets.get(dataset.id)
        if key is None or dataset.expects_producer or dataset.partition is not None or dataset.location:
            return None
        observed = self._context.maybe_fetch_and_get_input_asset_version_info(key)
        return observed.data_version.value if observed and observed.data_version else None

    def _latest_of(self, share: ManifestDraft, dataset: Dataset) -> tuple[Upstream, Entry] | None:
        slot = (dataset.id, dataset.partition)
        if slot not in self._latest:
            self._latest[slot] = None
            with suppress(StoreError):  # the recording reports that
                catalog, run = self._recorder.catalog, outline(share.recording.step, self._recorder.settings)
                wanted = Upstream(dataset=dataset.id, partition=dataset.partition)
                for manifest in filter(
                    None, map(catalog.store.intact, declared_parents([wanted], run, catalog))
                ):
                    for entry in manifest.run.outputs:
                        if (entry.id, entry.partition) == slot:
                            self._latest[slot] = (Upstream(manifest_id=manifest.id), entry)
        return self._latest[slot]


def mapping_label(step_index: str | None, mapping_key: str | None) -> str | None:
    """What tells apart the outputs of a dynamic op, and those of each step that is mapped over them."""
    return "/".join(filter(None, (step_index, mapping_key))) or None
