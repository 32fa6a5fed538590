from pathlib import Path

import pytest

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from tests.history.pipeline import begin, line_of_three, step, stored, tamper
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def test_verify_checks_every_step():
    line_of_three("mon")
    assert cli("verify", "run:mon").json["summary"]["steps"] == 3
    assert runfacts.verify("run:mon")
    write("raw.csv", "2")
    assert cli("verify", "run:mon").verdict == (1, "input-digest-mismatch")


@pytest.mark.parametrize(
    ("outcome", "verdict"),
    [
        ("failed", (1, "run-failed")),
        (None, (2, "step-unrecorded")),
        ("succeeded", (2, "step-unrecorded")),
        ("skipped", (0, "step-skipped", "verification-complete")),
    ],
)
def test_a_step_without_a_manifest_is_never_left_out(outcome, verdict):
    line_of_three()
    recording = begin("mail")
    if outcome:
        recording.end(outcome)
    assert cli("verify", "run:r").verdict == verdict


def test_a_run_of_skipped_steps_is_no_pass():
    for run in ("a", "b"):
        begin("mail", run=run).end("skipped")
    assert cli("verify", "run:a").verdict == (2, "no-evidence-recorded", "step-skipped")
    assert cli("verify", "run:a", "--records-only").code == 2
    assert cli("compare", "run:a", "run:b").code == 2


def test_only_the_latest_attempt_of_each_step_and_partition_counts():
    begin("clean", attempt=1).end("failed")
    step("clean", attempt=2)
    for day in "12":
        step(
            "daily",
            None,
            {"daily": Dataset(id="daily", partition=day, place=Place(path=day))},
            writes={day: day},
        )
        step("mapped", None, {"mapped": f"m{day}"}, step=f"mapped[{day}]")
    result = cli("verify", "run:r")
    assert (result.code, result.json["summary"]["steps"]) == (0, 5)
    begin("clean", attempt=3).end("failed")
    assert cli("verify", "run:r").code == 1


@pytest.mark.parametrize("start_too", [False, True])
@pytest.mark.parametrize("harm", [tamper, lambda one: stored(one).unlink()])
def test_a_step_with_harmed_records_is_never_left_out(harm, start_too):
    line_of_three("mon", job="nightly")
    harm(line_of_three("tue", job="nightly")[1])
    for start in Path(".runfacts/attempts").rglob("*.start.json") if start_too else ():
        start.write_text("")
    assert cli("verify", "run:nightly/tue").code != 0
    assert cli("compare", "run:mon", "run:tue").code != 0


def test_an_id_that_several_jobs_share_is_refused():
    for job in ("etl/a", "b"):
        step(job[-1], run="2026/01", job=job)
    result = cli("verify", "run:2026/01")
    assert result.verdict == (2, "manifest-unreadable")
    assert "run:b/2026/01, run:etl/a/2026/01" in result.err
    assert cli("verify", "run:etl/a/2026/01").json["summary"]["steps"] == 1
    assert cli("verify", "run:c/2026/01").verdict == (2, "manifest-unreadable")


def test_an_id_that_several_environments_share_is_refused():
    for environment in ("dev", "prod"):
        step("clean", environment=environment)
    assert "--environment" in cli("verify", "run:r").err
    assert cli("verify", "run:r", "--environment", "prod").code == 0


def test_compare_gives_a_line_for_each_step():
    line_of_three("mon")
    line_of_three("tue")
    assert cli("compare", "run:mon", "run:tue").verdict == (0, "runs-reproduced", "step-reproduced")

    step("clean", {"raw": "raw.csv"}, run="wed")
    step("daily", {"clean": "out/clean"}, run="wed", writes={"out/daily": "random"})
    step("report", {"daily": "out/daily"}, run="wed")
    step("extra", run="wed")
    result = cli("compare", "run:tue", "run:wed")
    assert result.code == 1
    assert {one["location"]["file"]: one["ruleId"] for one in result.json["findings"]} == {
        "clean": "step-reproduced",
        "daily": "output-nondeterministic",
        "report": "outputs-differ",
        "extra": "steps-differ",
    }
    assert "changed           report  report changed, as did the input daily." in result.err


def test_compare_pairs_a_step_across_partitions_and_says_when_only_other_facts_differ():
    for day in ("mon", "tue"):
        step("clean", run=day, partition=day, parameters={"day": day}, writes={"out/clean": "same"})
    [message] = cli("compare", "run:mon", "run:tue").messages("parameters-differ")
    assert message == 'clean@tue: clean@tue did not change. What differs: day from "mon" to "tue".'


def test_compare_is_incomplete_where_it_cannot_tell():
    line_of_three("mon")
    line_of_three("tue")
    assert cli("compare", "run:mon", "run:mon").verdict == (2, "evidence-unresolved")
    assert cli("compare", "run:mon", "report").verdict == (2, "manifest-unreadable")
    assert cli("compare", "run:mon", "run:nope").verdict == (2, "manifest-unreadable")
    begin("report", run="tue").end("failed")
    assert runfacts.compare("run:mon", "run:tue").status == "incomplete"


def convert(run, name, text):
    with runfacts.record("convert", run_id=run, outputs={name: name}):
        write(name, text)


def test_a_block_in_a_loop_is_no_retry_of_itself():
    for run, first in (("mon", "1"), ("tue", "2")):
        convert(run, "a.csv", "superseded")
        convert(run, "a.csv", first)
        convert(run, "b.csv", "same")
    assert cli("verify", "run:tue").json["summary"]["steps"] == 2
    compared = cli("compare", "run:mon", "run:tue")
    assert (compared.code, compared.json["summary"]["differing"]) == (1, 1)
    write("a.csv", "edited")
    assert cli("verify", "run:tue").verdict == (1, "output-digest-mismatch")


def test_a_failure_in_a_loop_stands_until_that_output_is_written():
    with pytest.raises(TypeError):
        convert("mon", "a.csv", None)
    convert("mon", "b.csv", "1")
    assert cli("verify", "run:mon").verdict == (1, "run-failed")
    convert("mon", "a.csv", "1")
    assert cli("verify", "run:mon").code == 0


def test_one_step_is_counted_in_the_singular():
    convert("mon", "a.csv", "1")
    assert cli("verify", "run:mon").err.partition("\n")[0].endswith(", 1 step, 1 manifest")


def test_a_step_that_was_seen_to_touch_nothing_spoils_no_run():
    for run in ("mon", "tue"):
        step("start", None, {}, run=run)
        step("load", run=run)
    assert cli("verify", "run:tue").verdict == (0, "step-without-data", "verification-complete")
    assert cli("compare", "run:mon", "run:tue").code == 0
    step("start", None, {}, run="idle")
    assert cli("verify", "run:idle").code == 2
    step("notify", None, {}, run="tue", unseen=("network",))
    assert cli("verify", "run:tue").code == 2


def test_a_step_with_a_difference_and_a_doubt_has_one_line():
    for run in ("mon", "tue"):
        step("load", run=run, parameters={"columns": object()}, writes={"out/load": run})
    lines = cli("compare", "run:mon", "run:tue").err.splitlines()
    [line] = [line for line in lines if " load " in line]
    assert "load changed. The parameter columns is withheld" in line
