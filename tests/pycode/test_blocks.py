"""The code of `with record(...)`: the block, and what it takes from around it."""

import pytest

from runfacts.errors import SettingsError
from runfacts.pycode.edits import changed_parts
from runfacts.settings import load_settings
from tests.pycode.test_reach import EDIT
from tests.support import everything_in

HEAD = """import argparse, contextlib, os, random, time
from pathlib import Path
from runfacts import record
def s(**more): return record("s", outputs={"o": "o.txt"}, **more)
def put(value, name="o.txt"): Path(name).write_text(str(value))
"""


def run_of(load, text, folder=None):
    return load(HEAD + text, folder).run.manifest.run


BLOCKS = {
    "the block": ("with s() as run: put(<1|2>)", ["main.py:(block)"]),
    "a constant": ("A = <1|2>\nwith s() as run: put(A)", ["main.py:(block)"]),
    "another item": ("with s() as run, contextlib.nullcontext(<1|2>) as a: put(a)", ["main.py:(block)"]),
    "a function that it is given": (
        "def go(f):\n with s() as run: put(f())\n return run\nrun = go(lambda: <1|2>)",
        ["main.py:<lambda>"],
    ),
    "a seed in a caller": (
        "def go():\n with s() as run: put(1)\n return run\n"
        "def main():\n random.Random().seed(<1|2>)\n return go()\nrun = main()",
        ["main.py:main.(body)"],
    ),
    "a block behind a wrapper": (
        "@contextlib.contextmanager\ndef step():\n with s() as run: yield run\n"
        "with step() as run: put(<1|2>)",
        ["main.py:(block)"],
    ),
    "a block that is entered by hand": (
        "def go():\n with contextlib.ExitStack() as stack:\n  run = stack.enter_context(s())\n"
        "  put(<1|2>)\n return run\nrun = go()",
        ["main.py:go"],
    ),
    "another block": ("with s():\n a = <1|2>\n put(a)\nwith s() as run:\n a = 3\n put(a)", []),
    "a parameter": ("for a in [<1|2>]:\n with s(parameters={'a': a}) as run: put(a)", []),
}


@pytest.mark.parametrize("name", BLOCKS)
def test_an_edit_changes_the_part_that_holds_it(load, tmp_path, name):
    text, expected = BLOCKS[name]
    before, after = (
        run_of(load, EDIT.sub(side, text), "p").transformation.reached for side in (r"\1", r"\2")
    )
    assert [key.removeprefix("p/") for key in before | after if before.get(key) != after.get(key)] == expected
    changed = changed_parts(before, {"p/main.py": str(tmp_path / "p/main.py")})
    assert {key.removeprefix("p/") for key in changed} >= {*expected}
    assert "given" in name or len(changed) == len(expected)


UNSEEN = {
    "A = 2\nrows = []\nwith s() as run:\n for n in range(A):\n  rows.append(n)\n put(rows)": [],
    "def go(day, out):\n with record('s', outputs={'o': out}, parameters={'d': day}) as run: put(day, out)\n"
    " return run\nrun = go(time.time(), 'x.txt')": [],
    "a = argparse.Namespace(n=time.time(), m=3)\nwith s(parameters={'n': a.n}) as run: put(a.n)": [],
    "r = os.getenv('HOSTNAME', 'x')\nwith s(parameters={'r': r}) as run: put(r)": [],
    "for n in 1, 2:\n with s(parameters={'n': n}) as run:\n  if n: m = 1\n  else: m = 2\n  put(m)": [],
    "for _ in 1, 2:\n with s() as run, contextlib.closing(open('o.txt', 'w')) as f, f: f.write('x')": [],
    "with open(__file__) as f, s() as run: put(f.read())": ["f"],
    "def go(rate):\n with s() as run: put(rate)\n return run\nrun = go(3)": ["rate"],
    "for n in 1, 2:\n with s() as run: put(n)": ["n"],
    "t = time.time()\nwith s() as run: put(t)": ["t"],
    "with s():\n t = time.time()\n put(1)\nwith s() as run: put(t)": ["t"],
    "t = 0\nfor _ in 1, 2:\n with s() as run:\n  t += 1\n  put(t)": ["t"],
    "def go(f):\n with s() as run: put(f())\n return run\nfor n in 1, 2: run = go(lambda: n)": ["n"],
    "class J:\n def go(self):\n  with s() as run: put(self.n)\n  return run\n"
    "j = J()\nj.n = 4\nrun = j.go()": ["self"],
    "exec('with s() as run: put(1)')": ["code that is in no file"],
}


@pytest.mark.parametrize("text", UNSEEN, ids=range(len(UNSEEN)))
def test_a_value_from_around_the_block_is_accounted_for_or_unseen(load, text):
    assert list(run_of(load, text).runtime.unseen) == UNSEEN[text]


def test_the_calling_file_and_its_helpers_are_code_as_they_were_loaded(load):
    text = (
        "import m, unused\nwith s(): put(1)\nPath(m.__file__).write_text('')\n"
        "with s(code=CODE) as run: put(m.f())\n#file m.py\ndef f(): return 1\n#file unused.py\n"
    )
    for code, is_observed in (("None", True), ("__file__", False)):
        entries = run_of(load, text.replace("CODE", code)).transformation.code
        found = {entry.path.partition("/")[2]: entry for entry in entries}
        assert {name: entry.observed for name, entry in found.items()} == {
            "main.py": is_observed,
            "m.py": True,
        }
        assert found["m.py"].bytes == len("def f(): return 1\n")


def test_a_variable_that_may_be_read_is_a_parameter_of_the_steps_that_use_it(load, monkeypatch, tmp_path):
    for name in ("REGION", "OTHER", "ZONE"):
        monkeypatch.setenv(name, f"planted {name}!")
    text = "with s(read=['REGION', 'OTHER', 'UNSET']) as run:\n"
    text += " put([os.getenv('REGION'), os.getenv('UNSET'), os.getenv('ZONE')])"
    run = run_of(load, text)
    assert {found.name: found.value for found in run.parameters} == {
        "REGION": "planted REGION!",
        "UNSET": None,
    }
    assert run.runtime.unseen == ("ZONE",)
    assert "planted ZONE" not in str(everything_in(tmp_path / ".runfacts"))


def test_a_name_that_sounds_secret_may_not_be_read():
    with pytest.raises(SettingsError, match="read names 'DB_PASSWORD', which sounds like a secret"):
        load_settings({"parameters": {"read": ["REGION", "DB_PASSWORD"]}})
