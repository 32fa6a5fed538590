"""Which loaded modules count as the project's, and what is read from their source and beside it."""

import json
import subprocess
import sys
import time

import pytest

from runfacts.pycode.literals import written_strings
from runfacts.recording.runtime import installed_packages
from tests.support import write

A_TICK = 0.03  # of the clock that stamps files
LIST_TWICE = """
import json, sys
from runfacts.pycode.project import project_listing
sys.path.insert(0, "")
exec(input())
project_listing(".")
exec(input())
print(json.dumps([name for name, _, _ in project_listing(".") if name != "-c"]))
"""


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ("import email.mime.text", "import xml.dom.minidom", []),
        ("import shop.rules", "import email.mime.text", ["shop/__init__.py", "shop/rules.py"]),
        ("import shop", "import shop.rules", ["shop/__init__.py", "shop/rules.py"]),
        ("import loose.extra", "pass", ["loose/extra.py"]),
        ("import email.utils; email.__path__.append('loose')", "import email.extra", ["loose/extra.py"]),
        ("import email.utils", "email.__path__.append('loose'); import email.extra", ["loose/extra.py"]),
        ("import shop.rules", "del sys.modules['shop.rules']", ["shop/__init__.py"]),
        ("import shop; sys.modules['blocked.part'] = None", "pass", ["shop/__init__.py"]),
    ],
)
def test_a_module_belongs_by_where_its_file_lies(here, first, later, expected):
    for name in ("shop/__init__.py", "shop/rules.py", "loose/extra.py"):
        write(name, "")
    command = [sys.executable, "-c", LIST_TWICE]
    done = subprocess.run(command, input=f"{first}\n{later}\n", capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == expected


def test_a_source_file_is_read_again_when_it_changes(here):
    file = str(here / "job.py")
    assert written_strings([file]) == set()
    write(file, "dict(region='eu')")
    assert written_strings([file]) == {"region", "eu"}
    time.sleep(A_TICK)
    write(file, "'cut off")
    assert written_strings([file]) == set()


def test_packages_are_listed_again_after_an_install_and_the_first_folder_wins(here, monkeypatch):
    write("first/Shop_Rules-1.0.dist-info/METADATA", "")
    write("second/shop.rules-2.0.dist-info/METADATA", "")
    monkeypatch.setattr(sys, "path", [str(here / name) for name in ("first", "missing", "second")])
    assert installed_packages() == {"shop-rules": "1.0"}
    time.sleep(A_TICK)
    write("second/rates-3.1-py3.11.egg-info", "")
    assert installed_packages() == {"shop-rules": "1.0", "rates": "3.1"}
