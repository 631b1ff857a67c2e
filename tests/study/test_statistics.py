"""The statistics against known values, and the power simulation against theory."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from bnf.study.analysis.power import analyze_power
from bnf.study.analysis.statistics import (
    Comparison,
    adjust_holm,
    compare_clustered,
    compute_krippendorff_alpha,
    compute_observed_agreement,
    compute_sample_size,
)
from bnf.study.design import load_design
from tests.study.simulated import VERSION_1, simulate_rejection_rates


def test_holm_steps_down_and_never_reorders():
    assert adjust_holm(np.array([[0.04, 0.01, 0.03], [0.9, 0.6, 0.001]])) == pytest.approx(
        np.array([[0.06, 0.03, 0.06], [1, 1, 0.003]])
    )


def test_without_shared_clusters_both_tests_equal_scipys_t_test():
    scores, units = np.random.default_rng(0).normal(0.5, 1, 12), np.arange(12)
    expected = ttest_1samp(scores, 0)
    for comparison in (Comparison("", scores.tolist()), compare_clustered("", scores, units, [units])):
        assert (comparison.t, comparison.p) == pytest.approx((expected.statistic, expected.pvalue))
        assert comparison.interval == pytest.approx(tuple(expected.confidence_interval()))
    assert compare_clustered("", scores, units, [np.zeros(12, dtype=int)]).p is None


def test_the_blind_test_keeps_its_false_positive_rate_when_pairs_share_raters_and_writers():
    rng, pairs = np.random.default_rng(0), np.arange(60).repeat(3)
    judgments = pd.DataFrame({"bnf_story": pairs, "control_story": pairs, "rater": np.arange(180) % 9})
    judgments = judgments.assign(bnf_writer=pairs // 2, control_writer=rng.permutation(60)[pairs] // 2)
    independent_rate, clustered_rate = simulate_rejection_rates(judgments, 1000, person_std=0.7, effect=0)
    assert clustered_rate < 0.06 < 0.1 < independent_rate
    assert simulate_rejection_rates(judgments, 200, person_std=0, effect=0.8)[1] > 0.8


def test_krippendorffs_alpha_with_unequal_numbers_of_raters():
    # The nominal example in Krippendorff's "Computing Krippendorff's Alpha-Reliability".
    units = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11", "3"]
    assert compute_krippendorff_alpha(units) == pytest.approx(0.743, abs=0.0005)
    assert compute_observed_agreement(["aa", "aab", "c"]) == pytest.approx((1 + 1 / 3) / 2)
    assert [compute_krippendorff_alpha(units) for units in (["a", "b"], ["aa", "aa"])] == [None, None]


@pytest.mark.parametrize(("effect", "power", "expected"), [(0.5, 0.8, 34), (0.2, 0.8, 199), (0.8, 0.9, 19)])
def test_sample_sizes_match_the_textbook_and_a_simulation(effect, power, expected):
    assert compute_sample_size(effect, power=power) == expected
    samples = np.random.default_rng(0).normal(effect, 1, (4000, expected))
    assert np.mean(ttest_1samp(samples, 0, axis=1).pvalue < 0.05) == pytest.approx(power, abs=0.03)


def test_two_arms_need_what_the_textbook_says_and_three_need_more():
    two, three = analyze_power(load_design(VERSION_1)), analyze_power(load_design("default"))
    assert two.participants == pytest.approx(34, abs=2)
    assert two.participants < three.participants <= compute_sample_size(0.5, 0.025, 0.8**0.5)
    assert 0.8 <= three.simulated_power < 0.83
    assert 0.02 < three.false_positive_rate < 0.06


def test_the_power_command_takes_points_and_refuses_nonsense(bnf):
    [found] = bnf("study", "power", "--points", 1.5, "--json").records
    assert (found["points"], found["comparisons"], found["participants"] < 30) == (1.5, 2, True)
    for invalid_options in (["--effect", 0], ["--effect", 0.03], ["--effect", 9], ["--power", -1], ["--points", "nan"]):
        assert bnf("study", "power", *invalid_options).status == 2
