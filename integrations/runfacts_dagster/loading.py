"""Loading a TARGET as Dagster's own commands do, for `doctor` and `compile`."""

import os
from collections.abc import Mapping
from typing import NamedTuple

import dagster as dg

from runfacts.adapter.code import is_installed, load_failure
from runfacts.adapter.settings import RunfactsError, SettingsError, cause_of
from runfacts_dagster import internals
from runfacts_dagster.project import RESOURCE_KEY, CodeLocation


class LoadError(RunfactsError):
    """The target's own code failed. The message says where, and never quotes the exception."""


class LoadedTarget(NamedTuple):
    repository: dg.RepositoryDefinition
    project: CodeLocation  # under the given overrides; made up, if nothing in the target is wrapped
    is_wrapped: bool  # by with_manifests
    file: str | None


def load_target(target: str, overrides: Mapping[str, object]) -> LoadedTarget:
    """Import `FILE` or `MODULE`, either perhaps with `:ATTRIBUTE`, and resolve its definitions."""
    name, _, attribute = (target, "", "") if os.path.exists(target) else target.partition(":")
    is_file = os.path.isfile(name)
    if not is_file and name.endswith(".py"):
        raise SettingsError(f"there is no file {os.path.abspath(name)}")
    if not is_file and not all(part.isidentifier() for part in name.split(".")):
        raise SettingsError(f"{name} is neither a Python file nor the name of a module")
    try:
        if is_file:
            # Dagster looks for helpers in the working directory, Python beside the file: serve both.
            with internals.alter_sys_path(to_add=[os.getcwd()], to_remove=[]):
                module = internals.load_python_file(
                    os.path.abspath(name), os.path.dirname(os.path.abspath(name))
                )
        else:
            module = internals.load_python_module(name, os.getcwd())
        repository = _repository(module, attribute, target)
        jobs = repository.get_all_jobs()
    except RunfactsError:
        raise
    except (Exception, SystemExit) as error:
        raise LoadError(f"{target}: {_whereabouts(error)}") from None

    resources = [
        *repository.get_top_level_resources().items(),
        *(one for job in jobs for one in job.resource_defs.items()),
    ]
    marks = {key: mark for key, one in resources if isinstance(mark := internals.mark_of(one), CodeLocation)}
    file = getattr(module, "__file__", None)
    project = marks.get(RESOURCE_KEY) or next(iter(marks.values()), None) or CodeLocation(file, {})
    project = project.with_overrides(overrides)
    project.materializable.update(repository.asset_graph.materializable_asset_keys)
    return LoadedTarget(repository, project, RESOURCE_KEY in marks, file)


def _repository(module: object, attribute: str, target: str) -> dg.RepositoryDefinition:
    if attribute and not hasattr(module, attribute):
        raise SettingsError(f"{target}: there is no attribute {attribute}")
    try:
        found = getattr(module, attribute) if attribute else internals.only_target_in(module)
    except dg.DagsterInvariantViolationError:
        raise SettingsError(
            f"{target} has no Definitions, or several: name one, as in {target}:defs"
        ) from None
    repository = internals.repository_def_from_target_def(found)
    if repository is None:
        raise SettingsError(f"{target} is not a Definitions, a repository or a job")
    return repository


def _whereabouts(error: BaseException) -> str:
    error, file, line = load_failure(error, _is_own)
    if isinstance(error, ModuleNotFoundError):
        return f"there is no module {error.name}"
    if isinstance(error, SyntaxError):
        return f"SyntaxError at {error.filename}, line {error.lineno}"
    return cause_of(error) + (f" at {file}, line {line}" if file else "")


def _is_own(file: str) -> bool:
    return os.path.isfile(file) and not is_installed(file) and file != __file__
