"""Gives a database's table one id and one place, whoever saw it: a step's SQL, or dbt."""

import os
from collections.abc import Sequence

from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.drivers import engine_of, is_database, root_of_database
from runfacts.evidence.drivers.addresses import file_of, fold_case, join_name, server_of, split_name
from runfacts.evidence.problems import TableError
from runfacts.evidence.roots import Roots
from runfacts.model.manifest import Entry
from runfacts.settings import Settings
from runfacts.urls import FILE_DATABASES

TableKey = tuple[str, str]  # a file's real path or a server's URL, and the name without the default schema
DEFAULT_SCHEMAS = {"duckdb": "main", "sqlite": "main", "postgresql": "public"}


def table_dataset(
    database: str,
    parts: Sequence[str],
    settings: Settings,
    *,
    connection: str | None = None,
    view: bool = False,
) -> Dataset:
    """Return the dataset of a table, or of a view's definition.

    `database` is a URL, with an absolute path if it is a file; a kind of database that has no driver needs
    only its scheme. `parts` is the name: up to a database, a schema and the table. `connection` is the id of
    the Airflow connection that leads to it. The dataset's id is the name without the default schema.
    """
    engine = engine_of(database)
    if engine not in DEFAULT_SCHEMAS:
        return Dataset(id=join_name([part for part in parts if part]), place=Place(unresolved="no-root"))
    names = [fold_case(part) if engine in FILE_DATABASES else part for part in parts]
    schema, table = [DEFAULT_SCHEMAS[engine], *names][-2:]
    short = join_name([table] if schema == DEFAULT_SCHEMAS[engine] else [schema, table])
    path = short if engine == "sqlite" else join_name([schema, table])
    root = root_named_for(database, settings, connection)
    if root is None and engine not in FILE_DATABASES:
        return Dataset(id=short, place=Place(unresolved="no-root"))
    return Dataset(
        id=short, place=Place(database=settings.roots[root] if root else database, path=path, view=view)
    )


def root_named_for(database: str, settings: Settings, connection: str | None = None) -> str | None:
    """Name the configured root of a database: the one with its connection's id, or else with its address."""
    base, engine = settings.roots.get(connection or "", ""), engine_of(database)
    # A hook can be told to use another database of the connection's server.
    if engine == engine_of(base) == "postgresql" and server_of(database)[2] in ("", server_of(base)[2]):
        return connection
    return root_of_database(database, settings.roots)


def place_of_table(name: str, settings: Settings, root: str | None = None) -> Place | None:
    """Place a table that is known by name alone: under `root`, or the one root that can hold it."""
    try:
        *outer, table = split_name(name)
    except TableError:
        return None
    bases = {key: base for key, base in settings.roots.items() if is_database(base) and root in (None, key)}
    if len(outer) == 2 and root is None:
        bases = {key: base for key, base in bases.items() if _database_name(base) == outer[0].lower()}
    if root is None and len(bases) != 1:
        return None
    return Place(root=root or next(iter(bases)), path=join_name([*outer[-1:], table]))


def _database_name(url: str) -> str:
    is_file = engine_of(url) in FILE_DATABASES
    return (os.path.basename(file_of(url)).partition(".")[0] if is_file else server_of(url)[2]).lower()


def table_key(entry: Entry, roots: Roots) -> TableKey | None:
    """Return what all entries of one table share, whatever their root's name, spelling or slice."""
    url = roots.base(entry.root) or ""
    if entry.path is None or (engine := engine_of(url)) is None:
        return None
    name = entry.path
    if engine in FILE_DATABASES:
        url, name = os.path.realpath(file_of(url)), name.lower()
    return url, name.removeprefix(f"{DEFAULT_SCHEMAS.get(engine)}.")


def other_spelling(entry: Entry, roots: Roots) -> str | None:
    """Return a table's path with the default schema if it lacks one, or without if it has that one."""
    path, schema = entry.path or "", DEFAULT_SCHEMAS.get(engine_of(roots.base(entry.root) or "") or "")
    if schema is not None and path.startswith(f"{schema}."):
        return path.removeprefix(f"{schema}.")
    return f"{schema}.{path}" if schema is not None and "." not in path else None
