"""Pipelines that clean up, feed themselves, work in a folder for each run, or only ask about a file."""

import io
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import runfacts
from tests.support import cli, everything_in, stored_manifests, write

pytestmark = pytest.mark.usefixtures("here")


def copy(step, source, target, run_id="r"):
    with runfacts.record(step, run_id=run_id, strict=True):
        write(target, Path(source).read_text() + "!")


def remove(path, run_id="r"):
    with runfacts.record("clean", run_id=run_id, strict=True):
        shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)


def states():
    return {row["id"]: row["state"] for row in cli("status", "--json").json["datasets"]}


def causes(ref):
    return [(cause["kind"], cause["name"]) for cause in cli("why", ref, "--json").json["causes"]]


def last_run():
    return stored_manifests(".runfacts")[-1]["run"]


def script(text):
    """Run a block in a file of its own, where nothing of a test is unseen."""
    write("job.py", f"import os, pathlib, runfacts\nwith runfacts.record('job', run_id='r'):\n    {text}\n")
    exec(compile(Path("job.py").read_text(), os.path.abspath("job.py"), "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("removed", ["work/mid", "work"])
def test_a_step_that_cleans_up_leaves_its_run_healthy(removed):
    write("in", "1")
    copy("get", "in", "work/mid")
    copy("use", "work/mid", "out")
    script(f"import shutil; shutil.rmtree('work') if {removed!r} == 'work' else os.remove('work/mid')")
    assert last_run()["removed"] == [{"path": removed}]
    assert cli("verify", "run:r").code == 0
    assert cli("verify", "work/mid").code == 2
    assert states() == {"out": "ok"}
    write("in", "2")
    assert states() == {"out": "stale"}


@pytest.mark.parametrize(("path", "run_id"), [("out", "r"), ("mid", "another")])
def test_to_remove_a_result_or_another_runs_file_is_no_cleaning(path, run_id):
    write("in", "1")
    copy("get", "in", "mid")
    copy("use", "mid", "out")
    remove(path, run_id)
    assert "file-unreadable" in cli("verify", "run:r").rules
    assert states()[path] == "missing"


def test_old_partitions_that_a_step_removed_are_not_missing_even_after_prune():
    for day in "2024-03-01", "2024-03-02", "2024-03-03", "2024-03-04":
        with runfacts.record("snap", outputs={"days": {"path": day, "partition": day}}):
            write(day, day)
    remove("2024-03-01", "first")
    remove("2024-03-02", "second")
    assert cli("prune", "--keep-days", 0, "--keep-runs", 1, "--yes").code == cli("reindex").code == 0
    assert states() == {"days": "ok"}
    os.remove("2024-03-03")
    assert states() == {"days": "missing"}


def test_scratch_a_secret_and_what_was_absent_are_not_listed_as_removed():
    write("api_token.txt", "x")
    with runfacts.record("step"):
        for path in write("scratch", "1"), Path("api_token.txt"), Path("absent"):
            path.unlink(missing_ok=True)
        write("out", "1")
    assert "removed" not in last_run()


@pytest.mark.parametrize(
    "question",
    [
        "os.path.exists('flag')",
        "os.path.isfile('flag')",
        "pathlib.Path('flag').exists()",
        "pathlib.Path('flag').is_file()",
        "os.path.isdir('folder')",
        "os.path.getsize('grows')",
        "pathlib.Path('grows').stat().st_size",
        "open('same').read(), os.path.getmtime('same')",
    ],
)
def test_to_ask_about_a_file_is_not_nondeterminism(question):
    for day in 1, 2:
        write("grows", "x" * day)
        os.utime(write("same", "x"), (day, day))
        script(f"pathlib.Path('out').write_text(str(({question})))")
        write("flag", ""), write("folder/file", "")
    answer = cli("why", "out", "--json").json
    assert (answer["status"], answer["causes"], answer["certain"]) == ("changed", [], False)
    assert "the state of" in answer["suspects"][0]["message"]


def test_to_ask_about_what_the_step_reads_or_writes_hides_nothing():
    write("in", "1")
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("create table t (x)")
    script(
        "import sqlite3; [os.path.exists(name) for name in ('in', 'made', 'made/out', 'shop.db')]; "
        "os.mkdir('made'); pathlib.Path('made/out').write_text(open('in').read()); "
        "db = sqlite3.connect('shop.db'); db.execute('select * from t'); db.close()"
    )
    assert "unseen" not in last_run()["runtime"]


def test_a_step_that_only_read_a_variable_or_a_listing_leaves_its_run_complete():
    write("inbox/old", "1")
    copy("load", "inbox/old", "out")
    script("print(os.environ.get('REGION'), os.listdir('inbox'), os.path.exists('flag'))")
    assert cli("verify", "run:r").verdict == (0, "step-without-data", "verification-complete")
    script("os.system('true')")
    [message] = cli("verify", "run:r").messages("no-evidence-recorded")
    assert "may have written by way of" in message


@pytest.mark.parametrize(
    "call", ["os.environ.update(ZONE='hunter2')", "os.getenv(default='hunter2', key='ZONE')"]
)
def test_a_variables_value_is_not_taken_for_its_name(call, monkeypatch):
    monkeypatch.setenv("ZONE", "")
    script(f"{call}; pathlib.Path('out').write_text('1')")
    assert b"hunter2" not in everything_in(".runfacts")
    assert last_run()["runtime"].get("unseen") == (["ZONE"] if "getenv" in call else None)


def test_why_stops_at_the_baseline_where_a_pipeline_feeds_itself():
    write("mark", "0")
    for day in range(6):
        write("source", str(day))
        with runfacts.record("extract"):
            write("new", Path("mark").read_text() + Path("source").read_text())
        copy("advance", "new", "mark")
    assert sorted(causes("new")) == [("incremental", "new"), ("source", "source")]


def test_files_in_a_folder_for_each_run_pair_by_their_names():
    for folder, text in ("tmpab", "1"), ("tmpcd", "2"), ("tmpef", "2"):
        write("in", text)
        with runfacts.record("get"):
            write(f"{folder}/a.csv", Path("in").read_text() + "!")
            write(f"{folder}/b.csv", "b")
        with runfacts.record("use"):
            write("out", Path(f"{folder}/a.csv").read_text() + Path(f"{folder}/b.csv").read_text())
    assert causes("out~1") == [("source", "in")]
    assert cli("compare", "get~1", "get").code == 0


@pytest.mark.parametrize("ref", ["get", "./mid"])
def test_a_count_by_step_or_path_does_not_skip_pruned_runs(ref):
    for day in "1234":
        write("in", day)
        copy("get", "in", "mid", day)
        if day == "1":
            copy("use", "mid", "out", day)
    assert cli("prune", "--keep-days", 0, "--keep-runs", 1, "--yes").code == 0
    assert cli("show", ref).code == 0
    assert "was pruned" in cli("show", f"{ref}~1").err


@pytest.mark.parametrize("ref", ["shop.get", "get", "./mid"])
def test_log_takes_a_step_or_a_path(ref):
    write("in", "1")
    for day in "12":
        copy("shop.get", "in", "mid", day)
        copy("use", "mid", "out", day)
    rows = cli("log", ref, "--json").json["attempts"]
    assert [(row["step"], row["runId"]) for row in rows] == [("shop.get", "2"), ("shop.get", "1")]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("sys.argv[1]", "the command line"),
        ("time.localtime(0).tm_hour", "the time zone"),
        ("sys.stdin.read()", "the standard input"),
        ("input()", "the standard input"),
        ("os.stat('grows').st_size", "the state of a file"),
    ],
)
def test_what_the_process_is_given_is_not_nondeterminism(source, name, monkeypatch):
    for text in "a", "bb":
        monkeypatch.setattr("sys.argv", ["job.py", text])
        monkeypatch.setattr("sys.stdin", io.StringIO(text))
        write("grows", text)
        monkeypatch.setattr("time.localtime", lambda _, text=text: time.struct_time([len(text)] * 9))
        script(f"import sys, time; pathlib.Path('out').write_text(str({source}))")
    assert causes("out") == []
    assert last_run()["runtime"]["unseen"] == [name]


def test_status_names_the_environment_that_wrote_over_a_file():
    for environment in "prod", "dev":
        with runfacts.record("load", environment=environment):
            write("out", environment)
    result = cli("status", "--environment", "prod")
    assert (result.code, "by load in another environment (dev)" in result.out) == (1, True)


def test_impact_goes_through_a_file_that_was_moved_and_then_edited():
    for day in "12":
        write("in", day)
        copy("get", "in", "staged")
        os.replace("staged", "published")
        if day == "2":
            write("published", "by hand")
        copy(f"use{day}", "published", "out")
    steps = cli("impact", "get", "--json").json["steps"]
    assert [step["manifest"]["step"] for step in steps] == ["get", "use2"]
