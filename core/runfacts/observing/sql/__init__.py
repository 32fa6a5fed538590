"""Seeing the tables that a step's SQL reads and writes. docs/sql.md says what is seen.

A watcher for each driver (duckdb, sqlite, postgresql, sqlalchemy) turns its calls into SQL text. `statements`
reads that into effects, `session` resolves their names, and `tables` makes the entries. No text is kept.
"""

import importlib
from types import ModuleType

from runfacts.observing.imports import when_imported

# By the module that is watched: ours, and its function that takes that module.
_WATCHERS = {
    "duckdb": "duckdb:install",
    "sqlite3": "sqlite:install",
    "psycopg": "postgresql:install_psycopg",
    "psycopg2.extensions": "postgresql:install_psycopg2",
    "sqlalchemy": "sqlalchemy:install",
}


def install() -> None:
    """Watch each driver from the moment that it is imported."""

    def attach(module: ModuleType) -> None:
        name, _, function = _WATCHERS[module.__name__].partition(":")
        getattr(importlib.import_module(f"{__name__}.{name}"), function)(module)

    for module in _WATCHERS:
        when_imported(module, attach)
