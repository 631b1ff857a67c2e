"""The HTTP endpoints, for `gradio_client`."""

from typing import Any

import gradio as gr

from bnf import limits
from bnf.errors import InputError
from bnf.explain.data import build_table
from bnf.runtime.concurrency import get_last
from bnf.story.options import Genre, Length
from bnf.title.document import check_document
from bnf.ui import queues
from bnf.ui.components import convert_errors
from bnf.ui.services import Services
from bnf.viz.heatmap import encode_base64


def add_endpoints(services: Services) -> None:
    """Add the endpoints. Gradio publishes each function's docstring as its description."""

    def add_result_id(tab: str, result: dict[str, Any]) -> dict[str, Any]:
        return result | {"result_id": services.feedback.cache_result(tab, result)}

    def check_title(text: str, level: str = "hidden", words: list[str] | None = None) -> dict[str, Any]:
        """Check a story title. The level is hidden, storyline or story. The words are kept as typed."""
        return add_result_id("title", services.checker().check(text, level, words=words or ()).to_dict())  # type: ignore[arg-type]

    def check_text(text: str, words: list[str] | None = None) -> dict[str, Any]:
        """Check a plain or Markdown text, sentence by sentence. The words are kept as typed."""
        limits.validate_text(text, "text", limits.MAX_PAGE_TEXT_LENGTH)
        result, _ = get_last(check_document(services.checker().check_batch, text, words or ()))
        return add_result_id("title", result.to_dict())

    def write_story(
        title: str,
        bnf: bool = True,
        seed: int = 0,
        genre: Genre | None = None,
        length: Length = "medium",
        words: list[str] | None = None,
    ) -> dict[str, Any]:
        """Write a story, by default after the title check's confident fixes. The length is short, medium or long."""
        # The models load first, because this import must not run concurrently with their loading.
        services.writer()
        services.checker()
        from bnf.story.write import write_story

        settings = services.settings
        story = write_story(
            title,
            bnf=bnf,
            genre=genre,
            length=length,
            seed=seed,
            words=words or (),
            writer=settings.writer,
            weights=settings.weights,
        )
        return add_result_id("story", story.to_dict())

    def audit(premise: str, hypothesis: str, method: str = "full") -> dict[str, Any]:
        """Search one input for contradictory explanations. The method is full or paper."""
        report = services.auditor().run(build_table([(premise, hypothesis)]), method)  # type: ignore[arg-type]
        original = report.cases[0].original
        inputs = {
            "premise": premise,
            "hypothesis": hypothesis,
            "label": original.label,
            "explanation": original.explanation,
        }
        return add_result_id("audit", inputs | report.to_dict())

    def denoise_image(image: str | None) -> dict[str, Any]:
        """Check a picture, and repair it if it looks tampered with or damaged."""
        if not image:
            raise InputError("No picture was sent. Pass one as gradio_client.handle_file(path).")
        result = services.guard().denoise(image)
        return add_result_id("image", result.to_dict()) | {"denoised_png_base64": encode_base64(result.picture)}

    def feedback(tab: str, rating: int, comment: str = "", result_id: str | None = None) -> str:
        """Store a rating from 1 to 5 for the tab audit, title, story or image."""
        return "saved" if services.feedback.rate(tab, rating, comment, result_id) else "waiting for lasting storage"

    endpoints: dict[Any, queues.Queue] = {
        check_title: queues.TITLES,
        check_text: queues.TITLE_FILES,
        write_story: queues.STORIES,
        audit: queues.AUDITS,
    }
    for endpoint, queue in endpoints.items():
        gr.api(queue(endpoint), api_name=endpoint.__name__, **queue.event_options)
    gr.api(convert_errors(feedback), api_name="feedback")
    # A File component accepts only uploaded files. A string argument could name any path on the server.
    image, output, trigger = gr.File(visible=False), gr.JSON(visible=False), gr.Button(visible=False)
    trigger.click(queues.IMAGES(denoise_image), image, output, api_name="denoise_image", **queues.IMAGES.event_options)
