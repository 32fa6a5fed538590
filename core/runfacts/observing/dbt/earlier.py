"""What dbt's tables held before it ran.

Which tables a run uses is known only afterwards, so they are guessed by name. A guess never becomes an entry:
one too many costs time, and one too few is a gap.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.databases import table_dataset
from runfacts.evidence.datasets import Dataset
from runfacts.evidence.drivers import digest_database_table, driver_for, engine_of, stamp_of_table
from runfacts.evidence.drivers.addresses import file_of
from runfacts.evidence.drivers.contents import Inventory
from runfacts.evidence.observe import options_for
from runfacts.model.table import Table, TableOptions
from runfacts.observing.dbt.options import Options, read_text, selection_of
from runfacts.observing.dbt.profiles import DbtTarget
from runfacts.settings import Settings

_PARENT = re.compile(r"""\b(?:ref|source)\s*\((?:\s*['"][^'"]*['"]\s*,)?\s*['"]([^'"]+)['"]""")
_RENAMED = re.compile(r"""\b(?:alias|identifier)\s*[=:]\s*['"]?(\w+)""")
_SNAPSHOT = re.compile(r"""\{%-?\s*snapshot\s+(\w+)|\bname:\s*['"]?(\w+)(?=[^-]*\brelation:)""")


class Guess(NamedTuple):
    """The names of the tables that a run may use, in lower case."""

    read: Collection[str]
    changed_in_part: Collection[str]


class EarlierTables:
    """Stamps the tables that dbt may read, and digests those that it may add to."""

    def __init__(self, options: Options, settings: Settings, guess: Guess | None = None) -> None:
        self._settings = settings
        self._budget = Budget(settings.max_observe_seconds)
        self._stamps: dict[str | None, str | None] = {}
        self._digests: dict[str | None, Table] = {}
        self._existing: set[str | None] | None = None
        target = DbtTarget(options, settings.roots)
        self._url = url = table_dataset(target.url, ["any"], settings).place.database
        if url is None:
            return
        contents = self._contents(url)
        if contents is None:
            return
        tables, views = (
            {key: table_dataset(url, key, settings).place.path or "" for key in sorted(keys)}
            for keys in (contents.tables, contents.views)
        )
        self._existing = set(tables.values())
        guess = guess or guess_from_text(options, {name.lower() for _, name in tables})
        asked = options_for(True, settings.tables) or TableOptions()
        # Another schema's table of the same name is likely another developer's.
        own = {name for schema, name in tables if schema.startswith(target.schema)}
        for (schema, name), path in tables.items():
            if name.lower() in guess.changed_in_part and (
                name not in own or schema.startswith(target.schema)
            ):
                self._digests[path] = digest_database_table(url, path, asked, self._budget)
        if engine_of(url) != "duckdb":
            read = (path for (_, name), path in (tables | views).items() if name.lower() in guess.read)
            self._stamps = {path: _stamp(url, path, self._budget) for path in read}

    def _contents(self, url: str) -> Inventory | None:
        try:
            with self._budget.running():
                driver: Any = driver_for(url)
                contents: Inventory = driver.contents(url, self._budget)
                return contents
        except UnresolvedError as error:
            return Inventory() if error.reason == "not-found" else None

    def existed(self, table: Dataset) -> bool:
        """Tell whether a table was there, or may have been."""
        return (
            self._existing is None or table.place.database != self._url or table.place.path in self._existing
        )

    def state_of(self, table: Dataset) -> Dataset | None:
        """Return a table with the digest that it had, if that was taken."""
        digest = self._digests.get(table.place.path) if table.place.database == self._url else None
        return None if digest is None else replace(table, digest=digest, incremental=False)

    def is_as_read(self, table: Dataset, ended_ns: int) -> bool:
        """Tell whether a table that dbt only read is surely still the same. dbt ended at `ended_ns`."""
        url, path = table.place.database, table.place.path
        if url is None or path is None:
            return False
        if engine_of(url) == "duckdb":  # nobody else can write the file while dbt has it open
            return max(_written_at(file_of(url) + ending for ending in ("", ".wal")), default=0) <= ended_ns
        stamp = self._stamps.get(path) if url == self._url else None
        budget = Budget(self._settings.max_observe_seconds)
        return table.place.view or (stamp is not None and stamp == _stamp(url, path, budget))


def _stamp(url: str, path: str, budget: Budget) -> str | None:
    """A view and an empty table have no stamp."""
    return (
        stamp_of_table(url, path, (), budget)
        or digest_database_table(url, path, TableOptions(), budget).digest
    )


def _written_at(files: Iterable[str]) -> Iterator[int]:
    for file in files:
        with suppress(OSError):
            yield os.stat(file).st_mtime_ns


def guess_from_text(options: Options, tables: Collection[str]) -> Guess:
    """Guess from the words in a project's files. `tables` are the names of those that exist."""
    models, yaml = {}, ""
    for file in _files(options):
        stem, ending = os.path.splitext(os.path.basename(file).lower())
        if ending in (".sql", ".py"):
            text = read_text(file).lower()
            models.update(dict.fromkeys(_snapshots(text) or [stem], text))
        elif ending in (".yml", ".yaml"):
            yaml += read_text(file).lower()
    selected = {word.lower().rpartition(".")[2] for word in selection_of(options) or ()}
    selected = selected if selected and selected <= models.keys() else set(models)
    read = set(_PARENT.findall(yaml))
    for name in (pending := list(selected)):
        parents = set(_PARENT.findall(models.get(name, ""))) - read
        read |= parents
        pending += (parent for parent in parents if parent not in tables)  # a view, or an ephemeral model
    in_part = set(_snapshots(yaml))
    is_set_in_yaml = "incremental" in yaml + str(options.project)
    for name in selected:
        if is_set_in_yaml or "incremental" in models[name] or _snapshots(models[name]):
            in_part |= {name, *_RENAMED.findall(models[name])}
    renamed = _RENAMED.findall(" ".join([yaml, *(models.get(name, "") for name in read)]))
    renamed += (table for name in pending for table in written_names(models.get(name, "")))
    return Guess({*renamed, *(name for name in read if name in tables or name not in models)}, in_part)


def written_names(sql: str) -> list[str]:
    """Find what may be the names of tables that a model spells out, as in `raw.orders`."""
    return re.findall(r'\.["]?(\w+)', sql.lower())


def _snapshots(text: str) -> list[str]:
    return ["".join(names) for names in _SNAPSHOT.findall(text)]


def _files(options: Options) -> Iterator[str]:
    for key, default in (("model-paths", "models"), ("snapshot-paths", "snapshots")):
        for path in options.project.get(key) or [default]:
            for folder, _, names in os.walk(os.path.join(options.project_folder, path)):
                yield from (os.path.join(folder, name) for name in names)
