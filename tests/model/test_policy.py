"""The parameter policy: names, never secrets."""

import datetime
import enum
import random
import urllib.parse
from pathlib import Path

import pytest

import runfacts
from runfacts.model.manifest import ExactNumber, Parameter, SecretRef
from runfacts.model.policy import Argument, disclose, same_value
from runfacts.model.text import holds_credential, without_credentials
from runfacts.pycode.literals import as_written, written_strings
from runfacts.settings import Settings
from tests.support import cli, everything_in, write

MARKER = "m4rk3r"


def fate(argument, **settings):
    disclosed = disclose([argument], Settings(**settings))
    if disclosed.secret_refs:
        assert not disclosed.parameters
        return "secret"
    if disclosed.parameters:
        return disclosed.parameters[0].withheld or "recorded"
    return "unseen" if disclosed.unseen else "left out"


@pytest.mark.parametrize(
    "name",
    [
        "password",
        "DB_PASSWD",
        "pwd",
        "clientSecret",
        "token.0",
        "credential",
        "aws-credentials",
        "AUTH",
        "Authorization",
        "sentryDSN",
        "slack_webhook_url",
        "apikey",
        "APIKey",
        "api_key",
        "accessKeyId",
        "private.key",
        "signing-key",
        "password2",
        "oauth2Token",
        "PGPASSWORD",
        "passphrase",
        "api_keys",
    ],
)
def test_a_string_whose_name_holds_a_secret_word_is_a_secret(name):
    assert fate(Argument(name, "x")) == "secret"


@pytest.mark.parametrize(
    "name", ["author", "tokenizer", "key", "partition_key", "key_api", "secretary", "passwords_checked"]
)
def test_other_words_are_recorded(name):
    assert fate(Argument(name, "x")) == "recorded"


@pytest.mark.parametrize(
    ("argument", "settings", "expected"),
    [
        (Argument("token_limit", 500), {}, "recorded"),
        (Argument("password_length", 12), {}, "recorded"),
        (Argument("db_password", 987654321), {}, "secret"),
        (Argument("auth_mode", "basic"), {"allow": ("auth_mode",)}, "recorded"),
        (Argument("pin", 1234), {"secret": ("pin",), "allow": ("pin",)}, "secret"),
        (Argument("db", {"conn": {"host": "h"}}), {"secret": ("conn",)}, "secret"),
        (Argument("x", "v", "secret"), {"allow": ("x",)}, "secret"),
        (Argument("x", origin="connection", reference="warehouse"), {"allow": ("x",)}, "secret"),
        (Argument("x", origin="environment", reference="DB_PASSWORD"), {}, "secret"),
        (Argument("password", origin="environment", reference="X"), {}, "secret"),
        (Argument("x", origin="environment", reference="REGION"), {}, "unseen"),
        (Argument("x", origin="environment", reference="DB_PASSWORD"), {"allow": ("x",)}, "unseen"),
        (Argument("x", "v", "unproven"), {}, "unseen"),
        (Argument("x", "v", "unproven"), {"allow": ("x",)}, "recorded"),
        (Argument("x", "v", "undeclared"), {}, "undeclared"),
        (Argument("x", "v", "undeclared"), {"allow": ("x",)}, "recorded"),
        (Argument("x", "v", "resource"), {}, "left out"),
        (Argument("x", "v", "resource"), {"allow": ("x",)}, "recorded"),
        (Argument("x", object()), {"allow": ("x",)}, "not-a-scalar"),
        (Argument("x", b"bytes"), {}, "not-a-scalar"),
        (Argument("x", "https://h/?page=2"), {}, "may-hold-credential"),
        (Argument("x", "https://h/?page=2"), {"allow": ("x",)}, "recorded"),
    ],
)
def test_the_first_matching_rule_wins(argument, settings, expected):
    assert fate(argument, **settings) == expected


@pytest.mark.parametrize(
    "value",
    [
        "postgresql://etl:pw@db/orders",
        "jdbc:postgresql://db/orders?sslpassword=pw",
        "https://TOKEN@host/repo.git",
        "--url=redis://:pw@cache:6379",
        "postgres://etl:p/w@db/orders",
        "postgres://etl:12/34@db/orders",
        "postgres://etl:p w@db/orders",
        "etl:pw@tcp(db:3306)/orders",
        "Server=db;Password = pw;",
        "host=db PWD=pw",
        "Authorization: Bearer abc",
        "mysql --password pw",
        "user: etl\npassword: pw",
        '{"password": "pw"}',
        "x\n-----BEGIN OPENSSH PRIVATE KEY-----\nabc",
    ],
)
def test_values_that_may_hold_a_credential(value):
    assert holds_credential(value)


@pytest.mark.parametrize(
    "value",
    [
        "https://host:8080/path",
        "s3://bucket/a@b",
        "a@example.org",
        "why?",
        "python:3.11@sha256:ab",
        "12:30",
        "forgot password",
    ],
)
def test_values_that_do_not(value):
    assert not holds_credential(value)


def test_cleaning_a_url_leaves_no_part_of_its_credentials():
    generator = random.Random(7)
    for _ in range(2000):
        noise = "".join(generator.choices("a1/?#@:&= %", k=generator.randint(0, 4)))
        password = generator.choice(
            [f"x{noise}{MARKER}", f"{MARKER}{noise}", urllib.parse.quote(noise + MARKER, safe="")]
        )
        for url in (
            f"x://user:{password}@host:1/path",
            f"x://host:1/path?sig={password}",
            f"abfs://user:{password}@host/path",
            f"abfs://container@host/path?sig={password}",
        ):
            assert holds_credential(url), url
            assert MARKER not in without_credentials(url), url
    assert without_credentials("x://u:p@host:1/a@b?q=1") in ("x://host:1/a@b", "x://b")


def test_an_azure_container_is_no_credential():
    assert without_credentials("abfss://raw@host/a?sig=1") == "abfss://raw@host/a"
    assert without_credentials("abfss://user@secret@host/a") == "abfss://host/a"
    assert without_credentials("https://token@host/a") == "https://host/a"


def test_nested_values_are_flattened_and_exact():
    colour = enum.Enum("Colour", {"RED": "red"}).RED
    value = {
        "columns": ["a", colour],
        "none": [],
        "day": datetime.date(2013, 1, 1),
        "n": [2.0, 2**53, float("-inf"), float("nan")],
    }
    assert disclose([Argument("c", value)], Settings()).parameters == (
        Parameter("c.columns.0", "a"),
        Parameter("c.columns.1", "red"),
        Parameter("c.day", "2013-01-01"),
        Parameter("c.n.0", 2),
        Parameter("c.n.1", ExactNumber("9007199254740992")),
        Parameter("c.n.2", ExactNumber("-inf")),
        Parameter("c.n.3", ExactNumber("nan")),
        Parameter("c.none", "[]"),
    )


def test_a_cycle_a_huge_list_and_a_clash_of_names_are_withheld():
    cycle = []
    cycle += [cycle, cycle]
    arguments = [
        Argument("cycle", cycle),
        Argument("huge", [0] * 10**6),
        Argument("a", {"b": 1}),
        Argument("a.b", 2),
    ]
    assert [one.withheld for one in disclose(arguments, Settings()).parameters] == [
        "ambiguous-name",
        "not-a-scalar",
        "not-a-scalar",
    ]


def test_numbers_compare_by_value_and_not_with_other_types():
    assert same_value(ExactNumber("1e+20"), ExactNumber(str(10**20)))
    assert same_value(ExactNumber("nan"), ExactNumber("nan"))
    assert not any(same_value(1, other) for other in (True, "1", None, ExactNumber("inf")))


def test_a_reference_is_named_by_its_variable():
    argument = Argument("db.password", origin="environment", reference="WAREHOUSE")
    assert disclose([argument], Settings()).secret_refs == (SecretRef("WAREHOUSE", "env"),)


def test_a_string_that_is_not_in_the_source_is_known_by_name_only(here):
    written = written_strings([str(write("dag.py", "f(dict(region='eu'), {'who': getenv('WHO')})"))])
    arguments = [
        *as_written("a", {"region": "eu", "who": MARKER}, written),
        *as_written("b", {MARKER: 1}, written),
    ]
    disclosed = disclose(arguments, Settings())
    assert (disclosed.parameters, disclosed.unseen) == ((Parameter("a.region", "eu"),), ("a.who", "b"))


def test_a_description_leaks_no_marker(record, here):
    write("runfacts.toml", '[parameters]\nsecret = ["conn"]')
    write("out", "1")
    values = {"url": f"postgresql://u:{MARKER}@h/db", "conn": MARKER, "apiToken": MARKER, "WAREHOUSE": MARKER}
    facts = {
        "parameters": [{"name": name, "value": value} for name, value in values.items()],
        "secretRefs": [{"name": "WAREHOUSE", "source": "env"}],
        "seed": f"https://h/?sig={MARKER}",
    }
    results = [record(None, {"o": "out"}, "--store", "s", **facts), cli("compare", "m.json", "m.json")]
    assert [result.verdict for result in results] == [
        (0, "manifest-recorded", "parameter-withheld"),
        (2, "evidence-unresolved"),
    ]
    results += [
        record({"i": f"s3://k:{MARKER}@b/x"}, out="n.json"),
        record({f"s3://k:{MARKER}@b/x": "out"}, out="n.json"),
    ]
    assert [result.rules for result in results[2:]] == [["run-description-invalid"]] * 2
    assert MARKER not in "".join(result.out + result.err for result in results) + Path("m.json").read_text()
    assert MARKER.encode() not in everything_in("s")


def test_a_running_step_leaks_no_marker(here, monkeypatch, caplog):
    class Client:
        def __repr__(self):
            return MARKER

    monkeypatch.setenv("WAREHOUSE", MARKER)
    url = f"s3://key:{MARKER}@bucket/x?sig={MARKER}"
    facts = {
        "inputs": {url: url},
        "code": [url],
        "parameters": {
            "client": Client(),
            "db": {"password": MARKER, url: 1},
            "urls": [url],
            "keys": {Client(): 1},
        },
        "secrets": ["WAREHOUSE", url],
        "seed": url,
        "version": url,
    }
    with runfacts.record("ok", **facts) as run:
        pass
    with pytest.raises(RuntimeError), runfacts.record("fails", **facts):
        raise RuntimeError(MARKER)
    assert (run.manifest.run.inputs[0].id, run.manifest.run.inputs[0].unresolved) == (
        "s3://bucket/x",
        "no-root",
    )
    assert MARKER.encode() not in everything_in(".runfacts")
    assert MARKER not in caplog.text + str(runfacts.verify(run.manifest.id).to_dict())
