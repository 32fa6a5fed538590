"""`bundle`: a small store that holds one ancestry, and gives the same verdict on it as the whole store."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runfacts.errors import SettingsError
from runfacts.model.canonical import pretty
from runfacts.model.manifest import Manifest, tree_digests
from runfacts.model.reading import ParsedManifest
from runfacts.store.ancestry import Ancestry
from runfacts.store.attempts import attempt_from, slot_prefix
from runfacts.store.catalog import Catalog
from runfacts.store.copy import Copied, KeysToCopy, copy
from runfacts.store.layout import RecordKey, manifest_key
from runfacts.store.nodes import Node, Scope
from runfacts.store.records import Damage
from runfacts.store.refs import Resolved
from runfacts.store.runs import WholeRun
from runfacts.store.signatures import signatures_of
from runfacts.store.store import Store


class Bundled(Struct, frozen=True):
    """What `bundle` did."""

    ref: str  # what to verify in the bundle
    copied: Copied  # its `damaged` also names each ancestor that could not be found


def bundle(ancestry: Ancestry, destination: Store) -> Bundled:
    """Raises SettingsError, before anything is written, if the bundle could pass where the store does not."""
    source, subject, nodes = ancestry.catalog.store, ancestry.subject, ancestry.walk()
    if isinstance(subject, Resolved) and subject.loaded.damage:
        raise SettingsError(f"the manifest was changed after it was written: {subject.loaded.damage}")
    manifests = [node.manifest for node in nodes if node.manifest]
    lacking = [lack for node in nodes for lack in _lacks(node)]
    attempts = [keys for manifest in manifests for keys in _attempts_of(manifest, source)]
    tombstones = [node.tombstone for node in nodes if node.tombstone]
    if isinstance(subject, WholeRun):
        attempts += _attempts_in(subject, ancestry.catalog)
        tombstones += subject.pruned
    digests = sorted({digest for manifest in manifests for digest in tree_digests(manifest.run)})
    selection = KeysToCopy(
        manifests=[RecordKey("manifest", node.id) for node in reversed(nodes) if node.state != "missing"],
        listings=(RecordKey("listing", digest) for digest in digests),
        signatures=(key for node in nodes for key in signatures_of(source, node.id)),
        attempts=list({keys[0]: keys for keys in attempts}.values()),
        tombstones=sorted(tombstones, key=lambda key: key.path),
        given=_records_of(subject.loaded) if isinstance(subject, Resolved) and subject.is_file else {},
    )
    copied = copy(selection, source, destination)
    ref = f"run:{subject.name}" if isinstance(subject, WholeRun) else f"id:{subject.manifest.id[:12]}"
    return Bundled(ref, replace(copied, damaged=sorted([*copied.damaged, *lacking])))


def _lacks(node: Node) -> Iterator[Damage]:
    key = manifest_key(node.id)
    if node.state == "missing" and not node.is_pruned:
        yield Damage(key, "is an ancestor, and is not in the store", unknown=True)
    for origin in (origin for origin in node.origins if origin.unknown):
        if not origin.entry.producer_unknown or origin.producers != origin.entry.producers:
            # Only the rest of the store shows the miss: the manifest does not say so, or a producer that was
            # found since would seem to settle what it says.
            raise SettingsError(
                f"no manifest wrote all of the input {origin.entry.name} of {node.id[:12]}, and a bundle"
                " would show it as a source; deliver any spool first, or copy the store with runfacts sync"
            )
        yield Damage(key, f"no manifest is known to have written its input {origin.entry.name}", unknown=True)


def _attempts_of(manifest: Manifest, store: Store) -> Iterator[list[RecordKey]]:
    groups = store.attempts.records(slot_prefix(manifest.run))
    return (keys for keys in groups if attempt_from(keys).manifest_id == manifest.id)


def _attempts_in(run: WholeRun, catalog: Catalog) -> Iterator[list[RecordKey]]:
    """A step that failed left no manifest, and the run must not pass without it."""
    for attempt in catalog.attempts_of(run.run_id, None, Scope()):
        start = attempt.start
        context = start.run.context if start else None
        if context is None or context.job in (None, run.job):
            yield from catalog.store.attempts.records(attempt.id)


def _records_of(loaded: ParsedManifest) -> dict[RecordKey, bytes]:
    """Split a manifest's file into a store's records. Its payload keeps it in its own format."""
    manifest = loaded.manifest
    document = {**msgspec.json.decode(loaded.payload), "integrity": manifest.integrity}
    listings = {
        RecordKey("listing", digest): msgspec.json.encode(rows) for digest, rows in manifest.listings.items()
    }
    return {RecordKey("manifest", manifest.id): pretty(document), **listings}
