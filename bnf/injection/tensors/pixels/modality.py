"""Images of shape (channels, height, width). Their parts are square cells, so their ITR is a map."""

import math
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from bnf.core import Reduction
from bnf.injection.tensors.densities import CustomDensities, Density
from bnf.injection.tensors.features import FeatureSpec
from bnf.injection.tensors.level import TensorLevel
from bnf.injection.tensors.modality import TensorModality
from bnf.injection.tensors.pixels.densities import ImageInverse, ImagePrior
from bnf.injection.tensors.pixels.layout import Layout
from bnf.injection.tensors.pixels.shrinkage import ShrinkageInverse
from bnf.injection.tensors.training import Corrupt, create_image_corruption

MAX_MAP_SIZE = 56
"""In cells a side."""
QUANTIZATION_STEP_COUNT = 255
"""As in an 8-bit file, however the pixels were scaled."""
CHANNEL_COUNTS = (1, 3, 4)


def is_image_shape(shape: list[int]) -> bool:
    """Whether an example of this `shape` is a channels-first image."""
    return len(shape) == 3 and (shape[0] in CHANNEL_COUNTS or shape[2] not in CHANNEL_COUNTS)


class PixelLevel(TensorLevel):
    """The level for images. The inverse is convolutional if the layer has spatial axes."""

    shares_resolution = True

    def __init__(
        self, shape: list[int], spec: FeatureSpec, densities: CustomDensities, layout: Layout | None = None
    ) -> None:
        self.layout = layout or Layout.from_shapes(shape, spec.shape)
        self.pooling = self.layout.pooling
        self.robust_scale = self.layout.is_linear
        super().__init__(shape, spec, densities)

    @classmethod
    def from_sample(cls, x: Tensor, features: Tensor, spec: FeatureSpec, densities: CustomDensities) -> Self:
        """Build a level at the resolution that the layer retains. Custom densities keep the default resolution."""
        level = cls(list(x.shape[1:]), spec, densities)
        layout = level.layout if densities.is_set else level.layout.refine(x, features)
        return level if layout == level.layout else cls(level.shape, spec, densities, layout)

    def get_settings(self) -> dict[str, Any]:
        """Add the layout to the settings."""
        return super().get_settings() | {"layout": asdict(self.layout)}

    @classmethod
    def from_settings(cls, settings: dict[str, Any], densities: CustomDensities) -> Self:
        """Build an untrained level from the result of `get_settings`."""
        return cls(settings["x"], FeatureSpec(**settings["tap"]), densities, Layout(**settings["layout"]))

    def build_inverse(self) -> Density:
        """Build a convolutional inverse for a map or for patch tokens, and an MLP for a vector."""
        if self.layout.kind == "vector":
            return super().build_inverse()
        target_shape = self.downsample(torch.zeros(1, *self.shape)).shape[1:]
        inverse_type = ShrinkageInverse if self.layout.is_linear else ImageInverse
        return inverse_type(self.resolution, target_shape, self.layout.get_map_shape(self.feature_spec.shape))

    def build_prior(self) -> Density:
        """Build a one-layer PixelCNN."""
        return ImagePrior(self.resolution, channels=self.shape[0])

    def measure_resolution(self, x: Tensor) -> Tensor:
        """Return one 8-bit step of the range of `x`."""
        return (x.max() - x.min()) / QUANTIZATION_STEP_COUNT

    def downsample(self, x: Tensor) -> Tensor:
        """Average-pool `x` to the resolution that the layer retains."""
        return functional.avg_pool2d(x, self.pooling) if self.pooling > 1 else x

    def arrange_features(self, features: Tensor) -> Tensor:
        """Rearrange `features` to shape (batch, channels, rows, columns), unless they are a vector."""
        return self.layout.to_feature_map(features)

    def sum_by_part(self, log_probability: Tensor) -> Tensor:
        """Sum over the channels and over the pixels of each cell, giving shape (batch, rows, columns)."""
        cell_size = math.ceil(max(log_probability.shape[2:]) / MAX_MAP_SIZE)
        return functional.avg_pool2d(log_probability, cell_size, ceil_mode=True, divisor_override=1).sum(1)


class ImageModality[Level: PixelLevel](TensorModality[Level]):
    """The base class of modalities for images."""

    reduction: Reduction = "mean"
    """Corruption usually affects many cells."""

    def create_corruption(self, data: Tensor) -> Corrupt:
        """Create the default corruption for images like `data`."""
        return create_image_corruption(data)

    def to_compute_device(self, x: Tensor) -> Tensor:
        """Also convert `x` to the channels-last memory format, in which multi-channel convolutions are faster."""
        x = super().to_compute_device(x)
        return x.contiguous(memory_format=torch.channels_last) if x.shape[1] > 1 else x


class Pixels(ImageModality[PixelLevel]):
    """The modality that `inject` selects for images."""

    name = "pixels"
    level_type = PixelLevel
