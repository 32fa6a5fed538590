"""The tables that one step has touched, and the entries that they become.

An input is entered before the statement that reads or changes it. Outputs are entered when the step ends,
since until then a table may still be renamed, dropped or rolled back.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakSet

from msgspec.structs import replace

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.databases import root_named_for, table_dataset
from runfacts.evidence.datasets import Dataset
from runfacts.evidence.drivers import digest_database_table, driver_for, engine_of
from runfacts.evidence.drivers.addresses import file_of, join_name
from runfacts.evidence.drivers.contents import Inventory, Key
from runfacts.evidence.observe import options_for
from runfacts.model.manifest import Role
from runfacts.model.table import Table, TableOptions
from runfacts.observing.listener import Listener
from runfacts.observing.sql.effects import Effect
from runfacts.urls import FILE_DATABASES

if TYPE_CHECKING:
    from runfacts.observing.sql.session import Session

T = TypeVar("T")
D = TypeVar("D", bound="StepDatabase")


class State(NamedTuple):
    """What a name stands for, as far as the step has got."""

    exists: bool = True
    written: bool = False
    beneath: tuple[Effect, ...] | None = None  # what reading it does, if it is a view
    origin: tuple[Key, Table | None] | None = None  # the table that was renamed to it, and its digest then


ABSENT, UNTOUCHED, WRITTEN = State(exists=False), State(), State(written=True)


def is_data(listener: Listener, url: str) -> bool:
    """Tell whether the tables of a database's file may be read. To name it as a root is to say so."""
    file = file_of(url)
    is_left_alone = listener.is_noise(file) or listener.is_off_limits(file)
    return not is_left_alone or root_named_for(url, listener.settings) is not None


class StepTables:
    """A step's part that holds its databases."""

    def __init__(self, listener: Listener) -> None:
        self.listener = listener
        self.lock = threading.RLock()
        self.sessions: WeakSet[Session] = WeakSet()
        self.databases: dict[tuple[str, str | None], StepDatabase] = {}
        self._ids: dict[tuple[Role, str], StepDatabase] = {}

    def database(self, kind: type[D], url: str, dialect: str, connection: str | None = None) -> D:
        """Return the step's one view of a database, however it is reached."""
        key = self._address(url, connection)
        if key not in self.databases:
            self.databases[key] = kind(self, key[0], dialect, key[1])
        return self.databases[key]  # type: ignore[return-value]

    def _address(self, url: str, connection: str | None = None) -> tuple[str, str | None]:
        root = root_named_for(url, self.listener.settings, connection)
        return (url, connection) if root is None else (self.listener.settings.roots[root], root)

    def moves(self, source: str, target: str | None = None) -> bool:
        """The step is about to rename or remove a file or a folder. Both are real paths.

        Tell whether it is a database that holds only what the step wrote, so that nothing else moves with it.
        """
        with self.lock:
            replaced, moved = self._below(target) if target else {}, self._below(source)
            for database in replaced.values():
                self._forget(database)
            for file, database in moved.items():
                for dataset in database.inputs.values():
                    self.listener.consumes(dataset)
                url = f"{database.dialect}:///{target}{file.removeprefix(source)}"
                if target is None or not is_data(self.listener, url):
                    self._forget(database)
                    continue
                del self.databases[database.url, database.connection]
                database.lies_at(*self._address(url))
                self.databases[database.url, database.connection] = database
            return source in moved and moved[source].is_all_written()

    def _below(self, path: str) -> dict[str, StepDatabase]:
        return {
            database.file: database
            for database in self.databases.values()
            if database.is_file and f"{database.file}/".startswith(f"{path}/")
        }

    def _forget(self, database: StepDatabase) -> None:
        """What the step wrote to a file that it then discards is no output."""
        database.states = {key: state for key, state in database.states.items() if not state.written}
        database.finish()
        del self.databases[database.url, database.connection]
        self._ids = {key: at for key, at in self._ids.items() if at is not database or key[0] == "input"}

    def has_written(self, table: Dataset) -> bool:
        """Tell whether the step's own statements have written a table."""
        place = (table.place.database, table.place.path)
        return any(
            (found.place.database, found.place.path) == place
            for database in self.databases.values()
            for key, state in database.states.items()
            if state.written and (found := table_dataset(database.url, key, self.listener.settings))
        )

    def stamps(self) -> list[tuple[Dataset, object]]:
        """Return each table that the step has written, with a value that a write or commit changes."""
        with self.lock:
            return [pair for database in self.databases.values() for pair in database.stamps()]

    def unique_id(self, role: Role, name: str, database: StepDatabase) -> str:
        """Put the database's name before a table's, if another database has taken that id."""
        return (
            name if self._ids.setdefault((role, name), database) is database else f"{database.label}.{name}"
        )

    def finish(self) -> None:
        with self.lock:
            for database in self.databases.values():
                database.finish()


class StepDatabase:
    """One database as a step leaves it: its catalog from before, and the step's changes on top."""

    def __init__(self, step: StepTables, url: str, dialect: str, connection: str | None) -> None:
        self.step, self.listener = step, step.listener
        self.dialect, self.is_file = dialect, engine_of(url) in FILE_DATABASES
        self.lies_at(url, connection)
        self.states: dict[Key, State] = {}
        self.inputs: dict[Key, Dataset] = {}
        self.defined: set[str] = set()  # the routines that the step made
        self._sought: set[Key] = set()
        self._writes: Counter[Key] = Counter()

    def lies_at(self, url: str, connection: str | None) -> None:
        self.url, self.connection = url, connection
        self.file = os.path.realpath(file_of(url)) if self.is_file else ""
        self.has_root = connection is not None and self.listener.settings.roots.get(connection) == url

    def is_all_written(self) -> bool:
        known = self.contents
        keys = {*known.tables, *known.views} if known else ()
        return known is not None and all(self.states.get(key, UNTOUCHED).written for key in keys)

    @property
    def label(self) -> str:
        file = os.path.basename(file_of(self.url)).partition(".")[0]
        return self.connection or file or self.url.rpartition("/")[2] or self.dialect

    @cached_property
    def contents(self) -> Inventory | None:
        """The catalog. None for a server that no root names, which is never opened."""
        return self.read_contents() if self.is_file or self.has_root else None

    def read_contents(self) -> Inventory | None:
        try:
            found: Inventory = self.ask(lambda driver: driver.contents(self.url, self.listener.budget))
            return found
        except UnresolvedError as error:
            return Inventory() if error.reason == "not-found" else None

    def ask(self, question: Callable[[Any], T]) -> T:
        with self.listener.budget.running():
            return question(driver_for(self.url))

    def state(self, key: Key, *, look_again: bool = False) -> State:
        """`look_again` asks the database once more for a name that it lacked: another may have made it."""
        if key not in self.states:
            if self.contents is None or key in self.contents.tables:
                return UNTOUCHED
            if key in self.contents.views:
                self.states[key] = State(beneath=self._beneath(key, self.contents.views[key]))
            elif look_again and key not in self._sought:
                self._sought.add(key)
                self.contents = self.read_contents() or self.contents
                return self.state(key)
        return self.states.get(key, ABSENT)

    def _beneath(self, key: Key, definition: str) -> tuple[Effect, ...]:
        from runfacts.observing.sql.statements import effects

        with suppress(UnresolvedError):
            definition = definition or self.ask(
                lambda driver: driver.definition(self.url, join_name(key), self.listener.budget)
            )
        views = [effect for effect in effects(definition, self.dialect) if effect.kind == "view"]
        return views[0].beneath if views else (Effect("unknown"),)

    def has_routine(self, name: str) -> bool:
        """Tell whether a function may be the user's own."""
        name = name.rpartition(".")[2]
        return name in self.defined or self.contents is None or name in self.contents.routines

    def dataset(self, key: Key, role: Role, *, view: bool = False) -> Dataset:
        found = table_dataset(self.url, key, self.listener.settings, connection=self.connection, view=view)
        return replace(found, id=self.step.unique_id(role, found.id, self), observed=True)

    @cached_property
    def options(self) -> TableOptions:
        return options_for(True, self.listener.settings.tables) or TableOptions()

    def digest_now(self, key: Key) -> Table | None:
        """Digest a table that is about to lose its name."""
        place = self.dataset(key, "input").place
        if place.database is None or place.path is None:
            return None
        return digest_database_table(place.database, place.path, self.options, self.listener.budget)

    def uses(self, key: Key, *, view: bool = False, digest: Table | None = None) -> None:
        """Enter a table as an input, with the rows that it has before the step's statement."""
        if key not in self.inputs:
            self.inputs[key] = dataset = replace(self.dataset(key, "input", view=view), digest=digest)
            self.enter_input(key, dataset)

    def enter_input(self, key: Key, dataset: Dataset) -> None:
        self.listener.add_input(dataset)
        if dataset.place.unresolved is not None:
            self.listener.add_parent(dataset.id)

    def before_write(self, key: Key) -> None:
        """The last moment at which a table has its earlier rows."""

    def announce(self, key: Key) -> None:
        """Tell the store of a write, so that a step that fails after it is not taken for an outside edit."""
        self._writes[key] += 1
        if self._writes[key] == 1 and (self.is_file or self.has_root):
            self.listener.will_write_table(
                table_dataset(self.url, key, self.listener.settings, connection=self.connection)
            )

    def output(self, key: Key, state: State) -> Dataset:
        return self.dataset(key, "output", view=state.beneath is not None)

    def uncommitted(self) -> set[Key]:
        return {
            key for session in self.step.sessions for database, key in session.uncommitted if database is self
        }

    def stamps(self) -> list[tuple[Dataset, object]]:
        uncommitted, settings = self.uncommitted(), self.listener.settings
        return [
            (table_dataset(self.url, key, settings, connection=self.connection), (count, key in uncommitted))
            for key, count in self._writes.items()
            if self.states.get(key, ABSENT).written
        ]

    def finish(self) -> None:
        uncommitted = self.uncommitted()
        for key, state in list(self.states.items()):
            if state.origin is not None and state.exists:
                self.uses(state.origin[0], digest=state.origin[1])
            if state.written and state.exists:
                dataset = self.output(key, state)
                if key in uncommitted:
                    dataset = replace(dataset, digest=None).placed(unresolved="not-committed")
                self.listener.add_output(dataset, already_written=True)
        for key, dataset in self.inputs.items():
            if not self.states.get(key, UNTOUCHED).exists and key not in uncommitted:
                self.listener.consumes(dataset)


class Unrecorded(StepDatabase):
    """A database whose tables are no entries: one in memory, or one that is not the step's data."""

    def uses(self, key: Key, *, view: bool = False, digest: Table | None = None) -> None:
        pass

    def digest_now(self, key: Key) -> Table | None:
        return None

    def stamps(self) -> list[tuple[Dataset, object]]:
        return []

    def finish(self) -> None:
        pass
