"""Looking at what an entry names, for a recorder and for a verifier alike."""

from collections.abc import Container, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from runfacts.errors import SettingsError
from runfacts.evidence import tables
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers import (
    FileSet,
    Hashed,
    Stamp,
    digest_database_table,
    is_database,
    stamp_of_table,
)
from runfacts.evidence.observation import Observation
from runfacts.evidence.roots import Roots
from runfacts.evidence.table_cache import TableCache
from runfacts.model.canonical import TREE_SUFFIX, listing_digest
from runfacts.model.credentials import without_tokens
from runfacts.model.manifest import Entry, Kind
from runfacts.model.paths import below, escape, is_pattern, split_glob
from runfacts.model.table import ALGORITHM, VIEW_ALGORITHM, Table, TableOptions
from runfacts.model.text import without_credentials
from runfacts.settings import STORE_NAME, Settings

if TYPE_CHECKING:
    from runfacts.evidence.lakes.tables import Lakes
    from runfacts.evidence.reuse import DigestCache

__all__ = ["Observation", "Observer", "TableRequest"]

_TREES: tuple[Kind, ...] = ("directory", "glob")
ALWAYS_EXCLUDED = ("**/.git", f"**/{STORE_NAME}")
EXCLUDED_FROM_CODE = ("**/__pycache__",)

# With these, a frame in memory is the only evidence that there can be.
_OUT_OF_REACH = ("no-location", "no-locator", "kept-in-memory", "no-root", "root-unmapped", "driver-missing")


# An entry's own `table`: None leaves it to the setting `tables`.
TableRequest = bool | dict[str, Any] | None


def options_for(
    request: TableRequest, setting: bool | dict[str, Any], producer: TableOptions | None = None
) -> TableOptions | None:
    """Return the setting's options, overridden by a producer's and the entry's, if a digest is wanted."""
    if request is False or (request is None and setting is False):
        return None
    layers = (setting, producer and msgspec.to_builtins(producer), request)
    given = {key: value for layer in layers if isinstance(layer, dict) for key, value in layer.items()}
    try:
        options = msgspec.convert(given, TableOptions)
    except msgspec.ValidationError:
        raise UnresolvedError("bad-table-options") from None
    return msgspec.structs.replace(options, ignore_columns=tuple(sorted(set(options.ignore_columns))))


def check_setting(setting: bool | dict[str, Any]) -> None:
    try:
        options_for(None, setting)
    except UnresolvedError:
        raise SettingsError(
            "tables: give true, false, or any of format, delimiter and encoding (strings), "
            "columnHints (true or false), ignoreColumns (a list of names) and round (1 to 15 digits, for all "
            "floats or by column)"
        ) from None


class Observer:
    """Hashes and digests entries under the roots of one set of settings."""

    def __init__(
        self, settings: Settings, budget: Budget | None = None, *, began_ns: int | None = None
    ) -> None:
        """`began_ns` is when the step that is being recorded began. Only then are digests ever reused."""
        check_setting(settings.tables)
        self.settings = settings
        self.roots = Roots(settings)
        self.budget = budget or Budget()
        self.digest_cache: DigestCache | None = None
        if settings.reuse_digests and began_ns is not None:
            from runfacts.evidence import reuse

            self.digest_cache = reuse.DigestCache(began_ns)
        self.table_cache: TableCache | None = None  # a recorder's. A verifier always reads

    @cached_property
    def lakes(self) -> "Lakes":
        from runfacts.evidence.lakes.tables import Lakes

        return Lakes(self.roots, self.budget)

    def observe(self, declared: Entry, *, is_output: bool = False) -> Observation:
        """Hash what a declared entry names. A failure is not raised: it becomes the entry's reason.

        A database table has no bytes, so it is left for `with_table`.
        """
        if declared.id is not None and declared.unresolved is None and self._database(declared):
            return Observation(replace(declared, kind="table", exclude=()))
        spare: Container[Kind] = () if declared.id is None else _TREES if is_output else ("file", *_TREES)
        return self.lakes.observe_whole(declared) or _unless_tokens(
            self._hash(self._with_exclusions(declared), self.settings.algorithm, spare)
        )

    def observe_again(self, recorded: Entry) -> Observation:
        """Hash a recorded entry's location as it is now, in the way that it was hashed then."""
        if recorded.snapshot is not None and recorded.snapshot.format is not None:
            return self.lakes.observe_again(recorded, recorded.snapshot)
        if recorded.kind == "table" and recorded.table is not None:
            return Observation(self._read_database(recorded, TableOptions(), recorded.table.algorithm))
        entry = replace(recorded, bytes=None, digests={}, table=None)
        if entry.is_tree:
            entry = replace(entry, exclude=(*entry.exclude, *self._store_exclusions(entry)))
        return self._hash(entry, recorded.algorithms)

    def with_table(
        self, seen: Observation, request: TableRequest, *, frame: object = None, known: Table | None = None
    ) -> Observation:
        """Add a table digest if one is asked for. `known` is a producer's, or was taken already."""
        entry = seen.entry
        in_database = entry.kind == "table" and entry.unresolved is None and entry.snapshot is None
        if known is not None and in_database:
            return replace(seen, entry=replace(entry, table=known, unresolved=known.unresolved))
        if request is None and in_database:  # it has no other digest
            request = True
        try:
            options = options_for(request, self.settings.tables)
        except UnresolvedError as error:
            reason = entry.unresolved or (None if entry.digests else error.reason)
            return replace(seen, entry=replace(entry, table=_no_table(error.reason), unresolved=reason))
        if not (entry.digests or seen.files):
            return replace(seen, entry=self._rows_alone(entry, options, frame))
        if known is not None and known.digest is not None and request is not False:
            # The producer's options carry down, and its table will do unless others are asked for here.
            judging = TableOptions(ignore_columns=known.ignore_columns, round=known.round)
            carried = judging if isinstance(request, dict) else known.options  # its own may read other rows
            options = options_for(request or True, self.settings.tables, carried)
            if options == known.options:
                return replace(seen, entry=replace(entry, table=known))
        table = options and self._rows_of_bytes(seen, options, frame, insist=request is not None)
        return replace(seen, entry=replace(entry, table=table))

    def wants_rows(self, request: TableRequest) -> bool:
        """Tell whether an entry's own `table`, or else the setting, asks for a table digest."""
        return (self.settings.tables if request is None else request) is not False

    def _rows_alone(self, entry: Entry, options: TableOptions | None, frame: object) -> Entry:
        if entry.kind == "table" and entry.unresolved is None and options is not None:
            entry = self._read_database(entry, options)
        else:
            entry = replace(entry, table=None, unresolved=entry.unresolved or "tables-off")
        if options is None or entry.unresolved not in _OUT_OF_REACH or not tables.is_frame(frame):
            return entry
        table = tables.digest_frame(frame, options, self.budget)
        return replace(entry, kind="value", root=None, path=None, table=table, unresolved=table.unresolved)

    def _rows_of_bytes(
        self, seen: Observation, options: TableOptions, frame: object, *, insist: bool
    ) -> Table | None:
        """A file comes before the frame that it was written from. `insist`: the entry itself asks."""
        if table := self.lakes.rows(seen, options):
            return table
        files = None if seen.entry.format == "pickle" else seen.files  # a pickle is never loaded
        tabular = files is not None and tables.looks_tabular(files.names)
        if not tabular and tables.is_frame(frame):
            return tables.digest_frame(frame, options, self.budget)
        if files is None or not (tabular or insist):
            return None
        if not insist and not tables.named_like_parts(files.names):
            return _no_table("several-tables")  # as one, rows could move from one to another unseen
        table = tables.digest_files(files.names, files.open, options, self.budget)
        with suppress(UnresolvedError):
            if files.stamps() == seen.stamps:
                return table
        return _no_table("changed-while-read")  # these may be the rows of other bytes than were hashed

    def _database(self, entry: Entry) -> bool:
        return entry.path is not None and is_database(self.roots.base(entry.root) or "")

    def _read_database(self, entry: Entry, options: TableOptions, algorithm: str | None = None) -> Entry:
        url = self.roots.base(entry.root)
        if url is None or entry.path is None:
            return replace(entry, table=None, unresolved="root-unmapped")
        where = entry.table.where if entry.table else ()
        if entry.table is not None and entry.table.algorithm == VIEW_ALGORITHM:
            algorithm, options = VIEW_ALGORITHM, TableOptions()
        digest = self.table_cache.digest if self.table_cache else digest_database_table
        table = digest(url, entry.path, options, self.budget, where, algorithm)
        return replace(entry, table=table, unresolved=table.unresolved)

    def table_stamp(self, entry: Entry) -> str | None:
        """Return text that stays the same only while a database's table is not written, if there is any."""
        if entry.path is None or not self._database(entry):
            return None
        where = entry.table.where if entry.table else ()
        return stamp_of_table(self.roots.base(entry.root) or "", entry.path, where, self.budget)

    def table_has_changed(self, recorded: Entry) -> bool:
        """Tell whether a database's table has other rows now, or is gone."""
        if recorded.table is None or recorded.table.digest is None or not self._database(recorded):
            return False
        now = self._read_database(recorded, recorded.table.options)
        return now.unresolved == "not-found" or now.same_content(recorded) is False

    def try_stat(self, declared: Entry) -> tuple[FileSet, list[Stamp]] | None:
        """Stat an entry's files without reading them. None means that they cannot be seen."""
        try:
            return self.stat(declared)
        except UnresolvedError:
            return None

    def stat(self, declared: Entry) -> tuple[FileSet, list[Stamp]]:
        """As `try_stat`, but raises UnresolvedError to say why the files cannot be seen."""
        files = self.lakes.view(declared) or self._select(self._with_exclusions(declared), Budget())
        return files, files.stamps()

    def _select(self, entry: Entry, budget: Budget) -> FileSet:
        if entry.unresolved is not None or entry.path is None:
            raise UnresolvedError(entry.unresolved or "no-location")
        if self._database(entry):
            raise UnresolvedError("not-a-file")
        return self.roots.source(entry.root).select(entry.path, entry.kind, entry.exclude, budget)

    def _hash(self, entry: Entry, algorithms: Sequence[str], spare: Container[Kind] = ()) -> Observation:
        """`spare` are the kinds of entry whose files need not be read again, if `reuse_digests` is set."""
        try:
            with self.budget.running():
                files = self._select(entry, self.budget)
                entry = replace(entry, kind=files.kind)
                hashed, reused = self._read(entry, files, sorted(set(algorithms)), files.kind in spare)
                entry = replace(entry, reused=reused)
        except UnresolvedError as error:
            entry = replace(entry, unresolved=error.reason, exclude=entry.exclude if entry.is_tree else ())
            return Observation(entry, culprit=error.culprit)

        size = sum(row[1] for row in next(iter(hashed.listings.values())))
        digests: dict[Any, str] = {}
        listings = {}
        for algorithm, listing in hashed.listings.items():
            if entry.is_tree:
                digests[algorithm + TREE_SUFFIX] = digest = listing_digest(listing, algorithm)
                listings[digest] = listing
            else:
                digests[algorithm] = listing[0][2]
        entry = replace(entry, bytes=size, digests=digests, exclude=entry.exclude if entry.is_tree else ())
        return Observation(entry, listings, files, hashed.stamps)

    def _read(
        self, entry: Entry, files: FileSet, algorithms: list[str], may_spare: bool
    ) -> tuple[Hashed, bool]:
        if self.digest_cache is None or not may_spare:
            return files.hash(algorithms, self.budget), False
        place = (without_credentials(self.roots.base(entry.root) or ""), entry.path)
        again = partial(self._select, entry, self.budget)
        return self.digest_cache.hash(place, files, algorithms, self.budget, again)

    def _with_exclusions(self, entry: Entry) -> Entry:
        for_code = EXCLUDED_FROM_CODE if entry.id is None else ()
        patterns = {*entry.exclude, *ALWAYS_EXCLUDED, *for_code, *self._store_exclusions(entry)}
        return replace(entry, exclude=tuple(sorted(patterns)))

    def _store_exclusions(self, entry: Entry) -> list[str]:
        """A store or a spool inside a tree would change the tree with every manifest."""
        if entry.path is None or entry.kind == "file":
            return []
        folder = (
            split_glob(entry.path)[0] if entry.kind != "directory" and is_pattern(entry.path) else entry.path
        )
        patterns = []
        for location in (self.settings.store, self.settings.spool):
            if location is None or location.endswith("/" + STORE_NAME):
                continue
            ours = self.roots.relative(location, entry.root)
            if inside := ours and (below(entry.path, ours) or below(folder, ours)):
                patterns.append(escape(inside))
        return patterns


def _unless_tokens(seen: Observation) -> Observation:
    """A tree's listing is stored, so a token in a file's name leaves it without a digest."""
    names = seen.files.names if seen.files is not None and seen.entry.is_tree else []
    if without_tokens(text := "\0".join(names)) == text:
        return seen
    for name in names:
        if (cut := without_tokens(name)) != name:
            entry = replace(seen.entry, bytes=None, digests={}, reused=False, unresolved="may-hold-token")
            return Observation(entry, culprit=cut)
    return seen


def _no_table(reason: str) -> Table:
    return Table(algorithm=ALGORITHM, unresolved=reason)
