"""Split conformal calibration of the image guard, and its out-of-distribution (OOD) detector.

The OOD score is the sum of two standardized scores: the classifier's energy (Liu et al. 2020), and the log Mahalanobis
distance (Lee et al. 2018) of the damage detector's features from those of the calibration photos.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from bnf.core import calibrate_group_threshold, calibrate_threshold
from bnf.core.itr import get_min_calibration_size
from bnf.errors import InputError
from bnf.runtime.loading.weights import Weights
from bnf.vision.classifier import to_batch
from bnf.vision.inverse import InjectedClassifier

FALSE_ALARM_RATE = 0.02
"""The default fraction of clean images, in the worst group, whose ITR is below the threshold."""
UNFAMILIAR_RATE = 0.025
"""The fraction of typical photos whose OOD score is above its threshold."""
MIN_PHOTO_COUNT = 50
"""With these, a split conformal quantile supports any rate from 2%."""
MAX_ITR_THRESHOLD = 0.99
"""Most clean images have an ITR within rounding error of 1, so a higher quantile would flag them by chance."""
OWN_PHOTOS = "photos"
"""The name of the group that holds the user's photos without any processing."""
BATCH_SIZE = 8
MIN_MOMENT_STD = 0.01
EPSILON = 1e-6


def iterate_batches(injected: InjectedClassifier, images: Iterable[Image.Image], name: str) -> Iterator[Tensor]:
    """Yield `images` in batches for the classifier in `injected`, with a progress bar labelled `name`."""
    for batch in batched(tqdm(images, desc=f"calibration, {name}", unit="image", delay=2), BATCH_SIZE):
        yield to_batch(batch, injected.model.device)


def check_photo_count(photo_count: int) -> None:
    """Raise an `InputError` if `photo_count` photos are too few to calibrate on."""
    if photo_count < MIN_PHOTO_COUNT:
        raise InputError(
            f"Calibration needs at least {MIN_PHOTO_COUNT} readable photos, and has {photo_count}. "
            "Training needs twice as many, because it reserves half of a small set for calibration."
        )


def _compute_ood_scores(logits: Tensor, moments: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    """Return the energy and the log squared Mahalanobis distance under a diagonal covariance, in the last axis."""
    squared_distance = ((moments - mean) / std).square().mean(-1)
    return torch.stack([-logits.logsumexp(-1), (squared_distance + EPSILON).log()], -1)


@dataclass(frozen=True)
class OodDetector:
    """Scores how unlike the calibration photos an image is."""

    mean: Tensor
    std: Tensor
    """The diagonal Gaussian of `PhotoDiagnosis.moments`."""
    reference_scores: Tensor
    """Shape (photos, 2): `_compute_ood_scores` of the calibration photos."""

    @classmethod
    def fit(cls, logits: Tensor, moments: Tensor) -> "OodDetector":
        """Fit to the `logits` and the `moments` of the calibration photos, which have a row for each."""
        mean, std = moments.mean(0), moments.std(0) + MIN_MOMENT_STD
        return cls(mean, std, _compute_ood_scores(logits, moments, mean, std))

    def score(self, logits: Tensor, moments: Sequence[float]) -> float:
        """Return one image's OOD score, scaled so that the median photo has 0 and the threshold is 1."""
        weights = 1 / (self.reference_scores.float().std(0) + EPSILON)
        reference = self.reference_scores.float() @ weights
        median, threshold = reference.median().item(), -calibrate_threshold(-reference, UNFAMILIAR_RATE)
        score = _compute_ood_scores(logits, torch.tensor(moments), self.mean, self.std) @ weights
        return (score.item() - median) / max(threshold - median, EPSILON)


@dataclass(frozen=True)
class Calibration:
    """The scores of clean images that training has not seen. Keeping them lets a caller choose another rate."""

    itrs: dict[str, Tensor]
    """The ITR of each image, by group. It does not depend on the classifier's weights."""
    ood_detector: OodDetector
    false_alarm_rate: float = FALSE_ALARM_RATE

    @classmethod
    @torch.no_grad()
    def fit(cls, injected: InjectedClassifier, itrs: dict[str, Tensor], crops: Iterable[Image.Image]) -> "Calibration":
        """Calibrate for the classifier in `injected`, on the groups in `itrs` and on `crops` as `OWN_PHOTOS`."""
        own_itrs, logits, moments = [], [], []
        for pixels in iterate_batches(injected, crops, OWN_PHOTOS):
            diagnoses = injected.diagnose(pixels)
            own_itrs += [diagnosis.itr for diagnosis in diagnoses]
            moments += [torch.tensor(diagnosis.moments) for diagnosis in diagnoses]
            logits.append(injected(pixels).cpu())
        check_photo_count(len(own_itrs))
        ood_detector = OodDetector.fit(torch.cat(logits), torch.stack(moments))
        return cls(itrs | {OWN_PHOTOS: torch.tensor(own_itrs)}, ood_detector)

    def with_false_alarm_rate(self, false_alarm_rate: float) -> "Calibration":
        """Return a copy with another rate. Raises an `InputError` if a group has too few scores to support it."""
        score_count = min(map(len, self.itrs.values()))
        if score_count < get_min_calibration_size(false_alarm_rate):
            raise InputError(
                f"These weights were calibrated on {score_count} photos, which support no false-alarm rate below "
                f"{np.ceil(1000 / (score_count + 1)) / 1000:g}. Run `bnf train image` on more photos."
            )
        return replace(self, false_alarm_rate=false_alarm_rate)

    def compute_itr_threshold(self) -> float:
        """Compute the highest threshold at which every group keeps to `false_alarm_rate`."""
        return min(calibrate_group_threshold(self.itrs.values(), self.false_alarm_rate), MAX_ITR_THRESHOLD)

    def to_weights(self) -> Weights:
        """Return the stored form."""
        return Weights.bundle({"itrs": Weights(self.itrs, {}), "ood": Weights(vars(self.ood_detector), {})})

    @classmethod
    def from_weights(cls, weights: Weights) -> "Calibration":
        """Read what `to_weights` returned."""
        return cls(weights.get_part("itrs").tensors, OodDetector(**weights.get_part("ood").tensors))
