"""How often a step reads the store's records, and what it does with one that was cut off."""

import os
from pathlib import Path

import pytest

import runfacts
from runfacts.cli.main import main
from runfacts.store.local_backend import LocalBackend
from tests.fixtures.one_step import describe, step

pytestmark = pytest.mark.usefixtures("with_input")


@pytest.mark.parametrize("edited", [False, True])
def test_the_records_of_a_producer_of_many_inputs_are_read_once(edited, monkeypatch):
    paths = [f"part{number}.txt" for number in range(20)]
    for half in (paths[::2], paths[1::2]):
        with step(outputs={path: path for path in half}):
            for path in half:
                Path(path).write_text(path)
    for path in paths if edited else ():
        Path(path).write_text("edited")
    keys, read = [], LocalBackend.read
    monkeypatch.setattr(
        LocalBackend, "read", lambda self, key, most: keys.append(key) or read(self, key, most)
    )
    with step(inputs={path: path for path in paths}):
        pass
    assert len(keys) == len(set(keys)) >= 2


def test_recording_again_mends_a_listing_that_was_cut_off():
    os.mkdir("out")
    Path("out/a.txt").write_text("a")
    words = describe(outputs=[{"id": "out", "path": "out"}])
    assert main(words) == 0
    [listing] = Path(".runfacts/listings").rglob("*.json")
    listing.write_text("[[")
    assert main(words) == 0
    assert runfacts.verify("dataset:out")
