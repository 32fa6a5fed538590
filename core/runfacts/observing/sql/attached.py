"""What DuckDB's and SQLite's connections share: each reaches several files, by their aliases."""

import os

from runfacts.evidence.drivers.contents import Key
from runfacts.model.table import Table
from runfacts.observing.sql.effects import Effect
from runfacts.observing.sql.session import Session
from runfacts.observing.sql.tables import UNTOUCHED, State, StepDatabase, StepTables, Unrecorded, is_data

MEMORY = ":memory:"


class InMemory(Unrecorded):
    """A database in memory. What it held before the step is an input that cannot be named."""

    def uses(self, key: Key, *, view: bool = False, digest: Table | None = None) -> None:
        self.listener.misses(f"table {key[-1]} in memory")


class OutOfSight(Unrecorded):
    """Another system's database that is attached to the connection."""

    def state(self, key: Key, *, look_again: bool = False) -> State:
        self.listener.misses(f"attached database {self.label}")
        return UNTOUCHED

    def before_write(self, key: Key) -> None:
        self.state(key)


class AttachingSession(Session):
    """A connection to database files."""

    file_kind = StepDatabase

    def __init__(self, dialect: str) -> None:
        super().__init__(dialect)
        self.files: dict[str, str] = {}  # by alias: a real path, MEMORY, or "" for what is out of sight

    def database(self, step: StepTables, alias: str) -> StepDatabase:
        if alias not in self._databases:
            self._databases[alias] = self._open(step, alias, self.files.get(alias, ""))
        return self._databases[alias]

    def _open(self, step: StepTables, alias: str, file: str) -> StepDatabase:
        if file == MEMORY:
            return self.in_memory(step, alias)
        if not file:
            return OutOfSight(step, "", self.dialect, alias)
        if is_data(step.listener, url := f"{self.dialect}:///{file}"):
            return step.database(self.file_kind, url, self.dialect)
        if not step.listener.is_noise(file):
            step.listener.reads(file)
        return Unrecorded(step, "", self.dialect, alias)

    def in_memory(self, step: StepTables, alias: str) -> StepDatabase:
        return InMemory(step, "", self.dialect, alias)

    def is_remote(self, step: StepTables) -> bool:
        return False

    def configure(self, step: StepTables, effect: Effect, location: str) -> None:
        if effect.kind in ("attach", "detach"):
            alias = effect.name[0]
            self._databases.pop(alias, None)
            self.files.pop(alias, None)
            if effect.kind == "attach":
                named = location not in ("", MEMORY)
                self.files[alias] = os.path.realpath(os.path.expanduser(location)) if named else location
