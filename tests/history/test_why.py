import json
import os
import shutil
from pathlib import Path

import pytest

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from runfacts.model.reasons import NETWORK
from runfacts.model.times import parse_time
from tests.history.pipeline import begin, content, line_of_three, named, step, stored, tamper, why
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def test_a_source_three_steps_up_is_named_with_its_path():
    first = line_of_three("mon")
    write("raw.csv", "2")
    second = line_of_three("tue")
    [cause] = why("report")["causes"]
    assert (cause["kind"], cause["files"], cause["path"]) == (
        "source",
        ["raw.csv"],
        ["clean", "daily", "report"],
    )
    assert (cause["baseline"], cause["candidate"]) == (first[0], second[0])
    text = cli("why", "report")
    assert text.code == 0
    assert "source: The source raw (raw.csv) differs" in text.out
    assert "through clean -> daily -> report" in text.out


def test_a_parameter_is_named_with_both_values():
    write("raw.csv", "1")
    for size in (500, 600):
        step("clean", {"raw": "raw.csv"}, parameters={"size": size})
    assert why("clean")["causes"][0]["message"] == "The parameter size of clean changed from 500 to 600."


def test_a_code_file_that_several_steps_share_is_one_cause():
    for text in ("a", "b"):
        write("job.py", text)
        step("first", writes={"out/first": text}, code=["job.py"])
        step("second", {"first": "out/first"}, code=["job.py"])
    [cause] = why("second")["causes"]
    assert (cause["name"], cause["step"], cause["otherSteps"]) == ("job.py", "second", ["first"])


def test_first_run_and_same_manifest():
    [clean, *_] = line_of_three()
    assert (cli("why", "clean").code, why("clean")["status"]) == (2, "first-run")
    assert "both REFs name" in cli("why", "clean", "--baseline", clean).err


def test_baseline_can_be_any_earlier_run():
    for text in "122":
        write("raw.csv", text)
        line_of_three()
    assert why("report")["status"] == "unchanged"
    assert named(why("report", "--baseline", "report~2")) == [("source", "raw")]


def test_failed_runs_and_other_environments_are_no_baseline():
    write("raw.csv", "1")
    first = step("clean", {"raw": "raw.csv"})
    step("clean", {"raw": "raw.csv"}, outcome="failed")
    step("clean", {"raw": "raw.csv"}, environment="dev")
    assert why(step("clean", {"raw": "raw.csv"}))["baseline"]["id"] == first


def test_a_damaged_previous_run_is_not_skipped():
    ids = [line_of_three()[2] for _ in range(3)]
    tamper(ids[1])
    result = cli("why", "report")
    assert result.code == 2
    assert f"{ids[1][:12]}, is damaged" in result.err


def test_baseline_is_in_the_same_partition_else_in_the_previous_one():
    ids = {day: step("daily", partition=day) for day in ("9", "11", "2")}
    ten = step("daily", partition="10")
    assert why("daily@10")["baseline"]["id"] == ids["9"]
    step("daily", partition="3")
    step("daily", partition="10")
    assert why("daily@10")["baseline"]["id"] == ten


def test_a_date_is_blamed_only_if_the_step_is_known_to_use_it():
    for day in ("mon", "tue"):
        step("fetch", writes={"out/fetch": day}, parameters={"runfacts.data_interval_start": day})
    answer = why("fetch")
    assert answer["causes"] == []
    assert ("schedule", "schedule") in named(answer, "suspects")


@pytest.mark.parametrize("loss", [lambda one: stored(one).unlink(), tamper])
def test_the_trail_ends_at_a_lost_ancestor(loss):
    first = line_of_three()
    write("raw.csv", "2")
    line_of_three()
    loss(first[0])
    answer = why("report")
    assert (answer["causes"], named(answer, "trailEnds")) == ([], [("evidence", "clean")])
    assert first[0][:12] in answer["trailEnds"][0]["message"]
    assert cli("why", "report").code == 2


@pytest.mark.parametrize(
    "blindness",
    [
        {"parameters": {"columns": object()}},
        {"inputs": {"raw": "raw.csv", "api": Dataset(id="api")}},
        {"outcome": "failed"},
    ],
)
def test_a_step_is_not_called_nondeterministic_while_evidence_is_missing(blindness):
    write("raw.csv", "1")
    ids = [
        step("clean", **{"inputs": {"raw": "raw.csv"}, **blindness}, writes={"out/clean": text})
        for text in "ab"
    ]
    answer = why(ids[1], "--baseline", ids[0])
    assert answer["causes"] == []
    assert answer["trailEnds"]


def test_a_connection_is_a_suspect():
    write("raw.csv", "1")
    for text in "ab":
        step("clean", {"raw": "raw.csv"}, writes={"out/clean": text}, unseen=("warehouse",))
    answer = why("clean")
    assert answer["causes"] == []
    assert "warehouse" in answer["suspects"][0]["message"]


def test_a_change_above_a_declared_link_is_only_a_suspect():
    write("raw.csv", "1")

    def run(name, size, text, unseen=()):
        step("load", {"raw": "raw.csv"}, run=name, parameters={"size": size})
        step("model", {"raw": "raw.csv"}, writes={"out/model": text}, run=name, after=["load"], unseen=unseen)

    run("mon", 1, "a", ("warehouse",))
    run("tue", 2, "b")
    answer = why("model")
    assert (answer["causes"], named(answer, "suspects")) == ([], [("parameter", "size"), ("unseen", "model")])
    assert "comes after load" in answer["trailEnds"][0]["message"]
    run("wed", 2, "c")
    assert named(why("model")) == [("nondeterministic", "model")]


def test_an_edit_does_not_put_the_parent_of_both_runs_in_doubt():
    write("raw.csv", "1")
    step("clean", {"raw": "raw.csv"})
    for _ in range(2):
        step("daily", {"clean": "out/clean"}, after=["clean"], unseen=(NETWORK,))
        write("out/clean", "edited")
    answer = why("daily")
    assert (named(answer), answer["trailEnds"]) == ([("edited-outside", "clean")], [])


def test_what_a_failed_attempt_left_is_not_blamed_on_an_outsider():
    line_of_three()
    recording = begin("clean", {"raw": "raw.csv"}, {"clean": "out/clean"})
    write("out/clean", "half")
    recording.end("failed")
    step("daily", {"clean": "out/clean"})
    answer = why("daily")
    assert answer["causes"] == []
    assert "the last attempt of clean to write it failed" in answer["trailEnds"][0]["message"]


def test_a_file_read_while_its_step_wrote_it_is_not_blamed_on_an_outsider():
    line_of_three()
    writer = begin("clean", {"raw": "raw.csv"}, {"clean": "out/clean"})
    write("out/clean", "half")
    reader = begin("daily", {"clean": "out/clean"}, {"daily": "out/daily"})
    write("out/clean", "whole")
    write("out/daily", "from half")
    for recording in (writer, reader):
        recording.finish()
        recording.end("succeeded")
    answer = why("daily")
    assert answer["causes"] == []
    assert "clean was writing it" in answer["trailEnds"][-1]["message"]


def test_an_edit_that_only_the_baseline_read_is_the_cause():
    line_of_three()
    write("out/clean", "edited")
    step("daily", {"clean": "out/clean"})
    line_of_three()
    [cause] = why("daily")["causes"]
    assert cause["kind"] == "edited-outside"
    assert "before the baseline read it" in cause["message"]


def test_a_step_that_did_not_write_its_output_is_not_blamed():
    write("raw.csv", "1")
    step("clean", {"raw": "raw.csv"}, parameters={"size": 1})
    write("out/clean", "edited")
    step("clean", {"raw": "raw.csv"}, parameters={"size": 2}, writes={})
    answer = why("clean")
    assert answer["causes"] == []
    assert "did not write it" in answer["trailEnds"][0]["message"]


def test_reading_another_file_of_a_tree_does_not_blame_its_writer():
    for size, file in ((1, "a"), (2, "b")):
        step(
            "parts",
            writes={"out/parts/a": "a", "out/parts/b": "b", "out/parts/c": str(size)},
            parameters={"size": size},
        )
        step("pick", {"part": f"out/parts/{file}"})
    assert named(why("pick")) == [("input", "part")]


def test_a_folder_of_several_producers_is_followed_file_by_file():
    def run(*sizes):
        for number, size in enumerate(sizes):
            step(f"part{number}", None, {f"part{number}": f"parts/{number}"}, parameters={"size": size})
        step("all", {"parts": "parts"})

    run(1, 1)
    run(1, 2, 1)
    causes = why("all")["causes"]
    assert sorted((one["kind"], one["step"], one.get("files")) for one in causes) == [
        ("input", "all", ["parts/2"]),
        ("parameter", "part1", None),
    ]


@pytest.mark.parametrize("read", ["out/parts", "out/parts/*"])
@pytest.mark.parametrize("change", [{"out/parts/b": None}, {"out/parts/c": "c"}])
@pytest.mark.parametrize("by_hand", [False, True])
def test_a_file_that_comes_or_goes_is_traced_to_whoever_did_it(read, change, by_hand):
    files = {"out/parts/a": "a", "out/parts/b": "b"}
    step("parts", writes=files, parameters={"size": 1})
    step("all", {"parts": read})
    [(path, text)] = change.items()
    if by_hand:
        Path(path).unlink() if text is None else write(path, text)
    else:
        step("parts", writes=files | change, parameters={"size": 2})
    step("all", {"parts": read})
    assert named(why("all")) == [("edited-outside", "parts") if by_hand else ("parameter", "size")]


def test_an_incremental_step_is_not_blamed_on_its_whole_past():
    def run(size):
        total = {"total": Dataset(id="total", incremental=True, place=Place(path="out/total"))}
        earlier = Path("out/total").read_text() if Path("out/total").exists() else ""
        step(
            "total",
            {"raw": "raw.csv"},
            total,
            writes={"out/total": f"{earlier}{size}"},
            parameters={"size": size},
        )

    write("raw.csv", "1")
    run(1)
    run(2)
    write("raw.csv", "2")
    run(2)
    assert named(why("total")) == [("source", "raw")]
    run(2)
    assert named(why("total")) == [("incremental", "total")]
    assert ("parameter", "size") not in named(why("total", "--baseline", "total~2"))
    write("out/total", "edited")
    run(2)
    assert named(why("total")) == [("edited-outside", "total")]


def test_the_same_rows_in_another_order_carry_no_change_down():
    write("raw.csv", "x\n1\n")
    for size, rows in ((1, "x\n1\n2\n"), (2, "x\n2\n1\n")):
        common = {"parameters": {"size": size}, "settings": {"tables": True}}
        step("clean", {"raw": "raw.csv"}, {"clean": "clean.csv"}, writes={"clean.csv": rows}, **common)
        step("daily", {"clean": "clean.csv"}, **common)
    assert why("clean")["status"] == "unchanged"
    assert [cause["step"] for cause in why("daily")["causes"]] == ["daily"]


def test_only_the_dataset_asked_about_counts():
    for size in (1, 2):
        with runfacts.record("split", outputs={"same": "same", "other": "other"}, parameters={"size": size}):
            write("same", "same")
            write("other", str(size))
    assert (why("same")["status"], why("same")["causes"]) == ("unchanged", [])
    assert named(why("other")) == [("parameter", "size")]


def test_a_file_put_back_to_an_older_state_is_an_edit():
    for size in (1, 2):
        step("clean", writes={"out/clean": str(size)}, parameters={"size": size})
    step("daily", {"clean": "out/clean"})
    write("out/clean", "1")
    step("daily", {"clean": "out/clean"})
    answer = why("daily")
    assert named(answer) == [("edited-outside", "clean")]
    assert ("parameter", "size") in named(answer, "suspects")


def test_the_trail_goes_on_through_a_renamed_step_and_dataset():
    for text, name in (("1", "clean"), ("2", "tidy")):
        write("raw.csv", text)
        step(name, {"raw": "raw.csv"})
        step("report", {name: f"out/{name}"})
    answer = why("report")
    assert named(answer) == [("source", "raw")]
    assert "by clean in the baseline, and by tidy now" in str(answer["suspects"])


def test_a_renamed_dataset_has_its_former_self_as_the_baseline():
    for text, name in (("1", "old"), ("2", "new")):
        step("clean", {"raw": str(write("raw.csv", text))}, {name: "out/data"})
    assert named(why("new")) == [("source", "raw")]


def test_the_trail_goes_on_through_a_file_that_another_step_rewrites_in_place():
    for text in "12":
        step("fetch", {"raw": str(write("raw.csv", text))}, {"fetched": "work"})
        step("tidy", {"fetched": "work"}, {"tidied": "work"})
    assert named(why("tidied")) == [("source", "raw")]


def test_two_steps_that_append_to_one_file_are_not_blamed_on_their_past():
    log = {"log": Dataset(id="log", place=Place(path="log"), incremental=True)}
    for size in (1, 2, 2, 2):
        for name in ("first", "second"):
            step(name, None, log, writes={"log": content("log") + name}, parameters={"size": size})
        step("count", {"log": "log"})
    assert named(why("count")) == [("incremental", "log")]


@pytest.mark.parametrize(("carry", "cause"), [(os.replace, "raw"), (shutil.copy, "sales")])
def test_a_file_is_followed_if_it_was_moved_and_not_if_it_was_copied(carry, cause):
    for text in "12":
        step("build", {"raw": str(write("raw.csv", text))})
        carry("out/build", "sales.csv")
        step("sum", {"sales": "sales.csv"})
    assert named(why("sum")) == [("source", cause)]


def test_bytes_that_two_datasets_wrote_do_not_show_a_move():
    for name in ("one", "other"):
        step(name, writes={f"out/{name}": "same"})
    os.replace("out/other", "moved")
    step("sum", {"moved": "moved"})
    assert [link["kind"] for link in cli("trace", "sum", "--json").json["links"]] == ["source"]


def read_days(days):
    inputs = {day: Dataset(id="rows", partition=day, place=Place(path=f"rows/{day}")) for day in days}
    total = "".join(content(f"rows/{day}") for day in days)
    return step("total", inputs, writes={"out/total": total})


def load_day(day, size=1):
    step(
        "load",
        None,
        {"rows": f"rows/{day}"},
        partition=day,
        writes={f"rows/{day}": day},
        parameters={"size": size},
    )


def test_a_partition_that_arrives_or_leaves_is_the_cause():
    for day in "123":
        load_day(day)
    read_days("12")
    read_days("23")
    assert named(why("total")) == [("partition", "rows@1"), ("partition", "rows@3")]


def test_a_change_that_came_with_a_new_partition_is_a_cause_too():
    for day, size in (("1", 1), ("2", 5)):
        load_day(day, size)
        read_days("12")
    assert named(why("total")) == [("parameter", "size"), ("partition", "rows@2")]


def test_partitions_that_never_ran_are_not_stored_but_one_that_was_lost_is():
    for day in "12":
        load_day(day)
    Path("rows/2").unlink()
    inputs = json.loads(stored(read_days("123456789")).read_text())["run"]["inputs"]
    assert [entry["partition"] for entry in inputs] == ["1", "2"]


def test_a_step_that_read_from_the_network_is_external_and_never_certain():
    for text in "ab":
        step("fetch", writes={"out/fetch": text}, unseen=(NETWORK,))
    answer = why("fetch")
    assert (named(answer), answer["certain"]) == ([("external", "fetch")], False)


def test_a_changed_source_does_not_hide_what_was_not_seen():
    for text in "12":
        step("clean", {"raw": str(write("raw.csv", text))}, unseen=("RATE",))
    answer, text = why("clean"), cli("why", "clean").out
    assert (named(answer), answer["certain"]) == ([("source", "raw")], False)
    assert ("RATE" in text, "Root cause" in text) == (True, False)


def test_no_change_points_to_verify():
    line_of_three(), line_of_three()
    assert "runfacts verify" in cli("why", "report").out


def test_a_step_with_no_output_is_compared_with_its_run_before():
    for size in (1, 2):
        step("notify", None, {}, parameters={"size": size})
    answer = why("notify")
    assert (answer["status"], answer["causes"]) == ("unknown", [])
    assert ("parameter", "size") in named(answer, "suspects")


def test_the_baseline_can_be_a_date(monkeypatch):
    ids = {}
    for moment in ("01T08:00", "01T20:00", "03T08:00", "04T08:00"):
        instant = parse_time(f"2024-03-{moment}:00Z") * 1000
        with monkeypatch.context() as patch:
            patch.setattr("time.time_ns", lambda instant=instant: instant)
            ids[moment] = step("clean")
    for date, moment in (
        ("2024-03-01", "01T20:00"),
        ("2024-03-02", "01T20:00"),
        ("2024-03-01 12:00", "01T08:00"),
    ):
        assert why("clean", "--baseline", date)["baseline"]["id"] == ids[moment]
    assert (
        "no earlier run had been recorded by 2024-02-29"
        in cli("why", "clean", "--baseline", "2024-02-29").err
    )
    assert "2024-02-30 is no date" in cli("why", "clean", "--baseline", "2024-02-30").err


def test_a_date_that_is_a_partition_names_that_partition():
    ids = [step("daily", partition=f"2024-03-0{day}") for day in "123"]
    assert why("daily", "--baseline", "2024-03-01")["baseline"]["id"] == ids[0]


def test_yesterdays_file_is_not_paired_with_todays():
    days = ["2024-03-01", "2024-03-02"]
    for count, day in enumerate(days, 1):
        step(
            "load",
            None,
            {"rows": "rows"},
            partition=day,
            writes={f"rows/{day}": day},
            parameters={"size": count},
        )
        with runfacts.record("total", run_id=day):
            write("total", "".join(Path("rows", known).read_text() for known in days[:count]))
    assert [kind for kind, _ in named(why("total"))] == ["parameter", "partition"]


def test_the_parent_whose_output_was_edited_is_no_end_of_the_trail():
    for run in ("mon", "tue"):
        step("clean", run=run)
        if run == "tue":
            write("out/clean", "edited")
        step("daily", {"clean": "out/clean"}, run=run, after=["clean"], unseen=("a command",))
    answer = why("daily")
    assert (named(answer), answer["trailEnds"]) == ([("edited-outside", "clean")], [])


def test_a_date_is_the_cause_if_the_step_uses_it_and_nothing_else_differs():
    for day in ("mon", "tue"):
        when = {"runfacts.data_interval_start": day}
        step("fetch", writes={"out/fetch": day}, parameters=when, uses_schedule=True)
        step("load", {"fetch": "out/fetch"}, writes={"out/load": day}, parameters=when, uses_schedule=False)
    answer = why("load")
    assert (named(answer), answer["causes"][0]["step"], answer["certain"]) == (
        [("schedule", "schedule")],
        "fetch",
        True,
    )


def test_an_edit_to_any_of_a_steps_observed_outputs_is_found():
    for is_edited in (False, True):
        with runfacts.record("split"):
            write("parts/a", "a"), write("parts/b", "b")
        if is_edited:
            write("parts/a", "edited"), write("parts/b", "edited")
        with runfacts.record("join"):
            write("joined", content("parts/a") + content("parts/b"))
    assert named(why("join")) == [("edited-outside", "parts/a"), ("edited-outside", "parts/b")]


@pytest.mark.parametrize("read_as", ["build", "sales"])
def test_an_edit_to_a_file_that_was_moved_is_found(read_as):
    for edit in ("", "edited"):
        step("build")
        os.replace("out/build", "sales.csv")
        write("sales.csv", content("sales.csv") + edit)
        step("sum", {read_as: "sales.csv"})
    assert named(why("sum")) == [("edited-outside", read_as)]
