"""Clean views of a photo, in groups. The guard must accept every group, so it is trained and calibrated on each."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from scipy.ndimage import gaussian_filter

from bnf.vision.corruptions import compress_jpeg, from_levels, sample_item, to_levels
from bnf.vision.training import graphics

Resampling = Image.Resampling


def crop_randomly(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Crop a square of `size` pixels without resampling."""
    left, top = (int(rng.integers(length - size + 1)) for length in photo.size)
    return photo.crop((left, top, left + size, top + size))


def _resize_crop(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Scale a crop slightly up or down."""
    method = sample_item([Resampling.BILINEAR, Resampling.BICUBIC, Resampling.LANCZOS], rng)
    crop = crop_randomly(photo, int(rng.integers(size * 2 // 3, photo.width + 1)), rng)
    return crop.resize((size, size), method)


def _downscale_and_tile(photo: Image.Image, size: int, method: Resampling, rng: Generator) -> Image.Image:
    """Downscale strongly and fill the view by mirroring, which gives the fine detail of a large photo."""
    small_size = round(photo.width / rng.uniform(1.2, 2.4))
    small = np.asarray(photo.resize((small_size, small_size), method))
    padding = max(0, size - small_size)
    tiled = np.pad(small, ((padding, padding), (padding, padding), (0, 0)), "symmetric")
    return crop_randomly(Image.fromarray(tiled), size, rng)


def _sharpen_photo(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    if rng.random() < 0.65:
        return _downscale_and_tile(photo, size, sample_item([Resampling.LANCZOS, Resampling.BICUBIC], rng), rng)
    return crop_randomly(photo, size, rng).filter(ImageFilter.UnsharpMask(1, int(rng.integers(40, 180)), 0))


def _alias_photo(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    return _downscale_and_tile(photo, size, Resampling.NEAREST, rng)


def _add_grain(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Add grey or coloured film grain of up to 5 levels, which hardly affects a classifier."""
    view = crop_randomly(photo, size, rng) if rng.random() < 0.6 else _sharpen_photo(photo, size, rng)
    sigma = rng.choice([0, 0.5, 0.7])
    grain = gaussian_filter(rng.standard_normal((size, size, rng.choice([1, 3])), dtype=np.float32), (sigma, sigma, 0))
    return from_levels(to_levels(view) + rng.uniform(1, 5) * grain / grain.std())


def _dither_photo(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Quantize as a GIF encoder does, to the web palette or an adaptive one, and sometimes resize afterwards."""
    if rng.random() < 0.25:
        photo = ImageOps.grayscale(photo).convert("RGB")
    if rng.random() < 0.4:
        indexed = photo.convert("P")
    else:
        method = sample_item([Image.Quantize.MEDIANCUT, Image.Quantize.FASTOCTREE], rng)
        palette = photo.reduce(4).quantize(int(rng.choice([32, 64, 128, 256, 256])), method)
        dither = Image.Dither.FLOYDSTEINBERG if rng.random() < 0.8 else Image.Dither.NONE
        indexed = photo.quantize(palette=palette, dither=dither)
    crop = crop_randomly if rng.random() < 0.7 else _resize_crop
    return crop(indexed.convert("RGB"), size, rng)


def _recompress_photo(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    return crop_randomly(compress_jpeg(_resize_crop(photo, photo.width, rng), rng.uniform(35, 95), rng), size, rng)


def _convert_to_grey(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    crop = (crop_randomly, _resize_crop, _sharpen_photo, _add_grain)[rng.integers(4)]
    return crop(photo, size, rng).convert("L").convert("RGB")


def _darken_photo(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Imitate dusk, when everything is dim, or night, when only the lights are bright, with slight sensor noise."""
    brightness = to_levels(_resize_crop(photo, size, rng)) / 255
    if rng.random() < 0.5:
        dimmed = rng.uniform(0.25, 0.6) * brightness
    else:
        dimmed = rng.uniform(0.6, 1) * brightness ** rng.uniform(1.6, 3.5)
    sensor_noise = rng.choice([0, 0, 1, 2]) * rng.standard_normal(dimmed.shape, dtype=np.float32)
    return from_levels(255 * dimmed + sensor_noise)


def _fade_photo(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Imitate an old print: somewhat less contrast, another saturation, and a colour cast."""
    view = ImageEnhance.Color(_add_grain(photo, size, rng)).enhance(rng.uniform(0.3, 1.4))
    view = ImageEnhance.Contrast(view).enhance(rng.uniform(0.6, 1.1))
    return from_levels(to_levels(view) * rng.uniform(0.8, 1.15, 3).astype(np.float32))


def _blur_background(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    """Keep an ellipse of at least a tenth of the view sharp, and blur the rest."""
    sharp = crop_randomly(photo, size, rng)
    center, radii = size * rng.uniform(0.3, 0.7, size=2), size * rng.uniform(0.18, 0.45, size=2)
    mask = Image.new("L", sharp.size)
    ImageDraw.Draw(mask).ellipse([*(center - radii), *(center + radii)], fill=255)
    mask = mask.filter(ImageFilter.GaussianBlur(rng.uniform(1, 10)))
    return Image.composite(sharp, sharp.filter(ImageFilter.GaussianBlur(rng.uniform(2, 9))), mask)


def _add_caption(photo: Image.Image, size: int, rng: Generator) -> Image.Image:
    view, overlay = _resize_crop(photo, size, rng), graphics.draw_overlay(size, rng)
    return Image.composite(overlay.convert("RGB"), view, overlay)


@dataclass(frozen=True)
class Group:
    """One kind of clean view."""

    create_view: Callable[[Image.Image, int, Generator], Image.Image]
    """Takes a square photo and the size of the view, which is at most the photo's."""
    clean_weight: float
    """Its relative frequency among the clean training examples."""
    corrupted_weight: float
    """Its relative frequency among the sources of corrupted examples."""
    has_natural_tones: bool = True
    """Whether haze, exposure and contrast can be told from the content. If not, they are never applied."""


GROUPS = {
    "plain": Group(crop_randomly, 16, 42),
    "resized": Group(_resize_crop, 12, 22),
    "sharp": Group(_sharpen_photo, 8, 20),
    "aliased": Group(_alias_photo, 4, 0.5),
    "grainy": Group(_add_grain, 9, 1),
    "dithered": Group(_dither_photo, 6, 0),
    "recompressed": Group(_recompress_photo, 7, 2),
    "grey": Group(_convert_to_grey, 3, 3),
    "dark": Group(_darken_photo, 5, 2, has_natural_tones=False),
    "faded": Group(_fade_photo, 3, 1, has_natural_tones=False),
    "shallow focus": Group(_blur_background, 4, 1),
    "captioned": Group(_add_caption, 3, 1),
    "cutout": Group(graphics.draw_cutout, 3, 1, has_natural_tones=False),
    "screenshot": Group(graphics.draw_screenshot, 2, 0.5, has_natural_tones=False),
    "scan": Group(graphics.draw_scan, 3, 0.5, has_natural_tones=False),
    "flat": Group(graphics.draw_flat_card, 4, 0, has_natural_tones=False),
    "pixel art": Group(graphics.draw_pixel_art, 4, 0, has_natural_tones=False),
    "drawing": Group(graphics.draw_shapes, 4, 0.5, has_natural_tones=False),
    "point lights": Group(graphics.draw_point_lights, 2, 0, has_natural_tones=False),
}


def sample_group(rng: Generator, *, for_corruption: bool) -> Group:
    """Sample one of `GROUPS` by its weight."""
    groups = list(GROUPS.values())
    weights = [group.corrupted_weight if for_corruption else group.clean_weight for group in groups]
    return sample_item(groups, rng, weights)


def augment_photo(photo: Image.Image, rng: Generator) -> Image.Image:
    """Randomly mirror, rotate and recolour `photo`, so that a small set of photos is not memorized."""
    if rng.random() < 0.5:
        photo = ImageOps.mirror(photo)
    if rng.random() < 0.3:
        photo = photo.rotate(90 * int(rng.integers(1, 4)))
    if rng.random() < 0.1:
        photo = Image.merge("RGB", [photo.getchannel(int(index)) for index in rng.permutation(3)])
    if rng.random() < 0.3:
        gains = rng.uniform(0.85, 1.1) * rng.uniform(0.93, 1.07, (3, 1))
        curves = 255 * gains * np.linspace(0, 1, 256) ** rng.uniform(0.8, 1.25)
        photo = photo.point(curves.round().clip(0, 255).astype(int).ravel().tolist())
    return photo
