"""The `Tab` type, and the layout that all tabs share: an introduction, a form, a result view and accordions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gradio as gr
from markupsafe import Markup

from bnf.errors import InputError
from bnf.ui.components.events import ErrorDisplay, ui_macros
from bnf.ui.services import Services

FORWARD_CHOICE_SCRIPT = """element.addEventListener('click', (event) => {
    const button = event.target.closest('button[data-choice]');
    if (button) trigger('select', {index: 0, value: JSON.parse(button.dataset.choice)});
});"""
PLACEHOLDER: str = ui_macros.render_placeholder()
"""The content of a view that has no result."""


@dataclass(frozen=True)
class Tab:
    """A module of `ui/tabs/` becomes a tab of the app by defining `TAB`, an instance of this class."""

    name: str
    """The tab's identifier in links and in the feedback log."""
    label: str
    position: int
    """The sort key. The app opens on the tab with the lowest."""
    build: Callable[[Services], None]
    """Adds the tab's components and events."""


def add_static_html(source: str, **options: Any) -> gr.HTML:
    """Add an HTML component without Gradio's default styles or events."""
    return gr.HTML(source, apply_default_css=False, js_on_load=None, **options)


def add_intro(question: str, explanation: str) -> None:
    """Add the `question` that a tab answers, and a short `explanation`, which is HTML and is not escaped."""
    add_static_html(ui_macros.render_intro(question, Markup(explanation)))


def add_form() -> gr.Column:
    """Add a card for a tab's fields, buttons and examples."""
    return gr.Column(elem_classes="form-card")


def add_action_row() -> gr.Row:
    """Add a row in which buttons fit their labels, and fields fill the remaining width."""
    return gr.Row(elem_classes="actions")


def add_stop_button() -> gr.Button:
    """Add a Stop button, which is visible only while a view of its tab is busy."""
    return gr.Button("Stop", elem_classes="stop-button")


def add_error_display() -> ErrorDisplay:
    """Add an initially empty `ErrorDisplay`."""
    return ErrorDisplay(add_static_html("", elem_classes="problem"))


def add_accordion(label: str) -> gr.Accordion:
    """Add a collapsed section."""
    return gr.Accordion(label, open=False)


def add_result_view(elem_id: str, value: str = PLACEHOLDER, **options: Any) -> gr.HTML:
    """Add a result view. Unless `js_on_load` is given, its `render_choice` buttons fire its `select` event."""
    options = {"js_on_load": FORWARD_CHOICE_SCRIPT} | options
    return gr.HTML(value, elem_id=elem_id, elem_classes="result", apply_default_css=False, **options)


def get_choice(event: gr.SelectData) -> dict[str, Any]:
    """Return the value of the `render_choice` button that fired `event`."""
    if not isinstance(event.value, dict):
        raise InputError("That is not one of the choices.")
    return event.value
