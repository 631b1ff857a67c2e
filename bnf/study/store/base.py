"""The store interface, and its implementation for a local directory."""

from collections.abc import Iterable
from pathlib import Path

from bnf.errors import BnfError

SYNC_TIMEOUT_SECONDS = 60.0
"""The default timeout of `sync`, which exceeds the rate limiter's longest delay."""


class StoreError(BnfError):
    """The durable store cannot be used."""


class Store:
    """A directory of logs that needs no upload. It is `durable` if it survives a restart."""

    def __init__(self, folder: Path, durable: bool = True) -> None:
        self.folder = folder
        self.durable = durable

    def mark_changed(self, path: Path, *, erased: bool = False) -> None:
        """Record that `path` was written. If rows were `erased`, all its earlier versions must be purged."""

    def sync(self, paths: Iterable[Path] | None = None, timeout: float = SYNC_TIMEOUT_SECONDS) -> bool:
        """Request an upload of `paths`, or of all logs, and return whether it finished within `timeout` seconds.

        The request stays pending after a timeout, so a caller can poll.
        """
        return self.durable

    def close(self) -> None:
        """Upload pending changes, and stop."""
