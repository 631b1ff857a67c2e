"""The About tab, and the route that serves the manual."""

import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

import gradio as gr
from markdown_it import MarkdownIt
from markupsafe import Markup
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from bnf.files.manual import find_manual_pages
from bnf.ui import components
from bnf.viz import terms
from bnf.viz.templating import render_template


def _render_markdown(path: Path, served_paths: Iterable[Path]) -> Markup:
    """Render a page with GitHub's heading anchors. Links to source files, which are not served, become plain text."""
    parser = MarkdownIt("js-default")
    tokens = parser.parse(path.read_text(encoding="utf-8"))
    pages = {page.resolve() for page in served_paths}
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            token.attrs["id"] = re.sub(r"[^\w -]", "", tokens[index + 1].content.lower()).replace(" ", "-")
        for child in token.children or []:
            url = urlsplit(str(child.attrs.get("href", "")))
            if url.path and not url.scheme and (path.parent / url.path).resolve() not in pages:
                del child.attrs["href"]
    return Markup(parser.renderer.render(tokens, parser.options, {}))


def _serve_manual(request: Request) -> Response:
    pages, name = find_manual_pages(), request.path_params["name"]
    if name and name not in pages:
        return Response(status_code=404)
    titles = {key: path.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ") for key, path in pages.items()}
    body = _render_markdown(pages[name], pages.values()) if name else ""
    return HTMLResponse(render_template("ui/manual.html", name=name, titles=titles, body=body))


MANUAL_ROUTE = Route("/manual/{name:path}", _serve_manual)


def add_about() -> None:
    """Add the tab's content: the idea, the links to both papers and the manual, and the results in about.md."""
    components.add_intro(
        "What does not come back was misunderstood",
        "An AI model gives an answer even when it has misread the question. So we train a second model, its "
        f"{terms.INVERSE}, to rebuild the question, and measure how much comes back: the {terms.ITR}.",
    )
    components.add_static_html(render_template("ui/about.html", has_manual=bool(find_manual_pages())))
    gr.Markdown(components.read_resource("about.md"), elem_id="about")
