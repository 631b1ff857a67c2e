"""The Title tab: check one title, a whole text, or a file of titles."""

import json
import secrets
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import gradio as gr

from bnf import limits
from bnf.core import Reduction
from bnf.errors import InputError
from bnf.files.output import write_csv
from bnf.files.titles import list_columns, read_titles
from bnf.text.corruptions import corrupt_title
from bnf.text.words import Span
from bnf.title.document import check_document
from bnf.title.results import Level, TextCheck, TitleCheck
from bnf.ui import components, queues
from bnf.ui.components import PRIVATE_EVENT, Updates, parse_request
from bnf.ui.services import Services
from bnf.ui.views import ViewTrigger, bind_view
from bnf.ui.word_choices import WordChoices, add_word_choices, pass_word_choices
from bnf.viz import terms
from bnf.viz import title as views
from bnf.viz.templating import format_count, macros

EXAMPLES = [
    "Wispers in the Libary",
    "Can you here the bells?",
    "The littllle things",
    "Marguerite’s lighthouse, Part 2",
    "La casa al final del camino",
]
LEVELS = [
    ("The model's hidden states (ours)", "hidden"),
    ("The storyline that it plans (the paper's)", "storyline"),
    ("The story that it writes (the paper's baseline)", "story"),
]
REDUCTIONS = [
    ("Its weakest word (inf)", "inf"),
    ("Its best word (sup)", "sup"),
    ("The mean", "mean"),
    ("The sum", "sum"),
]
METHOD = """
The story model reads the title, and an inverse tries to give back each word that was meant. It sees the model's hidden
states and the spelling of its tokens, and it asks the model which reading makes the likelier title. For each word,
**eta = log P(word | what the model made of the title) − log P0(word)**, where P0 is the model's own expectation.
ITR is eta divided by −log P0, with one nat added to each: the share of the word's information that survived.
A rare name survives. A mistake does not, since it comes back as the word that was meant.

The storyline and story levels are the paper's, on its own GPT-2 writer. They show eta itself, and take longer.
"""
HEADER_CHOICES = {"Work it out": None, "A heading": True, "A title": False}
DEFAULT_COLUMN = ("Work it out", "")
MAX_CACHED_SENTENCES = 2048
_NO_CHOICES = WordChoices()


def _is_whole_text(text: str) -> bool:
    return len(text) > limits.MAX_TITLE_LENGTH or "\n" in text.strip()


@lru_cache(MAX_CACHED_SENTENCES)
def _get_cache_entry(_services: Services, _sentence: str, _words_hash: int) -> list[TextCheck]:
    """Return the list in which a sentence's result is stored. It is empty on a cache miss."""
    return []


def _stream_text_check(services: Services, text: str, kept: Sequence[str]) -> Iterator[str]:
    """Yield the progress, and then the result. Cached sentences are not checked again, so that an edit is quick."""

    def check_batch(sentences: Sequence[str], words: Sequence[str]) -> list[TextCheck]:
        entries = {sentence: _get_cache_entry(services, sentence, hash(words)) for sentence in sentences}
        missing = [sentence for sentence, entry in entries.items() if not entry]
        for sentence, check in zip(missing, services.checker().check_batch(missing, words), strict=True):
            entries[sentence].append(TextCheck(sentence, check.flagged))
        return [entries[sentence][0] for sentence in sentences]

    for result, progress in queues.throttle_updates(check_document(check_batch, text, kept)):
        if progress == 1:
            yield views.render_text_check(result) + macros.render_record(result.to_dict())
        elif progress > 0:
            yield macros.render_block(macros.render_progress(f"Checked {progress:.0%} of the text.", "Stopped."))


def _add_title_form(services: Services) -> gr.HTML:
    """Add the form, its result and the numbers behind that. Return the component with the kept words."""
    level = gr.Radio(LEVELS, value="hidden", label="Go back from", min_width=280, render=False)
    reduction = gr.Radio(REDUCTIONS, value="inf", label="Score the whole title by", min_width=280, render=False)

    def check_title(text: str, level: Level, reduction: Reduction, choices: WordChoices = _NO_CHOICES) -> TitleCheck:
        return services.checker().check(text, level, reduction, choices.kept)

    with components.add_form():
        with components.add_action_row():
            title = gr.Textbox(
                EXAMPLES[0],
                label="Title to check, or a whole text",
                placeholder="It is checked as you type",
                max_lines=10,
                min_width=280,
                elem_id="title-input",
            )
            check_button = gr.Button("Check", variant="primary")
            corrupt_button = gr.Button("Corrupt this title")
        error_display = components.add_error_display()
        word_choices = add_word_choices(services, "title", "title-result", field_id="title-input")
        fields = {"title": title, "level": level, "reduction": reduction}
        rows = {text: {"title": text} for text in EXAMPLES}
        examples = components.Examples(services, "title", fields, rows, check_title)
    view = components.add_result_view("title-result")
    components.add_rating(
        services, "title", components.build_record_query("title-result"), stores="the text and its check"
    )
    with components.add_accordion("The numbers, and how it works"):
        numbers = components.add_static_html("", elem_id="title-numbers")
        chart = gr.Plot(show_label=False, container=False, visible=False, elem_id="title-chart")
        gr.Markdown(METHOD)
        with gr.Row():
            level.render()
            reduction.render()
    text_request = gr.State()
    hidden_numbers = {numbers: "", chart: gr.update(visible=False)}

    def render_result(check: TitleCheck) -> Updates:
        link = macros.render_link(title=check.text, level=check.diagnosis.level, reduction=check.diagnosis.reduction)
        caption = macros.render_block(macros.render_note(views.FIGURE_CAPTION))
        return {
            view: views.render_title_check(check) + macros.render_record(check.to_dict()) + link,
            numbers: views.render_token_heatmap(check) + caption if check.understood else "",
            chart: gr.update(value=views.plot_log_probabilities(check), visible=check.understood),
        }

    @queues.TITLES
    def show_check(text: str | None, *options: Any) -> Updates:
        if not text:  # An empty field is no error.
            return {view: components.PLACEHOLDER} | hidden_numbers
        if _is_whole_text(text):  # A second event checks it, in a queue in which it delays no title.
            limits.validate_text(text, "text", limits.MAX_PAGE_TEXT_LENGTH)
            return {text_request: secrets.token_hex(8)}
        return render_result(check_title(text, *options))

    @queues.TITLE_FILES
    def show_text_check(text: str, level: Level, reduction: Reduction, value: Any) -> Iterator[Updates]:
        choices = parse_request(WordChoices, value or {})
        if not _is_whole_text(text or ""):  # The field has changed since `show_check`.
            yield from components.iter_updates(show_check, [text, level, reduction, choices])
            return
        limits.validate_text(text, "text", limits.MAX_PAGE_TEXT_LENGTH)
        for html in _stream_text_check(services, text, choices.kept):
            yield {view: html} | hidden_numbers

    def corrupt_text(text: str) -> Updates:
        result = corrupt_title(limits.validate_text(text, "title", limits.MAX_TITLE_LENGTH))
        span = views.serialize_span(result.original, Span(result.start, result.start + len(result.word)))
        return {corruption: json.dumps([result.original, [{**span, "replacement": result.replacement}]])}

    events = [title.change, title.submit, check_button.click, level.change, reduction.change, word_choices.input]
    handler = pass_word_choices(examples.wrap_handler(render_result, fallback=show_check), EXAMPLES)
    inputs = [*fields.values(), word_choices]
    bind_view(
        ViewTrigger(partial(gr.on, events), handler, inputs),
        ViewTrigger(examples.then, handler, inputs),
        ViewTrigger(text_request.change, show_text_check, inputs),
        view=view,
        outputs=[numbers, chart, text_request],
        error_display=error_display,
    )
    # The browser applies the edit, since a new value from the server would overwrite what was typed meanwhile.
    corruption = gr.Textbox(visible=False)
    script = "edit => window.bnfSpans.applyEdits(document.querySelector('#title-input textarea'), ...JSON.parse(edit))"
    corrupt_button.click(
        error_display.catch_errors(corrupt_text), title, [corruption, error_display.component], **PRIVATE_EVENT
    ).success(None, corruption, js=script, **PRIVATE_EVENT)
    return word_choices


def _add_file_form(services: Services, word_choices: gr.HTML) -> None:
    """Add the upload, the choice of its column and header, and the table of its titles."""
    with components.add_accordion("Check a file of titles"):
        gr.Markdown(f"One title a line, or a table. Up to {limits.MAX_PAGE_TITLES:,} titles.")
        upload = gr.File(label="Titles", height=150, elem_id="title-upload")
        with gr.Row(visible=False) as layout:
            column = gr.Dropdown([DEFAULT_COLUMN], label="Column with the titles", filterable=False, interactive=True)
            header = gr.Radio(list(HEADER_CHOICES), value="Work it out", label="The first row is", min_width=280)
        error_display = components.add_error_display()
        view = components.add_result_view("title-table", "")
        with components.add_action_row():
            download = gr.DownloadButton("Download as CSV", visible=False)
        record_query = components.build_record_query("title-table")
        components.add_rating(services, "title", record_query, stores="the file's name and titles", name="title-file")

    @queues.UPLOADS
    def show_layout(path: str) -> Updates:
        try:
            cells = list_columns(path, limits.MAX_PAGE_TABLE_BYTES)
        except InputError:  # `check_file` reports it.
            return {layout: gr.update(visible=False)}
        columns = [(f"{number}: {cell[:40]}", number) for number, cell in enumerate(cells, 1)]
        column_update = gr.update(choices=[DEFAULT_COLUMN, *columns], value="")
        return {layout: gr.update(visible=True), column: column_update, header: "Work it out"}

    @queues.TITLE_FILES
    def check_file(path: str, value: Any, column: int | None = None, header: str = "") -> Iterator[Updates]:
        table = read_titles(path, column or None, limits.MAX_PAGE_TABLE_BYTES, has_header=HEADER_CHOICES.get(header))
        titles, kept = list(table.rows.iloc[:, 0]), parse_request(WordChoices, value or {}).kept
        if len(titles) + len(table.problems) > limits.MAX_PAGE_TITLES:
            raise InputError(f"The page takes {limits.MAX_PAGE_TITLES:,} titles. Use `bnf title --file` for more.")
        results: list[views.TitleResult] = []

        def stream_progress() -> Iterator[str]:
            for result in zip(titles, services.checker().check_many(titles, words=kept), strict=True):
                results.append(result)
                yield f"{len(results):,} of {format_count(len(titles), 'title')}."

        for progress in queues.throttle_updates(stream_progress()):
            note = macros.render_progress(f"Checked {progress}", f"Stopped at {progress}")
            yield {view: macros.render_block(note), download: gr.update(visible=False)}
        results += [("", InputError(problem)) for problem in table.problems]
        rows = [views.build_csv_row(*result) for result in results]
        write_csv(output := components.create_download_path("titles.csv"), views.CSV_COLUMNS, rows)
        entries = [{"title": str(row[0])[: limits.MAX_TITLE_LENGTH], "ok": row[1], "flagged": row[3]} for row in rows]
        record = macros.render_record({"file": {"name": Path(path).name, "titles": entries}})
        yield {view: views.render_title_table(results) + record, download: gr.update(value=output, visible=True)}

    components.clear_view_on([upload.upload, upload.clear], view, hide=[download, layout])
    upload.upload(show_layout, upload, [layout, column, header], **PRIVATE_EVENT | queues.UPLOADS.event_options)
    bind_view(
        ViewTrigger(upload.upload, check_file, [upload, word_choices]),
        ViewTrigger(partial(gr.on, [column.input, header.input]), check_file, [upload, word_choices, column, header]),
        view=view,
        outputs=[download],
        error_display=error_display,
        stop=upload.clear,
    )


def build(services: Services) -> None:
    """Lay out the tab and bind its events."""
    components.add_intro(
        "Did the model understand your story’s title?",
        f"A story model reads it, and an {terms.INVERSE} tries to get your words back out. "
        "If a word comes back as another, you probably mistyped it, and the story could go wrong.",
    )
    _add_file_form(services, _add_title_form(services))


TAB = components.Tab("title", "Title check", position=1, build=build)
