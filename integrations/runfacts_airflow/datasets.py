"""Turning inlets, outlets and what a locator returns into datasets."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from runfacts.adapter.settings import is_url
from runfacts.adapter.steps import DECLARED_AT_RUN_TIME, Dataset, Place, dataset_from
from runfacts_airflow import internals
from runfacts_airflow.internals import AssetFacts, Event
from runfacts_airflow.loaded import Nested
from runfacts_airflow.paths import render_path
from runfacts_airflow.task_run import TaskRun, id_in_event
from runfacts_airflow.templates import is_template

SHARED = "shared-by-map-indices"

_LOOKS_LIKE_A_PATH = re.compile(r"/|\.[A-Za-z0-9]{1,8}$")


class DatasetBuilder:
    """`values` are what paths may refer to; each of `common`, values that several mapped indices share."""

    def __init__(
        self,
        moment: TaskRun | None,
        values: Mapping[str, Any] | None,
        common: Sequence[Mapping[str, Any]],
        known: Mapping[str, AssetFacts],
    ) -> None:
        self._moment = moment
        self._values = values
        self._common = common
        self._known = known

    def inputs(self, inlets: list[Any]) -> Iterator[Dataset]:
        events = self._moment.events if self._moment else ()
        for position, inlet in enumerate(inlets):
            if isinstance(inlet, internals.AssetAlias):
                yield from self._behind_alias(inlet)
            else:
                dataset = self._rendered(self._declared(inlet, f"inlets.{position}"))
                own = [event for event in events if event.asset.name == dataset.id]
                # The event may be for another day's file than the one that a dated path names.
                yield _pointed(dataset, own[-1], expected=dataset.partition is None) if own else dataset

    def outputs(self, outlets: list[Any], *, own_index: bool = False) -> Iterator[Dataset]:
        """`own_index`: these are known to be this index's own. An alias gives nothing until the task ran."""
        for position, outlet in enumerate(outlets):
            if not isinstance(outlet, internals.AssetAlias):
                declared = self._declared(outlet, f"outlets.{position}")
                dataset = self._rendered(declared)
                shared = not own_index and dataset.place.unresolved is None and self._is_shared(declared)
                yield dataset.placed(unresolved=SHARED) if shared else dataset

    def _declared(self, item: Any, label: str) -> Dataset:
        if isinstance(item, Dataset):
            return item
        if isinstance(item, internals.AssetRef):
            resolve, name = self._moment and self._moment.resolve_ref, internals.ref_label(item)
            item = resolve(item) if resolve else self._known.get(name)
            if item is None:
                return Dataset(
                    id=name, place=Place(unresolved="asset-unknown" if resolve else DECLARED_AT_RUN_TIME)
                )
        if isinstance(item, internals.Asset | AssetFacts):
            return of_asset(item if isinstance(item, AssetFacts) else internals.facts_of(item))
        if isinstance(item, Nested) and item.kind == "File":  # Airflow 2's lineage entity
            item = item.fields.get("url")
        if isinstance(item, str):
            return Dataset(id=item, place=Place(path=_location(item)))
        if isinstance(item, os.PathLike) or type(item).__name__ == "ObjectStoragePath":
            return Dataset(id=str(item), place=Place(path=str(item)))
        return Dataset(id=label)  # its repr could hold anything

    def _rendered(self, dataset: Dataset) -> Dataset:
        path = dataset.place.path
        if self._values is None or path is None or not is_template(path):
            return dataset
        rendered = render_path(path, self._values)
        if rendered is None:
            return dataset.placed(path=None, unresolved="template-unresolved")
        return replace(dataset.placed(path=rendered.path), partition=dataset.partition or rendered.partition)

    def _is_shared(self, declared: Dataset) -> bool:
        """While one index hashes a place that all of them write, the others may be halfway through."""
        path = declared.place.path
        return path is not None and any(
            not is_template(path) or render_path(path, values) is not None for values in self._common
        )

    def _behind_alias(self, alias: Any) -> Iterator[Dataset]:
        moment = self._moment
        if moment is None or moment.alias_events is None:
            return
        events = [event for event in moment.events if alias.name in event.aliases] or moment.alias_events(
            alias
        )
        for event in events:
            yield _pointed(self._rendered(of_asset(event.asset)), event, expected=True)
        if not events:
            yield Dataset(id=alias.name, place=Place(unresolved="alias-empty"))


def of_asset(asset: AssetFacts) -> Dataset:
    """Return an asset as a dataset. Only our own keys of its extra are read: the rest could hold anything."""
    dataset = dataset_from(asset.name, asset.extra, role="output", prefix="runfacts/")
    # Airflow takes "#" and "?" for the start of a fragment and a query. The name keeps what was written.
    uri = asset.name if re.search("[#?]", asset.name) and _same_start(asset.name, asset.uri) else asset.uri
    return dataset if dataset.place.path is not None else dataset.placed(path=_location(uri))


def _same_start(name: str, uri: str) -> bool:
    return name.startswith(re.split("[#?]", uri)[0])


def code_paths(outlets: list[Any], dag_file: str) -> Iterator[str]:
    """Yield the `runfacts/code` of a task's outlets. A relative one starts beside the DAG file."""
    for outlet in (one for one in outlets if isinstance(one, internals.Asset)):
        code = internals.facts_of(outlet).extra.get("runfacts/code") or ()
        for path in map(str, [code] if isinstance(code, str | os.PathLike) else code):
            yield path if is_url(path) else os.path.join(os.path.dirname(dag_file), path)


def _location(uri: str) -> str | None:
    """A bare name, such as "orders", is not taken for a file that happens to have that name."""
    return uri if _LOOKS_LIKE_A_PATH.search(uri) else None


def _pointed(dataset: Dataset, event: Event, *, expected: bool) -> Dataset:
    manifest_id = id_in_event(event)
    return replace(dataset, producer_hint=manifest_id, expects_producer=expected and manifest_id is not None)
