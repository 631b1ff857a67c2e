"""Binding of events to a result view. The latest request for a view wins, and cancels the earlier ones."""

import json
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import wraps
from typing import Any

import gradio as gr

from bnf.errors import BnfError
from bnf.ui.cancellation import get_cancel_scope, iter_with_token
from bnf.ui.components import PRIVATE_EVENT, ErrorDisplay, Updates, iter_updates, ui_macros
from bnf.ui.queues import get_event_options


@dataclass(frozen=True)
class ViewTrigger:
    """An event that updates a view."""

    on: Callable[..., Any]
    """The event listener, such as `button.click`."""
    handler: Callable[..., Any]
    """If a `Queue` decorates it, the event joins that concurrency group."""
    inputs: list[Any]
    validate: Callable[..., None] | None = None
    """Called with the inputs first. If it raises, `handler` is not called and a running request continues."""
    scroll: bool = False
    """Whether to scroll the view into the viewport."""
    error_display: ErrorDisplay | None = None
    """Overrides the view's `error_display` for this event."""


def _add_stream_marker(updates: Updates, view: gr.HTML, stream_id: str) -> Updates:
    """Append `stream_id` and a timestamp to the view's new HTML, if `updates` has any.

    rating.js recognises the states of one result by the id, and results.js compares the timestamp with an error's.
    """
    content = updates.get(view)
    if not content or not isinstance(content, str):
        return updates
    return updates | {view: f"{content}{ui_macros.render_stream_marker(stream_id, time.time())}"}


def _wrap_handler(trigger: ViewTrigger, view: gr.HTML, error_display: ErrorDisplay) -> Callable[..., Iterator[Any]]:
    def stream_updates(*values: Any) -> Iterator[Any]:
        if trigger.validate:
            trigger.validate(*values)
        scope = get_cancel_scope(str(view.elem_id))
        token, stream_id = scope.cancel_earlier_requests(), secrets.token_hex(8)
        with scope.send_lock, closing(iter_with_token(iter_updates(trigger.handler, values), token)) as stream:
            try:
                for updates in stream:
                    yield _add_stream_marker(updates, view, stream_id)
            except (BnfError, gr.Error):
                if not token.is_set():  # Cancellation is not a failure.
                    raise

    @wraps(trigger.handler)
    def update_view(*values: Any) -> Iterator[Any]:
        yield from error_display.catch_errors(stream_updates)(*values)
        # Gradio repeats an event's last update on completion, when a later request may have updated the view.
        yield gr.skip()

    return update_view


def bind_view(
    *triggers: ViewTrigger, view: gr.HTML, outputs: list[Any], error_display: ErrorDisplay, stop: Any = None
) -> None:
    """Update `view` and the other `outputs` from the latest of `triggers` to fire.

    Each trigger cancels the earlier requests, and so does the event listener `stop`. A cancelled request leaves its
    last update on the page, with any `render_progress` message replaced. An error appears in `error_display`, and a
    result that is older than the error is collapsed behind a button.
    """
    view_id = json.dumps(view.elem_id)
    on_end = f"(...values) => window.bnfResults.endEvent({view_id}, ...values)"
    error_components = list(dict.fromkeys((trigger.error_display or error_display).component for trigger in triggers))
    for output in outputs:  # results.js hides the components of this class together with the result.
        output.elem_classes = [*(output.elem_classes or []), f"{view.elem_id}-output"]
    for trigger in triggers:
        scroll = json.dumps(trigger.scroll)
        own_display = trigger.error_display or error_display
        event = trigger.on(
            _wrap_handler(trigger, view, own_display),
            trigger.inputs,
            [view, *outputs, own_display.component],
            js=f"(...inputs) => {{ window.bnfResults.beginEvent({view_id}, {scroll}); return inputs; }}",
            trigger_mode="multiple",
            **PRIVATE_EVENT | get_event_options(trigger.handler),
        )
        for listener in (event.then, event.failure):  # Gradio skips `then` after an error.
            listener(None, [view, *error_components], view, js=on_end, **PRIVATE_EVENT)
    if stop:
        stop(None, js=f"() => window.bnfQueue.cancel({view_id})", **PRIVATE_EVENT)
