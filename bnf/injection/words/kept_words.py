"""Kept words: a personal dictionary, applied to a diagnosis as a cache language model (Kuhn and De Mori 1990).

A kept word is always correct as typed. It is also a candidate for each similar non-word. The text model may never
have seen it, so its prior is the fixed frequency `KEPT_WORD_ZIPF` and its likelihood is the spelling model's.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from rapidfuzz.distance import OSA
from rapidfuzz.process import extract

from bnf.injection.words.candidates import Text
from bnf.injection.words.diagnosis import Correction, WordDiagnosis
from bnf.injection.words.spelling import SpellingModel
from bnf.text import lexicon
from bnf.text.words import match_case, normalize_word, split_words

KEPT_WORD_ZIPF = 6.0
"""One word in a thousand, as for a character's name in a story."""
UNKEPT_PENALTY = 4.0
"""Nats against a non-word as typed, since a writer seldom uses two nearly identical names and keeps only one."""
MAX_EDITS, LETTERS_PER_EDIT = 2, 4
"""A kept word is a candidate within one edit per `LETTERS_PER_EDIT` typed letters, up to `MAX_EDITS`."""


class KeptWords:
    """An immutable word list. Lookup ignores letter case and a possessive ending."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        """An entry of several words, such as "base ment", keeps each of them."""
        words = split_words(entries if isinstance(entries, str) else " ".join(entries))
        self._spellings = {normalize_word(word): word for word in words}
        self._stems = {word.removesuffix("'s") for word in self._spellings}

    def __contains__(self, word: object) -> bool:
        return normalize_word(str(word)).removesuffix("'s") in self._stems

    def _score_candidates(self, word: str, spelling: SpellingModel) -> dict[str, float]:
        """Return the spelling model's score for each kept word near the normalized `word`."""
        stem = word.removesuffix("'s")
        max_edits = min(MAX_EDITS, len(stem) // LETTERS_PER_EDIT)
        scores = {}
        for match, _, _ in extract(stem, list(self._spellings), scorer=OSA.distance, score_cutoff=max_edits):
            scores[self._spellings[match] + word.removeprefix(stem)] = spelling.score_pair(stem, match, KEPT_WORD_ZIPF)
        return scores

    def apply(self, diagnosis: WordDiagnosis, spelling: SpellingModel) -> WordDiagnosis:
        """Return `diagnosis` with each word's distribution conditioned on the kept words."""
        if not self._stems:
            return diagnosis
        text = Text(diagnosis.text)
        kept_spans = [span for span, word in zip(text.spans, text.words, strict=True) if word in self]
        log_inverse, guesses = diagnosis.log_inverse.copy(), list(diagnosis.guesses)
        for index, (span, word) in enumerate(zip(text.spans, text.words, strict=True)):
            if word in self or not guesses[index]:
                log_inverse[index], guesses[index] = 0, []
                continue
            # A correction that would merge this word with a kept one counts for the word as typed.
            blocked = [guess for guess in guesses[index] if any(map(guess.span.overlaps, kept_spans))]
            allowed = [guess for guess in guesses[index] if guess not in blocked]
            if blocked:
                blocked_probability = sum(guess.probability for guess in blocked)
                log_inverse[index] = min(0, np.logaddexp(log_inverse[index], np.log(blocked_probability + 1e-30)))
            total = 1.0
            scores = {} if lexicon.is_word(word) else self._score_candidates(word, spelling)
            for kept_word, score in scores.items():
                # The spelling model gives the odds against the word as typed, and against its best dictionary word.
                shortlist = spelling.get_shortlists([word])[word]
                mass = max(
                    math.exp(score - shortlist.typed_score + UNKEPT_PENALTY + log_inverse[index]),
                    math.exp(score - shortlist.best_score) * guesses[index][0].probability,
                )
                total += mass
                replacement = match_case(kept_word, span.extract(text.typed))
                mass += sum(guess.probability for guess in allowed if guess.text == replacement)
                allowed = [guess for guess in allowed if guess.text != replacement]
                allowed.append(Correction(replacement, mass, span.start, span.end))
            log_inverse[index] -= math.log(total)
            allowed.sort(key=lambda guess: guess.probability, reverse=True)
            guesses[index] = [guess._replace(probability=guess.probability / total) for guess in allowed]
        return replace(diagnosis, log_inverse=log_inverse, guesses=guesses)
