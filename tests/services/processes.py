"""Programs that tests run in the background: each in a process group of its own, stopped by that id."""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

LOOPBACK = "127.0.0.1"
# Below the range from which the kernel gives ports to clients, so a server can stop and take its port again.
_PORTS = range(12000, 32000)


def program(name, package=None):
    """The path of a program that lies beside this Python or on the PATH."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    found = shutil.which(name, path=folders)
    if found is None:
        raise RuntimeError(f"these tests need `{name}` on the PATH" + (f" ({package})" if package else ""))
    return found


def free_ports(count):
    """That many different ports on which nothing listens."""
    ports = []
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((LOOPBACK, port))
            ports.append(port)
        if len(ports) == count:
            return ports
    raise RuntimeError("no free port on loopback")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def wait_until(condition, what, *, seconds=120, every=0.1, explain=str):
    """Return the first true value of `condition()`. `explain()` adds to the error when none comes in time."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}\n{explain()}")
        time.sleep(every)
    return value


class Process:
    """A running program, whose output is appended to `log`. As a context manager, it stops on leaving."""

    def __init__(self, command, log, *, env=None, cwd=None):
        self.name = Path(command[0]).name
        self.log = Path(log)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as output:
            self._child = subprocess.Popen(
                [str(part) for part in command],
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self._child.pid
        self._stopped = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    @property
    def running(self):
        return self._child.poll() is None

    def output(self):
        return self.log.read_text(errors="replace")

    def wait(self, *, seconds=600):
        """Wait for the program to end by itself, and return its exit code."""
        return self._child.wait(seconds)

    def wait_until(self, condition, what="it to be ready", *, seconds=120, every=0.1):
        """Like `wait_until`, but fails at once, with the end of the log, if the program ends."""

        def met():
            if not self.running:
                raise RuntimeError(f"{self.name} ended with {self._child.returncode}:\n{self._tail()}")
            return condition()

        return wait_until(met, f"{what} ({self.name})", seconds=seconds, every=every, explain=self._tail)

    def wait_for_port(self, port, *, seconds=120):
        self.wait_until(lambda: listens(port), f"port {port}", seconds=seconds)

    def wait_for_output(self, text, *, seconds=120):
        self.wait_until(lambda: text in self.output(), repr(text), seconds=seconds)

    def stop(self, *, grace=0):
        """End the program and all that it started. `grace` is how many seconds it gets to clean up."""
        if self._stopped:
            return  # by now the id may be someone else's
        self._stopped = True
        # Orchestrators put their tasks in new groups, which a signal to this one would miss.
        groups = {self.pid, *_groups_below(self.pid)} if self.running else {self.pid}
        if grace and self.running:
            os.killpg(self.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(grace)
        for group in groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)
        self._child.wait()

    def _tail(self):
        return self.output()[-6000:]


def _groups_below(ancestor):
    """The process groups of a process's descendants."""
    table = subprocess.run(
        [program("ps", "Debian package: procps"), "-A", "-o", "pid=,ppid=,pgid="],
        capture_output=True,
        text=True,
        check=True,
    )
    rows = [tuple(map(int, line.split())) for line in table.stdout.splitlines()]
    groups, generation = set(), {ancestor}
    while children := [(pid, group) for pid, parent, group in rows if parent in generation]:
        generation = {pid for pid, _ in children}
        groups.update(group for _, group in children)
    return groups
