"""After the one line, with no runfacts.toml, a bare command works from the project's folder."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import cli, everything_in, write

SOURCE = """
from pathlib import Path
import dagster as dg
from runfacts_dagster import with_manifests

@dg.asset
def size() -> int:
    return len(Path("raw.txt").read_text())

manager = dg.FilesystemIOManager(base_dir=dg.EnvVar("KEPT"))
defs = with_manifests(dg.Definitions(assets=[size], resources={"io_manager": manager}), strict=True)
"""


@pytest.fixture
def project(pipeline, here, monkeypatch):
    (here / "home").mkdir()
    monkeypatch.setenv("DAGSTER_HOME", str(here / "home"))
    monkeypatch.setenv("KEPT", str(here / "kept-at-a-private-place"))
    defs = pipeline.load(SOURCE, "project/definitions.py").defs
    monkeypatch.chdir(here / "project")
    for text in ("a", "bb"):
        write("raw.txt", text)
        pipeline.run(defs)
    return here / "project"


def test_verify_and_why_need_no_flag(project):
    verified = cli("verify", "size")
    assert verified.code == 0 and f"code={project}" in verified.err
    assert [cause["kind"] for cause in cli("why", "size", "--json").json["causes"]] == ["source"]
    assert b"a-private-place" not in everything_in(os.environ["XDG_STATE_HOME"])
    write("raw.txt", "edited")
    assert cli("verify", "size").code == 1


def test_a_copy_of_the_project_is_not_checked_against_the_original(project, monkeypatch):
    monkeypatch.chdir(shutil.copytree(project, project.with_name("copy")))
    assert cli("verify", "size").verdict == (2, "root-unmapped")


def test_with_a_settings_file_its_folder_is_the_default_root(pipeline, monkeypatch, here):
    monkeypatch.setenv("KEPT", str(here / "kept"))
    write("runfacts.toml", 'store = "store"')
    write("raw.txt", "a")
    pipeline.run(pipeline.load(SOURCE).defs)
    run = pipeline.latest("size")
    entries = [*run["inputs"], *run["outputs"], *run["transformation"]["code"]]
    assert [(entry.get("root"), Path(entry["path"]).name) for entry in entries] == [
        (None, name) for name in ("raw.txt", "size", "definitions.py")
    ]
