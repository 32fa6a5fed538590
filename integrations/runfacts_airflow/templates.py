"""Reading unrendered templates for the names that they refer to and the files that they come from."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import jinja2
from jinja2 import meta, nodes
from jinja2.filters import FILTERS
from jinja2.tests import TESTS

from runfacts_airflow.internals import Dag

DYNAMIC = "(dynamic)"  # stands for a name that is computed when the task runs

_MOST_FILES_SEARCHED = 5_000
# The names of a run's context that give its dates or its partition, in Airflow 2 and 3.
_DATES = frozenset(
    "ds ds_nodash ts ts_nodash ts_nodash_with_tz logical_date execution_date data_interval_start "  # noqa: SIM905
    "data_interval_end partition_key".split()
)
_AROUND_A_DATE = re.compile("^(?:prev|next|yesterday|tomorrow)_|_success$")
# What these give follows from the code and the recorded parameters.
_RECORDED = _DATES | {"params", "macros", "dag", "task", "inlets", "outlets", "conn", "var"}
_AIRFLOW_FILTERS = frozenset(("ds", "ds_nodash", "ts", "ts_nodash", "ts_nodash_with_tz"))
_AIRFLOW_MACROS = frozenset(
    "datetime timedelta dateutil time uuid random json yaml "  # noqa: SIM905
    "ds_add ds_format ds_format_locale datetime_diff_for_humans".split()
)


def is_date(name: str) -> bool:
    """Tell whether a name of the context gives a date of this run, or one that follows from it."""
    return _AROUND_A_DATE.sub("", name) in _DATES


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


class References:
    """What a task's templates and their includes refer to."""

    def __init__(self, dag: Dag) -> None:
        self._dag = dag
        self._environment: jinja2.Environment | None = None
        self._followed: set[str] = set()
        self.connections: set[str] = set()
        self.variables: set[str] = set()
        self.others: set[str] = set()  # parts of the context that no parameter records
        self.files: set[str] = set()
        self.missing: set[str] = set()  # fields with an include that cannot be followed
        self.uses_dates = False
        self.pulling: set[str] = set()  # fields that pull an XCom

    @property
    def environment(self) -> jinja2.Environment:
        if self._environment is None:
            self._environment = self._dag.get_template_env()
        return self._environment

    def is_template(self, text: str) -> bool:
        if not self._dag.jinja_environment_kwargs:
            return is_template(text)
        own = self.environment
        marks = (own.variable_start_string, own.block_start_string, own.line_statement_prefix)
        return any(mark and mark in text for mark in marks)

    def read(self, field: str, text: str) -> None:
        if not self.is_template(text):
            return
        try:
            tree = self.environment.parse(text)
            self.others |= _defuse(tree)
            names = meta.find_undeclared_variables(tree)
        except jinja2.TemplateSyntaxError:
            self.missing.add(field)
            return
        # A macro of the DAG's own may be a constant that was baked in at load.
        macros = {node.name for node in tree.find_all(nodes.Name)} & set(self._dag.user_defined_macros or ())
        self.others |= (names - _RECORDED) | macros
        self._visit(field, tree)
        members = {node.attr for node in tree.find_all(nodes.Getattr)}
        self.uses_dates |= any(map(is_date, names | members))
        for name in meta.find_referenced_templates(tree):
            self.follow(field, name)

    def follow(self, field: str, name: str | None) -> None:
        """Read a template file by its name on the DAG's search path."""
        if name in self._followed:
            return
        found = None if name is None else self._source(name)
        if name is None or found is None:
            self.missing.add(field)
            return
        self._followed.add(name)
        self.files.add(found[1])
        self.read(field, found[0])

    def file_holding(self, text: str, endings: tuple[str, ...], written: Iterable[str]) -> str | None:
        """Find the file that a field was loaded from. Airflow keeps its text and forgets its name."""
        named = (self._source(name) for name in sorted(written) if name.endswith(endings))
        if file := next((found[1] for found in named if found and found[0] == text), None):
            return file
        size, slack = len(text.encode(errors="replace")), text.count("\n")  # CRLF is read as LF
        for folder in getattr(self.environment.loader, "searchpath", ()):
            for file in islice(_files_below(folder), _MOST_FILES_SEARCHED):
                if (
                    file.endswith(endings)
                    and os.path.isfile(file)
                    and 0 <= os.path.getsize(file) - size <= slack
                ):
                    found = self._source(os.path.relpath(file, folder))
                    if found and found[0] == text:
                        return found[1]
        return None

    def _source(self, name: str) -> tuple[str, str] | None:
        loader = self.environment.loader
        try:
            text, file, _ = loader.get_source(self.environment, name) if loader else ("", None, None)
        except (jinja2.TemplateNotFound, UnicodeError, PermissionError):
            return None
        return None if file is None else (text, file)

    def _visit(self, field: str, node: nodes.Node) -> None:
        path, inner = _access(node)
        if "xcom_pull" in path:
            self.pulling.add(field)
        if path[:1] == ["macros"] and path[1:2] and path[1] not in _AIRFLOW_MACROS:
            self.others.add(f"macros.{path[1]}")  # a plugin's, which may look anything up
        elif path[:1] == ["conn"]:
            self.connections.add(path[1] if len(path) > 1 else DYNAMIC)
        elif path[:1] == ["var"]:
            self.variables.add(path[2] if len(path) > 2 else DYNAMIC)
        for child in inner:
            self._visit(field, child)


def _defuse(tree: nodes.Template) -> set[str]:
    """Replace every filter and test with a harmless one, and return the names of the DAG's own.

    To list a template's variables Jinja compiles it, which calls any filter that is applied to a constant.
    `{{ "db" | from_vault }}` would then have us fetch a secret.
    """
    own = set()
    for node in tree.find_all((nodes.Filter, nodes.Test)):
        built_in = FILTERS if isinstance(node, nodes.Filter) else TESTS
        if node.name not in built_in and node.name not in _AIRFLOW_FILTERS:
            own.add(node.name)
        node.name = "string"  # both a filter and a test; a built-in name may have been given a new meaning
    return own


def _access(node: Any) -> tuple[list[str], list[nodes.Node]]:
    """Read `a.b["c"].get("d")` as the path a, b, c, d. Also return the nodes that are no part of a path."""
    if isinstance(node, nodes.Name):
        return [node.name], []
    if isinstance(node, nodes.Call) and getattr(node.node, "attr", None) == "get" and node.args:
        owner, key, rest = node.node.node, node.args[0], [*node.args, *node.kwargs]  # type: ignore[attr-defined]
    elif isinstance(node, nodes.Getitem):
        owner, key, rest = node.node, node.arg, [node.arg]
    elif isinstance(node, nodes.Getattr):
        owner, key, rest = node.node, nodes.Const(node.attr), []
    else:
        return [], list(node.iter_child_nodes())
    path, inner = _access(owner)
    name = key.value if isinstance(key, nodes.Const) and isinstance(key.value, str) else DYNAMIC
    return [*(path or [DYNAMIC]), name], [*inner, *rest]


def _files_below(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        yield from (os.path.join(parent, name) for name in sorted(names))
