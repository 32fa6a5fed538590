"""One bad file never hides the rest of a store, and never turns into the answer "nothing"."""

import shutil
from pathlib import Path

import pytest

from runfacts.evidence.datasets import Dataset, Place
from tests.history.pipeline import line_of_three, step, stored, tamper
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def cut_off(manifest_id):
    stored(manifest_id).write_text("{")


def make_unreadable(manifest_id):
    """A link to itself stands for a lack of permission, which does not stop root."""
    stored(manifest_id).unlink()
    stored(manifest_id).symlink_to(stored(manifest_id).name)


def lose(manifest_id):
    stored(manifest_id).unlink()


def copied():
    assert cli("sync", ".runfacts", "copy").code != 0
    assert cli("sync", ".runfacts", "copy").code != 0
    shutil.rmtree(".runfacts")
    shutil.move("copy", ".runfacts")


def reindexed():
    shutil.rmtree(".runfacts/index")
    assert cli("reindex").code != 0


def copied_without_index():
    shutil.rmtree(".runfacts/index")
    copied()


each_damage = pytest.mark.parametrize("damage", [tamper, cut_off, make_unreadable])


@each_damage
def test_the_runs_around_a_damaged_manifest_can_be_reached(damage):
    earlier, latest = line_of_three("mon"), line_of_three("tue")
    damage(latest[0])
    assert cli("show", "clean~1", "--json").code == 0
    assert cli("verify", "clean~1").json["manifests"] == {"manifest": earlier[0]}
    assert cli("verify", "clean").code != 0
    states = [row["state"] for row in cli("log", "--json").json["attempts"]]
    assert states == ["succeeded"] * 2 + ["damaged"] + ["succeeded"] * 3
    for subject in (["run:tue"], ["report", "--chain"]):
        result = cli("verify", *subject)
        assert result.code != 0
        assert result.json["summary"]["verified"] >= 4
    assert len(cli("trace", "report", "--json").json["steps"]) == 3


def test_a_lost_manifest_does_not_let_the_run_before_pass_for_the_latest():
    earlier, latest = line_of_three("mon")[2], line_of_three("tue")[2]
    stored(latest).unlink()
    assert cli("verify", "report", "--chain").verdict == (2, "manifest-unreadable")
    assert cli("verify", "report~1").json["manifests"] == {"manifest": earlier}


@pytest.mark.parametrize("upkeep", [copied, reindexed, copied_without_index])
@pytest.mark.parametrize("harm", [lose, cut_off, make_unreadable])
def test_no_upkeep_lets_the_run_before_pass_for_an_unusable_latest(harm, upkeep):
    earlier, latest = line_of_three("mon")[2], line_of_three("tue")[2]
    intact = stored(latest).read_bytes()
    harm(latest)
    upkeep()
    assert cli("verify", "report").code == 2
    assert cli("verify", "report~1").json["manifests"] == {"manifest": earlier}

    stored(latest).unlink(missing_ok=True)
    stored(latest).write_bytes(intact)
    for _ in ("as it was put back", "after a reindex"):
        named = [cli("verify", ref).json["manifests"]["manifest"] for ref in ("report", "report~1")]
        assert named == [latest, earlier]
        assert cli("reindex").code == 0


def test_a_lost_manifest_is_not_passed_over_as_the_baseline():
    line_of_three("mon")
    previous = line_of_three("tue")[2]
    line_of_three("wed")
    lose(previous)
    result = cli("why", "report")
    assert (result.code, f"{previous[:12]}, is missing" in result.err) == (2, True)


def test_a_lost_manifest_is_not_taken_for_no_reader_or_writer():
    clean, second, _ = line_of_three()
    lose(second)
    assert [cli("impact", ref).code for ref in ("clean", "out/clean", "raw.csv")] == [2, 2, 2]
    lose(clean)
    which = cli("which", "out/clean", "--json")
    assert (which.code, which.json["unsearched"]) == (2, [clean, second])


def test_a_step_that_was_killed_before_its_manifest_is_no_reader_or_writer():
    line_of_three(outcome=None)
    lose(cli("verify", "clean").json["manifests"]["manifest"])
    assert (cli("impact", "raw.csv").code, cli("which", "out/clean").code) == (0, 1)


def test_a_step_that_was_killed_before_its_manifest_leaves_the_run_before_as_the_latest():
    earlier = line_of_three("mon")[2]
    stored(line_of_three("tue", outcome=None)[2]).unlink()
    assert cli("verify", "report").json["manifests"] == {"manifest": earlier}


def test_an_unreadable_latest_manifest_is_named():
    clean = line_of_three()[0]
    cut_off(clean)
    assert f"the stored manifest {clean[:12]}" in cli("why", "clean").err


@each_damage
def test_a_damaged_manifest_is_not_taken_for_no_reader_or_writer(damage):
    clean = line_of_three()[0]
    damage(clean)
    impact, which = cli("impact", "raw.csv"), cli("which", "out/clean")
    assert (impact.code, which.code) == (2, 2)
    assert f"{clean[:12]}  damaged" in impact.out
    assert clean[:12] in which.out
    assert "no recorded run" not in which.out


def test_a_lost_listing_is_not_taken_for_no_reader_or_writer():
    write("raw/a", "1")
    copy = step("copy", {"raw": "raw"}, {"parts": "parts"}, writes={"parts/a": "2"})
    shutil.rmtree(".runfacts/listings")
    which = cli("which", "parts/a", "--json")
    assert (which.code, which.json["unsearched"]) == (2, [copy])
    [link] = cli("impact", "raw/a", "--json").json["links"]
    assert (link["kind"], link["reader"]) == ("unproven", copy)
    for command in (["reindex"], ["sync", ".runfacts", "copy"], ["bundle", "parts", "--out", "evidence"]):
        result = cli(*command)
        assert (result.code, "is missing, although a manifest names it" in result.out) == (2, True)


@pytest.mark.parametrize("command", ["which", "impact"])
def test_a_mistyped_store_is_not_taken_for_no_reader_or_writer(command):
    line_of_three()
    result = cli(command, "raw.csv", "--store", "typo")
    assert (result.code, result.out) == (2, "")
    assert str(Path("typo").absolute()) in result.err


def test_what_was_pruned_reads_as_pruned():
    log = {"log": Dataset(id="log", place=Place(path="log"), incremental=True)}
    for number in range(4):
        step("append", None, log, writes={"log": "x" * (number + 1)})
    assert cli("prune", "--keep-days", 0, "--keep-runs", 1, "--yes").code == 0
    trace = cli("trace", "log")
    assert (trace.code, trace.out.splitlines()[-1].endswith("pruned")) == (0, True)
    for question in (["why", "log"], ["show", "log~1"]):
        result = cli(*question)
        assert (result.code, "was pruned" in result.err) == (2, True)
