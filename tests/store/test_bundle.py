import json
import random
import shlex
import shutil
from pathlib import Path

import pytest

import runfacts
from runfacts.audit.api import verify_ref
from runfacts.model.manifest import tree_digests
from runfacts.recording.step import Upstream
from runfacts.settings import load_settings
from runfacts.store.store import Store
from tests.store.pipelines import (
    CODE_ROOTS,
    begin,
    failed_after_manifest,
    failed_with_late_output,
    file_of,
    files_of,
    pipeline,
    reseal,
    sources,
    step,
)
from tests.support import cli, cli_process, everything_in, stored_manifests, write

pytestmark = pytest.mark.usefixtures("here")


def ids_in(store):
    return {manifest["integrity"]["digest"] for manifest in stored_manifests(store)}


def test_a_bundle_holds_the_ancestry_alone_and_verifies_elsewhere(tmp_path_factory):
    cli("keygen", "--out", "k")
    pipeline("old-night", signing_key="k.key")
    chain = pipeline(signing_key="k.key")
    step("unrelated", ["rates.csv"], "other")
    result = cli("bundle", "total", "--out", "bundle")
    assert result.code == 0
    assert ids_in("bundle") == {manifest.id for manifest in chain}
    assert b"unrelated" not in everything_in("bundle")
    assert b"old-night" not in everything_in("bundle")

    elsewhere = tmp_path_factory.mktemp("elsewhere")
    for name in ("bundle", "k.pub"):
        shutil.move(name, elsewhere)
    command = shlex.split(result.out.partition("Check it with: runfacts")[2])
    checked = cli_process(*command, "--trust", "k.pub", cwd=elsewhere)
    assert (checked.code, "run-unconfirmed" in checked.rules) == (0, False)

    write("raw/b.csv", "edited")
    with_data = cli("verify", "total", "--chain", "--store", elsewhere / "bundle", *CODE_ROOTS)
    assert with_data.verdict == (1, "input-digest-mismatch")
    assert with_data.json["findings"][0]["location"]["file"] == "raw/b.csv"


def test_a_bundle_can_be_reindexed():
    pipeline()
    cli("bundle", "total", "--out", "bundle")
    shutil.rmtree("bundle/index")
    assert cli("reindex", "--store", "bundle").code == 0
    assert cli("verify", "total", "--chain", "--store", "bundle").code == 0


def test_declared_parents_come_along():
    first = pipeline()[0]
    recording = begin("after", outputs=["out"], upstream=(Upstream(manifest_id=first.id),))
    write("out", "1")
    manifest = recording.finish().manifest
    assert cli("bundle", "out", "--out", "bundle").code == 0
    assert ids_in("bundle") == {first.id, manifest.id}


def test_a_failure_is_a_failure_in_the_bundle_too():
    manifest = failed_after_manifest()
    cli("bundle", manifest.id, "--out", "bundle")
    assert cli("verify", manifest.id, "--store", "bundle").verdict == (1, "run-failed")


def test_a_runs_bundle_holds_the_step_that_failed_without_a_manifest():
    pipeline()
    failed_with_late_output()
    assert cli("bundle", "run:night-1", "--out", "bundle").code == 0
    assert cli("verify", "run:night-1", "--store", "bundle", *CODE_ROOTS).verdict == (1, "run-failed")


@pytest.mark.parametrize(("harm", "code"), [(Path.unlink, 2), (lambda path: path.write_text("{"), 1)])
def test_a_broken_chain_is_reported_and_gives_the_same_verdict(harm, code):
    first = pipeline()[0]
    harm(file_of(first))
    result = cli("bundle", "total", "--out", "bundle")
    assert (result.code, first.id in result.out) == (code, True)
    there, here = (
        cli("verify", "total", "--chain", "--store", store, *CODE_ROOTS) for store in ("bundle", ".runfacts")
    )
    assert there.verdict == here.verdict
    assert there.code == 2


def test_an_input_that_would_turn_into_a_source_is_refused():
    sources()
    step("load", ["raw"], "clean")
    write("clean", "edited by hand")
    reader = step("sum", ["clean"], "total")

    def as_if_the_store_was_down(run):
        del run["inputs"][0]["producerUnknown"]
        run["inputs"][0]["producerUnchecked"] = True

    unchecked = reseal(file_of(reader), as_if_the_store_was_down)
    assert "producer-unknown" in cli("verify", unchecked, "--chain").rules
    result = cli("bundle", unchecked, "--out", "bundle")
    assert (result.code, "as a source" in result.err, Path("bundle").exists()) == (2, True, False)

    assert cli("bundle", reader.id, "--out", "bundle").code == 2
    assert "producer-unknown" in cli("verify", reader.id, "--chain", "--store", "bundle").rules


def test_a_manifest_in_a_file_is_bundled_with_its_listings():
    sources()
    description = {
        "schema": "runfacts.run/v1",
        "runId": "r",
        "transformation": {"id": "t", "version": "1", "code": []},
        "parameters": [{"name": "ratio", "value": 1e-7}],
        "inputs": [],
        "outputs": [{"id": "raw", "path": "raw"}],
    }
    assert cli("record", "--run", write("run.json", json.dumps(description)), "--out", "m.json").code == 0
    assert cli("bundle", "m.json", "--out", "bundle").code == 0
    write("raw/a.csv", "edited")
    [finding] = cli("verify", "dataset:raw", "--store", "bundle").json["findings"]
    assert finding["location"]["file"] == "raw/a.csv"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["total", "--out", "raw"], "holds other files"),
        (["total", "--out", ".runfacts"], "the store itself"),
        (["typo", "--out", "bundle"], "no dataset or id"),
        (["run:typo", "--out", "bundle"], "is no run"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(arguments, message):
    pipeline()
    before = files_of(".")
    result = cli("bundle", *arguments)
    assert (result.code, message in result.err, files_of(".")) == (2, True, before)


def test_no_single_byte_change_to_a_signed_bundle_alters_a_fact_and_passes():
    """Every byte of every manifest, listing and signature is changed in turn."""
    cli("keygen", "--out", "k")
    sources()
    write("runfacts.toml", 'signing_key = "k.key"\n')
    for name, inputs, outputs in (("load", ["raw"], ["mid"]), ("sum", ["mid"], ["end"])):
        description = {
            "schema": "runfacts.run/v1",
            "runId": "r",
            "transformation": {"id": name, "version": "1", "code": []},
            "parameters": [{"name": "n", "value": 2.5}] if name == "load" else [],
            "inputs": [{"id": path, "path": path} for path in inputs],
            "outputs": [{"id": path, "path": write(path, name).name} for path in outputs],
        }
        assert cli("record", "--run", write("run.json", json.dumps(description))).code == 0
    assert cli("bundle", "end", "--out", "bundle").code == 0
    settings, ids = load_settings({"store": "bundle"}), sorted(ids_in("bundle"))
    assert runfacts.verify("dataset:end", chain=True, trust=["k.pub"], store="bundle")

    def facts():
        store = Store(settings)
        manifests = [store.load(one).manifest for one in ids]
        return manifests, [store.listing(one) for each in manifests for one in tree_digests(each.run)]

    recorded, chance, refused = (
        facts(),
        random.Random(6),
        dict.fromkeys(("manifests", "listings", "signatures"), 0),
    )
    for kind in refused:
        for path in sorted(Path("bundle", kind).rglob("*.json")):
            original = path.read_bytes()
            with path.open("r+b", buffering=0) as file:
                for position, byte in enumerate(original):
                    # A flipped low bit mostly keeps the JSON valid, and so gets furthest.
                    changed = byte ^ 1 if chance.random() < 0.7 else byte ^ chance.randrange(1, 256)
                    file.seek(position)
                    file.write(bytes([changed]))
                    if verify_ref("dataset:end", settings, chain=True, records_only=True, trust=["k.pub"]):
                        assert facts() == recorded, (path, position)
                    else:
                        refused[kind] += 1
                    file.seek(position)
                    file.write(bytes([byte]))
    assert min(refused.values()) > 100


def test_an_older_manifest_under_the_latest_ones_name_passes_in_no_bundle_page_or_signature():
    cli("keygen", "--out", "k")
    old, new = pipeline()[-1], pipeline("night-2")[-1]
    shutil.copy(file_of(old), file_of(new))
    assert (cli("bundle", "total", "--out", "bundle").code, Path("bundle").exists()) == (2, False)
    assert cli("report", "total", "--out", "report.html", "--json").json["status"] == "fail"
    assert cli("sign", "total", "--key", "k.key").code == 2


def test_an_edilec_manifest_keeps_its_format_and_can_be_signed(shared):
    example = shared / "data/edilec-examples/nightly"
    cli("keygen", "--out", "k")
    made = cli("bundle", example / "manifest.json", "--out", "bundle", "--json")
    assert cli("sign", made.json["ref"], "--key", "k.key", "--store", "bundle").code == 0
    checked = cli("verify", made.json["ref"], "--store", "bundle", "--root", example, "--trust", "k.pub")
    assert checked.verdict == (0, "verification-complete")


def test_a_directory_with_one_late_and_one_unknown_writer_is_not_bundled_as_whole():
    failed_after_manifest("broken", "parts/b")
    slow = begin("slow", outputs=["parts/a"])
    write("parts/a", "a")
    reader = begin("sum", inputs=["parts"], outputs=["sum"])
    slow.finish()
    slow.end("succeeded")
    write("sum", "1")
    reader.finish()
    reader.end("succeeded")
    assert cli("verify", "sum", "--chain").verdict == (2, "producer-unknown")
    result = cli("bundle", "sum", "--out", "evidence")
    assert cli("verify", "sum", "--chain", "--store", "evidence").code == 2
    assert (result.code, "runfacts sync" in result.err) == (2, True)
