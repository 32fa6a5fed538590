import shutil
from pathlib import Path

import pytest

from runfacts.store import index
from tests.store.pipelines import begin, failed_after_manifest, file_of, files_of, pipeline, reseal
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def test_a_deleted_index_comes_back_exactly():
    pipeline()
    failed_after_manifest()
    begin("running", outputs=["soon"])
    whole = files_of(".runfacts")
    shutil.rmtree(".runfacts/index")
    assert cli("verify", "total").code == 2

    result = cli("reindex", "--json")
    assert (result.code, result.json["added"]) == (0, sum(key.startswith("index/") for key in whole))
    assert files_of(".runfacts") == whole
    assert "The index was complete." in cli("reindex").out


def test_a_marker_that_puts_an_old_run_first_is_removed():
    old, new = pipeline()[-1], pipeline("night-2")[-1]
    write(Path(".runfacts", index.by_dataset("total").marker(new.run.time + 1, old.id)), "")
    assert cli("verify", "total").json["manifests"] == {"manifest": old.id}
    assert cli("reindex", "--json").json["removed"] == 1
    assert cli("verify", "total").json["manifests"] == {"manifest": new.id}


def test_the_markers_of_a_manifest_that_is_being_written_are_kept():
    recording = begin("slow", outputs=["out"])
    write("out", "1")
    path = file_of(recording.finish().manifest)
    path.rename("pending")
    assert cli("reindex").code == 0
    Path("pending").rename(path)
    recording.end("succeeded")
    assert cli("verify", "out").code == 0


@pytest.mark.parametrize(
    "pattern", ["manifests/*.json", "listings/*/*.json", "signatures/*/*.json", "attempts/*/*.start.json"]
)
@pytest.mark.parametrize(
    "content", [b"", b"\xff\xfe", b"[]", b"[" * 100_000], ids=["empty", "binary", "list", "deep"]
)
def test_one_damaged_file_is_named_and_hides_no_other(pattern, content):
    cli("keygen", "--out", "k")
    manifests = pipeline(signing_key="k.key")
    victim = min(Path(".runfacts").glob(pattern))
    victim.write_bytes(content)
    shutil.rmtree(".runfacts/index")

    result = cli("reindex", "--json")
    assert result.code == 1
    assert [one["key"] for one in result.json["damaged"]] == [str(victim.relative_to(".runfacts"))]
    for manifest in (one for one in manifests if file_of(one) != victim):
        assert cli("verify", manifest.run.outputs[0].id).json["manifests"] == {"manifest": manifest.id}


def test_an_edited_manifest_stays_the_latest():
    pipeline()
    latest = file_of(pipeline("night-2")[-1])
    latest.write_bytes(latest.read_bytes().replace(b"night-2", b"night-3"))
    shutil.rmtree(".runfacts/index")
    result = cli("reindex")
    assert (result.code, f"damaged manifests/{latest.name}" in result.out) == (1, True)
    assert "manifest-integrity-mismatch" in cli("verify", "total").rules


def test_what_is_missing_or_too_new_is_unknown_and_not_damaged():
    first, second, _ = pipeline()
    too_new = reseal(file_of(second), lambda run: run.update(later=1))
    file_of(first).unlink()
    result = cli("reindex", "--json")
    assert result.code == 2
    assert {one["key"]: one["unknown"] for one in result.json["damaged"]} == {
        f"manifests/{first.id}.json": True,
        f"manifests/{too_new}.json": True,
    }


def test_no_store_is_an_error():
    result = cli("reindex", "--store", "typo")
    assert (result.code, "there is no store at" in result.err, Path("typo").exists()) == (2, True, False)
