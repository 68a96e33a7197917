import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants


class Hub(ThreadingHTTPServer):
    """The Hub's listing and download routes for data sets, on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequest)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.commits = {}  # (repo, revision) -> commit
        self.files = {}  # commit -> {name: bytes or Path}
        self.downloads = []
        self.cuts = {}  # file name -> how many of its next downloads break off half way
        self.state = "up"  # or "down" (hangs up) or "silent" (never answers)
        self.closing = threading.Event()

    def publish(self, repo, files):
        """Make `files` the newest commit of `repo`, and return that commit."""
        commit = hashlib.sha1(f"{repo} {len(self.files)}".encode()).hexdigest()
        self.files[commit] = dict(files)
        self.commits[repo, "main"] = self.commits[repo, commit] = commit
        return commit

    def publish_metaicl(self, folder):
        files = {f"data/{p.relative_to(folder).as_posix()}": p for p in folder.glob("*/*.jsonl")}
        return self.publish("allenai/metaicl-data", {"README.md": b"", **files})


class HubRequest(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        if hub.state == "silent":
            hub.closing.wait()
        if hub.state != "up":
            return
        listing = re.fullmatch(r"/api/datasets/([^/]+/[^/]+)(?:/revision/(.+))?", path)
        download = re.fullmatch(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)", path)
        route = listing or download
        commit = route and hub.commits.get((route[1], route[2] or "main"))
        if not commit:
            self.reply(404, {"X-Error-Code": "RepoNotFound"})
        elif listing:
            siblings = [{"rfilename": name} for name in hub.files[commit]]
            body = json.dumps({"id": route[1], "sha": commit, "siblings": siblings})
            self.reply(200, {"Content-Type": "application/json"}, body.encode())
        else:
            self.send_file(commit, route[3])

    do_HEAD = do_GET

    def send_file(self, commit, name):
        hub = self.server
        content = hub.files[commit].get(name)
        if content is None:
            self.reply(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
            return
        body = content.read_bytes() if isinstance(content, Path) else content
        headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha1(body).hexdigest()}"'}
        cut = False
        if self.command == "GET":
            hub.downloads.append(name)
            if cut := hub.cuts.get(name, 0) > 0:
                hub.cuts[name] -= 1
        self.reply(200, headers, body, cut)

    def reply(self, status, headers, body=b"", cut=False):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache of Shotcaller's own."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("SHOTCALLER_CACHE", str(folder))
    return folder


@pytest.fixture
def hub(cache, monkeypatch):
    """A loopback Hub that the real client talks to, in this process and in its children."""
    server = Hub()
    for name, value in {
        "HF_HUB_CACHE": str(cache / "huggingface"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(constants, name, value)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.closing.set()
    server.shutdown()
    server.server_close()


class MetaiclFolder:
    """Writes tasks in MetaICL's layout. Every row of every task is different."""

    def __init__(self, root):
        self.root = root

    @staticmethod
    def rows(name, part, count, options=("no", "yes")):
        return [
            {
                "task": name,
                "input": f" A sentence of some length, number {index} in {part} of {name}.",
                "output": options[index % len(options)] if options else f"answer {index}",
                "options": list(options),
            }
            for index in range(count)
        ]

    def write(self, name, suffix, rows):
        path = self.root / name / f"{name}_{suffix}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
        return path

    def add(self, *names, options=("no", "yes"), train=None, test=None):
        for name in names:
            for seed in (100, 13):
                self.write(name, f"16_{seed}_train", self.rows(name, f"demos {seed}", 4, options))
                self.write(name, f"16_{seed}_test", test or self.rows(name, "test", 6, options))
            self.write(name, "16384_100_train", train or self.rows(name, "train", 12, options))
        return self.root


@pytest.fixture
def folder(tmp_path):
    return MetaiclFolder(tmp_path / "metaicl")
