"""An HTTP relay in front of the tests' S3 server, to count requests and to break some of them."""

import http.client
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.services.processes import LOOPBACK


class Gateway(ThreadingHTTPServer):
    """`before(method, path)` is called for each request. It can return "cut" or "hang"."""

    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__((LOOPBACK, 0), _Relay)
        self.upstream_port = upstream_port
        self.endpoint = f"http://{LOOPBACK}:{self.server_port}"
        self.requests = []
        self.before = lambda method, path: None
        self.closing = threading.Event()


class _Relay(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.read_body()
        self.server.requests.append((self.command, self.path))
        fault = self.server.before(self.command, self.path)
        self.close_connection = fault is not None
        if fault == "hang":
            self.server.closing.wait()
            return
        upstream = http.client.HTTPConnection(LOOPBACK, self.server.upstream_port)
        upstream.request(self.command, self.path, body, dict(self.headers))
        answer = upstream.getresponse()
        content = answer.read()
        upstream.close()
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        if answer.getheader("Content-Length") is None:
            self.send_header("Content-Length", len(content))
        with suppress(ConnectionError):
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self):
        """As it was sent, since the request's signature covers how. Arrow uploads in chunks."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body, size = b"", None
        while size != 0:
            line = self.rfile.readline()
            size = int(line, 16)
            body += line + self.rfile.read(size + 2)
        return body

    def log_message(self, *_):
        pass


@contextmanager
def gateway(upstream_port):
    with Gateway(upstream_port) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
