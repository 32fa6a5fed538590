"""Hooking a library's Python function in place, so that a name imported earlier is hooked too."""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from operator import attrgetter
from types import CodeType, FunctionType
from typing import Any

from runfacts.errors import is_interrupt
from runfacts.observing.imports import when_imported
from runfacts.observing.listener import Listener, current_listener, paused

FAULT = "what a fault in observing hid"
# Is given the call's arguments by their names. Defaults are left out.
Hook = Callable[[Listener, Mapping[str, Any]], object]
_STAND_IN = """
def outer():
    {cells} = None
    def stand_in(*given, **named):
        if False:
            {cells}
        return "call".__call__(given, named)(*given, **named)
    return stand_in
"""


def report(listener: Listener, tell: Callable[..., object], *arguments: object) -> None:
    """Call `tell`, unwatched. An error in it becomes a name in `unseen`, and never reaches the step."""
    try:
        with paused():
            tell(*arguments)
    except BaseException as error:
        if is_interrupt(error):
            raise
        listener.misses(FAULT)


def before(target: str, hook: Hook, *, around: Callable[[Any], Any] | None = None) -> None:
    """Call `hook` whenever a step calls "module:function", once that module is imported.

    If the hook returns something true, the call goes to `around(function)`. A release of the library that
    lacks the function is left alone.
    """

    def choose(original: Any, arguments: Callable[[], dict[str, Any]]) -> Any:
        answers: list[object] = []
        if listener := current_listener():
            report(listener, lambda: answers.append(hook(listener, arguments())))
        return around(original) if around and any(answers) else original

    divert(target, choose)


def divert(target: str, choose: Callable[[Any, Callable[[], dict[str, Any]]], Any]) -> None:
    """Send each call of "module:function", whoever makes it, to what `choose` returns.

    `choose` is given the function as it was, and a way to get the call's arguments by their names.
    """

    module, _, name = target.partition(":")

    def install(loaded: object) -> None:
        function = inspect.unwrap(attrgetter(name)(loaded))  # beneath its decorators
        original, signature = _copy(function), lru_cache(1)(lambda: inspect.signature(original))
        _redirect(
            function,
            original,
            lambda given, named: choose(original, lambda: _bound(signature(), given, named)),
        )

    when_imported(module, install)


def _bound(signature: inspect.Signature, given: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    names = (name for name, known in signature.parameters.items() if known.kind < known.VAR_POSITIONAL)
    positional = dict(zip(names, given, strict=False))
    return {**positional, "*": given[len(positional) :], **named}


def _copy(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    copy.__kwdefaults__, copy.__annotations__ = function.__kwdefaults__, function.__annotations__
    copy.__qualname__ = function.__qualname__
    vars(copy).update(vars(function))
    return copy


def _redirect(function: FunctionType, original: FunctionType, choose: Callable[..., Any]) -> None:
    """Give a function code that calls what `choose` returns. It keeps its identity and its signature."""
    code = function.__code__
    stand_in = _stand_in(code.co_freevars)
    # Under the library's own file name, so that its warnings still point at the step's line.
    function.__code__ = stand_in.replace(
        co_consts=tuple(choose if constant == "call" else constant for constant in stand_in.co_consts),
        co_filename=code.co_filename,
        co_name=code.co_name,
        co_firstlineno=code.co_firstlineno,
    )
    vars(function)["__wrapped__"] = original


@cache
def _stand_in(cells: tuple[str, ...]) -> CodeType:
    """Code can replace a function's only if it has as many free variables."""
    source = _STAND_IN.replace("{cells} = None", f"{' = '.join(cells)} = None" if cells else "pass")
    scope: dict[str, Any] = {}
    exec(source.format(cells=", ".join(cells) or "pass"), scope)
    code: CodeType = scope["outer"]().__code__
    return code
