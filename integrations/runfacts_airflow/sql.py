"""Seeing the SQL of Airflow's database hooks, and so of the operators that use them.

All that is taken from a hook is its connection's id, its type and its statements. No connection is resolved.
"""

from collections.abc import Callable
from functools import cache, wraps
from types import ModuleType
from typing import Any

from runfacts.adapter.recording import name_connection, watch_hook, when_imported

_RUN_SQL = ("run", "get_df", "get_df_by_chunks", "get_pandas_df", "get_pandas_df_by_chunks")


@cache
def install() -> None:
    """Watch every `DbApiHook`, from the moment that its class exists."""
    when_imported("airflow.providers.common.sql.hooks.sql", _watch_all)


def _watch_all(module: ModuleType) -> None:
    base = module.DbApiHook

    def watch_new(kind: type, /, **keywords: Any) -> None:
        super(base, kind).__init_subclass__(**keywords)
        _watch(kind)

    kinds = [base]
    for kind in kinds:
        kinds += [child for child in kind.__subclasses__() if child not in kinds]
        _watch(kind)
    base.__init_subclass__ = classmethod(watch_new)


def _watch(kind: type) -> None:
    for method in _RUN_SQL:
        watch_hook(kind, method, lambda sql, *_, **__: sql)
    for method in ("insert_rows", "bulk_load"):
        watch_hook(kind, method, lambda table, *_, **__: f"INSERT INTO {table} VALUES (1)")
    watch_hook(kind, "bulk_dump", lambda table, *_, **__: f"SELECT * FROM {table}")
    for method in {"get_conn", "get_sqlalchemy_engine"}.intersection(vars(kind)):
        setattr(kind, method, _naming(getattr(kind, method)))


def _naming(connect: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(connect)
    def method(hook: Any, *args: Any, **kwargs: Any) -> Any:
        connection = connect(hook, *args, **kwargs)
        connection_id = getattr(hook, getattr(hook, "conn_name_attr", ""), None)
        if isinstance(connection_id, str):
            name_connection(connection, connection_id)
        return connection

    return method
