"""runfacts.toml, and which source of a setting wins."""

import os

import pytest

from runfacts.errors import SettingsError
from runfacts.settings import load_settings
from tests.support import cli, write

TOML = """
store = "records"
root = "data"
[roots]
lake = "../lake"
cloud = "s3://bucket/prod/"
[parameters]
secret = ["conn"]
[environments.prod]
store = "s3://bucket/runfacts"
roots = { lake = "/mnt/lake" }
parameters = { secret = ["pin"] }
"""


@pytest.mark.parametrize("text", [TOML, "\ufeff" + TOML.replace("\n", "\r\n")], ids=["clean", "notepad"])
def test_the_file_is_found_upward_and_its_paths_are_relative_to_it(here, monkeypatch, text):
    write("project/runfacts.toml", text)
    monkeypatch.chdir(write("project/deep/er/x", "").parent)
    settings = load_settings()
    assert (settings.store, settings.root) == (f"{here}/project/records", f"{here}/project/data")
    assert settings.roots == {"lake": f"{here}/lake", "cloud": "s3://bucket/prod"}


@pytest.mark.parametrize("url", ["file://{}/a b", "file://{}/a%20b", "file://localhost{}/a%20b/"])
def test_a_file_url_is_its_path(here, url):
    settings = load_settings({"store": url.format(here), "roots": {"lake": url.format(here)}})
    assert settings.store == settings.roots["lake"] == f"{here}/a b"


def test_an_environment_overrides_the_file_and_an_argument_overrides_both(here):
    write("runfacts.toml", TOML)
    prod = load_settings({"environment": "prod"})
    assert (prod.store, prod.secret) == ("s3://bucket/runfacts", ("conn", "pin"))
    assert prod.roots == {"lake": "/mnt/lake", "cloud": "s3://bucket/prod"}
    assert (
        load_settings({"store": "section"}, {"environment": "prod", "store": here / "x"}).store == f"{here}/x"
    )
    with pytest.raises(SettingsError, match="no environment 'prdo', only: prod"):
        load_settings({"environment": "prdo"})


def test_with_no_file_an_integration_has_no_root_and_its_store_lies_in_its_home(here):
    settings = load_settings(home=str(here / "airflow"))
    assert (settings.root, settings.store, settings.store_is_default) == (
        None,
        f"{here}/airflow/.runfacts",
        True,
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Store = 'x'", "no setting 'Store'; did you mean 'store'"),
        ("[parameter]\nallow = []", "did you mean 'parameters'"),
        ("strict = 'hunter2'", "Expected `bool`, got `str` - at `$.strict`"),
        ("max_findings = 0", "max_findings"),
        ("store = hunter2", "line 1"),
        ("[roots]\n'a b' = 'x'", "a root's name"),
        ("environments = 1", "[environments.NAME]"),
        ("store = 'x'".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_one_line_that_names_it_and_the_cause(here, text, cause):
    write("runfacts.toml", text)
    result = cli("verify", "x")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert "runfacts.toml" in result.err
    assert "hunter2" not in result.err


def test_named_roots_come_from_the_file_or_from_flags(record):
    write("runfacts.toml", "[roots]\nlake = 'one'")
    write("one/x", "1")
    write("dt=2/x", "2")
    assert record({"x": {"root": "lake", "path": "x"}}).code == 0
    assert cli("verify", "m.json", "--root", "lake=dt=2").verdict == (1, "input-digest-mismatch")
    os.remove("runfacts.toml")
    assert cli("verify", "m.json", "--root", "dt=2").verdict == (2, "root-unmapped")


@pytest.mark.parametrize("scheme", ["duckdb", "sqlite", "sqlite+pysqlite", "SQLite"])
def test_a_relative_database_file_lies_beside_the_settings_file(here, monkeypatch, scheme):
    write("project/runfacts.toml", f'roots = {{ near = "{scheme}:///a.db", far = "{scheme}:////b.db" }}')
    monkeypatch.chdir(write("project/deep/x", "").parent)
    assert load_settings().roots == {"near": f"{scheme}:///{here}/project/a.db", "far": f"{scheme}:////b.db"}
