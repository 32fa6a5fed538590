"""Finding the table that an entry names, and looking at it: as it is now, or at a recorded version."""

import importlib
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers import is_database
from runfacts.evidence.lakes.folder import TableFolder
from runfacts.evidence.lakes.formats import FORMATS, Format
from runfacts.evidence.lakes.slices import choose_slice
from runfacts.evidence.lakes.versions import EXPIRED, LakeDriver
from runfacts.evidence.lakes.view import Hashes, View
from runfacts.evidence.observation import Observation
from runfacts.evidence.problems import blaming
from runfacts.evidence.roots import Roots
from runfacts.model.manifest import Entry
from runfacts.model.paths import ancestors, is_pattern, join, tree_folder
from runfacts.model.snapshot import Snapshot
from runfacts.model.table import ALGORITHM, Table, TableOptions
from runfacts.urls import is_url

# Below a URL each look is a request, which a name like a file's is not worth.
_FILE_NAME = re.compile(r"\.(?:parquet|[ct]sv|jsonl?|ndjson|gz|zip|txt|pkl|pickle|xlsx|arrow|feather|bin)\Z")
_MOST_FOLDERS = 100  # that are asked whether they are tables, for the rows of one glob


class Lakes:
    """The Delta and Iceberg tables below some roots. What it has read of a log, it keeps."""

    def __init__(self, roots: Roots, budget: Budget) -> None:
        self._roots = roots
        self._budget = budget
        self._observed_budget = Budget(roots.settings.max_observe_seconds)
        self._tables: dict[tuple[str | None, str, str], tuple[TableFolder, LakeDriver]] = {}

    def view(self, entry: Entry) -> View | None:
        """Read the log of the table that a dataset's entry names, if it names one. Raises UnresolvedError."""
        if (kind := self._format_of(entry)) is None:
            return None
        asked = entry.snapshot or Snapshot()
        with self._budget.running(), blaming("damaged-log"):
            folder, driver = self._open(entry, kind)
            version = driver.load(asked if asked.pinned else None)
            if asked.pinned and asked.uuid not in (None, version.name.uuid):
                raise UnresolvedError("another-table")
            where = asked.where if asked.files else choose_slice(version.files, asked.where, entry.partition)
            view = View(folder, driver, version, where, pinned=asked.pinned)
            if asked.pinned and view.at(None, where).snapshot.origin != view.snapshot.origin:
                view.snapshot = replace(view.snapshot, past=True)
            return view

    def version_of(self, entry: Entry) -> Snapshot | None:
        """Name the newest version of the table that an entry names, if there is one yet."""
        with suppress(UnresolvedError):
            return view.version.name if (view := self.view(entry)) else None
        return None

    def observe(self, entry: Entry, view: View, paths: Iterable[str], known: Hashes) -> Observation:
        """Hash some of a view's files, and take what is `known` of the rest. Raises UnresolvedError."""
        paths = set(paths)
        try:
            hashes = view.hash_files(paths, self._observed_budget if entry.observed else None)
        except UnresolvedError as error:
            if not (entry.observed and error.reason == "time-limit"):
                raise
            hashes, paths = {}, set()  # the log still says which version it is
        if len(hashes) < len(paths):
            raise UnresolvedError("table-file-missing")
        snapshot, listing = view.with_hashes({**known, **hashes})
        size = sum(file.size or 0 for file in view.files)
        entry = replace(entry, kind="table", exclude=(), bytes=size, snapshot=snapshot, table=None)
        return Observation(entry, {snapshot.listing or "": listing}, view, view.stamps())

    def observe_whole(self, entry: Entry) -> Observation | None:
        """Hash every live file of the table that an entry names, if it names one."""
        try:
            return self.observe(entry, view, view.sizes, {}) if (view := self.view(entry)) else None
        except UnresolvedError as error:
            return unresolved(entry, error)

    def observe_again(self, recorded: Entry, then: Snapshot) -> Observation:
        """Hash the files of a recorded version, and see how the table has moved on from it."""
        kind = next(kind for kind in FORMATS if kind.name == then.format)
        try:
            with self._budget.running(), blaming("damaged-log"):
                folder, driver = self._open(recorded, kind)
                newest = View(folder, driver, driver.load(), then.where)
                present = replace(recorded, snapshot=newest.snapshot, table=None)
                if newest.snapshot.uuid != then.uuid:
                    return Observation(present, present=present)
                return _check(recorded, then, newest, present)
        except UnresolvedError as error:
            return unresolved(recorded, error)
        except ImportError:
            return unresolved(recorded, UnresolvedError(f"{kind.name}-extra-missing"))

    def rows(self, seen: Observation, options: TableOptions) -> Table | None:
        """Digest a table's rows. Files that are only a table's parts get a reason, and any others None."""
        if isinstance(seen.files, View):
            return seen.files.rows(options)
        reason = seen.files and seen.entry.is_tree and self._reason_against_rows(seen.entry, seen.files.names)
        return Table(algorithm=ALGORITHM, unresolved=reason) if reason else None

    def _reason_against_rows(self, tree: Entry, names: Sequence[str]) -> str | None:
        """Say why the files of a directory or glob are not its rows, if they are a table's."""
        folder = tree_folder(tree.path or "", tree.kind)
        for kind in FORMATS:
            if kind.is_log(name.removeprefix(kind.log + "/") for name in names if name.startswith(kind.log)):
                return "part-of-lake-table" if kind.is_installed else f"{kind.name}-extra-missing"
        parts = {name.rpartition("/")[0] for name in names if name.endswith(".parquet")}
        holders = {holder for part in parts for holder in ancestors(join(folder, f"{part}/_".lstrip("/")))}
        plain = sorted(holder for holder in holders if "=" not in holder.rpartition("/")[2])
        with self._budget.running():
            inside = any(self._log_in(tree.root, holder, FORMATS) for holder in plain[:_MOST_FOLDERS])
        return "part-of-lake-table" if inside else None

    def _format_of(self, entry: Entry) -> Format | None:
        base, path = self._roots.base(entry.root), entry.path
        if base is None or path is None or entry.id is None or entry.unresolved or is_database(base):
            return None
        if is_url(base):
            may_be_table = not (is_pattern(path) or _FILE_NAME.search(path))
        else:
            may_be_table = any(os.path.isdir(os.path.join(base, path, kind.log)) for kind in FORMATS)
        if not may_be_table or entry.kind not in (None, "table"):
            return None
        installed = [kind for kind in FORMATS if kind.is_installed]
        known = (kind for kind in installed if (entry.root, path, kind.name) in self._tables)
        with self._budget.running():
            return (is_url(base) and next(known, None)) or self._log_in(entry.root, path, installed)

    def _log_in(self, root: str | None, path: str, formats: Iterable[Format]) -> Format | None:
        folder = TableFolder(self._roots, root, path, self._budget)
        with suppress(UnresolvedError):  # whoever then reads it as a folder finds the reason
            return next((kind for kind in formats if kind.lies_in(folder)), None)
        return None

    def _open(self, entry: Entry, kind: Format) -> tuple[TableFolder, LakeDriver]:
        key = (entry.root, entry.path or "", kind.name)
        if key not in self._tables:
            folder = TableFolder(self._roots, *key[:2], self._budget)
            module, _, name = kind.driver.partition(":")
            self._tables[key] = folder, getattr(importlib.import_module(module), name)(folder)
        return self._tables[key]


def unresolved(entry: Entry, error: UnresolvedError) -> Observation:
    """Return a table's entry with the reason why it could not be read."""
    return Observation(
        replace(entry, kind="table", exclude=(), snapshot=None, table=None, unresolved=error.reason)
    )


def _check(recorded: Entry, then: Snapshot, newest: View, present: Entry) -> Observation:
    try:
        view = newest.at(then, then.where)
    except UnresolvedError as error:
        reason = (
            EXPIRED if error.reason == "not-found" else error.reason
        )  # Iceberg's manifests are cleaned up
        moved = newest.snapshot.origin != then.origin and not then.past
        return replace(unresolved(recorded, UnresolvedError(reason)), present=present if moved else None)
    hashes = view.hash_files(view.sizes)
    snapshot, listing = view.with_hashes(hashes)
    faults = {path: "removed" for path in view.sizes if path not in hashes and path in newest.sizes}
    faults |= {path: "changed" for path, (size, _) in hashes.items() if view.sizes[path] not in (None, size)}
    has_moved = (newest.snapshot.origin, newest.snapshot.schema) != (view.snapshot.origin, snapshot.schema)
    return Observation(
        replace(recorded, snapshot=snapshot, table=None),
        {snapshot.listing or "": listing},
        faults=faults,
        expired=[file for file in view.files if file.path not in hashes],
        present=present if has_moved and not then.past else None,
    )
