"""The one-click rating under a result, and the link that reproduces the result.

The browser sends the displayed result with each rating. The server keeps no copy, because that could differ from the
page after Stop, a lost connection or a restart.
"""

import json
from collections.abc import Callable
from typing import Any

import gradio as gr
from pydantic import BaseModel, StrictInt, ValidationError

from bnf import limits
from bnf.errors import BnfError, InputError
from bnf.ui.components.events import read_resource, read_script
from bnf.ui.services import Services

_INVALID_RATING = "The rating could not be read, so nothing was saved."


class _Rating(BaseModel):
    """The message that rating.js sends."""

    stars: StrictInt
    comment: Any
    shown: str
    """The displayed result, as JSON."""
    page: str
    """A random id of the open page."""
    stream_id: str | None = None
    """Set if the result was still streaming when it was first rated."""


def build_record_query(*view_ids: str) -> str:
    """Return a JavaScript expression for the merged `render_record` values in the views with these `elem_id`s."""
    return f"window.bnfResults.readRecords({json.dumps(view_ids)})"


def _parse_rating(message: Any) -> tuple[_Rating, Any]:
    """Return the rating in `message`, and the result that it refers to."""
    try:
        rating = _Rating.model_validate(message)
        return rating, json.loads(limits.validate_text(rating.shown, "result to rate", limits.MAX_RESULT_LENGTH))
    except (ValidationError, json.JSONDecodeError, RecursionError) as error:
        raise InputError(_INVALID_RATING) from error


def add_rating(
    services: Services,
    tab: str,
    record_query: str,
    *,
    stores: str,
    name: str | None = None,
    validate: Callable[[Any], Any] | None = None,
) -> None:
    """Add five stars, an optional comment and a link. They are hidden while there is no result.

    Args:
        services: Holds the feedback log.
        tab: The name of the `Tab`.
        record_query: A JavaScript expression for the displayed result or null, usually from `build_record_query`.
        stores: Tells the visitor which data is stored, such as "the title and its check".
        name: Distinguishes two ratings in one tab. The component's id is `NAME-feedback`.
        validate: Converts the browser's value to the stored one, or raises `InputError`.
    """

    def store_rating(message: Any) -> dict[str, str]:
        try:
            rating, result = _parse_rating(message)
            if validate:
                result = validate(result)
            is_stored = services.feedback.rate_shown(
                tab, rating.stars, rating.comment, result, rating.page, stream_id=rating.stream_id
            )
        except BnfError as error:
            return {"error": str(error)}
        return {"state": "saved" if is_stored else "waiting"}

    gr.HTML(
        html_template=read_resource("components/rating.html"),
        js_on_load=f"const readRecord = () => {record_query};\n{read_script('rating.js')}",
        server_functions=[store_rating],
        apply_default_css=False,
        elem_id=f"{name or tab}-feedback",
        elem_classes="rating-block",
        is_collected=services.store.durable,
        stars=[1, 2, 3, 4, 5],
        stores=stores,
        tab=tab,
    )
