"""Synthetic undamaged images that are not photos, so that flat areas and hard edges are not learnt as damage.

Each `draw_` function takes a square photo, the size of the result, and a random generator.
"""

from functools import cache
from string import ascii_letters

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps
from scipy.ndimage import gaussian_filter

from bnf.vision.corruptions import from_levels, sample_smooth_field, to_levels

Resampling = Image.Resampling
type Color = tuple[int, ...]
OUTLINE_LEVEL = 230
"""Pillow's contour filter leaves everything but the edges lighter than this."""
LINE_SPACING = 1.5
_load_font = cache(ImageFont.load_default)


def _sample_color(rng: Generator, low: int = 0, high: int = 255) -> Color:
    return tuple(rng.integers(low, high + 1, size=3).tolist())


def _sample_background(rng: Generator) -> Color:
    choices = [(255, 255, 255), (255, 255, 255), (0, 0, 0), (int(rng.integers(256)),) * 3, _sample_color(rng)]
    return choices[rng.integers(len(choices))]


def _sample_text(word_count: int, rng: Generator) -> str:
    letters = list(ascii_letters[: rng.choice([26, 52])])
    return " ".join("".join(rng.choice(letters, length)) for length in rng.integers(2, 9, word_count))


def _sample_rectangle(size: int, rng: Generator) -> tuple[int, int, int, int]:
    (left, right), (top, bottom) = np.sort(rng.integers(size, size=(2, 2))).tolist()
    return left, top, right, bottom


def _create_page(size: int, color: Color, rng: Generator) -> Image.Image:
    """Create a canvas that is usually larger than `size`, so that downscaling antialiases what is drawn on it."""
    return Image.new("RGB", (round(size * rng.choice([1, 1.5, 2, 3])),) * 2, color)


def _paste_photo(page: Image.Image, photo: Image.Image, min_fraction: float, rng: Generator) -> None:
    width, height = rng.integers(round(min_fraction * page.width), page.width, size=2).tolist()
    corner = int(rng.integers(page.width - width + 1)), int(rng.integers(page.height - height + 1))
    page.paste(ImageOps.fit(photo, (width, height)), corner)


def _write_lines(page: Image.Image, color: Color, rng: Generator) -> None:
    """Write lines of one font size, leaving a random fraction of them blank."""
    font_size = int(rng.integers(9, 26))
    draw, margin, density = ImageDraw.Draw(page), int(rng.integers(page.width // 4)), rng.uniform(0.1, 0.9)
    for top in range(font_size, page.height, round(LINE_SPACING * font_size)):
        if rng.random() < density:
            draw.text((margin, top), _sample_text(int(rng.integers(1, 7)), rng), color, _load_font(font_size))


def draw_cutout(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Draw the photo's outlines, or paste it on a plain background."""
    if rng.random() < 0.4:
        outline = photo.convert("L").filter(ImageFilter.SMOOTH_MORE).filter(ImageFilter.CONTOUR)
        drawing = outline.point(lambda level: 255 if level > OUTLINE_LEVEL else 0)
        return drawing.convert("RGB").resize((size, size))
    page = Image.new("RGB", (size, size), _sample_background(rng))
    _paste_photo(page, photo, 0.5, rng)
    return page


def draw_screenshot(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Draw panels and text in a light or a dark theme, sometimes with the photo."""
    light, dark = (225, 255), (0, 50)
    background, foreground = (light, dark) if rng.random() < 0.65 else (dark, light)
    page = _create_page(size, _sample_color(rng, *background), rng)
    draw = ImageDraw.Draw(page)
    for _ in range(rng.integers(1, 8)):
        fill = _sample_color(rng, *background) if rng.random() < 0.75 else _sample_color(rng)
        draw.rectangle(_sample_rectangle(page.width, rng), fill, outline="grey", width=int(rng.integers(2)))
    _write_lines(page, _sample_color(rng, *foreground), rng)
    if rng.random() < 0.4:
        _paste_photo(page, photo, 0.2, rng)
    return page.resize((size, size))


def draw_scan(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Draw slightly rotated text or a monochrome print on tinted, unevenly lit paper."""
    lightness = int(rng.integers(150, 240))
    paper = tuple(lightness + tint for tint in _sample_color(rng, high=15))
    ink = _sample_color(rng, high=40) if rng.random() < 0.5 else (int(rng.integers(40, 110)),) * 3
    page = _create_page(size, paper, rng)
    if rng.random() < 0.6:
        _write_lines(page, ink, rng)
    else:
        _paste_photo(page, ImageOps.colorize(photo.convert("L"), ink, paper), 0.7, rng)
    rotated = page.resize((size, size)).rotate(rng.uniform(-3, 3), Resampling.BICUBIC, fillcolor=paper)
    shading = np.linspace(1, rng.uniform(0.7, 1), size, dtype=np.float32)[:, None]
    grain = rng.uniform(0, 4) * rng.standard_normal((size, size, 1), dtype=np.float32)
    return from_levels(shading * to_levels(rotated) + grain)


def draw_flat_card(_photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Draw one colour, a gradient or a grid of colours, none of which has detail to lose."""
    first = np.array(_sample_background(rng), np.float32)
    second = (first + rng.choice([0.1, 0.4, 1]) * rng.uniform(-255, 255, 3)).clip(0, 255)
    rows, columns = np.mgrid[:size, :size][..., None] / size - rng.random((2, 1, 1, 1))
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)])
    family = rng.integers(6)
    if family == 0:
        levels = np.broadcast_to(first, (size, size, 3))
    elif family == 1:
        levels = first + (second - first) * (np.cos(angle) * columns + np.sin(angle) * rows + 0.5).clip(0, 1)
    elif family == 2:
        levels = first + (second - first) * np.hypot(rows, columns).clip(0, 1)
    elif family == 3:
        cell_count = int(rng.integers(2, 5))
        levels = 255 * np.concatenate([sample_smooth_field((size, size), cell_count, rng) for _ in range(3)], 2)
    elif family == 4:
        frequency = rng.uniform(2, 16)
        levels = np.where(
            (np.floor(frequency * rows) * rng.integers(2) + np.floor(frequency * columns)) % 2, first, second
        )
    else:
        swatches = rng.integers(256, size=(*rng.integers(1, 7, 2), 3), dtype=np.uint8)
        return Image.fromarray(swatches).resize((size, size), Resampling.NEAREST)
    noise_std = rng.choice([0, 0, rng.uniform(0, 2)])
    return from_levels(levels + noise_std * rng.standard_normal((size, size, 1), dtype=np.float32))


def draw_pixel_art(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Draw large blocks from a small palette, which distinguishes pixel art from a pixelated photo."""
    cell_count, color_count = int(rng.integers(8, 65)), int(rng.integers(2, 17))
    palette = rng.integers(256, size=(color_count, 3), dtype=np.uint8)
    palette[0] = _sample_background(rng)
    family = rng.integers(3)
    if family == 0:
        sprite = photo.resize((cell_count, cell_count)).quantize(color_count, Image.Quantize.FASTOCTREE)
    elif family == 1:
        brightness = np.asarray(photo.resize((cell_count, cell_count)).convert("L"), int)
        sprite = Image.fromarray(palette[brightness * color_count // 256])
    else:
        shape = (min(cell_count, int(rng.integers(8, 33))),) * 2
        indices = rng.integers(color_count, size=shape) * (rng.random(shape) < rng.uniform(0.2, 1.3))
        sprite = Image.fromarray(palette[np.maximum(indices, indices[:, ::-1]) if rng.random() < 0.5 else indices])
    page_size = round(size * rng.choice([1, rng.uniform(1, 2.5)]))
    return sprite.convert("RGB").resize((page_size, page_size), Resampling.NEAREST).resize((size, size))


def draw_shapes(_photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Draw outlines, curves and filled shapes, as in a chart or a sketch, sometimes barely darker than the page."""
    background = _sample_background(rng)
    page = _create_page(size, background, rng)
    draw, ink, is_filled = ImageDraw.Draw(page), _sample_color(rng, high=120), rng.random() < 0.5
    for _ in range(rng.integers(1, 14)):
        color = _sample_color(rng) if is_filled else ink
        box, width, family = _sample_rectangle(page.width, rng), int(rng.integers(1, 6)), rng.integers(4)
        if family < 2:
            (draw.ellipse, draw.rectangle)[family](box, color if is_filled else None, color, width)
        elif family == 2:
            points = box[:2] + rng.normal(0, page.width / 12, (int(rng.integers(2, 24)), 2)).cumsum(0)
            draw.line(points.ravel().tolist(), color, width, "curve")
        else:
            draw.text(box[:2], _sample_text(2, rng), color, _load_font(int(rng.integers(12, 48))))
    opacity = 1 if rng.random() < 0.5 else rng.uniform(0.06, 0.5)
    return Image.blend(Image.new("RGB", (size, size), background), page.resize((size, size)), opacity)


def draw_point_lights(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Draw stars or distant lamps on a dark scene. Unlike impulse noise, they have a point spread function."""
    levels = rng.choice([0, 0, rng.uniform(0.05, 0.3)]) * to_levels(photo.resize((size, size)))
    levels += rng.uniform(0, 25) * rng.uniform(0.6, 1, 3)
    density, sigma = 10 ** rng.uniform(-3, -1.3), rng.uniform(0.4, 0.8)
    for octave in range(3):
        is_lit = rng.random((size, size, 1)) < density / 6**octave
        peaks = 40 * 2**octave * rng.lognormal(0, 1, is_lit.shape) * rng.uniform(0.7, 1, (size, size, 3))
        sigmas = sigma * 2**octave * rng.uniform(0.8, 1.2, 2)
        levels += 2 * np.pi * sigmas.prod() * gaussian_filter(is_lit * peaks, (*sigmas, 0))
    return from_levels(levels + rng.uniform(0, 3) * rng.standard_normal(levels.shape))


def draw_overlay(size: int, rng: Generator) -> Image.Image:
    """Draw a sharp caption, bar or frame on a transparent RGBA layer."""
    color = _sample_background(rng)
    layer = Image.new("RGBA", (size, size), (*color, 0))
    draw = ImageDraw.Draw(layer)
    if rng.random() < 0.5:
        draw.rectangle((0, 0, size - 1, size - 1), outline=color, width=int(rng.integers(2, max(3, size // 8))))
    for _ in range(rng.integers(1, 3)):
        font_size = int(rng.integers(10, 34))
        left, top = int(rng.integers(size // 3)), int(size * rng.choice([0.04, 0.8, rng.random()]))
        if rng.random() < 0.4:
            draw.rectangle((0, top - 4, size, top + font_size + 8), color)
        font, stroke_width = _load_font(font_size), int(rng.integers(3))
        text_color = tuple(255 - level for level in color) if rng.random() < 0.7 else _sample_color(rng)
        draw.text((left, top), _sample_text(3, rng), text_color, font, stroke_width=stroke_width, stroke_fill=color)
    return layer
