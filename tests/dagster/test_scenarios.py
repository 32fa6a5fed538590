"""What Dagster's users have asked for, and what must never be blamed on nondeterminism."""

import json
import os
import pickle
import random
import sys
from pathlib import Path

import dagster as dg
import pytest

import runfacts
from tests.dagster.helpers import inputs, outputs
from tests.support import everything_in, write


@dg.asset
def source():
    runfacts.current().input("raw", "raw.txt")
    return Path("raw.txt").read_text().strip()


@dg.asset
def derived(source):
    return source.upper()


def data_version(result, asset):
    return result.asset_materializations_for_node(asset)[0].tags["dagster/data_version"]


def test_the_data_version_comes_from_what_was_stored(pipeline):
    """https://github.com/dagster-io/dagster/issues/15584"""
    defs = pipeline.define([source, derived], data_versions=True)
    write("raw.txt", "a")
    first = pipeline.run(defs)
    read = first.asset_materializations_for_node("derived")[0].tags["dagster/input_data_version/source"]
    assert read == outputs(pipeline.latest("source"))["source"]["digests"]["blake3"]
    write("raw.txt", "a\n")
    assert data_version(pipeline.run(defs, "source"), "source") == read
    write("raw.txt", "b")
    assert data_version(pipeline.run(defs, "source"), "source") != read


def test_data_versions_are_opt_in_and_a_users_own_wins(pipeline):
    @dg.asset
    def versioned():
        return dg.Output(1, data_version=dg.DataVersion("mine"))

    write("raw.txt", "a")
    assert data_version(pipeline.run(pipeline.define([versioned], data_versions=True)), "versioned") == "mine"
    defs = pipeline.define([source])
    assert data_version(pipeline.run(defs), "source") != data_version(pipeline.run(defs), "source")


def test_an_external_input_that_changes_is_seen_without_an_observation(pipeline):
    """https://github.com/dagster-io/dagster/issues/13399"""

    @dg.asset(deps=["feed"])
    def loaded():
        return Path("feed.csv").read_text()

    defs = pipeline.define([dg.AssetSpec("feed", metadata={"runfacts/path": "feed.csv"}), loaded], gate=True)
    for content in ("1", "2"):
        write("feed.csv", content)
        pipeline.run(defs)
    compared = pipeline.cli("compare", "loaded~1", "loaded")
    assert compared.verdict == (1, "inputs-differ", "outputs-differ")
    assert "feed" in compared.messages("inputs-differ")[0]


def test_a_step_that_reads_an_older_version_descends_from_that_one(pipeline):
    """https://github.com/dagster-io/dagster/issues/21436"""
    defs = pipeline.define([source, derived], gate=True)
    write("raw.txt", "old")
    pipeline.run(defs, "source")
    older, stored = pipeline.id_of("source"), Path("io/source").read_bytes()
    write("raw.txt", "new")
    pipeline.run(defs, "source")
    write("io/source", stored)
    pipeline.run(defs, "derived")
    run = pipeline.latest("derived")
    assert (inputs(run)["source"]["producers"], run.get("parents")) == ([older], None)


def test_an_old_ancestry_can_be_walked_after_the_graph_has_changed(pipeline):
    """https://github.com/dagster-io/dagster/issues/14883"""

    @dg.asset
    def replacement():
        return "x"

    @dg.asset(name="derived")
    def rewired(replacement):
        return replacement

    write("raw.txt", "a")
    pipeline.run(pipeline.define([source, derived]))
    pipeline.run(pipeline.define([replacement, rewired]))
    old, new = (pipeline.cli("trace", ref, "--json").out for ref in ("derived~1", "derived"))
    assert pipeline.id_of("source") in old and pipeline.id_of("replacement") not in old
    assert pipeline.id_of("replacement") in new and pipeline.id_of("source") not in new


WITH_HELPER = """
    import dagster as dg
    import helper
    from runfacts_dagster import with_manifests

    @dg.asset
    def base():
        return 1

    @dg.asset(code_version="1")
    def total(base):
        return helper.adjust(base) + {}

    defs = with_manifests(dg.Definitions(assets=[base, total]), store="store", strict=True)
"""


def run_project(pipeline, added, helper):
    write("helper.py", f"def adjust(number):\n    return number + {helper}\n")
    sys.modules.pop("helper", None)
    pipeline.run(pipeline.load(WITH_HELPER.format(added)).defs)


def test_an_edit_without_a_new_code_version_names_the_file(pipeline):
    """https://github.com/dagster-io/dagster/issues/15242"""
    run_project(pipeline, 0, 0)
    run_project(pipeline, 1, 0)
    compared = pipeline.cli("compare", "total~1", "total")
    assert compared.code == 1 and "output-nondeterministic" not in compared.rules
    assert "definitions.py" in compared.messages("transformation-differs")[0]


def test_a_literal_secret_in_a_resource_never_reaches_a_manifest(pipeline):
    """https://github.com/dagster-io/dagster/issues/26070"""

    class Database(dg.ConfigurableResource):
        login: str

    @dg.asset
    def queried(database: Database):
        return 1

    pipeline.run(pipeline.define([queried], resources={"database": Database(login="from-the-vault")}))
    assert b"from-the-vault" not in everything_in(pipeline.store)
    assert pipeline.latest("queried")["runtime"]["unseen"] == ["database"]


def test_code_is_recorded_as_it_was_loaded(pipeline):
    write("helper.py", "def adjust(number):\n    return number\n")
    defs = pipeline.load(WITH_HELPER.format(0)).defs
    size = os.path.getsize("definitions.py")
    write("definitions.py", "# deployed meanwhile\n")
    pipeline.run(defs)
    assert [one["bytes"] for one in pipeline.latest("total")["transformation"]["code"]] == [
        size,
        os.path.getsize("helper.py"),
    ]


def test_code_behind_a_decorator_without_wraps_is_found(pipeline):
    write("deco.py", "def logged(function):\n    def inner():\n        return function()\n    return inner\n")
    module = pipeline.load("import dagster, deco\none = dagster.asset(name='one')(deco.logged(lambda: 1))\n")
    pipeline.run(pipeline.define([module.one], root=pipeline.folder))
    assert [one["path"] for one in pipeline.latest("one")["transformation"]["code"]] == [
        "deco.py",
        "definitions.py",
    ]


def assert_suspect(pipeline, asset, suspect):
    compared = pipeline.cli("compare", f"{asset}~1", asset)
    assert compared.code == 1 and "output-nondeterministic" not in compared.rules
    assert suspect in json.dumps(compared.messages("outputs-differ"))


def test_an_edited_helper_module_is_named(pipeline):
    run_project(pipeline, 0, 0)
    run_project(pipeline, 0, 1)
    compared = pipeline.cli("compare", "total~1", "total")
    assert compared.verdict == (1, "outputs-differ", "transformation-differs")
    assert "helper.py changed in adjust" in compared.messages("transformation-differs")[0]


def test_a_changed_resource_is_the_suspect(pipeline):
    class Rates(dg.ConfigurableResource):
        rate: int

    @dg.asset
    def priced(source, rates: Rates):
        return source * rates.rate

    write("raw.txt", "a")
    for rate in (1, 2):
        pipeline.run(pipeline.define([source, priced], resources={"rates": Rates(rate=rate)}))
    assert_suspect(pipeline, "priced", "rates")


def test_an_iterator_that_an_asset_uses_up_is_the_suspect(pipeline):
    answers = iter(["sunny", "rain"])

    @dg.asset
    def weather():
        return next(answers)

    for _ in range(2):
        pipeline.run(pipeline.define([weather]))
    assert_suspect(pipeline, "weather", "answers")


def test_an_unseeded_sample_is_nondeterministic(pipeline):
    @dg.asset
    def sample(source):
        return source, random.SystemRandom().random()

    write("raw.txt", "a")
    for _ in range(2):
        pipeline.run(pipeline.define([source, sample]))
    assert "output-nondeterministic" in pipeline.cli("compare", "sample~1", "sample").rules


@pytest.mark.parametrize("gate", [False, True])
def test_an_input_that_was_changed_outside_the_pipeline(pipeline, gate):
    defs = pipeline.define([source, derived], gate=gate)
    write("raw.txt", "a")
    pipeline.run(defs, "source")
    write("io/source", pickle.dumps("edited"))
    result = pipeline.run(defs, "derived", succeeds=not gate)

    said = [line.user_message for line in pipeline.instance.all_logs(result.run_id)]
    if gate:
        said = [result.failure_data_for_node("derived").user_failure_data.description]
        assert not any(event.event_type_value == "LOADED_INPUT" for event in result.all_events)
    assert any("the input source was changed outside the pipeline" in line for line in said)
    assert Path("io/derived").exists() != gate
    assert pipeline.outcomes()[-1] == ("derived", "failed" if gate else "succeeded")


def test_the_check_verifies_again(pipeline):
    @dg.asset
    def nowhere() -> None:
        pass

    defs = pipeline.define([source, nowhere], checks=True)
    write("raw.txt", "a")
    found = {one.asset_key.path[0]: one for one in pipeline.run(defs).get_asset_check_evaluations()}
    assert found["source"].passed
    assert (found["nowhere"].passed, found["nowhere"].severity) == (False, dg.AssetCheckSeverity.WARN)

    write("io/source", "edited")
    key = dg.AssetCheckKey(source.key, "runfacts_verify")
    only_check = defs.resolve_implicit_global_asset_job_def().get_subset(
        asset_selection=set(), asset_check_selection={key}
    )
    (again,) = only_check.execute_in_process(instance=pipeline.instance).get_asset_check_evaluations()
    assert (again.passed, again.severity) == (False, dg.AssetCheckSeverity.ERROR)
    assert "source" in again.description
    assert len(pipeline.manifests()) == 2


def test_the_check_of_a_partition_verifies_that_partition(pipeline):
    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["a", "b"]))
    def parts():
        return 1

    defs = pipeline.define([parts], checks=True)
    pipeline.run(defs, partition_key="a")
    write("io/parts/a", "edited")
    (evaluation,) = pipeline.run(defs, partition_key="b").get_asset_check_evaluations()
    assert evaluation.passed
