"""A complete tab in one module, with a model of its own. Copied into bnf/ui/tabs/, it is part of the app."""

import gradio as gr

from bnf import limits
from bnf.ui import components, queues
from bnf.ui.services import LazyModel
from bnf.ui.views import ViewTrigger, bind_view
from bnf.viz.templating import macros

EXAMPLES = ["hello", "good night"]


def load_model():
    return str.upper


def build(services):
    model = LazyModel("Shouter", load_model)
    services.models.append(model)

    def compute_result(text):
        return {"text": text, "shouted": model()(limits.validate_text(text, "text", limits.MAX_TITLE_LENGTH))}

    components.add_intro("How does it sound aloud?", "A model shouts your text.")
    with components.add_form():
        field = gr.Textbox(EXAMPLES[0], label="Text")
        button = gr.Button("Shout", variant="primary")
        error_display = components.add_error_display()
        rows = {text: {"text": text} for text in EXAMPLES}
        examples = components.Examples(services, "shout", {"text": field}, rows, compute_result)
    view = components.add_result_view("shout-result")
    components.add_rating(services, "shout", components.build_record_query("shout-result"), stores="the text")

    def render_result(result):
        verdict = macros.render_block(macros.render_verdict(result["shouted"], ok=True))
        return {view: verdict + macros.render_record(result) + macros.render_link(text=result["text"])}

    @queues.TITLES
    def shout(text):
        return render_result(compute_result(text))

    handler = examples.wrap_handler(render_result, fallback=shout)
    triggers = [ViewTrigger(trigger, handler, [field]) for trigger in (button.click, examples.then)]
    bind_view(*triggers, view=view, outputs=[], error_display=error_display)


TAB = components.Tab("shout", "Shout", position=5, build=build)
