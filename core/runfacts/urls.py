"""Telling URLs from paths, and which URLs name a local file."""

import os
import re

TEMPORARY_PREFIX = ".tmp-"  # starts the name of a file that is still being written
_URL = re.compile(r"([A-Za-z][A-Za-z0-9.-]*)(?:\+[\w+.-]*)?://")
FILE_DATABASES = ("duckdb", "sqlite")


def is_url(location: str) -> bool:
    """Tell whether a location starts with a scheme."""
    return _URL.match(location) is not None


def scheme_of(location: str) -> str | None:
    """Return a URL's scheme in lower case, without SQLAlchemy's `+driver`. A path has none."""
    match = _URL.match(location)
    return match[1].lower() if match else None


def local_path(location: str) -> str:
    """Turn a file:// URL into its path, and leave anything else as it is."""
    if not location.startswith("file://"):
        return location
    from urllib.parse import unquote

    path = location.replace("file://localhost/", "file:///", 1).removeprefix("file://")
    # People write both file:///a%20b and, unescaped, file:///100%25.
    return path if os.path.lexists(path) else unquote(path)


def anchor(location: str, folder: str) -> str:
    """Start a relative path at `folder`, also the path in a database file's URL."""
    location = local_path(location)
    if not is_url(location):
        return os.path.normpath(os.path.join(folder, os.path.expanduser(location)))
    scheme, _, rest = location.partition("://")
    if scheme_of(location) in FILE_DATABASES and rest.startswith("/"):
        return f"{scheme}:///{anchor(rest[1:], folder)}"
    return location.rstrip("/")
