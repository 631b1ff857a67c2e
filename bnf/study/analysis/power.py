"""Power analysis by simulating a design's cells, 7-point ratings and planned tests."""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy import optimize, stats

from bnf.errors import InputError
from bnf.study.analysis.statistics import ALPHA, MIN_SAMPLE_SIZE, adjust_holm, check_power_settings, compute_sample_size
from bnf.study.design import SCALE, Design, build_cells, get_controls

MEDIUM_EFFECT = 0.5
"""Cohen's convention, as dz."""
RUN_COUNT = 2000
"""Simulated studies for each estimate, which puts a power of 80% within 2 points and a rate of 5% within 1."""
MAX_PARTICIPANTS = 2000
"""Simulating more would take minutes."""
SEARCH_MARGIN = 1.2
"""The search reaches this far above the size that theory gives, since a simulation varies by chance."""
# A rating is the sum of these parts and BNF's gain, rounded and cut to the scale. They are assumed, not measured.
CONTROL_MEAN = 4.0
PARTICIPANT_STD = 0.8
PROMPT_STD = 0.5
STORY_STD = 1.2
_CALIBRATION_RUNS, _CALIBRATION_SIZE = 200, 200
"""Studies, and participants in each, from which a gain in points is converted to a dz."""


@dataclass(frozen=True)
class PowerAnalysis:
    """The result of `analyze_power`."""

    participants: int
    """The required number of included participants."""
    effect: float
    """Cohen's dz of each planned comparison."""
    points: float
    """BNF's gain on a story with a planted error, before rounding."""
    comparisons: int
    alpha: float
    power: float
    simulated_power: float
    """The fraction of runs in which every planned comparison was significant."""
    false_positive_rate: float
    """The fraction of runs without an effect in which any planned comparison was significant."""


class Simulation:
    """Studies of one design in which BNF raises the primary rating of the stories with a planted error."""

    def __init__(self, design: Design) -> None:
        self._design = design
        conditions = ["bnf", *get_controls(design.conditions)]
        prompts = []
        for cell in build_cells(design):
            by_condition = sorted(cell, key=lambda trial: conditions.index(trial.condition))
            prompts.append([trial.prompt for trial in by_condition])
        self._prompts = np.reshape(prompts, (-1, len(conditions), design.set_size))  # (cells, conditions, stories)
        planted = np.array([prompt.planted for prompt in design.prompts])
        self._gains = planted if planted.any() else np.ones_like(planted)  # (prompts,)

    def simulate_differences(self, points: float, participants: int, runs: int) -> np.ndarray:
        """Simulate each participant's mean under BNF minus each control, shape (runs, participants, comparisons)."""
        rng = np.random.default_rng(0)
        studies = []
        for _ in range(runs):
            assigned = np.resize(rng.permutation(len(self._prompts)), participants)
            prompts = self._prompts[assigned]  # (participants, conditions, stories)
            latent = rng.normal(CONTROL_MEAN, STORY_STD, prompts.shape)
            latent += rng.normal(0, PARTICIPANT_STD, (participants, 1, 1))
            latent += rng.normal(0, PROMPT_STD, len(self._design.prompts))[prompts]
            latent[:, 0] += points * self._gains[prompts[:, 0]]
            means = np.clip(np.round(latent), SCALE[0], SCALE[-1]).mean(axis=2)  # (participants, conditions)
            studies.append(means[:, :1] - means[:, 1:])
        return np.array(studies)

    def convert_to_effect(self, points: float) -> float:
        """Convert a gain of `points` to Cohen's dz."""
        differences = self.simulate_differences(points, _CALIBRATION_SIZE, _CALIBRATION_RUNS)
        return float(differences.mean() / differences.std())

    def convert_to_points(self, effect: float) -> float:
        """Convert the Cohen's dz `effect` to a gain in points."""
        largest = SCALE[-1] - SCALE[0]
        if self.convert_to_effect(largest) < effect:
            raise InputError(f"No gain on a 7-point scale gives this design an effect of {effect:g}.")
        return optimize.brentq(lambda points: self.convert_to_effect(points) - effect, -1, largest, xtol=0.002)


def _run_planned_tests(differences: np.ndarray, alpha: float) -> np.ndarray:
    """Run the planned tests on shape (runs, participants, comparisons), giving booleans (runs, comparisons)."""
    p_values = stats.ttest_1samp(differences, 0, axis=1).pvalue
    return adjust_holm(np.nan_to_num(p_values, nan=1.0)) < alpha


def analyze_power(
    design: Design, effect: float = MEDIUM_EFFECT, points: float | None = None, alpha: float = ALPHA, power: float = 0.8
) -> PowerAnalysis:
    """Find the smallest sample in which all planned comparisons are significant with probability `power`.

    The effect is given as Cohen's dz, or else in `points` of the rating of a story with a planted error.
    """
    simulation = Simulation(design)
    comparisons = len(get_controls(design.conditions))
    effect = abs(effect if points is None else simulation.convert_to_effect(points))
    check_power_settings(effect, alpha, power)
    # This many would do even for independent tests with Bonferroni's correction.
    upper_bound = compute_sample_size(effect, alpha / comparisons, power ** (1 / comparisons))
    if upper_bound > MAX_PARTICIPANTS:
        raise InputError(f"So small an effect needs up to {upper_bound:,} participants, which is too many to simulate.")
    points = simulation.convert_to_points(effect) if points is None else points
    largest_size = math.ceil(SEARCH_MARGIN * upper_bound) + MIN_SAMPLE_SIZE
    differences = simulation.simulate_differences(points, largest_size, RUN_COUNT)

    def compute_power(participants: int) -> float:
        return float(_run_planned_tests(differences[:, :participants], alpha).all(axis=1).mean())

    # A binary search for the first size that has the power.
    required_count = bisect_left(range(largest_size), power, lo=MIN_SAMPLE_SIZE, key=compute_power)
    null_differences = simulation.simulate_differences(0, required_count, RUN_COUNT)
    false_positives = _run_planned_tests(null_differences, alpha).any(axis=1)
    return PowerAnalysis(
        required_count,
        effect,
        points,
        comparisons,
        alpha,
        power,
        compute_power(required_count),
        float(false_positives.mean()),
    )
