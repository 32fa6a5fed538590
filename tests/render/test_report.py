"""What the page says, read without a browser."""

import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest

import runfacts
from runfacts.recording.step import Upstream
from tests.store.pipelines import begin, failed_with_late_output, file_of, files_of, pipeline, step
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


class Written(HTMLParser):
    def __init__(self, *arguments):
        super().__init__()
        self.result = cli("report", *arguments, "--out", "report.html")
        assert self.result.code == 0, self.result.err
        self.elements, self.text = [], ""
        self.html = Path("report.html").read_text(encoding="utf-8")
        self.feed(self.html)

    def handle_starttag(self, tag, attributes):
        self.elements.append({"tag": tag, **dict(attributes)})

    def handle_data(self, data):
        if self.lasttag not in ("style", "script"):
            self.text += data

    def having(self, name):
        return [one for one in self.elements if name in one.get("class", "").split()]

    @property
    def boxes(self):
        return sorted(one["aria-label"] for one in self.having("node"))


def test_each_box_has_its_own_verdict_and_only_the_path_of_a_change_is_marked():
    pipeline()
    write("rates.csv", "rate\n4\n")
    pipeline("night-2")
    write("raw/a.csv", "edited")
    page = Written("total")
    assert page.boxes == [
        "load, step, fail",
        "price, step, pass, changed",
        "rates.csv, source, pass, cause",
        "raw, source, fail",
        "sum, step, pass, changed",
    ]
    assert "FAIL" in page.result.out
    assert "raw/a.csv was changed" in page.text
    assert "At price, through priced → total" in page.text
    assert page.text.count("Something that it descends from fails") == 2


def test_a_changed_parameter_is_a_cause_at_its_step():
    write("in", "1")
    for batch in (500, 600, 700):
        step("load", ["in"], "out", parameters={"batch": batch})
    assert "from 600 to 700" in Written("out").text
    page = Written("out", "--baseline", "out~2")
    assert "from 500 to 700" in page.text
    assert page.boxes == ["in, source, pass", "load, step, pass, cause"]


def test_a_missing_or_damaged_ancestor_is_drawn_and_does_not_hold():
    first = file_of(pipeline()[0])
    first.write_bytes(first.read_bytes().replace(b"night-1", b"night-9"))
    assert "damaged manifest, step, fail" in Written("total").boxes
    first.unlink()
    assert {"missing manifest, step, incomplete", "price, step, incomplete"} < set(Written("total").boxes)


def test_nothing_holds_whose_findings_may_have_been_cut_off():
    pipeline()
    for path in ("clean", "priced", "total"):
        write(path, "edited")
    assert not [box for box in Written("dataset:total", "--max-findings", 1).boxes if "pass" in box]


def test_what_was_not_read_is_not_said_to_hold():
    pipeline()
    shutil.rmtree("raw")
    page = Written("total", "--records-only")
    assert "raw, source, unread" in page.boxes
    assert "No data was read" in page.text
    assert "holds" not in page.text

    step("append", ["rates.csv"], "rates.csv")
    assert Written("dataset:rates.csv").boxes == ["append, step, pass", "rates.csv, source, unread"]


def test_trust_is_shown_for_each_step():
    cli("keygen", "--out", "k")
    pipeline()
    cli("sign", "total", "--key", "k.key")
    steps = [box for box in Written("total", "--trust", "k.pub").boxes if ", step" in box]
    assert steps == ["load, step, fail", "price, step, fail", "sum, step, pass"]


def test_a_declared_link_is_marked_and_many_sources_are_one_box():
    first = pipeline()[0]
    inputs = [write(f"part{number}", str(number)).name for number in range(7)]
    recording = begin("after", inputs=inputs, outputs=["out"], upstream=(Upstream(manifest_id=first.id),))
    write("out", "1")
    recording.finish()
    page = Written("out")
    assert len([one for one in page.having("link") if "declared" in one["class"]]) == 1
    assert "7 inputs, source, pass" in page.boxes
    assert all(name in page.text for name in inputs)


def test_a_whole_run_names_the_step_that_left_no_manifest():
    pipeline()
    failed_with_late_output()
    page = Written("run:night-1")
    assert "FAIL" in page.result.out
    assert "crash failed, and left no manifest" in page.text
    assert "crash, step, fail" in page.boxes


def test_a_failed_step_is_linked_to_what_it_read_and_drawn_even_if_it_is_alone():
    pipeline()
    links = len(Written("run:night-1").having("link"))
    for run_id in ("night-1", "night-2"):
        begin("crash", inputs=["total"], outputs=["never"], run_id=run_id).end("failed")
    assert len(Written("run:night-1").having("link")) == links + 1
    assert Written("run:night-2").boxes == ["crash, step, fail"]


def test_both_sides_of_a_diamond_carry_a_change_and_the_card_names_each_step():
    for night in "12":
        write("raw", night)
        step("clean", ["raw"], "clean")
        step("left", ["clean", "raw"], "left")
        step("right", ["clean"], "right")
        step("still", [write("fixed", "1").name], "still")
        step("join", ["left", "right", "still"], "joined")
    page = Written("joined")
    changed = [box.partition(",")[0] for box in page.boxes if box.endswith("changed")]
    assert changed == ["clean", "join", "left", "right"]
    assert "At left, clean, through" in page.text


def test_a_proven_mismatch_is_red_beside_a_missing_ancestor_and_findings_are_counted():
    file_of(pipeline()[0]).unlink()
    write("priced", "edited")
    page = Written("total")
    assert "price, step, fail" in page.boxes
    assert "2 errors, 1 warning" in page.text
    assert "1 more" in page.text


def test_observed_entries_are_told_from_declared_ones():
    with runfacts.record("load", outputs={"out": "out"}):
        write("out", "")
    assert "out observed" not in Written("dataset:out").text
    write("in", "1")
    with runfacts.record("load", outputs={"out": "out"}):
        write("out", Path("in").read_text())
    assert "in observed" in Written("dataset:out").text


def test_the_stores_page_has_each_datasets_state_runs_last_change_and_blind_spots():
    pipeline()
    pipeline()
    write("rates.csv", "rate\n4\n")
    pipeline()
    begin("sum", inputs=["priced"], outputs=["total"]).end("failed")
    step("blind", ["clean"], "aside", observe=False)
    write("aside", "by hand")
    page = Written()
    assert page.boxes == [
        "aside, dataset, edited",
        "clean, dataset, ok",
        "priced, dataset, ok",
        "total, dataset, failed",
    ]
    assert len(page.having("link")) == 3
    strips = [strip["aria-label"] for strip in page.having("strip")]
    assert strips == ["4 runs, 1 change", "1 run, 0 changes", "3 runs, 0 changes", "3 runs, 1 change"]
    assert page.text.count("source rates.csv") >= 2
    assert "It was not observed" in page.text
    assert "4 datasets, 1 failed, 1 edited, 2 ok" in page.result.out
    assert Written().html == page.html
    ids = {element["id"] for element in page.elements if "id" in element}
    assert {element["href"][1:] for element in page.elements if element["tag"] == "a"} <= ids


def test_the_stores_page_draws_datasets_that_feed_each_other():
    write("a", "1")
    for _ in range(2):
        step("forth", ["a"], "b")
        step("back", ["b"], "a")
    assert len(Written().having("link")) == 2


def test_the_page_is_the_same_each_time_and_holds_no_path_or_secret(here):
    write("in", "1")
    parameters = {"api_token": "planted-1", "url": "https://user:planted-2@host/x"}
    step("load", ["in"], "out", parameters=parameters)
    page = Written("out")
    assert "api_token" in page.text
    assert "planted" not in page.html
    assert str(here) not in page.html
    assert Written("out").html == page.html
    ids = {one["id"] for one in page.elements if "id" in one}
    assert {one["href"] for one in page.elements if one["tag"] == "a"} <= {f"#{one}" for one in ids}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["total", "--out", "rates.csv"], "is not named .html"),
        (["total", "--out", "raw/report.html"], "would become part of raw"),
        (["total", "--out", "raw"], "not a regular file"),
        (["total", "--out", "no/report.html"], "does not exist"),
        (["--out", "raw/store.html"], "would become part of raw"),
        (["--out", "store.html", "--baseline", "total"], "--baseline needs a REF"),
        (["--out", "store.html", "--store", "typo"], "no dataset is recorded"),
        (["typo", "--out", "report.html"], "no dataset or id"),
        (["total", "--out", "report.html", "--baseline", "typo"], "--baseline cannot be used"),
    ],
)
def test_mistakes_are_named_and_nothing_is_written(arguments, message):
    pipeline()
    before = files_of(".")
    result = cli("report", *arguments)
    assert (result.code, message in result.err, files_of(".")) == (2, True, before)
