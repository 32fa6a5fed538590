"""An operator's arguments, as they are written. `<a|b>` is an edit from a to b."""

import pytest

from runfacts.pycode.edits import changed_parts
from runfacts.pycode.reach import Tracer
from tests.pycode.test_reach import EDIT

HEAD = """import os
from pathlib import Path
made = {}
def Bash(task_id, **arguments): made[task_id] = arguments
"""


def reach_of(load, text):
    """Trace the task "a". As in Airflow, a value goes along only if the source spells it out."""
    main = load(HEAD + text)
    tracer = Tracer(main.__file__, {})
    given = {name: value if repr(value) in text else None for name, value in main.made["a"].items()}
    tracer.add_operator("Bash", "a", given)
    reach = tracer.reach()
    parts = {f"main.py:{name}" if file else name: digest for (file, name), digest in reach.parts.items()}
    return parts, reach.unseen, main.__file__


EDITS = {
    "Bash(task_id='a', command='<x|y>', cwd='z')": ["argument command"],
    "N = <1|2>\nBash(task_id='a', command=f'head -{N}')": ["argument command"],
    "def f(): return 'x' * <1|2>\nBash(task_id='a', command=f())": ["main.py:f"],
    "for n in 'ab': Bash(task_id=f'{n}', command=f'<x|y> {n}')": ["argument command"],
    "def make(n, c): Bash(task_id=n, command=c)\nmake('a', '<x|y>')": ["argument command"],
    "def make(n, c): Bash(task_id=n, command=c)\nmake('a', 'z')\nmake('b', '<x|y>')": [],
    "Bash(task_id='a', command='z')  # <x|y>\nBash(task_id='b', command='<x|y>')": [],
    "Bash(task_id='a', command='<x|y>')\nBash(task_id='b', command='x')": ["argument command"],
    "Bash(task_id='a', command='<x|y> --password {{ conn.db.password }}')": ["argument command"],
    "Bash(task_id='a', command='z', password='<x|y>')": ["main.py:(operator)"],
    "PW = '<x|y>'\nBash(task_id='a', cwd=f'/{PW}', command=f'login {PW}')": ["main.py:(operator)"],
}


@pytest.mark.parametrize("text", EDITS, ids=range(len(EDITS)))
def test_an_edit_changes_the_argument_that_holds_it(load, text):
    (before, unseen, _), (after, _, file) = (reach_of(load, EDIT.sub(side, text)) for side in (r"\1", r"\2"))
    assert ([key for key in before | after if before.get(key) != after.get(key)], unseen) == (
        EDITS[text],
        set(),
    )
    if "make" not in text:
        assert changed_parts(before, {"main.py": file}, "a") == EDITS[text]


def test_a_value_from_outside_is_unseen_and_in_no_digest(load, monkeypatch):
    text = "Bash(task_id='a', command=f'run {os.getenv(\"MODE\")}', cwd=Path(__file__).read_text())"
    found = []
    for mode in ("fast", "slow"):
        monkeypatch.setenv("MODE", mode)
        found.append(reach_of(load, text)[:2])
    assert found[0] == found[1]
    assert found[0][1] == {"MODE", "cwd"}


def test_a_secret_that_is_the_only_argument_gets_no_digest(load):
    first, second = (reach_of(load, f"Bash(task_id='a', password='{word}')")[:2] for word in "xy")
    assert first == second
    assert first[1] == {"password"}
