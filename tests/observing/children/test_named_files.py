"""The files that a step's commands name, with `observe = true`, and what `observe = "children"` adds."""

import os
import pickle
import subprocess

import pytest

import runfacts
from runfacts.observing.children import commands, kernel
from tests.support import everything_in, write


@pytest.fixture(autouse=True)
def files(here):
    for name in ("in.txt", "old.txt"):
        write(name, "b\na\n")
    write("job.sh", 'sort "$1" > out.txt')


def step(body, **settings):
    with runfacts.record("step", strict=True, **settings) as recorded:
        body()
    return recorded.manifest.run


def paths(entries):
    return " ".join(sorted(entry.path for entry in entries if entry.digests and entry.root is None))


def sh(line):
    subprocess.run(line, shell=True, check=True)


def system(line):
    os.system(line)


@pytest.mark.parametrize("start", [sh, system, lambda line: os.popen(line).close()])
@pytest.mark.parametrize(
    ("line", "inputs", "outputs"),
    [
        ("sort in.txt > out.txt", "in.txt", "out.txt"),
        ("sort -o old.txt in.txt", "in.txt", "old.txt"),
        ("cat in.txt >> old.txt", "in.txt old.txt", "old.txt"),
        ("sed -i s/a/c/ old.txt", "old.txt", "old.txt"),
        ("mv in.txt out.txt", "in.txt", "out.txt"),
        ("gzip in.txt", "in.txt", "in.txt.gz"),
        ("gzip -c in.txt > out.txt.gz; gunzip --force out.txt.gz", "in.txt", "out.txt"),
        (
            "sort in.txt > tmp; mv tmp out.txt; chmod 640 old.txt; false && echo > old.txt; true",
            "in.txt",
            "out.txt",
        ),
        ("sh job.sh in.txt", "in.txt", "out.txt"),
    ],
)
def test_a_named_file_is_an_input_unless_it_changes(start, line, inputs, outputs):
    run = step(lambda: start(line))
    assert (paths(run.inputs), paths(run.outputs), run.gaps) == (inputs, outputs, ())
    assert ("job.sh" in paths(run.transformation.code)) == ("job.sh" in line)
    assert "the command sh" in run.runtime.unseen


def test_what_a_command_wrote_is_no_input_when_the_step_reads_it():
    def body():
        subprocess.check_call(word for word in ("cp", "in.txt", "old.txt"))
        with open("old.txt") as file:
            write("out.txt", file.read())

    run = step(body)
    assert (paths(run.inputs), paths(run.outputs)) == ("in.txt", "old.txt out.txt")


def test_variables_and_secret_files_are_named_and_no_argument_is(monkeypatch):
    monkeypatch.setenv("REGION", "okapi")
    run = step(
        lambda: sh("true --key-file old.txt --password zebra$lion $REGION; cat in.txt old.txt > out.txt")
    )
    assert paths(run.inputs) == "in.txt"
    assert ("REGION" in run.runtime.unseen, [secret.name for secret in run.secret_refs]) == (
        True,
        ["old.txt"],
    )
    assert not any(word in everything_in(".runfacts") for word in (b"okapi", b"zebra", b"lion"))


@pytest.mark.skipif(bool(kernel.refusal()), reason="cannot follow")
def test_following_finds_the_files_that_no_word_names():
    line = "sort $(echo in).txt > $(echo out).txt"
    run = step(lambda: sh(line), observe="children")
    assert (paths(run.inputs), paths(run.outputs)) == ("in.txt", "out.txt")
    assert commands.ENVIRONMENT in run.runtime.unseen
    assert step(lambda: sh(line)).outputs == ()


def test_a_bug_in_looking_fails_no_step(monkeypatch):
    monkeypatch.setattr(commands, "named_by", None)
    assert commands.NOT_LOOKED_AT in step(lambda: sh("cp in.txt out.txt")).runtime.unseen
    assert os.path.exists("out.txt")


def test_os_system_can_still_be_sent_to_a_pool():
    step(lambda: None)
    assert pickle.loads(pickle.dumps(os.system)) is os.system
