"""Database URLs and table names: parsing and quoting, with no connection."""

import os
import re
from collections.abc import Mapping, Sequence
from urllib.parse import unquote, urlsplit

from runfacts.evidence.problems import TableError
from runfacts.urls import scheme_of

_ENGINES = {"duckdb": "duckdb", "sqlite": "sqlite", "postgres": "postgresql", "postgresql": "postgresql"}
_POSTGRESQL_PORT = 5432
_NAME = r'"(?:[^"\0]|"")+"|[^".\0][^.\0]*'


def engine_of(url: str) -> str | None:
    """Name the kind of database. SQLAlchemy's `+driver` is accepted and ignored."""
    return _ENGINES.get(scheme_of(url) or "")


def is_database(url: str) -> bool:
    """Tell whether a root is a database, whose paths are table names."""
    return engine_of(url) is not None


def file_of(url: str) -> str:
    """Return the file that a `duckdb:///` or `sqlite:///` root names."""
    return url.partition(":///")[2]


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def split_name(table: str) -> list[str]:
    """Split `schema.table` at its dots. A part that holds a dot is written in double quotes."""
    if not re.fullmatch(rf"(?:{_NAME})(?:\.(?:{_NAME})){{0,2}}", table):
        raise TableError("bad-table-name")
    return [part[1:-1].replace('""', '"') if part[0] == '"' else part for part in re.findall(_NAME, table)]


def join_name(parts: Sequence[str]) -> str:
    return ".".join(quote(part) if "." in part or '"' in part else part for part in parts)


def locate_table(url: str, roots: Mapping[str, str]) -> tuple[str, str] | None:
    """Find the root and the table that an asset's URI names.

    The URI is `postgres://host:port/database/schema/table`, or a DuckDB or SQLite file's URL followed by
    `/table` or `/schema/table`.
    """
    engine = engine_of(url)
    if engine is None:
        return None
    for name, root in sorted(roots.items()):
        if engine_of(root) != engine:
            continue
        try:
            below = _below_server(url, root) if engine == "postgresql" else _below_file(url, root)
        except ValueError:  # a port that is no number, say
            continue
        if 1 <= len(below) <= 2 and all(below):
            return name, below[0] if len(below) == 1 else join_name(below)
    return None


def _below_server(url: str, root: str) -> list[str]:
    asset, server = urlsplit(url), urlsplit(root)
    if (asset.hostname, asset.port or _POSTGRESQL_PORT) != (server.hostname, server.port or _POSTGRESQL_PORT):
        return []
    database, *below = map(unquote, asset.path.strip("/").split("/"))
    return below if database == unquote(server.path.strip("/")) else []


def _below_file(url: str, root: str) -> list[str]:
    # Airflow normalises URIs, so the number of slashes after the scheme says nothing.
    asset = urlsplit(url)
    steps = [unquote(step) for step in f"{asset.netloc}/{asset.path}".split("/") if step]
    file = [step for step in os.path.normpath(file_of(root)).split("/") if step]
    return steps[len(file) :] if steps[: len(file)] == file else []
