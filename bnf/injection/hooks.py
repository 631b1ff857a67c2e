"""Read a model's intermediate outputs F_i(x) with forward hooks, without modifying the model."""

import difflib
import threading
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from bnf.errors import InputError

MODEL_OUTPUT = ""
"""The layer name of the root module, which selects the model's own output."""
MAX_LISTED_LAYERS = 30
"""A transformer has hundreds of modules. An error message lists those whose names are closest to the one given."""


class _StopForwardError(Exception):
    """Ends the forward pass once every requested layer has been read."""


@contextmanager
def _use_eval_mode(model: nn.Module) -> Iterator[None]:
    """In training mode, a forward pass would update batch-norm statistics and apply dropout."""
    training_modules = [module for module in model.modules() if module.training]
    for module in training_modules:
        module.training = False
    try:
        yield
    finally:
        for module in training_modules:
            module.training = True


@contextmanager
def configure_cudnn(model: nn.Module) -> Iterator[None]:
    """Make a pass of `model` on CUDA as precise and as differentiable as on the CPU, then restore cuDNN's settings.

    By default cuDNN rounds float32 operands to TF32, and whitening would magnify that error a thousandfold. Its RNNs
    have no backward pass in evaluation mode, so PyTorch's own kernels are used while gradients are recorded.
    """
    if get_device(model).type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    previous = cudnn.enabled, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
    if torch.is_grad_enabled() and any(isinstance(module, nn.RNNBase) for module in model.modules()):
        cudnn.enabled = False
    try:
        yield
    finally:
        cudnn.enabled, cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = previous


def find_layer(model: nn.Module, layer: str | nn.Module) -> str:
    """Return the qualified name of `layer` in `model`."""
    for name, module in model.named_modules():
        if layer == name or layer is module:
            return name
    names = [name for name, _ in model.named_modules() if name]
    if len(names) <= MAX_LISTED_LAYERS:
        raise InputError(f"The model has no layer {layer!r}. Its layers are: {', '.join(names)}.")
    closest = difflib.get_close_matches(str(layer), names, MAX_LISTED_LAYERS, cutoff=0)
    raise InputError(f"The model has no layer {layer!r}. Its layers with the closest names are: {', '.join(closest)}.")


def get_device(model: nn.Module) -> torch.device:
    """Return the device of the model's parameters."""
    return next(model.parameters(), torch.empty(0)).device


def _convert_input(model: nn.Module, value: Any, cpu_names: Collection[str]) -> Any:
    """Move `value` to the model's device, and floats to its dtype. Dict entries in `cpu_names` go to the CPU."""
    if isinstance(value, Mapping):
        return {
            name: item.cpu() if name in cpu_names else _convert_input(model, item, ()) for name, item in value.items()
        }
    weight = next(model.parameters(), None)
    if weight is None or not isinstance(value, Tensor):
        return value
    return value.to(weight.device, weight.dtype if value.is_floating_point() else value.dtype)


def _call_model(model: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Run the forward pass with each input on a device that the model accepts.

    An input with one integer per example may hold sequence lengths, which `pack_padded_sequence` requires on the CPU,
    or indices, which an embedding requires on its own device. Only the model can tell, so each placement of these
    inputs is tried in turn. If none works, the error is that of the first, with all inputs on the model's device.
    """
    named_inputs = ChainMap(dict(kwargs), *(dict(value) for value in args if isinstance(value, Mapping)))
    ambiguous_names = [
        name
        for name, value in named_inputs.items()
        if isinstance(value, Tensor) and value.ndim == 1 and not value.is_floating_point()
    ]
    max_cpu_count = 0 if get_device(model).type == "cpu" else len(ambiguous_names)
    errors = []
    for cpu_count in range(max_cpu_count + 1):
        for cpu_names in combinations(ambiguous_names, cpu_count):
            try:
                positional = [_convert_input(model, value, cpu_names) for value in args]
                model(*positional, **_convert_input(model, kwargs, cpu_names))
                return
            except (RuntimeError, TypeError) as error:
                errors.append(error)
    raise errors[0]


def _get_first_tensor(output: Any) -> Tensor | None:
    """Return a layer's main output, by convention the first in a tuple or dict. A scalar loss is skipped."""
    if isinstance(output, PackedSequence):
        return pad_packed_sequence(output, batch_first=True)[0]
    if isinstance(output, Tensor):
        return output if output.ndim else None
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list):
        for item in output:
            if (tensor := _get_first_tensor(item)) is not None:
                return tensor
    return None


def read_layers(model: nn.Module, layers: Sequence[str], /, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
    """Call `model(*args, **kwargs)` only as far as the last of `layers`, and return their outputs in float32.

    A module that the model calls several times is read at its first call, whichever other layers are requested.
    Hooks exist only during the call, and ignore other threads.
    """
    outputs: dict[str, Tensor] = {}
    thread = threading.get_ident()

    def record_output(layer: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if threading.get_ident() != thread or layer in outputs:
            return
        tensor = _get_first_tensor(output)
        if tensor is None:
            raise InputError(f"The layer {layer!r} returns no tensor, but a {type(output).__name__}.")
        # A copy, since the next layer may work in place.
        outputs[layer] = tensor.to(torch.float32, copy=True)
        if outputs.keys() == set(layers):
            raise _StopForwardError

    with ExitStack() as hooks, _use_eval_mode(model), configure_cudnn(model), suppress(_StopForwardError):
        for layer in layers:
            hooks.enter_context(model.get_submodule(layer).register_forward_hook(partial(record_output, layer)))
        _call_model(model, args, kwargs)
    if unused := set(layers) - outputs.keys():
        raise InputError(f"The model's forward pass never calls the layer(s) {', '.join(sorted(unused))}.")
    return outputs
