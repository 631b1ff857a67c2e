"""Each kind of diagnosis has its own view in a notebook."""

import numpy as np

from bnf.core import Diagnosis
from bnf.injection.words.diagnosis import Correction, WordDiagnosis

LOG_PROBABILITIES = np.array([0.0, -9.0]), np.array([-5.0, -5.0])


def test_named_parts_are_escaped_cells():
    html = Diagnosis(*LOG_PROBABILITIES, "layer", threshold=0.5, names=["age", "<b>"])._repr_html_()
    assert ">age<" in html and ">&lt;b&gt;<" in html and 'class="verdict warn"' in html


def test_only_a_word_below_the_threshold_shows_its_correction():
    guesses = [[Correction("They", 0.1, 0, 3)], [Correction("cat", 0.9, 4, 7)]]
    html = WordDiagnosis(*LOG_PROBABILITIES, "layer", names=["The", "cta"], guesses=guesses)._repr_html_()
    assert "→ cat 90%" in html and "→ They" not in html
