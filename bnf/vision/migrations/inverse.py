"""The inverse of version 2: a linear read-out of the first convolution, a damage classifier and two restorers."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal
from torch.nn import functional

from bnf.injection.tensors.densities import MIN_SCALE, Density
from bnf.injection.tensors.pixels.modality import Pixels
from bnf.vision.classifier import ONE_LEVEL
from bnf.vision.inverse import MIN_LOG_PROBABILITY, FullResolutionLevel
from bnf.vision.restoration.correctors import EMBEDDED_KINDS, AttackRestorer, CorruptionRestorer
from bnf.vision.restoration.detector import Assessment, Assessor, ramp_probability, upsample_cells

LOG_ODDS_GAIN = 3
MAX_WINDOW_FEATURES = 1200
"""A cell is read together with its eight neighbours if that gives at most this many features."""


class ReadOut(nn.Module):
    """A linear map. For a layer with enough channels, such as a ResNet's stem, it is exact."""

    weight: Tensor
    """Shape (window, window, values in a cell, channels, window, window): a filter for each cell of the window."""
    bias: Tensor
    error: Tensor
    """The RMS reconstruction error."""

    def __init__(self, image_size: int, feature_map: Sequence[int]) -> None:
        super().__init__()
        channels, cells, _ = feature_map
        self.image_size = image_size
        self.zoom = math.ceil(image_size / cells)
        self.window = 3 if 9 * channels <= MAX_WINDOW_FEATURES else 1
        window, values = (self.window, self.window), 3 * self.zoom**2
        self.register_buffer("weight", torch.zeros(*window, values, channels, *window))
        self.register_buffer("bias", torch.zeros(*window, values))
        self.register_buffer("error", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """Each cell comes from the window centred on it, and one at the edge from the nearest whole window."""
        parts = [slice(3), slice(None), slice(-3, None)] if self.window == 3 else [slice(None)]
        blocks: list[list[Tensor]] = [[] for _ in parts]
        with torch.autocast(features.device.type, enabled=False):
            for row, column in product(range(self.window), repeat=2):
                source = features[:, :, parts[row], parts[column]]
                blocks[row].append(functional.conv2d(source, self.weight[row, column], self.bias[row, column]))
        cells = torch.cat([torch.cat(row, 3) for row in blocks], 2)
        return functional.pixel_shuffle(cells, self.zoom)[..., : self.image_size, : self.image_size]


class AssessedNormal(Normal):
    """P(x | F(x)), with the logits of no damage and then of each of `EMBEDDED_KINDS`."""

    def __init__(self, mean: Tensor, scale: Tensor, kind_logits: Tensor) -> None:
        super().__init__(mean, scale, validate_args=False)
        self.kind_logits = kind_logits


class Version2Assessor(Assessor):
    """The assessor, with a softmax classifier of the damage."""

    def __init__(self) -> None:
        super().__init__()
        self.kinds = nn.Linear(self.from_whole.in_features, 1 + len(EMBEDDED_KINDS))

    def classify(self, assessment: Assessment) -> Tensor:
        """Return the logits of no damage and then of each of `EMBEDDED_KINDS`."""
        return self.kinds(self.whole(assessment.summary)).float()


class Version2Inverse(nn.Module):
    """Its mean is the image, restored where it is damaged. Its scale is the expected distance from the clean image."""

    def __init__(self, image_size: int, feature_map: Sequence[int]) -> None:
        super().__init__()
        self.read_out = ReadOut(image_size, feature_map)
        networks = {"assessor": Version2Assessor(), "attacks": AttackRestorer(), "everyday": CorruptionRestorer()}
        self.networks = nn.ModuleDict(networks).to(memory_format=torch.channels_last)

    def forward(self, _x: Tensor, features: Tensor) -> AssessedNormal:
        """Compute P(x | F(x)). A restorer runs only on images in which some cell may be damaged."""
        pixels = self.read_out(features)
        assessor: Any = self.networks["assessor"]
        assessment = assessor(pixels)
        kind_logits = assessor.classify(assessment)
        log_odds = kind_logits[:, 1:].logsumexp(1) - kind_logits[:, 0]
        image_probability = (LOG_ODDS_GAIN * log_odds).sigmoid().view(-1, 1, 1, 1)
        probability = upsample_cells(image_probability * assessment.cell_logits.sigmoid())
        distance = assessment.get_rms_error()
        weights = ramp_probability(probability)
        means = []
        for index, kind_index in enumerate(kind_logits[:, 1:].argmax(1).tolist()):
            image, weight, kind = pixels[[index]], weights[[index]], EMBEDDED_KINDS[kind_index]
            if weight.any() and kind == "attack":
                image = torch.lerp(image, self.networks["attacks"](image), weight)
            elif weight.any():
                image = torch.lerp(image, self.networks["everyday"](image, kind, distance[[index]]), weight)
            means.append(image)
        min_scale = self.read_out.error.clamp(min=MIN_SCALE * ONE_LEVEL)
        return AssessedNormal(torch.cat(means), min_scale + probability * distance, kind_logits)


class Version2Level(FullResolutionLevel):
    """The level at the classifier's first convolution."""

    def build_inverse(self) -> Density:
        """Build the read-out, the assessor and the restorers."""
        return Version2Inverse(self.shape[1], self.feature_spec.shape)

    def compute_log_probability(self, distribution: Distribution, x: Tensor) -> Tensor:
        """Compute the log-probability of each value, which for the inverse is at least `MIN_LOG_PROBABILITY`."""
        exact = super().compute_log_probability(distribution, x)
        return exact.clamp(min=MIN_LOG_PROBABILITY) if isinstance(distribution, AssessedNormal) else exact


class Version2Photos(Pixels):
    """The modality that version 2 stored under the name `photos`."""

    name = "photos"
    level_type = Version2Level
