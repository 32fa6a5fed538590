"""Run real Meltano, from its own environment, where it can reach no host."""

import os
import subprocess
from pathlib import Path

_NO_NETWORK = """
import sys

def refuse(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        raise OSError("no network")

sys.addaudithook(refuse)
"""


class Meltano:
    def __init__(self, scratch):
        default = Path(__file__).resolve().parents[2] / ".venv-meltano/bin/meltano"
        self.program = Path(os.environ.get("MELTANO_BIN") or default).absolute()
        if not self.program.exists():
            raise FileNotFoundError(f"{self.program} is missing: install Meltano there, or set MELTANO_BIN")
        self.python = self.program.with_name("python")
        (Path(scratch) / "sitecustomize.py").write_text(_NO_NETWORK)
        self.environment = {
            "PATH": os.pathsep.join([str(self.program.parent), os.defpath]),
            "HOME": str(scratch),
            "PYTHONPATH": str(scratch),
            "MELTANO_SEND_ANONYMOUS_USAGE_STATS": "false",
            "MELTANO_CLI_DISABLE_VERSION_CHECK": "true",
            "MELTANO_AUTO_INSTALL": "false",
        }

    def run(self, *arguments, cwd=None, program=None, **variables):
        done = subprocess.run(
            [program or self.program, *arguments],
            cwd=cwd,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            raise RuntimeError(done.stderr[-1000:])
        return done.stdout
