"""A DuckDB connection's names, and its tables' digests while the step holds the file's lock.

Everything is read through a cursor of the step's connection, which leaves its pending result and its
transaction alone. Holding the lock longer can fail another writer, so the time for that is short.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any
from weakref import ref

from msgspec.structs import replace

from runfacts.evidence.budget import Budget
from runfacts.evidence.database_files import stamp_of_database
from runfacts.evidence.datasets import Dataset
from runfacts.evidence.drivers import driver_for
from runfacts.evidence.drivers.addresses import join_name, split_name
from runfacts.evidence.drivers.contents import DUCKDB, Inventory, Key, digest_of_view
from runfacts.evidence.tables import digest_or_reason
from runfacts.model.manifest import Gap
from runfacts.model.table import ALGORITHM, Table
from runfacts.observing.sql.attached import MEMORY, AttachingSession, InMemory
from runfacts.observing.sql.effects import Effect, Name
from runfacts.observing.sql.session import Found
from runfacts.observing.sql.tables import State, StepDatabase, StepTables

HOLD_SECONDS = 0.8  # a digest that is stopped takes a little longer, and all must fit into one second
MOST_CELLS_HELD = 3_000_000  # a larger table would use up that time in vain

_DATABASES = """SELECT database_name, path, type, database_name = current_database() AS is_default
    FROM duckdb_databases() WHERE is_default OR NOT internal"""
_MACROS = """SELECT lower(function_name) FROM duckdb_functions()
    WHERE NOT internal AND function_type LIKE '%macro'"""
_OUT_OF_TIME = Table(algorithm=ALGORITHM, unresolved="time-limit")


class DuckDBFile(StepDatabase):
    """A DuckDB file that the step has opened."""

    def __init__(self, step: StepTables, url: str, dialect: str, connection: str | None) -> None:
        super().__init__(step, url, dialect, connection)
        is_asked_for = self.has_root or self.listener.settings.tables is not False
        self._hold = None if is_asked_for else Budget(HOLD_SECONDS)
        self._postponed: dict[Key, Dataset] = {}  # inputs that there was no time for
        self._left: dict[Key, Table] = {}  # outputs, as they were when the step let go of the lock
        self._rewritten: set[Key] = set()
        self._doubted: set[Key] = set()  # inputs that another process may have written since their digest
        self._compared: set[Key] = set()
        self._read_twice: set[Key] = set()  # those that were read again, and are compared when the step ends
        self._stamp: str | None = None  # of the file when the step let go of it
        self._early: dict[Key, Table | None] = {}  # digests from before the step took the lock
        self._early_stamp: str | None = None
        self._others_wrote = False  # or may have, while the step did not hold the lock

    @contextmanager
    def _cursor(self) -> Iterator[tuple[Any, str] | None]:
        """Give a cursor and its name for this file, if one of the step's connections has the file open."""
        for session in list(self.step.sessions):
            if isinstance(session, DuckDBSession) and self.file in session.files.values():
                with session.cursor() as cursor:
                    listed = cursor.execute(_DATABASES).fetchall() if cursor else ()
                    for alias, path, *_ in listed:
                        if path and os.path.realpath(path) == self.file:
                            yield cursor, alias
                            return
        yield None

    def read_contents(self) -> Inventory | None:
        with self._cursor() as found:
            if found is not None:
                return Inventory.of(found[0].execute(DUCKDB, [found[1]]).fetchall())
        return super().read_contents()

    def _held_digest(self, key: Key) -> Table | None:
        """Digest a table under the step's lock. None if the step does not hold it."""
        if self._hold is not None and self.contents and self.contents.tables.get(key, 0) > MOST_CELLS_HELD:
            return _OUT_OF_TIME

        def digest(asked: Table) -> Table:
            from runfacts.evidence.drivers.duckdb import digest_through

            budget.spend()
            return digest_through(cursor, join_name([alias, *key]), asked, budget)

        with suppress(Exception):
            driver_for(self.url)  # its imports are not charged to the first table
        with self._cursor() as found, self.listener.budget.running():
            if found is None:
                return None
            (cursor, alias), budget = found, self._hold or self.listener.budget
            table = digest_or_reason(digest, self.options, budget)
        # A connection whose settings are locked refuses ours. Then the table waits, as a large one does.
        return _OUT_OF_TIME if table.unresolved == "database-unreadable" else table

    def digest_now(self, key: Key) -> Table | None:
        return self._held_digest(key) or super().digest_now(key)

    def uses(self, key: Key, *, view: bool = False, digest: Table | None = None) -> None:
        if key in self._doubted and key not in self._read_twice:
            self._doubted.remove(key)
            # Once under the lock, so that a step that connects in a loop leaves time for its other tables.
            now = _OUT_OF_TIME if key in self._compared else self._held_digest(key)
            self._compared.add(key)
            if now is None or now.digest is None:
                self._read_twice.add(key)
            else:
                self._compare(key, now)
        super().uses(key, view=view, digest=digest)

    def _compare(self, key: Key, now: Table | None) -> None:
        first = self.inputs[key].digest
        if first is not None and now is not None and first.digest != now.digest:
            self.listener.add_gap(Gap("input-changed-during-step", self.inputs[key].id))

    def enter_input(self, key: Key, dataset: Dataset) -> None:
        if dataset.digest is None and "input" not in self.listener.declared(dataset):
            if dataset.place.view and self.contents is not None:
                dataset = replace(dataset, digest=digest_of_view(self.contents.views[key]))
            elif (early := self._early.get(key)) is not None and early.digest is not None:
                dataset = self.inputs[key] = replace(dataset, digest=early)
                self._read_twice.update([key] if self._others_wrote else [])
            elif (digest := self._held_digest(key)) is not None and digest.unresolved == "time-limit":
                self._postponed[key] = dataset
                return
            else:
                dataset = self.inputs[key] = replace(dataset, digest=digest)
        super().enter_input(key, dataset)

    def before_write(self, key: Key) -> None:
        if key in self._postponed:
            self.listener.add_input(replace(self._postponed.pop(key), digest=_OUT_OF_TIME))
        if key in self._read_twice:  # and now it cannot be checked
            self.listener.misses(f"other writes to the database {self.label}")
        if self._left.pop(key, None) is not None:
            self._rewritten.add(key)

    def opening(self) -> None:
        """The step is about to take the lock."""
        if self._hold is not None and self._early_stamp is None and not self.inputs and not self.states:
            self._read_early()

    def _read_early(self) -> None:
        """Digest without the lock the inputs that were too large for it last time."""
        self._early_stamp = self._stamp_now() or ""
        for entry in self.listener.last_inputs(self.file):
            cells = (entry.table.rows or 0) * len(entry.table.columns) if entry.table else 0
            key = ("main", *split_name(entry.path or ""))[-2:]
            if key not in self._early and (cells > MOST_CELLS_HELD // 3 or entry.unresolved == "time-limit"):
                self._early[key] = StepDatabase.digest_now(self, key)

    def opened(self) -> None:
        """A connection of the step's has taken the lock, perhaps not the first."""
        if not (self._early or self.inputs or self.states):
            return
        is_first = not self.inputs and not self.states
        if self._stamp_now() != (self._early_stamp if is_first else self._stamp):
            self._others_wrote = True
            self._doubted.update(
                key for key, read in self.inputs.items() if read.digest and not read.place.view
            )
            self.__dict__.pop("contents", None)

    def closing(self) -> None:
        """Digest what the step wrote, smallest first, before another process can write it too."""
        with self.step.lock:
            self._digest_written()

    def _digest_written(self) -> None:
        # A table that is written again and again is digested once, at the end.
        done = {*self.uncommitted(), *self._left, *self._rewritten}
        keys = [
            key for key, state in self.states.items() if state.written and state.exists and key not in done
        ]
        if not keys or (contents := self.read_contents()) is None:
            return
        self.contents = contents
        for key in sorted(keys, key=lambda key: contents.tables.get(key, 0)):
            if key in contents.views:
                self._left[key] = digest_of_view(contents.views[key])
            elif "output" not in self.listener.declared(self.dataset(key, "output")):
                digest = self._held_digest(key)
                if digest is not None and digest.unresolved != "time-limit":
                    self._left[key] = digest

    def _stamp_now(self) -> str | None:
        # Another process cannot open, write and close the file within one tick, so there is no need to wait.
        return stamp_of_database(self.file, waits=False)

    def closed(self) -> None:
        self._stamp = self._stamp_now()

    def output(self, key: Key, state: State) -> Dataset:
        return replace(super().output(key, state), digest=self._left.get(key))

    def finish(self) -> None:
        self._rewritten.clear()
        self.closing()
        is_held = any(isinstance(s, DuckDBSession) and s.holds(self.file) for s in self.step.sessions)
        for dataset in self._postponed.values():
            self.listener.add_input(dataset)
            if self._others_wrote or not (is_held or self._stamp == self._stamp_now()):
                self.listener.add_gap(Gap("input-hashed-late", dataset.id))
        self._postponed.clear()
        for key in self._read_twice.difference(self.states):
            self._compare(key, StepDatabase.digest_now(self, key))
        super().finish()


class DuckDBMemory(InMemory):
    """A DuckDB database in memory, whose views may read files."""

    session: ref[DuckDBSession]

    @cached_property
    def contents(self) -> Inventory | None:
        return self.read_contents()

    def read_contents(self) -> Inventory | None:
        session = self.session()
        rows = session.ask(DUCKDB, self.connection) if session else []
        return Inventory.of(rows)


class DuckDBSession(AttachingSession):
    """One DuckDB connection or cursor. It holds no reference to it, which would keep the file locked."""

    file_kind = DuckDBFile

    def __init__(self, connection: Any, parent: DuckDBSession | None = None) -> None:
        super().__init__("duckdb")
        self._connection: Callable[[], Any] = ref(connection)
        self.parent = parent
        if parent is not None:
            self.files = parent.files
        self.path: list[Name] = []  # each a schema, or a database and a schema
        self.variables: Callable[[str], tuple[Effect, ...] | None] = lambda name: None
        self._default = ""
        self._locked: set[str] = set()
        self._listed: set[str] = set()  # the aliases that the databases were listed for

    @contextmanager
    def cursor(self) -> Iterator[Any]:
        """Give a new cursor, or None if the connection is closed."""
        try:
            cursor = self._connection().cursor()
        except Exception:
            yield None
            return
        with closing(cursor):
            yield cursor

    def holds(self, file: str) -> bool:
        with self.cursor() as cursor:
            return cursor is not None and file in self.files.values()

    def is_in_use(self) -> bool:
        """Tell whether it is open, and a step that is still running has named a table on it."""
        step = self._step() if self._step else None
        with self.cursor() as cursor:
            return bool(cursor and self._databases and step and step.listener.is_open)

    def ask(self, query: str, *parameters: object) -> list[Any]:
        with self.cursor() as cursor:
            return list(cursor.execute(query, parameters).fetchall()) if cursor else []

    def join(self, step: StepTables) -> None:
        if self._step is None or self._step() is not step:
            self._listed.clear()
            self._locked.clear()
            self.__dict__.pop("_macros", None)
            if self.parent is not None:
                self.parent.join(step)
        super().join(step)

    def _has_database(self, alias: str) -> bool:
        if not self.files.get(alias) and alias not in self._listed:
            self._listed.add(alias)
            for name, path, kind, is_default in self.ask(_DATABASES):
                file = os.path.realpath(path) if path and not path.startswith(MEMORY) else MEMORY
                is_local = kind == "duckdb" and "://" not in (path or "")
                self.files[name.lower()] = file if is_local else ""
                self._default = name.lower() if is_default else self._default
        return alias in self.files

    def _open(self, step: StepTables, alias: str, file: str) -> StepDatabase:
        database = super()._open(step, alias, file)
        first = self.parent or self
        if isinstance(database, DuckDBFile) and file not in first._locked:
            first._locked.add(file)
            database.opened()
        return database

    def in_memory(self, step: StepTables, alias: str) -> StepDatabase:
        if self.parent is not None:
            return self.parent.database(step, alias)
        database = DuckDBMemory(step, "", self.dialect, alias)
        database.session = ref(self)
        return database

    def candidates(self, step: StepTables, name: Name) -> Sequence[Found]:
        self._has_database("")
        path = [self._in_full(entry) for entry in self.path]
        current = path[0][0] if path else self._default
        if len(name) == 1:
            places = [*path, (current, "main")]
        elif len(name) == 3:
            self._has_database(name[0])
            places = [name[:2]]
        else:
            places = [(alias, name[0]) for alias, schema in path if schema == name[0]] or [(current, name[0])]
            if self._has_database(name[0]):
                own = [entry for entry in path if entry[0] == name[0]]
                places = [*own, (name[0], "main"), *places]
        return [(self.database(step, alias), (schema, name[-1])) for alias, schema in places]

    def _in_full(self, entry: Name) -> Name:
        if len(entry) > 1:
            return entry
        return (entry[0], "main") if self._has_database(entry[0]) else (self._default, entry[0])

    @cached_property
    def _macros(self) -> set[str]:
        return {name for (name,) in self.ask(_MACROS)}

    def has_routine(self, step: StepTables, name: str) -> bool:
        return name in self._macros or any(name in database.defined for database in self._databases.values())

    def variable(self, name: str) -> tuple[Effect, ...] | None:
        return self.variables(name)

    def configure(self, step: StepTables, effect: Effect, location: str) -> None:
        self._has_database("")
        super().configure(step, effect, location)
        if effect.kind in ("use", "search_path"):
            current = self._in_full(self.path[0])[0] if self.path else self._default
            entries = (
                [effect.name] if effect.kind == "use" else [tuple(item.split(".")) for item in effect.to]
            )
            self.path = [
                entry if len(entry) > 1 or self._has_database(entry[0]) else (current, entry[0])
                for entry in entries
            ]

    def open_files(self, step: StepTables) -> list[DuckDBFile]:
        databases = (found for found in step.databases.values() if isinstance(found, DuckDBFile))
        return [database for database in databases if database.file in self.files.values()]
