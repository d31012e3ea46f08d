"""An S3 server and a web server on loopback. Each admits only those who know `SECRET`."""

import base64
import contextlib
import logging
import os
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

SECRET = "Pl4ntedS3cret"
LOGIN = f"ann:{SECRET}"
SIGNATURE = f"?expires=9&sig={SECRET}%2F%3D"
_BASIC = base64.b64encode(LOGIN.encode()).decode()


def assert_no_secret(*texts, folder=None):
    """Search the texts, and every name and byte below the folder."""
    found = [str(text).encode() for text in texts]
    for path in Path(folder).rglob("*") if folder else ():
        found += [bytes(path), path.read_bytes() if path.is_file() else b""]
    for content in found:
        assert SECRET.encode() not in content
        assert _BASIC.encode() not in content


@contextlib.contextmanager
def _serving(server):
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class S3:
    """moto, behind a gate. `refuses(method, path)` may turn away more requests."""

    def __init__(self):
        from moto.server import create_backend_app

        self._moto, self.refuses = create_backend_app("s3"), lambda method, path: False

    def __call__(self, request, respond):
        from werkzeug import Response

        is_known = f"id{SECRET}/" in request.get("HTTP_AUTHORIZATION", "")
        if is_known and not self.refuses(request["REQUEST_METHOD"], request["PATH_INFO"]):
            return self._moto(request, respond)
        # `Response` leaves the body out of an answer to HEAD. With one, a client fails at random.
        body = f"<Error><Code>AccessDenied</Code><Message>{SECRET}</Message></Error>"
        return Response(body, 403, mimetype="application/xml")(request, respond)


@contextlib.contextmanager
def s3_server():
    """Yield the server, with its storage `options` and a client `fs` of the test's own."""
    import s3fs
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        s3 = S3()
        server = make_server("127.0.0.1", 0, s3, threaded=True)
        s3.options = {
            "key": f"id{SECRET}",
            "secret": SECRET,
            "endpoint_url": f"http://127.0.0.1:{server.server_port}",
        }
        s3.fs = s3fs.S3FileSystem(**s3.options, use_listings_cache=False)
        with _serving(server):
            yield s3


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def send_head(self):
        web, file = self.server, Path(self.translate_path(self.path))
        if not (self.path.endswith(SIGNATURE) or _BASIC in self.headers.get("Authorization", "")):
            return self.send_error(403)
        if web.status or (file.is_dir() and not web.lists):
            return self.send_error(web.status or 404)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not (asked and web.ranges and file.is_file()):
            web.sent += file.stat().st_size if file.is_file() and self.command == "GET" else 0
            return super().send_head()
        with file.open("rb") as content:
            data = content.read(int(asked[2]) + 1 - content.seek(int(asked[1])))
        web.sent += len(data)
        self.send_response(206)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
        return None

    def send_header(self, keyword, value):
        if keyword != "Last-Modified" or self.server.dates:
            super().send_header(keyword, value)


class Web(ThreadingHTTPServer):
    """Serves a folder. Its switches make it a plainer server, or one that fails."""

    ranges = lists = dates = True
    status = sent = 0

    def handle_error(self, *_):
        pass  # a client may hang up once it has the first bytes

    def with_login(self, name):
        return f"http://{LOGIN}@127.0.0.1:{self.server_port}/{name}"

    def signed(self, name):
        return self.public(name) + SIGNATURE

    def public(self, name):
        return f"http://127.0.0.1:{self.server_port}/{name}"


@contextlib.contextmanager
def web_server(folder):
    web = Web(("127.0.0.1", 0), partial(_Handler, directory=folder))
    with _serving(web):
        yield web
