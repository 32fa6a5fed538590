"""A real S3 server for tests: SeaweedFS, on loopback and free ports, with the keys of deploy/s3.json."""

import json
import os
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session

from tests.services.processes import LOOPBACK, Process, free_ports, program

BUCKET = "lake"  # every server starts with it
_IDENTITIES = [
    *json.loads((Path(__file__).parents[2] / "deploy" / "s3.json").read_text())["identities"],
    {
        "name": "lister",  # sees names, and may read nothing
        "credentials": [{"accessKey": "demo-lister-key-id", "secretKey": "demo-lister-secret-key"}],
        "actions": ["List"],
    },
]
_KEYS = {identity["name"]: identity["credentials"][0] for identity in _IDENTITIES}
ALL_KEYS = [key for pair in _KEYS.values() for key in pair.values()]
_PORT_FLAGS = [
    f"-{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")
]


def client_environment(endpoint, identity="pipeline"):
    """Variables that send every S3 client to `endpoint`, and keep it from the user's own AWS set-up."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": _KEYS[identity]["accessKey"],
        "AWS_SECRET_ACCESS_KEY": _KEYS[identity]["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": LOOPBACK,
        "no_proxy": LOOPBACK,
    }


class S3Server:
    """Can be stopped and started again: its address and its objects stay."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._ports = free_ports(len(_PORT_FLAGS))
        self._process = None
        self.port = self._ports[0]
        self.endpoint = f"http://{LOOPBACK}:{self.port}"
        self.client = botocore.session.Session().create_client(
            "s3",
            endpoint_url=self.endpoint,
            region_name="us-east-1",
            aws_access_key_id=_KEYS["pipeline"]["accessKey"],
            aws_secret_access_key=_KEYS["pipeline"]["secretKey"],
            config=botocore.config.Config(
                retries={"total_max_attempts": 1}, max_pool_connections=16, proxies={}
            ),
        )

    def environment(self, identity="pipeline"):
        return client_environment(self.endpoint, identity)

    def bucket(self, name=None):
        """Make a bucket, and return its name."""
        name = name or self.folder()
        self.client.create_bucket(Bucket=name)
        return name

    def folder(self):
        """The name of a folder in BUCKET that nothing uses yet."""
        return f"test-{uuid.uuid4().hex[:12]}"

    def put(self, bucket, key, content):
        self.client.put_object(Bucket=bucket, Key=key, Body=content)

    def get(self, bucket, key):
        return self.client.get_object(Bucket=bucket, Key=key)["Body"].read()

    def keys(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def start(self):
        (self._folder / "s3.json").write_text(json.dumps({"identities": _IDENTITIES}))
        command = [
            program("weed", "conda-forge package: seaweedfs"),
            f"-logdir={self._folder}",
            "server",
            "-dir=.",
            f"-ip={LOOPBACK}",
            f"-ip.bind={LOOPBACK}",
            *(f"{flag}={port}" for flag, port in zip(_PORT_FLAGS, self._ports, strict=True)),
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3.sock",
            "-filer.localSocket=filer.sock",
            "-master.telemetry=false",
            "-master.electionTimeout=200ms",
            "-master.heartbeatInterval=50ms",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=2000",  # each bucket takes several
            "-volume.minFreeSpace=100MiB",
        ]
        self._process = Process(command, self._folder / "log", cwd=self._folder)
        self._process.wait_for_port(self.port)
        self._process.wait_until(self._keeps_objects)

    def stop(self):
        """Kill the server, as a crash would."""
        if self._process:
            self._process.stop()
        for port in self._ports:  # it leaves sockets there, whatever it is told
            for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                socket.unlink()

    def _keeps_objects(self):
        try:
            if not any(bucket["Name"] == BUCKET for bucket in self.client.list_buckets()["Buckets"]):
                self.bucket(BUCKET)
            for _ in range(2):  # after its very first write, SeaweedFS 4.18 holds all others for 15 s
                self.put(BUCKET, "ready", b"yes")
            return self.get(BUCKET, "ready") == b"yes"
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False


@contextmanager
def s3():
    """Start a server, and yield it."""
    with tempfile.TemporaryDirectory(prefix="runfacts-s3-") as folder:
        server = S3Server(folder)
        try:
            server.start()
            yield server
        finally:
            server.stop()
