"""Ways in which a manifest could vouch for what its step did not read or write."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.drivers import local
from runfacts.model.manifest import Context
from runfacts.recording import recorder as recorder_module
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import StepSpec
from runfacts.settings import load_settings, with_default_root
from tests.support import cli, stored_manifests, write

pytestmark = pytest.mark.usefixtures("here")
HOUR = 3600 * 10**6


def step(name, inputs, output, text=None, **options):
    with runfacts.record(name, inputs={i: i for i in inputs}, outputs={output: output}, **options) as run:
        write(output, text or "|".join(Path(path).read_text() for path in inputs) + "!")
    return run.manifest


def begin(name="load", inputs=(), outputs=("out",), partition=None, resume=False, **options):
    spec = StepSpec(
        name=name,
        context=Context(orchestrator="test", partition=partition),
        inputs=tuple(Dataset(id=path, place=Place(path=path)) for path in inputs),
        outputs=tuple(Dataset(id=path, partition=partition, place=Place(path=path)) for path in outputs),
    )
    recorder = Recorder(with_default_root(load_settings({"strict": True})))
    return recorder.resume(spec) if resume else recorder.begin(spec, **options)


def succeed(recording):
    recording.finish()
    recording.end("succeeded")
    return recording.manifest


def gaps(manifest):
    return [gap.code for gap in manifest.run.gaps]


def test_a_step_that_wrote_nothing_is_incomplete_and_no_producer():
    write("in", "mon")
    monday = step("clean", ["in"], "out")
    write("in", "tue")
    with runfacts.record("clean", inputs={"in": "in"}, outputs={"out": "out"}):
        pass
    report = step("report", ["out"], "report")
    assert cli("verify", "out").verdict == (2, "entry-in-doubt")
    assert report.run.inputs[0].producers == (monday.id,)
    assert cli("verify", "report", "--chain").verdict == (1, "input-digest-mismatch")
    assert [match["manifest"]["id"] for match in cli("which", "out", "--json").json["writers"]] == [monday.id]


def test_an_incremental_output_with_nothing_new_passes():
    write("lake/old", "x")
    with runfacts.record("land", outputs={"lake": {"path": "lake", "incremental": True}}):
        pass
    assert cli("verify", "lake").code == 0


def swap_by_writing():
    write("in", "evil"), shutil.copy("in", "out"), write("in", "good")


def swap_by_renaming():
    os.rename("in", "aside"), write("in", "evil"), shutil.copy("in", "out"), os.rename("aside", "in")


def swap_keeping_the_time():
    shutil.copy2("in", "aside"), write("in", "evil"), shutil.copy("in", "out"), shutil.copy2("aside", "in")


@pytest.mark.parametrize("swap", [swap_by_writing, swap_by_renaming, swap_keeping_the_time])
def test_an_input_that_was_swapped_and_put_back_is_in_doubt(swap):
    write("in", "good")
    with runfacts.record("s", inputs={"in": "in"}, outputs={"out": "out"}):
        swap()
    assert cli("verify", "out").verdict == (2, "entry-in-doubt")


@pytest.mark.parametrize("touch", [lambda: os.link("in", "link"), lambda: os.chmod("in", 0o444)])
def test_a_new_link_or_mode_is_no_change_of_an_input(touch):
    write("in", "good")
    with runfacts.record("s", inputs={"in": "in"}, outputs={"out": "out"}) as run:
        touch(), write("out", "x")
    assert gaps(run.manifest) == []


@pytest.mark.parametrize(("content", "copied", "expected"), [("a", True, 0), ("b", True, 1), ("a", False, 1)])
def test_a_step_may_resume_on_a_copy_of_the_same_bytes(content, copied, expected):
    write("in", "a")
    begin(inputs=["in"], resumable=True)
    os.replace(write("copy", content), "in") if copied else write("in", content)
    write("out", "x")
    assert gaps(succeed(begin(inputs=["in"], resume=True))) == ["input-changed-during-step"] * expected


def test_an_input_hashed_late_is_in_doubt_unless_it_is_older_than_the_step():
    write("old", "x")
    time.sleep(0.02)
    recording = begin()
    write("new", "x"), write("out", "x")
    for name in ("old", "new"):
        recording.add_input(Dataset(id=name, place=Place(path=name)), already_read=True)
    assert [(gap.code, gap.subject) for gap in succeed(recording).run.gaps] == [("input-hashed-late", "new")]
    assert cli("verify", "out").verdict == (2, "entry-in-doubt")


def test_a_file_servers_slow_clock_is_allowed_for_but_vouches_for_no_earlier_output(monkeypatch):
    monkeypatch.setattr(local, "clock_skew", lambda path: 5 * 10**9)
    write("out", "x")  # as a server whose clock is behind would stamp it
    time.sleep(0.02)
    assert [gaps(succeed(begin(already_ran=True))) for _ in range(2)] == [[], ["output-not-written"]]


def test_an_attempt_with_no_end_is_incomplete():
    for _ in range(2):
        recording = begin()
        write("out", "x")
        recording.finish()
    assert cli("verify", "out").verdict == (2, "run-unfinished")
    assert cli("compare", "out~1", "out").verdict == (2, "evidence-unresolved")
    recording.end("succeeded")
    assert cli("verify", "out").code == 0


@pytest.mark.parametrize("first_ends", ["first", "last", "failed"])
def test_both_of_two_overlapping_attempts_are_in_doubt(first_ends):
    first, second = begin(), begin()
    write("out", "whose?")
    for recording in (first, second) if first_ends == "first" else (second, first):
        recording.end("failed") if first_ends == "failed" and recording is first else succeed(recording)
    assert cli("sync", ".runfacts", "copy").code == cli("reindex").code == 0
    for manifest in filter(None, (first.manifest, second.manifest)):
        for store in (".runfacts", "copy"):
            assert cli("verify", manifest.id, "--store", store).verdict == (2, "entry-in-doubt")
    step("load", [], "out", "mine")
    assert cli("verify", "out").code == 0


def test_a_killed_attempt_or_another_partition_of_a_folder_is_no_rival():
    begin()
    assert gaps(step("load", [], "out", "x")) == []
    days = [begin(outputs=["lake"], partition=day) for day in ("mon", "tue")]
    write("lake/mon", "m"), write("lake/tue", "t")
    assert [gaps(succeed(day)) for day in days] == [[], []]


def test_an_attempt_that_was_over_before_an_output_was_declared_is_no_rival():
    with runfacts.record("long") as run:
        step("short", [], "out", "first")
        runfacts.current().output("out", "out")
        write("out", "second")
    assert gaps(run.manifest) == []


def test_a_fast_clock_does_not_hide_a_later_failure(monkeypatch):
    with monkeypatch.context() as fast:
        fast.setattr(recorder_module, "now", lambda: time.time_ns() // 1000 + HOUR)
        step("s", [], "out", "x", run_id="r")
    with pytest.raises(ZeroDivisionError), runfacts.record("s", outputs={"out": "out"}, run_id="r"):
        1 / 0  # noqa: B018
    assert cli("verify", "run:r").verdict == (1, "run-failed")
    assert gaps(step("s", [], "out", "y", run_id="r")) == []
    assert cli("verify", "run:r").code == 0


def test_a_time_in_the_future_does_not_hide_an_edit_outside():
    write("mid", "0")
    description = {"schema": "runfacts.run/v1", "runId": "r", "recordedAt": "2999-01-01T00:00:00Z"}
    description |= {"transformation": {"id": "a", "version": "1"}, "inputs": []}
    write("run.json", json.dumps({**description, "outputs": [{"id": "mid", "path": "mid"}]}))
    assert cli("record", "--run", "run.json").code == 0
    step("a", [], "mid", "1"), step("b", ["mid"], "report")
    step("a", [], "mid", "1"), write("mid", "by hand"), step("b", ["mid"], "report")
    assert [cause["kind"] for cause in cli("why", "report", "--json").json["causes"]] == ["edited-outside"]


@pytest.mark.parametrize("later", [{"environment": "dev"}, {"environment": None}])
@pytest.mark.parametrize("edited", [False, True])
def test_a_writer_beyond_a_steps_look_up_is_found_by_the_cli(later, edited):
    with runfacts.record("old", outputs={"lake": "lake"}) as old:
        write("lake/a.csv", "a")
    for number in range(60):
        with runfacts.record("new", outputs={"texts": "lake/*.txt"}, **later):
            write("lake/b.txt", str(number))
    if edited:
        write("lake/a.csv", "by hand")
    step("report", ["lake/a.csv"], "report")
    [link] = cli("trace", "report", "--json").json["links"]
    assert (link["kind"], link.get("producer")) == (
        ("unknown", None) if edited else ("proven", old.manifest.id)
    )


@pytest.mark.parametrize("edited", [False, True])
def test_a_folder_of_more_files_than_are_looked_up_one_by_one_keeps_its_chain(edited):
    with runfacts.record("split", outputs={"a": "lake/a", "b": "lake/b"}):
        for number in range(12):
            write(f"lake/{'ab'[number % 2]}/{number}", str(number))
    write("lake/a/0" if edited else "lake/source", "by hand")
    with runfacts.record("sum", inputs={"lake": "lake"}, outputs={"sum": "sum"}, max_producers=10) as run:
        write("sum", "x")
    [lake] = run.manifest.run.inputs
    assert (len(lake.producers), lake.producer_unknown) == (1, edited)


@pytest.mark.parametrize("start", [b"id,amount\n", b'{"id": 1}\n'])
@pytest.mark.parametrize(
    "command", [("verify", "x.json"), ("show", "x.json"), ("compare", "x.json", "x.json")]
)
def test_a_dataset_named_after_its_large_file_is_not_loaded_whole(start, command):
    with runfacts.record("s", outputs={"x.json": "x.json"}):
        os.truncate(write("x.json", start), 64 << 20)
    tracemalloc.start()
    result = cli(*command)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16 << 20
    assert stored_manifests(".runfacts")[0]["integrity"]["digest"][:12] in result.out


@pytest.mark.parametrize(("name", "content"), [("notes.txt", "a"), ("m.json", '{"a": 1}'), ("m.json", "a")])
def test_out_replaces_only_a_manifest(name, content):
    description = {"schema": "runfacts.run/v1", "runId": "r", "transformation": {"id": "a", "version": "1"}}
    write("run.json", json.dumps({**description, "inputs": [], "outputs": [{"id": "o", "path": "run.json"}]}))
    write(name, content)
    refused = cli("record", "--run", "run.json", "--out", name)
    assert (refused.code, Path(name).read_text()) == (2, content)
    assert "something other than a manifest" in refused.err
    assert [cli("record", "--run", "run.json", "--out", "new.json").code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("code", "expected"), [(0, 0), (None, 0), (3, 1), ("oops", 1)])
def test_an_exit_is_a_success_only_with_the_code_zero(code, expected):
    with pytest.raises(SystemExit), runfacts.record("s", outputs={"out": "out"}, run_id="r"):
        write("out", "x")
        sys.exit(code)
    assert cli("verify", "run:r").code == expected


@pytest.mark.parametrize("code", [0, 1])
def test_a_forked_child_does_not_end_its_parents_attempt(code):
    script = f"""
import os, sys, runfacts
with runfacts.record("s", outputs={{"out": "out"}}, run_id="r"):
    if not os.fork():
        sys.exit({code})
    os.wait()
    open("out", "w").write("x")
"""
    subprocess.run([sys.executable, write("job.py", script)], check=True)
    assert (cli("verify", "run:r").code, len(stored_manifests(".runfacts"))) == (0, 1)


def test_a_sockets_timeout_inside_recording_fails_no_step(caplog):
    class SlowPath:
        def __fspath__(self):
            ours, theirs = socket.socketpair()
            with ours, theirs:
                ours.settimeout(0.001)
                ours.recv(1)

    with runfacts.record("s", inputs={"in": SlowPath()}):
        write("out", "x")
    assert "could not record s: TimeoutError" in caplog.text


def test_a_later_releases_attempt_is_no_damage():
    step("s", [], "out", "x")
    [start] = Path(".runfacts").rglob("*.start.json")
    document = json.loads(start.read_text())
    write(start, json.dumps({**document, "run": {**document["run"], "novelty": 1}}))
    assert [cli("reindex").code, cli("sync", ".runfacts", "copy").code] == [2, 2]
    write(start, json.dumps({**document, "run": 1}))
    assert cli("reindex").code == 1


def test_a_bug_is_no_verdict(monkeypatch):
    monkeypatch.setattr("runfacts.cli.verify.verify_ref", lambda *_, **__: {}["hunter2"])
    result = cli("verify", "x")
    assert (result.code, "unexpected KeyError" in result.err, "hunter2" in result.err) == (2, True, False)
