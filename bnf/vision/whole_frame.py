"""Repair of a photo's whole frame, at the classifier's scale or at the photo's own resolution."""

import math
from collections.abc import Collection

import numpy as np
import torch
from PIL import Image
from scipy.ndimage import uniform_filter

from bnf.injection.hooks import get_device
from bnf.vision.classifier import compute_crop_box, quantize, to_batch, to_image
from bnf.vision.restoration.restorer import Restorer
from bnf.vision.results import DamageKind

MAX_PIXEL_COUNT = 2**19
"""The restorer's largest input. Only a frame about 8 times as wide as it is high reaches it."""
REGRESSION_WINDOW = 5
REGRESSION_RIDGE = 4.0
"""In squared 8-bit levels. It pulls the detail gain of a flat region towards 1."""
MAX_DETAIL_GAIN = 6.0


def _resize_values(values: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a two-dimensional float32 array to `size`, which is (width, height)."""
    return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BICUBIC))


def _estimate_detail_gain(source: np.ndarray, restored: np.ndarray) -> np.ndarray:
    """Regress `restored` on `source` in each window, as a guided filter does (He et al. 2010), and return the slope."""

    def average(values: np.ndarray) -> np.ndarray:
        return uniform_filter(values, REGRESSION_WINDOW)

    covariance = average(source * restored) - average(source) * average(restored)
    variance = (average(source * source) - average(source) ** 2).clip(0)
    return average((covariance + REGRESSION_RIDGE) / (variance + REGRESSION_RIDGE)).clip(0, MAX_DETAIL_GAIN)


def transfer_repair(image: Image.Image, source: Image.Image, restored: Image.Image) -> Image.Image:
    """Upsample `restored`, the repair of the downscaled `source`, and add the finer detail of `image` to it.

    The detail is scaled as the repair scaled the coarse image nearby: up in a dark photo, and down in a noisy one.
    """
    channels = []
    for full_channel, *small_channels in zip(image.split(), source.split(), restored.split(), strict=True):
        before, after = (np.asarray(channel, np.float32) for channel in small_channels)
        detail = np.asarray(full_channel, np.float32) - _resize_values(before, image.size)
        detail *= _resize_values(_estimate_detail_gain(before, after), image.size)
        detail += _resize_values(after, image.size)
        channels.append(Image.fromarray(detail.round().clip(0, 255).astype(np.uint8)))
    return Image.merge("RGB", channels)


@torch.no_grad()
def restore_frame(
    restorer: Restorer, image: Image.Image, kinds: Collection[DamageKind], image_size: int, *, full_size: bool
) -> Image.Image:
    """Undo `kinds` in all of `image`, scaled as the crop for a classifier with that `image_size` is."""
    left, _, right, _ = compute_crop_box(image.size, image_size)
    scale = min(image_size / (right - left), math.sqrt(MAX_PIXEL_COUNT / math.prod(image.size)))
    size = max(1, round(scale * image.width)), max(1, round(scale * image.height))
    source = image.resize(size, Image.Resampling.BICUBIC, reducing_gap=3.0)
    pixels = quantize(restorer.undo_corruptions(to_batch([source], get_device(restorer)), kinds))
    restored = to_image(pixels[0])
    if not full_size:
        return restored
    if scale < 1:
        return transfer_repair(image, source, restored)
    return restored.resize(image.size, Image.Resampling.LANCZOS)
