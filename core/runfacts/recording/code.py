"""A step's code: the files that it names, and the project's modules as they were loaded."""

import operator
import os
import sys
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from runfacts.errors import is_interrupt
from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.observe import Observer
from runfacts.evidence.roots import CODE, Root, Roots
from runfacts.model.canonical import Listing, new_hasher
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry
from runfacts.model.text import printable, without_credentials
from runfacts.settings import Limits, Settings
from runfacts.store.files import read_bounded

_SITE_FOLDERS = ("site-packages", "dist-packages")
_OUR_PACKAGES = ("runfacts", "runfacts_dagster", "runfacts_airflow", "runfacts_meltano")


def code_root_of(file: str) -> str:
    """Return the folder that holds a module's top package."""
    folder = os.path.dirname(os.path.abspath(file))
    while os.path.isfile(os.path.join(folder, "__init__.py")) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    return folder


def command_text() -> bytes | None:
    """Return the program of `python -c`, which is in no file."""
    return (
        os.fsencode(sys.orig_argv[-len(sys.argv)])
        if sys.argv[:1] == ["-c"] and len(sys.argv) < len(sys.orig_argv)
        else None
    )


def declare_code(location: str, roots: Roots, code_root: str | None) -> Entry:
    try:
        root, path = roots.locate(location, Root(CODE, code_root) if code_root else None)
    except UnresolvedError as error:
        name = printable(without_credentials(location)).rpartition("/")[2].strip(".")
        return Entry(path=name or "_", unresolved=error.reason)
    return Entry(root=root, path=path)


def snapshot_code(files: Iterable[str], settings: Settings, code_root: str | None) -> tuple[Entry, ...]:
    """Hash source files now, as they are loaded, since they may be redeployed before the step runs."""
    observer = Observer(settings)
    entries = {
        entry.location: entry for file in files for entry in [declare_code(file, observer.roots, code_root)]
    }
    return tuple(observer.observe(entry).entry for entry in entries.values())


def project_listing(code_root: str, code: Iterable[Entry] = ()) -> Listing:
    """List the loaded modules under the code root, each as it was when this first saw it.

    Call it once when a pipeline is loaded, so that an edit made later is not credited to the loaded code.
    """
    prefix = os.path.join(os.path.realpath(code_root), "")
    if os.path.basename(prefix[:-1]) not in _SITE_FOLDERS:
        return _project(prefix, None).listing()
    # An installed project shares its code root with every library.
    return _project(
        prefix, frozenset((one.path or "").partition("/")[0] for one in code if one.root == CODE)
    ).listing()


class _Module(NamedTuple):
    attributes: dict[str, object]
    spec: object  # a reload replaces it
    row: tuple[str, int, str] | None  # None if it is not the project's


class _Project:
    def __init__(self, prefix: str, packages: frozenset[str] | None) -> None:
        self._prefix = prefix
        self._packages = packages
        self._known: dict[str, _Module] = {}
        self._last: tuple[list[object], list[_Module]] = ([], [])  # all modules, and those of the project

    def listing(self) -> Listing:
        loaded, (before, own) = dict(sys.modules), self._last
        same = len(loaded) == len(before) and all(map(operator.is_, loaded.values(), before))
        if not same or any(module.attributes.get("__spec__") is not module.spec for module in own):
            own = [module for module in map(self._module, loaded, loaded.values()) if module.row]
            self._last = (list(loaded.values()), own)
        command = [_row_of("-c", text)] if (text := command_text()) else []
        return sorted({*command, *(module.row for module in own if module.row)})

    def _module(self, name: str, module: object) -> _Module:
        try:
            attributes = object.__getattribute__(module, "__dict__")  # does not wake a lazy module
        except AttributeError:
            attributes = {}
        spec, known = attributes.get("__spec__"), self._known.get(name)
        if known is None or known.spec is not spec or known.attributes is not attributes:
            path = _project_path(name, attributes.get("__file__"), self._prefix)
            wanted = path and (self._packages is None or path.partition("/")[0] in self._packages)
            known = self._known[name] = _Module(
                attributes, spec, _row(self._prefix, path) if path and wanted else None
            )
        return known


_project = cache(_Project)


def _project_path(name: str, file: object, prefix: str) -> str | None:
    if not isinstance(file, str) or name.partition(".")[0] in _OUR_PACKAGES:
        return None
    folder, base = os.path.split(file)
    real = os.path.join(_real_folder(folder), base)
    # An environment kept inside the project is not the project: `packages` covers it.
    environments = tuple(
        os.path.join(one, "") for one in (sys.prefix, sys.base_prefix) if one.startswith(prefix)
    )
    if not real.startswith(prefix) or real.startswith(environments):
        return None
    path = real[len(prefix) :]
    return path if set(_SITE_FOLDERS).isdisjoint(path.split("/")) else None


@lru_cache(maxsize=4096)
def _real_folder(folder: str) -> str:
    return os.path.realpath(folder)


def _row(prefix: str, path: str) -> tuple[str, int, str]:
    try:
        data = read_bounded(prefix + path, Limits().max_document_bytes)
    except (OSError, DocumentError) as error:
        if is_interrupt(error):
            raise
        data = os.urandom(16)  # a module that cannot be read must not equal itself in another run
    return _row_of(path, data)


def _row_of(path: str, data: bytes) -> tuple[str, int, str]:
    return printable(path), len(data), new_hasher("blake3", data).hexdigest()
