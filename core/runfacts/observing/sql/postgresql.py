"""Watches psycopg 3 and psycopg2. The step's connection is never queried: our own reads a configured root."""

import re
from collections.abc import Callable, Sequence
from functools import wraps
from types import ModuleType
from typing import Any
from urllib.parse import quote, urlencode
from weakref import WeakKeyDictionary

from runfacts.evidence.drivers import addresses
from runfacts.observing.listener import current_listener
from runfacts.observing.sql.connections import connection_ids
from runfacts.observing.sql.effects import Effect, Name
from runfacts.observing.sql.session import Found, Session
from runfacts.observing.sql.tables import StepTables
from runfacts.observing.sql.wrapping import Call, Describe, begin, put, watch_method

_IDLE, _FAILED = 0, 3  # libpq's states of a transaction


class PostgresqlSession(Session):
    """One connection to PostgreSQL."""

    def __init__(self, url: str, login: str = "", options: str = "") -> None:
        super().__init__("postgres", url)
        self._login = login
        given = re.search(r"search_path=((?:\\ |\S)+)", options)
        self._first_path = _schemas(given[1].replace("\\", "")) if given else ()
        self._path: Name = self._first_path
        self._local_path: Name = ()

    def candidates(self, step: StepTables, name: Name) -> Sequence[Found]:
        database = self.server(step)
        if len(name) > 1:
            return [(database, name[-2:])]
        contents = database.contents
        by_login = contents.search_paths if contents else {}
        path = self._local_path or self._path or _schemas(by_login.get(self._login) or by_login.get("", ""))
        if contents is not None and self._login in contents.schemas:
            path = tuple(self._login if schema == "$user" else schema for schema in path)
        schemas = [schema for schema in path if schema != "$user"] or ["public"]
        if contents is None:
            return [(database, (schemas[0], *name))]
        # A new table goes into the first schema that exists.
        return [
            (database, (schema, *name)) for schema in sorted(schemas, key=lambda s: s not in contents.schemas)
        ]

    def configure(self, step: StepTables, effect: Effect, location: str) -> None:
        if effect.temporary:
            self._local_path = effect.to
        elif effect.kind == "search_path":
            self._path, self._local_path = effect.to or self._first_path, ()

    def transaction_ended(self) -> None:
        super().transaction_ended()
        self._local_path = ()


def _schemas(path: str) -> Name:
    return tuple(quoted or plain.lower() for quoted, plain in re.findall(r'"([^"]+)"|([^,\s"]+)', path))


def url_of(host: str | None, port: object, database: str | None) -> str:
    """Return a database's address, without its login."""
    query = urlencode({key: value for key, value in {"host": host, "port": port}.items() if value})
    return f"postgresql:///{quote(database or '', safe='')}?{query}"


_sessions: WeakKeyDictionary[Any, PostgresqlSession] = WeakKeyDictionary()


def session_of(connection: Any) -> PostgresqlSession:
    if connection not in _sessions:
        info = connection.info
        url = url_of(info.host, info.port, info.dbname)
        _sessions[connection] = PostgresqlSession(url, info.user, info.options or "")
        _sessions[connection].connection = connection_ids.get(connection)
    return _sessions[connection]


def _runs(cursor: Any, query: Any = None, *_: object, **named: Any) -> Call | None:
    connection = cursor.connection
    query = named.get("statement", named.get("sql")) if query is None else query
    if not isinstance(query, str | bytes) and hasattr(query, "as_string"):
        query = query.as_string(connection)
    return Call(session_of(connection), query, None, lambda: connection.info.transaction_status != _IDLE)


def _ends(connection: Any, *, commits: bool) -> Call | None:
    if connection not in _sessions:
        return None
    commits = commits and connection.info.transaction_status != _FAILED
    return Call(_sessions[connection], "COMMIT" if commits else "ROLLBACK")


def _watch_connection(kind: type, watch: Callable[[type, str, Describe], None]) -> None:
    watch(kind, "commit", lambda connection: _ends(connection, commits=True))
    for name in ("rollback", "close"):
        watch(kind, name, lambda connection: _ends(connection, commits=False))


def _leaves_block(block: Any, kind: object, *_: object) -> Call | None:
    """The end of `with connection.transaction()`. An inner one is only a savepoint."""
    if not getattr(block, "_outer_transaction", False):
        return None
    return _ends(block.connection, commits=kind is None and not block.force_rollback)


def install_psycopg(psycopg: ModuleType) -> None:
    for kind in (psycopg.Cursor, psycopg.ServerCursor):
        for name in {"execute", "executemany", "copy", "stream"}.intersection(vars(kind)):
            watch_method(kind, name, _runs if name.startswith("execute") else _runs_later)
    for kind in (psycopg.AsyncCursor, psycopg.AsyncServerCursor):
        for name in {"execute", "executemany"}.intersection(vars(kind)):
            _watch_coroutine(kind, name, _runs)
    for name in ("copy", "stream"):
        watch_method(psycopg.AsyncCursor, name, _runs_later)
    _watch_connection(psycopg.Connection, watch_method)
    _watch_connection(psycopg.AsyncConnection, _watch_coroutine)
    watch_method(psycopg.Transaction, "__exit__", _leaves_block)
    _watch_coroutine(psycopg.AsyncTransaction, "__aexit__", _leaves_block)


def _runs_later(cursor: Any, *args: Any, **kwargs: Any) -> Call | None:
    """`copy` and `stream` return before their statement has run."""
    call, connection = _runs(cursor, *args, **kwargs), cursor.connection
    return call and call._replace(
        in_transaction=lambda: not connection.autocommit or connection.info.transaction_status != _IDLE
    )


def _watch_coroutine(owner: type, name: str, describe: Describe) -> None:
    original = getattr(owner, name)

    @wraps(original)
    async def watched(*args: Any, **kwargs: Any) -> Any:
        listener = current_listener()
        end = listener and begin(listener, lambda: describe(*args, **kwargs))
        succeeded = False
        try:
            result = await original(*args, **kwargs)
            succeeded = True
            return result
        finally:
            if end:
                end(succeeded)

    put(owner, name, watched)


def install_psycopg2(extensions: ModuleType) -> None:
    def copies(direction: str) -> Describe:
        def describe(cursor: Any, file: object, table: str, *_: object, **__: object) -> Call | None:
            return _runs(cursor, f"COPY {addresses.quote(table)} {direction}")

        return describe

    for name in ("execute", "executemany", "copy_expert"):
        watch_method(extensions.cursor, name, _runs)
    watch_method(extensions.cursor, "copy_from", copies("FROM STDIN"))
    watch_method(extensions.cursor, "copy_to", copies("TO STDOUT"))
    watch_method(extensions.cursor, "callproc", lambda cursor, *_, **__: _runs(cursor, "CALL routine()"))
    _watch_connection(extensions.connection, watch_method)
