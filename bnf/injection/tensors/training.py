"""Train priors by maximum likelihood, and inverses to reconstruct a clean input from a corrupted one's features.

The inverse is thus a denoising autoencoder (Vincent et al., 2008). By default it undoes noise and replaced parts.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal
from torch.nn import functional

from bnf.injection.tensors.batch import Batch
from bnf.injection.tensors.features import read_features
from bnf.injection.tensors.level import TensorLevel
from bnf.runtime.training import TrainingResult, fit

type Corrupt = Callable[[Tensor, Tensor], Tensor]
"""Takes a batch of clean inputs and their indices in the data, and returns the corrupted batch."""

CLEAN_PROBABILITY = 0.3
"""Clean examples teach the inverse the identity."""
NOISE_PROBABILITY = 0.1
"""Of additive noise on a whole example. All other examples have a part replaced."""
MAX_REPLACED_FRACTION = 0.25
"""Enough context must remain to predict the replaced part."""
MAX_NOISE_STDS = 4
"""Of the noise on a replaced element. A mistyped number is often far outside the usual range."""
GRID_SIZE_RANGE = (3, 7)
"""The replaced regions of an image are blocks of a grid, whose row and column counts are in this half-open range."""

PRIOR_LEARNING_RATE = 1e-2
INVERSE_LEARNING_RATE = 5e-3
QUANTIZATION_ERROR = 0.25
"""The mean absolute error of rounding, in quantization steps. It is the floor of the loss on the mean."""
MEAN_WEIGHT = 0.1
SCALE_WEIGHT = 0.03
"""Less than `MEAN_WEIGHT`, because both outputs share a network and repair depends on the mean."""
DEGREES_OF_FREEDOM = 4


def _sample_per_example(batch: Tensor) -> Tensor:
    """Sample a uniform number in [0, 1) for each example, with shape (batch, 1, ...)."""
    return torch.rand(len(batch), *[1] * (batch.ndim - 1), device=batch.device)


def _select_corruptions(clean: Tensor, noisy: Tensor, partly_replaced: Tensor) -> Tensor:
    draw = _sample_per_example(clean)
    corrupted = torch.where(draw < CLEAN_PROBABILITY + NOISE_PROBABILITY, noisy, partly_replaced)
    return torch.where(draw < CLEAN_PROBABILITY, clean, corrupted)


def create_element_corruption(data: Tensor) -> Corrupt:
    """Add Gaussian noise, or replace random elements by noisy ones of another example."""
    std = data.std(0)

    def corrupt(clean: Tensor, _indices: Tensor) -> Tensor:
        noise = _sample_per_example(clean) * std.to(clean) * torch.randn_like(clean)
        is_replaced = torch.rand_like(clean) < MAX_REPLACED_FRACTION * _sample_per_example(clean)
        replacement = clean.roll(1, 0) + MAX_NOISE_STDS * noise
        return _select_corruptions(clean, clean + noise, torch.where(is_replaced, replacement, clean))

    return corrupt


def create_image_corruption(data: Tensor) -> Corrupt:
    """Add Gaussian noise, or occlude blocks with a noisy shade of grey."""
    std, minimum, maximum = data.std().item(), data.min().item(), data.max().item()

    def corrupt(clean: Tensor, _indices: Tensor) -> Tensor:
        noise = _sample_per_example(clean) * std * torch.randn_like(clean)
        severity = _sample_per_example(clean)
        grid = torch.randint(*GRID_SIZE_RANGE, (2,)).tolist()
        blocks = torch.rand(len(clean), 1, *grid, device=clean.device)
        is_replaced = functional.interpolate(blocks, clean.shape[2:]) < MAX_REPLACED_FRACTION * severity
        shade = minimum + _sample_per_example(clean) * (maximum - minimum)
        replacement = (shade + severity * noise).clamp(minimum, maximum)
        return _select_corruptions(clean, clean + noise, torch.where(is_replaced, replacement, clean))

    return corrupt


def sample_batch_indices(example_count: int, steps: int, batch_size: int) -> list[Tensor]:
    """Return the example indices of each step, shuffled without replacement within each epoch."""
    epoch_count = steps * batch_size // example_count + 1
    order = torch.cat([torch.randperm(example_count) for _ in range(epoch_count)])
    return list(order[: steps * batch_size].split(batch_size))


def compute_inverse_loss(posterior: Distribution, target: Tensor, level: TensorLevel) -> Tensor:
    """Compute the paper's objective, -E[log P(x | F(x))].

    A Gaussian has separate losses for its mean and its scale. Under one likelihood, easy inputs with narrow scales
    would dominate the gradient. The loss on the mean is logarithmic, so that it weighs relative improvements equally.
    """
    if not isinstance(posterior, Normal):
        return -posterior.log_prob(target).mean()
    errors = ((posterior.mean - target).abs() / level.resolution).flatten(1).mean(1)  # (batch,)
    mean_loss = (errors + QUANTIZATION_ERROR).log().mean()
    squared_error = ((target - posterior.mean.detach()) / posterior.scale).square()
    if level.robust_scale:  # Under a Student's t, a few large errors do not inflate all scales.
        squared_error = (DEGREES_OF_FREEDOM + 1) * (squared_error / DEGREES_OF_FREEDOM).log1p()
    scale_loss = (posterior.scale.log() + squared_error / 2).mean()
    return MEAN_WEIGHT * mean_loss + SCALE_WEIGHT * scale_loss


def _select_trainable(densities: Iterable[object]) -> nn.ModuleList:
    modules = [density for density in densities if isinstance(density, nn.Module)]
    return nn.ModuleList(module for module in modules if any(weight.requires_grad for weight in module.parameters()))


def fit_levels(
    model: nn.Module,
    levels: Mapping[str, TensorLevel],
    data: Batch,
    batches: list[Tensor],
    corrupt: Corrupt,
    augment: Corrupt | None,
) -> Iterator[TrainingResult]:
    """Train the priors and then the inverses, and yield each result. `batches` holds indices into `data`.

    `augment` corrupts the priors' inputs. A prior that has seen only clean inputs is overconfident under noise, which
    inflates eta: on smooth images, noise would score higher than the clean image.
    """
    priors = _select_trainable(level.prior for level in levels.values())
    inverses = _select_trainable(level.inverse for level in levels.values())
    specs = {layer: level.feature_spec for layer, level in levels.items()}

    def compute_prior_loss(indices: Tensor) -> Tensor:
        x = data.x[indices].to(next(priors.parameters()))
        x = x if augment is None else augment(x, indices)
        return -torch.stack([level.compute_log_learned_prior(x).mean() for level in levels.values()]).mean()

    def compute_denoising_loss(indices: Tensor) -> Tensor:
        batch = data[indices]
        clean = batch.x.to(next(inverses.parameters()))
        with torch.no_grad(), torch.autocast(clean.device.type, enabled=False):
            features = read_features(model, specs, batch.with_input(corrupt(clean, indices)))
        losses = [
            compute_inverse_loss(level.compute_posterior(clean, features[layer]), level.downsample(clean), level)
            for layer, level in levels.items()
        ]
        return torch.stack(losses).sum()

    if priors:
        yield fit(priors, batches, compute_prior_loss, learning_rate=PRIOR_LEARNING_RATE, name="priors")
    if inverses:
        yield fit(inverses, batches, compute_denoising_loss, learning_rate=INVERSE_LEARNING_RATE, name="inverses")
