"""`runfacts run`, as a shell, cron or a pod starts it."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path
from subprocess import PIPE

import pytest

from runfacts.observing.children import kernel
from tests.support import RUNFACTS, cli, everything_in, stored_manifests, write

pytestmark = [pytest.mark.timeout(120), pytest.mark.skipif(bool(kernel.refusal()), reason="cannot follow")]
RUN = [*RUNFACTS, "run"]


@pytest.fixture(autouse=True)
def orders(here):
    write("in.txt", "b\na\n")


def run(*words, flags=(), **options):
    return subprocess.run(
        [*RUN, *flags, "--", *words], check=False, **{"stdout": PIPE, "stderr": PIPE, **options}
    )


def latest():
    return stored_manifests(".runfacts")[-1]["run"]


def digested(entries):
    return sorted(entry["path"] for entry in entries if entry.get("digests"))


def touched():
    step = latest()
    return [
        digested(entries or ())
        for entries in (step["transformation"].get("code"), step.get("inputs"), step.get("outputs"))
    ]


def test_a_script_is_a_step_whose_change_is_explained():
    write("job.sh", "name=in; for end in txt; do sort $name.$end > tmp; done; mv tmp sorted.txt\n")
    for text in ("b\na\n", "c\na\n"):
        write("in.txt", text)
        done = run("sh", "job.sh")
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
    assert (latest()["transformation"]["id"], touched()) == (
        "job.sh",
        [["job.sh"], ["in.txt"], ["sorted.txt"]],
    )
    assert [parameter["value"] for parameter in latest()["parameters"]] == ["sh", "job.sh"]
    assert cli("verify", "sorted.txt").code == 0
    assert [cause["kind"] for cause in cli("why", "sorted.txt", "--json").json["causes"]] == ["source"]


def test_without_following_the_named_and_the_declared_files_count():
    write("other.txt", "x")
    flags = ["--no-follow", "--name", "copy", "--in", "extra=other.txt"]
    run("sh", "-c", "sort in.txt > out.txt; touch $(echo hidden).txt", flags=flags)
    assert (latest()["transformation"]["id"], touched()) == (
        "copy",
        [[], ["in.txt", "other.txt"], ["out.txt"]],
    )
    assert "the command sh" in latest()["runtime"]["unseen"]


def test_streams_descriptors_and_the_exit_code_pass_through():
    with open("in.txt") as passed:
        line = f"cat; cat <&{passed.fileno()}; echo oops >&2; exit 7"
        done = run("bash", "-c", line, "--help", input=b"given\n", pass_fds=[passed.fileno()])
    assert (done.returncode, done.stdout, done.stderr) == (7, b"given\nb\na\n", b"oops\n")
    assert (stored_manifests(".runfacts"), "failed" in cli("log").out) == ([], True)


def test_redirected_streams_are_an_input_and_an_output():
    with open("in.txt") as source, open("out.txt", "w") as target:
        run("sort", stdin=source, stdout=target)
    assert (touched(), latest().get("gaps")) == ([[], ["in.txt"], ["out.txt"]], None)


def test_the_environment_of_cron_gains_nothing():
    assert run("/usr/bin/env", env={"A": "b"}).stdout == b"A=b\n"


def test_secrets_among_the_words_and_the_files_are_not_stored():
    write("plain.txt", "tiger")
    write("mysql", "#!/bin/sh\ncat plain.txt > /dev/null").chmod(0o755)
    run("./mysql", "-plion", "--password", "zebra", "--token=okapi", "--key-file", "plain.txt")
    assert not any(word in everything_in(".runfacts") for word in (b"lion", b"zebra", b"okapi"))
    assert touched() == [["mysql"], [], []]


def test_it_joins_an_airflow_task():
    names = {"DAG_ID": "shop", "TASK_ID": "load", "DAG_RUN_ID": "manual__1", "TRY_NUMBER": "2"}
    run(
        "cp",
        "in.txt",
        "out.txt",
        env=os.environ | {f"AIRFLOW_CTX_{name}": value for name, value in names.items()},
    )
    assert (latest()["runId"], latest()["transformation"]["id"]) == ("manual__1", "shop.load.cp")
    assert latest()["context"] == {"orchestrator": "airflow", "job": "shop", "step": "load", "attempt": 2}


@pytest.mark.parametrize("in_file", [False, True])
def test_it_joins_a_step_of_dagster_pipes(in_file):
    pipes = pytest.importorskip("dagster_pipes")
    data = {
        "run_id": "r-1",
        "job_name": "daily",
        "asset_keys": ["orders"],
        "partition_key": "eu",
        "extras": {},
    }
    given = {"path": str(write("context", json.dumps(data)))} if in_file else {"data": data}
    run("cp", "in.txt", "out.txt", env=os.environ | {"DAGSTER_PIPES_CONTEXT": pipes.encode_param(given)})
    assert (latest()["runId"], latest()["transformation"]["id"]) == ("r-1", "orders.cp")
    assert (latest()["context"]["partition"], touched()[1]) == ("eu", ["in.txt"])


def test_a_command_runs_when_it_cannot_be_recorded_unless_that_is_strict():
    broken = os.environ | {"DAGSTER_PIPES_CONTEXT": "?"}
    done = run("cat", "in.txt", env=broken)
    assert (done.returncode, done.stdout) == (0, b"b\na\n")
    assert b"DAGSTER_PIPES_CONTEXT holds no context" in done.stderr
    write("runfacts.toml", "strict = true")
    done = run("cat", "in.txt", env=broken)
    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["true"], "put the command after --"),
        (["--"], "put the command after --"),
        (["--in", "a.csv", "--", "true"], "--in takes ID=PATH"),
        (["--out", "a=b", "--out", "a=c", "--", "true"], "--out gives one ID twice"),
    ],
)
def test_a_usage_error(words, message):
    result = cli("run", *words)
    assert (result.code, message in result.err) == (2, True)


@pytest.mark.parametrize(("program", "code"), [("no-such-program", 127), ("./in.txt", 126)])
def test_a_command_that_cannot_start_exits_as_in_a_shell(program, code):
    done = run(program)
    assert (done.returncode, done.stderr.startswith(b"runfacts: the command could not be started: ")) == (
        code,
        True,
    )


def test_a_script_with_no_first_line_runs_in_sh():
    write("job", 'cat "$1"').chmod(0o755)
    assert (run("./job", "in.txt").stdout, touched()) == (b"b\na\n", [["job"], ["in.txt"], []])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGPIPE, signal.SIGINT])
def test_a_death_by_signal_is_passed_on(number):
    done = run("sh", "-c", f"kill -{number} $$", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    assert (done.returncode, done.stderr) == (-number, b"")


def test_a_signal_is_forwarded_and_an_ignored_one_stays_so():
    line = "trap 'cat in.txt; exit 3' TERM; kill -HUP $$; kill $PPID; while :; do sleep 0.01; done"
    done = run("sh", "-c", line, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert (done.returncode, done.stdout) == (3, b"b\na\n")


def test_the_command_has_the_terminal_and_gets_one_interrupt():
    code = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [2])
print("ready", os.tcgetpgrp(0) == os.getpgrp())
print("senders", [info.si_pid for wait in (60, 0.3) if (info := signal.sigtimedwait([2], wait))])
"""
    ours, theirs = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.close(os.open(os.ttyname(0), os.O_RDWR))

    words = [*RUN, "--", sys.executable, "-S", "-c", code]
    options = {"stdin": theirs, "stdout": theirs, "start_new_session": True, "preexec_fn": take_terminal}
    with open(ours, "rb") as screen, open(theirs), subprocess.Popen(words, **options) as process:
        assert screen.readline() == b"ready True\r\n"
        os.write(ours, b"\x03")
        assert screen.readline().endswith(b"senders [0]\r\n")
    assert process.returncode == 0


def test_the_command_survives_our_being_killed():
    assert (
        run("sh", "-c", "(sleep 0.3; kill -KILL $PPID) & sleep 0.1; kill -STOP $PPID; sort in.txt").stdout
        == b"a\nb\n"
    )


def test_inside_a_followed_command_another_goes_by_its_words():
    run(*RUN, "--store", "inner", "--", "cp", "in.txt", "out.txt")
    (inner,) = stored_manifests("inner")
    assert (digested(inner["run"]["outputs"]), Path("out.txt").read_text()) == (["out.txt"], "b\na\n")
    assert "the command cp" in inner["run"]["runtime"]["unseen"]


def test_no_privilege_is_needed_and_a_closed_process_is_unseen():
    def drop_capabilities():
        import ctypes

        for capability in range(41):
            ctypes.CDLL(None).prctl(24, capability, 0, 0, 0)  # PR_CAPBSET_DROP

    code = "import ctypes; open('in.txt'); ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); open('out', 'w')"
    done = run(sys.executable, "-I", "-S", "-c", code, preexec_fn=drop_capabilities)
    assert (done.returncode, os.path.exists("out"), touched()[1:]) == (0, True, [["in.txt"], []])
    assert "a process that cannot be looked into" in latest()["runtime"]["unseen"]
