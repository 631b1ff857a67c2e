"""A stand-in for an OpenAI-compatible endpoint on loopback."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

USAGE = {"prompt_tokens": 10, "completion_tokens": 3}


def error(status, message, **details):
    return status, {"error": {"message": message, **details}}


def build_chunk(content=None, finish_reason=None):
    return {"choices": [{"delta": {"content": content}, "finish_reason": finish_reason}]}


def stream_words(text):
    yield from map(build_chunk, re.findall(r"\s*\S+", text))
    yield build_chunk(finish_reason="stop")
    yield {"choices": [], "usage": USAGE}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.paths.append(self.path)
        self._send_body(200, {"data": [{"id": name} for name in self.server.models]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.paths.append(self.path)
        self.server.requests.append(request)
        self.server.last_headers = self.headers
        reply = self.server.reply(request)
        if isinstance(reply, str) and request.get("stream"):
            reply = stream_words(reply)
        if isinstance(reply, Iterator):
            return self._send_chunks(reply)
        if isinstance(reply, tuple):
            return self._send_body(*reply)
        choice = reply if isinstance(reply, dict) else {"message": {"content": reply}, "finish_reason": "stop"}
        return self._send_body(200, {"choices": [choice], "usage": USAGE})

    def _send_body(self, status, body):
        with suppress(OSError):  # The client has timed out.
            self.send_response(status)
            self.send_header("Retry-After-Ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    def _send_chunks(self, chunks):
        try:
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for chunk in chunks:
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
        except OSError:
            self.server.client_disconnected.set()


class StandInEndpoint(ThreadingHTTPServer):
    """`reply(request)` returns a message's content, a choice, (status, body), or an iterator of stream chunks."""

    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.paths, self.requests, self.models = [], [], ["listed"]
        self.reply = lambda _: "A dog is an animal. Answer: yes"
        self.client_disconnected, self.closed = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def stall(self, *_):
        """A `reply` that blocks until the test ends."""
        self.closed.wait()
        return ""

    def close(self):
        self.closed.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def start_endpoint(monkeypatch):
    for name in ("http_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setattr("bnf.runtime.backends.endpoint.INITIAL_BACKOFF_SECONDS", 0.001)
    servers = []

    def start():
        servers.append(StandInEndpoint())
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def endpoint(start_endpoint):
    return start_endpoint()
