"""Preparing a process that forks a child for each step."""

import subprocess
import sys

PROGRAM = """
import os, re
from runfacts.recording.preload import preload
from runfacts.model.policy import Argument, disclose
from runfacts.settings import Settings
from runfacts.store.layout import parse_key

preload()
before = len(re._cache)
disclose([Argument("command", "python load.py --day 2024-03-01 > out/a.csv", "literal")], Settings())
parse_key("attempts/abc/abc" + "0" * 56 + ".start.json")
print(len(re._cache) - before, os.listdir())
"""


def test_a_child_has_no_usual_pattern_left_to_compile_and_no_file_is_left(tmp_path):
    places = dict.fromkeys(("TMPDIR", "HOME"), str(tmp_path))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, env=places, capture_output=True, check=True
    )
    assert (done.stdout, done.stderr) == (b"0 []\n", b"")
