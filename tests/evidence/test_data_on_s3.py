"""What only a real S3 server shows: pages, markers, ETags, refusals and broken connections."""

import gzip
import os
import random
import signal
import subprocess
import sys
import time

import pytest
from blake3 import blake3

import runfacts
from runfacts.evidence.budget import Budget, UnresolvedError
from runfacts.evidence.drivers import objects
from runfacts.evidence.roots import Root, Roots
from runfacts.settings import Settings
from tests.services.places import record, verify
from tests.services.processes import LOOPBACK, free_ports
from tests.services.s3 import ALL_KEYS, BUCKET
from tests.support import write

pytestmark = pytest.mark.services

MIB = 2**20


def test_a_listing_of_several_pages_is_whole(lake, here):
    files = {f"many/{number:04}": str(number).encode() for number in range(1100)}
    lake.put(files)
    for name, content in files.items():
        write(here / "copy" / name, content)
    assert record(lake.url, "many") == record(here / "copy", "many")


def test_a_huge_folder_that_is_left_out_is_not_listed(lake, relay, monkeypatch):
    monkeypatch.setattr("runfacts.evidence.drivers.prefixes.PAGE_SIZE", 5)
    lake.put({"a.csv": b"1", "z.csv": b"2", **{f"history/{number}": b"" for number in range(100)}})
    assert record(lake.url, "*.csv")["bytes"] == 2
    assert sum("list-type" in path for _, path in relay.requests) < 10


def test_directory_markers_are_not_files(lake, here):
    lake.put({"tree/": b"", "tree/hollow/": b"", "tree/sub/": b"", "void/": b""})
    lake.put({"tree/sub/a": b"1"})
    write(here / "copy/tree/sub/a", b"1")
    (here / "copy/void").mkdir()
    for path in ("tree", "void"):
        local = record(here / "copy", path)
        assert "digests" in local
        assert record(lake.url, path) == local


def test_the_same_bytes_in_parts_have_another_etag_and_still_verify(lake):
    content = random.Random(10).randbytes(17 * MIB)
    client, where = lake.server.client, {"Bucket": BUCKET, "Key": lake.prefix + "big"}
    lake.put({"big": content})
    whole = client.head_object(**where)["ETag"]
    assert record(lake.url, "big")["digests"] == {"blake3": blake3(content).hexdigest()}

    upload = {**where, "UploadId": client.create_multipart_upload(**where)["UploadId"]}
    parts = [
        {"PartNumber": number, "ETag": client.upload_part(**upload, PartNumber=number, Body=body)["ETag"]}
        for number, body in enumerate([content[: 6 * MIB], content[6 * MIB :]], 1)
    ]
    client.complete_multipart_upload(**upload, MultipartUpload={"Parts": parts})
    assert client.head_object(**where)["ETag"] != whole
    assert verify(lake.url).code == 0


@pytest.mark.parametrize("path", ["tree/a", "tree", "tree/*", "empty"])
def test_an_unchanged_etag_is_no_pass_when_the_read_is_denied(lake, point_at, path):
    lake.put({"tree/a": b"1", "empty": b""})
    assert "digests" in record(lake.url, path)
    point_at(lake.server.endpoint, "lister")
    assert verify(lake.url).code == 2
    assert record(lake.url, path)["unresolved"] == "permission-denied"


@pytest.mark.parametrize("path", ["tree/b", "tree"])
@pytest.mark.parametrize("replacement", [b"B" * 40, b"b" * 8, b"b" * 80, None])
@pytest.mark.parametrize("part_bytes", [16, MIB])
def test_an_object_replaced_while_it_is_read_gets_no_digest(
    lake, relay, monkeypatch, path, replacement, part_bytes
):
    monkeypatch.setattr(objects, "PART_BYTES", part_bytes)
    lake.put({"tree/a": b"a", "tree/b": b"b" * 40})
    reads = iter([False, True] if part_bytes < 40 else [True])

    def replace(method, target):
        if method == "GET" and target.endswith("/tree/b") and next(reads, False):
            lake.remove("tree/b") if replacement is None else lake.put({"tree/b": replacement})

    relay.before = replace
    entry = record(lake.url, path)
    assert (entry["unresolved"], entry.get("digests")) == ("changed-while-read", None)


def test_an_object_added_while_a_prefix_is_read_gives_no_digest(lake, relay):
    lake.put({"tree/a": b"a"})
    relay.before = lambda _, target: lake.put({"tree/new": b"n"}) if target.endswith("/tree/a") else None
    assert record(lake.url, "tree")["unresolved"] == "changed-while-read"


@pytest.mark.parametrize("path", ["tree/a", "tree"])
def test_a_dropped_connection_gives_no_digest(lake, relay, path):
    lake.put({"tree/a": b"a" * 100_000})
    relay.before = lambda method, target: "cut" if method == "GET" and target.endswith("/tree/a") else None
    entry = record(lake.url, path)
    assert (entry["unresolved"], entry.get("digests")) == ("unreachable", None)


def test_a_missing_bucket_is_not_found(lake):
    assert record("s3://no-such-bucket", "a")["unresolved"] == "not-found"


def test_a_root_with_a_doubled_slash_gives_a_reason(lake):
    lake.put({"tree/a": b"1"})
    assert record(lake.url.replace("lake/", "lake//"), "tree")["unresolved"] == "name-not-a-path"


def test_an_object_with_a_content_encoding_is_hashed_as_it_is_stored(lake):
    stored = gzip.compress(b"a,b\n" * 1000)
    lake.server.client.put_object(Bucket=BUCKET, Key=lake.prefix + "a", Body=stored, ContentEncoding="gzip")
    assert record(lake.url, "a")["digests"] == {"blake3": blake3(stored).hexdigest()}


def test_a_step_stops_waiting_for_data_at_its_time_limit(lake, relay):
    relay.before = lambda *_: "hang"
    with runfacts.record("step", inputs={"a": f"{lake.url}/a"}, root=lake.url, max_hash_seconds=0.3) as run:
        pass
    assert run.manifest.run.inputs[0].unresolved == "time-limit"


def test_a_frameworks_timeout_gets_through_a_request(lake, relay):
    def time_out(*_):
        raise TimeoutError

    def hang(*_):
        os.kill(os.getpid(), signal.SIGUSR1)
        return "hang"

    relay.before = hang
    previous = signal.signal(signal.SIGUSR1, time_out)
    try:
        with (
            pytest.raises(TimeoutError),
            runfacts.record("step", inputs={"a": f"{lake.url}/a"}, root=lake.url),
        ):
            pytest.fail("the step ran after its time-out")
    finally:
        signal.signal(signal.SIGUSR1, previous)


def test_a_step_that_leaves_its_output_alone_has_a_gap(lake):
    lake.put({"in": b"1", "out": b"old"})
    declared = {"inputs": {"in": f"{lake.url}/in"}, "outputs": {"out": f"{lake.url}/out"}, "root": lake.url}
    with runfacts.record("step", **declared) as idle:
        lake.put({"in": b"2"})
    assert {gap.code for gap in idle.manifest.run.gaps} == {"output-not-written", "input-changed-during-step"}
    time.sleep(1)  # S3 tells the time in seconds
    with runfacts.record("step", **declared) as rewrite:
        lake.put({"out": b"old"})
    assert not rewrite.manifest.run.gaps


@pytest.mark.parametrize(("writes", "expected"), [(False, ["output-not-written"]), (True, [])])
def test_an_output_that_was_out_of_reach_at_first_must_still_be_written(lake, monkeypatch, writes, expected):
    def unreachable(*_):
        raise UnresolvedError("unreachable")

    lake.put({"out": b"old"})
    time.sleep(1.1)  # S3 tells the time in seconds
    with monkeypatch.context() as outage:
        outage.setattr(objects.ObjectDriver, "select", unreachable)
        with runfacts.record("step", outputs={"out": f"{lake.url}/out"}, root=lake.url) as step:
            outage.undo()
            if writes:
                lake.put({"out": b"new"})
    assert [gap.code for gap in step.manifest.run.gaps] == expected


def test_an_io_managers_own_client_reads_what_the_environment_cannot(lake, point_at):
    lake.put({"tree/a": b"1"})
    point_at(f"http://{LOOPBACK}:{free_ports(1)[0]}")
    roots = Roots(Settings())
    name, path = roots.locate(f"{lake.url}/tree", Root("io.s3", lake.url, client=lake.server.client))
    hashed = roots.source(name).select(path, None, (), Budget()).hash(["blake3"], Budget())
    assert hashed.listings == {"blake3": [("a", 1, blake3(b"1").hexdigest())]}
    other, _ = roots.locate(f"{lake.url}/tree", Root("io.other", lake.url, client=object()))
    assert roots.source(other) is not roots.source(name)


def test_wrong_keys_give_a_reason_and_are_shown_nowhere(lake, here, monkeypatch):
    lake.put({"a": b"1"})
    record(lake.url, "a")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "planted-wrong-secret")
    found = verify(lake.url.replace("://", "://planted-id:planted-pass@"))
    assert found.code == 2
    assert record(lake.url, "a")["unresolved"] == "permission-denied"
    shown = found.out + found.err + (here / "manifest.json").read_text()
    assert not [key for key in ["planted", *ALL_KEYS] if key in shown]


FORKING = """
import os, sys, runfacts
def step(name):
    url = sys.argv[1]
    with runfacts.record(name, inputs={"a": url + "/a"}, root=url, store=url + "/store", strict=True) as run:
        pass
    assert run.manifest.run.inputs[0].digests
step("before")
if os.fork() == 0:
    step("child")
    sys.exit()
assert os.wait()[1] == 0
step("after")
"""


def test_a_forked_worker_and_its_parent_both_record_in_silence(lake):
    lake.put({"a": b"1"})
    command = [sys.executable, "-c", FORKING, lake.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(lake.names("store/manifests/")) == 3
