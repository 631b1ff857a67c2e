"""The interface of an inverse P(x | F(x)) and a prior P0(x), and their defaults for unstructured tensors."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Normal
from torch.nn import functional

from bnf.errors import InputError

MIN_SCALE = 0.4
"""In quantization steps. At this scale, one step has nearly all the probability mass."""
MAX_LOG_SCALE = 5.0
"""About 150 standard deviations of the data. The limit prevents overflow on an outlier."""
MLP_WIDTH = 192
MAX_MLP_VALUES = 2**18
"""In a flattened layer or input. An MLP for more would have over 50 million weights in one matrix."""
VARIANCE_FLOOR = 3e-3
"""Whitening adds this fraction of the largest variance to that of each component."""


class Density(Protocol):
    """An inverse or a prior: a `torch.nn.Module` that gives a distribution for each element of `x`.

    An element's distribution may depend on `features` (None for a prior) and on the elements before it, but not on the
    element itself. An optional method `prepare(x, features)` gets a sample of the data before training.
    """

    def __call__(self, x: Tensor, features: Tensor | None) -> Distribution:
        """Return the distributions, with the shape of `x`."""


@dataclass(frozen=True)
class CustomDensities:
    """The user's replacements for the default densities."""

    inverse: Density | None = None
    prior: Density | None = None

    @property
    def is_set(self) -> bool:
        """Whether either density is replaced."""
        return self.inverse is not None or self.prior is not None


class Gaussian(nn.Module):
    """A density that stores the data's mean (`centre`) and standard deviation (`spread`), for standardization."""

    centre: Tensor
    spread: Tensor
    resolution: Tensor

    def __init__(self, resolution: Tensor) -> None:
        super().__init__()
        self.register_buffer("resolution", resolution.clone())
        self.register_buffer("centre", torch.zeros_like(resolution))
        self.register_buffer("spread", torch.ones_like(resolution))

    def prepare(self, x: Tensor, features: Tensor | None) -> None:
        """Compute the statistics for each element, or over all elements if `resolution` is a scalar."""
        axes = tuple(range(x.ndim - self.resolution.ndim))
        self.centre = x.mean(axes)
        self.spread = x.std(axes).maximum(self.resolution)

    def build_normal(self, mean: Tensor, log_scale: Tensor, unit: Tensor) -> Normal:
        """Build a Gaussian whose scale is `unit * exp(log_scale)` plus `MIN_SCALE` quantization steps."""
        scale = MIN_SCALE * self.resolution + unit * log_scale.float().clamp(max=MAX_LOG_SCALE).exp()
        return Normal(mean, scale, validate_args=False)


def fit_whitening(samples: Tensor, component_count: int, floor: float) -> tuple[Tensor, Tensor]:
    """PCA whitening: return the weight and bias that map rows to their top components, each with variance 1.

    `floor`, a fraction of the largest variance, limits the gain of low-variance directions. No covariance
    matrix is formed, since that of a wide layer would not fit in memory.
    """
    samples = samples.double()  # (rows, width)
    mean = samples.mean(0)
    _, singular_values, axes = torch.linalg.svd(samples - mean, full_matrices=False)
    variances = singular_values[:component_count].square() / len(samples)
    stds = (variances + floor * variances.max() + 1e-12).sqrt()
    weight = axes[:component_count] / stds[:, None]
    # A small sample spans fewer than `component_count` directions.
    weight = functional.pad(weight, (0, 0, 0, component_count - len(weight)))  # (components, width)
    return weight, -weight @ mean


def check_mlp_size(value_count: int, subject: str) -> None:
    """Raise an `InputError` that names `subject` if `value_count` exceeds `MAX_MLP_VALUES`."""
    if value_count > MAX_MLP_VALUES:
        raise InputError(f"{subject} has {value_count:,} values an example, over the limit of {MAX_MLP_VALUES:,}.")


def build_mlp(input_size: int) -> nn.Sequential:
    """Build two hidden layers of `MLP_WIDTH` units, to which the caller appends the output layer."""
    return nn.Sequential(nn.Linear(input_size, MLP_WIDTH), nn.SiLU(), nn.Linear(MLP_WIDTH, MLP_WIDTH), nn.SiLU())


class VectorPrior(Gaussian):
    """An independent Gaussian for each element."""

    def forward(self, x: Tensor, features: None = None) -> Normal:
        """Return the same distributions for every example."""
        return self.build_normal(self.centre.expand_as(x), torch.zeros_like(x), self.spread)


class VectorInverse(Gaussian):
    """A small MLP from a layer's whitened output to a mean and a scale for each element."""

    def __init__(self, resolution: Tensor, input_size: int, output_size: int) -> None:
        super().__init__(resolution)
        check_mlp_size(input_size, "The layer's output")
        check_mlp_size(output_size, "The input")
        component_count = min(input_size, MLP_WIDTH)
        self.whiten = nn.Linear(input_size, component_count).requires_grad_(False)
        self.network = build_mlp(component_count).append(nn.Linear(MLP_WIDTH, 2 * output_size))

    def prepare(self, x: Tensor, features: Tensor | None) -> None:
        """Fit the statistics and the whitening of `features` to a sample."""
        assert features is not None
        super().prepare(x, features)
        weight, bias = fit_whitening(features.flatten(1), self.whiten.out_features, VARIANCE_FLOOR)
        self.whiten.load_state_dict({"weight": weight, "bias": bias})

    def forward(self, x: Tensor, features: Tensor) -> Normal:
        """Compute P(x | F(x)). Only the shape of `x` is used."""
        # Whitening magnifies rounding errors, so all of this stays in float32.
        with torch.autocast(x.device.type, enabled=False):
            whitened = self.whiten(features.flatten(1).float())
            mean, log_scale = self.network(whitened).chunk(2, 1)
        # An inverse should do better than the prior, so its scale starts at 1/e of the standard deviation.
        return self.build_normal(self.centre + self.spread * mean.view_as(x), log_scale.view_as(x) - 1, self.spread)
