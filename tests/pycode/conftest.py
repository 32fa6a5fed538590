import importlib
import itertools
import sys
import textwrap

import pytest


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Write a project into a folder of its own, and import its module `main` afresh."""
    count, before = itertools.count(), set(sys.modules)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)

    def forget():
        for name in set(sys.modules) - before:
            names = vars(sys.modules[name])
            if str(tmp_path) in str(names.get("__file__") or names.get("__path__")):
                del sys.modules[name]

    def load(text, folder=None):
        """A line `#file NAME` starts another file."""
        folder = tmp_path / (folder or f"project{next(count)}")
        for piece in f"main.py\n{textwrap.dedent(text)}".split("#file "):
            name, _, source = piece.partition("\n")
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(source)
        forget()
        sys.path[:] = [str(folder), *(place for place in sys.path if str(tmp_path) not in place)]
        importlib.invalidate_caches()
        return importlib.import_module("main")

    yield load
    forget()
