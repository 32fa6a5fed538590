"""A Python file as scopes and their statements: which of them bind a name, and which stand loose."""

import ast
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal

from runfacts.pycode import words
from runfacts.pycode.files import parsed
from runfacts.pycode.syntax import Function, Scan, digest_of, is_idle, parameters_of, path_of

NO_VALUE = object()
_THROUGH = (ast.Subscript, ast.Call)
# A "change" alters something that its scope made. An "effect" alters anything else, or may.
Kind = Literal["definition", "import", "parameter", "assignment", "header", "loop", "change", "effect"]


class Unit:
    """A simple statement, a definition, or the header of one branch of a compound statement."""

    def __init__(
        self,
        scope: "Namespace",
        kind: Kind,
        node: Any,
        nodes: Sequence[object],
        headers: tuple["Unit", ...] = (),
    ) -> None:
        self.scope, self.kind, self.node, self.nodes = scope, kind, node, nodes
        self.headers = headers  # of the statements that it lies in
        # Those that decide whether, and how often, it runs.
        self.guards = [header for header in headers if not isinstance(header.node, ast.With | ast.AsyncWith)]

    @cached_property
    def scan(self) -> Scan:
        return Scan(self.nodes)

    @cached_property
    def digest(self) -> str:
        return digest_of([self.scan.digest, *(guard.scan.digest for guard in self.guards)])

    @cached_property
    def inner(self) -> "Namespace":
        """The scope inside a definition."""
        return Namespace(self.scope.module, self.node.body, self.scope, self)

    @cached_property
    def literal(self) -> object:
        """The value of `NAME = literal`, or NO_VALUE."""
        targets = getattr(self.node, "targets", None) or [getattr(self.node, "target", None)]
        if self.kind != "assignment" or type(self.node) is ast.AugAssign or type(targets[0]) is not ast.Name:
            return NO_VALUE
        try:
            return ast.literal_eval(self.node.value)
        except (ValueError, TypeError):
            return NO_VALUE

    @property
    def first_line(self) -> int:
        return int(min(node.lineno for node in (self.node, *getattr(self.node, "decorator_list", ()))))

    @property
    def with_class(self) -> "Unit":
        """The class of a method, which can use any other. Any other definition stands for itself."""
        return self.scope.owner.with_class if self.scope.owner and self.scope.is_class else self

    @property
    def qualname(self) -> str:
        return self.scope.prefix + getattr(self.node, "name", "<lambda>")


class Namespace:
    """The statements of a module, a function or a class."""

    def __init__(
        self,
        module: "Module",
        body: list[ast.stmt],
        parent: "Namespace | None" = None,
        owner: Unit | None = None,
    ) -> None:
        self.module, self.parent, self.owner = module, parent, owner
        self.prefix: str = f"{owner.qualname}." if owner else parent.prefix if parent else ""
        self.is_class = owner is not None and isinstance(owner.node, ast.ClassDef)
        self.units: list[Unit] = []
        self.bindings: dict[str, list[Unit]] = {}
        self.loose: list[Unit] | None = None  # kept here by `Names`, since many steps share a scope
        self._shared: set[str] = set()
        if owner and isinstance(owner.node, Function):
            self._bind(Unit(self, "parameter", owner.node, ()), parameters_of(owner.node.args))
        self._flatten(body, ())

    def at(self, line: int) -> "Namespace":
        """Return the innermost scope whose body holds a line."""
        for unit in self.units:
            if unit.kind == "definition" and unit.node.lineno < line <= unit.node.end_lineno:
                return unit.inner.at(line) if line >= unit.inner.first_line else self
        return self

    @property
    def first_line(self) -> int:
        return self.units[0].first_line if self.units else 0

    @cached_property
    def changed_elsewhere(self) -> set[str]:
        """The names here that a function, or a statement that does not bind them, assigns or alters."""
        return {
            path[0]
            for unit in self.units
            if unit.kind in ("definition", "effect")
            for path, how, _, _ in unit.scan.uses
            if how == "write" or (how == "call" and path[-1] in words.CHANGING_AN_OBJECT)
        }

    def owners(self) -> list[Unit]:
        """Return the definitions that this scope lies in."""
        return [*filter(None, [self.owner]), *(self.parent.owners() if self.parent else ())]

    def all_units(self) -> Iterator[Unit]:
        """Yield the units here and in every scope inside."""
        for unit in self.units:
            yield unit
            yield from unit.inner.all_units() if unit.kind == "definition" else ()

    def _flatten(self, body: list[ast.stmt], headers: tuple[Unit, ...]) -> None:
        for node in body:
            if isinstance(node, ast.Global | ast.Nonlocal):
                self._shared.update(node.names)
            elif branches := branches_of(node):
                for nodes, inside in branches:
                    kind: Kind = "loop" if isinstance(node, ast.For | ast.AsyncFor) else "header"
                    self.units.append(header := Unit(self, kind, node, nodes, headers))
                    self._bind(header, header.scan.binds)
                    self._flatten(inside, (*headers, header))
            elif not is_idle(node):
                self._add(Unit(self, "assignment", node, [node], headers))

    def _add(self, unit: Unit) -> None:
        node = unit.node
        self.units.append(unit)
        if isinstance(node, Function | ast.ClassDef):
            unit.kind = "definition"
            paths = (path_of(decorator, _THROUGH) for decorator in node.decorator_list)
            self._bind(unit, [node.name, *(path[0] for path in paths if path[1:] == ("register",))])
            return
        self._bind(unit, unit.scan.binds)
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        stored = [target for target in targets if isinstance(target, ast.Attribute | ast.Subscript)]
        if isinstance(node, ast.Import | ast.ImportFrom):
            unit.kind = "import"
        elif isinstance(node, ast.Expr) or stored:
            changed = path_of(stored[0] if stored else node.value, _THROUGH)[:1]
            makers = self.bindings.get(changed[0], ()) if changed else ()
            unit.kind = "change" if makers and all(map(_makes_an_object, makers)) else "effect"
            self._bind(unit, changed if unit.kind == "change" else ())

    def _bind(self, unit: Unit, names: Any) -> None:
        for name in names:
            if name not in self._shared:
                self.bindings.setdefault(name, []).append(unit)


class Module:
    """One state of a Python file."""

    def __init__(self, file: str, source: bytes | None) -> None:
        tree = None if source is None else parsed(source)
        self.file, self.source, self.is_readable = file, source, tree is not None
        self.scope = Namespace(self, tree.body if tree else [])
        self._calls: dict[str, list[tuple[Unit, ast.Call]]] = {}

    def functions_at(self, line: int, name: str) -> list[Unit]:
        """Return the definition that starts on a line. Lambdas that share one cannot be told apart."""
        scope = self.scope.at(line)
        if name != "<lambda>":
            return [unit for unit in scope.units if unit.kind == "definition" and unit.first_line == line]
        return [
            Unit(scope, "definition", node, [node], unit.headers)
            for unit in scope.units
            if unit.first_line <= line <= unit.node.end_lineno
            for top in unit.nodes
            for node in (ast.walk(top) if isinstance(top, ast.AST) else ())
            if isinstance(node, ast.Lambda) and node.lineno == line
        ]

    def calls_naming(self, word: str) -> list[tuple[Unit, ast.Call]]:
        """Return the calls that have a word as their callee, as an argument or as a keyword."""
        if word not in self._calls:
            units = self.scope.all_units() if word.encode() in (self.source or b"") else ()
            self._calls[word] = [
                (unit, node)
                for unit in units
                for top in (unit.node.decorator_list if unit.kind == "definition" else unit.nodes)
                for node in (ast.walk(top) if isinstance(top, ast.AST) else ())
                if isinstance(node, ast.Call) and word in _words_of(node)
            ]
        return self._calls[word]


module_of = lru_cache(maxsize=128)(Module)


def branches_of(node: Any) -> list[tuple[list[object], list[ast.stmt]]]:
    """Split a compound statement into headers and bodies. A `match` stays whole."""
    if isinstance(node, ast.If | ast.While | ast.For | ast.AsyncFor):
        header = [node.test] if hasattr(node, "test") else [node.iter, node.target]
        return [([type(node).__name__, *header], node.body), (["else", *header], node.orelse)]
    if isinstance(node, ast.With | ast.AsyncWith):
        return [(["with", *node.items], node.body)]
    if hasattr(node, "handlers"):
        caught = [([ast.ExceptHandler(case.type, case.name, [])], case.body) for case in node.handlers]
        return [(["try"], [*node.body, *node.orelse, *node.finalbody]), *caught]  # type: ignore[list-item]
    return []


def taken_from_outside(body: list[ast.stmt], assigned: set[str]) -> set[str]:
    """Return the names that some statements may read before they assign them. `assigned` is added to."""
    taken = set()
    for node in body:
        ends = []
        for header, inside in branches_of(node) or [([node], [])]:
            ends.append(set(assigned))
            for scan in (Scan([part]) for part in header):  # an item of `with` may use an earlier one
                taken |= {path[0] for path, _, _, _ in scan.uses} - ends[-1]
                ends[-1] |= scan.binds
            taken |= taken_from_outside(inside, ends[-1])
        assigned |= set.intersection(*ends)
    return taken


def _words_of(call: ast.Call) -> list[str | None]:
    paths = (path_of(node) for node in (call.func, *call.args))
    return [*(path[-1] for path in paths if path), *(keyword.arg for keyword in call.keywords)]


def _makes_an_object(unit: Unit) -> bool:
    """Tell whether a name is given an object of its own, which no other name is known to share."""
    value = getattr(unit.node, "value", None)
    is_new = not isinstance(value, ast.Name | ast.Attribute | ast.Subscript)
    return unit.kind == "change" or (unit.kind == "assignment" and is_new)
