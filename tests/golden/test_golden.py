"""What a release stored opens, whole, in every later one. Never regenerate these stores; add another."""

import shutil
from pathlib import Path

import pytest

import runfacts
from tests.support import cli, stored_manifests


@pytest.fixture
def v1(here):
    """Two signed runs of two steps, an attempt that failed after its manifest, and one that was killed."""
    shutil.copytree(Path(__file__).with_name("v1"), here, dirs_exist_ok=True)
    Path("runfacts.toml").write_text('store = "store"')
    assert cli("reindex").code == 0  # the index is no part of the format


def test_v1_verifies_with_its_links_listings_and_signatures(v1):
    report = cli("verify", "total@eu", "--chain", "--trust", "signer.pub")
    assert report.verdict == (0, "verification-complete")
    assert report.json["summary"]["verified"] == 5
    Path("data/clean/part-é.csv").write_text("edited")
    assert "data/clean/part-é.csv was changed" in cli("verify", "clean").err


def test_v1_keeps_its_outcomes(v1):
    *_, failed = stored_manifests("store")
    assert "run-failed" in cli("verify", failed["integrity"]["digest"]).rules
    assert [line.split()[2] for line in cli("log").out.splitlines()[1:]] == [
        "unfinished",
        "failed",
        *["succeeded"] * 4,
    ]


def test_v1_explains_a_change(v1):
    [cause] = cli("why", "total", "--json").json["causes"]
    assert "data/orders.csv" in str(cause)


def test_a_new_run_reproduces_and_links_to_v1(v1):
    outputs = {"total": {"path": "data/total.txt", "partition": "eu"}}
    earlier = cli("verify", "clean").json["manifests"]["manifest"]
    with runfacts.record(
        "total", inputs={"clean": "data/clean"}, outputs=outputs, tables=True, strict=True
    ) as run:
        Path("data/total.txt").write_text("17\n")
    assert run.manifest.run.inputs[0].producers == (earlier,)
    assert "runs-reproduced" in cli("compare", "total~1", "total").rules
