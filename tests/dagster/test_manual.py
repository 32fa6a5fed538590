"""The pages on Dagster and on plans, and the README, run in real Dagster and print what they show."""

import json
import shlex
from pathlib import Path

import dagster as dg
import pytest

from tests.dagster.helpers import inputs, outputs
from tests.manual import README, blocks, commands, follow
from tests.plans.pipelines import copy_flights
from tests.support import cli, stored_manifests, write

WRAP, WRAP_A_MANAGER, LOCATOR, DECLARING = blocks("dagster.md", "python")
README_LINE = blocks(README, "python")[0].splitlines()[0]

PRELUDE = """
from pathlib import Path

import dagster as dg

import runfacts
import runfacts_dagster
from runfacts_dagster import with_manifests

@dg.asset
def orders():
    return [1, 2]
"""


class JsonFiles(dg.ConfigurableIOManager):
    folder: str

    def handle_output(self, context, obj):
        write(f"{self.folder}/{context.asset_key.path[-1]}.json", json.dumps(obj))

    def load_input(self, context):
        raise NotImplementedError


def test_the_first_run_and_then_the_page_on_plans(here):
    follow("guides/start-with-dagster.md")
    follow("plans.md")


@pytest.mark.parametrize(
    ("source", "path"),
    [
        (f"defs = dg.Definitions([orders], resources={{'io_manager': files}})\n{WRAP}", "io/orders"),
        (f"defs = dg.Definitions([orders], resources={{'io_manager': files}})\n{README_LINE}", "io/orders"),
        (f"{WRAP_A_MANAGER}\ndefs = dg.Definitions([orders], resources=resources)", "data/orders"),
        (f"defs = dg.Definitions([orders], resources={{'io_manager': jsons}})\n{LOCATOR}", "io/orders.json"),
    ],
    ids=["with_manifests", "README", "manifest_io_manager", "locator"],
)
def test_each_way_of_wrapping_records_an_asset(pipeline, source, path):
    write("runfacts.toml", 'root = "."')
    managers = f"from {__name__} import JsonFiles\n"
    managers += "files, jsons = dg.FilesystemIOManager(base_dir='io'), JsonFiles(folder='io')\n"
    pipeline.run(pipeline.load(PRELUDE + managers + source).defs)
    [manifest] = stored_manifests(".runfacts")
    assert outputs(manifest["run"])["orders"]["path"] == path
    assert cli("verify", "orders").verdict == (0, "verification-complete")


def test_an_asset_that_declares_its_files(pipeline):
    write("runfacts.toml", 'root = "."')
    write("in/rates/eur.csv", "1")
    write("in/holidays.csv", "2")
    Path("out").mkdir()
    module = pipeline.load(f"{PRELUDE}{DECLARING}\ndefs = with_manifests(dg.Definitions([rates, priced]))")
    pipeline.run(module.defs, partition_key="2024-03-01")
    [manifest] = stored_manifests(".runfacts")
    assert set(inputs(manifest["run"])) == {"rates", "holidays"}
    assert outputs(manifest["run"])["priced@2024-03-01"]["path"] == "out/2024-03-01.csv"
    assert cli("verify", "priced@2024-03-01").verdict == (0, "verification-complete")


def test_the_readme_shows_what_the_flight_example_gives(pipeline, monkeypatch):
    folder = copy_flights(pipeline.folder / "flights")
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delenv("FLIGHTS_DATA", raising=False)
    monkeypatch.setenv("TAIL_NUMBER_SECRET", "for-tests-only")
    defs = pipeline.load((folder / "dagster_defs.py").read_text(), "flights/dagster_defs.py").defs

    def check(command):
        result = cli(*shlex.split(command.line, comments=True)[1:])
        command.check(result.code, result.out, result.err)

    why, reproduced, nondeterministic, edited = (one for one in commands(README) if one.shown)
    pipeline.run(defs)
    pipeline.run(defs)
    check(reproduced)
    check(nondeterministic)
    weather = folder / "data/raw/weather.csv"
    write(weather, weather.read_text().replace(",0.0,", ",0.5,"))
    check(edited)
    pipeline.run(defs)
    check(why)
