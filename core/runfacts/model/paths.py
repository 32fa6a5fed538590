"""Paths below a root, and the one pattern language of globs and exclusions.

`*`, `?` and `[...]` match within one name, dot files included. `**` matches any number of directories.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from msgspec import Struct

_MAGIC = re.compile(r"[*?\[]")

# What is left of each pattern that could still match below a directory.
_Pending = frozenset[tuple[str, ...]]


def path_problem(path: str) -> str | None:
    """Say why a path cannot be taken as one below a root."""
    if "://" in path:
        return "must be a path below a root, not a URL; name the URL as a root"
    if path.startswith("/"):
        return "must be relative to its root"
    if ".." in path.split("/"):
        return "must not climb out of its root with '..'"
    return "must not hold a NUL character" if "\0" in path else None


def normal(path: str) -> str:
    """Drop `.` and empty segments. The root itself is `.`."""
    return "/".join(part for part in path.split("/") if part not in ("", ".")) or "."


def join(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder}/{name}"


def below(folder: str, path: str) -> str | None:
    """Return a path relative to a folder that holds it."""
    if folder == ".":
        return None if path == "." else path
    return path[len(folder) + 1 :] if path.startswith(folder + "/") else None


def ancestors(path: str) -> list[str]:
    """Return the folders that hold a path, nearest first."""
    parts = path.split("/")
    return [] if path == "." else ["/".join(parts[:end]) or "." for end in range(len(parts) - 1, -1, -1)]


def is_pattern(path: str) -> bool:
    return _MAGIC.search(path) is not None


def escape(path: str) -> str:
    return _MAGIC.sub(r"[\g<0>]", path)


def split_glob(path: str) -> tuple[str, str]:
    """Split a glob into its fixed folder, which the names in its listing are relative to, and a pattern."""
    parts = path.split("/")
    first = next((index for index, part in enumerate(parts) if is_pattern(part)), len(parts) - 1)
    return "/".join(parts[:first]) or ".", "/".join(parts[first:])


def tree_folder(path: str, kind: str | None) -> str:
    return split_glob(path)[0] if kind == "glob" else path


def tree_takes(path: str, kind: str | None, exclude: Iterable[str], name: str) -> bool:
    """Tell whether a file of this name, relative to a tree's folder, would belong to the tree."""
    return Filter.of(split_glob(path)[1] if kind == "glob" else "**", exclude).takes(name)


class Filter(Struct, frozen=True):
    """Which names in one directory belong to a tree."""

    wanted: _Pending
    excluded: _Pending

    @classmethod
    def of(cls, pattern: str, exclude: Iterable[str]) -> "Filter":
        return cls(_start([pattern]), _start(exclude))

    def enter(self, name: str) -> "Filter | None":
        """Return the filter of a subdirectory, or None if nothing in it can belong."""
        if _name_test(self.excluded, frozenset())(name):
            return None
        wanted = _advance(self.wanted, name)
        return Filter(wanted, _advance(self.excluded, name)) if wanted else None

    def file_test(self) -> Callable[[str], object]:
        """Return a test whose result is true for the name of a file that belongs."""
        return _name_test(self.wanted, self.excluded)

    def takes(self, path: str) -> bool:
        """Tell whether the file at this path below the directory belongs."""
        *folders, name = path.split("/")
        current: Filter | None = self
        for folder in folders:
            current = current and current.enter(folder)
        return current is not None and bool(current.file_test()(name))


def _start(patterns: Iterable[str]) -> _Pending:
    # A run of `**` means what one does, at far less cost.
    short = (re.sub(r"(?<![^/])(?:\*\*/)+", "**/", normal(pattern)) for pattern in patterns)
    return _expand(tuple(pattern.split("/")) for pattern in short)


def _expand(pending: Iterable[tuple[str, ...]]) -> _Pending:
    """`**` also matches no directory at all."""
    expanded = set()
    for parts in pending:
        expanded.add(parts)
        skipped = 0
        while skipped < len(parts) - 1 and parts[skipped] == "**":
            skipped += 1
            expanded.add(parts[skipped:])
    return frozenset(expanded)


def _advance(pending: _Pending, name: str) -> _Pending:
    from fnmatch import fnmatchcase

    return _expand(
        parts if parts[0] == "**" else parts[1:]
        for parts in pending
        if parts[0] == "**" or (len(parts) > 1 and fnmatchcase(name, parts[0]))
    )


@lru_cache(maxsize=256)
def _name_test(wanted: _Pending, excluded: _Pending) -> Callable[[str], object]:
    """Match the names at which a wanted pattern ends, and no excluded one."""
    from fnmatch import translate

    def ending(pending: _Pending) -> str:
        return "|".join(translate(parts[0]) for parts in pending if len(parts) == 1) or "(?!)"

    return re.compile(f"(?!{ending(excluded)})(?:{ending(wanted)})").match
