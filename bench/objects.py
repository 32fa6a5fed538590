"""Hashing objects in S3 beside a plain download of them, and what a step costs with its store there.

The server is SeaweedFS on loopback. The download is the `get` of s3fs, to files in memory where possible.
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

from tests.production.gateway import gateway
from tests.services.s3 import BUCKET, client_environment, s3

KIB, MIB = 2**10, 2**20
SHAPES = {"one 1 GiB object": (1, 1024 * MIB), "400 x 1 MiB": (400, MIB), "1,500 x 4 KiB": (1500, 4 * KIB)}
DOWNLOAD = """
import sys, tempfile, s3fs
with tempfile.TemporaryDirectory(dir=sys.argv[2]) as folder:
    s3fs.S3FileSystem().get(sys.argv[1], folder, recursive=True)
"""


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
        ours, plain = side_by_side(
            command(record, cwd=folder),
            command([sys.executable, "-c", DOWNLOAD, f"s3://{BUCKET}/{prefix}/", fast]),
            rounds=3,
        )
        detail = f"{ours.seconds:.2f} s and {ours.megabytes:.0f} MB, against {plain.seconds:.2f} s"
        row(f"record / download, {shape}", ours.seconds / plain.seconds, "x", detail, at_most=1.2)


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
    row("a step with its store in S3", there.seconds * 1000, " ms", detail)

    with gateway(server.port) as relay:
        os.environ.update(client_environment(relay.endpoint))
        step(remote)
        row("that step's requests", len(relay.requests), "", "after 100 earlier runs")


if __name__ == "__main__":
    heading("Object stores")
    with s3() as running, scratch() as name:
        os.environ.update(running.environment())
        hashing(running, Path(name))
        steps(running, Path(name))
