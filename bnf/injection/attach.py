"""`inject`, which attaches Back-N-Forth to a user's model and selects the modality for its data."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from torch import nn

from bnf.core import Diagnosis, Reduction
from bnf.errors import InputError, ModelError
from bnf.injection.hooks import find_layer
from bnf.injection.injected import Injected
from bnf.injection.modality import FitOptions, Modality
from bnf.injection.rows.modality import Encode, Rows, is_row_shape
from bnf.injection.tensors.batch import collate_inputs
from bnf.injection.tensors.densities import CustomDensities, Density
from bnf.injection.tensors.features import is_valid_batch
from bnf.injection.tensors.modality import Vectors
from bnf.injection.tensors.pixels.modality import Pixels, is_image_shape


class AutoInjected(Injected[Any, Any, Any, Diagnosis]):
    """Selects `Rows`, `Pixels` or `Vectors` from the data of `fit`, or from the file of `load`."""

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[str],
        densities: CustomDensities,
        encode: Encode | None,
        reduction: Reduction | None,
    ) -> None:
        super().__init__(model, layers, Vectors(model, densities), reduction)
        self._densities, self._encode = densities, encode

    def _select_modality_for_data(self, data: Any, options: FitOptions) -> tuple[Modality, Any]:
        # The inverse for rows models errors in single cells, and cannot learn another corruption.
        is_customized = self._densities.is_set or options.corrupt is not None
        is_frame = isinstance(data, pd.DataFrame)
        if self._encode is not None and (is_customized or not is_frame):
            raise InputError("`encode` needs a data frame, and cannot be used with `inverse`, `prior` or `corrupt`.")
        if is_frame and not is_customized and (self._encode is not None or is_row_shape([data.shape[1]])):
            return Rows(self.model, self._encode), data

        examples = collate_inputs(self.model, data, lambda item: is_valid_batch(self.model, self.layers, item))
        if is_image_shape(examples.shape):
            return Pixels(self.model, self._densities), examples
        if is_row_shape(examples.shape) and not is_customized:
            return Rows(self.model), examples
        return Vectors(self.model, self._densities), examples

    def _select_modality_by_name(self, name: str) -> Modality:
        if name == Pixels.name:
            return Pixels(self.model, self._densities)
        if name == Rows.name:
            return Rows(self.model, self._encode)
        if name == Vectors.name:
            return Vectors(self.model, self._densities)
        raise ModelError(f"These weights are for {name}. Pass the model's tokenizer to inject().")


def inject(
    model: nn.Module,
    layer: str | nn.Module | Sequence[str | nn.Module],
    *,
    encode: Encode | None = None,
    tokenizer: Any = None,
    inverse: Density | None = None,
    prior: Density | None = None,
    reduction: Reduction | None = None,
) -> Injected:
    """Attach Back-N-Forth to a model. Call `fit` and `calibrate` on the result, or `load`.

    Args:
        model: Any PyTorch model. Its weights, mode and outputs are not modified.
        layer: One layer or several, by name or as modules.
        encode: For data frames: a function from a frame of rows to the model's input, such as your scaler.
        tokenizer: With a Hugging Face text model, its tokenizer. The inputs are then lists of strings.
        inverse: A custom P(x | F(x)), instead of the modality's.
        prior: A custom P0(x).
        reduction: How the parts' ITR becomes an input's. The default is `mean` for images, and otherwise `inf`.

    Returns:
        An `Injected`, which has yet to be fitted or loaded. Calling it calls the model.

    Raises:
        InputError: The model has no such layer, or the options are incompatible.
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"inject() reads the layers of a torch.nn.Module, and cannot use a {type(model).__name__}.")
    layers = [find_layer(model, item) for item in ([layer] if isinstance(layer, str | nn.Module) else layer)]
    densities = CustomDensities(inverse, prior)
    if tokenizer is not None:
        if densities.is_set or encode:
            raise InputError("With a tokenizer, `inverse`, `prior` and `encode` do not apply.")
        from bnf.injection.words import Words  # Only text models need the lexicon and its libraries.

        return Injected(model, layers, Words.for_model(model, tokenizer, layers), reduction)
    if densities.is_set and len(layers) > 1:
        raise InputError("Name exactly one layer when you pass `inverse` or `prior`.")
    return AutoInjected(model, layers, densities, encode, reduction)
