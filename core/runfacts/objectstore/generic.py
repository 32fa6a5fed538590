"""Any other fsspec backend, through the calls that all of them have."""

import inspect
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from datetime import datetime
from threading import Lock
from typing import Any, TypeVar

from runfacts.objectstore.bucket import Failure, Info, KeyPage, Part, RemoteError, in_background
from runfacts.urls import TEMPORARY_PREFIX

T = TypeVar("T")

# Backends do not agree on these names.
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "created")
_TAGS = ("etag", "ETag", "generation")


class GenericBucket:
    """The objects below a URL of any fsspec backend."""

    concurrency = 8
    most_deleted = 1
    folders_only = False

    def __init__(self, url: str) -> None:
        self._url = url
        self._connections: dict[int, tuple[Any, str]] = {}  # by process, since none survives a fork
        self._turns: dict[int, Lock] = {}

    def head(self, key: str) -> Future[Info]:
        def describe(files: Any, base: str) -> Info:
            details = files.info(_path(base, key))
            if details["type"] == "directory":
                raise RemoteError("not-found")
            return _info(key, details)

        return self._send(describe)

    def get(self, key: str, most: int, start: int | None = None) -> Future[Part]:
        def fetch(files: Any, base: str) -> Part:
            path = _path(base, key)
            if start is not None:
                return Part(files.cat_file(path, start=start, end=start + most), None)
            if files.size(path) > most:
                raise RemoteError("other-size")
            return Part(files.cat_file(path), None)

        return self._send(fetch)

    def page(self, prefix: str, size: int, token: str | None = None, *, deep: bool = True) -> Future[KeyPage]:
        """One folder at a time: `find` would skip a folder that it cannot read."""
        folder = prefix[: prefix.rfind("/") + 1]

        def list_folder(files: Any, base: str) -> KeyPage:
            path, page = _path(base, folder), KeyPage([], [], None)
            try:
                listed = files.ls(path, detail=True, **_narrowing(files, prefix[len(folder) :]))
            except (FileNotFoundError, NotADirectoryError):
                return page
            inside = [details for details in listed if details["name"].strip("/") != path.strip("/")]
            for details in inside:
                key = folder + details["name"].rstrip("/").rpartition("/")[2]
                if key.startswith(prefix) and details["type"] == "directory":
                    page.folders.append(key + "/")
                elif key.startswith(prefix):
                    page.objects.append(_info(key, details))
            if not listed and prefix == folder and files.isdir(path):
                page.objects.append(Info(folder, 0, 0, ""))  # as S3 marks an empty directory
            return page

        return self._send(list_folder)

    def put(self, key: str, data: bytes) -> Future[None]:
        def write(files: Any, base: str) -> None:
            path = _path(base, key)
            if files.async_impl:  # an object store, where a write is atomic
                files.pipe_file(path, data)
                return
            folder = path.rpartition("/")[0]
            temporary = f"{folder}/{TEMPORARY_PREFIX}{os.urandom(8).hex()}"
            files.makedirs(folder, exist_ok=True)
            files.pipe_file(temporary, data)
            files.mv(temporary, path)

        return self._send(write)

    def delete(self, keys: Sequence[str]) -> Future[None]:
        def remove(files: Any, base: str) -> None:
            for key in keys:
                if files.exists(path := _path(base, key)):
                    files.rm_file(path)

        return self._send(remove)

    def _send(self, work: Callable[[Any, str], T]) -> Future[T]:
        def run() -> T:
            process = os.getpid()
            with self._turns.setdefault(process, Lock()):
                if process not in self._connections:
                    self._connections[process] = _connect(self._url)
                files, base = self._connections[process]
                files.invalidate_cache()
                if not files.async_impl:  # one connection, which threads must not share
                    return work(files, base)
            return work(files, base)

        return in_background(run, _name_failure)


def _connect(url: str) -> tuple[Any, str]:
    import fsspec

    scheme, _, rest = url.partition("://")
    if scheme.lower() not in {*fsspec.available_protocols(), *fsspec.registry}:
        raise RemoteError("no-backend")
    files, base = fsspec.url_to_fs(f"{scheme.lower()}://{rest}", skip_instance_cache=True)
    return files, base


def _narrowing(files: Any, start: str) -> dict[str, str]:
    """Ask only for the names that start so, where the backend can: gcsfs does."""
    can_narrow = files.async_impl and "prefix" in inspect.signature(files._ls).parameters
    return {"prefix": start} if start and can_narrow else {}


def _path(base: str, key: str) -> str:
    return f"{base.rstrip('/')}/{key}".rstrip("/") if key else base


def _info(key: str, details: dict[str, Any]) -> Info:
    written = next((details[name] for name in _TIMES if details.get(name)), 0)
    seconds = written.timestamp() if isinstance(written, datetime) else written
    tag = next((details[name] for name in _TAGS if details.get(name)), written)
    regular = details["type"] == "file" and not details.get("islink")
    modified = int(seconds) if isinstance(seconds, int | float) else 0
    transcoded = details.get("contentEncoding") == "gzip"  # in Google Cloud Storage
    return Info(key, int(details["size"]), modified, str(tag).strip('"'), regular, transcoded)


def _name_failure(error: BaseException) -> Failure:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return "not-found"
    # gcsfs has no class for a refusal.
    is_forbidden = isinstance(error, OSError) and str(error).startswith("Forbidden")
    if isinstance(error, PermissionError) or is_forbidden or getattr(error, "code", None) == 401:
        return "permission-denied"
    if isinstance(error, ImportError):
        return "no-backend"
    return "unreachable" if isinstance(error, ConnectionError | TimeoutError) else "unreadable"
