"""A running step: what it records, which gaps it admits to, and that it never harms the step."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from blake3 import blake3
from msgspec.structs import replace

import runfacts
from runfacts.evidence.datasets import Dataset, Place, dataset_from
from runfacts.model.listings import installed_packages
from runfacts.model.manifest import Context, Gap
from runfacts.recording.code import snapshot_code
from runfacts.recording.ledger import Ledger
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import StepSpec, Upstream
from runfacts.settings import load_settings
from runfacts.store.store import Store
from tests.support import cli, write


def gaps(manifest):
    return [(gap.code, gap.subject) for gap in manifest.run.gaps]


def outcomes():
    return sorted(str(attempt.outcome) for attempt in Store(load_settings()).attempts.find(""))


def task(name="task", **facts):
    return StepSpec(name=name, run_id="run", **{"context": Context(orchestrator="test", attempt=1), **facts})


@pytest.fixture
def recorder(here):
    return lambda **settings: Recorder(load_settings({"root": here, "strict": True, **settings}))


def test_a_block_records_its_facts_and_verifies(here):
    write("data/orders.csv", "1")
    write("sql/q.sql", "select")
    with runfacts.record(
        "normalise",
        inputs={"raw": "data/orders.csv"},
        outputs={"orders": here / "out.csv"},
        code=["sql/"],
        parameters={"batch_size": 500},
        secrets=["READER"],
        run_id="r1",
        version="2",
        seed=7,
    ) as run:
        assert run.manifest is None
        write("out.csv", "2")
    facts = run.manifest.run
    assert (facts.run_id, facts.seed, facts.transformation.version, facts.gaps) == ("r1", 7, "2", ())
    assert [entry.path for group in facts.entries.values() for entry in group if not entry.observed] == [
        "sql",
        "data/orders.csv",
        "out.csv",
    ]
    assert installed_packages(facts.runtime, run.manifest.listings.get)["pytest"] == pytest.__version__
    assert str(here) not in Path(f".runfacts/manifests/{run.manifest.id}.json").read_text()

    report = runfacts.verify("orders")
    assert (bool(report), report.status, report.exit_code) == (True, "pass", 0)
    assert report.to_dict() == cli("verify", "orders").json
    write("sql/q.sql", "drop")
    report = runfacts.verify(run.manifest.id)
    assert (bool(report), [finding.rule_id for finding in report.findings]) == (
        False,
        ["code-digest-mismatch"],
    )
    os.remove("out.csv")
    assert (bool(runfacts.verify("orders")), runfacts.verify("orders").exit_code) == (False, 2)


def test_a_block_that_raises_ends_as_failed_with_no_manifest(here):
    with pytest.raises(ZeroDivisionError), runfacts.record("step", outputs={"o": "o"}) as run:
        write("o", str(1 / 0))
    assert (run.manifest, outcomes()) == (None, ["failed"])


@pytest.mark.parametrize("edited", ["in.csv", "q.sql"])
def test_an_edit_during_the_step_keeps_the_earlier_digest_and_is_a_gap(here, edited):
    write("in.csv", "old")
    write("q.sql", "old")
    with runfacts.record("step", inputs={"in.csv": "in.csv"}, code="q.sql", outputs={"o": "o"}) as run:
        write(edited, "new")
        write("o", "1")
    entries = (*run.manifest.run.inputs, *run.manifest.run.transformation.code)
    assert {entry.digests["blake3"] for entry in entries if not entry.observed} == {
        blake3(b"old").hexdigest()
    }
    assert gaps(run.manifest) == [("input-changed-during-step", edited)]


@pytest.mark.parametrize("declare_late", [False, True])
@pytest.mark.parametrize(
    ("written", "expected"),
    [((), [("output-not-written", "d")]), (("a",), []), (("a", "b"), [])],
)
def test_an_output_must_be_written_by_its_step(here, written, expected, declare_late):
    write("d/a", "1")
    write("d/b", "1")
    if declare_late:
        time.sleep(0.03)  # with no stat from before the step, only the clock tells
    with runfacts.record("step", outputs=None if declare_late else {"d": "d"}) as run:
        for name in written:
            write(f"d/{name}", "1")
        if declare_late:
            runfacts.current().output("d", "d")
    assert gaps(run.manifest) == expected


@pytest.mark.parametrize("incremental", [False, True])
def test_an_output_that_could_not_be_listed_at_first_is_not_taken_for_empty(here, incremental):
    write("d/stale", "1")
    (here / "d/dangling").symlink_to("nowhere")
    time.sleep(0.03)
    with runfacts.record("step", outputs={"d": {"path": "d", "incremental": incremental}}) as run:
        (here / "d/dangling").unlink()
    assert gaps(run.manifest) == ([] if incremental else [("output-not-written", "d")])
    assert [entry.unresolved for entry in run.manifest.run.inputs] == ["not-found"] * incremental


@pytest.mark.parametrize("path", ["d", "d/*.csv"])
def test_an_output_that_was_absent_may_be_moved_into_place(here, path):
    write("staged/a.csv", "1")
    time.sleep(0.03)
    with runfacts.record("step", outputs={"d": {"path": path, "incremental": True}}, observe=False) as run:
        (here / "staged").rename("d")
    assert (gaps(run.manifest), run.manifest.run.inputs) == ([], ())


def test_gaps_are_shown_by_verify_and_stop_compare(step):
    write("in", "1")
    first, second = (step("reader", {"in": "in"}, observe=False) for _ in range(2))
    assert gaps(first) == [("outputs-undeclared", "reader")]
    assert cli("verify", first.id).verdict == (0, "gap-recorded", "verification-complete")
    assert cli("compare", first.id, second.id).verdict == (2, "evidence-unresolved")


def test_a_steps_code_alone_is_no_pass(step):
    write("q.sql", "")
    assert "no-evidence-recorded" in cli("verify", step("step", code=["q.sql"]).id).rules


def test_an_incremental_output_records_its_earlier_state(here):
    manifests = []
    for part in "ab":
        with runfacts.record("append", outputs={"d": {"path": "d", "incremental": True}}) as run:
            write(f"d/{part}", part)
        manifests.append(run.manifest)
    first, second = manifests
    assert (first.run.inputs, gaps(first), gaps(second)) == ((), [], [])
    assert (second.run.inputs[0].digests, second.run.inputs[0].producers) == (
        first.run.outputs[0].digests,
        (first.id,),
    )
    assert cli("verify", "d").verdict == (0, "input-replaced", "verification-complete")
    write("d/a", "edited")
    assert cli("verify", "d").verdict == (1, "input-replaced", "output-digest-mismatch")


def test_current_declares_from_the_step_and_its_threads_and_else_does_nothing(here):
    write("a", "1")
    runfacts.current().input("before", "a")
    with runfacts.record("outer") as outer:
        thread = threading.Thread(target=lambda: runfacts.current().input("threaded", "a"))
        thread.start()
        thread.join()
        with runfacts.record("inner") as inner:
            runfacts.current().input("nested", "a")
        runfacts.current().input("rates", Path("a"), partition="eu", version=3)
    runfacts.current().input("after", "a")
    assert [entry.name for entry in outer.manifest.run.inputs] == ["rates@eu", "threaded"]
    assert [entry.id for entry in inner.manifest.run.inputs] == ["nested"]


def test_one_id_with_two_locations_is_unresolved(here):
    with runfacts.record("step", observe=False) as run:
        for name in "aba":
            runfacts.current().input("x", write(name, name))
            runfacts.current().output("y", name)
    assert [entry.unresolved for entry in (*run.manifest.run.inputs, *run.manifest.run.outputs)] == [
        "ambiguous-location"
    ] * 2


def test_a_relative_path_is_the_file_that_open_would_read(here, monkeypatch):
    write("runfacts.toml", "")
    write("x", "top")
    monkeypatch.chdir(write("sub/x", "sub").parent)
    with runfacts.record("step", inputs={"x": "x"}) as run:
        pass
    assert run.manifest.run.inputs[0].path == "sub/x"


def test_locations_are_a_roots_name_and_a_path(here, tmp_path_factory, monkeypatch):
    elsewhere = write(tmp_path_factory.mktemp("elsewhere") / "x", "1")
    write("lake/y", "2")
    with runfacts.record(
        "step", inputs={"a": elsewhere, "b": f"file://{here}/lake/y"}, roots={"lake": "lake"}
    ) as run:
        pass
    assert [entry.location for entry in run.manifest.run.inputs] == [
        ("fs", str(elsewhere)[1:]),
        ("lake", "y"),
    ]
    monkeypatch.setenv("XDG_STATE_HOME", str(here / "another user"))
    unmapped = cli("verify", run.manifest.id)
    assert (unmapped.code, "--root fs=/" in unmapped.err, "--root lake=" in unmapped.err) == (2, True, True)
    roots = ("fs=/", "lake=lake", f"code={Path(__file__).parent}")
    assert cli("verify", run.manifest.id, *(f"--root={root}" for root in roots)).code == 0


def test_the_printed_verify_command_works_from_anywhere(here):
    code = snapshot_code([str(write(here / "dags/it's.py", ""))], load_settings(), str(here / "dags"))
    outputs = (Dataset(id="o", place=Place(path=str(here / "o"))),)
    recording = Recorder(load_settings()).begin(
        task(code=code, code_root=str(here / "dags"), outputs=outputs)
    )
    write("o", "1")
    manifest = recording.finish().manifest
    assert (manifest.run.transformation.code[0].location, manifest.run.outputs[0].root) == (
        ("code", "it's.py"),
        "fs",
    )
    recording.end("succeeded")
    path = {"PATH": os.path.dirname(sys.executable)}
    assert (
        subprocess.run(
            recording.receipt.verify_command, shell=True, cwd="/", env=path, check=False
        ).returncode
        == 0
    )


def test_an_unwritable_store_is_one_log_line_unless_strict(here, caplog):
    write("file", "")
    with runfacts.record("step", outputs={"o": "o"}, store="file/store") as run:
        runfacts.current().input("i", "file")
        write("o", "1")
    assert run.manifest is None
    assert caplog.messages == [
        f"runfacts could not record step: the store {here}/file/store cannot be written: Not a directory"
    ]
    with (
        pytest.raises(runfacts.RunfactsError, match="cannot be written"),
        runfacts.record("step", store="file/store", strict=True),
    ):
        pytest.fail("the step must not run")


def test_bad_settings_do_not_stop_a_step_but_a_misspelt_keyword_does(here, caplog):
    write("runfacts.toml", "store = ")
    with runfacts.record("step") as run:
        pass
    assert (run.manifest, "not valid TOML" in caplog.text) == (None, True)
    with pytest.raises(TypeError, match="did you mean 'store'"):
        runfacts.record("step", stor="x")


def test_a_fault_of_ours_is_logged_without_its_text_and_leaves_no_manifest(here, caplog, monkeypatch):
    def broken(*arguments, **keywords):
        raise ValueError("hunter2")

    with runfacts.record("step", outputs={"o": "o"}) as run:
        monkeypatch.setattr(Ledger, "add_input", broken)
        runfacts.current().input("i", write("o", "1"))
    assert (run.manifest, caplog.messages) == (None, ["runfacts could not record step: ValueError"])


def test_hashing_stops_at_the_time_limit(here):
    os.truncate(write("sparse", ""), 2**40)
    with runfacts.record("step", inputs={"big": "sparse"}, max_hash_seconds=0.05) as run:
        pass
    assert run.manifest.run.inputs[0].unresolved == "time-limit"


def test_the_steps_own_time_is_not_charged_to_hashing(here):
    with runfacts.record("step", outputs={"o": "o"}, max_hash_seconds=1) as run:
        time.sleep(1.1)
        write("o", "1")
    assert run.manifest.run.outputs[0].digests


@pytest.mark.parametrize(
    "interrupt", [TimeoutError, KeyboardInterrupt, type("SoftTimeLimitExceeded", (Exception,), {})]
)
@pytest.mark.parametrize("files", [1, 3])
def test_a_timeout_gets_through_hashing(here, interrupt, files):
    def handler(*_):
        raise interrupt

    for number in range(files):
        os.truncate(write(f"d/{number}", ""), 2**40)
    previous = signal.signal(signal.SIGUSR1, handler)
    try:
        threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
        with pytest.raises(interrupt), runfacts.record("step", inputs={"d": "d"}):
            pytest.fail("the step must not run")
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_skipped_step_is_not_recorded(step):
    assert step("monitoring.ping", skip=["monitoring.*"]) is None
    assert not os.path.exists(".runfacts")


def test_another_process_resumes_with_the_first_digests(recorder):
    write("in", "old")
    write("more", "old")
    step = task(
        inputs=(Dataset(id="in", place=Place(path="in")),), outputs=(Dataset(id="o", place=Place(path="o")),)
    )
    recorder().begin(step, resumable=True).add_input(Dataset(id="more", place=Place(path="more")))
    write("in", "new")
    resumed = recorder().resume(step)
    write("o", "1")
    manifest = resumed.finish().manifest
    assert [entry.digests["blake3"] for entry in manifest.run.inputs] == [blake3(b"old").hexdigest()] * 2
    assert (gaps(manifest), outcomes()) == ([("input-changed-during-step", "in")], ["None"])


def test_only_a_resume_reuses_a_start_record(recorder):
    step = task(
        inputs=(Dataset(id="in", place=Place(path="in")),), outputs=(Dataset(id="o", place=Place(path="o")),)
    )
    for content in ("old", "new"):
        write("in", content)
        recording = recorder().begin(step)
    write("o", "1")
    assert recording.finish().manifest.run.inputs[0].digests["blake3"] == blake3(b"new").hexdigest()
    assert outcomes() == ["None", "None"]


def test_a_resume_with_no_start_record_admits_that_it_hashed_late(recorder):
    began = recorder()
    write("in", "1")
    write("o", "1")
    recording = began.resume(task(inputs=(Dataset(id="in", place=Place(path="in")),)))
    assert recording.finish([Dataset(id="o", place=Place(path="o"))]).manifest.run.gaps == (
        Gap("input-hashed-late", "in"),
    )


def test_a_manifest_is_incomplete_until_its_attempt_ends_and_void_if_it_fails(recorder):
    step = task(outputs=(Dataset(id="o", place=Place(path="o")),))
    recording = recorder().begin(step)
    write("o", "1")
    manifest = recording.finish().manifest
    assert cli("verify", "o").verdict == (2, "run-unfinished")
    recording.end("failed")
    recording.end("succeeded")
    assert cli("verify", "dataset:o").verdict == (2, "manifest-unreadable")
    file = f".runfacts/manifests/{manifest.id}.json"
    assert (
        cli("verify", manifest.id).verdict
        == cli("verify", file, "--store", "other").verdict
        == (1, "run-failed")
    )
    assert cli("compare", file, file).verdict == (2, "evidence-unresolved")
    with runfacts.record("reader", inputs={"o": "o"}) as run:
        pass
    assert (run.manifest.run.inputs[0].producers, run.manifest.run.inputs[0].producer_unknown) == ((), True)


def test_parents_are_the_declared_manifests_that_no_digest_proves(recorder):
    def run(step, outcome="succeeded"):
        recording = recorder().begin(step)
        write(step.name, step.name)
        manifest = recording.finish([Dataset(id=step.name, place=Place(path=step.name))]).manifest
        recording.end(outcome)
        return manifest.id

    read, table = run(task("read")), run(task("table"))
    run(task("mapped", context=Context(orchestrator="test", step="0", attempt=1)), "failed")
    indices = [
        run(task("mapped", context=Context(orchestrator="test", step=index, attempt=2))) for index in "01"
    ]
    run(replace(task("mapped"), run_id="another run"))
    upstream = (
        Upstream(step="read"),
        Upstream(step="mapped"),
        Upstream(dataset="table"),
        Upstream(step="absent"),
    )
    manifest = (
        recorder()
        .begin(task(inputs=(Dataset(id="read", place=Place(path="read")),), upstream=upstream))
        .finish()
        .manifest
    )
    assert (manifest.run.inputs[0].producers, set(manifest.run.parents)) == ((read,), {table, *indices})


@pytest.mark.parametrize("declared", [{"path": "a", "exlude": "x"}, {"path": "a", "incremental": True}])
def test_record_refuses_a_key_that_an_input_does_not_take(declared):
    with pytest.raises(TypeError, match=f"an input takes no '{list(declared)[1]}'"):
        runfacts.record("s", inputs={"a": declared})


def test_a_declaration_is_read_alike_from_every_source():
    options = {"path": Path("a"), "exclude": None, "partition": 7, "version": 2}
    expected = Dataset(id="a", place=Place(path="a"), partition="7", version="2")
    assert dataset_from("a", options, role="input") == expected
    metadata = {"owner": "x", "runfacts/incremental": "false"}
    metadata |= {f"runfacts/{key}": value for key, value in options.items()}
    assert dataset_from("a", metadata, role="output", prefix="runfacts/") == expected
