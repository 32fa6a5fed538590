"""What `prune` keeps, how the rest reads afterwards, and that neither a kill nor a writer loses anything."""

import itertools
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from runfacts.settings import load_settings
from runfacts.store import prune as pruning
from runfacts.store import survey
from runfacts.store.layout import environment_name
from runfacts.store.local_backend import LocalBackend
from runfacts.store.store import Store
from tests.store.pipelines import (
    CODE_ROOTS,
    begin,
    failed_after_manifest,
    file_of,
    files_of,
    pipeline,
    reseal,
    step,
)
from tests.support import REPOSITORY, cli, stored_manifests, write

pytestmark = pytest.mark.usefixtures("here")


def prune(*flags, days=0):
    return cli("prune", "--keep-days", days, "--yes", "--json", *flags)


def nights(count, first=0, **options):
    """Return the manifests of each night. Every night has another listing of raw/."""
    found = []
    for night in range(first, first + count):
        write("raw/a.csv", f"id\n{night}\n")
        write("rates.csv", "rate\n3\n")
        found.append(pipeline(f"night-{night}", **options))
    return found


def append(name, step="append", **options):
    outputs = {"lake": {"path": "lake", "incremental": True}}
    with runfacts.record(step, outputs=outputs, strict=True, **options) as run:
        write(f"lake/{name}", name)
    return run.manifest


def stored_ids(store=".runfacts"):
    return {manifest["integrity"]["digest"] for manifest in stored_manifests(store)}


def ids(*groups):
    return {manifest.id for group in groups for manifest in group}


def assert_whole(*flags):
    assert cli("reindex", "--json", *flags).json["damaged"] == []
    assert cli("verify", "total", "--chain", *flags).code == 0


def test_nothing_goes_without_yes_or_while_it_is_young():
    nights(3)
    before = files_of(".runfacts")
    assert "Would remove 6 manifests, 6 attempts, 2 listings" in cli("prune", "--keep-days", 0).out
    assert prune(days=1).json["manifests"] == 0
    assert files_of(".runfacts") == before


def test_the_last_runs_stay_and_nothing_else_takes_space(place):
    *_, last = nights(3, store=place.url)
    flags, backend = ("--store", place.url), Store(load_settings({"store": place.url})).backend

    def names(prefix):
        return list(backend.keys(prefix))

    assert [prune(*flags).json["manifests"] for _ in range(2)] == [6, 0]
    assert sorted(names("manifests/")) == sorted(f"manifests/{name}.json" for name in ids(last))
    assert not [name for name in names("listings/") if "aside" in name]
    assert "The index was complete." in cli("reindex", *flags).out
    assert_whole(*flags)
    # Besides what a fresh index holds, one marker in each dataset's history shows that some runs are gone.
    cli("sync", place.url, "copy")
    copied = [key for key in files_of("copy") if key.startswith("index/")]
    assert len(names("index/")) == len(copied) + 3


def test_an_old_run_stays_as_an_ancestor():
    [(load, price, total)] = nights(1)
    write("raw/a.csv", "new")
    later = [step("load", ["raw"], "clean") for _ in range(2)]
    prune()
    assert stored_ids() == {load.id, price.id, total.id, later[-1].id}


def test_each_partition_and_environment_keeps_its_own_last_run():
    last = {}
    for environment, day, turn in itertools.product(("dev", "prod"), ("mon", "tue"), range(2)):
        outputs = {"sales": {"path": day, "partition": day}}
        with runfacts.record("daily", outputs=outputs, environment=environment) as run:
            write(day, str(turn))
        last[environment, day] = run.manifest
    assert prune("--environment", "dev").json["manifests"] == 2
    prune()
    assert stored_ids() == ids(last.values())


def test_a_run_that_was_pruned_in_one_environment_is_not_in_the_way_of_another():
    for number, environment in enumerate(("prod", "prod", "prod", "dev", "dev", "dev", "prod", "dev", "dev")):
        write("in", str(number))
        step("copy", ["in"], "out", environment=environment)
    prune("--keep-runs", 2)
    codes = [cli("show", f"out~{back}", "--environment", "prod").code for back in range(2)]
    assert (codes, cli("why", "out", "--environment", "prod").code) == ([0, 0], 0)
    for environment in ("dev", "prod"):
        assert "was pruned" in cli("show", "out~2", "--environment", environment).err


def test_a_new_partition_is_compared_with_the_one_before_though_reruns_were_pruned():
    for day in ("01", "01", "02", "02", "03"):
        write("in", day)
        with runfacts.record(
            "daily", inputs={"in": "in"}, outputs={"sales": {"path": day, "partition": day}}
        ):
            write(day, day)
    prune()
    assert [cause["kind"] for cause in cli("why", "sales@03", "--json").json["causes"]] == ["source"]


def test_failures_do_not_push_out_the_last_success_and_the_last_failure_stays():
    good = step("late", [], "late.out", run_id="good")
    for number in range(3):
        recording = begin("late", outputs=["late.out"], run_id=f"bad-{number}")
        recording.end("failed")
    prune()
    assert stored_ids() == {good.id}
    assert [row["state"] for row in cli("log", "--json").json["attempts"]] == ["failed", "succeeded"]


def test_signed_manifests_go_only_when_asked():
    cli("keygen", "--out", "k")
    signed, *_, last = nights(3)
    cli("sign", signed[-1].id, "--key", "k.key")
    assert prune().json["keptSigned"] == 3
    assert stored_ids() == ids(signed, last)
    assert prune("--signed").json["signatures"] == 1
    assert (stored_ids(), files_of(".runfacts/signatures")) == (ids(last), {})


def test_a_history_in_place_is_cut_and_passes_unless_signatures_are_asked_for():
    cli("keygen", "--out", "k")
    for name in "abcd":
        last = append(name, signing_key="k.key")
    prune("--signed")
    assert stored_ids() == {last.id}
    assert cli("bundle", "lake", "--out", "bundle").code == cli("sync", ".runfacts", "copy").code == 0
    for store in (".runfacts", "bundle", "copy"):
        result = cli("verify", "lake", "--chain", "--store", store)
        assert (result.code, "history-pruned" in result.rules) == (0, True)
    result = cli("verify", "lake", "--chain", "--trust", "k.pub")
    assert (result.code, "record-pruned" in result.rules) == (2, True)
    append("e")
    assert cli("verify", "lake", "--chain").code == 0


def test_a_reader_of_a_folder_whose_history_was_cut_still_verifies():
    for name in "abcd":
        append(name)
    step("sum", ["lake"], "total")
    prune()
    assert len(stored_ids()) == 2
    assert_whole()
    step("sum", ["lake"], "total")
    step("pick", ["lake/a"], "picked")
    assert_whole()
    assert cli("verify", "picked", "--chain").code == 0


def act(action, number):
    """One run of one of a few steps that share a folder and a file."""
    table = {"path": "table", "incremental": True}
    inputs, outputs, written = {
        "create": ({}, {"table": "table", "schema": "schema"}, ["table", "schema"]),
        "update": ({}, {"table": table}, ["table"]),
        "append": ({}, {"lake": {"path": "lake", "incremental": True}}, [f"lake/{number}"]),
        "share": ({}, {"other": "lake"}, [f"lake/other-{number}"]),
        "day": ({}, {"days": {"path": "lake", "partition": str(number % 2)}}, [f"lake/day-{number}"]),
        "report": ({name: name for name in ("table", "schema", "lake")}, {"report": "report"}, ["report"]),
    }[action]
    with runfacts.record(action, inputs=inputs, outputs=outputs, strict=True, observe=False):
        for path in written:
            write(path, f"{action} {number}")


@settings(derandomize=True, max_examples=5, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(["update", "append", "share", "day", "report"]), min_size=4, max_size=9))
@example(["update", "update", "update", "report"])
@example(["share", "append", "append", "append"])
@example(["day", "day", "day", "day", "day", "day", "report"])
def test_a_chain_that_passed_still_passes_once_its_neighbours_are_pruned(
    tmp_path_factory, monkeypatch, actions
):
    monkeypatch.chdir(tmp_path_factory.mktemp("run"))
    for number, action in enumerate(["create", "append", *actions]):
        act(action, number)
    passed = {name for name in stored_ids() if cli("verify", name, "--chain").code == 0}
    states = cli("status", "--json").json["datasets"]
    prune()
    for name in passed & stored_ids():
        assert (result := cli("verify", name, "--chain")).code == 0, result.err
    assert [row["state"] for row in cli("status", "--json").json["datasets"]] == [
        row["state"] for row in states
    ]


def test_a_file_that_is_added_by_hand_after_a_cut_is_still_found():
    for number, action in enumerate(["share", "append", "append", "append"]):
        act(action, number)
    prune()
    write("lake/stray", "by hand")
    act("append", 4)
    assert cli("verify", "other").code == 1


def test_the_steps_of_one_run_on_one_place_stay_together():
    for night in range(3):
        last = [append(f"{night}{name}", name, run_id=f"night-{night}") for name in "xyz"]
    prune()
    assert stored_ids() == ids(last)


def test_a_tombstone_does_not_make_any_other_missing_ancestor_pass():
    [(load, _, _)] = nights(1)
    file_of(load).unlink()
    write(f".runfacts/pruned/{load.id[:2]}/{load.id}.{environment_name(None)}", "")
    result = cli("verify", "total", "--chain")
    assert (result.code, "record-pruned" in result.rules) == (2, True)


def test_what_was_pruned_reads_as_pruned_and_never_verifies():
    old, _ = pipeline("night-1"), pipeline("night-2")
    shutil.copy(file_of(old[-1]), "old.json")
    prune()
    for words in (
        ("verify", old[-1].id),
        ("verify", old[-1].id[:8]),
        ("verify", "old.json"),
        ("verify", "run:night-1"),
        ("verify", "total~1"),
        ("why", "total"),
    ):
        result = cli(*words)
        assert (result.code, "pruned" in result.out + result.err) == (2, True), words


def test_a_run_does_not_pass_once_its_failed_step_is_pruned():
    pipeline("night-1")
    failed_after_manifest()
    step("late", [], "late.out", run_id="night-2")
    assert cli("verify", "run:night-1", "--records-only").code == 1
    prune()
    cli("bundle", "run:night-1", "--out", "bundle")
    cli("sync", ".runfacts", "copy")
    for store in (".runfacts", "bundle", "copy"):
        assert cli("verify", "run:night-1", "--store", store, *CODE_ROOTS).verdict == (2, "record-pruned")
    assert "record-pruned" in cli("compare", "run:night-1", "run:night-2").rules


def test_sync_brings_nothing_back_and_leaves_an_archive_whole():
    old, *_ = nights(3)
    cli("sync", ".runfacts", "archive")
    prune()
    pruned, archived = files_of(".runfacts"), files_of("archive")
    assert cli("sync", "archive", ".runfacts", "--json").json["pruned"] == 6
    assert cli("sync", ".runfacts", "archive").code == 0
    assert (files_of(".runfacts"), files_of("archive")) == (pruned, archived)

    cli("bundle", old[-1].id, "--store", "archive", "--out", ".runfacts")
    assert cli("verify", "run:night-0", "--chain", "--records-only").code == 0


def test_a_running_step_keeps_what_it_may_have_read_until_it_is_taken_for_dead(monkeypatch):
    _, during = nights(2)
    recording = begin("slow", outputs=["slow.out"])
    later = nights(2, first=2)
    assert prune().json["running"] == 1
    assert stored_ids() == ids(during, *later)
    monkeypatch.setattr(survey, "LONGEST_RUN_DAYS", 0)
    prune()
    assert (stored_ids(), recording.manifest) == (ids(later[-1]), None)


def test_a_listing_that_a_running_step_relies_on_outlasts_the_prune(monkeypatch):
    """The step finds the listing in the store, and names it only after prune has judged it."""
    nights(3)
    write("raw/a.csv", "id\n0\n")
    set_aside, began = pruning._set_aside, []

    def begin_first(*arguments):
        began.append(begin("again", outputs=["again"]))
        began[0]._work.store.listings.save(listings)
        set_aside(*arguments)

    listings = step("look", ["raw"], "looked", store="elsewhere").listings
    monkeypatch.setattr(pruning, "_set_aside", begin_first)
    prune()
    monkeypatch.setattr(pruning, "_set_aside", set_aside)
    began[0].add_input(Dataset(id="raw", place=Place(path=str(Path("raw").absolute()))))
    write("again", "1")
    began[0].finish()
    began[0].end("succeeded")
    assert list(Path(".runfacts").rglob("*.aside-*"))
    assert cli("reindex").code == cli("bundle", "again", "--out", "bundle").code == 0
    prune()
    assert not list(Path(".runfacts").rglob("*.aside-*"))
    assert cli("reindex").code == 0


def test_a_damaged_manifest_stays_and_one_of_a_later_release_stops_the_prune():
    old, _, _ = nights(3)
    file_of(old[0]).write_text("{")
    assert (prune().code, file_of(old[0]).exists()) == (1, True)
    _, newer = nights(2, first=3)
    reseal(file_of(newer[0]), lambda run: run.update(later=1))
    before = files_of(".runfacts")
    assert (prune().code, files_of(".runfacts")) == (2, before)


def test_a_store_of_the_first_release_is_pruned_and_goes_on():
    shutil.copytree(REPOSITORY / "tests/golden/v1/store", ".runfacts")
    cli("reindex")
    assert prune("--signed").json["manifests"] == 2
    assert cli("verify", "total", "--chain", "--records-only").code == cli("reindex").code == 0


class Killed(BaseException):
    pass


def test_after_a_kill_at_any_point_what_is_left_verifies_and_the_next_prune_finishes(monkeypatch):
    nights(3)
    failed_after_manifest()
    step("late", [], "late.out", run_id="later")
    shutil.copytree(".runfacts", "whole")
    prune()
    expected, left = files_of(".runfacts"), [0]

    def mortal(method):
        def run(self, keys, *rest, **options):
            for key in [keys] if isinstance(keys, str) else keys:
                left[0] -= 9 if key.startswith(("manifests", "listings")) else 3 if "index" not in key else 1
                if left[0] < 0:
                    raise Killed
                method(self, key if isinstance(keys, str) else [key], *rest, **options)

        return run

    for left[0] in itertools.count(0, 9):
        shutil.rmtree(".runfacts")
        shutil.copytree("whole", ".runfacts")
        with monkeypatch.context() as patch:
            for name in ("write", "mark", "remove"):
                patch.setattr(LocalBackend, name, mortal(getattr(LocalBackend, name)))
            try:
                prune()
                break
            except Killed:
                pass
        for name in stored_ids():
            rules = cli("verify", name, "--chain", "--records-only").rules
            assert not {"record-pruned", "ancestor-missing", "run-unconfirmed"} & set(rules)
        prune()
        assert files_of(".runfacts") == expected


WRITER = """
import os, sys, runfacts
from pathlib import Path
name, store = sys.argv[1:]
os.mkdir(name)
for turn in range(12):
    Path(name, "in").write_text(str(turn % 3))
    for source, target in ((name, f"{name}.mid"), (f"{name}.mid", f"{name}.out")):
        datasets = {"inputs": {source: source}, "outputs": {target: target}}
        with runfacts.record(target, **datasets, store=store, strict=True):
            Path(target).write_text(f"{target} {turn}")
"""


@pytest.mark.parametrize("kind", ["folder", pytest.param("s3", marks=pytest.mark.services)])
def test_beside_eight_writers_every_chain_that_is_kept_verifies(kind, request):
    store = request.getfixturevalue("lake").url if kind == "s3" else ".runfacts"
    nights(2, store=store)
    script, flags, removed = write("writer.py", WRITER), ("--store", store), 0
    writers = [subprocess.Popen([sys.executable, script, f"w{number}", store]) for number in range(8)]
    while any(writer.poll() is None for writer in writers):
        removed += prune(*flags).json["manifests"]
        time.sleep(0.05)
    assert ([writer.returncode for writer in writers], removed > 3) == ([0] * 8, True)
    assert_whole(*flags)
    for row in cli("log", "--json", "--limit", 1000, *flags).json["attempts"]:
        assert cli("verify", row["manifest"], "--chain", "--records-only", *flags).code == 0
    assert prune(*flags).json["kept"] == 3 + 8 * 2


@pytest.mark.parametrize("words", [(), ("--keep-days", "-1"), ("--keep-days", "1", "--keep-runs", "0")])
def test_bad_flags_remove_nothing(words):
    nights(2)
    assert (cli("prune", "--yes", *words).code, len(stored_ids())) == (2, 6)
