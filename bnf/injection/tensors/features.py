"""F(x) with the examples along the first axis, whatever the layer's own axis order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.errors import BnfError, InputError
from bnf.injection.hooks import get_device, read_layers
from bnf.injection.tensors.batch import Batch

BATCH_TOLERANCE = 0.05
"""The relative difference allowed between an example's features in two batches. bfloat16 needs a few percent."""


@dataclass(frozen=True)
class FeatureSpec:
    """The batch axis of one layer's output, and the shape of one example's features."""

    shape: list[int]
    batch_axis: int = 0
    """1 for a time-first recurrent layer or transformer."""
    ragged: bool = False
    """A packed layer's output is only as long as the longest sequence of its batch."""

    def to_batch_first(self, output: Tensor, batch_size: int) -> Tensor:
        """Rearrange `output` to shape (batch_size, *shape)."""
        output = output.movedim(self.batch_axis, 0)
        if self.ragged:
            output = functional.pad(output, (0, 0, 0, self.shape[0] - output.shape[1]))
        if list(output.shape) == [batch_size, *self.shape]:
            return output  # Even a reshape that changes nothing can lose the channels-last memory format.
        if output.numel() != batch_size * torch.Size(self.shape).numel():
            raise InputError(f"The inverse was fitted to features of shape {self.shape}, unlike this model's.")
        return output.reshape(batch_size, *self.shape)


def get_compute_device(model: nn.Module) -> torch.device:
    """Return the device for inverses and priors: the model's, or the CPU for MPS, which lacks float64."""
    device = get_device(model)
    return torch.device("cpu") if device.type == "mps" else device


def _read_outputs(model: nn.Module, layers: Sequence[str], batch: Batch) -> dict[str, Tensor]:
    args, kwargs = batch.get_arguments()
    device = get_compute_device(model)
    return {layer: output.to(device) for layer, output in read_layers(model, layers, *args, **kwargs).items()}


def read_features(model: nn.Module, specs: Mapping[str, FeatureSpec], batch: Batch) -> dict[str, Tensor]:
    """Compute the features of each layer in `specs`, of shape (batch, *spec.shape), in one forward pass."""
    outputs = _read_outputs(model, list(specs), batch)
    return {layer: spec.to_batch_first(outputs[layer], len(batch)) for layer, spec in specs.items()}


@torch.no_grad()
def infer_feature_specs(model: nn.Module, layers: Sequence[str], examples: Batch) -> dict[str, FeatureSpec]:
    """Find each layer's batch axis, by comparing its outputs for batches of two and of three examples.

    This is the first forward pass on the data, so it also validates the data and the layers.
    """
    last = len(examples) - 1
    try:
        pair_output = _read_outputs(model, layers, examples[[0, last]])
        triple_output = _read_outputs(model, layers, examples[[last, last, 0]])
    except BnfError:
        raise
    except Exception as error:
        raise InputError(
            f"The model cannot take a batch of floating-point inputs of shape {examples.shape} "
            f"({type(error).__name__}: {error}). For a text model, pass its tokenizer to inject() and fit on strings. "
            "For a model with several inputs, fit on a dict of them."
        ) from error
    return {
        layer: _infer_feature_spec(model, layer, pair_output[layer], triple_output[layer], examples) for layer in layers
    }


def _infer_feature_spec(
    model: nn.Module, layer: str, pair_output: Tensor, triple_output: Tensor, examples: Batch
) -> FeatureSpec:
    sizes = zip(pair_output.shape, triple_output.shape, strict=False)
    growing_axes = [axis for axis, (two, three) in enumerate(sizes) if two != three]
    if len(growing_axes) != 1 or 3 * pair_output.numel() != 2 * triple_output.numel():
        raise InputError(f"The output of the layer {layer!r} has no axis for the examples. Choose another layer.")
    axis = growing_axes[0]
    axis_size, *shape = pair_output.movedim(axis, 0).shape
    if axis_size > 2:  # The layer has folded another axis, such as time, into that of the examples.
        shape = [axis_size // 2, *shape]

    # Only a recurrent layer that was given a packed batch can be shorter than its input.
    ragged = isinstance(model.get_submodule(layer), nn.RNNBase) and axis == 0 and len(shape) == 2
    if ragged:
        shape[0] = max(shape[0], examples.shape[0])
    spec = FeatureSpec(shape, axis, ragged)

    first, repeated = spec.to_batch_first(pair_output, 2)[0], spec.to_batch_first(triple_output, 3)[2]
    if not first.isfinite().all():
        raise InputError(f"The output of the layer {layer!r} is not finite for these inputs.")
    if (first - repeated).norm() > BATCH_TOLERANCE * first.norm():
        raise InputError(
            f"What the layer {layer!r} gives for one example depends on the rest of the batch, or on chance. If the "
            "model takes time first, wrap it in a module that takes the examples first and transposes them."
        )
    return spec


def is_valid_batch(model: nn.Module, layers: Sequence[str], batch: Batch) -> bool:
    """Whether the model accepts `batch`, with its first axis as the batch axis."""
    try:
        infer_feature_specs(model, layers, batch.with_input(batch.x.float()))
    except InputError:
        return False
    return True
