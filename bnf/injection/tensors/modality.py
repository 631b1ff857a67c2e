"""The modality for any tensor, such as a time series: a Gaussian for each element, and repair by gradient ascent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from bnf.core import Diagnosis, Reduction
from bnf.errors import InputError
from bnf.injection.hooks import get_device
from bnf.injection.modality import Ascent, FitOptions, Judge, RepairOptions, RoundTrip
from bnf.injection.tensors import ascent
from bnf.injection.tensors.ascent import TensorRoundTrip
from bnf.injection.tensors.batch import Batch, collate_inputs
from bnf.injection.tensors.densities import CustomDensities
from bnf.injection.tensors.features import get_compute_device, infer_feature_specs, read_features
from bnf.injection.tensors.level import TensorLevel
from bnf.injection.tensors.training import Corrupt, create_element_corruption, fit_levels, sample_batch_indices

STEP_COUNT = 1000
BATCH_SIZE = 32
SAMPLE_VALUE_COUNT = 2**22
"""A level is initialized on about this many values of the input or of the layer, whichever is larger."""
MIN_SAMPLE_SIZE = 64
PERTURBATION_BATCH_COUNT = 4
STEP_SIZES = (0.5, 0.5, 0.5, 0.5)
"""Half steps, because the inverse's estimate improves as the input gets cleaner."""


def build_diagnoses(log_inverse: Tensor, log_prior: Tensor, names: list[str] | None = None) -> list[Diagnosis]:
    """Build one diagnosis for each example, from tensors of shape (batch, *parts). `Injected` sets the level."""
    inverses, priors = (values.detach().cpu().double().numpy() for values in (log_inverse, log_prior))
    return [Diagnosis(inverse, prior, level="", names=names) for inverse, prior in zip(inverses, priors, strict=True)]


class TensorModality[Level: TensorLevel]:
    """Implements `Modality[Batch, Tensor, Level, Diagnosis]`. A subclass sets `name` and `level_type`."""

    name: str
    level_type: type[Level]
    reduction: Reduction = "inf"

    def __init__(self, model: nn.Module, densities: CustomDensities | None = None) -> None:
        self.model = model
        self.densities = densities or CustomDensities()
        self.shape: list[int] | None = None
        """The shape of one example, once there are levels."""

    def create_corruption(self, data: Tensor) -> Corrupt:
        """Create the default corruption for inputs like `data`."""
        return create_element_corruption(data)

    def to_compute_device(self, x: Tensor) -> Tensor:
        """Convert `x` to the device and the dtype of the levels."""
        return x.detach().to(get_compute_device(self.model), torch.float32)

    def examples(self, data: Any) -> Batch:
        """Collate `data`. Non-finite values, and shapes other than the fitted one, raise an `InputError`."""
        if isinstance(data, Batch) and data.shape == self.shape:
            return data
        examples = collate_inputs(self.model, data, is_batch=lambda item: item.shape == self.shape)
        if self.shape is not None and examples.shape != self.shape:
            raise InputError(f"Expected a batch of inputs of shape {self.shape}, but got {list(examples.x.shape)}.")
        if not examples.x.isfinite().all():
            raise InputError("These inputs have infinite or missing values. Only a table's rows may have missing ones.")
        return examples

    def batches(self, examples: Batch) -> Iterator[Batch]:
        """Yield batches of `BATCH_SIZE` on the device of the levels."""
        for batch in examples.split(BATCH_SIZE):
            yield batch.with_input(self.to_compute_device(batch.x))

    @torch.no_grad()
    def _initialize_levels(self, examples: Batch, layers: Sequence[str]) -> dict[str, Level]:
        if len(examples) < 2:
            raise InputError("Fitting needs at least two examples, and works well with hundreds.")
        specs = infer_feature_specs(self.model, layers, examples)
        max_size = max(math.prod(examples.shape), *(math.prod(spec.shape) for spec in specs.values()))
        sample = examples.sample(max(MIN_SAMPLE_SIZE, SAMPLE_VALUE_COUNT // max_size))
        batches = tqdm(self.batches(sample), "measuring", math.ceil(len(sample) / BATCH_SIZE), unit="batch")
        feature_batches = [read_features(self.model, specs, batch) for batch in batches]
        x = self.to_compute_device(sample.x)
        levels = {}
        for layer, spec in specs.items():
            features = torch.cat([batch[layer] for batch in feature_batches])
            levels[layer] = self.level_type.from_sample(x, features, spec, self.densities).to(x.device).eval()
            levels[layer].prepare(x, features)
        self.shape = examples.shape
        return levels

    def _sample_perturbations(self, clean: Batch, corrupt: Corrupt, layer: str, level: Level) -> Iterator[Tensor]:
        """Yield batches of the change that `corrupt` causes in the features of `layer`."""
        for indices in sample_batch_indices(len(clean), PERTURBATION_BATCH_COUNT, BATCH_SIZE):
            batch = clean[indices].with_input(self.to_compute_device(clean.x[indices]))
            corrupted = batch.with_input(corrupt(batch.x.clone(), indices))
            before, after = (self.forth(inputs, {layer: level})[layer] for inputs in (batch, corrupted))
            yield level.arrange_features(after - before)

    def fit(self, examples: Batch, layers: Sequence[str], options: FitOptions[Level]) -> dict[str, Level]:
        """Train a new level for each layer."""
        clean = examples.with_input(examples.x.detach())
        levels = self._initialize_levels(clean, layers)
        batches = sample_batch_indices(len(clean), options.steps or STEP_COUNT, options.batch_size or BATCH_SIZE)
        default_corrupt = self.create_corruption(clean.x)
        corrupt = options.corrupt or default_corrupt
        augment = default_corrupt if self.densities.prior is None else None  # A custom prior's support may be bounded.
        for layer, level in levels.items():
            if hasattr(level.inverse, "prepare_corruption"):
                with torch.no_grad():
                    level.inverse.prepare_corruption(self._sample_perturbations(clean, corrupt, layer, level))
        options.results.extend(fit_levels(self.model, levels, clean, batches, corrupt, augment))
        return levels

    def forth(self, batch: Batch, levels: Mapping[str, Level]) -> dict[str, Tensor]:
        """Compute F(x) at each level, in one forward pass."""
        return read_features(self.model, {layer: level.feature_spec for layer, level in levels.items()}, batch)

    def back(self, batch: Batch, level: Level, features: Tensor) -> TensorRoundTrip[Diagnosis]:
        """Score `batch` under the prior, and under the posterior given `features`."""
        x = batch.x.to(features)
        posterior = level.compute_posterior(x, features)
        log_inverse = level.sum_by_part(level.compute_log_probability(posterior, x))
        log_prior = level.sum_by_part(level.compute_log_prior(x))
        diagnoses = build_diagnoses(log_inverse, log_prior)
        return TensorRoundTrip(diagnoses, posterior.mean, log_inverse - log_prior, posterior)

    def repair[Judged: Diagnosis](
        self, examples: Batch, layer: str, level: Level, judge: Judge[Judged], options: RepairOptions
    ) -> Ascent[Judged]:
        """Run gradient ascent from each example, one batch at a time."""

        def repair_batch(batch: Batch) -> Ascent[Judged]:
            def take_step(x: Tensor, trip: RoundTrip, step_size: float) -> Tensor:
                if options.objective == "raw":
                    step = ascent.compute_raw_step(batch.with_input(x), judge, level.resolution)
                else:
                    step = ascent.compute_natural_step(x, trip, level)
                x = ascent.clamp_to_budget(x + step_size * step, batch.x, options.budget)
                return x if options.project is None else options.project(x)

            return ascent.run_gradient_ascent(batch, judge(batch), judge, options, STEP_SIZES, take_step)

        return ascent.concatenate_ascents(list(map(repair_batch, self.batches(examples))), get_device(self.model))

    def settings(self, levels: Mapping[str, Level]) -> dict[str, Any]:
        """Return the settings of each level."""
        return {"levels": {layer: level.get_settings() for layer, level in levels.items()}}

    def build(self, layers: Sequence[str], settings: dict[str, Any]) -> Mapping[str, Level]:
        """Build untrained levels, into which stored weights can be loaded."""
        levels = {layer: self.level_type.from_settings(settings["levels"][layer], self.densities) for layer in layers}
        self.shape = levels[layers[0]].shape
        return {layer: level.to(get_compute_device(self.model)) for layer, level in levels.items()}


class Vectors(TensorModality[TensorLevel]):
    """Each element of the input is a part."""

    name = "vectors"
    level_type = TensorLevel
