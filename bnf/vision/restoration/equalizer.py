"""An adaptive Wiener filter: a network sets each frequency's gain from the power spectrum."""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.vision.restoration.filters import RGB_TO_OPPONENT, get_dct_frequencies, get_dct_matrix, transform_colors

RING_COUNT = 48
"""Frequencies are grouped by magnitude into this many overlapping radial bins."""
SUMMARY_SIZE = 2 * RING_COUNT + 4
"""The rings of luminance and of chrominance, and four statistics of the values."""
PADDING = 16
"""In pixels. Boundary ringing decays within it."""
QUANTIZATION_POWER = 1e-7
"""A lower bound on the power of 8-bit quantization noise."""
MAX_GAIN = 100
"""A higher gain would only amplify quantization noise."""
OFFSET_GAIN = 1 / 4
"""Scales the network's output, which is of order 1, to a brightness offset."""


def _compute_ring_weights(rows: Tensor, columns: Tensor) -> Tensor:
    """Interpolate each frequency, in cycles per pixel, between two rings: shape (rows, columns, RING_COUNT)."""
    magnitude = torch.hypot(rows[:, None], columns[None]) / math.hypot(0.5, 0.5)
    # The square root narrows the rings at low frequencies, where a deblurring gain rises steeply.
    position = (RING_COUNT - 1) * magnitude.sqrt()
    return (1 - (position[..., None] - torch.arange(RING_COUNT)).abs()).clamp(min=0)


@lru_cache(maxsize=4)
def _get_ring_averages(height: int, width: int) -> Tensor:
    """Return the weights that average a Fourier spectrum over each ring, of shape (frequencies, RING_COUNT)."""
    weights = _compute_ring_weights(torch.fft.fftfreq(height), torch.fft.rfftfreq(width)).flatten(0, 1)
    return weights / weights.sum(0).clamp(min=1e-6)


@lru_cache(maxsize=4)
def _get_dct_ring_weights(height: int, width: int) -> Tensor:
    """Return the ring weights of the DCT coefficients, of shape (height * width, RING_COUNT)."""
    return _compute_ring_weights(get_dct_frequencies(height).float(), get_dct_frequencies(width).float()).flatten(0, 1)


def _summarize_spectrum(pixels: Tensor) -> Tensor:
    """Return the windowed log power in each ring and the value statistics, of shape (batch, SUMMARY_SIZE)."""
    height, width = pixels.shape[2:]
    window = torch.outer(torch.hann_window(height), torch.hann_window(width)).sqrt().to(pixels.device)
    centered = transform_colors(pixels - pixels.mean((2, 3), keepdim=True), RGB_TO_OPPONENT)
    spectrum = torch.fft.rfft2(centered * window, norm="ortho")
    power = spectrum.real.square() + spectrum.imag.square()
    by_ring = power.flatten(2) @ _get_ring_averages(height, width).to(pixels.device)
    log_power = (torch.cat([by_ring[:, 0], by_ring[:, 1:].mean(1)], 1) + QUANTIZATION_POWER).log()
    values = pixels.flatten(1)
    statistics = torch.stack([values.mean(1), values.std(1), values.amin(1), values.amax(1)], 1)
    return torch.cat([log_power, statistics], 1)


def _pad_antisymmetrically(pixels: Tensor) -> Tensor:
    """Pad by point reflection, which keeps the first derivative continuous."""
    padding = (PADDING,) * 4
    return 2 * functional.pad(pixels, padding, "replicate") - functional.pad(pixels, padding, "reflect")


def _apply_ring_gains(pixels: Tensor, log_gains: Tensor) -> Tensor:
    """Filter `pixels` with `log_gains` of shape (batch, 2, RING_COUNT), for luminance and for chrominance."""
    mean = pixels.mean((1, 2, 3), keepdim=True)
    padded = _pad_antisymmetrically(transform_colors(pixels - mean, RGB_TO_OPPONENT))
    shape = padded.shape[2:]
    vertical, horizontal = (get_dct_matrix(length).to(pixels.device) for length in shape)
    log_gains = functional.linear(log_gains, _get_dct_ring_weights(*shape).to(pixels.device))
    gains = log_gains.exp().unflatten(2, shape)[:, [0, 1, 1]]
    filtered = vertical.T @ (gains * (vertical @ padded @ horizontal.T)) @ horizontal
    return transform_colors(filtered[..., PADDING:-PADDING, PADDING:-PADDING], RGB_TO_OPPONENT.T) + mean


class Equalizer(nn.Module):
    """Predicts a radially symmetric filter and applies it. It needs float32, since gains reach `MAX_GAIN`."""

    def __init__(self) -> None:
        super().__init__()
        width = 192
        self.standardise = nn.BatchNorm1d(SUMMARY_SIZE, affine=False)
        self.hidden = nn.Sequential(nn.Linear(SUMMARY_SIZE, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU())
        self.head = nn.Linear(width, 2 * RING_COUNT + 1)
        nn.init.zeros_(self.head.weight)

    def forward(self, pixels: Tensor) -> Tensor:
        """Filter images of shape (batch, 3, height, width)."""
        outputs = self.head(self.hidden(self.standardise(_summarize_spectrum(pixels))))
        log_gains = outputs[:, 1:].unflatten(1, (2, RING_COUNT)).clamp(max=math.log(MAX_GAIN))
        return _apply_ring_gains(pixels, log_gains) + OFFSET_GAIN * outputs[:, 0].view(-1, 1, 1, 1)
