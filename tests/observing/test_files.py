"""A step that declares nothing gets the files that it touches, and only those."""

import ctypes
import datetime
import inspect
import json
import os
import pickle
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fsspec
import polars as pl
import pytest
from blake3 import blake3
from hypothesis import given, settings
from hypothesis import strategies as st

import runfacts
from runfacts.model.reasons import NETWORK
from runfacts.observing.grouping import MOST_FILES, RunLabels, group
from runfacts.observing.hooks import FAULT
from runfacts.observing.libraries import compiled_libraries
from runfacts.observing.touches import Touches
from tests.support import cli, everything_in, write

pytestmark = pytest.mark.usefixtures("here")
CALLS = Path(__file__).with_name("calls.py")


def observed(work, name="s", **options):
    with runfacts.record(name, strict=True, **options) as step:
        work()
    return step.manifest.run


def ids(entries):
    return [entry.name for entry in entries]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    done = subprocess.run([sys.executable, CALLS], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    "name", re.findall(r'^    "(.+)": \((?:lambda|\w+,)', CALLS.read_text(), re.MULTILINE)
)
def test_each_usual_call_is_seen(calls, name):
    result = calls[name]
    assert (result["found"], result["doubts"]) == (result["expected"], [])
    assert not {FAULT, NETWORK} & set(result["unseen"])
    assert result["verified"] == ("pass" if any(result["expected"]) else "incomplete")


def test_an_input_has_its_content_from_before_the_step_changed_it():
    write("count", "1")
    run = observed(lambda: write("count", Path("count").read_text() + "1"))
    digests = [entry.digests["blake3"] for entry in (*run.inputs, *run.outputs)]
    assert digests == [blake3(b"1").hexdigest(), blake3(b"11").hexdigest()]


def test_observed_files_link_steps_and_explain_a_change():
    for text in "ab":
        write("export.csv", text)
        observed(lambda: write("clean.csv", Path("export.csv").read_text() * 2), "clean")
        observed(lambda: write("total.txt", Path("clean.csv").read_text() + "!"), "total")
    (cause,) = cli("why", "total.txt", "--json").json["causes"]
    assert cause["kind"] == "source" and "export.csv" in str(cause)
    assert cli("verify", "total.txt", "--chain").code == 0


def test_a_project_file_is_code_unless_a_step_wrote_it():
    write("query.sql", "select 1")
    observed(lambda: write("made.sql", "select 2"), "make")
    run = observed(lambda: (Path("query.sql").read_text(), Path("made.sql").read_text()))
    assert "query.sql" in ids(run.transformation.code)
    assert ids(run.inputs) == ["made.sql"]


def test_many_files_of_a_folder_are_one_entry_that_holds_just_them():
    write("out/other.txt", "not the step's")
    run = observed(lambda: [write(f"out/report-{n}.txt", str(n)) for n in range(MOST_FILES + 1)])
    assert [(entry.id, entry.subset, entry.bytes) for entry in run.outputs] == [("out", True, 32)]
    write("out/other.txt", "changed")
    assert cli("verify", "out").code == 0
    write("out/report-3.txt", "changed")
    assert cli("verify", "out").code == 1


def test_the_runs_date_becomes_the_partition():
    today = datetime.date.today()
    run = observed(lambda: write(f"daily/sales-{today:%Y%m%d}.csv", "1"))
    assert ids(run.outputs) == [f"daily/sales-{{partition}}.csv@{today}"]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a/2024/03/01/x.csv", ("a/{partition}/x.csv", "2024-03-01")),
        ("year=2024/month=03/day=01/x", ("year={partition}/x", "2024-03-01")),
        ("x_20240301T060000.csv", ("x_{partition}.csv", "2024-03-01T060000")),
        ("views-2024030106.gz", ("views-{partition}.gz", "2024-03-01T06")),
        ("views-20240301-060000.gz", ("views-{partition}.gz", "2024-03-01-060000")),
        ("eu/queue.csv", ("{partition}/queue.csv", "eu")),
        ("x-2024-03-02.csv", ("x-2024-03-02.csv", None)),
    ],
)
def test_labels_are_found_as_they_are_spelt(path, expected):
    assert RunLabels("eu", [datetime.date(2024, 3, 1)], "-").split(path) == expected


@settings(derandomize=True, max_examples=60, database=None)
@given(st.sets(st.from_regex(r"([abc]/|d=[12]/){0,3}(f[0-9]{2}|part-[0-9])", fullmatch=True), max_size=80))
def test_grouping_keeps_every_file_once_and_below_its_entry(paths):
    groups = group(paths)
    assert sorted(file for files in groups.values() for file in files) == sorted(paths)
    assert all(
        at in (file, ".") or file.startswith(at + "/") for at, files in groups.items() for file in files
    )
    assert len(groups) <= MOST_FILES


def test_what_is_declared_is_not_recorded_twice():
    write("in/a", "1")
    run = observed(lambda: write("out/b", Path("in/a").read_text()), inputs={"i": "in"}, outputs={"o": "out"})
    assert (ids(run.inputs), ids(run.outputs)) == (["i"], ["o"])


def test_reading_a_declared_output_makes_its_earlier_state_an_input():
    write("state", "1")
    run = observed(lambda: write("state", Path("state").read_text() + "1"), outputs={"o": "state"})
    assert [(entry.path, entry.bytes) for entry in run.inputs] == [("state", 1)]


def test_an_input_that_another_process_changes_is_a_gap():
    write("in", "1")
    other = subprocess.Popen(
        [sys.executable, "-c", "input(); open('in', 'w').write('2')"], stdin=subprocess.PIPE
    )
    run = observed(lambda: (Path("in").read_text(), other.communicate(b"\n"), write("out", "x")))
    assert [(gap.code, gap.subject) for gap in run.gaps] == [("input-changed-during-step", "in")]


def test_objects_under_a_root_are_digested_and_others_are_named():
    files = fsspec.filesystem("memory")
    files.pipe({"lake/in": b"1", "other/in": b"2"})

    def copy():
        with (
            files.open("lake/in") as first,
            files.open("other/in") as second,
            files.open("lake/out", "wb") as out,
        ):
            out.write(first.read() + second.read())

    run = observed(copy, roots={"lake": "memory://lake"})
    assert [(entry.id, entry.unresolved) for entry in (*run.inputs, *run.outputs)] == [
        ("memory://lake/in", None),
        ("memory://other/in", "no-root"),
        ("memory://lake/out", None),
    ]


@pytest.mark.services
def test_s3_through_boto3_and_fsspec_is_digested_and_is_not_the_network(lake):
    import boto3
    import pandas as pd

    client, bucket = boto3.client("s3"), lake.url.split("/")[2]
    key = lake.url.split("/", 3)[3]
    client.put_object(Bucket=bucket, Key=f"{key}/in.csv", Body=b"n\n1\n")

    def work():
        client.download_file(bucket, f"{key}/in.csv", "local.csv")
        client.upload_file("local.csv", bucket, f"{key}/copy.csv")
        pd.read_csv(f"{lake.url}/in.csv").to_csv(f"{lake.url}/out.csv")

    run = observed(work, roots={"lake": lake.url})
    assert [entry.path for entry in run.inputs if entry.digests] == ["in.csv"]
    assert sorted(entry.path for entry in run.outputs if entry.digests) == [
        "copy.csv",
        "local.csv",
        "out.csv",
    ]
    assert NETWORK not in run.runtime.unseen


def test_what_cannot_be_seen_into_is_named():
    write("data/a.csv", "1")
    write("cache/a", "1")

    def work():
        os.listdir("data")
        Path("cache/a").read_text()
        write("cache/b", "1")
        write("job.log", "1")
        with socket.create_server(("127.0.0.1", 0)) as server:
            socket.create_connection(server.getsockname()).close()

    run = observed(work, ignore=["cache"])
    assert {"the listing of data", "the ignored file cache/a", NETWORK} <= set(run.runtime.unseen)
    assert run.inputs == run.outputs == ()
    assert b"127.0.0.1" not in everything_in(".runfacts")


def test_a_compiled_library_that_we_cannot_see_into_is_named():
    assert compiled_libraries(["pandas", "requests", "absent"]) == set()
    with runfacts.record("s", strict=True) as step:
        from grpc import StatusCode

        write("out", StatusCode.OK.name)
    assert "the compiled library grpcio" in step.manifest.run.runtime.unseen


def test_with_observe_off_nothing_is_seen_and_the_manifest_says_so():
    run = observed(lambda: write("out", "1"), observe=False)
    assert (run.observed, run.outputs) == (False, ())


def test_what_the_budget_leaves_over_is_unresolved_with_a_fix():
    write("in", "1")
    run = observed(lambda: write("out", Path("in").read_text()), max_observe_seconds=1e-9)
    assert {entry.unresolved for entry in (*run.inputs, *run.outputs)} == {"observe-time-limit"}
    assert "max_observe_seconds" in cli("verify", "out").err


def test_two_steps_at_once_on_one_folder_get_only_their_own_files():
    both, runs = threading.Barrier(2), {}

    def step(name):
        def work():
            both.wait()
            pool.submit(write, f"shared/{name}-pooled", name).result()
            thread = threading.Thread(target=write, args=(f"shared/{name}", name))
            thread.start()
            thread.join()
            both.wait()

        runs[name] = observed(work, name)

    with ThreadPoolExecutor(1) as pool, ThreadPoolExecutor(2) as steps:
        list(steps.map(step, "ab"))
    for name in "ab":
        assert ids(runs[name].outputs) == [f"shared/{name}", f"shared/{name}-pooled"]


def test_a_thread_from_before_the_step_is_named_if_it_touches_data():
    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait() and write("out", "x"))
    thread.start()
    run = observed(lambda: (go.set(), thread.join()))
    assert "a thread that the step did not start" in run.runtime.unseen


def test_observing_changes_no_bytes_exception_thread_or_descriptor():
    def work(name):
        before = threading.active_count(), len(os.listdir("/dev/fd"))
        pl.read_csv("in.csv").write_csv(name)
        with pytest.raises(FileNotFoundError) as raised:
            pl.read_csv("absent.csv")
        after = threading.active_count(), len(os.listdir("/dev/fd"))
        return Path(name).read_bytes(), str(raised.value), after[0] - before[0], after[1] - before[1]

    write("in.csv", "n\n1\n")
    plain, results = [work("a.csv") for _ in range(2)][-1], []
    observed(lambda: results.append(work("b.csv")))
    assert results == [plain]
    assert "separator" in inspect.signature(pl.read_csv).parameters
    assert pickle.loads(pickle.dumps(pl.read_csv)) is pl.read_csv


@pytest.mark.parametrize("method", ["reads", "writes", "makes_folder"])
def test_a_bug_in_the_observer_fails_no_step(monkeypatch, method):
    write("in", "1")
    monkeypatch.setattr(Touches, method, lambda *_, **__: 1 / 0)
    run = observed(lambda: write("new/out", Path("in").read_text()))
    assert Path("new/out").read_text() == "1"
    assert FAULT in run.runtime.unseen


@pytest.mark.skipif(sys.platform != "linux", reason="counts opens with inotify")
def test_no_secret_is_opened_or_digested(tmp_path_factory, monkeypatch):
    outside = tmp_path_factory.mktemp("home")
    names = [
        ".env",
        "deploy.pem",
        "dbt/profiles.yml",
        "api_token.txt",
        "private.txt",
        "named.json",
        "lake/.netrc",
    ]
    names += [
        outside / name for name in (".aws/credentials", "run/secrets/db", "volume/..data/url", "app.yaml")
    ]
    files = [Path(write(name, f"content {number}")) for number, name in enumerate(names)]
    Path("private.txt").chmod(0o600)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "named.json")
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        for file in files:
            libc.inotify_add_watch(events.fileno(), os.fsencode(file), 0x20 | 0x10)  # opens, and closes
        run = observed(lambda: [file.read_text() for file in files])
        assert len(events.read(65536)) == 2 * 16 * len(files)  # the step's own
    assert len(run.secret_refs) == len(files) and run.inputs == ()
    assert {secret.name for secret in run.secret_refs} <= set(run.runtime.unseen)
    stored = everything_in(".runfacts")
    assert not any(blake3(file.read_bytes()).hexdigest().encode() in stored for file in files)


def test_an_owner_only_file_that_a_step_wrote_is_data():
    observed(lambda: Path(write("out", "1")).chmod(0o600), "first")
    assert ids(observed(lambda: Path("out").read_text()).inputs) == ["out"]
