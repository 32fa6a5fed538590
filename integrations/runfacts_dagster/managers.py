"""Where an IO manager keeps an asset or an op's output."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.settings import Settings, is_interrupt, is_url, sounds_secret
from runfacts.adapter.steps import Argument, Condition, Place, Root, Snapshot, find_locator, join_name
from runfacts_dagster import internals
from runfacts_dagster.config import JobConfig
from runfacts_dagster.declared import fill
from runfacts_dagster.internals import DbIOManager, StepExecutionContext

IOContext = dg.InputContext | dg.OutputContext
Places = dict[str | None, Place]  # for each partition, or for None

_BASE_FIELDS = ("base_dir", "database", "root_uri")
_SQL_TIME = "%Y-%m-%d %H:%M:%S"  # as in the manager's own query


class Managers:
    """The IO managers of one running step."""

    def __init__(self, context: StepExecutionContext, settings: Settings) -> None:
        self._context = context
        self.settings = settings
        self._unresolved: dict[str, dict[str, Argument]] = {}

    def key_of(self, manager: object, likely: str | None) -> str:
        keys = [*filter(None, [likely]), *sorted(self._context.required_resource_keys)]
        return next(key for key in keys if getattr(self._context.resources, key, None) is manager)

    def locate(self, key: str, context: IOContext, partitions: Sequence[str | None]) -> Places:
        """Ask a manager, or its locator, where it keeps these partitions. Never raises for the manager."""
        manager = getattr(self._context.resources, key)
        locator = self._locator(key)
        try:
            if locator is not None:
                return self._by_locator(key, manager, locator(manager, context), partitions)
            manager = internals.delegate_of(manager)
            if isinstance(manager, DbIOManager):
                return self._in_database(key, manager, context, partitions)
            if _names_its_files(manager):
                return self._in_files(key, manager, context, partitions)
        except Exception as error:
            if is_interrupt(error):
                raise
            return _nowhere(partitions, "locator-failed")
        return _nowhere(
            partitions, "kept-in-memory" if isinstance(manager, dg.InMemoryIOManager) else "no-locator"
        )

    def has_locator(self, key: str) -> bool:
        """Tell whether `locate` can know where a manager keeps its data."""
        manager = internals.delegate_of(getattr(self._context.resources, key))
        is_known = isinstance(manager, DbIOManager | dg.InMemoryIOManager) or _names_its_files(manager)
        return is_known or self._locator(key) is not None

    def _locator(self, key: str) -> Any:
        factory = getattr(self._context.job_def.resource_defs[key], "configurable_resource_cls", object)
        kind = type(getattr(self._context.resources, key))
        return find_locator(kind, self.settings) or find_locator(factory, self.settings)

    def root_named(self, name: str) -> Root | None:
        """Return the root `io.<key>` of a manager that this step may not have started."""
        key = name.removeprefix("io.")
        manager = internals.delegate_of(getattr(self._context.resources, key, None))
        if "root_uri" in self._resolved(key):
            return self._delta_root(key)
        if isinstance(manager, DbIOManager):
            return self._database_root(key, internals.duckdb_database_of(manager))
        if _names_its_files(manager):
            return self._files_root(key, manager)
        settings = self._resolved(key) or {name: one.value for name, one in self._settings_of(key).items()}
        if isinstance(database := settings.get("database"), str):
            is_duckdb = any(name.startswith("connection_config") for name in settings)
            return self._database_root(key, database) if is_duckdb else None
        return self._root(key, base) if isinstance(base := settings.get("base_dir"), str) else None

    def _by_locator(self, key: str, manager: object, answer: Any, partitions: Sequence[str | None]) -> Places:
        # The root keeps a base that comes from the environment out of the manifest.
        named = (self._resolved(key).get(field) for field in self._references_of(key))
        bases = [os.path.abspath(str(one)) for one in (*named, getattr(manager, "base_dir", None)) if one]
        places: Places = {}
        for partition in partitions:
            found = answer.get(partition) if isinstance(answer, Mapping) else answer
            if found is None:
                places[partition] = Place(unresolved="no-location")
                continue
            location = _absolute(str(found) if partition is None else fill(str(found), partition))
            base = next((one for one in bases if location.startswith(os.path.join(one, ""))), None)
            places[partition] = Place(path=location, own_root=self._root(key, base) if base else None)
        return places

    def _in_files(
        self, key: str, manager: Any, context: IOContext, partitions: Sequence[str | None]
    ) -> Places:
        is_pickled = any("Pickle" in kind.__name__ for kind in type(manager).__mro__)
        root, paths = self._files_root(key, manager), internals.paths_in(manager, context)
        return {
            partition: Place(
                path=internals.url_in(manager, paths[partition]) or _absolute(str(paths[partition])),
                own_root=root,
                format="pickle" if is_pickled else None,
                snapshot=_version_to_load(manager, context),
            )
            for partition in partitions
        }

    def _files_root(self, key: str, manager: Any) -> Root | None:
        base = internals.base_path_of(manager)
        url, client = internals.url_in(manager, base), internals.s3_client_of(manager)
        if url is None and not is_url(_absolute(str(base))):
            return self._root(key, str(base))
        # With options that only the manager has, such as an endpoint, the same URL may name other data.
        if client is None and (url is not None or getattr(base, "storage_options", None)):
            return None
        url = (url or str(base)).removesuffix("/.").rstrip("/")
        return Root(f"io.{key}", url, self._shell_word(key, url), client=client)

    def _in_database(
        self, key: str, manager: DbIOManager, context: IOContext, partitions: Sequence[str | None]
    ) -> Places:
        part = internals.table_slice_in(manager, context)
        table = join_name([part.schema, part.table])
        root = self._database_root(key, internals.duckdb_database_of(manager))
        if is_delta := internals.keeps_delta_tables(manager):
            base = _absolute(str(self._resolved(key)["root_uri"])).rstrip("/")
            whole = Place(path=f"{base}/{part.schema}/{part.table}", own_root=self._delta_root(key))
        elif root is None:
            whole = Place(root=f"io.{key}", path=table)
        else:
            whole = Place(database=root.base, path=table, own_root=root)
        columns = [dimension.partition_expr for dimension in part.partition_dimensions or ()]
        places: Places = {}
        for partition in partitions:
            rows = () if partition is None else _slice(_partitions_def(context), columns, partition)
            places[partition] = (
                replace(whole, snapshot=Snapshot(where=rows)) if is_delta else replace(whole, rows=rows)
            )
        return places

    def _delta_root(self, key: str) -> Root | None:
        settings = self._resolved(key)
        base, options = _absolute(str(settings["root_uri"])).rstrip("/"), settings.get("storage_options")
        given = options.values() if isinstance(options, Mapping) else ()
        # With an endpoint that only the manager has, the same URL may name other data.
        if any(isinstance(provider, Mapping) and provider.get("endpoint") for provider in given):
            return None
        return Root(f"io.{key}", base, self._shell_word(key, base))

    def _database_root(self, key: str, database: str | None) -> Root | None:
        if database is None or ":" in database:  # in memory, or a service whose name may hold a token
            return None
        word = self._shell_word(key, database)
        return Root(f"io.{key}", f"duckdb:///{os.path.abspath(database)}", word and f"duckdb:///{word}")

    def _root(self, key: str, base: str) -> Root | None:
        return (
            None
            if is_url(_absolute(base))
            else Root(f"io.{key}", _absolute(base), self._shell_word(key, base))
        )

    def _shell_word(self, key: str, base: str) -> str | None:
        """Return what stands for a base in the verify command, if the base comes from the environment."""
        settings, real = self._resolved(key), os.path.abspath(base)
        word = None
        for field, variable in self._references_of(key).items():
            value = settings.get(field)
            if isinstance(value, str) and os.path.abspath(value) == real and variable.isidentifier():
                return f'"${variable}"'
            if not isinstance(value, str) or value in base:
                word = "BASE"
        return word

    def _references_of(self, key: str) -> dict[str, str]:
        """Return the environment variables of a manager's settings that could be part of a path."""
        return {
            field: one.reference
            for field, one in self._settings_of(key).items()
            if one.reference and "." not in field
            if field in _BASE_FIELDS or (one.origin != "secret" and not sounds_secret(field))
        }

    def _settings_of(self, key: str) -> dict[str, Argument]:
        if key not in self._unresolved:
            config = JobConfig(self._context.job_def, self._context.dagster_run.run_config)
            self._unresolved[key] = {one.name.partition(".")[2]: one for one in config.of_resource(key)}
        return self._unresolved[key]

    def _resolved(self, key: str) -> Mapping[str, object]:
        resource = self._context.resolved_run_config.resources.get(key)
        return resource.config if resource and isinstance(resource.config, Mapping) else {}


def _version_to_load(manager: Any, context: IOContext) -> Snapshot | None:
    """PolarsDeltaIOManager loads an old version if the input's metadata or its own setting names one."""
    if not (isinstance(context, dg.InputContext) and hasattr(manager, "get_delta_version_to_load")):
        return None
    named = (context.definition_metadata or {}).get("version"), manager.version
    return next(
        (Snapshot(version=str(int(number)), pinned=True) for number in named if number is not None), None
    )


def _names_its_files(manager: object) -> bool:
    if not isinstance(manager, dg.UPathIOManager):
        return False
    base = internals.base_path_of(manager)
    return not internals.has_own_storage(manager) or is_url(internals.url_in(manager, base) or str(base))


def _nowhere(partitions: Iterable[str | None], reason: str) -> Places:
    return dict.fromkeys(partitions, Place(unresolved=reason))


def _absolute(location: str) -> str:
    location = location.removeprefix("file://")
    return location if is_url(location) else os.path.abspath(location)


def _partitions_def(context: IOContext) -> Any:
    return context.asset_partitions_def


def _slice(definition: Any, columns: Sequence[str], partition: str) -> tuple[Condition, ...]:
    """Return the rows of one partition. The manager's own slice may span several."""
    dimensions = [(definition, str(partition))]
    if isinstance(definition, dg.MultiPartitionsDefinition):
        keys = definition.get_partition_key_from_str(partition).keys_by_dimension
        dimensions = [(one.partitions_def, keys[one.name]) for one in definition.partitions_defs]
    conditions = []
    for column, (dimension, key) in zip(columns, dimensions, strict=True):
        if isinstance(dimension, dg.TimeWindowPartitionsDefinition):
            start, end = (time.strftime(_SQL_TIME) for time in dimension.time_window_for_partition_key(key))
            conditions.append(Condition(column, start=start, end=end))
        else:
            conditions.append(Condition(column, values=(key,)))
    return tuple(conditions)
