"""DSSE envelopes over the bytes that a manifest's id hashes. No I/O."""

import base64
from typing import TYPE_CHECKING, Final

import msgspec
from msgspec import Struct

from runfacts.model.canonical import pretty
from runfacts.model.documents import DocumentError, parse_json

if TYPE_CHECKING:
    from runfacts.signing.keys import PrivateKey, PublicKey

PAYLOAD_TYPE: Final = "application/vnd.runfacts.manifest+json"


class _Signature(Struct, frozen=True):
    sig: str
    keyid: str | None = None  # a hint that nothing authenticates, so it is written and never used


class _Document(Struct, frozen=True, rename="camel"):
    """DSSE has readers ignore unknown keys."""

    payload: str
    payload_type: str
    signatures: list[_Signature]


class Envelope(Struct, frozen=True):
    payload: bytes
    signatures: list[bytes]

    def is_signed_by(self, key: "PublicKey") -> bool:
        message = signed_bytes(self.payload)
        return any(key.accepts(signature, message) for signature in self.signatures)


def signed_bytes(payload: bytes) -> bytes:
    """Return DSSE's pre-authentication encoding, which binds the payload to its type."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def seal_envelope(payload: bytes, key: "PrivateKey") -> bytes:
    signature = _Signature(base64.b64encode(key.sign(signed_bytes(payload))).decode(), key.public.id)
    return pretty(_Document(base64.b64encode(payload).decode(), PAYLOAD_TYPE, [signature]))


def open_envelope(data: bytes) -> Envelope:
    """Parse an envelope without checking its signatures, or raise DocumentError."""
    try:
        document = msgspec.convert(parse_json(data), _Document)
        envelope = Envelope(_decode(document.payload), [_decode(one.sig) for one in document.signatures])
    except (msgspec.ValidationError, ValueError):
        raise DocumentError("invalid", "is not a DSSE envelope") from None
    if document.payload_type != PAYLOAD_TYPE:
        raise DocumentError("invalid", f"is not of the type {PAYLOAD_TYPE}")
    return envelope


def _decode(text: str) -> bytes:
    """DSSE allows either base64 alphabet, and some writers leave the padding out."""
    return base64.b64decode(text + "=" * (-len(text) % 4), altchars=b"-_", validate=True)
