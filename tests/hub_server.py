"""A stand-in for the Hugging Face hub on loopback, which serves folders as models."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from huggingface_hub import constants

COMMIT = "a" * 40


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *ignored):
        pass

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.asked.append(path)
        name = next((name for name in hub.models if f"/{name}/" in f"{path}/"), None)
        if name is None:
            return self._answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        files = {p.name: p.read_bytes() for p in hub.models[name].iterdir() if p.is_file()}
        if "/resolve/" not in path:
            tree = [{"type": "file", "path": n, "size": len(c), "oid": n} for n, c in files.items()]
            about = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": n} for n in files]}
            return self._answer(200, json.dumps(tree if "/tree/" in path else about).encode())
        if name in hub.gated:
            return self._answer(403, b"{}", {"X-Error-Code": "GatedRepo"})
        content = files[file := path.rpartition("/")[2]]
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
        headers, sent = {"ETag": hashlib.sha1(content).hexdigest()}, None
        if self.command == "GET":
            hub.starts.append((file, start))
            sent = hub.cut_once.pop(file, None)
        return self._answer(206 if start else 200, content[start:], headers, sent)

    do_HEAD = do_GET

    def _answer(self, status, body, headers=None, sent=None):
        self.send_response(status)
        usual = {"X-Repo-Commit": COMMIT, "Content-Length": str(len(body))}
        for key, value in (usual | (headers or {})).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body[:sent] * (self.command == "GET"))


@contextmanager
def serving_hub(models, cache, monkeypatch):
    """`gated` names models that are refused, and `cut_once` the bytes after which a file ends."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.models, hub.gated, hub.cut_once, hub.asked, hub.starts = models, set(), {}, [], []
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{hub.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
        try:
            yield hub
        finally:
            hub.shutdown()
