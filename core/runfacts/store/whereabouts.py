"""Finding the store and the roots with no set-up.

A manifest names its roots and never says where they lay. So each user's machine remembers that, by the
store's real path and the code location. A copy of a project is another location, and finds nothing.
"""

import os
import re
from collections.abc import Mapping, Sequence

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from runfacts.settings import STORE_NAME, Settings, load_settings, with_default_root
from runfacts.store.files import write_atomically
from runfacts.store.lasting import is_inside
from runfacts.urls import is_url


class _Location(msgspec.Struct):
    folders: list[str]  # a command that is run in, or just above, one of these is about this location
    roots: dict[str, str] = {}  # a base may be "$NAME", which stands for that variable's value


def remember(settings: Settings, folders: Sequence[str], roots: Mapping[str, str]) -> None:
    """Note where a step's implicit roots lay. `folders` are its project's, the code root first."""
    file = os.path.join(_folder(settings.store), _name(os.path.realpath(folders[0])))
    earlier = _read(file)
    home = os.path.expanduser("~")  # which holds the project's copies too
    own = [folders[0], *(folder for folder in folders if not is_inside(home, folder))]
    known = _Location(sorted(set(map(os.path.realpath, own))), {**earlier.roots, **roots})
    if known == earlier:
        return
    try:
        os.makedirs(os.path.dirname(file), mode=0o700, exist_ok=True)
        write_atomically(file, msgspec.json.encode(known), sync=False)
    except OSError as error:  # a worker's home may be read-only or full
        if error.errno is None:  # a framework's timeout
            raise


def reader_settings(*overrides: Mapping[str, object]) -> Settings:
    """Load the settings of a command that reads a store, with what earlier runs here have left."""
    settings = with_default_root(load_settings(*overrides))
    if settings.store_is_default and not os.path.isdir(settings.store) and settings.file is None:
        homes = (os.environ.get("DAGSTER_HOME"), os.environ.get("AIRFLOW_HOME", "~/airflow"))
        stores = (os.path.abspath(os.path.expanduser(f"{home}/{STORE_NAME}")) for home in homes if home)
        settings = replace(settings, store=next(filter(os.path.isdir, stores), settings.store))
    roots = {name: base for name, base in _recall(settings.store).items() if name not in settings.roots}
    return replace(settings, roots={**roots, **settings.roots}, remembered=tuple(sorted(roots)))


def _recall(store: str) -> dict[str, str]:
    """Return the roots that the code locations around the working directory agree on."""
    folder, here = _folder(store), os.getcwd()
    names = os.listdir(folder) if os.path.isdir(folder) else []
    locations = [_read(os.path.join(folder, name)) for name in names]
    inside = [known for known in locations if any(is_inside(here, at) for at in known.folders)]
    bases: dict[str, set[str]] = {}
    for known in inside or [known for known in locations if any(is_inside(at, here) for at in known.folders)]:
        for name, base in known.roots.items():
            bases.setdefault(name, set()).add(os.path.expandvars(base) if _is_variable(base) else base)
    agreed = {name: found.pop() for name, found in bases.items() if len(found) == 1}
    return {name: base for name, base in agreed.items() if not _is_variable(base)}


def _is_variable(base: str) -> bool:
    return re.fullmatch(r"(?:\w+:///)?\$\w+", base) is not None


def _read(file: str) -> _Location:
    try:
        with open(file, "rb") as stream:
            return msgspec.json.decode(stream.read(), type=_Location)
    except (FileNotFoundError, NotADirectoryError, PermissionError, msgspec.DecodeError):
        return _Location([])


def _folder(store: str) -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(
        f"{state}/runfacts/roots/{_name(store if is_url(store) else os.path.realpath(store))}"
    )


def _name(location: str) -> str:
    return blake3(os.fsencode(location)).hexdigest(12)
