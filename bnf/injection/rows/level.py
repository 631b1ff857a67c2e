"""A row's inverse and prior.

The inverse decodes the row from the features, and then infers for each variable the probability p_j that it is wrong:

    P(x_j | F(x)) = (1 - p_j) * P(x_j | decoded x_j) + p_j * P(x_j | the rest of the decoded row)

By Bayes' rule, the odds of p_j are `PRIOR_ERROR_ODDS` times the likelihood ratio of the decoded value under an error
model and under its conditional. So an inconsistent value gets a low ITR even from a layer that preserves it exactly.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from bnf.core.itr import RATE_SMOOTHING
from bnf.injection.rows.conditionals import Conditionals, Mixture
from bnf.injection.rows.read_out import ReadOut
from bnf.injection.rows.variables import (
    LOGARITHMIC,
    LOGISTIC_SCALE,
    STANDARD,
    Scales,
    Variables,
    append_modes,
    compute_log_logistic_mass,
    gather_log_probability,
)
from bnf.injection.tensors.features import FeatureSpec
from bnf.injection.tensors.level import BINS_PER_STD, UNIFORM_BIN_COUNT, mix_with_uniform

PRIOR_ERROR_ODDS = 0.25
"""High, so that mild inconsistencies lower ITR too. Calibration decides which rows are rejected."""
MARGINAL_ERROR_WEIGHT = 0.1
"""The error model draws this fraction of values from the prior, as when rows are swapped, and the rest uniformly."""
MAX_ERRORS, MAX_CANDIDATES = 3, 4
"""At most 3 variables of a row are excluded in turn, each selected among the 4 with the highest error odds."""
LOG_ODDS_PER_RATE = 8.0
"""The log-odds of an error that lower a part's rate from 1 to 0. It is about the surprisal of an outlier."""
MIN_ERROR_PROBABILITY = 1e-9
MAX_OUTLIER = 1000
"""In standard deviations outside the training range. In float32, a larger value would erase the rest of its row."""
MIN_WIDTH = 0.04
"""Of a decoded number, in quantization steps. At this width, one step has nearly all the probability mass."""
MIN_NOVELTY = 0.02
"""Unseen categories are accepted only in a variable for which at least this fraction of the rows were unique."""
LOG_ZERO = -100.0
MAX_MEAN_REPLACED, MAX_NOISE_STDS = 3, 3
"""The most corrupted training rows have this many variables replaced on average, with noise of this strength."""


class RowLevel(nn.Module):
    """The inverse and the prior of one layer. They are small and need float64, so they stay on the CPU."""

    log_frequencies: Tensor
    """Of the categories of all variables, concatenated."""
    log_novelty: Tensor
    """The log-probability of an unseen category, for each categorical variable."""

    def __init__(self, variables: Variables, feature_spec: FeatureSpec) -> None:
        super().__init__()
        self.variables, self.feature_spec = variables, feature_spec
        self.scales = Scales(variables.numeric_count)
        input_count = len(variables.by_input) + variables.numeric_count
        self.read_out = ReadOut(math.prod(feature_spec.shape), len(variables.by_column), input_count)
        self.expectation = Conditionals(variables)
        self.register_buffer("log_frequencies", torch.zeros(sum(variables.category_counts)))
        self.register_buffer("log_novelty", torch.zeros(len(variables.category_counts)))

    def fit_prior(self, values: Tensor) -> None:
        """Fit the scales and the category frequencies to clean `values`."""
        numbers, categories = self.variables.parse(values).tensor_split([self.variables.numeric_count], dim=1)
        self.scales.fit(numbers)
        for index, log_frequencies in enumerate(self.log_frequencies.split(self.variables.category_counts)):
            counts = (categories[:, index, None] == torch.arange(len(log_frequencies))).sum(0)
            log_frequencies.copy_((counts / counts.sum()).log())
            novelty = (counts == 1).sum() / counts.sum()  # The Good-Turing estimate.
            self.log_novelty[index] = novelty.log() if novelty >= MIN_NOVELTY else LOG_ZERO

    def corrupt(self, clean: Tensor) -> Tensor:
        """Replace random variables by noisy ones of other rows, so that the read-out cannot rely on correlations."""
        donors = clean[torch.randperm(len(clean))]
        numbers = donors[:, self.variables.numeric_columns]
        noisy = numbers + MAX_NOISE_STDS * self.scales.spread * torch.rand_like(numbers) * torch.randn_like(numbers)
        # A model may use integers as indices, so they must stay valid.
        donors[:, self.variables.numeric_columns] = torch.where(self.scales.whole, self.scales.project(noisy), noisy)
        probability = torch.rand(len(clean), 1) * MAX_MEAN_REPLACED / self.variables.count
        is_replaced = torch.rand(len(clean), self.variables.count) < probability
        return torch.where(is_replaced[:, self.variables.by_column], donors, clean)

    def fit_read_out(self, values: Tensor, features: Tensor, steps: int, batch_size: int) -> None:
        """Train the first stage on corrupted `values`."""
        row, is_known = self._parse(values)
        design = self.variables.to_design_matrix(self.scales(row)[..., STANDARD], row)
        is_missing = ~is_known[:, : self.variables.numeric_count]
        inputs = torch.cat([design * is_known[:, self.variables.by_input], is_missing.float()], dim=1)
        self.read_out.fit(features, values, inputs, steps, batch_size)

    def fit_conditionals(self, values: Tensor, features: Tensor, steps: int, batch_size: int) -> None:
        """Train the second stage on clean `values`."""
        row, is_known = self._parse(values)
        with torch.no_grad():
            decoded, _ = self._decode(features, row)
        self.expectation.fit(self.scales, row, decoded, is_known, steps, batch_size)

    def clip_outliers(self, values: Tensor) -> Tensor:
        """Clamp `values` to `MAX_OUTLIER`, so that a sentinel such as 99999999 leaves the other cells decodable."""
        statistics = self.scales.lowest, self.scales.highest, self.scales.spread
        lowest, highest, spread = map(self.variables.to_columns, statistics)
        for variable in self.variables.categorical:
            lowest[variable.columns], highest[variable.columns] = variable.patterns.aminmax(dim=0)
            spread[variable.columns] = variable.ranges
        return values.clamp((lowest - MAX_OUTLIER * spread).floor(), (highest + MAX_OUTLIER * spread).ceil())

    def _parse(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the row and a mask of its known variables. The others are set to their mean or first category."""
        row = self.variables.parse(values)
        defaults = functional.pad(self.scales.centre, (0, len(self.variables.categorical)))
        return torch.where(row.isnan(), defaults, row), ~row.isnan()

    def _compute_log_prior(self, row: Tensor) -> Tensor:
        """Compute log P0 for each variable: a logistic on the logarithmic scale, or the category's frequency."""
        edges = (edge[..., LOGARITHMIC] / LOGISTIC_SCALE for edge in self.scales.compute_bin_edges(row))
        log_categories = self.log_frequencies[None].split(self.variables.category_counts, dim=1)
        return mix_with_uniform(gather_log_probability(compute_log_logistic_mass(*edges), log_categories, row))

    def _decode(self, features: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        """Return the row that the read-out decodes from `features`, and its log-probability of `row` by variable."""
        centres, widths = self.read_out(features)
        log_categories = []
        for columns, patterns in self.variables.categorical:
            distances = (centres[:, None, columns] - patterns).abs() / widths[:, None, columns]
            log_categories.append((-distances.sum(2)).log_softmax(1).clamp(min=LOG_ZERO))
        columns, resolution = self.variables.numeric_columns, self.scales.resolution
        error, widths = row[:, : len(columns)] - centres[:, columns], widths[:, columns] + MIN_WIDTH * resolution
        log_numbers = compute_log_logistic_mass((error - resolution / 2) / widths, (error + resolution / 2) / widths)
        decoded = append_modes(centres[:, columns], log_categories)
        return decoded, gather_log_probability(log_numbers, log_categories, row)

    def _compute_error_odds(self, decoded: Tensor, is_trusted: Tensor) -> tuple[Tensor, Mixture]:
        """Return each trusted variable's error log-odds given the other trusted ones, and the conditionals."""
        numeric_bin_counts = UNIFORM_BIN_COUNT * self.scales.spread / BINS_PER_STD / self.scales.resolution
        uniform = 1 / torch.cat([numeric_bin_counts, torch.tensor(self.variables.category_counts)])
        log_if_wrong = uniform.lerp(self._compute_log_prior(decoded).exp(), MARGINAL_ERROR_WEIGHT).log()
        mixture = self.expectation(self.scales, decoded, is_trusted)
        log_odds = math.log(PRIOR_ERROR_ODDS) + log_if_wrong - mixture.compute_log_probability(decoded)
        return log_odds.masked_fill(~is_trusted, LOG_ZERO), mixture

    @torch.no_grad()
    def _find_anomalous_columns(self, decoded: Tensor, is_trusted: Tensor, log_odds: Tensor) -> Tensor:
        """Mark in each inconsistent row the candidate without which the rest has the highest pseudo-likelihood.

        The candidates' own odds are unreliable: a violated relation puts all its columns far into their tails.
        """
        candidates = log_odds.masked_fill(~is_trusted, LOG_ZERO).topk(min(MAX_CANDIDATES, self.variables.count))
        costs = []
        for candidate in candidates.indices.T:
            is_kept = is_trusted.scatter(1, candidate[:, None], False)
            costs.append((self._compute_error_odds(decoded, is_kept)[0] * is_kept).sum(1))
        best = torch.stack(costs, dim=1).masked_fill(candidates.values <= 0, math.inf).argmin(1, keepdim=True)
        return torch.zeros_like(is_trusted).scatter(1, candidates.indices.gather(1, best), candidates.values[:, :1] > 0)

    def _infer_errors(self, decoded: Tensor, is_known: Tensor, row: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return each variable's error log-odds, its conditional log-probability of `row`, and the conditional modes.

        One wrong value makes correlated ones look wrong too. So it is excluded, and the rest are scored again.
        """
        log_odds, mixture = self._compute_error_odds(decoded, is_known)
        log_conditional, modes = mixture.compute_log_probability(row), mixture.compute_mode()
        is_trusted = is_known
        for _ in range(MAX_ERRORS):
            if not (log_odds[is_trusted] > 0).any():
                break
            is_trusted = is_trusted & ~self._find_anomalous_columns(decoded, is_trusted, log_odds)
            new_log_odds, mixture = self._compute_error_odds(decoded, is_trusted)
            log_odds = torch.where(is_trusted, new_log_odds, log_odds)
            log_conditional = torch.where(is_trusted, mixture.compute_log_probability(row), log_conditional)
            modes = torch.where(is_trusted, mixture.compute_mode(), modes)
        return log_odds, log_conditional, modes

    def forward(self, values: Tensor, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return log P(x | F(x)), log P0(x) and the inverse's estimate of `values`, each of shape (rows, columns)."""
        row, is_known = self._parse(values)
        decoded, log_decoded = self._decode(features, row)
        log_odds, log_conditional, modes = self._infer_errors(decoded, is_known, row)

        # The rate divides by the surprisal, so without this tempering the same odds would cost a common category many
        # times what they cost a rare number.
        tempering = (RATE_SMOOTHING - self._compute_log_prior(decoded)) / LOG_ODDS_PER_RATE
        log_correct = (tempering * functional.logsigmoid(-log_odds)).clamp(max=-MIN_ERROR_PROBABILITY)
        log_inverse = torch.logaddexp(log_correct + log_decoded, (-log_correct.expm1()).log() + log_conditional)
        log_unknown = functional.pad(self.log_novelty, (self.variables.numeric_count, 0))
        log_inverse = torch.where(is_known, log_inverse, log_unknown)
        log_prior = torch.where(is_known, self._compute_log_prior(row), mix_with_uniform(log_unknown))

        estimate = self.variables.to_values(torch.where((log_odds > 0) | ~is_known, modes, decoded))
        # A missing cell scores 0. Among one-hot columns, those that the estimate changes carry the variable's score.
        differs, by_column = ~values.isclose(estimate), self.variables.by_column
        is_scored = ~self.variables.expand_mask(values.isnan()) & (differs | ~self.variables.expand_mask(differs))
        return log_inverse[:, by_column] * is_scored, log_prior[:, by_column] * is_scored, estimate
