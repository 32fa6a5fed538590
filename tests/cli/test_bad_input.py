"""Bad input gets a finding or one clear line: never a traceback, a hang, a pass or half a file."""

import contextlib
import os
import pty
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import RUNFACTS, cli, cli_process, write


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"schema": "runfacts.ma', "it ends too early"),
        ("", "it ends too early"),
        ('{"a": 1,\n "a": 2}', 'duplicate key "a"'),
        ('{"run": [{"b": {"a": 1, "a": 1}}]}', 'duplicate key "a"'),
        ("[" * 10_000 + "]" * 10_000, "nested more than 64 levels"),
        ('{"a":' * 10_000 + "1" + "}" * 10_000, "nested more than 64 levels"),
        ('{"a":' * 100 + "1" + "}" * 100, "nested more than 64 levels"),
        ('{"a": 1}'.encode("utf-16"), "not UTF-8"),
        ('{"a": 1,\n}', "line "),
        ('{"a": Infinity}', "not a JSON number"),
        ('{"a": 1e999}', "too large a number"),
        ('{"a": ' + "9" * 5000 + "}", "number"),
        ('{"a": "\\ud800"}', "lone surrogate"),
    ],
    ids=lambda value: str(value)[:24],
)
@pytest.mark.parametrize("command", [("verify",), ("record", "--out", "m.json", "--run")])
def test_a_bad_document_is_refused_with_its_cause(here, command, content, cause):
    result = cli(*command, write("bad.json", content))
    assert result.code == 2
    assert cause in result.err
    assert os.listdir() == ["bad.json"]


@pytest.mark.parametrize("name", ["fifo", "/dev/zero", "loop", "folder"])
def test_a_document_must_be_a_regular_file(here, name):
    os.mkfifo("fifo")
    os.symlink("loop", "loop")
    os.mkdir("folder")
    assert cli("verify", name).verdict == (2, "manifest-unreadable")
    assert cli("record", "--run", name).verdict == (2, "run-description-unreadable")


def test_special_files_and_link_chains_are_reasons(record):
    os.mkfifo("fifo")
    for number in range(1200):
        os.symlink(f"link{number + 1}", f"link{number}")
    inputs = {"a": "fifo", "b": {"root": "dev", "path": "zero"}, "c": "link0", "d": "x" * 300}
    entries = record(inputs, None, "--root", "dev=/dev").manifest["run"]["inputs"]
    assert [entry["unresolved"] for entry in entries] == [
        "not-a-file",
        "not-a-file",
        "link-cycle",
        "name-too-long",
    ]


def test_directories_too_deep_for_the_system_are_a_reason(record, here):
    try:
        for _ in range(2500):
            os.mkdir("d")
            os.chdir("d")
        os.chdir(here)
        assert record({"d": "d"}).manifest["run"]["inputs"][0]["unresolved"] == "name-too-long"
    finally:
        subprocess.run(["rm", "-rf", here / "d"], check=True)


def no_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


def test_a_full_disk_leaves_the_earlier_manifest_whole(record):
    write("x", "1")
    record({"x": "x"})
    before = Path("m.json").read_bytes()
    write("x", "2")
    for destination in (("--out", "m.json"), ("--store", "s")):
        result = cli_process(
            "record",
            "--run",
            "run.json",
            *destination,
            preexec_fn=no_room,
            env={"PYTHONDONTWRITEBYTECODE": "1"},
        )
        assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
        assert "cannot be written: File too large" in result.err
    assert Path("m.json").read_bytes() == before
    assert not [*Path().rglob(".tmp-*"), *Path("s").rglob("*.json")]


def test_a_manifest_is_synced_before_it_replaces_the_earlier_one(record, monkeypatch):
    calls = []
    for name in ("fsync", "replace"):
        real = getattr(os, name)
        monkeypatch.setattr(
            os, name, lambda *arguments, name=name, real=real: calls.append(name) or real(*arguments)
        )
    record()
    assert calls == ["fsync", "replace", "fsync"]


def test_a_store_that_cannot_be_written_is_one_line(describe):
    write("x", "1")
    result = cli("record", "--run", describe({"x": "x"}), "--store", "x/store")
    assert (result.code, result.out) == (2, "")
    assert result.err.endswith("x/store cannot be written: Not a directory\n")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_stdout_is_one_line(here):
    with open("/dev/full", "w") as full:
        done = subprocess.run(
            [*RUNFACTS, "verify", "x"], stdout=full, stderr=subprocess.PIPE, text=True, check=False
        )
    assert (done.returncode, done.stderr) == (2, "runfacts: No space left on device\n")


def test_a_manifest_may_not_become_part_of_what_it_describes(record):
    write("d/a", "1")
    assert "would become part of d" in record({"d": "d"}, out="d/m.json").err
    assert record({"d": {"path": "d", "exclude": ["m.json"]}}, out="d/m.json").code == 0
    assert cli("verify", "d/m.json").code == 0


def test_a_ref_that_is_not_utf8_is_unreadable(here):
    assert cli("verify", os.fsdecode(b"\xff\x1b[2J")).verdict == (2, "manifest-unreadable")


def test_usage_errors_hide_credentials_and_control_characters(here):
    result = cli("verify", "x", "--stor=s3://key:hunter2@bucket", "--\x1b[2J")
    assert (result.code, result.out) == (2, "")
    assert "hunter2" not in result.err
    assert "\x1b" not in result.err


@pytest.mark.parametrize(
    "arguments", [["--help"], ["verify", "--nonsense", "-h"], ["record", "x", "--version"]]
)
def test_help_and_version_work_in_any_position(arguments):
    result = cli(*arguments)
    assert (result.code, "runfacts" in result.out) == (0, True)


def on_a_terminal(*arguments, until=None):
    """Return what a command shows on a terminal. With `until`, press Ctrl-C once that appears."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    process = subprocess.Popen(
        [*RUNFACTS, *arguments],
        stdout=theirs,
        stderr=theirs,
        env=environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    )
    os.close(theirs)
    shown, deadline = b"", time.monotonic() + 60
    with open(ours, "rb", buffering=0) as screen, contextlib.suppress(OSError):
        while chunk := screen.read(4096):
            shown += chunk
            if until and (until in shown or time.monotonic() > deadline):
                process.send_signal(signal.SIGINT)
                until = None
    return process.wait(), shown.decode()


def test_a_terminal_gets_the_summary_and_json_only_on_request(record):
    write("[red]x", "1")
    record({"x": "[red]x"})
    write("[red]x", "2")
    code, shown = on_a_terminal("verify", "m.json")
    assert (code, "[red]x changed" in shown, "Next:" in shown, "schemaVersion" in shown) == (
        1,
        True,
        True,
        False,
    )
    assert "schemaVersion" in on_a_terminal("verify", "m.json", "--json")[1]


def test_long_hashing_shows_progress_and_stops_cleanly(describe):
    os.truncate(write("sparse", ""), 2**40)
    describe({"x": "sparse"})
    code, shown = on_a_terminal("record", "--run", "run.json", "--out", "m.json", until=b"Hashing")
    assert (code, "Hashing" in shown, "Traceback" in shown, os.path.exists("m.json")) == (
        130,
        True,
        False,
        False,
    )
