"""One manifest of a running step: that of an asset and partition, or of all that a plain op does."""

from msgspec.structs import replace

from runfacts.adapter.recording import Recording
from runfacts.adapter.steps import Dataset, Upstream
from runfacts_dagster.describe import OpDescription

Slot = tuple[str, str | None]  # a dataset's id and partition


class ManifestDraft:
    """What a running step has read and written so far for one of its manifests."""

    def __init__(self, described: OpDescription, partition: str | None, recording: Recording) -> None:
        self.described = described
        self.partition = partition
        self.recording = recording
        self.inputs = {dataset.id: dataset for dataset in described.step.inputs}  # as the specs have them
        self.read: dict[Slot, Dataset] = {}
        self.written: dict[Slot, Dataset] = {}
        self.from_body: dict[Slot, Dataset] = {}  # the outputs that `runfacts.current()` declared
        self.is_stored = False
        self.is_finished = False
        self._upstream: dict[Slot, Upstream] = {}
        self._inputs_from_body: set[Slot] = set()

    @property
    def slot(self) -> Slot:
        return self.described.step.name, None if self.partition is None else str(self.partition)

    def add_input(self, dataset: Dataset, upstream: Upstream | None = None, *, late: bool = False) -> None:
        """Hash an input. `upstream` becomes a parent only if no digest proves one."""
        slot = (dataset.id, dataset.partition)
        self.read[slot] = replace(dataset, frame=None)
        if upstream is not None:
            self._upstream[slot] = upstream
            # If its digest agrees, that spares a search through every run that wrote these bytes.
            dataset = replace(dataset, producer_hint=upstream.manifest_id)
        # The version is that of the parent's latest run, which a digest may show was not the one read.
        self.recording.add_input(replace(dataset, version=None), already_read=late, override=True)
        if dataset.version is not None and not self.has_digest(dataset):
            self.recording.add_input(dataset, already_read=late, override=True)

    def has_digest(self, dataset: Dataset) -> bool:
        entry = self.recording.input_entry(dataset.id, dataset.partition)
        return entry is not None and bool(entry.identity)

    def add_body_input(self, dataset: Dataset) -> None:
        """The body may say where a parent lies, by using the parent's key as the name."""
        same = (
            [one for one in self.read.values() if one.id == dataset.id] if dataset.id in self.inputs else []
        )
        if dataset.partition is None and len(same) == 1:
            dataset = replace(dataset, partition=same[0].partition)
        slot = (dataset.id, dataset.partition)
        if dataset.id in self.inputs:
            dataset = replace(dataset, expects_producer=self.inputs[dataset.id].expects_producer)
        is_first = slot not in self._inputs_from_body
        self._inputs_from_body.add(slot)
        # What a manager loaded was read, wherever the body says that the parent lies.
        was_loaded = dataset.id in self.described.loaded and self.has_digest(dataset)
        self.read[slot] = dataset
        self.recording.add_input(dataset, override=is_first and not was_loaded)

    def add_body_output(self, dataset: Dataset) -> None:
        if dataset.id == self.slot[0] and self.described.asset is not None:
            dataset = replace(dataset, partition=self.slot[1])
        slot = (dataset.id, dataset.partition)
        earlier = self.from_body.get(slot)
        if earlier is not None and earlier.place.path != dataset.place.path:
            dataset = dataset.placed(path=None, root=None, unresolved="ambiguous-location")
        self.from_body[slot] = self.written[slot] = dataset
        self.recording.add_output(dataset, override=True)

    def finish(self) -> None:
        self.is_finished = True
        unproven = (
            upstream
            for slot, upstream in self._upstream.items()
            if (entry := self.recording.input_entry(*slot)) is None or not entry.producers
        )
        self.recording.add_upstream(set(unproven))
        self.recording.finish(self.written.values())
        self.written = {slot: replace(dataset, frame=None) for slot, dataset in self.written.items()}
