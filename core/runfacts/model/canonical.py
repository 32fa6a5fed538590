"""The canonical form (RFC 8785) and the digests made from it."""

from collections.abc import Mapping
from typing import Any, Protocol

import msgspec
from blake3 import blake3

SAFE_INTEGER = 2**53 - 1
TREE_SUFFIX = "-tree"

Listing = list[tuple[str, int, str]]


class Hasher(Protocol):
    def update(self, data: Any, /) -> object: ...
    def hexdigest(self) -> str: ...


def new_hasher(algorithm: str, data: bytes = b"") -> Hasher:
    if algorithm == "blake3":
        return blake3(data)
    import hashlib

    return hashlib.sha256(data)


def canonical(value: Any) -> bytes:
    """Return the RFC 8785 form of plain JSON data."""
    if _is_simple(value):
        return msgspec.json.encode(value, order="sorted")
    import rfc8785

    return rfc8785.dumps(value)


def _is_simple(value: Any) -> bool:
    """msgspec is fifty times faster, and differs only on floats, huge integers and the order of some keys."""
    if isinstance(value, dict):
        return "".join(value).isascii() and all(map(_is_simple, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_simple, value))
    return isinstance(value, str) or value is None or (isinstance(value, int) and abs(value) <= SAFE_INTEGER)


def payload_of(document: Mapping[str, Any]) -> bytes:
    """Return the bytes that a document's id hashes."""
    return canonical({key: value for key, value in document.items() if key not in ("integrity", "listings")})


def listing_digest(listing: Listing, algorithm: str) -> str:
    # A listing holds only strings and sizes, which msgspec writes in canonical form.
    return new_hasher(algorithm, msgspec.json.encode(listing)).hexdigest()


def is_listing_of(digest: str, listing: Listing) -> bool:
    return any(listing_digest(listing, algorithm) == digest for algorithm in ("blake3", "sha256"))


def short_hash(*parts: str | int | None, digits: int = 32) -> str:
    """Return a name of fixed length for a tuple of users' names, safe in any file system."""
    return blake3(msgspec.json.encode(parts)).hexdigest()[:digits]


def pretty(value: Any) -> bytes:
    """Return JSON as we write it to files: sorted keys, two-space indent, a final line feed."""
    return msgspec.json.format(msgspec.json.encode(value, order="sorted"), indent=2) + b"\n"
