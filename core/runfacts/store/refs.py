"""REFs: how people name a manifest on the command line and in Python."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from msgspec import Struct

from runfacts.errors import StoreError
from runfacts.model.attempt import Attempt
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.reading import MANIFEST_MARKS, ParsedManifest, read_manifest
from runfacts.model.text import is_unicode, without_credentials
from runfacts.store import names
from runfacts.store.catalog import Catalog
from runfacts.store.files import read_document
from runfacts.store.layout import MANIFESTS
from runfacts.store.nodes import Node
from runfacts.store.sniffing import may_hold
from runfacts.store.store import Store
from runfacts.urls import local_path

RUN_PREFIX = "run:"

_ID_PREFIX = re.compile(r"[0-9a-fA-F]{8,64}")
_STEPS_BACK = re.compile(r"(.+)~([0-9]{1,9})", re.DOTALL)


class Referent(NamedTuple):
    """One way to take NAME[@PARTITION][~N]."""

    kind: str  # step, path or dataset
    name: str
    partition: str | None
    back: int


class Resolved(Struct, frozen=True):
    """The manifest that a REF names."""

    loaded: ParsedManifest
    catalog: Catalog  # where its attempt, listings and ancestors are looked for
    is_file: bool = False
    dataset: str | None = None  # set if the REF named a dataset
    partition: str | None = None
    is_latest: bool = False  # the REF named a dataset or a step, and no particular run of it

    @property
    def manifest(self) -> Manifest:
        return self.loaded.manifest

    @property
    def outputs(self) -> list[Entry]:
        """Those that the REF is about. DATASET#PART is a part of DATASET."""
        outputs = (
            output
            for output in self.manifest.run.outputs
            if self.dataset in (None, output.id, (output.id or "").partition("#")[0])
        )
        return [output for output in outputs if self.partition in (None, output.partition)]

    @property
    def store(self) -> Store:
        return self.catalog.store

    @property
    def node(self) -> Node:
        return self.catalog.adopt(self.loaded)

    @property
    def attempt(self) -> Attempt | None:
        return self.store.attempt_of(self.manifest)


def is_run_ref(ref: str) -> bool:
    return ref.startswith(RUN_PREFIX)


def readings_of(name: str) -> list[tuple[str, str | None]]:
    """Return each way to read DATASET[@PARTITION], best first. Both an id and a partition can hold "@"."""
    splits = [(name[: at.start()], name[at.end() :]) for at in re.finditer("@", name)]
    return [(name, None), *reversed(splits)] if is_unicode(name) else []


def resolve(ref: str, catalog: Catalog) -> Resolved:
    """Try a REF as a file, a dataset's exact id, an id prefix, then NAME[@PARTITION][~N].

    NAME is a dataset, else a step, a path, or the end of a dataset's or a step's name.
    Raises DocumentError if it names nothing, or a manifest that cannot be used.
    """
    form, colon, rest = ref.partition(":")
    if is_run_ref(ref):
        example = f"runfacts log {without_credentials(ref)}"
        raise DocumentError(
            "unreadable", f"names a whole run, where one step is needed; {example} lists them"
        )
    if colon and form == "file" and not (rest.startswith("//") and _by_dataset(ref, catalog)):
        return _from_file(local_path(ref).removeprefix("file:"), catalog)
    if colon and form in ("id", "dataset") and is_unicode(ref):
        found = _by_id(rest, catalog) if form == "id" else _by_dataset(rest, catalog)
    elif os.path.lexists(ref):
        # A dataset may be named after its data file, which can be huge, or locked by this very process.
        with suppress(StoreError):
            if not ref.endswith(".json") and is_unicode(ref) and (found := _latest(catalog, ref, None, 0)):
                return found
        try:
            return _from_file(ref, catalog)
        except DocumentError:
            if (found := _from_store(ref, catalog)) is None:
                raise
    else:
        found = _from_store(ref, catalog)
    if found is None:
        raise DocumentError("unreadable", _unknown(ref, catalog))
    return found


def _unknown(ref: str, catalog: Catalog) -> str:
    name, store = without_credentials(ref), catalog.store.name
    if not is_unicode(ref):
        return f"{name} names nothing in the store {store}"
    text = ref.removeprefix("dataset:")
    if (stepped := _STEPS_BACK.fullmatch(text)) and _from_store(stepped[1], catalog):
        return f"{name} goes back further than the store {store} does"
    for dataset, _ in readings_of(text)[1:]:
        if _latest(catalog, dataset, None, 0):
            command = f"runfacts log {without_credentials(dataset)}"
            return f"{name} names a partition that never ran; {command} lists the others"
    near = names.near_matches(text, catalog) if text == ref else []
    hint = f"did you mean {' or '.join(near)}?" if near else "runfacts log lists what ran"
    return f"{name} is no file or step, and no dataset or id in the store {store}; {hint}"


def _history(catalog: Catalog, nodes: Iterator[Node]) -> Iterator[ParsedManifest | DocumentError]:
    """Yield the manifests whose attempts stand.

    A damaged, lost or pruned one keeps its place, so the run before it can be reached, but not as the latest.
    """
    for node in nodes:
        if node.error is not None:
            yield _naming(node.id, node.error)
        elif node.is_pruned:
            yield _naming(node.id, DocumentError("unreadable", "was pruned"))
        elif catalog.is_lost(node):
            yield _naming(node.id, DocumentError("unreadable", "is missing, although its step succeeded"))
        elif node.loaded and (node.manifest is None or catalog.store.may_be_producer(node.manifest)):
            yield node.loaded


def _naming(manifest_id: str, error: DocumentError) -> DocumentError:
    if error.problems[0].pointer:
        return error
    return DocumentError(error.fault, f"{error} (the stored manifest {manifest_id[:12]})")


def _from_file(path: str, catalog: Catalog) -> Resolved:
    if not may_hold(path, *MANIFEST_MARKS):
        raise DocumentError("invalid", "is a large file that names no manifest's schema")
    loaded = read_manifest(read_document(path, catalog.settings.max_document_bytes), catalog.settings)
    folder, name = os.path.split(os.path.abspath(path))
    if os.path.basename(folder) + "/" == MANIFESTS and name == f"{loaded.manifest.id}.json":
        # That store knows how the attempt ended.
        catalog = Catalog(Store(catalog.settings, os.path.dirname(folder)))
    return Resolved(loaded, catalog, is_file=True)


def _from_store(ref: str, catalog: Catalog) -> Resolved | None:
    if not is_unicode(ref):
        return None
    found = _latest(catalog, ref, None, 0) or _by_id(ref, catalog) or _by_dataset(ref, catalog)
    return found or _by_other_name(ref, catalog)


def _by_id(prefix: str, catalog: Catalog) -> Resolved | None:
    if not _ID_PREFIX.fullmatch(prefix):
        return None
    prefix = prefix.lower()
    ids = [prefix] if len(prefix) == 64 else catalog.ids_starting(prefix)
    found = {manifest_id: loaded for manifest_id in ids if (loaded := catalog.store.load(manifest_id))}
    if len(found) > 1:
        raise DocumentError("unreadable", f"{prefix} is the start of several ids: {', '.join(found)}")
    if not found and (tombstone := catalog.store.tombstone_of(prefix)) and tombstone.kind == "pruned":
        raise _naming(tombstone.subject, DocumentError("unreadable", "was pruned"))
    return next((Resolved(loaded, catalog) for loaded in found.values()), None)


def _by_dataset(ref: str, catalog: Catalog) -> Resolved | None:
    return next(filter(None, (_latest(catalog, *reading) for reading in _readings(ref))), None)


def other_meanings(ref: str, catalog: Catalog) -> Iterator[Referent]:
    """Yield what a name that is no dataset's id may stand for, best first, whether or not that has run.

    The search for a longer name is made last, and only if asked. It raises DocumentError if it finds several.
    """
    for name, partition, back in _readings(ref) if ref and not _ID_PREFIX.fullmatch(ref) else ():
        yield Referent("step", name, partition, back)
        if partition is None:
            yield Referent("path", name, None, back)
        if long := names.long_name(name, catalog):
            yield Referent(*long, partition, back)


def _by_other_name(ref: str, catalog: Catalog) -> Resolved | None:
    latest: dict[str, Callable[[Catalog, str, str | None, int], Resolved | None]]
    latest = {"step": _latest_of_step, "path": _latest_at, "dataset": _latest}
    found = (
        latest[kind](catalog, name, partition, back)
        for kind, name, partition, back in other_meanings(ref, catalog)
    )
    return next(filter(None, found), None)


def _readings(ref: str) -> Iterator[tuple[str, str | None, int]]:
    """Yield each way to read NAME[@PARTITION][~N]."""
    stepped = _STEPS_BACK.fullmatch(ref)
    for text, back in [(ref, 0), *([(stepped[1], int(stepped[2]))] if stepped else [])]:
        yield from ((name, partition, back) for name, partition in readings_of(text))


def _latest(catalog: Catalog, dataset: str, partition: str | None, back: int) -> Resolved | None:
    loaded = _nth(catalog, catalog.writers_of(dataset, partition, catalog.scope), back)
    return (
        Resolved(loaded, catalog, dataset=dataset, partition=partition, is_latest=not back)
        if loaded
        else None
    )


def _latest_of_step(catalog: Catalog, step: str, partition: str | None, back: int) -> Resolved | None:
    loaded = _nth(catalog, names.runs_of_step(step, partition, catalog), back)
    if loaded and back:
        _refuse_past_pruned(catalog, loaded.manifest, loaded.manifest.run.outputs, partition)
    return Resolved(loaded, catalog, is_latest=not back) if loaded else None


def _latest_at(catalog: Catalog, path: str, _: str | None, back: int) -> Resolved | None:
    for manifest, output in islice(names.writers_at(path, catalog), back, back + 1):
        if back:
            _refuse_past_pruned(catalog, manifest, [output], output.partition)
        if loaded := catalog.get(manifest.id).loaded:
            return Resolved(loaded, catalog, False, output.id, output.partition, not back)
    return None


def _refuse_past_pruned(
    catalog: Catalog, manifest: Manifest, outputs: Iterable[Entry], partition: str | None
) -> None:
    """Only a dataset's history shows where runs were pruned, so a count by any other name must ask it."""
    for output in outputs:
        nodes = catalog.writers_of(output.id or "", partition and output.partition, catalog.scope)
        for node in takewhile(lambda node: node.id != manifest.id, nodes):
            if node.is_pruned:
                raise _naming(node.id, DocumentError("unreadable", "was pruned"))


def _nth(catalog: Catalog, nodes: Iterator[Node], back: int) -> ParsedManifest | None:
    loaded = next(islice(_history(catalog, nodes), back, None), None)
    if isinstance(loaded, DocumentError):
        raise loaded
    return loaded
