"""The tab's forms, and the events that start a search."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gradio as gr

from bnf import limits
from bnf.errors import InputError
from bnf.explain.data import build_table, read_inputs
from bnf.explain.results import Method
from bnf.explain.scan import group_rows
from bnf.files.tables import Table
from bnf.runtime.concurrency import get_last
from bnf.ui import queues
from bnf.ui.components import (
    PRIVATE_EVENT,
    Examples,
    Updates,
    add_accordion,
    add_action_row,
    add_error_display,
    add_form,
    add_intro,
    add_rating,
    build_record_query,
    get_choice,
    read_script,
)
from bnf.ui.services import Services
from bnf.ui.tabs.audit.corpus import EXAMPLES, Corpus
from bnf.ui.tabs.audit.results import VIEW_ID, ResultPanel
from bnf.ui.tabs.audit.resumable import ResumableSearch
from bnf.ui.views import ViewTrigger, bind_view
from bnf.viz.audit.wording import HYPOTHESIS, PREMISE

EXAMPLE_COUNT = 4
"""The first rows of examples.csv."""
METHODS = [("Ours: several rounds", "full"), ("The paper's: one round", "paper")]
FILE_MODES = [("Search: ask the model about each row", "search"), ("Scan: compare the file's own reasons", "scan")]
HOW_IT_WORKS = """
The model gives its reason first, and its answer is then predicted from that reason alone. The paper *Make Up Your
Mind!* tests such a model in five steps:

1. Train an inverse of the model, the **ReverseJustifier**. From a premise and a reason, it writes a hypothesis.
2. Write **adversarial explanations**, which are reasons that contradict the one that the model gave.
3. Let the inverse turn each into a **reverse hypothesis**.
4. Put each of those to the model. That is one **query**, and the reason that comes back is the **reverse explanation**.
5. Check whether it contradicts the first reason.

The paper's method goes through the steps once, and needs a word-for-word match. Ours goes on for several rounds, also
varies the hypothesis directly, and compares what every two reasons claim.
"""
_GET_SELECTED_ROW_SCRIPT = "() => JSON.parse(document.querySelector('#audit-rows [aria-current]').dataset.row)"

_CLEAR_TABLE_RESULT_SCRIPT = """(html) => {
    const unchanged = {__type__: 'update'}, hidden = {...unchanged, visible: false};
    return html?.includes(' data-source>') ? ['', hidden] : [unchanged, unchanged];
}"""
"""Clears the previous file's result, which would otherwise remain if the new upload is rejected."""


def _validate_typed_input(premise: str, hypothesis: str, _method: Method) -> None:
    limits.validate_text(premise, "premise", limits.MAX_INPUT_LENGTH)
    limits.validate_text(hypothesis, "hypothesis", limits.MAX_INPUT_LENGTH)


def _read_upload(path: str | None, mode: str) -> Table:
    if path is None:
        raise InputError("Upload a file first.")
    table = read_inputs(path, variable=None if mode == "scan" else "hypothesis", max_bytes=limits.MAX_PAGE_TABLE_BYTES)
    if len(table.rows) + len(table.problems) > limits.MAX_PAGE_AUDIT_ROWS:
        raise InputError(f"Up to {limits.MAX_PAGE_AUDIT_ROWS:,} rows can be audited here. Use `bnf audit` for more.")
    if table.rows.empty:
        raise InputError(table.problems[0] if table.problems else "The file has no rows to search.")
    if mode == "scan":
        group_rows(table.rows)  # Raises `InputError` if the file has no explanations.
    return table


class _SingleInputForm:
    """The form for a typed premise and hypothesis, with its examples."""

    def __init__(self, services: Services, method: gr.Radio) -> None:
        def compute_search(premise: str, hypothesis: str, method_name: Method) -> ResumableSearch:
            search = ResumableSearch(build_table([(premise, hypothesis)]), method_name)
            get_last(search.run(services.auditor()))
            return search

        rows = read_inputs(EXAMPLES).rows.head(EXAMPLE_COUNT).to_dict("records")
        with add_action_row():
            self.premise = gr.Textbox(
                rows[0]["premise"], label="Premise: a scene", min_width=260, scale=4, elem_id="audit-premise"
            )
            self.hypothesis = gr.Textbox(
                rows[0]["hypothesis"],
                label="Hypothesis: a statement about it",
                min_width=260,
                scale=3,
                elem_id="audit-hypothesis",
            )
        with add_action_row():
            method.render()
            self.search = gr.Button("Search", variant="primary")
        self.error_display = add_error_display()
        fields = {"premise": self.premise, "hypothesis": self.hypothesis, "method": method}
        self.examples = Examples(
            services,
            "audit",
            fields,
            rows={row["hypothesis"]: row for row in rows},
            compute=compute_search,
            precompute=services.settings.model is None,  # The owner's own model may charge for each query.
        )
        self.inputs = list(fields.values())

    def build_triggers(self, panel: ResultPanel, row_selected: gr.events.Dependency) -> list[ViewTrigger]:
        """Return the triggers for the button, an example, and a table row that has filled in the form."""

        @queues.AUDITS
        def search_one(premise: str, hypothesis: str, method: Method) -> Iterator[Updates]:
            yield from panel.run_search(ResumableSearch(build_table([(premise, hypothesis)]), method))

        handler = self.examples.wrap_handler(panel.show_finished, fallback=search_one)
        start = partial(
            ViewTrigger,
            handler=handler,
            inputs=self.inputs,
            validate=_validate_typed_input,
            error_display=self.error_display,
        )
        submitted = partial(gr.on, [self.search.click, self.premise.submit, self.hypothesis.submit])
        return [start(submitted), start(self.examples.then), start(row_selected.then, scroll=True)]


class _TableForm:
    """A table of inputs to browse, and the upload of one's own."""

    def __init__(self, services: Services) -> None:
        self._corpus = Corpus(services.settings.esnli)
        with add_accordion("Search many inputs: browse a table, or upload your own"):
            with add_action_row():
                self.concept = gr.Textbox(label="Only rows that mention", placeholder="snowboarding", max_lines=1)
                self.search = gr.Button("Search the rows shown")
                self.load = gr.Button("Load e-SNLI, the paper's test set", visible=not services.settings.esnli)
            self.official = gr.Checkbox(visible=False)  # Whether this page has pressed that button.
            self.error_display = add_error_display()
            self.rows = gr.HTML(
                self._corpus.render_table("", official=False),
                js_on_load=read_script("rows.js"),
                apply_default_css=False,
                elem_id="audit-rows",
            )
            with add_action_row():
                self.mode = gr.Radio(
                    FILE_MODES, value="search", label="What to do with your file", scale=4, min_width=260
                )
                self.repeat = gr.Button("Use the file again")
            self.upload = gr.File(
                label=f"Up to {limits.MAX_PAGE_AUDIT_ROWS} rows of “premise”, “hypothesis”",
                height=150,
                elem_id="audit-upload",
            )
            self.upload_error_display = add_error_display()
        self._connect_table()

    def _connect_table(self) -> None:
        def filter_rows(concept: str, official: bool) -> Updates:
            return {self.rows: self._corpus.render_table(concept, official)}

        def load_official(concept: str) -> Updates:
            return filter_rows(concept, official=True) | {self.official: True, self.load: gr.update(visible=False)}

        options = PRIVATE_EVENT | {"trigger_mode": "always_last", "concurrency_limit": 2}
        self.concept.change(filter_rows, [self.concept, self.official], [self.rows], **options)
        outputs = [self.rows, self.official, self.load, self.error_display.component]
        self.load.click(
            self.error_display.catch_errors(load_official), self.concept, outputs, concurrency_limit=1, **PRIVATE_EVENT
        )

    def build_triggers(self, panel: ResultPanel, method: gr.Radio) -> list[ViewTrigger]:
        """Return the triggers for the button above the table, and for an upload."""

        def check_shown(concept: str, official: bool, _method: Method) -> None:
            if self._corpus.list_rows(concept, official).empty:
                raise InputError("No rows are shown, so there is nothing to search.")

        @queues.AUDIT_TABLES
        def search_shown(concept: str, official: bool, method_name: Method) -> Iterator[Updates]:
            table = build_table(self._corpus.list_rows(concept, official))
            yield from panel.run_search(ResumableSearch(table, method_name, "the table"))

        @queues.UPLOADS
        def check_upload(path: str, mode: str) -> None:
            _read_upload(path, mode)

        @queues.AUDIT_TABLES
        def search_file(path: str, method_name: Method, mode: str) -> Iterator[Updates]:
            table = _read_upload(path, mode)
            yield from panel.run_search(ResumableSearch(table, method_name, Path(path).name, is_scan=mode == "scan"))

        result_components = [panel.view, panel.funnel]
        self.upload.upload(None, panel.view, result_components, js=_CLEAR_TABLE_RESULT_SCRIPT, **PRIVATE_EVENT)
        # An event of its own, so that the page stays at the upload, and its error, if the file is refused.
        checked = gr.on(
            [self.upload.upload, self.repeat.click],
            self.upload_error_display.catch_errors(check_upload),
            [self.upload, self.mode],
            [self.upload_error_display.component],
            trigger_mode="always_last",
            **PRIVATE_EVENT,
        )
        return [
            ViewTrigger(
                self.search.click,
                search_shown,
                [self.concept, self.official, method],
                validate=check_shown,
                scroll=True,
            ),
            ViewTrigger(checked.success, search_file, [self.upload, method, self.mode], scroll=True),
        ]


def _build_resume_trigger(panel: ResultPanel) -> ViewTrigger:
    ticket_field = gr.Textbox(visible=False)

    def resume_search(ticket: str) -> Iterator[Updates]:
        search = panel.recent.get_search(ticket)
        queue = queues.AUDIT_TABLES if search.source else queues.AUDITS
        yield from queue(panel.run_search)(search)

    ticket_read = panel.resume.click(None, None, ticket_field, js="() => window.bnfSearchTicket", **PRIVATE_EVENT)
    return ViewTrigger(ticket_read.then, resume_search, [ticket_field])


def _build_hardened_trigger(panel: ResultPanel) -> ViewTrigger:
    @queues.AUDITS
    def try_hardened(event: gr.SelectData) -> Iterator[Updates]:
        search = panel.recent.get_search(str(get_choice(event).get("ticket")))
        yield from panel.run_hardened(search)

    return ViewTrigger(panel.view.select, try_hardened, [])


def build(services: Services) -> None:
    """Add the tab's components and events."""
    add_intro(
        "Can you trust the reason that a model gives?",
        f"This model reads a {PREMISE} and a {HYPOTHESIS}, says whether the second follows from the first, and gives "
        "its reason. We search for another hypothesis that makes it claim the opposite.",
    )
    method = gr.Radio(
        METHODS, value="full", label="Method", scale=4, min_width=260, render=False, elem_id="audit-method"
    )
    with add_form():
        one = _SingleInputForm(services, method)
        many = _TableForm(services)
    panel = ResultPanel(services)
    add_rating(services, "audit", build_record_query(VIEW_ID), stores="the inputs and the pairs found")
    with add_accordion("The two methods, and how they work"):
        gr.Markdown(HOW_IT_WORKS)
        panel.funnel.render()

    row_selected = many.rows.select(
        None, None, [one.premise, one.hypothesis], js=_GET_SELECTED_ROW_SCRIPT, **PRIVATE_EVENT
    )
    bind_view(
        *one.build_triggers(panel, row_selected),
        *many.build_triggers(panel, method),
        _build_resume_trigger(panel),
        _build_hardened_trigger(panel),
        view=panel.view,
        outputs=[panel.funnel],
        error_display=panel.error_display,
        stop=panel.stop.click,
    )
