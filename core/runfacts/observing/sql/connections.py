"""For an orchestrator's hooks: naming a connection by its id, and reporting SQL that no watcher sees."""

from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakKeyDictionary

from runfacts.observing.sql.session import Session
from runfacts.observing.sql.wrapping import Call, quietly, watch_method

# sqlglot's names, by those of SQLAlchemy's dialects and Airflow's connection types where they differ.
_DIALECTS = {
    "awsathena": "athena",
    "gcpbigquery": "bigquery",
    "hiveserver2": "hive",
    "mariadb": "mysql",
    "mssql": "tsql",
    "postgresql": "postgres",
    "spark_sql": "spark",
}
_WATCHED = ("duckdb", "postgres", "sqlite")

connection_ids: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # by a driver's connection, or an engine
_sessions: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()  # by hook


def dialect_named(name: str) -> str:
    """Return sqlglot's name for a kind of database, or "" for standard SQL."""
    from runfacts.observing.sql.trees import knows

    name = _DIALECTS.get(name, name)
    return name if knows(name) else ""


def name_connection(connection: Any, connection_id: str) -> None:
    """Give a driver's connection, or a SQLAlchemy engine, the id that the orchestrator knows it by."""

    def remember() -> None:  # if it fails, the database is still found by its address
        connection_ids[connection] = connection_id
        if type(connection).__module__.startswith("sqlalchemy."):
            from sqlalchemy import event

            event.listen(
                connection, "connect", lambda made, _: name_connection(made, connection_id), insert=True
            )

    quietly(remember)


def watch_hook(kind: type, method: str, sql_of: Callable[..., str | Iterable[str]]) -> None:
    """Report the SQL of a hook's method, unless its driver is watched. `sql_of` takes its arguments."""

    def describe(hook: Any, *args: Any, **kwargs: Any) -> Call | None:
        # An override that calls its base class has reported already.
        if next(owner for owner in type(hook).__mro__ if method in vars(owner)) is not kind:
            return None
        name = str(getattr(hook, "conn_type", ""))
        if name in _WATCHED:
            return None
        if hook not in _sessions:
            _sessions[hook] = Session(dialect_named(name))
        sql = sql_of(*args, **kwargs)
        return Call(_sessions[hook], sql if isinstance(sql, str) else "\n;".join(sql), None, lambda: False)

    if method in vars(kind):
        watch_method(kind, method, describe)
