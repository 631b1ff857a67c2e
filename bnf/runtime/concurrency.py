"""Cooperative cancellation, thread-safe memoization, and draining of streams. This module does not import PyTorch."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import cache, wraps
from typing import cast

from bnf.errors import BnfError

CANCEL_EVENT: ContextVar[threading.Event | None] = ContextVar("cancel_event", default=None)
"""The cancellation token of the current task. Any thread may set the event."""


def raise_if_cancelled() -> None:
    """Raise `BnfError` if the current task's `CANCEL_EVENT` is set. Long tasks call this between their steps."""
    if (event := CANCEL_EVENT.get()) and event.is_set():
        raise BnfError("The work was stopped.")


def cache_with_lock[**P, T](load: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but concurrent first calls run `load` only once."""
    cached, lock = cast(Callable[P, T], cache(load)), threading.RLock()

    @wraps(load)
    def load_once(*args: P.args, **kwargs: P.kwargs) -> T:
        with lock:
            return cached(*args, **kwargs)

    return load_once


def get_last[T](items: Iterable[T]) -> T:
    """Exhaust `items`, and return the final one."""
    return deque(items, maxlen=1)[0]
