"""What must be kept of a task when its DAG is loaded, because it will have changed by the time the task runs.

Files are redeployed, nested objects are rendered in place, and a run's conf overwrites the params' defaults.
This runs for every task at every parse, so it only copies; `describe` does the thinking.
"""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from runfacts.model.manifest import Entry
from runfacts.model.policy import MAX_DEPTH
from runfacts.recording.code import snapshot_code
from runfacts.settings import Settings
from runfacts_airflow import internals
from runfacts_airflow.internals import Dag, Task
from runfacts_airflow.options import dags_folder, settings_for

_ATOMS = frozenset((str, int, float, bool, type(None)))
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_FRAMEWORK = ("airflow", "runfacts_airflow", "builtins", "abc", "typing")


class Nested(Struct, frozen=True):
    """An object whose own fields Airflow renders, with those fields as they were."""

    kind: str
    fields: dict[str, Any]


class DagSnapshot:
    """What the tasks of one DAG share: settings, and the digests of source files."""

    def __init__(self, dag: Dag, settings: Settings) -> None:
        self.settings = settings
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
    files = (project.dag_file, *_class_files(kind), *(_function_files(function) if function else ()))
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


def functions_of(function: Any) -> Iterator[Any]:
    """Yield the plain functions behind a callable: through partials, methods, wrappers and `__call__`."""
    for _ in range(MAX_DEPTH):
        if hasattr(function, "__code__"):
            yield function
        if isinstance(function, functools.partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif not hasattr(function, "__code__") and hasattr(type(function).__call__, "__code__"):
            function = type(function).__call__
        else:
            return


def _lineage(declared: Any) -> list[Any]:
    if not declared:
        return []
    items = declared if isinstance(declared, list | tuple) else [declared]
    return [item if isinstance(item, internals.Asset) else unrendered(item) for item in items]


def is_framework(function: Any) -> bool:
    """Tell whether a plain function is Airflow's or Python's, and so no part of a task's code."""
    package = (function.__module__ or "").partition(".")[0]
    return package in _FRAMEWORK or _is_standard(function.__code__.co_filename)


def _function_files(function: Any) -> list[str]:
    return [one.__code__.co_filename for one in functions_of(function) if not is_framework(one)]


@functools.lru_cache(maxsize=512)
def _class_files(kind: type) -> tuple[str, ...]:
    """Name the files of a project's own operator classes. `packages` covers the installed ones."""
    own = (base.__module__ for base in kind.__mro__ if base.__module__.partition(".")[0] not in _FRAMEWORK)
    files = (getattr(sys.modules.get(module), "__file__", None) for module in own)
    return tuple(file for file in files if file and not _is_installed(file) and not _is_standard(file))


def _is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def _is_standard(file: str) -> bool:
    return file.startswith(_STANDARD_LIBRARY) and not _is_installed(file)


def _on_disk(file: str) -> str:
    """A zipped DAG's files are hashed as their archive."""
    archive, found, _ = file.partition(".zip/")
    return f"{archive}.zip" if found and os.path.isfile(f"{archive}.zip") else file


def _code_root(dag: Dag) -> str:
    file, folder = _on_disk(os.path.abspath(dag.fileloc)), dags_folder()
    inside = os.path.realpath(file).startswith(os.path.join(os.path.realpath(folder), ""))
    bundle = internals.bundle_folder(dag)
    return bundle if bundle and os.path.isdir(bundle) else folder if inside else os.path.dirname(file)
