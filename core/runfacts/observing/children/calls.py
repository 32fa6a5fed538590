"""What a system call means to a listener. A call that is bound to fail means nothing."""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterator
from functools import partial

from runfacts.model.reasons import NETWORK
from runfacts.observing.children.kernel import SystemCall
from runfacts.observing.listener import Listener

CLOSED_PROCESS = "a process that cannot be looked into"
_OTHER_ROOT = "a process with another root folder"
_BLIND_SPOTS = {
    None: "a 32-bit program",
    "io_uring_setup": "files opened through io_uring",
    "open_by_handle_at": "files opened by handle",
    "chroot": _OTHER_ROOT,
    "pivot_root": _OTHER_ROOT,
    "setns": _OTHER_ROOT,
}
_HERE = -100  # AT_FDCWD
_O_PATH, _AT_REMOVEDIR, _RENAME_NOREPLACE, _RENAME_EXCHANGE = 0o10000000, 0x200, 1, 2
# The C library asks these about users and hosts, or logs to them, in nearly every program.
_SYSTEM_SOCKET = re.compile(rb"(/var)?/run/(nscd|\.nscd_socket|systemd|nslcd)\b|/var/lib/sss/|/dev/log\b")
_OWN_LINK = re.compile(r"/(?:proc/(?:self|thread-self)|dev(?=/fd/))/((?:fd/\d+|cwd|root)(?=/|$))(.*)", re.S)
_STREAMS = {"/dev/stdin": "/dev/fd/0", "/dev/stdout": "/dev/fd/1", "/dev/stderr": "/dev/fd/2"}

Notices = Iterator[Callable[[], None]]
# Hears of a process that is about to run a program: its id, the program, and its words, folder and variables.
Executes = Callable[[int, str, list[str], str, dict[str, str]], None]


def notices(call: SystemCall, listener: Listener, executes: Executes) -> list[Callable[[], None]]:
    """Read a call, and return what to tell of it, to be told only if the call is then still waiting."""
    try:
        return list(
            _executes(call, executes) if call.name in ("execve", "execveat") else _touches(call, listener)
        )
    except OSError as error:
        is_bound_to_fail = error.errno in (errno.EFAULT, errno.ENOENT, errno.ESRCH)
        return [] if is_bound_to_fail else [partial(listener.misses, CLOSED_PROCESS)]


def _touches(call: SystemCall, listener: Listener) -> Notices:
    first, second, third, fourth, fifth, _ = call.arguments
    match call.name:
        case "openat":
            return _opens(call, listener, _path(call, first, second), third)
        case "open":
            return _opens(call, listener, _path(call, _HERE, first), second)
        case "openat2":
            return _opens(
                call, listener, _path(call, first, second), int.from_bytes(call.read(third, 8), "little")
            )
        case "creat" | "truncate":
            empties = call.name == "creat" or second == 0
            return _opens(
                call, listener, _path(call, _HERE, first), os.O_WRONLY | (os.O_TRUNC if empties else 0)
            )
        case "rename" | "link":
            return _names(call, listener, _path(call, _HERE, first), _path(call, _HERE, second), 0)
        case "renameat" | "renameat2" | "linkat":
            flags = fifth if call.name == "renameat2" else 0
            return _names(call, listener, _path(call, first, second), _path(call, third, fourth), flags)
        case "unlink" | "unlinkat":
            path = _path(call, _HERE, first) if call.name == "unlink" else _path(call, first, second)
            is_file = os.path.lexists(path) and not stat.S_ISDIR(os.lstat(path).st_mode)
            return iter([partial(listener.removes, path)] if is_file else [])
        case "getdents" | "getdents64":
            path = _resolve(call, first, "")
            return iter([partial(listener.lists, path)] if path else [])
        case "connect":
            return _connects(listener, call.read(second, min(third & 0xFFFFFFFF, 128)))
    return iter([partial(listener.misses, _BLIND_SPOTS[call.name])])


def _path(call: SystemCall, folder: int, address: int) -> str:
    return _resolve(call, folder, call.text(address))


def _resolve(call: SystemCall, folder: int, path: str) -> str:
    """Make a path absolute as the caller sees it. It is empty for a pipe, a file with no name, and /proc."""
    if own := _OWN_LINK.match(_STREAMS.get(path, path)):
        path = os.readlink(f"/proc/{call.thread}/{own[1]}") + own[2]
    elif not path.startswith("/"):
        descriptor = folder & 0xFFFFFFFF  # an int, of which the register's upper half is no part
        link = "cwd" if descriptor == _HERE & 0xFFFFFFFF else f"fd/{descriptor}"
        path = os.readlink(f"/proc/{call.thread}/{link}") + ("/" + path if path else "")
    if not path.startswith("/") or path.startswith("/proc/") or path.endswith(" (deleted)"):
        return ""
    before, up, after = path.rpartition("/../")
    if up:  # where `..` leads depends on the links before it
        path = os.path.join(os.path.realpath(before + up), after.lstrip("/"))
    return os.path.normpath("/" + path.lstrip("/"))


def _opens(call: SystemCall, listener: Listener, path: str, flags: int) -> Notices:
    if not path or flags & _O_PATH:
        return
    try:
        mode = os.stat(path).st_mode
    except OSError:
        mode = 0
    # Opening a folder says nothing yet: it is listed by another call.
    if mode and (not stat.S_ISREG(mode) or (flags & os.O_CREAT and flags & os.O_EXCL)):
        return
    if flags & (os.O_WRONLY | os.O_RDWR):
        if mode or flags & (os.O_CREAT | os.O_TRUNC):
            keeps_content = bool(mode) and not flags & os.O_TRUNC and not _is_sort(call)
            yield partial(listener.writes, path, keeps_content=keeps_content)
    elif mode:
        yield partial(listener.reads, path)


def _is_sort(call: SystemCall) -> bool:
    """`sort -o` opens its output first, and empties it only once it has read its input."""
    return os.readlink(f"/proc/{call.thread}/exe").endswith("/sort")


def _names(call: SystemCall, listener: Listener, source: str, target: str, flags: int) -> Notices:
    """A rename or a link. `mv` tries renames that fail, onto a folder and across file systems."""
    is_link = call.name in ("link", "linkat")
    if not target or ((is_link or flags & _RENAME_NOREPLACE) and os.path.lexists(target)):
        return
    if is_link:
        yield from _opens(call, listener, source, os.O_RDONLY)
        yield partial(listener.writes, target)
    elif flags & _RENAME_EXCHANGE:
        yield partial(listener.writes, source, keeps_content=True)
        yield partial(listener.writes, target, keeps_content=True)
    elif (
        os.path.lexists(source)
        and len({os.stat(os.path.dirname(end)).st_dev for end in (source, target)}) == 1
    ):
        yield partial(listener.renames, source, target)


def _connects(listener: Listener, address: bytes) -> Notices:
    unspecified, unix, netlink = 0, 1, 16
    family = int.from_bytes(address[:2], "little")
    if family not in (unspecified, netlink) and not (family == unix and _SYSTEM_SOCKET.match(address, 2)):
        yield partial(listener.misses, NETWORK)


def _executes(call: SystemCall, executes: Executes) -> Notices:
    folder, program, words, variables, *_ = (
        call.arguments if call.name == "execveat" else (_HERE, *call.arguments)
    )
    path = _path(call, folder, program)
    if path and not (os.path.isfile(path) and os.stat(path).st_mode & 0o111):  # a search tries all of PATH
        return
    env = {name: value for name, _, value in (text.partition("=") for text in call.texts(variables))}
    here = os.readlink(f"/proc/{call.thread}/cwd")
    yield partial(executes, call.thread, path, call.texts(words) or [path], here, env)
