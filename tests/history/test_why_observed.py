"""`why` and `verify` on habits of pipelines that declare nothing."""

import os
import subprocess

import pytest
from msgspec.structs import replace

import runfacts
from runfacts.adapter.code import snapshot_code
from runfacts.evidence.datasets import Dataset, Place
from runfacts.model.manifest import Context
from runfacts.model.policy import Argument, disclose
from runfacts.model.reasons import NETWORK
from runfacts.recording.recorder import recorded
from runfacts.recording.step import StepSpec
from runfacts.settings import load_settings, with_default_root
from tests.history.pipeline import content, named, step, why
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def command(name, line):
    with runfacts.record(name, strict=True):
        subprocess.run(line, shell=True, check=True)


def task(name, *, templates=(), arguments=(), **given):
    """Record a block as an orchestrator's task."""
    settings = with_default_root(load_settings(given))
    described = StepSpec(
        name=name,
        context=Context(orchestrator="airflow"),
        code=snapshot_code(list(map(os.path.abspath, templates)), settings, os.getcwd()),
        arguments=disclose(arguments, settings),
    )
    return recorded(described, settings)


def test_an_edit_to_a_file_that_a_command_wrote_is_found():
    command("make", "echo 1 > made.txt")
    for _ in range(2):
        command("use", "cat made.txt > used.txt")
        write("made.txt", "edited")
    assert named(why("used.txt")) == [("edited-outside", "made.txt")]


def test_what_curl_fetched_is_external(monkeypatch, tmp_path_factory):
    tools = tmp_path_factory.mktemp("tools")
    write(tools / "curl", '#!/bin/sh\necho $$ > "$2"').chmod(0o755)
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    for _ in range(2):
        command("fetch", "curl -o got.txt http://127.0.0.1/events")
    assert named(why("got.txt")) == [("external", "fetch")]


def test_a_template_that_a_step_wrote_is_data():
    for rows in ("1", "22"):
        write("raw.csv", rows)
        step("prepare", {"raw": "raw.csv"}, {"inserts": "inserts.sql"})
        with task("load", templates=["inserts.sql"]):
            write("loaded.txt", content("inserts.sql"))
    assert named(why("loaded.txt")) == [("source", "raw")]
    assert cli("verify", "loaded.txt", "--chain").code == 0


def test_a_connection_is_seen_into_if_a_root_has_its_name():
    connections = [Argument(name, None, "connection", name) for name in ("shop", "mail")]
    with task("query", arguments=connections, roots={"shop": "postgresql://127.0.0.1/shop"}) as recording:
        pass
    run = recording.manifest.run
    assert (run.runtime.unseen, len(run.secret_refs)) == (("mail",), 2)


@pytest.mark.parametrize(("unseen", "causes"), [((), [("external", "fetch")]), (("the command psql",), [])])
def test_a_parent_that_was_seen_to_do_nothing_ends_no_trail(unseen, causes):
    for day in ("mon", "tue"):
        step("ensure", outputs={}, run=day, unseen=unseen)
        step("fetch", writes={"out/fetch": day}, run=day, after=["ensure"], unseen=(NETWORK,))
    assert named(why("fetch")) == causes


def test_an_edit_is_found_in_an_input_that_the_baseline_did_not_read():
    write("raw.csv", "1")
    step("rates", {"raw": "raw.csv"})
    step("report", {"raw": "raw.csv"})
    write("out/rates", "edited")
    step("report", {"raw": "raw.csv", "rates": "out/rates"})
    assert named(why("report")) == [("edited-outside", "rates"), ("input", "rates")]


def test_a_list_whose_items_have_shifted_is_one_cause():
    for pages in ({"a", "b", "c"}, {"b", "c", "d"}):
        step("count", parameters={"pages": pages})
    [cause] = why("count")["causes"]
    assert cause["message"] == 'The parameter pages of count changed from ["a", "b", "c"] to ["b", "c", "d"].'


def test_a_partition_that_is_loaded_again_is_compared_with_its_own_earlier_load():
    table = Dataset(id="trips", place=Place(path="trips.txt"), incremental=True)
    rows = {}

    def load(month, rate=1):
        rows[month] = content(f"{month}.csv") * rate
        month_of = {"raw": Dataset(id="raw", partition=month, place=Place(path=f"{month}.csv"))}
        written = {"trips": replace(table, partition=month)}
        step(
            "load",
            month_of,
            written,
            writes={"trips.txt": str(rows)},
            partition=month,
            parameters={"rate": rate},
        )

    for month in ("jan", "feb"):
        write(f"{month}.csv", month)
        load(month)
    step("report", {"all": "trips.txt"})
    load("jan", rate=2)
    step("report", {"all": "trips.txt"})
    assert named(why("report")) == [("parameter", "rate")]

    write("jan.csv", "more")
    load("jan", rate=2)
    load("feb")
    step("report", {"all": "trips.txt"})
    assert named(why("report")) == [("source", "raw@jan")]
