"""REFs: how people name a manifest on the command line and in Python."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from runfacts.errors import StoreError
from runfacts.model.attempt import Attempt
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Manifest
from runfacts.model.reading import MANIFEST_MARKS, ParsedManifest, read_manifest
from runfacts.model.text import is_unicode, without_credentials
from runfacts.store import index
from runfacts.store.files import read_document
from runfacts.store.sniffing import may_hold
from runfacts.store.store import MANIFESTS, Store, manifest_key
from runfacts.urls import local_path

RUN_PREFIX = "run:"

_ID_PREFIX = re.compile(r"[0-9a-fA-F]{8,64}")
_STEPS_BACK = re.compile(r"(.+)~([0-9]{1,9})", re.DOTALL)


class Resolved(Struct, frozen=True):
    """The manifest that a REF names."""

    loaded: ParsedManifest
    store: Store  # where its attempt, listings and ancestors are looked for
    is_file: bool = False
    dataset: str | None = None  # set if the REF named a dataset
    partition: str | None = None

    @property
    def manifest(self) -> Manifest:
        return self.loaded.manifest

    @property
    def attempt(self) -> Attempt | None:
        return self.store.attempt_of(self.manifest)


def is_run_ref(ref: str) -> bool:
    return ref.startswith(RUN_PREFIX)


def resolve(ref: str, store: Store) -> Resolved:
    """Try a REF as a file, a dataset's exact id, an id prefix, then DATASET[@PARTITION][~N].

    Raises DocumentError if it names nothing, or a manifest that cannot be used.
    """
    form, colon, rest = ref.partition(":")
    if is_run_ref(ref):
        example = f"runfacts log {without_credentials(ref)}"
        raise DocumentError(
            "unreadable", f"names a whole run, where one step is needed; {example} lists them"
        )
    if colon and form == "file" and not (rest.startswith("//") and _by_dataset(ref, store)):
        return _from_file(local_path(ref).removeprefix("file:"), store)
    if colon and form in ("id", "dataset") and is_unicode(ref):
        found = _by_id(rest, store) if form == "id" else _by_dataset(rest, store)
    elif os.path.lexists(ref):
        # A dataset may be named after its data file, which can be huge, or locked by this very process.
        with suppress(StoreError):
            if not ref.endswith(".json") and is_unicode(ref) and (found := _latest(store, ref, None, 0)):
                return found
        try:
            return _from_file(ref, store)
        except DocumentError:
            if (found := _from_store(ref, store)) is None:
                raise
    else:
        found = _from_store(ref, store)
    if found is None:
        name = without_credentials(ref)
        stepped = _STEPS_BACK.fullmatch(ref.removeprefix("dataset:")) if is_unicode(ref) else None
        if stepped and _by_dataset(stepped[1], store):
            raise DocumentError("unreadable", f"{name} goes back further than the store {store.name} does")
        raise DocumentError(
            "unreadable",
            f"{name} is no file, and no dataset or id in the store {store.name}; runfacts log lists what ran",
        )
    return found


def load_one(store: Store, manifest_id: str) -> ParsedManifest | None:
    """As `Store.load`, but one file that cannot be read is a DocumentError, and does not hide the others."""
    try:
        return store.load(manifest_id)
    except StoreError as error:
        next(store.backend.keys(manifest_key(manifest_id)), None)  # raises in turn if the store is to blame
        raise DocumentError("unreadable", f"cannot be read: {str(error).rpartition(': ')[2]}") from None


def _history(store: Store, dataset: str, partition: str | None) -> Iterator[ParsedManifest | DocumentError]:
    """Yield the manifests that wrote a dataset and whose attempts stand, newest first.

    A damaged or lost one keeps its place, so the run before it can be reached, but not as the latest.
    """
    environment = store.settings.environment
    for hit in index.by_dataset(dataset, partition).hits(store.backend):
        try:
            loaded = load_one(store, hit.id)
        except DocumentError as error:
            yield _naming(hit.id, error)
            continue
        if loaded is None:
            if store.is_lost(hit.id):
                yield _naming(hit.id, DocumentError("unreadable", "is missing, although its step succeeded"))
            continue
        run = loaded.manifest.run
        wrote = any(output.id == dataset and partition in (None, output.partition) for output in run.outputs)
        if loaded.damage or (
            wrote and environment in (None, run.environment) and store.may_be_producer(loaded.manifest)
        ):
            yield loaded


def _naming(manifest_id: str, error: DocumentError) -> DocumentError:
    if error.problems[0].pointer:
        return error
    return DocumentError(error.fault, f"{error} (the stored manifest {manifest_id[:12]})")


def _from_file(path: str, store: Store) -> Resolved:
    if not may_hold(path, *MANIFEST_MARKS):
        raise DocumentError("invalid", "is a large file that names no manifest's schema")
    loaded = read_manifest(read_document(path, store.settings.max_document_bytes), store.settings)
    folder, name = os.path.split(os.path.abspath(path))
    if os.path.basename(folder) + "/" == MANIFESTS and name == f"{loaded.manifest.id}.json":
        store = Store(store.settings, os.path.dirname(folder))  # that store knows how the attempt ended
    return Resolved(loaded, store, is_file=True)


def _from_store(ref: str, store: Store) -> Resolved | None:
    if not is_unicode(ref):
        return None
    return _latest(store, ref, None, 0) or _by_id(ref, store) or _by_dataset(ref, store)


def _by_id(prefix: str, store: Store) -> Resolved | None:
    if not _ID_PREFIX.fullmatch(prefix):
        return None
    prefix = prefix.lower()
    hits = {prefix} if len(prefix) == 64 else {hit.id for hit in index.by_id(prefix).hits(store.backend)}
    found = {one: loaded for one in sorted(hits) if one.startswith(prefix) and (loaded := store.load(one))}
    if len(found) > 1:
        raise DocumentError("unreadable", f"{prefix} is the start of several ids: {', '.join(found)}")
    return next((Resolved(loaded, store) for loaded in found.values()), None)


def _by_dataset(ref: str, store: Store) -> Resolved | None:
    readings = [(ref, 0)]
    if stepped := _STEPS_BACK.fullmatch(ref):
        readings.append((stepped[1], int(stepped[2])))
    for name, back in readings:
        # Both an id and a partition can hold "@", so each split is tried.
        splits = [(name[: at.start()], name[at.end() :]) for at in re.finditer("@", name)]
        for dataset, partition in [(name, None), *reversed(splits)]:
            if found := _latest(store, dataset, partition, back):
                return found
    return None


def _latest(store: Store, dataset: str, partition: str | None, back: int) -> Resolved | None:
    loaded = next(islice(_history(store, dataset, partition), back, None), None)
    if isinstance(loaded, DocumentError):
        raise loaded
    return None if loaded is None else Resolved(loaded, store, dataset=dataset, partition=partition)
