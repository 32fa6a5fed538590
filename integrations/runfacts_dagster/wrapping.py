"""The two entry points. Both only mark definitions; `watcher` does the recording when a step runs."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar, cast

import dagster as dg

from runfacts.adapter.code import project_listing
from runfacts.adapter.recording import Guard
from runfacts.adapter.settings import check_keywords
from runfacts_dagster import internals
from runfacts_dagster.checks import checks_for
from runfacts_dagster.dbt import one_node_of_each
from runfacts_dagster.project import RESOURCE_KEY, CodeLocation
from runfacts_dagster.watcher import watcher_for

_Defs = TypeVar("_Defs")

# Definitions that were wrapped apart can be merged only if they hold the very same resource.
_projects: list[CodeLocation] = []


def with_manifests(defs: _Defs, **settings: Any) -> _Defs:
    """Record every asset and op of a `Definitions`, or of a function decorated with `@dg.definitions`.

    The keywords are settings, such as `store`, `roots`, `gate`, `checks` and `data_versions`.
    """
    check_keywords(settings)
    file = sys._getframe(1).f_globals.get("__file__")
    if isinstance(defs, internals.LazyDefinitions):
        load = defs.load_fn
        return internals.replace_record(defs, load_fn=lambda *context: _wrap(load(*context), file, settings))
    return cast(_Defs, _wrap(defs, file, settings))


def manifest_io_manager(inner: object, **settings: Any) -> Any:
    """Record each asset and op that writes to this IO manager. Use the result in place of `inner`."""
    check_keywords(settings)
    if not isinstance(internals.wrap_resource_for_execution(inner), dg.IOManagerDefinition):
        raise TypeError(f"manifest_io_manager takes an IO manager, not {type(inner).__name__}")
    file = sys._getframe(1).f_globals.get("__file__")
    with Guard("this IO manager's steps", strict=bool(settings.get("strict")))():
        project = _project(file, settings)
        project.snapshot_modules()
        return internals.marked_manager(inner, project)
    return inner


def _wrap(defs: object, file: str | None, settings: Mapping[str, Any]) -> dg.Definitions:
    if not isinstance(defs, dg.Definitions):
        raise TypeError(f"with_manifests takes Definitions, not {type(defs).__name__}")
    earlier = internals.mark_of((defs.resources or {}).get(RESOURCE_KEY))
    with Guard("this code location", strict=bool(settings.get("strict")))():
        # Wrapped definitions may since have been merged with others, which then get the same settings.
        is_kept = isinstance(earlier, CodeLocation) and not settings
        return _marked(defs, cast(CodeLocation, earlier) if is_kept else _project(file, settings))
    return defs


def _marked(defs: dg.Definitions, project: CodeLocation) -> dg.Definitions:
    internals.after_reload(defs, lambda reloaded: _marked(reloaded, project))
    jobs = list(_op_jobs(defs))
    assets = [
        one for one in defs.assets or () if isinstance(one, dg.AssetsDefinition) and one.is_materializable
    ]
    project.materializable.update(key for one in assets for key in one.keys)
    project.dbt_nodes += one_node_of_each(assets)
    nodes = [*(one.node_def for one in assets), *(job.graph for job in jobs)]
    # Hash the code now, so that a later edit is not credited to what was loaded.
    code = [entry for node in nodes for op in node.iterate_op_defs() for entry in project.code_of(op)]
    project_listing(project.code_root, code)
    project.snapshot_components(assets)

    checks = list(defs.asset_checks or ())
    if project.settings.checks:
        checks += checks_for(assets, checks, project)
    for job in jobs:
        internals.give_resource(job, RESOURCE_KEY, project.resource)
    is_marked = (defs.resources or {}).get(RESOURCE_KEY) is project.resource
    if is_marked and len(checks) == len(list(defs.asset_checks or ())):
        return defs
    resources = {**(defs.resources or {}), RESOURCE_KEY: project.resource}
    return internals.replace_record(defs, resources=resources, asset_checks=checks)


def _project(file: str | None, settings: Mapping[str, Any]) -> CodeLocation:
    internals.install(watcher_for)
    project = CodeLocation(file, settings)
    for known in _projects:
        if (known.settings, known.code_root) == (project.settings, project.code_root):
            return known
    _projects.append(project)
    return project


def _op_jobs(defs: dg.Definitions) -> Iterator[dg.JobDefinition]:
    """Dagster gives a code location's resources to its asset jobs, but not to every job of ops."""
    schedules = (one for one in defs.schedules or () if isinstance(one, dg.ScheduleDefinition))
    targets = [
        *(one.target for one in schedules),
        *(each for one in defs.sensors or () for each in one.targets),
    ]
    for job in (*(defs.jobs or ()), *(target.job_def for target in targets if target.has_job_def)):
        if isinstance(job, dg.JobDefinition):
            yield job
