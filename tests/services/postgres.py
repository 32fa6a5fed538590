"""A real PostgreSQL server for tests, on loopback and a free port."""

import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg


@contextmanager
def postgres(database="test"):
    """Start a server, and yield the URL of an empty database. Its user, `postgres`, needs no password."""
    programs = _programs()
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's temporary directories.
    with tempfile.TemporaryDirectory(prefix="runfacts-postgres-") as folder:
        launch = {"cwd": folder, "env": {"LC_ALL": "C", "PATH": os.defpath}}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            launch.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
        data, log = Path(folder, "data"), Path(folder, "log")
        port = _free_port()
        with log.open("wb") as output:
            launch.update(stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            create = [programs / "initdb", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
            if subprocess.run(create, check=False, **launch).returncode:
                raise RuntimeError(f"initdb failed:\n{log.read_text()}")
            options = ["-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]  # no Unix socket, no fsync
            server = subprocess.Popen([programs / "postgres", "-D", data, *options], **launch)
        try:
            address = f"postgresql://postgres@127.0.0.1:{port}"
            with _connect_when_up(f"{address}/template1", server, log) as connection:
                connection.execute(f'CREATE DATABASE "{database}"')
            yield f"{address}/{database}"
        finally:
            server.send_signal(signal.SIGQUIT)  # at once: the data is thrown away
            server.wait()


def _programs():
    """Debian keeps the server's programs off the PATH."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if found is None:
        raise RuntimeError(
            "these tests need PostgreSQL's `initdb` and `postgres` (Debian package: postgresql)"
        )
    return Path(found).resolve().parent


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _connect_when_up(url, server, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return psycopg.connect(url, autocommit=True)
        except psycopg.OperationalError:
            time.sleep(0.05)
    raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")
