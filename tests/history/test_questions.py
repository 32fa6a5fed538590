"""log, show, which, trace and impact."""

import shutil
from pathlib import Path

import pytest

from runfacts.evidence.datasets import Dataset
from runfacts.store.index import MAX_INDEXED_MEMBERS
from tests.history.pipeline import begin, line_of_three, step, stored, tamper
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def ask(*arguments):
    return cli(*arguments, "--json").json


def writers(file):
    return [(match["manifest"]["id"], match["path"]) for match in ask("which", file)["writers"]]


def steps(*arguments):
    return [one["manifest"]["step"] for one in ask(*arguments)["steps"]]


def test_log_shows_every_kind_of_attempt_newest_first():
    step("clean")
    tamper(step("clean"))
    stored(step("clean")).unlink()
    step("clean", outcome=None)
    step("clean", outcome="failed")
    begin("clean", None, {"clean": "out/clean"}).end("skipped")
    begin("clean", None, {"clean": "out/clean"})
    expected = ["unfinished", "skipped", "failed", "unconfirmed", "unrecorded", "damaged", "succeeded"]
    for subject in ((), ("clean",), ("run:r",)):
        assert [row["state"] for row in ask("log", *subject)["attempts"]] == expected
    assert len(cli("log").out.splitlines()) == 8


def test_log_narrows_to_a_dataset_or_partition_and_says_when_there_is_more():
    ids = [step("daily", partition=day) for day in ("a@1", "b", "c")]
    step("other")
    assert [row["manifest"] for row in ask("log", "daily@a@1")["attempts"]] == ids[:1]
    newest = ask("log", "daily", "--limit", 2)
    assert ([row["manifest"] for row in newest["attempts"]], newest["more"]) == (ids[:0:-1], True)
    assert cli("log", "nothing").code == 2


def test_show_prints_the_facts_and_no_secret():
    write("raw.csv", "1")
    inputs = {"raw": "raw.csv", "api": Dataset(id="api")}
    one = step("clean", inputs, parameters={"size": 500, "token": "hunter2"}, writes={"out/clean": "x"})
    text = cli("show", "clean").out
    assert all(fact in text for fact in (one, "raw.csv", "size  500", "token", "no-location"))
    assert "hunter2" not in text
    assert ask("show", one[:8])["manifest"]["integrity"]["digest"] == one
    tamper(one)
    assert (cli("show", one).code, ask("show", one)["state"]) == (1, "damaged")


def test_which_finds_bytes_under_any_name(tmp_path_factory):
    first, second = line_of_three()[0], line_of_three()[0]
    elsewhere = shutil.copy("out/clean", tmp_path_factory.mktemp("mail") / "final (2).csv")
    assert writers(elsewhere) == [(second, "out/clean"), (first, "out/clean")]
    write(elsewhere, "edited")
    assert cli("which", elsewhere).code == 1
    assert cli("which", "nowhere").code == 2


def test_which_names_the_readers_of_a_source():
    line_of_three()
    result = cli("which", "raw.csv")
    assert (result.code, "but read by" in result.out, "clean" in result.out) == (1, True, True)


def test_which_finds_a_tree_a_file_in_it_and_sha256():
    one = step("parts", writes={"out/parts/a": "1"}, settings={"algorithm": "sha256"})
    shutil.copytree("out/parts", "copy")
    assert writers("copy") == [(one, "out/parts")]
    assert writers("copy/a") == [(one, "out/parts/a")]


def test_a_file_in_a_large_tree_is_found_by_its_place():
    one = step(
        "parts", writes={f"out/parts/{number}": str(number) for number in range(MAX_INDEXED_MEMBERS + 1)}
    )
    step("all", {"parts": "out/parts"})
    assert writers("out/parts/7") == [(one, "out/parts/7")]
    assert steps("impact", "out/parts/7") == ["all"]


def diamond():
    write("raw.csv", "1")
    step("clean", {"raw": "raw.csv"}, orchestrator="airflow")
    for name in ("left", "right"):
        step(name, {"clean": "out/clean"})
    step("notice")
    return step("join", {"left": "out/left", "right": "out/right"}, after=["notice"])


def test_trace_shows_a_shared_ancestor_once_and_marks_a_declared_link():
    diamond()
    lines = cli("trace", "join").out.splitlines()
    assert [line.split("  ")[0] for line in lines if not line.startswith("│")] == [
        "join",
        "├─ left",
        "├─ right",
        "└─ notice",
    ]
    assert sum("raw.csv  source" in line for line in lines) == 1
    assert sum("airflow" in line and "(shown above)" in line for line in lines) == 1
    assert "declared only" in lines[-1]
    assert steps("trace", "join", "--depth", 1) == ["join", "left", "right", "notice"]


def test_trace_shows_a_missing_ancestor():
    stored(line_of_three()[0]).unlink()
    result = cli("trace", "report")
    assert (result.code, "missing" in result.out.splitlines()[-1]) == (2, True)


def test_impact_starts_at_a_dataset_a_file_or_a_digest():
    diamond()
    assert steps("impact", "notice") == ["notice", "join"]
    digest = ask("which", "raw.csv")["digest"]
    Path("raw.csv").rename("bad export.json")
    for ref in ("clean", "bad export.json", digest):
        assert steps("impact", ref) == ["clean", "left", "right", "join"]
    assert ask("impact", write("other.csv", "2"))["steps"] == []


def test_impact_keeps_to_the_run_and_the_dataset_named():
    first = line_of_three("mon")
    line_of_three("tue")
    assert [one["id"] for one in ask("impact", "clean~1")["steps"]] == first
    step("split", None, {"a": "a", "b": "b"})
    step("from_a", {"a": "a"})
    step("from_b", {"b": "b"})
    assert steps("impact", "dataset:a") == ["split", "from_a"]


@pytest.mark.parametrize("command", ["log", "show", "which", "trace", "impact", "why"])
def test_names_stay_text(command):
    name = "\x1b[2J[bold]é\n"
    for text in "12":
        write("in\x1b", text)
        step(name, {name + "in": "in\x1b"}, {name: "data"}, run=name, parameters={name: name})
    result = cli(command, "data" if command == "which" else name)
    assert (result.code, "\x1b" in result.out, "\\x1b[2J[bold]é\\n" in result.out) == (0, False, True)


@pytest.mark.parametrize("command", ["log", "show", "which", "trace", "impact", "why"])
@pytest.mark.parametrize(
    "ref", ["", "nope", "run:", "run:x", "\udcff", "a~99999999999", "https://u:hunter2@h/x", "."]
)
def test_a_ref_that_names_nothing_gets_one_line(command, ref):
    write("unrelated", "1")
    result = cli(command, ref)
    assert "hunter2" not in result.out + result.err
    if not (ref in ("", ".") and command in ("which", "impact")):  # the working directory is data
        assert (result.code, result.out, len(result.err.splitlines())) == (2, "", 1)
