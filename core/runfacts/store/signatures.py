"""Signatures in a store: one envelope for each manifest and key."""

from typing import TYPE_CHECKING

from runfacts.signing.envelope import seal_envelope
from runfacts.store.store import Store

if TYPE_CHECKING:
    from runfacts.signing.keys import PrivateKey

SIGNATURES = "signatures/"


def signature_prefix(manifest_id: str) -> str:
    return f"{SIGNATURES}{manifest_id}/"


def signature_key(manifest_id: str, key_id: str) -> str:
    return f"{signature_prefix(manifest_id)}{key_id}.json"


def save_signature(store: Store, manifest_id: str, payload: bytes, key: "PrivateKey") -> None:
    store.backend.write(signature_key(manifest_id, key.public.id), seal_envelope(payload, key))


def ensure_signature(store: Store, manifest_id: str, payload: bytes, key: "PrivateKey") -> bool:
    """Sign a manifest that may be signed already, and tell whether anything was written."""
    name, envelope = signature_key(manifest_id, key.public.id), seal_envelope(payload, key)
    there = store.backend.read(name, store.settings.max_document_bytes)
    if there == envelope:  # Ed25519 is deterministic, so any other bytes are damage
        return False
    if there is not None:
        store.backend.remove([name])
    store.backend.write(name, envelope)
    return True
