"""Database URLs and table names: parsing and quoting, with no connection."""

import os
import re
from collections.abc import Sequence
from urllib.parse import unquote, urlsplit

from runfacts.evidence.problems import TableError

_POSTGRESQL_PORT = 5432
_NAME = r'"(?:[^"\0]|"")+"|[^".\0][^.\0]*'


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


def below_server(url: str, root: str) -> list[str]:
    """Return the table's name in `postgres://host:port/database/schema/table`, if it lies in the root."""
    asset, server = urlsplit(url), urlsplit(root)
    if (asset.hostname, asset.port or _POSTGRESQL_PORT) != (server.hostname, server.port or _POSTGRESQL_PORT):
        return []
    database, *below = map(unquote, asset.path.strip("/").split("/"))
    return below if database == unquote(server.path.strip("/")) else []


def below_file(url: str, root: str) -> list[str]:
    """Return the table's name in a database file's URL followed by `/table` or `/schema/table`."""
    # Airflow normalises URIs, so the number of slashes after the scheme says nothing.
    asset = urlsplit(url)
    steps = [unquote(step) for step in f"{asset.netloc}/{asset.path}".split("/") if step]
    file = [step for step in os.path.normpath(file_of(root)).split("/") if step]
    return steps[len(file) :] if steps[: len(file)] == file else []
