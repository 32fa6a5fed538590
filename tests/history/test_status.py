"""`runfacts status`: a healthy pipeline is all ok, and each kind of trouble has its own state."""

import json
import os
import pty
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest

import runfacts
from runfacts.evidence.budget import Progress
from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.observe import Observer
from runfacts.history.overview import gather_overview
from runfacts.settings import load_settings
from runfacts.store.catalog import Catalog
from runfacts.store.local_backend import LocalBackend
from runfacts.store.store import Store
from tests.history.pipeline import begin, line_of_three, step, stored, tamper, why
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def status(*arguments):
    """Return the exit code, and the state of each dataset that is not ok."""
    result = cli("status", "--json", *arguments)
    assert result.out, result.err
    return result.code, {row["id"]: row["state"] for row in result.json["datasets"] if row["state"] != "ok"}


def observed(name, work, **options):
    """Run a step that declares nothing."""
    with runfacts.record(name, strict=True, **options):
        work()


def copy(source, target):
    return lambda: write(target, Path(source).read_text() + "!")


def test_a_changed_source_makes_all_below_it_stale_until_each_has_run_again():
    line_of_three()
    step("other", {"rates": str(write("rates.csv", "1"))})
    assert status() == (0, {})
    write("raw.csv", "2")
    assert status() == (0, {"clean": "stale", "daily": "stale", "report": "stale"})
    assert status("--records-only") == (0, {})
    step("clean", {"raw": "raw.csv"})
    assert status() == status("--records-only") == (0, {"daily": "stale", "report": "stale"})
    lines = cli("status").out
    assert "its input clean has changed" in lines
    assert "it rests on daily, which is stale" in lines
    assert "4 datasets: 2 stale, 2 ok." in lines
    line_of_three()
    assert status() == status("--records-only") == (0, {})


def test_a_rerun_with_the_same_content_or_the_same_rows_makes_nothing_stale():
    tables = {"settings": {"tables": True}}
    step("load", outputs={"rows": "rows.csv"}, writes={"rows.csv": "id,n\n1,2\n3,4\n"}, **tables)
    step("sum", {"rows": "rows.csv"}, **tables)
    step("load", outputs={"rows": "rows.csv"}, writes={"rows.csv": "id,n\n3,4\n1,2\n"}, **tables)
    assert status() == status("--records-only") == (0, {})


def test_an_edit_and_a_loss_alert_and_make_their_readers_stale():
    line_of_three()
    write("out/daily", "by hand")
    assert status() == (1, {"daily": "edited", "report": "stale"})
    step("report", {"daily": "out/daily"})
    assert status("--records-only") == (1, {"daily": "edited"}), "a run has met the edit"
    Path("out/daily").unlink()
    assert status() == (1, {"daily": "missing", "report": "stale"})


def test_what_a_recorded_run_wrote_is_no_edit():
    line_of_three()
    earlier = Path("out/report").read_text()
    write("raw.csv", "2")
    line_of_three()
    write("out/report", earlier)
    assert status() == (0, {"report": "stale"})
    step("rival", outputs={"rival": "out/report"})
    assert "rival has since written over out/report" in cli("status").out


def test_a_failed_attempt_counts_until_the_step_succeeds():
    line_of_three()
    attempt = begin("daily", {"clean": "out/clean"}, {"daily": "out/daily"}, run="night")
    write("out/daily", "half")
    assert status() == (2, {"daily": "unknown", "report": "stale"}), "it may be at work"
    attempt.end("failed")
    begin("daily", outputs={"daily": "out/daily"}).end("skipped")
    assert status() == (1, {"daily": "failed", "report": "stale"})
    assert "daily failed in run night, begun" in cli("status").out
    line_of_three()
    assert status() == (0, {})
    begin("new", outputs={"never": "never"}).end("failed")
    assert status() == (1, {"never": "failed"})


def test_a_step_that_declares_nothing_is_found_by_its_name_when_it_fails():
    write("in.txt", "1")
    observed("copy", copy("in.txt", "out.txt"))
    with suppress(FileNotFoundError):
        observed("copy", copy("typo", "out.txt"))
    assert status() == (1, {"out.txt": "failed"})
    observed("copy", copy("in.txt", "out.txt"))
    assert status() == (0, {})
    with suppress(FileNotFoundError):
        observed("first", copy("typo", "never.txt"))
    result = cli("status", "--json")
    assert (result.code, [row["step"] for row in result.json["failedSteps"]]) == (1, ["first"])
    assert status("--exclude", "first") == (0, {})


def test_one_block_that_fails_on_one_dataset_leaves_the_others_alone():
    for name in "ab":
        step("load", outputs={name: name})
    begin("load", outputs={"a": "a"}).end("failed")
    assert status() == (1, {"a": "failed"})
    step("load", outputs={"b": "b"})
    assert status() == (1, {"a": "failed"})


def test_partitions_are_summed_up_and_an_old_failure_is_not_forgotten():
    for day in "1234":
        write("export.csv", day)  # each day's replaces the last
        if day == "2":
            begin("load", outputs={"load": f"load/{day}"}, partition=day).end("failed")
        else:
            step("load", {"export": "export.csv"}, {"load": f"load/{day}"}, partition=day)
            step("latest", {"load": f"load/{day}"}, partition=day)
    assert status() == (1, {"load": "failed"})
    step("load", {"export": "export.csv"}, {"load": "load/2"}, partition="2")
    assert status() == status("--records-only") == (0, {})
    write("load/1", "by hand")
    [row] = cli("status", "load", "--json").json["datasets"]
    assert (row["state"], row["partitions"]) == ("edited", {"edited": 1, "ok": 3})
    assert "4 partitions (1 edited); 1: load/1 was changed" in cli("status").out


def test_a_folder_that_later_runs_add_to_stays_ok_and_a_stray_file_is_an_edit():
    for name in ("north", "south", "north"):
        with runfacts.record(name, outputs={name: {"path": "lake", "incremental": True}}):
            write(f"lake/{name}-{len(list(Path().glob('lake/*')))}", name)
    assert status() == status("--records-only") == (0, {})
    write("lake/stray", "by hand")
    assert status() == (1, {"north": "edited", "south": "edited"})


def test_a_table_that_two_steps_update_in_place_goes_by_both():
    def execute(sql, *values):
        with closing(sqlite3.connect("shop.db")) as database, database:
            database.execute(sql, values)

    execute("create table orders (n)")
    for night in "123":
        write("new.txt", night)
        observed("load", lambda: execute("insert into orders values (?)", Path("new.txt").read_text()))
        observed("mend", lambda: execute("update orders set n = n || 'x'"))
        assert status() == status("--records-only") == (0, {})
    [table] = (row["id"] for row in cli("status", "--json").json["datasets"])
    write("new.txt", "4")
    assert status() == (0, {table: "stale"})
    execute("delete from orders")
    assert status() == (1, {table: "edited"})


def test_a_delta_table_goes_by_its_present_rows():
    import pyarrow as pa
    from deltalake import DeltaTable, write_deltalake

    def append():
        write_deltalake("table", pa.table({"n": [1]}), mode="append")

    def load():
        with runfacts.record("load", outputs={"table": "table"}):
            append()

    load(), load()
    step("sum", {"table": Dataset(id="table", place=Place(path="table"))})
    DeltaTable("table").optimize.compact()
    assert status() == (0, {})
    load()
    assert status() == status("--records-only") == (0, {"sum": "stale"})
    append()
    assert status() == (1, {"table": "edited", "sum": "stale"})


def test_a_file_that_a_later_step_moves_or_removes_is_not_missing():
    write("in.txt", "1")
    for _ in range(2):
        observed("make", lambda: (copy("in.txt", "a.txt")(), copy("in.txt", "b.txt")()))
        observed("file", lambda: shutil.move("a.txt", "kept.txt"))
        observed("ship", lambda: (Path("b.txt").read_text(), os.remove("b.txt")))
        assert status() == (0, {})


def test_a_dataset_that_is_written_to_a_new_place_makes_its_readers_stale():
    step("export", outputs={"export": "v1"}, writes={"v1": "1"})
    step("sum", {"export": "v1"})
    step("export", outputs={"export": "v2"}, writes={"v2": "2"})
    assert status() == status("--records-only") == (0, {"sum": "stale"})


def test_staleness_passes_a_step_that_ends_in_no_dataset():
    step("check", {"raw": str(write("raw.csv", "1"))}, {})
    step("publish", after=["check"])
    write("raw.csv", "2")
    assert status() == (0, {"publish": "stale"})
    step("check", {"raw": "raw.csv"}, {}, run="again")
    step("archive", after=["check"], run="again")
    assert status() == (0, {"publish": "stale"}), "it has missed the second check"


def test_edited_code_makes_stale():
    step("query", code=[write("query.sql", "select 1")])
    write("query.sql", "select 2")
    assert status() == (0, {"query": "stale"})


def test_only_an_edit_to_the_code_that_a_step_reaches_makes_it_stale():
    source = """
import runfacts
from pathlib import Path
from rules import double

def shout():
    return "A"

with runfacts.record("first"):
    Path("first.txt").write_text(str(double(1)))
with runfacts.record("second"):
    Path("second.txt").write_text(shout())
"""
    rules = "FACTOR = 2\ndef double(n):\n    return FACTOR * n\n"
    write("job.py", source), write("rules.py", rules)
    subprocess.run([sys.executable, "-B", "job.py"], check=True)
    write("job.py", "# A comment.\n" + source), write("rules.py", rules + "def unused(): pass\n")
    assert status() == (0, {})
    write("job.py", source.replace('"A"', '"B"'))
    assert status() == (0, {"second.txt": "stale"})
    assert "its code has changed in job.py:shout" in cli("status").out
    write("job.py", source), write("rules.py", rules.replace("2", "3"))
    assert status() == (0, {"first.txt": "stale"})
    write("job.py", source + "(")
    assert status() == (0, {"first.txt": "stale", "second.txt": "stale"})


def test_a_new_partition_makes_the_step_that_sums_them_up_stale():
    def daily(day):
        step("daily", outputs={"daily": f"daily/{day}"}, partition=day)
        return Dataset(id="daily", place=Place(path=f"daily/{day}"), partition=day)

    step("total", {day: daily(day) for day in "12"})
    assert status() == (0, {})
    daily("3")
    assert status() == (0, {"total": "stale"})


@pytest.mark.parametrize(("observe", "expected"), [(True, (0, {})), (False, (2, {"check": "unknown"}))])
def test_a_dataset_with_no_place_is_ok_only_if_its_step_was_seen_to_write_nothing(observe, expected):
    write(
        "job.py",
        f"import runfacts\nwith runfacts.record('c', outputs=dict(check={{}}), observe={observe}): pass",
    )
    subprocess.run([sys.executable, "job.py"], check=True)
    assert status() == expected


@pytest.mark.parametrize("harm", [tamper, lambda manifest_id: stored(manifest_id).unlink()])
def test_the_run_before_does_not_stand_in_for_a_damaged_or_lost_manifest(harm):
    line_of_three()
    harm(line_of_three()[2])
    assert status() == (2, {"report": "unknown"})


def test_what_cannot_be_read_is_unknown_and_says_what_to_do(tmp_path_factory):
    lake = tmp_path_factory.mktemp("lake")
    step("load", outputs={"far": str(lake / "far")}, settings={"roots": {"lake": str(lake)}})
    assert status() == (2, {"far": "unknown"})
    assert "Next: Add --root lake=" in cli("status").out
    assert status("--root", f"lake={lake}") == (0, {})


def test_a_pattern_narrows_the_answer_but_not_what_it_rests_on():
    assert (cli("status").code, "No dataset is recorded" in cli("status").out) == (2, True)
    line_of_three()
    step("other[1]")
    write("raw.csv", "2")
    write("out/other[1]", "by hand")
    assert status("rep*") == (0, {"report": "stale"})
    assert status("other[1]") == (1, {"other[1]": "edited"})
    assert status("--exclude", "o*", "--exclude", "clean")[1].keys() == {"daily", "report"}
    assert status("typo") == (2, {})


def test_each_place_is_read_once_and_only_if_it_is_needed(monkeypatch):
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("create table rates as select 0 as n")
    for night in "123":
        with runfacts.record(f"use{night}"), closing(sqlite3.connect("shop.db")) as database:
            write(f"{night}.txt", str(database.execute("select * from rates").fetchall()))
        with closing(sqlite3.connect("shop.db")) as database, database:
            database.execute("update rates set n = n + 1")
    line_of_three()
    reads, observe_again = Counter(), Observer.observe_again
    monkeypatch.setattr(
        Observer,
        "observe_again",
        lambda self, entry: reads.update([entry.path]) or observe_again(self, entry),
    )
    status("--records-only")
    assert not reads
    status("clean")
    assert reads.keys() == {"raw.csv", "out/clean"}
    reads.clear()
    status()
    assert any("rates" in path for path in reads)
    assert set(reads.values()) == {1}


@pytest.mark.parametrize("command", [("status",), ("report", "--out", "store.html")])
def test_a_longer_history_is_not_read(monkeypatch, command):
    def reads_after(nights):
        for _ in range(nights):
            write("raw.csv", os.urandom(4).hex())
            line_of_three(settings={"observe": False})
        with monkeypatch.context() as patch:
            keys, read = [], LocalBackend.read
            patch.setattr(
                LocalBackend, "read", lambda self, key, limit: keys.append(key) or read(self, key, limit)
            )
            assert cli(*command).code == 0
        return len(keys)

    assert reads_after(14) == reads_after(6)


def test_a_terminal_gets_a_progress_bar_and_the_json_stays_clean():
    line_of_three()
    slowly = (
        "import time, runfacts.history.problems as p, runfacts.cli.main as m; run = p.Examination.run;"
        "p.Examination.run = lambda *given: (run(*given), time.sleep(1.5)); m.main(['status', '--json'])"
    )
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [sys.executable, "-c", slowly], stdout=subprocess.PIPE, stderr=theirs, env=environment
    ) as process:
        os.close(theirs)
        drawn = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                drawn += chunk
        os.close(ours)
        assert json.load(process.stdout)["summary"]["ok"] == 3
    assert b"Hashing" in drawn


def test_the_page_builds_each_answer_on_those_above_and_says_what_why_says():
    for night in "12":
        write("raw.csv", night)
        line_of_three()
        step("side", {"clean": "out/clean"}, parameters={"size": int(night)})
        step("join", {"side": "out/side", "report": "out/report"})
    overview = gather_overview(Catalog(Store(load_settings({"root": "."}))), Progress(), records_only=True)
    assert len(overview.stories) == 5
    for story in overview.stories:
        direct = why(story.status.id)
        assert story.why.certain == direct["certain"]
        assert {(cause.kind, cause.name, cause.step) for cause in story.why.causes} == {
            (cause["kind"], cause["name"], cause["step"]) for cause in direct["causes"]
        }
        assert all(cause.path[-1] == story.status.id for cause in story.why.causes)


def test_a_pruned_store_is_as_healthy_and_its_pages_say_what_was_pruned():
    write("log.txt", "")
    for night in "1234":
        write("raw.csv", night)
        line_of_three()
        step("append", {"log": "log.txt"}, {"log": "log.txt"})
    assert cli("prune", "--keep-days", 0, "--yes").code == 0
    assert status() == (0, {})
    assert cli("report", "--out", "store.html").code == cli("report", "log", "--out", "log.html").code == 0
    assert 'aria-label="pruned manifest, step, unread"' in Path("log.html").read_text()
