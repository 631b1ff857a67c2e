"""The HTML of each result type that has `NotebookDisplay`. A subclass uses its nearest registered base class."""

from functools import singledispatch

from PIL import Image

from bnf.core import Diagnosis
from bnf.injection.words.diagnosis import WordDiagnosis
from bnf.title.results import TitleCheck
from bnf.viz import heatmap
from bnf.viz.templating import macros, render_template
from bnf.viz.title import render_title_check, render_token_heatmap, title_macros

MAP_HALF_WIDTH = 0.35
"""Half the width of an image map's scale. It is centered on the threshold, because ITR's range varies by level."""
DEFAULT_THRESHOLD = 0.9
"""The color boundary if no word threshold is calibrated. Calibrated ones lie near it."""


@singledispatch
def render_result(result: object) -> str:
    """Render `result` as self-contained HTML."""
    raise TypeError(f"No renderer is registered for {type(result).__name__}.")


@render_result.register
def _render_diagnosis(diagnosis: Diagnosis) -> str:
    """Render an image if the parts of `diagnosis` are two-dimensional, and otherwise named cells."""
    parts, scale, map_png, cells = diagnosis.parts, heatmap.SCALES[diagnosis.measure], None, []
    if parts.ndim == 2:
        center = round(diagnosis.itr if diagnosis.threshold is None else diagnosis.threshold, 2)
        scale = round(center - MAP_HALF_WIDTH, 2), round(center + MAP_HALF_WIDTH, 2)
        map_png = heatmap.encode_base64(Image.fromarray(heatmap.compute_colors(parts, scale)))
    else:
        for name, itr in zip(diagnosis.names or range(parts.size), parts.ravel(), strict=True):
            cells.append(macros.render_cell(name, heatmap.get_css_color(itr, scale), f"ITR {itr:.2f}"))
    return _render_heatmap(diagnosis, cells, heatmap.render_scale_legend(scale), map_png)


@render_result.register
def _render_word_diagnosis(diagnosis: WordDiagnosis) -> str:
    """Render each word with its likeliest correction."""
    threshold = diagnosis.threshold if diagnosis.reduction == "inf" else None
    threshold = DEFAULT_THRESHOLD if threshold is None else threshold
    cells = []
    for name, itr, fixes in zip(diagnosis.names or [], diagnosis.parts, diagnosis.guesses, strict=True):
        has_fix = fixes and itr < threshold
        caption = f"→ {fixes[0].text} {heatmap.format_percent(fixes[0].probability)}" if has_fix else ""
        cells.append(title_macros.render_word(name, heatmap.get_word_color(itr, threshold), f"ITR {itr:.2f}", caption))
    return _render_heatmap(diagnosis, cells, heatmap.render_word_legend(threshold))


def _render_heatmap(diagnosis: Diagnosis, cells: list[str], legend: str, map_png: str | None = None) -> str:
    verdict = macros.render_verdict(heatmap.describe_itr(diagnosis), ok=diagnosis.ok is not False)
    return str(render_template("viz/diagnosis.html", verdict=verdict, map_png=map_png, cells=cells, legend=legend))


@render_result.register
def _render_title_check(check: TitleCheck) -> str:
    """Render the check with its style sheets, and without buttons."""
    tokens = render_token_heatmap(check) if check.understood else ""
    return macros.render_styles() + render_title_check(check, buttons=False) + tokens
