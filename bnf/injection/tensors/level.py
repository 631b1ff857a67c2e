"""A level for tensors: the inverse P(x | F(x)) of one layer, and the prior P0(x) that it is compared with."""

import math
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from bnf.injection.tensors.densities import CustomDensities, Density, VectorInverse, VectorPrior
from bnf.injection.tensors.features import FeatureSpec

UNIFORM_WEIGHT = 0.1
"""The weight of P0's uniform component. Without it, the more extreme an outlier, the higher its eta."""
UNIFORM_BIN_COUNT = 256
BINS_PER_STD = 20
"""Real numbers are quantized to a twentieth of their standard deviation."""
MIN_RESOLUTION = 1e-6
"""For a constant element."""


def mix_with_uniform(log_prior: Tensor) -> Tensor:
    """Mix a learned prior with a uniform distribution over `UNIFORM_BIN_COUNT` bins."""
    log_uniform = log_prior.new_tensor(math.log(UNIFORM_WEIGHT / UNIFORM_BIN_COUNT))
    return (log_prior + math.log(1 - UNIFORM_WEIGHT)).logaddexp(log_uniform)


class TensorLevel(nn.Module):
    """The level for an unstructured tensor, in which each element is a part.

    A subclass for structured inputs overrides the methods from `build_inverse` to `sum_by_part`.
    """

    resolution: Tensor
    """The quantization step, which converts densities to probabilities."""
    shares_resolution = False
    """Whether `resolution` is one scalar for all elements."""
    pooling = 1
    """The factor of `downsample` along each spatial axis."""
    robust_scale = False
    """Whether the inverse's scale is trained under a Student's t, which suits an inverse that is initially exact."""

    def __init__(self, shape: list[int], feature_spec: FeatureSpec, densities: CustomDensities) -> None:
        super().__init__()
        self.shape = shape
        self.feature_spec = feature_spec
        self.register_buffer("resolution", torch.ones([] if self.shares_resolution else shape))
        self.inverse = self.build_inverse() if densities.inverse is None else densities.inverse
        self.prior = self.build_prior() if densities.prior is None else densities.prior

    @classmethod
    def from_sample(cls, x: Tensor, features: Tensor, spec: FeatureSpec, densities: CustomDensities) -> Self:
        """Build an untrained level for inputs like the batch `x`, for which the layer returned `features`."""
        return cls(list(x.shape[1:]), spec, densities)

    def get_settings(self) -> dict[str, Any]:
        """Return the JSON-serializable argument of `from_settings`."""
        return {"x": self.shape, "tap": asdict(self.feature_spec)}

    @classmethod
    def from_settings(cls, settings: dict[str, Any], densities: CustomDensities) -> Self:
        """Build an untrained level from the result of `get_settings`."""
        return cls(settings["x"], FeatureSpec(**settings["tap"]), densities)

    def build_inverse(self) -> Density:
        """Build an MLP from all features to all elements."""
        output_size = self.downsample(torch.zeros(1, *self.shape)).numel()
        return VectorInverse(self.resolution, math.prod(self.feature_spec.shape), output_size)

    def build_prior(self) -> Density:
        """Build independent Gaussians."""
        return VectorPrior(self.resolution)

    def measure_resolution(self, x: Tensor) -> Tensor:
        """Compute `resolution` from the sample `x`."""
        return x.std(0) / BINS_PER_STD

    def downsample(self, x: Tensor) -> Tensor:
        """Return the reconstruction target for `x`."""
        return x

    def arrange_features(self, features: Tensor) -> Tensor:
        """Return `features` in the axis order that the inverse takes."""
        return features

    def sum_by_part(self, log_probability: Tensor) -> Tensor:
        """Sum the log-probabilities of the elements in each part."""
        return log_probability

    @torch.no_grad()
    def prepare(self, x: Tensor, features: Tensor) -> None:
        """Initialize the resolution and both densities from a sample, before training."""
        self.resolution = self.measure_resolution(x).clamp(min=MIN_RESOLUTION)
        for density, condition in ((self.inverse, self.arrange_features(features)), (self.prior, None)):
            if hasattr(density, "resolution"):
                density.resolution = self.resolution.clone()
            if hasattr(density, "prepare"):
                density.prepare(self.downsample(x), condition)

    def compute_posterior(self, x: Tensor, features: Tensor) -> Distribution:
        """Compute P(x | F(x))."""
        return self.inverse(self.downsample(x), self.arrange_features(features))

    def compute_log_probability(self, distribution: Distribution, x: Tensor) -> Tensor:
        """Compute the log-probability of each element's quantization bin, so that `-log P0` is a surprisal."""
        return distribution.log_prob(self.downsample(x)) + self.resolution.log()

    def compute_log_learned_prior(self, x: Tensor) -> Tensor:
        """Compute the prior's training objective, which excludes the uniform component."""
        return self.compute_log_probability(self.prior(self.downsample(x), None), x)

    def compute_log_prior(self, x: Tensor) -> Tensor:
        """Compute log P0(x) for each element."""
        return mix_with_uniform(self.compute_log_learned_prior(x))
