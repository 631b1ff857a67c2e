"""A stand-in for the Hugging Face Hub on loopback, with one dataset, one Space and ZeroGPU's start-up report.

Like the Hub, it limits commits, refuses one whose parent is outdated, and charges for a Space that is not on ZeroGPU.
"""

import base64
import hashlib
import itertools
import json
import os
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import patch
from urllib.parse import unquote, urlparse

import httpx2
from huggingface_hub import constants

from tests.docs import ROOT

REPOSITORY = "someone/logs"
TOKEN = "hf_test"
COMMITS_PER_HOUR = 128
MAX_REGULAR_FILE_BYTES = 10_000_000


@dataclass
class Space:
    name: str
    hardware: str
    files: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    secrets: dict = field(default_factory=dict)
    commit_sizes: list = field(default_factory=list)
    max_commit_count: int | None = None


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        hub.requests.append(f"{self.command} {path}")
        hub.stall(path)
        with hub.lock:
            status, reply = hub.handle_api_request(self.command, path, body, self.headers.get("Authorization"))
        content = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(ConnectionError):  # The client of a stalled request has gone.
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            if status == 404:
                self.send_header("X-Error-Code", "RepoNotFound")
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_PUT = do_DELETE = do_GET


def _list_tree(files):
    return [_create_tree_entry(name, content) for name, content in files.items()]


def _create_tree_entry(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": _compute_blob_id(content)}
    if len(content) <= MAX_REGULAR_FILE_BYTES:
        return entry
    lfs = {"size": len(content), "oid": hashlib.sha256(content).hexdigest(), "pointerSize": 134}
    return entry | {"oid": _compute_blob_id(lfs["oid"].encode()), "lfs": lfs}


def _compute_blob_id(content):
    return hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()


class Hub(ThreadingHTTPServer):
    """`history` holds the dataset's files after each commit, and `speed` is how much faster than ours its hour is."""

    request_queue_size = 64

    def __init__(self, speed):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.speed = f"http://127.0.0.1:{self.server_port}", speed
        self.lock, self.requests = threading.RLock(), []
        self.history, self.private, self.down = [{}], True, False
        self.commit_times, self.refused, self.outdated = [], 0, 0
        self.space, self.large_files = None, {}
        self.stall_every, self.stall_seconds = 0, 3
        self.rate_limited_until = 0
        """Every authorized request gets status 429 until this `time.monotonic()`."""
        self.stall_next = None
        """A part of a path. The next request that has it is held until `release` is set, and timestamp carried out."""
        self.release = threading.Event()
        self._request_numbers = itertools.count(1)
        self._versions = {}

    @property
    def environment(self):
        """With these variables, a process knows no other Hub. Xet, which has addresses of its own, is off."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HUB_DISABLE_XET": "1",
            "HF_TOKEN": TOKEN,
            "BNF_LOG_REPO": REPOSITORY,
            "BNF_COMMITS_PER_HOUR": str(COMMITS_PER_HOUR * self.speed),
        }

    @property
    def zero_gpu(self):
        """The variables of a Space on ZeroGPU."""
        space = {"SYSTEM": "spaces", "SPACE_ID": "someone/secret-project"}
        hardware = {"SPACES_ZERO_GPU": "true", "SPACES_ZERO_DEVICE_API_URL": self.url}
        imports = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT / "tests/hosting/cuda_build", ROOT]))}
        return self.environment | space | hardware | imports

    @property
    @contextmanager
    def as_default(self):
        """Inside `with hub.as_default`, this process knows no other Hub, and a request to one fails unsent."""
        send = httpx2.HTTPTransport.handle_request

        def send_only_here(transport, request):
            assert str(request.url).startswith(f"{self.url}/"), request.url
            return send(transport, request)

        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, self.url)
        with (
            patch.multiple(constants, ENDPOINT=self.url, HUGGINGFACE_CO_URL_TEMPLATE=template, HF_HUB_DISABLE_XET=True),
            patch.dict(os.environ, self.environment),
            patch.object(httpx2.HTTPTransport, "handle_request", send_only_here),
        ):
            yield

    def stall(self, path):
        if self.stall_next and self.stall_next in path:
            self.stall_next = None
            self.release.wait()
        elif self.stall_every and next(self._request_numbers) % self.stall_every == 0:
            time.sleep(self.stall_seconds)

    def edit(self, files):
        """Change the dataset as its owner would on the website. A content of None deletes the file."""
        with self.lock:
            merged = self.history[-1] | files
            self.history.append({name: content for name, content in merged.items() if content is not None})

    def _get_head(self):
        files = self.history[-1]
        head = hashlib.sha1(repr((len(self.history), files)).encode()).hexdigest()
        self._versions[head] = files
        return head

    def handle_api_request(self, method, path, body, authorization):
        if path == "/startup-report" or path == "/api/validate-yaml":
            return 200, {}
        if path.startswith("/large/"):
            self.large_files[path.removeprefix("/large/")] = body
            return 200, {}
        if not (authorization or "").startswith(f"Bearer {TOKEN}"):
            return 401, {"error": "Invalid credentials"}
        if time.monotonic() < self.rate_limited_until:
            return 429, {"error": "Too many requests"}
        if self.down and method != "GET":
            return 403, {"error": "unavailable"}
        if path == "/api/repos/create":
            return self._create(json.loads(body))
        if "/preupload/" in path:
            return 200, {"files": [self._get_upload_mode(file) for file in json.loads(body)["files"]]}
        if path.endswith("/objects/batch"):
            return 200, {"objects": [self._get_upload_action(file) for file in json.loads(body)["objects"]]}
        if path.startswith("/api/spaces/"):
            return (
                self._handle_space_request(method, path, body)
                if self.space
                else (404, {"error": "Repository not found"})
            )
        if "/datasets/" in path:
            return self._handle_dataset_request(path, body)
        return 404, {"error": "Not found"}

    @staticmethod
    def _get_upload_mode(file):
        mode = "lfs" if file["size"] > MAX_REGULAR_FILE_BYTES else "regular"
        return {"path": file["path"], "uploadMode": mode, "shouldIgnore": False}

    def _get_upload_action(self, file):
        return file | {"actions": {"upload": {"href": f"{self.url}/large/{file['oid']}"}}}

    def _create(self, request):
        name = f"{request['organization']}/{request['name']}"
        if request["type"] == "space" and not self.space:
            if request.get("hardware") != "zero-a10g":
                return 402, {"error": "Payment required"}
            self.space = Space(name, request["hardware"])
        return 200, {"url": f"{self.url}/{request['type']}s/{name}"}

    def _apply_commit(self, files, lines):
        files = dict(files)
        for line in lines[1:]:
            path = line["value"]["path"]
            if line["key"] == "file":
                files[path] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                files[path] = self.large_files[line["value"]["oid"]]
            else:
                del files[path]
        return files

    def _create_commit_response(self):
        return 200, {"commitUrl": f"{self.url}/datasets/{REPOSITORY}/commit/0", "commitOid": self._get_head()}

    def _handle_space_request(self, method, path, body):
        space, route = self.space, path.split("/")[5:6]
        if route == ["commit"]:
            if len(space.commit_sizes) == space.max_commit_count:
                return 429, {"error": "You have exceeded the rate limit."}
            lines = list(map(json.loads, body.splitlines()))
            space.files = self._apply_commit(space.files, lines)
            space.commit_sizes.append(len(lines) - 1)
            return self._create_commit_response()
        if route == ["hardware"]:
            return 402, {"error": "Payment required"}
        if route == ["tree"]:
            return 200, _list_tree(space.files)
        if route in (["secrets"], ["variables"]):
            values = getattr(space, route[0])
            if method == "POST":
                values[json.loads(body)["key"]] = json.loads(body)["value"]
            elif method == "DELETE":
                del values[json.loads(body)["key"]]
            return 200, {key: {"value": value} for key, value in values.items()}
        return 200, {"id": space.name, "host": f"https://{space.name.replace('/', '-')}.hf.space"}

    def _handle_dataset_request(self, path, body):
        if "/resolve/" in path:
            commit, name = path.split("/resolve/")[1].split("/", 1)
            return 200, self._versions[commit][name]
        if "/tree/" in path:
            return 200, _list_tree(self._versions[path.split("/tree/")[1]])
        if "/commit/" not in path and "/super-squash/" not in path:
            return 200, {"id": REPOSITORY, "private": self.private, "sha": self._get_head()}

        an_hour_ago = time.monotonic() - 3600 / self.speed
        if sum(timestamp > an_hour_ago for timestamp in self.commit_times) >= COMMITS_PER_HOUR:
            self.refused += 1
            return 429, {"error": f"You have exceeded the rate limit for repository commits ({COMMITS_PER_HOUR})."}
        if "/super-squash/" in path:
            self.history = self.history[-1:]
        else:
            lines = list(map(json.loads, body.splitlines()))
            if lines[0]["value"].get("parentCommit", self._get_head()) != self._get_head():
                self.outdated += 1
                return 412, {"error": "A commit has happened since."}
            self.history.append(self._apply_commit(self.history[-1], lines))
        self.commit_times.append(time.monotonic())
        return self._create_commit_response()


@contextmanager
def stand_in_hub(speed=100):
    hub = Hub(speed)
    threading.Thread(target=hub.serve_forever, args=[0.05], daemon=True).start()
    try:
        yield hub
    finally:
        hub.release.set()
        hub.shutdown()
        hub.server_close()
