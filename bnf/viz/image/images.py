"""Images derived from a check: the ITR map, the classifier's crop, and the difference that repair made."""

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance

from bnf.core import Diagnosis
from bnf.viz import heatmap

MAP_SCALE = heatmap.SCALES["rate"]
MAP_OPACITY = 0.7
PREVIEW_SIZE = 320
OUTSIDE_BRIGHTNESS = 0.45
"""The brightness factor outside the crop."""
DIFFERENCE_QUANTILE = 0.995
"""This quantile of the differences is magnified to the full range. The maximum would leave the rest too faint."""


def draw_itr_map(image: Image.Image, diagnosis: Diagnosis) -> Image.Image:
    """Blend the ITR map over a grey copy of `image`."""
    cells = Image.fromarray(heatmap.compute_colors(diagnosis.parts, MAP_SCALE))
    grey = image.convert("L").convert("RGB")
    return Image.blend(grey, cells.resize(image.size, Image.Resampling.BILINEAR), MAP_OPACITY)


def draw_crop_preview(image: Image.Image, box: tuple[float, float, float, float]) -> Image.Image:
    """Return a thumbnail of `image`, dimmed outside `box`."""
    scale = PREVIEW_SIZE / max(image.size)
    size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    thumbnail = image.resize(size, reducing_gap=3.0)
    left, top, right, bottom = (round(scale * edge) for edge in box)
    preview = ImageEnhance.Brightness(thumbnail).enhance(OUTSIDE_BRIGHTNESS)
    preview.paste(thumbnail.crop((left, top, right, bottom)), (left, top))
    ImageDraw.Draw(preview).rectangle((left, top, right, bottom), outline="white", width=2)
    return preview


def draw_difference(after: Image.Image, before: Image.Image) -> Image.Image:
    """Return the magnified difference, centred on mid-grey."""
    difference = np.asarray(after, dtype=int) - np.asarray(before, dtype=int)
    limit = max(1.0, float(np.quantile(np.abs(difference), DIFFERENCE_QUANTILE)))
    return Image.fromarray((128 + 127 * difference / limit).clip(0, 255).astype(np.uint8))
