"""Watches DuckDB: connections, the module's own functions and relations.

DuckDB 2 runs every relation through three methods of its connection. DuckDB 1 does not, so there a relation's
tables and files are noted when it is made, and its writes one by one.
"""

import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps
from types import FrameType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.drivers import driver_for
from runfacts.evidence.drivers.addresses import fold_case
from runfacts.observing.listener import current_listener
from runfacts.observing.sql.duckdb_tables import DuckDBFile, DuckDBSession
from runfacts.observing.sql.effects import Effect
from runfacts.observing.sql.session import Execution
from runfacts.observing.sql.tables import StepTables, is_data
from runfacts.observing.sql.wrapping import Call, Describe, put, quietly, watch_method

_CALL = compile("__runfacts_call__()", "<duckdb>", "eval")

_sessions: WeakKeyDictionary[Any, DuckDBSession] = WeakKeyDictionary()
_default: list[Any] = []


def _string(value: object) -> str:
    return "'" + os.fspath(value).replace("'", "''") + "'"  # type: ignore[call-overload, no-any-return]


def _reading(path: object) -> str:
    """Return a query of the files that a reader is given. A file object was seen when it was opened."""
    files = [
        item for item in (path if isinstance(path, list) else [path]) if isinstance(item, str | os.PathLike)
    ]
    return f"FROM read_blob([{', '.join(map(_string, files))}])" if files else ""


# The SQL that a method amounts to, from its first argument.
_STATEMENTS: dict[str, Callable[[Any], str]] = {
    "begin": lambda _: "BEGIN",
    "commit": lambda _: "COMMIT",
    "rollback": lambda _: "ROLLBACK",
    "query_appender": str,
    **dict.fromkeys(["append", "appender"], "INSERT INTO {} VALUES (1)".format),
}
_RELATIONS_OF_1: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(["table", "view"], "FROM {}".format),
    **dict.fromkeys(["read_csv", "from_csv_auto", "read_json", "read_parquet", "from_parquet"], _reading),
    **dict.fromkeys(["from_df", "from_arrow", "df", "arrow", "values"], lambda _: ""),
    "table_function": "FROM {}()".format,
}
_WRITES_OF_1: dict[str, Callable[[Any, Any], str]] = {
    **dict.fromkeys(["create", "to_table"], lambda relation, name: f"CREATE TABLE {name} AS SELECT 1"),
    **dict.fromkeys(["create_view", "to_view"], lambda r, name: f"CREATE VIEW {name} AS {r.sql_query()}"),
    **dict.fromkeys(
        ["write_csv", "to_csv", "write_parquet", "to_parquet"],
        lambda _, file: f"COPY (SELECT 1) TO {_string(file)}",
    ),
    "insert_into": lambda relation, name: f"INSERT INTO {name} VALUES (1)",
    **dict.fromkeys(
        ["insert", "update"], lambda r, _: f"INSERT INTO {r.sql_query().partition('FROM ')[2]} VALUES (1)"
    ),
}


def install(duckdb: ModuleType) -> None:
    connection, relation = duckdb.DuckDBPyConnection, duckdb.DuckDBPyRelation
    methods: dict[str, Describe] = {
        "execute": _executes,
        "executemany": lambda connection, query, *_, **__: _executes(connection, query),
        "register": _registers,
        "unregister": _registers,
        **{name: partial(_amounts_to, sql) for name, sql in _STATEMENTS.items()},
    }
    if hasattr(connection, "_submit"):
        watch_method(connection, "_submit", _submits, _as_the_caller)
        watch_method(connection, "_prepare_script", _prepares, _as_the_caller)
        watch_method(connection, "_create_view", _creates_view, _as_the_caller)
    else:
        methods |= dict.fromkeys(["sql", "query", "from_query"], _executes)
        methods |= {name: partial(_amounts_to, sql) for name, sql in _RELATIONS_OF_1.items()}
        for name, sql in _WRITES_OF_1.items():
            watch_method(relation, name, partial(_writes, sql), _as_the_caller)
        watch_method(duckdb, "write_csv", partial(_writes_frame, duckdb))

    before = dict(vars(duckdb))
    for name, describe in methods.items():
        watch_method(connection, name, describe, _as_the_caller)
        watch_method(duckdb, name, partial(_on_default, duckdb, describe), _as_the_caller)
    for name in ("close", "__exit__"):
        put(connection, name, _closing(getattr(connection, name)))
    put(connection, "cursor", _making_cursor(connection.cursor))
    put(duckdb, "connect", _connecting(duckdb.connect))
    _rebind({id(old): vars(duckdb)[name] for name, old in before.items() if vars(duckdb)[name] is not old})


def _rebind(watched: dict[int, object]) -> None:
    """Reach the names that the project's `from duckdb import execute` has bound already."""
    for module in list(sys.modules.values()):
        names = vars(module) if type(module) is ModuleType else {}
        if names.get("__name__") == "__main__" or "-packages" not in (names.get("__file__") or "-packages"):
            names.update(
                {name: watched[id(value)] for name, value in names.copy().items() if id(value) in watched}
            )


# DuckDB finds `FROM my_frame` among the variables of the frame that called it.


def _caller() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(
        ("duckdb.", "runfacts.observing.")
    ):
        frame = frame.f_back
    return frame


def _locals_of(frame: FrameType) -> dict[str, Any]:
    snapshot = frame.f_locals
    found = dict(snapshot)
    # Before Python 3.13 the frame keeps this snapshot, and with it a connection that the step then deletes.
    is_ours = sys.version_info < (3, 13) and frame.f_trace is None and sys.getrefcount(snapshot) <= 3
    if is_ours and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        for name in (*frame.f_code.co_varnames, *frame.f_code.co_cellvars, *frame.f_code.co_freevars):
            snapshot.pop(name, None)
    return found


def _as_the_caller(original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    frame = _caller()
    names = _locals_of(frame)
    names["__runfacts_call__"] = partial(original, *args, **kwargs)
    return eval(_CALL, frame.f_globals, names)  # the code is the constant above


def _reads_of(value: object) -> tuple[Effect, ...]:
    from runfacts.observing.sql.statements import effects

    is_relation = type(value).__name__ == "DuckDBPyRelation"
    return effects(value.sql_query(), "duckdb") if is_relation else ()  # type: ignore[attr-defined]


def _variable(name: str) -> tuple[Effect, ...] | None:
    frame = _caller()
    for names in (_locals_of(frame), frame.f_globals):
        for key, value in list(names.items()):
            if fold_case(str(key)) == name:
                return _reads_of(value) if type(value).__module__ == "duckdb._relation" else ()
    return None


def _session_of(connection: Any, parent: DuckDBSession | None = None) -> DuckDBSession:
    if connection not in _sessions:
        session = _sessions[connection] = DuckDBSession(connection, parent)
        session.variables = _variable
    return _sessions[connection]


def _default_of(duckdb: ModuleType) -> Any:
    """DuckDB 1 keeps the default connection but not its Python object, which its session lives by."""
    _default[:] = [duckdb.default_connection()]
    return _default[0]


def _on_default(
    duckdb: ModuleType, describe: Describe, *args: Any, connection: Any = None, **kwargs: Any
) -> Call | None:
    return describe(connection or _default_of(duckdb), *args, **kwargs)


def _executes(connection: Any, query: Any, parameters: object = None, **named: Any) -> Call:
    sql, is_new = getattr(query, "query", query), connection not in _sessions
    session = _session_of(connection)
    if is_new:
        _catch_up(connection, session)
    return Call(session, sql, named.get("params", parameters))


def _catch_up(connection: Any, session: DuckDBSession) -> None:
    """Learn of an earlier USE. The step's own statement is about to end any pending result."""
    with suppress(Exception):
        (path,) = connection.execute("SELECT lower(current_setting('search_path'))").fetchone()
        session.path = [tuple(item.replace('"', "").split(".")) for item in path.split(",") if item]


def _submits(connection: Any, sql: str, values: object = None, *_: object, **__: object) -> Call:
    return Call(_session_of(connection), sql, values)


def _prepares(connection: Any, sql: str, *_: object, **__: object) -> Call | None:
    """All statements but the last run now. The last is submitted."""
    from runfacts.observing.sql.statements import split

    earlier = list(split(sql, "duckdb"))[:-1]
    return Call(_session_of(connection), ";".join(earlier)) if earlier else None


def _creates_view(connection: Any, name: str, sql: str, *, temporary: bool = False, **_: object) -> Call:
    return Call(_session_of(connection), f"CREATE {'TEMP ' * temporary}VIEW {name} AS {sql}")


def _amounts_to(sql: Callable[[Any], str], connection: Any, *args: Any, **kwargs: Any) -> Call:
    return Call(_session_of(connection), sql(next(iter((*args, *kwargs.values())), None)))


def _registers(connection: Any, view_name: str, python_object: object = None) -> None:
    temporary = _session_of(connection).temporary
    temporary.pop(fold_case(view_name), None)
    if python_object is not None:
        temporary[fold_case(view_name)] = _reads_of(python_object)


def _writes(sql: Callable[[Any, Any], str], relation: Any, *args: Any, **kwargs: Any) -> Call:
    """A relation of DuckDB 1 does not say which connection it has. With several, only a file is certain."""
    text = sql(relation, next(iter((*args, *kwargs.values()))))
    if text.startswith("COPY"):
        return Call(_session_of(_default_of(sys.modules["duckdb"])), text)
    session, *others = (known for known in _sessions.values() if known.is_in_use())
    return Call(session, None if others else text)


def _writes_frame(duckdb: ModuleType, df: object, filename: str, **_: object) -> Call:
    return Call(_session_of(_default_of(duckdb)), f"COPY (SELECT 1) TO {_string(filename)}")


def _connecting(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def connect(*args: Any, **kwargs: Any) -> Any:
        if (listener := current_listener()) is None:
            return original(*args, **kwargs)
        database = args[0] if args else kwargs.get("database", "")
        quietly(lambda: _before_locking(listener.part(StepTables), os.fspath(database)))
        connection = original(*args, **kwargs)
        quietly(lambda: _session_of(connection))
        return connection

    return connect


def _before_locking(step: StepTables, path: str) -> None:
    """Do now, and not while other writers wait, whatever needs no lock."""
    if path and ":" not in path and is_data(step.listener, url := f"duckdb:///{os.path.realpath(path)}"):
        from runfacts.observing.sql.statements import effects

        effects("FROM t", "duckdb")  # loads the parser
        with suppress(UnresolvedError):
            driver_for("duckdb://")
        with step.lock:
            step.database(DuckDBFile, url, "duckdb").opening()


def _making_cursor(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def cursor(connection: Any) -> Any:
        made = original(connection)
        if current_listener() is not None:
            quietly(lambda: _session_of(made, _session_of(connection)))
        return made

    return cursor


def _closing(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def close(connection: Any, *args: Any) -> Any:
        listener = current_listener()
        if listener is None or (session := _sessions.get(connection)) is None:
            return original(connection, *args)
        quietly(lambda: Execution(session, listener).begin([[Effect("rollback")]]))
        files = [] if session.parent else session.open_files(listener.part(StepTables))
        try:
            for file in files:
                quietly(file.closing)
        finally:
            result = original(connection, *args)
        for file in files:
            quietly(file.closed)
        return result

    return close
