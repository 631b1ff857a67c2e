"""A causal language model, on the fastest engine that can run it."""

import gc
import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path
from torch import nn

from bnf.errors import ModelError
from bnf.runtime.engines import decoder, quantization
from bnf.runtime.engines.decoder_engine import DecoderEngine
from bnf.runtime.engines.scoring import CausalEngine
from bnf.runtime.engines.torch_session import TorchSession
from bnf.runtime.loading.device import CudaGraphRecorder, allows_int8, get_decoder_device, get_decoder_dtype
from bnf.runtime.loading.weights import Weights

MAX_CACHED_FILES = 3
CPU_POSITIONS = 1024
"""The capacity in tokens of a tuned model's cache slot on the 8-bit engine."""
HEAD_SIZE_MULTIPLE = 16
"""A requirement of ONNX Runtime's attention."""


def center_output_embedding(model: Any) -> Any:
    """Subtract GPT-2's mean output vector, which leaves every softmax as it was.

    Its logits lie near -100, where bfloat16 resolves only half a nat. Centered, they lie near zero. Other models are
    unchanged, since some pass their logits through a function that a shift would change.
    """
    if model.config.model_type == "gpt2":
        head = model.get_output_embeddings()
        head.weight = nn.Parameter(head.weight - head.weight.mean(0), requires_grad=False)
        model.config.tie_word_embeddings = False
    return model


def create_engine(network: Any, *, share_prefix: bool = False) -> CausalEngine:
    """Return the fastest unquantized engine for a transformers model. `share_prefix` is for `TransformersEngine`."""
    target = get_decoder_device()
    if target.type != "cpu" and decoder.is_supported(network.config):
        create_recorder = CudaGraphRecorder if target.type == "cuda" else None
        weights = decoder.extract_decoder(center_output_embedding(network))
        return DecoderEngine(TorchSession(weights, target, get_decoder_dtype(), create_recorder))
    from bnf.runtime.engines.transformers_engine import TransformersEngine

    return TransformersEngine(network, share_prefix=share_prefix)


def load_network(weights: Weights) -> Any:
    """Load the float32 base model in transformers, and merge the adapter `weights` into it."""
    from transformers import AutoModelForCausalLM

    from bnf.runtime.loading.adapters import load_merged

    return center_output_embedding(load_merged(AutoModelForCausalLM, weights))


def _get_cache_path(base: str, adapter: Path | None) -> Path:
    """Return the file for the quantized weights. It depends on the base, the adapter and the quantizing code."""
    base_files = [(file.name, file.stat().st_mtime_ns) for file in sorted(Path(base).glob("*.safetensors"))]
    digest = hashlib.sha256(repr((base, base_files)).encode())
    for source in filter(None, (adapter, Path(decoder.__file__), Path(quantization.__file__))):
        digest.update(source.read_bytes())
    directory = Path(os.environ.get("BNF_CACHE_DIR") or user_cache_path("bnf", appauthor=False))
    return directory / f"int8-{digest.hexdigest()[:16]}.safetensors"


def _save_to_cache(quantized: Weights, path: Path) -> Weights:
    """Return the weights memory-mapped from `path`, or `quantized` itself if the disk is full or read-only."""
    with suppress(OSError, ModelError):
        quantized.save(path)
        for stale in sorted(path.parent.glob("int8-*.safetensors"), key=os.path.getmtime)[:-MAX_CACHED_FILES]:
            stale.unlink()
        return Weights.load(path)
    return quantized


def _explain_unsupported(config: Any) -> str | None:
    """Return why the 8-bit engine cannot run a model, or None if it can."""
    if not find_spec("onnxruntime"):
        return "onnxruntime is not installed (it has no build for Python 3.15)"
    if not decoder.is_supported(config):
        return f"it is a {config.model_type} model with an unsupported architecture"
    head_size = decoder.get_head_size(config)
    if head_size % HEAD_SIZE_MULTIPLE:
        return f"its attention head size, {head_size}, is not a multiple of {HEAD_SIZE_MULTIPLE}"
    return None


def load_int8_engine(
    base: str, load: Callable[[], Any], max_positions: int, adapter: Path | None = None
) -> DecoderEngine | None:
    """Return the 8-bit engine for the model that `load` returns, or None if the device or the model rules it out.

    Quantized weights are cached on disk. Loading them needs neither the base model nor the import of transformers.
    """
    if not allows_int8():
        return None
    cache_path, quantized = _get_cache_path(base, adapter), None
    with suppress(ModelError):  # The file is missing or damaged.
        quantized = Weights.load(cache_path) if find_spec("onnxruntime") else None
    if quantized is None:
        from transformers import AutoConfig

        from bnf.runtime.loading.hub import load_pretrained

        if reason := _explain_unsupported(load_pretrained(AutoConfig, base)):
            logging.getLogger(__name__).warning("%s runs on the slower transformers engine, because %s.", base, reason)
            return None
        extracted = decoder.extract_decoder(load(), max_positions)
        gc.collect()  # The model has reference cycles.
        quantized = quantization.quantize_decoder(extracted)
        del extracted
        quantized = _save_to_cache(quantized, cache_path)
    from bnf.runtime.engines.onnx_session import OnnxSession

    return DecoderEngine(OnnxSession(quantized))


def load_causal(adapter: Path, weights: Weights) -> CausalEngine:
    """Load the base model with the adapter merged in. `weights` are the content of the file `adapter`."""
    load = partial(load_network, weights)
    return load_int8_engine(weights.settings["base"], load, CPU_POSITIONS, adapter) or create_engine(load())
