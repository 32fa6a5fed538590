"""Find what TARGET names, and the project around it, without importing anything."""

import os
from pathlib import Path

import msgspec

from runfacts.plans.compiled import CompileError


class Target(msgspec.Struct, frozen=True):
    """What a TARGET names. Paths are absolute, with links resolved."""

    kind: str
    path: Path  # a file, a package's folder, a DAG folder or a Meltano project
    code_root: Path  # the DAG folder, or the parent of the top package
    attribute: str | None = None  # what follows a colon
    search_path: tuple[Path, ...] = ()  # other folders that it imports from, relative to the project's root

    @property
    def module(self) -> str:
        return ".".join(self.path.with_suffix("").relative_to(self.code_root).parts)


def existing_path(text: str) -> Path:
    """Return the real path of a TARGET, or raise CompileError."""
    if not os.path.exists(text):
        raise CompileError(f"{text}: no such file or folder")
    return Path(os.path.realpath(text))
