"""Durable storage for logs: a local directory, or a private dataset repository on the Hub."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_data_path

from bnf.files.output import write_atomically
from bnf.study.store.base import Store, StoreError
from bnf.study.store.hub import HubStore
from bnf.study.store.rate_limiter import MIN_COMMITS_PER_HOUR, CommitRateLimiter

__all__ = ["NOT_DURABLE", "HubStore", "Store", "StoreError", "import_logs", "open_owner_store", "open_store"]

NOT_DURABLE = (
    "A Space's disk is erased on restart, and a mounted bucket does not say when a row is safe, so this study would "
    "lose its answers. Set the Space up with `bnf space`, or set BNF_LOG_REPO to a private dataset and HF_TOKEN to a "
    "write token."
)


def _get_data_directory() -> Path:
    """Return the root directory of all logs."""
    return Path(os.environ.get("BNF_DATA_DIR") or user_data_path("bnf", appauthor=False)).absolute()


def _create_rate_limiter() -> CommitRateLimiter:
    limit = os.environ.get("BNF_COMMITS_PER_HOUR") or str(MIN_COMMITS_PER_HOUR)
    if not limit.isdecimal() or int(limit) < MIN_COMMITS_PER_HOUR:
        raise StoreError(f"BNF_COMMITS_PER_HOUR must be a whole number of at least {MIN_COMMITS_PER_HOUR}.")
    return CommitRateLimiter(int(limit))


def open_store() -> Store:
    """Open the store configured by `BNF_DATA_DIR` and `BNF_LOG_REPO`. On a Space, no directory is durable."""
    directory = _get_data_directory()
    if repository := os.environ.get("BNF_LOG_REPO"):
        return HubStore(directory / "hub" / repository.replace("/", "--"), repository, _create_rate_limiter())
    return Store(directory, durable="SPACE_ID" not in os.environ)


def _find_log_files(directory: Path, description: str) -> list[Path]:
    """Return the log files under `directory`. If there is none, raise a `StoreError` that begins with `description`."""
    paths = [*directory.glob("feedback*.csv"), *directory.glob("studies/**/*.csv")]
    if not paths:
        raise StoreError(f"{description} holds no logs. It should have a directory “studies” or a file “feedback.csv”.")
    return paths


@contextmanager
def _open_temporary_copy(repository: str, initial_files: Mapping[Path, bytes]) -> Iterator[Store]:
    """Merge `repository` into a temporary directory that holds `initial_files`. Only `sync` uploads it."""
    with tempfile.TemporaryDirectory() as directory:
        for name, content in initial_files.items():
            write_atomically(directory / name, content)
        store = HubStore(Path(directory), repository, _create_rate_limiter(), on_demand=True)
        try:
            yield store
        finally:
            store.close(timeout=0)


@contextmanager
def open_owner_store() -> Iterator[Store]:
    """Open the store for an owner's command. A dataset's working copy is temporary, and is uploaded only on `sync`.

    Raises:
        StoreError: The data directory or the dataset contains no log.
    """
    if repository := os.environ.get("BNF_LOG_REPO"):
        with _open_temporary_copy(repository, {}) as store:
            _find_log_files(store.folder, f"The dataset {repository} (BNF_LOG_REPO)")
            yield store
    else:
        store = open_store()
        _find_log_files(store.folder, f"The data directory {store.folder} (BNF_DATA_DIR)")
        yield store


def import_logs(directory: Path, repository: str) -> None:
    """Merge the logs under `directory` into `repository`, preserving all rows and all erasures."""
    files = {path.relative_to(directory): path.read_bytes() for path in _find_log_files(directory, str(directory))}
    with _open_temporary_copy(repository, files) as store:
        if not store.sync():
            raise StoreError(f"The logs could not be added to {repository}. Run this again.")
