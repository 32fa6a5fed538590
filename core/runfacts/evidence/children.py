"""Starts a helper process that imports only this package, and talks to it over two pipes.

Unlike `multiprocessing`, a plain subprocess works from a daemonic process or a thread, never forks a copy of
the pipeline and never runs its `__main__` again. It ends when its pipe closes, so none outlives its parent.
"""

import fcntl
import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path

from runfacts.evidence.budget import Budget
from runfacts.evidence.problems import TableError, blaming

_PIPE_BYTES = 1 << 20
_START = """
import sys
sys.path[:] = sys.argv[4:]
import importlib, resource
from multiprocessing.connection import Connection
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core file would hold cells
{prelude}
pipes = Connection(int(sys.argv[2]), writable=False), Connection(int(sys.argv[3]), readable=False)
importlib.import_module(sys.argv[1]).serve(*pipes)
"""


def can_start() -> bool:
    """An embedded interpreter cannot: its executable is some other program."""
    return Path(sys.executable or "").name.startswith("python") and not getattr(sys, "frozen", False)


class Child:
    """A process that runs `prelude`, then `serve(requests, replies)` of `module`."""

    def __init__(self, module: str, prelude: str = "", **environment: str) -> None:
        their_requests, self.requests = Pipe(duplex=False)
        self.replies, their_replies = Pipe(duplex=False)
        for pipe in (self.requests, self.replies):
            with suppress(AttributeError, OSError):  # only Linux can, and it saves most of the system calls
                fcntl.fcntl(pipe.fileno(), fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with their_requests, their_replies:
            fds = [their_requests.fileno(), their_replies.fileno()]
            arguments = map(str, [module, *fds, *filter(None, sys.path)])
            self.process = subprocess.Popen(
                [sys.executable, "-c", _START.format(prelude=prelude), *arguments],
                pass_fds=fds,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, **environment},
            )

    def receive(self, budget: Budget) -> bytes:
        """Wait for the next reply, for as long as the budget lasts."""
        budget.spend()
        while not self.replies.poll(0.1):
            budget.spend()
        return self.replies.recv_bytes()

    def close(self) -> None:
        self.process.kill()
        self.requests.close()
        self.replies.close()
        self.process.wait()


def start_reader(module: str) -> Child:
    """Start a child without which a table cannot be read."""
    with blaming("reader-not-started"):
        if not can_start():
            raise TableError("reader-not-started")
        return Child(module)
