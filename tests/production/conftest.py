import uuid

import pytest

from tests.production.gateway import gateway
from tests.production.places import MemoryFolder, S3Folder
from tests.services.s3 import client_environment, s3


@pytest.fixture(scope="package")
def s3_server():
    with s3() as server:
        yield server


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    """Send the S3 clients of this process and its children to an endpoint."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))

    def point(endpoint, identity="pipeline"):
        for name, value in client_environment(endpoint, identity).items():
            monkeypatch.setenv(name, value)

    return point


@pytest.fixture
def lake(s3_server, point_at, here):
    point_at(s3_server.endpoint)
    return S3Folder(s3_server)


@pytest.fixture
def relay(lake, point_at):
    with gateway(lake.server.port) as server:
        point_at(server.endpoint)
        yield server


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.services)])
def place(request, here):
    """An empty folder on each kind of backend."""
    return request.getfixturevalue("lake") if request.param == "s3" else MemoryFolder(uuid.uuid4().hex)
