"""Data below a URL root has the entry that a local copy of it has, on any backend."""

import io
import random
import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import runfacts
from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.drivers import objects
from runfacts.evidence.roots import Roots
from runfacts.settings import Settings
from tests.services.places import record, verify
from tests.support import write

FILES = {
    "one.csv": b"a,b\n1,2\n",
    "empty": b"",
    "tree/a.csv": b"x\n1\n",
    "tree/a-b.txt": b"dash",
    "tree/a/b.csv": b"x\n2\n",
    "tree/.hidden": b"dot",
    "tree/nothing": b"",
    "tree/.git/HEAD": b"left out",
    "tree/day=1/é +%20&#.csv": b"x\n3\n",
    "tree-sibling/c.csv": b"not in the tree",
    "odd[1]/f?.csv": b"exists as written",
}


def copy_of(files, folder):
    for name, content in files.items():
        write(folder / name, content)
    return folder


@pytest.mark.parametrize(
    "path",
    [
        *("one.csv", "empty", "tree", "tree/", ".", "odd[1]", "odd[1]/f?.csv"),
        *("tree/*.csv", "tree/**/*.csv", "tree/a*", "*/c.csv", "tree/day=?/*"),
        *("absent", "tre", "one.csv/below", "absent/*.csv", "tree/*.parquet"),
    ],
)
def test_an_entry_equals_that_of_a_local_copy(place, here, path):
    place.put(FILES)
    both = ["--algorithm", "blake3", "--algorithm", "sha256"]
    local = record(copy_of(FILES, here / "copy"), path, *both)
    assert record(place.url, path, *both) == local
    assert verify(here / "copy").code == verify(place.url).code == (0 if "digests" in local else 2)


def test_random_trees_patterns_and_exclusions_agree_with_local_copies(place, here, monkeypatch):
    monkeypatch.setattr("runfacts.evidence.drivers.prefixes.PAGE_SIZE", 3)
    monkeypatch.setattr(objects, "PART_BYTES", 16)
    chance = random.Random(8)
    folders, names = ["a", "a-b", "a.b", "b", "é"], ["x.csv", "y.txt", "a.csv", ".z"]
    files = {
        "/".join([*chance.choices(folders, k=chance.randrange(4)), chance.choice(names)]): chance.randbytes(
            size
        )
        for size in range(50)
    }
    place.put(files)
    copy = copy_of(files, here / "copy")
    for path in (".", "a", "*", "a*/*.csv", "**/b/*", "*/*/x.csv", "a/**"):
        exclude = chance.sample(["a", "**/b", "*.txt", "**/*.txt", "a-b/a", "é/*"], 2)
        local = record(copy, path, exclude=exclude)
        assert record(place.url, path, exclude=exclude) == local, (path, exclude)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda place: place.put({"tree/a.csv": b"x\n9\n"}), "a.csv"),
        (lambda place: place.put({"tree/new.csv": b""}), "new.csv"),
        (lambda place: place.remove("tree/a/b.csv"), "a/b.csv"),
    ],
)
def test_a_change_after_an_earlier_listing_is_seen_and_named(place, change, named):
    place.put(FILES)
    record(place.url, "tree")
    assert verify(place.url).code == 0
    change(place)
    found = verify(place.url)
    assert found.code == 1
    assert named in found.out


def test_a_file_that_became_a_prefix_does_not_pass(place):
    place.put({"data": b""})
    record(place.url, "data")
    place.remove("data")
    place.put({"data/part": b""})
    assert verify(place.url).code == 2


@pytest.mark.parametrize(
    ("flag", "reason"), [("--max-tree-files", "too-many-files"), ("--max-file-bytes", "too-large")]
)
def test_a_limit_gives_a_reason(place, flag, reason):
    place.put(FILES)
    assert record(place.url, "tree", flag, "2")["unresolved"] == reason


@pytest.mark.parametrize("path", ["table.parquet", "parts", "table.csv"])
def test_a_table_read_in_ranges_has_the_digest_of_a_local_copy(place, here, monkeypatch, path):
    monkeypatch.setattr(objects, "PART_BYTES", 4096)
    buffer = io.BytesIO()
    pq.write_table(pa.table({"n": range(5000)}), buffer, row_group_size=1000)
    files = dict.fromkeys(["table.parquet", "parts/0.parquet", "parts/1.parquet"], buffer.getvalue())
    files["table.csv"] = "\n".join(["n", *map(str, range(5000))]).encode()
    place.put(files)
    local = record(copy_of(files, here / "copy"), path, table=True)
    assert local["table"]["rows"] >= 5000
    assert record(place.url, path, table=True) == local


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("S3://lake/prod/a/", ("lake", "a")),
        ("s3a://lake/prod//", ("lake", ".")),
        ("s3://id:key@lake/prod/a b+%41#é", ("lake", "a b+%41#é")),
        ("s3://lake/prod/year=202?/month=0?/*", ("lake", "year=202?/month=0?/*")),
        ("abfs://raw@account.invalid/in/a", ("raw", "a")),
        ("abfs://curated@account.invalid/in/a", "no-root"),
        ("s3://lake/production/a", "no-root"),
        ("s3://lake/prod/a//b", "name-not-a-path"),
        ("s3://lake/prod//a", "name-not-a-path"),
        ("s3://lake/prod/./a", "name-not-a-path"),
        ("s3://lake/prod/a/../b", "name-not-a-path"),
        ("s3://lake/prod/a?versionId=1", "name-not-a-path"),
        ("s3://lake/prod/a?/b?flag&sig=planted", "name-not-a-path"),
    ],
)
def test_a_url_is_taken_for_the_object_that_it_names_or_for_none(location, expected):
    roots = Roots(Settings(roots={"lake": "s3://lake/prod", "raw": "abfs://raw@account.invalid/in"}))
    try:
        found = roots.locate(location)
    except UnresolvedError as error:
        found = error.reason
    assert found == expected


def test_a_scheme_can_be_in_capitals(place):
    place.put({"a": b"1"})
    scheme, _, rest = place.url.partition("://")
    assert record(f"{scheme.upper()}://{rest}/", "a")["bytes"] == 1


def test_a_client_that_would_wait_for_ever_does_not_hold_a_step(here, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(MemoryFileSystem, "info", lambda *_: released.wait(60))
    monkeypatch.setattr("runfacts.evidence.drivers.prefixes.PATIENCE_SECONDS", 0.1)
    with runfacts.record("step", outputs={"a": "memory://silent/a"}, root="memory://silent") as run:
        pass
    released.set()
    assert run.manifest.run.outputs[0].unresolved == "unreachable"


def test_a_scheme_with_no_backend_gives_a_reason(here):
    assert record("nosuchscheme://bucket", "file")["unresolved"] == "no-backend"
