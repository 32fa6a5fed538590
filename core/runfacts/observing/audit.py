"""Python's own file, network and process calls, as its audit hook reports them."""

import os
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from runfacts.model.reasons import CHILD_PROCESS, NETWORK
from runfacts.observing.children.commands import Commands
from runfacts.observing.hooks import before, report
from runfacts.observing.listener import Listener, current_listener, listener_here

# True inside a request that a watcher has accounted for, such as the download of an object.
accounted: ContextVar[bool] = ContextVar("runfacts_accounted", default=False)


def install() -> None:
    sys.addaudithook(_hook)
    for starter in (
        "multiprocessing.process:BaseProcess.start",
        "concurrent.futures.process:ProcessPoolExecutor.submit",
    ):
        before(starter, lambda listener, _: listener.misses(CHILD_PROCESS))


def absolute(path: Any, folder_descriptor: int | None = None) -> str:
    """Return a path as the kernel would start it."""
    text = os.fsdecode(path)
    if text.startswith("/"):
        return text
    if folder_descriptor is None or folder_descriptor < 0:
        return f"{os.getcwd()}/{text}"
    return f"{os.path.realpath(f'/dev/fd/{folder_descriptor}')}/{text}"


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:  # first of all: this is called for every id()
        return
    listener = listener_here()
    if listener is None:
        return
    if event == "open" and type(arguments[0]) is str and listener.is_known_noise(arguments[0]):
        return
    if listener := current_listener():
        report(listener, _EVENTS[event], listener, *arguments)


def _opens(listener: Listener, path: Any, mode: object, flags: int) -> None:
    if isinstance(path, int) or not os.fspath(path) or flags & (os.O_DIRECTORY | getattr(os, "O_PATH", 0)):
        return
    if mode is None and not os.path.isabs(path) and _names_a_folder_descriptor():
        listener.misses("a file that is named from an open folder")
        return
    if mode is None and not os.path.lexists(path) and not flags & os.O_CREAT:
        return
    if os.path.isdir(path):
        return
    if flags & os.O_ACCMODE == os.O_RDONLY:
        listener.reads(absolute(path))
    else:
        listener.writes(absolute(path), keeps_content=not flags & (os.O_TRUNC | os.O_EXCL))


def _names_a_folder_descriptor() -> bool:
    """`os.open` does not report its `dir_fd`, so look for that keyword in the code that called it."""
    frame: Any = sys._getframe(1)
    while frame.f_globals.get("__name__", "").startswith("runfacts.observing."):
        frame = frame.f_back
    if frame.f_globals.get("__name__") in ("shutil", "os"):  # they open only folders that way
        return False
    return any(type(keywords) is tuple and "dir_fd" in keywords for keywords in frame.f_code.co_consts)


def _renames(listener: Listener, source: Any, target: Any, source_in: int, target_in: int) -> None:
    old, new = absolute(source, source_in), absolute(target, target_in)
    if not _moves_tables(listener, old, new):
        listener.renames(old, new)


def _removes(listener: Listener, path: Any, inside: int | None = None) -> None:
    _moves_tables(listener, file := absolute(path, inside))
    listener.removes(file)


def _moves_tables(listener: Listener, *paths: str) -> bool:
    """Tell the part that keeps the step's databases, which is loaded only if it has run SQL."""
    parts = (part for part in list(listener.parts.values()) if hasattr(part, "moves"))
    return any(not os.path.islink(paths[0]) and part.moves(*map(os.path.realpath, paths)) for part in parts)


def _links(listener: Listener, source: Any, target: Any, source_in: int, target_in: int) -> None:
    listener.copies(absolute(source, source_in), absolute(target, target_in))
    listener.writes(absolute(target, target_in))


def _truncates(listener: Listener, path: Any, length: int) -> None:
    if not isinstance(path, int):
        listener.writes(absolute(path), keeps_content=length > 0)


def _copies(listener: Listener, source: Any, target: Any) -> None:
    listener.copies(absolute(source), absolute(target))


def _touches(listener: Listener, path: Any, times: object, nanoseconds: object, inside: int) -> None:
    """To touch a marker is to write it, whether or not an earlier run has left one."""
    if times is None and nanoseconds is None and not isinstance(path, int):
        marker = absolute(path, inside)
        if os.path.isfile(marker):
            listener.writes(marker, keeps_content=True)


def _lists(listener: Listener, folder: Any) -> None:
    if not isinstance(folder, int):
        listener.lists(absolute(folder or os.curdir))


def _connects(listener: Listener, *_: object) -> None:
    if not accounted.get():
        listener.misses(NETWORK)


def _starts(listener: Listener, words: Any, folder: Any = None, env: Any = None) -> None:
    listener.part(Commands).starts(list(map(os.fsdecode, words)), absolute(folder or os.curdir), env)


_EVENTS: dict[str, Callable[..., object]] = {
    "open": _opens,
    "os.rename": _renames,
    "os.link": _links,
    "os.truncate": _truncates,
    "os.utime": _touches,
    "shutil.copyfile": _copies,
    "os.remove": _removes,
    "shutil.rmtree": lambda listener, path, *_: _removes(listener, path),
    "os.mkdir": lambda listener, path, _, inside: listener.makes_folder(absolute(path, inside)),
    "os.listdir": _lists,
    "os.scandir": _lists,
    **dict.fromkeys(("socket.connect", "socket.sendto", "http.client.send"), _connects),
    "subprocess.Popen": lambda listener, _, *command: _starts(listener, *command),
    "os.system": lambda listener, command: _starts(listener, ["/bin/sh", "-c", command]),
    "os.posix_spawn": lambda listener, _, words, env: _starts(listener, words, None, env),
    **dict.fromkeys(("os.fork", "os.forkpty"), lambda listener: listener.misses(CHILD_PROCESS)),
}
