"""A different marker in each place where Dagster lets a secret through. None may reach what we write."""

import json
import logging

import pytest

from tests.dagster.helpers import metadata, verify_as_shown
from tests.support import everything_in

PLACES = """
    OP_ENV CLASS_DEFAULT_ENV BAKED_DEFAULT BAKED_KEY BAKED_ITEM BAKED_JOB_DEFAULT BAKED_INPUT JOB_DEFAULT_ENV
    MARKED_SECRET MARKED_UNDER_JOB_DEFAULT SECRET_NAME URL_PASSWORD MAPPED_ENV GRAPH_CONFIG CONFIGURED_BAKED
    CONFIGURED_ENV RESOURCE_ENV RESOURCE_BAKED NESTED_ENV NESTED_BAKED LEGACY_ENV LEGACY_BAKED
    BASE_DIR CUSTOM_DIR DATABASE SPEC_METADATA RESULT_METADATA URI_PASSWORD URI_QUERY BODY_ERROR MANAGER_ERROR
    LOCATOR_ERROR RUN_TAG RESOURCE_RUN_CONFIG
""".split()  # noqa: SIM905
MARKERS = {place: f"planted{number:02}marker" for number, place in enumerate(PLACES)} | {
    "INT_ENV": "8675309123"
}

DEFINITIONS = """
import json, os, pathlib
import dagster as dg
import pandas as pd
from dagster_duckdb_pandas import DuckDBPandasIOManager
from pydantic import Field
from runfacts_dagster import with_manifests

env = os.environ

class Options(dg.Config):
    given: str
    number: int
    by_default: str = dg.EnvVar("CLASS_DEFAULT_ENV")
    baked: str = env["BAKED_DEFAULT"]
    keyed: dict[str, int] = {env["BAKED_KEY"]: 1}
    items: list[str] = ["plain", env["BAKED_ITEM"]]
    marked: str = Field(json_schema_extra={"dagster__is_secret": True})
    api_token: str
    address: str

class Nested(dg.ConfigurableResource):
    one: str
    other: str

class Vault(dg.ConfigurableResource):
    one: str
    other: str
    nested: Nested

@dg.resource(config_schema={"one": dg.StringSource, "other": str})
def legacy(context):
    return context.resource_config

class Custom(dg.ConfigurableIOManager):
    folder: str

    def file(self, context):
        if context.asset_key.path == ["unlocatable"]:
            raise ValueError(env["LOCATOR_ERROR"])
        return pathlib.Path(self.folder, context.asset_key.path[-1])

    def handle_output(self, context, obj):
        if obj == "refuse":
            raise ValueError(env["MANAGER_ERROR"])
        os.makedirs(self.folder, exist_ok=True)
        pathlib.Path(self.folder, context.asset_key.path[-1]).write_text("1")

    def load_input(self, context):
        return 1

@dg.asset(metadata={"note": env["SPEC_METADATA"]})
def configured(config: Options, vault: Vault, old: dg.ResourceParam[dict]):
    return dg.Output(1, metadata={"note": env["RESULT_METADATA"]})

@dg.asset(io_manager_key="warehouse")
def table(configured) -> pd.DataFrame:
    return pd.DataFrame({"a": [1]})

@dg.asset(io_manager_key="custom")
def located(table: pd.DataFrame, unchanged: Nested):
    return 1

@dg.asset(io_manager_key="custom", deps=[configured, table])
def unlocatable(located):
    return 1

@dg.asset(metadata={"dagster/uri": f"postgres://user:{env['URI_PASSWORD']}@host/db/public/t"})
def remote() -> None:
    pass

@dg.asset(deps=[remote])
def signed():
    return dg.MaterializeResult(metadata={"path": f"https://host/file?sig={env['URI_QUERY']}"})

@dg.asset
def raising(configured):
    raise ValueError(env["BODY_ERROR"])

@dg.asset(io_manager_key="custom")
def refused():
    return "refuse"

@dg.op(config_schema={"text": dg.StringSource, "hidden": dg.Field(str, is_secret=True, is_required=False)})
def speak(default: str = env["BAKED_INPUT"]):
    return 1

@dg.graph(config={"speak": {"config": {"text": env["GRAPH_CONFIG"]}}})
def inner():
    speak()

@dg.job(config={"ops": {
    "speak": {"config": {"text": "unset", "hidden": "unset"}},
    "baked": {"config": {"text": env["BAKED_JOB_DEFAULT"]}},
    "again": {"config": {"text": {"env": "JOB_DEFAULT_ENV"}}},
}})
def defaults():
    speak()
    speak.alias("again")()
    speak.alias("baked")()
    speak.configured({"text": env["CONFIGURED_BAKED"]}, name="fixed")()
    speak.configured({"text": {"env": "CONFIGURED_ENV"}}, name="referring")()
    inner()

def pass_on(outer):
    return {"ops": {"speak": {"config": outer}}}

@dg.job(config=dg.ConfigMapping(pass_on, {"text": dg.StringSource}))
def mapped():
    speak()

defs = with_manifests(
    dg.Definitions(
        assets=[configured, table, located, unlocatable, remote, signed, raising, refused],
        jobs=[defaults, mapped],
        resources={
            "io_manager": dg.FilesystemIOManager(base_dir=dg.EnvVar("BASE_DIR")),
            "custom": Custom(folder=dg.EnvVar("CUSTOM_DIR")),
            "warehouse": DuckDBPandasIOManager(database=dg.EnvVar("DATABASE")),
            "vault": Vault(
                one=dg.EnvVar("RESOURCE_ENV"),
                other=env["RESOURCE_BAKED"],
                nested=Nested(one=dg.EnvVar("NESTED_ENV"), other=env["NESTED_BAKED"]),
            ),
            "unchanged": Nested(one=dg.EnvVar("RESOURCE_ENV"), other=env["RESOURCE_BAKED"]),
            "old": legacy.configured({"one": {"env": "LEGACY_ENV"}, "other": env["LEGACY_BAKED"]}),
        },
    ),
    store="store", tables=True, checks=True, locators={Custom: Custom.file},
)
"""


@pytest.fixture
def defs(pipeline, monkeypatch):
    for place, marker in MARKERS.items():
        monkeypatch.setenv(place, marker)
    return pipeline.load(DEFINITIONS).defs


def test_no_marker_reaches_the_store_our_metadata_or_our_log_lines(pipeline, defs, caplog):
    options = {
        "given": {"env": "OP_ENV"},
        "number": {"env": "INT_ENV"},
        "marked": MARKERS["MARKED_SECRET"],
        "api_token": MARKERS["SECRET_NAME"],
        "address": f"https://me:{MARKERS['URL_PASSWORD']}@host/",
        "baked": MARKERS["BAKED_DEFAULT"],  # as the launchpad would send it
    }
    config = {
        "ops": {"configured": {"config": options}},
        "resources": {
            "vault": {"config": {"one": {"env": "RESOURCE_ENV"}, "other": MARKERS["RESOURCE_RUN_CONFIG"]}}
        },
    }
    hidden = {"ops": {"speak": {"config": {"text": "given", "hidden": MARKERS["MARKED_UNDER_JOB_DEFAULT"]}}}}
    with caplog.at_level(logging.DEBUG, "runfacts"):
        results = [
            pipeline.run(defs, run_config=config, tags={"note": MARKERS["RUN_TAG"]}, succeeds=False),
            pipeline.run(defs, job="defaults", run_config=hidden),
            pipeline.run(defs, job="mapped", run_config={"text": {"env": "MAPPED_ENV"}}),
        ]

    ours = [
        everything_in(pipeline.store).decode(),
        *(one.message for one in caplog.records if one.name == "runfacts"),
    ]
    logs = [line for result in results for line in pipeline.instance.all_logs(result.run_id)]
    ours += (line.user_message for line in logs if line.user_message.startswith("runfacts"))
    for event in results[0].get_asset_materialization_events():
        ours += (
            str(value)
            for name, value in event.materialization.metadata.items()
            if name.startswith("runfacts/")
        )
    ours += map(str, results[0].get_asset_check_evaluations())
    ours.append(pipeline.cli("doctor", "dagster", "definitions.py").out)
    text = "\n".join(ours)
    assert [place for place, marker in MARKERS.items() if marker in text] == []

    # The search would have found them: the steps were recorded, and Dagster's own events do hold markers.
    assert [outcome for _, outcome in pipeline.outcomes()].count("failed") == 2
    assert len(pipeline.manifests()) == 13
    assert MARKERS["BASE_DIR"] in metadata(results[0], "configured")["path"]
    run = json.dumps(pipeline.latest("configured"))
    for name in (
        "OP_ENV",
        "INT_ENV",
        "CLASS_DEFAULT_ENV",
        "RESOURCE_ENV",
        "NESTED_ENV",
        "LEGACY_ENV",
        "marked",
    ):
        assert f'"{name}"' in run
    assert '--root io.io_manager="$BASE_DIR"' in metadata(results[0], "configured")["runfacts/verify"]
    assert verify_as_shown(results[0], "located").code == 0
