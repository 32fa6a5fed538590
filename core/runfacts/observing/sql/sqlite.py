"""Watches `sqlite3`. Its catalog and rows are read by another process, so the step's locks stay its own."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from functools import wraps
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from runfacts.observing.sql.attached import MEMORY, AttachingSession
from runfacts.observing.sql.effects import Name
from runfacts.observing.sql.session import Found
from runfacts.observing.sql.tables import StepTables
from runfacts.observing.sql.wrapping import Call, put, quietly, watch_method


class SqliteSession(AttachingSession):
    """One `sqlite3` connection."""

    def candidates(self, step: StepTables, name: Name) -> Sequence[Found]:
        aliases = name[:1] if len(name) > 1 else self.files
        return [(self.database(step, alias), ("main", name[-1])) for alias in aliases]

    def has_routine(self, step: StepTables, name: str) -> bool:
        return False  # a function is Python's, and any SQL that it runs is seen


class _Pin:
    """Lives as long as a connection, which takes no attribute or weak reference, but holds a collation."""

    def __init__(self, session: SqliteSession) -> None:
        self.session = session

    def __call__(self, left: str, right: str) -> int:
        return 0


_pins: WeakValueDictionary[int, _Pin] = WeakValueDictionary()
_execute = sqlite3.Cursor.execute  # as it is before `install`
_in_transaction: Any = vars(sqlite3.Connection)["in_transaction"]


def install(_: ModuleType) -> None:
    connection = sqlite3.Connection
    for name in ("execute", "executemany", "executescript"):
        watch_method(sqlite3.Cursor, name, _runs)
        watch_method(connection, name, _runs)
    for name in ("backup", "blobopen", "deserialize"):
        watch_method(connection, name, lambda owner, *_, **__: _runs(owner, None))
    watch_method(connection, "commit", lambda owner: _ends(owner, commits=True))
    watch_method(connection, "__exit__", lambda owner, kind, *_: _ends(owner, commits=kind is None))
    for name in ("rollback", "close"):
        watch_method(connection, name, lambda owner: _ends(owner, commits=False))
    for name in ("set_trace_callback", "set_authorizer"):
        put(connection, name, _meeting_first(getattr(connection, name)))


def _session_of(connection: sqlite3.Connection) -> SqliteSession:
    if (pin := _pins.get(id(connection))) is None:
        session = SqliteSession("sqlite")
        for _, *texts in _execute(sqlite3.Cursor(connection), "PRAGMA database_list").fetchall():
            alias, file = map(os.fsdecode, texts)
            session.files[alias.lower()] = os.path.realpath(file) if file else MEMORY
        session.files.pop("temp", None)
        sqlite3.Connection.create_collation(connection, "runfacts", pin := _Pin(session))
        _pins[id(connection)] = pin
    return pin.session


def _runs(owner: Any, sql: object, parameters: object = None) -> Call | None:
    connection = owner.connection if isinstance(owner, sqlite3.Cursor) else owner
    return Call(_session_of(connection), sql, parameters, lambda: _in_transaction.__get__(connection))


def _ends(connection: sqlite3.Connection, *, commits: bool) -> Call | None:
    pin = _pins.get(id(connection))
    return None if pin is None else Call(pin.session, "COMMIT" if commits else "ROLLBACK")


def _meeting_first(original: Callable[..., Any]) -> Callable[..., Any]:
    """Ask our one question before the step's own callback could hear it."""

    @wraps(original)
    def method(connection: sqlite3.Connection, *args: Any, **kwargs: Any) -> Any:
        quietly(lambda: _session_of(connection))
        return original(connection, *args, **kwargs)

    return method
