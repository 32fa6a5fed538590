"""Where a dbt target's databases lie. Nothing but their addresses is taken from `profiles.yml`."""

import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from runfacts.evidence.drivers import engine_of
from runfacts.evidence.drivers.addresses import file_of
from runfacts.observing.dbt.options import Options, read_yaml, rendered

IN_MEMORY = "memory://"


class DbtTarget:
    """The target that a dbt command works on."""

    def __init__(self, options: Options, roots: Mapping[str, str], adapter: str | None = None) -> None:
        self._options, self._roots = options, roots
        profiles = read_yaml(os.path.join(options.profiles_folder, "profiles.yml"))
        profile = _mapping(
            profiles.get(options.flags.get("profile") or self._text(options.project, "profile") or "")
        )
        name = options.flags.get("target") or self._text(profile, "target") or "default"
        output = _mapping(_mapping(profile.get("outputs")).get(name))
        self.external_root = self._text(output, "external_root") if "external_root" in output else "."
        self._server = self._text(output, "host"), self._text(output, "port")
        self._adapter = adapter or self._text(output, "type")
        self._files = self._duckdb_files(output) if self._adapter == "duckdb" and output else {}
        self.schema = self._text(output, "schema") or ""
        database = self._text(output, "dbname") or self._text(output, "database")
        self.url = self.url_of(database or next(iter(self._files), ""))  # of the database that models go to

    def url_of(self, database: str) -> str:
        """Return the URL of the database that dbt calls by this name, or else a scheme alone."""
        if self._adapter == "postgres" and all(self._server):
            host, port = self._server
            return f"postgresql:///{quote(database, safe='')}?{urlencode({'host': host, 'port': port})}"
        if self._adapter != "duckdb":
            return f"dbt-{self._adapter}://"
        named = (
            url
            for url in self._roots.values()
            if engine_of(url) == "duckdb" and _stem(file_of(url)) == database
        )
        return self._files.get(database) or next(named, "dbt-duckdb://")

    def _duckdb_files(self, output: Mapping[str, Any]) -> dict[str, str]:
        files = {}
        for given in ({"path": ":memory:", **output}, *map(_mapping, output.get("attach") or ())):
            path, engine = self._text(given, "path") or "", str(given.get("type", "duckdb")).lower()
            if path == ":memory:":
                files["memory"] = IN_MEMORY
            elif path and ":" not in path and engine in ("duckdb", "sqlite"):  # "md:" names a service
                file = os.path.normpath(os.path.join(self._options.folder, os.path.expanduser(path)))
                files[self._text(given, "alias") or _stem(file)] = f"{engine}:///{file}"
        return files

    def _text(self, settings: Mapping[str, Any], key: str) -> str | None:
        return rendered(settings.get(key), self._options.env)


def _mapping(value: object) -> Mapping[Any, Any]:
    return value if isinstance(value, dict) else {}


def _stem(file: str) -> str:
    return os.path.splitext(os.path.basename(file))[0]
