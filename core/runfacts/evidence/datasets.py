"""Datasets as a step declares them, and the entries that they become."""

import os
from collections.abc import Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runfacts.errors import SettingsError
from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.drivers import locate_table
from runfacts.evidence.drivers.addresses import split_address
from runfacts.evidence.observe import TableRequest
from runfacts.evidence.roots import Root, Roots
from runfacts.model.canonical import new_hasher
from runfacts.model.credentials import without_tokens
from runfacts.model.manifest import Entry, Role
from runfacts.model.paths import normal, path_problem
from runfacts.model.snapshot import Snapshot
from runfacts.model.table import ALGORITHM, VIEW_ALGORITHM, Slice, Table
from runfacts.model.text import is_unicode, without_credentials
from runfacts.urls import FILE_DATABASES, is_url, scheme_of

DATASET_KEYS = ("path", "root", "partition", "version", "exclude", "table", "incremental")


class Place(Struct, frozen=True, kw_only=True):
    """Where a dataset lies, or why that is not known."""

    path: str | None = None  # a path, glob or URL; with `root` or `database`, a name below it
    root: str | None = None
    database: str | None = None  # a database's URL
    own_root: Root | None = None  # used if no configured root holds it
    rows: Slice = ()  # a partition's rows, in a database table
    view: bool = False  # a database's view, digested by its definition and not by its rows
    snapshot: Snapshot | None = None  # the version or the slice that is meant, of a Delta or Iceberg table
    exclude: tuple[str, ...] = ()
    format: str | None = None  # "pickle" tells compare that other bytes need not mean other values
    unresolved: str | None = None


class Dataset(Struct, frozen=True, kw_only=True):
    """Something that a step reads or writes."""

    id: str
    place: Place = Place()
    partition: str | None = None
    version: str | None = None
    table: TableRequest = None
    incremental: bool = False
    frame: object = None  # a data frame in memory, which gets a table digest if tables are asked for
    digest: Table | None = None  # a database table's, if it was taken through the step's own connection
    content: bytes | None = None  # the canonical bytes of a value that has no place
    expects_producer: bool = False  # the orchestrator says that another step writes it
    producer_hint: str | None = None  # the id of the manifest that the orchestrator says wrote it
    observed: bool = False

    def placed(self, **changes: Any) -> "Dataset":
        """Return this dataset with some fields of its place changed."""
        return replace(self, place=replace(self.place, **changes))


def dataset_from(id: str, options: Mapping[str, Any], *, role: Role, prefix: str = "") -> Dataset:
    """Parse a user's declaration. A relative path is left for the caller to anchor.

    `prefix` is "runfacts/" for an orchestrator's metadata, whose other keys are ignored. Without one, a key
    that does not belong raises TypeError.
    """
    known = DATASET_KEYS if role == "output" else DATASET_KEYS[:-1]
    if not prefix and (unknown := [key for key in options if key not in known]):
        raise TypeError(f"an {role} takes no {unknown[0]!r}, only: {', '.join(known)}")
    path, root, partition, version, exclude, table, incremental = (
        options.get(prefix + key) for key in DATASET_KEYS
    )
    if is_url(str(path)):  # the URL of a remote path object is its str: fspath would download it or fail
        path = str(path)
    elif isinstance(path, str | os.PathLike):
        path = os.fsdecode(path)
    elif prefix and path is not None:
        raise SettingsError(f"an asset's {prefix}path must be a string")
    else:
        path = None
    if prefix and not isinstance(table, bool | Mapping | None):
        raise SettingsError(f"an asset's {prefix}table must be true, false or an object")
    patterns = (exclude,) if isinstance(exclude, str) else tuple(map(str, exclude or ()))
    return Dataset(
        id=str(id),
        place=Place(path=path, root=str(root) if root and path is not None else None, exclude=patterns),
        partition=None if partition is None else str(partition),
        version=None if version is None else str(version),
        table=dict(table) if isinstance(table, Mapping) else table,
        incremental=role == "output" and (incremental is True if prefix else bool(incremental)),
    )


def declare(dataset: Dataset, roots: Roots) -> Entry:
    """Return a dataset's entry as it is before anything is read."""
    place = dataset.place
    entry = Entry(
        id=without_credentials(dataset.id) or "_",
        partition=clean_label(dataset.partition),
        version=clean_label(dataset.version),
        exclude=tuple(sorted(set(map(without_tokens, place.exclude)))),
        format=place.format,
        table=Table(algorithm=VIEW_ALGORITHM if place.view else ALGORITHM, where=place.rows)
        if place.rows or place.view
        else None,
        snapshot=place.snapshot,
        unresolved=place.unresolved,
        observed=dataset.observed,
    )
    if dataset.content is not None and place.path is None:
        algorithms = sorted(roots.settings.algorithm)
        digests = {name: new_hasher(name, dataset.content).hexdigest() for name in algorithms}
        return replace(entry, kind="value", bytes=len(dataset.content), digests=digests, unresolved=None)
    try:
        root, path = _locate(place, roots)
    except UnresolvedError as error:
        return replace(entry, unresolved=place.unresolved or error.reason)
    return replace(entry, root=root, path=path)


def place_of(entry: Entry) -> Place:
    """Return the place that a recorded entry names."""
    rows = entry.table.where if entry.table else ()
    snapshot = entry.snapshot and Snapshot(where=entry.snapshot.where)
    view = entry.table is not None and entry.table.algorithm == VIEW_ALGORITHM
    return Place(
        path=entry.path,
        root=entry.root,
        rows=rows,
        view=view,
        snapshot=snapshot,
        exclude=entry.exclude,
        format=entry.format,
    )


def _locate(place: Place, roots: Roots) -> tuple[str | None, str]:
    if place.path is None:
        raise UnresolvedError("no-location")
    if without_tokens(place.path) != place.path and "://" not in place.path:
        raise UnresolvedError("may-hold-token")
    if place.database is not None:
        return roots.of_database(place.database, place.own_root), place.path
    if place.root is not None:
        if path_problem(place.path) or not is_unicode(place.path):
            raise UnresolvedError("outside-root")
        return place.root, normal(place.path)
    root, path = _locate_table(place.path, roots) or roots.locate(place.path, place.own_root)
    if without_tokens(path) != path:
        raise UnresolvedError("may-hold-token")
    return root, path


def _locate_table(url: str, roots: Roots) -> tuple[str, str] | None:
    if found := locate_table(url, roots.settings.roots):
        return found
    if scheme_of(url) in FILE_DATABASES and (
        split := split_address(url, roots.settings.start or os.getcwd())
    ):
        return roots.of_database(split[0], None), split[1]
    return None


def clean_label(label: str | None) -> str | None:
    """Cut credentials out of a partition, a version or the like."""
    return None if label is None else without_credentials(label)
