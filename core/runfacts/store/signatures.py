"""Signatures in a store: one envelope for each manifest and key."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from runfacts.signing.envelope import Envelope, open_envelope, seal_envelope
from runfacts.store.layout import RecordKey, signature_prefix
from runfacts.store.store import Store

if TYPE_CHECKING:
    from runfacts.signing.keys import PrivateKey


def save_signature(store: Store, manifest_id: str, payload: bytes, key: "PrivateKey") -> None:
    store.backend.write(RecordKey("signature", manifest_id, key.public.id).path, seal_envelope(payload, key))


def ensure_signature(store: Store, manifest_id: str, payload: bytes, key: "PrivateKey") -> bool:
    """Sign a manifest that may be signed already, and tell whether anything was written."""
    name, envelope = RecordKey("signature", manifest_id, key.public.id).path, seal_envelope(payload, key)
    there = store.backend.read(name, store.settings.max_document_bytes)
    if there == envelope:  # Ed25519 is deterministic, so any other bytes are damage
        return False
    if there is not None:
        store.backend.remove([name])
    store.backend.write(name, envelope)
    return True


def signatures_of(store: Store, manifest_id: str) -> Iterator[RecordKey]:
    """Yield the names of a manifest's signatures. The `detail` of each is the id of its key."""
    return store.records(signature_prefix(manifest_id))


def read_signature(store: Store, name: RecordKey) -> Envelope:
    """Raises DocumentError if the file is no envelope."""
    return open_envelope(store.backend.read(name.path, store.settings.max_document_bytes) or b"")
