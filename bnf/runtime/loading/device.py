"""Device and precision selection, and CUDA graph capture."""

import math
import os
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

_CAPTURE_LOCK = threading.Lock()
"""CUDA graph captures must not overlap within a process."""

Forward = Callable[[], list[Tensor]]
Recorder = Callable[[Forward], Forward]


def get_default_device() -> torch.device:
    """Return CUDA if available, except on ZeroGPU, whose quota of two minutes a day is too small for a study."""
    return torch.device("cuda" if torch.cuda.is_available() and not os.environ.get("SPACES_ZERO_GPU") else "cpu")


def get_decoder_device() -> torch.device:
    """Return the device for GPT-2 and Llama-type models. Other models need operators that Apple's MPS lacks."""
    return torch.device("mps") if torch.backends.mps.is_available() else get_default_device()


def get_free_memory(target: torch.device) -> float:
    """Return the bytes available on a GPU. A CPU counts as unlimited."""
    if target.type == "cuda":
        return torch.cuda.mem_get_info(target)[0]
    if target.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return math.inf


def hide_gpus() -> None:
    """Patch PyTorch to report no CUDA device to any library in this process."""
    torch.cuda.is_available = lambda: False
    torch.cuda.device_count = lambda: 0


def _is_float32_forced() -> bool:
    return os.environ.get("BNF_PRECISION", "").lower() == "fp32"


def allows_int8() -> bool:
    """Whether language models may run on the 8-bit engine."""
    return get_decoder_device().type == "cpu" and not _is_float32_forced()


def get_compute_dtype() -> torch.dtype:
    """Return bfloat16 if the hardware supports it natively, else float32, which is faster than emulation."""
    if _is_float32_forced():
        return torch.float32
    if get_default_device().type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if native else torch.float32


def get_decoder_dtype() -> torch.dtype:
    """Return the precision of the matrices of a model on `get_decoder_device()`."""
    return torch.bfloat16 if get_decoder_device().type == "mps" and not _is_float32_forced() else get_compute_dtype()


def autocast() -> torch.autocast:
    """Run matrix products and convolutions in `compute_dtype()`."""
    return torch.autocast(get_default_device().type, torch.bfloat16, enabled=get_compute_dtype() == torch.bfloat16)


class CudaGraphRecorder:
    """Captures graphs that share one memory pool, so a graph's outputs are valid only until the next replay."""

    def __init__(self) -> None:
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()

    def __call__(self, forward: Forward) -> Forward:
        """Return a function that replays the kernels of `forward` on the same input buffers."""
        graph = torch.cuda.CUDAGraph()
        with _CAPTURE_LOCK:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                forward()  # Libraries allocate their workspaces on first use, which a capture forbids.
                graph.capture_begin(self._pool, capture_error_mode="thread_local")
                try:
                    outputs = forward()
                finally:
                    graph.capture_end()
            torch.cuda.current_stream().wait_stream(self._stream)

        def replay() -> list[Tensor]:
            graph.replay()
            return outputs

        return replay


class _PackedLinear(nn.Module):
    """A linear layer whose weights are prepacked in oneDNN's layout, instead of on every call."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(get_compute_dtype()), 16)
        self.bias = None if linear.bias is None else linear.bias.detach().to(self.weight.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x.to(self.weight.dtype), self.weight, self.bias, "none", [], "")


def prepare_for_inference(model: Any) -> Any:
    """Move a language model to the device, with its matrices in `compute_dtype()`. Run it under `autocast()`.

    Embeddings, norms and the residual stream stay in float32, because they are sensitive to rounding.
    """
    embedding = model.get_input_embeddings().weight
    should_prepack = get_default_device().type == "cpu" and torch.cpu._is_avx2_supported() and not _is_float32_forced()
    for name, module in list(model.named_modules()):
        if should_prepack and type(module) is nn.Linear:
            model.set_submodule(name, _PackedLinear(module))
        elif type(module).__name__ in ("Linear", "Conv1D") and module.weight is not embedding:
            module.to(get_compute_dtype())
    for parameter in model.parameters():
        # A tensor that still references the memory-mapped file would keep all its modified pages resident.
        parameter.data = parameter.data.to(get_default_device(), copy=True)
    return model.to(get_default_device())
