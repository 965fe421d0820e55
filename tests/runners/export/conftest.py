import base64
import hashlib
import http.server
import json
import os
import re
import socket
import threading
from types import SimpleNamespace

import pytest

TOKEN = "hf_standInTokenForTests"
DATASET_ID = re.compile(r"([\w-]+/)?[\w.-]+")


def dataset_ids(request):
    return re.findall(r'"dataset": {.*?"type": "(.*?)"', json.loads(request)["content"])


class StandInHub(http.server.BaseHTTPRequestHandler):
    """As much of the hub's interface as huggingface_hub needs to push and fetch. Every file goes up inline."""

    def answer(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        repository = "/".join(self.path.split("/")[3:5])
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            self.answer(401, {"error": f"Invalid credentials: {self.headers['Authorization']}"})
        elif self.path == "/api/repos/create":
            hub.created = json.loads(body)
            repository = f"{hub.created['organization']}/{hub.created['name']}"
            if repository not in hub.files:
                hub.files[repository] = {}
                hub.private |= {repository} if "private" in str(hub.created) else set()
            self.answer(200, {"url": f"{hub.url}/{repository}"})
        elif "/preupload/" in self.path:
            mode = {"uploadMode": "regular", "shouldIgnore": False}
            self.answer(200, {"files": [file | mode for file in json.loads(body)["files"]]})
        elif "/commit/" in self.path:
            for change in map(json.loads, body.splitlines()):
                if change["key"] == "file":
                    hub.files[repository][change["value"]["path"]] = base64.b64decode(change["value"]["content"])
                elif change["key"] == "deletedFile":
                    del hub.files[repository][change["value"]["path"]]
            self.answer(200, {"commitUrl": f"{hub.url}/{repository}/commit/{'0' * 40}", "commitOid": "0" * 40})
        elif self.path == "/api/validate-yaml" and not all(DATASET_ID.fullmatch(name) for name in dataset_ids(body)):
            self.answer(400, {"errors": [{"message": "dataset.type fails to match the required pattern"}]})
        else:
            self.answer(200, {})

    def do_DELETE(self):
        named = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        del self.server.files[f"{named['organization']}/{named['name']}"]
        self.answer(200, {})

    def do_GET(self):
        hub, words = self.server, self.path.partition("?")[0].split("/")
        hub.requests.append((self.command, words[-1]))
        if "tree" in words:
            files = hub.files["/".join(words[3:5])]
            self.answer(200, [{"type": "file", "path": name, "size": 0, "oid": ""} for name in files])
        elif words[1:3] == ["api", "models"] and (repository := "/".join(words[3:5])) in hub.files:
            self.answer(200, {"id": repository, "private": repository in hub.private})
        elif (content := hub.files.get("/".join(words[1:3]), {}).get(words[-1])) is None:
            self.answer(404, X_Error_Code="RepoNotFound")
        else:
            digest = hashlib.sha1(content).hexdigest()
            self.answer(200, content, ETag=digest, X_Repo_Commit=digest)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """On loopback, and the only host that this process can look up meanwhile."""
    constants = pytest.importorskip("huggingface_hub.constants")
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandInHub)
    server.url, server.token = f"http://127.0.0.1:{server.server_port}", TOKEN
    server.files, server.requests, server.private = {}, [], set()
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        return look_up(host, *arguments, **options) if host == "127.0.0.1" else pytest.fail(f"{host} was looked up")

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    settings = {  # read from the environment only once, at import
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_TOKEN_PATH": str(tmp_path / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.fixture
def export(capsys, tmp_path, monkeypatch):
    from runners.export.__main__ import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main(["--threads=1", "--episodes=2", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert returned == status, out + err
        return SimpleNamespace(out=out, err=err)

    return run
