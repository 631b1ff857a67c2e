"""The study page's event handlers. Each renders the whole page from the visitor's current record."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import gradio as gr

from bnf.errors import BnfError, InputError
from bnf.study.flow import (
    BrowserState,
    ConsentChangedError,
    LockedError,
    OpenStory,
    Study,
    Visitor,
    generate_resume_code,
    normalize_resume_code,
    resolve_arrival,
)
from bnf.study.participants import hash_text
from bnf.study.records import STEPS, Record
from bnf.ui.components import (
    PRIVATE_EVENT,
    ErrorDisplay,
    Updates,
    add_error_display,
    add_static_html,
    parse_request,
    read_resource,
)
from bnf.ui.cowriter import Host, add_co_writer
from bnf.ui.services import Services
from bnf.ui.study import writing
from bnf.ui.study.forms import StageForm, render_heading, render_resume_code
from bnf.viz.templating import macros

MAX_TICKET_LENGTH = 4000
_UPDATE_CLIENT_JS = "(state) => { if (state) window.bnfStudy.update(JSON.parse(state)); }"
_IDENTITY_PROMPT = "Someone has begun this study in this browser, and has not finished. Was that you?"
_SAVING_MESSAGE = "Saving your answers. This can take up to a minute, so please keep this page open."
_DECLINED_MESSAGE = "You have chosen not to take part, and nothing about you was stored. You can close this page."


@dataclass(frozen=True)
class _ClientState:
    """The participant state sent to participant.js."""

    secret: str
    owner: str
    storage_prefix: str
    """The prefix of all the participant's localStorage keys."""
    storage_key: str | None
    """The key prefix of the current stage's draft and unsent answers. None if no record is open."""
    takes_over: bool
    has_consented: bool
    must_reload: bool


class StudyPage:
    """The page holds only a ticket, `step secret query`. Each request reads all other state from the log."""

    def __init__(self, app: gr.Blocks, services: Services, study: Study) -> None:
        self.services, self.study = services, study
        self.ticket = gr.Textbox(visible=False, elem_id="study-ticket")
        self.client_state = gr.Textbox(visible=False, elem_id="study-shown")
        self.heading = add_static_html("", elem_id="study-heading")
        self._error_displays: dict[str, ErrorDisplay] = {"page": add_error_display()}
        """By event name. Other events use the display under the heading."""
        self.payload = gr.Textbox(visible=False, elem_id="study-payload")
        """The input that carries a stage's answer. At the consent stage, it holds the consent text's digest."""
        self.forms = {stage: StageForm(stage, lambda: add_co_writer(services, self._build_host)) for stage in STEPS}
        with self.forms["consent"].button_row:
            decline_button = gr.Button("I do not want to take part")
        self.retry_timer = gr.Timer(3, active=False)
        self.panels: dict[str, Any] = {stage: form.column for stage, form in self.forms.items()}
        """The conditionally visible components, by name."""
        self._error_displays |= {stage: form.error_display for stage, form in self.forms.items()}
        self._add_panels()

        self._bind_event(app.load, "arrive", self._handle_load, js=read_resource("study/participant.js"))
        for stage, form in self.forms.items():
            self._bind_event(form.button.click, stage, partial(self._submit, form), [self.payload], form.submit_js)
        self._bind_event(decline_button.click, "decline", self._decline)
        self._bind_event(self.retry_timer.tick, "refresh", self._refresh_page)
        self._bind_event(self.forms["story"].content.closed, "story_closed", self._refresh_page)
        self._bind_event(self._same_person.click, "same_person", self._refresh_page)
        self._bind_event(self._new_person.click, "new_person", self._forget_participant)
        self._bind_event(self._pause.click, "pause", self._forget_participant)
        self.panels["finished"].click(None, js="() => window.bnfKeptWords.clearWords()", **PRIVATE_EVENT)
        self._bind_event(self.panels["finished"].click, "next_person", self._forget_participant)
        self._bind_event(self._resume_button.click, "resume", self._resume, [self._typed_code])
        self._bind_event(self._typed_code.submit, "resume_by_enter", self._resume, [self._typed_code])
        self._bind_event(self._withdraw_button.click, "withdraw", self._withdraw, [self.panels["proof"]])

    def _add_panels(self) -> None:
        """Add the panels for identifying, resuming, pausing and withdrawing."""
        with gr.Row(visible=False) as self.panels["who"]:
            self._same_person = gr.Button("Yes, go on where I was")
            self._new_person = gr.Button("No, I am a new participant")
        with gr.Accordion("Go on with a resume code", open=False, visible=False) as self.panels["resume"]:
            self._typed_code = gr.Textbox(label="Resume code", max_lines=1)
            self._error_displays["resume"] = self._error_displays["resume_by_enter"] = add_error_display()
            self._resume_button = gr.Button("Go on")
        self.panels["finished"] = gr.Button("Clear this computer for the next person", visible=False)
        with gr.Accordion("Pause, or change computers", open=False, visible=False) as self.panels["pause"]:
            self._resume_note = add_static_html("", elem_id="resume-note")
            self._pause = gr.Button("I have noted my code: forget me on this computer")
        with gr.Accordion("Withdraw from the study", open=False, visible=False) as self.panels["withdraw"]:
            gr.Markdown("This erases all that you have entered, and ends the study for you. It cannot be undone.")
            self.panels["proof"] = gr.Textbox(label="Your resume code, to show that it is you", max_lines=1)
            self._error_displays["withdraw"] = add_error_display()
            self._withdraw_button = gr.Button("Withdraw and erase my data", variant="stop")

    def _bind_event(
        self, trigger: Any, name: str, handler: Callable[..., Any], inputs: Sequence[Any] = (), js: str | None = None
    ) -> None:
        """Bind `handler` to `trigger`, and pass the resulting client state to participant.js.

        On an error, the stage is unchanged and the client state is empty.
        """
        outputs = [self.ticket, self.client_state, self.heading, self.retry_timer, self.payload]
        outputs += [self._resume_note, self._typed_code]
        outputs += [*self.panels.values(), *(form.content for form in self.forms.values()), *self._error_components]
        error_display = self._error_displays.get(name, self._error_displays["page"])

        def run_handler(*values: Any) -> Updates:
            try:
                return handler(*values)
            except BnfError as error:
                return error_display.show_message(str(error)) | {self.client_state: ""}

        event = trigger(run_handler, [self.ticket, *inputs], outputs, js=js, api_name=f"study_{name}", **PRIVATE_EVENT)
        event.success(None, self.client_state, js=_UPDATE_CLIENT_JS, **PRIVATE_EVENT)

    @property
    def _error_components(self) -> list[gr.HTML]:
        return list(dict.fromkeys(error_display.component for error_display in self._error_displays.values()))

    def _parse_ticket(self, ticket: str) -> tuple[int, Visitor]:
        try:
            step, secret, query = (ticket or "")[:MAX_TICKET_LENGTH].split(" ", 2)
            step_index = int(step)
        except ValueError as error:
            raise InputError("Please reload the page.") from error
        return step_index, self.study.identify_visitor(secret, query)

    def _build_host(self, ticket: str) -> Host:
        step, visitor = self._parse_ticket(ticket)
        return writing.build_host(self.services, OpenStory(self.study, visitor, step))

    # Handlers

    def _handle_load(self, payload: str) -> Updates:
        try:
            browser = parse_request(BrowserState, payload)
            arrival = resolve_arrival(self.study, browser)
            visitor = self.study.identify_visitor(arrival.secret, browser.query)
        except InputError as error:
            return self._render_message(str(error))
        if arrival.must_ask:
            return self._render_message(_IDENTITY_PROMPT, "who") | self._build_client_updates(visitor)
        return self._render_page(visitor, takes_over=arrival.takes_over)

    def _submit(self, form: StageForm, ticket: str, payload: str | None) -> Updates:
        step, visitor = self._parse_ticket(ticket)
        try:
            self.study.advance(visitor, step, form.stage, form.parse_answer(payload))
        except ConsentChangedError as error:
            return self._render_page(visitor) | form.error_display.show_message(str(error))
        except LockedError:
            pass  # `_render_page` renders this error with the resume form.
        return self._render_page(visitor)

    def _refresh_page(self, ticket: str) -> Updates:
        return self._render_page(self._parse_ticket(ticket)[1])

    def _decline(self, ticket: str) -> Updates:
        _, visitor = self._parse_ticket(ticket)
        if self.study.read_record(visitor).consent:  # They have agreed in another window.
            return self._render_page(visitor)
        return self._render_message(_DECLINED_MESSAGE, ok=True)

    def _forget_participant(self, ticket: str) -> Updates:
        newcomer = replace(self._parse_ticket(ticket)[1], secret=generate_resume_code())
        # A reload also discards the state of components outside this class, such as the owner's report and password.
        client_updates = self._build_client_updates(newcomer, Record([]), takes_over=True, must_reload=True)
        return self._show_panels() | {self.heading: ""} | client_updates

    def _resume(self, ticket: str, typed: str | None) -> Updates:
        visitor = replace(self._parse_ticket(ticket)[1], secret=normalize_resume_code(typed or ""))
        record = self.study.find_record(visitor)
        if not (record and record.consent):
            raise InputError("That code does not belong to this link. Please check both.")
        return self._render_page(visitor, takes_over=True) | {self._typed_code: ""}

    def _withdraw(self, ticket: str, typed: str | None) -> Updates:
        _, visitor = self._parse_ticket(ticket)
        self.study.withdraw(visitor, normalize_resume_code(typed or ""))
        return self._render_page(visitor)

    # Rendering

    def _show_panels(self, *names: str) -> Updates:
        """Show only the panels in `names`, and clear every output that may contain participant data.

        Text boxes are left alone: Gradio applies an update after it mounts a box, which can erase what was just typed.
        """
        updates = {panel: gr.update(visible=name in names) for name, panel in self.panels.items()}
        cleared = {form.content: None for form in self.forms.values()}
        cleared |= dict.fromkeys([self._resume_note, self.payload], "")
        cleared |= dict.fromkeys(self._error_components, "")
        return updates | cleared | {self.retry_timer: gr.Timer(active=False)}

    def _render_message(self, text: str, *panels: str, ok: bool = False) -> Updates:
        return self._show_panels(*panels) | {self.heading: macros.render_block(macros.render_verdict(text, ok=ok))}

    def _get_storage_prefix(self, visitor: Visitor) -> str:
        return f"study/{hash_text(f'{self.study.design.name} {visitor.participant}')}/"

    def _get_storage_key(self, visitor: Visitor, record: Record) -> str:
        return f"{self._get_storage_prefix(visitor)}{record.stage}-{record.step}"

    def _build_client_updates(
        self, visitor: Visitor, record: Record | None = None, *, takes_over: bool = False, must_reload: bool = False
    ) -> Updates:
        """Return the updates for the ticket and the client state."""
        client_state = _ClientState(
            visitor.secret,
            visitor.link.owner,
            self._get_storage_prefix(visitor),
            storage_key=self._get_storage_key(visitor, record) if record else None,
            takes_over=takes_over,
            has_consented=bool(record and record.consent),
            must_reload=must_reload,
        )
        ticket = f"{record.step if record else 0} {visitor.secret} {visitor.link.query}"
        return {self.ticket: ticket, self.client_state: json.dumps(asdict(client_state))}

    def _render_form(self, visitor: Visitor, record: Record, ticket: str) -> Updates:
        form, storage_key = self.forms.get(record.stage), self._get_storage_key(visitor, record)
        if form is None:
            return {}
        if record.stage == "story":
            settings = self.study.get_design(record).writing
            return {form.content: writing.build_task(record, settings, storage_key, ticket).model_dump()}
        payload = self.study.hash_consent_text(visitor) if record.stage == "consent" else ""
        return {form.content: form.render(self.study, visitor, record, storage_key), self.payload: payload}

    def _render_page(self, visitor: Visitor, *, takes_over: bool = False) -> Updates:
        try:
            record = self.study.read_record(visitor)
            client_updates = self._build_client_updates(visitor, record, takes_over=takes_over)
            form = self._render_form(visitor, record, client_updates[self.ticket])
        except LockedError as error:
            opened = {self.panels["resume"]: gr.update(visible=True, open=True)}
            return self._render_message(str(error)) | opened | self._build_client_updates(visitor)
        except InputError as error:
            return self._render_message(str(error))

        if record.stage in ("done", "erased") and not self.study.is_stored(visitor):
            polling = {self.retry_timer: gr.Timer(active=True)}
            return self._render_message(_SAVING_MESSAGE, ok=True) | client_updates | polling

        panels = _get_visible_panels(record, visitor)
        page = self._show_panels(*panels) | client_updates | form
        page[self.heading] = render_heading(self.study, visitor, record)
        if "pause" in panels:
            page[self._resume_note] = render_resume_code(visitor)
        return page


def _get_visible_panels(record: Record, visitor: Visitor) -> list[str]:
    """Return the names of the panels that are visible at the current stage."""
    match record.stage:
        case "consent":
            # A link with an id and no record has nothing to resume.
            return ["consent"] if visitor.link.participant else ["consent", "resume"]
        case "done":
            return ["finished", "withdraw", "proof"]
        case "erased":
            return [] if visitor.link.participant else ["finished"]
    return [record.stage, "pause", "withdraw"]
