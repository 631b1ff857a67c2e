"""Common corruptions (Hendrycks and Dietterich 2019) and adversarial attacks, for the Image tab and the benchmarks.

Each corruption takes an image, a strength in the unit that its parameter names, and a random generator. Every result
is rounded to 8 bits.
"""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter
from scipy.ndimage import uniform_filter1d
from torch import Tensor, nn

from bnf import limits
from bnf.runtime.seeding import use_seed
from bnf.vision.classifier import Classifier, quantize, to_batch, to_image
from bnf.vision.strengths import validate_strength

type Corruption = Callable[[Image.Image, float, Generator], Image.Image]
FOG_LEVEL = 220


def from_levels(levels: NDArray[np.floating]) -> Image.Image:
    """Round and clip an array of shape (height, width, 3) to an 8-bit image."""
    return Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))


def to_levels(image: Image.Image) -> NDArray[np.float32]:
    """Convert to an array of shape (height, width, 3), with values from 0 to 255."""
    return np.asarray(image, dtype=np.float32)


def sample_item[T](items: Sequence[T], rng: Generator, weights: Sequence[float] | None = None) -> T:
    """Sample one of `items`, uniformly or in proportion to `weights`. `rng.choice` would convert it to a NumPy type."""
    return items[int(rng.choice(len(items), p=None if weights is None else np.divide(weights, sum(weights))))]


def sample_smooth_field(size: tuple[int, int], cell_count: int, rng: Generator) -> NDArray[np.float32]:
    """Sample an array of shape (height, width, 1) that interpolates a grid of uniform values from 0 to 1."""
    grid = Image.fromarray(rng.random((cell_count, cell_count), np.float32))
    return to_levels(grid.resize(size, Image.Resampling.BICUBIC)).clip(0, 1)[..., None]


def sample_box(size: tuple[int, int], rng: Generator) -> tuple[int, int, int, int]:
    """Sample the left, top, right and bottom of a rectangle whose sides are a quarter to a half of `size`."""
    width, height = (round(length * rng.uniform(0.25, 0.5)) for length in size)
    left, top = int(rng.integers(size[0] - width)), int(rng.integers(size[1] - height))
    return left, top, left + width, top + height


def add_noise(image: Image.Image, std: float, rng: Generator) -> Image.Image:
    """Add Gaussian noise, with `std` in 8-bit levels."""
    levels = to_levels(image)
    return from_levels(levels + std * rng.standard_normal(levels.shape, dtype=np.float32))


def add_noise_patch(image: Image.Image, std: float, rng: Generator) -> Image.Image:
    """Add Gaussian noise inside one random rectangle."""
    box = sample_box(image.size, rng)
    patched = image.copy()
    patched.paste(add_noise(image.crop(box), std, rng), box)
    return patched


def add_blur(image: Image.Image, sigma: float, _rng: Generator) -> Image.Image:
    """Apply a Gaussian blur, with `sigma` in pixels."""
    return image.filter(ImageFilter.GaussianBlur(sigma))


def add_motion_blur(image: Image.Image, length: float, _rng: Generator) -> Image.Image:
    """Average horizontally over `length` pixels."""
    return from_levels(uniform_filter1d(to_levels(image), round(length), axis=1))


def compress_jpeg(image: Image.Image, quality: float, _rng: Generator) -> Image.Image:
    """Encode as JPEG at `quality`, and decode again."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=round(quality))
    return Image.open(buffer).convert("RGB")


def pixelate_image(image: Image.Image, block_size: float, _rng: Generator) -> Image.Image:
    """Replace each block of `block_size` pixels a side by its mean."""
    size = round(image.width / block_size), round(image.height / block_size)
    return image.resize(size, Image.Resampling.BOX).resize(image.size, Image.Resampling.NEAREST)


def reduce_contrast(image: Image.Image, factor: float, _rng: Generator) -> Image.Image:
    """Multiply each value's difference from the mean grey by `factor`."""
    return ImageEnhance.Contrast(image).enhance(factor)


def reduce_brightness(image: Image.Image, factor: float, _rng: Generator) -> Image.Image:
    """Multiply each value by `factor`."""
    return from_levels(factor * to_levels(image))


def add_impulse_noise(image: Image.Image, percent: float, rng: Generator) -> Image.Image:
    """Turn `percent` of the pixels black or white."""
    levels = np.array(image)
    mask = rng.random(levels.shape[:2]) < percent / 100
    levels[mask] = 255 * rng.integers(0, 2, (mask.sum(), 1))
    return Image.fromarray(levels)


def add_fog(image: Image.Image, percent: float, rng: Generator) -> Image.Image:
    """Blend with a pale grey whose opacity varies smoothly around `percent`."""
    transmission = (1 - percent / 100) ** (0.5 + sample_smooth_field(image.size, 5, rng))
    return from_levels(transmission * to_levels(image) + (1 - transmission) * FOG_LEVEL)


def add_speckle(image: Image.Image, percent: float, rng: Generator) -> Image.Image:
    """Add Gaussian noise whose standard deviation is `percent` of each value."""
    levels = to_levels(image)
    return from_levels(levels * (1 + percent / 100 * rng.standard_normal(levels.shape, dtype=np.float32)))


def add_rain(image: Image.Image, streak_count: float, rng: Generator) -> Image.Image:
    """Overlay `streak_count` parallel, translucent white streaks."""
    mask = Image.new("L", image.size)
    draw, slope = ImageDraw.Draw(mask), rng.uniform(-0.5, 0.5)
    for x, y in rng.uniform(0, image.size, (round(streak_count), 2)):
        length = rng.uniform(6, 18)
        draw.line((x, y, x + slope * length, y + length), int(rng.integers(120, 230)))
    return Image.composite(Image.new("RGB", image.size, "white"), image, mask.filter(ImageFilter.GaussianBlur(0.5)))


CORRUPTIONS: dict[str, Corruption] = {
    "noise": add_noise,
    "patch": add_noise_patch,
    "blur": add_blur,
    "motion": add_motion_blur,
    "jpeg": compress_jpeg,
    "pixelate": pixelate_image,
    "contrast": reduce_contrast,
    "darkness": reduce_brightness,
    "salt_and_pepper": add_impulse_noise,
    "fog": add_fog,
    "speckle": add_speckle,
    "rain": add_rain,
}


def run_attack(
    model: nn.Module,
    pixels: Tensor,
    kind: str,
    strength: float,
    *,
    labels: Tensor | None = None,
    steps: int = 10,
    relative_step_size: float = 0.25,
    seed: int = 0,
) -> Tensor:
    """Run an untargeted FGSM or PGD attack, with `strength` in 8-bit levels. `labels` defaults to the predictions."""
    import foolbox

    epsilon = strength / 255
    target = foolbox.PyTorchModel(model, bounds=(0, 1), device=pixels.device)
    if labels is None:
        with torch.no_grad():
            labels = model(pixels).argmax(1)
    method: Any
    if kind == "fgsm":
        method = foolbox.attacks.FGSM()
    elif kind == "momentum":
        method = foolbox.attacks.LinfMomentumIterativeFastGradientMethod(rel_stepsize=relative_step_size, steps=steps)
    elif kind == "l2":
        method = foolbox.attacks.L2PGD(rel_stepsize=relative_step_size, steps=steps)
        epsilon *= math.sqrt(pixels[0].numel())
    else:
        method = foolbox.attacks.LinfPGD(rel_stepsize=relative_step_size, steps=steps)
    # foolbox draws its random start from the process-wide generator.
    with use_seed(seed), torch.enable_grad():
        return quantize(method.run(target, pixels.contiguous(), labels, epsilon=epsilon).detach())


def apply_corruption(
    model: Classifier, image: Image.Image, kind: str, strength: float | None, seed: int
) -> Image.Image:
    """Apply one of the corruptions in `strengths.STRENGTHS` to an image of the model's size."""
    if kind == "none":
        return image
    strength = validate_strength(kind, strength)
    seed = limits.validate_seed(seed)
    if strength == 0:
        return image
    if kind in CORRUPTIONS:
        return CORRUPTIONS[kind](image, strength, np.random.default_rng(abs(seed)))
    return to_image(run_attack(model, to_batch([image], model.device), kind, strength, seed=seed)[0])
