"""Following names from a step's own code to all that it reaches.

A function or class is a part of its own. A constant is folded into each part that names it, since a digest
of so little text could be guessed. What is reached and cannot be told from the source is unseen.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from runfacts.pycode import words
from runfacts.pycode.functions import closure_of, defaults_of, functions_behind
from runfacts.pycode.modules import OUR_PACKAGES, globals_of
from runfacts.pycode.names import Binding, Names
from runfacts.pycode.project import file_of
from runfacts.pycode.scopes import NO_VALUE, Module, Namespace, Unit
from runfacts.pycode.syntax import Use
from runfacts.pycode.values import ATOMS, fact_of, is_code, is_inert, is_location, is_record, leaves_of

ANY_ENVIRONMENT = "environment variables"
ANY_VARIABLE = "Variables"
NO_FILE = "code that is in no file"
IMPORTED_BY_NAME = "code that is imported by name"
C_CALL = "a call through ctypes or cffi"

Part = tuple[str, str]  # a file, and a name in it
_NOTHING: Mapping[str, object] = {}


class Route(NamedTuple):
    """How a statement is reached."""

    part: Part
    values: Mapping[str, object] = _NOTHING  # of the variables of the functions around it
    quiet: bool = False  # its text counts, but what it takes from outside does not bear on the step
    makes_path: bool = False  # it is quiet only because it makes a path, which may still show the home folder

    @property
    def minds_home(self) -> bool:
        return self.makes_path or not self.quiet


class Walk:
    """What one step reaches. `is_known` says of a value that the manifest accounts for it."""

    def __init__(self, names: Names, is_known: Callable[[object], bool] = lambda value: False) -> None:
        self.names, self._is_known = names, is_known
        self.parts: defaultdict[Part, set[str]] = defaultdict(set)
        self.modules: dict[str, Module] = {}
        self.libraries: set[str] = set()
        self.unseen: set[str] = set()
        self.environment: set[str] = set()
        self.variables: set[str] = set()
        self.units: set[Unit] = set()  # those that are not reached quietly
        self.callers: list[Module] = []  # where a factory may be called, beside its own file
        self.running: set[Module] = set()  # those with a block in progress, whose variables may vary
        self.recorded: Collection[str] = ()  # the names that the block's call of `record` was given
        self.follows_definitions = True
        self.took_values = False  # some part holds what only the running step can tell
        self.only: Part | None = None  # the one part that is wanted
        self._pending: list[tuple[Unit, Route]] = []
        self._met: dict[tuple[object, ...], object] = {}

    def visit(self, unit: Unit, visit: Route) -> None:
        if unit.kind == "definition":
            values = visit.values if unit.scope.parent else _NOTHING
            visit = visit._replace(part=(unit.scope.module.file, unit.qualname), values=values)
        if self.only in (None, visit.part) and self._is_new(unit, visit):
            self._pending.append((unit, visit))

    def finish(self) -> None:
        while self._pending:
            unit, visit = self._pending.pop()
            self.parts[visit.part].add(unit.digest)
            self.enter(unit.scope, visit.values)
            self.units.update(() if visit.quiet else [unit])
            for guard in unit.guards:
                self.visit(guard, visit)
            for use in unit.scan.uses:
                self._use(unit, use, visit._replace(quiet=True) if use[2] == "wiring" else visit)
            if unit.kind == "definition" and not visit.quiet and self.names.reads_when_defined(unit):
                self.unseen.add(unit.qualname)
            if visit.minds_home and "expanduser" in unit.scan.attributes:  # a method, as of a Path
                self.environment.add("HOME")

    def enter(self, scope: Namespace, values: Mapping[str, object] = _NOTHING) -> None:
        """Count the loose statements of a scope, and of those around it."""
        if (scope,) in self._met or not self.follows_definitions:
            return
        self._met[scope,], module = scope, scope.module
        if scope.parent is None:
            self.modules[module.file] = module
            self.parts[module.file, "(module)"].add("")
            self.unseen.update(() if module.is_readable else [NO_FILE])
            for other in self.names.run_by(module):
                self.enter(other.scope)
        else:
            self.enter(scope.parent, values)
        is_main = self.names.globals.get(module.file, _NOTHING).get("__name__") == "__main__"
        places: defaultdict[str, int] = defaultdict(int)
        for unit in self.names.loose(scope) if scope.owner or not scope.parent else ():
            for_main = any("__main__" in guard.scan.constants for guard in unit.guards)
            name = f"{scope.prefix}(body)" if scope.parent else "(main)" if for_main else "(module)"
            if is_main or not for_main:
                places[name] += 1
                self.parts[module.file, name].add(f"{places[name]} {unit.digest}")
                quiet = "changes the process" not in self.names.effects(unit)
                self.visit(unit, Route((module.file, name), values, quiet))

    def whole(self, module: Module, quiet: bool = False) -> None:
        """Count all of a module, because it cannot be told which of its names are used."""
        visit = Route((module.file, "(all)"), quiet=quiet)
        if self._is_new(module, visit):
            self.enter(module.scope)
            for name in module.scope.bindings:
                self._use(Unit(module.scope, "effect", None, ()), ((name,), "read", "now", None), visit)
            for unit in module.scope.units:
                self.visit(unit, visit._replace(quiet=True))

    def follow(self, code: Any, quiet: bool = False) -> None:
        """Reach a loaded function, class or module."""
        if issubclass(type(code), type):
            for kind in code.__mro__[:-1]:
                self._follow_class(kind, quiet)
        elif issubclass(type(code), ModuleType):
            if module := self._module_of(globals_of(code)):
                self.whole(module, quiet)
        else:  # the innermost first: its decorators' wrappers are then reached already
            for function in list(functions_behind(code, closures=True))[::-1]:
                self._follow_function(function, quiet)
                self.finish()

    def given(self, name: str, value: object, visit: Route, maker: Unit | None = None) -> None:
        """Account for a value that comes from a caller. `maker` is the function that was called with it."""
        data = [leaf for leaf in self._follow_code_in(name, value, visit) if not self._is_accounted(leaf)]
        if data and maker and not self.running and self._are_written(data, maker):
            self.took_values = True
            self.parts[visit.part].add(f"{name}={value!a}" if type(value) in ATOMS else f"{name}={data!a}")
        elif data and not visit.quiet:
            self.unseen.add(name)

    def _is_new(self, subject: object, visit: Route) -> bool:
        key = (subject, visit.part, id(visit.values), visit.quiet, visit.makes_path)
        return key not in self._met and self._met.setdefault(key, visit) is visit

    def _module_of(self, names: Mapping[str, Any], file: object = None) -> Module | None:
        file = file or names.get("__file__")
        if str(names.get("__name__")).partition(".")[0] in OUR_PACKAGES:
            return None
        if not isinstance(file, str) or not self.names.is_own(file):
            self.libraries.add(str(names.get("__name__")))
            return None
        module = self.names.module(file)
        self.names.globals[module.file] = names
        return module

    def _follow_class(self, kind: type, quiet: bool) -> None:
        methods = (value for value in vars(kind).values() if type(value) is FunctionType)
        own = (
            method.__globals__ for method in methods if method.__globals__.get("__name__") == kind.__module__
        )
        if module := self._module_of(next(own, globals_of(sys.modules.get(kind.__module__)))):
            name = kind.__qualname__.replace("<locals>.", "")
            units = module.scope.all_units() if "." in name else module.scope.units
            found = [unit for unit in units if unit.kind == "definition" and unit.qualname == name]
            for unit in found:
                self.visit(unit, Route(("", ""), quiet=quiet))
            if not found:
                self.whole(module, quiet)

    def _follow_function(self, function: FunctionType, quiet: bool) -> None:
        code = function.__code__
        module = self._module_of(function.__globals__, file_of(code))
        if module is None or not self._is_new(function, Route(("", ""), quiet=quiet)):
            return
        units = module.functions_at(code.co_firstlineno, code.co_name)
        closure = dict(closure_of(function))
        for unit in (found.with_class for found in units):
            if not self.units.isdisjoint(unit.scope.owners()):
                continue
            visit = Route((module.file, unit.qualname), dict(defaults_of(function)) | closure, quiet)
            self.visit(unit, visit)
            for name in closure if isinstance(unit.node, ast.Lambda) else ():
                if not self.names.meaning(unit.scope, (name,)).bindings:  # of a lambda or a comprehension
                    self.given(name, closure[name], visit)
        if not units:
            self.whole(module, quiet)

    def _follow_code_in(self, name: str, value: object, visit: Route) -> list[object]:
        """Reach the functions and classes that a value holds, and return its other leaves."""
        data = []
        for place, leaf in enumerate(() if self._is_known(value) else leaves_of(value, self._is_open)):
            if is_code(leaf):
                label = getattr(leaf, "__qualname__", None) or getattr(leaf, "__name__", "")
                self.took_values = True
                self.parts[visit.part].add(f"{name} {place} {label}")
                self.follow(leaf, visit.quiet)
            else:
                data.append(leaf)
        return data

    def _is_open(self, kind: type) -> bool:
        file = globals_of(sys.modules.get(kind.__module__)).get("__file__")
        return is_record(kind) or (isinstance(file, str) and self.names.is_own(file))

    def _is_accounted(self, leaf: object) -> bool:
        return is_inert(leaf) or self._is_known(leaf)

    def _are_written(self, data: list[object], maker: Unit) -> bool:
        """Tell whether these leaves are constants in a function's calls, which take nothing from outside."""
        calls, part = Walk(self.names), ("", "")
        calls.follows_definitions = False
        for module in {maker.scope.module, *self.callers}:
            for unit, call in module.calls_naming(getattr(maker.node, "name", "<lambda>")):
                arguments = Unit(unit.scope, "effect", call, [*call.args, *call.keywords], unit.headers)
                calls.unseen.update({"reads", "may read"} & self.names.effects(arguments))
                calls.visit(arguments, Route(part))
        calls.finish()
        units = (*calls.units, Unit(maker.scope, "effect", None, [getattr(maker.node, "args", None)]))
        written = {constant for unit in units for constant in (*unit.scan.constants, *unit.scan.keywords)}
        leaves = (abs(leaf) if type(leaf) in (int, float) else leaf for leaf in data)  # type: ignore[arg-type]
        is_closed = not (calls.unseen or calls.environment or calls.variables)
        return is_closed and all(type(leaf) in ATOMS and leaf in written for leaf in leaves)

    def _use(self, unit: Unit, use: Use, visit: Route) -> None:
        path, how, _, key = use
        meaning = self.names.meaning(unit.scope, path)
        for binding in meaning.bindings:
            self._binding(unit, binding, key if how == "read" else None, visit)
        for module in meaning.modules:
            self.whole(module, visit.quiet)
        for name in meaning.outside:
            if name.startswith("builtins.") and name not in words.REACHING_FURTHER:
                continue
            self.libraries.update([name] * (name.partition(".")[0] not in OUR_PACKAGES))
            if visit.minds_home and how != "write" and words.ASKING_FOR_HOME.search(f"{name} {key}"):
                self.environment.add("HOME")
            if name in words.ANY_NAME and not visit.quiet:
                self.whole(unit.scope.module)
            elif how != "write" and not visit.quiet:
                self._outside(unit, name, key, visit)
        if meaning.missing and not visit.quiet and path[0][0] == ":":
            self.unseen.update(f"module {name}" for name in meaning.missing)

    def _outside(self, unit: Unit, name: str, key: str | None, visit: Route) -> None:
        parts = name.split(".")
        if parts[-2:] == ["environ", "update"]:
            return
        if not words.ONE_VARIABLE.isdisjoint(parts):
            self.environment.add(key or ANY_ENVIRONMENT)
        elif not words.ANY_VARIABLE.isdisjoint(parts):
            self.environment.add(ANY_ENVIRONMENT)
        elif parts[0] == "airflow" and "Variable" in parts and parts[-1] not in ("set", "delete"):
            self.variables.add(key or ANY_VARIABLE)
        elif surroundings := words.SURROUNDINGS.get(".".join(parts[:2])):
            if unit.kind != "assignment" or self.names.effects(unit).isdisjoint(("reads", "may read")):
                self.unseen.add(surroundings)  # else the variable that holds it is unseen
        elif name.startswith(words.CALLING_C):
            self.unseen.add(C_CALL)
        elif name in words.IMPORTERS and key and key[0] != ".":
            self._use(unit, ((f":{key}",), "read", "later", None), visit)
        elif name.startswith(words.ANY_MODULE):
            self.unseen.add(IMPORTED_BY_NAME)

    def _binding(self, user: Unit, binding: Binding, key: str | None, visit: Route) -> None:
        name, units, rest = binding
        is_wiring = visit.quiet or not self.follows_definitions or (rest and rest[0] in words.STEP_LABELS)
        if not units or (is_wiring and self.names.is_step(units[0])):
            return
        scope = units[0].scope
        values = visit.values if scope.parent else self.names.globals.get(scope.module.file, _NOTHING)
        if any(unit.kind not in ("definition", "import") for unit in units):
            if not self._is_new((binding.name, scope, rest, key), visit):
                return
            value = values.get(name, NO_VALUE)
            visit = self._variable(binding, value, _member(value, rest, key), visit)
            if name in self.recorded and self._varies(units):
                return
        elif scope.parent and type(values.get(name)) is FunctionType and units[0].kind == "definition":
            self.follow(values[name], visit.quiet)  # with its own closure
            return
        elif units[0].kind == "definition" and name in scope.changed_elsewhere and not visit.quiet:
            self.unseen.add(name)  # as by `Settings.region = ...`
        for place, unit in enumerate(units):
            if unit.kind == "import":
                self.parts[visit.part].add(f"{name}={unit.scan.imports.get(name)}")
                self.enter(scope)
                for guard in unit.guards:
                    self.visit(guard, visit)
            elif unit.kind != "parameter" and (self.follows_definitions or unit.kind != "definition"):
                self.visit(unit, visit)
                if len(units) > 1:  # then their order matters, and where the statement that uses them stands
                    is_before = (
                        user.kind == "assignment"
                        and user.scope is scope
                        and unit.first_line < user.first_line
                    )
                    label = unit.qualname if unit.kind == "definition" else unit.digest
                    self.parts[visit.part].add(f"{name} {place} {is_before} {label}")

    def _varies(self, units: list[Unit]) -> bool:
        is_running = units[0].scope.module in self.running
        return units[0].kind == "parameter" or (is_running and (len(units) > 1 or units[0].kind == "loop"))

    def _variable(self, binding: Binding, value: object, used: object, visit: Route) -> Route:
        """Judge a variable whose value, or the member of it that is used, is known if it is loaded."""
        name, units, _ = binding
        if visit.quiet:
            return visit
        if self.running and used is not NO_VALUE and self._is_fact(used):
            return visit._replace(quiet=True)
        if is_location(used):
            return visit._replace(quiet=True, makes_path=True)
        if self._varies(units):
            if value is not NO_VALUE:
                self.given(name, used, visit, units[0].scope.owner)
            elif units[0].kind == "parameter":
                self.unseen.add(name)
            return visit if units[0].kind == "parameter" and not self.running else visit._replace(quiet=True)
        if not self._is_new((name, units[0], id(value)), Route(("", ""))):
            return visit
        reads = any(not self.names.effects(unit).isdisjoint(("reads", "may read")) for unit in units)
        if reads or self._was_changed(name, units, value):
            self.unseen.add(name)
            for leaf in filter(is_code, leaves_of(value)):  # such as the functions in a registry
                self.follow(leaf)
        return visit

    def _is_fact(self, value: object) -> bool:
        leaves = list(leaves_of(value))
        return any(map(self._is_known, leaves)) and all(map(self._is_accounted, leaves))

    def _was_changed(self, name: str, units: list[Unit], value: object) -> bool:
        """Tell whether something other than the statements that bind a variable may have set it."""
        if issubclass(type(value), Iterator):  # each use of it changes it
            return True
        if len(units) == 1 and units[0].literal is not NO_VALUE and value is not NO_VALUE:
            return list(map(fact_of, leaves_of(units[0].literal))) != list(map(fact_of, leaves_of(value)))
        return name in units[0].scope.changed_elsewhere


def _member(value: Any, attributes: tuple[str, ...], key: str | None) -> object:
    """Take attributes and a key of a value, as far as that runs no code."""
    for attribute in attributes:
        if is_code(value) or attribute not in globals_of(value):
            return value
        value = globals_of(value)[attribute]
    return value.get(key, value) if type(value) is dict and key is not None else value
