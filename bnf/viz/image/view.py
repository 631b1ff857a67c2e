"""The Image tab's result: the verdict, the round trip, the ITR map and the steps and curves of repair."""

from dataclasses import dataclass
from html import escape

import plotly.graph_objects as go
from markupsafe import Markup
from PIL import Image
from plotly.subplots import make_subplots

from bnf.vision.results import Denoised, ImageCheck
from bnf.viz import heatmap, terms
from bnf.viz.figures import BLUE, GREY, ORANGE, apply_layout
from bnf.viz.image import images, sentences
from bnf.viz.templating import render_template


@dataclass(frozen=True)
class AddedDamage:
    """A corruption that the page applied."""

    name: str
    original: ImageCheck
    """The check of the image before that."""


def render_image_view(repair: Denoised, crop_preview: Image.Image, added: AddedDamage | None = None) -> Markup:
    """Render the whole result. An accepted, unchanged image gets only the verdict and the round trip."""
    modules = {"heatmap": heatmap, "images": images, "sentences": sentences, "terms": terms}
    return render_template("viz/image/view.html", repair=repair, crop_preview=crop_preview, added=added, **modules)


def build_ascent_figure(repair: Denoised) -> go.Figure:
    """Plot ITR at each step, beside the confidence in the first label and the last."""
    step_indices = list(range(len(repair.steps)))
    figure = make_subplots(cols=2, horizontal_spacing=0.18)
    figure.add_scatter(x=step_indices, y=[step.itr for step in repair.steps], name="ITR", line_color=GREY, row=1, col=1)
    last_label_first = reversed(repair.steps[0].confidence)
    for label, color in zip(last_label_first, (BLUE, ORANGE), strict=False):
        confidence = [step.confidence[label] for step in repair.steps]
        figure.add_scatter(
            x=step_indices, y=confidence, name=escape(label, quote=False), line_color=color, row=1, col=2
        )
    figure.update_yaxes(title="ITR", col=1)
    figure.update_yaxes(title="confidence", range=[0, 1.03], tickformat=".0%", col=2)
    return apply_layout(figure.update_xaxes(title="step", dtick=1))
