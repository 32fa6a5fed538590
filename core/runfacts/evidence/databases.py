"""Gives a database's table one id and one place, whoever saw it: a step's SQL, or dbt."""

import os
from collections.abc import Sequence

from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.drivers import engine_of, root_of_database
from runfacts.evidence.drivers.addresses import file_of, join_name, server_of
from runfacts.evidence.roots import Roots
from runfacts.model.manifest import Entry
from runfacts.settings import Settings
from runfacts.urls import FILE_DATABASES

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
    names = [part.lower() if engine in FILE_DATABASES else part for part in parts]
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


def table_key(entry: Entry, roots: Roots) -> tuple[str, str] | None:
    """Return what all entries of one table share, whatever their root's name, spelling or slice."""
    url = roots.base(entry.root) or ""
    if entry.path is None or (engine := engine_of(url)) is None:
        return None
    name = entry.path
    if engine in FILE_DATABASES:
        url, name = os.path.realpath(file_of(url)), name.lower()
    return url, name.removeprefix(f"{DEFAULT_SCHEMAS.get(engine)}.")
