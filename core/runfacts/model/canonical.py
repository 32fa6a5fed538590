"""The canonical form (RFC 8785) and the digests made from it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec
from blake3 import blake3

SAFE_INTEGER = 2**53 - 1
TREE_SUFFIX = "-tree"

Listing = list[tuple[str, int, str]]


class Hasher(Protocol):
    def update(self, data: Any, /) -> object: ...
    def hexdigest(self) -> str: ...


def hasher_type(algorithm: str) -> Callable[[bytes], Hasher]:
    if algorithm == "blake3":
        return blake3
    import hashlib

    return hashlib.sha256


def new_hasher(algorithm: str, data: bytes = b"", *, threads: int = 1) -> Hasher:
    # A number of threads gives the hasher a pool of its own. The shared pool would hang after a fork.
    return blake3(data, max_threads=threads) if algorithm == "blake3" else hasher_type(algorithm)(data)


def canonical(value: Any) -> bytes:
    """Return the RFC 8785 form of plain JSON data."""
    return msgspec.json.encode(_prepared(value), order="sorted")


def _prepared(value: Any) -> Any:
    """Leave to rfc8785 only what msgspec writes otherwise: floats, huge integers and the order of some keys.

    msgspec is fifty times faster.
    """
    if isinstance(value, dict) and "".join(value).isascii():
        return {key: item if type(item) is str else _prepared(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_prepared(item) for item in value]
    if isinstance(value, str) or value is None or (isinstance(value, int) and abs(value) <= SAFE_INTEGER):
        return value
    import rfc8785

    return msgspec.Raw(rfc8785.dumps(value))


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
