"""S3, request by request.

The file-like calls of s3fs list a whole prefix before they return, cache what they list, and reopen a dropped
download. So s3fs supplies the configured client, and the requests are made here.
"""

import asyncio
import os
import selectors
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from runfacts.model.text import without_credentials
from runfacts.store.remote.bucket import Failure, Info, Page, Part, RemoteError, in_background

T = TypeVar("T")
Answer = dict[str, Any]

_CONNECTIONS = 32
_BORROWED_CONNECTIONS = 8  # a boto3 client has ten, and complains of more
_CLIENT_DEFAULTS = {
    "max_pool_connections": _CONNECTIONS,
    "connect_timeout": 5,
    "read_timeout": 15,
    "retries": {"mode": "standard", "total_max_attempts": 3},
    "user_agent": "runfacts",  # botocore would compose its own twice for each request
}
_BY_STATUS: dict[int, Failure] = {
    401: "permission-denied",
    403: "permission-denied",
    404: "not-found",
    416: "other-size",
}
_BY_CODE: dict[str, Failure] = {
    "NoSuchBucket": "no-bucket",
    "ExpiredToken": "permission-denied",
    "InvalidObjectState": "unreadable",  # archived
}
# By name, since the classes of botocore and aiohttp move between releases.
_BY_CLASS: dict[str, Failure] = {
    **dict.fromkeys(
        ("NoCredentialsError", "PartialCredentialsError", "CredentialRetrievalError", "ProfileNotFound"),
        "no-credentials",
    ),
    **dict.fromkeys(
        ("ConnectionError", "HTTPClientError", "IncompleteReadError", "ClientPayloadError", "TimeoutError"),
        "unreachable",
    ),
    **dict.fromkeys(("SSOError", "TokenRetrievalError"), "no-credentials"),  # the login has expired
    "ClientConnectionError": "unreachable",
    "ParamValidationError": "no-bucket",  # no bucket can have that name
    "ImportError": "no-backend",
}

_turns: dict[int, threading.Lock] = {}  # by process, since a fork can copy one that is held


class S3Bucket:
    def __init__(self, url: str, client: Any = None) -> None:
        self._name, _, folder = without_credentials(url).partition("://")[2].partition("/")
        self._base = folder.rstrip("/") + "/" if folder.strip("/") else ""
        # Amazon keeps such parts of a key, and other servers drop them from some requests.
        self._is_path = not {"", ".", ".."} & {self._name, *self._base.split("/")[:-1]}
        self._borrowed = client
        self._configuration = hash(frozenset(item for item in os.environ.items() if item[0][:4] == "AWS_"))
        self.concurrency = _CONNECTIONS if client is None else _BORROWED_CONNECTIONS

    def head(self, key: str) -> Future[Info]:
        if not (whole := (self._base + key).rstrip("/")):
            return _failed("not-found")  # the bucket itself is no object
        return self._send("head_object", lambda found: _info(key, found["ContentLength"], found), Key=whole)

    def get(self, key: str, most: int, start: int | None = None) -> Future[Part]:
        span = {} if start is None else {"Range": f"bytes={start}-{start + most - 1}"}
        whole = (self._base + key).rstrip("/")
        return self._send("get_object", lambda got: Part(got["Body"], _tag(got)), most, Key=whole, **span)

    def page(self, prefix: str, size: int, token: str | None = None, *, deep: bool = True) -> Future[Page]:
        def read(answer: Answer) -> Page:
            skip = len(self._base)
            return Page(
                [_info(item["Key"][skip:], item["Size"], item) for item in answer.get("Contents", ())],
                [item["Prefix"][skip:] for item in answer.get("CommonPrefixes", ())],
                answer["NextContinuationToken"] if answer["IsTruncated"] else None,
            )

        options = ({"ContinuationToken": token} if token else {}) | ({} if deep else {"Delimiter": "/"})
        return self._send("list_objects_v2", read, Prefix=self._base + prefix, MaxKeys=size, **options)

    def put(self, key: str, data: bytes) -> Future[None]:
        return self._send("put_object", lambda _: None, Key=self._base + key, Body=data)

    def delete(self, key: str) -> Future[None]:
        return self._send("delete_object", lambda _: None, Key=self._base + key)

    def _send(self, method: str, read: Callable[[Answer], T], most: int = 0, /, **fields: Any) -> Future[T]:
        if not self._is_path:
            return _failed("name-not-a-path")
        fields["Bucket"] = self._name
        if self._borrowed is not None:
            return in_background(lambda: read(_call(self._borrowed, method, fields, most)), _name_failure)
        process = os.getpid()
        try:
            # Threads that begin together must get one loop: a client's connections work on no other.
            with _turns.setdefault(process, threading.Lock()):
                files, loop = _file_system(process, self._configuration), _loop(process)
        except ImportError:
            return _failed("no-backend")

        async def request() -> T:
            try:
                return read(await _call_async(files, method, fields, most))
            except Exception as error:
                failure = error.failure if isinstance(error, RemoteError) else _name_failure(error)
            raise RemoteError(failure)

        return asyncio.run_coroutine_threadsafe(request(), loop)


def _call(client: Any, method: str, fields: Answer, most: int) -> Answer:
    answer: Answer = getattr(client, method)(**fields)
    if "Body" in answer:
        with closing(answer["Body"]) as body:
            _check_size(answer, most)
            answer["Body"] = body.read()
    return answer


async def _call_async(files: Any, method: str, fields: Answer, most: int) -> Answer:
    await files.set_session()
    files.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    answer: Answer = await files._call_s3(method, **fields)  # fsspec's mark for a coroutine is the underscore
    if "Body" in answer:
        with closing(answer["Body"]) as body:
            _check_size(answer, most)
            answer["Body"] = await body.read()
    return answer


def _parse_time(text: str) -> Any:
    """Most of a listing's time would go into botocore's parser, which takes a date in any form."""
    try:
        return datetime.fromisoformat(text.replace("Z", "+00:00"))
    except ValueError:
        from botocore.utils import parse_timestamp

        return parse_timestamp(text)


def _check_size(answer: Answer, most: int) -> None:
    if answer.get("ContentLength", 0) > most:
        raise RemoteError("other-size")


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a forked child has no copy of the thread."""
    # Unlike epoll, poll keeps no state in the kernel, which a child would share and could change.
    loop = asyncio.SelectorEventLoop(selectors.PollSelector())
    loop.set_exception_handler(lambda *_: None)  # idle connections end with the process, which is no news
    threading.Thread(target=loop.run_forever, name="runfacts-s3", daemon=True).start()
    return loop


@cache
def _file_system(process: int, configuration: int) -> Any:
    """One for each process and state of the AWS_ variables. It is never the one that the step itself uses."""
    from fsspec.config import conf
    from s3fs import S3FileSystem

    options = {**_CLIENT_DEFAULTS, **conf.get("s3", {}).get("config_kwargs", {})}
    files = S3FileSystem(asynchronous=True, skip_instance_cache=True, config_kwargs=options)
    files.retries = 1  # botocore retries already
    return files


def _info(key: str, size: int, described: Answer) -> Info:
    return Info(key, size, int(described["LastModified"].timestamp()), _tag(described))


def _tag(described: Answer) -> str:
    return str(described.get("ETag", "")).removeprefix("W/").strip('"')


def _failed(failure: Failure) -> Future[Any]:
    request: Future[Any] = Future()
    request.set_exception(RemoteError(failure))
    return request


def _name_failure(error: BaseException) -> Failure:
    for one in (error, error.__cause__):  # s3fs wraps the server's refusals
        if isinstance(answer := getattr(one, "response", None), dict):
            status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            usual = _BY_STATUS.get(status, "unreachable" if status >= 500 else "unreadable")
            return _BY_CODE.get(answer.get("Error", {}).get("Code"), usual)
    names = (kind.__name__ for kind in type(error).__mro__)
    return next((_BY_CLASS[name] for name in names if name in _BY_CLASS), "unreadable")
