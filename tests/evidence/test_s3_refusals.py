"""What Amazon answers and the tests' S3 server never does, from a stand-in on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import boto3
import fsspec.config
import pytest

from runfacts.errors import StoreError
from runfacts.objectstore import open_bucket, s3
from runfacts.objectstore.bucket import RemoteError, result
from runfacts.store.remote_backend import ObjectBackend
from tests.services.places import record
from tests.services.processes import LOOPBACK
from tests.support import write

OBJECTS = {"out": b"", "out/part-0": b"rows"}


class _Amazon(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        address = urlsplit(self.path)
        self.key, self.query = address.path[1:].partition("/")[2], dict(parse_qsl(address.query))
        status, body = self.server.intercept(self) or self.usual_answer()
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("Last-Modified", "Mon, 01 Jan 2024 00:00:00 GMT")
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_HEAD = answer

    def usual_answer(self):
        if self.key:
            return (200, OBJECTS[self.key]) if self.key in OBJECTS else refusal(404, "NoSuchKey")
        contents = "".join(
            f"<Contents><Key>{key}</Key><Size>{len(data)}</Size>"
            "<LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            for key, data in OBJECTS.items()
            if key.startswith(self.query.get("prefix", ""))
        )
        return listing(f"<IsTruncated>false</IsTruncated>{contents}")

    def log_message(self, *_):
        pass


def refusal(status, code):
    return status, f"<Error><Code>{code}</Code></Error>".encode()


def listing(content):
    return 200, f"<ListBucketResult>{content}</ListBucketResult>".encode()


@pytest.fixture
def amazon(point_at, here):
    """`intercept(request)` can return a status and a body in place of the usual ones."""
    with ThreadingHTTPServer((LOOPBACK, 0), _Amazon) as server:
        server.intercept = lambda request: None
        server.endpoint = f"http://{LOOPBACK}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        point_at(server.endpoint)
        yield server
        server.shutdown()


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr(s3, "_THROTTLED_PAUSES_SECONDS", (0, 0))
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


@contextmanager
def failing_with(failure):
    with pytest.raises(RemoteError) as caught:
        yield
    assert caught.value.failure == failure


@pytest.mark.parametrize(("most", "tries"), [(None, 9), ("1", 1), ("12", 12)])
def test_slow_down_is_tried_again_as_often_as_the_user_says(amazon, no_pauses, monkeypatch, most, tries):
    if most:
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", most)
    seen = []
    amazon.intercept = lambda request: seen.append(request.key) or refusal(503, "SlowDown")
    with pytest.raises(StoreError, match="too busy"):
        ObjectBackend("s3://lake", 60).read("out", 10)
    assert len(seen) == tries
    assert record("s3://lake", "out/part-0")["unresolved"] == "throttled"


def test_a_burst_of_slow_downs_costs_no_digest(amazon, no_pauses):
    refusals = [refusal(503, "SlowDown")] * 5
    amazon.intercept = lambda request: request.key == "out/part-0" and refusals and refusals.pop()
    assert record("s3://lake", "out")["bytes"] == 4
    assert not refusals


def test_an_empty_page_is_not_the_end_of_a_listing(amazon):
    empty = listing("<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>")
    amazon.intercept = lambda request: not request.key and "continuation-token" not in request.query and empty
    entry = record("s3://lake", "out")
    assert (entry["kind"], entry["bytes"]) == ("directory", 4)


def test_a_bucket_that_lives_long_picks_up_rotated_keys(amazon, monkeypatch, here):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(here / "keys"))
    bucket = open_bucket("s3://lake")
    for key in ("first", "second"):
        write("keys", f"[default]\naws_access_key_id = {key}\naws_secret_access_key = dummy\n")
        amazon.intercept = lambda request, key=key: (
            f"={key}/" not in request.headers["Authorization"] and refusal(400, "ExpiredToken")
        )
        assert result(bucket.head("out/part-0")).size == 4


@pytest.mark.parametrize("borrowed", [False, True])
@pytest.mark.parametrize(("code", "failure"), [("ExpiredToken", "permission-denied"), ("Odd", "unreadable")])
def test_a_refused_head_is_asked_again_for_its_cause(amazon, borrowed, code, failure):
    amazon.intercept = lambda request: refusal(400, code)
    client = boto3.Session().client("s3", endpoint_url=amazon.endpoint) if borrowed else None
    with failing_with(failure):
        result(open_bucket("s3://lake", client).head("out"))


def test_a_glob_in_a_directory_bucket_lists_whole_folders(amazon, monkeypatch):
    assert open_bucket("s3://lake--use1-az4--x-s3").folders_only
    assert not open_bucket("s3://lake").folders_only
    # By its real name, botocore would address such a bucket through a host of its own.
    bucket = open_bucket("s3://lake")
    bucket.folders_only = True
    monkeypatch.setattr("runfacts.objectstore.open_bucket", lambda *_: bucket)
    amazon.intercept = lambda request: request.query.get("prefix", "/")[-1] != "/" and refusal(400, "Invalid")
    assert record("s3://lake", "out/part-*")["bytes"] == 4


def test_requester_pays_is_sent(amazon, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"requester_pays": True})
    amazon.intercept = lambda request: "x-amz-request-payer" not in request.headers and refusal(403, "Denied")
    assert record("s3://lake", "out")["bytes"] == 4


def test_an_access_points_arn_is_the_bucket():
    arn, asked = "arn:aws:s3:eu-west-1:123456789012:accesspoint/sales", []

    class Client:
        def delete_objects(self, **fields):
            asked.append(fields)
            return {}

    result(open_bucket(f"s3://{arn}/exports", Client()).delete(["a.csv"]))
    assert asked == [{"Bucket": arn, "Delete": {"Objects": [{"Key": "exports/a.csv"}], "Quiet": True}}]
