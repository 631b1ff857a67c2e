"""Rows of a table, as a data frame or as a tensor of shape (rows, columns). Their parts are the columns."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from tqdm import tqdm

from bnf.core import Diagnosis, Reduction
from bnf.errors import InputError, ModelError
from bnf.injection.hooks import get_device
from bnf.injection.modality import Ascent, FitOptions, Judge, RepairOptions, RoundTrip
from bnf.injection.rows.frames import UNKNOWN, Column, decode_frame, encode_frame, infer_columns, update_frame
from bnf.injection.rows.level import RowLevel
from bnf.injection.rows.variables import Variables
from bnf.injection.tensors import ascent
from bnf.injection.tensors.batch import Batch, collate_inputs
from bnf.injection.tensors.features import FeatureSpec, infer_feature_specs, read_features
from bnf.injection.tensors.modality import build_diagnoses

type Encode = Callable[[pd.DataFrame], Any]
"""Takes rows as a data frame, and returns the model's input: a tensor, an array, a data frame or a dict of them."""

STEP_COUNT, TRAINING_BATCH_SIZE = 500, 128
INFERENCE_BATCH_SIZE = 1024
MAX_COLUMNS = 256
"""Each column has a network over all the others, so the cost is quadratic."""
MIN_ROWS, MAX_ROWS = 5, 16_000
MAX_FEATURE_VALUES = 2**25
"""The features of the training rows are kept in memory, so a very wide layer is fitted on fewer than `MAX_ROWS`."""
STEP_SIZES = (0.5, 0.5, 0.5, 1.0)
"""The last is a full step, since even a sixteenth of an error is anomalous in a column that others determine."""


@dataclass(frozen=True)
class RowBatch(Batch):
    """Validated rows, with the data frame that they came from, if any."""

    frame: pd.DataFrame | None = None


def is_row_shape(shape: list[int]) -> bool:
    """Whether an example of this `shape` is a row."""
    return len(shape) == 1 and shape[0] <= MAX_COLUMNS


class Rows:
    """The model receives one float for each cell, or the result of `encode`."""

    name = "rows"
    reduction: Reduction = "inf"

    def __init__(self, model: nn.Module, encode: Encode | None = None) -> None:
        self.model, self.encode = model, encode
        self.columns: list[Column] = []
        """Empty unless the levels were fitted on a data frame."""
        self.fill_values: list[float | None] = []
        """For each column, what the model receives instead of a missing value. None passes NaN."""

    def _collate(self, data: Any) -> Batch:
        return collate_inputs(self.model, data, is_batch=lambda item: item.x.ndim == 2)

    def _check_cells(self, is_invalid: Tensor, problem: str) -> None:
        if is_invalid.any():
            row, column = is_invalid.nonzero()[0].tolist()[:2]
            name = repr(self.columns[column].name) if self.columns else f"number {column}"
            raise InputError(problem.format(row=row, column=name))

    def examples(self, data: Any) -> RowBatch:
        """Convert `data` to floats. A data frame's columns are matched by name if `fit` was given a data frame too."""
        if isinstance(data, RowBatch):
            return data
        frame = data if isinstance(data, pd.DataFrame) and (self.columns or not self.fill_values) else None
        batch = self._collate(data if frame is None else encode_frame(frame, self.columns or infer_columns(frame)))
        rows = RowBatch(**vars(batch.with_input(batch.x.to("cpu", torch.float32))), frame=frame)
        if self.fill_values and rows.shape != [len(self.fill_values)]:
            raise InputError(f"Expected rows of shape [{len(self.fill_values)}], but got {list(rows.x.shape)}.")
        self._check_cells(rows.x.isinf(), "Row {row} has an infinite value in the column {column}.")
        return rows

    def batches(self, examples: RowBatch) -> Iterator[RowBatch]:
        """Yield the rows in order."""
        return examples.split(INFERENCE_BATCH_SIZE)

    def _to_model_input(self, batch: Batch) -> Batch:
        """Fill the missing values and the unseen categories of `batch`, and apply `encode`."""
        values = batch.x
        if self.columns:
            is_category = torch.tensor([column.categories is not None for column in self.columns])
            values = values.masked_fill(is_category & (values == UNKNOWN), torch.nan)
        values = torch.where(values.isnan(), torch.from_numpy(np.array(self.fill_values, np.float32)), values)
        if self.encode is None:
            return batch.with_input(values)
        return self._collate(self.encode(decode_frame(values, self.columns)))

    def _probe_model(self, clean: Batch, variables: Variables, layers: Sequence[str]) -> dict[str, FeatureSpec]:
        """Infer the feature specs, and set `fill_values` to medians and modes unless the model accepts NaN."""
        numbers, categories = variables.parse(clean.x).tensor_split([variables.numeric_count], dim=1)
        modes = [indices[~indices.isnan()].mode().values for indices in categories.T]
        typical = torch.cat([numbers.nanmedian(0).values, torch.tensor(modes)])
        self.fill_values = imputed = variables.to_values(typical[None])[0].tolist()
        specs = infer_feature_specs(self.model, layers, self._to_model_input(clean[:INFERENCE_BATCH_SIZE]))
        if (has_nan := clean.x.isnan().any(0)).any():
            self.fill_values = [None if is_nan else value for is_nan, value in zip(has_nan, imputed, strict=True)]
            probe = clean[:2].with_input(clean.x[:2].masked_fill(has_nan, torch.nan))
            try:
                infer_feature_specs(self.model, layers, self._to_model_input(probe))
            except (ValueError, TypeError):
                self.fill_values = imputed
        return specs

    def _read_features(self, batch: Batch, levels: Mapping[str, RowLevel]) -> dict[str, Tensor]:
        specs = {layer: level.feature_spec for layer, level in levels.items()}
        features = read_features(self.model, specs, self._to_model_input(batch))
        return {layer: output.cpu() for layer, output in features.items()}

    @torch.no_grad()
    def _read_all_features(self, rows: RowBatch, levels: Mapping[str, RowLevel], name: str) -> dict[str, Tensor]:
        parts = [self._read_features(batch, levels) for batch in tqdm(list(self.batches(rows)), name, unit="batch")]
        return {layer: torch.cat([part[layer] for part in parts]) for layer in levels}

    def fit(self, examples: RowBatch, layers: Sequence[str], options: FitOptions[RowLevel]) -> dict[str, RowLevel]:
        """Train the prior and both stages of the inverse, for each layer."""
        self.columns = [] if examples.frame is None else infer_columns(examples.frame)
        rows = examples.with_input(examples.x.detach())
        if len(rows) < MIN_ROWS:
            raise InputError(f"Fitting needs at least {MIN_ROWS} rows, and works well with hundreds.")
        if not is_row_shape(rows.shape):
            raise InputError(f"A table may have {MAX_COLUMNS} columns, and this has {rows.shape[0]:,}.")
        self._check_cells(rows.x.isnan().all(0)[None], "The column {column} has only missing values. Leave it out.")
        variables = Variables.infer(rows.x, [index for index, column in enumerate(self.columns) if column.categories])
        specs = self._probe_model(rows, variables, layers)
        levels = {layer: RowLevel(variables, spec) for layer, spec in specs.items()}
        for level in levels.values():
            level.fit_prior(rows.x)

        row_count = min(MAX_ROWS, *(MAX_FEATURE_VALUES // math.prod(spec.shape) for spec in specs.values()))
        clean = rows.sample(row_count)
        repeated = clean[torch.arange(row_count) % len(clean)]
        corrupted = repeated.with_input(levels[layers[0]].corrupt(repeated.x))
        clean_features = self._read_all_features(clean, levels, "clean rows")
        corrupted_features = self._read_all_features(corrupted, levels, "corrupted rows")
        steps, batch_size = options.steps or STEP_COUNT, options.batch_size or TRAINING_BATCH_SIZE
        for layer, level in levels.items():
            level.fit_read_out(corrupted.x, corrupted_features[layer], steps, batch_size)
            level.fit_conditionals(clean.x, clean_features[layer], steps, batch_size)
        return levels

    def forth(self, batch: RowBatch, levels: Mapping[str, RowLevel]) -> dict[str, Tensor]:
        """Compute each layer's features, on the CPU."""
        level = next(iter(levels.values()))  # All levels have the same scales.
        return self._read_features(batch.with_input(level.clip_outliers(batch.x)), levels)

    def back(self, batch: RowBatch, level: RowLevel, features: Tensor) -> RoundTrip[Diagnosis]:
        """Diagnose each row, with its columns as the parts."""
        log_inverse, log_prior, estimate = level(batch.x, features.cpu())
        diagnoses = build_diagnoses(log_inverse, log_prior, [column.name for column in self.columns] or None)
        return ascent.TensorRoundTrip(diagnoses, estimate, log_inverse - log_prior)

    def repair[Judged: Diagnosis](
        self, examples: RowBatch, layer: str, level: RowLevel, judge: Judge[Judged], options: RepairOptions
    ) -> Ascent[Judged]:
        """Move only the anomalous cells. A data frame is returned as data frames, with its index and dtypes."""
        ascents = [_repair_batch(batch, level, judge, options) for batch in self.batches(examples)]
        if examples.frame is None:
            return ascent.concatenate_ascents(ascents, get_device(self.model))
        result = ascent.concatenate_ascents(ascents, examples.x.device)
        return replace(
            result, inputs=[update_frame(examples.frame, examples.x, x, self.columns) for x in result.inputs]
        )

    def settings(self, levels: Mapping[str, RowLevel]) -> dict[str, Any]:
        """Return the columns, their fill values, the variables and the feature spec of each layer."""
        return {
            "columns": [asdict(column) for column in self.columns] or None,
            "fillers": self.fill_values,
            "encoded": self.encode is not None,
            "variables": next(iter(levels.values())).variables.settings,
            "taps": {layer: asdict(level.feature_spec) for layer, level in levels.items()},
        }

    def build(self, layers: Sequence[str], settings: dict[str, Any]) -> dict[str, RowLevel]:
        """Load the columns from `settings`, and build untrained levels for them."""
        if settings["encoded"] != (self.encode is not None):
            raise ModelError("Pass the same `encode` to inject() as when these weights were fitted, or none if none.")
        self.columns = [Column(**column) for column in settings["columns"] or []]
        self.fill_values = settings["fillers"]
        variables = Variables(**settings["variables"])
        return {layer: RowLevel(variables, FeatureSpec(**settings["taps"][layer])) for layer in layers}


def _select_anomalous_cells(diagnosis: Diagnosis) -> np.ndarray:
    """Mark the weakest part, and under the `inf` reduction any part below the threshold."""
    parts, threshold = diagnosis.parts, diagnosis.threshold if diagnosis.reduction == "inf" else None
    return (parts == parts.min()) | (parts < (-math.inf if threshold is None else threshold))


def _repair_batch[Judged: Diagnosis](
    batch: RowBatch, level: RowLevel, judge: Judge[Judged], options: RepairOptions
) -> Ascent[Judged]:
    """Move the anomalous cells towards the inverse's estimate for the rows as given."""
    initial, variables = judge(batch), level.variables
    start = position = batch.x
    is_anomalous = torch.from_numpy(np.stack([_select_anomalous_cells(item) for item in initial.diagnoses]))
    is_movable = variables.expand_mask(is_anomalous) & ~start.isnan()
    is_numeric = variables.by_column < variables.numeric_count
    is_integer, resolution = variables.to_columns(level.scales.whole), variables.to_columns(level.scales.resolution)
    # A category jumps to its estimate, but has neither a gradient nor a distance that could fit a budget.
    categorical = initial.rebuilt if options.objective == "inverse" and options.budget is None else start

    def take_step(x: Tensor, _trip: RoundTrip, step_size: float) -> Tensor:
        nonlocal position  # It is not rounded, so that small steps accumulate in an integer column.
        if options.objective == "raw":
            position = position + step_size * ascent.compute_raw_step(batch.with_input(x), judge, resolution)
        else:
            position = position.lerp(initial.rebuilt, step_size)
        x = ascent.clamp_to_budget(position, start, options.budget)
        exceeds_budget = (x.round() - start).abs() > (math.inf if options.budget is None else options.budget)
        rounded = torch.where(exceeds_budget, start + (x - start).trunc(), x.round())
        x = torch.where(is_integer, rounded, torch.where(is_numeric, x, categorical))
        return torch.where(is_movable, x if options.project is None else options.project(x), start)

    return ascent.run_gradient_ascent(batch, initial, judge, options, STEP_SIZES, take_step)
