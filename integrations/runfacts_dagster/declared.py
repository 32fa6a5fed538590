"""Where a user says that an asset lies: in its spec's metadata, in a result's, or by returning a path."""

import os
import re
from collections.abc import Iterable, Mapping

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import DATASET_KEYS, Dataset, dataset_from, place_of_table

PATH = "runfacts/path"
URI = "dagster/uri"
CODE = "runfacts/code"
TABLE_NAME = "dagster/table_name"

_STORAGE_URL = re.compile(r"(?:s3a?|gc?s|abfss?|az|file)://\S+")
_LONGEST_PATH = 4096
_MOST_PROBED = 8


def dataset_id(key: dg.AssetKey) -> str:
    return "/".join(key.path)


def plain(metadata: Mapping[str, object], name: str) -> object:
    value = metadata.get(name)
    return value.value if isinstance(value, dg.MetadataValue) else value


def location_in(metadata: Mapping[str, object], *names: str) -> str | None:
    values = (plain(metadata, name) for name in names)
    return next((str(value) for value in values if isinstance(value, str | os.PathLike) and value), None)


def declared_dataset(key: dg.AssetKey, metadata: Mapping[str, object], settings: Settings) -> Dataset:
    """Return an asset as its spec describes it. A `{partition}` in its location is not filled in."""
    options = {name: plain(metadata, name) for name in metadata if name.startswith("runfacts/")}
    options[PATH] = location_in(metadata, PATH, URI)
    dataset = dataset_from(dataset_id(key), options, role="output", prefix="runfacts/")
    table, root = plain(metadata, TABLE_NAME), options.get("runfacts/root")
    # dagster-dbt names the table of the target that was parsed, which may not be the one that runs.
    if dataset.place.path is None and isinstance(table, str) and "dagster_dbt/unique_id" not in metadata:
        return replace(
            dataset, place=place_of_table(table, settings, str(root) if root else None) or dataset.place
        )
    return dataset


def unread_keys(metadata: Mapping[str, object]) -> list[str]:
    """Name the keys of a spec's metadata that look like ours and are not."""
    known = {CODE, *(f"runfacts/{key}" for key in DATASET_KEYS)}
    return [name for name in metadata if name.startswith("runfacts/") and name not in known]


def declared_code(metadata: Mapping[str, object]) -> tuple[str, ...]:
    code = plain(metadata, CODE)
    if code is None:
        return ()
    return tuple(map(str, code)) if isinstance(code, list | tuple) else (str(code),)


def for_partition(dataset: Dataset, partition: str | None) -> Dataset:
    if partition is None:
        return dataset
    path = dataset.place.path and fill(dataset.place.path, partition)
    return replace(dataset.placed(path=path), partition=str(partition))


def fill(template: str, partition: str) -> str:
    """Put in `{partition}` and, for a multi-partition key, each `{partition.DIMENSION}`."""
    values = {f".{name}": key for name, key in getattr(partition, "keys_by_dimension", {}).items()}
    values[""] = str(partition)
    return re.sub(r"\{partition(\.[^{}]+|)\}", lambda found: values.get(found[1], found[0]), template)


def returned_path(value: object) -> str | None:
    """Return the location that a step's value names, if that value is a path and not the data itself."""
    if isinstance(value, os.PathLike):
        return _from_here(str(value))
    if type(value) is not str or len(value) > _LONGEST_PATH:
        return None
    if _STORAGE_URL.fullmatch(value):
        return value
    # A word such as "data" or "." may be the name of a directory by chance.
    if os.path.isfile(value) or ("/" in value.strip("/") and os.path.isdir(value)):
        return _from_here(value)
    return None


def holds_paths(value: object) -> bool:
    """Tell whether a list or dict names files, so that its own digest says nothing of them."""
    if type(value) not in (list, tuple, dict):
        return False
    items: Iterable[object] = value.values() if isinstance(value, dict) else value  # type: ignore[assignment]
    return any(returned_path(item) for item, _ in zip(items, range(_MOST_PROBED), strict=False))


def _from_here(path: str) -> str:
    return path if "://" in path else os.path.join(os.getcwd(), path)
