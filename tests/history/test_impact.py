"""The ways in which `impact` and `which` find a use that no recorded link leads to."""

import shutil
from pathlib import Path

import pytest

from runfacts.history.impact import impact
from runfacts.history.uses import Search
from runfacts.history.which import which
from runfacts.settings import load_settings, with_default_root
from runfacts.store.catalog import Catalog
from runfacts.store.index import MAX_INDEXED_MEMBERS
from runfacts.store.store import Store
from tests.history.pipeline import line_of_three, step
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def built(ref):
    """Each step that was built from it, with the kind of link that leads there."""
    graph = cli("impact", ref, "--json").json
    steps = {found["id"]: found["manifest"]["step"] for found in graph["steps"]}
    return sorted((steps[link["reader"]], link["kind"]) for link in graph["links"])


def test_a_dataset_is_its_content_whichever_run_wrote_it():
    line_of_three()
    step("clean", {"raw": "raw.csv"})
    assert built("clean") == [("daily", "proven"), ("report", "proven")]


def test_a_dataset_that_nothing_has_read_yet_shows_the_readers_of_its_last_version():
    line_of_three()
    write("raw.csv", "2")
    step("clean", {"raw": "raw.csv"})
    assert built("clean") == [("daily", "earlier"), ("report", "proven")]


@pytest.mark.parametrize("since", [lambda: write("raw.csv", "corrected"), lambda: Path("raw.csv").unlink()])
def test_a_source_is_found_by_its_place_when_its_bytes_are_gone(since):
    line_of_three()
    since()
    assert (
        built("raw.csv") == built("raw") == [("clean", "earlier"), ("daily", "proven"), ("report", "proven")]
    )


def test_a_run_on_other_content_counts_only_until_its_step_runs_again():
    write("raw.csv", "bad")
    for name in ("redone", "forgotten"):
        step(name, {"raw": "raw.csv"})
    write("raw.csv", "good")
    step("redone", {"raw": "raw.csv"})
    assert built("raw.csv") == [("forgotten", "earlier"), ("redone", "proven")]


def test_a_copy_is_found_inside_a_folder_of_any_size():
    files = {f"out/parts/{number}": f"part {number}" for number in range(MAX_INDEXED_MEMBERS + 1)}
    writer = step("parts", writes=files)
    step("all", {"parts": "out/parts"})
    shutil.copy("out/parts/7", "from the mail")
    assert built("from the mail") == [("all", "proven")]
    [match] = cli("which", "from the mail", "--json").json["writers"]
    assert (match["manifest"]["id"], match["path"]) == (writer, "out/parts/7")


def test_a_folder_is_found_where_steps_read_its_files_one_by_one():
    for name in "ab":
        step(f"reads_{name}", {name: str(write(f"drop/{name}", name))})
    write("drop/b", "newer")
    assert built("drop") == [("reads_a", "proven"), ("reads_b", "earlier")]


def test_code_is_found():
    step("query", code=[write("total.sql", "select 1")])
    step("report", {"query": "out/query"})
    assert built("total.sql") == [("query", "code"), ("report", "proven")]
    result = cli("which", "total.sql")
    assert (result.code, "as code total.sql" in result.out) == (1, True)


def test_the_trail_goes_on_through_a_file_that_was_edited():
    write("raw.csv", "1")
    for _ in range(2):
        step("clean", {"raw": "raw.csv"})
    write("out/clean", "edited")
    step("daily", {"clean": "out/clean"})
    assert built("raw.csv") == [("clean", "proven"), ("clean", "proven"), ("daily", "edited")]
    assert "The last run to write there was clean" in cli("which", "out/clean").out


def test_a_search_that_runs_out_of_time_exits_2():
    line_of_three()
    catalog = Catalog(Store(with_default_root(load_settings())))
    file = str(write("unknown.csv", "unknown"))
    for seconds, codes in ((-1, [2, 2]), (60, [0, 1])):
        answers = impact(file, Search(catalog, seconds)), which(file, Search(catalog, seconds), 20)
        assert [answer.exit_code for answer in answers] == codes


def test_nothing_is_said_only_of_steps_that_were_seen_in_full():
    step("fetch", unseen=("a command",))
    assert "may have: fetch" in cli("impact", write("other.csv", "2")).out
