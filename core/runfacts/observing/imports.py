"""Acting on a module as soon as it is loaded, without importing it."""

import logging
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from runfacts.observing.listener import paused

_log = logging.getLogger("runfacts")


def when_imported(module: str, callback: Callable[[ModuleType], None]) -> None:
    """Call `callback(module)` now if it is loaded, or else as soon as its import ends. Imports nothing.

    An error in the callback is logged, and never fails the import.
    """
    loaded = sys.modules.get(module)
    if loaded is not None:
        _call_safely(callback, loaded)
        return
    _finder.waiting.setdefault(module, []).append(callback)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def _call_safely(callback: Callable[[ModuleType], None], module: ModuleType) -> None:
    try:
        with paused():
            callback(module)
    except Exception:
        _log.debug("runfacts cannot watch %s", module.__name__, exc_info=True)


class _ImportWatcher:
    """A finder that leaves finding to the others, and wraps the loader of a module that is waited for."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[Callable[[ModuleType], None]]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _NotifyingLoader(spec)  # type: ignore[assignment]
                return spec
        return None


class _NotifyingLoader:
    """Stands in for a module's loader until the module runs, then puts the real one back."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for callback in _finder.waiting.pop(self._spec.name, ()):
            _call_safely(callback, sys.modules.get(self._spec.name, module))


_finder = _ImportWatcher()
