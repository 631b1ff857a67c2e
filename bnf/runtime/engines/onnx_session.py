"""A decoder in 8 bits on the CPU, through ONNX Runtime. A pass is one call, which releases the GIL.

A token's result is bitwise independent of the other rows in its batch, and of how its prompt was split into passes.
"""

import math
import mmap
import os
from collections.abc import Sequence
from functools import partial, reduce
from itertools import count, cycle
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from bnf.runtime.engines.decoder import Architecture
from bnf.runtime.engines.quantization import INT8_MAX, create_rotation
from bnf.runtime.engines.session import MAX_ROW_TOKENS, SLOT_COUNT, Batch, Floats
from bnf.runtime.loading.weights import Weights

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Telemetry would start on import.
import onnxruntime
from onnxruntime import OrtValue

MIN_ROW_TOKENS = 2
"""Attention has a separate kernel for a single query, which rounds differently. A padding query avoids it."""
MAX_CACHE_BYTES = 8e9
"""The address space of the KV cache, which Windows commits in advance. It limits a large model's slots."""
CONTRIB_DOMAIN = "com.microsoft"
OPSETS = {"": 23, CONTRIB_DOMAIN: 1}
IR_VERSION = 11
_INPUT_TYPES = {
    "states.0": TensorProto.FLOAT,  # (tokens, features): the embedded tokens.
    "grid": TensorProto.INT64,  # (rows, width)
    "token_cells": TensorProto.INT64,  # (tokens, 2): the row and column of each token.
    "token_counts": TensorProto.INT32,  # (rows,)
    "last_positions": TensorProto.INT32,  # (rows,)
    "max_length": TensorProto.INT32,
    "predicted": TensorProto.INT64,
}


def _list_cache_names(layer_count: int) -> list[str]:
    """Return the cache inputs. Each must share its buffer with the output `<name>.updated`."""
    return [f"{kind}.{layer}" for layer in range(layer_count) for kind in ("keys", "values")]


class _GraphBuilder:
    def __init__(self, weights: Weights) -> None:
        self.tensors, self.sizes = weights.tensors, Architecture(**weights.settings)
        self.nodes: list[Any] = []
        self.initializers: dict[str, Any] = {}
        self._names = map("value{}".format, count())

    def _resolve(self, value: str | NDArray[Any]) -> str:
        """Return the name of an input. An array becomes a constant, and a stored tensor an external initializer."""
        if not isinstance(value, str):
            name = f"{value.dtype} {value.shape} {hash(value.tobytes())}"
            self.initializers.setdefault(name, numpy_helper.from_array(value, name))
            return name
        if value in self.tensors:
            array = self.tensors[value].numpy()
            data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = TensorProto(name=value, data_type=data_type, dims=array.shape, data_location=TensorProto.EXTERNAL)
            tensor.external_data.add(key="location", value="memory")
            self.initializers[value] = tensor
        return value

    def add(self, operator: str, *inputs: Any, outputs: tuple[str, ...] = (), **attributes: Any) -> str:
        """Add a node, and return the name of its first output."""
        outputs = outputs or (next(self._names),)
        self.nodes.append(helper.make_node(operator, list(map(self._resolve, inputs)), outputs, **attributes))
        return outputs[0]

    def normalize(self, x: str, name: str) -> str:
        operator = "RMSNormalization" if self.sizes.family == "llama" else "LayerNormalization"
        return self.add(operator, x, f"{name}.gain", epsilon=self.sizes.epsilon)

    def multiply_quantized(self, x: str, name: str) -> str:
        """Rotate `x`, quantize each token with its own scale, and multiply by the integer matrix."""
        channel_count = len(self.tensors[f"{name}.gain"])
        rotation = create_rotation(channel_count).numpy()
        blocks = self.add("MatMul", self.add("Reshape", x, np.array([-1, len(rotation)])), rotation)
        x = self.add("Reshape", blocks, np.array([-1, channel_count]))
        peak = self.add("ReduceMax", self.add("Abs", x), np.array([1]))
        step, zero_point = np.array(1 / INT8_MAX, np.float32), np.array(INT8_MAX + 1, np.uint8)
        quantized = self.add("QuantizeLinear", self.add("Div", x, peak), step, zero_point)
        operands = [quantized, f"{name}.integers", step, f"{name}.scales", zero_point]
        return self.add("Mul", self.add("MatMulIntegerToFloat", *operands, domain=CONTRIB_DOMAIN), peak)

    def project(self, x: str, name: str, *, normalize: bool = False) -> str:
        """Apply the matrix `name`, with its gain, its float32 outlier channels and its bias."""
        x = self.normalize(x, name) if normalize else self.add("Mul", x, f"{name}.gain")
        addends = [f"{name}.bias"] if f"{name}.bias" in self.tensors else []
        if f"{name}.outlier_channels" in self.tensors:
            outliers = self.add("Gather", x, f"{name}.outlier_channels", axis=1)
            addends.append(self.add("MatMul", outliers, f"{name}.outlier_weight"))
            x = self.add("Mul", x, f"{name}.inlier_mask")
        return reduce(partial(self.add, "Add"), addends, self.multiply_quantized(x, name))

    def attend(self, x: str, layer: int) -> str:
        """Add causal attention, which also appends the new keys and values to the layer's cache."""
        cells = self.add("Gather", self.project(x, f"{layer}.attention_in", normalize=True), "grid")
        cache, is_rotary = (f"keys.{layer}", f"values.{layer}"), layer in self.sizes.rotary_layers
        tables = ("cosines", "sines") if is_rotary else ("", "")
        attended = self.add(
            "GroupQueryAttention",
            *(cells, "", "", *cache, "last_positions", "max_length", *tables, *[""] * 7, "token_counts"),
            outputs=(f"attended.{layer}", *(f"{name}.updated" for name in cache)),
            domain=CONTRIB_DOMAIN,
            num_heads=self.sizes.head_count,
            kv_num_heads=self.sizes.kv_head_count,
            do_rotary=int(is_rotary),
        )
        return self.project(self.add("GatherND", attended, "token_cells"), f"{layer}.attention_out")

    def feed_forward(self, x: str, layer: int) -> str:
        hidden = self.project(x, f"{layer}.mlp_in", normalize=True)
        if self.sizes.family == "llama":
            gate, up = f"gate.{layer}", f"up.{layer}"
            self.add("Split", hidden, outputs=(gate, up), axis=1, num_outputs=2)
            hidden = self.add("Mul", self.add("QuickGelu", gate, alpha=1.0, domain=CONTRIB_DOMAIN), up)  # SiLU
        else:
            hidden = self.add("FastGelu", hidden, domain=CONTRIB_DOMAIN)
        return self.project(hidden, f"{layer}.mlp_out")


def _build_graph(weights: Weights) -> tuple[bytes, list[str]]:
    """Return the serialized model, and the names of the tensors of `weights` that are its external initializers.

    Its outputs are `log_probabilities`, the hidden states `states.<layer>` that enter each layer, and the cache.
    """
    graph = _GraphBuilder(weights)
    layer_count = graph.sizes.layer_count
    states = [f"states.{layer}" for layer in range(layer_count + 1)]
    for layer in range(layer_count):
        x = graph.add("Add", states[layer], graph.attend(states[layer], layer))
        graph.add("Add", x, graph.feed_forward(x, layer), outputs=(states[layer + 1],))
    logits = graph.project(graph.add("Gather", states[-1], "predicted"), "head", normalize=True)
    graph.add("LogSoftmax", logits, outputs=("log_probabilities",))

    cache = _list_cache_names(layer_count)
    input_types = _INPUT_TYPES | dict.fromkeys(cache, TensorProto.FLOAT)
    inputs = [helper.make_tensor_value_info(name, data_type, None) for name, data_type in input_types.items()]
    output_names = ["log_probabilities", *states[1:], *(f"{name}.updated" for name in cache)]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in output_names]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "decoder", inputs, outputs, list(graph.initializers.values())),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
    )
    return model.SerializeToString(), [name for name in graph.initializers if name in weights.tensors]


class OnnxSession:
    """A `Session` for the result of `quantize_decoder`."""

    prefill_tokens = 64
    benefits_from_drafts = True

    def __init__(self, weights: Weights) -> None:
        self.architecture = sizes = Architecture(**weights.settings)
        capacity = sizes.max_positions + MAX_ROW_TOKENS  # Padding cells need positions too.
        self._tensors = {
            name: functional.pad(tensor, (0, 0, 0, MAX_ROW_TOKENS)) if name in ("cosines", "sines") else tensor.detach()
            for name, tensor in weights.tensors.items()
        }
        model, names = _build_graph(Weights(self._tensors, weights.settings))
        self._initializers = [OrtValue.ortvalue_from_numpy(self._tensors[name].numpy()) for name in names]
        options = onnxruntime.SessionOptions()
        options.add_external_initializers(names, self._initializers)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # Errors are raised anyway.
        options.enable_mem_pattern = False  # It would store an allocation plan for every input shape.
        options.intra_op_num_threads = torch.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")  # Other models need the same cores.
        self._session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        self._cache_names = _list_cache_names(sizes.layer_count)
        slot_bytes = len(self._cache_names) * self._allocate_cache(1, capacity).nbytes
        self.slot_count = int(np.clip(MAX_CACHE_BYTES / slot_bytes, 1, SLOT_COUNT))
        self._cache = [self._allocate_cache(self.slot_count, capacity) for _ in self._cache_names]

    def _allocate_cache(self, row_count: int, capacity: int) -> Floats:
        """Only touched pages become resident. NumPy's own allocator would request huge pages."""
        shape = (row_count, self.architecture.kv_head_count, capacity, self.architecture.head_size)
        return np.ndarray(shape, np.float32, mmap.mmap(-1, math.prod(shape) * np.float32().nbytes))

    def _create_inputs(self, batch: Batch) -> dict[str, Any]:
        embedded = self._tensors["embedding"].numpy()[batch.tokens].astype(np.float32)
        if "position_embedding" in self._tensors:
            embedded += self._tensors["position_embedding"].numpy()[batch.positions]
        token_counts = np.where(batch.token_counts, np.maximum(batch.token_counts, MIN_ROW_TOKENS), 0)
        lengths = batch.cached_counts + token_counts
        return {
            "states.0": embedded,
            "grid": np.pad(batch.grid, ((0, 0), (0, token_counts.max() - batch.grid.shape[1]))),
            "token_cells": np.stack([batch.token_rows, batch.token_columns], 1),
            "token_counts": token_counts.astype(np.int32),
            "last_positions": np.maximum(lengths - 1, 0).astype(np.int32),
            "max_length": np.array(lengths.max(), np.int32),
            "predicted": batch.predicted,
        }

    def run(self, batch: Batch, layers: Sequence[int], *, use_cache: bool) -> tuple[Floats, list[Floats]]:
        """See `Session`."""
        inputs, binding = self._create_inputs(batch), self._session.io_binding()
        row_count, width = inputs["grid"].shape
        # Without `use_cache`, each layer overwrites the keys and values of the previous one.
        cache = self._cache if use_cache else [self._allocate_cache(row_count, width) for _ in ("keys", "values")]
        buffers = [OrtValue.ortvalue_from_numpy(tensor[:row_count]) for tensor in cache]
        for name, buffer in zip(self._cache_names, cycle(buffers)):
            binding.bind_ortvalue_input(name, buffer)
            binding.bind_ortvalue_output(f"{name}.updated", buffer)
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        predictions = np.empty((len(batch.predicted), self.architecture.vocabulary_size), np.float32)
        states = {f"states.{layer}": np.empty_like(inputs["states.0"]) for layer in layers if layer}
        for name, array in (states | {"log_probabilities": predictions}).items():
            binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(array))
        self._session.run_with_iobinding(binding)
        return predictions, [(inputs | states)[f"states.{layer}"] for layer in layers]
