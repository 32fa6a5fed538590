"""A wheel and a git URL each give a working CLI, outside the checkout and with no orchestrator."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import REPOSITORY, write

UV = Path(sys.executable).with_name("uv")


def run(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_core_installs_and_runs_alone(describe, source):
    if source == "wheel":
        run(UV, "build", "--quiet", "--wheel", "--out-dir", "dist", REPOSITORY)
        [requirement] = Path("dist").glob("*.whl")
    elif (REPOSITORY / ".git").exists():
        requirement = f"runfacts @ git+{REPOSITORY.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    run(UV, "venv", "--quiet", "--python", sys.executable, "env")
    run(UV, "pip", "install", "--quiet", "--python", "env/bin/python", requirement)
    installed = {
        one["name"]
        for one in json.loads(run(UV, "pip", "list", "--python", "env/bin/python", "--format=json"))
    }
    assert installed - {"tomli", "markdown-it-py", "mdurl", "pygments", "typing-extensions"} == {
        "runfacts", "blake3", "msgspec", "rfc8785", "rich", "sqlglot"
    }  # fmt: skip

    write("x", "1")
    run("env/bin/runfacts", "record", "--run", describe({"x": "x"}), "--out", "m.json")
    assert json.loads(run("env/bin/runfacts", "verify", "m.json"))["status"] == "pass"
    run("env/bin/runfacts", "report", "m.json", "--out", "page.html")  # needs the packaged style and script

    for content in ("1", "2"):
        write("source", content)
        run("env/bin/runfacts", "run", "--", "cp", "source", "copy")
    [cause] = json.loads(run("env/bin/runfacts", "why", "copy", "--json"))["causes"]
    assert cause["kind"] == "source"
    [dataset] = json.loads(run("env/bin/runfacts", "status", "--json"))["datasets"]
    assert (dataset["id"], dataset["state"]) == ("copy", "ok")
    assert os.path.realpath("env") in run("env/bin/python", "-c", "import runfacts; print(runfacts.__file__)")
