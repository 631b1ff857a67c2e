"""A client for a private dataset repository on the Hub, with a timeout on every request."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from huggingface_hub import CommitOperationAdd, HfApi, RepoFile, get_session, hf_hub_url, set_client_factory
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from bnf.study.store.base import StoreError

MAX_CONCURRENT_DOWNLOADS = 8
_TIMEOUT: ContextVar[float | None] = ContextVar("hub_timeout", default=None)


def _apply_timeout(request: Any) -> None:
    if seconds := _TIMEOUT.get():
        request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), seconds)


@cache
def _install_timeout_hook() -> None:
    """Install `_apply_timeout` in the client factory, because huggingface_hub recreates its client after an error."""
    session = get_session()
    hooks = {**session.event_hooks, "request": [*session.event_hooks["request"], _apply_timeout]}
    set_client_factory(lambda: type(session)(event_hooks=hooks, follow_redirects=True, timeout=session.timeout))


@contextmanager
def request_timeout(seconds: float) -> Iterator[None]:
    """Set an inactivity timeout of `seconds` on this thread's requests to the Hub.

    huggingface_hub waits for ever by default, and few of its methods take a timeout.
    """
    _install_timeout_hook()
    token = _TIMEOUT.set(seconds)
    try:
        yield
    finally:
        _TIMEOUT.reset(token)


class Dataset:
    """The CSV files of a repository, by their paths in it. Call its methods under `request_timeout`."""

    def __init__(self, repository: str) -> None:
        self.repository = repository
        self._api = HfApi()

    def create(self) -> None:
        """Create the repository if it does not exist."""
        self._api.create_repo(self.repository, repo_type="dataset", private=True, exist_ok=True)

    def get_head(self) -> str:
        """Return the head commit's hash, or raise a `StoreError` if the repository is public."""
        info = self._api.dataset_info(self.repository)
        if info.private is not True:
            raise StoreError(f"The dataset {self.repository} is public. Logs are only ever sent to a private one.")
        return str(info.sha)

    def list_blob_ids(self, commit: str) -> dict[str, str]:
        """Return the git blob id of each CSV file at `commit`."""
        entries = self._api.list_repo_tree(self.repository, repo_type="dataset", revision=commit, recursive=True)
        files = [entry for entry in entries if isinstance(entry, RepoFile)]
        return {file.path: file.blob_id for file in files if file.path.endswith(".csv")}

    def download(self, names: Sequence[str], commit: str) -> dict[str, bytes]:
        """Return the contents of `names` at `commit`, bypassing the disk cache, which an erasure would not reach."""
        timeout = _TIMEOUT.get()

        def download_file(name: str) -> bytes:
            url = hf_hub_url(self.repository, name, repo_type="dataset", revision=commit, endpoint=self._api.endpoint)
            response = get_session().get(url, headers=build_hf_headers(), timeout=timeout)
            hf_raise_for_status(response)
            return response.content

        with ThreadPoolExecutor(MAX_CONCURRENT_DOWNLOADS) as pool:
            return dict(zip(names, pool.map(download_file, names), strict=True))

    def commit(self, files: Mapping[str, bytes], parent: str) -> str:
        """Write the files and return the new head.

        The Hub refuses if `parent` is no longer the head. So a stalled request that arrives late undoes nothing.
        """
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        return self._api.create_commit(
            self.repository, additions, commit_message="Update logs", repo_type="dataset", parent_commit=parent
        ).oid

    def squash_history(self) -> None:
        """Squash the history, so that only the current version of each file remains."""
        self._api.super_squash_history(self.repository, repo_type="dataset")
