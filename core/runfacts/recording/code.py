"""A step's code files as entries."""

from collections.abc import Iterable

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.observe import Observer
from runfacts.evidence.roots import CODE, Root, Roots
from runfacts.model.manifest import Entry
from runfacts.model.text import printable, without_credentials
from runfacts.settings import Settings


def declare_code(location: str, roots: Roots, code_root: str | None) -> Entry:
    """Return a code file's entry as it is before it is read."""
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
