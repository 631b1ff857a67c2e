"""The round trip of *Back-N-Forth*: a model with inverses of its layers, which reject, locate and repair inputs."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from bnf.core import DEFAULT_FALSE_ALARM_RATE, REDUCTIONS, Diagnosis, Reduction, calibrate_group_threshold
from bnf.core.itr import get_min_calibration_size
from bnf.errors import InputError, ModelError
from bnf.injection.migrations import FORMAT_VERSION, migrate_header
from bnf.injection.modality import (
    Ascent,
    FitOptions,
    Modality,
    Objective,
    RepairOptions,
    RoundTrip,
    TrainingSet,
    check_objective,
)
from bnf.runtime.loading.weights import Weights
from bnf.runtime.seeding import use_seed
from bnf.runtime.training import TrainingResult


class Injected[Examples, Features, Level: nn.Module, Result: Diagnosis]:
    """A model with an inverse and a prior at each of `layers`, the first of which is the default.

    The type parameters are those of `modality`. The model is neither copied nor modified. Methods raise an `InputError`
    for data or options that they cannot use, and if they need levels before `fit` or `load` has been called.

    Attributes:
        levels: The module with the inverse and the prior, by layer.
        thresholds: The lowest accepted ITR, by layer. It is empty before calibration.
        training_results: The duration and the loss of each training stage that the last `fit` reported.
    """

    def __init__(
        self,
        model: Any,
        layers: Sequence[str],
        modality: Modality[Examples, Features, Level, Result],
        reduction: Reduction | None = None,
    ) -> None:
        if not layers:
            raise InputError("Name at least one layer.")
        if reduction is not None and reduction not in REDUCTIONS:
            raise InputError(f"The reduction must be one of {', '.join(REDUCTIONS)}.")
        self.model = model
        self.layers = list(layers)
        self.reduction = reduction
        self.levels: Mapping[str, Level] = {}
        self.thresholds: Mapping[str, float] = {}
        self.training_results: Sequence[TrainingResult] = []
        self._modality = modality

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the model itself."""
        return self.model(*args, **kwargs)

    @property
    def modality(self) -> Modality[Examples, Features, Level, Result]:
        """The modality whose levels were fitted or loaded."""
        if not self.levels:
            raise InputError("Call fit() or load() first.")
        return self._modality

    def _select_modality_for_data(self, data: Any, options: FitOptions) -> tuple[Modality, Any]:
        """Return `data` too, since an override that inspects an iterator consumes it."""
        return self._modality, data

    def _select_modality_by_name(self, name: str) -> Modality:
        if name != self._modality.name:
            raise ModelError(f"These weights are for {name}, not for {self._modality.name}.")
        return self._modality

    def _set_levels(self, levels: Mapping[str, Level]) -> Self:
        """Use `levels`, which are not yet calibrated."""
        self.levels = {layer: levels[layer].eval() for layer in self.layers}
        self.thresholds = {}
        return self

    def fit(
        self,
        data: Any,
        *,
        steps: int | None = None,
        batch_size: int | None = None,
        corrupt: Callable[..., Any] | None = None,
        seed: int = 0,
    ) -> Self:
        """Train the priors and the inverses, and discard any earlier thresholds.

        Args:
            data: Clean inputs (a tensor, array, data frame, dict, list, `Dataset`, `DataLoader` or texts), or a
                `TrainingSet` of the modality.
            steps: The number of training steps. The default depends on the modality.
            batch_size: The number of examples in each step.
            corrupt: A custom corruption, which the inverses learn to undo instead of the modality's.
            seed: The same seed gives the same weights.
        """
        if any(count is not None and count < 1 for count in (steps, batch_size)):
            raise InputError("The steps and the batch size must be at least 1.")
        options = FitOptions(steps, batch_size, corrupt, seed, self.levels)
        modality, data = self._select_modality_for_data(data, options)
        with use_seed(seed), torch.enable_grad():
            examples = data if isinstance(data, TrainingSet) else modality.examples(data)
            levels = modality.fit(examples, self.layers, options)
        self._modality, self.training_results = modality, options.results
        return self._set_levels(levels)

    def calibrate(self, data: Any, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> Self:
        """Set each level's threshold, by split conformal calibration.

        Args:
            data: Clean inputs that `fit` has not seen. A rate of 5% needs at least 19, and with fewer this warns.
            false_alarm_rate: The fraction of new clean inputs that may be rejected.
        """
        return self.calibrate_groups([data], false_alarm_rate)

    def calibrate_groups(self, groups: Iterable[Any], false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> Self:
        """Calibrate so that no group of clean inputs, such as the photos of one camera, exceeds `false_alarm_rate`."""
        min_size = get_min_calibration_size(false_alarm_rate)
        scores: dict[str, list[list[float]]] = {layer: [] for layer in self.layers}
        for group in groups:
            for layer, diagnoses in self._diagnose_layers(group, self.layers).items():
                scores[layer].append([diagnosis.itr for diagnosis in diagnoses])
        size = min(map(len, scores[self.layers[0]]), default=0)
        if size < min_size:
            message = f"A false-alarm rate of {false_alarm_rate:g} needs {min_size} clean inputs, not {size}."
            warnings.warn(f"{message} Expect more false alarms than that.", stacklevel=2)
        self.thresholds = {layer: calibrate_group_threshold(scores[layer], false_alarm_rate) for layer in self.layers}
        return self

    def _resolve_layer(self, layer: str | None) -> str:
        if layer is not None and layer not in self.layers:
            raise InputError(f"No inverse was fitted for {layer!r}, only for {', '.join(self.layers)}.")
        return self.layers[0] if layer is None else layer

    def forth(self, batch: Any, layers: Sequence[str] | None = None) -> Mapping[str, Features]:
        """Compute F(x) at `layers`, by default all, in one forward pass."""
        modality = self.modality
        levels = {layer: self.levels[self._resolve_layer(layer)] for layer in layers or self.layers}
        return modality.forth(modality.examples(batch), levels)

    def back(self, batch: Any, layer: str, features: Features) -> RoundTrip[Result]:
        """Run the inverse of `layer` on the `features` that `forth` returned for `batch`. It is differentiable."""
        modality = self.modality
        trip = modality.back(modality.examples(batch), self.levels[self._resolve_layer(layer)], features)
        reduction = self.reduction or modality.reduction
        threshold = self.thresholds.get(layer)
        diagnoses = [replace(item, level=layer, reduction=reduction, threshold=threshold) for item in trip.diagnoses]
        return replace(trip, diagnoses=diagnoses)

    def run_round_trip(self, batch: Any, layer: str | None = None) -> RoundTrip[Result]:
        """Pass one batch forth to `layer`, and back."""
        layer = self._resolve_layer(layer)
        return self.back(batch, layer, self.forth(batch, [layer])[layer])

    @torch.no_grad()
    def _diagnose_layers(self, data: Any, layers: Sequence[str]) -> dict[str, list[Result]]:
        diagnoses: dict[str, list[Result]] = {layer: [] for layer in layers}
        for batch in self.modality.batches(self.modality.examples(data)):
            features = self.forth(batch, layers)
            for layer in layers:
                diagnoses[layer] += self.back(batch, layer, features[layer]).diagnoses
        return diagnoses

    def diagnose(self, data: Any, layer: str | None = None) -> list[Result]:
        """Return one `Diagnosis` for each input, in order. Its `ok` is None before calibration.

        Args:
            data: Inputs of the type that `fit` was given. For one, pass a list of one.
            layer: One of the layers, by default the first.
        """
        layer = self._resolve_layer(layer)
        return self._diagnose_layers(data, [layer])[layer]

    @torch.no_grad()
    def repair(
        self,
        data: Any,
        layer: str | None = None,
        *,
        step_sizes: Sequence[float] | None = None,
        budget: float | None = None,
        objective: Objective = "inverse",
        force: bool = False,
        project: Callable[[Any], Any] | None = None,
    ) -> Ascent[Result]:
        """Raise the ITR of the rejected inputs by gradient ascent, and return every iterate with its ITR.

        Args:
            data: Inputs of the type that `fit` was given.
            layer: The layer whose ITR is raised, by default the first.
            step_sizes: The size of each step, where 1 is a full step. The default depends on the modality.
            budget: The maximum absolute change of any element.
            objective: `inverse` moves towards the inverse's estimate. `raw` is the paper's gradient of eta.
            force: Also move the inputs that are accepted.
            project: Maps the batch after each step back to valid inputs.
        """
        check_objective(objective)
        layer = self._resolve_layer(layer)
        examples = self.modality.examples(data)
        options = RepairOptions(step_sizes, budget, objective, force, project)
        judge = partial(self.run_round_trip, layer=layer)
        return self.modality.repair(examples, layer, self.levels[layer], judge, options)

    def to_weights(self) -> Weights:
        """Return what `save` writes, for a caller that bundles it with other weights."""
        header = {
            "version": FORMAT_VERSION,
            "modality": self.modality.name,
            "layers": list(self.layers),
            "settings": self.modality.settings(self.levels),
            "thresholds": dict(self.thresholds),
            "reduction": self.reduction,
        }
        return Weights(nn.ModuleList(self.levels.values()).state_dict(), header)

    def load_weights(self, weights: Weights) -> Self:
        """Load the levels and the thresholds from the result of `to_weights`."""
        header = migrate_header(weights.settings)
        if header["layers"] != self.layers:
            raise ModelError(f"These weights are for the layers {header['layers']}, not {self.layers}.")
        modality = self._select_modality_by_name(header["modality"])
        levels = modality.build(self.layers, header["settings"])
        try:
            nn.ModuleList(levels[layer] for layer in self.layers).load_state_dict(weights.tensors)
        except RuntimeError as error:
            raise ModelError("These weights are for another inverse or prior. Pass the same to inject().") from error
        self._set_levels(levels)
        self._modality, self.thresholds, self.reduction = modality, dict(header["thresholds"]), header["reduction"]
        return self

    def save(self, path: str | Path) -> None:
        """Write the inverses, priors and thresholds, but not the model, to one safetensors file."""
        self.to_weights().save(Path(path))

    def load(self, path: str | Path) -> Self:
        """Read what `save` wrote, in this or any earlier release. Raises a `ModelError` if it is for another model."""
        return self.load_weights(Weights.load(Path(path)))
