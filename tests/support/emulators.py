"""GCS and S3 on loopback, each behind a relay that records the requests and can spoil one."""

import http.client
import os
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from urllib.parse import quote, unquote

import parts

from shardsmith.io import storage


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple = ()


class Server(ThreadingHTTPServer):
    """Gives each request to `answer`. For None, it hangs up."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Tests kill its clients."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() != "expect"}
        if (reply := self.server.answer(Request(self.command, self.path, headers, body))) is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        given = {name.lower(): value for name, value in reply.headers}
        for name, value in {"content-length": len(reply.body), **given}.items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)
        self.close_connection = self.command != "HEAD" and int(given.get("content-length", 0)) > len(reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _serve  # noqa: N815


class Emulator(Server):
    def __init__(self, scheme):
        super().__init__()
        self.scheme, self.behind = scheme, parts.free_port()
        self.requests, self.meddle, self._deleting = [], None, threading.Lock()

    def answer(self, request):
        self.requests.append(request._replace(path=unquote(request.path), body=b""))
        return self.meddle(request) if self.meddle else self.forward(request)

    def forward(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.behind)
        try:
            # Moto, unlike S3, brings a version back if another one of that key is deleted at the same moment.
            with self._deleting if request.method == "DELETE" else nullcontext():
                connection.request(request.method, request.path, request.body, request.headers)
                reply = connection.getresponse()
            return Reply(reply.status, reply.read(), reply.getheaders())
        finally:
            connection.close()

    @contextmanager
    def meddling(self, meddle):
        with mock.patch.object(self, "meddle", meddle):
            yield

    def bucket(self):
        name = f"b{uuid.uuid4().hex[:12]}"
        gcs = Request("POST", "/storage/v1/b", {"content-type": "application/json"}, b'{"name": "%s"}' % name.encode())
        assert self.forward(gcs if self.scheme == "gs" else Request("PUT", f"/{name}", {}, b"")).status == 200
        return f"{self.scheme}://{name}"

    def put(self, uri, content):
        """As a user's own tool would, and so not through Shardsmith."""
        bucket, _, key = uri.partition("://")[2].partition("/")
        headers = {"content-type": "application/octet-stream"}
        gcs = Request("POST", f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(key)}", headers, content)
        s3 = Request("PUT", f"/{bucket}/{quote(key)}", headers | {"authorization": "AWS testing:unsigned"}, content)
        assert self.forward(gcs if self.scheme == "gs" else s3).status == 200

    def upload(self, folder, uri):
        files = [file for file in Path(folder).rglob("*") if file.is_file()]
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda file: self.put(f"{uri}/{file.relative_to(folder)}", file.read_bytes()), files))
        return uri


@contextmanager
def gcs(folder):
    with Emulator("gs") as relay:
        address = f"http://127.0.0.1:{relay.port}"
        flags = f"-scheme http -host 127.0.0.1 -port {relay.behind} -backend memory -log-level error".split()
        with (
            parts.running([parts.fake_gcs_server(), *flags, "-external-url", address], relay.behind, folder / "log"),
            mock.patch.dict(os.environ, STORAGE_EMULATOR_HOST=address),
        ):
            yield relay


@contextmanager
def s3(folder):
    with Emulator("s3") as relay:
        variables = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        with (
            parts.running([parts.moto_server(), "-H", "127.0.0.1", "-p", relay.behind], relay.behind, folder / "log"),
            mock.patch.dict(os.environ, variables),
        ):
            yield relay


def shards_in(summary):
    """A published version's shards, on any store."""
    assert summary["status"] == "published", summary["error"]
    files = [entry.uri for entry in storage.walk(summary["path"]) if entry.uri.endswith(".tfrecord")]
    return {uri.rpartition("/")[2]: storage.read(uri) for uri in files}
