"""The co-writer as a Gradio component."""

from collections.abc import Callable
from typing import Any

import gradio as gr
from pydantic import BaseModel

from bnf.story.manuscript import MAX_LINES, Manuscript
from bnf.story.options import GENRES, LENGTHS
from bnf.ui.components import read_resource
from bnf.ui.cowriter.requests import Host, handle_request
from bnf.ui.services import Services
from bnf.viz.templating import render_template

SCRIPTS = ("draft.js", "history.js", "server.js", "questions.js", "view.js", "editor.js", "controls.js")
"""Concatenated in this order."""
GET_DRAFT_SCRIPT = "window.bnfCoWriter?.draftToRate"
"""A JavaScript expression for the `Manuscript` that is shown, which is null while that is empty."""
SUBMIT_SCRIPT = "await window.bnfCoWriter.submit()"
"""A JavaScript expression that ends any generation, saves, and gives a `StorySubmission`."""


class Task(BaseModel):
    """Which story the co-writer has open. As a dictionary, it is the component's value; None closes the story."""

    key: str
    """Names the draft in the browser's storage. A draft that is already there overrides `draft`."""
    draft: Manuscript = Manuscript()
    version: int | None = None
    """Of `draft` on the server. With None, the draft is never sent there to be kept."""
    title: str = ""
    """What Start again leaves in the title's field."""
    context: str = ""
    """Sent with every request, so that the page can look up its `Host`."""
    fixed: dict[str, Any] = {}
    """Settings of the draft that are hidden, with their values. The `Host` must have the same."""


def add_co_writer(
    services: Services, get_host: Callable[[str], Host], task: Task | None = None, check_label: str = ""
) -> gr.HTML:
    """Add a co-writer to the page, which may have one.

    `get_host` is given the task's context on each request. With a `check_label`, a checkbox lets the person turn the
    check off. The component's `closed` event fires when the host says that the task is over.
    """

    def answer(message: Any) -> dict[str, Any]:
        return handle_request(message, services, get_host)

    scripts = [read_resource(f"cowriter/{name}") for name in SCRIPTS]
    # A plain request, not a queued event: one that fails leaves the page as it is, and can simply be sent again.
    return gr.HTML(
        task.model_dump() if task else None,
        # Rendered here, since Gradio drops a component's props when an event skips it.
        html_template=render_template("ui/cowriter/page.html", genres=GENRES, lengths=LENGTHS, check_label=check_label),
        head=render_template("ui/cowriter/head.html"),
        js_on_load="\n".join([f"const MAX_LINES = {MAX_LINES};", *scripts]),
        server_functions=[answer],
        apply_default_css=False,
        elem_id="co-writer",
    )
