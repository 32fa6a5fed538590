"""Odd spellings of a secret, none of which may reach the store or the terminal."""

from pathlib import Path

import pytest

import runfacts
from runfacts.cli.main import main
from tests.fixtures.one_step import describe, step, stored

MARKER = "Zq7plantedZq7"
pytestmark = pytest.mark.usefixtures("with_input")


@pytest.mark.parametrize(
    "location",
    [
        f"jdbc:postgresql://db/shop?user=me&password={MARKER}",
        f"simplecache::s3://key:{MARKER}@bucket/a.csv",
        f"host=db user=me password={MARKER}",
        f"me:{MARKER}@tcp(db:3306)/shop",
    ],
)
def test_an_address_that_is_no_plain_url_is_not_stored_as_a_path(location):
    with step(inputs={"in": location}, code=[location]) as run:
        Path("out.txt").write_text("out")
    assert MARKER not in stored()
    assert run.manifest.run.inputs[0].unresolved == "no-root"


def test_every_url_in_a_name_loses_its_credentials():
    with step(inputs={f"zip://data/a.csv::ftp://me:{MARKER}@host/a.zip": "in.txt"}):
        Path("out.txt").write_text("out")
    assert MARKER not in stored()


@pytest.mark.parametrize(
    "name", ["DBpassword", "APItoken", "JWTsecret", "APIkey", "passWord", "slackWebHook"]
)
def test_a_secret_word_is_found_at_any_change_of_case(name):
    with step(parameters={name: MARKER}):
        Path("out.txt").write_text("out")
    assert MARKER not in stored()


def test_a_declared_secret_is_one_at_any_depth():
    with step(parameters={"env": {"WAREHOUSE_READER": MARKER}}, secrets=["WAREHOUSE_READER"]):
        Path("out.txt").write_text("out")
    assert MARKER not in stored()


def test_one_spelling_of_the_setting_secret_does_not_drop_the_other():
    Path("runfacts.toml").write_text('secret = ["conn"]\n[parameters]\nsecret = ["login"]\n')
    with (
        pytest.raises(runfacts.RecordingError, match="secret is set twice"),
        step(parameters={"conn": MARKER}),
    ):
        pass


@pytest.mark.parametrize(
    "words",
    [
        ["record", "--run", f"s3://key:{MARKER}@bucket/run.json"],
        ["record", "--run", "run.json", "--out", f"s3://key:{MARKER}@bucket/manifest.json"],
        ["verify", "out", "--root", f"db=jdbc:postgresql://me:{MARKER}@db/shop"],
    ],
)
def test_a_url_where_a_path_belongs_is_not_echoed_whole(words, capsys):
    describe()
    assert main(words) == 2
    assert MARKER not in "".join(capsys.readouterr())


def test_a_token_in_the_name_of_a_folders_file_is_not_stored(capsys):
    for folder in ("in", "out"):
        Path(folder).mkdir()
        Path(folder, f"export-ghp_{MARKER}{MARKER}.csv").write_text("n")
    with step(inputs={"in": "in"}, outputs={"out": "out"}) as run:
        Path("out/more.csv").write_text("n")
    entries = (*run.manifest.run.inputs, *run.manifest.run.outputs)
    assert {(entry.id, entry.unresolved) for entry in entries} == {
        ("in", "may-hold-token"),
        ("out", "may-hold-token"),
    }
    assert main(["verify", "out"]) == 2
    assert MARKER not in stored() + "".join(capsys.readouterr())
