"""A healthy pipeline verifies as its data moves on, and a tampered or stale one does not."""

import os
import sqlite3
import tempfile
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.observe import Observer
from runfacts.model.manifest import Entry, encode, seal
from runfacts.recording.file_changes import part_of
from runfacts.settings import load_settings, with_default_root
from runfacts.store.store import Store
from tests.history.pipeline import begin, content, step
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")

LAKE = {"lake": Dataset(id="lake", place=Place(path="lake"), incremental=True)}


def verify(*arguments):
    return cli("verify", *arguments)


def advice(result):
    return " ".join(finding.get("suggestion", "") for finding in result.json["findings"])


def run_of(manifest_id):
    return Store(load_settings()).intact(manifest_id).run


def add_day(day, text=None):
    return step("land", None, {"lake": "lake"}, run=day, partition=day, writes={f"lake/{day}": text or day})


def test_a_descendant_supersedes_an_output_and_answers_for_it():
    step("create", None, {"table": "table"})
    step("insert", None, {"table": "table"}, after=["create"])
    result = verify("run:r")
    assert result.verdict == (0, "superseded", "verification-complete")
    assert (result.json["summary"]["superseded"], result.json["summary"]["checked"]) == (1, 1)
    write("table", "create()")  # the superseded state is no longer the right one
    assert verify("run:r").code == 1


def test_two_unrelated_steps_that_write_one_file_fail():
    step("left", None, {"a": "shared"})
    step("right", None, {"b": "shared"})
    result = verify("run:r")
    assert result.verdict == (1, "output-digest-mismatch")
    assert "left and right write one place" in advice(result)


def test_two_steps_that_write_their_own_tables_in_one_declared_file_hold():
    def execute(statement):
        with closing(sqlite3.connect("app.db", isolation_level=None)) as database:
            database.cursor().execute(statement)

    for table in ("orders", "customers"):
        with runfacts.record(table, outputs={table: "app.db"}, run_id="r"):
            execute(f"create table {table} as select 1")
    assert verify("run:r").verdict == (0, "superseded", "verification-complete")
    execute("delete from orders")
    assert verify("run:r").code == 1


def test_a_branch_built_on_an_older_version_of_a_shared_input_fails():
    for text, branch in (("1", "left"), ("2", "right")):
        write("raw", text)
        step("clean", {"raw": "raw"}, run=text)
        step(branch, {"clean": "out/clean"}, run=text)
    step("join", {"left": "out/left", "right": "out/right"})
    assert verify("join", "--chain").code == 1


@pytest.mark.parametrize("declared", ["inbox/sales", "inbox", "inbox/*"])
def test_an_input_that_the_step_removed_is_superseded(declared):
    step("drop", None, {"arrived": "inbox/sales"})
    recording = begin("publish", {"arrived": declared}, {"sales": "sales"})
    write("sales", "parsed")
    recording._ledger.note_removal(os.path.abspath("inbox/sales"))
    os.remove("inbox/sales")
    assert [entry.consumed for entry in recording.finish().manifest.run.inputs] == [True]
    recording.end("succeeded")
    assert verify("sales", "--chain").verdict == (0, "superseded", "verification-complete")
    write("sales", "edited")
    assert "publish moved or removed its input arrived, so a rerun would not" in advice(verify("sales"))


def test_an_input_that_something_else_removed_is_in_doubt():
    write("raw", "1")
    step("load", {"raw": "raw"}, writes={"out/load": "2", "raw": None})
    assert "entry-in-doubt" in verify("load").rules


def test_an_output_inside_an_input_folder_is_no_gap_but_another_file_there_is():
    write("data/raw", "1")
    step("sum", {"data": "data"}, {"sum": "data/sum"})
    assert verify("sum").verdict == (0, "superseded", "verification-complete")
    write("data/raw", "2")
    assert verify("sum").verdict == (1, "input-digest-mismatch")
    step("sum", {"data": "data"}, {"sum": "data/sum"}, writes={"data/sum": "3", "data/raw": "3"})
    assert "entry-in-doubt" in verify("sum").rules


def snapshots(days=("mon", "tue")):
    for day in days:
        write("export", day)
        step(
            "snapshot",
            {"raw": Dataset(id="raw", place=Place(path="export"))},
            {"snapshot": f"days/{day}"},
            run=day,
            partition=day,
            writes={f"days/{day}": day},
        )


def test_a_source_is_superseded_by_the_next_partitions_read():
    snapshots()
    step("month", {"days": "days"})
    assert verify("month", "--chain").verdict == (0, "superseded", "verification-complete")
    write("export", "wed")
    assert verify("month", "--chain").code == 1


def test_a_past_partition_is_never_told_to_run_again():
    snapshots()
    write("days/mon", "edited")
    result = verify("snapshot@mon")
    assert result.verdict == (1, "input-digest-mismatch", "output-digest-mismatch")
    assert " again" not in advice(result)
    assert "The source raw no longer holds what snapshot read for mon" in advice(result)
    assert "The input raw has moved on" in advice(verify("snapshot@*"))
    os.remove("export")
    assert " again" not in advice(verify("snapshot@mon"))


def test_outputs_alone_can_be_checked():
    snapshots()
    result = verify("snapshot@mon", "--outputs")
    assert result.verdict == (0, "inputs-not-checked", "verification-complete")
    assert runfacts.verify("snapshot@mon", outputs=True).to_dict() == result.json
    write("days/mon", "edited")
    assert verify("snapshot@mon", "--outputs").code == 1
    assert "give one of them" in verify("snapshot", "--outputs", "--records-only").err


def test_each_partition_is_checked_only_with_a_star():
    snapshots(("mon", "tue", "tue"))
    result = verify("snapshot@*")
    assert (result.code, result.json["summary"]["partitions"], result.json["summary"]["manifests"]) == (
        0,
        2,
        2,
    )
    write("days/mon", "edited")
    latest = verify("snapshot")
    assert (latest.code, "only snapshot@tue was checked" in latest.err) == (0, True)
    assert "runfacts verify 'snapshot@*'" in latest.err
    assert verify("snapshot@*").code == 1
    assert verify("nothing@*").verdict == (2, "manifest-unreadable")


def test_two_partitions_that_write_one_file_fail():
    for day in ("mon", "tue"):
        step("load", None, {"load": "load"}, run=day, partition=day, writes={"load": day})
    assert verify("load@*").code == 1


@pytest.mark.parametrize(("together", "code"), [(True, 0), (False, 1)])
def test_a_staging_file_moves_on_but_a_shared_table_makes_a_partition_stale(together, code):
    for day in ("mon", "tue"):
        write("export", day)
        step("stage", {"raw": "export"}, run=day if together else f"before {day}")
        staged = Dataset(id="stage", place=Place(path="out/stage"))
        step("load", {"stage": staged}, {"load": f"days/{day}"}, run=day, partition=day)
    assert verify("load@*", "--chain").code == code


def test_a_file_belongs_to_the_run_that_wrote_it():
    monday, tuesday = add_day("mon"), add_day("tue")
    [earlier], [lake] = run_of(tuesday).inputs, run_of(tuesday).outputs
    assert (earlier.subset, earlier.producers, run_of(tuesday).gaps) == (True, (monday,), ())
    assert [row[0] for row in Store(load_settings()).listing(lake.own)] == ["tue"]
    add_day("wed")
    add_day("mon", "corrected")
    assert [verify(ref).code for ref in ("lake@mon", "lake@tue", "lake@wed", monday)] == [0, 0, 0, 1]
    assert verify("lake@*", "--chain").code == 0


@pytest.mark.parametrize("later_run", [False, True])
def test_a_file_that_no_run_wrote_fails_even_if_a_later_run_left_it_in_place(later_run):
    add_day("mon")
    write("lake/stray", "1")
    if later_run:
        add_day("tue")
    result = verify("lake@mon")
    assert [finding["location"]["file"] for finding in result.json["findings"]] == ["lake/stray"]
    assert (result.code, "move it elsewhere" in advice(result)) == (1, True)


def test_files_from_before_the_first_recording_are_a_source():
    write("lake/old", "1")
    for day in ("mon", "tue", "mon"):
        add_day(day)
        assert verify("lake", "--chain").code == 0


def test_an_edited_file_is_told_once_by_the_run_that_wrote_it():
    monday, *_ = [add_day(day) for day in ("mon", "tue", "wed")]
    step("total", {"lake": "lake"})
    write("lake/mon", "edited")
    result = verify("total", "--chain")
    [message] = result.messages("output-digest-mismatch")
    assert message.startswith(f"land ({monday[:12]}): lake/mon was changed")
    assert (result.err.count("lake/mon"), result.err.count("Next:")) == (1, 1)
    assert "The same goes for 1 other step." in result.err
    assert "This run did not write the file" in advice(verify("lake@wed"))


def test_a_file_that_a_failed_run_added_fails():
    add_day("mon")
    step("land", None, {"lake": "lake"}, partition="tue", writes={"lake/tue": "1"}, outcome="failed")
    assert verify("lake@mon").code == 1


def test_a_reader_of_a_folder_is_stale_once_a_run_adds_to_it():
    add_day("mon")
    step("total", {"lake": "lake"})
    add_day("tue")
    assert verify("total").verdict == (1, "input-digest-mismatch")


def test_an_incremental_output_with_nothing_new_owns_nothing():
    step("land", None, LAKE, writes={"lake/mon": "1"})
    run = run_of(step("land", None, LAKE, writes={}))
    assert (run.gaps, Store(load_settings()).listing(run.outputs[0].own)) == ((), [])
    assert verify("lake", "--chain").code == 0
    write("lake/mon", "edited")
    assert verify("lake", "--chain").code == 1
    step("land", None, LAKE, writes={"lake/tue": "1"})
    write("lake/tue", "edited")
    assert "land updates lake in place, so a rerun would not" in advice(verify("lake"))


@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    days=st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), min_size=2, max_size=4), data=st.data()
)
def test_an_incremental_chain_holds_every_day_until_any_file_is_touched(days, data):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write("clean.sql", "select")
        for number, (rows, is_edited) in enumerate(days):
            write("export", rows)
            write("clean.sql", content("clean.sql") + "!" * is_edited)
            step("clean", {"raw": "export"}, run=f"{number}", code=["clean.sql"])
            step("land", {"clean": "out/clean"}, LAKE, run=f"{number}", writes={f"lake/{number}": rows})
            step("total", {"lake": "lake"}, run=f"{number}")
            assert runfacts.verify("total", chain=True)
        files = ["export", "clean.sql", "out/clean", "out/total", *(f"lake/{n}" for n in range(len(days)))]
        victim = data.draw(st.sampled_from(files))
        os.remove(victim) if data.draw(st.booleans()) else write(victim, "tampered")
        assert not runfacts.verify("total", chain=True)


def as_file(manifest_id, listings=None, **changes):
    """Save a manifest with other facts than the recorder gave it."""
    return write("m.json", encode(seal(replace(run_of(manifest_id), **changes), listings)))


@pytest.mark.parametrize(("declares", "code"), [(True, 0), (False, 2)])
def test_an_observed_entry_that_is_lost_is_only_unseen_where_outputs_are_declared(declares, code):
    write("scratch", "1")
    manifest_id = step("load", {"scratch": "scratch"})
    [scratch], [output] = run_of(manifest_id).inputs, run_of(manifest_id).outputs
    outputs = (replace(output, observed=not declares),)
    as_file(manifest_id, inputs=(Entry(id="api", unresolved="no-root", observed=True),), outputs=outputs)
    assert verify("m.json").code == code
    as_file(manifest_id, inputs=(replace(scratch, observed=True),), outputs=outputs)
    write("scratch", "2")
    assert verify("m.json").code == 1
    os.remove("scratch")
    result = verify("m.json")
    assert (result.code, result.json["summary"].get("unseen")) == (code, 1 if declares else None)


def test_of_a_subset_only_its_own_files_are_opened():
    for name in "abc":
        write(f"data/{name}", name)
    folder = Observer(with_default_root(load_settings())).observe(
        Entry(id="data", path="data", observed=True)
    )
    part, manifest_id = part_of(folder, {"a", "b"}), step("load")
    outputs = tuple(replace(output, observed=True) for output in run_of(manifest_id).outputs)
    as_file(manifest_id, part.listings, inputs=(part.entry,), outputs=outputs)
    os.mkfifo("data/unreadable")
    write("data/c", "changed")
    assert verify("m.json").code == 0
    os.rename("data/a", "a")
    assert verify("m.json").messages("file-unreadable") == [
        "data/a was removed since the input data was recorded."
    ]
    write("data/a", "changed")
    assert [one.location.file for one in runfacts.verify("m.json").findings if one.severity == "error"] == [
        "data/a"
    ]
    as_file(manifest_id, inputs=(part.entry,), outputs=outputs)
    assert "listing-missing" in verify("m.json").err


def test_an_xcom_value_neither_vouches_for_a_task_nor_keeps_it_from_verifying():
    value = Dataset(id="xcom:shop.load", content=b"0")
    step("load", None, {"value": value, "total": "total"}, writes={"total": "1"})
    assert verify("total").verdict == (0, "verification-complete")
    assert "no-evidence-recorded" in verify(step("ping", None, {"value": value}, writes={})).rules


def test_a_link_to_a_directory_of_the_same_folder_is_recorded_as_a_link():
    with runfacts.record("train", outputs={"models": "models"}):
        write("models/v1/weights", "1")
        write("models/v2/weights", "1")
        os.symlink(os.path.abspath("models/v1"), "models/latest")
    assert verify("models").code == 0
    os.remove("models/latest")
    os.symlink("v1", "models/latest")  # another spelling of the same link
    assert verify("models").code == 0
    os.remove("models/latest")
    os.symlink("v2", "models/latest")
    assert verify("models").err.count("models/latest was changed") == 1
    os.remove("models/latest")
    write("models/latest", "link to v1")
    assert verify("models").code == 1


@pytest.mark.parametrize("path", ["models/latest", "models/latest/weights"])
def test_what_is_read_through_a_link_has_its_producer(path):
    with runfacts.record("train", outputs={"models": "models"}):
        write("models/v1/weights", "1")
        write("models/v1/words", "2")
        os.symlink("v1", "models/latest")
    step("score", {"model": path})
    result = verify("score", "--chain")
    assert (result.code, result.json["summary"]["links"]) == (0, 1)


def test_a_link_to_an_excluded_directory_leaves_the_folder_without_a_digest():
    with runfacts.record("train", outputs={"models": {"path": "models", "exclude": ["v1"]}}) as run:
        write("models/v1/weights", "1")
        os.symlink("v1", "models/latest")
    assert run.manifest.run.outputs[0].unresolved == "link-to-directory"
