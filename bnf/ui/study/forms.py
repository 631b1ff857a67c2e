"""The heading and the form of each study stage.

The Gradio components and events are the same for every design, so a page stays valid across a restart with an edited
study file. The questions are HTML inputs, rendered from the participant's own design and submitted by name.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

import gradio as gr
from pydantic import RootModel

from bnf.study.design import SCALE
from bnf.study.flow import PAIR_CHOICES, Study, Visitor, get_preference_choices, get_statements
from bnf.study.records import Record
from bnf.ui.components import ErrorDisplay, add_action_row, add_error_display, parse_request, read_resource, ui_macros
from bnf.ui.cowriter import SUBMIT_SCRIPT
from bnf.ui.study.writing import parse_story_answer
from bnf.viz.templating import macros, render_template

_BUTTON_LABELS = {
    "consent": "I agree to take part",
    "instructions": "Start",
    "story": "This story is finished",
    "ratings": "Continue",
    "preference": "Continue",
    "pair": "Continue",
    "questionnaire": "Continue",
    "debrief": "Keep my answers and finish",
}
_TEXT_STAGES = ("consent", "instructions", "debrief")


def _build_return_url(study: Study, record: Record) -> str:
    """Return `redirect_url` with the completion code filled in, or an empty string if there is no link to show."""
    url = study.design.redirect_url
    # A URL without the placeholder may contain the writers' completion code.
    if record.stage != "done" or (record.is_rater and "{code}" not in url):
        return ""
    return url.replace("{code}", quote(record.get_latest("code")))


def render_heading(study: Study, visitor: Visitor, record: Record) -> str:
    """Render the HTML above the current stage's form. For `done` and `erased`, the log must already be stored."""
    titles_by_assistant = defaultdict(list)
    for trial, submission in zip(record.trials, record.get_events("story"), strict=False):
        titles_by_assistant[trial.assistant].append(submission.details["page"]["title"])
    heading = render_template(
        "ui/study/heading.html",
        visitor=visitor,
        record=record,
        design=study.get_design(record),
        researcher=study.design.researcher,
        titles_by_assistant=titles_by_assistant,
        stories=study.get_current_pair(record) if record.stage == "pair" else [],
        pair_choices=PAIR_CHOICES,
        return_url=_build_return_url(study, record),
    )
    return str(heading)


def render_resume_code(visitor: Visitor) -> str:
    """Render the notice that shows the visitor's resume code."""
    return str(macros.render_block(render_template("ui/study/resume_code.html", visitor=visitor)))


class StageForm:
    """The column of one stage: its content, an error line and a submit button."""

    def __init__(self, stage: str, add_co_writer: Callable[[], gr.HTML]) -> None:
        self.stage = stage
        with gr.Column(visible=False, elem_id=f"study-{stage}") as self.column:
            if stage == "story":
                self.content = add_co_writer()
            elif stage in _TEXT_STAGES:
                self.content = gr.Markdown(elem_classes="reading-card")
            else:
                stylesheet = str(ui_macros.render_style_sheet(read_resource("study/questions.css")))
                script = read_resource("study/questions.js")
                self.content = gr.HTML("", head=stylesheet, js_on_load=script, apply_default_css=False)
            self.error_display: ErrorDisplay = add_error_display()
            with add_action_row() as self.button_row:
                self.button = gr.Button(_BUTTON_LABELS[stage], variant="primary")

    @property
    def submit_js(self) -> str | None:
        """The JavaScript that maps the event's inputs to the ticket and the serialized answer."""
        if self.stage == "consent":
            return "(...inputs) => { window.bnfStudy.takeOver(); return inputs; }"
        if self.stage == "story":
            return f"async (ticket) => [ticket, JSON.stringify({SUBMIT_SCRIPT})]"
        if self.stage in _TEXT_STAGES:
            return None
        return f"(ticket) => [ticket, window.bnfStudy.serializeAnswers(document.getElementById('study-{self.stage}'))]"

    def parse_answer(self, payload: str | None) -> dict[str, Any]:
        """Convert the page's `payload` to the answer that `Study.advance` validates."""
        if self.stage == "consent":
            return {"consent_digest": payload} if payload else {}
        if self.stage == "story":
            return parse_story_answer(payload or "")
        return {} if self.stage in _TEXT_STAGES else parse_request(RootModel[dict[str, str]], payload).root

    def render(self, study: Study, visitor: Visitor, record: Record, storage_key: str) -> str:
        """Render the content of any stage but `story`. The browser stores unsent answers under `storage_key`."""
        design = study.get_design(record)
        match self.stage:
            case "consent":
                return design.get_consent_text(is_rater=visitor.link.is_rater)
            case "instructions":
                return design.get_instructions(is_rater=record.is_rater)
            case "debrief":
                return design.debrief
        questions = render_template(
            "ui/study/questions.html",
            design=design,
            record=record,
            storage_key=storage_key,
            scale=SCALE,
            statements=get_statements(design, record),
            preference_choices=get_preference_choices(record.trials),
            pair_choices=PAIR_CHOICES if self.stage == "pair" and study.get_current_pair(record) else (),
        )
        return str(questions)
