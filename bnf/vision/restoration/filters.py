"""Classical restoration filters, for images of shape (batch, 3, height, width) with values from 0 to 1."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

RGB_TO_OPPONENT = functional.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [1, -2, 1]]))
"""The orthonormal transform from RGB to luminance and two chrominance channels."""
MIN_IMPULSE_HEIGHT = 0.12
"""The minimum difference between an impulse and the median of its neighbourhood."""
IMPULSE_TOLERANCE = 0.1
"""The maximum distance of an impulse from 0 or 1, which allows for mild JPEG coding."""
BLOCK_SIZE = 8
BLOCK_OFFSETS = ((0, 0), (1, 5), (2, 2), (3, 7), (4, 4), (5, 1), (6, 6), (7, 3))
"""Cycle spinning: results are averaged over these shifts of the block grid, which removes blocking artifacts."""
MIN_THRESHOLD = 1e-4
CLIPPED_FRACTION = 0.002
BLACK_POINT, WHITE_POINT = 0.01, 0.98
MIN_RANGE = 0.04
"""A narrower range of values is mostly quantization error, so this limits the gain of `stretch_levels`."""
HAZE_CELL_SIZE = 16
HAZE_REMOVAL_FRACTION = 0.85
MAX_HAZE = 0.9


def transform_colors(pixels: Tensor, matrix: Tensor) -> Tensor:
    """Multiply each pixel by the 3 x 3 `matrix`."""
    return torch.einsum("oc,bchw->bohw", matrix.to(pixels), pixels)


def get_dct_frequencies(length: int) -> Tensor:
    """Return the frequency of each DCT coefficient, in cycles per pixel."""
    return torch.arange(length, dtype=torch.float64) / (2 * length)


@cache
def get_dct_matrix(length: int) -> Tensor:
    """Return the orthonormal DCT-II matrix, of shape (frequencies, length)."""
    positions = torch.arange(length) + 0.5
    basis = (2 * math.pi * get_dct_frequencies(length)[:, None] * positions).cos()
    return functional.normalize(basis).float()


def _compute_median(first: Tensor, second: Tensor, third: Tensor) -> Tensor:
    return first.minimum(second).maximum(first.maximum(second).minimum(third))


def _get_horizontal_neighbors(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return values[..., :-2], values[..., 1:-1], values[..., 2:]


def apply_median_filter(pixels: Tensor) -> Tensor:
    """Compute the 3 x 3 median with a sorting network, which is far faster than `torch.median`."""
    padded = functional.pad(pixels, (1, 1, 1, 1), "reflect")
    above, center, below = padded[:, :, :-2], padded[:, :, 1:-1], padded[:, :, 2:]
    lows = _get_horizontal_neighbors(above.minimum(center).minimum(below))
    middles = _get_horizontal_neighbors(_compute_median(above, center, below))
    highs = _get_horizontal_neighbors(above.maximum(center).maximum(below))
    max_low = lows[0].maximum(lows[1]).maximum(lows[2])
    min_high = highs[0].minimum(highs[1]).minimum(highs[2])
    return _compute_median(max_low, _compute_median(*middles), min_high)


def apply_switching_median(pixels: Tensor) -> Tensor:
    """Apply a switching median filter, which replaces only outliers that are nearly black or white."""
    median = apply_median_filter(pixels)
    is_outlier = (pixels - median).abs() > MIN_IMPULSE_HEIGHT
    is_extreme = (pixels - 0.5).abs() > 0.5 - IMPULSE_TOLERANCE
    return torch.where(is_outlier & is_extreme, median, pixels)


def apply_binomial_blur(pixels: Tensor, dilation: int = 1) -> Tensor:
    """Convolve with the separable kernel (1, 2, 1) / 4, dilated by `dilation`."""
    padded = functional.pad(pixels, (dilation,) * 4, "replicate")
    rows = padded[:, :, : -2 * dilation] + 2 * padded[:, :, dilation:-dilation] + padded[:, :, 2 * dilation :]
    return (rows[..., : -2 * dilation] + 2 * rows[..., dilation:-dilation] + rows[..., 2 * dilation :]) / 16


def _transform_blocks(planes: Tensor, matrix: Tensor) -> Tensor:
    """Multiply each block's rows and columns by `matrix`. The height and width are multiples of `BLOCK_SIZE`."""
    by_row = planes.reshape(-1, BLOCK_SIZE) @ matrix.T
    by_column = matrix @ by_row.view(-1, BLOCK_SIZE, planes.shape[-1])
    return by_column.view(planes.shape)


def threshold_dct_blocks(pixels: Tensor, thresholds: Tensor) -> Tensor:
    """Denoise by sliding-window DCT thresholding (Yu and Sapiro 2011), which also removes JPEG artifacts.

    `thresholds` has shape (batch, 1, height, width), and should change little within a block.
    """
    height, width = pixels.shape[2:]
    basis = get_dct_matrix(BLOCK_SIZE).to(pixels.device)
    border = (BLOCK_SIZE,) * 4
    padded = functional.pad(transform_colors(pixels, RGB_TO_OPPONENT).contiguous(), border, "reflect")
    padded_thresholds = functional.pad(thresholds.clamp(min=MIN_THRESHOLD), border, "replicate")
    total = torch.zeros_like(padded)
    for top, left in BLOCK_OFFSETS:
        window = (..., slice(top, top + height + BLOCK_SIZE), slice(left, left + width + BLOCK_SIZE))
        coefficients = _transform_blocks(padded[window], basis)
        # A differentiable approximation of hard thresholding.
        gains = 1 - 1 / (1 + (coefficients / padded_thresholds[window]).square().square())
        gains[..., ::BLOCK_SIZE, ::BLOCK_SIZE] = 1  # The DC coefficients.
        total[window] += _transform_blocks(gains * coefficients, basis.T)
    mean = total[..., BLOCK_SIZE:-BLOCK_SIZE, BLOCK_SIZE:-BLOCK_SIZE] / len(BLOCK_OFFSETS)
    return transform_colors(mean, RGB_TO_OPPONENT.T)


def stretch_levels(pixels: Tensor) -> Tensor:
    """Map the value range of one image linearly to `BLACK_POINT` to `WHITE_POINT`, equally in every channel."""
    fractions = pixels.new_tensor([CLIPPED_FRACTION, 1 - CLIPPED_FRACTION])
    low, high = torch.quantile(functional.avg_pool2d(pixels.detach(), 2, ceil_mode=True).flatten(), fractions)
    gain = (WHITE_POINT - BLACK_POINT) / (high - low).clamp(min=MIN_RANGE)
    return (BLACK_POINT + gain * (pixels - low)).clamp(0, 1)


def remove_haze(pixels: Tensor) -> Tensor:
    """Remove uneven white haze from one stretched image, by the dark channel prior (He et al. 2009)."""
    darkest = functional.avg_pool2d(pixels.detach(), 2, ceil_mode=True).amin(1, keepdim=True)
    cells = functional.max_pool2d(-darkest, HAZE_CELL_SIZE // 2, ceil_mode=True)
    dark_channel = -functional.max_pool2d(cells, 3, 1, 1)
    smooth = functional.avg_pool2d(functional.pad(dark_channel, (1,) * 4, "replicate"), 3, 1)
    haze = HAZE_REMOVAL_FRACTION * functional.interpolate(smooth, pixels.shape[2:], mode="bicubic").clamp(0, MAX_HAZE)
    return stretch_levels((pixels - haze) / (1 - haze))
