"""Folders in an object store that tests fill, and a look at them through the product."""

import json
from concurrent.futures import ThreadPoolExecutor

import fsspec

from tests.services.s3 import BUCKET
from tests.support import cli, write


class S3Folder:
    def __init__(self, server):
        self.server = server
        self.prefix = server.folder() + "/"
        self.url = f"s3://{BUCKET}/{self.prefix[:-1]}"

    def put(self, files):
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda name: self.server.put(BUCKET, self.prefix + name, files[name]), files))

    def remove(self, name):
        self.server.client.delete_object(Bucket=BUCKET, Key=self.prefix + name)

    def names(self, below=""):
        return [key.removeprefix(self.prefix) for key in self.server.keys(BUCKET, self.prefix + below)]

    def contents(self):
        return b"\n".join(
            name.encode() + self.server.get(BUCKET, self.prefix + name) for name in self.names()
        )


class MemoryFolder:
    """Stands for the fsspec backends other than S3."""

    def __init__(self, name):
        self.url = f"memory://{name}"
        self._files = fsspec.filesystem("memory")

    def put(self, files):
        for name, content in files.items():
            self._files.pipe_file(f"{self.url}/{name}", content)

    def remove(self, name):
        self._files.rm_file(f"{self.url}/{name}")


def record(root, path, *flags, **more):
    """Record one output below a root into manifest.json, and return its entry."""
    description = {
        "schema": "runfacts.run/v1",
        "runId": "run",
        "transformation": {"id": "step", "version": "1"},
        "inputs": [],
        "outputs": [{"id": "data", "root": "lake", "path": path, **more}],
    }
    write("run.json", json.dumps(description))
    done = cli("record", "--run", "run.json", "--out", "manifest.json", "--root", f"lake={root}", *flags)
    assert done.code in (0, 2), done.err
    with open("manifest.json") as file:
        return json.load(file)["run"]["outputs"][0]


def verify(root):
    return cli("verify", "--manifest", "manifest.json", "--root", f"lake={root}")
