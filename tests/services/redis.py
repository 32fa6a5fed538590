"""A real Redis server for tests, on loopback and a free port."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.services.processes import LOOPBACK, Process, free_ports, program


@contextmanager
def redis():
    """Start a server that keeps nothing on disk, and yield its URL, without a database number."""
    [port] = free_ports(1)
    command = [program("redis-server", "Debian package: redis-server"), "--bind", LOOPBACK, "--port", port]
    with (
        tempfile.TemporaryDirectory(prefix="runfacts-redis-") as folder,
        Process([*command, "--save", ""], Path(folder, "log"), cwd=folder) as server,
    ):
        server.wait_for_port(port)
        yield f"redis://{LOOPBACK}:{port}"
