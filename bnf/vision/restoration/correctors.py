"""The inverses of single corruptions: a U-Net for attacks, and otherwise a filter with a correcting U-Net."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.injection.tensors.pixels.densities import UNet, compress_range
from bnf.runtime.loading.device import autocast
from bnf.vision.classifier import IMAGENET_MEAN, IMAGENET_STD
from bnf.vision.restoration.detector import INPUT_GAIN
from bnf.vision.restoration.equalizer import Equalizer
from bnf.vision.restoration.filters import apply_binomial_blur, apply_switching_median, threshold_dct_blocks
from bnf.vision.results import DamageKind

EMBEDDED_KINDS: tuple[DamageKind, ...] = ("attack", "noise", "blur", "jpeg", "pixelate", "contrast", "salt_and_pepper")
"""The rows of the corrector's embedding."""
STRIDE = 4
"""The stride of the first convolution, which makes the network several times cheaper."""
BAND_COUNT = 3
"""The filter's residual, and the two finest octaves of its output."""
DETAIL_GAIN = 48
"""Scales those bands to a standard std near 1."""
OUTPUT_GAIN = 1 / 32
"""Scales the network's outputs, which are of order 1, to a few 8-bit levels."""
THRESHOLD_IN_STDS = 2.3
"""The DCT threshold, in standard deviations of the noise. A higher one removes texture."""
LINEAR_KINDS: tuple[DamageKind, ...] = ("blur", "pixelate", "contrast")
"""These are close to a linear filter, which the equalizer inverts."""
THRESHOLDED_KINDS: tuple[DamageKind, ...] = ("noise", "jpeg")
ATTACK_PATCH_SIZE, ATTACK_STRIDE, ATTACK_COMPONENT_COUNT, ATTACK_WIDTH = 7, 2, 64, 32
OVERSHOOT = 1.4
"""Subtracting only the expected perturbation leaves enough of it to keep the class wrong."""


def _build_convolution(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    """Build a 3 x 3 convolution with its activation."""
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 3, stride, padding=1), nn.ReLU(inplace=True))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.change = nn.Sequential(_build_convolution(width, width), nn.Conv2d(width, width, 3, padding=1))

    def forward(self, features: Tensor) -> Tensor:
        return features + self.change(features)


class Corrector(nn.Module):
    """A residual U-Net that corrects a classical filter's output, conditioned on the kind of damage."""

    def __init__(self) -> None:
        super().__init__()
        fine, middle, coarse = 64, 96, 128
        self.enter = nn.Conv2d(3 * (1 + BAND_COUNT), fine, STRIDE + 2, STRIDE, padding=1)
        self.for_kind = nn.Embedding(len(EMBEDDED_KINDS), fine)
        self.down = nn.ModuleList(
            [
                _Residual(fine),
                nn.Sequential(_build_convolution(fine, middle, stride=2), _Residual(middle)),
                nn.Sequential(_build_convolution(middle, coarse, stride=2), _Residual(coarse)),
            ]
        )
        self.narrow = nn.ModuleList([nn.Conv2d(coarse, middle, 1), nn.Conv2d(middle, fine, 1)])
        self.up = nn.ModuleList([_Residual(middle), _Residual(fine)])
        # For each pixel: a residual for each channel, and a gain for each band.
        self.leave = nn.Conv2d(fine, (3 + BAND_COUNT) * STRIDE**2, 1)
        nn.init.normal_(self.for_kind.weight, std=0.2)
        nn.init.normal_(self.leave.weight, std=0.01)

    def forward(self, pixels: Tensor, filtered: Tensor, kinds: Sequence[DamageKind]) -> Tensor:
        """`pixels` and `filtered` have shape (batch, 3, height, width), and there is a kind for each image."""
        smooth = apply_binomial_blur(filtered)
        bands = [pixels - filtered, filtered - smooth, smooth - apply_binomial_blur(smooth, dilation=2)]
        inputs = torch.cat([INPUT_GAIN * (filtered - 0.5), *(compress_range(DETAIL_GAIN * band) for band in bands)], 1)
        kind_indices = torch.tensor([EMBEDDED_KINDS.index(kind) for kind in kinds], device=pixels.device)
        with autocast():
            features = self.enter(inputs.contiguous(memory_format=torch.channels_last))
            features = features + self.for_kind(kind_indices)[..., None, None].to(features.dtype)
            skips = []
            for block in self.down:
                features = block(features)
                skips.append(features)
            for narrow, block, skip in zip(self.narrow, self.up, reversed(skips[:-1]), strict=True):
                features = block(skip + functional.interpolate(narrow(features), skip.shape[2:]))
            heads = self.leave(features)
        change, *gains = functional.pixel_shuffle(heads, STRIDE).float().split([3] + [1] * BAND_COUNT, 1)
        restored = filtered + OUTPUT_GAIN * change
        for gain, band in zip(gains, bands, strict=True):
            restored = restored + gain * band
        return restored


class CorruptionRestorer(nn.Module):
    """Restores one common corruption, by a classical filter and then the `Corrector`."""

    def __init__(self) -> None:
        super().__init__()
        self.equaliser = Equalizer()
        self.corrector = Corrector()

    def _apply_filter(self, pixels: Tensor, kind: DamageKind, noise_std: Tensor | None) -> Tensor:
        with torch.autocast(pixels.device.type, enabled=False):
            if kind in LINEAR_KINDS:
                return self.equaliser(pixels)
            if kind == "salt_and_pepper":
                return apply_switching_median(pixels)
            assert noise_std is not None
            return threshold_dct_blocks(pixels, THRESHOLD_IN_STDS * noise_std)

    def forward(self, pixels: Tensor, kind: DamageKind, noise_std: Tensor | None = None) -> Tensor:
        """Restore `pixels`. `THRESHOLDED_KINDS` need `noise_std`, of shape (batch, 1, height, width)."""
        filtered = self._apply_filter(pixels, kind, noise_std)
        return self.corrector(pixels, filtered, [kind] * len(pixels)).clamp(0, 1)


def _normalize(pixels: Tensor) -> Tensor:
    mean, std = pixels.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    return (pixels - mean) / std


class AttackRestorer(nn.Module):
    """A U-Net on whitened patches that removes adversarial perturbations, trained with a perceptual loss."""

    unit: Tensor
    """The scale of the U-Net's residual."""

    def __init__(self) -> None:
        super().__init__()
        self.whiten = nn.Conv2d(3, ATTACK_COMPONENT_COUNT, ATTACK_PATCH_SIZE, ATTACK_STRIDE, ATTACK_PATCH_SIZE // 2)
        # For each value: a residual, and the weight of the 3 x 3 mean.
        self.network = UNet(ATTACK_COMPONENT_COUNT, 2 * 3 * ATTACK_STRIDE**2, ATTACK_WIDTH)
        self.register_buffer("unit", torch.tensor(5 / 255))

    def forward(self, pixels: Tensor) -> Tensor:
        """Remove `OVERSHOOT` times the expected perturbation."""
        # Whitening magnifies rounding errors, so it stays in float32.
        with torch.autocast(pixels.device.type, enabled=False):
            whitened = self.whiten(_normalize(pixels).contiguous(memory_format=torch.channels_last))
        with autocast():
            heads = self.network(compress_range(whitened))
        change, smoothing = functional.pixel_shuffle(heads, ATTACK_STRIDE).float().chunk(2, 1)
        blurred = functional.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False)
        return (pixels + OVERSHOOT * (self.unit * change + smoothing * (blurred - pixels))).clamp(0, 1)
