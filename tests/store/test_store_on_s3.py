"""The store on a real S3 server: many writers, a large store, a server that hangs and one that stops."""

import itertools
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest

import runfacts
from runfacts.settings import Settings
from runfacts.store.catalog import Catalog
from runfacts.store.listings import Listings
from runfacts.store.nodes import Scope
from runfacts.store.store import Store
from tests.services.s3 import ALL_KEYS
from tests.support import RUNFACTS, cli, cli_process, everything_in, write

pytestmark = pytest.mark.services

WRITER = """
import pathlib, sys, runfacts
store, writer, count = sys.argv[1:]
for number in range(int(count)):
    with runfacts.record("count", outputs={"count": writer}, store=store, strict=True) as run:
        pathlib.Path(writer).write_text(f"{writer} {number}")
    print(run.manifest.id)
"""


def step(store, name, source, content="", **settings):
    with runfacts.record(name, inputs={source: source}, outputs={name: name}, store=store, **settings) as run:
        write(name, name + content)
    return run.manifest


def test_8_processes_writing_2000_manifests_lose_none(lake):
    writers = [
        subprocess.Popen(
            [sys.executable, "-c", WRITER, lake.url, str(n), "250"], stdout=subprocess.PIPE, text=True
        )
        for n in range(8)
    ]
    written = [manifest_id for writer in writers for manifest_id in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [0] * 8
    assert len(set(written)) == 2000

    assert sorted(lake.names("manifests/")) == sorted(f"manifests/{one}.json" for one in written)
    store = Store(Settings(store=lake.url))
    indexed = [node.id for node in Catalog(store).writers_of("count", None, Scope()) if node.manifest]
    assert sorted(indexed) == sorted(written)
    attempts = [(attempt.manifest_id, attempt.outcome) for attempt in store.attempts.find("")]
    assert sorted(attempts) == sorted((one, "succeeded") for one in written)


@pytest.mark.parametrize("via_sync", [False, True])
def test_no_two_runs_write_one_object(lake, relay, via_sync):
    """A server takes the writes to one key in turn, and can keep a writer waiting beyond its patience."""
    store = "local" if via_sync else lake.url
    write("raw/a", "raw")
    runs_that_wrote = Counter()
    for name in ("out/day/a", "out/day/b", "out/day/a"):
        relay.requests.clear()
        step(store, name, "raw")
        runs_that_wrote.update({path for method, path in relay.requests if method == "PUT"})
    if via_sync:
        assert cli("sync", store, lake.url).code == 0
        runs_that_wrote.update(path for method, path in relay.requests if method == "PUT")
    assert len(runs_that_wrote) == len(lake.names())
    assert [path for path, count in runs_that_wrote.items() if count > 1] == []


def test_steps_that_meet_a_new_directory_together_share_only_listings(lake, relay, monkeypatch):
    for name in "abc":
        write(f"raw/{name}", name)
    runs_that_wrote = Counter()
    with monkeypatch.context() as patch:
        patch.setattr(
            Listings, "_is_wanted", lambda listings, key: True
        )  # both look before either has written
        for name in ("first", "second"):
            relay.requests.clear()
            step(lake.url, name, "raw")
            runs_that_wrote.update({path for method, path in relay.requests if method == "PUT"})
    shared = [path for path, count in runs_that_wrote.items() if count > 1]
    assert len(shared) == len(lake.names("listings/")) > 0
    assert all("/listings/" in path for path in shared)

    write("copy", "a")
    found = cli("which", "copy", "--store", lake.url)
    assert found.out.count("raw/a") == 2, found.out
    before = lake.names()
    assert cli("reindex", "--store", lake.url).code == 0
    assert lake.names() == before


THREADS = """
import sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import s3fs
from runfacts.store.remote_backend import ObjectBackend
start = threading.Thread.start
def slowly(thread):
    time.sleep(0.2 * (thread.name == "runfacts-s3"))
    start(thread)
threading.Thread.start = slowly
backend = ObjectBackend(sys.argv[1], 60)
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda name: backend.write(name, b""), "abcdefghijklmnop"))
print(sum(thread.name == "runfacts-s3" for thread in threading.enumerate()))
"""


def test_threads_that_make_the_first_requests_of_a_process_share_one_loop(lake):
    command = [sys.executable, "-c", THREADS, lake.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (done.stdout, done.stderr, len(lake.names())) == ("1\n", "", 16)


def test_a_steps_requests_do_not_grow_with_the_store(lake, relay, monkeypatch):
    monkeypatch.setattr(
        "runfacts.store.remote_backend._FIRST_PAGE", 4
    )  # so that this history spans many pages
    monkeypatch.setattr("runfacts.store.remote_backend._PAGE", 4)
    write("raw", "raw")

    def requests_after(runs):
        for number in range(runs):
            relay.requests.clear()
            step(lake.url, "first", "raw", str(number % 2))
            step(lake.url, "second", "first")
        return len(relay.requests)

    assert requests_after(3) == requests_after(15) < 80


def test_finding_a_files_producer_takes_no_more_requests_as_its_history_grows(lake, relay):
    def requests_after(runs):
        for number in range(runs):
            with runfacts.record("parts", outputs={"parts": "parts"}, store=lake.url) as wrote:
                write("parts/a", f"{runs} {number}")
            step(lake.url, "same", "raw", environment="prod")
        relay.requests.clear()
        assert step(lake.url, "reader", "parts/a").run.inputs[0].producers == (wrote.manifest.id,)
        assert step(lake.url, "reader", "same").run.inputs[0].producers == (own.id,)
        return len(relay.requests)

    write("raw", "raw")
    own = step(lake.url, "same", "raw")
    assert requests_after(1) == requests_after(5)


def test_the_producers_of_a_directorys_files_are_sought_side_by_side(lake, relay):
    wrote = [step(lake.url, f"parts/{number}", "raw").id for number in range(4)]
    write("parts/source", "of no step")
    together, asked = threading.Barrier(5, timeout=5), itertools.count()

    def hold(_, path):
        if "%2Fwrote%2F" in path and next(asked) >= 2:  # the first two ask for the directory as a whole
            together.wait()

    relay.before = hold
    [entry] = step(lake.url, "reader", "parts").run.inputs
    assert (sorted(entry.producers), entry.producer_unknown, together.broken) == (sorted(wrote), False, False)


def test_an_interrupt_ends_sync_although_the_server_hangs(lake, relay):
    step(".runfacts", "first", "raw")
    waiting = threading.Event()
    relay.before = lambda *_: waiting.set() or "hang"
    with subprocess.Popen([*RUNFACTS, "sync", ".runfacts", lake.url]) as process:
        assert waiting.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


def test_a_server_that_hangs_delays_a_step_once(lake, relay, here, monkeypatch):
    write("raw", "raw")
    step(lake.url, "first", "raw")
    monkeypatch.setattr("runfacts.store.backend.STEP_PATIENCE_SECONDS", 0.5)
    relay.before = lambda *_: "hang"
    relay.requests.clear()
    assert step(lake.url, "second", "first", spool="spool")
    assert len(relay.requests) == 1
    assert len(list(here.glob("spool/manifests/*"))) == 1


STEP = """
import logging, pathlib, sys, runfacts
logging.basicConfig(level=logging.INFO)
store, name, source = sys.argv[1:]
with runfacts.record(name, inputs={source: source}, outputs={name: name}, store=store, spool=name + "-spool"):
    print("running", flush=True)
    input()
    pathlib.Path(name).write_text(name)
"""


def test_stopping_the_server_in_mid_run_fails_no_step_and_sync_mends_the_chain(lake, here):
    logs = []

    def run(name, source, meanwhile=lambda: None):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = subprocess.Popen([sys.executable, "-c", STEP, lake.url, name, source], text=True, **pipes)
        assert process.stdout.readline() == "running\n"
        meanwhile()
        logs.append(process.communicate("\n")[1])
        assert process.returncode == 0, logs[-1]

    write("raw", "raw")
    run("first", "raw")
    time.sleep(1)  # for the server to put what it has acknowledged on disk
    try:
        run("second", "first", meanwhile=lake.server.stop)
        run("third", "second")
        down = cli_process("verify", "first", "--store", lake.url)
    finally:
        lake.server.stop()
        lake.server.start()
    assert [log.count("runfacts sync") for log in logs] == [0, 1, 1]
    assert down.code == 2
    assert "does not answer" in down.err

    assert cli("sync", "third-spool", lake.url).code == 0
    assert cli("verify", "third", "--chain", "--store", lake.url).code == 2
    assert [cli("sync", "second-spool", lake.url, "--json").json["manifests"] for _ in range(2)] == [1, 0]
    assert cli("verify", "third", "--chain", "--store", lake.url).code == 0
    write("raw", "edited")
    assert cli("verify", "third", "--chain", "--store", lake.url).code == 1

    seen = lake.contents() + everything_in(here) + "".join([*logs, down.out, down.err]).encode()
    assert not [key for key in ALL_KEYS if key.encode() in seen]


def test_a_reader_needs_no_right_to_write_and_a_step_without_it_spools(lake, point_at, here, caplog):
    write("raw", "raw")
    step(lake.url, "first", "raw")
    point_at(lake.server.endpoint, "auditor")
    assert cli("verify", "first", "--chain", "--store", lake.url).code == 0
    assert step(lake.url, "second", "first", spool="spool")
    assert "access was denied" in caplog.text
    refused = cli("sync", "spool", lake.url)
    assert refused.code == 2
    seen = (caplog.text + refused.out + refused.err).encode() + everything_in(here)
    assert not [key for key in ALL_KEYS if key.encode() in seen]


@pytest.mark.parametrize(
    ("store", "variable", "cause"),
    [
        ("s3://no-such-bucket/store", None, "its bucket does not exist"),
        ("s3://No bucket/store", None, "its bucket does not exist"),
        ("s3://lake/stores//one", None, "has an empty, '.' or '..' part"),
        ("s3:///store", None, "has an empty, '.' or '..' part"),
        ("s3://planted:planted@lake/store", "AWS_ACCESS_KEY_ID", "access was denied"),
        ("s3://lake/store", "AWS_PROFILE", "no credentials were found"),
    ],
)
def test_a_store_that_cannot_be_read_is_an_error_that_names_the_cause(
    lake, monkeypatch, store, variable, cause
):
    if variable:
        monkeypatch.setenv(variable, "planted")
    done = cli("log", "--store", store)
    assert done.code == 2
    assert cause in done.err
    assert "planted" not in done.out + done.err


def test_a_single_sign_on_that_has_lapsed_is_named(lake, here, monkeypatch):
    profile = "sso_start_url=https://login.invalid\nsso_region=us-east-1\nsso_account_id=1\nsso_role_name=r"
    monkeypatch.setenv("AWS_CONFIG_FILE", str(write(here / "config", f"[default]\n{profile}")))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    done = cli_process("log", "--store", lake.url, env={"HOME": str(here)})
    assert "no credentials were found" in done.err
