"""Conversion between a data frame and a tensor with one float for each cell: NaN if missing, a code for a category."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from bnf.errors import InputError

UNKNOWN = -1
"""The code of a category that was not in the training data. It is also pandas' code for NaN."""
MAX_CATEGORIES = 256
"""A column with more distinct values is an identifier or free text."""


def _to_json_value(category: Any) -> Any:
    """Convert what JSON cannot hold, such as the intervals of `pd.cut`, to a string."""
    return category if isinstance(category, str | int | float) else str(category)


@dataclass(frozen=True)
class Column:
    """The name and the type that a column had in the training data."""

    name: str
    dtype: str
    """`bool`, `int64`, `float64` or `category`."""
    categories: list[Any] | None = None
    ordered: bool = False
    two_values: list[float] | None = None
    """The exact values of a float column that has only two, which float32 would round."""
    numbered: bool = False
    """Whether the column's label is the integer `int(name)`."""

    @classmethod
    def infer(cls, cells: pd.Series) -> "Column":
        """Describe `cells`, or raise an `InputError` if they are neither numbers nor a few categories."""
        name, present = str(cells.name), cells.dropna().infer_objects()
        create = partial(cls, name, numbered=types.is_integer(cells.name))
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            if types.is_bool_dtype(present) or types.is_integer_dtype(present):
                return create("bool" if types.is_bool_dtype(present) else "int64")
            if types.is_float_dtype(present) or present.empty:
                values = present.unique()
                return create("float64", two_values=sorted(values.tolist()) if len(values) == 2 else None)
            if not types.is_string_dtype(present):
                raise InputError(
                    f"The column {name!r} holds neither numbers nor categories, but {types.infer_dtype(present)} "
                    "values. Convert it or leave it out."
                )
        categorical = pd.Categorical(cells)
        if len(categorical.categories) > MAX_CATEGORIES:
            raise InputError(
                f"The column {name!r} has {len(categorical.categories):,} different values, and a category may have "
                f"{MAX_CATEGORIES}. Leave out identifiers and free text."
            )
        return create("category", list(map(_to_json_value, categorical.categories)), categorical.ordered)

    def encode(self, cells: pd.Series) -> np.ndarray:
        """Convert `cells` to floats."""
        if self.categories is None:
            try:
                return cells.to_numpy(dtype=float, na_value=np.nan)
            except (TypeError, ValueError) as error:
                raise InputError(f"The column {self.name!r} held numbers in fitting, but not now: {error}") from error
        codes = {category: code for code, category in enumerate(self.categories)}
        return np.array(
            [np.nan if pd.isna(cell) else codes.get(_to_json_value(cell), UNKNOWN) for cell in cells], float
        )

    def decode(self, values: Tensor) -> pd.Series:
        """Invert `encode`. Booleans and integers with missing values are returned as floats."""
        numbers, label = values.detach().double().numpy(), int(self.name) if self.numbered else self.name
        if self.categories is not None:
            codes = np.nan_to_num(numbers, nan=UNKNOWN).astype(int)
            return pd.Series(pd.Categorical.from_codes(codes, self.categories, self.ordered), name=label)
        floats = pd.Series(numbers, name=label).replace({float(np.float32(x)): x for x in self.two_values or []})
        converted = floats.fillna(0).astype(self.dtype)
        return converted if (converted == floats).all() else floats


def infer_columns(frame: pd.DataFrame) -> list[Column]:
    """Describe each column of `frame`."""
    return [Column.infer(cells) for _, cells in frame.items()]


def encode_frame(frame: pd.DataFrame, columns: list[Column]) -> Tensor:
    """Convert `frame` to shape (rows, columns). Columns are matched by name, and any others are ignored."""
    cells = {str(label): series for label, series in frame.items()}
    if len(cells) < frame.shape[1]:
        raise InputError("Two columns of the data frame have the same name.")
    if absent_names := [column.name for column in columns if column.name not in cells]:
        raise InputError(f"The data frame lacks the column(s) {', '.join(absent_names)}, which were there in fitting.")
    return torch.from_numpy(np.stack([column.encode(cells[column.name]) for column in columns], axis=1)).float()


def decode_frame(values: Tensor, columns: list[Column]) -> pd.DataFrame:
    """Invert `encode_frame`."""
    return pd.concat([column.decode(cells) for column, cells in zip(columns, values.T, strict=True)], axis=1)


def update_frame(frame: pd.DataFrame, before: Tensor, after: Tensor, columns: list[Column]) -> pd.DataFrame:
    """Return a copy of `frame` in which only the cells that differ between `before` and `after` are rewritten."""
    updated, labels = frame.copy(), {str(label): label for label in frame.columns}
    for column, values, is_changed in zip(columns, after.T, ((before != after) & ~before.isnan()).T, strict=True):
        if is_changed.any():
            label = labels[column.name]
            updated[label] = _replace_cells(
                frame[label], is_changed.numpy(), column.decode(values[is_changed]).tolist()
            )
    return updated


def _replace_cells(cells: pd.Series, mask: np.ndarray, new_cells: list[Any]) -> pd.Series:
    """Keep the dtype of `cells`, unless it cannot hold `new_cells`."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        categories = {_to_json_value(category): category for category in cells.cat.categories}
        updated = cells.cat.add_categories(sorted(set(new_cells) - categories.keys()))
        updated[mask] = [categories.get(cell, cell) for cell in new_cells]
        return updated
    updated = cells.astype(object)
    updated[mask] = new_cells
    try:
        narrowed = updated.astype(cells.dtype)
    except (TypeError, ValueError, OverflowError):
        return updated.infer_objects()
    return narrowed if narrowed[mask].tolist() == new_cells else updated.infer_objects()
