"""The store that release 0.2 wrote: observed files and tables, a command, and a run that was pruned."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.support import cli


@pytest.fixture(autouse=True)
def store(here):
    """Three runs of load -> total -> copy on other orders each time, of which the first was pruned."""
    shutil.copytree(Path(__file__).with_name("v1-observed"), here, dirs_exist_ok=True)
    assert cli("reindex").code == 0  # the index is no part of the format


def test_it_verifies_until_a_row_is_edited():
    report = cli("verify", "data/report.txt", "--chain")
    assert report.verdict == (0, "verification-complete")
    assert (report.json["summary"]["verified"], cli("status").code) == (8, 0)
    with closing(sqlite3.connect("data/shop.db")) as shop, shop:
        shop.execute("UPDATE orders SET amount = 0")
    assert cli("verify", "data/report.txt", "--chain").code == cli("status").code == 1


def test_it_explains_a_change():
    [cause] = cli("why", "data/report.txt", "--json").json["causes"]
    assert (cause["kind"], cause["step"]) == ("source", "load")
    assert "data/orders.txt" in cause["message"]


def test_it_keeps_what_was_observed():
    run = cli("show", "total", "--json").json["manifest"]["run"]
    assert [(entry["id"], entry["observed"], entry["table"]["rows"]) for entry in run["inputs"]] == [
        ("orders", True, 3)
    ]
    assert run["parameters"] == [{"name": "REGION", "value": "eu"}]


def test_what_was_pruned_reads_as_pruned():
    pruned = [file.stem for file in Path("store/pruned").glob("*/*") if len(file.stem) == 64]
    answers = [cli("verify", name[:length]) for name in pruned for length in (12, 64)]
    assert [(answer.code, "was pruned" in answer.err) for answer in answers] == [(2, True)] * 6
