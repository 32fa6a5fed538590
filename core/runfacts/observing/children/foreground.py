"""Running one command in the foreground, as if we were not there."""

import contextlib
import errno
import fcntl
import os
import resource
import signal
import stat
import subprocess
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from runfacts.observing.children.commands import Commands
from runfacts.observing.listener import Listener

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_FORWARDED = (*_FROM_KEYBOARD, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM)


class Ended(NamedTuple):
    """How a command ended."""

    code: int  # as a shell gives it: 126 or 127 if it could not start, 128 + N after signal N
    signal: int | None = None
    problem: str | None = None  # why it did not start

    def repeat_signal(self) -> None:
        """End this process by the signal that ended the command, if one did."""
        if self.signal is not None:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the command's
            if self.signal != signal.SIGKILL:
                signal.signal(self.signal, signal.SIG_DFL)
            os.kill(os.getpid(), self.signal)  # which a container's first process survives


def run_in_foreground(words: Sequence[str], listener: Listener, *, follow: bool) -> Ended:
    """Run a command with our streams and terminal, and forward signals to it. For the main thread."""
    env, commands = _environment(), listener.part(Commands)
    _tell_of_streams(listener)
    with _forwarding_signals() as forward_to:
        try:
            with commands.starting(words, os.curdir, env, follow=follow) as command:
                process = _start(words, env, command.enlist)
        except OSError as error:
            code = 127 if error.errno == errno.ENOENT else 126
            return Ended(code, problem=f"the command could not be started: {error.strerror}")
        forward_to(process)
        code = process.wait()
    commands.ended(command, code)
    return Ended(code) if code >= 0 else Ended(128 - code, -code)


def _start(
    words: Sequence[str], env: dict[str, str], enlist: Callable[[], None] | None
) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(words, env=env, close_fds=False, preexec_fn=enlist)  # noqa: PLW1509
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    return _start(["/bin/sh", "-c", 'exec "$@"', "sh", *words], env, enlist)  # a script with no #! line


def _environment() -> dict[str, str]:
    """The environment that we were given. With no locale, as under cron, Python has added one to it."""
    env = dict(os.environ)
    if env.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
            given = [line[9:] for line in file.read().split(b"\0") if line.startswith(b"LC_CTYPE=")]
            del env["LC_CTYPE"]
            env.update(("LC_CTYPE", os.fsdecode(value)) for value in given)
    return env


def _tell_of_streams(listener: Listener) -> None:
    """Files that the caller's shell opened, as in `< in > out`. One that also takes the errors is a log."""
    paths = {}
    for descriptor in (0, 1, 2):
        with contextlib.suppress(OSError):
            if stat.S_ISREG((found := os.fstat(descriptor)).st_mode) and found.st_nlink:
                paths[descriptor] = os.readlink(f"/proc/self/fd/{descriptor}")
    if 0 in paths:
        listener.reads(paths[0])
    if 1 in paths and paths[1] != paths.get(2):
        listener.writes(paths[1], keeps_content=bool(fcntl.fcntl(1, fcntl.F_GETFL) & os.O_APPEND))


@contextlib.contextmanager
def _forwarding_signals() -> Iterator[Callable[["subprocess.Popen[bytes]"], None]]:
    """Forward signals to the process that is named later, also those that come before."""
    processes: list[subprocess.Popen[bytes]] = []
    early: list[int] = []

    def forward(number: int, _: object) -> None:
        if not processes:
            early.append(number)
        elif number not in _FROM_KEYBOARD or not _is_in_foreground():  # or the terminal sent it to both
            processes[0].send_signal(number)

    def forward_to(process: "subprocess.Popen[bytes]") -> None:
        processes.append(process)
        for number in early:
            process.send_signal(number)

    # A signal that is ignored, as under nohup, stays so for the command.
    heeded = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, forward) for number in heeded}
    try:
        yield forward_to
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
