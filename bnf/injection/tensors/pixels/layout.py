"""The spatial layout of a layer's output: a feature map, a transformer's patch tokens, or a vector."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

MAX_EXTRA_TOKENS = 8
"""Class, distillation and register tokens, which precede the patches."""
THUMBNAIL_SIZE = 32
"""From a layer with no spatial axes, such as the logits, the inverse reconstructs about this many pixels a side."""
MAX_RELATIVE_ERROR = 0.25
"""A layer retains a resolution if the read-out's RMS error is below this fraction of that between adjacent pixels."""
RELATIVE_RIDGE = 1e-12


@dataclass(frozen=True)
class Layout:
    """The spatial structure of one layer, and the resolution at which its inverse works."""

    kind: Literal["map", "channels-last map", "tokens", "vector"]
    grid: list[int]
    """The rows and columns of the map or of the patches."""
    pooling: int
    """The image's downsampling factor. A deep layer retains no fine detail, so the default is twice its resolution."""
    is_linear: bool = False
    """Whether `refine` found the pixels of each cell to be a linear function of its features."""

    @classmethod
    def from_shapes(cls, image_shape: list[int], shape: list[int]) -> "Layout":
        """Infer the layout from `image_shape`, (channels, height, width), and the `shape` of one image's features."""
        _, height, width = image_shape

        def get_pooling(rows: int) -> int:
            return max(1, height // (2 * rows))

        if len(shape) == 3:
            last_error, first_error = (_get_aspect_error(height / width, grid) for grid in (shape[:2], shape[1:]))
            if last_error < first_error / 2 and shape[0] <= height:
                return cls("channels-last map", shape[:2], get_pooling(shape[0]))
            return cls("map", shape[1:], get_pooling(shape[1]))
        if len(shape) == 2 and (grid := _find_patch_grid(height, width, token_count=shape[0])):
            return cls("tokens", grid, get_pooling(grid[0]))
        return cls("vector", [], max(1, min(height, width) // THUMBNAIL_SIZE))

    def refine(self, x: Tensor, features: Tensor) -> "Layout":
        """Reduce `pooling` to the finest resolution that a linear read-out recovers from `features` of the sample `x`.

        The size of the grid understates what a wide layer retains: a ViT's patch embeddings hold every pixel.
        """
        if self.kind == "vector" or self.pooling == 1:
            return self
        stride = x.shape[2] // self.grid[0]
        if list(x.shape[2:]) != [stride * size for size in self.grid]:
            return self
        feature_map = self.to_feature_map(features)
        # Centring each position separately removes position embeddings.
        residual = _compute_held_out_residual(x - x.mean(0), feature_map - feature_map.mean(0), stride)
        for pooling in range(1, self.pooling):
            error = functional.avg_pool2d(residual, pooling).square().mean().sqrt()
            detail = functional.avg_pool2d(x, pooling).diff().square().mean().sqrt()
            if stride % pooling == 0 and error < MAX_RELATIVE_ERROR * detail:
                return replace(self, pooling=pooling, is_linear=True)
        return self

    def get_map_shape(self, shape: list[int]) -> list[int]:
        """Return the shape of one example after `to_feature_map`, given its `shape` before."""
        channels = shape[0] if self.kind == "map" else shape[-1]
        return [channels, *self.grid]

    def to_feature_map(self, features: Tensor) -> Tensor:
        """Rearrange `features` to shape (batch, channels, rows, columns). A vector is returned unchanged."""
        if self.kind == "tokens":
            patches = features[:, -math.prod(self.grid) :]
            return patches.unflatten(1, self.grid).movedim(3, 1)
        return features.movedim(3, 1) if self.kind == "channels-last map" else features


def _compute_held_out_residual(x: Tensor, feature_map: Tensor, stride: int) -> Tensor:
    """Regress each cell's pixels on its features in the first half of `x`, and return the residual in the second."""
    design = feature_map.movedim(1, 3).double()  # (batch, rows, columns, channels)
    targets = functional.pixel_unshuffle(x, stride).movedim(1, 3).double()  # (batch, rows, columns, values in a cell)
    half = len(x) // 2
    fitted_design = design[:half].flatten(0, 2)
    gram = fitted_design.T @ fitted_design
    ridge = RELATIVE_RIDGE * (1 + gram.trace()) * torch.eye(len(gram), device=gram.device)
    weights = torch.linalg.solve(gram + ridge, fitted_design.T @ targets[:half].flatten(0, 2))
    return functional.pixel_shuffle((design[half:] @ weights - targets[half:]).movedim(3, 1), stride)


def _get_aspect_error(aspect_ratio: float, grid: list[int]) -> float:
    """Return the log-difference between `aspect_ratio` and that of `grid`, less what rounding explains."""
    difference = abs(math.log(aspect_ratio) - math.log(grid[0] / grid[1]))
    return max(0.0, difference - 1 / max(grid))


def _find_patch_grid(height: int, width: int, token_count: int) -> list[int] | None:
    """Return the finest grid of square patches that fits `token_count`, preferring patches that tile the image."""
    patch_sizes = range(1, min(height, width) + 1)
    for size in sorted(patch_sizes, key=lambda size: bool(height % size or width % size)):
        grid = [height // size, width // size]
        patch_count = math.prod(grid)
        if 0 <= token_count - patch_count <= min(MAX_EXTRA_TOKENS, patch_count - 1):
            return grid
    return None
