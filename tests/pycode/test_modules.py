"""Finding the loaded modules that lie outside the libraries, without going through all of them each time."""

import importlib
import random
import sys

import pytest

from runfacts.pycode.modules import modules_outside_libraries


@pytest.mark.parametrize("seed", range(5))
def test_they_are_found_after_any_imports_reloads_and_removals(tmp_path, monkeypatch, seed):
    chance, names = random.Random(seed), [f"sifted_{number}" for number in range(6)]
    look = "from runfacts.pycode.modules import modules_outside_libraries\nmodules_outside_libraries()\n"
    for name, following in zip(names, [*names[1:], "sys"], strict=True):
        lines = chance.sample([look, f"import {following}\n", "import colorsys\n"], chance.randint(0, 3))
        (tmp_path / f"{name}.py").write_text("".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    try:
        for _ in range(200):
            name = chance.choice([*names, "colorsys"])
            if name not in sys.modules:
                importlib.import_module(name)
            elif chance.random() < 0.3:
                importlib.reload(sys.modules[name])
            else:
                del sys.modules[name]
            if chance.random() < 0.4:
                found = {*modules_outside_libraries()} & {*names, "colorsys"}
                assert found == sys.modules.keys() & names
    finally:
        for name in names:
            sys.modules.pop(name, None)
