"""Denoising by gradient ascent on ITR, from *Back-N-Forth*: x <- x + step_size * d eta / dx.

The paper differentiates eta through the model and the prior (`compute_raw_step`). The default holds both constant and
takes a natural gradient step (`compute_natural_step`), which for a Gaussian inverse moves towards its mean.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Distribution

from bnf.core import Diagnosis
from bnf.injection.modality import Ascent, Judge, RepairOptions, RoundTrip
from bnf.injection.tensors.batch import Batch
from bnf.injection.tensors.level import TensorLevel

RAW_STEP_SIZE = 2
"""A full step of the paper's gradient ascent, in quantization steps."""


@dataclass(frozen=True)
class TensorRoundTrip[Result: Diagnosis](RoundTrip[Result]):
    """A round trip with the differentiable tensors behind its diagnoses."""

    eta: Tensor
    """Shape (batch, *parts)."""
    posterior: Distribution | None = None
    """P(x | F(x)), if the inverse returns a distribution."""


def _compute_gradient(objective: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Differentiate the sum of `objective` at `x`, without accumulating gradients in the model."""
    x = x.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(objective(x).sum(), x)[0]


def compute_natural_step(x: Tensor, trip: RoundTrip, level: TensorLevel) -> Tensor:
    """Compute the gradient of log P(x | F(x)) times the variance of the posterior in `trip`."""
    assert isinstance(trip, TensorRoundTrip) and trip.posterior is not None
    posterior = trip.posterior
    step = _compute_gradient(lambda x: posterior.variance * posterior.log_prob(level.downsample(x)), x)
    # Average pooling divides a cell's gradient among its elements, each of which should move by the whole step.
    return step * level.pooling**2


def compute_raw_step(batch: Batch, judge: Judge, resolution: Tensor) -> Tensor:
    """Compute a step along the sign of eta's gradient, through the model and the prior as well."""

    def compute_eta(x: Tensor) -> Tensor:
        trip = judge(batch.with_input(x))
        assert isinstance(trip, TensorRoundTrip)
        return trip.eta

    return RAW_STEP_SIZE * resolution * _compute_gradient(compute_eta, batch.x).sign()


def clamp_to_budget(x: Tensor, start: Tensor, budget: float | None) -> Tensor:
    """Project `x` onto the L-infinity ball of radius `budget` around `start`."""
    return x if budget is None else x.clamp(start - budget, start + budget)


def run_gradient_ascent[Result: Diagnosis](
    batch: Batch,
    trip: RoundTrip[Result],
    judge: Judge[Result],
    options: RepairOptions,
    default_step_sizes: Sequence[float],
    take_step: Callable[[Tensor, RoundTrip, float], Tensor],
) -> Ascent[Result]:
    """Iterate `take_step(x, trip, step_size)` on the examples that `trip` rejects, or on all with `options.force`."""
    iterates, diagnoses = [batch.x], [trip.diagnoses]
    is_active = torch.tensor([options.force or not diagnosis.ok for diagnosis in trip.diagnoses], device=batch.x.device)
    for step_size in default_step_sizes if options.step_sizes is None else options.step_sizes:
        x = iterates[-1]
        if is_active.any():
            x = torch.where(is_active.view(-1, *[1] * len(batch.shape)), take_step(x, trip, step_size), x)
            trip = judge(batch.with_input(x))
        iterates.append(x)
        diagnoses.append(trip.diagnoses)
    itr = torch.tensor([[diagnosis.itr for diagnosis in step] for step in diagnoses])
    return Ascent(torch.stack(iterates), itr, list(zip(*diagnoses, strict=True)))


def concatenate_ascents[Result: Diagnosis](ascents: Sequence[Ascent[Result]], device: torch.device) -> Ascent[Result]:
    """Join the ascents of consecutive batches, with the iterates on `device`."""
    inputs = torch.cat([ascent.inputs for ascent in ascents], dim=1).to(device)
    itr = torch.cat([ascent.itr for ascent in ascents], dim=1)
    return Ascent(inputs, itr, [diagnoses for ascent in ascents for diagnoses in ascent.diagnoses])
