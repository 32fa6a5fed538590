"""Which installed distribution a library's name comes from."""

import glob
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from runfacts.pycode.files import is_installed

# Many distributions share these packages, so more of a name is needed to tell its own.
_SHARED = {"airflow": 4, "google": 3, "azure": 3}


def is_vendored(file: str) -> bool:
    """Tell whether a file belongs to a distribution that `pip install --target` put somewhere."""
    folders = (os.path.join(os.path.abspath(folder), "") for folder in map(str, sys.path))
    holding = (folder for folder in folders if file.startswith(folder))
    return any(file[len(folder) :].partition("/")[0] in _installed_in(folder) for folder in holding)


@lru_cache(maxsize=64)
def _installed_in(folder: str) -> frozenset[str]:
    """Name the files and folders at the top of a folder that a distribution there lists as its own."""
    names: set[bytes] = set()
    for info in glob.glob(f"{glob.escape(folder)}*.dist-info"):
        names.update(line.replace(b",", b"/").partition(b"/")[0] for line in _record_of(info).splitlines())
    return frozenset(map(os.fsdecode, names))


def _record_of(info: str) -> bytes:
    """Return a distribution's list of its files."""
    with (
        suppress(FileNotFoundError, NotADirectoryError, PermissionError),
        open(f"{info}/RECORD", "rb") as record,
    ):
        return record.read()
    return b""


def distributions_of(names: Iterable[str]) -> tuple[str, ...]:
    """Return the distributions that hold these dotted names, spelled as `Runtime.packages` has them."""
    paths = {tuple(parts[: _SHARED.get(parts[0], 1)]) for parts in (name.split(".") for name in names)}
    places = (os.path.join(os.path.abspath(folder), "") for folder in map(str, sys.path))
    folders = [
        place for place in places if os.path.isdir(place) and (is_installed(place) or _installed_in(place))
    ]
    wanted = (path for path in paths if path[0] not in sys.stdlib_module_names)
    found = (_holders(folder, _package_in(folder, path)) for path in wanted for folder in folders)
    return tuple(sorted(set().union(*found)))


def _package_in(folder: str, path: tuple[str, ...]) -> tuple[str, ...]:
    while path[1:] and not os.path.isdir(os.path.join(folder, *path)):
        path = path[:-1]
    return path


@lru_cache(maxsize=1024)
def _holders(folder: str, path: tuple[str, ...]) -> list[str]:
    """Try the likeliest first: importlib.metadata reads every distribution's list of files."""
    infos = _infos_in(folder, os.stat(folder).st_ctime_ns)
    if (name := _spelled("-".join(path))) in infos:
        return [name]
    if not any(os.path.exists(os.path.join(folder, *path) + ending) for ending in ("", ".py")):
        return []
    marks = [f"\n{'/'.join(path)}{ending}".encode() for ending in ("/", ".py,")]
    parts = list(map(_spelled, path))
    for name in sorted(infos, key=lambda name: -sum(map(name.__contains__, parts))):
        if any(map((b"\n" + _record_of(folder + infos[name])).__contains__, marks)):
            return [name]
    return []


@lru_cache(maxsize=64)
def _infos_in(folder: str, changed_ns: int) -> dict[str, str]:
    """Return the distributions' folders by their names, the shortest first."""
    infos = {_spelled(name.partition("-")[0]): name for name in os.listdir(folder) if name.endswith("-info")}
    return {name: infos[name] for name in sorted(infos, key=lambda name: (len(name), name))}


def _spelled(name: str) -> str:
    return name.replace("_", "-").replace(".", "-").lower()
