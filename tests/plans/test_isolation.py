import os
import py_compile
import socket
from pathlib import Path

import pytest

from runfacts.plans.compiled import CompileError
from runfacts.plans.integrations import integration
from runfacts.plans.loader import run_isolated
from runfacts.plans.sources import SourceLog
from tests.support import write


def load(source=None, **options):
    if source is not None:
        write("project/pipeline.py", source)
    target = integration("dagster").find_target("project/pipeline.py")
    return run_isolated("tests.plans.probe:load_module", target, root=target.code_root, **options)


def is_stale(loaded):
    now = SourceLog(Path("project").resolve())
    files = any(now.note(name) != digest for name, digest in loaded.files.items())
    return files or any(now.search_digest(pattern) != digest for pattern, digest in loaded.searches.items())


def test_the_code_finds_no_variable_and_an_empty_home(here, monkeypatch):
    monkeypatch.setenv("HOME", str(write(here / "home/.aws/credentials", "PLANTED").parents[1]))
    monkeypatch.setenv("DB_PASSWORD", "PLANTED")
    monkeypatch.setenv("PATH", "/PLANTED")
    source = "import os; RESULT = [dict(os.environ), os.listdir(os.path.expanduser('~'))]"
    variables, home = load(source, variables={"DEPLOYMENT": "prod"}).result
    assert "PLANTED" not in str(variables)
    assert (variables["DEPLOYMENT"], home) == ("prod", [])
    assert not os.path.exists(variables["HOME"])


READER = """
import glob, os, pathlib
import helpers.names
query = pathlib.Path("sql/a.sql").read_text()
configs = glob.glob("configs/*.yml")
has_override = os.path.exists("override.yml") or pathlib.Path("local.yml").is_file()
try:
    import optional
except ImportError:
    pass
pathlib.Path("made.txt").write_text("by the load")
pathlib.Path("made.txt").read_text()
"""


def test_sources_cover_what_was_opened_or_could_be_picked_up(here):
    for name in ("helpers/__init__.py", "helpers/names.py", "sql/a.sql", "configs/a.yml"):
        write(f"project/{name}", "")
    loaded = load(READER)
    assert set(loaded.files) == {"pipeline.py", "helpers/__init__.py", "helpers/names.py", "sql/a.sql"}
    assert not (loaded.opened_dotenv or loaded.read_outside or list(here.rglob("__pycache__")))
    for name in (
        ".env",
        "data/out.csv",
        "README.md",
        "plans/runfacts-plan....json",
        ".runfacts/x",
        "sql/b.sql",
    ):
        write(f"project/{name}", "")
    assert not is_stale(loaded)
    for name in (
        "sql/a.sql",
        "configs/b.yml",
        "override.yml",
        "local.yml",
        "optional.py",
        "optional/__init__.py",
    ):
        file = Path("project", name)
        existed = file.exists()
        write(file, "changed")
        assert is_stale(loaded), name
        file.write_text("") if existed else file.unlink()
        assert not is_stale(loaded), name


def test_stale_bytecode_is_not_trusted(here):
    file = write("project/pipeline.py", "RESULT = 1")
    py_compile.compile(file, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    assert load("RESULT = 2").result == 2


def test_a_dotenv_and_a_file_outside_are_noticed_but_never_digested(here):
    write("project/.env", "A=b")
    write("outside.txt", "")
    loaded = load("open('.env').read(); open('../outside.txt').read()")
    assert (loaded.opened_dotenv, loaded.read_outside, list(loaded.files)) == (True, True, ["pipeline.py"])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("print('PLANTED')\nraise ValueError('PLANTED')", "pipeline.py, line 2: ValueError while loading"),
        ("password = 'PLANTED", "pipeline.py, line 1: SyntaxError while loading"),
        ("import not_installed_here", "not_installed_here is not installed"),
        ("import os; os.environ['REGION']", "it reads the variable REGION"),
        ("import sys; sys.exit('PLANTED')", "pipeline.py, line 1: SystemExit while loading"),
        ("import os; os._exit(0)", "pipeline.py: Python ended with status 0 while loading it"),
    ],
)
def test_a_failed_load_says_where_and_quotes_nothing(here, capfd, source, message):
    with pytest.raises(CompileError) as raised:
        load(source)
    assert message in str(raised.value)
    assert "PLANTED" not in str(raised.value) + "".join(capfd.readouterr())


def test_the_code_reaches_no_server(here):
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(CompileError, match="it connects to a server"):
            load(f"import socket; socket.create_connection({server.getsockname()})")
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_load_that_hangs_is_ended(here):
    with pytest.raises(CompileError, match="still loading after 1 s"):
        load("import time; time.sleep(600)", timeout=1)


@pytest.mark.parametrize("text", ["src/acme/defs.py", "acme.defs", "acme.defs:defs", "src/acme/defs.py:defs"])
def test_a_dagster_target_is_a_file_or_a_module(here, text):
    write("src/acme/__init__.py", "raise SystemExit")
    write("src/acme/defs.py", "")
    target = integration("dagster").find_target(text)
    assert (target.module, target.code_root) == ("acme.defs", here.resolve() / "src")
    assert target.attribute == ("defs" if ":" in text else None)


def test_a_system_file_that_the_project_itself_reads_is_outside(here):
    assert load("open('/etc/hosts').read()").read_outside
    assert not load("import zoneinfo; zoneinfo.ZoneInfo('Asia/Tokyo')").read_outside


def test_a_search_can_follow_links_and_ends_at_a_loop(here):
    write("common/a.py", "")
    write("dags/own.py", "")
    for link, target in (("dags/common", "../common"), ("common/back", "../dags"), ("dags/self", "self")):
        os.symlink(target, link)
    sources = SourceLog(Path("dags").resolve())
    assert sources.find("**/*.py") == ["own.py"]
    assert sources.find("***/*.py") == ["common/a.py", "own.py"]
