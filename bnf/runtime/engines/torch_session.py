"""A decoder in PyTorch with a static KV cache. On CUDA, each padded batch shape is replayed as a CUDA graph."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bnf.runtime.engines.decoder import Architecture
from bnf.runtime.engines.session import SLOT_COUNT, Batch, Floats, Indices
from bnf.runtime.loading.device import Forward, Recorder, get_free_memory
from bnf.runtime.loading.weights import Weights

CACHE_MEMORY_FRACTION = 0.4
"""Of the device's free memory, for slots of `NOMINAL_CAPACITY` tokens. It limits the number of slots."""
NOMINAL_CAPACITY = 2048
MIN_CAPACITY = 512
MIN_KEY_COUNT = 256
MIN_TOKEN_LIMIT = 128
"""With these lower bounds, a workload needs a few dozen padded shapes."""


class _Shape(NamedTuple):
    tokens: int
    rows: int
    width: int
    predictions: int
    keys: int
    """The number of cache positions that attention reads."""

    @classmethod
    def measure(cls, batch: Batch) -> "_Shape":
        rows, width = batch.grid.shape
        return cls(len(batch.tokens), rows, width, len(batch.predicted), int(batch.positions.max()) + 1)

    def round_up(self, slot_count: int) -> "_Shape":
        """Return the enclosing shape from a small set, so that captured graphs are reused."""
        rows, width = min(_round_to_power(self.rows, 2), slot_count), _round_to_power(self.width, 4)
        tokens = min(rows * width, max(MIN_TOKEN_LIMIT, _round_to_power(self.tokens, 2)))
        keys = max(MIN_KEY_COUNT, _round_to_power(self.keys, 2))
        return _Shape(tokens, rows, width, max(rows, self.predictions), keys)


def _round_to_power(value: int, base: int) -> int:
    return base ** math.ceil(math.log2(value) / math.log2(base))


def _pack_inputs(batch: Batch, shape: _Shape, spare_position: int) -> list[Indices]:
    """Pad the batch's indices to `shape`. Padding cells write their keys and values to `spare_position`."""

    def pad(values: Indices, *sizes: int, fill: int = 0) -> Indices:
        padded = np.full(sizes, fill, np.int64)
        padded[tuple(map(slice, values.shape))] = values
        return padded.ravel()

    is_token = np.arange(batch.grid.shape[1]) < batch.token_counts[:, None]
    cell_positions = np.where(is_token, batch.positions[batch.grid], spare_position)
    return [
        *(pad(part, shape.tokens) for part in (batch.tokens, batch.positions, batch.token_rows, batch.token_columns)),
        pad(batch.grid, shape.rows, shape.width),
        pad(cell_positions, shape.rows, shape.width, fill=spare_position),
        pad(batch.predicted, shape.predictions),
    ]


class TorchSession:
    """A `Session` on any PyTorch device. Matrices and the cache are in `dtype`, and the residual stream in float32."""

    prefill_tokens = 224
    benefits_from_drafts = False

    def __init__(
        self,
        decoder: Weights,
        device: torch.device,
        dtype: torch.dtype,
        create_recorder: Callable[[], Recorder] | None = None,
    ) -> None:
        """`decoder` is the result of `extract_decoder`. Without `create_recorder`, every pass runs eagerly."""
        self.architecture = sizes = Architecture(**decoder.settings)
        self._device, self._dtype, self._create_recorder = device, dtype, create_recorder
        self._record: Recorder | None = None
        self._tensors = {
            name: tensor.to(device, torch.float32 if name.endswith(("gain", "sines")) else dtype)
            for name, tensor in decoder.tensors.items()
        }
        slot_bytes = sizes.layer_count * 2 * sizes.kv_head_count * NOMINAL_CAPACITY * sizes.head_size
        affordable = CACHE_MEMORY_FRACTION * get_free_memory(device) / (slot_bytes * dtype.itemsize)
        self.slot_count = int(np.clip(affordable, 1, SLOT_COUNT))
        self._capacity = 0
        self._cache = [self._allocate_cache(self.slot_count, self._capacity)] * sizes.layer_count
        self._replays: dict[tuple[_Shape, tuple[int, ...]], tuple[Tensor, Forward]] = {}

    def _allocate_cache(self, row_count: int, position_count: int) -> Tensor:
        """Return one layer's keys and values, with a spare position at the end."""
        shape = (row_count, 2 * self.architecture.kv_head_count, position_count + 1, self.architecture.head_size)
        return torch.zeros(shape, device=self._device, dtype=self._dtype)

    def _project(self, x: Tensor, name: str) -> Tensor:
        """Apply the matrix `name`, after its normalization if it has one."""
        if (gain := self._tensors.get(f"{name}.gain")) is not None:
            normalize = functional.rms_norm if self.architecture.family == "llama" else functional.layer_norm
            x = normalize(x, gain.shape, gain, eps=self.architecture.epsilon)
        return self._multiply(x.to(self._dtype), name)

    def _multiply(self, x: Tensor, name: str) -> Tensor:
        return functional.linear(x, self._tensors[f"{name}.weight"], self._tensors.get(f"{name}.bias"))

    def _activate(self, x: Tensor) -> Tensor:
        if self.architecture.family == "gpt2":
            return functional.gelu(x, approximate="tanh")
        gate, up = x.chunk(2, -1)
        return functional.silu(gate) * up

    def _forward(
        self, inputs: Sequence[Tensor], shape: _Shape, cache: list[Tensor], layers: Sequence[int]
    ) -> list[Tensor]:
        """It never synchronizes with the host, which allows graph capture."""
        sizes, tensors = self.architecture, self._tensors
        tokens, positions, token_rows, token_columns, grid, cell_positions, predicted = inputs
        grid, cell_positions = grid.view(shape.rows, -1), cell_positions.view(shape.rows, -1)
        row_indices = torch.arange(shape.rows, device=self._device)[:, None]
        # The query heads that share a key head are folded into the query axis: (rows, 1, group * width, keys).
        group_size = sizes.head_count // sizes.kv_head_count
        is_masked = torch.arange(shape.keys, device=self._device) > cell_positions.repeat(1, group_size)[..., None]
        mask = torch.zeros_like(is_masked, dtype=self._dtype).masked_fill_(is_masked, -math.inf)[:, None]

        x = tensors["embedding"][tokens].float()
        if sizes.family == "gpt2":
            x += tensors["position_embedding"][positions]
        else:
            cosines, sines = (tensors[name][positions, None].to(self._dtype) for name in ("cosines", "sines"))
            cosines, sines = torch.cat([cosines, cosines], -1), torch.cat([-sines, sines], -1)
        states = []
        for layer, layer_cache in enumerate(cache):
            states.append(x)
            heads = self._project(x, f"{layer}.attention_in").view(shape.tokens, -1, sizes.head_size)
            if layer in sizes.rotary_layers:
                rotating = heads[:, : -sizes.kv_head_count]
                swapped = rotating.unflatten(-1, (2, -1)).flip(-2).flatten(-2)
                rotating.mul_(cosines).addcmul_(swapped, sines)
            cells = heads[grid]  # (rows, width, query heads + key heads + value heads, head size)
            layer_cache.transpose(1, 2)[row_indices, cell_positions] = cells[:, :, sizes.head_count :]
            keys, values = layer_cache[: shape.rows, :, : shape.keys].chunk(2, 1)
            queries = cells[:, :, : sizes.head_count].transpose(1, 2).reshape(*keys.shape[:2], -1, sizes.head_size)
            attended = functional.scaled_dot_product_attention(queries, keys, values, mask)
            attended = attended.unflatten(2, (group_size, -1)).permute(0, 3, 1, 2, 4)[token_rows, token_columns]
            x = x + self._project(attended.flatten(1), f"{layer}.attention_out")
            x = x + self._project(self._activate(self._project(x, f"{layer}.mlp_in")), f"{layer}.mlp_out")
        logits = self._project(x[predicted], "head")
        return [logits.log_softmax(-1, dtype=torch.float32), *(states[layer] for layer in layers)]

    def _prepare_forward(
        self, arrays: list[Indices], shape: _Shape, cache: list[Tensor], layers: Sequence[int]
    ) -> tuple[Tensor, Forward]:
        """Return a device buffer that holds `arrays`, and the pass that reads it."""
        buffer = torch.from_numpy(np.concatenate(arrays)).to(self._device)
        inputs = buffer.split([len(array) for array in arrays])
        return buffer, lambda: self._forward(inputs, shape, cache, layers)

    def _grow_cache(self, capacity: int) -> None:
        """Recorded graphs point into the old cache, so they are discarded."""
        self._cache = [functional.pad(layer, (0, 0, 0, capacity - self._capacity)) for layer in self._cache]
        self._capacity, self._replays = capacity, {}
        self._record = self._create_recorder() if self._create_recorder else None

    def _run_cached(self, batch: Batch, layers: Sequence[int]) -> list[Tensor]:
        shape = _Shape.measure(batch).round_up(self.slot_count)
        if shape.keys > self._capacity:
            self._grow_cache(max(shape.keys, MIN_CAPACITY))
        arrays, key = _pack_inputs(batch, shape, self._capacity), (shape, tuple(layers))
        if key not in self._replays:
            buffer, forward = self._prepare_forward(arrays, shape, self._cache, layers)
            self._replays[key] = buffer, self._record(forward) if self._record else forward
        buffer, replay = self._replays[key]
        buffer.copy_(torch.from_numpy(np.concatenate(arrays)))
        return replay()

    def _run_uncached(self, batch: Batch, layers: Sequence[int]) -> list[Tensor]:
        shape = _Shape.measure(batch)
        scratch = [self._allocate_cache(shape.rows, shape.keys)] * self.architecture.layer_count
        _, forward = self._prepare_forward(_pack_inputs(batch, shape, shape.keys), shape, scratch, layers)
        return forward()

    def _copy_to_host(self, tensor: Tensor) -> Floats:
        host = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)
        return host.copy_(tensor).numpy()

    @torch.inference_mode()
    def run(self, batch: Batch, layers: Sequence[int], *, use_cache: bool) -> tuple[Floats, list[Floats]]:
        """See `Session`."""
        predictions, *states = (self._run_cached if use_cache else self._run_uncached)(batch, layers)
        return self._copy_to_host(predictions[: len(batch.predicted)]), list(map(self._copy_to_host, states))
