"""runfacts as a drop-in for etl-run-manifest, and where it is stricter."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import RUNFACTS, cli, write


def test_every_conformance_case_passes(shared):
    runner, cases = shared / "conformance/run_cases.py", shared / "conformance/cases.json"
    done = subprocess.run(
        [sys.executable, runner, cases, "--", *RUNFACTS], capture_output=True, text=True, check=False
    )
    assert done.stdout == f"{len(json.loads(cases.read_bytes()))} passed, 0 failed\n"


@pytest.fixture
def examples(shared, here):
    return shared / "data/edilec-examples"


@pytest.mark.parametrize(
    ("folder", "verdict"),
    [("nightly", (0, "verification-complete")), ("changed-input", (1, "input-digest-mismatch"))],
)
def test_their_examples_verify(examples, folder, verdict):
    assert (
        cli("verify", "--root", examples / folder, "--manifest", examples / folder / "manifest.json").verdict
        == verdict
    )


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        ("nightly", "repeat", (0, "runs-reproduced")),
        ("nondeterministic/a", "nondeterministic/b", (1, "output-nondeterministic", "outputs-differ")),
        ("unresolved", "unresolved", (2, "evidence-unresolved")),
    ],
)
def test_their_examples_compare(examples, baseline, candidate, verdict):
    assert (
        cli("compare", *(examples / name / "manifest.json" for name in (baseline, candidate))).verdict
        == verdict
    )


def test_their_manifest_compares_with_ours_only_if_it_has_sha256(examples):
    nightly = examples / "nightly"
    recording = ("record", "--root", nightly, "--run", nightly / "run.json", "--out")
    cli(*recording, "both.json", "--algorithm", "sha256", "--algorithm", "blake3")
    cli(*recording, "blake3.json")
    assert cli("compare", nightly / "manifest.json", "both.json").verdict == (0, "runs-reproduced")
    unresolved = cli("compare", nightly / "manifest.json", "blake3.json")
    assert unresolved.verdict == (2, "evidence-unresolved")
    assert "--algorithm sha256" in unresolved.err


def test_the_report_has_their_shape(record):
    write("in.txt", "1")
    recorded = record({"in": "in.txt"}, {"out": "gone.txt"}).json
    assert list(recorded) == ["schemaVersion", "tool", "status", "summary", "findings"]
    assert recorded["summary"] == {"checked": 2, "recorded": 1, "unresolved": 1, "errors": 0, "warnings": 1}
    assert recorded["findings"][1]["location"] == {"file": "gone.txt", "pointer": "/outputs/0"}
    write("in.txt", "2")
    verified = cli("verify", "m.json").json
    assert list(verified["summary"].items()) == [
        ("checked", 2), ("verified", 0), ("mismatched", 1), ("unresolved", 1), ("errors", 1), ("warnings", 1)
    ]  # fmt: skip
    assert [finding["location"]["pointer"] for finding in verified["findings"]] == [
        "/run/outputs/0",
        "/run/inputs/0",
    ]
    record({"in": "in.txt"}, {"out": "gone.txt"}, out="n.json")
    compared = cli("compare", "m.json", "n.json").json
    assert compared["summary"] == {"checked": 5, "differing": 1, "unresolved": 1, "errors": 1, "warnings": 1}
    assert compared["findings"][1]["location"] == {"file": "in.txt", "pointer": "/run/inputs/in"}


def test_their_description_names_files_only(record):
    write("data/a.csv", "1")
    write("*.csv", "2")
    result = record({"folder": "data", "glob": "data/*.csv", "star": "*.csv"}, schema="edilec.etl-run/v1")
    reasons = {entry["id"]: entry.get("unresolved") for entry in result.manifest["run"]["inputs"]}
    assert reasons == {"folder": "not-a-file", "glob": "not-found", "star": None}
    extended = record({"a": {"path": "data", "exclude": ["x"]}}, schema="edilec.etl-run/v1")
    assert extended.verdict == (2, "run-description-invalid")


def test_seeds_beyond_a_double_stay_apart(record):
    write("out.txt", "1")
    first = record(None, {"out": "out.txt"}, seed=2**53, out="a.json")
    record(None, {"out": "out.txt"}, seed=2**53 + 1, out="b.json")
    assert first.manifest["run"]["seed"] == {"number": "9007199254740992"}
    assert cli("compare", "a.json", "b.json").messages("seed-differs") == [
        "The seed changed from 9007199254740992 to 9007199254740993."
    ]


def test_what_they_refuse_needlessly_is_accepted(describe):
    write("x.txt", "1")
    parameters = [{"name": "empty", "value": ""}, {"name": "query", "value": "select 1\nfrom t"}]
    describe({"x": "./x.txt"}, parameters=parameters)
    assert cli("record", "--root=.", "--run=run.json", "--out=./m.json").verdict == (0, "manifest-recorded")
    run = json.loads(Path("m.json").read_text())["run"]
    assert (run["inputs"][0]["path"], run["parameters"]) == ("x.txt", parameters)


def test_two_runs_with_no_outputs_have_not_reproduced(record):
    write("x.txt", "1")
    record({"x": "x.txt"})
    assert cli("compare", "m.json", "m.json").verdict == (2, "evidence-unresolved")


def test_all_problems_of_a_description_are_reported_together(record):
    result = record(
        {"a": {"path": 7, "colour": "plum"}}, runId="", secretRefs=[{"name": "X", "source": "plum"}]
    )
    pointers = [finding["location"]["pointer"] for finding in result.json["findings"]]
    assert pointers == ["/inputs/0/colour", "/inputs/0/path", "/runId", "/secretRefs/0/source"]
    assert "plum" not in result.out + result.err
