"""A step whose store fails: nothing is lost, wherever the outage begins and ends."""

import itertools
import os
import shlex
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

import runfacts
from runfacts.errors import RecordingError, StoreError
from runfacts.store import spool
from runfacts.store.local_backend import LocalBackend
from tests.support import cli, stored_manifests, write

URL = "memory://user:planted@outage/store"


class Outage:
    """Puts the store at URL into the folder "remote", and fails the requests whose numbers are in `down`."""

    def __init__(self):
        self.down = ()
        self.requests = itertools.count()
        self.refused = 0

    def __getattr__(self, method):
        def request(*arguments):
            if next(self.requests) in self.down:
                self.refused += 1
                raise StoreError("the store is down")
            return getattr(LocalBackend("remote"), method)(*arguments)

        return request

    def restart(self, down):
        self.down, self.requests, self.refused = down, itertools.count(), 0


@pytest.fixture
def outage(here, monkeypatch):
    backend = Outage()
    monkeypatch.setattr("runfacts.store.remote_backend.ObjectBackend", lambda *_: backend)
    monkeypatch.setattr("os.fsync", lambda _: None)
    monkeypatch.setenv("XDG_STATE_HOME", str(here / "state"))
    write("raw", "raw")
    return backend


def step(name, source, **settings):
    with runfacts.record(name, inputs={source: source}, outputs={name: name}, store=URL, **settings) as run:
        write(f"{name}/part", name)
    return run.manifest


def chain():
    """The exit code of verify, and the steps that `trace` leads through."""
    traced = cli("trace", "second", "--store", "remote", "--json").out
    steps = {
        one["run"]["transformation"]["id"]
        for one in stored_manifests("remote")
        if one["integrity"]["digest"] in traced
    }
    return cli("verify", "second", "--chain", "--store", "remote").code, steps


ALWAYS = range(10**6)


@pytest.mark.parametrize("length", [1, 10**6])
def test_the_chain_is_whole_after_sync_wherever_the_outage_begins(outage, here, monkeypatch, length):
    monkeypatch.setattr(spool, "PAUSE_SECONDS", 0)
    for start in itertools.count():
        monkeypatch.chdir(write(here / str(start) / "raw", "raw").parent)
        os.mkdir("spool")
        outage.restart(range(start, start + length))
        assert step("first", "raw", spool="spool")
        assert step("second", "first", spool="spool")
        if not outage.refused:
            break
        assert cli("sync", "spool", "remote").code == 0
        assert chain() == (0, {"first", "second"}), start
    assert start > 15


def test_one_line_gives_the_command_that_delivers_the_spool(outage, caplog):
    outage.restart(ALWAYS)
    step("first", "raw")
    [line] = caplog.messages
    assert "planted" not in line
    words = shlex.split(line.rpartition("deliver it with: ")[2])
    assert words[:2] + words[3:] == ["runfacts", "sync", "memory://outage/store"]
    outage.restart(())
    assert cli(*words[1:]).code == 0
    assert cli("verify", "first", "--store", "remote").code == 0


@pytest.mark.parametrize(("pause", "most"), [(30, 1), (0, spool.MOST_FAILURES)])
def test_a_store_that_is_down_is_asked_a_bounded_number_of_times(outage, monkeypatch, pause, most):
    monkeypatch.setattr(spool, "PAUSE_SECONDS", pause)
    outage.restart(ALWAYS)
    with runfacts.record("many", store=URL):
        for number in range(20):
            runfacts.current().input(str(number), "raw")
    assert outage.refused == most


def test_look_ups_that_fail_together_count_as_one_failure(monkeypatch):
    together, now = threading.Barrier(5), [0]
    monkeypatch.setattr(spool, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def read(key, _):
        if not now[0]:
            together.wait()
            raise StoreError("the store is down")
        return b"back"

    backend = spool.SpoolingBackend(SimpleNamespace(read=read), None, print)
    with ThreadPoolExecutor(5) as pool:
        assert all(one.exception() for one in [pool.submit(backend.read, "key", 9) for _ in range(5)])
    now[0] = spool.PAUSE_SECONDS
    assert backend.read("key", 9) == b"back"


def test_a_store_that_is_back_by_the_end_gets_the_whole_record(outage, monkeypatch):
    monkeypatch.setattr(spool, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(spool, "MOST_FAILURES", 100)
    outage.restart(ALWAYS)
    with runfacts.record("first", inputs={"raw": "raw"}, outputs={"first": "first"}, store=URL):
        write("first", "first")
        outage.restart(())
    records = sorted(key.split(".")[1].split("-")[0] for key in LocalBackend("remote").keys("attempts/"))
    assert records == ["end", "manifest", "start"]
    assert cli("verify", "first", "--store", "remote").code == 0


def test_the_next_step_on_this_worker_finds_its_producer_in_the_spool(outage):
    outage.restart(ALWAYS)
    first = step("first", "raw", spool="spool")
    outage.restart(())
    assert step("second", "first", spool="spool").run.inputs[0].producers == (first.id,)
    assert chain()[0] == 2
    cli("sync", "spool", "remote")
    assert chain() == (0, {"first", "second"})


def test_strict_does_not_settle_for_the_spool(outage, here):
    outage.restart(ALWAYS)
    with pytest.raises(RecordingError, match="the store is down"):
        step("first", "raw", strict=True)
    assert not (here / "state").exists()


def test_a_spool_that_cannot_be_written_is_named_and_fails_no_step(outage, caplog):
    assert step("first", "raw", spool="raw/spool")
    outage.restart(ALWAYS)
    assert step("second", "first", spool="raw/spool") is None
    assert "the store is down" in caplog.text
    assert "raw/spool" in caplog.text
