"""Reading a page of the manual, and doing what it says.

A block whose first line is a comment with a file's name is that file. In a `console` block a command starts
with `$ `, and what follows is its output, where `...` stands for any text. An `sh` block holds only commands.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support import REPOSITORY, write

DOCS = REPOSITORY / "docs"
README = REPOSITORY / "README.md"

_EXIT_CODES = {"FAIL": 1, "INCOMPLETE": 2}
_DIGEST_OR_TIME = re.compile(r"\b[0-9a-f]{8,}\b|[\d-]{10} [\d:]{8}Z")
_ELLIPSIS = re.compile(r"(?<![^\s(#])\.\.\.")  # but not the dots in a plan's file name


class Command(NamedTuple):
    line: str
    shown: str | None  # None in an sh block

    @property
    def exit_code(self):
        """The one that goes with the output shown."""
        shown = self.shown or ""
        return 1 if "    fix: " in shown else _EXIT_CODES.get(shown.partition(" ")[0], 0)

    def check(self, code, out, err):
        assert code == self.exit_code, f"$ {self.line}\n{(out + err)[-4000:]}"
        if self.shown is None:
            return
        # On a terminal these three leave out the JSON on stdout.
        printed = err if re.match(r"runfacts (record|verify|compare) ", self.line) else err + out
        gap = r"(?:.*\n)*?"
        parts = [
            gap if line == "..." else ".*".join(map(re.escape, _ELLIPSIS.split(line))) + r"\n"
            for line in _lines(self.shown)
        ]
        assert re.fullmatch("".join(parts), "".join(f"{line}\n" for line in _lines(printed))), (
            f"$ {self.line}\n{printed}\nbut the page shows\n{self.shown}"
        )


def _lines(text):
    """Without what differs on every run."""
    return _DIGEST_OR_TIME.sub("#", text.strip()).splitlines()


def blocks(page, language):
    """`page` is a path, or the name of a file in docs/. `language` is a regular expression."""
    return re.findall(rf"^```(?:{language})\n(.*?)^```", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    found = []
    for block in blocks(page, "sh|console"):
        joined = block.replace("\\\n", " ")
        if joined.startswith("$ "):
            found += [Command(*one.split("\n", 1)) for one in re.split(r"(?m)^\$ ", joined)[1:]]
        else:
            found += [Command(line, None) for line in joined.splitlines() if line]
    return found


def save_files(page):
    """Write the page's files into the working directory."""
    for block in blocks(page, r"\w+"):
        if name := re.match(r"# ([\w/]+\.\w+)\n", block):
            write(name[1], block)


def type_in(typed, **variables):
    """Run commands in one shell, in the working directory, and hold each against what its page shows."""
    assert typed
    own = ("AIRFLOW", "DAGSTER_HOME", "FLIGHTS", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(own)}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        write(f"{scratch}/dagster.yaml", "telemetry:\n  enabled: false\n")
        environment |= {"DAGSTER_HOME": scratch, "SCRATCH": scratch, **variables}
        script = "".join(
            f'{{ {command.line}\n}} >"$SCRATCH/{n}.out" 2>"$SCRATCH/{n}.err"; echo $? >"$SCRATCH/{n}.code"\n'
            for n, command in enumerate(typed)
        )
        subprocess.run(["sh", "-c", script], env=environment, stdin=subprocess.DEVNULL, check=True)
        for n, command in enumerate(typed):
            code, out, err = (Path(scratch, f"{n}.{part}").read_text() for part in ("code", "out", "err"))
            command.check(int(code), out, err)


def follow(page):
    """Do all that a page says, as a reader at a terminal would."""
    save_files(page)
    type_in(commands(page))
