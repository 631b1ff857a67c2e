"""A decoder's matrices in 8 bits, with one scale for each output channel.

Activations get one scale for each token at run time, so their outliers must be removed first. Each input channel is
rescaled to balance activations against weights (SmoothQuant, Xiao et al. 2023), and then blocks of channels are mixed
by a Hadamard rotation (QuaRot, Ashkboos et al. 2024). The inverse of both is folded into the weights. The few channels
that carry a first token's massive activations (Sun et al. 2024) stay in float32, as in LLM.int8().
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from bnf.runtime.engines.decoder import Tensors
from bnf.runtime.engines.session import Batch, Row
from bnf.runtime.engines.torch_session import TorchSession
from bnf.runtime.loading.weights import Weights

MAX_BLOCK_SIZE = 64
INT8_MAX = 127
CALIBRATION_SHAPE = (8, 32)
CALIBRATION_VOCABULARY_SIZE = 2000
"""Calibration uses random tokens with low ids, which are the frequent ones. Outlier channels barely depend on text."""
OUTLIER_RATIO = 3.0
"""A channel stays in float32 if its contribution can exceed a typical token's whole output by this factor."""
MIN_MAGNITUDE = 1e-8


def create_rotation(channel_count: int) -> Tensor:
    """Return the orthonormal Hadamard matrix of the largest allowed size that divides `channel_count`."""
    matrix = torch.ones(1, 1)
    while len(matrix) < MAX_BLOCK_SIZE and channel_count % (2 * len(matrix)) == 0:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / len(matrix) ** 0.5


def _compute_rms(matrix: Tensor) -> Tensor:
    """Return the root mean square of each column."""
    return matrix.square().mean(0).sqrt().clamp(min=MIN_MAGNITUDE)


def _regularize(magnitudes: Tensor) -> Tensor:
    """Without a lower bound, a channel that is inactive in calibration would get an unbounded gain."""
    return magnitudes + 0.1 * magnitudes.median()


class _InputStatistics(NamedTuple):
    magnitudes: Tensor
    """The root mean square of each channel, without the first token of each sequence."""
    peaks: Tensor
    """The largest absolute value of each channel, over all tokens."""


class _CalibrationSession(TorchSession):
    """Converts one matrix at a time to float32, so that a model in bfloat16 needs no second copy in memory."""

    def __init__(self, matrices: Tensors, rest: Weights) -> None:
        super().__init__(rest, torch.device("cpu"), torch.float32)
        self._matrices = matrices

    def measure_inputs(self) -> dict[str, _InputStatistics]:
        """Return the statistics of each matrix's input."""
        token_limit = min(CALIBRATION_VOCABULARY_SIZE, self.architecture.vocabulary_size)
        rows = torch.randint(token_limit, CALIBRATION_SHAPE, generator=torch.Generator().manual_seed(0)).tolist()
        batch = Batch([Row(tokens, len(tokens)) for tokens in rows])
        self._is_later_token = torch.from_numpy(batch.positions > 0)
        self._statistics: dict[str, _InputStatistics] = {}
        self.run(batch, (), use_cache=False)
        return self._statistics

    def _multiply(self, x: Tensor, name: str) -> Tensor:
        self._statistics[name] = _InputStatistics(_compute_rms(x[self._is_later_token]), x.abs().amax(0))
        return functional.linear(x, self._matrices[name].float(), self._tensors.get(f"{name}.bias"))


def _quantize_matrix(weight: Tensor, inputs: _InputStatistics) -> Tensors:
    """Quantize a `weight` of shape (outputs, inputs). The resulting matrices have the shape (inputs, outputs)."""
    weight_magnitudes, parts = _compute_rms(weight), Tensors()
    gains = (_regularize(weight_magnitudes) / _regularize(inputs.magnitudes)).sqrt()
    is_outlier = inputs.peaks * weight_magnitudes > OUTLIER_RATIO * (inputs.magnitudes * weight_magnitudes).norm()
    weight = weight / gains
    if is_outlier.any():
        parts["outlier_channels"], parts["inlier_mask"] = is_outlier.nonzero()[:, 0], (~is_outlier).float()
        parts["outlier_weight"] = weight[:, is_outlier].T.contiguous()
        weight[:, is_outlier] = 0
    rotation = create_rotation(len(gains))
    rotated = (weight.reshape(-1, len(rotation)) @ rotation).view(weight.shape)
    # Without VNNI, x86 adds each pair of adjacent products in 16 bits. That cannot saturate if the pair's weights
    # sum to at most 128 in magnitude.
    pair_sums = rotated[:, ::2] + rotated[:, 1::2]
    scales = torch.maximum(rotated.abs().amax(1), pair_sums.abs_().amax(1)).clamp(min=MIN_MAGNITUDE) / INT8_MAX
    integers = rotated.div_(scales[:, None]).round_().to(torch.int8).T.contiguous()
    return parts | {"gain": gains, "integers": integers, "scales": scales}


@torch.no_grad()
def quantize_decoder(decoder: Weights) -> Weights:
    """Replace each `weight` of `decoder` by `integers` and `scales`, and give each matrix a `gain`."""
    matrices = {name.removesuffix(".weight"): value for name, value in decoder.tensors.items() if ".weight" in name}
    tensors = {name: value.float() for name, value in decoder.tensors.items() if ".weight" not in name}
    statistics = _CalibrationSession(matrices, Weights(tensors, decoder.settings)).measure_inputs()
    tensors["embedding"] = tensors["embedding"].half()
    matrices["head"] = matrices["head"] - matrices["head"].mean(0, dtype=torch.float32)  # Softmax ignores the mean.
    for name, inputs in statistics.items():
        parts = _quantize_matrix(matrices[name].float(), inputs)
        parts["gain"] *= tensors.get(f"{name}.gain", 1.0)
        tensors |= {f"{name}.{key}": tensor for key, tensor in parts.items()}
    return Weights(tensors, decoder.settings)
