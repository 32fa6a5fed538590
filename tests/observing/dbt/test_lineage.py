"""One command builds a whole project, and `why` blames only what a table came from."""

import json

import pytest

from tests.observing.dbt.shop import edit, in_duckdb, with_dbt
from tests.support import cli, cli_process, write

FILES = {
    "dbt_project.yml": "{name: farm, profile: farm, models: {farm: {+materialized: table}}}",
    "profiles.yml": json.dumps(
        {"farm": {"target": "dev", "outputs": {"dev": {"type": "duckdb", "path": "wh.duckdb"}}}}
    ),
    "seeds/hens.csv": "eggs\n2\n",
    "seeds/cows.csv": "litres\n9\n",
    "seeds/sheep.csv": "kilos\n4\n",
    "models/wool.sql": "select sum(kilos) as total from {{ ref('sheep') }}, {{ ref('idle') }}",
    "models/idle.sql": "select 1 as one",
    "models/laid.sql": "{{ config(materialized='view') }} select eggs from {{ ref('hens') }}",
    "models/eggs.sql": "select sum(eggs) as total from {{ ref('laid') }}",
    "models/milk.sql": "select sum(litres) * {{ var('share') }} as total from {{ ref('cows') }}",
}


def dbt(command, share):
    done = cli_process(
        "run", "--no-follow", "--", "dbt", command, "-q", "--vars", f"share: {share}", env=with_dbt()
    )
    assert (done.code, done.err) == (0, "")


def causes(*ref):
    found = cli("why", *ref, "--json").json["causes"]
    return {(cause["kind"], cause["name"]) for cause in found if not cause["name"].startswith("command")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("farm"))
        for name, text in FILES.items():
            write(name, text)
        dbt("build", 1)
        edit("seeds/hens.csv", "2", "3")
        edit("models/laid.sql", "select eggs", "select eggs * 2 as eggs")
        edit("seeds/cows.csv", "9", "8")
        edit("models/milk.sql", "sum(litres)", "sum(litres + 2)")
        edit("seeds/sheep.csv", "4", "5")
        edit("models/idle.sql", "1", "2 - 1")
        dbt("build", 2)
        in_duckdb("update hens set eggs = 7; update cows set litres = 1")
        dbt("run", 2)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def test_each_table_has_only_the_causes_that_lie_above_it():
    assert causes("eggs~1") == {("source", "seeds/hens.csv"), ("code", "models/laid.sql")}
    assert causes("milk~1") == {
        ("source", "seeds/cows.csv"),
        ("code", "models/milk.sql"),
        ("parameter", "vars.share"),
    }


def test_a_change_that_died_out_in_a_table_between_is_no_cause():
    assert causes("wool~1") == {("source", "seeds/sheep.csv")}


def test_the_whole_step_has_the_causes_of_all_its_tables():
    assert causes("dbt~1") == causes("eggs~1") | causes("milk~1") | causes("wool~1")


def test_a_table_that_one_run_built_and_the_other_read_is_held_against_itself():
    assert causes("eggs") == {("edited-outside", "hens")}
    assert causes("milk") == {("edited-outside", "cows")}


def test_the_trail_goes_on_to_the_run_that_built_what_the_candidate_only_read():
    assert causes("wool", "--baseline", "wool~2") == {("source", "seeds/sheep.csv")}
