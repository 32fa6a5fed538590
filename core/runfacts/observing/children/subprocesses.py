"""Hearing when a step's commands start and end, through `subprocess.Popen` and `os.system`.

asyncio and `os.popen` use Popen too. Methods are wrapped, so a subclass or a name imported earlier has them.
"""

import functools
import os
import subprocess
from collections.abc import Callable
from typing import Any

from runfacts.observing.children.commands import Commands
from runfacts.observing.listener import current_listener

_ENDED = "_runfacts_ended"
# Among the arguments of `Popen._execute_child` that follow `preexec_fn`.
_CWD, _ENV, _SHELL, _STDOUT, _STDERR = 2, 3, 6, 10, 12


@functools.cache
def install() -> None:
    """Wrap them, once. Outside a step they run untouched."""
    popen: Any = subprocess.Popen
    popen._execute_child = _announcing_start(popen._execute_child)
    popen.wait, popen.poll = _announcing_end(popen.wait), _announcing_end(popen.poll)
    os.system = _announcing_both(os.system)


def _announcing_start(execute_child: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(execute_child)
    def execute(
        process: object, args: Any, executable: Any, preexec_fn: Any, *rest: Any, **named: Any
    ) -> None:
        listener = current_listener()
        if listener is None:
            return execute_child(process, args, executable, preexec_fn, *rest, **named)
        args = args if isinstance(args, str | bytes | os.PathLike) else list(args)  # it may be a generator
        try:
            words = [os.fsdecode(word) for word in (args if isinstance(args, list) else [args])]
            words = ["/bin/sh", "-c", *words] if rest[_SHELL] else words
            words[0] = os.fsdecode(executable or words[0])
            folder = os.path.abspath(os.fsdecode(rest[_CWD] or os.curdir))
            env = rest[_ENV] and {os.fsdecode(name): os.fsdecode(value) for name, value in rest[_ENV].items()}
            is_captured = (rest[_STDOUT], rest[_STDERR]) != (-1, -1)
        except (
            TypeError,
            LookupError,
            AttributeError,
            OSError,
        ):  # Popen says what is wrong, in its own words
            words = []
        if not words:
            return execute_child(process, args, executable, preexec_fn, *rest, **named)
        commands = listener.part(Commands)
        with commands.starting(
            words, folder, env, follow=listener.follows_children, is_captured=is_captured
        ) as command:

            def prepare() -> None:
                for step in filter(None, (preexec_fn, command.enlist)):
                    step()

            execute_child(
                process, args, executable, prepare if command.enlist else preexec_fn, *rest, **named
            )
        return setattr(process, _ENDED, functools.partial(commands.ended, command))

    return execute


def _announcing_end(wait: Callable[..., int | None]) -> Callable[..., int | None]:
    @functools.wraps(wait)
    def waiting(process: object, *arguments: Any, **named: Any) -> int | None:
        code = wait(process, *arguments, **named)
        if code is not None and (ended := vars(process).pop(_ENDED, None)):
            ended(code)
        return code

    return waiting


def _announcing_both(original: Callable[[Any], int]) -> Any:
    @functools.wraps(original, assigned=["__doc__"])
    def system(command: Any) -> int:
        listener = current_listener()
        if listener is None or not isinstance(command, str | bytes):
            return original(command)
        commands = listener.part(Commands)
        with commands.starting(["/bin/sh", "-c", os.fsdecode(command)], ".", None, follow=False) as started:
            status = original(command)
        commands.ended(started)
        return status

    # `pool.map(os.system, lines)` pickles it by these names.
    system.__module__, system.__qualname__ = "os", "system"
    return system
