"""A store backed by a private Hub dataset. After the initial restore, one background thread makes all requests."""

import atexit
import sys
import threading
import time
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path

from bnf.study.log import extract_tombstone
from bnf.study.store.base import SYNC_TIMEOUT_SECONDS, Store, StoreError
from bnf.study.store.dataset import Dataset, request_timeout
from bnf.study.store.rate_limiter import CommitRateLimiter
from bnf.study.store.working_copy import WorkingCopy

REQUEST_TIMEOUT_SECONDS = 15.0
"""The inactivity timeout after which a request is retried."""
MAX_TIMEOUT_DOUBLINGS = 3
"""The timeout doubles with each consecutive failure, up to this many times, so that a slow upload can finish."""
MAX_OPEN_ATTEMPTS = 3
RATE_LIMIT_TIMEOUT_SECONDS = 660
"""How long the start waits for a rate limit to end. It covers two of the Hub's five-minute windows."""
_ACCESS_ADVICE = "Is the name right, and is HF_TOKEN allowed to write to it?"
CLOSE_TIMEOUT_SECONDS = 25.0
"""A container is usually killed 30 seconds after it is told to stop."""


class HubStore(Store):
    """Restores a local working copy from the dataset, and batches its changes into rate-limited commits.

    Args:
        directory: The working copy.
        repository: The dataset, as `owner/name`.
        rate_limiter: Schedules the commits.
        on_demand: Never create the dataset, and upload only when `sync` is called.
    """

    def __init__(
        self, directory: Path, repository: str, rate_limiter: CommitRateLimiter, *, on_demand: bool = False
    ) -> None:
        super().__init__(directory)
        self.repository = repository
        self._dataset = Dataset(repository)
        self._working_copy = WorkingCopy(directory)
        self._rate_limiter = rate_limiter
        self._on_demand = on_demand
        self._head = ""
        self._failure_count = 0

        self._condition = threading.Condition()
        """Guards the attributes below and signals their changes. It is never held during a request."""
        self._awaited: set[Path] = set()
        """The files for which a `sync` call is waiting."""
        self._unpurged: set[Path] = set()
        """Erased files whose earlier versions may still be in the history."""
        self._round_count = self._last_successful_round = 0
        """A round is one attempt to synchronize the working copy and the dataset. Rounds are numbered from 1."""
        self._closing = self._closed = False

        self._open()
        self._changed = bool(self._working_copy.read_unsent())
        if not on_demand:
            # A stop may have come between uploading an erasure and purging the history.
            self._unpurged.update(self._working_copy.list_erased())
        self._rate_limiter.record_success(time.monotonic())
        threading.Thread(target=self._run_sync_loop, name="bnf-sync", daemon=True).start()
        atexit.register(self.close)

    def _open(self) -> None:
        """Restore the working copy from the dataset, waiting out a rate limit, or raise a `StoreError`."""
        deadline, failure_count = time.monotonic() + RATE_LIMIT_TIMEOUT_SECONDS, 0
        prefix = f"Cannot open the dataset {self.repository}."
        while True:
            try:
                with request_timeout(REQUEST_TIMEOUT_SECONDS):
                    if not self._on_demand:
                        self._dataset.create()
                    self._pull()
                return
            except StoreError:
                raise
            except Exception as error:  # The library, its HTTP client and Xet share no type of error.
                status = getattr(getattr(error, "response", None), "status_code", None)
                if status == HTTPStatus.TOO_MANY_REQUESTS:
                    if time.monotonic() > deadline:
                        raise StoreError(f"{prefix} The Hub's rate limit has not ended. Try again later.") from error
                    delay = self._rate_limiter.interval
                    print(f"The Hub's rate limit is reached; retrying in {delay:.0f} s.", file=sys.stderr, flush=True)
                else:
                    delay, failure_count = self._rate_limiter.retry_seconds, failure_count + 1
                    if failure_count == MAX_OPEN_ATTEMPTS:
                        advice = _ACCESS_ADVICE if status in (401, 403, 404) else "The request to the Hub failed."
                        raise StoreError(f"{prefix} {advice} {error}") from error
                time.sleep(delay)

    def mark_changed(self, path: Path, *, erased: bool = False) -> None:
        """Schedule `path` for the next commit. If it was `erased`, the dataset's history is squashed too."""
        with self._condition:
            if erased:
                self._unpurged.add(path)
            if not self._changed:
                self._changed = True
                self._condition.notify_all()

    def _is_durable(self, path: Path) -> bool:
        return path not in self._unpurged and self._working_copy.is_stored(path)

    def sync(self, paths: Iterable[Path] | None = None, timeout: float = SYNC_TIMEOUT_SECONDS) -> bool:
        """Schedule a commit as early as the rate limiter allows, and wait for it for at most `timeout` seconds."""
        with self._condition:
            requested = self._working_copy.list_files() if paths is None else paths
            pending = {path for path in requested if not self._is_durable(path)}
            if not pending:
                return True
            self._awaited |= pending
            self._condition.notify_all()
            next_round = self._round_count + 1

            def is_done() -> bool:
                # A busy log never equals its remote version, but any round started after this call has its rows.
                has_rows = self._last_successful_round >= next_round and not pending & self._unpurged
                return has_rows or all(map(self._is_durable, pending))

            return self._condition.wait_for(is_done, timeout)

    def close(self, timeout: float = CLOSE_TIMEOUT_SECONDS) -> None:
        """Upload pending changes without rate limiting, waiting at most `timeout` seconds, and stop the thread."""
        atexit.unregister(self.close)
        self._closing = True
        if timeout and not self.sync(timeout=timeout):
            print(f"Some rows are only in {self.folder}, and not in {self.repository}.", file=sys.stderr, flush=True)
        with self._condition:
            self._closed = True
            self._condition.notify_all()

    def _get_delay_seconds(self) -> float:
        if self._on_demand and not self._awaited:
            return threading.TIMEOUT_MAX
        if self._closing and self._awaited:
            due = self._rate_limiter.retry_at
        else:
            due = self._rate_limiter.get_due_time(
                awaited=bool(self._awaited), changed=self._changed or bool(self._unpurged)
            )
        return due - time.monotonic()

    def _run_sync_loop(self) -> None:
        """Run each round when it is due, and notify the waiting threads."""
        while True:
            with self._condition:
                while not self._closed and (seconds := self._get_delay_seconds()) > 0:
                    self._condition.wait(seconds)
                if self._closed:
                    return
                awaited, self._awaited, self._changed = self._awaited, set(), False
                self._round_count += 1
            doublings = min(self._failure_count, MAX_TIMEOUT_DOUBLINGS)
            try:
                with request_timeout(REQUEST_TIMEOUT_SECONDS * 2**doublings):
                    self._run_round()
            except Exception as error:  # The thread must survive any error.
                print(f"Logs are not yet in {self.repository}; trying again soon: {error}", file=sys.stderr, flush=True)
                self._failure_count += 1
                self._rate_limiter.record_failure(time.monotonic())
                with self._condition:
                    self._awaited |= awaited
                    self._changed = True
            else:
                self._failure_count = 0
                self._rate_limiter.record_success(time.monotonic())
            with self._condition:
                self._awaited = {path for path in self._awaited if not self._is_durable(path)}
                self._condition.notify_all()

    def _pull(self) -> None:
        """Verify that the repository is private, and merge its remote changes into the working copy."""
        head = self._dataset.get_head()
        if head != self._head:
            blob_ids = self._dataset.list_blob_ids(head)
            changed = self._dataset.download(self._working_copy.list_outdated(blob_ids), head)
            self._working_copy.merge(changed, existing=blob_ids)
            self._head = head

    def _run_round(self) -> None:
        """Pull, push at most one commit, and squash the history if a log was erased."""
        self._pull()
        with self._condition:
            to_purge = set(self._unpurged)
        files = self._working_copy.read_unsent()
        to_purge |= {self.folder / name for name, content in files.items() if extract_tombstone(content)}
        with self._condition:
            self._unpurged |= to_purge

        if files:
            self._rate_limiter.record_commit(time.monotonic())  # The Hub may count a request that fails.
            self._head = self._dataset.commit(files, parent=self._head)
            self._working_copy.mark_stored(files)
        with self._condition:
            self._last_successful_round = self._round_count
            self._condition.notify_all()

        if to_purge:
            self._dataset.squash_history()
            self._rate_limiter.record_commit(time.monotonic())
            with self._condition:
                self._unpurged -= to_purge
