"""The setting reuse_digests."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

import runfacts
from runfacts.evidence import reuse
from runfacts.evidence.drivers.local import LocalFiles
from tests.support import cli, write


@pytest.fixture(autouse=True)
def cache(here, tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder


@pytest.fixture
def settled(monkeypatch):
    """Files count as old at once."""
    monkeypatch.setattr(reuse, "_SETTLED_NS", 0)


@pytest.fixture
def read(monkeypatch):
    """The names of the files that are hashed."""
    names, hash_files = [], LocalFiles.hash
    monkeypatch.setattr(
        LocalFiles, "hash", lambda self, *rest: names.extend(self.names) or hash_files(self, *rest)
    )
    return names


def reading(path, **settings):
    time.sleep(0.02)  # a tick of the clock that stamps files
    settings = {"reuse_digests": True, "strict": True, **settings}
    with runfacts.record("step", inputs={"in": path}, outputs={"out": "out"}, **settings) as run:
        write("out", "out")
    return run.manifest.run.inputs[0]


def test_a_file_is_read_once_and_the_manifest_and_compare_say_so(settled, read):
    write("in", "1")
    first, second = reading("in"), reading("in")
    assert (first.reused, second.reused, read.count("in"), second.digests) == (False, True, 1, first.digests)
    assert "digest-reused" in cli("compare", "out~1", "out").rules
    write("runfacts.toml", "reuse_digests = true")
    assert (cli("verify", "out").code, read.count("in")) == (0, 2)
    assert not reading("in", reuse_digests=False).reused


def test_a_file_that_is_not_declared_is_spared_too(settled):
    write("in.csv", "1")
    found = []
    for content in ("1", "1", "2"):
        if Path("in.csv").read_text() != content:
            write("in.csv", content)
        time.sleep(0.02)
        with runfacts.record("step", reuse_digests=True) as run:
            write("out.csv", Path("in.csv").read_text())
        found += run.manifest.run.inputs
    assert [entry.reused for entry in found] == [False, True, False]
    assert [entry.same_content(found[0]) for entry in found] == [True, True, False]


def test_a_file_that_was_young_when_it_was_hashed_is_read_again():
    write("in", "1")
    assert [reading("in").reused for _ in range(2)] == [False, False]


def test_an_edit_that_keeps_the_size_and_the_modification_time_is_found(settled):
    before = write("in", "1").stat()
    first = reading("in")
    os.utime(write("in", "2"), ns=(before.st_atime_ns, before.st_mtime_ns))
    second = reading("in")
    assert (second.reused, second.same_content(first)) == (False, False)


def test_adding_a_file_to_a_folder_reads_only_that_file(settled, read):
    for number in range(30):
        write(f"lake/old/{number}", str(number))
    settings = {"reuse_digests": True, "algorithm": ["sha256", "blake3"]}
    for name in ("first", "second"):
        time.sleep(0.02)
        read.clear()
        with runfacts.record("append", outputs={"lake": {"path": "lake", "incremental": True}}, **settings):
            write(f"lake/{name}", name)
    assert [name for name in read if not name.endswith(".py")] == ["second"]
    assert cli("verify", "lake").code == 0


def test_a_database_and_an_output_file_are_always_read(settled, read):
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.execute("create table orders (id)")
    assert [reading("shop.db").reused for _ in range(2)] == [False, False]
    write("in", "1")
    reading("in")
    with runfacts.record("idle", outputs={"in": "in"}, reuse_digests=True) as run:
        pass
    assert not run.manifest.run.outputs[0].reused


@pytest.mark.parametrize("content", [b"", b"\xc1", b"\x81\xa2in\x01"])
def test_a_damaged_cache_costs_only_time(settled, cache, content):
    write("in", "1")
    first = reading("in")
    for file in filter(Path.is_file, cache.rglob("*")):
        file.write_bytes(content)
    assert reading("in") == first


@pytest.mark.services
def test_only_a_new_or_replaced_object_is_fetched(settled, lake, relay):
    lake.put({f"data/{name}": name.encode() for name in "abc"})
    reading(f"{lake.url}/data", roots={"lake": lake.url})
    lake.put({"data/b": b"B"})
    relay.requests.clear()
    entry = reading(f"{lake.url}/data", roots={"lake": lake.url})
    fetched = [
        path.rpartition("/")[2] for method, path in relay.requests if method == "GET" and "?" not in path
    ]
    assert (entry.reused, fetched) == (True, ["b"])
    assert cli("verify", "out", "--root", f"lake={lake.url}").code == 0
