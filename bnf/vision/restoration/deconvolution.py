"""Blind deconvolution: identify a blur kernel from the power spectrum, and solve for the sharp image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn import functional

KERNEL_RADIUS = 12
GAUSSIAN_SIGMAS = (0.3, 0.7, 1, 1.3, 1.6, 2, 2.5, 3, 3.5, 4)
DEFOCUS_RADII = (1.5, 2, 2.5, 3, 3.5, 4, 4.5, 5, 5.5, 6, 7)
MOTION_LENGTHS = (4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 17, 19, 21)
LOG_SNRS = (-1.5, 0.0, 1.5, 3.0, 4.5)
"""The logarithm of the sharp image's power over the noise's, at half a cycle per pixel."""
SPECTRUM_EXPONENT = 2.6
"""The power spectrum of a photo falls with about this power of the frequency."""
WINDOW_SIZE = 64
MIN_FREQUENCY = 0.03
"""In cycles per pixel. Lower frequencies show the scene, and not the blur."""
SCENE_WEIGHT = 0.4
"""The weight of the smooth part of a spectrum's residual, which a scene can cause as well as a kernel."""
PADDING = 16
ITERATION_COUNT = 10


@dataclass(frozen=True)
class BlurEstimate:
    """The kernel and the noise level that best explain an image's spectrum."""

    kernel: Tensor
    log_snr: float
    is_motion: bool


def _build_kernels() -> Tensor:
    """Build the candidates: Gaussians, defocus disks, and then lines of each length at evenly spaced angles."""
    offsets = torch.arange(-KERNEL_RADIUS, KERNEL_RADIUS + 1.0)
    rows, columns = torch.meshgrid(offsets, offsets, indexing="ij")
    radii = torch.hypot(rows, columns)
    kernels = [(-((radii / sigma) ** 2) / 2).exp() for sigma in GAUSSIAN_SIGMAS]
    kernels += [(radius - radii + 0.5).clamp(0, 1) for radius in DEFOCUS_RADII]
    for length in MOTION_LENGTHS:
        for angle in torch.linspace(0, math.pi, 4 * (length // 2 + 1) + 1)[:-1]:
            along, across = angle.cos() * columns + angle.sin() * rows, angle.cos() * rows - angle.sin() * columns
            kernels.append((length / 2 - along.abs() + 0.5).clamp(0, 1) * (1 - across.abs()).clamp(0, 1))
    stacked = torch.stack(kernels)
    return stacked / stacked.sum((1, 2), keepdim=True)


def _compute_transfer_function(kernels: Tensor, shape: Sequence[int]) -> Tensor:
    """Compute the Fourier transform on a grid of `shape`. It is real, because every kernel is point-symmetric."""
    padded = functional.pad(kernels, (0, shape[1] - kernels.shape[-1], 0, shape[0] - kernels.shape[-2]))
    return rfft2(padded.roll((-KERNEL_RADIUS, -KERNEL_RADIUS), (-2, -1))).real


def _compute_polar_frequencies(shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Return the magnitude and the angle of each frequency of `rfft2`."""
    vertical, horizontal = torch.meshgrid(torch.fft.fftfreq(shape[0]), torch.fft.rfftfreq(shape[1]), indexing="ij")
    return torch.hypot(vertical, horizontal).clamp(min=0.5 / max(shape)), torch.atan2(vertical, horizontal)


def _compute_prior_power(shape: Sequence[int]) -> Tensor:
    return (2 * _compute_polar_frequencies(shape)[0]) ** -SPECTRUM_EXPONENT


class _KernelMatcher:
    """Fits a log power spectrum by weighted least squares against a template for each kernel and noise level."""

    def __init__(self) -> None:
        shape = (WINDOW_SIZE, WINDOW_SIZE)
        magnitude, angle = (values.flatten() for values in _compute_polar_frequencies(shape))
        self.weights = (magnitude > MIN_FREQUENCY) * (magnitude + 0.05).rsqrt()
        trends = [torch.ones_like(angle), (magnitude + 0.01).log(), magnitude]
        trends += [(2 * angle).cos(), (2 * angle).sin(), (4 * angle).cos()]
        self.trends = torch.linalg.qr(torch.stack(trends, 1) * self.weights[:, None]).Q
        # The first trend is the image's contrast, which says nothing of the kernel.
        self.removed_fractions = torch.tensor([1] + [1 - SCENE_WEIGHT] * (len(trends) - 1))

        self.kernels = _build_kernels()
        gains = _compute_transfer_function(self.kernels, shape).square()[:, None]
        leakage = torch.tensor([1.0, 4, 1]) / 6  # That of the Hann window, between adjacent frequencies.
        padded = functional.pad(functional.pad(gains, (1, 1, 0, 0), "reflect"), (0, 0, 1, 1), "circular")
        gains = functional.conv2d(padded, torch.outer(leakage, leakage)[None, None])
        snrs = torch.tensor(LOG_SNRS).exp()[:, None, None]
        self.templates = self._detrend((gains * _compute_prior_power(shape) * snrs).log1p().flatten(2).flatten(0, 1))
        self.squared_norms = self.templates.square().sum(1)

    def _detrend(self, log_spectra: Tensor) -> Tensor:
        weighted = log_spectra * self.weights
        return weighted - (weighted @ self.trends * self.removed_fractions) @ self.trends.T

    def match(self, log_spectrum: Tensor) -> BlurEstimate:
        distances = self.squared_norms - 2 * self.templates @ self._detrend(log_spectrum.flatten())
        kernel_index, snr_index = divmod(int(distances.argmin()), len(LOG_SNRS))
        is_motion = kernel_index >= len(GAUSSIAN_SIGMAS) + len(DEFOCUS_RADII)
        return BlurEstimate(self.kernels[kernel_index], LOG_SNRS[snr_index], is_motion)


_get_matcher = cache(_KernelMatcher)


@torch.no_grad()
def estimate_blur(pixels: Tensor) -> BlurEstimate:
    """Estimate the blur of one image, of shape (1, 3, height, width), from its spectrum by Welch's method."""
    brightness = pixels.mean(1).cpu()
    missing_rows, missing_columns = (max(0, WINDOW_SIZE - length) for length in brightness.shape[1:])
    brightness = functional.pad(brightness, (0, missing_columns, 0, missing_rows), "replicate")[0]
    windows = brightness.unfold(0, WINDOW_SIZE, WINDOW_SIZE // 2).unfold(1, WINDOW_SIZE, WINDOW_SIZE // 2).flatten(0, 1)
    hann = torch.hann_window(WINDOW_SIZE)
    power = rfft2((windows - windows.mean((1, 2), keepdim=True)) * torch.outer(hann, hann)).abs().square().mean(0)
    with torch.autocast("cpu", enabled=False):
        return _get_matcher().match((power + 1e-5).log())


def deconvolve(pixels: Tensor, blur: BlurEstimate) -> Tensor:
    """Compute the Wiener estimate of the sharp image, with the scene beyond the frame as unknowns.

    Any fixed padding would ring. The normal equations are solved by conjugate gradients, preconditioned with the
    circular Wiener filter.
    """
    padding = (PADDING,) * 4
    estimate = functional.pad(pixels, padding, "replicate").contiguous()
    shape = estimate.shape[2:]
    mask = functional.pad(torch.ones_like(pixels[:, :1]), padding)
    transfer = _compute_transfer_function(blur.kernel, shape).to(pixels.device)
    penalty = (math.exp(-blur.log_snr) / _compute_prior_power(shape)).to(pixels.device)
    preconditioner = 1 / (transfer.square() + penalty)
    multiplicity = torch.where(2 * torch.arange(transfer.shape[1]) % shape[1] == 0, 1, 2).to(pixels.device)

    def apply_normal_matrix(spectrum: Tensor) -> Tensor:
        return transfer * rfft2(mask * irfft2(transfer * spectrum, shape)) + penalty * spectrum

    def compute_inner_product(first: Tensor, second: Tensor) -> Tensor:
        return ((first.conj() * second).real * multiplicity).sum((2, 3), keepdim=True).clamp(min=1e-20)

    solution = rfft2(estimate)
    residual = transfer * rfft2(mask * estimate) - apply_normal_matrix(solution)
    direction = preconditioner * residual
    residual_norm = compute_inner_product(residual, direction)
    for _ in range(ITERATION_COUNT):
        product = apply_normal_matrix(direction)
        step_size = residual_norm / compute_inner_product(direction, product)
        solution, residual = solution + step_size * direction, residual - step_size * product
        previous_norm, residual_norm = residual_norm, compute_inner_product(residual, preconditioner * residual)
        direction = preconditioner * residual + residual_norm / previous_norm * direction
    return irfft2(solution, shape)[..., PADDING:-PADDING, PADDING:-PADDING]
