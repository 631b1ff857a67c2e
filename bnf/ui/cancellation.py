"""Cooperative cancellation of event handlers.

Each request has a cancellation token, a `threading.Event` that `raise_if_cancelled` polls. The token is set when the
client disconnects, when it calls Gradio's `/cancel`, or when a later request of the same page has the same target, such
as a result view. Requests can arrive in any order, so `scripts/connection.js` gives each a sequence number. Gradio's
own `cancels` misses requests that have not arrived yet, and cannot interrupt a running handler.
"""

import re
import threading
from collections.abc import Generator, Mapping
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass
from functools import lru_cache

from gradio.context import LocalContext
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bnf.runtime.concurrency import CANCEL_EVENT, raise_if_cancelled

PAGE_HEADER = "x-bnf-page"
SEQUENCE_HEADER = "x-bnf-request"
MAX_KEY_LENGTH = 40
"""Page ids, sequence numbers and targets come from the client, and are truncated to this length."""
MAX_SCOPES = 4096
"""Across all pages. Each takes a few hundred bytes."""
_EVENT_STREAM_PATH = re.compile(r"/gradio_api/(?:queue/data|call/.+/(?P<session_hash>\w+))$")


def _read_sequence_number(headers: Mapping[str, str]) -> int:
    """Return the request's index among those of its page, or 0 for an API client."""
    number = headers.get(SEQUENCE_HEADER, "")[:MAX_KEY_LENGTH]
    return int(number) if number.isdecimal() else 0


class CancelScope:
    """The requests of one page for one target, of which only the latest may run.

    Attributes:
        send_lock: Held by a request while it sends updates, so that the updates of two requests never interleave.
    """

    def __init__(self) -> None:
        self.send_lock = threading.Lock()
        self._min_sequence_number = 0
        self._token = threading.Event()
        self._state_lock = threading.Lock()

    def cancel_earlier_requests(self) -> threading.Event:
        """Return the current request's token, which is already set if a later request arrived first."""
        request, token = LocalContext.request.get(None), threading.Event()
        sequence_number = _read_sequence_number(request.headers) if request else 0
        with self._state_lock:
            if sequence_number < self._min_sequence_number:
                token.set()
            else:
                self._token.set()
                self._min_sequence_number, self._token = sequence_number, token
        return token

    def cancel_through(self, sequence_number: int) -> None:
        """Cancel all requests up to and including `sequence_number`, whether or not they have arrived."""
        with self._state_lock:
            if sequence_number >= self._min_sequence_number:
                self._token.set()
                self._min_sequence_number = sequence_number + 1


_scope_cache_lock = threading.Lock()


@lru_cache(maxsize=MAX_SCOPES)
def _get_cached_scope(_page_id: str, _target: str) -> CancelScope:
    return CancelScope()


def get_cancel_scope(target: str, request: Request | None = None) -> CancelScope:
    """Return the scope for `target` of the page or API session that sent `request`, by default the current one."""
    source = request or LocalContext.request.get(None)
    page_id = source and (source.headers.get(PAGE_HEADER) or getattr(source, "session_hash", None))
    if not page_id:
        return CancelScope()
    with _scope_cache_lock:  # Otherwise two concurrent first requests could each create a scope.
        return _get_cached_scope(page_id[:MAX_KEY_LENGTH], target[:MAX_KEY_LENGTH])


async def _cancel_requests(request: Request) -> Response:
    scope = get_cancel_scope(request.path_params["target"], request)
    scope.cancel_through(_read_sequence_number(request.headers))
    return Response(status_code=204)


CANCEL_ROUTE = Route("/cancel-requests/{target}", _cancel_requests, methods=["POST"])
"""Called by `scripts/queue.js`."""


@dataclass(frozen=True, eq=False)
class _RunningEvent:
    session_hash: str | None
    event_id: str | None
    token: threading.Event


_running_events: set[_RunningEvent] = set()


def iter_with_token[T](updates: Generator[T, None, None], token: threading.Event) -> Generator[T, None, None]:
    """Iterate over `updates` with `token` as the cancellation token. Raises `BnfError` once it is set."""
    context = copy_context()  # Gradio requests each update from a different thread.
    context.run(CANCEL_EVENT.set, token)
    session_hash = getattr(LocalContext.request.get(None), "session_hash", None)
    event = _RunningEvent(session_hash, LocalContext.event_id.get(None), token)
    _running_events.add(event)
    try:
        with closing(updates):
            while True:
                context.run(raise_if_cancelled)
                yield context.run(next, updates)
    except StopIteration:
        return
    finally:
        _running_events.remove(event)


def cancel_all_events() -> None:
    """Set the token of every running event, so that the process can exit."""
    for event in _running_events.copy():
        event.token.set()


def cancel_abandoned_events(app: ASGIApp) -> ASGIApp:
    """Middleware that sets an event's token when its client closes the event stream early or calls `/cancel`.

    Gradio itself stops a handler only at its next `yield`.
    """

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        stream_match, is_cancel_call = _EVENT_STREAM_PATH.search(path), path.endswith("/gradio_api/cancel")
        is_complete = False

        async def receive_and_cancel() -> Message:
            message = await receive()
            if is_cancel_call:
                for event in _running_events.copy():
                    if event.event_id and event.event_id.encode() in message.get("body", b""):
                        event.token.set()
            elif stream_match and message["type"] == "http.disconnect" and not is_complete:
                session_hash = stream_match["session_hash"] or Request(scope).query_params.get("session_hash", "")
                for event in _running_events.copy():
                    if event.session_hash == session_hash:
                        event.token.set()
            return message

        async def send_and_track(message: Message) -> None:
            nonlocal is_complete  # ASGI also reports a disconnect after a complete response.
            is_complete = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        await app(scope, receive_and_cancel, send_and_track)

    return handle_request
