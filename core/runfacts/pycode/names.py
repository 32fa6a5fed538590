"""What a name means, across the project's files, and what a statement does when it runs. Imports nothing."""

import ast
import builtins
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple

from runfacts.pycode import words
from runfacts.pycode.files import is_installed, is_library
from runfacts.pycode.modules import OUR_PACKAGES, globals_of
from runfacts.pycode.packages import is_vendored
from runfacts.pycode.project import code_root_of, read_source
from runfacts.pycode.scopes import Module, Namespace, Unit, module_of
from runfacts.pycode.syntax import Path, path_of

# "reads" is of a file, a server or the clock; "may read" is any call of a library that is not known.
Effect = Literal["builds", "records", "changes the process", "reads", "may read"]

# A library that is taken for the project must not cost a step minutes. Each is a second or two of work.
MOST_BYTES = 2 << 20
_MOST_LOOK_UPS = 500_000
_OURS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


class TooMuchCodeError(Exception):
    """A step reaches more code than is worth its time."""


class Binding(NamedTuple):
    """A name of the project, the statements that give it its value, and the attributes taken of it."""

    name: str
    units: list[Unit]
    rest: Path


class Meaning(NamedTuple):
    """All that a dotted name may stand for."""

    bindings: list[Binding]  # with the imports that it passes through
    outside: list[str]  # names of libraries, in full
    modules: list[Module]  # used as a whole
    missing: list[str]  # modules that are nowhere to be found

    def definitions(self) -> Iterator[Unit]:
        return (unit for binding in self.bindings for unit in binding.units if unit.kind == "definition")


class _Package(NamedTuple):
    file: str | None
    folders: Sequence[str]


class Names:
    """Looks names up for one step. `home` is the file that defines its pipeline."""

    def __init__(self, home: str, sources: Mapping[str, bytes], search: Sequence[str] = ()) -> None:
        self._sources, self._search = sources, (*search, os.path.dirname(home), code_root_of(home))
        top = os.path.relpath(home, code_root_of(home)).partition("/")[0]
        package = os.path.dirname(home) if top in words.FRAMEWORKS else os.path.join(code_root_of(home), top)
        self._installed = (f"{package}/", home) if is_installed(home) or is_vendored(home) else ()
        self._bytes = self._look_ups = 0
        self._modules: dict[str, Module] = {}
        self._packages: dict[str, _Package | None] = {}
        self._meanings: dict[tuple[Namespace, Path], Meaning] = {}
        self._effects: dict[Unit, set[Effect]] = {}
        self.globals: dict[str, Mapping[str, object]] = {}  # of the loaded modules that were met, by file

    def is_own(self, file: str) -> bool:
        """Tell whether a file is the project's. An installed project lies among the libraries."""
        is_foreign = is_library(file) or file.startswith(("<frozen", _OURS))
        return file.startswith(self._installed) or not (is_foreign or is_vendored(file))

    def module(self, file: str) -> Module:
        if file not in self._modules:
            path = file if file.startswith("<") else os.path.abspath(file)
            source = self._sources.get(path) or self._sources.get(os.path.realpath(path))
            source = read_source(path) if source is None else source
            self._bytes += len(source or b"")
            if self._bytes > MOST_BYTES:
                raise TooMuchCodeError
            self._modules[file] = module_of(path, source)
        return self._modules[file]

    def meaning(self, scope: Namespace, path: Path) -> Meaning:
        self._look_ups += 1
        if self._look_ups > _MOST_LOOK_UPS:
            raise TooMuchCodeError
        if (found := self._meanings.get((scope, path))) is None:
            found = self._meanings[scope, path] = Meaning([], [], [], [])
            if not self._look_up(scope, path, found, set()):
                found.outside.append(".".join(("builtins", *path)))
        return found

    def _look_up(
        self, scope: Namespace, path: Path, found: Meaning, passed: set[tuple[Namespace, str]]
    ) -> bool:
        name, rest = path[0], path[1:]
        if name[0] == ":":
            self._import(scope.module, name[1:], rest, found, passed)
            return True
        while scope.parent and (name not in scope.bindings or scope.is_class):
            scope = scope.parent
        if (scope, name) in passed:
            return False
        passed = passed | {(scope, name)}
        if (units := scope.bindings.get(name)) is not None:
            found.bindings.append(Binding(name, units, rest))
            for source in (
                source
                for unit in units
                if unit.kind == "import"
                for source in unit.scan.imports.get(name, ())
            ):
                self._import(scope.module, source[0][1:], source[1:] + rest, found, passed)
            return True
        stars = () if name in vars(builtins) else scope.bindings.get("*", ())
        for source in (source for unit in stars for source in unit.scan.imports["*"]):
            found.bindings.append(Binding("*", scope.bindings["*"], ()))
            self._import(scope.module, source[0][1:], path, found, passed)
        return bool(stars)

    def _import(
        self, importer: Module, name: str, rest: Path, found: Meaning, passed: set[tuple[Namespace, str]]
    ) -> None:
        parts = [part for part in name.split(".") if part]
        if level := len(name) - len(name.lstrip(".")):
            folder = os.path.normpath(os.path.join(importer.file, *[".."] * level))
            package = _package_in([os.path.dirname(folder)], os.path.basename(folder))
        elif (top := parts.pop(0)) in (*OUR_PACKAGES, *words.FRAMEWORKS) or self._is_library(
            package := self._top(top)
        ):
            found.outside.append(".".join((name, *rest)))
            return
        for part in parts:
            package = package and _package_in(package.folders, part)
        while package is not None:
            module = self.module(package.file) if package.file else None
            if module and module.file not in self.globals:
                self.globals[module.file] = _loaded(name, module.file)
            inner = _package_in(package.folders, rest[0]) if rest else None
            may_bind = module and rest and (inner is None or rest[0] in module.scope.bindings)
            is_bound = bool(module and may_bind and self._look_up(module.scope, rest, found, passed))
            if inner is None or (is_bound and module and _defines(module, rest[0])):
                is_used = not is_bound and not (rest and rest[0].startswith("__"))
                found.modules.extend([module] if module and is_used else [])
                return
            package, name, rest = inner, f"{name}.{rest[0]}", rest[1:]
        found.missing.append(name)

    def _is_library(self, package: _Package | None) -> bool:
        return package is not None and not any(
            place and self.is_own(place)
            for place in (package.file, *(f"{folder}/" for folder in package.folders))
        )

    def _top(self, name: str) -> _Package | None:
        if name not in self._packages:
            found, loaded = None, globals_of(sys.modules.get(name))
            if loaded:
                file, folders = loaded.get("__file__"), loaded.get("__path__") or ()
                found = _Package(file if isinstance(file, str) else None, list(folders))  # type: ignore[call-overload]
            else:
                with suppress(ImportError, ValueError):
                    if spec := importlib.util.find_spec(name):
                        file = spec.origin if spec.has_location else None
                        found = _Package(file, list(spec.submodule_search_locations or ()))
            self._packages[name] = found or _package_in(self._search, name)
        return self._packages[name]

    def effects(self, unit: Unit) -> set[Effect]:
        """Return what a statement may do when it runs, with the project's functions that it calls."""
        if unit not in self._effects:
            found = self._effects[unit] = set()
            order = {unit: None}
            for current in (pending := [unit]):
                is_start = current is unit
                found.update(self._own_effects(current, lambda when: when != "later" or not is_start))  # noqa: B023
                for path, _, when, _ in (
                    current.scan.uses if current.scan.called or unit.kind == "definition" else ()
                ):
                    for called in self.meaning(current.scope, path).definitions():
                        if called not in order and (when == "now" or not is_start):
                            order[called] = None
                            pending.append(called)
        return self._effects[unit]

    def _own_effects(self, unit: Unit, counts: Callable[[str], bool]) -> Iterator[Effect]:
        called = {name for name, when in unit.scan.called if counts(when)}
        if "task_id" in unit.scan.keywords and called:
            yield "builds"
        if called & words.READING:
            yield "reads"
        if called & words.CHANGING_THE_PROCESS:
            yield "changes the process"
        for path, how, when, _ in unit.scan.uses:
            for name in self.meaning(unit.scope, path).outside if counts(when) else ():
                if name.startswith(("sys.argv", "sys.stdin")):
                    yield "reads"
                elif how == "write" or name.startswith(("os.environ.set", "os.environ.update")):
                    yield "changes the process"
                elif how == "call" and name == "runfacts.record":
                    yield "records"
                elif how == "call" and name.startswith(words.ORCHESTRATORS):
                    if not words.BUILDERS.isdisjoint(name.split(".")[-2:]):
                        yield "builds"
                elif how == "call" and not name.startswith(words.PURE):
                    yield "may read"

    def reads_when_defined(self, unit: Unit) -> bool:
        """Tell whether a function's defaults, a class's body or a cached result take a value from outside."""
        decorators = {
            word
            for top in getattr(unit.node, "decorator_list", ())
            for word in path_of(top, (ast.Call,))[-1:]
        }
        if decorators & words.CACHING and "reads" in self.effects(
            Unit(unit.scope, "effect", unit.node, unit.node.body)
        ):
            return True  # it may have been called before the step
        if not any(when == "now" for _, when in unit.scan.called):
            return False
        nodes = unit.node.body if isinstance(unit.node, ast.ClassDef) else [unit.node.args]
        return "reads" in self.effects(Unit(unit.scope, "effect", unit.node, nodes))

    def is_step(self, unit: Unit) -> bool:
        """Tell whether a statement defines or makes steps."""
        if unit.kind == "definition" and not unit.node.decorator_list:
            return False
        return unit.kind != "import" and not self.effects(unit).isdisjoint(("builds", "records"))

    def run_by(self, module: Module) -> Iterator[Module]:
        """Yield the modules that this one loads only for their loose statements, and its package."""
        folder = os.path.dirname(module.file.removesuffix("/__init__.py"))
        others = [self.module(f"{folder}/__init__.py")] if os.path.isfile(f"{folder}/__init__.py") else []
        for name, units in module.scope.bindings.items():
            sources = units[0].scan.imports.get(name, ()) if units[0].kind == "import" else ()
            if sources and (module.source or b"").count(name.encode()) == 1:
                others += self.meaning(module.scope, (name,)).modules
        return (other for other in others if self.is_own(other.file) and self.loose(other.scope))

    def loose(self, scope: Namespace) -> list[Unit]:
        """Return the statements of a scope that may bear on any step in it, though none names them."""
        if scope.loose is None:
            scope.loose = [] if scope.is_class else [unit for unit in scope.units if self._is_loose(unit)]
        return scope.loose

    def _is_loose(self, unit: Unit) -> bool:
        if unit.kind in ("definition", "import") or self.is_step(unit):
            return False
        if "changes the process" in self.effects(unit):
            return True
        is_wiring = isinstance(
            getattr(getattr(unit.node, "value", None), "op", None), ast.RShift | ast.LShift
        )
        is_printing = unit.scan.called and {name for name, _ in unit.scan.called} <= words.PRINTING
        if unit.kind != "effect" or is_wiring or is_printing:
            return False
        if any("records" in self.effects(header) for header in unit.headers):
            return False
        named = (
            binding for path, _, _, _ in unit.scan.uses for binding in self.meaning(unit.scope, path).bindings
        )
        return not any(
            "builds" in self.effects(maker)
            for binding in named
            for maker in binding.units
            if self.is_step(maker)
        )


def _package_in(folders: Sequence[str], name: str) -> _Package | None:
    """Find a module as Python's own finder does. A compiled one has a file that cannot be parsed."""
    places = [os.path.join(folder, name) for folder in folders]
    for place in places:
        if os.path.isfile(f"{place}/__init__.py"):
            return _Package(f"{place}/__init__.py", [place])
        for ending in (".py", *importlib.machinery.EXTENSION_SUFFIXES):
            if os.path.isfile(place + ending):
                return _Package(place + ending, [])
    return _Package(None, portions) if (portions := list(filter(os.path.isdir, places))) else None


def _defines(module: Module, name: str) -> bool:
    """Tell whether a package gives a name a meaning of its own, unlike `from . import name`."""
    imports = (source for unit in module.scope.bindings[name] for source in unit.scan.imports.get(name, [()]))
    return any(not source or source[0].endswith(f".{name}") for source in imports)


def _loaded(name: str, file: str) -> Mapping[str, object]:
    """Return a file's globals, if it is loaded under this name or under the one that its place gives it."""
    own = os.path.relpath(file, code_root_of(file)).removesuffix(".py").removesuffix("/__init__")
    candidates = (globals_of(sys.modules.get(key)) for key in (name, own.replace("/", ".")))
    return next((names for names in candidates if names.get("__file__") == file), {})
