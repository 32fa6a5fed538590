"""Listings in a store. A long one is stored in pieces, which later listings of the same folder share.

A piece ends after a row whose name has a certain hash, so adding a file changes only the piece that it falls
in. The listing's own file then names its pieces, and its digest stays that of all the rows.
"""

import time
import zlib
from collections.abc import Iterator, Mapping

import msgspec
from msgspec import Struct

from runfacts.model.canonical import Listing, is_listing_of, new_hasher
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Hex
from runfacts.settings import Limits
from runfacts.store import index
from runfacts.store.backend import Backend, side_by_side
from runfacts.store.files import too_large
from runfacts.store.layout import RecordKey, copies_prefix, parse_keys
from runfacts.store.local_backend import LocalBackend

MOST_ROWS_WHOLE = 512
_FEWEST_ROWS_ON_AVERAGE = 128
_LONGEST_PIECE = 4  # times the average


class _InPieces(Struct, frozen=True):
    pieces: list[Hex]


def split(listing: Listing) -> Iterator[Listing]:
    """Cut a listing into pieces. Their average length is about the square root of its own."""
    average = max(_FEWEST_ROWS_ON_AVERAGE, 2 ** (len(listing).bit_length() // 2))
    start = 0
    for end, row in enumerate(listing, 1):
        is_boundary = zlib.crc32(row[0].encode()) % average == 0
        if is_boundary or end in (start + _LONGEST_PIECE * average, len(listing)):
            yield listing[start:end]
            start = end


def pieces_in(data: bytes) -> list[RecordKey]:
    """Return the pieces that a listing's file names. One that is whole, or damaged, names none."""
    try:
        return [RecordKey("piece", digest) for digest in msgspec.json.decode(data, type=_InPieces).pieces]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return []


class Listings:
    """Reads and writes a store's listings."""

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend = backend
        self._limit = limits.max_document_bytes
        self._is_local = isinstance(backend, LocalBackend)
        self._saved: set[str] = set()

    def save(self, listings: Mapping[str, Listing]) -> None:
        """Write what the store lacks. A listing that is there has its pieces and its markers."""
        for digest in listings.keys() - self._saved:
            key, listing = RecordKey("listing", digest), listings[digest]
            if self._is_wanted(key):
                stamp = 0 if self._is_local else time.time_ns() // 1000
                self._backend.mark(index.listing_markers(digest, listing, stamp))
                stored: Listing | _InPieces = listing
                if len(listing) > MOST_ROWS_WHOLE:
                    stored = _InPieces(list(side_by_side(self._save_piece, split(listing))))
                self._backend.write(key.path, msgspec.json.encode(stored))
            self._saved.add(digest)

    def take_as_saved(self, digests: set[str]) -> None:
        """Spare a remote store the question whether it holds the listings that one of its manifests names."""
        self._saved |= digests

    def get(self, digest: str) -> Listing | None:
        """Fetch a listing, or None if it or a piece is missing. Raises DocumentError if it is damaged."""
        data = self.read(RecordKey("listing", digest))
        return None if data is None else self.assemble(digest, data)

    def assemble(self, digest: str, data: bytes) -> Listing | None:
        """As `get`, for a listing whose own file is at hand."""
        pieces = pieces_in(data)
        files = (map if self._is_local else side_by_side)(self.read, pieces) if pieces else [data]
        listing: Listing = []
        size = 0
        for file in files:
            if file is None:
                return None
            if (size := size + len(file)) > self._limit:
                raise too_large(self._limit)
            try:
                listing += msgspec.json.decode(file, type=Listing)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise _mismatch(digest) from None
        if not is_listing_of(digest, listing):
            raise _mismatch(digest)
        return listing

    def read(self, key: RecordKey) -> bytes | None:
        """Return the file of a listing or a piece, also while `prune` has set it aside."""
        if (data := self._backend.read(key.path, self._limit)) is not None:
            return data
        # The usual name is tried again, since `prune` may have put the file back meanwhile.
        copies = (self._backend.read(copy.path, self._limit) for copy in [*self.copies(key), key])
        return next((data for data in copies if data is not None), None)

    def copies(self, key: RecordKey) -> list[RecordKey]:
        """Return the names under which the store holds a listing or a piece."""
        found = parse_keys(self._backend.keys(copies_prefix(key)))
        return [copy for copy in found if copy.kind == key.kind]

    def _save_piece(self, rows: Listing) -> str:
        data = msgspec.json.encode(rows)
        key = RecordKey("piece", new_hasher("blake3", data).hexdigest())
        if self._is_wanted(key):
            self._backend.write(key.path, data)
        return key.subject

    def _is_wanted(self, key: RecordKey) -> bool:
        """A local write skips a whole file by itself, and mends one that was cut off."""
        return self._is_local or next(self._backend.keys(key.path), None) is None


def _mismatch(digest: str) -> DocumentError:
    return DocumentError("invalid", f"its listing {digest[:12]} does not hash to its key")
