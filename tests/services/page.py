"""The commands of docs/deployment.md, read from the page."""

import os
import subprocess
import sys
from pathlib import Path

from tests import manual
from tests.support import Result

PAGE = (manual.DOCS / "deployment.md").read_text()


def blocks(language):
    return manual.blocks("deployment.md", language)


def moved(text, places):
    """Put the tests' own places where the page names others."""
    for shown, ours in places.items():
        text = text.replace(shown, str(ours))
    return text


def in_shell(script, places, *, cwd=None, env=None):
    """Run with no AWS set-up but that of `env` and of the script itself."""
    variables = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        **(env or {}),
    }
    command = ["sh", "-ec", moved(script, places)]
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, check=False)
    return Result(done.returncode, done.stdout, done.stderr)
