"""What a plan was compiled from, and whether all of that is still as it was."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from blake3 import blake3

from runfacts.errors import cause_of
from runfacts.model.paths import escape, is_pattern
from runfacts.plans.compiled import CompileError
from runfacts.plans.selection import is_plan_file

MAX_SOURCE_BYTES = 256 << 20

_CHUNK = 1 << 20
_NOT_PROJECT = re.compile(r"__pycache__|node_modules|\.(git|runfacts|meltano|DS_Store|\w+_cache)")


def is_dotenv(path: str) -> bool:
    name = os.path.basename(path)
    return name.endswith(".env") or name.startswith((".env.", ".envrc"))


class SourceLog:
    """Reads a project's files, and keeps a digest of each file and of what each search found."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.files: dict[str, str] = {}
        self.searches: dict[str, str] = {}
        self._found: dict[str, list[str]] = {}

    def copy(self) -> "SourceLog":
        other = SourceLog(self.root)
        other.files, other.searches, other._found = dict(self.files), dict(self.searches), dict(self._found)
        return other

    def read(self, name: str) -> bytes | None:
        """Return a file below the root, or None if there is none."""
        try:
            path = Path(os.path.realpath(self.root / name))
        except ValueError:
            raise CompileError(f"{name}: this system, in this locale, allows no such file name") from None
        if not path.is_relative_to(self.root):
            raise CompileError(f"{name}: it is outside the project")
        if is_dotenv(name) or is_dotenv(path.name):
            raise CompileError(f"{name}: a plan takes nothing from such a file")
        try:
            if not path.exists():
                self.find(escape(name))
                return None
            if not path.is_file():
                raise CompileError(f"{name}: it is not a file")
            if path.stat().st_size > MAX_SOURCE_BYTES:
                raise CompileError(f"{name}: it is larger than {MAX_SOURCE_BYTES >> 20} MiB")
            content = path.read_bytes()
        except OSError as error:
            raise CompileError(f"{name}: {cause_of(error)}") from None
        self.files[name] = blake3(content).hexdigest()
        return content

    def note(self, name: str) -> str | None:
        """Digest a file that someone else reads. If there is none, that is what is noted."""
        if name not in self.files:
            digest = file_digest(self.root / name)
            if digest is None:
                self.find(escape(name))
                return None
            self.files[name] = digest
        return self.files[name]

    def find(self, pattern: str) -> list[str]:
        """Return the sorted names that match, and note them, so that a new match shows as a change."""
        if pattern not in self._found:
            names = sorted(set(self._matches("", pattern.split("/"))))
            self._found[pattern] = names
            self.searches[pattern] = blake3(os.fsencode("\0".join(names))).hexdigest()
        return self._found[pattern]

    def search_digest(self, pattern: str) -> str:
        self.find(pattern)
        return self.searches[pattern]

    def _matches(self, folder: str, parts: list[str]) -> Iterator[str]:
        part, rest = parts[0], parts[1:]
        if not is_pattern(part):
            names = [part] if os.path.exists(self.root / folder / part) else []
        elif part in ("**", "***"):  # as in zsh, the longer one follows links to folders
            yield from self._matches(folder, rest or ["*"])
            for entry in self._entries(folder, part):
                if entry.is_dir(follow_symlinks=False) or (part == "***" and self._leads_on(folder, entry)):
                    yield from self._matches(f"{folder}{entry.name}/", parts)
            return
        else:
            names = [entry.name for entry in self._entries(folder, part)]
        for name in names:
            yield from self._matches(f"{folder}{name}/", rest) if rest else [folder + name]

    def _leads_on(self, folder: str, link: os.DirEntry[str]) -> bool:
        """Tell whether a link is to a folder, and not back to one that the search has come through."""
        target = os.path.realpath(link.path)
        passed = (self.root / name for name in (Path(folder), *Path(folder).parents))
        return os.path.isdir(target) and target not in map(os.path.realpath, passed)

    def _entries(self, folder: str, pattern: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self.root / folder) as entries:
                return [e for e in entries if fnmatchcase(e.name, pattern) and _is_project(e)]
        except (OSError, ValueError):
            return []


def _is_project(entry: os.DirEntry[str]) -> bool:
    """Leave out what differs between two checkouts of one project, and the plans themselves."""
    if _NOT_PROJECT.fullmatch(entry.name) or is_dotenv(entry.name):
        return False
    if not os.path.isdir(entry.path):  # `entry.is_dir` raises for a link to itself
        return not is_plan_file(entry.name)
    try:
        with os.scandir(entry.path) as inside:
            holds_more_than_plans = any(not is_plan_file(item.name) for item in inside)
    except OSError:
        return False
    return holds_more_than_plans and not os.path.exists(os.path.join(entry.path, "pyvenv.cfg"))


def file_digest(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        hasher = blake3()
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK):
                hasher.update(chunk)
    except OSError:
        return None
    return hasher.hexdigest()
