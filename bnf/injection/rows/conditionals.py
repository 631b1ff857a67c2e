"""The second stage of a row's inverse: the full conditionals P(x_j | the other known variables).

The conditionals of a multivariate Student's t give a linear estimate, which is all that a few hundred rows support.
A mixture density network (Bishop, 1994) for each variable adds nonlinearity, heteroscedasticity and the categories.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.injection.rows.variables import (
    LOGARITHMIC,
    LOGISTIC_SCALE,
    MAX_LOG_WIDTH,
    SCALES,
    Scales,
    Variables,
    append_modes,
    compute_log_logistic_mass,
    gather_log_probability,
    group_by_mask,
)
from bnf.injection.tensors.training import DEGREES_OF_FREEDOM, sample_batch_indices
from bnf.runtime.training import fit

RIDGES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 0.3)
"""The candidates for the covariance's regularization, among which the validation rows select."""
IMPUTATION_ROUNDS, IMPUTATION_RIDGE = 5, 1e-4
HIDDEN_SIZE = 48
INITIAL_WIDTHS = torch.tensor([0.5, 0.8])
"""Of the two logistic components on each scale, relative to the linear estimate's standard deviation."""
MIXTURE_SHAPE = torch.Size([len(SCALES), len(INITIAL_WIDTHS), 3])
"""Each component has a weight, a shift and a width."""
MAX_INPUT = 5.0
"""In standard deviations. A network does not extrapolate reliably, so its inputs are clamped."""
LEARNING_RATE = 5e-3
VALIDATION_FRACTION, MAX_VALIDATION_ROWS = 0.2, 500
VALIDATION_INTERVAL = 20
"""In steps, for early stopping."""
MIN_EXAMPLES = 4000
MASKING_PROBABILITY = 0.3
"""A small table is repeated up to `MIN_EXAMPLES` rows, and this fraction of the rows have one variable masked."""


class LinearConditionals(nn.Module):
    """The conditionals of the numeric variables under a multivariate t over the design matrix."""

    centre: Tensor
    covariance: Tensor

    def __init__(self, variables: Variables) -> None:
        super().__init__()
        self.variables = variables
        self.register_buffer("centre", torch.zeros(len(variables.by_input), dtype=torch.float64))
        self.register_buffer("covariance", torch.eye(len(variables.by_input), dtype=torch.float64))

    def _estimate_moments(self, design: Tensor, is_present: Tensor) -> None:
        """Estimate the mean and the covariance, imputing missing values iteratively by their conditional means."""
        design = design.double().masked_fill(~is_present, torch.nan)
        design = torch.where(is_present, design, design.nanmean(0).nan_to_num())
        for _ in range(1 if is_present.all() else IMPUTATION_ROUNDS):
            self.centre, self.covariance = design.mean(0), torch.atleast_2d(design.T.cov(correction=0))
            for mask, rows in group_by_mask(is_present):
                covariance = self.covariance[mask][:, mask] + IMPUTATION_RIDGE * torch.eye(int(mask.sum()))
                weights = torch.linalg.solve(covariance, self.covariance[mask])
                expected = self.centre + (design[rows] - self.centre)[:, mask] @ weights
                design[rows] = torch.where(mask, design[rows], expected)

    def fit(self, design: Tensor, decoded: Tensor, is_known: Tensor, is_validation: Tensor) -> None:
        """Fit to the clean rows `design`. The error of their `decoded` versions is added as noise."""
        is_present, count = is_known[:, self.variables.by_input], self.variables.numeric_count
        noise = (decoded - design).masked_fill(~is_present, torch.nan).square().nanmean(0)
        self._estimate_moments(design[~is_validation], is_present[~is_validation])
        estimate = self.covariance

        def compute_laplace_loss(ridge: float) -> float:
            self.covariance = estimate + (noise.double() + ridge).diag()
            mean, log_std, _ = self(decoded[is_validation], is_known[is_validation]).unbind(2)
            losses = (decoded[is_validation, :count] - mean).abs() / log_std.exp() + log_std
            return losses[is_known[is_validation, :count]].sum().item()

        ridge = min(RIDGES, key=compute_laplace_loss)
        self._estimate_moments(design, is_present)
        self.covariance = self.covariance + (noise.double() + ridge).diag()

    def forward(self, design: Tensor, is_known: Tensor) -> Tensor:
        """Return shape (rows, numbers, 3): the mean, the Gaussian's log-std, and the t's log-inflation of it."""
        results = torch.zeros(len(design), self.variables.numeric_count, 3, dtype=torch.float64)
        for mask, rows in group_by_mask(is_known[:, self.variables.by_input]):
            targets = mask[: self.variables.numeric_count].nonzero()[:, 0]
            count = len(targets)
            precision = torch.linalg.inv(self.covariance[mask][:, mask])
            # A Gaussian's conditional variance is 1 / precision[j, j], and its residual is that times `weighted`.
            weighted = (design[rows] - self.centre)[:, mask] @ precision[:, :count]
            variance = 1 / precision.diagonal()[:count]
            mean = design[rows][:, targets] - weighted * variance
            # The squared Mahalanobis distance of the numbers given the categories, and then without each number.
            distance = (weighted * torch.linalg.solve(precision[:count, :count], weighted.T).T).sum(1, keepdim=True)
            rest_distance = (distance - weighted.square() * variance).clamp(min=0)
            inflation = (DEGREES_OF_FREEDOM + rest_distance) / (DEGREES_OF_FREEDOM + count - 1)
            log_std = variance.log().expand_as(mean) / 2
            results[rows[:, None], targets] = torch.stack([mean, log_std, inflation.log() / 2], dim=2)
        return results.float()


class Mixture(NamedTuple):
    """A discretized logistic mixture for each numeric variable, and a categorical distribution for each other one."""

    scales: Scales
    log_weights: Tensor  # (rows, numbers, scales * components)
    centres: Tensor  # (rows, numbers, scales, components)
    widths: Tensor
    log_categories: list[Tensor]  # (rows, categories) each

    def compute_log_probability(self, row: Tensor) -> Tensor:
        """Score `row`, with shape (rows, variables)."""
        edges = ((edge[..., None] - self.centres) / self.widths for edge in self.scales.compute_bin_edges(row))
        log_numbers = (self.log_weights + compute_log_logistic_mass(*edges).flatten(2)).logsumexp(2)
        return gather_log_probability(log_numbers, self.log_categories, row)

    def compute_mode(self) -> Tensor:
        """Return the centre of each number's heaviest component, and the likeliest categories."""
        centres = torch.stack([self.scales.invert(component) for component in self.centres.unbind(3)], dim=3)
        numbers = centres.flatten(2).gather(2, self.log_weights.argmax(2, keepdim=True))[..., 0]
        return append_modes(self.scales.project(numbers), self.log_categories)


class BatchedLinear(nn.Module):
    """A separate linear layer for each variable, on shape (variables, rows, features)."""

    def __init__(self, variable_count: int, input_size: int, output_size: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(gain * torch.randn(variable_count, input_size, output_size) / math.sqrt(input_size))
        self.bias = nn.Parameter(torch.zeros(variable_count, 1, output_size))

    def forward(self, x: Tensor) -> Tensor:
        """Apply each variable's layer to its slice of `x`."""
        return torch.baddbmm(self.bias, x, self.weight)


class Conditionals(nn.Module):
    """`LinearConditionals` on each scale, and a network for each variable that is blind to that variable."""

    def __init__(self, variables: Variables) -> None:
        super().__init__()
        self.variables = variables
        self.regressions = nn.ModuleList(LinearConditionals(variables) for _ in SCALES)
        indices = torch.arange(variables.count)
        self.input_mask = torch.cat([variables.by_input, indices]) != indices[:, None]  # (variables, inputs)
        output_size = max([MIXTURE_SHAPE.numel(), *variables.category_counts])
        self.network = nn.Sequential(
            BatchedLinear(variables.count, self.input_mask.shape[1], HIDDEN_SIZE),
            nn.SiLU(),
            BatchedLinear(variables.count, HIDDEN_SIZE, HIDDEN_SIZE),
            nn.SiLU(),
            BatchedLinear(variables.count, HIDDEN_SIZE, output_size, gain=0.0),
        )

    def _build_designs(self, scales: Scales, row: Tensor) -> list[Tensor]:
        return [self.variables.to_design_matrix(numbers, row) for numbers in scales(row).unbind(2)]

    def _compute_inputs(self, scales: Scales, row: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
        """Return the networks' inputs and the linear estimates, neither of which depends on trainable weights."""
        designs = self._build_designs(scales, row)
        linear = torch.stack([self.regressions[scale](designs[scale], is_known) for scale in SCALES], dim=2)
        inputs = designs[LOGARITHMIC].clamp(-MAX_INPUT, MAX_INPUT) * is_known[:, self.variables.by_input]
        return torch.cat([inputs, (~is_known).float()], dim=1), linear

    def _predict(self, scales: Scales, inputs: Tensor, linear: Tensor) -> Mixture:
        outputs = self.network(inputs * self.input_mask[:, None]).transpose(0, 1)  # (rows, variables, outputs)
        numeric, categorical = outputs.tensor_split([self.variables.numeric_count], dim=1)
        logits, shifts, log_widths = numeric[..., : MIXTURE_SHAPE.numel()].unflatten(2, MIXTURE_SHAPE).unbind(4)
        mean, log_std, log_inflation = linear[..., None, :].unbind(4)
        log_widths = log_std + (log_widths + log_inflation).clamp(-MAX_LOG_WIDTH, MAX_LOG_WIDTH)
        centres, widths = mean + log_std.exp() * shifts, LOGISTIC_SCALE * INITIAL_WIDTHS * log_widths.exp()
        pairs = zip(categorical.unbind(1), self.variables.category_counts, strict=True)
        log_categories = [padded[:, :count].log_softmax(1) for padded, count in pairs]
        return Mixture(scales, logits.flatten(2).log_softmax(2), centres, widths, log_categories)

    def forward(self, scales: Scales, row: Tensor, is_known: Tensor) -> Mixture:
        """Return the distribution of each variable, given the others of `row` for which `is_known` is set."""
        return self._predict(scales, *self._compute_inputs(scales, row, is_known))

    def fit(
        self, scales: Scales, clean: Tensor, decoded: Tensor, is_known: Tensor, steps: int, batch_size: int
    ) -> None:
        """Maximize the pseudo-likelihood of `clean` given `decoded`, with early stopping for each variable."""
        is_validation = torch.randperm(len(is_known)) < min(MAX_VALIDATION_ROWS, VALIDATION_FRACTION * len(is_known))
        designs = zip(self._build_designs(scales, clean), self._build_designs(scales, decoded), strict=True)
        for regression, (clean_design, decoded_design) in zip(self.regressions, designs, strict=True):
            assert isinstance(regression, LinearConditionals)
            regression.fit(clean_design, decoded_design, is_known, is_validation)

        # The examples are the validation rows, and then the training rows, repeated and randomly masked.
        validation_rows, training_rows = is_validation.nonzero()[:, 0], (~is_validation).nonzero()[:, 0]
        rows = torch.cat([validation_rows, training_rows.repeat(MIN_EXAMPLES // len(training_rows) + 1)])
        is_masked = functional.one_hot(torch.randint(self.variables.count, rows.shape), self.variables.count).bool()
        is_masked &= torch.rand(len(rows), 1) < MASKING_PROBABILITY
        is_masked[: len(validation_rows)] = False
        is_visible = is_known[rows] & ~is_masked
        inputs, linear = self._compute_inputs(scales, decoded[rows], is_visible)
        batches = sample_batch_indices(len(rows) - len(validation_rows), steps, batch_size)
        best_weights = {name: weight.clone() for name, weight in self.network.state_dict().items()}
        best_losses = torch.full((self.variables.count,), math.inf)

        def compute_variable_losses(examples: Tensor) -> Tensor:
            mixture = self._predict(scales, inputs[examples], linear[examples])
            return -(mixture.compute_log_probability(clean[rows[examples]]) * is_visible[examples]).mean(0)

        @torch.autocast("cpu", enabled=False)  # bfloat16 cannot resolve strongly correlated columns.
        def compute_loss(step: int) -> Tensor:
            if step % VALIDATION_INTERVAL == 0:
                losses = compute_variable_losses(torch.arange(len(validation_rows))).detach()
                is_improved = losses < best_losses
                best_losses[is_improved] = losses[is_improved]
                for name, weight in self.network.state_dict().items():
                    best_weights[name][is_improved] = weight[is_improved]
            return compute_variable_losses(len(validation_rows) + batches[step]).mean()

        fit(self.network, range(steps), compute_loss, learning_rate=LEARNING_RATE, name="conditionals")
        self.network.load_state_dict(best_weights)
