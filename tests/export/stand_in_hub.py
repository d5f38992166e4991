"""The part of the Hugging Face Hub's HTTP API that publishing uses, on loopback. Large files go by LFS."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from huggingface_hub.utils.sha import git_hash

TOKEN = "made-up-token"
OWNER = "lab"


@dataclass
class Repository:
    private: bool
    commits: list[dict[str, bytes]] = field(default_factory=lambda: [{".gitattributes": b"*.tar filter=lfs"}])
    card_commit: str = "Edited on the website"  # the title of the last commit that changed README.md

    @property
    def files(self):
        return self.commits[-1]

    @property
    def head(self):
        return f"{len(self.commits):040x}"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories = {}
        self.objects = {}  # large files by SHA-256
        self.requests = []  # the name of each route that was called
        self.accepts_object = lambda: True  # called before each is stored

    def whoami(self, _):
        return 200, {"name": OWNER}

    def validate(self, _):
        return 200, {}

    def create(self, body):
        asked = json.loads(body)
        name = f"{asked['organization']}/{asked['name']}"
        if name in self.repositories or asked["type"] != "dataset":
            return 409, {"error": "already exists"}
        self.repositories[name] = Repository(asked.get("visibility") == "private")
        return 200, {"url": f"{self.url}/datasets/{name}"}

    def info(self, _, repository):
        return 200, {"id": "unused", "private": repository.private, "sha": repository.head}

    def tree(self, _, repository):
        entries = [{"type": "directory", "path": "data", "oid": "0" * 40}]
        for path, content in repository.files.items():
            entries.append({"type": "file", "path": path, "size": len(content), "oid": git_hash(content)})
            if _is_large(path):
                pointer = {
                    "oid": hashlib.sha256(content).hexdigest(),
                    "size": len(content),
                    "pointerSize": 130,
                }
                entries[-1] |= {"oid": git_hash(str(pointer).encode()), "lfs": pointer}
        return 200, entries

    def paths_info(self, _, repository):
        commit = {"id": repository.head, "title": repository.card_commit, "date": "2026-01-01T00:00:00.000Z"}
        return 200, [{"type": "file", "path": "README.md", "size": 0, "oid": "0" * 40, "lastCommit": commit}]

    def download(self, _, repository, path):
        return 200, repository.files[path]

    def preupload(self, body, repository):
        asked = json.loads(body)
        ignores_tars = "*.tar" in (asked.get("gitIgnore") or repository.files.get(".gitignore", b"").decode())
        files = [
            {"path": path, "uploadMode": "lfs" if _is_large(path) else "regular"}
            | {"shouldIgnore": ignores_tars and path.endswith(".tar")}
            for path in (file["path"] for file in asked["files"])
        ]
        return 200, {"files": files}

    def batch(self, body, _):
        objects = json.loads(body)["objects"]
        for wanted in objects:
            if wanted["oid"] not in self.objects:
                wanted["actions"] = {"upload": {"href": f"{self.url}/objects/{wanted['oid']}"}}
        return 200, {"objects": objects}

    def store(self, body):
        if not self.accepts_object():
            return 400, {"error": "the connection broke"}
        self.objects[hashlib.sha256(body).hexdigest()] = body
        return 200, {}

    def commit(self, body, repository):
        files = dict(repository.files)
        for line in map(json.loads, body.splitlines()):
            kind, value = line["key"], line["value"]
            if kind == "header" and value.get("parentCommit", repository.head) != repository.head:
                return 412, {"error": "A commit has happened since"}
            if kind == "header":
                title = value["summary"]
            if kind == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif kind == "lfsFile":
                files[value["path"]] = self.objects[value["oid"]]
            elif kind == "deletedFile":
                del files[value["path"]]
        if files.get("README.md") != repository.files.get("README.md"):
            repository.card_commit = title
        repository.commits.append(files)
        return 200, {
            "commitUrl": f"{self.url}/datasets/a/b/commit/{repository.head}",
            "commitOid": repository.head,
        }


_NAME = r"([^/]+/[^/]+)"
_ROUTES = {
    "GET /api/whoami-v2": Hub.whoami,
    "POST /api/validate-yaml": Hub.validate,
    "POST /api/repos/create": Hub.create,
    f"GET /api/datasets/{_NAME}": Hub.info,
    f"GET /api/datasets/{_NAME}/tree/main": Hub.tree,
    f"POST /api/datasets/{_NAME}/paths-info/[0-9a-f]+": Hub.paths_info,
    f"(?:GET|HEAD) /datasets/{_NAME}/resolve/[0-9a-f]+/(.+)": Hub.download,
    f"POST /api/datasets/{_NAME}/preupload/main": Hub.preupload,
    f"POST /api/datasets/{_NAME}/commit/main": Hub.commit,
    f"POST /datasets/{_NAME}.git/info/lfs/objects/batch": Hub.batch,
    "PUT /objects/[0-9a-f]+": Hub.store,
}


def _is_large(path):
    return path.endswith((".tar", ".parquet"))


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content = self._route(f"{self.command} {unquote(urlsplit(self.path).path)}", body)
        self.send_response(status)
        if content is None:
            self.send_header("X-Error-Code", "RepoNotFound")
        if isinstance(content, bytes):
            self.send_header("X-Repo-Commit", self.path.split("/")[5])
            self.send_header("ETag", git_hash(content))
        else:
            content = json.dumps(content or {}).encode()
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def _route(self, request, body):
        for pattern, route in _ROUTES.items():
            if found := re.fullmatch(pattern, request):
                self.server.requests.append(route.__name__)
                if route is not Hub.store and self.headers.get("Authorization") != f"Bearer {TOKEN}":
                    return 401, {"error": "Invalid username or password."}
                repositories = [self.server.repositories.get(name) for name in found.groups()[:1]]
                if None in repositories:
                    return 404, None
                return route(self.server, body, *repositories, *found.groups()[1:])
        return 400, {"error": f"the stand-in has no {request}"}

    def log_message(self, *_):
        pass
