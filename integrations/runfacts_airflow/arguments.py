"""Where each of a task's values came from. The core's parameter policy then decides what is recorded.

A string is offered as a value only if it is written in the task's source, or was given for this run.
"""

import datetime
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from runfacts.adapter.code import (
    as_written,
    written_numbers,
    written_strings,
)
from runfacts.adapter.steps import Argument, flatten, policy
from runfacts_airflow import internals
from runfacts_airflow.fields import (
    ABSENT,
    Mapped,
    Path,
    callable_of,
    leaves,
    positional_names,
    possible_leaves,
    value_at,
    xcom_sources,
)
from runfacts_airflow.internals import Task
from runfacts_airflow.loaded import Nested, TaskSnapshot
from runfacts_airflow.source import look_ups
from runfacts_airflow.task_run import TaskRun
from runfacts_airflow.templates import DYNAMIC, References

_IN_A_FILE = "\0"  # stands for a template's text, whose file is a code entry
_CALL_FIELDS = ("op_args", "op_kwargs")
_RETURNED_FIELDS = ("bash_command", "sql")  # `@task.bash` and `@task.sql` render what the function returns
_ENVIRONMENT_FIELDS = ("env", "env_vars", "environment", "private_environment")
_DATE_NAMES = {
    "logical_date": policy.LOGICAL_DATE,
    "data_interval_start": policy.INTERVAL_START,
    "data_interval_end": policy.INTERVAL_END,
}


class ArgumentScan:
    """One pass over a task's arguments."""

    def __init__(
        self, task: Task, loaded: TaskSnapshot, fields: dict[str, Any], moment: TaskRun | None
    ) -> None:
        self._task, self._loaded, self._moment = task, loaded, moment
        self.written = written_strings(loaded.files)
        self._positions = positional_names(task) if fields.get("op_args") else []
        self.references = References(task.dag)
        self.arguments: list[Argument] = []
        self.unseen: set[str] = set()
        self.xcoms: list[tuple[str, Path, Any]] = []  # the name, place and leaf of each XCom argument
        self.mapped: set[str] = set()  # the names of parameters that differ between indices
        # The arguments that are code, each with its text if the source spells all of that out.
        self.code: dict[str, str | None] = {}
        self.functions: list[Any] = []  # that are given as arguments
        self.op_kwargs: dict[str, str] = {}  # the parameter's name for each argument of the callable

        for field, value in fields.items():
            self._field(field, value)
        self._params()
        self._names()
        if moment is not None:
            self.arguments += _schedule(moment)

    def _field(self, field: str, value: Any) -> None:
        for path, leaf in possible_leaves((field,), value):
            self._scan(path, leaf)
        for path, leaf in leaves((field,), value):
            if xcom_sources(leaf):
                self.xcoms.append((self._name(path), path, leaf))
        if field in _ENVIRONMENT_FIELDS and not isinstance(value, str | None):
            self._environment(field, value)
        elif field in _CALL_FIELDS and isinstance(value, Mapping | list):
            for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                if not str(key).endswith("conn_id"):
                    self.op_kwargs[self._keyword((field, key))] = self._name((field, key))
                    self._parameter((field, key), item)
        elif field.endswith("conn_id"):
            return
        elif field == "image" and type(value) is str and not self.references.is_template(value):
            self.arguments.append(Argument(field, value, "label" if value in self.written else "unproven"))
        elif field in ("image", *_CALL_FIELDS) and value is not None:
            self._parameter((field,), value)
        else:
            self._code(field, value)

    def _scan(self, path: Path, leaf: Any) -> None:
        """Take the names of connections and Variables from one unrendered leaf."""
        field = path[0]
        if isinstance(leaf, str) and field in self._task.template_fields:
            if self._is_file_name(leaf):
                self.references.follow(field, leaf)
            else:
                self.references.read(field, leaf)
        if str(path[-1]).endswith("conn_id") and leaf is not None and leaf != "":
            plain = isinstance(leaf, str) and not self.references.is_template(leaf)
            # An object inside an argument is rendered in place, so it may hold a secret by now.
            nested = len(path) > (2 if field in _CALL_FIELDS else 1)
            plain = plain and (not nested or leaf in self.written)
            self.references.connections.add(leaf if plain else DYNAMIC)

    def _code(self, field: str, value: Any) -> None:
        """These fields are code, so they are never stored."""
        texts: list[str | None] = []
        for path, leaf in leaves((field,), value):
            if isinstance(leaf, Mapped):
                self._parameter(path, leaf)
            elif callable(leaf) and not self._is_special(leaf):
                self.functions.append(leaf)
            texts.append(self._text_in_code(path, os.fspath(leaf) if _is_local_path(leaf) else leaf))
        if field in internals.given_arguments(self._task) and value is not None and texts != [_IN_A_FILE]:
            self.code[field] = None if None in texts else "\n".join(filter(None, texts))

    def _text_in_code(self, path: Path, leaf: Any) -> str | None:
        """Return a leaf as the source has it, or None if no code file accounts for it."""
        field, keys = path[0], [key for key in path[1:] if key in self.written or isinstance(key, int)]
        is_number = isinstance(leaf, int | float) and not isinstance(leaf, bool)
        if not is_number and not isinstance(leaf, str):
            text = str(leaf) if leaf is None or isinstance(leaf, bool) else type(leaf).__name__
            return text if len(path) == 1 else f"{keys!a} {text}"
        if (abs(leaf) in self._numbers) if is_number else (not leaf or leaf in self.written):
            return str(leaf) if len(path) == 1 else f"{keys!a} {leaf!a}"
        endings = (
            tuple(self._task.template_ext) if field in self._task.template_fields and not is_number else ()
        )
        if endings and (file := self.references.file_holding(leaf, endings, self.written)):
            self.references.files.add(file)
            return _IN_A_FILE
        return _IN_A_FILE if endings and self._is_file_name(leaf) else None

    def _is_file_name(self, text: str) -> bool:
        return text.endswith(tuple(self._task.template_ext)) and "\n" not in text

    def _parameter(self, path: Path, value: Any) -> None:
        name = self._name(path)
        found = list(leaves(path, value))
        if not any(self._is_special(leaf) for _, leaf in found):
            self.arguments += as_written(name, _with_text_paths(value), self.written)
            return
        for inner, leaf in found:
            if any(isinstance(key, str) and key not in self.written for key in inner[len(path) :]):
                self.unseen.add(name)  # a key, which would become a name, may have been baked in
            elif isinstance(leaf, Mapped):
                self._mapped(inner, leaf)
            elif isinstance(leaf, str) and self.references.is_template(leaf):
                self.code[self._name(inner)] = leaf if leaf in self.written else None
            elif not self._is_special(leaf):
                self.arguments += as_written(self._name(inner), _with_text_paths(leaf), self.written)

    def _is_special(self, leaf: Any) -> bool:
        """Tell whether a leaf stands for something else, which is recorded in its own way."""
        kinds = (Mapped, internals.XComArg, internals.DagParam, internals.Asset)
        return isinstance(leaf, kinds) or (isinstance(leaf, str) and self.references.is_template(leaf))

    def _mapped(self, path: Path, leaf: Mapped) -> None:
        name = self._name(path)
        self.mapped.add(name)
        running = self._moment and self._moment.running
        if running is None or xcom_sources(leaf):
            return
        # A group's value is put in place as it is. A mapped task's is rendered afterwards.
        value = value_at(running, path, rendered=not isinstance(self._task, internals.MappedOperator))
        if value is ABSENT:
            self.unseen.add(name)
        elif not isinstance(value, internals.Asset):
            self.arguments += as_written(name, _with_text_paths(value), self.written)

    def _environment(self, field: str, value: Any) -> None:
        """Take only the keys, and only those that the source spells out."""
        self.code.update({field: None} if value else {})
        if isinstance(value, list):
            keys = [item.fields.get("name") if isinstance(item, Nested) else None for item in value]
        else:
            keys = list(value) if isinstance(value, Mapping) else [None]
        for key in keys:
            if isinstance(key, str) and key in self.written:
                self.arguments.append(Argument(key, None, "environment", key))
                self.unseen.add(key)
            else:
                self.unseen.add(field)

    def _params(self) -> None:
        moment, declared = self._moment, self._loaded.params
        conf = moment.conf if moment else {}
        for name, (default, schema) in declared.items():
            value = moment.params.get(name, default) if moment and moment.params is not None else default
            if _is_password(schema):
                self.arguments.append(Argument(name, None, "secret"))
            elif name in conf and conf[name] == value and self._is_proven(default):
                self.arguments.append(Argument(name, value))
            elif value is not internals.NOTSET:
                self.arguments += as_written(name, value, self.written)
            if name in conf and conf[name] != value:  # the conf was not merged, yet the task can read it
                self.unseen.add("dag_run.conf")
        allow = self._loaded.project.settings.allow
        for name in map(str, conf.keys() - declared.keys()):
            allowed = any(f"{listed}.".startswith(f"{name}.") for listed in allow)
            value = conf.get(name)
            self.arguments.append(
                Argument(name, value if allowed or isinstance(value, str) else None, "undeclared")
            )

    def _is_proven(self, default: Any) -> bool:
        """The trigger form copies defaults into the conf, so a baked-in one, even an old one, comes back."""
        return all(leaf.origin == "literal" for leaf in as_written("", default, self.written))

    def _names(self) -> None:
        found, inside = self.references, look_ups(callable_of(self._task))
        for field in set(_RETURNED_FIELDS).intersection(self._task.template_fields):
            for text in inside.texts:
                found.read(field, text)
        if inside.pulls_xcom:
            found.pulling.add("python_callable")
        variables = found.variables | inside.variables
        self.arguments += [Argument(name, None, "variable", name) for name in sorted(variables)]
        self.arguments += [
            Argument(name, None, "connection", name)
            for name in sorted(found.connections | inside.connections)
        ]
        self.unseen |= variables | found.others | found.missing

    @cached_property
    def _numbers(self) -> frozenset[float]:
        return written_numbers(self._loaded.files)

    def _keyword(self, path: Path) -> str:
        field, key = path[:2]
        if field == "op_kwargs":
            return str(key)
        return (
            self._positions[key] if isinstance(key, int) and key < len(self._positions) else f"{field}.{key}"
        )

    def _name(self, path: Path) -> str:
        """Name an argument as its function does, unless a param has that name."""
        if path[0] not in _CALL_FIELDS or len(path) == 1:
            return ".".join(map(str, path))
        keyword = self._keyword(path)
        taken = keyword in self._loaded.params or (self._moment is not None and keyword in self._moment.conf)
        return ".".join(map(str, (f"op_kwargs.{keyword}" if taken else keyword, *path[2:])))


def _schedule(moment: TaskRun) -> Iterator[Argument]:
    for name, date in moment.dates.items():
        yield Argument(_DATE_NAMES[name], date.astimezone(datetime.timezone.utc).isoformat(), "label")
    if moment.partition_key is not None:
        yield Argument(policy.PARTITION, moment.partition_key, "label")


def _is_password(schema: Mapping[str, Any]) -> bool:
    return any(name.endswith(".format") and value == "password" for name, value in flatten("", schema))


def _is_local_path(value: object) -> bool:
    return isinstance(value, os.PathLike) and type(value).__module__.startswith("pathlib")


def _with_text_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_text_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_text_paths(item) for item in value]
    return os.fspath(value) if _is_local_path(value) else value
