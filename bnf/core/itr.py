"""The information transformed rate (ITR) of the *Back-N-Forth* paper: eta, its reductions, and calibration.

For each part x_t of an input, with the model's first layers F, their learned inverse P and the prior P0:

    eta_t = log P(x_t | F(x)) - log P0(x_t)

A reduction turns the parts' scores into one, and an input is rejected if that is below the calibrated threshold.
The paper's denoising by gradient ascent on eta is in `bnf.injection.tensors.ascent`.
"""

import math
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bnf.errors import InputError

type FloatArray = NDArray[np.float64]
Measure = Literal["eta", "rate"]
Reduction = Literal["inf", "sup", "mean", "sum"]
REDUCTIONS: dict[Reduction, Callable[..., Any]] = {"inf": np.min, "sup": np.max, "mean": np.mean, "sum": np.sum}
"""The paper's four reductions, under its names."""
DEFAULT_FALSE_ALARM_RATE = 0.05
RATE_SMOOTHING = 1.0
"""Nats added to the rate's numerator and denominator, which would otherwise be zero for a fully predictable part."""


def compute_eta(log_inverse: ArrayLike, log_prior: ArrayLike) -> FloatArray:
    """Compute the paper's ITR, in nats."""
    return np.subtract(log_inverse, log_prior, dtype=np.float64)


def compute_rate(log_inverse: ArrayLike, log_prior: ArrayLike) -> FloatArray:
    """Divide eta by the surprisal `-log P0`, giving the fraction of a part's information that the inverse recovers.

    It is 1 for a part that is recovered with certainty, however rare, and near or below 0 for one that is lost.
    """
    surprisal = np.maximum(np.negative(log_prior, dtype=np.float64), 0)
    return (compute_eta(log_inverse, log_prior) + RATE_SMOOTHING) / (surprisal + RATE_SMOOTHING)


def apply_reduction(parts: ArrayLike, reduction: Reduction) -> float:
    """Reduce the scores of an input's `parts` to one."""
    return float(REDUCTIONS[reduction](np.asarray(parts, dtype=np.float64)))


def get_min_calibration_size(false_alarm_rate: float) -> int:
    """Return the number of clean scores that `calibrate_threshold` needs to guarantee `false_alarm_rate`."""
    if not 0 < false_alarm_rate < 1:
        raise InputError("Calibration needs a false-alarm rate between 0 and 1.")
    return math.ceil(1 / false_alarm_rate) - 1


def calibrate_threshold(clean_scores: ArrayLike, false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> float:
    """Return the highest threshold that rejects a new clean input with probability at most `false_alarm_rate`.

    This is split conformal calibration (Vovk et al., 2005). With too few scores for the guarantee, it is the minimum.
    """
    scores = np.sort(np.asarray(clean_scores, dtype=np.float64), axis=None)
    min_size = get_min_calibration_size(false_alarm_rate)
    if not scores.size:
        raise InputError(f"Calibration needs clean inputs, at least {min_size} for this false-alarm rate.")
    rank = int(false_alarm_rate * (scores.size + 1))  # One-based, among the scores and the new one.
    return float(scores[max(0, rank - 1)])


def calibrate_group_threshold(groups: Iterable[ArrayLike], false_alarm_rate: float = DEFAULT_FALSE_ALARM_RATE) -> float:
    """Return the highest threshold at which no group of clean scores exceeds `false_alarm_rate`."""
    return min(calibrate_threshold(scores, false_alarm_rate) for scores in groups)
