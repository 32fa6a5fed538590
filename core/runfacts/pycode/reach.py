"""The code that a step reaches: digests of it by part, and what it takes from outside.

Nothing is imported, and no value enters a digest unless the source spells it out. Whatever can change a
step's result counts: where reach cannot be told, more counts, or a name is unseen.
"""

import ast
import gc
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from types import FrameType, FunctionType
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from runfacts.errors import is_interrupt
from runfacts.model.plain import looks_random
from runfacts.model.text import holds_credential
from runfacts.pycode.functions import closure_of, functions_behind
from runfacts.pycode.names import Names
from runfacts.pycode.project import code_root_of, file_of
from runfacts.pycode.scopes import Module, Namespace, Unit, taken_from_outside
from runfacts.pycode.syntax import digest_of, path_of
from runfacts.pycode.values import is_code
from runfacts.pycode.walk import Part, Route, Walk
from runfacts.secret_names import sounds_secret

ARGUMENT = "argument "  # how the name of an operator's argument starts. Such a part has no file
P = ParamSpec("P")
T = TypeVar("T")
_log = logging.getLogger("runfacts")
WITH = ast.With | ast.AsyncWith


class Reach(NamedTuple):
    """What one step reaches."""

    parts: Mapping[Part, str] = {}  # a digest for each file and name in it
    sources: Mapping[str, bytes] = {}  # the files, as they were read
    libraries: frozenset[str] = frozenset()  # the dotted names that it takes from them
    unseen: frozenset[str] = frozenset()  # with the next two
    environment: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()  # Airflow's
    words: frozenset[str] = frozenset()  # its attributes and strings
    loses_context: bool = False  # the run's context is handed to code that is not the project's
    outline: str | None = None  # only where the parts cannot be told again from the files alone


def _guarded(method: Callable[Concatenate["Tracer", P], T]) -> Callable[Concatenate["Tracer", P], T | None]:
    """Code that cannot be traced must not cost its step the manifest. It is unseen instead."""

    @wraps(method)
    def guarded(tracer: "Tracer", /, *given: P.args, **named: P.kwargs) -> T | None:
        collects = gc.isenabled()
        gc.disable()  # a tree is many objects and no garbage, and an orchestrator's heap is slow to search
        try:
            return None if tracer.has_failed else method(tracer, *given, **named)
        except Exception as error:
            if is_interrupt(error):
                raise
            _log.debug("runfacts cannot trace a step's code", exc_info=True)
            tracer.has_failed = True
            return None
        finally:
            if collects:
                gc.enable()

    return guarded


class Tracer:
    """Collects the places where one step's code starts, and then tells what they reach.

    `home` is the file that defines the pipeline, and `sources` are files as they were loaded, by real path.
    `is_known` says of a value that the manifest accounts for it in some other way.
    """

    def __init__(
        self,
        home: str,
        sources: Mapping[str, bytes],
        is_known: Callable[[object], bool] = lambda value: False,
    ) -> None:
        self._home, self.has_failed = home, False
        self._names = Names(home, sources)
        self._walk = Walk(self._names, is_known)
        self._arguments: dict[str, bool] = {}  # whether each may hold a secret

    @_guarded
    def add_code(self, code: object, name: str = "callable") -> bool:
        """Start from a function or any other callable, and tell whether any of the project's code is reached.

        `name` is for the values that it brings along.
        """
        walk = self._walk
        walk.callers = [self._names.module(self._home)]
        walk.follow(code)
        walk.finish()
        for function in functions_behind(None if is_code(code) else code, closures=False):
            if self._names.is_own(file := file_of(function.__code__)):
                start = function.__code__.co_firstlineno, function.__code__.co_name
                for unit in self._names.module(file).functions_at(*start):
                    maker = unit.with_class
                    walk.given(name, code, Route((maker.scope.module.file, maker.qualname)), maker)
        return bool(walk.units)

    @_guarded
    def add_class_or_function(self, code: Any) -> None:
        """Start from something that serves a step, such as a resource. Of an object only the class counts."""
        held = closure_of(code) if isinstance(code, FunctionType) else ()
        for found in (code, *(type(value) for _, value in held if not is_code(value))):
            self._walk.follow(found)

    def add_text(self, file: str, name: str, text: str) -> None:
        """Count a part of a file that is not Python."""
        self._walk.parts[file, name].add(text)

    @_guarded
    def add_block(self, frame: FrameType | None) -> None:
        """Start from the `with` statement that a frame is entering, and from the one that it yields to."""
        walk, wanted, project = self._walk, True, os.path.join(code_root_of(self._home), "")
        while frame is not None:
            if self._names.is_own(file := file_of(frame.f_code)) and (wanted or file.startswith(project)):
                module = self._names.module(file)
                self._names.globals[module.file] = frame.f_globals
                scope = (
                    module.scope if frame.f_code.co_name == "<module>" else module.scope.at(frame.f_lineno)
                )
                if wanted:
                    walk.running.add(module)
                    wanted = visit_block(walk, scope, frame.f_lineno, dict(frame.f_locals))
                else:
                    self._add_caller(scope, frame)
            frame = frame.f_back

    def _add_caller(self, scope: Namespace, frame: FrameType) -> None:
        """Of a function that led to the block, only what changed the process counts, such as a seed."""
        for unit in self._names.loose(scope):
            if unit.first_line <= frame.f_lineno and "changes the process" in self._names.effects(unit):
                self._walk.running.add(scope.module)
                self._walk.enter(scope, dict(frame.f_locals))

    @_guarded
    def add_operator(self, kind: str, step_id: str, arguments: Mapping[str, str | None]) -> None:
        """Start from the call that makes an operator. With each argument goes its text, if that is written.

        The text stands for an argument that is a constant, comes from a factory, or is not in the call.
        """
        walk, module = self._walk, self._names.module(self._home)
        walk.enter(module.scope)
        walk.parts[module.file, "(operator)"].add(kind)
        calls = self._calls_that_make(module, kind, step_id) if arguments else []
        for name, text in arguments.items():
            part = ("", ARGUMENT + name)
            units = [
                Unit(unit.scope, "effect", keyword.value, [keyword.value])
                for unit, call in calls
                for keyword in call.keywords
                if keyword.arg == name and not isinstance(keyword.value, ast.Constant)
            ]
            in_factory = any(
                unit.kind == "parameter" for found in units for unit in _named_by(self._names, found)
            )
            if text is not None and (len(units) != 1 or in_factory):
                units = [Unit(module.scope, "effect", None, [ast.Constant(text)])]
            if not units or any({"reads", "may read"} & self._names.effects(unit) for unit in units):
                walk.unseen.add(name)
            for unit in units:
                walk.visit(unit, Route(part))
            walk.finish()
            folded = (unit.scan for unit in walk.units if unit.digest in walk.parts.get(part, ()))
            texts = (str(text) for scan in folded for text in (*scan.constants, *scan.binds, *scan.keywords))
            self._arguments[name] = any(map(_is_sensitive, (name, text or "", *texts)))

    def _calls_that_make(self, home: Module, kind: str, step_id: str) -> list[tuple[Unit, ast.Call]]:
        """Find calls by their `task_id`: in the pipeline's file, or else in those that it imports from."""
        found = [pair for pair in home.calls_naming("task_id") if names_step(pair[1], step_id, None)]
        if found:
            return found
        meanings = (self._names.meaning(home.scope, (name,)) for name in home.scope.bindings)
        imported = {
            module
            for meaning in meanings
            for module in (*meaning.modules, *(unit.scope.module for unit in meaning.definitions()))
        }
        calls = (pair for module in {home, *imported} for pair in module.calls_naming("task_id"))
        return [pair for pair in calls if names_step(pair[1], step_id, kind)]

    def reach(self) -> Reach:
        return self._summary() or Reach(unseen=frozenset(["code that could not be traced"]))

    @_guarded
    def _summary(self) -> Reach:
        walk = self._walk
        walk.finish()
        self._hide_secrets()
        scans = [unit.scan for unit in walk.units]
        constants = (constant for scan in scans for constant in scan.constants if type(constant) is str)
        handed = ((unit.scope, path) for unit in walk.units for path in unit.scan.given_context)
        return Reach(
            parts={part: digest_of(sorted(tokens)) for part, tokens in walk.parts.items()},
            sources={
                file: module.source for file, module in walk.modules.items() if module.source is not None
            },
            outline=outline_of(walk.modules.values(), (name for _, name in walk.parts))
            if walk.took_values
            else None,
            libraries=frozenset(walk.libraries),
            unseen=frozenset({*walk.unseen, *walk.environment, *walk.variables}),
            environment=frozenset(walk.environment),
            variables=frozenset(walk.variables),
            words=frozenset(constants).union(*(scan.attributes for scan in scans)),
            loses_context=any(
                not path or not any(self._names.meaning(scope, path).definitions()) for scope, path in handed
            ),
        )

    def _hide_secrets(self) -> None:
        """An argument that may be a secret shares a digest with the others, or alone is unseen."""
        parts, hidden = self._walk.parts, [name for name, is_secret in self._arguments.items() if is_secret]
        tokens = {
            f"{name} {token}" for name in self._arguments for token in parts.get(("", ARGUMENT + name), ())
        }
        if hidden and len(self._arguments) > 1:
            parts[self._names.module(self._home).file, "(operator)"] |= tokens
        else:
            self._walk.unseen.update(hidden)
        for name in hidden:
            parts.pop(("", ARGUMENT + name), None)


def outline_of(modules: Iterable[Module], parts: Iterable[str]) -> str:
    """Digest some files, without the definitions that neither hold these parts nor can help to make them."""
    names = {part.partition(".")[0] for part in parts}

    def counts(unit: Unit) -> bool:
        if unit.kind != "definition" or unit.qualname in names or "(all)" in names:
            return True
        used = {word for path, _, _, _ in unit.scan.uses for word in path}
        return "task_id" in unit.scan.keywords or not names.isdisjoint(used)

    files = ([unit.digest for unit in module.scope.units if counts(unit)] for module in modules)
    return digest_of(sorted(map(digest_of, files)))


def visit_block(walk: Walk, scope: Namespace, line: int, values: Mapping[str, object]) -> bool:
    """Visit the block that is entered on a line. Tell whether it yields to another."""
    headers = [unit for unit in scope.units if isinstance(unit.node, WITH) and unit.node.lineno <= line]
    if not headers or line > headers[-1].node.items[-1].context_expr.end_lineno:
        if scope.owner is None:  # it is entered by hand, so its end is not known
            walk.whole(scope.module)
        else:
            walk.visit(scope.owner, Route(("", ""), values))
        return False
    header = headers[-1]
    items = header.node.items
    calls = [Unit(scope, "effect", item, [item.context_expr]) for item in items]
    place = next((place for place, call in enumerate(calls) if "records" in walk.names.effects(call)), 0)
    # The items before it have run unobserved, like any earlier statement.
    later = ast.With(items[place + 1 :], header.node.body, lineno=line, end_lineno=line)
    body: list[ast.stmt] = [later] if later.items else later.body
    walk.recorded = {path[0] for path, _, _, _ in calls[place].scan.uses}
    inner, taken = Namespace(scope.module, body, scope), taken_from_outside(body, set())
    inner.bindings = {
        name: [unit for unit in units if unit.kind == "import"]
        for name, units in inner.bindings.items()
        if name not in taken
    }
    inner.bindings |= {name: [] for name in path_of(items[place].optional_vars)[:1]}
    block = Unit(inner, "effect", header.node, [ast.Module(body, [])])
    walk.visit(block, Route((scope.module.file, f"{scope.prefix}(block)"), values))
    return scope.owner is not None and any(isinstance(node, ast.Yield) for node in ast.walk(header.node))


def _named_by(names: Names, unit: Unit) -> Iterable[Unit]:
    meanings = (names.meaning(unit.scope, path) for path, _, _, _ in unit.scan.uses)
    return (maker for meaning in meanings for binding in meaning.bindings for maker in binding.units)


def names_step(call: ast.Call, step_id: str, kind: str | None) -> bool:
    """Tell whether a call spells out a step's id, or is of this `kind` and may compute it."""
    given = next((keyword.value for keyword in call.keywords if keyword.arg == "task_id"), None)
    if isinstance(given, ast.Constant):
        return f".{step_id}".endswith(f".{given.value!s}")
    if given is None or kind not in path_of(call.func):
        return False
    pieces = given.values if isinstance(given, ast.JoinedStr) else [given]
    pattern = "".join(
        re.escape(str(piece.value)) if isinstance(piece, ast.Constant) else ".*" for piece in pieces
    )
    return re.search(rf"(?:^|\.){pattern}$", step_id) is not None


def _is_sensitive(written: str) -> bool:
    text = re.sub(r"(?:--[\w-]+[ =])?\{[{%].*?[%}]\}", "", written)  # a template holds no value
    return (" " not in text and sounds_secret(text[:200])) or holds_credential(text) or looks_random(text)
