"""A stand-in for the Hugging Face hub on this machine, for the real client."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import urllib.parse
import zlib

from huggingface_hub import constants

_FILE = re.compile(r"/(?P<name>.+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")
_INFO = re.compile(r"/api/models/(?P<name>.+?)(/revision/(?P<revision>[^/]+))?(?P<file>)")


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = urllib.parse.urlsplit(self.path).path
        asked = _FILE.fullmatch(path) or _INFO.fullmatch(path)
        revision = urllib.parse.unquote(asked["revision"] or "main")
        commit = self.server.revisions.get(asked["name"], {}).get(revision)
        status, code, body = self._answer(asked["name"], commit, asked["file"])
        status = self.server.failing.get("*", status)
        if (status := self.server.failing.get(asked["file"], status)) is None:
            return b""  # Hangs up.
        body = body if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", zlib.crc32(body))
        if commit:
            self.send_header("X-Repo-Commit", commit)
        if code and status < 429 and not self.server.is_mirror:
            self.send_header("X-Error-Code", code)
        self.end_headers()
        self.server.after_answer()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def _answer(self, name, commit, file):
        if name not in self.server.revisions:
            return 401, "RepoNotFound", b""
        if not commit:
            return 404, "RevisionNotFound", b""
        if not file:
            return 200, None, json.dumps({"id": name, "sha": commit}).encode()
        token = self.server.tokens.get(name)
        if token and (sent := self.headers["Authorization"]) != f"Bearer {token}":
            return 403 if sent else 401, "GatedRepo", b""
        body = self.server.commits[commit].get(file)
        return (404, "EntryNotFound", b"") if body is None else (200, None, body)

    def log_message(self, *arguments):
        pass


class Hub(http.server.HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.revisions, self.commits = {}, {}
        self.tokens = {}  # by the name of a gated model
        self.failing = {}  # statuses by file; "" stands for the API, and "*" for everything
        self.is_mirror = False  # which does not say why it refuses
        self.after_answer = lambda: None

    def push(self, name, files, *refs):
        """Commits a folder, or contents by name, to the main branch. Returns the commit."""
        if not isinstance(files, dict):
            paths = (path for path in files.rglob("*") if path.is_file())
            files = {str(path.relative_to(files)): path.read_bytes() for path in paths}
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.revisions.setdefault(name, {}).update(dict.fromkeys((commit, "main", *refs), commit))
        return commit


@contextlib.contextmanager
def serve_hub(cache, monkeypatch):
    from huggingface_hub import hf_api

    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(cache / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)  # between the client's tries
        try:
            yield server
        finally:
            server.shutdown()
