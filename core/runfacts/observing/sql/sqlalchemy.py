"""Watches SQLAlchemy's engines whose driver is not watched itself."""

from types import ModuleType
from typing import Any

from runfacts.observing.listener import current_listener
from runfacts.observing.sql.connections import connection_ids, dialect_named
from runfacts.observing.sql.postgresql import PostgresqlSession, url_of
from runfacts.observing.sql.session import Session
from runfacts.observing.sql.wrapping import Call, begin

_WATCHED_DRIVERS = ("pysqlite", "aiosqlite", "psycopg", "psycopg2", "duckdb_engine")


def install(sqlalchemy: ModuleType) -> None:
    def note(connection: Any, sql: str) -> Any:
        listener = current_listener()
        if listener is None or connection.dialect.driver in _WATCHED_DRIVERS:
            return None
        return begin(listener, lambda: Call(_session_of(connection), sql))

    def before(connection: Any, cursor: Any, sql: str, parameters: Any, context: Any, many: bool) -> None:
        if end := note(connection, sql):
            context.runfacts_end = end

    def ended(context: Any, succeeded: bool) -> None:
        if end := getattr(context, "__dict__", {}).pop("runfacts_end", None):
            end(succeeded)

    def after(connection: Any, cursor: Any, sql: str, parameters: Any, context: Any, many: bool) -> None:
        ended(context, True)

    listen, engine = sqlalchemy.event.listen, sqlalchemy.engine.Engine
    listen(engine, "before_cursor_execute", before)
    listen(engine, "after_cursor_execute", after)
    listen(engine, "handle_error", lambda error: ended(error.execution_context, False))


def _session_of(connection: Any) -> Session:
    if "runfacts" not in connection.info:
        url, dialect = connection.engine.url, dialect_named(connection.dialect.name)
        if dialect == "postgres":
            session: Session = PostgresqlSession(url_of(url.host, url.port, url.database), url.username or "")
        else:
            session = Session(dialect)
        connection.info["runfacts"] = session
    found: Session = connection.info["runfacts"]
    found.connection = connection_ids.get(connection.engine)
    return found
