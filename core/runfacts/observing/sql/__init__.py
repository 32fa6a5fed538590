"""Seeing the tables that a step's SQL reads and writes. docs/sql.md says what is seen.

A watcher for each driver (duckdb, sqlite, postgresql, sqlalchemy) turns its calls into SQL text. `statements`
reads that into effects, `session` resolves their names, and `tables` makes the entries. No text is kept.
"""

import importlib
import sys
from collections.abc import Callable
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
    for driver in _WATCHERS:
        when_imported(driver, lambda module: _watcher(module.__name__)(module))


def load_watchers() -> None:
    """Import the watchers of the drivers that are loaded, and install none."""
    for driver in _WATCHERS.keys() & sys.modules.keys():
        _watcher(driver)


def _watcher(driver: str) -> Callable[[ModuleType], None]:
    name, _, function = _WATCHERS[driver].partition(":")
    watch: Callable[[ModuleType], None] = getattr(importlib.import_module(f"{__name__}.{name}"), function)
    return watch
