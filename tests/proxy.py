"""A TCP proxy on loopback that injects latency and outages between a browser and a test's server."""

import socket
import threading
import time
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urlsplit


class TcpProxy:
    """Forwards connections to the URL `target`. `latency` is the added round-trip time in seconds."""

    def __init__(self, target):
        self.target, self.latency = target, 0.0
        self._is_down, self._sockets = False, []
        self._hold = None
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept_connections, daemon=True).start()

    def _accept_connections(self):
        with suppress(OSError):
            while True:
                browser, _ = self._listener.accept()
                if self._is_down:
                    browser.close()
                    continue
                server = socket.create_connection(("127.0.0.1", urlsplit(self.target).port))
                self._sockets += [browser, server]
                for sockets in ((browser, server), (server, browser)):
                    threading.Thread(target=self._forward_data, args=sockets, daemon=True).start()

    def _forward_data(self, source, destination):
        with suppress(OSError):
            while data := source.recv(2**20):
                if (hold := self._hold) and hold.marker in data:
                    hold.arrived.set()
                    hold.released.wait()
                time.sleep(self.latency / 2)
                destination.sendall(data)
        _close_socket(destination)

    @contextmanager
    def hold_data(self, marker):
        """Delay chunks that contain `marker` until the block exits. Yields an event that the first match sets."""
        self._hold = hold = SimpleNamespace(marker=marker, arrived=threading.Event(), released=threading.Event())
        try:
            yield hold.arrived
        finally:
            self._hold = None
            hold.released.set()

    def disconnect(self):
        """Close all connections, and reject new ones until `reconnect`."""
        self._is_down = True
        while self._sockets:
            _close_socket(self._sockets.pop())

    def reconnect(self):
        self._is_down = False

    def close(self):
        self.disconnect()
        _close_socket(self._listener)


def _close_socket(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
    connection.close()
