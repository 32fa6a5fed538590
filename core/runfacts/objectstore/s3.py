"""S3, request by request.

The file-like calls of s3fs list a whole prefix before they return, cache what they list, and reopen a dropped
download. So s3fs supplies the configured client, and the requests are made here.
"""

import asyncio
import os
import random
import re
import selectors
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from datetime import datetime
from functools import cache, partial
from typing import Any, TypeVar

from runfacts.model.text import without_credentials
from runfacts.objectstore.bucket import Failure, Info, KeyPage, Part, RemoteError, in_background

T = TypeVar("T")
Answer = dict[str, Any]

_CONNECTIONS = 32
_BORROWED_CONNECTIONS = 8  # a boto3 client has ten, and complains of more
_CLIENT_DEFAULTS = {
    "max_pool_connections": _CONNECTIONS,
    "connect_timeout": 5,
    "read_timeout": 15,
    "user_agent": "runfacts",  # botocore would compose its own twice for each request
}
_THROTTLED_PAUSES_SECONDS = (1, 2, 4, 8)  # at most, before each further round of botocore's tries
_FIRST_BYTE = {"Range": "bytes=0-0"}
_KEY_FILES = {"AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials", "AWS_CONFIG_FILE": "~/.aws/config"}
# An access point's ARN stands for a bucket, and has slashes of its own.
_BUCKET_AND_FOLDER = r"(?s)(arn:[^/]*:(?:outpost/[^/]+/)?(?:accesspoint|bucket)/[^/]+|[^/]*)/?(.*)"
_BY_STATUS: dict[int, Failure] = {
    401: "permission-denied",
    403: "permission-denied",
    404: "not-found",
    416: "other-size",
    429: "throttled",
    503: "throttled",
}
_BY_CODE: dict[str, Failure] = {
    "NoSuchBucket": "no-bucket",
    **dict.fromkeys(("ExpiredToken", "InvalidToken", "TokenRefreshRequired"), "permission-denied"),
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
    """The objects below an s3:// URL."""

    most_deleted = 1000

    def __init__(self, url: str, client: Any = None) -> None:
        self._name, folder = re.findall(_BUCKET_AND_FOLDER, without_credentials(url).partition("://")[2])[0]
        self.folders_only = self._name.endswith("--x-s3")  # a directory bucket
        self._base = folder.rstrip("/") + "/" if folder.strip("/") else ""
        # Amazon keeps such parts of a key, and other servers drop them from some requests.
        self._is_path = not {"", ".", ".."} & {self._name, *self._base.split("/")[:-1]}
        self._borrowed = client
        self._configuration = _configuration()
        self.concurrency = _CONNECTIONS if client is None else _BORROWED_CONNECTIONS

    def head(self, key: str) -> Future[Info]:
        if not (whole := (self._base + key).rstrip("/")):
            return _failed("not-found")  # the bucket itself is no object
        return self._send("head_object", lambda found: _info(key, found["ContentLength"], found), Key=whole)

    def get(self, key: str, most: int, start: int | None = None) -> Future[Part]:
        span = {} if start is None else {"Range": f"bytes={start}-{start + most - 1}"}
        whole = (self._base + key).rstrip("/")
        return self._send("get_object", lambda got: Part(got["Body"], _tag(got)), most, Key=whole, **span)

    def page(self, prefix: str, size: int, token: str | None = None, *, deep: bool = True) -> Future[KeyPage]:
        def read(answer: Answer) -> KeyPage:
            skip = len(self._base)
            return KeyPage(
                [_info(item["Key"][skip:], item["Size"], item) for item in answer.get("Contents", ())],
                [item["Prefix"][skip:] for item in answer.get("CommonPrefixes", ())],
                answer["NextContinuationToken"] if answer["IsTruncated"] else None,
            )

        options = ({"ContinuationToken": token} if token else {}) | ({} if deep else {"Delimiter": "/"})
        return self._send("list_objects_v2", read, Prefix=self._base + prefix, MaxKeys=size, **options)

    def put(self, key: str, data: bytes) -> Future[None]:
        return self._send("put_object", lambda _: None, Key=self._base + key, Body=data)

    def delete(self, keys: Sequence[str]) -> Future[None]:
        def read(answer: Answer) -> None:
            # The request succeeds even where each of its keys is refused.
            for code in {error.get("Code") for error in answer.get("Errors", ())} - {"NoSuchKey"}:
                raise RemoteError("permission-denied" if code == "AccessDenied" else "unreadable")

        objects = [{"Key": self._base + key} for key in keys]
        return self._send("delete_objects", read, Delete={"Objects": objects, "Quiet": True})

    def _send(self, method: str, read: Callable[[Answer], T], most: int = 0, /, **fields: Any) -> Future[T]:
        if not self._is_path:
            return _failed("name-not-a-path")
        fields["Bucket"] = self._name
        if self._borrowed is not None:
            return in_background(lambda: read(_call(self._borrowed, method, fields, most)), _name_failure)
        try:
            files, loop = _client(self._configuration)
        except ImportError:
            return _failed("no-backend")

        async def request() -> T:
            try:
                return read(await self._call_patiently(files, method, fields, most))
            except Exception as error:
                failure = error.failure if isinstance(error, RemoteError) else _name_failure(error)
            raise RemoteError(failure)

        return asyncio.run_coroutine_threadsafe(request(), loop)

    async def _call_patiently(self, files: Any, method: str, fields: Answer, most: int) -> Answer:
        """Try again after a pause if the server is busy, and with the new keys if they were rotated."""
        pauses = [] if "AWS_MAX_ATTEMPTS" in os.environ else list(_THROTTLED_PAUSES_SECONDS)
        while True:
            try:
                return await _call_async(files, method, fields, most)
            except Exception as error:
                failure = _name_failure(error)
                if failure == "throttled" and pauses:
                    await asyncio.sleep(pauses.pop(0) * random.SystemRandom().uniform(0.5, 1))
                    continue
                if failure not in ("permission-denied", "no-credentials"):
                    raise
                self._configuration = _configuration()
                refused, files = files, _client(self._configuration)[0]
                if files is refused:
                    raise


def _call(client: Any, method: str, fields: Answer, most: int) -> Answer:
    try:
        answer: Answer = getattr(client, method)(**fields)
    except Exception as error:
        if _hides_its_code(error, method):
            client.get_object(**fields, **_FIRST_BYTE)["Body"].close()
        raise
    if "Body" in answer:
        with closing(answer["Body"]) as body:
            _check_size(answer, most)
            answer["Body"] = body.read()
    return answer


async def _call_async(files: Any, method: str, fields: Answer, most: int) -> Answer:
    await files.set_session()
    files.session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_parse_time)
    call = partial(files._call_s3, **fields, **files.req_kw)  # the underscore marks fsspec's coroutines
    try:
        answer: Answer = await call(method)
    except Exception as error:
        if _hides_its_code(error, method):
            (await call("get_object", **_FIRST_BYTE))["Body"].close()
        raise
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


def _configuration() -> int:
    """Return a number that changes with the AWS_ variables and with the files that hold keys."""
    state: list[object] = [item for item in os.environ.items() if item[0].startswith("AWS_")]
    for variable, default in _KEY_FILES.items():
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            info = os.stat(os.path.expanduser(os.environ.get(variable, default)))
            state.append((variable, info.st_ino, info.st_ctime_ns, info.st_size))
    return hash(frozenset(state))


def _client(configuration: int) -> tuple[Any, asyncio.AbstractEventLoop]:
    process = os.getpid()
    # Threads that begin together must get one loop: a client's connections work on no other.
    with _turns.setdefault(process, threading.Lock()):
        return _file_system(process, configuration), _loop(process)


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
    """One for each process and configuration. It is never the one that the step itself uses."""
    from fsspec.config import conf
    from s3fs import S3FileSystem

    retries = {"mode": os.environ.get("AWS_RETRY_MODE", "standard")}  # botocore finds the number of tries
    options = {**_CLIENT_DEFAULTS, "retries": retries, **conf.get("s3", {}).get("config_kwargs", {})}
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


def _refusal(error: BaseException) -> tuple[int, str] | None:
    """Return the status and the code that the server answered with, if it did."""
    for wrapped in (error, error.__cause__):  # s3fs wraps the server's refusals
        if isinstance(answer := getattr(wrapped, "response", None), dict):
            status = answer.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return status, answer.get("Error", {}).get("Code", "")
    return None


def _hides_its_code(error: BaseException, method: str) -> bool:
    """An answer to HEAD has no body, so only a GET can tell an expired token from another bad request."""
    return method == "head_object" and _refusal(error) == (400, "400")


def _name_failure(error: BaseException) -> Failure:
    if refusal := _refusal(error):
        status, code = refusal
        return _BY_CODE.get(code, _BY_STATUS.get(status, "unreachable" if status >= 500 else "unreadable"))
    names = (kind.__name__ for kind in type(error).__mro__)
    return next((_BY_CLASS[name] for name in names if name in _BY_CLASS), "unreadable")
