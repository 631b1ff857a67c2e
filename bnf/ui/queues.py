"""One queue for each kind of work, so that a title check never waits behind a story or a search.

A queue is a concurrency group of Gradio's queue (`concurrency_id`), which schedules its events first in, first out and
reports their positions to the client. The operating system schedules the running handlers on the CPU.
"""

import inspect
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast

from bnf import limits
from bnf.errors import BusyError
from bnf.runtime.concurrency import CANCEL_EVENT, raise_if_cancelled
from bnf.ui.cancellation import iter_with_token
from bnf.ui.components import convert_errors

POLL_INTERVAL_SECONDS = 0.2
"""How often a blocked call checks its cancellation token."""
MIN_UPDATE_INTERVAL_SECONDS = 0.15
"""Between two updates of one stream."""
MAX_UPDATES_PER_SECOND = 16
"""Across all streams. Rendering and sending an update costs more CPU time than generating a word."""


class Queue:
    """A concurrency group, and a decorator that makes a handler a cancellable member of it.

    Server functions, such as the co-writer's, and links bypass Gradio's concurrency groups. The decorator therefore
    enforces `max_concurrency` too, with a semaphore.

    Args:
        name: The `concurrency_id`. It is a plural noun, because it also appears in the refusal.
        max_concurrency: How many handlers run at once.
        max_pending: How many calls may block on the semaphore, each holding a thread. The next raises `BusyError`.
    """

    def __init__(self, name: str, max_concurrency: int, max_pending: int) -> None:
        self.name, self.max_concurrency, self.max_pending = name, max_concurrency, max_pending
        self._calls: list[object] = []
        self._calls_changed = threading.Condition()

    @property
    def event_options(self) -> dict[str, Any]:
        """The keyword arguments that put a Gradio event in this group."""
        return {"concurrency_id": self.name, "concurrency_limit": self.max_concurrency}

    @contextmanager
    def _acquire_semaphore(self) -> Iterator[None]:
        """Unlike `threading.Semaphore`, this keeps callers in order while they poll for cancellation."""
        call = object()
        with self._calls_changed:
            if len(self._calls) >= self.max_concurrency + self.max_pending:
                raise BusyError(f"The server is busy with other visitors' {self.name}. Try again in a moment.")
            self._calls.append(call)
        try:
            with self._calls_changed:
                while self._calls.index(call) >= self.max_concurrency:
                    self._calls_changed.wait(POLL_INTERVAL_SECONDS)
                    raise_if_cancelled()
            yield
        finally:
            with self._calls_changed:
                self._calls.remove(call)
                self._calls_changed.notify_all()

    def __call__[F: Callable[..., Any]](self, handler: F) -> F:
        """Wrap `handler`, which may return one value or yield many. `get_event_options` finds its group."""
        is_generator = inspect.isgeneratorfunction(handler)

        def run_with_semaphore(arguments: tuple[Any, ...]) -> Generator[Any, None, None]:
            limits.reject_lone_surrogates(arguments)
            with self._acquire_semaphore():
                yield from handler(*arguments) if is_generator else [handler(*arguments)]

        def stream(*arguments: Any) -> Iterator[Any]:
            yield from iter_with_token(run_with_semaphore(arguments), CANCEL_EVENT.get() or threading.Event())

        def call(*arguments: Any) -> Any:
            [result] = stream(*arguments)
            return result

        wrapper = wraps(handler)(stream if is_generator else call)
        vars(wrapper)["queue"] = self
        return convert_errors(cast(F, wrapper))


def get_event_options(handler: Callable[..., Any]) -> dict[str, Any]:
    """Return the `event_options` of the queue that decorates `handler`, also through `functools.wraps`."""
    queue: Queue | None = getattr(handler, "queue", None)
    return queue.event_options if queue else {}


TITLES = Queue("titles", max_concurrency=4, max_pending=60)
SENTENCES = Queue("sentences", max_concurrency=16, max_pending=48)
"""The co-writer's requests for a storyline or a sentence."""
UPLOADS = Queue("uploads", max_concurrency=1, max_pending=7)
IMAGES = Queue("pictures", max_concurrency=1, max_pending=39)
AUDITS = Queue("searches", max_concurrency=4, max_pending=36)
"""Searches gain little from batching, so a higher limit would only slow each one."""
STORIES = Queue("stories", max_concurrency=16, max_pending=48)
"""A comparison is two stories, so 16 comparisons fill the writer's batch."""
TITLE_FILES = Queue("files of titles", max_concurrency=1, max_pending=7)
AUDIT_TABLES = Queue("searches of many inputs", max_concurrency=2, max_pending=4)
ALL = (TITLES, SENTENCES, UPLOADS, IMAGES, AUDITS, STORIES, TITLE_FILES, AUDIT_TABLES)

_throttled_streams: set[object] = set()


def throttle_updates[T](states: Iterable[T]) -> Iterator[T]:
    """Yield the first and last of `states`, and drop intermediate ones to stay within both rate limits."""
    stream_key, last_sent_at = object(), float("-inf")
    unsent: list[T] = []
    _throttled_streams.add(stream_key)
    try:
        for state in states:
            unsent = [state]
            interval = max(MIN_UPDATE_INTERVAL_SECONDS, len(_throttled_streams) / MAX_UPDATES_PER_SECOND)
            if time.monotonic() - last_sent_at >= interval:
                yield unsent.pop()
                last_sent_at = time.monotonic()
    finally:
        _throttled_streams.remove(stream_key)
    yield from unsent
