"""The first stage of a row's inverse, which decodes the model's input row from a layer's features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.injection.rows.variables import MAX_LOG_WIDTH, compute_nan_std, group_by_mask
from bnf.injection.tensors.densities import MLP_WIDTH, build_mlp, check_mlp_size, fit_whitening
from bnf.injection.tensors.training import sample_batch_indices
from bnf.runtime.training import fit

MAX_UNITS, MAX_DIRECTIONS = 1024, 128
"""Beyond either limit, a ReLU is not inverted."""
RELU_SAMPLE_SIZE = 4000
CHUNK_SIZE = 512
"""Rows at a time, since each row has its own least-squares problem."""
MAX_LINEAR_ERROR = 1e-3
"""The relative error below which a linear fit counts as exact."""
MIN_ROWS_PER_WEIGHT = 3
"""A unit that is rarely active would fit exactly by chance."""
ROUNDING_VARIANCE = 1e-9
"""Of float32, with a margin, relative to the largest variance."""
MAX_COMPONENTS = 384
VARIANCE_FLOOR = 1e-12
"""As low as float32 allows, since unstandardized columns differ in size by orders of magnitude."""
RIDGE = 1e-6
MAX_FEATURE = 1e4
"""In standard deviations. It also replaces features that overflowed."""
LEARNING_RATE = 5e-3


def _solve_masked_ridge(design: Tensor, targets: Tensor, mask: Tensor, ridge: float) -> Tensor:
    """Regress each column of `targets` on `design`, using only the rows in which its column of `mask` is set."""
    solution = design.new_zeros(design.shape[1], targets.shape[1])
    for rows, columns in group_by_mask(mask.T):
        gram = design[rows].T @ design[rows] + ridge * torch.eye(design.shape[1])
        solution[:, columns] = torch.linalg.solve(gram, design[rows].T @ targets[:, columns][rows].double())
    return solution


class ReluInverse(nn.Module):
    """Recovers the negative pre-activations of a ReLU that follows a linear layer. Any other layer passes unchanged.

    The pre-activations lie in a subspace with one direction for each input, so the active units determine the others.
    """

    linear: Tensor
    """Whether each unit is a rectified linear function of the row."""
    centre: Tensor
    directions: Tensor
    """Shape (directions, units): the principal axes of the pre-activations, scaled by their standard deviations."""

    def __init__(self, unit_count: int, input_count: int) -> None:
        super().__init__()
        rank = min(unit_count, input_count) if unit_count <= MAX_UNITS and input_count <= MAX_DIRECTIONS else 0
        self.register_buffer("linear", torch.zeros(unit_count, dtype=torch.bool))
        self.register_buffer("centre", torch.zeros(unit_count, dtype=torch.float64))
        self.register_buffer("directions", torch.zeros(rank, unit_count, dtype=torch.float64))

    def fit(self, features: Tensor, inputs: Tensor) -> None:
        """Regress each unit on `inputs` in the rows where it is active."""
        if not len(self.directions) or features.min() != 0:
            return
        features = features[:RELU_SAMPLE_SIZE].double()
        design = functional.pad(inputs[:RELU_SAMPLE_SIZE].double(), (0, 1), value=1)
        is_active = features > 0
        has_enough_rows = is_active.sum(0) >= MIN_ROWS_PER_WEIGHT * design.shape[1]
        predicted = design @ _solve_masked_ridge(design, features, is_active & has_enough_rows, ROUNDING_VARIANCE)
        errors = (is_active * (predicted - features)).norm(dim=0)
        self.linear = has_enough_rows & (errors < MAX_LINEAR_ERROR * features.norm(dim=0))
        predicted *= self.linear
        self.centre = predicted.mean(0)
        _, singular_values, axes = torch.linalg.svd(predicted - self.centre, full_matrices=False)
        directions = axes * singular_values[:, None] / len(features) ** 0.5
        self.directions[: len(directions)] = directions[: len(self.directions)]

    def forward(self, features: Tensor) -> Tensor:
        """Replace the zeros of linear units by their least-squares estimates from the active units of the row."""
        if not self.linear.any():
            return features
        variances = self.directions.square().sum(1)
        ridge = ROUNDING_VARIANCE * variances.max()
        directions = self.directions[variances > ridge]
        parts = []
        for chunk in features.double().split(CHUNK_SIZE):
            is_active = self.linear & (chunk > 0)
            gram = (directions * is_active[:, None]) @ directions.T + ridge * torch.eye(len(directions))
            moments = (is_active * (chunk - self.centre)) @ directions.T
            estimate = self.centre + torch.linalg.solve(gram, moments[..., None])[..., 0] @ directions
            parts.append(torch.where(self.linear & ~is_active, estimate.clamp(max=0), chunk))
        return torch.cat(parts).float()


class ReadOut(nn.Module):
    """Least squares, which is exact for a wide enough linear layer, and an MLP for its residual."""

    unit: Tensor
    """The error of least squares for each column, which is the unit of the MLP's outputs."""

    def __init__(self, feature_count: int, column_count: int, input_count: int) -> None:
        super().__init__()
        check_mlp_size(feature_count, "The layer's output")
        component_count = min(feature_count, MAX_COMPONENTS)
        self.unrectify = ReluInverse(feature_count, input_count)
        self.whiten = nn.Linear(feature_count, component_count, dtype=torch.float64).requires_grad_(False)
        self.linear = nn.Linear(component_count, column_count, dtype=torch.float64).requires_grad_(False)
        head = nn.Linear(MLP_WIDTH, 2 * column_count)
        self.network = build_mlp(component_count).append(head)
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("unit", torch.ones(column_count))

    def _whiten(self, features: Tensor) -> Tensor:
        return self.whiten(features.double()).nan_to_num(MAX_FEATURE).clamp(-MAX_FEATURE, MAX_FEATURE)

    def _predict(self, whitened: Tensor) -> tuple[Tensor, Tensor]:
        shift, log_width = self.network(whitened.float()).chunk(2, dim=1)
        width = self.unit * log_width.clamp(-MAX_LOG_WIDTH, MAX_LOG_WIDTH).exp()
        return self.linear(whitened).float() + self.unit * shift, width

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the location and the scale of a logistic distribution for each cell, with shape (rows, columns)."""
        return self._predict(self._whiten(self.unrectify(features.flatten(1))))

    def fit(self, features: Tensor, values: Tensor, inputs: Tensor, steps: int, batch_size: int) -> None:
        """Learn to decode `values` from `features`. `inputs` is an encoding of `values` that the model is linear in."""
        is_finite = features.flatten(1).isfinite().all(1)  # A model may take the log of a corrupted, negative number.
        features, values = features[is_finite].flatten(1), values[is_finite]
        self.unrectify.fit(features, inputs[is_finite])
        features = self.unrectify(features)
        weight, bias = fit_whitening(features, self.whiten.out_features, VARIANCE_FLOOR)
        self.whiten.load_state_dict({"weight": weight, "bias": bias})
        whitened = self._whiten(features)
        design = functional.pad(whitened, (0, 1), value=1)
        solution = _solve_masked_ridge(design, values, ~values.isnan(), RIDGE)
        self.linear.load_state_dict({"weight": solution[:-1].T, "bias": solution[-1]})
        self.unit = compute_nan_std(design @ solution - values).float().clamp(min=1e-12)

        @torch.autocast("cpu", enabled=False)  # bfloat16 cannot resolve strongly correlated columns.
        def compute_loss(rows: Tensor) -> Tensor:
            centres, widths = self._predict(whitened[rows])
            error = (values[rows].nan_to_num() - centres) / widths
            log_density = functional.logsigmoid(error) + functional.logsigmoid(-error) - widths.log()
            return -log_density[~values[rows].isnan()].mean()

        if (self.unit > MAX_LINEAR_ERROR * compute_nan_std(values)).any():
            batches = sample_batch_indices(len(values), steps, batch_size)
            fit(self, batches, compute_loss, learning_rate=LEARNING_RATE, name="read-out")
