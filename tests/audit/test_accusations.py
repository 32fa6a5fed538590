"""Differences between two runs that are no sign of nondeterministic code."""

import os
from pathlib import Path

import pytest

import runfacts
from tests.fixtures.one_step import rules, step

pytestmark = pytest.mark.usefixtures("with_input")


def test_outputs_of_two_partitions_do_not_accuse_the_code():
    for day in ("monday", "tuesday"):
        with step(outputs={"out": {"path": f"{day}.txt", "partition": day}}):
            Path(f"{day}.txt").write_text(day)
    assert rules(runfacts.compare("out~1", "out")) == {"outputs-differ"}


@pytest.mark.parametrize("narrow", [{"path": "out", "exclude": ["*.log"]}, {"path": "out/*.csv"}])
def test_another_choice_of_files_does_not_accuse_the_code(narrow):
    os.mkdir("out")
    for output in (narrow, "out"):
        with step(outputs={"out": output}):
            Path("out/a.csv").write_text("a")
            Path("out/a.log").write_text("log")
    assert rules(runfacts.compare("out~1", "out")) == {"outputs-differ"}


def test_an_edited_notebook_cell_is_not_accused():
    for text in ("first", "second"):
        cell = (
            "import pathlib, runfacts\n"
            "with runfacts.record('step', inputs={'in': 'in.txt'}, outputs={'out': 'out.txt'}):\n"
            f"    pathlib.Path('out.txt').write_text('{text}')\n"
        )
        exec(cell, {})
    found = rules(runfacts.compare("out~1", "out"))
    assert "outputs-differ" in found
    assert "output-nondeterministic" not in found


def test_incremental_can_be_said_of_an_output_that_is_declared_already():
    Path("out.txt").write_text("start")
    for _ in range(2):
        with step():
            runfacts.current().output("out", "out.txt", incremental=True)
            with open("out.txt", "a") as file:
                file.write("more")
    assert rules(runfacts.compare("out~1", "out")) == {"inputs-differ", "outputs-differ"}


def test_a_step_does_not_reproduce_itself_through_its_file():
    with step() as run:
        Path("out.txt").write_text("out")
    assert rules(runfacts.compare(f".runfacts/manifests/{run.manifest.id}.json", "out")) == {
        "evidence-unresolved"
    }
