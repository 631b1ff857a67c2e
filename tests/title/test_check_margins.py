"""Cases on the shipped weights that must stay far from the threshold, since 8-bit kernels differ between processors."""

import math

import pytest
from scipy.special import logit

from bnf.core.itr import RATE_SMOOTHING
from bnf.title.check import load_checker

pytestmark = pytest.mark.slow
MIN_MARGIN = 1.0


def compute_margin(title, word):
    """The log-odds by which P(`word` as typed) is above the flagging threshold. It is negative for a flagged word."""
    check = load_checker().check(title)
    diagnosis, index = check.diagnosis, check.diagnosis.names.index(word)
    log_threshold = (check.word_threshold - 1) * (RATE_SMOOTHING - diagnosis.log_prior[index])
    return logit(math.exp(diagnosis.log_inverse[index])) - logit(math.exp(log_threshold))


@pytest.mark.parametrize(
    ("title", "word"),
    [
        ("It occured at midnight", "occured"),
        ("It occured in the libary", "occured"),
        ("I recieved a letter", "recieved"),
        ("I recieved a leter", "recieved"),
        ("The old cemetary", "cemetary"),
        ("Seperate Ways", "Seperate"),
    ],
)
def test_frequent_misspellings_are_flagged_with_a_margin(title, word):
    assert compute_margin(title, word) < -MIN_MARGIN


@pytest.mark.parametrize(
    ("title", "word"),
    [
        ("Sara's Wish", "Sara's"),
        ("Jon and the Lighthouse", "Jon"),
        ("Erik Goes North", "Erik"),
        ("A Letter for Kris", "Kris"),
        ("Lilly in the Garden", "Lilly"),
        ("The Day Bryan Left", "Bryan"),
        ("Mr. Smyth's Garden", "Smyth's"),
        ("Shein and Temu Face New EU Rules", "Shein"),
        ("Shein and Temu Face New EU Rules", "Temu"),
        ("She Only Said Merci", "Merci"),
        ("She had had enough", "had"),
    ],
)
def test_names_loanwords_and_valid_repetitions_pass_with_a_margin(title, word):
    assert compute_margin(title, word) > MIN_MARGIN


def test_a_misplaced_apostrophe_is_moved():
    assert load_checker().check("The Ferry Doesnt' Stop Here").corrected == "The Ferry Doesn't Stop Here"
