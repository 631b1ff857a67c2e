"""The variables of a row, numeric and categorical, and the transforms of the numeric ones.

A categorical variable is a category column, a two-valued column, or a run of adjacent one-hot columns. One-hot columns
must form one variable, or each would predict the others.

In this package, `values` has shape (rows, columns). A `row` has shape (rows, variables): the numeric variables, and
then the index of each categorical variable's category.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.injection.tensors.level import BINS_PER_STD, MIN_RESOLUTION

MAGNITUDE_TOLERANCE, RANGE_TOLERANCE = 1e-4, 1e-3
"""A value matches a category within both fractions of its column. The second keeps 10001 and 10002 distinct."""
STANDARD, LOGARITHMIC = SCALES = range(2)
"""Sums of columns are linear on the standard scale. Products and powers are linear on the logarithmic one."""
LOGISTIC_SCALE = math.sqrt(3) / math.pi
"""Gives a logistic distribution a standard deviation of 1."""
MAX_LOG_WIDTH = 7.0
"""Limits a network's change to a logistic's scale, which prevents overflow on an outlier."""
ORIGIN_DISTANCES = 2 ** (torch.arange(-12, 13) / 2)
"""The candidate distances of a logarithm's origin from a column's range, in standard deviations."""
SOFTNESS_FRACTION = 0.25
"""Within this fraction of that distance from the origin, asinh is linear, and so is defined for any value."""


def compute_nan_std(values: Tensor) -> Tensor:
    """Compute the standard deviation of each column, ignoring NaN."""
    return (values - values.nanmean(0)).square().nanmean(0).sqrt()


def compute_log_logistic_mass(lower: Tensor, upper: Tensor) -> Tensor:
    """Compute log(sigmoid(upper) - sigmoid(lower)), in a form that is stable in the tails."""
    width = (upper - lower).clamp(min=1e-12)
    return functional.logsigmoid(upper) + functional.logsigmoid(-lower) + (-torch.expm1(-width)).log()


def gather_log_probability(log_numbers: Tensor, log_categories: Sequence[Tensor], row: Tensor) -> Tensor:
    """Append to `log_numbers` the entry for `row` in each of `log_categories`, of shape (rows, categories)."""
    pairs = zip(log_categories, row[:, log_numbers.shape[1] :].long().T, strict=True)
    return torch.cat([log_numbers, *(table.take_along_dim(indices[:, None], 1) for table, indices in pairs)], dim=1)


def append_modes(numbers: Tensor, log_categories: Sequence[Tensor]) -> Tensor:
    """Return the row that has `numbers` and the likeliest categories."""
    return torch.column_stack([numbers, *(table.argmax(1) for table in log_categories)])


def group_by_mask(masks: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Return each distinct row of `masks`, with the indices of the rows that equal it."""
    distinct, inverse = masks.unique(dim=0, return_inverse=True)
    return [(mask, (inverse == index).nonzero()[:, 0]) for index, mask in enumerate(distinct)]


def _list_patterns(cells: Tensor) -> list[list[float]]:
    return cells[~cells.isnan().any(1)].unique(dim=0).tolist()


def _is_one_hot(cells: Tensor) -> bool:
    return bool((cells == cells.amax(0)).sum(1).max() == 1 and not cells.isnan().any())


class CategoricalVariable(NamedTuple):
    """Columns that together take one of a few `patterns` of values, of shape (categories, columns)."""

    columns: list[int]
    patterns: Tensor

    @property
    def ranges(self) -> Tensor:
        """The range of each column, or 1 for a constant one."""
        ranges = self.patterns.amax(0) - self.patterns.amin(0)
        return torch.where(ranges > 0, ranges, 1.0)

    def parse(self, values: Tensor) -> Tensor:
        """Return the index of the pattern that each row of `values` matches, or NaN if it matches none."""
        cells = values[:, self.columns].detach().float()
        nearest = torch.cdist(cells, self.patterns, p=1).argmin(1)
        tolerance = (RANGE_TOLERANCE * self.ranges).minimum(MAGNITUDE_TOLERANCE * self.patterns.abs().amax(0))
        return torch.where(((cells - self.patterns[nearest]).abs() <= tolerance).all(1), nearest, torch.nan)


class Variables:
    """Converts between `values` and a `row`."""

    def __init__(self, numbers: list[int], choices: list[dict[str, Any]]) -> None:
        """`numbers` lists the numeric columns, and `choices` has the fields of each `CategoricalVariable`."""
        self.settings = {"numbers": numbers, "choices": choices}
        self.numeric_columns = numbers
        self.categorical = [CategoricalVariable(one["columns"], torch.tensor(one["patterns"])) for one in choices]
        self.numeric_count, self.count = len(numbers), len(numbers) + len(choices)
        self.category_counts = [len(variable.patterns) for variable in self.categorical]

        # The variable of each column, and of each column of `to_design_matrix`.
        groups = [[column] for column in numbers] + [variable.columns for variable in self.categorical]
        self.by_column = torch.empty(sum(map(len, groups)), dtype=torch.long)
        for variable, columns in enumerate(groups):
            self.by_column[columns] = variable
        self.by_input = torch.repeat_interleave(torch.tensor([1] * len(numbers) + self.category_counts))

    @classmethod
    def infer(cls, values: Tensor, category_columns: Collection[int]) -> Self:
        """Infer the variables from clean `values`, given the columns that are known to hold category codes."""
        numbers: list[int] = []
        groups: list[list[int]] = []
        for column in range(values.shape[1]):
            follows_binary = column > 0 and column - 1 not in (*numbers, *category_columns)
            if column in category_columns:
                groups.append([column])
            elif len(_list_patterns(values[:, [column]])) != 2:
                numbers.append(column)
            elif follows_binary and _is_one_hot(values[:, [*groups[-1], column]]):
                groups[-1].append(column)
            else:
                groups.append([column])
        return cls(numbers, [{"columns": group, "patterns": _list_patterns(values[:, group])} for group in groups])

    def parse(self, values: Tensor) -> Tensor:
        """Convert `values` to a row, with NaN for a missing value and for a category that fitting did not see."""
        return torch.column_stack([values[:, self.numeric_columns], *(one.parse(values) for one in self.categorical)])

    def to_values(self, row: Tensor) -> Tensor:
        """Invert `parse`, for a `row` without NaN."""
        values = row[:, self.by_column]
        for index, (columns, patterns) in enumerate(self.categorical, self.numeric_count):
            values[:, columns] = patterns[row[:, index].long()]
        return values

    def to_columns(self, numeric: Tensor) -> Tensor:
        """Arrange one value for each numeric variable by column, with 0 for the categorical columns."""
        return functional.pad(numeric, (0, len(self.categorical)))[self.by_column]

    def to_design_matrix(self, numbers: Tensor, row: Tensor) -> Tensor:
        """Append the one-hot encoding of the categories of `row` to `numbers`."""
        categories = row[:, self.numeric_count :].long().T
        return torch.cat([numbers, *map(functional.one_hot, categories, self.category_counts)], dim=1)

    def expand_mask(self, mask: Tensor) -> Tensor:
        """Extend `mask`, of shape (rows, columns), to all columns of each variable that it touches."""
        return mask.float() @ (self.by_column == self.by_column[:, None]).float() > 0


class Scales(nn.Module):
    """Maps each numeric variable to both `SCALES`. The logarithmic one is asinh((z - origin) / softness)."""

    lowest: Tensor
    highest: Tensor
    whole: Tensor
    """Whether the column holds only integers."""
    resolution: Tensor
    """The quantization step, which converts densities to probabilities."""
    centre: Tensor
    spread: Tensor
    origin: Tensor
    softness: Tensor
    log_centre: Tensor
    log_spread: Tensor

    def __init__(self, count: int) -> None:
        super().__init__()
        for name in Scales.__annotations__:
            self.register_buffer(name, torch.ones(count, dtype=torch.bool if name == "whole" else torch.float32))

    def fit(self, numbers: Tensor) -> None:
        """Fit the statistics to clean `numbers`, and select the origin that minimizes each column's skewness."""
        filled = torch.where(numbers.isnan(), numbers.nanmedian(0).values, numbers)
        self.lowest, self.highest = filled.amin(0), filled.amax(0)
        varies = self.lowest < self.highest
        self.whole = (filled == filled.round()).all(0) & varies
        self.centre = numbers.nanmean(0)
        # A constant column still needs a step that float32 can represent next to its value.
        min_step = MIN_RESOLUTION * self.centre.abs().clamp(min=1)
        self.spread = torch.where(varies, compute_nan_std(numbers), BINS_PER_STD**2 * min_step)
        self.resolution = (self.spread / BINS_PER_STD).maximum(self.whole.float())

        standard, lowest, highest = ((x - self.centre) / self.spread for x in (numbers, self.lowest, self.highest))
        origins = torch.cat([lowest - ORIGIN_DISTANCES[:, None], highest + ORIGIN_DISTANCES[:, None]])
        softnesses = SOFTNESS_FRACTION * ORIGIN_DISTANCES.repeat(2)
        skews = []
        for origin, softness in zip(origins, softnesses, strict=True):
            logs = ((standard - origin) / softness).asinh()
            skews.append(((logs - logs.nanmean(0)) / compute_nan_std(logs)).pow(3).nanmean(0).abs())
        best = torch.stack(skews).nan_to_num(math.inf).argmin(0)
        self.origin, self.softness = origins.gather(0, best[None])[0], softnesses[best]
        logs = ((standard - self.origin) / self.softness).asinh()
        self.log_centre, self.log_spread = logs.nanmean(0), torch.where(varies, compute_nan_std(logs), 1.0)

    def forward(self, row: Tensor) -> Tensor:
        """Standardize the numeric variables of `row` on each scale, giving shape (rows, variables, scales)."""
        standard = (row[:, : len(self.centre)] - self.centre) / self.spread
        logs = ((standard - self.origin) / self.softness).asinh()
        return torch.stack([standard, (logs - self.log_centre) / self.log_spread], dim=2)

    def invert(self, scaled: Tensor) -> Tensor:
        """Map each value of `scaled`, of shape (rows, variables, scales), back from its own scale."""
        standard, logs = scaled.unbind(2)
        from_logs = (logs * self.log_spread + self.log_centre).sinh() * self.softness + self.origin
        return torch.stack([standard, from_logs], dim=2) * self.spread[:, None] + self.centre[:, None]

    def compute_bin_edges(self, row: Tensor) -> tuple[Tensor, Tensor]:
        """Return the lower and the upper edge of the quantization bin around each number, on both scales."""
        numbers = row[:, : len(self.centre)]
        return self(numbers - self.resolution / 2), self(numbers + self.resolution / 2)

    def project(self, numbers: Tensor) -> Tensor:
        """Clamp `numbers` to the training range, and round the integer columns."""
        numbers = numbers.clamp(self.lowest, self.highest)
        return torch.where(self.whole, numbers.round(), numbers)
