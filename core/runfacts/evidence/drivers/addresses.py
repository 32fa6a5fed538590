"""Database URLs and table names: parsing and quoting, with no connection.

urllib is imported on use, because every command loads this module and few meet a database.
"""

import os
import re
from collections.abc import Sequence

from runfacts.evidence.problems import TableError
from runfacts.urls import FILE_DATABASES, scheme_of

_POSTGRESQL_PORT = 5432
_DATABASE_SUFFIX = r"(?i)\.(duckdb|ddb|db|sqlite3?|db3)$"
_NAME = r'"(?:[^"\0]|"")+"|[^".\0][^.\0]*'


def file_of(url: str) -> str:
    """Return the file that a `duckdb:///` or `sqlite:///` root names."""
    return url.partition(":///")[2]


def fold_case(name: str) -> str:
    """Lower a name as databases do, to which Ä and ä are different letters."""
    return name.lower() if name.isascii() else re.sub("[A-Z]+", lambda found: found[0].lower(), name)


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
    from urllib.parse import unquote, urlsplit

    asset, server = urlsplit(url), urlsplit(root)
    if (asset.hostname, asset.port or _POSTGRESQL_PORT) != (server.hostname, server.port or _POSTGRESQL_PORT):
        return []
    database, *below = map(unquote, asset.path.strip("/").split("/"))
    return below if database == unquote(server.path.strip("/")) else []


def below_file(url: str, root: str) -> list[str]:
    """Return the table's name in a database file's URL followed by `/table` or `/schema/table`."""
    from urllib.parse import unquote, urlsplit

    # Airflow normalises URIs, so the number of slashes after the scheme says nothing.
    asset = urlsplit(url)
    steps = [unquote(step) for step in f"{asset.netloc}/{asset.path}".split("/") if step]
    file = [step for step in os.path.normpath(file_of(root)).split("/") if step]
    return steps[len(file) :] if steps[: len(file)] == file else []


def split_address(url: str, start: str) -> tuple[str, str] | None:
    """Split a table's URL into its database's URL and its name. A relative file starts at `start`."""
    from urllib.parse import unquote

    scheme, _, rest = url.partition("://")
    steps = [unquote(step) for step in rest.split("/") if step]
    # Airflow normalises URIs, so the number of slashes after the scheme says little.
    folders = ["/"] if rest.startswith("//") else [start, "/"]
    ends = [end for end in (len(steps) - 1, len(steps) - 2) if end > 0]
    files = [(os.path.join(folder, *steps[:end]), end) for end in ends for folder in folders]
    found = [(file, end) for file, end in files if os.path.isfile(file)] or [
        (file, end)
        for file, end in sorted(files, key=lambda pair: not os.path.isdir(os.path.dirname(pair[0])))
        if re.search(_DATABASE_SUFFIX, file)
    ]
    for file, end in found:
        return f"{scheme}:///{os.path.normpath(file)}", steps[end] if end + 1 == len(steps) else join_name(
            steps[end:]
        )
    return None


def same_address(one: str, other: str) -> bool:
    """Tell whether two URLs of one kind of database name the same one, whatever their logins."""
    if scheme_of(one) in FILE_DATABASES:
        return os.path.realpath(file_of(one)) == os.path.realpath(file_of(other))
    try:
        return server_of(one) == server_of(other)
    except ValueError:  # a port that is no number, say
        return False


def server_of(url: str) -> tuple[str, int, str]:
    """Return a server URL's host, port and database, with PostgreSQL's own defaults."""
    from urllib.parse import parse_qsl, unquote, urlsplit

    parts = urlsplit(url)
    given = dict(parse_qsl(parts.query))
    host = given.get("host") or unquote(parts.hostname or "") or os.environ.get("PGHOST", "")
    port = int(given.get("port") or parts.port or os.environ.get("PGPORT") or _POSTGRESQL_PORT)
    database = given.get("dbname") or unquote(parts.path.strip("/")) or os.environ.get("PGDATABASE", "")
    is_local = host in ("", "127.0.0.1", "::1") or host.startswith("/")
    return "localhost" if is_local else host.lower(), port, database
