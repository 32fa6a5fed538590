"""The commands of one step: each is followed, or the files that it names are looked at before and after."""

import contextlib
import logging
import os
import stat
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from runfacts.errors import is_interrupt
from runfacts.model.paths import ancestors
from runfacts.model.plain import is_plain
from runfacts.model.policy import Argument
from runfacts.model.reasons import NETWORK
from runfacts.observing.children.words import Invocation, Named, named_by
from runfacts.observing.listener import Listener, paused

if TYPE_CHECKING:
    from runfacts.observing.children.follower import Follower

ENVIRONMENT = "the environment of a command"
NOT_LOOKED_AT = "a command that could not be looked at"

_DOWNLOADERS = frozenset({"curl", "wget", "aria2c"})

_log = logging.getLogger("runfacts")


class _Stamp(NamedTuple):
    inode: int
    size: int
    mode: int
    links: int
    modified: int
    changed: int

    def is_written_since(self, before: "_Stamp | None") -> bool:
        """`cp -p` may move only the ctime. So do `chmod` and `ln`, which write nothing."""
        if before is None or (self.inode, self.size, self.modified) != (
            before.inode,
            before.size,
            before.modified,
        ):
            return True
        return self.changed != before.changed and (self.mode, self.links) == (before.mode, before.links)


class Command:
    """A command that was started. `enlist`, if it is to be followed, must be its last `preexec_fn`."""

    def __init__(self) -> None:
        self.enlist: Callable[[], None] | None = None
        self.afterwards: list[Callable[[], None]] = []


class Commands:
    """A listener's part for the commands that its step starts. No error of its own gets out."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._lock = threading.Lock()
        self._follower: Follower | None = None
        self._running: list[Command] = []
        self._by_process: dict[int, Command] = {}
        self._privileged: set[str] = set()
        self._named: set[str] = set()
        self._sizes_written: set[int] = set()
        self._may_pass_any = False  # one was followed, so may have opened any file, or its output was kept

    def may_have_copied(self, file: str, size: int) -> bool:
        """Tell whether a command may have put a file's content into another, or handed it to the step."""
        if self._may_pass_any or size in self._sizes_written:
            return True
        return not {file, *ancestors(file)}.isdisjoint(map(os.path.realpath, self._named.copy()))

    def starts(self, words: Sequence[str], folder: str, env: Mapping[str, str] | None) -> Command:
        """Look at what a command names, before it starts without being followed."""
        command = Command()
        self._running.append(command)
        with self._working():
            named = self._named_by(words, os.path.abspath(folder), os.environ if env is None else env)
            program = os.path.basename(words[0])
            self._listener.misses(
                f"the command {program}" if is_plain(program) and " " not in program else "a command"
            )
            for location, use, is_secret in named.candidates:
                self._named.add(location)
                if not is_secret:
                    command.afterwards.append(partial(self._look_again, location, self._look(location, use)))
            command.afterwards += self._watch_dbt(named.invocations)
        return command

    @contextlib.contextmanager
    def starting(
        self,
        words: Sequence[str],
        folder: str,
        env: Mapping[str, str] | None,
        *,
        follow: bool,
        is_captured: bool = False,
    ) -> Iterator[Command]:
        """Surround the start of a command, which is followed if that is asked for and can be done."""
        self._may_pass_any |= follow or is_captured
        if follow:
            with self._lock, self._working():
                from runfacts.observing.children.follower import Follower

                self._follower = self._follower or Follower(self._listener, self._executes)
        with self._follower.starting() if follow and self._follower else contextlib.nullcontext() as enlist:
            command = Command() if enlist else self.starts(words, folder, env)
            command.enlist = enlist
            with paused():
                yield command

    def ended(self, command: Command, code: int = 0) -> None:
        """Look again at what a command names, now that it has exited with `code`."""
        with contextlib.suppress(ValueError):
            self._running.remove(command)
        afterwards, command.afterwards = command.afterwards, []
        with self._working():
            for look in afterwards:
                look()
            if command.enlist:
                self._end_exited_processes()
        if code and command.enlist and self._privileged:
            _log.warning(
                "runfacts: %s cannot gain privileges while runfacts follows it. If that is why the command "
                "failed, use `observe = true`, or `runfacts run --no-follow`.",
                ", ".join(map(ascii, sorted(self._privileged))),
            )

    def finish(self) -> None:
        """Stop following, and look at the commands whose end was not seen. The step may yet go on."""
        follower, self._follower = self._follower, None
        if follower is not None:
            follower.close()
        for command in (*self._running, *self._by_process.values()):
            with self._working():
                for look in command.afterwards:
                    look()

    def _named_by(self, words: Sequence[str], folder: str, env: Mapping[str, str]) -> Named:
        """Take a command apart, and report its secrets and variables."""
        named = named_by(words, folder, env, self._listener.may_open)
        for location, _, is_secret in named.candidates:
            if is_secret and os.path.isfile(location):  # any other word may be the secret itself
                self._listener.hides(location)
        if any(invocation.program in _DOWNLOADERS for invocation in named.invocations):
            self._listener.misses(NETWORK)
        if named.variables:
            self._listener.add_arguments(
                [Argument(name, env[name], "environment", name) for name in named.variables]
            )
        return named

    def _look(self, location: str, use: str) -> _Stamp | None:
        stamp = _stamp(location)
        if stamp is None or use == "write":
            return stamp
        if use == "word":
            self._listener.may_read(location)
        elif use == "program" and self._listener.may_open(location):
            self._listener.add_code(location)
        else:
            self._listener.reads(location)
        return stamp

    def _look_again(self, location: str, before: _Stamp | None) -> None:
        after = _stamp(location)
        if after is None and before is not None:
            self._listener.removes(location)
        elif after is not None and after.is_written_since(before):
            self._sizes_written.add(after.size)
            self._listener.wrote(location)

    def _executes(
        self, process: int, program: str, words: list[str], folder: str, env: dict[str, str]
    ) -> None:
        """Hear of a followed process that is about to run a program."""
        self._listener.misses(ENVIRONMENT)
        self._end_exited_processes()
        named = self._named_by(words, folder, env)
        if program:
            self._look(program, "program")
            if _gains_privileges(process, program):
                self._privileged.add(os.path.basename(program))
        # A program that only runs another, such as `env`, is heard of again when it does.
        own = [invocation for invocation in named.invocations[:1] if len(invocation.words) == len(words)]
        if self._follower and any(invocation.is_dbt for invocation in own):
            self._by_process[process] = command = Command()
            command.afterwards = self._watch_dbt(own)
            self._follower.unheard.add(process)

    def _end_exited_processes(self) -> None:
        for process in [
            process for process in list(self._by_process) if not os.path.exists(f"/proc/{process}")
        ]:
            if self._follower and (command := self._by_process.pop(process, None)):
                self._follower.unheard.discard(process)
                self.ended(command)

    def _watch_dbt(self, invocations: Sequence[Invocation]) -> list[Callable[[], None]]:
        found = [invocation for invocation in invocations if invocation.is_dbt]
        if not found:
            return []
        from runfacts.observing.dbt.runs import DbtRuns

        return self._listener.part(DbtRuns).starts(found)

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with paused():
                yield
        except Exception as error:
            if is_interrupt(error):
                raise
            _log.debug("runfacts cannot look at a command", exc_info=True)
            self._listener.misses(NOT_LOOKED_AT)


def _stamp(location: str) -> _Stamp | None:
    """What changes when a regular file is written. None for anything else."""
    try:
        found = os.stat(location)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(found.st_mode):
        return None
    return _Stamp(
        found.st_ino, found.st_size, found.st_mode, found.st_nlink, found.st_mtime_ns, found.st_ctime_ns
    )


def _gains_privileges(process: int, program: str) -> bool:
    with contextlib.suppress(OSError):
        if os.stat(f"/proc/{process}").st_uid != 0:
            is_setuid = os.stat(program).st_mode & (stat.S_ISUID | stat.S_ISGID)
            return bool(is_setuid or os.getxattr(program, "security.capability"))
    return False
