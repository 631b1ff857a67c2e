"""The default inverse P(x | F(x)) and prior P0(x) for images."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Normal
from torch.nn import functional

from bnf.injection.hooks import configure_cudnn
from bnf.injection.tensors.densities import Gaussian, fit_whitening
from bnf.runtime.loading.device import autocast

WINDOW = 5
CONTEXT_SIZE = WINDOW**2 // 2
"""The number of pixels that precede the centre of the prior's window in raster order."""
PRIOR_WIDTH = 16
CONTRAST_GAIN = 16
"""Scales the differences between standardized neighbours to about 1 before their logarithm is taken."""
SHIFT_DAMPING = 50
"""The prior's linear prediction is already accurate, so its non-linear correction starts small."""

UNET_WIDTH = 32
MAX_COMPONENTS = 96
"""Of a feature map's channels, after whitening."""
VARIANCE_FLOOR = 1e-6
"""Low, because adversarial perturbations lie in directions that have little variance in clean images."""
MAX_WHITENING_CELLS = 100_000
MAX_READ_OUT_CELLS = 60_000
"""Cells of the feature maps that whitening and the read-out are fitted on. More take longer and change little."""
RIDGE_PER_CELL = 1e-6
"""Just enough to keep the read-out's least squares solvable."""
MIN_UNIT = 1 / 12
"""In standard deviations of the data. Even if the read-out is exact, the U-Net must be able to undo corruption."""


class ImagePrior(Gaussian):
    """A one-layer PixelCNN (van den Oord et al., 2016): each pixel given its neighbours above and to the left."""

    mask: Tensor

    def __init__(self, resolution: Tensor, channels: int) -> None:
        super().__init__(resolution)
        self.context = nn.Conv2d(channels, PRIOR_WIDTH + channels, WINDOW, padding=WINDOW // 2, bias=False)
        self.head = nn.Conv2d(PRIOR_WIDTH, 2 * channels, 1)
        nn.init.zeros_(self.context.weight[:channels].data)
        nn.init.zeros_(self.head.weight)
        is_context = torch.arange(WINDOW**2) < CONTEXT_SIZE
        self.register_buffer("mask", is_context.view(WINDOW, WINDOW).float(), persistent=False)

    def _get_filters(self) -> Tensor:
        """Return the causal filters, constrained to sum to zero so that they respond only to local differences."""
        masked = self.context.weight * self.mask
        return (masked - masked.sum((2, 3), keepdim=True) / CONTEXT_SIZE) * self.mask

    def forward(self, x: Tensor, features: None = None) -> Normal:
        """Return a Gaussian for each value of `x`, of shape (batch, channels, height, width)."""
        with torch.autocast(x.device.type, enabled=False):
            standard = (x - self.centre) / self.spread
            context = functional.conv2d(standard, self._get_filters(), padding=WINDOW // 2)
            linear, contrasts = context.split([x.shape[1], PRIOR_WIDTH], dim=1)
            padded = functional.pad(standard, (1, 0, 1, 0))
            left, above = padded[..., 1:, :-1], padded[..., :-1, 1:]
            shift, log_scale = self.head((CONTRAST_GAIN * contrasts).abs().log1p()).chunk(2, 1)
            mean = (left + above) / 2 + linear + shift / SHIFT_DAMPING
            # Neighbours predict a pixel well, so the scale starts at 1/e² of the standard deviation.
            return self.build_normal(self.centre + self.spread * mean, log_scale - 2, self.spread)


def _build_block(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    first = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)
    second = nn.Conv2d(out_channels, out_channels, 3, padding=1)
    for convolution in (first, second):
        # Somewhat smaller than usual for ReLU, since the U-Net adds blocks up and has no normalisation.
        nn.init.kaiming_normal_(convolution.weight, a=0.7)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


class UNet(nn.Module):
    """A three-scale U-Net (Ronneberger et al., 2015) with `width` channels at the finest, and a zeroed head."""

    def __init__(self, in_channels: int, out_channels: int, width: int) -> None:
        super().__init__()
        self.enter = nn.Conv2d(in_channels, width, 1)
        self.down = nn.ModuleList(
            [_build_block(width, width), _build_block(width, 2 * width, 2), _build_block(2 * width, 3 * width, 2)]
        )
        self.narrow = nn.ModuleList([nn.Conv2d(3 * width, 2 * width, 1), nn.Conv2d(2 * width, width, 1)])
        self.up = nn.ModuleList([_build_block(2 * width, 2 * width), _build_block(width, width)])
        self.leave = nn.Conv2d(width, out_channels, 1)
        nn.init.zeros_(self.leave.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Map shape (batch, in_channels, rows, columns) to (batch, out_channels, rows, columns)."""
        skips = [self.enter(x)]
        for block in self.down:
            skips.append(block(skips[-1]))
        x = skips.pop()
        for narrow, block in zip(self.narrow, self.up, strict=True):
            skip = skips.pop()
            x = skip + functional.interpolate(narrow(x), skip.shape[2:])
            x = x + block(x)
        return self.leave(x + skips.pop())


def compress_range(whitened: Tensor) -> Tensor:
    """Apply a signed square-root compression, since corruption gives huge values in the whitened directions."""
    return whitened * (1 + whitened.abs()).rsqrt()


class ImageInverse(Gaussian):
    """From a feature map to a mean and a scale for each pixel.

    A linear read-out, fitted by least squares, reconstructs the pixels from the features. A U-Net predicts a residual.
    """

    max_components = MAX_COMPONENTS
    kernel_size = 3
    """Of the read-out, in cells."""
    unit: Tensor
    """The unit of the U-Net's residuals and scales: about the read-out's error."""

    def __init__(self, resolution: Tensor, image_shape: Sequence[int], map_shape: Sequence[int]) -> None:
        super().__init__(resolution)
        self.upscale = max(
            math.ceil(pixels / cells) for pixels, cells in zip(image_shape[1:], map_shape[1:], strict=True)
        )
        components = min(map_shape[0], self.max_components)
        cell_size = image_shape[0] * self.upscale**2
        self.whiten = nn.Conv2d(map_shape[0], components, 1).requires_grad_(False)
        self.read_out = nn.Conv2d(components, cell_size, self.kernel_size, padding="same").requires_grad_(False)
        self.network = UNet(components, 3 * cell_size, UNET_WIDTH)
        self.register_buffer("unit", torch.ones(()))

    def prepare(self, x: Tensor, features: Tensor | None) -> None:
        """Fit the whitening and the linear read-out to a sample."""
        assert features is not None
        super().prepare(x, features)
        cells = features.movedim(1, -1).flatten(0, 2)  # (batch * rows * columns, channels)
        stride = max(1, len(cells) // MAX_WHITENING_CELLS)
        weight, bias = fit_whitening(cells[::stride], self.whiten.out_channels, VARIANCE_FLOOR)
        self.whiten.load_state_dict({"weight": weight[..., None, None], "bias": bias})

        with configure_cudnn(self):
            whitened = self.whiten(features)
            self._fit_read_out(x, whitened)
            error = self._to_pixels(self.read_out(whitened), x) - x
        self.unit = self._get_unit(error.std())

    def _get_unit(self, read_out_error: Tensor) -> Tensor:
        return read_out_error.maximum(MIN_UNIT * self.spread)

    def _fit_read_out(self, x: Tensor, whitened: Tensor) -> None:
        """Ridge regression from the `kernel_size` by `kernel_size` cells around a cell to the pixels under it."""
        rows, columns = whitened.shape[2:]
        margin = [0, columns * self.upscale - x.shape[3], 0, rows * self.upscale - x.shape[2]]
        padded = functional.pad(x, margin, "replicate")
        targets = functional.pixel_unshuffle(padded, self.upscale).flatten(2)  # (batch, values in a cell, cells)
        stride = max(1, len(x) * rows * columns // MAX_READ_OUT_CELLS)

        gram = moment = torch.zeros((), dtype=torch.float64)
        count = 0
        for feature_map, target in zip(whitened, targets, strict=True):
            indices = torch.randperm(rows * columns)[::stride]
            neighbourhoods = functional.unfold(feature_map[None], self.kernel_size, padding=self.kernel_size // 2)[
                0, :, indices
            ]
            design = functional.pad(neighbourhoods, (0, 0, 0, 1), value=1).double()  # The last row is for the bias.
            gram = gram + design @ design.T
            moment = moment + design @ target[:, indices].double().T
            count += len(indices)
        ridge = (1 + RIDGE_PER_CELL * count) * torch.eye(len(gram), device=gram.device)
        solution = torch.linalg.solve(gram + ridge, moment)
        weight = solution[:-1].T.reshape(self.read_out.weight.shape)
        self.read_out.load_state_dict({"weight": weight, "bias": solution[-1]})

    def _to_pixels(self, cells: Tensor, x: Tensor) -> Tensor:
        return functional.pixel_shuffle(cells, self.upscale)[..., : x.shape[2], : x.shape[3]]

    def forward(self, x: Tensor, features: Tensor) -> Normal:
        """`features` has shape (batch, channels, rows, columns). Of `x`, only the size is used."""
        # Whitening magnifies rounding errors, so it and the read-out stay in float32.
        with torch.autocast(x.device.type, enabled=False), configure_cudnn(self):
            whitened = self.whiten(features.float())
            rebuilt = self._to_pixels(self.read_out(whitened), x)
        mean, residual, log_scale = self._run_network(whitened, rebuilt)
        # The scales start at 1/e of the unit.
        return self.build_normal(mean + self.unit * residual, log_scale - 1, self.unit)

    def _run_network(self, whitened: Tensor, rebuilt: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the read-out's pixels `rebuilt` after the U-Net's smoothing, its residual, and its log-scale."""
        with autocast():
            heads = self.network(compress_range(whitened))
        residual, smoothing, log_scale = self._to_pixels(heads.float(), rebuilt).chunk(3, 1)
        blurred = functional.avg_pool2d(rebuilt, 3, 1, 1, count_include_pad=False)
        # Scales span orders of magnitude, so that output has a gain of 2.
        return rebuilt + smoothing * (blurred - rebuilt), residual, 2 * log_scale
