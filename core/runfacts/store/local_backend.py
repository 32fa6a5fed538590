"""A store in a directory.

Most of a step's files are the index's empty markers, and two things keep them from costing inodes. Those that
are made together are hard links to one file. And while a store is young, a marker that would need a new
folder goes into one of 256 shared ones, under a name that spells out its key.
"""

import errno
import heapq
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby

from runfacts.errors import StoreError, cause_of, is_interrupt
from runfacts.store.files import read_bounded, write_atomically
from runfacts.urls import TEMPORARY_PREFIX

_INDEX = "index/"
_SHARED = f"{_INDEX}shared/"
_SHARABLE = re.compile(rf"{_INDEX}([a-z-]+)/([0-9a-f]{{2}})([0-9a-f])/([^/.]*)")
_FULL_FOLDER = 512  # a look-up reads a whole shared folder
_UNCOUNTED = 16
_TRIES = 5  # to create a file, since `prune` removes the folders that it finds empty
_NO_RENAME = "its file system lacks an operation such as renaming; for a mounted bucket, give its s3:// URL"

# By shared folder: how many markers may go in before it is counted again, or None once it is full. A marker
# is found in either place, so this may be out of date.
_room: dict[str, int | None] = {}


class LocalBackend:
    """The files of a store below a local folder."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def read(self, key: str, limit: int) -> bytes | None:
        with self._failing_to("read"):
            try:
                return read_bounded(self._path(key), limit, ours=True)
            except FileNotFoundError:
                return None

    def write(self, key: str, data: bytes, durable: bool = True) -> None:
        path = self._path(key)
        with self._failing_to("written"):
            # A file of another size was cut off or damaged, and is mended by writing it again.
            with suppress(FileNotFoundError):
                if os.path.getsize(path) == len(data) and os.path.isfile(path):
                    return
            _create(path, lambda path: write_atomically(path, data, sync=durable))

    def mark(self, keys: Sequence[str]) -> None:
        twin = None
        with self._failing_to("written"):
            for key in keys:
                path = self._place_for(key)
                _create(path, partial(_touch, twin=twin))
                twin = path

    def keys(self, prefix: str) -> Iterator[str]:
        if shared := _shared(prefix):  # one question's markers, which lie in two folders and no deeper
            return (prefix + rest for rest in sorted({*self._endings(prefix), *self._endings(shared)}))
        found = self._walk(prefix)
        # Times are not shared, and nor is a key that has folders of its own.
        is_wide = prefix.count("/") <= 2 and not prefix.endswith("time/")
        if not (is_wide and (prefix.startswith(_INDEX) or _INDEX.startswith(prefix))):
            return found
        own = (key for key in found if not key.startswith(_SHARED))
        others = sorted(key for key in map(_unshared, self._walk(_SHARED)) if key.startswith(prefix))
        return (key for key, _ in groupby(heapq.merge(own, others)))

    def folders(self, prefix: str) -> list[str]:
        return [key for key in self._list(prefix) if key.endswith("/")]

    def remove(self, keys: Sequence[str]) -> None:
        with self._failing_to("written"):
            places = [place for key in keys for place in (key, _shared(key)) if place]
            for place in places:
                with suppress(FileNotFoundError):
                    os.unlink(self._path(place))
            for folder in {os.path.dirname(place) for place in places}:
                self._remove_if_empty(folder)

    def _path(self, key: str) -> str:
        return f"{self._folder}/{key}"

    def _place_for(self, key: str) -> str:
        path, shared = self._path(key), _shared(key)
        if shared is None or os.path.isdir(os.path.dirname(path)):
            return path
        folder = self._path(os.path.dirname(shared))
        if (room := _room.get(folder, 0)) == 0:
            count = 0
            with suppress(FileNotFoundError):
                count = len(os.listdir(folder))
            room = min(_FULL_FOLDER - count, _UNCOUNTED) if count < _FULL_FOLDER else None
        _room[folder] = room and room - 1
        return self._path(shared) if room else path

    def _endings(self, prefix: str) -> list[str]:
        """Return the rest of each name in one folder that starts like this."""
        folder, _, start = prefix.rpartition("/")
        with self._failing_to("read"), suppress(FileNotFoundError):
            return [name[len(start) :] for name in os.listdir(self._path(folder)) if name.startswith(start)]
        return []

    def _walk(self, prefix: str) -> Iterator[str]:
        for key in self._list(prefix):
            if key.endswith("/"):
                yield from self._walk(key)
            else:
                yield key

    def _list(self, prefix: str) -> list[str]:
        start = prefix.rpartition("/")[2]
        folder = prefix.removesuffix(start)
        with self._failing_to("read"), suppress(FileNotFoundError), os.scandir(self._path(folder)) as entries:
            return sorted(
                folder + entry.name + ("/" if entry.is_dir(follow_symlinks=False) else "")
                for entry in entries
                if entry.name.startswith(start) and not entry.name.startswith(TEMPORARY_PREFIX)
            )
        return []

    def _remove_if_empty(self, folder: str) -> None:
        try:
            while "/" in folder:
                os.rmdir(self._path(folder))
                folder = os.path.dirname(folder)
        except OSError as error:
            if is_interrupt(error):
                raise

    @contextmanager
    def _failing_to(self, action: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if is_interrupt(error):
                raise
            cause = _NO_RENAME if error.errno in (errno.ENOSYS, errno.ENOTSUP) else cause_of(error)
            raise StoreError(f"the store {self._folder} cannot be {action}", cause) from None


def _shared(key: str) -> str | None:
    """Return the name in a shared folder of a marker, or of the start of one, if it can have one."""
    found = _SHARABLE.fullmatch(key)
    return found and f"{_SHARED}{found[2]}/{found[1]}.{found[2]}{found[3]}.{found[4]}"


def _unshared(place: str) -> str:
    return _INDEX + place.rpartition("/")[2].replace(".", "/")


def _create(path: str, make: Callable[[str], None]) -> None:
    for _ in range(_TRIES):
        with suppress(FileNotFoundError):
            return make(path)
        with suppress(FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
    return make(path)


def _touch(path: str, twin: str | None) -> None:
    if twin is not None:
        try:
            return os.link(twin, path)
        except OSError as error:  # such as a file system with no links, or a file with too many
            if is_interrupt(error):
                raise
    return os.close(os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NONBLOCK, 0o666))
