"""The listener of a step that is being recorded: it joins what was observed to what was declared."""

import datetime
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.clocks import file_clock
from runfacts.evidence.databases import TableKey, table_key
from runfacts.evidence.datasets import Dataset, declare
from runfacts.evidence.drivers import Stamp, is_database
from runfacts.evidence.observe import Observer
from runfacts.evidence.roots import database_file
from runfacts.model.manifest import Entry, Gap, Removal, Role, SecretRef
from runfacts.model.paths import Filter, ancestors, split_glob
from runfacts.model.policy import SCHEDULING_PREFIX, Argument, Disclosure, disclose, joined
from runfacts.model.reasons import CHILD_PROCESS
from runfacts.model.table import Table
from runfacts.observing.children.commands import Commands
from runfacts.observing.entries import Account, labelled
from runfacts.observing.grouping import RunLabels
from runfacts.observing.hooks import report
from runfacts.observing.kinds import FileKinds
from runfacts.observing.touches import Touches
from runfacts.recording.code import declare_code
from runfacts.recording.ledger import Ledger
from runfacts.recording.observed_tables import ObservedTables
from runfacts.recording.step import StepSpec, Upstream
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope
from runfacts.urls import is_url

if TYPE_CHECKING:
    from runfacts.recording.attempt import Recording

_MOST_ANNOUNCED = 20
_MOST_SECRETS = 100
_MOST_REMOVED = 1000
_TEMPORARY = re.compile(r"(?i)(?:^|[._-])(?:te?mp|part$|partial|new$)|^\.|\.[0-9a-f]{8}$|~$")


class Settlement(NamedTuple):
    """What observing adds to a step, beside entries."""

    arguments: Disclosure
    parents: list[Upstream]
    written: Mapping[Any, object]  # the stamps of the files and tables that the step has written
    removed: tuple[Removal, ...]


class Activity(Touches):
    """Hears one running step, for all the manifests that it leaves."""

    def __init__(
        self, observer: Observer, recordings: list["Recording"], catalog: Callable[[], Catalog]
    ) -> None:
        super().__init__(observer)
        self._catalog = catalog
        self._recordings = recordings
        self._account = Account(self, file_clock())
        self._declared: _Coverage | None = None
        self.added: dict[tuple[str, str | None], Dataset] = {}  # by watchers, under their roles and ids
        self.first_digests: dict[str, Table | None] = {}  # of input tables, for a step that is recorded again
        self.writes_unwatched = False  # true once a part of the step that is not watched stores its data
        self._arguments = Disclosure()
        self._announced = 0
        self._held: dict[str, Stamp | None] | None = None
        self._tables = ObservedTables(observer.roots, catalog, self._declarations)

    @cached_property
    def kinds(self) -> FileKinds:
        steps = [recording.step for recording in self._recordings[:1]]
        kinds = FileKinds(
            self.settings, [at for step in steps for at in (step.code_root, *step.folders) if at]
        )
        kinds.hidden.update(os.path.realpath(file) for step in steps for file in step.secret_files)
        return kinds

    def declarations_changed(self) -> None:
        self._declared = None

    def roles(self, location: str) -> set[str]:
        if self._declared is None:
            self._declared = _Coverage(self._declarations(), self.looker.observer)
        return self._declared.roles(location)

    def declared(self, dataset: Dataset) -> set[Role]:
        if (table := self._tables.key_of(dataset)) is not None:
            return set(self._tables.declared(table))
        entry = declare(dataset, self.looker.observer.roots)
        place = (entry.root, entry.path)
        return {
            role for role, known in self._declarations() if known.path and (known.root, known.path) == place
        }

    def has_writer(self, path: str) -> bool:
        entry = self.looker.entry(path)
        if entry.path is None:
            return False
        with suppress(StoreError):
            return next(self._catalog().attempts_on(entry, Scope(), located=True), None) is not None
        return False

    def will_write(self, location: str) -> None:
        """Tell the store, so that another attempt on this place, or a crash, does not go unnoticed."""
        is_passing = _TEMPORARY.search(location.rpartition("/")[2]) or self.kinds.is_named_secret(location)
        # An object store cannot be asked from the thread that serves its requests.
        if is_passing or self._announced >= _MOST_ANNOUNCED or threading.current_thread().name == "fsspecIO":
            return
        if not self.roles(location) and (entry := self.looker.entry(location)).path is not None:
            self._announced += 1
            for recording in self._open()[:1]:
                recording.announce(replace(entry, id=self.short_name(location)))

    def add_input(self, dataset: Dataset, *, already_read: bool = False) -> None:
        built = self.added.get(("output", dataset.id))
        if built is not None and built.place == dataset.place:  # as when Python reads what dbt has built
            return
        if (fitted := self._tables.fit("input", replace(dataset, observed=True))) is not None:
            self.added["input", fitted.id] = fitted
            for recording in self._open():
                recording.add_input(fitted, already_read=already_read)
                entry = recording.input_entry(fitted.id, fitted.partition)
                if entry and entry.kind == "table" and not (entry.snapshot or already_read):
                    self.first_digests.setdefault(fitted.id, entry.table)

    def add_output(self, dataset: Dataset, *, already_written: bool = False) -> None:
        self._tables.written.update(filter(None, [self._tables.key_of(dataset)]))
        if (fitted := self._tables.fit("output", replace(dataset, observed=True))) is not None:
            self.added["output", fitted.id] = fitted
            for recording in self._open():
                recording.add_output(fitted, already_written=already_written)

    def consumes(self, dataset: Dataset) -> None:
        self._tables.consumed.update(filter(None, [self._tables.key_of(dataset)]))

    def will_write_table(self, dataset: Dataset) -> None:
        if self._announced < _MOST_ANNOUNCED and (fitted := self._tables.fit("output", dataset)) is not None:
            self._announced += 1
            for recording in self._open()[:1]:
                recording.announce(declare(fitted, self.looker.observer.roots))

    def last_inputs(self, database: str) -> list[Entry]:
        names = {recording.step.name for recording in self._recordings}
        return [entry for name in sorted(names) for entry in self._tables.last_inputs(name, database)]

    def add_code(self, path: str) -> None:
        self.reads(path)
        self._account.programs.add(os.path.realpath(path))

    def add_reached(self, parts: Mapping[str, str]) -> None:
        for recording in self._open():
            recording.add_code((), parts)

    def add_arguments(self, arguments: Iterable[Argument]) -> None:
        self._arguments = joined(self._arguments, disclose(arguments, self.settings))

    def add_gap(self, gap: Gap) -> None:
        for recording in self._open():
            recording.add_gap(gap)

    def add_parent(self, dataset: str) -> None:
        for recording in self._open():
            recording.add_upstream([Upstream(dataset=dataset)])

    def finish_parts(self) -> None:
        finished = 0
        while finished < len(parts := list(self.parts.values())):  # one part may make another as it finishes
            report(self, parts[finished].finish)
            finished += 1

    def has_written_since(
        self, earlier: Mapping[Any, object], outputs: Sequence[Entry], *, or_undeclared: bool
    ) -> bool:
        """Tell whether the step wrote since it had `earlier`: one of these outputs, or an undeclared one."""
        own = {table_key(entry, self.looker.observer.roots) or entry.id for entry in outputs}
        for table, stamp in self._table_stamps().items():
            is_undeclared = isinstance(table, str) or "output" not in self._tables.declared(table)
            if earlier.get(table) != stamp and (table in own or (or_undeclared and is_undeclared)):
                return True
        changed = [file for file, stamp in self.written().items() if earlier.get(file) != stamp]
        coverage = _Coverage((("output", entry) for entry in outputs), self.looker.observer)
        return any(not self.roles(file) if or_undeclared else coverage.roles(file) for file in changed)

    def _table_stamps(self) -> dict[TableKey | str, object]:
        """A table that is only named goes by its id."""
        parts = (part for part in list(self.parts.values()) if hasattr(part, "stamps"))
        stamps = (pair for part in parts for pair in part.stamps())
        return {self._tables.key_of(table) or table.id: stamp for table, stamp in stamps}

    @contextmanager
    def at_one_moment(self) -> Iterator[None]:
        """Look at the written files once, for all the manifests that are settled inside the block."""
        self.finish_parts()
        self._held = self.written()
        try:
            yield
        finally:
            self._held = None

    def settle(self, ledger: Ledger, step: StepSpec, is_own: Callable[[str], bool]) -> Settlement:
        """Enter the observed files in a ledger. `is_own` tells by its name if an output belongs there."""
        written = self.written() if self._held is None else self._held
        inputs = list(self._account.inputs(written))
        root = os.path.realpath(self.looker.observer.roots.base(None) or "/") + "/"
        own = {file: stamp for file, stamp in written.items() if is_own(file.removeprefix(root))}
        outputs = self._account.outputs(own)
        labels, parents = _labels_of(step), []
        ledger.tables.note_sql(self._tables.written, self._tables.consumed, is_whole=not self.unseen)
        ledger.lakes.note_commits(
            {self.looker.entry(table).location: own for table, own in self.lakes.commits.copy().items()},
            is_whole=not (self.unseen - self.named.names or Commands in self.parts or self.writes_unwatched),
        )
        for location in self.removed.copy() if ledger.inputs else ():
            ledger.note_removal(location)
        for touched, entry in zip(inputs, labelled(inputs, labels), strict=True):
            seen = replace(touched.seen, entry=entry)
            if touched.is_code and not ledger.has_producer(seen):
                code = declare_code(touched.location, self.looker.observer.roots, step.code_root)
                as_code = replace(entry, id=None, partition=None, root=code.root, path=code.path)
                ledger.add_observed("code", replace(seen, entry=as_code), gap=touched.gap)
            else:
                by_child = touched.is_new and (CHILD_PROCESS in self.unseen or Commands in self.parts)
                ledger.add_observed("input", seen, gap=touched.gap, expects_producer=by_child)
            if entry.unresolved == "no-root":
                parents.append(Upstream(dataset=entry.id, partition=entry.partition))
        for touched, entry in zip(outputs, labelled(outputs, labels), strict=True):
            ledger.add_observed("output", replace(touched.seen, entry=entry))
        tables = (*ledger.inputs.values(), *ledger.outputs.values())
        databases = {database_file(watched.entry.root) for watched in tables} - {None}
        self.name_probed(lambda file: self.looker.entry(file).location in databases)
        names = [self.short_name(file) for file in sorted(self.secrets)[:_MOST_SECRETS]]
        files = Disclosure((), tuple(SecretRef(name, "file") for name in names), (*names, *self.unseen))
        places = filter(None, (self.looker.entry(path).location for path in self.cleared()[:_MOST_REMOVED]))
        removed = tuple(Removal(path, root) for root, path in places)
        return Settlement(
            joined(self._arguments, files), parents, {**written, **self._table_stamps()}, removed
        )

    def _open(self) -> list["Recording"]:
        return [recording for recording in self._recordings if recording.is_open]

    def _declarations(self) -> Iterator[tuple[Role, Entry]]:
        for recording in self._recordings:
            yield from (
                (role, entry) for role, entry in recording.declared() if (role, entry.id) not in self.added
            )


class _Coverage:
    """The files that some entries name. A declared input or code is also "held": to write it is a gap."""

    def __init__(self, entries: Iterable[tuple[Role, Entry]], observer: Observer) -> None:
        self._files: dict[str, set[str]] = defaultdict(set)
        self._trees: dict[str, set[tuple[Filter, str]]] = defaultdict(set)
        for role, entry in {(role, _place(entry)) for role, entry in entries if entry.path}:
            root, path, kind, exclude, is_observed = entry
            base = observer.roots.base(root)
            if base is None or is_database(base):
                continue
            roles = (role, "held") if role != "output" and not is_observed else (role,)
            self._files[_location(base, path)].update(roles)
            # Until it is hashed, an output may turn out to be a file, a folder or a glob.
            for folder, pattern in {"file": (), "directory": [(path, "**")]}.get(
                kind or "", [split_glob(path), (path, "**")]
            ):
                wanted = Filter.of(pattern, exclude)
                self._trees[_location(base, folder)].update((wanted, name) for name in roles)

    def roles(self, location: str) -> set[str]:
        """A location that ends in "/" asks for all of a folder."""
        found = set(self._files.get(location.rstrip("/"), ()))
        for folder in ancestors(location) if self._trees else ():
            name = location[len(folder) + 1 :]
            found.update(role for wanted, role in self._trees.get(folder, ()) if wanted.takes(name or "*"))
        return found


def _place(entry: Entry) -> tuple[str | None, str, str | None, tuple[str, ...], bool]:
    return entry.root, entry.path or "", entry.kind, entry.exclude, entry.observed


def _location(base: str, path: str) -> str:
    whole = base if path == "." else f"{base.rstrip('/')}/{path}"
    return whole.replace("s3a://", "s3://") if is_url(base) else os.path.realpath(whole)


def _labels_of(step: StepSpec) -> RunLabels:
    """A run with no date or partition of its own is today's."""
    dates = []
    for parameter in step.arguments.parameters:
        if parameter.name.startswith(SCHEDULING_PREFIX):
            with suppress(ValueError):
                dates.append(datetime.date.fromisoformat(str(parameter.value)[:10]))
    today = [datetime.date.today(), datetime.datetime.now(datetime.timezone.utc).date()]
    return RunLabels(step.context.partition, [*dates, *today], step.run_id)
