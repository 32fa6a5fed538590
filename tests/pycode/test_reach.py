"""What a function reaches. In each project, `<a|b>` is an edit from a to b."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runfacts
from runfacts.pycode.edits import changed_parts
from runfacts.pycode.names import MOST_BYTES
from runfacts.pycode.packages import distributions_of
from runfacts.pycode.reach import Tracer
from runfacts.pycode.scopes import Module
from runfacts.pycode.syntax import Scan

EDIT = re.compile(r"<([^<>|]*)\|([^<>|]*)>")


def reach_of(main):
    tracer = Tracer(main.__file__, {})
    tracer.add_code(main.step)
    return tracer.reach()


def parts_of(main):
    folder = os.path.dirname(main.__file__)
    return {
        f"{os.path.relpath(file, folder)}:{name}": digest
        for (file, name), digest in reach_of(main).parts.items()
    }


EDITS = {
    # What is reached.
    "own body": ("def step(): return <1|2>", "main.py:step"),
    "a helper": ("def f(): return <1|2>\ndef step(): return f()", "main.py:f"),
    "a constant": ("A = <1|2>\nB = A * 2\ndef step(): return B", "main.py:step"),
    "a constant of another file": (
        "from k import A\ndef step(): return A\n#file k.py\nA = <1|2>",
        "main.py:step",
    ),
    "a changed constant": ("A = {}\nA['x'] = <1|2>\ndef step(): return A", "main.py:step"),
    "a module's member": ("import m\ndef step(): return m.f()\n#file m.py\ndef f(): return <1|2>", "m.py:f"),
    "an import in the body": (
        "def step():\n from m import f\n return f()\n#file m.py\ndef f(): return <1|2>",
        "m.py:f",
    ),
    "a package's export": (
        "from p import f\ndef step(): return f()\n#file p/__init__.py\nfrom .f import f\n"
        "#file p/f.py\nfrom . import g\ndef f(): return g.g()\n#file p/g.py\ndef g(): return <1|2>",
        "p/g.py:g",
    ),
    "a namespace package": (
        "import n.m\ndef step(): return n.m.f()\n#file n/m.py\ndef f(): return <1|2>",
        "n/m.py:f",
    ),
    "a star import": ("from m import *\ndef step(): return f()\n#file m.py\ndef f(): return <1|2>", "m.py:f"),
    "a library's import": ("from math import <floor|ceil> as f\ndef step(): return f(1)", "main.py:step"),
    "a base class": (
        "class A:\n def f(self): return <1|2>\nclass B(A): pass\ndef step(): return B().f()",
        "main.py:A",
    ),
    "a default": ("A = <1|2>\ndef step(a=A): return a", "main.py:step"),
    "a decorator": (
        "def d(f):\n def w(): return f() * <1|2>\n return w\n@d\ndef step(): return 1",
        "main.py:d",
    ),
    "a condition": ("if 1 + <1|2>:\n A = 1\nelse:\n A = 2\ndef step(): return A", "main.py:step"),
    "a seed": ("import random\nrandom.Random().seed(<1|2>)\ndef step(): return 1", "main.py:(module)"),
    "an assignment that seeds": (
        "import random\ndef s(): random.Random().seed(<1|2>)\n_ = s()\ndef step(): return 1",
        "main.py:s",
    ),
    "a module that is only loaded": (
        "import patch\ndef step(): return 1\n#file patch.py\nint(<1|2>)",
        "patch.py:(module)",
    ),
    "a factory's argument": (
        "def make(n):\n def inner(): return n\n return inner\nstep = make(<1|2>)",
        "main.py:make.inner",
    ),
    "a partial's argument": (
        "from functools import partial\ndef f(n): return n\nstep = partial(f, <1|2>)",
        "main.py:f",
    ),
    "a lambda": ("step = lambda: <1|2>", "main.py:<lambda>"),
    "a member by name": (
        "import m\ndef step(): return getattr(m, 'f')()\n#file m.py\ndef f(): return <1|2>",
        "m.py:f",
    ),
    "globals()": ("g = lambda: 1\ndef f(): return <1|2>\ndef step(): return globals()['f']()", "main.py:f"),
    "a module by name": (
        "import importlib\ndef step(): return importlib.import_module('m').f()\n"
        "#file m.py\ndef f(): return <1|2>",
        "m.py:f",
    ),
    "a registry": (
        "R = {}\ndef add(f): R[f.__name__] = f\n@add\ndef g(): return <1|2>\ndef step(): return R['g']()",
        "main.py:g",
    ),
    "single dispatch": (
        "import functools\n@functools.singledispatch\ndef f(x): pass\n@f.register\n"
        "def _(x: int): return <1|2>\ndef step(): return f(1)",
        "main.py:_",
    ),
    # What is not.
    "a comment": ("def step(): return 1  # <a|b>", None),
    "a docstring": ("'<a|b>'\ndef step():\n '<a|b>'\n return 1", None),
    "layout": ("def step(): return <['a',1]|[\n  \"a\",\n  (1),\n]>", None),
    "another function": ("<|\n\n>def f(): return <1|2>\ndef step(): return 1", None),
    "another constant": ("from k import A\ndef step(): return A\n#file k.py\nB = <1|2>\nA = 1", None),
    "a global that a local hides": ("a = <1|2>\ndef step():\n a = 3\n return [a for a in [a]]", None),
    "another call of a factory": (
        "def make(n):\n def inner(): return n\n return inner\nstep = make(7)\nother = make(<1|2>)",
        None,
    ),
    "the main program of a module": ("def step(): return 1\nif __name__ == '__main__': int(<1|2>)", None),
    "another asset": (
        "import dagster as dg\n@dg.asset\ndef a(): return <1|2>\n"
        "@dg.asset(deps=[a], description='<a|b>')\ndef b(): return 1\n"
        "defs = dg.Definitions(assets=[a, b])\nstep = b.op.compute_fn.decorated_fn",
        None,
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_changes_the_part_that_holds_it_if_that_is_reached(load, name):
    text, expected = EDITS[name]
    before = parts_of(load(EDIT.sub(r"\1", text)))
    main = load(EDIT.sub(r"\2", text))
    after = parts_of(main)
    assert before.keys() == after.keys()
    assert [key for key in before if before[key] != after[key]] == ([expected] if expected else [])

    files = {key.partition(":")[0]: str(Path(main.__file__).parent / key.partition(":")[0]) for key in before}
    if "factory" not in name and "partial" not in name:  # the files alone do not tell those
        assert changed_parts(before, files) == ([expected] if expected else [])


PLAIN = """
import collections, datetime, logging, os, re
from pathlib import Path
import yaml
log = logging.getLogger(__name__)
HERE = Path(__file__).parent
DATA = os.path.join(os.getenv("PWD", "/"), "data")
WORD = re.compile("[a-z]+")
START = datetime.date(2024, 1, 1) + datetime.timedelta(days=1)
RATES = {"a": 1.5, "b": [1, 2]}
NAMES = sorted(name.upper() for name in RATES)
Row = collections.namedtuple("Row", "a b")
UNUSED = os.getenv("UNUSED"), datetime.datetime.now()
class Limits:
    most = 3
def step():
    log.info("%s", yaml.safe_load(open(HERE / "x")))
    return DATA, WORD, START, RATES, NAMES, Row, Limits.most
"""
UNSEEN = {
    PLAIN: [],
    "import os\ndef step(): return os.environ['A'], os.getenv('B'), os.environ.get('C')": ["A", "B", "C"],
    "import k\ndef step(): return k.R\n#file k.py\nfrom os import getenv\nR = int(getenv('A', 2))": ["A"],
    "import os\ndef env(n): return os.getenv(n)\ndef step(): return env('A')": ["environment variables"],
    "import os\nif os.getenv('A'):\n R = 1\nelse:\n R = 2\ndef step(): return R": ["A"],
    "import os, random\nrandom.Random().seed(os.getenv('A'))\ndef step(): return 1": ["A"],
    "from pathlib import Path\nT = Path(__file__).read_text()\ndef step(): return T": ["T"],
    "def get():\n with open(__file__) as f: return len(f.name)\nT = get()\ndef step(): return T": ["T"],
    "with open(__file__) as f:\n T = list(f)\ndef step(): return T": ["f"],
    "import time\nT = time.time()\ndef step(): return T": ["T"],
    "import sys\nT = sys.argv[0:]\ndef step(): return T": ["T"],
    "import datetime\ndef step(day=datetime.date.today()): return day": ["step"],
    "import datetime, functools\n@functools.cache\ndef step(day=datetime.date.today()): return day": ["step"],
    "import datetime\nclass C:\n day = datetime.date.today()\ndef step(): return C.day": ["C"],
    "import sys\nclass C: pass\nC.day = sys.argv[0]\ndef step(): return C.day": ["C"],
    "import functools\n@functools.lru_cache(1)\ndef get(): return open(__file__).read()\n"
    "@functools.cache\ndef pure(): return 1\ndef step(): return get(), pure()": ["get"],
    "R = 1\ndef configure():\n global R\n R = 2\nconfigure()\ndef step(): return R": ["R"],
    "import k\ndef f(): k.R = 2\n_ = f()\ndef step(): return k.R\n#file k.py\nR = 1": ["R"],
    "R = dict(a=1)\ndef other(): R['a'] = 2\ndef step(): return R": ["R"],
    "import os\ndef make(n):\n def inner(): return n\n return inner\nstep = make(os.getenv('A', 'x'))": ["n"],
    "import importlib\ndef step(name): return importlib.import_module(name)": [
        "code that is imported by name"
    ],
    "def step():\n import nowhere\n return nowhere.f()": ["module nowhere"],
}


@pytest.mark.parametrize("text", UNSEEN, ids=range(len(UNSEEN)))
def test_what_the_source_does_not_tell_is_unseen_and_nothing_else(load, text):
    assert sorted(reach_of(load(text)).unseen) == UNSEEN[text]


def test_tracing_imports_nothing(load):
    main = load("def step():\n import lazy\n return lazy.f()\n#file lazy.py\nraise SystemExit\ndef f(): pass")
    assert "lazy.py:f" in parts_of(main)
    assert "lazy" not in sys.modules


def test_code_that_cannot_be_traced_is_unseen(load):
    for body in (
        f"\n import big\n return big.f()\n#file big.py\n{'#' * MOST_BYTES}",
        f"return {'lambda: ' * 400}1",
    ):
        reach = reach_of(load(f"def step(): {body}"))
        assert (reach.parts, reach.unseen) == ({}, {"code that could not be traced"})


def test_a_distribution_that_lies_beside_the_project_is_a_library(load):
    main = load(
        "import geo, own\ndef step(): return geo.f(), own.f()\n#file own.py\ndef f(): pass\n"
        "#file geo/__init__.py\ndef f(): pass\n#file pygeo-1.0.dist-info/RECORD\ngeo/__init__.py,,\n"
    )
    assert {key.partition(":")[0] for key in parts_of(main)} == {"main.py", "own.py"}
    assert distributions_of(reach_of(main).libraries) == ("pygeo",)


def test_a_file_has_one_digest_however_it_was_saved():
    text = "# coding: {}\ndef step():\n    return '''é\n'''\n"
    sources = [text.format("utf-8").encode("utf-8-sig"), text.format("latin-1").encode("latin-1")]
    sources.append(text.format("utf-8").replace("\n", "\r\n").replace("    ", "\t").encode())
    assert len({Module("f.py", source).scope.units[0].digest for source in sources}) == 1


def test_a_librarys_name_leads_to_its_distribution(load):
    assert distributions_of(reach_of(load(PLAIN)).libraries) == ("pyyaml",)
    names = ["airflow.providers.standard.operators.bash", "airflow.sdk.task", "dagster_dbt.x", "dateutil.tz"]
    expected = (
        "apache-airflow-providers-standard",
        "apache-airflow-task-sdk",
        "dagster-dbt",
        "python-dateutil",
    )
    assert distributions_of(names) == expected


EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "1", "1.0", "'1'", "'a'", "b'a'", "None", "True", "f'a{b}'", "f'{b}a'"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [
                *(
                    "({}+{})",
                    "({}-{})",
                    "[{},{}]",
                    "({},{})",
                    "({})[{}]",
                    "({})({})",
                    "({})(a={})",
                    "({}).a({})",
                ),
                *("a[{}:{}]", "a[:{}:{}]", "{{{}:{}}}", "(lambda a={}:{})", "[{} for a in {}]", "({})(*{})"),
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=4,
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(EXPRESSIONS, min_size=20, max_size=40))
def test_two_expressions_have_one_digest_only_if_they_are_one(texts):
    trees = [ast.parse(text, mode="eval") for text in texts]
    pairs = {(Scan([tree]).digest, ast.dump(tree)) for tree in trees}
    assert len(pairs) == len({digest for digest, _ in pairs}) == len({dump for _, dump in pairs})


# It stands in for the hash, so that the other Pythons need nothing installed.
ON_ANOTHER_PYTHON = """
import ast, hashlib, pathlib, sys, types
core = pathlib.Path(sys.argv[1])
for name in "runfacts", "runfacts.model", "runfacts.model.canonical":
    sys.modules[name] = types.ModuleType(name)
sys.modules["runfacts"].__path__ = [str(core)]
sys.modules["runfacts.model.canonical"].new_hasher = lambda algorithm, data: hashlib.sha256(data)
from runfacts.pycode.syntax import Scan
sources = [file.read_bytes() for file in sorted(core.glob("pycode/*.py"))]
for source in *sources, sys.argv[2]:
    print(Scan(ast.parse(source).body).digest)
"""
AWKWARD = r"""
x = f"{a!r:>{w}} {b=}" "c" f"" f"{{{d:{e}.{g}}}}", u"\U0001fae8", 0x10, -1j, ...
match x:
    case {"a": [1, *rest], **more} if rest: pass
    case C(b=None) | True: pass
async def f(a, /, *b, c, d=1, **e) -> int:
    async with (a as g, b): return [h async for h in g if (i := h)]
"""


def test_every_python_gives_one_digest():
    versions = Path.home() / ".pyenv/versions"
    pythons = [
        next(versions.glob(f"3.{minor}.*/bin/python"), None) or shutil.which(f"python3.{minor}")
        for minor in range(10, 14)
    ]
    if sum(map(bool, pythons)) < 2:
        pytest.skip("needs two of Python 3.10 to 3.13")
    arguments = ["-I", "-c", ON_ANOTHER_PYTHON, os.path.dirname(runfacts.__file__), AWKWARD]
    assert len({subprocess.check_output([python, *arguments]) for python in filter(None, pythons)}) == 1
