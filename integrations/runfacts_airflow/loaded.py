"""What must be kept of a task when its DAG is loaded, because it will have changed by the time the task runs.

Files are redeployed, nested objects are rendered in place, and a run's conf overwrites the params' defaults.
This runs for every task at every parse, so it only copies; `describe` does the thinking.
"""

import functools
import os
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from msgspec import Struct

from runfacts.adapter.code import functions_behind, is_installed, is_library, snapshot_code
from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import MAX_DEPTH, Entry
from runfacts_airflow import internals, variables
from runfacts_airflow.internals import Dag, Task
from runfacts_airflow.options import dags_folder, settings_for

_ATOMS = frozenset((str, int, float, bool, type(None)))
_FRAMEWORK = ("airflow", "runfacts_airflow", "builtins", "abc", "typing")


class Nested(Struct, frozen=True):
    """An object whose own fields Airflow renders, with those fields as they were."""

    kind: str
    fields: dict[str, Any]


class DagSnapshot:
    """What the tasks of one DAG share: settings, and the digests of source files."""

    def __init__(self, dag: Dag, settings: Settings) -> None:
        self.settings = settings
        variables.watch(settings.read)
        self.dag_file = str(dag.fileloc)
        self.code_root = _code_root(dag)
        self.params = internals.declared_params(dag.params)
        self._code: dict[tuple[str, ...], tuple[Entry, ...]] = {}
        self._files: dict[str, tuple[Entry, ...]] = {}

    @classmethod
    def of(cls, dag: Dag, keywords: Mapping[str, object] | None = None) -> "DagSnapshot":
        return cls(dag, settings_for(os.path.dirname(dag.fileloc), keywords))

    def code(self, files: tuple[str, ...]) -> tuple[Entry, ...]:
        if files not in self._code:
            for file in set(files) - self._files.keys():
                self._files[file] = snapshot_code([_on_disk(file)], self.settings, self.code_root)
            entries = (entry for file in files for entry in self._files[file])
            self._code[files] = tuple({entry.location or entry.path: entry for entry in entries}.values())
        return self._code[files]


class TaskSnapshot(Struct, frozen=True):
    """A task as it was when its DAG was loaded."""

    project: DagSnapshot
    files: tuple[str, ...]  # the Python files that define the task
    code: tuple[Entry, ...]
    fields: dict[str, Any]  # its template fields, unrendered
    inlets: list[Any]
    outlets: list[Any]
    params: dict[str, tuple[Any, Mapping[str, Any]]]  # the default and the schema of each

    def __deepcopy__(self, memo: object) -> "TaskSnapshot":
        return self  # Airflow 2 copies tasks freely


def load(task: Task, project: DagSnapshot) -> TaskSnapshot:
    if isinstance(task, internals.MappedOperator):
        kind, values = task.operator_class, task.partial_kwargs
        fields = {name: unrendered(values[name]) for name in task.template_fields if name in values}
        function = values.get("python_callable") or getattr(task, "python_callable", None)
    else:
        kind = type(task)
        fields = {name: unrendered(getattr(task, name, None)) for name in task.template_fields}
        function = vars(task).get("python_callable")
    files = (
        project.dag_file,
        *_class_files(kind),
        *(own.__code__.co_filename for own in own_functions(function)),
    )
    params = {**project.params, **internals.declared_params(task.params)} if task.params else project.params
    inlets, outlets = _lineage(task.inlets), _lineage(task.outlets)
    return TaskSnapshot(project, files, project.code(files), fields, inlets, outlets, params)


def unrendered(value: Any, depth: int = 0, within: tuple[int, ...] = ()) -> Any:
    """Copy as much of a value as rendering could change."""
    kind = type(value)
    if kind in _ATOMS:
        return value
    if depth > MAX_DEPTH or id(value) in within:
        return Nested(kind.__name__, {})
    within = (*within, id(value))
    if isinstance(value, dict):
        return {key: unrendered(item, depth + 1, within) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [unrendered(item, depth + 1, within) for item in value]
    # Kubernetes' models name their fields in `openapi_types`, and the pod operator renders those.
    names = getattr(kind, "template_fields", None) or getattr(kind, "openapi_types", None)
    if not isinstance(names, list | tuple | set | dict):
        names = vars(value).get("template_fields") if kind.__dictoffset__ else None
    if not names or isinstance(value, internals.BaseOperator | internals.MappedOperator):
        return value
    fields = {name: unrendered(getattr(value, name, None), depth + 1, within) for name in names}
    return Nested(kind.__name__, fields)


def _lineage(declared: Any) -> list[Any]:
    if not declared:
        return []
    items = declared if isinstance(declared, list | tuple) else [declared]
    return [item if isinstance(item, internals.Asset) else unrendered(item) for item in items]


def own_functions(body: object) -> Iterator[FunctionType]:
    """Yield the functions behind a callable, but for Airflow's and Python's, which are no task's code."""
    for function in functions_behind(body, closures=False):
        file = function.__code__.co_filename
        is_standard = is_library(file) and not is_installed(file)
        if not is_standard and (function.__module__ or "").partition(".")[0] not in _FRAMEWORK:
            yield function


@functools.lru_cache(maxsize=512)
def _class_files(kind: type) -> tuple[str, ...]:
    """Name the files of a project's own operator classes. `packages` covers the installed ones."""
    own = (base.__module__ for base in kind.__mro__ if base.__module__.partition(".")[0] not in _FRAMEWORK)
    files = (getattr(sys.modules.get(module), "__file__", None) for module in own)
    return tuple(file for file in files if file and not is_library(file))


def _on_disk(file: str) -> str:
    """A zipped DAG's files are hashed as their archive."""
    archive, found, _ = file.partition(".zip/")
    return f"{archive}.zip" if found and os.path.isfile(f"{archive}.zip") else file


def _code_root(dag: Dag) -> str:
    file, folder = _on_disk(os.path.abspath(dag.fileloc)), dags_folder()
    inside = os.path.realpath(file).startswith(os.path.join(os.path.realpath(folder), ""))
    bundle = internals.bundle_folder(dag)
    return bundle if bundle and os.path.isdir(bundle) else folder if inside else os.path.dirname(file)
