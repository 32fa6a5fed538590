"""What a step adds to a store: inodes, bytes, and the pieces of long listings."""

import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import Context, StepSpec
from runfacts.settings import load_settings, with_default_root
from runfacts.store import index, local_backend
from runfacts.store.listings import split
from runfacts.store.local_backend import LocalBackend
from tests.store.pipelines import files_of, pipeline, step
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def size_of(store=".runfacts"):
    """Inodes, and the bytes that they take on disk."""
    stats = {stat.st_ino: stat for stat in map(os.lstat, Path(store).rglob("*"))}
    return len(stats), sum(stat.st_blocks for stat in stats.values()) * 512


def append(name):
    with runfacts.record(
        "append", outputs={"lake": {"path": "lake", "incremental": True}}, strict=True
    ) as run:
        write(f"lake/{name}", name)
    return run.manifest


def fill(count):
    for number in range(count):
        write(f"lake/part-{number:07}.parquet", str(number))


def test_a_small_step_takes_at_most_10_inodes_and_16_kB():
    def steps(numbers):
        for number in numbers:
            write("in", str(number))
            step("copy", ["in"], "out", run_id=f"run-{number}")
        return size_of()

    before, after = steps(range(100)), steps(range(100, 150))
    inodes, size = ((now - then) / 50 for then, now in zip(before, after, strict=True))
    assert inodes <= 10
    assert size <= 16_000


def test_one_more_file_in_a_folder_of_20_000_adds_at_most_200_kB():
    fill(20_000)
    append("first")
    before = size_of()[1]
    append("part-0010000.new")
    assert size_of()[1] - before <= 200_000


def test_a_listing_in_pieces_names_a_changed_file_in_every_copy():
    fill(700)
    append("first")
    assert len(list(Path(".runfacts/listings").rglob("*.piece.json"))) > 2
    assert cli("sync", ".runfacts", "copy").code == cli("bundle", "lake", "--out", "bundle").code == 0
    write("lake/part-0000007.parquet", "edited")
    for store in (".runfacts", "copy", "bundle"):
        assert cli("reindex", "--store", store).code == 0
        assert "part-0000007.parquet" in cli("verify", "lake", "--store", store).out


@pytest.mark.parametrize(("harm", "code"), [(Path.unlink, 2), (lambda path: path.write_text("[]"), 1)])
def test_a_lost_or_damaged_piece_is_reported_and_sync_mends_it(harm, code):
    fill(700)
    [digest] = append("first").run.outputs[0].digests.values()
    cli("sync", ".runfacts", "copy")
    piece = json.loads(next(Path(".runfacts").rglob(f"{digest}.json")).read_text())["pieces"][-1]
    harm(next(Path(".runfacts").rglob(f"{piece}.piece.json")))
    result = cli("reindex", "--json")
    assert result.code == code
    assert f"listings/{digest[:2]}/{digest}.json" in [damage["key"] for damage in result.json["damaged"]]
    assert cli("sync", "copy", ".runfacts").code == cli("reindex").code == 0


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 3000), st.text(min_size=1))
def test_pieces_add_up_to_the_listing_and_a_new_file_changes_few(count, name):
    listing = [(f"part-{number}", number, "digest") for number in range(count)]
    longer = sorted([*listing, (name, 0, "new")])
    before, after = list(split(sorted(listing))), list(split(longer))
    assert [row for piece in after for row in piece] == longer
    assert sum(piece not in before for piece in after) <= 3


def test_markers_are_found_in_shared_folders_and_in_their_own(monkeypatch):
    monkeypatch.setattr(local_backend, "_FULL_FOLDER", 2)
    backend, key = LocalBackend("store"), index.by_output("digest")
    markers = sorted(key.marker(time, "a" * 64) for time in range(5))
    for _ in range(2):
        backend.mark(markers)
    assert {path.parts[2] for path in Path("store").rglob("*") if path.is_file()} == {"shared", "output"}
    for prefix in ("", "index/", "index/out", key.prefix, key.prefix[:17]):
        assert list(backend.keys(prefix)) == markers
    backend.remove(markers)
    assert list(Path("store/index").iterdir()) == []


def test_a_file_system_with_no_hard_links_gets_the_same_files(monkeypatch):
    def refuse(*_):
        raise PermissionError(1, "no links")

    pipeline()
    whole = files_of(".runfacts")
    shutil.rmtree(".runfacts/index")
    monkeypatch.setattr(os, "link", refuse)
    assert cli("reindex").code == 0
    assert files_of(".runfacts") == whole


def test_a_changed_package_is_named_from_the_shared_listing_and_never_missed_without_it(monkeypatch):
    write("in", "1")
    for version in ("1.0", "2.0"):
        monkeypatch.setattr(
            "runfacts.recording.runtime.installed_packages", lambda at=version: {"numbers": at}
        )
        with runfacts.record("step", inputs={"in": "in"}, outputs={"out": "out"}) as run:
            write("out", version)
    assert run.manifest.run.runtime.packages == {}
    assert "numbers 1.0 to 2.0" in cli("compare", "out~1", "out").out
    next(Path(".runfacts").rglob(f"{run.manifest.run.runtime.installed}.json")).unlink()
    result = cli("compare", "out~1", "out")
    assert "a listing of them is missing" in result.out
    assert "output-nondeterministic" not in result.rules


def test_a_resumed_step_still_knows_the_files_that_a_large_folder_held_before_it():
    fill(100)
    lake = Dataset(id="lake", place=Place(path=str(Path("lake").absolute())))
    spec = StepSpec(name="deferred", run_id="run", context=Context(orchestrator="python"), outputs=(lake,))
    recorders = [Recorder(with_default_root(load_settings({"strict": True}))) for _ in range(2)]
    recorders[0].begin(spec, resumable=True)
    assert next(Path(".runfacts").rglob("*.start.json")).stat().st_size < 2000
    write("lake/new", "new")
    manifest = recorders[1].resume(spec).finish().manifest
    assert [name for name, _, _ in manifest.listings[manifest.run.outputs[0].own]] == ["new"]
