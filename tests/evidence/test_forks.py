"""The command line hashes in forks, and gives the answers that one process does."""

import multiprocessing
import os
import signal
import sqlite3
import subprocess
import sys

import pytest

from runfacts.evidence import hashing
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers import local
from runfacts.evidence.forks import in_forks
from runfacts.settings import Limits

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="forks are used on Linux only"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]
WINDOW = 256 * 1024


@pytest.fixture
def forks(monkeypatch, tmp_path):
    """Make a small tree worth forking for, and return the ids of the forks that get started."""
    monkeypatch.setattr(local, "_FILES_PER_FORK", 3)
    monkeypatch.setattr(local, "_BYTES_PER_FORK", 1)
    monkeypatch.setattr(local, "_LARGE_BYTES", WINDOW)
    monkeypatch.setattr(local, "core_count", lambda: 3)
    monkeypatch.setattr(hashing, "_WINDOW_BYTES", WINDOW)
    (tmp_path / "data/sub").mkdir(parents=True)
    for number, size in enumerate([0, 1, 200_000, 512, 3 * WINDOW + 1, 7, 9, 2 * WINDOW, 4096, 150_000]):
        (tmp_path / f"data/{number}").write_bytes(os.urandom(size))
    (tmp_path / "data/link").symlink_to("4")
    (tmp_path / "data/to-sub").symlink_to("sub")
    started, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: started.append(fork()) or started[-1])
    return started


def hashed(folder, path="data", **budget):
    files = local.LocalDriver(str(folder), Limits()).select(path, None, (), Budget())
    return files.hash(["blake3", "sha256"], Budget(**budget))


def assert_ended(forks):
    assert forks
    for child in forks:
        with pytest.raises(ChildProcessError):
            os.waitpid(child, os.WNOHANG)


@pytest.mark.parametrize(("path", "count"), [("data", 9), ("data/4", 1)])
def test_forks_give_the_same_digests_and_progress(forks, tmp_path, path, count):
    alone, shared = [], []
    expected = hashed(tmp_path, path, progress=alone.append)
    assert not forks  # a user's process is never forked
    descriptors = os.listdir("/dev/fd")
    assert hashed(tmp_path, path, progress=shared.append, may_fork=True) == expected
    assert (len(forks), sum(shared)) == (count, sum(alone))
    assert len(os.listdir("/dev/fd")) <= len(descriptors)
    assert_ended(forks)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: os.truncate(file, 0),  # kills the fork with SIGBUS
        lambda file: os.truncate(file, 3 * WINDOW),
        lambda file: os.truncate(file, 9 * WINDOW),
        lambda file: file.write_bytes(bytes(3 * WINDOW + 1)),
    ],
    ids=["emptied", "cut", "grown", "rewritten"],
)
def test_a_file_that_changes_while_it_is_mapped_gets_a_reason(forks, tmp_path, monkeypatch, change):
    file, windows = tmp_path / "data/4", hashing._windows

    def changing(descriptor, size):
        signal.signal(signal.SIGBUS, signal.SIG_DFL)  # pytest would print the stack
        for window in windows(descriptor, size):
            change(file)
            yield window

    monkeypatch.setattr(hashing, "_windows", changing)
    os.utime(file, (0, 0))
    with pytest.raises(UnresolvedError, match="changed-while-read"):
        hashed(tmp_path, "data/4", may_fork=True)
    assert_ended(forks)


def test_a_small_file_that_changes_after_its_turn_is_named(forks, tmp_path, monkeypatch):
    monkeypatch.setattr(local.LocalFiles, "_check_logs", lambda *_: (tmp_path / "data/8").write_text("new"))
    with pytest.raises(UnresolvedError, match="changed-while-read") as raised:
        hashed(tmp_path, may_fork=True)
    assert raised.value.culprit == "8"


def test_the_first_file_at_fault_is_named(forks, tmp_path):
    files = local.LocalDriver(str(tmp_path), Limits(max_file_bytes=WINDOW)).select("data", None, (), Budget())
    with pytest.raises(UnresolvedError, match="too-large") as raised:
        files.hash(["blake3"], Budget(may_fork=True))
    assert raised.value.culprit == "4"
    assert_ended(forks)


def test_a_process_that_cannot_fork_reads_the_files_itself(forks, tmp_path, monkeypatch):
    def refuse():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse)
    assert hashed(tmp_path, may_fork=True) == hashed(tmp_path)


def test_a_daemonic_worker_that_ignores_its_children_can_fork(forks, tmp_path):
    def work():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        forks.clear()
        assert hashed(tmp_path, may_fork=True) == hashed(tmp_path) and len(forks) == 9

    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join()
    assert worker.exitcode == 0


def test_a_lock_on_a_database_outlasts_the_forks(forks, tmp_path):
    file = tmp_path / "data/5.db"
    connection = sqlite3.connect(file, isolation_level=None)
    connection.execute("create table t as select randomblob(600000)")
    connection.execute("begin exclusive")
    hashed(tmp_path, may_fork=True)
    read = "import sqlite3, sys; sqlite3.connect(sys.argv[1], timeout=0).execute('select * from t')"
    other = subprocess.run([sys.executable, "-c", read, file], capture_output=True, text=True, check=False)
    connection.close()
    assert forks and "database is locked" in other.stderr


def test_an_interrupt_ends_the_forks(forks):
    def endless(_, budget):
        while True:
            budget.spend(2**30)

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_forks(endless, [1, 2], Budget(progress=interrupt))
    assert_ended(forks)
