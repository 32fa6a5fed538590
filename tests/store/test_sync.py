import itertools
import os
import re
import shutil
from pathlib import Path

import pytest

from runfacts.errors import StoreError
from runfacts.settings import load_settings
from runfacts.store.copy import sync
from runfacts.store.store import Store
from tests.store.pipelines import (
    as_first_released,
    begin,
    failed_after_manifest,
    failed_with_late_output,
    file_of,
    files_of,
    pipeline,
    step,
)
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def store_at(location):
    return Store(load_settings({"store": location}))


class Faltering:
    """A real backend that stops answering after a number of changes, each marker counting as one."""

    def __init__(self, backend, changes):
        self._backend, self._left = backend, changes

    def __getattr__(self, name):
        return getattr(self._backend, name)

    def _spend(self):
        if (left := self._left) <= 0:
            raise StoreError("gone")
        self._left = left - 1

    def write(self, *record):
        self._spend()
        self._backend.write(*record)

    def mark(self, keys):
        for key in keys:
            self._spend()
            self._backend.mark([key])


def test_a_copy_equals_its_source_and_a_second_sync_changes_nothing():
    cli("keygen", "--out", "k")
    pipeline(signing_key="k.key")
    failed_after_manifest()
    failed_with_late_output()
    begin("running", outputs=["soon"])

    first = cli("sync", ".runfacts", "copy", "--json")
    assert (first.code, first.json["manifests"], first.json["attempts"], first.json["signatures"]) == (
        0,
        4,
        6,
        3,
    )
    assert files_of("copy") == files_of(".runfacts")
    assert cli("verify", "total", "--chain", "--trust", "k.pub", "--store", "copy").code == 0

    second = cli("sync", ".runfacts", "copy")
    assert (second.code, "nothing new" in second.out) == (0, True)
    assert files_of("copy") == files_of(".runfacts")


def test_the_index_is_made_from_the_records():
    pipeline()
    whole = files_of(".runfacts")
    shutil.rmtree(".runfacts/index")
    assert cli("sync", ".runfacts", "copy").code == 0
    assert files_of("copy") == whole


def test_two_stores_merge_and_the_default_destination_is_the_configured_store():
    write("in", "1")
    step("one", ["in"], "first")
    step("two", ["in"], "second", store="spool")
    assert cli("sync", "spool").code == 0
    assert [cli("verify", name).code for name in ("first", "second")] == [0, 0]


@pytest.mark.parametrize("outcomes", [("failed",), ("succeeded", "failed"), ("succeeded", "skipped")])
def test_wherever_it_is_interrupted_a_failed_attempt_looks_failed_and_a_rerun_completes(outcomes):
    manifest = failed_after_manifest(outcomes=outcomes)
    for changes in itertools.count():
        destination = store_at(f"copy{changes}")
        destination.backend = Faltering(destination.backend, changes)
        try:
            sync(store_at(".runfacts"), destination)
            break
        except StoreError:
            partial = store_at(f"copy{changes}")
        assert partial.load(manifest.id) is None or partial.outcome(manifest) == outcomes[-1]
        assert partial.outcome(manifest) != "succeeded"
        sync(store_at(".runfacts"), partial)
        assert files_of(f"copy{changes}") == files_of(".runfacts")
    assert changes > 10
    assert cli("verify", manifest.id, "--store", f"copy{changes}").verdict == (1, "run-failed")


def test_a_later_sync_brings_an_outcome_that_came_later():
    recording = begin("late", outputs=["out"])
    write("out", "1")
    manifest = recording.finish().manifest
    cli("sync", ".runfacts", "copy")
    recording.end("failed")
    cli("sync", ".runfacts", "copy")
    assert cli("verify", manifest.id, "--store", "copy").verdict == (1, "run-failed")


def test_a_manifest_stays_behind_if_its_outcome_cannot_be_read():
    manifest = failed_after_manifest()
    as_first_released()
    [end] = Path(".runfacts").rglob("*.end-failed.json")
    end.unlink()
    os.mkfifo(end)
    assert cli("sync", ".runfacts", "copy").code == 2
    assert not file_of(manifest, "copy").exists()


def test_a_spool_that_holds_only_the_end_of_an_attempt_completes_it():
    manifest = failed_after_manifest(outcomes=("succeeded",))
    whole = files_of(".runfacts")
    for key in whole:
        if not (key.endswith(".start.json") or re.match(r"index/(shared/../)?attempt-", key)):
            os.renames(f".runfacts/{key}", f"spool/{key}")
    assert cli("sync", "spool", ".runfacts").code == 0
    assert files_of(".runfacts") == whole
    assert cli("verify", manifest.id).verdict == (0, "verification-complete")


@pytest.mark.parametrize(
    "damage", [lambda data: data.replace(b"night-2", b"night-3"), lambda data: data[:50]]
)
def test_a_damaged_manifest_is_reported_and_the_run_before_does_not_pass_for_it(damage):
    pipeline()
    latest = file_of(pipeline("night-2")[-1])
    intact = latest.read_bytes()
    latest.write_bytes(damage(intact))

    result = cli("sync", ".runfacts", "copy", "--json")
    assert (result.code, [one["key"] for one in result.json["damaged"]]) == (1, [f"manifests/{latest.name}"])
    assert cli("verify", "total", "--store", "copy").code != 0
    assert cli("verify", "priced", "--chain", "--store", "copy").code == 0

    latest.write_bytes(intact)
    assert cli("sync", ".runfacts", "copy", "--json").json["mended"] == 1
    assert cli("reindex", "--store", "copy").code == 0
    assert files_of("copy") == files_of(".runfacts")


@pytest.mark.parametrize("harm", [lambda data: data[:5], lambda data: bytes(len(data))])
@pytest.mark.parametrize("record", ["*.start.json", "*.end-succeeded.json", "*.end-failed.json"])
def test_a_damaged_record_of_an_attempt_is_reported_until_an_intact_one_replaces_it(record, harm):
    pipeline()
    failed_after_manifest()
    as_first_released()
    file = min(Path(".runfacts/attempts").rglob(record))
    intact = file.read_bytes()
    file.write_bytes(harm(intact))
    assert [cli("sync", ".runfacts", "copy").code for _ in range(2)] == [1, 1]

    file.write_bytes(intact)
    result = cli("sync", ".runfacts", "copy", "--json")
    assert (result.code, result.json["mended"]) == (0, 1)
    assert files_of("copy") == files_of(".runfacts")


def test_what_the_source_has_lost_is_not_missed_where_the_destination_has_it():
    manifest = pipeline()[0]
    cli("sync", ".runfacts", "copy")
    before = files_of("copy")
    shutil.rmtree(".runfacts/listings")
    file_of(manifest).unlink()
    assert cli("sync", ".runfacts", "copy").code == 0
    assert files_of("copy") == before


def test_a_step_that_ends_during_a_sync_is_not_lost_and_comes_with_the_next():
    pipeline()
    source = store_at(".runfacts")
    keys = source.backend.keys

    def keys_after_a_step(prefix):
        if prefix == "attempts/":
            source.backend.keys = keys
            step("meanwhile", ["total"], "later")
        return keys(prefix)

    source.backend.keys = keys_after_a_step
    assert sync(source, store_at("copy")).damaged == []
    assert cli("reindex", "--store", "copy").code == 0
    assert cli("sync", ".runfacts", "copy", "--json").json["manifests"] == 1
    assert files_of("copy") == files_of(".runfacts")


def test_damage_never_replaces_an_intact_copy():
    manifest = pipeline()[0]
    cli("sync", ".runfacts", "copy")
    before = files_of("copy")
    file_of(manifest).write_text("{}")
    cli("sync", ".runfacts", "copy")
    assert files_of("copy") == before


def test_only_records_are_copied():
    pipeline()
    whole = files_of(".runfacts")
    for name in ("pipeline.key", "manifests/.DS_Store", "attempts/notes.txt", "signatures/x.json"):
        write(f".runfacts/{name}", "other")
    assert cli("sync", ".runfacts", "copy").code == 0
    assert files_of("copy") == whole


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["typo", "copy"], "there is no store at"),
        (["raw", "copy"], "there is no store at"),
        ([".runfacts", "./.runfacts/"], "the same store"),
        ([".runfacts", "rates.csv"], "cannot be"),
        ([".runfacts", ""], "is empty"),
        ([".runfacts", "copy", "--store", "other"], "not as both"),
    ],
)
def test_mistakes_are_named(arguments, message):
    pipeline()
    result = cli("sync", *arguments)
    assert (result.code, message in result.err, Path("copy").exists()) == (2, True, False)


def test_an_empty_spool_is_no_error():
    Path("spool/manifests").mkdir(parents=True)
    assert cli("sync", "spool", "copy").code == 0
