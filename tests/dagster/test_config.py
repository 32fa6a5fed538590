"""Parameters are the effective config, with references as names."""

import enum
import os
import random

import dagster as dg
import pytest

from runfacts.model.policy import flatten
from tests.dagster.helpers import parameters, unseen

BAKED = "-".join(["made", "at", "load"])


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Window(dg.Config):
    days: int = 7
    columns: list[str] = ["a", "b"]


class Options(dg.Config):
    region: str = "eu"
    label: str = BAKED
    mode: Mode = Mode.FAST
    limit: int | None = None
    window: Window = Window()
    weights: dict[str, float] = {"x": 0.5}
    bucket: str = dg.EnvVar("TEST_BUCKET")


@dg.asset
def report(config: Options):
    return 1


DEFAULTS = {
    "region": "eu",
    "mode": "FAST",
    "limit": None,
    "window.days": 7,
    "window.columns.0": "a",
    "window.columns.1": "b",
    "weights.x": 0.5,
}


def given(**config):
    return {"ops": {"report": {"config": config}}}


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    monkeypatch.setitem(os.environ, "TEST_BUCKET", "a-bucket")


def test_defaults_are_recorded_if_they_are_written_in_the_source(pipeline):
    pipeline.run(pipeline.define([report]))
    run = pipeline.latest("report")
    assert (parameters(run), unseen(run)) == (DEFAULTS, ["TEST_BUCKET", "label"])


def test_allow_records_a_baked_default_and_never_resolves_a_reference(pipeline):
    pipeline.run(pipeline.define([report], allow=["label", "bucket"]))
    run = pipeline.latest("report")
    assert (parameters(run), unseen(run)) == ({**DEFAULTS, "label": BAKED}, ["TEST_BUCKET"])


def test_what_a_run_is_given_is_recorded(pipeline):
    chosen = "".join(reversed("nesohc"))
    pipeline.run(
        pipeline.define([report]), run_config=given(label=chosen, window={"days": 1}, bucket="b", limit=3)
    )
    run = pipeline.latest("report")
    assert parameters(run) == {**DEFAULTS, "label": chosen, "window.days": 1, "bucket": "b", "limit": 3}
    assert unseen(run) == ["TEST_BUCKET"]  # the code that it reaches names this


def test_a_baked_default_stays_unseen_when_the_launchpad_copies_it_in(pipeline):
    pipeline.run(pipeline.define([report]), run_config=given(label=BAKED))
    assert "label" in unseen(pipeline.latest("report"))


def test_a_jobs_default_config_lies_between_the_run_and_the_class(pipeline):
    job = dg.define_asset_job("nightly", config=given(region="us", label=BAKED + "!", window={"days": 30}))
    defs = pipeline.define([report], jobs=[job])
    pipeline.run(defs, job="nightly")
    run = pipeline.latest("report")
    assert parameters(run) == {**DEFAULTS, "region": "us", "window.days": 30}
    assert "label" in unseen(run)


def test_the_parameters_are_what_the_body_was_given(pipeline):
    schema = {
        "count": dg.Field(int, default_value=1),
        "flags": dg.Field(
            {"on": dg.Field(bool, default_value=False), "ratio": dg.Field(float, is_required=False)}
        ),
        "rows": dg.Field([{"size": dg.Field(int, default_value=9)}], default_value=[{}]),
        "pick": dg.Field(
            dg.Selector({"low": {"at": dg.Field(int, default_value=4)}, "high": int}), is_required=False
        ),
        "free": dg.Field(dg.Permissive({"known": dg.Field(int, default_value=5)})),
        "maybe": dg.Field(dg.Noneable({"deep": dg.Field(int, default_value=6)}), default_value=None),
    }
    choices = {
        "count": [2, 3],
        "flags": [{}, {"on": True}, {"ratio": 0.25}],
        "rows": [[{"size": 1}, {}], [{}]],
        "pick": [{"low": {}}, {"low": {"at": 0}}, {"high": 8}],
        "free": [{"extra": {"n": 1}}, {"known": 0}],
        "maybe": [None, {}, {"deep": 7}],
    }
    generator, seen = random.Random(3), []

    def some():
        picked = {
            name: generator.choice(values) for name, values in choices.items() if generator.random() < 0.6
        }
        return {"ops": {"probe": {"config": picked}}}

    @dg.op(config_schema=schema)
    def probe(context):
        seen.append(context.op_config)

    @dg.graph
    def probing():
        probe()

    for number in range(12):
        job = probing.to_job(config=some() if number % 2 else None)
        pipeline.run(pipeline.define(jobs=[job]), job="probing", run_config=some())
        expected = {name[1:]: value for name, value in flatten("", seen[-1])}
        assert parameters(pipeline.latest("probing.probe")) == expected


def test_config_that_configured_fixes_is_recorded_and_a_function_is_never_called_again(pipeline):
    calls = []

    @dg.op(config_schema={"size": int})
    def sized():
        return 1

    @dg.configured(sized, config_schema={"half": int})
    def doubled(config):
        calls.append(1)
        return {"size": config["half"] * 2}

    @dg.job
    def sizes():
        sized.configured({"size": 5}, name="fixed")()
        doubled()

    config = {"ops": {"doubled": {"config": {"half": 4}}}}
    pipeline.run(pipeline.define(jobs=[sizes], wrap=False), job="sizes", run_config=config)
    plain = len(calls)
    pipeline.run(pipeline.define(jobs=[sizes]), job="sizes", run_config=config)
    assert len(calls) == 2 * plain
    assert parameters(pipeline.latest("sizes.fixed")) == {"size": 5}
    run = pipeline.latest("sizes.doubled")
    assert (parameters(run), unseen(run)) == ({"half": 4}, ["config mapping"])


def test_a_resource_is_a_name_and_its_strings_need_allow(pipeline):
    class Inner(dg.ConfigurableResource):
        host: str

    class Warehouse(dg.ConfigurableResource):
        region: str
        size: int = 2
        inner: Inner

    @dg.asset
    def uses(warehouse: Warehouse):
        return 1

    resources = {"warehouse": Warehouse(region="eu", inner=Inner(host=dg.EnvVar("TEST_BUCKET")))}
    pipeline.run(pipeline.define([uses], resources=resources))
    run = pipeline.latest("uses")
    assert (parameters(run), unseen(run)) == ({"warehouse.size": 2}, ["TEST_BUCKET", "warehouse"])
    overridden = {"resources": {"warehouse": {"config": {"region": "us"}}}}
    pipeline.run(
        pipeline.define([uses], resources=resources, allow=["warehouse.region"]), run_config=overridden
    )
    assert parameters(pipeline.latest("uses")) == {"warehouse.region": "us", "warehouse.size": 2}
