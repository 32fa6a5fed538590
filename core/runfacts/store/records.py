"""A store's files, taken one by one: whether each is intact, and the index markers that follow from it.

Copying and reindexing share this.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.model.attempt import Declarations, End, Start
from runfacts.model.canonical import Listing, is_listing_of, new_hasher
from runfacts.model.documents import DocumentError, parse_json
from runfacts.model.manifest import Integrity, tree_digests
from runfacts.model.reading import read_manifest
from runfacts.settings import Limits
from runfacts.signing.envelope import open_envelope
from runfacts.store import attempts, index
from runfacts.store.layout import FOLDERS, LISTINGS, RecordKey, manifest_key
from runfacts.store.listings import pieces_in
from runfacts.store.store import Store

_ATTEMPT_MODELS: dict[str, type] = {"start": Start, "more": Declarations, "end": End}
T = TypeVar("T")


class Damage(Struct, frozen=True, order=True):
    """A file of a store that cannot be used."""

    key: str
    problem: str
    unknown: bool = False  # it may be intact: it could not be read, or a later release wrote it


class Examined(Struct, frozen=True):
    """What reading one record found."""

    data: bytes | None  # None if the file is missing or could not be read
    markers: list[str] = []
    damage: Damage | None = None
    listings: tuple[str, ...] = ()  # the digests of those that an intact manifest names
    pieces: list[RecordKey] = []  # of a listing


def lost_listing(digest: str) -> Damage:
    return Damage(RecordKey("listing", digest).path, "is missing, although a manifest names it", unknown=True)


def lost_manifest(manifest_id: str) -> Damage:
    return Damage(
        manifest_key(manifest_id), "is missing, although the attempt that wrote it succeeded", unknown=True
    )


def exit_code(damaged: list[Damage]) -> int:
    """As in a report, what is unknown outranks what is known to be wrong."""
    return max((2 if damage.unknown else 1 for damage in damaged), default=0)


def promised_manifest(keys: list[RecordKey]) -> str | None:
    """Return the id of an attempt's manifest if it succeeded. Any other may never have been written."""
    return attempts.attempt_from(keys).manifest_id if any(key.is_success for key in keys) else None


def examine(store: Store, key: RecordKey) -> Examined:
    """Read one record. Raises StoreError only if the store itself does not answer."""
    try:
        if key.kind in ("listing", "piece"):
            data = store.listings.read(key)
        else:
            data = store.backend.read(key.path, store.settings.max_document_bytes)
        return Examined(None) if data is None else judge(key, data, store)
    except DocumentError as error:
        return Examined(None, damage=Damage(key.path, str(error), unknown=True))
    except StoreError as error:
        store.holds(key.path)  # raises in turn, unless this one file is to blame
        return Examined(None, damage=Damage(key.path, str(error), unknown=True))


def judge(key: RecordKey, data: bytes, store: Store) -> Examined:
    """Tell whether these bytes are what a record of that name must hold."""
    try:
        if key.kind == "manifest":
            return _manifest(key, data, store.settings)
        if key.kind == "listing":
            return _listing(key, data, store)
        if key.kind == "piece" and new_hasher("blake3", data).hexdigest() != key.subject:
            raise DocumentError("invalid", "it does not hash to its name")
        if key.kind == "signature":
            _check_envelope(key.subject, data)
        elif key.kind in _ATTEMPT_MODELS and not key.is_only_a_name:
            _decode(data, _ATTEMPT_MODELS[key.kind], "an attempt's record")
    except DocumentError as error:
        return Examined(data, damage=Damage(key.path, str(error), unknown=error.fault == "too-new"))
    return Examined(data)


def attempt_markers(keys: list[RecordKey], *stores: Store) -> list[str]:
    """Index an attempt. A spool may hold only part of one, so its start is sought in each store."""
    attempt_id, manifest_id = keys[0].subject, attempts.attempt_from(keys).manifest_id
    try:
        start = next(filter(None, (store.attempts.read_start(attempt_id) for store in stores)), None)
        amended = any(key.kind == "more" for key in keys)
        amendments = stores[0].attempts.read_amendments(attempt_id) if amended else []
    except StoreError:
        return []  # examining the file reports it
    if start is None:
        return []
    outputs = [
        watched.entry
        for declared in filter(None, (start.declared, *amendments))
        for watched in declared.outputs
    ]
    manifest = None
    with suppress(StoreError):  # one that cannot be read needs a stand-in as well
        manifest = next(filter(None, (store.intact(manifest_id) for store in stores if manifest_id)), None)
    outputs += manifest.run.outputs if manifest else ()
    time = attempts.time_of(attempt_id)
    markers = index.attempt_markers(attempt_id, time, start.run, outputs)
    if manifest is None and (promised := promised_manifest(keys)):
        markers += index.stand_in_markers(promised, time, outputs)
    return markers


def markers_of(targets: Collection[str], markers: Iterable[str]) -> Iterator[str]:
    """Yield the markers that point to one of these manifests or attempts."""
    endings = {index.Key("").marker(0, target)[len(index.inverted_time(0)) :] for target in targets}
    lengths = set(map(len, endings))
    return (marker for marker in markers if any(marker[-length:] in endings for length in lengths))


def is_store(store: Store) -> bool:
    return any(next(store.records(folder), None) for folder in FOLDERS)


def is_empty(store: Store) -> bool:
    """Tell whether a location holds no file but markers, which an interrupted write can leave alone."""
    return all(key.startswith(index.PREFIX) for key in store.backend.keys(""))


def require_store(store: Store) -> None:
    """Refuse a mistyped location, which would otherwise read as an empty store."""
    if not is_store(store):
        raise StoreError(f"there is no store at {store.name}: it holds no manifest and no attempt")


def _manifest(key: RecordKey, data: bytes, limits: Limits) -> Examined:
    loaded, name = read_manifest(data, limits), key.subject
    problem = loaded.damage or (None if loaded.manifest.id == name else "it is not the manifest of its name")
    # A damaged manifest is indexed too, under its name: the run before it must not pass for the latest.
    markers = index.manifest_markers(replace(loaded.manifest, integrity=Integrity("blake3", name)))
    if problem:
        return Examined(data, markers, Damage(key.path, problem))
    named = tree_digests(loaded.manifest.run) - loaded.manifest.listings.keys()
    return Examined(data, markers, listings=tuple(named))


def _listing(key: RecordKey, data: bytes, store: Store) -> Examined:
    if not (pieces := pieces_in(data)):
        listing = _decode(data, Listing, "a listing")
        if not is_listing_of(key.subject, listing):
            raise DocumentError("invalid", "it does not hash to its name")
        return Examined(data, index.listing_markers(key.subject, listing))
    try:
        is_whole = store.listings.assemble(key.subject, data) is not None
        damage = None if is_whole else Damage(key.path, "a piece of it is missing", unknown=True)
    except DocumentError:
        damage = Damage(key.path, "its pieces do not hash to its name")
    return Examined(data, damage=damage, pieces=pieces)


def listing_keys(store: Store) -> list[RecordKey]:
    """Return the usual name of each listing, also of one that `prune` has set aside."""
    digests = dict.fromkeys(key.subject for key in store.records(LISTINGS) if key.kind == "listing")
    return [RecordKey("listing", digest) for digest in digests]


def _check_envelope(manifest_id: str, data: bytes) -> None:
    """Whether the signature is good takes a key to say. This only asks what it is a signature of."""
    payload = open_envelope(data).payload
    if all(new_hasher(algorithm, payload).hexdigest() != manifest_id for algorithm in ("blake3", "sha256")):
        raise DocumentError("invalid", "it signs other content than the manifest of its name")


def _decode(data: bytes, model: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=model)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        if isinstance(error, msgspec.ValidationError) and _is_too_new(data, model):
            raise DocumentError("too-new", f"is {what} of a later release") from None
        raise DocumentError("invalid", f"is not {what}") from None


def _is_too_new(data: bytes, model: type) -> bool:
    from runfacts.model.shapes import shape_problems

    problems = shape_problems(parse_json(data), model)
    return bool(problems) and all(problem.is_unknown for problem in problems)
