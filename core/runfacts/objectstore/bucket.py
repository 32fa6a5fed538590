"""What is asked of an object store, and how its answers are awaited.

Every request runs outside the caller's thread. So the caller can stop waiting at any moment, and a signal's
TimeoutError is never mistaken for the network's. A failure arrives as a fixed word, with no trace of the
client's own exception, whose text can hold a key.
"""

import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol, TypeVar

T = TypeVar("T")

Failure = Literal[
    "not-found",
    "no-bucket",
    "permission-denied",
    "no-credentials",
    "no-backend",
    "name-not-a-path",  # the URL has an empty, "." or ".." part
    "unreachable",
    "throttled",
    "other-size",  # the object is larger than was allowed, or ends before the range starts
    "unreadable",
]

_POLL_SECONDS = 0.1


class RemoteError(Exception):
    """A request that failed, with a fixed word for why."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class Info(NamedTuple):
    """What an object store says of one object."""

    key: str
    size: int
    modified: int  # whole seconds since 1970, which is all that every kind of request reports
    tag: str  # such as an ETag: another tag means that it was written, and the same tag means nothing
    regular: bool = True
    transcoded: bool = False  # the backend unpacks it, and so gives other bytes than are stored


class Part(NamedTuple):
    """The bytes of an object, or of a range of it."""

    data: bytes
    tag: str | None  # of the object that the bytes came from, if the answer says


class KeyPage(NamedTuple):
    """One page of the keys below a prefix."""

    objects: list[Info]
    folders: list[str]  # those whose content is not among `objects`; each ends in "/"
    token: str | None  # asks for the next page


class Bucket(Protocol):
    """The objects below a URL. Keys are relative to it, and "" is the URL itself. Nothing is cached."""

    concurrency: int
    most_deleted: int
    folders_only: bool  # it lists no prefix but "" and those that end in "/"

    def head(self, key: str) -> Future[Info]: ...

    def get(self, key: str, most: int, start: int | None = None) -> Future[Part]:
        """Fetch a whole object of at most `most` bytes, or that many from `start`."""

    def page(self, prefix: str, size: int, token: str | None = None, *, deep: bool = True) -> Future[KeyPage]:
        """List keys that start with `prefix`. `deep` is a wish: any page can name folders to list in turn."""

    def put(self, key: str, data: bytes) -> Future[None]:
        """Write an object atomically."""

    def delete(self, keys: Sequence[str]) -> Future[None]:
        """Delete up to `most_deleted` objects, in any order."""


def result(request: Future[T], check: Callable[[], None] = lambda: None, seconds: float = math.inf) -> T:
    """Wait this long for an answer. `check` is called now and then, and raises to give up sooner."""
    deadline = time.monotonic() + seconds
    try:
        while not request.done() and not wait([request], _POLL_SECONDS).done:
            check()
            if time.monotonic() > deadline:
                raise RemoteError("unreachable")
    finally:
        request.cancel()
    return request.result()


@contextmanager
def running_ahead(requests: Iterable[Future[T]], window: int) -> Iterator[Iterator[Future[T]]]:
    """Give the requests in order, while up to `window` of them run. Leaving cancels the rest."""
    started: deque[Future[T]] = deque()

    def in_order() -> Iterator[Future[T]]:
        for request in requests:
            started.append(request)
            if len(started) >= window:
                yield started.popleft()
        while started:
            yield started.popleft()

    try:
        yield in_order()
    finally:
        for request in started:
            request.cancel()


def in_background(
    work: Callable[[], T], name_failure: Callable[[BaseException], Failure] | None = None
) -> Future[T]:
    """Run a blocking call. Not in a thread pool, whose threads keep the process alive while a call hangs.

    `name_failure` turns a client's exception into a RemoteError.
    """
    request: Future[T] = Future()
    request.set_running_or_notify_cancel()

    def run() -> None:
        try:
            request.set_result(work())
        except BaseException as error:
            if name_failure is None or isinstance(error, RemoteError):
                request.set_exception(error)
            else:
                request.set_exception(RemoteError(name_failure(error)))

    threading.Thread(target=run, name="runfacts-request", daemon=True).start()
    return request
