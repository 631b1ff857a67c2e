"""Multi-label damage detection.

The `Assessor` is a small convolutional network on high-pass detail. It estimates the error of each cell. The `Detector`
classifies the whole image, from the assessor's pooled features and the channel statistics of early ResNet layers.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import ResNetConfig, ResNetModel

from bnf.runtime.loading.device import autocast
from bnf.vision.classifier import ONE_LEVEL, Normalization, Preprocessing
from bnf.vision.restoration.filters import apply_binomial_blur
from bnf.vision.results import DAMAGE_KINDS

CELL_SIZE = 8
"""In pixels."""
SUMMARY_WIDTH = 2 * (64 + 96)
BLEND_START, BLEND_END = 0.1, 0.5
INPUT_GAIN = 4
"""Scales pixel values to a standard deviation near 1."""
BACKBONE = ResNetConfig(depths=[2, 2], hidden_sizes=[64, 128], layer_type="basic")
"""The stem and the first two stages of ResNet-18."""
BACKBONE_SOURCE = "microsoft/resnet-18"
MOMENT_COUNT = 2 * (BACKBONE.embedding_size + sum(BACKBONE.hidden_sizes))
FEATURE_COUNT = MOMENT_COUNT + SUMMARY_WIDTH
HIDDEN_WIDTH = 256
LOG_OFFSET = 1e-3
MIN_FEATURE_VARIANCE = 1e-3


def upsample_cells(cells: Tensor) -> Tensor:
    """Interpolate a value for each cell to one for each pixel."""
    return functional.interpolate(cells, scale_factor=CELL_SIZE, mode="bilinear")


def ramp_probability(probability: Tensor) -> Tensor:
    """Map a probability of damage to a weight that rises from 0 at `BLEND_START` to 1 at `BLEND_END`."""
    return ((probability - BLEND_START) / (BLEND_END - BLEND_START)).clamp(0, 1)


class Assessment(NamedTuple):
    """The output of the `Assessor` for a batch."""

    cell_logits: Tensor
    """Shape (batch, 1, rows, columns): the log-odds that each cell is damaged."""
    log_distance: Tensor
    """Shape (batch, 1, rows, columns): log(1 + d), where d is the cell's RMS error in 8-bit levels."""
    summary: Tensor
    """Shape (batch, SUMMARY_WIDTH): the pooled features."""

    def get_blend_weights(self) -> Tensor:
        """Return each pixel's weight of the restored image, given that there is damage."""
        return ramp_probability(upsample_cells(self.cell_logits.sigmoid()))

    def get_rms_error(self) -> Tensor:
        """Return the estimated local RMS error, where white is 1, with shape (batch, 1, height, width)."""
        return upsample_cells(ONE_LEVEL * self.log_distance.clamp(min=0).expm1())


def _build_layer(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels), nn.ReLU(inplace=True))


def compute_high_pass(pixels: Tensor) -> Tensor:
    """Compute the residual of a 3 x 3 blur in luminance and chrominance, on a signed logarithmic scale.

    Attacks and blur show in differences of a level or two, which bfloat16 would round away if it got the pixels.
    """
    red, green, blue = (255 * pixels).unbind(1)
    opponent = torch.stack([(red + green + blue) / 3, red - green, blue - green], 1)
    detail = opponent - apply_binomial_blur(opponent)
    return detail.abs().log1p().copysign(detail)


def _pool_features(features: Tensor) -> Tensor:
    """Pool by mean, for global damage, and by maximum, for a damaged patch or a sharp subject."""
    return torch.cat([features.mean((2, 3)), features.amax((2, 3))], 1)


class Assessor(nn.Module):
    """A convolutional network whose output for each cell also depends on globally pooled features."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(
            nn.Conv2d(3, 32, 4, 2, 1), nn.ReLU(inplace=True), _build_layer(32, 48, 2), _build_layer(48, 64, 2)
        )
        self.colours = nn.Conv2d(3, 64, 3, padding=1)
        self.cells = _build_layer(64, 64)
        self.regions = nn.Sequential(_build_layer(64, 96, 2), _build_layer(96, 96))
        self.whole = nn.Sequential(nn.Linear(SUMMARY_WIDTH, 128), nn.LayerNorm(128), nn.ReLU())
        self.from_whole = nn.Linear(128, 64)
        self.from_regions = nn.Conv2d(96, 64, 1)
        self.per_cell = nn.Sequential(nn.ReLU(), nn.Conv2d(64, 64, 1), nn.ReLU(), nn.Conv2d(64, 2, 1))

    def forward(self, pixels: Tensor) -> Assessment:
        """`pixels` has shape (batch, 3, height, width), both multiples of `CELL_SIZE`."""
        detail = compute_high_pass(pixels).contiguous(memory_format=torch.channels_last)
        colors = INPUT_GAIN * (functional.avg_pool2d(pixels, CELL_SIZE) - 0.5)
        with autocast():
            cells = self.cells(self.fine(detail) + self.colours(colors))
            regions = self.regions(cells)
            summary = torch.cat([_pool_features(cells), _pool_features(regions)], 1)
            whole = self.whole(summary)
            context = functional.interpolate(self.from_regions(regions), cells.shape[2:])
            per_cell = self.per_cell(cells + context + self.from_whole(whole)[..., None, None])
        cell_logits, log_distance = per_cell.float().chunk(2, 1)
        return Assessment(cell_logits, log_distance, summary.float())


class Detector(nn.Module):
    """Gives the log-odds of any damage, and then those of each of `DAMAGE_KINDS`, which are independent."""

    def __init__(self) -> None:
        super().__init__()
        self.normalization = Normalization(Preprocessing())
        self.backbone = ResNetModel(BACKBONE).requires_grad_(False)
        self.standardization = nn.BatchNorm1d(FEATURE_COUNT, affine=False)
        self.head = nn.Sequential(
            nn.Linear(FEATURE_COUNT, HIDDEN_WIDTH), nn.SiLU(), nn.Linear(HIDDEN_WIDTH, len(DAMAGE_KINDS))
        )

    def prepare(self, features: Tensor) -> None:
        """Fit the standardization to a sample of `features`."""
        self.standardization.running_mean, self.standardization.running_var = features.mean(0), features.var(0)
        # A dead channel varies only by rounding error, which the head must not learn from.
        self.standardization.running_var.clamp_(min=MIN_FEATURE_VARIANCE)

    def extract_features(self, pixels: Tensor, assessment: Assessment) -> Tensor:
        """Concatenate the log mean and log standard deviation of each backbone channel with the assessor's summary."""
        with autocast():
            states = self.backbone(self.normalization(pixels), output_hidden_states=True).hidden_states
        moments = []
        for state in states:
            mean = state.float().mean((2, 3))
            moments += [mean, (state.float().square().mean((2, 3)) - mean.square()).clamp(min=1e-12).sqrt()]
        return torch.cat([(torch.cat(moments, 1) + LOG_OFFSET).log(), assessment.summary], 1)

    def forward(self, features: Tensor, dropout: float = 0) -> Tensor:
        """Map the result of `extract_features` to shape (batch, 1 + kinds). Training passes a `dropout` rate."""
        with torch.autocast(features.device.type, enabled=False):
            kind_logits = self.head(functional.dropout(self.standardization(features), dropout))
        # The odds of any damage are the sum of the odds of each kind, as in a noisy-OR model with rare causes.
        return torch.cat([kind_logits.logsumexp(1, keepdim=True), kind_logits], 1)
