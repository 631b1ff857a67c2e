import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf.core import Diagnosis, apply_reduction, calibrate_threshold, compute_eta, compute_rate

log_probabilities = st.floats(-200, 0)


def test_eta_is_the_log_ratio():
    assert compute_eta(np.log([0.5, 0.1]), np.log([0.25, 0.4])) == pytest.approx(np.log([2, 0.25]))


@pytest.mark.parametrize(("reduction", "expected"), [("inf", -1), ("sup", 5), ("mean", 2), ("sum", 6)])
def test_reductions(reduction, expected):
    assert apply_reduction([2, -1, 5], reduction) == expected


@given(log_probabilities)
def test_a_part_recovered_with_certainty_has_rate_one_however_rare(log_prior):
    assert compute_rate(0.0, log_prior) == pytest.approx(1)


@given(log_probabilities, log_probabilities, log_probabilities)
def test_rate_rises_with_the_inverse_and_stays_at_most_one(first, second, log_prior):
    low, high = sorted([first, second])
    assert compute_rate(low, log_prior) <= compute_rate(high, log_prior) <= 1 + 1e-12


@pytest.mark.parametrize("false_alarm_rate", [0.01, 0.05, 0.3])
def test_calibration_gives_its_false_alarm_rate_on_new_inputs(false_alarm_rate):
    rng = np.random.default_rng(0)
    rates = [np.mean(rng.random(2000) < calibrate_threshold(rng.random(399), false_alarm_rate)) for _ in range(200)]
    assert np.mean(rates) == pytest.approx(false_alarm_rate, rel=0.1)


@pytest.mark.parametrize(("scores", "false_alarm_rate"), [([], 0.05), ([1.0], 0), ([1.0], 1)])
def test_calibration_rejects_invalid_arguments(scores, false_alarm_rate):
    with pytest.raises(ValueError, match="Calibration needs"):
        calibrate_threshold(scores, false_alarm_rate)


def test_a_diagnosis_has_a_weakest_part_and_round_trips_through_json():
    diagnosis = Diagnosis(np.array([[-0.1, -0.2], [-9.0, 0.0]]), np.full((2, 2), -5.0), "stem", threshold=0.5)
    assert (diagnosis.weakest, diagnosis.ok) == ((1, 0), False)
    copy = Diagnosis.from_dict(json.loads(json.dumps(diagnosis.to_dict())))
    assert copy.to_dict() == diagnosis.to_dict()
    assert "<img" in copy._repr_html_()


def test_a_diagnosis_from_a_later_release_is_refused():
    stored = Diagnosis(np.zeros(1), np.zeros(1), "hidden").to_dict()
    with pytest.raises(ValueError, match="newer"):
        Diagnosis.from_dict(stored | {"version": 2})
