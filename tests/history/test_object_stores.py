"""Every question gets the same answer from an object store as from a directory."""

import os
import shutil
import uuid

import pytest

from tests.history.pipeline import begin, line_of_three
from tests.support import cli, write

QUESTIONS = [
    "log",
    "log run:tue",
    "show report",
    "which out/daily",
    "trace report",
    "impact raw.csv",
    "why report",
    "verify report --chain",
    "verify run:mon",
    "compare run:mon run:tue",
]


@pytest.fixture(params=["memory", pytest.param("s3", marks=pytest.mark.services)])
def url(request, here, monkeypatch):
    if request.param == "memory":
        yield f"memory://{uuid.uuid4().hex}"
        return
    from tests.services.s3 import BUCKET, s3

    with s3() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield f"s3://{BUCKET}/{server.folder()}"


def test_the_answers_are_those_of_a_local_store(url):
    line_of_three("mon")
    write("raw.csv", "2")
    line_of_three("tue")
    begin("mail", run="wed").end("failed")
    expected = [cli(*question.split()) for question in QUESTIONS]
    assert [answer.code for answer in expected] == [0] * 8 + [1, 1]

    assert cli("sync", ".runfacts", url).code == 0
    shutil.rmtree(".runfacts")
    assert [cli(*question.split(), "--store", url) for question in QUESTIONS] == expected
    assert not os.path.exists(".runfacts")
