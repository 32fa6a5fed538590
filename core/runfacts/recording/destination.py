"""Writing a manifest to `--out`, and never over something that it describes."""

import os
import stat
from collections.abc import Iterable

from runfacts.errors import SettingsError, cause_of
from runfacts.evidence.observe import Observation
from runfacts.evidence.roots import Roots
from runfacts.model.documents import DocumentError, parse_json
from runfacts.model.paths import tree_folder, tree_takes
from runfacts.model.reading import MANIFEST_MARKS
from runfacts.model.text import without_credentials
from runfacts.settings import LARGEST_LIMIT
from runfacts.store.files import read_document, write_atomically
from runfacts.store.sniffing import may_hold
from runfacts.urls import is_url


def check_destination(out: str, description: str, observations: Iterable[Observation], roots: Roots) -> None:
    """Raise SettingsError if writing there would destroy evidence, or change it."""
    if os.path.islink(out):
        raise SettingsError(f"--out {out} is a symbolic link")
    if os.path.exists(out) and not stat.S_ISREG(os.stat(out).st_mode):
        raise SettingsError(f"--out {out} is not a regular file")
    if not os.path.isdir(os.path.dirname(out) or os.curdir):
        raise SettingsError(f"--out {without_credentials(out)} lies in a directory that does not exist")
    real = os.path.realpath(out)
    if _is_same(description, real):
        raise SettingsError(f"--out {out} is the run description")
    for entry in (seen.entry for seen in observations):
        base = roots.base(entry.root)
        if base is None or is_url(base) or entry.path is None:
            continue
        if _is_same(_on_disk(base, entry.path), real):
            raise SettingsError(f"--out {out} is the declared file {entry.path}")
        if not entry.is_tree:
            continue
        folder = os.path.realpath(_on_disk(base, tree_folder(entry.path, entry.kind)))
        inside = real.startswith(os.path.join(folder, ""))
        if inside and tree_takes(entry.path, entry.kind, entry.exclude, os.path.relpath(real, folder)):
            raise SettingsError(
                f"--out {out} would become part of {entry.path}; exclude it, or write elsewhere"
            )


def check_replaceable(out: str, *, edilec: bool) -> None:
    """Raise SettingsError if a file is there that is no manifest."""
    if os.path.isfile(out) and os.path.getsize(out) and not _is_replaceable(out, edilec):
        raise SettingsError(f"--out {out} holds something other than a manifest; choose another name")


def _is_replaceable(path: str, edilec: bool) -> bool:
    """Go by the schema alone, so that an edited manifest or a later release's can be replaced too."""
    if not may_hold(path, *MANIFEST_MARKS):
        return False
    data = None
    try:
        document = parse_json(data := read_document(path, LARGEST_LIMIT))
    except DocumentError:
        # etl-run-manifest replaces any file. Its users keep that for a .json file with no JSON in it.
        return edilec and path.endswith(".json") and data is not None and not set(data) & set(b"{[")
    schema = document.get("schema") if isinstance(document, dict) else None
    return f'"{schema}'.encode(errors="replace").startswith(MANIFEST_MARKS)


def _on_disk(base: str, path: str) -> str:
    return os.path.join(base, os.fsdecode(path.encode()))  # a manifest's paths are UTF-8 in any locale


def _is_same(path: str, real: str) -> bool:
    if os.path.exists(path):
        return os.path.exists(real) and os.path.samefile(path, real)
    try:
        return os.path.realpath(path) == real
    except RecursionError:  # a chain of links that the kernel does not follow either
        return False


def write_destination(out: str, data: bytes) -> None:
    try:
        write_atomically(out, data)
    except OSError as error:
        raise SettingsError(f"--out {out} cannot be written: {cause_of(error)}") from None
