"""The inverse for a layer that is linear in the pixels of each cell, such as a ViT's patch embeddings.

A read-out of such a layer copies noise as exactly as it copies the image, so the features are first denoised by
adaptive Wiener shrinkage. Each whitened cell is modelled as a clean signal of unit covariance, plus corruption of
covariance `strength * diag(variance)`. `variance` is measured on corrupted examples. `strength` is estimated for each
cell from the probes, the components that corruption excites most, as wavelet shrinkage estimates noise from the finest
subband (Donoho and Johnstone, 1994). Then

    E[clean | features] = features / (1 + strength * variance)

All of this is fitted in closed form, so noise is lost on the round trip even before the first training step.
"""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.distributions import Normal
from torch.nn import functional

from bnf.injection.hooks import configure_cudnn
from bnf.injection.tensors.pixels.densities import ImageInverse

PROBE_FRACTION = 0.25
"""The fraction of the components from which the strength is estimated."""
STRONGEST_CELL_FRACTION = 0.03
MAX_STRENGTH = 100.0
"""In units of the strongest corruption in fitting."""
MIN_VARIANCE = 1e-6


class ShrinkageInverse(ImageInverse):
    """The mean and the scale are those of the Wiener posterior, with corrections from the U-Net."""

    max_components = 2048
    kernel_size = 1
    feature_mean: Tensor
    """The mean at each position, which includes any position embedding."""
    image_mean: Tensor
    variance: Tensor
    """Shape (components, 1, 1), up to a common factor. The probes come first."""

    def __init__(self, resolution: Tensor, image_shape: Sequence[int], map_shape: Sequence[int]) -> None:
        super().__init__(resolution, image_shape, map_shape)
        self.probes = slice(math.ceil(PROBE_FRACTION * self.whiten.out_channels))
        self.register_buffer("feature_mean", torch.zeros(*map_shape))
        self.register_buffer("image_mean", torch.zeros(*image_shape))
        self.register_buffer("variance", torch.full((self.whiten.out_channels, 1, 1), MIN_VARIANCE))

    def prepare(self, x: Tensor, features: Tensor | None) -> None:
        """Fit the whitening and the read-out to a sample that is centred at each position."""
        assert features is not None
        self.feature_mean, self.image_mean = features.mean(0), x.mean(0)
        super().prepare(x - self.image_mean, features - self.feature_mean)

    def _get_unit(self, read_out_error: Tensor) -> Tensor:
        return read_out_error.hypot(self.resolution)

    def prepare_corruption(self, perturbations: Iterable[Tensor]) -> None:
        """Measure batches of corrupted minus clean features, and rotate the components so as to decorrelate them."""
        whitening = self.whiten.weight.flatten(1)
        cells = torch.cat([batch.movedim(1, 3).flatten(0, 2) @ whitening.T for batch in perturbations])
        axes = torch.linalg.eigh((cells.T @ cells).double()).eigenvectors.flip(1).float()
        # The median over the cells that excite the probes most excludes corruption that the probes cannot see, such as
        # a flat occlusion. Otherwise its variance would shrink the low frequencies of every noisy cell.
        probe_energy = (cells @ axes[:, self.probes]).square().sum(1)
        strongest = cells[probe_energy.topk(math.ceil(STRONGEST_CELL_FRACTION * len(cells))).indices] @ axes
        self.variance = strongest.square().median(0).values.clamp(min=MIN_VARIANCE)[:, None, None]
        self.whiten.load_state_dict({"weight": (axes.T @ whitening)[..., None, None], "bias": self.whiten.bias @ axes})
        self.read_out.weight.copy_((self.read_out.weight.flatten(1) @ axes)[..., None, None])

    def _compute_gain(self, whitened: Tensor) -> Tensor:
        """Compute the Wiener gain, with the shape of `whitened`: (batch, components, rows, columns)."""
        excess = ((whitened[:, self.probes].square() - 1) / self.variance[self.probes]).mean(1, keepdim=True)
        strength = functional.avg_pool2d(excess, 3, 1, 1, count_include_pad=False).clamp(0, MAX_STRENGTH)
        return 1 / (1 + strength * self.variance)

    def forward(self, x: Tensor, features: Tensor) -> Normal:
        """`features` has shape (batch, channels, rows, columns). Of `x`, only the size is used."""
        with torch.autocast(x.device.type, enabled=False), configure_cudnn(self):
            whitened = self.whiten(features.float() - self.feature_mean)
            gain = self._compute_gain(whitened)
            rebuilt = self._to_pixels(self.read_out(gain * whitened), x) + self.image_mean
        # A component's posterior variance is 1 - gain, which the read-out spreads over the cell's pixels.
        variance = ((1 - gain) * self.read_out.weight.square().mean(0)).sum(1, keepdim=True)
        std = self._to_pixels((variance + self.unit.square()).sqrt().expand(-1, self.upscale**2, -1, -1), x)
        mean, residual, log_scale = self._run_network(gain * whitened, rebuilt)
        scale = self.build_normal(mean, log_scale, std).scale
        # In units of the scale, an undertrained U-Net cannot disturb pixels that the read-out recovers exactly.
        return Normal(mean + scale.detach() * residual, scale, validate_args=False)
