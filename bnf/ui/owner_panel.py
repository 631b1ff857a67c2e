"""The password-protected panel in which the owner reads the study report and replaces resume codes."""

import secrets
import time
from collections.abc import Callable

import gradio as gr

from bnf.errors import BnfError, InputError
from bnf.study.flow import Study
from bnf.study.store import Store
from bnf.ui.components import PRIVATE_EVENT, add_accordion, add_result_view, ui_macros
from bnf.viz.templating import macros

WRONG_PASSWORD_DELAY_SECONDS = 1
_EVENT_OPTIONS = PRIVATE_EVENT | {"concurrency_limit": 1, "concurrency_id": "owner"}
"""Password attempts are serialized, so that the delay limits their rate."""


def add_owner_panel(store: Store, study_name: str, password: str, study: Study | None = None) -> None:
    """Add the report of `study_name`. If `study` is being served, also add the form that replaces a resume code."""

    def require_password(render: Callable[..., object]) -> Callable[..., object]:
        """An error replaces the view's content, so that no report stays visible after a wrong password."""

        def render_for_owner(attempt: str | None, *values: str | None) -> object:
            try:
                if not secrets.compare_digest((attempt or "").encode(errors="replace"), password.encode()):
                    time.sleep(WRONG_PASSWORD_DELAY_SECONDS)
                    raise InputError("Wrong password.")
                return render(*values)
            except BnfError as error:
                return macros.render_block(macros.render_verdict(str(error), ok=False))

        return render_for_owner

    def render_report() -> object:
        from bnf.viz.study import read_report

        return ui_macros.render_frame("Report", read_report(store, study_name)[0])

    with add_accordion("Results, for the owner"):
        password_field = gr.Textbox(label="Password", type="password")
        triggers = [gr.Button("Show the report").click, password_field.submit]
        view = add_result_view("results", "")
        gr.on(triggers, require_password(render_report), password_field, view, **_EVENT_OPTIONS)
        if study is None:
            return

        def replace_code(participant: str | None) -> object:
            participant = (participant or "").strip()
            message = f"The resume code of {participant} is now {study.replace_resume_code(participant)}"
            return macros.render_block(macros.render_verdict(message, ok=True))

        inputs = [password_field, gr.Textbox(label="Id of a participant who has lost their resume code", max_lines=1)]
        gr.Button("Make a new resume code").click(require_password(replace_code), inputs, view, **_EVENT_OPTIONS)
