"""A stand-in for the Hugging Face Hub on 127.0.0.1, which serves folders to the real client."""

import hashlib
import json
import re
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote, urlsplit

_INFO = re.compile(r"/api/datasets/(?P<name>[^/]+/[^/]+)(/revision/(?P<revision>.+))?")
_FILE = re.compile(r"/datasets/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.datasets = {}  # by name, the folder of each revision
        self.gated, self.cut_off = set(), set()  # names of datasets, and of files
        self.sent = []  # each file's name and bytes

    def add(self, name, folder, revision="main"):
        self.datasets.setdefault(name, {})[revision] = folder.resolve()
        return f"hf://datasets/{name}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        asked = _INFO.fullmatch(path) or _FILE.fullmatch(path)
        if not asked or asked["name"] not in hub.datasets:
            return self.answer(404, X_Error_Code="RepoNotFound")
        folders = hub.datasets[asked["name"]]
        commits = {name: hashlib.sha1(name.encode()).hexdigest() for name in folders}
        wanted = asked["revision"] or "main"
        revision = next((name for name in folders if wanted in (name, commits[name])), None)
        if revision is None:
            return self.answer(404, X_Error_Code="RevisionNotFound")
        folder, commit = folders[revision], commits[revision]
        if asked.re is _INFO:
            files = [file.relative_to(folder) for file in folder.rglob("*") if file.is_file()]
            siblings = [{"rfilename": file.as_posix()} for file in files]
            info = {"id": asked["name"], "sha": commit, "siblings": siblings}
            return self.answer(200, json.dumps(info).encode())
        if asked["name"] in hub.gated:  # as on the Hub, anyone may list it
            return self.answer(401, X_Error_Code="GatedRepo")
        body = (folder / asked["file"]).read_bytes()
        if self.command == "GET":
            hub.sent.append((asked["file"], len(body)))
        sent = 0 if asked["file"] in hub.cut_off else None
        return self.answer(
            200, body, sent, ETag=hashlib.sha1(body).hexdigest(), X_Repo_Commit=commit
        )

    do_HEAD = do_GET


@contextmanager
def serving():
    with Hub() as hub:
        Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
