"""A file of a secret's size loses its digest only where a command may have copied the secret."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from blake3 import blake3

from tests.observing.test_files import ids, observed
from tests.support import everything_in, write

pytestmark = pytest.mark.usefixtures("here")
SECRET = "hunter2"
PRINT = [sys.executable, "-c", "print(open('.env').read(), end='')"]
COPY = [sys.executable, "-c", "import shutil, sys; shutil.copy('.env', sys.argv[1])"]


def into_an_open_file():
    with open("out", "w") as stream:
        subprocess.run(PRINT, stdout=stream, check=True)


COPIES = {
    "by name": lambda: os.system("cp .env out"),
    "over the step's own file": lambda: (write("out", "1"), subprocess.call([*COPY, "out"])),
    "into an open file": into_an_open_file,
    "through a pipe": lambda: Path("out").write_bytes(subprocess.check_output(PRINT)),
    "and renamed": lambda: (subprocess.call([*COPY, "a"]), os.rename("a", "out")),
    "and copied again": lambda: (subprocess.call([*COPY, "a"]), shutil.copy("a", "out"), os.remove("a")),
}


@pytest.mark.parametrize("observe", [True, "children"])
@pytest.mark.parametrize("name", COPIES)
def test_a_commands_copy_gets_no_digest_and_the_user_is_told(name, observe, caplog):
    secret = write(".env", SECRET)
    run = observed(lambda: (secret.read_text(), COPIES[name]()), observe=observe)
    assert blake3(SECRET.encode()).hexdigest().encode() not in everything_in(".runfacts")
    assert "the secret-sized output out" in run.runtime.unseen
    assert caplog.text.count("out gets no digest") == 1


def test_what_python_wrote_beside_a_harmless_command_is_an_output():
    def work():
        Path(".env").read_text()
        write("before", "1234567")
        subprocess.run(["cp", "in", "copy"], check=True)
        write("after", "7654321")

    write(".env", SECRET)
    write("in", "1")
    assert ids(observed(work).outputs) == ["after", "before", "copy"]
