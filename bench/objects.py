"""Hashing objects in S3 beside a plain download of them, and what a step costs with its store there.

The server is SeaweedFS on loopback. Downloads go to memory where possible, and the faster one counts.
"""

import json
import os
import random
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import REPOSITORY, RUNFACTS, call, command, heading, row, scratch, side_by_side

import runfacts

sys.path.insert(0, str(REPOSITORY))

from tests.services.gateway import gateway
from tests.services.s3 import BUCKET, client_environment, s3

KIB, MIB = 2**10, 2**20
SHAPES = {
    "one object of 1 GiB": (1, 1024 * MIB),
    "400 objects of 1 MiB": (400, MIB),
    "1,500 objects of 4 KiB": (1500, 4 * KIB),
}
DOWNLOADS = {
    "s3fs": """
import sys, tempfile, s3fs
bucket, prefix, parent = sys.argv[1:]
with tempfile.TemporaryDirectory(dir=parent) as folder:
    s3fs.S3FileSystem().get(f"{bucket}/{prefix}/", folder, recursive=True)
""",
    # The transfer manager is what `aws s3 cp --recursive` uses.
    "boto3": """
import os, sys, tempfile, boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
bucket, prefix, parent = sys.argv[1:]
client = boto3.client("s3")
pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix + "/")
keys = pages.search("Contents[].Key")
manager = create_transfer_manager(client, TransferConfig())
with tempfile.TemporaryDirectory(dir=parent) as folder, manager as pool:
    for download in [pool.download(bucket, key, os.path.join(folder, os.path.basename(key))) for key in keys]:
        download.result()
""",
}


def upload(server, count, size):
    prefix, chance = server.folder(), random.Random(size)
    content = b"".join(chance.randbytes(min(size, MIB)) for _ in range(0, size, MIB))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: server.put(BUCKET, f"{prefix}/{number:05}", content), range(count)))
    return prefix


def hashing(server, folder):
    fast = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()
    for shape, (count, size) in SHAPES.items():
        prefix = upload(server, count, size)
        description = {
            "schema": "runfacts.run/v1",
            "runId": "bench",
            "transformation": {"id": "bench", "version": "1"},
            "inputs": [],
            "outputs": [{"id": "data", "root": "lake", "path": prefix}],
        }
        (folder / "run.json").write_text(json.dumps(description))
        record = [
            RUNFACTS,
            "record",
            "--run",
            "run.json",
            "--out",
            "out.json",
            "--root",
            f"lake=s3://{BUCKET}",
        ]
        peers = [command([sys.executable, "-c", code, BUCKET, prefix, fast]) for code in DOWNLOADS.values()]
        ours, *theirs = side_by_side(command(record, cwd=folder), *peers, rounds=3)
        times = {peer: measure.seconds for peer, measure in zip(DOWNLOADS, theirs, strict=True)}
        detail = f"{ours.seconds:.2f} s and {ours.megabytes:.0f} MB; "
        detail += ", ".join(f"{peer} {seconds:.2f} s" for peer, seconds in times.items())
        ratio = ours.seconds / min(times.values())
        row(f"Record {shape}, to the faster download", ratio, "x", detail, at_most=1.2)


def steps(server, folder):
    os.chdir(folder)
    Path("raw").write_text("raw")

    def step(store, name="second", source="first"):
        with runfacts.record(name, inputs={source: source}, outputs={name: name}, store=store, strict=True):
            Path(name).write_text(name)

    remote = f"s3://{BUCKET}/{server.folder()}"
    for store in ("local", remote):
        step(store, "first", "raw")
    there, here = side_by_side(call(lambda: step(remote)), call(lambda: step("local")), rounds=100)
    detail = f"one input, one output; {here.seconds * 1000:.0f} ms with a local store"
    row("A step with its store in S3", there.seconds * 1000, " ms", detail)

    with gateway(server.port) as relay:
        os.environ.update(client_environment(relay.endpoint))
        step(remote)
        markers = sum(method == "PUT" and "/index/" in path for method, path in relay.requests)
        writes = sum(method == "PUT" for method, _ in relay.requests) - markers
        reads = len(relay.requests) - markers - writes
        detail = f"after 100 earlier runs: {writes} records, {markers} index markers, {reads} look-ups"
        row("That step's requests", len(relay.requests), "", detail, at_most=12)


if __name__ == "__main__":
    heading("Object stores")
    with s3() as running, scratch() as name:
        os.environ.update(running.environment())
        hashing(running, Path(name))
        steps(running, Path(name))
