"""The Story tab: one title written without and with BNF, and the co-writer."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import gradio as gr

from bnf.runtime.concurrency import get_last
from bnf.story.manuscript import Manuscript
from bnf.story.options import GENRES, LENGTHS, Length
from bnf.story.results import Sampling
from bnf.story.write import compare
from bnf.ui import components, queues
from bnf.ui.components import Updates, parse_request
from bnf.ui.cowriter import GET_DRAFT_SCRIPT, Host, Task, add_co_writer
from bnf.ui.services import Services
from bnf.ui.views import ViewTrigger, bind_view
from bnf.ui.word_choices import WordChoices, add_word_choices, pass_word_choices
from bnf.viz import terms
from bnf.viz.story import render_comparison, render_host_notice
from bnf.viz.templating import macros

EXAMPLES = ["A Bouquet of Flours", "A Puppy Wags His Tale", "The mirrror in the attic", "A Night in the Dessert"]
EXAMPLE_SEED = 1
ANY_GENRE = ""
_NO_CHOICES = WordChoices()
SEED_HELP = "Fixes the model's random choices. Another number gives other stories."


def _create_option_fields() -> dict[str, Any]:
    """Return the unrendered fields for the seed, the genre and the length, by name."""
    genres = [("From the title", ANY_GENRE), *((genre.capitalize(), genre) for genre in GENRES)]
    lengths = [(f"{count} sentences", name) for name, count in LENGTHS.items()]
    dropdown = partial(gr.Dropdown, filterable=False, min_width=140, render=False)
    return {
        "seed": gr.Number(EXAMPLE_SEED, label="Seed", info=SEED_HELP, precision=0, scale=2, render=False),
        "genre": dropdown(genres, value=ANY_GENRE, label="Genre", info="The kind of story."),
        "length": dropdown(lengths, value="medium", label="Length", info="Of each story."),
    }


def _add_comparison(services: Services) -> None:
    """Add the form, the two stories and their rating."""

    def stream_views(
        text: str, seed: int | None, genre: str, length: Length, choices: WordChoices = _NO_CHOICES
    ) -> Iterator[str]:
        """Yield the view as the stories grow, and then the finished view."""
        writer, sampling = services.writer(), Sampling(seed or 0)
        check = services.checker().check(writer.validate_title(text), words=choices.kept)
        check = check.accept_fixes(choices.accepted_fixes if choices.accepted_text == text else {})
        for comparison in queues.throttle_updates(compare(writer, check, sampling, genre or None, length)):
            yield render_comparison(comparison, finished=False)
        link = macros.render_link(title=text, seed=sampling.seed, genre=genre, length=length)
        yield render_comparison(comparison.add_itr(services.checker().measure_story), finished=True) + link

    def render_finished_view(text: str, seed: int, genre: str, length: Length) -> str:
        return get_last(stream_views(text, seed, genre, length))

    components.add_intro(
        "What does one wrong word do to a story?",
        f"One model writes twice: from your title as typed, and after {terms.BNF} (this app's Back-N-Forth check) "
        "has fixed its doubtful words.",
    )
    with components.add_form():
        with components.add_action_row():
            title = gr.Textbox(EXAMPLES[0], label="Story title", max_lines=1, min_width=280, elem_id="story-input")
            write = gr.Button("Write both stories", variant="primary")
            stop = components.add_stop_button()
        error_display = components.add_error_display()
        word_choices = add_word_choices(services, "story", "story-result")
        options = _create_option_fields()
        fields = {"title": title, **options}
        rows = {text: {"title": text, "seed": EXAMPLE_SEED} for text in EXAMPLES}
        is_free = services.settings.writer_host is None  # An endpoint may charge for each request.
        examples = components.Examples(services, "story", fields, rows, render_finished_view, precompute=is_free)
        with components.add_accordion("Genre, length and seed"), gr.Row():
            for name in ("genre", "length", "seed"):
                options[name].render()
    view = components.add_result_view("story-result")
    components.add_rating(
        services, "story", components.build_record_query("story-result"), stores="the title and both stories"
    )

    def render_result(html: str) -> Updates:
        return {view: html}

    @queues.STORIES
    def compare_stories(*values: Any) -> Iterator[Updates]:
        yield from map(render_result, stream_views(*values))

    handler = pass_word_choices(examples.wrap_handler(render_result, fallback=compare_stories), EXAMPLES)
    inputs = [*fields.values(), word_choices]
    bind_view(
        ViewTrigger(partial(gr.on, [write.click, title.submit, word_choices.input]), handler, inputs),
        ViewTrigger(examples.then, handler, inputs),
        view=view,
        outputs=[],
        error_display=error_display,
        stop=stop.click,
    )


def _summarize_draft(value: Any) -> dict[str, Any]:
    """Return what a rating stores of the co-writer's draft. `authors` has an entry for each line of `story`."""
    draft = parse_request(Manuscript, value)
    settings = draft.model_dump(include={"genre", "length", "seed", "diversity"})
    authors = [sentence.author for sentence in draft.nonempty_sentences]
    return {"bnf": draft.checking, **draft.to_plain_text(), "authors": authors, **settings}


def _add_co_writer(services: Services) -> None:
    """Add the co-writer and its rating."""
    components.add_intro(
        "Write a story together with the model",
        f"It plans and writes, and you can change every word. {terms.BNF} asks when it doubts one of yours. "
        "Your answer may be saved with its sentence, to improve the check.",
    )
    host = Host(lambda text, words: services.checker().check_sentence(text, words).flagged)
    add_co_writer(
        services,
        lambda _context: host,
        Task(key="story"),
        "With BNF: check what I type, and ask me about doubtful words",
    )
    add_word_choices(services, "story", "co-writer")
    stores = "the title, the storyline and the story"
    components.add_rating(
        services, "story", GET_DRAFT_SCRIPT, stores=stores, name="cowriting", validate=_summarize_draft
    )


def build(services: Services) -> None:
    """Lay out the tab and bind its events."""
    if host := services.settings.writer_host:
        components.add_static_html(render_host_notice(host))
    with gr.Tabs(overflow_behavior="wrap", elem_classes="switch"):
        with gr.Tab("Compare"):
            _add_comparison(services)
        with gr.Tab("Write together"):
            _add_co_writer(services)


TAB = components.Tab("story", "Story", position=2, build=build)
