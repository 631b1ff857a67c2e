"""Blind restoration: detect each corruption, estimate its parameters, and undo them in reverse physical order."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.injection.tensors.densities import MIN_SCALE
from bnf.vision.classifier import ONE_LEVEL
from bnf.vision.restoration.correctors import THRESHOLDED_KINDS, AttackRestorer, CorruptionRestorer
from bnf.vision.restoration.deconvolution import deconvolve, estimate_blur
from bnf.vision.restoration.detector import CELL_SIZE, MOMENT_COUNT, Assessment, Assessor, Detector
from bnf.vision.restoration.filters import remove_haze, stretch_levels
from bnf.vision.results import ADDITIVE_KINDS, DAMAGE_KINDS, DamageKind

STEP_SIZES = (1.0,)
"""The steps of repair, where 1 reaches the mean."""
MIN_DAMAGE_LOG_ODDS = -2.0
"""Below this the restoration has little weight in the inverse, so it is not computed."""
KIND_THRESHOLDS: dict[DamageKind, float] = {"exposure": -2.0}
"""On the log-odds, where not 0. Brightening a dim photo that needs repair anyway rarely costs a label."""
MIN_SIZE = 32
TONAL_KINDS: frozenset[DamageKind] = frozenset({"exposure", "contrast", "haze"})
FILTERED_KINDS: tuple[DamageKind, ...] = ("jpeg", "pixelate", "salt_and_pepper", "noise")
"""In the order in which they are undone."""


class Restoration(NamedTuple):
    """The restorer's output for a batch."""

    mean: Tensor
    """Shape (batch, 3, height, width): the estimate of the clean image."""
    scale: Tensor
    """Shape (batch, 1, height, width): the standard deviation of that estimate's error."""
    damage_logits: Tensor
    """Shape (batch, 1 + kinds): the log-odds of any damage, and then of each of `DAMAGE_KINDS` independently."""
    moments: Tensor
    """Shape (batch, MOMENT_COUNT): the channel statistics of the detector's backbone."""


def select_kinds(kind_logits: Tensor) -> list[DamageKind]:
    """Return the likeliest of `DAMAGE_KINDS`, and then each other kind whose log-odds exceed its threshold."""
    log_odds = dict(zip(DAMAGE_KINDS, kind_logits.tolist(), strict=True))
    likeliest, *others = sorted(log_odds, key=log_odds.__getitem__, reverse=True)
    return [likeliest, *(kind for kind in others if log_odds[kind] > KIND_THRESHOLDS.get(kind, 0))]


def _pad_to_cells(pixels: Tensor) -> Tensor:
    """Pad to whole cells of the assessor, and to at least `MIN_SIZE`."""
    rows, columns = (max(MIN_SIZE - length, -length % CELL_SIZE) for length in pixels.shape[2:])
    return functional.pad(pixels, (0, columns, 0, rows), "replicate").contiguous(memory_format=torch.channels_last)


class Restorer(nn.Module):
    """Takes images of any size, with values from 0 to 1."""

    def __init__(self) -> None:
        super().__init__()
        self.detector = Detector()
        self.assessor = Assessor()
        self.attacks = AttackRestorer()
        self.everyday = CorruptionRestorer()
        self.eval().to(memory_format=torch.channels_last)

    def undo_corruptions(
        self, pixels: Tensor, kinds: Collection[DamageKind], assessment: Assessment | None = None
    ) -> Tensor:
        """Undo `kinds` in one image, of shape (1, 3, height, width). Pass its `assessment` if that is known."""
        height, width = pixels.shape[2:]
        original = pixels = _pad_to_cells(pixels)
        assessment = assessment or self.assessor(original)
        if "attack" in kinds:
            pixels = self.attacks(pixels)
        # A linear change of levels commutes with the rest, and the networks expect an ordinary range.
        is_tonal = not TONAL_KINDS.isdisjoint(kinds)
        pixels = stretch_levels(pixels) if is_tonal else pixels
        blur = estimate_blur(pixels) if "blur" in kinds else None  # Denoising would distort the spectrum.
        for kind in FILTERED_KINDS:
            if kind in kinds and kind in THRESHOLDED_KINDS:
                current = assessment if pixels is original else self.assessor(pixels)
                pixels = self.everyday(pixels, kind, current.get_rms_error())
            elif kind in kinds:
                pixels = self.everyday(pixels, kind)
        if blur is not None and blur.is_motion:
            pixels = deconvolve(pixels, blur).clamp(0, 1)
        elif blur is not None:
            pixels = self.everyday(pixels, "blur")
        pixels = stretch_levels(pixels) if is_tonal and len(kinds) > 1 else pixels
        pixels = remove_haze(pixels) if "haze" in kinds else pixels
        if set(kinds) <= set(ADDITIVE_KINDS):  # These may cover a part of the image, and the rest must stay intact.
            pixels = torch.lerp(original, pixels, assessment.get_blend_weights())
        return pixels[..., :height, :width]

    def forward(self, pixels: Tensor) -> Restoration:
        """Restore `pixels` of shape (batch, 3, height, width)."""
        padded = _pad_to_cells(pixels)
        assessment = self.assessor(padded)
        features = self.detector.extract_features(padded, assessment)
        damage_logits = self.detector(features)
        means = list(pixels.split(1))
        for index, logits in enumerate(damage_logits):
            if logits[0] > MIN_DAMAGE_LOG_ODDS:
                image_assessment = Assessment(*(part[[index]] for part in assessment))
                means[index] = self.undo_corruptions(means[index], select_kinds(logits[1:]), image_assessment)
        mean = torch.cat(means)
        # Where a correction is large, so is its error.
        cell_mse = functional.avg_pool2d((mean - pixels).square().mean(1, keepdim=True), CELL_SIZE, ceil_mode=True)
        error = functional.interpolate((cell_mse + 1e-12).sqrt(), pixels.shape[2:], mode="bilinear")
        return Restoration(mean, MIN_SCALE * ONE_LEVEL + error, damage_logits, features[:, :MOMENT_COUNT])
