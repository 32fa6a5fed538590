"""The store: REFs, order, producers, the gate, and surviving crashes."""

import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import runfacts
from runfacts.evidence.datasets import Dataset, Place
from runfacts.model.manifest import Context
from runfacts.recording.recorder import Recorder
from runfacts.recording.step import StepSpec
from runfacts.settings import load_settings
from runfacts.store import index
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope
from runfacts.store.store import Store
from tests.support import cli, stored_manifests, write


def resolved(ref, *flags):
    return cli("verify", ref, *flags).json.get("manifests", {}).get("manifest")


def source_of(manifest):
    entry = manifest.run.inputs[0]
    return "unknown" if entry.producer_unknown and not entry.producers else set(entry.producers)


@pytest.fixture
def stored(describe):
    """Record one output into the store from a description, and return the id."""

    def stored(dataset, partition=None, **keys):
        write("o", "1")
        outputs = {dataset: {"path": "o", "partition": partition}}
        return cli("record", "--run", describe(None, outputs, **keys)).json["manifests"]["manifest"]

    return stored


def test_refs(stored):
    ids = [stored("sales", day) for day in ("mon", "tue", "mon")]
    assert [resolved(ref) for ref in ("sales", "sales~0", "sales~1", "sales~2")] == [ids[2], *ids[::-1]]
    assert [resolved(ref) for ref in ("sales@tue", "sales@mon~1", "dataset:sales@mon")] == [
        ids[1],
        ids[0],
        ids[2],
    ]
    assert {resolved(ref) for ref in (ids[0], ids[0][:8], ids[0][:9].upper(), f"id:{ids[0][:8]}")} == {ids[0]}
    for ref in ("sales~3", "sales@wed", ids[0][:7], "id:sales", "file:sales", f"dataset:{ids[0]}"):
        assert cli("verify", ref).verdict == (2, "manifest-unreadable"), ref
    assert ids[1] in cli("verify", "sales~1").err


def test_a_datasets_exact_id_comes_before_the_rest(stored):
    first = stored("a")
    odd = {name: stored(name) for name in (first[:8], "a~0", "x@y", "o", "folder")}
    os.mkdir("folder")
    assert {name: resolved(name) for name in odd} == odd
    assert resolved(f"id:{first[:8]}") == first
    mail = stored("x@y", "a@b")
    assert resolved("x@y@a@b") == mail
    shutil.copy(f".runfacts/manifests/{first}.json", "x@y")
    assert first[:12] in cli("verify", "file:x@y").err
    assert resolved("x@y") == mail  # a dataset may be named after its data file


def test_two_store_refs_to_one_manifest_do_not_reproduce(stored):
    only = stored("a")
    assert cli("compare", "a", only).verdict == (2, "evidence-unresolved")


def test_a_damaged_latest_manifest_is_reported_not_skipped(stored):
    older, newer = stored("a"), stored("a")
    shutil.copy(f".runfacts/manifests/{older}.json", f".runfacts/manifests/{newer}.json")
    assert cli("verify", "a").verdict == cli("verify", newer).verdict == (1, "manifest-integrity-mismatch")
    write(f".runfacts/manifests/{newer}.json", "{")
    assert cli("verify", "a").verdict == (2, "manifest-unreadable")


def test_index_hits_are_confirmed(stored):
    real, other = stored("a"), stored("b")
    store = Store(load_settings())
    store.backend.mark([index.by_dataset("a").marker(2**55, target) for target in (other, "0" * 64)])
    assert resolved("a") == real


def test_order_is_by_instant_then_id(stored):
    late = stored("a", recordedAt="2020-01-01T00:30:00-01:00")
    tied = sorted(stored("a", recordedAt="2020-01-01T01:00:00Z", runId=run) for run in "xyz")
    ancient = stored("a", recordedAt="1960-01-01t00:00:00.1234567z")
    assert [resolved(f"a~{back}") for back in range(5)] == [late, *tied[::-1], ancient]


def test_the_stamp_is_the_clock_or_just_after_what_must_come_before(stored, step):
    stored("now")
    assert re.fullmatch(
        r"20\d\d-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", stored_manifests(".runfacts")[0]["run"]["recordedAt"]
    )
    stored("ahead", recordedAt="2999-01-01T00:00:00Z")
    assert step("reader", {"ahead": "o"}).run.recorded_at == "2999-01-01T00:00:00.000001Z"
    assert step("writer", None, {"ahead": ("p", "2")}).run.recorded_at == "2999-01-01T00:00:00.000001Z"


def test_only_a_store_needs_an_rfc_3339_time(record):
    write("o", "1")
    assert record(None, {"o": "o"}, recordedAt="last night").code == 0
    assert not os.path.exists(".runfacts")
    assert record(None, {"o": "o"}, "--store", "s", recordedAt="last night").verdict == (
        2,
        "run-description-invalid",
    )


def test_a_listing_is_kept_once_and_is_checked(step):
    for _ in range(2):
        manifest = step("writer", None, {"d": ("d", {"a": "1"})})
    [listing] = Path(".runfacts/listings").rglob(f"{manifest.run.outputs[0].digests['blake3-tree']}.json")
    assert all("listings" not in one for one in stored_manifests(".runfacts"))
    write("d/b", "2")
    assert "d/b was added" in cli("verify", "d").err
    os.remove("d/b")
    listing.write_text("[]")
    assert cli("verify", "d").verdict == (1, "manifest-integrity-mismatch")


def test_the_producer_is_found_by_digest_not_by_being_latest(step):
    old = step("writer", None, {"a": ("a", "old")})
    step("writer", None, {"a": ("a", "new")})
    write("a", "old")
    assert source_of(step("reader", {"a": "a"})) == source_of(step("reader", {"renamed": "a"})) == {old.id}
    assert source_of(step("reader", {"a": shutil.copy("a", "moved")})) == {old.id}
    assert source_of(step("reader", {"unrelated": "moved"})) == set()


def test_of_equals_the_one_pointed_to_wins_then_the_newest(step, here):
    first, second, other = (step("writer", None, {"a": ("a", content)}) for content in ("1", "1", "2"))
    write("a", "1")

    def producers(**pointer):
        inputs = (Dataset(id="a", place=Place(path=str(here / "a")), **pointer),)
        reader = StepSpec(name="reader", context=Context(orchestrator="test"), inputs=inputs)
        return source_of(Recorder(load_settings({"root": here})).begin(reader).finish().manifest)

    assert [producers(), producers(producer_hint=first.id), producers(producer_hint=other.id)] == [
        {second.id},
        {first.id},
        {second.id},
    ]


def test_producers_are_of_the_same_environment_and_partition(step):
    step("writer", None, {"a": ("a", "1")}, environment="dev")
    assert source_of(step("reader", {"a": "a"}, environment="prod")) == set()
    assert (resolved("a", "--environment", "prod"), bool(resolved("a", "--environment", "dev"))) == (
        None,
        True,
    )
    with runfacts.record("writer", outputs={"p": {"path": "mon", "partition": "mon"}}) as monday:
        write("mon", "1")
    copies = {day: {"p": {"path": write("copy", "1"), "partition": day}} for day in ("mon", "tue")}
    assert [source_of(step("reader", inputs)) for inputs in copies.values()] == [{monday.manifest.id}, set()]


def test_files_match_through_listings_in_both_directions(step):
    tree = step("tree", None, {"tree": ("lake/tree", {"x/a": "1", "b": "2"})})
    files = [step("file", None, {name: (f"lake/files/{name}", name)}) for name in "ab"]
    for path in ("lake/tree/x/a", "lake/tree/x", "lake/tree/*/*"):
        assert source_of(step("reader", {"in": path})) == {tree.id}
    assert source_of(step("reader", {"in": "lake/files"})) == {one.id for one in files}
    assert source_of(step("reader", {"in": "lake"})) == {one.id for one in (tree, *files)}
    assert step("reader", {"in": "lake/files"}, max_producers=1).run.inputs[0].producer_unchecked
    write("lake/tree/b", "edited")
    write("lake/files/b", "edited")
    assert source_of(step("reader", {"in": "lake/tree/b"})) == "unknown"
    partly = step("reader", {"in": "lake/files"}).run.inputs[0]
    assert (partly.producers, partly.producer_unknown) == ((files[0].id,), True)


@pytest.mark.parametrize(
    "change", [lambda: write("d/a", "edited"), lambda: os.remove("d/a"), lambda: write("d/c", "")]
)
def test_a_change_outside_the_pipeline_warns_and_with_gate_stops_the_step(step, caplog, change):
    writer = step("writer", None, {"d": ("d", {"a": "1", "b": "2"})})
    change()
    assert source_of(step("reader", {"d": "d"})) == "unknown"
    assert "changed outside the pipeline" in caplog.text
    with (
        pytest.raises(runfacts.GateError, match=writer.id[:12]),
        runfacts.record("reader", inputs={"d": "d"}, gate=True),
    ):
        pytest.fail("the step must not run")
    with pytest.raises(runfacts.GateError), runfacts.record("reader", gate=True):
        runfacts.current().input("d", "d")


def test_no_other_miss_trips_the_gate(step):
    def read(name):
        return source_of(step("reader", {name: name}, gate=True))

    write("source", "1")
    assert read("source") == set()
    for name in ("failed", "running", "gone"):
        step("writer", None, {name: (name, "1")})
    with pytest.raises(RuntimeError), runfacts.record("writer", outputs={"failed": "failed"}):
        write("failed", "half")
        raise RuntimeError
    assert read("failed") == "unknown"
    with runfacts.record("writer", outputs={"running": "running"}):
        write("running", "half")
        assert read("running") == "unknown"
    os.remove("gone")
    assert read("gone") == set()
    step("writer", None, {"sha": ("sha", "1")}, algorithm="sha256")
    write("sha", "2")
    assert read("sha") == "unknown"
    step("writer", None, {"moved": ("elsewhere", "1")})
    write("moved", "2")
    assert read("moved") == "unknown"


WRITER = """
import pathlib, sys, runfacts
name, count = sys.argv[1], int(sys.argv[2])
for number in range(count):
    with runfacts.record(name, outputs={"shared": f"{name}.d"}, strict=True) as run:
        pathlib.Path(f"{name}.d").mkdir(exist_ok=True)
        pathlib.Path(f"{name}.d/x").write_text(str(number))
    print(run.manifest.id, flush=True)
"""


def start_writer(name, count):
    return subprocess.Popen(
        [sys.executable, "-c", WRITER, name, str(count)], stdout=subprocess.PIPE, text=True
    )


def test_two_processes_lose_nothing(here):
    writers = [start_writer(name, 40) for name in "ab"]
    written = {line for writer in writers for line in writer.communicate()[0].split()}
    assert len(written) == 80
    assert {resolved(f"shared~{back}") for back in range(80)} == written


def test_kill_9_at_any_moment_leaves_the_store_readable(here):
    generator, confirmed = random.Random(8), set()
    for _ in range(12):
        writer = start_writer("killed", 10**6)
        confirmed.add(writer.stdout.readline().strip())
        time.sleep(generator.random() * 0.03)
        writer.kill()
        confirmed.update(writer.communicate()[0].split())
    store = Store(load_settings())
    on_disk = {path.stem for path in Path(".runfacts/manifests").glob("*.json")}
    assert (
        confirmed
        <= on_disk
        == {node.id for node in Catalog(store).writers_of("shared", None, Scope()) if node.manifest}
    )
    for manifest_id in on_disk:
        assert store.listing(store.intact(manifest_id).run.outputs[0].digests["blake3-tree"])
    assert all(store.attempts.read_start(attempt.id) for attempt in store.attempts.find(""))


@pytest.mark.parametrize("outcome", ["succeeded", "failed"])
def test_all_that_a_verdict_rests_on_is_synced_by_a_step_and_by_a_copy(here, monkeypatch, outcome):
    synced = {}

    def note(path, data, *, sync):
        synced.setdefault(re.sub(r"[0-9a-f]{8,}\.?", "", Path(path).name), set()).add(sync)
        write(path, data)

    monkeypatch.setattr("runfacts.store.local_backend.write_atomically", note)
    recording = Recorder(load_settings()).begin(
        StepSpec(name="a", run_id="r", context=Context(orchestrator="x"))
    )
    recording.finish()
    recording.end(outcome)
    assert cli("sync", ".runfacts", "copy").code == 0
    assert synced == {"json": {True}, "start.json": {False}, f"end-{outcome}.": {outcome == "failed"}}
