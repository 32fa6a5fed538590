"""Helpers for driving runfacts as a user does."""

import contextlib
import io
import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from runfacts.cli.main import main

REPOSITORY = Path(__file__).resolve().parents[1]
RUNFACTS = [sys.executable, "-m", "runfacts.cli"]


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rules(self):
        return sorted({finding["ruleId"] for finding in self.json["findings"]})

    @property
    def verdict(self):
        """The exit code, then the distinct rule ids."""
        return (self.code, *self.rules)

    def messages(self, rule):
        return [finding["message"] for finding in self.json["findings"] if finding["ruleId"] == rule]


def cli(*arguments):
    """Run a command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        code = main([str(argument) for argument in arguments])
    return Result(code, out.getvalue(), err.getvalue())


def cli_process(*arguments, cwd=None, env=None, **options):
    """Run a command in a process of its own."""
    done = subprocess.run(
        [*RUNFACTS, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        **options,
    )
    return Result(done.returncode, done.stdout, done.stderr)


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def stored_manifests(store):
    """Every manifest in a local store, as JSON, oldest first."""
    manifests = [json.loads(path.read_bytes()) for path in Path(store).glob("manifests/*.json")]
    return sorted(manifests, key=lambda manifest: manifest["run"]["recordedAt"])


def everything_in(folder):
    """The names and bytes of all files below a folder, to search for a planted secret."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return b"\n".join(os.fsencode(path.relative_to(folder)) + b"\n" + path.read_bytes() for path in files)


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
