"""Note what loading a pipeline depends on. This runs inside the loading process, and is never undone.

It sees what Python opens, lists or probes. What a C library or another program reads, it cannot see.
"""

import errno
import functools
import importlib.util
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

from runfacts.model.paths import escape
from runfacts.plans.sources import SourceLog, is_dotenv

_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_SYSTEM = ("/dev", "/proc", "/sys", "/etc", "/usr/lib", "/usr/share", "/System", "/Library", "/private/etc")
_OURS = ("runfacts", "runfacts_dagster", "runfacts_airflow")


def _below(path: str, *folders: str) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


class Watch:
    def __init__(self, sources: SourceLog, target: Path, scratch: Path) -> None:
        self.dotenv_files: set[str] = set()
        self.read_outside = False
        self._sources = sources
        self._root = str(sources.root)
        self._written: set[str] = set()
        self._is_on = True
        self._busy = threading.local()
        ours = [importlib.util.find_spec(name) for name in _OURS]
        self._libraries = (
            *(os.path.realpath(sysconfig.get_path(name)) for name in ("stdlib", "platstdlib", "scripts")),
            *(os.path.dirname(os.path.realpath(spec.origin)) for spec in ours if spec and spec.origin),
            str(scratch),
        )
        # The pipeline's own package is part of the project even where it has been installed.
        self._own = str(sources.root / Path(*target.relative_to(sources.root).parts[:1]))
        self._is_installed = "-packages/" in self._own

    def start(self) -> None:
        for owner, names in (
            (os.path, ("exists", "isfile", "isdir")),
            (Path, ("exists", "is_file", "is_dir")),
        ):
            for name in names:  # these raise no audit event
                setattr(owner, name, self._probing(getattr(owner, name)))
        handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.mkdir": self._making,
            "socket.connect": self._connecting,
        }

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                self._once(handlers[event], *arguments)

        sys.addaudithook(hook)

    def stop(self) -> None:
        self._is_on = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For our own hashing, which opens files relative to folders, and says itself which they are."""
        self._is_on = False
        try:
            yield
        finally:
            self._is_on = True

    def in_project(self, path: str) -> str | None:
        """The name below the project's root of an absolute path, unless it belongs to a library."""
        if self._is_installed:
            inside = _below(path, self._own)
        else:
            inside = _below(path, self._root) and not self._is_library(path)
        return os.path.relpath(path, self._root) if inside else None

    def _is_library(self, path: str) -> bool:
        return _below(path, *self._libraries) or any(
            part in path for part in ("/site-packages", "/dist-packages", ".egg-info", ".dist-info")
        )

    def _once(self, handler: Callable[..., None], *arguments: Any) -> None:
        """Run a handler, without noting what the handler itself reads."""
        if self._is_on and not getattr(self._busy, "now", False):
            self._busy.now = True
            try:
                handler(*arguments)
            finally:
                self._busy.now = False

    def _opened(self, file: Any, mode: Any, flags: int) -> None:
        # Airflow asks of every file in its folder whether it is a zip, and then reads only those that are.
        if isinstance(file, int) or self._caller().f_code.co_name == "is_zipfile":
            return
        path = os.path.abspath(os.fsdecode(file))
        self._making(path)
        if flags & _WRITES:
            self._written.add(path)
        elif path in self._written or (self._is_library(path) and not self._is_installed):
            return
        elif is_dotenv(path) or is_dotenv(os.path.realpath(path)):
            if os.path.isfile(path):
                self.dotenv_files.add(path)
        elif (name := self.in_project(path)) is not None:
            if not os.path.isdir(path):
                self._sources.note(name)
        elif not self._is_library(path) and os.path.isfile(path):
            # Libraries read the system's files all the time. The project's own code does so for its config.
            is_config = _below(path, "/etc") and self.in_project(self._caller().f_code.co_filename)
            self.read_outside |= bool(is_config) or not _below(path, *_SYSTEM)

    def _making(self, path: Any, *details: Any) -> None:
        """Keep Python from the project's bytecode, which an edit within the same second leaves stale."""
        path = os.path.abspath(os.fsdecode(path))
        if "__pycache__" in path and self.in_project(path) is not None:
            raise PermissionError(errno.EACCES, "bytecode is not used while compiling")

    def _listed(self, folder: Any) -> None:
        if isinstance(folder, int):
            return
        name = self.in_project(os.path.abspath(os.fsdecode(folder or ".")))
        if name is None:
            return
        prefix = "" if name == "." else escape(name) + "/"
        module = self._caller().f_globals.get("__name__", "")
        if module in ("importlib._bootstrap_external", "_frozen_importlib_external"):
            self._sources.find(f"{prefix}*.py")
            self._sources.find(f"{prefix}*/__init__.py")
        # Airflow's own walk, and ours, are covered by their exact patterns; so is a search for distributions.
        elif not module.startswith(("importlib", "airflow.", "runfacts")):
            self._sources.find(f"{prefix}*")

    def _probing(self, probe: Callable[..., bool]) -> Callable[..., bool]:
        @functools.wraps(probe)
        def noting(*arguments: Any, **options: Any) -> bool:
            if arguments and isinstance(arguments[0], str | os.PathLike):
                self._once(self._probed, os.fsdecode(arguments[0]), sys._getframe(1))
            return probe(*arguments, **options)

        return noting

    def _probed(self, path: str, caller: FrameType) -> None:
        is_template_search = caller.f_globals.get("__name__") == "jinja2.loaders"
        if is_template_search or self.in_project(caller.f_code.co_filename) is not None:
            name = self.in_project(os.path.abspath(path))
            if name not in (None, ".") and not is_dotenv(path):
                self._sources.find(escape(str(name)))

    def _caller(self) -> FrameType:
        """The nearest frame that is not this module's, nor one of the standard library's path helpers."""
        frame = sys._getframe()
        helpers = (__name__, "os", "glob", "pathlib", "pathlib._local", "pathlib._abc")
        while frame.f_back and frame.f_globals.get("__name__") in helpers:
            frame = frame.f_back
        return frame

    def _connecting(self, socket: Any, address: Any) -> None:
        # A machine's role can open a secrets backend with no variable set at all.
        if isinstance(address, tuple):
            raise NetworkRefusedError(errno.ENETUNREACH, "a pipeline is compiled without the network")


class NetworkRefusedError(OSError):
    """The pipeline tried to connect somewhere while it was being loaded."""
