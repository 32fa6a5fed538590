"""A step that asks for the home folder, or calls C, says so in `unseen`."""

import pytest

from tests.pycode.test_blocks import run_of
from tests.support import cli

HOME = [
    "with s() as run: put(os.path.expanduser('~'))",
    "from os.path import expanduser as full\nwith s() as run: put(full('~/a'))",
    "with s() as run: put(Path.home().name)",
    "with s() as run: put(Path('~/a').expanduser())",
    "with s() as run: put(os.path.expandvars('$HOME'))",
    "A = Path.home()\nB = A / 'b'\nwith s() as run: put(B)",
    "def home(): return os.environ['HOME']\nA = home()\nwith s() as run: put(A)",
    "A = os.path.expandvars('${HOME}/a')\nwith s() as run: put(A)",
    "with s() as run: os.system('echo $HOME > o.txt')",
    "import subprocess\nwith s(observe='children') as run: subprocess.call('echo ~ > o.txt', shell=True)",
]


@pytest.mark.parametrize("text", HOME, ids=range(len(HOME)))
def test_another_home_is_no_nondeterminism(load, monkeypatch, tmp_path, text):
    for user in "ab":
        monkeypatch.setenv("HOME", str(tmp_path / user))
        run = run_of(load, text, "p")
    answer = cli("why", "o", "--json").json
    assert (answer["status"], answer["causes"]) == ("changed", [])
    assert "HOME" in run.runtime.unseen or "echo" in text


QUIET = [
    "A = Path.home()\nwith s() as run: put(1)",
    "import pandas\nwith s() as run: put(len(pandas.read_csv('~/in.csv')))",
    "A = Path.home() / 'in.csv'\nwith s(inputs={'a': A}) as run: put(A.read_text())",
    "import numpy\nwith s() as run: put(numpy.zeros(1).ctypes.data_as(numpy.ctypeslib.ndpointer()))",
    "import ctypes\nwith s() as run: put(ctypes.c_int32(1).value)",
]


@pytest.mark.parametrize("text", QUIET, ids=range(len(QUIET)))
def test_a_librarys_use_and_a_declared_place_are_not_named(load, monkeypatch, tmp_path, text):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "in.csv").write_text("a\n1\n")
    assert run_of(load, text).runtime.unseen == ()


CALLS = [
    "import ctypes\nwith s() as run: put(ctypes.CDLL(None).creat(b'x', 0o644))",
    "from ctypes import *\nwith s() as run: put(cdll.LoadLibrary(None).creat(b'x', 0o644))",
    "import ctypes\nLIBC = ctypes.CDLL(None)\nwith s() as run: put(LIBC.creat(b'x', 0o644))",
    "def call():\n from cffi import FFI\n return FFI().dlopen(None)\nwith s() as run: put(call())",
    "import numpy as np\nwith s() as run: put(np.ctypeslib.load_library)",
]


@pytest.mark.parametrize("text", CALLS, ids=range(len(CALLS)))
def test_the_projects_own_call_of_c_is_named(load, text):
    assert "a call through ctypes or cffi" in run_of(load, text).runtime.unseen
