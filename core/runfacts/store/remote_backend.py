"""A store below a URL. Every request ends within a bounded time."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TypeVar

from runfacts.errors import StoreError
from runfacts.model.text import without_credentials
from runfacts.objectstore import open_bucket
from runfacts.objectstore.bucket import Failure, RemoteError, result, running_ahead
from runfacts.store.files import too_large
from runfacts.urls import TEMPORARY_PREFIX

T = TypeVar("T")

_FIRST_PAGE = 20  # most look-ups want only the newest few hits
_PAGE = 1000
_SLOWEST_BYTES_PER_SECOND = 1_000_000
_CAUSES: dict[Failure, str] = {
    "not-found": "it does not exist",
    "no-bucket": "its bucket does not exist",
    "permission-denied": "access was denied",
    "no-credentials": "no credentials were found",
    "no-backend": "no fsspec backend is installed for it (for S3, install the extra s3)",
    "name-not-a-path": "its URL has an empty, '.' or '..' part",
    "unreachable": "its server does not answer",
    "throttled": "its server is too busy, and asks for fewer requests",
}


class ObjectBackend:
    """A store in an object store. A request may take `patience` seconds, besides uploading its data."""

    def __init__(self, url: str, patience: float) -> None:
        self._name = without_credentials(url)
        self._bucket = open_bucket(url)
        self._patience = patience

    def read(self, key: str, limit: int) -> bytes | None:
        with self._failing_to("read"):
            try:
                return self._await(self._bucket.get(key, limit)).data
            except RemoteError as error:
                if error.failure == "other-size":
                    raise too_large(limit) from None
                if error.failure == "not-found":
                    return None
                raise

    def write(self, key: str, data: bytes, durable: bool = True) -> None:
        with self._failing_to("written"):
            self._await(self._bucket.put(key, data), len(data))

    def mark(self, keys: Sequence[str]) -> None:
        self._await_all(self._bucket.put(key, b"") for key in keys)

    def remove(self, keys: Sequence[str]) -> None:
        size = self._bucket.most_deleted
        self._await_all(self._bucket.delete(keys[at : at + size]) for at in range(0, len(keys), size))

    def folders(self, prefix: str) -> list[str]:
        found, token = [], None
        while True:
            with self._failing_to("read"):
                page = self._await(self._bucket.page(prefix, _PAGE, token, deep=False))
            found += page.folders
            if (token := page.token) is None:
                return sorted(found)

    def keys(self, prefix: str) -> Iterator[str]:
        size, token = _FIRST_PAGE, None
        while True:
            with self._failing_to("read"):
                page = self._await(self._bucket.page(prefix, size, token))
            files = [info.key for info in page.objects if _is_file(info.key)]
            for key in sorted([*files, *page.folders]):
                yield from self.keys(key) if key.endswith("/") else [key]
            if page.token is None:
                return
            size, token = _PAGE, page.token

    def _await(self, request: Future[T], size: int = 0) -> T:
        return result(request, seconds=self._patience + size / _SLOWEST_BYTES_PER_SECOND)

    def _await_all(self, requests: Iterable[Future[None]]) -> None:
        with self._failing_to("written"), running_ahead(requests, self._bucket.concurrency) as in_order:
            for request in in_order:
                self._await(request)

    @contextmanager
    def _failing_to(self, action: str) -> Iterator[None]:
        try:
            yield
        except RemoteError as error:
            cause = _CAUSES.get(error.failure, "the request failed")
            raise StoreError(f"the store {self._name} cannot be {action}", cause) from None


def _is_file(key: str) -> bool:
    """An object store also takes names that no file can have, which would lead a copy out of its folder."""
    names = key.split("/")
    return not {"", ".", ".."} & set(names) and not names[-1].startswith(TEMPORARY_PREFIX)
