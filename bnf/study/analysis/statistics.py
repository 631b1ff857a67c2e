"""The statistics that the report and the power simulation share."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

import numpy as np
from scipy import stats

from bnf.errors import InputError

ALPHA = 0.05
MIN_SAMPLE_SIZE = 6
"""The minimum number of differences for a confidence interval or a test."""
CONSTANT_TOLERANCE = 1e-9
"""Differences whose range is below this are treated as constant."""
MIN_EFFECT, MAX_EFFECT = 0.02, 10
"""As Cohen's dz. The first needs about 20,000 participants, and the second two or three."""


class StandardError(NamedTuple):
    """The standard error of a mean, with the degrees of freedom of its t statistic."""

    value: float
    degrees_of_freedom: int


@dataclass(frozen=True)
class Comparison:
    """A two-sided t-test of paired differences against zero."""

    name: str
    differences: list[float]
    """One value per unit of analysis, which is usually a participant."""
    clustered_error: StandardError | None = None
    """Replaces the ordinary standard error if the units are not independent."""
    adjusted_p: float | None = None
    """Set by `correct_family`."""

    @property
    def size(self) -> int:
        """The number of differences."""
        return len(self.differences)

    @property
    def mean(self) -> float | None:
        """The mean difference, or None if `differences` is empty."""
        return float(np.mean(self.differences)) if self.differences else None

    @cached_property
    def standard_error(self) -> StandardError | None:
        """None if the differences are too few or constant, or lie in one cluster. So is every statistic below."""
        if self.size < MIN_SAMPLE_SIZE or np.ptp(self.differences) <= CONSTANT_TOLERANCE:
            return None
        error = self.clustered_error or StandardError(np.std(self.differences, ddof=1) / self.size**0.5, self.size - 1)
        return error if error.degrees_of_freedom > 0 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The unadjusted 95% confidence interval of the mean."""
        error = self.standard_error
        return tuple(stats.t.interval(0.95, error.degrees_of_freedom, self.mean, error.value)) if error else None

    @property
    def t(self) -> float | None:
        """The t statistic."""
        return float(np.mean(self.differences) / self.standard_error.value) if self.standard_error else None

    @property
    def p(self) -> float | None:
        """The unadjusted p-value."""
        error = self.standard_error
        return float(2 * stats.t.sf(abs(self.t or 0), error.degrees_of_freedom)) if error else None

    @property
    def effect(self) -> float | None:
        """Cohen's dz."""
        return float(np.mean(self.differences) / np.std(self.differences, ddof=1)) if self.standard_error else None


def compare_clustered(
    name: str, scores: np.ndarray, units: np.ndarray, clusterings: Sequence[np.ndarray]
) -> Comparison:
    """Test the mean of the per-unit mean `scores` against zero, where observations of one cluster may be correlated.

    The variance is the delete-one-cluster jackknife estimate over `units`, plus the covariance that each of
    `clusterings` adds between different units, if it is positive. The degrees of freedom are the smallest cluster count
    minus one.

    Args:
        name: The name of the comparison.
        scores: One value per observation, shape (observations,).
        units: The unit of each observation as consecutive integers from 0, shape (observations,).
        clusterings: For each crossed factor, the cluster of each observation, coded like `units`.
    """
    unit_sizes = np.bincount(units)
    unit_means = np.bincount(units, scores) / unit_sizes
    degrees_of_freedom = min(len(np.bincount(clusters)) for clusters in (units, *clusterings)) - 1
    if degrees_of_freedom < 1:
        return Comparison(name, unit_means.tolist(), StandardError(np.nan, 0))
    weights = 1 / (unit_sizes[units] * len(unit_sizes))
    residuals = weights * (scores - unit_means.mean())

    def estimate_variance(clusters: np.ndarray) -> float:
        # The change in the weighted mean when each cluster is deleted.
        shifts = np.bincount(clusters, residuals) / (1 - np.bincount(clusters, weights))
        return (len(shifts) - 1) * float(np.mean(shifts**2))

    variance = estimate_variance(units)
    for clusters in clusterings:
        _, intersections = np.unique(clusters * len(unit_sizes) + units, return_inverse=True)
        variance += max(0, estimate_variance(clusters) - estimate_variance(intersections))
    return Comparison(name, unit_means.tolist(), StandardError(variance**0.5, degrees_of_freedom))


def adjust_holm(p_values: np.ndarray) -> np.ndarray:
    """Apply Holm's step-down adjustment along the last axis of `p_values`."""
    order = np.argsort(p_values, axis=-1)
    remaining = np.arange(p_values.shape[-1], 0, -1)
    stepped = np.take_along_axis(p_values, order, axis=-1) * remaining
    monotonic = np.minimum(np.maximum.accumulate(stepped, axis=-1), 1)
    return np.take_along_axis(monotonic, np.argsort(order, axis=-1), axis=-1)


def correct_family(family: Sequence[Comparison]) -> list[Comparison]:
    """Return `family` with Holm-adjusted p-values. An untestable comparison still counts towards its size."""
    adjusted = adjust_holm(np.array([1.0 if comparison.p is None else comparison.p for comparison in family]))
    results = []
    for comparison, adjusted_p in zip(family, adjusted.tolist(), strict=True):
        results.append(replace(comparison, adjusted_p=adjusted_p) if comparison.standard_error else comparison)
    return results


def check_power_settings(effect: float, alpha: float, power: float) -> None:
    """Raise an `InputError` if `effect`, `alpha` or `power` is out of range."""
    if not (MIN_EFFECT <= abs(effect) <= MAX_EFFECT and 0 < alpha < 1 and 0 < power < 1):
        raise InputError(
            f"The effect must be between {MIN_EFFECT} and {MAX_EFFECT}, and alpha and power between 0 and 1."
        )


def compute_sample_size(effect: float, alpha: float = ALPHA, power: float = 0.8) -> int:
    """Return the sample size of one two-sided paired t-test, where `effect` is Cohen's dz."""
    check_power_settings(effect, alpha, power)

    def compute_power(size: int) -> float:
        critical = stats.t.isf(alpha / 2, size - 1)
        shift = abs(effect) * size**0.5
        return stats.nct.sf(critical, size - 1, shift) + stats.nct.sf(critical, size - 1, -shift)

    # A z-test never needs more, so the search can begin just below its answer.
    z_sum = max(0, stats.norm.isf(alpha / 2) + stats.norm.ppf(power))
    start = int(0.98 * (z_sum / effect) ** 2)
    return next(size for size in count(max(2, start)) if compute_power(size) >= power)


def _count_disagreements(values: Sequence[Hashable]) -> int:
    """Count the ordered pairs of `values` that differ."""
    return len(values) ** 2 - sum(frequency**2 for frequency in Counter(values).values())


def compute_krippendorff_alpha(units: Sequence[Sequence[Hashable]]) -> float | None:
    """Compute Krippendorff's alpha for nominal values. Each unit may have any number of raters.

    None if no unit has two raters, or if all values are the same.
    """
    pairable = [unit for unit in units if len(unit) > 1]
    values = list(chain.from_iterable(pairable))
    if _count_disagreements(values) == 0:
        return None
    observed = sum(_count_disagreements(unit) / (len(unit) - 1) for unit in pairable)
    expected = _count_disagreements(values) / (len(values) - 1)
    return 1 - observed / expected


def compute_observed_agreement(units: Sequence[Sequence[Hashable]]) -> float | None:
    """Compute the fraction of agreeing rater pairs, averaged over the units with at least two raters."""
    fractions = [1 - _count_disagreements(unit) / (len(unit) * (len(unit) - 1)) for unit in units if len(unit) > 1]
    return float(np.mean(fractions)) if fractions else None
