"""The interface between `Injected` and an input type (pixels, table rows, words).

A modality batches, corrupts, scores and repairs its inputs, and chooses their inverse and prior. `Injected` adds what
all modalities share: calibration, reductions and serialization.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, get_args

from torch import Tensor, nn

from bnf.core import Diagnosis, Reduction
from bnf.errors import InputError
from bnf.runtime.training import TrainingResult

Objective = Literal["inverse", "raw"]
"""What gradient ascent follows. `inverse` is the natural gradient of eta, with F(x) and P0(x) constant in each step.
`raw` is the paper's: the gradient of eta through F and P0 as well."""


def check_objective(objective: str) -> None:
    """Raise an `InputError` unless `objective` is an `Objective`."""
    if objective not in get_args(Objective):
        raise InputError(f"The objective must be one of {', '.join(get_args(Objective))}.")


class TrainingSet:
    """The base class of training data that brings its own corrupted inputs, in a form that its modality defines.

    `Injected.fit` passes an instance to `Modality.fit` unchanged, without calling `Modality.examples`.
    """


@dataclass(frozen=True)
class FitOptions[Level: nn.Module]:
    """The options of `Injected.fit`. None selects the modality's default."""

    steps: int | None = None
    batch_size: int | None = None
    corrupt: Callable[..., Any] | None = None
    seed: int = 0
    previous_levels: Mapping[str, Level] = field(default_factory=dict)
    """The levels that were fitted or loaded before this call, for a modality that fine-tunes them."""
    results: list[TrainingResult] = field(default_factory=list)
    """A modality may append the result of each training stage. The list becomes `Injected.training_results`."""


@dataclass(frozen=True)
class RepairOptions:
    """The options of `Injected.repair`. If `step_sizes` is None, the modality chooses them."""

    step_sizes: Sequence[float] | None = None
    budget: float | None = None
    objective: Objective = "inverse"
    force: bool = False
    project: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class RoundTrip[Result: Diagnosis]:
    """The result of passing a batch forth through the model, and back through the inverse of one layer."""

    diagnoses: Sequence[Result]
    rebuilt: Any
    """The inverse's point estimate of the inputs."""


@dataclass(frozen=True)
class Ascent[Result: Diagnosis]:
    """The iterates of a repair, from the given inputs to the repaired ones."""

    inputs: Any
    """One batch for each iterate: a tensor of shape (steps + 1, batch, ...), or a list of data frames or text lists."""
    itr: Tensor
    """Shape (steps + 1, batch), measured on `inputs`."""
    diagnoses: Sequence[Sequence[Result]] = ()
    """For tensors and tables: each input's diagnosis at each iterate."""

    @property
    def repaired(self) -> Any:
        """The last iterate."""
        return self.inputs[-1]


type Judge[Result: Diagnosis] = Callable[[Any], RoundTrip[Result]]
"""Runs the round trip of one batch. The diagnoses have the level's threshold, if it was calibrated."""


class Modality[Examples, Features, Level: nn.Module, Result: Diagnosis](Protocol):
    """One input type of one model, which the modality holds.

    Type parameters:
        Examples: Any number of validated inputs.
        Features: F(x) of a batch at one layer.
        Level: The module with the inverse and the prior of one layer. Its state dict is what gets saved.
        Result: The diagnosis of one input.
    """

    @property
    def name(self) -> str:
        """The identifier in a saved file, which only the same modality can load."""

    @property
    def reduction(self) -> Reduction:
        """The default reduction from the ITR of the parts to that of an input."""

    def examples(self, data: Any) -> Examples:
        """Convert the user's `data`, or raise an `InputError`. Examples pass through unchanged."""

    def batches(self, examples: Examples) -> Iterable[Examples]:
        """Split `examples`, in order, into batches for one forward pass each."""

    def fit(self, examples: Examples, layers: Sequence[str], options: FitOptions[Level]) -> Mapping[str, Level]:
        """Train a level for each layer, on clean `examples` or a `TrainingSet`. PyTorch's generator is seeded."""

    def forth(self, batch: Examples, levels: Mapping[str, Level]) -> Mapping[str, Features]:
        """Compute F(x) for each of `levels`, by layer, in one forward pass."""

    def back(self, batch: Examples, level: Level, features: Features) -> RoundTrip[Result]:
        """Score and name each part. `Injected` sets each diagnosis's level, reduction and threshold."""

    def repair[Judged: Diagnosis](
        self, examples: Examples, layer: str, level: Level, judge: Judge[Judged], options: RepairOptions
    ) -> Ascent[Judged]:
        """Raise the ITR of the examples that `judge` does not accept, or of all with `options.force`."""

    def settings(self, levels: Mapping[str, Level]) -> dict[str, Any]:
        """Return the JSON-serializable `settings` argument of `build`."""

    def build(self, layers: Sequence[str], settings: dict[str, Any]) -> Mapping[str, Level]:
        """Build untrained levels, into which the saved state dicts can be loaded."""
