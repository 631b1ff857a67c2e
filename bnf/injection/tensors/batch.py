"""`Batch`, and its collation from tensors, arrays, dicts, lists of rows, Datasets and DataLoaders."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from numbers import Number
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from tqdm import tqdm

from bnf.errors import InputError

LABEL_KEYS = {"label", "labels", "target", "targets", "y"}
"""Diagnosis has no labels, so fitting must not pass these entries of a dict to the model either."""
PROGRESS_DELAY_SECONDS = 0.5


@dataclass(frozen=True)
class Batch:
    """Any number of examples, along the first axis of every tensor."""

    x: Tensor
    """The input that is diagnosed."""
    keyword: str | None = None
    """The parameter name of `x`, or None if it is the model's only argument."""
    context: Mapping[str, Tensor] = field(default_factory=dict)
    """Further keyword inputs, such as masks and lengths, which are passed to the model unchanged."""
    as_dict: bool = False
    """Whether the model takes the named inputs as one dict."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice | list[int]) -> Self:
        return replace(self, x=self.x[rows], context={name: value[rows] for name, value in self.context.items()})

    @property
    def shape(self) -> list[int]:
        """The shape of one example."""
        return list(self.x.shape[1:])

    def with_input(self, x: Tensor) -> Self:
        """Return a copy with another `x` and the same context."""
        return replace(self, x=x)

    def split(self, size: int) -> Iterator[Self]:
        """Yield consecutive batches of at most `size` examples."""
        for start in range(0, len(self), size):
            yield self[start : start + size]

    def sample(self, count: int) -> Self:
        """Sample at most `count` examples without replacement."""
        return self[torch.randperm(len(self))[:count]]

    def get_arguments(self) -> tuple[list[Any], dict[str, Tensor]]:
        """Return the positional and the keyword arguments of the model's forward pass."""
        if self.keyword is None:
            return [self.x], {}
        named_inputs = {self.keyword: self.x, **self.context}
        return ([named_inputs], {}) if self.as_dict else ([], named_inputs)


def collate_inputs(model: nn.Module, data: Any, is_batch: Callable[[Batch], bool]) -> Batch:
    """Collect all examples in `data`. `is_batch` decides whether the items of a list are batches or single examples."""
    if isinstance(data, Batch):
        return data
    if isinstance(data, Mapping) or hasattr(data, "shape"):
        examples = _bind_inputs(model, data)
    else:
        examples = _concatenate_items(model, data, is_batch)
    if examples.x.ndim < 2 or not examples.x.numel():
        raise InputError("Inputs must be a batch, with the examples along the first axis. For one, pass [example].")
    if any(value.shape[:1] != examples.x.shape[:1] for value in examples.context.values()):
        raise InputError("Every input in a dict must have one entry for each example, along its first axis.")
    return examples if examples.x.is_floating_point() else examples.with_input(examples.x.float())


def _to_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    try:
        if isinstance(value, pd.DataFrame | pd.Series):
            value = value.to_numpy(dtype=float, na_value=np.nan)
        array = np.array(value, order="C")
        # None among numbers gives the dtype `object`, and converts to NaN.
        return torch.from_numpy(array.astype(float) if array.dtype == object else array)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Inputs must be numbers of one shape, and this {type(value).__name__} is not. For texts, pass the model's "
            "tokenizer to inject(); for categories, use a data frame; pad sequences to one length."
        ) from error


def _bind_inputs(model: nn.Module, item: Any) -> Batch:
    """Match one tensor, or the entries of a dict, to the parameters of `model.forward`."""
    parameters = inspect.signature(model.forward).parameters
    if not isinstance(item, Mapping):
        first = next(iter(parameters.values()), None)
        keyword = first.name if first is not None and first.kind is first.KEYWORD_ONLY else None
        return Batch(_to_tensor(item), keyword)

    input_names = [name for name in item if name not in LABEL_KEYS and _is_numeric(item[name])]
    accepted_names = [name for name in parameters if name in input_names]
    tensors = {name: _to_tensor(item[name]) for name in accepted_names or input_names}
    if not tensors:
        raise InputError(f"None of the entries {', '.join(map(str, item))} holds numbers for the model.")
    float_names = [name for name, tensor in tensors.items() if tensor.is_floating_point()]
    keyword = (float_names or list(tensors))[0]
    x = tensors.pop(keyword)
    has_var_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return Batch(x, keyword, tensors, as_dict=not accepted_names and not has_var_keyword)


def _is_numeric(value: Any) -> bool:
    """False for metadata such as file names, which a DataLoader's dicts often include."""
    if isinstance(value, list | tuple):
        return bool(value) and _is_numeric(value[0])
    return isinstance(value, Tensor | np.ndarray | np.generic | pd.DataFrame | Number)


def _drop_label(item: Any) -> Any:
    """Return the inputs of an (inputs, labels) pair. A list of numbers is a row, and a list of lists one example."""
    if not isinstance(item, tuple | list) or not item:
        return item
    is_pair = isinstance(item[0], Mapping) or getattr(item[0], "ndim", 0) > 0
    return item[0] if is_pair else item


def _iterate_items(data: Any) -> Iterable[Any]:
    if isinstance(data, Dataset) and not isinstance(data, IterableDataset):
        return (data[index] for index in range(len(data)))  # type: ignore[arg-type]
    if not isinstance(data, Iterable):
        raise InputError(f"Inputs must be a batch of examples, not a {type(data).__name__}.")
    return data


def _concatenate_items(model: nn.Module, data: Any, is_batch: Callable[[Batch], bool]) -> Batch:
    items = tqdm(_iterate_items(data), desc="reading", delay=PROGRESS_DELAY_SECONDS, leave=False)
    parts = [_bind_inputs(model, _drop_label(item)) for item in items]
    if not parts:
        raise InputError("There are no inputs.")
    first = parts[0]
    are_batches = first.x.ndim >= 2 and (isinstance(data, DataLoader) or is_batch(first))
    join = torch.cat if are_batches else torch.stack
    try:
        context = {name: join([part.context[name] for part in parts]) for name in first.context}
        return replace(first, x=join([part.x for part in parts]), context=context)
    except (KeyError, RuntimeError) as error:
        raise InputError(f"The examples must all have one shape. Resize or pad them. ({error})") from error
