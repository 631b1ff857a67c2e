"""A token bucket that keeps commits under the Hub's hourly limit.

Each commit consumes a token, and tokens refill at a constant rate. Background uploads mostly use tokens that would
overflow, which reserves the rest for participants who are waiting for a completion code.
"""

import math

MIN_COMMITS_PER_HOUR = 128
"""Commits an hour. The Hub does not document its limit, and this is the lowest that its error messages give."""
BUCKET_CAPACITY = 10
"""The size of the bucket: how many commits may follow each other without a pause."""
REFILL_FRACTION = 7 / 8
"""The refill rate as a fraction of the limit. At 128, 16 commits an hour remain for bursts and the owner."""
RETRIES_PER_INTERVAL = 6
"""The retry delay is the refill interval divided by this, which is about five seconds."""
SECONDS_PER_HOUR = 3600


class CommitRateLimiter:
    """Computes when the next upload is due. All times are in seconds on the caller's clock."""

    def __init__(self, commits_per_hour: int = MIN_COMMITS_PER_HOUR) -> None:
        self.interval = SECONDS_PER_HOUR / (commits_per_hour * REFILL_FRACTION)
        self.retry_seconds = self.interval / RETRIES_PER_INTERVAL
        self._full_at = -math.inf
        """When the bucket will be full again."""
        self._last_success = -math.inf
        self.retry_at = -math.inf

    def record_commit(self, now: float) -> None:
        """Consume a token."""
        self._full_at = max(self._full_at, now) + self.interval

    def record_success(self, now: float) -> None:
        """Record that the working copy and the dataset were equal at `now`, with or without a commit."""
        self._last_success = now

    def record_failure(self, now: float) -> None:
        """Delay the next attempt by `retry_seconds`."""
        self.retry_at = now + self.retry_seconds

    def get_due_time(self, *, awaited: bool, changed: bool) -> float:
        """Return the time of the next sync: an `awaited` upload, a background upload of `changed` rows, or a poll."""
        token_at = self._full_at - (BUCKET_CAPACITY - 1) * self.interval
        if awaited:
            preferred_at = token_at
        elif changed:
            # Every second interval at the latest, so that the bucket still refills.
            preferred_at = min(self._full_at, self._last_success + 2 * self.interval)
        else:
            preferred_at = self._last_success + self.interval
        return max(preferred_at, token_at, self.retry_at)
