"""Servers that tests and benchmarks start on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import psutil

STARTUP_TIMEOUT_SECONDS = 180


def find_free_port():
    with socket.socket() as connection:
        connection.bind(("127.0.0.1", 0))
        return connection.getsockname()[1]


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def run_process(command, port, log, **environment):
    """Start `command`, and yield the process once it listens on `port`. It is killed on exit."""
    with log.open("a") as output:
        process = subprocess.Popen(list(map(str, command)), env=os.environ | environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while True:
            with socket.socket() as connection:
                if connection.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def serve_app(directory, *options, **environment):
    """Serve the real app in a subprocess, with its logs in `directory`."""
    port = find_free_port()
    command = [sys.executable, "-m", "bnf", "serve", "--port", port, *options]
    with run_process(command, port, directory / "log", BNF_DATA_DIR=str(directory), **environment) as process:
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}", directory=directory, process=psutil.Process(process.pid))
    assert "Traceback" not in (directory / "log").read_text(), (directory / "log").read_text()
