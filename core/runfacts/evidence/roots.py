"""Roots: the named bases that stand between a manifest's paths and real directories or URLs."""

import os
import re
from typing import NamedTuple

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.drivers import FileDriver, root_of_database
from runfacts.evidence.drivers.addresses import file_of
from runfacts.evidence.drivers.local import LocalDriver
from runfacts.model.credentials import without_tokens
from runfacts.model.paths import normal, path_problem
from runfacts.model.text import is_unicode, without_credentials
from runfacts.settings import Settings
from runfacts.urls import FILE_DATABASES, is_url, local_path, scheme_of


class Root(NamedTuple):
    """A root that a recorder knows without being told. A reader has to be told."""

    name: str
    base: str
    shell_word: str | None = None  # printed in place of a base that must not be shown, such as "$DATA_DIR"
    client: object = None  # for a base in S3: the boto3 client that the step reaches it with


FILE_SYSTEM = Root("fs", "/")
CODE = "code"
# The root of a database file that no configured root names: "duckdb:wh.duckdb" is that file below the default
# root, and "duckdb@fs:srv/wh.duckdb" lies below the root fs.
_DATABASE_FILE = re.compile(r"(?P<engine>duckdb|sqlite)(?:@(?P<outer>[\w.-]+))?:(?P<path>.+)", re.DOTALL)

# Such as a JDBC URL, a chain of fsspec URLs or a DSN. Kept as a path, it would keep its password.
_NOT_A_PATH = r"(?i)://|(?:password|passwd|pwd)\s*=|(?:^|/)[\w.-]+:[^\s@]+@"
# What follows a "?" that starts a query. Any other "?" is a glob's, as in year=202?/month=1.
_QUERY = r"^[^/]*=|[&?][^/]*=|@"


def is_implicit(name: str | None) -> bool:
    return name is not None and (name in (FILE_SYSTEM.name, CODE) or name.startswith("io."))


def outer_root(name: str | None) -> str | None:
    """Return the root that a reader must map: `name` itself, or the one that its database file lies below."""
    file = _DATABASE_FILE.fullmatch(name or "")
    return file["outer"] if file else name


def database_file(name: str | None) -> tuple[str | None, str] | None:
    """Return the root and path of the database file that a root is named after, if it is."""
    file = _DATABASE_FILE.fullmatch(name or "")
    return (file["outer"], file["path"]) if file else None


class Roots:
    """The configured roots, and the implicit ones that a recorder has come to use."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._configured: dict[str | None, str] = dict(sorted(settings.roots.items()))
        if settings.root is not None:
            self._configured = {None: settings.root, **self._configured}
        self._implicit: dict[str, Root] = {}
        self._sources: dict[tuple[str, int], FileDriver] = {}

    def for_step(self, code_root: str | None) -> None:
        """Add the roots that every running step knows."""
        self._implicit[FILE_SYSTEM.name] = FILE_SYSTEM
        if code_root is not None:
            self._implicit[CODE] = Root(CODE, code_root)

    def add(self, root: Root) -> bool:
        """Add an implicit root. False if its name is taken: one name cannot stand for two bases."""
        return self._implicit.setdefault(root.name, root) == root

    def shell_word(self, name: str | None) -> str | None:
        return self._implicit[name].shell_word if name in self._implicit else None

    def of_database(self, url: str, own_root: Root | None) -> str:
        """Name the root that is this database: a configured one, `own_root`, or one named for its file."""
        if (name := root_of_database(url, self.settings.roots)) is not None:
            return name
        if own_root is not None and self.add(own_root):
            return own_root.name
        if own_root is not None or scheme_of(url) not in FILE_DATABASES:
            raise UnresolvedError("no-root")
        outer, path = self.locate(file_of(url))
        if without_tokens(path) != path:
            raise UnresolvedError("may-hold-token")
        return f"{scheme_of(url)}{'' if outer is None else '@' + outer}:{path}"

    def base(self, name: str | None) -> str | None:
        if file := _DATABASE_FILE.fullmatch(name or ""):
            folder = self.base(file["outer"])
            if folder is None or is_url(folder) or path_problem(file["path"]):
                return None
            return f"{file['engine']}:///{os.path.join(folder, file['path'])}"
        return self._implicit[name].base if name in self._implicit else self._configured.get(name)

    def source(self, name: str | None) -> FileDriver:
        base = self.base(name)
        if base is None:
            raise UnresolvedError("root-unmapped")
        client = self._implicit[name].client if name in self._implicit else None
        key = (base, id(client))  # two servers can each have a bucket of one name
        if key not in self._sources:
            self._sources[key] = self._open(base, client)
        return self._sources[key]

    def _open(self, base: str, client: object) -> FileDriver:
        if not is_url(base):
            return LocalDriver(base, self.settings)
        from runfacts.evidence.drivers.objects import ObjectDriver
        from runfacts.objectstore import open_bucket

        return ObjectDriver(open_bucket(base, client), self.settings)

    def locate(self, location: str, own_root: Root | None = None) -> tuple[str | None, str]:
        """Turn a path or URL into a root's name and a path below it.

        The deepest configured root wins, then `own_root`, then `fs`. A relative path starts at the default
        root, or at the working directory if there is none.
        """
        location = local_path(location)
        if not is_url(location):
            start = self.settings.start or os.getcwd()
            location = f"{start}/{location}" if not os.path.isabs(location) else location
        if "\0" in location or not is_unicode(location):
            raise UnresolvedError("name-not-utf8")
        if not is_url(location) and re.search(_NOT_A_PATH, location) and not os.path.lexists(location):
            raise UnresolvedError("no-root")
        configured = [(name, base) for name, base in self._configured.items() if not is_implicit(name)]
        if found := _deepest(location, configured):
            return _exact(location, found)
        for root in filter(None, (own_root, FILE_SYSTEM)):
            if (found := _deepest(location, [root[:2]])) and self.add(root):
                return _exact(location, found)
        raise UnresolvedError("no-root")

    def relative(self, location: str, name: str | None) -> str | None:
        """Return where a path or URL lies below the named root, if it does."""
        base = self.base(name)
        found = None if base is None else _deepest(location, [(name, base)])
        return found and found[1]


def _deepest(location: str, roots: list[tuple[str | None, str]]) -> tuple[str | None, str] | None:
    if is_url(location):
        address = _address(location).rstrip("/")
        matches = [(name, _below(_address(base), address)) for name, base in roots if is_url(base)]
        found = [(name, path) for name, path in matches if path is not None]
    else:
        matches = _local_matches(location, [(name, base) for name, base in roots if not is_url(base)])
        found = [(name, normal(path)) for name, path in matches if path and not path_problem(path)]
    return min(found, key=lambda match: len(match[1]) if match[1] != "." else 0, default=None)


def _exact(location: str, found: tuple[str | None, str]) -> tuple[str | None, str]:
    """Refuse a URL that its path does not stand for: neither a//b nor a/b?versionId=1 is the object a/b."""
    path = found[1]
    if is_url(location) and (
        path != normal(path) or path_problem(path) or re.search(_QUERY, location.partition("?")[2])
    ):
        raise UnresolvedError("name-not-a-path")
    return found


def _address(url: str) -> str:
    """Drop credentials, but keep a "?" in an object's key: there it is a glob."""
    scheme, _, rest = without_credentials(url).partition("://")
    scheme = scheme.lower().replace("s3a", "s3")
    _, mark, tail = url.partition("?")
    glob = "" if re.search(_QUERY, tail) else mark + without_credentials(tail)
    return f"{scheme}://{rest}{glob}"


def _local_matches(location: str, roots: list[tuple[str | None, str]]) -> list[tuple[str | None, str | None]]:
    if not roots:
        return []
    real = os.path.realpath(location)
    written = os.path.normpath(location) if ".." not in location.split("/") else real
    holding: list[tuple[str | None, str | None]] = []
    escaping: list[tuple[str | None, str | None]] = []
    for name, base in roots:
        real_base = os.path.realpath(base)
        # The path as written is kept where it can be, so that a link such as "latest" stays a link.
        as_written = _below(base, written) or _below(real_base, written)
        if (as_real := _below(real_base, real)) is not None:
            holding.append((name, as_written or as_real))
        else:
            escaping.append((name, as_written))
    return holding or escaping


def _below(base: str, location: str) -> str | None:
    prefix = base.rstrip("/") + "/"
    return location[len(prefix) :] or "." if (location + "/").startswith(prefix) else None
