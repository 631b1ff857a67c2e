"""The randomized corruption pipeline: up to three corruptions, in the order in which light meets them.

Each stage takes and returns a square array of shape (size, size, 3), with values from 0 to 255.
"""

import io
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image
from scipy import fft
from scipy.ndimage import gaussian_filter

from bnf.vision.corruptions import compress_jpeg, from_levels, sample_box, sample_item, sample_smooth_field, to_levels
from bnf.vision.results import DamageKind

type Levels = NDArray[np.floating]
Resampling = Image.Resampling
KERNEL_RADIUS = 12
STAGE_COUNT_PROBABILITIES = {1: 0.56, 2: 0.32, 3: 0.12}
PATCH_PROBABILITY = 0.2
"""Of confining local corruptions to a rectangle."""


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _add_haze(levels: Levels, rng: Generator) -> Levels:
    """Apply the atmospheric scattering model, with an optical depth that varies at two scales."""
    size = (len(levels),) * 2
    field = sample_smooth_field(size, int(rng.integers(2, 8)), rng) - 0.5
    field += rng.choice([0, 0.3]) * (sample_smooth_field(size, int(rng.integers(8, 24)), rng) - 0.5)
    transmission = rng.uniform(0.13, 0.48) ** (1 + rng.choice([0, 1, 1]) * rng.uniform(0.2, 1.1) * field)
    airlight = 255 * rng.uniform(0.55, 1) * (1 + rng.choice([0, 0.06]) * rng.uniform(-1, 1, 3))
    return levels * transmission + (1 - transmission) * airlight.astype(np.float32)


def _sample_blur_kernel(rng: Generator) -> Levels:
    """Sample a Gaussian, a defocus disk, a line of uniform motion, or the trajectory of camera shake."""
    rows, columns = np.mgrid[-KERNEL_RADIUS : KERNEL_RADIUS + 1, -KERNEL_RADIUS : KERNEL_RADIUS + 1]
    angle = rng.uniform(0, np.pi) if rng.random() < 0.7 else rng.integers(4) * np.pi / 4
    along, across = np.cos(angle) * columns + np.sin(angle) * rows, np.cos(angle) * rows - np.sin(angle) * columns
    family = rng.choice(4, p=[0.32, 0.2, 0.3, 0.18])
    if family == 0:
        sigma = rng.uniform(1.1, 4.2)
        aspect = 1 if rng.random() < 0.75 else rng.uniform(0.4, 1)
        kernel = np.exp(-((along / sigma) ** 2 + (across / (aspect * sigma)) ** 2) / 2)
    elif family == 1:
        kernel = (rng.uniform(2, 7) - np.hypot(rows, columns) + 0.5).clip(0, 1)
    elif family == 2:
        half_length = rng.integers(2, 11) + rng.choice([0.5, rng.random()])
        kernel = (half_length - abs(along) + 0.5).clip(0, 1) * (rng.uniform(0.7, 1.2) - abs(across)).clip(0, 1)
        kernel = kernel * np.exp(-rng.choice([0, 0, rng.uniform(-1, 1)]) * along / half_length)
    else:
        path = np.exp(1j * (2 * angle + np.cumsum(rng.normal(0, rng.uniform(0.05, 0.5), 24)))).cumsum()
        path = (path - path.mean()) * rng.uniform(0.25, 0.9)
        distances = abs((columns + 1j * rows)[..., None] - path)
        kernel = np.exp(-((distances / rng.uniform(0.6, 1.3)) ** 2)).sum(-1)
    return (kernel / kernel.sum()).astype(np.float32)


def _add_blur(levels: Levels, rng: Generator) -> Levels:
    """Convolve with one kernel, or with two whose mixture varies over the image, as depth and rotation make it."""
    gamma = 2.2 if rng.random() < 0.3 else 1  # A camera blurs linear light, and an editor blurs the encoded values.
    planes = np.ascontiguousarray(levels.clip(0, 255).transpose(2, 0, 1), np.float32) ** gamma
    padded = np.pad(planes, ((0, 0), (KERNEL_RADIUS,) * 2, (KERNEL_RADIUS,) * 2), "symmetric")
    spectrum, shape = fft.rfft2(padded), padded.shape[1:]

    def convolve() -> Levels:
        circular = fft.irfft2(spectrum * fft.rfft2(_sample_blur_kernel(rng), shape), shape)
        return circular[:, 2 * KERNEL_RADIUS :, 2 * KERNEL_RADIUS :].transpose(1, 2, 0)

    blurred = convolve()
    if rng.random() < 0.15:
        weight = (3 * sample_smooth_field((len(levels),) * 2, 3, rng) - 1).clip(0, 1)
        blurred += weight * (convolve() - blurred)
    return blurred.clip(0) ** (1 / gamma)


def _change_exposure(levels: Levels, rng: Generator) -> Levels:
    if rng.random() < 0.8:
        gamma = 1 if rng.random() < 0.6 else rng.uniform(1, 1.6)
        return 255 * (levels.clip(0) / 255) ** gamma * _sample_log_uniform(rng, 0.04, 0.19)
    return levels * rng.uniform(2.4, 3.6) if rng.random() < 0.5 else levels + rng.uniform(100, 150)


def _reduce_contrast(levels: Levels, rng: Generator) -> Levels:
    pivot = (levels.mean(), levels.mean((0, 1)), 128)[rng.choice(3, p=[0.5, 0.35, 0.15])]
    return pivot + (levels - pivot) * _sample_log_uniform(rng, 0.05, 0.33)


def _add_noise(levels: Levels, rng: Generator) -> Levels:
    """Add white, uniform, shot or spatially correlated noise, or banding."""
    shape = (*levels.shape[:2], int(rng.choice([1, 3], p=[0.25, 0.75])))
    noise = rng.standard_normal(shape, np.float32)
    family = rng.choice(5, p=[0.45, 0.06, 0.18, 0.23, 0.08])
    if family == 1:
        noise = (rng.random(shape, np.float32) - 0.5) * 12**0.5
    elif family == 2:
        noise = noise * np.sqrt(levels.clip(2) / max(2.0, float(levels.mean())))
    elif family == 3:
        noise = gaussian_filter(noise, (*(rng.uniform(0.4, 1.3) * rng.uniform(0.7, 1.3, 2)), 0))
        noise *= 0.7 / noise.std()
    elif family == 4:
        noise = noise[:1] if rng.random() < 0.4 else noise[:, :1]
    contrast = min(1.0, max(0.12, float(levels.std()) / 40))
    return levels + noise * _sample_log_uniform(rng, 10, 65) * contrast


def _add_impulse_noise(levels: Levels, rng: Generator) -> Levels:
    """Replace single values, pixels or small blocks, by black and white or by random values."""
    size, block_size = len(levels), int(rng.choice([1, 2, 3], p=[0.82, 0.12, 0.06]))
    shape = (-(-size // block_size),) * 2 + (int(rng.choice([1, 3], p=[0.6, 0.4])),)
    values = 255 * rng.random(shape, np.float32)
    if rng.random() < 0.85:
        values = 255 * (values > rng.choice([127, 127, 127, 0, 255])).astype(np.float32)
    values[rng.random(shape, np.float32) > _sample_log_uniform(rng, 0.01, 0.22)] = np.nan
    values = values.repeat(block_size, 0).repeat(block_size, 1)[:size, :size]
    return np.where(np.isnan(values), levels, values)


def _reduce_resolution(levels: Levels, rng: Generator) -> Levels:
    size = len(levels)
    factor = rng.integers(2, 7) if rng.random() < 0.5 else rng.uniform(2, 6.5)
    downsampling = sample_item([Resampling.BOX, Resampling.BILINEAR, Resampling.NEAREST], rng, [3, 1, 1])
    upsampling = Resampling.NEAREST if factor < 3 or rng.random() < 0.85 else Resampling.BICUBIC
    small = from_levels(levels).resize((max(1, round(size / factor)),) * 2, downsampling)
    return to_levels(small.resize((size, size), upsampling))


def _compress_heavily(levels: Levels, rng: Generator) -> Levels:
    """Encode as JPEG or WebP, often at another size, since few files are stored at the classifier's resolution."""
    size = len(levels)
    scale = 1 if rng.random() < 0.7 else rng.uniform(0.8, 1.6)
    image = from_levels(levels).resize((round(size * scale),) * 2)
    if rng.random() < 0.96:
        quality = _sample_log_uniform(rng, 3.5, 19 / max(1, scale))
        contrast = min(1.0, max(0.1, float(levels.std()) / 25))  # A low quality would erase a faint image entirely.
        image = compress_jpeg(image, min(60, quality / contrast**1.5), rng)
    else:
        buffer = io.BytesIO()
        image.save(buffer, "WEBP", quality=int(rng.integers(4)), method=0)
        image = Image.open(buffer).convert("RGB")
    return to_levels(image.resize((size, size)))


@dataclass(frozen=True)
class Stage:
    """One family of corruptions."""

    apply: Callable[[Levels, Generator], Levels]
    weight: float
    is_tonal: bool = False
    is_local: bool = False
    """Whether it can affect a part of an image and leave the rest intact."""


STAGES: dict[DamageKind, Stage] = {
    "haze": Stage(_add_haze, 8, is_tonal=True),
    "blur": Stage(_add_blur, 30),
    "exposure": Stage(_change_exposure, 8, is_tonal=True),
    "contrast": Stage(_reduce_contrast, 6, is_tonal=True),
    "noise": Stage(_add_noise, 17, is_local=True),
    "salt_and_pepper": Stage(_add_impulse_noise, 6, is_local=True),
    "pixelate": Stage(_reduce_resolution, 10),
    "jpeg": Stage(_compress_heavily, 15),
}


def _sample_kinds(rng: Generator, allow_tonal: bool) -> list[DamageKind]:
    """Sample up to three stages, in pipeline order. Two tonal stages together would leave no signal."""
    kinds: set[DamageKind] = set()
    for _ in range(sample_item(list(STAGE_COUNT_PROBABILITIES), rng, list(STAGE_COUNT_PROBABILITIES.values()))):
        candidates = [kind for kind in STAGES if kind not in kinds and (allow_tonal or not STAGES[kind].is_tonal)]
        kind = sample_item(candidates, rng, [STAGES[kind].weight for kind in candidates])
        kinds.add(kind)
        allow_tonal = allow_tonal and not STAGES[kind].is_tonal
    return [kind for kind in STAGES if kind in kinds]


def corrupt_randomly(clean: Image.Image, rng: Generator, *, allow_tonal: bool) -> tuple[Image.Image, list[DamageKind]]:
    """Return a corrupted copy of the square image `clean`, and the kinds that were applied."""
    kinds = _sample_kinds(rng, allow_tonal)
    levels: Levels = to_levels(clean)
    for kind in kinds:
        levels = STAGES[kind].apply(levels, rng)
    corrupted = from_levels(levels)
    if all(STAGES[kind].is_local for kind in kinds) and rng.random() < PATCH_PROBABILITY:
        box = sample_box(clean.size, rng)
        patch, corrupted = corrupted.crop(box), clean.copy()
        corrupted.paste(patch, box)
    return corrupted, kinds
