"""The image guard's round trip: the inverse P(x | F(x)) at the classifier's input layer, and its modality.

The inverse is a spike-and-slab distribution for each 8-bit value. With the probability that the image is undamaged, the
value is the one that the layer received (the spike). Otherwise it follows the restorer's Gaussian (the slab). A point
mass has no gradient, so gradient ascent moves towards the slab's mean.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor, nn
from torch.distributions import Distribution, Normal
from torch.nn import functional

from bnf.core import Diagnosis, Reduction
from bnf.injection import Injected
from bnf.injection.tensors.ascent import TensorRoundTrip
from bnf.injection.tensors.batch import Batch
from bnf.injection.tensors.densities import CustomDensities, Density
from bnf.injection.tensors.features import FeatureSpec, get_compute_device
from bnf.injection.tensors.pixels.densities import ImagePrior
from bnf.injection.tensors.pixels.layout import Layout
from bnf.injection.tensors.pixels.modality import ImageModality, PixelLevel
from bnf.runtime.loading.weights import Weights
from bnf.vision.classifier import INPUT_LAYER, ONE_LEVEL, Classifier, Normalization
from bnf.vision.restoration.restorer import Restoration, Restorer, select_kinds
from bnf.vision.results import DamageKind

MIN_SURPRISAL = 2.0
"""In nats for each value. A flat region has almost none, and the rate, which divides by it, would be unstable."""
MIN_LOG_PROBABILITY = math.log(1 / 256)
"""That of a uniform guess, so that one outlier cannot outweigh the rest of its cell."""


class PixelPosterior(Normal):
    """The slab, with the `restoration` whose first log-odds set its weight against the spike."""

    def __init__(self, restoration: Restoration) -> None:
        super().__init__(restoration.mean, restoration.scale, validate_args=False)
        self.restoration = restoration


@dataclass(frozen=True, eq=False)
class PhotoDiagnosis(Diagnosis):
    """A diagnosis with the kinds of damage that the inverse undoes."""

    kinds: list[DamageKind] = field(default_factory=list)
    """Likeliest first, supposing that the image is damaged at all."""
    moments: list[float] = field(default_factory=list, repr=False)
    """The channel statistics of the detector's backbone, for out-of-distribution detection."""


class PhotoInverse(nn.Module):
    """Undoes the classifier's normalization and restores the result."""

    def __init__(self, normalization: Normalization) -> None:
        super().__init__()
        self.normalization = normalization
        self.restorer = Restorer()

    def forward(self, _x: Tensor, features: Tensor) -> PixelPosterior:
        """Compute P(x | F(x)) from `features` alone."""
        return PixelPosterior(self.restorer(self.normalization.invert(features)))


class FullResolutionLevel(PixelLevel):
    """A level whose layer preserves the whole image, so that the inverse is asked for every 8-bit value."""

    def __init__(
        self, shape: list[int], spec: FeatureSpec, densities: CustomDensities, layout: Layout | None = None
    ) -> None:
        super().__init__(shape, spec, densities, layout or Layout("map", spec.shape[1:], pooling=1))

    def build_prior(self) -> Density:
        """Build the one-layer PixelCNN."""
        self.resolution.fill_(ONE_LEVEL)
        return ImagePrior(self.resolution, channels=3)

    def compute_log_prior(self, x: Tensor) -> Tensor:
        """Compute log P0(x), with at least `MIN_SURPRISAL` for each value."""
        return super().compute_log_prior(x).clamp(max=-MIN_SURPRISAL)


class PhotoLevel(FullResolutionLevel):
    """The level at the classifier's input layer."""

    inverse: PhotoInverse
    prior: ImagePrior

    def compute_log_probability(self, distribution: Distribution, x: Tensor) -> Tensor:
        """Compute the log-probability of each value. For the inverse, that is the mixture of spike and slab."""
        log_slab = super().compute_log_probability(distribution, x)
        if not isinstance(distribution, PixelPosterior):
            return log_slab
        log_odds = distribution.restoration.damage_logits[:, 0, None, None, None]
        log_mixture = (functional.logsigmoid(log_odds) + log_slab).logaddexp(functional.logsigmoid(-log_odds))
        return log_mixture.clamp(MIN_LOG_PROBABILITY, 0)


class Photos(ImageModality[PhotoLevel]):
    """The modality for 8-bit colour images. One set of weights serves every classifier and every image size."""

    name = "photos"
    reduction: Reduction = "inf"
    """The weakest cell decides, so that a damaged patch is not averaged away."""
    model: Classifier

    def build_level(self) -> PhotoLevel:
        """Build an untrained level for the classifier."""
        self.shape = [3, self.model.image_size, self.model.image_size]
        inverse = PhotoInverse(Normalization(self.model.preprocessing))
        level = PhotoLevel(self.shape, FeatureSpec(self.shape), CustomDensities(inverse))
        return level.to(get_compute_device(self.model))

    def build(self, layers: Sequence[str], settings: dict[str, Any]) -> dict[str, PhotoLevel]:
        """Build the level into which stored weights are loaded. Its shape is the classifier's, not the stored one."""
        return {INPUT_LAYER: self.build_level()}

    def back(self, batch: Batch, level: PhotoLevel, features: Tensor) -> TensorRoundTrip[PhotoDiagnosis]:
        """Complete the round trip, and attach the detector's outputs to each diagnosis."""
        trip = super().back(batch, level, features)
        assert isinstance(trip.posterior, PixelPosterior)
        restoration = trip.posterior.restoration
        rows = zip(trip.diagnoses, restoration.damage_logits, restoration.moments.tolist(), strict=True)
        diagnoses = [
            PhotoDiagnosis(**vars(diagnosis), kinds=select_kinds(logits[1:]), moments=moments)
            for diagnosis, logits, moments in rows
        ]
        return TensorRoundTrip(diagnoses, trip.rebuilt, trip.eta, trip.posterior)


type InjectedClassifier = Injected[Batch, Tensor, PhotoLevel, PhotoDiagnosis]


def inject_classifier(classifier: Classifier, level_weights: Weights) -> InjectedClassifier:
    """Wrap `classifier` with the inverse and the prior in `level_weights`."""
    return Injected(classifier, [INPUT_LAYER], Photos(classifier)).load_weights(level_weights)
