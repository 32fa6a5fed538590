"""The modules that this process has loaded, and which of them lie outside the libraries."""

import os
import sys
from functools import cache
from itertools import takewhile
from typing import NamedTuple

LIBRARIES = tuple(os.path.join(prefix, "lib", "python") for prefix in (sys.prefix, sys.base_prefix))
OUR_PACKAGES = ("runfacts", "runfacts_dagster", "runfacts_airflow", "runfacts_meltano")


def globals_of(module: object) -> dict[str, object]:
    """Return a module's names, without waking a lazy module."""
    try:
        attributes: dict[str, object] = object.__getattribute__(module, "__dict__")
    except AttributeError:
        return {}
    return attributes


def modules_outside_libraries() -> list[str]:
    """Name the loaded modules whose files lie outside Python, its installed packages and runfacts."""
    _sifted[0] = found = _sifted[0].with_news()
    return found.outside


class _Sifted(NamedTuple):
    """How far `sys.modules` has been gone through.

    There are thousands, and in a forked task to look at one is to copy its pages of memory. Each import goes
    to the end, so only what follows the last one that was seen is new.
    """

    outside: list[str] = []
    last: str = ""
    spec: object = None  # of the last, which another import of it replaces
    place: int = 0  # of the last

    def with_news(self) -> "_Sifted":
        news = list(takewhile(self.last.__ne__, reversed(sys.modules)))  # no other thread can run meanwhile
        count = len(sys.modules)
        if self.last and (count - len(news) > self.place or _spec_of(self.last) is not self.spec):
            return _Sifted().with_news()
        is_inside = cache(_lies_among_libraries)
        outside = [name for name in news if not is_inside(name.partition(".")[0]) and _has_own_file(name)]
        kept = [name for name in dict.fromkeys((*self.outside, *outside)) if name in sys.modules]
        for back, name in enumerate(news):
            # One that is still being imported will move to the end when it is done.
            if (spec := _spec_of(name)) is not None and not getattr(spec, "_initializing", False):
                return _Sifted(kept, name, spec, count - back)
        return self._replace(outside=kept)


_sifted = [_Sifted()]  # replaced whole, so that threads need no lock


def _spec_of(name: str) -> object:
    return globals_of(sys.modules.get(name)).get("__spec__")


def _has_own_file(name: str) -> bool:
    file = globals_of(sys.modules.get(name)).get("__file__")
    return name == "__main__" or (isinstance(file, str) and not file.startswith(LIBRARIES))


def _lies_among_libraries(package: str) -> bool:
    folders = globals_of(sys.modules.get(package)).get("__path__")
    # A namespace package's path is no list, and can gain a folder of the project at any time.
    return package in OUR_PACKAGES or (
        type(folders) is list
        and bool(folders)
        and all(str(folder).startswith(LIBRARIES) for folder in folders)
    )
