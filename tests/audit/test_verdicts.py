"""When compare says reproduced, and when it accuses the code."""

import socket
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from runfacts.model.manifest import (
    Context,
    Entry,
    Gap,
    Parameter,
    Run,
    Runtime,
    SecretRef,
    Transformation,
    encode,
    seal,
)
from tests.support import cli, write


def entry(name, digit="1", **keys):
    return Entry(**{"id": name, "path": name, "kind": "file", "digests": {"blake3": digit * 64}, **keys})


RUNTIME = Runtime(python="3.11.0", packages={"pandas": "2.0"}, revision="a" * 40, project="a" * 64)
BASE = Run(
    run_id="1",
    transformation=Transformation(id="t"),
    inputs=(entry("in"),),
    outputs=(entry("out"),),
    context=Context(orchestrator="test"),
    runtime=RUNTIME,
    observed=True,
)
OTHER_OUTPUT = {"outputs": (entry("out", "2"),)}


def compare(candidate, both=None):
    baseline = replace(BASE, **both or {})
    write("a.json", encode(seal(baseline)))
    write("b.json", encode(seal(replace(baseline, **candidate))))
    result = cli("compare", "a.json", "b.json")
    result.said = tuple(part for part in result.verdict if part != "run-unconfirmed")
    return result


pytestmark = pytest.mark.usefixtures("here")


def test_ids_times_links_context_and_locations_are_never_a_difference():
    moved = entry("in", root="lake", path="elsewhere", partition="tue", producers=("b" * 64,))
    context = Context(orchestrator="other", job="j", attempt=3)
    changes = {"run_id": "2", "recorded_at": "now", "parent_run_ids": ("0",), "parents": ("c" * 64,)}
    assert compare({**changes, "inputs": (moved,), "context": context}).said == (0, "runs-reproduced")


def test_secret_names_and_the_runtime_are_information():
    result = compare({"secret_refs": (SecretRef("X", "env"),), "runtime": replace(RUNTIME, python="3.12.0")})
    assert result.said == (0, "runs-reproduced", "runtime-differs", "secret-refs-differ")


def test_the_code_is_accused_when_all_else_is_equal_whatever_the_revision():
    result = compare({**OTHER_OUTPUT, "runtime": replace(RUNTIME, revision="b" * 40)})
    assert result.said == (1, "output-nondeterministic", "outputs-differ", "runtime-differs")


@pytest.mark.parametrize(
    ("candidate", "both", "suspect"),
    [
        ({"runtime": replace(RUNTIME, python="3.12.0")}, {}, "Python changed from 3.11.0 to 3.12.0"),
        ({"runtime": replace(RUNTIME, packages={"pandas": "2.1"})}, {}, "pandas 2.0 to 2.1"),
        ({"runtime": replace(RUNTIME, project="b" * 64)}, {}, "loaded modules"),
        ({"runtime": None, "context": None}, {}, "only one of the runs"),
        ({}, {"runtime": replace(RUNTIME, unseen=("warehouse",))}, "warehouse"),
        ({}, {"observed": None}, "neither run was observed"),
    ],
)
def test_otherwise_the_other_suspects_are_named(candidate, both, suspect):
    result = compare({**OTHER_OUTPUT, **candidate}, both)
    assert (result.code, "output-nondeterministic" in result.rules) == (1, False)
    assert suspect in result.messages("outputs-differ")[0]


@pytest.mark.parametrize(
    "both",
    [
        {"gaps": (Gap("input-hashed-late", "in"),)},
        {"parameters": (Parameter("url", withheld="may-hold-credential"),)},
        {"inputs": (Entry(id="in", unresolved="no-location", version="7"),)},
    ],
)
def test_what_is_unknown_gives_no_verdict_but_known_differences_are_listed(both):
    assert compare({}, both).said == (2, "evidence-unresolved")
    result = compare(OTHER_OUTPUT, both)
    assert result.said == (2, "evidence-unresolved", "outputs-differ")
    assert "Next:" in result.err


def test_another_version_is_a_difference_but_no_accusation():
    both = {"inputs": (entry("in", version="7"),), "outputs": (entry("out", version="7"),)}
    assert compare({"inputs": (entry("in", version="8"),)}, both).said == (1, "inputs-differ")
    assert compare({"outputs": (entry("out", version="8"),)}, both).said == (1, "outputs-differ")


def test_an_id_that_occurs_twice_pairs_by_partition():
    both = {"inputs": (entry("in", "1", partition="mon"), entry("in", "2", partition="tue"))}
    result = compare({"inputs": (entry("in", "2", partition="tue"), entry("in", "1", partition="wed"))}, both)
    assert result.messages("inputs-differ") == [
        "The input in@mon is only in the baseline.",
        "The input in@wed is only in the candidate.",
    ]


def test_the_files_that_differ_in_a_tree_are_named(step):
    for content in "12":
        step("writer", None, {"d": ("d", {"same": "0", "part": content})})
    [message] = cli("compare", "d~1", "d").messages("outputs-differ")
    assert "The output d differs: part changed." in message


def test_an_edited_helper_module_is_named_instead_of_the_code():
    write("in", "1")
    write(
        "main.py",
        """
import helper, runfacts
with runfacts.record("step", inputs={"in": "in"}, outputs={"out": "out"}):
    with open("out", "w") as file:
        file.write(helper.VALUE)
""",
    )
    for value in ("'1'", "'22'"):
        write("helper.py", f"VALUE = {value}")
        subprocess.run([sys.executable, "main.py"], check=True)
    result = cli("compare", "out~1", "out")
    assert result.verdict == (1, "outputs-differ", "transformation-differs")
    assert "through a value from helper.py" in result.messages("transformation-differs")[0]


def test_the_text_of_a_command_counts_as_its_code():
    write("in", "1")
    program = """
import pathlib, random, runfacts
with runfacts.record("step", inputs={"in": "in"}, outputs={"out": "out"}):
    pathlib.Path("out").write_text(str(random.random()))
"""
    for text in (program, program, program.replace("random()", "random() * 2")):
        subprocess.run([sys.executable, "-c", text, "an argument"], check=True)
    assert "output-nondeterministic" in cli("compare", "out~2", "out~1").rules
    assert cli("compare", "out~1", "out").verdict == (1, "outputs-differ", "transformation-differs")


def test_record_out_verify_and_compare_read_no_clock_and_open_no_socket(record, monkeypatch):
    write("d/x", "1")
    with monkeypatch.context() as patched:
        for name in ("time", "time_ns", "monotonic", "clock_gettime_ns"):
            patched.delattr(time, name)
        patched.delattr(socket, "socket")
        codes = [
            record(None, {"d": "d"}).code,
            cli("verify", "m.json").code,
            cli("compare", "m.json", "m.json").code,
        ]
    assert codes == [0, 0, 0]
