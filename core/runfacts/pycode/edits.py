"""Whether the code that a step once reached has been edited, told from the files alone."""

import ast
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from runfacts.pycode.names import Names, TooMuchCodeError
from runfacts.pycode.project import code_root_of
from runfacts.pycode.reach import ARGUMENT, WITH, names_step, outline_of, visit_block
from runfacts.pycode.scopes import Module, Unit
from runfacts.pycode.syntax import digest_of, path_of
from runfacts.pycode.walk import Route, Walk

Start = Callable[[Walk], object]


def changed_parts(
    reached: Mapping[str, str], files: Mapping[str, str], step_id: str = "", outline: str | None = None
) -> list[str]:
    """Return the keys of `reached` whose code has changed. `files` gives each file's path now.

    A part that took something from the running step, such as a factory's argument, is among them
    unless the files still have their `outline`.
    """
    try:
        return _changed(reached, files, step_id, outline)
    except (TooMuchCodeError, RecursionError):
        return list(reached)


def _changed(
    reached: Mapping[str, str], files: Mapping[str, str], step_id: str, outline: str | None
) -> list[str]:
    search = [folder for path in files.values() for folder in (os.path.dirname(path), code_root_of(path))]
    names = Names(next(iter(files.values()), ""), {}, list(dict.fromkeys(search)))
    modules = {name: names.module(path) for name, path in files.items()}
    if outline and outline == outline_of(modules.values(), (key.rpartition(":")[2] for key in reached)):
        return []
    changed = []
    for key, digest in reached.items():
        file, _, name = ("", "", key) if key.startswith(ARGUMENT) else key.rpartition(":")
        candidates = [modules[file]] if file in modules else [] if file else modules.values()
        if candidates and not any(digest in _digests(names, module, name, step_id) for module in candidates):
            changed.append(key)
    return changed


def _digests(names: Names, module: Module, name: str, step_id: str) -> Iterator[str]:
    """Yield each digest that a part of this name could have now."""
    names.globals[module.file] = {"__name__": "__main__"}
    part = ("" if name.startswith(ARGUMENT) else module.file, name)
    if name == "(operator)":
        kinds = {word for _, call in _calls_that_make(module, step_id) for word in path_of(call.func)}
        yield from (digest_of([kind]) for kind in (*kinds, ""))
    for start in _starts(module, Route(part)) if part[0] else _arguments(module, Route(part), step_id):
        walk = Walk(names)
        walk.only = part
        walk.running = {module} if name.endswith("(block)") else set()
        start(walk)
        walk.finish()
        yield digest_of(sorted(walk.parts[part]))


def _starts(module: Module, visit: Route) -> Iterator[Start]:
    name = visit.part[1]
    if name in ("(module)", "(main)", "(all)"):
        yield (
            partial(Walk.whole, module=module) if name == "(all)" else partial(Walk.enter, scope=module.scope)
        )
        return
    for unit in module.scope.all_units():
        if unit.kind == "definition" and unit.qualname == name:
            yield partial(Walk.visit, unit=unit, visit=visit)
        elif unit.kind == "definition" and f"{unit.qualname}.(body)" == name:
            yield partial(Walk.enter, scope=unit.inner)
        elif isinstance(unit.node, WITH) and f"{unit.scope.prefix}(block)" == name:
            yield partial(visit_block, scope=unit.scope, line=unit.node.lineno, values={})
        elif name == f"{unit.scope.prefix}<lambda>" and unit.kind != "parameter":
            for line in range(unit.first_line, unit.node.end_lineno + 1):
                for function in module.functions_at(line, "<lambda>"):
                    yield partial(Walk.visit, unit=function, visit=visit)


def _arguments(module: Module, visit: Route, step_id: str) -> Iterator[Start]:
    for unit, call in _calls_that_make(module, step_id):
        for value in (given.value for given in call.keywords if f"{ARGUMENT}{given.arg}" == visit.part[1]):
            node = ast.Constant(str(value.value)) if isinstance(value, ast.Constant) else value
            yield partial(Walk.visit, unit=Unit(unit.scope, "effect", node, [node]), visit=visit)


def _calls_that_make(module: Module, step_id: str) -> list[tuple[Unit, ast.Call]]:
    calls = module.calls_naming("task_id")
    spelled = [(unit, call) for unit, call in calls if names_step(call, step_id, None)]
    return spelled or [
        (unit, call) for unit, call in calls if names_step(call, step_id, (*path_of(call.func), "")[0])
    ]
