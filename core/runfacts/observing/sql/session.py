"""Follows the statements of one connection, and turns their names into the step's tables.

A statement's effects are applied before it runs, since that is when its inputs can be digested. They are
taken back if it fails, or if its transaction is rolled back.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from glob import has_magic
from weakref import ref

from runfacts.evidence.drivers.contents import Key
from runfacts.model.reasons import NETWORK
from runfacts.observing.listener import Listener
from runfacts.observing.sql.effects import Effect, Name, Parameter
from runfacts.observing.sql.tables import ABSENT, WRITTEN, State, StepDatabase, StepTables
from runfacts.urls import is_url, local_path

NOT_UNDERSTOOD = "SQL that was not understood"

Found = tuple[StepDatabase, Key]
Undo = dict[Found, State | None]

_SYSTEM_SCHEMAS = {"information_schema", "pg_catalog"}
_RESERVED_SCHEMAS = {"performance_schema", "system", "sys"}
_RESERVE_NONE = ("duckdb", "sqlite", "postgres", "redshift", "snowflake", "bigquery")
_SYSTEM_TABLE = re.compile(r"(pg|sqlite|duckdb|pragma|__duckdb)_")
_DEEPEST_VIEW = 50


class Session:
    """One connection. This base serves a server that is known only by the names in its statements."""

    def __init__(self, dialect: str, url: str = "", connection: str | None = None) -> None:
        self.dialect, self.url = dialect, url or f"{dialect or 'sql'}://"
        self.connection = connection  # the id that the orchestrator knows it by
        self.temporary: dict[str, tuple[Effect, ...]] = {}  # its own tables and views, and what each reads
        self.uncommitted: Undo = {}
        self.in_transaction = False  # by its statements alone
        self.prefix: Name = ()  # from USE
        self._step: ref[StepTables] | None = None
        self._databases: dict[str, StepDatabase] = {}

    def __del__(self) -> None:
        take_back(self.uncommitted)

    def join(self, step: StepTables) -> None:
        """A connection can outlive a step."""
        if self._step is None or self._step() is not step:
            self._step, self._databases = ref(step), {}
            self.uncommitted.clear()
            step.sessions.add(self)

    def server(self, step: StepTables) -> StepDatabase:
        if not self._databases:
            self._databases[""] = step.database(StepDatabase, self.url, self.dialect, self.connection)
        return self._databases[""]

    def candidates(self, step: StepTables, name: Name) -> Sequence[Found]:
        """Return what a name may mean, in the order in which the database looks. A new table is the first."""
        if len(name) < 3 and self.prefix:
            name = (*self.prefix[: 3 - len(name)], *name)
        return [(self.server(step), name)]

    def is_remote(self, step: StepTables) -> bool:
        """Tell whether its answers come from a server whose tables are not digested."""
        return self.server(step).contents is None

    def has_routine(self, step: StepTables, name: str) -> bool:
        return self.server(step).has_routine(name)

    def variable(self, name: str) -> tuple[Effect, ...] | None:
        """Return what reading a name does that is no table, or None if nothing has that name."""
        return None

    def configure(self, step: StepTables, effect: Effect, location: str) -> None:
        """Follow USE, SET search_path, ATTACH or DETACH."""
        if effect.kind == "use":
            self.prefix = (effect.name[0] or (self.prefix or ("",))[0], *effect.name[1:])

    def transaction_ended(self) -> None:
        self.uncommitted.clear()
        self.in_transaction = False


def take_back(undo: Undo) -> None:
    for (database, key), state in undo.items():
        if state is None:
            database.states.pop(key, None)
        else:
            database.states[key] = state
    undo.clear()


class Execution:
    """One call that runs SQL: `begin` before it, and `end` after."""

    def __init__(self, session: Session, listener: Listener, parameters: object = None) -> None:
        self._session, self._listener, self._parameters = session, listener, parameters
        self._step = listener.part(StepTables)
        self._undo: Undo = {}
        self._on_success: list[Callable[[], object]] = []
        self._statements = 0

    def begin(self, statements: Sequence[Sequence[Effect]]) -> None:
        self._statements = len(statements)
        with self._step.lock:
            self._session.join(self._step)
            for effects in statements:
                for effect in effects:
                    self._apply(effect)
                if any(effect.kind not in ("begin", "commit", "rollback") for effect in effects):
                    self._note_network()

    def end(self, *, succeeded: bool, in_transaction: bool | None = None) -> None:
        """`in_transaction` is the driver's word, where it has one."""
        # The actions refer to this object, and a cycle would keep the session alive.
        session, actions, self._on_success = self._session, self._on_success, []
        with self._step.lock:
            if not succeeded and self._statements > 1:  # which of them took effect is not known
                self._listener.misses("an SQL script that failed")
            if not succeeded:
                take_back(self._undo)
                return
            for action in actions:
                action()
            if session.in_transaction if in_transaction is None else in_transaction:
                self._keep_undo()
            else:
                session.transaction_ended()

    def _apply(self, effect: Effect) -> None:
        getattr(self, f"_{effect.kind}")(effect)

    def _note_network(self) -> None:
        if self._session.is_remote(self._step):
            self._misses(NETWORK)

    def _keep_undo(self) -> None:
        for found, state in self._undo.items():
            self._session.uncommitted.setdefault(found, state)
        self._undo.clear()

    def _misses(self, name: str) -> None:
        self._on_success.append(lambda: self._listener.misses(name))

    def _find(self, name: Name, near: Found | None = None) -> tuple[Found, State]:
        """`near` is the view whose definition has the name."""
        candidates = self._session.candidates(self._step, name)
        if near is not None and len(name) < 3 and self._session.dialect in ("duckdb", "sqlite"):
            candidates = [(near[0], (near[1][0], *name)[-2:]), *candidates]
        for look_again in (False, True):
            for database, key in candidates:
                if (state := database.state(key, look_again=look_again)).exists:
                    return (database, key), state
        return candidates[0], ABSENT

    def _set(self, found: Found, state: State) -> None:
        database, key = found
        database.before_write(key)
        database.announce(key)
        self._undo.setdefault(found, database.states.get(key))
        database.states[key] = state

    def _take_as_input(self, found: Found, state: State) -> None:
        database, key = found
        if state.origin is not None:
            database.uses(state.origin[0], digest=state.origin[1])
        elif state.written:
            return
        elif database.contents is None and not database.is_file:  # only its success shows that it is a table
            self._on_success.append(lambda: database.uses(key))
        else:
            database.uses(key, view=state.beneath is not None)

    def _own(self, name: Name) -> str | None:
        """Return the name of the connection's own temporary table, if that is what `name` means."""
        is_own = name[0] in ("temp", "pg_temp") if len(name) > 1 else True
        return name[-1] if is_own and name[-1] in self._session.temporary else None

    def _is_system(self, name: Name) -> bool:
        """Tell whether a name is that of a table in which the database describes itself."""
        dialect, schema = self._session.dialect, name[-2].lower() if len(name) > 1 else ""
        if schema in _SYSTEM_SCHEMAS or (schema in _RESERVED_SCHEMAS and dialect not in _RESERVE_NONE):
            return True
        if not _SYSTEM_TABLE.match(name[-1]) or name[:-1] not in ((), ("main",), ("temp",)):
            return False
        if dialect == "sqlite" and name[-1].startswith("sqlite_"):
            return True
        return not any(  # else the user has made a table of such a name
            database.contents is not None and database.state(key).exists
            for database, key in self._session.candidates(self._step, name[-1:])
        )

    # One method for each kind of effect.

    def _read(self, effect: Effect, near: Found | None = None, depth: int = 0) -> None:
        name, beneath = effect.name, None
        if depth > _DEEPEST_VIEW:
            self._unknown(effect)
            return
        if own := self._own(name):
            beneath = self._session.temporary[own]
        elif not self._is_system(name):
            near, state = self._find(name, near)
            if state.exists:
                self._take_as_input(near, state)
                beneath = state.beneath
            elif isinstance(effect.location, str) and os.path.isfile(effect.location):
                self._read_file(effect._replace(name=()))
            elif (beneath := self._session.variable(name[-1])) is None:
                self._unknown(effect)
        for inner in beneath or ():
            if inner.kind == "read":
                self._read(inner, near, depth + 1)
            else:
                self._apply(inner)

    def _change(self, effect: Effect) -> None:
        if self._own(effect.name) or self._is_system(effect.name):
            return
        found, state = self._find(effect.name)
        if not state.exists or state.beneath is not None:  # a write to a view goes on to some table
            self._unknown(effect)
            return
        self._take_as_input(found, state)
        self._write(found, effect)

    def _replace(self, effect: Effect) -> None:
        if self._own(effect.name) or self._is_system(effect.name):
            return
        found, state = self._find(effect.name)
        if state.beneath is not None:
            self._unknown(effect)
            return
        self._write(found, effect)

    def _write(self, found: Found, effect: Effect) -> None:
        database, key = found
        contents = database.contents
        if contents is not None and (
            key in contents.triggers or (effect.deletes and key in contents.cascades)
        ):
            self._misses(f"triggers on {key[-1]}")
        self._set(found, WRITTEN)

    def _target(self, name: Name) -> Found:
        return self._session.candidates(self._step, name)[0]

    def _create(self, effect: Effect) -> None:
        self._set(self._target(effect.name), WRITTEN)

    def _ensure(self, effect: Effect) -> None:
        database, key = found = self._target(effect.name)
        if database.contents is None:
            self._change(effect)
        elif not database.state(key, look_again=True).exists:
            self._set(found, WRITTEN)

    def _view(self, effect: Effect) -> None:
        if effect.temporary:
            self._session.temporary[effect.name[-1]] = effect.beneath
            return
        database, _ = found = self._target(effect.name)
        self._set(found, State(written=True, beneath=effect.beneath))
        if database.contents is None:  # its readers cannot look beneath it, so they descend from this step
            for inner in effect.beneath:
                self._apply(inner)

    def _temporary(self, effect: Effect) -> None:
        self._session.temporary[effect.name[-1]] = ()

    def _drop(self, effect: Effect) -> None:
        if own := self._own(effect.name):
            del self._session.temporary[own]
        else:
            self._set(self._find(effect.name)[0], ABSENT)

    def _rename(self, effect: Effect) -> None:
        if own := self._own(effect.name):
            self._session.temporary[effect.to[-1]] = self._session.temporary.pop(own)
            return
        (database, key), state = found_state = self._find(effect.name)
        if not state.exists:
            self._unknown(effect)
            return
        # Its rows count only if they are used or kept, not if they are swapped out and dropped.
        kept = state.written or state.beneath is not None
        origin = state.origin if kept else (key, database.digest_now(key))
        self._set(found_state[0], ABSENT)
        stays = self._session.dialect in ("duckdb", "postgres", "sqlite")  # in its schema
        target = (*key[:-1], effect.to[-1]) if stays else self._target(effect.to)[1]
        self._set((database, target), state._replace(written=True, origin=origin))

    def _locations(self, effect: Effect) -> list[str] | None:
        given: object = effect.location
        if isinstance(given, Parameter):
            values = self._parameters
            if isinstance(values, Mapping):
                given = values.get(given.key)
            elif isinstance(values, list | tuple) and given.key.isdigit() and int(given.key) <= len(values):
                given = values[int(given.key) - 1]
        items = given if isinstance(given, list) else [given]
        if not all(isinstance(item, str | os.PathLike) for item in items):
            return None
        return [local_path(os.fspath(item)) for item in items]

    def _files(self, effect: Effect) -> list[str]:
        if (found := self._locations(effect)) is None:
            self._unknown(effect)
        # A file object's reads are seen where it was opened.
        files = [file for file in found or () if not file.lower().startswith("duckdb_internal_objectstore:")]
        return [file if is_url(file) else os.path.abspath(os.path.expanduser(file)) for file in files]

    def _read_file(self, effect: Effect) -> None:
        for file in self._files(effect):
            self._listener.reads(file, pattern=has_magic(file) and not os.path.exists(file))

    def _write_file(self, effect: Effect) -> None:
        for file in self._files(effect):
            self._listener.writes(file)

    def _configure(self, effect: Effect) -> None:
        self._session.configure(self._step, effect, (self._locations(effect) or [""])[0])

    _attach = _detach = _use = _search_path = _configure

    def _define(self, effect: Effect) -> None:
        self._target(effect.name)[0].defined.add(effect.name[-1])

    def _call(self, effect: Effect) -> None:
        if self._session.has_routine(self._step, effect.name[-1]):
            self._misses(f"SQL routine {effect.name[-1]}")

    def _begin(self, effect: Effect) -> None:
        self._undo.clear()
        self._session.in_transaction = True

    def _commit(self, effect: Effect) -> None:
        if self._statements > 1:  # else it counts once it has succeeded
            self._undo.clear()
            self._session.uncommitted.clear()
        self._session.in_transaction = False

    def _rollback(self, effect: Effect) -> None:
        take_back(self._undo)
        take_back(self._session.uncommitted)
        self._session.in_transaction = False

    def _unknown(self, effect: Effect) -> None:
        self._misses(NOT_UNDERSTOOD)
