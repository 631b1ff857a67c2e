"""ITR heatmaps, on a diverging colormap from orange (low) to blue (high) that is safe for color-blind readers."""

import base64
import io
import math

import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike
from PIL import Image

from bnf.core import Diagnosis, Measure
from bnf.viz.templating import macros

Scale = tuple[float, float]
"""The ITR values at the orange and blue ends of the colormap."""
SCALES: dict[Measure, Scale] = {"rate": (0.4, 1.0), "eta": (-6.0, 6.0)}
SATURATION_DISTANCE = 0.3
"""A word's orange is saturated this far below the threshold."""
MIN_INTENSITY = 0.45
"""Keeps every word's color away from neutral, so that a word's side of the threshold is evident."""
_COLORS = (240, 140, 30), (244, 240, 232), (140, 190, 232)


def compute_colors(values: ArrayLike, scale: Scale) -> np.ndarray:
    """Map `values` to RGB, with shape (*values.shape, 3). Dark text is legible on every color."""
    lowest, highest = scale
    stops = [lowest, (lowest + highest) / 2, highest]
    channels = [np.interp(np.asarray(values, float), stops, ramp) for ramp in zip(*_COLORS, strict=True)]
    return np.stack(channels, axis=-1).astype(np.uint8)


def get_css_color(value: float, scale: Scale) -> str:
    """Return the CSS color of `value`."""
    red, green, blue = compute_colors(value, scale)
    return f"rgb({red},{green},{blue})"


def render_scale_legend(scale: Scale) -> Markup:
    """Render the color bar of `scale`, labelled with the ITR at each end."""
    stops = [f"rgb{color}" for color in _COLORS]
    return Markup(macros.render_legend(stops, f"lost (≤ {scale[0]:g})", f"survived (≥ {scale[1]:g})"))


def get_word_color(itr: float, threshold: float) -> str:
    """Return a CSS color: orange below `threshold`, and otherwise blue."""
    if itr < threshold:
        intensity = np.interp(itr, [threshold - SATURATION_DISTANCE, threshold], [-1, -MIN_INTENSITY])
    else:
        intensity = np.interp(itr, [threshold, max(threshold, 1)], [MIN_INTENSITY, 1])
    return get_css_color(intensity, (-1, 1))


def format_percent(probability: float) -> str:
    """Format `probability`, clamped to between 1% and 99%."""
    return f"{min(max(probability, 0.01), 0.99):.0%}"


def render_word_legend(threshold: float) -> Markup:
    """Render the color bar, with its step at `threshold`."""
    values = (threshold - SATURATION_DISTANCE, math.nextafter(threshold, -math.inf), threshold, max(threshold, 1))
    lowest, below, above, highest = (get_word_color(itr, threshold) for itr in values)
    stops = [lowest, f"{below} 50%", f"{above} 50%", highest]
    return macros.render_legend(stops, f"lost (below {threshold:.2f})", "came back")


def encode_base64(image: Image.Image, file_format: str = "PNG", **options: object) -> str:
    """Encode `image` as a file in Base64. `options` are those of `Image.save`."""
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return base64.b64encode(buffer.getvalue()).decode()


def describe_itr(diagnosis: Diagnosis) -> str:
    """Return a sentence that compares the ITR with its threshold, ignoring other evidence."""
    score = f"ITR alone ({diagnosis.level} level, {diagnosis.reduction}) is {diagnosis.itr:.2f}"
    if diagnosis.threshold is None:
        return f"{score}."
    outcome = "passes" if diagnosis.ok else "fails"
    return f"{score}, which {outcome} its threshold of {diagnosis.threshold:.2f}."
