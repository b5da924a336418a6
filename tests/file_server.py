"""A file server on loopback that fails on request."""

import base64
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    """`fault(file, count)` says how a file's nth request fails: not at all (None), by a status,
    or by "drop", "silence", "cut", "cut quietly" (with no length to tell by) or "flip"."""

    request_queue_size = 64

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}/my data"
        self.ranges, self.login, self.query, self.missing = True, None, "", 404
        self.signature = None  # A query, to which every request is first redirected.
        self.fault = lambda file, count: None
        self.requests, self.faults, self.sent = [], [], []
        self.lock, self.closing = threading.Lock(), threading.Event()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *ignored):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        file = unquote(address.path).removeprefix("/my data/")
        with server.lock:
            server.requests.append(file)
            fault = server.fault(file, server.requests.count(file))
            server.faults += [fault] if fault else []
        login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        if server.signature and not address.query:
            self.send_response(302)
            self.send_header("Location", f"{address.path}?{server.signature}")
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif (login.decode() or None, address.query) != (server.login, server.query):
            self._answer(403)
        elif fault in ("drop", "silence"):
            server.closing.wait(10 if fault == "silence" else 0)
            self.close_connection = True
        elif isinstance(fault, int):
            self._answer(fault)
        elif not (server.folder / file).is_file():
            self._answer(server.missing)
        else:
            self._send_file((server.folder / file).read_bytes(), fault)

    do_HEAD = do_GET

    def _send_file(self, content, fault):
        if not (self.server.ranges and "Range" in self.headers):
            return self._answer(200, content, fault)
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = content[first : last + 1]
        return self._answer(206 if part else 416, part, fault)

    def _answer(self, status, body=b"", fault=None):
        self.send_response(status)
        if fault != "cut quietly":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if fault in ("cut", "cut quietly"):
            body, self.close_connection = body[: len(body) // 2], True
        elif fault == "flip":
            body = bytes([body[0] ^ 1]) + body[1:]
        if self.command == "GET":
            self.server.sent.append(len(body))
            self.wfile.write(body)


@contextmanager
def serving(folder):
    with FileServer(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
