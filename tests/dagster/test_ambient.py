"""A value that reaches a body by neither an input nor config is a suspect, and the code is not accused."""

import json

from tests.support import everything_in

PROJECT = """
import os
import random

import dagster as dg

RAW = os.getenv("TEST_RATE")
RATE = RAW.upper()
FOLDER = os.path.join(os.path.dirname(__file__), "data")

def rate():
    return os.environ["TEST_RATE"]

@dg.asset
def source():
    return 1

@dg.asset
def direct(source):
    return [dg.EnvVar(name).get_value() for name in ["TEST_RATE"]]

@dg.asset
def constant(source):
    return RATE

@dg.asset
def helped(source):
    return rate()

@dg.asset
def tagged(context, source):
    return context.run.tags["rate"]

@dg.asset
def unseeded(source):
    return FOLDER, random.SystemRandom().random()

def make(factor):
    @dg.asset
    def made(source):
        return factor
    return made

ASSETS = [source, direct, constant, helped, tagged, unseeded, make(RAW)]
"""
SUSPECTS = {
    "direct": "environment variables",
    "constant": "TEST_RATE",
    "helped": "TEST_RATE",
    "tagged": "run tags",
    "made": "factor",
}


def test_what_a_body_takes_from_its_surroundings_is_the_suspect(pipeline, monkeypatch):
    for rate in ("planted-one", "planted-two"):
        monkeypatch.setenv("TEST_RATE", rate)
        pipeline.run(pipeline.define(pipeline.load(PROJECT).ASSETS), tags={"rate": rate})
    for asset, suspect in SUSPECTS.items():
        compared = pipeline.cli("compare", f"{asset}~1", asset)
        assert "output-nondeterministic" not in compared.rules, asset
        assert suspect in json.dumps(compared.messages("outputs-differ")), asset
    assert "output-nondeterministic" in pipeline.cli("compare", "unseeded~1", "unseeded").rules
    assert "planted" not in str(everything_in(pipeline.store))
