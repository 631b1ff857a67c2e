"""The noise model of the denoising objective: a mixture of human and synthetic errors, applied to clean text."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache

from bnf.text import lexicon, typos
from bnf.text.corruptions import Corruption
from bnf.text.typos import Pair, get_sampling_weight, is_confusable, is_training_error
from bnf.text.words import Span, find_normalized_words, find_word_spans, normalize_word, split_normalized_words

MAX_MISSPELLING_EDITS = 3
HUMAN_PROBABILITY, WEB_PROBABILITY = 0.5, 0.5
"""A misspelling is drawn from the human corpus, or else from the web's word list, or else it is synthetic."""
MIN_WEB_WORD_LENGTH = 6
"""A string near a shorter word is too often a name or an abbreviation."""
MIN_WEB_ZIPF_GAP = 1.0
UNLISTED_HOMOPHONE_WEIGHT, NEAR_HOMOPHONE_WEIGHT, HUMAN_CONFUSION_WEIGHT = 0.7, 0.4, 0.15
"""Relative to a listed pair of homophones."""
MIN_WORD_LENGTH, MAX_WEIGHTED_LENGTH = 3, 6
"""A word is misspelt with a weight of the cube of its length, within these bounds."""
MAX_ABBREVIATION_LENGTH = 3


def _is_web_misspelling(wrong: str, right: str) -> bool:
    if len(right) < MIN_WEB_WORD_LENGTH or right not in lexicon.load_dictionary():
        return False
    return lexicon.get_zipf(wrong) < lexicon.get_zipf(right) - MIN_WEB_ZIPF_GAP and not lexicon.is_word(wrong)


@lru_cache(maxsize=50_000)
def find_web_misspellings(word: str) -> list[str]:
    """Return the misspellings of `word` that have a frequency in English and are not international."""
    attested = filter(lexicon.get_zipf, lexicon.generate_inner_edits(word))
    return [wrong for wrong in attested if _is_web_misspelling(wrong, word) and not lexicon.is_international(wrong)]


@lru_cache(maxsize=50_000)
def _is_near_frequent_word(word: str) -> bool:
    return any(_is_web_misspelling(word, right) for right in lexicon.generate_inner_edits(word))


def index_words(texts: Iterable[str]) -> dict[str, list[tuple[str, Span]]]:
    """Return the occurrences of each normalized word. A missing word maps to an empty list."""
    occurrences = defaultdict(list)
    for text in dict.fromkeys(texts):
        for span, word in find_normalized_words(text).items():
            occurrences[word].append((text, span))
    return occurrences


class ErrorGenerator:
    """Inserts errors into clean text. Both corpora of human errors are optional."""

    def __init__(self, misspellings: Iterable[Pair] = (), pairs: Iterable[Pair] = ()) -> None:
        """`misspellings` are (wrong, right), and `pairs` are homophones or near-homophones."""
        self.misspellings: dict[str, list[str]] = defaultdict(list)
        """The non-words that people have written for each word."""
        self.real_word_errors: list[Pair] = []
        """The (wrong, right) pairs of `misspellings` in which both are dictionary words."""
        self._pair_weights: dict[str, dict[str, float]] = defaultdict(dict)
        self._get_confusion_set = lru_cache(maxsize=None)(self._build_confusion_set)
        for wrong, right in sorted({(normalize_word(wrong), normalize_word(right)) for wrong, right in misspellings}):
            self._add_misspelling(wrong, right)
        for first, second in ((normalize_word(first), normalize_word(second)) for first, second in pairs):
            is_homophone = lexicon.compute_phoneme_distance(first, second) == 0
            self._add_pair(first, second, 1.0 if is_homophone else NEAR_HOMOPHONE_WEIGHT)
        self.known_misspellings = set().union(*self.misspellings.values())

    def _add_misspelling(self, wrong: str, right: str) -> None:
        is_one_word = wrong.replace("'", "").isalpha() and split_normalized_words(wrong) == [wrong]
        if not is_one_word or not is_training_error(wrong, right):
            return
        edit_count = lexicon.compute_edit_distance(wrong, right)
        has_same_key = lexicon.compute_phonetic_key(wrong) == lexicon.compute_phonetic_key(right)
        if not lexicon.is_word(wrong) and edit_count <= MAX_MISSPELLING_EDITS:
            self.misspellings[right].append(wrong)
        elif (has_same_key or edit_count == 1) and is_confusable(wrong, right):
            self.real_word_errors.append((wrong, right))
            if has_same_key and edit_count == 1:
                self._add_pair(wrong, right, HUMAN_CONFUSION_WEIGHT)

    def _add_pair(self, first: str, second: str, weight: float) -> None:
        self._pair_weights[first][second] = self._pair_weights[second][first] = weight

    def _build_confusion_set(self, word: str) -> dict[str, float]:
        """Return the dictionary words that are written for `word`, with their sampling weights."""
        weights = dict.fromkeys(lexicon.get_homophones(word), UNLISTED_HOMOPHONE_WEIGHT)
        return {
            other: weight * get_sampling_weight(other)
            for other, weight in (weights | self._pair_weights.get(word, {})).items()
            if is_training_error(other, word) and is_confusable(other, word)
        }

    def is_proofread(self, text: str) -> bool:
        """Return whether `text` has no obvious error, which as a clean example would be label noise."""
        for span, word in find_normalized_words(text).items():
            if lexicon.is_word(word):
                continue
            if not lexicon.load_dictionary().isdisjoint(f"{word[:index]}'{word[index:]}" for index in (-1, -2)):
                return False
            may_be_name = not span.extract(text).islower() or len(word) <= MAX_ABBREVIATION_LENGTH
            if not may_be_name and (word in self.known_misspellings or _is_near_frequent_word(word)):
                return False
        return True

    def _sample_misspelling(self, word: str, rng: random.Random) -> str:
        human, web = self.misspellings.get(word), find_web_misspellings(word)
        if human and rng.random() < HUMAN_PROBABILITY:
            # People most often make the misspellings that are near the word and frequent on the web.
            weights = [
                (1 + lexicon.get_zipf(one) ** 2) / lexicon.compute_edit_distance(one, word) ** 2 for one in human
            ]
            return rng.choices(human, weights)[0]
        if web and rng.random() < WEB_PROBABILITY:
            return rng.choices(web, [10 ** lexicon.get_zipf(wrong) for wrong in web])[0]
        return typos.make_typo(word, rng)

    def _misspell_word(self, text: str, rng: random.Random) -> Corruption | None:
        spans = [span for span in find_word_spans(text) if span.length >= MIN_WORD_LENGTH]
        if not spans:
            return None
        [span] = rng.choices(spans, [min(span.length, MAX_WEIGHTED_LENGTH) ** 3 for span in spans])
        word = normalize_word(span.extract(text))
        typed = self._sample_misspelling(word, rng)
        is_inflection = lexicon.is_word(typed) and lexicon.are_inflections(typed, word)
        return Corruption.from_span(text, span, typed) if is_training_error(typed, word) and not is_inflection else None

    def _confuse_word(self, text: str, rng: random.Random) -> Corruption | None:
        words = find_normalized_words(text)
        # Without the denominator, nearly every confusion would be of "to", "in" or "the".
        weights = {
            span: max(confusion_set.values()) / get_sampling_weight(word) ** 2
            for span, word in words.items()
            if (confusion_set := self._get_confusion_set(word))
        }
        if not weights:
            return None
        span = _sample_key(weights, rng)
        return Corruption.from_span(text, span, _sample_key(self._get_confusion_set(words[span]), rng))

    def sample_error(self, text: str, rng: random.Random) -> Corruption | None:
        """Return one error of a random kind, or None if `text` has no suitable word."""
        weights: dict[Callable[[str, random.Random], Corruption | None], float] = {
            self._misspell_word: 46,
            self._confuse_word: 26,
            typos.make_real_word_typo: 10,
            typos.drop_apostrophe: 20,  # Few texts have an apostrophe.
            typos.join_words: 1,
            typos.split_word: 1,
            typos.repeat_word: 1.5,
        }
        attempts = (_sample_key(weights, rng)(text, rng) for _ in range(typos.MAX_ATTEMPTS))
        return next(filter(None, attempts), None)

    def add_errors(self, text: str, error_count: int, rng: random.Random) -> str:
        """Return `text` with up to `error_count` errors."""
        for _ in range(error_count):
            if error := self.sample_error(text, rng):
                text = error.corrupted
        return text


def _sample_key[Key](weights: dict[Key, float], rng: random.Random) -> Key:
    return rng.choices(list(weights), list(weights.values()))[0]
