"""The project's modules, as they were when they were loaded."""

import os
import sys
from collections.abc import Iterable
from functools import cache, lru_cache
from itertools import compress
from operator import is_not
from types import CodeType
from typing import NamedTuple

from runfacts.errors import is_interrupt
from runfacts.evidence.roots import CODE
from runfacts.model.canonical import Listing, new_hasher
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry
from runfacts.model.text import printable
from runfacts.pycode.modules import LIBRARIES, OUR_PACKAGES, globals_of, modules_outside_libraries
from runfacts.settings import Limits
from runfacts.store.files import read_bounded

_SITE_FOLDERS = ("site-packages", "dist-packages")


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


def file_of(code: CodeType) -> str:
    """Return where code is written. Python calls the text given to `exec` what it calls that of `-c`."""
    is_other_text = code.co_filename == "<string>" and code not in _code_of_command()
    return "<exec>" if is_other_text else code.co_filename


@cache
def _code_of_command() -> list[CodeType]:
    found = [compile(text, "<string>", "exec", dont_inherit=True)] if (text := command_text()) else []
    for code in found:
        found += (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return found


def project_listing(code_root: str, code: Iterable[Entry] = ()) -> Listing:
    """List the loaded modules under the code root, each as it was when this first saw it.

    Call it once when a pipeline is loaded, so that an edit made later is not credited to the loaded code.
    """
    return _project_of(code_root, code).listing()


def project_sources(code_root: str, code: Iterable[Entry] = ()) -> dict[str, bytes]:
    """Return the modules of `project_listing` as they were when it first saw them, by real path."""
    return _project_of(code_root, code).sources()


def read_source(file: str) -> bytes | None:
    """Return a Python file's bytes, if it can be read. `<string>` is the program of `python -c`."""
    try:
        return command_text() if file == "<string>" else read_bounded(file, Limits().max_document_bytes)
    except (OSError, DocumentError) as error:
        if is_interrupt(error):
            raise
        return None


def _project_of(code_root: str, code: Iterable[Entry]) -> "_Project":
    prefix = os.path.join(os.path.realpath(code_root), "")
    if os.path.basename(prefix[:-1]) not in _SITE_FOLDERS:
        return _project(prefix, None)
    # An installed project shares its code root with every library.
    return _project(
        prefix, frozenset((entry.path or "").partition("/")[0] for entry in code if entry.root == CODE)
    )


def loaded_files() -> dict[str, dict[str, object]]:
    """Return the names of every loaded module, by its file."""
    modules = map(globals_of, list(sys.modules.values()))
    return {
        os.path.abspath(file): names for names in modules if isinstance(file := names.get("__file__"), str)
    }


class _LoadedModule(NamedTuple):
    attributes: dict[str, object]
    spec: object  # a reload replaces it
    file: str
    source: bytes
    row: tuple[str, int, str]


class _Project:
    """A process has thousands of modules, so each is looked at only once."""

    def __init__(self, prefix: str, packages: frozenset[str] | None) -> None:
        self._prefix = prefix
        self._packages = packages
        self._libraries = () if prefix.startswith(LIBRARIES) else LIBRARIES
        self._loaded: dict[str, object] = {}
        self._own: dict[str, _LoadedModule] = {}

    def listing(self) -> Listing:
        names = modules_outside_libraries() if self._libraries else list(sys.modules)
        loaded: dict[str, object] = dict(zip(names, map(sys.modules.get, names), strict=True))
        before = self._loaded
        own = {
            name: module
            for name, module in self._own.items()
            if loaded.get(name) is before.get(name) and module.attributes.get("__spec__") is module.spec
        }
        changed = compress(loaded, map(is_not, loaded.values(), map(before.get, loaded)))
        for name in [*changed, *(self._own.keys() - own.keys())]:
            if module := self._examine(name, loaded.get(name)):
                own[name] = module
        self._loaded, self._own = loaded, own
        command = [_row_of("-c", text)] if (text := command_text()) else []
        return sorted({*command, *(module.row for module in own.values())})

    def sources(self) -> dict[str, bytes]:
        self.listing()
        return {module.file: module.source for module in self._own.values()}

    def _examine(self, name: str, module: object) -> _LoadedModule | None:
        attributes = globals_of(module)
        file = attributes.get("__file__")
        if not isinstance(file, str) or file.startswith(self._libraries):
            return None
        path = _project_path(name, file, self._prefix)
        if path is None or (self._packages is not None and path.partition("/")[0] not in self._packages):
            return None
        source = read_source(self._prefix + path)
        if source is None:
            source = b"\0" + os.urandom(16)  # so that it does not equal itself in another run
        return _LoadedModule(
            attributes, attributes.get("__spec__"), self._prefix + path, source, _row_of(path, source)
        )


_project = cache(_Project)


def _project_path(name: str, file: str, prefix: str) -> str | None:
    if name.partition(".")[0] in OUR_PACKAGES:
        return None
    folder, base = os.path.split(file)
    real = os.path.join(_real_folder(folder), base)
    # An environment kept inside the project is not the project: `packages` covers it.
    environments = tuple(
        os.path.join(home, "") for home in (sys.prefix, sys.base_prefix) if home.startswith(prefix)
    )
    if not real.startswith(prefix) or real.startswith(environments):
        return None
    path = real[len(prefix) :]
    return path if set(_SITE_FOLDERS).isdisjoint(path.split("/")) else None


@lru_cache(maxsize=4096)
def _real_folder(folder: str) -> str:
    return os.path.realpath(folder)


def _row_of(path: str, data: bytes) -> tuple[str, int, str]:
    return printable(path), len(data), new_hasher("blake3", data).hexdigest()
