"""Text must earn its place in a manifest: no random token does, and every ordinary setting does."""

import datetime
import decimal
import json
import logging
import uuid
import zoneinfo
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import runfacts
from runfacts.model.policy import Argument, disclose
from runfacts.settings import Settings
from tests.support import cli, everything_in, write
from tests.tokens import random_tokens


def recorded(**parameters):
    with runfacts.record("s", parameters=parameters, strict=True) as run:
        pass
    return {one.name: one.withheld or one.value for one in run.manifest.run.parameters}


def test_no_random_token_reaches_the_store_or_the_log(here, caplog):
    tokens = random_tokens(seed=7, each=12)
    caplog.set_level(logging.DEBUG, "runfacts")
    for token in tokens:
        write("users.csv", f"ann,{token}\nbob,other\n")
        parameters = {
            "value": token,
            "list": ["a", token],
            "set": {token},
            "keys": {token: 1},
            "path": Path("exports", token),
            "sentence": f"connect with {token}",
        }
        with runfacts.record(
            "s", inputs={"users": "users.csv"}, parameters=parameters, seed=token, tables=True
        ):
            pass
    found = everything_in(".runfacts").decode() + caplog.text
    assert len(list(Path(".runfacts/manifests").iterdir())) == len(tokens)
    assert [token for token in tokens if token in found] == []


def ordinary_settings():
    places, sides = ("us", "eu", "ap", "sa", "ca", "me"), ("east", "west", "central", "southeast", "north")
    yield from (f"{place}-{side}-{number}" for place, side, number in product(places, sides, (1, 2)))
    for day in (datetime.datetime(2024, 1, 1, 6) + datetime.timedelta(days=37 * n) for n in range(20)):
        yield from (day.isoformat(), f"{day:%Y-%m-%d}", f"{day:%Y%m%d}", f"{day.isoformat()}+01:00")
        yield from (
            f"exports/{day:%Y-%m-%d}.csv",
            f"s3://lake/sales/year={day:%Y}/month={day:%m}/part-0.parquet",
        )
    yield from sorted(name for name in zoneinfo.available_timezones() if name.startswith("Europe/"))
    yield from ("resnet50", "gpt-4o", "bert-base-uncased", "text-embedding-3-small", "xgboost", "lightgbm")
    yield from ("yolov8", "llama-3.1-8b", "sentence-transformers/all-MiniLM-L6-v2", "RandomForestClassifier")
    yield from ("production", "dev", "utf-8", "latin1", "snappy", "zstd", "en_US", "de-CH", "EUR", "DEBUG")
    yield from ("customer_id", "orderTotal", "fct_orders", "analytics.stg_customers", "1.2.3", "v2.10.0")
    yield from ("m5.xlarge", "n1-standard-4", "/var/data/incoming", "data/raw/*.csv", "left_outer", "Zürich")
    yield from ("7d", "15min", "https://api.example.com/v1/orders", "postgres:15", "mean_squared_error")
    yield from ("New York", "0 6 * * *", "daily sales report", "São Paulo", "a,b,c", "")


def test_ordinary_settings_are_recorded_though_they_are_in_no_source():
    values = list(ordinary_settings())
    disclosed = disclose([Argument(f"v{n:03}", value) for n, value in enumerate(values)], Settings())
    assert len(values) > 250
    assert [value for value, one in zip(values, disclosed.parameters, strict=True) if one.withheld] == []


def test_odd_text_is_recorded_if_it_is_written_in_the_source_or_allowed(here):
    built = "".join(reversed("!4202remmuS"))
    assert recorded(written="^[a-z]+(?:_x9)?$", built=built) == {
        "written": "^[a-z]+(?:_x9)?$",
        "built": "not-plain",
    }
    with runfacts.record("s", parameters={"built": built}, allow=["built"]) as run:
        pass
    assert run.manifest.run.parameters[0].value == built


def test_the_finding_gives_the_allow_line(here):
    for _ in range(2):
        recorded(pattern="".join(reversed("!4202remmuS")))
    first, second = (path.name for path in sorted(Path(".runfacts/manifests").iterdir()))
    findings = cli("compare", first[:12], second[:12]).json["findings"]
    assert any('allow = ["pattern"]' in finding.get("suggestion", "") for finding in findings)


@pytest.mark.parametrize(
    "value",
    [
        "ghp_" + "invented" * 4,
        "Bearer invented",
        "curl -u etl:invented https://example.com",
        "ALTER USER etl PASSWORD 'invented'",
        "tool --client-secret invented",
        ["--password", "invented"],
        [{"name": "DB_PASSWORD", "value": "invented"}],
        [["Authorization", "invented"]],
    ],
)
def test_a_known_shape_is_withheld_even_when_it_is_written_in_the_source(here, value):
    recorded(argument=value)
    assert b"invented" not in everything_in(".runfacts")


@pytest.mark.parametrize(
    "name", ["db_pass", "creds", "clientsecret", "fernet_key", "proxy", "service_account"]
)
def test_a_value_left_out_by_its_name_is_unseen_too(name):
    disclosed = disclose([Argument(name, "word")], Settings())
    assert (disclosed.parameters, disclosed.secret_refs[0].name, disclosed.unseen) == ((), name, (name,))


def test_a_token_is_cut_out_of_ids_paths_versions_and_run_ids(here):
    token = "ghp_" + "invented" * 4
    write(f"{token}.csv", "a\n")
    inputs = {f"feed {token}": {"path": f"{token}.csv", "version": token, "partition": token}}
    with runfacts.record(f"s-{token}", inputs=inputs, run_id=token, version=token, strict=True) as run:
        pass
    assert run.manifest.run.inputs[0].unresolved == "may-hold-token"
    assert b"invented" not in everything_in(".runfacts")


def test_paths_decimals_durations_uuids_sets_and_numpy_scalars_are_parameters(here):
    assert recorded(
        folder=Path("in/daily"),
        rate=decimal.Decimal("1.50"),
        window=datetime.timedelta(days=7),
        batch=uuid.UUID(int=1),
        kinds={"b", "a"},
        size=np.int32(3),
        share=np.float32(0.5),
        on=np.bool_(True),
    ) == {
        "folder": "in/daily",
        "rate": "1.50",
        "window": "7 days, 0:00:00",
        "batch": "00000000-0000-0000-0000-000000000001",
        "kinds.0": "a",
        "kinds.1": "b",
        "size": 3,
        "share": 0.5,
        "on": True,
    }


@pytest.mark.parametrize(
    ("first_row", "names"),
    [
        ("id,Price ($),Größe", ["Größe", "Price ($)", "id"]),
        ("ann@example.com,Berlin,x", ["#1", "#2", "#3"]),
        ("Ann,2024-03-01,x", ["#1", "#2", "#3"]),
        ("Ann,4111,x", ["#1", "#2", "#3"]),
    ],
)
def test_a_first_row_is_stored_only_if_it_reads_as_a_header(here, first_row, names):
    with runfacts.record("s", outputs={"t": "t.csv"}, tables=True) as run:
        write("t.csv", f"{first_row}\n1,2,3\n")
    assert [column.name for column in run.manifest.run.outputs[0].table.columns] == names


def test_a_blank_line_in_one_column_is_not_dropped(here):
    with runfacts.record("s", outputs={"t": "t.csv"}, tables=True) as run:
        write("t.csv", "email\na\n\n\n")
    table = run.manifest.run.outputs[0].table
    assert (table.unresolved, table.line) == ("empty-row", 3)


def test_plans_do_not_agree_if_the_file_of_a_left_out_literal_changed(here):
    for name, method in (("a.json", "basic"), ("b.json", "basic"), ("c.json", "digest")):
        tap = {"name": "tap-api", "namespace": "tap_api", "config": {"auth_method": method}}
        write("meltano.yml", json.dumps({"plugins": {"extractors": [tap]}}))
        assert cli("compile", "meltano", ".", "--output", name).code == 0
    assert cli("compare", "a.json", "b.json").code == 0
    changed = cli("compare", "a.json", "c.json")
    assert changed.code == 2 and "meltano.yml, which holds it" in changed.messages("evidence-unresolved")[0]
