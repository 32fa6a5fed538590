"""Steps that copy secrets, swap folders, hold locks and share threads are observed without harm or error."""

import fcntl
import importlib.resources
import os
import shutil
import subprocess
import sys
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import pytest
from blake3 import blake3

import runfacts
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.observing.kinds import FileKinds
from runfacts.observing.looks import Looker
from runfacts.settings import Settings
from tests.observing.test_files import ids, observed
from tests.support import cli, everything_in, write

pytestmark = pytest.mark.usefixtures("here")
SECRET = "hunter2"


def append(file, text):
    with open(file, "a") as stream:
        stream.write(text)


def read_folder(folder):
    from pyarrow.dataset import dataset

    dataset(folder, format="csv")


def publish_a_link():
    write("draft/a", "1")
    os.symlink("../.env", "draft/link")
    os.rename("draft", "out")


@pytest.mark.parametrize(
    "work",
    [
        pytest.param(lambda: shutil.copy(".env", "out"), id="copy"),
        pytest.param(lambda: (shutil.copy(".env", "first"), shutil.move("first", "out")), id="copy, move"),
        pytest.param(lambda: subprocess.check_call(["cp", ".env", "out"]), id="copy by a command"),
        pytest.param(lambda: os.link(".env", "out"), id="hard link"),
        pytest.param(lambda: os.rename(".env", "out"), id="rename"),
        pytest.param(lambda: os.rename("private", "out"), id="rename its folder"),
        pytest.param(lambda: shutil.copytree("private", "out"), id="copy its folder"),
        pytest.param(lambda: (append("private/url", "\n"), os.truncate("private/url", 7)), id="update"),
        pytest.param(lambda: Path(".linked").write_text(SECRET), id="write through a link"),
        pytest.param(lambda: read_folder("links"), id="read a folder with a link"),
        pytest.param(publish_a_link, id="write a folder with a link"),
    ],
)
def test_a_secret_gets_no_digest_under_another_name(work):
    write(".env", SECRET)
    write("private/url", SECRET).chmod(0o600)
    write("links/a.csv", "n\n1\n")
    os.symlink("../.env", "links/b.csv")
    os.symlink("settings", ".linked")
    assert observed(work).secret_refs
    assert blake3(SECRET.encode()).hexdigest().encode() not in everything_in(".runfacts")


@pytest.mark.parametrize(
    "name",
    ["gcp-sa.json", "connections.yaml", "database.ini", "my.cnf", "rclone.conf", "deploy_rsa", "env.local"],
)
def test_a_projects_usual_files_of_credentials_are_only_named(name):
    run = observed(write(name, SECRET).read_text)
    assert (run.inputs, [secret.name for secret in run.secret_refs]) == ((), [name])


def test_a_followed_commands_copy_of_a_secret_gets_no_digest():
    write(".env", SECRET)
    assert subprocess.call([sys.executable, "-m", "runfacts.cli", "run", "--", "cp", ".env", "out"]) == 0
    assert blake3(SECRET.encode()).hexdigest().encode() not in everything_in(".runfacts")


def test_a_cache_in_the_project_is_unseen_and_the_users_is_nothing(tmp_path_factory):
    files = [write(".cache/rates.csv", "1"), write(tmp_path_factory.mktemp("home") / ".cache/fonts", "1")]
    run = observed(lambda: [file.read_text() for file in files])
    assert [name for name in run.runtime.unseen if "cache" in name] == [".cache/rates.csv"]


def test_an_empty_path_is_not_the_working_folder():
    def work():
        with pytest.raises(FileNotFoundError):
            open("")  # noqa: SIM115

    write("a", "1")
    assert observed(work).inputs == ()


def test_a_model_named_pth_is_data():
    write("base.pth", "1")
    run = observed(lambda: shutil.copy("base.pth", "tuned.pth"))
    assert (ids(run.inputs), ids(run.outputs)) == (["base.pth"], ["tuned.pth"])


def test_a_marker_is_an_output_each_time_it_is_touched():
    assert [ids(observed(Path("done").touch).outputs) for _ in range(2)] == [["done"], ["done"]]


@pytest.mark.parametrize("is_read", [False, True])
def test_an_output_that_is_moved_out_of_the_way_is_an_input_only_if_it_is_read(is_read):
    def swap():
        os.rename("out", "old")
        write("draft/a", Path("old/a").read_text() if is_read else "2")
        os.rename("draft", "out")
        shutil.rmtree("old")

    write("out/a", "1")
    run = observed(swap)
    assert (ids(run.inputs), ids(run.outputs), run.gaps) == (["out"] * is_read, ["out/a"], ())


def test_an_archive_is_the_input_and_its_members_are_outputs():
    def unpack():
        with tarfile.open("all.tar") as archive:
            archive.extractall("out", filter="data")

    write("in/a", "1")
    shutil.make_archive("all", "tar", "in")
    run = observed(unpack)
    assert (ids(run.inputs), ids(run.outputs)) == (["all.tar"], ["out/a"])


def test_a_link_that_the_step_turns_is_followed_anew():
    def work():
        Path("latest/a").read_text()
        os.remove("latest")
        os.symlink("v2", "latest")
        Path("latest/a").read_text()

    write("v1/a", "1")
    write("v2/a", "2")
    os.symlink("v1", "latest")
    assert ids(observed(work).inputs) == ["v1/a", "v2/a"]


def test_pyarrow_and_python_may_take_turns_on_one_file():
    from pyarrow import csv

    write("a.csv", "n\n1\n")
    write("b.csv", "old\n")
    table = csv.read_csv("a.csv")
    run = observed(lambda: (csv.read_csv("a.csv"), write("a.csv", "n\n2\n")))
    assert (ids(run.inputs), ids(run.outputs)) == (["a.csv"], ["a.csv"])
    run = observed(lambda: (csv.write_csv(table, "b.csv"), Path("b.csv").read_text()), "other")
    assert (ids(run.inputs), ids(run.outputs)) == ([], ["b.csv"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_resource_of_the_projects_package_is_an_input(monkeypatch):
    write("rates_package/__init__.py", "")
    write("rates_package/rates.csv", "1")
    monkeypatch.syspath_prepend(os.getcwd())
    run = observed(lambda: importlib.resources.read_text("rates_package", "rates.csv"))
    assert ids(run.inputs) == ["rates_package/rates.csv"]


def test_an_installed_operator_is_not_taken_for_airflow():
    def load(module, source):
        scope = {"__name__": module}
        exec(compile(source, f"/site-packages/{module}.py", "exec"), scope)
        return scope

    operator = load("acme.operators", "def execute(self, context): open('out', 'w').close()")
    runner = load("airflow.models.taskinstance", "def run(call): open('own', 'w').close(); call(None, {})")
    assert ids(observed(lambda: runner["run"](operator["execute"])).outputs) == ["out"]


def test_a_file_can_be_opened_while_another_thread_waits_for_an_object(monkeypatch):
    """s3fs opens local files in the one thread that also serves our requests."""
    files, fetch, opened = fsspec.filesystem("memory"), Looker.fetch, []
    files.pipe("waiting/in", b"1")

    def slow_fetch(*given, **named):
        fetching.set()
        opened.append(written.wait(5))
        return fetch(*given, **named)

    def work():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(lambda: files.open("waiting/in").close())
            fetching.wait(5)
            write("out", "1")
            written.set()

    fetching, written = threading.Event(), threading.Event()
    monkeypatch.setattr(Looker, "fetch", slow_fetch)
    observed(work, roots={"lake": "memory://waiting"})
    assert opened == [True]


def test_the_time_limit_holds_until_the_last_thread_has_left():
    budget = Budget(0.001)
    first, second = budget.running(), budget.running()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        time.sleep(0.002)
        with pytest.raises(UnresolvedError):
            budget.spend()


@pytest.mark.parametrize("observe", [False, True])
def test_a_lock_is_held_and_released_as_without_observing(observe):
    attempt = "import fcntl; fcntl.lockf(open('held', 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"

    def is_locked():
        return (
            subprocess.run([sys.executable, "-Sc", attempt], capture_output=True, check=False).returncode == 1
        )

    write("held", "1")
    with open("held", "a") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        kept = []  # closing it would release the lock
        observed(lambda: (kept.append(os.open("held", os.O_RDWR)), os.write(kept[0], b"2")), observe=observe)
        assert is_locked()
        os.close(kept[0])
        assert not is_locked()


def test_two_processes_at_once_on_one_folder_get_only_their_own_files():
    script = """
import sys, runfacts
with runfacts.record(sys.argv[1], strict=True) as step:
    print(flush=True)
    input()
    open(f"shared/{sys.argv[1]}", "w").write(open("shared/in").read())
    print(flush=True)
    input()
print([entry.id for entry in step.manifest.run.outputs], step.manifest.run.gaps)
"""
    write("shared/in", "1")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    steps = [subprocess.Popen([sys.executable, write("job.py", script), name], **pipes) for name in "ab"]
    for _ in range(2):
        assert [step.stdout.readline() for step in steps] == ["\n", "\n"]
        for step in steps:
            step.stdin.write("\n")
    assert [step.communicate()[0] for step in steps] == ["['shared/a'] ()\n", "['shared/b'] ()\n"]
    assert cli("verify", "shared/a").code == 0


def test_a_state_folder_that_cannot_be_made_fails_no_step(monkeypatch):
    os.symlink("absent", "state")
    monkeypatch.setenv("XDG_STATE_HOME", os.path.abspath("state"))
    assert ids(observed(lambda: write("out", "1")).outputs) == ["out"]


@pytest.mark.services
def test_a_prefixs_earlier_objects_are_not_the_steps(lake):
    import boto3

    files, client = fsspec.filesystem("s3", skip_instance_cache=True), boto3.client("s3")
    bucket = lake.url.split("/")[2]
    lake.put({"out/old": b"1", "again": b"1"})
    write("local/new", "2")

    def work():
        client.put_object(Bucket=bucket, Key=f"{lake.prefix}out/")
        files.put("local/", f"{lake.url}/out/", recursive=True)
        files.rm(f"{lake.url}/again")
        files.pipe(f"{lake.url}/again", b"2")

    assert [entry.path for entry in observed(work, roots={"lake": lake.url}).outputs] == ["again", "out/new"]
    assert {f"{lake.url}/again"} <= set(ids(observed(work, "unrooted").outputs))


@pytest.mark.services
def test_threads_that_share_a_file_system_download_and_read_at_once(lake):
    files = fsspec.filesystem("s3", skip_instance_cache=True)
    lake.put({f"in/{name}": name.encode() for name in "abcdefghijkl"})

    def work():
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda name: files.get_file(f"{lake.url}/in/{name}", name), "abcdefghijkl"))

    run = observed(work, roots={"lake": lake.url})
    assert [len([entry for entry in side if entry.digests]) for side in (run.inputs, run.outputs)] == [12, 12]


def test_a_name_below_an_open_folder_is_not_taken_for_one_in_the_working_folder():
    def work():
        folder = os.open("in", os.O_RDONLY)
        os.close(os.open("a", os.O_RDONLY, dir_fd=folder))
        os.close(folder)

    write("in/a", "1")
    write("a", "2")
    run = observed(work)
    assert run.inputs == ()
    assert "a file that is named from an open folder" in run.runtime.unseen


def test_a_pipelines_settings_under_etc_are_not_the_systems():
    kinds = FileKinds(Settings(), [os.getcwd()])
    files = ["/etc/shop/config.yaml", "/etc/resolv.conf", "/etc/ssl/ca.pem", "/etc/dagster/dagster.yaml"]
    assert [file for file in files if not kinds.is_noise(file)] == ["/etc/shop/config.yaml"]


@pytest.mark.parametrize("files", [1, 30])
def test_an_input_has_changed_once_its_link_leads_to_other_content(here, files):
    for number in range(files):
        for version, text in (("v1", "old"), ("copy", "old"), ("v2", "new")):
            write(f"{version}/{number}.txt", text)
    os.symlink("v1", "latest")
    with runfacts.record("join", strict=True):
        write("joined.txt", "".join(Path(f"latest/{number}.txt").read_text() for number in range(files)))
    for target, code, state in (("v1", 0, "ok"), ("copy", 0, "ok"), ("v2", 1, "stale")):
        os.remove("latest")
        os.symlink(target, "latest")
        assert cli("verify", "join").code == code
        assert [dataset["state"] for dataset in cli("status", "--json").json["datasets"]] == [state]
    assert "latest/0.txt" in cli("verify", "join").err


@pytest.mark.parametrize("files", [1, 30])
def test_a_link_that_leads_nowhere_or_out_of_the_root_does_not_pass(files, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    for number in range(files):
        write(f"v1/{number}.txt", "old")
        write(outside / f"{number}.txt", "new")
    os.mkdir("empty")
    os.symlink("v1", "latest")
    with runfacts.record("join", strict=True):
        write("joined.txt", "".join(Path(f"latest/{number}.txt").read_text() for number in range(files)))
    for target in (outside, "empty", "nowhere"):
        os.remove("latest")
        os.symlink(target, "latest")
        result = cli("verify", "join")
        assert (result.code, "latest" in result.err) == (2, True), target
        assert "latest" in cli("status").out

    os.remove("latest")  # as a temporary one is
    result = cli("verify", "join")
    assert (result.code, "no longer leads to the input v1" in result.err) == (0, True)
    assert [dataset["state"] for dataset in cli("status", "--json").json["datasets"]] == ["ok"]


def test_a_link_that_the_step_or_a_descendant_removed_is_no_finding():
    write("v1/a", "1")
    for link in ("own", "shared"):
        os.symlink("v1", link)
    observed(lambda: (write("first", Path("own/a").read_text()), os.remove("own")), "one")
    observed(lambda: write("second", Path("shared/a").read_text() + Path("first").read_text()), "two")
    observed(lambda: (write("third", Path("second").read_text()), os.remove("shared")), "three")
    findings = cli("verify", "three", "--chain", "--json").json["findings"]
    assert [finding["ruleId"] for finding in findings] == ["verification-complete"]
    assert cli("verify", "two").code == 0
