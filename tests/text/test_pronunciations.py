"""The pronunciation table that the package ships."""

import hashlib
import json

from bnf.text import lexicon

RELEASED_DIGEST = "b37a6d78d4b51088399839f1586896aa97973df35b877e1b21715f0127d8ff3d"
"""SHA-256 of the table derived from pocketsphinx 5.1.1, on which the spelling and title weights were trained."""


def test_the_table_is_the_one_that_the_weights_were_trained_on():
    assert hashlib.sha256(json.dumps(lexicon._load_pronunciations()).encode()).hexdigest() == RELEASED_DIGEST


def test_homophones_and_phoneme_distances():
    assert {"hear"} <= set(lexicon.get_homophones("here"))
    assert {"red", "reed"} <= set(lexicon.get_homophones("read"))
    assert (lexicon.compute_phoneme_distance("cat", "hat"), lexicon.compute_phoneme_distance("cat", "qqqq")) == (
        1,
        None,
    )
