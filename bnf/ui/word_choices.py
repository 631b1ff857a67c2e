"""The visitor's kept words and accepted fixes, which live in the browser and accompany each request."""

from collections.abc import Callable, Container, Iterator
from functools import wraps
from typing import Any

import gradio as gr
from pydantic import BaseModel

from bnf.errors import BnfError
from bnf.study.feedback import WordDecision
from bnf.ui.components import Updates, parse_request, read_script
from bnf.ui.services import Services
from bnf.viz.templating import render_template


class WordChoices(BaseModel):
    """The value of the component of `add_word_choices`."""

    kept: tuple[str, ...] = ()
    accepted_text: str = ""
    accepted_fixes: dict[str, str] = {}
    """The suggestions that were accepted for `accepted_text`, by typed word."""


class _DecisionRequest(BaseModel):
    decision: WordDecision
    page_id: str


def add_word_choices(services: Services, tab: str, target_id: str, field_id: str | None = None) -> gr.HTML:
    """Add the list of kept words. Its `input` event fires when a choice makes the shown result stale.

    Args:
        services: Holds the feedback log.
        tab: The name of the `Tab`, for the log.
        target_id: The `elem_id` of the component that shows the flagged words.
        field_id: The `elem_id` of the text box that an accepted fix edits. With None, the fix goes into the value.
    """

    def record_decision(message: Any) -> dict[str, str]:
        try:
            request = parse_request(_DecisionRequest, message)
            services.feedback.record_decision(tab, request.decision, request.page_id)
        except BnfError as error:
            return {"error": str(error)}
        return {"state": "received"}

    return gr.HTML(
        html_template=render_template("ui/word_choices.html"),
        js_on_load=read_script("word_choices.js"),
        server_functions=[record_decision],
        apply_default_css=False,
        elem_id=f"{target_id}-words",
        elem_classes="word-choices",
        target_id=target_id,
        field_id=field_id,
    )


def pass_word_choices(handler: Callable[..., Iterator[Updates]], examples: Container[str]) -> Callable[..., Any]:
    """Wrap a `handler` whose first input is a text and whose optional last input is `WordChoices`.

    The choices are omitted for one of `examples` that they do not mention, so that its cached result is used.
    """

    @wraps(handler)
    def call_handler(text: str, *values: Any) -> Iterator[Updates]:
        choices = parse_request(WordChoices, values[-1] or {})
        is_cached = text in examples and text != choices.accepted_text
        if is_cached and not any(word.lower() in text.lower() for word in choices.kept):
            yield from handler(text, *values[:-1])
        else:
            yield from handler(text, *values[:-1], choices)

    return call_handler
