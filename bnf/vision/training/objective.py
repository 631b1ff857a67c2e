"""The loss that trains the guard's detector, its restoration networks and its prior together."""

import torch
from torch import Tensor
from torch.nn import functional

from bnf.vision.classifier import ONE_LEVEL, Classifier
from bnf.vision.inverse import PhotoLevel
from bnf.vision.restoration.detector import CELL_SIZE
from bnf.vision.restoration.restorer import Restorer
from bnf.vision.results import DAMAGE_KINDS
from bnf.vision.training.batches import MIN_VISIBLE_RMSE, Examples

DAMAGED_WEIGHT = 0.3
"""The weight of a damaged example against a clean one, since a false alarm alters a good photo."""
ATTACKED_WEIGHT = 0.6
"""That of an attacked example, whose label is almost always wrong if the attack is missed."""
FEATURE_DROPOUT = 0.15
KIND_WEIGHT = 0.25
FEATURE_WEIGHT = 8.0
PRIOR_WEIGHT = 0.1
MSE_FLOOR = 1e-4
"""The pixel loss is the logarithm of each image's mean squared error plus this, so every severity counts equally."""


def compute_detection_loss(damage_logits: Tensor, damage_targets: Tensor) -> Tensor:
    """Compute the binary cross-entropy of detecting any damage, and of each kind."""
    losses = functional.binary_cross_entropy_with_logits(damage_logits, damage_targets, reduction="none")
    is_attacked = damage_targets[:, 1 + DAMAGE_KINDS.index("attack")] > 0
    weights = torch.where(is_attacked, ATTACKED_WEIGHT, torch.where(damage_targets[:, 0] > 0, DAMAGED_WEIGHT, 1))
    return (weights * losses[:, 0] + KIND_WEIGHT * losses[:, 1:].sum(1)).mean()


def _compute_mse(actual: Tensor, expected: Tensor) -> Tensor:
    return (actual.float() - expected.float()).square().flatten(1).mean(1)


def _compute_restoration_loss(restorer: Restorer, classifier: Classifier, batch: Examples) -> Tensor:
    """Undo each image's true corruptions, and compare the pixels and the classifier's features with the clean ones."""
    images = []
    for image, targets in zip(batch.corrupted.split(1), batch.damage_targets[:, 1:].tolist(), strict=True):
        kinds = [kind for kind, target in zip(DAMAGE_KINDS, targets, strict=True) if target]
        images.append(restorer.undo_corruptions(image, kinds))
    restored = torch.cat(images)
    with torch.no_grad():
        _, clean_states = classifier.compute_hidden_states(batch.clean)
    _, states = classifier.compute_hidden_states(restored)
    relative_errors = [
        _compute_mse(actual, expected) / expected.float().square().mean()
        for actual, expected in zip(states[1:], clean_states[1:], strict=True)
    ]
    feature_loss = (torch.stack(relative_errors).mean(0) + 1e-3).sqrt()
    return ((_compute_mse(restored, batch.clean) + MSE_FLOOR).log() + FEATURE_WEIGHT * feature_loss).mean()


def compute_loss(level: PhotoLevel, classifier: Classifier, batch: Examples) -> Tensor:
    """Compute the sum of the detection, distance, restoration and prior losses of `batch`."""
    restorer = level.inverse.restorer
    assessment = restorer.assessor(batch.corrupted)
    features = restorer.detector.extract_features(batch.corrupted, assessment)
    damage_logits = restorer.detector(features, FEATURE_DROPOUT)
    loss = compute_detection_loss(damage_logits, batch.damage_targets)

    cell_mse = functional.avg_pool2d((batch.corrupted - batch.clean).square().mean(1, keepdim=True), CELL_SIZE)
    distance_errors = _compute_mse(assessment.log_distance, (cell_mse.sqrt() / ONE_LEVEL).log1p())
    is_changed = (cell_mse > (MIN_VISIBLE_RMSE * ONE_LEVEL) ** 2).float()
    cell_losses = functional.binary_cross_entropy_with_logits(assessment.cell_logits, is_changed, reduction="none")
    loss = loss + distance_errors[batch.is_paired].mean()

    is_restorable = batch.is_paired & (batch.damage_targets[:, 0] > 0)
    loss = loss + cell_losses[is_restorable].mean()
    loss = loss + _compute_restoration_loss(restorer, classifier, Examples(*(part[is_restorable] for part in batch)))
    loss = loss - PRIOR_WEIGHT * level.compute_log_learned_prior(batch.clean[:1]).mean()
    # A batch uses only some networks, and distributed training needs a gradient for every parameter.
    return loss + 0 * torch.stack([parameter.flatten()[0] for parameter in level.parameters()]).sum()
