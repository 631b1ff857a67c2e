"""Nearest-neighbour search in the dictionary, by edit distance over spellings and over phonetic keys."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import OSA
from rapidfuzz.process import cdist

from bnf.text import lexicon

NEIGHBOUR_COUNT = 32
"""Per typed word. The spelling model reranks them."""
SAME_KEY_COUNT = 5
"""The most frequent words with the same phonetic key are added, such as "night" for "nite"."""
MIN_SUGGESTION_ZIPF = 1.8
"""Rarer words are accepted when typed, but never suggested."""
EDIT_COST, KEY_EDIT_COST, ZIPF_BONUS = 6, 3, 2
"""The cost of one edit of the spelling and of the phonetic key, and its decrease per Zipf unit."""
COMMON_ZIPF = 3.0
COMMON_SHORT_ZIPF = 4.8
"""The minimum frequency of each half of a split word. Most strings of one or two letters are abbreviations."""
BIGRAM_ZIPF_BONUS = 1.5
"""The assumed pointwise mutual information of two words that were typed without a space, in Zipf units."""
QUERY_BATCH_SIZE = 256
"""Bounds the memory of the distance matrices."""


class _Vocabulary:
    """The words that may be suggested."""

    def __init__(self) -> None:
        self.words = sorted(word for word in lexicon.load_dictionary() if lexicon.get_zipf(word) >= MIN_SUGGESTION_ZIPF)
        self.frequency_bonus = ZIPF_BONUS * np.array(list(map(lexicon.get_zipf, self.words)), np.float32)
        keys, self.key_indices = np.unique(list(map(lexicon.compute_phonetic_key, self.words)), return_inverse=True)
        self.phonetic_keys = keys.tolist()
        self.words_by_key: dict[str, list[str]] = {}
        for word in sorted(self.words, key=lexicon.get_zipf, reverse=True):
            self.words_by_key.setdefault(lexicon.compute_phonetic_key(word), []).append(word)


_load_vocabulary = cache(_Vocabulary)


def _select_lowest(costs: NDArray[np.float32]) -> NDArray[np.intp]:
    """Return the indices of the lowest costs in ascending order. Unlike `argpartition`, this is stable."""
    cut_off = np.partition(costs, NEIGHBOUR_COUNT)[NEIGHBOUR_COUNT]
    within = np.flatnonzero(costs <= cut_off)
    return within[costs[within].argsort(kind="stable")][:NEIGHBOUR_COUNT]


def _find_nearest(words: Sequence[str]) -> list[list[str]]:
    """Return the `NEIGHBOUR_COUNT` nearest dictionary words of each word, nearest first."""
    vocabulary = _load_vocabulary()
    nearest = []
    for batch in batched(words, QUERY_BATCH_SIZE):
        # Runs are cut to two letters, so that "nooooo" is as near to "no" as "noo" is.
        queries = [re.sub(r"(.)\1{2,}", r"\1\1", word) for word in batch]
        keys = list(map(lexicon.compute_phonetic_key, queries))
        edits = cdist(queries, vocabulary.words, scorer=OSA.distance, dtype=np.int16)  # (queries, words)
        key_edits = cdist(keys, vocabulary.phonetic_keys, scorer=OSA.distance, dtype=np.int16)  # (queries, keys)
        for by_letter, by_key in zip(edits, key_edits, strict=True):
            key_costs = (KEY_EDIT_COST * by_key).take(vocabulary.key_indices)
            costs = EDIT_COST * by_letter + key_costs - vocabulary.frequency_bonus  # (words,)
            nearest.append([vocabulary.words[index] for index in _select_lowest(costs)])
    return nearest


def _is_common(word: str) -> bool:
    min_zipf = COMMON_ZIPF if len(word) > 2 else COMMON_SHORT_ZIPF
    return word in lexicon.load_dictionary() and lexicon.get_zipf(word) >= min_zipf


def _split_in_two(word: str) -> list[str]:
    """Return each split of `word` into two common words, such as "a lot" for "alot"."""
    halves = [(word[:index], word[index:]) for index in range(1, len(word))]
    return [f"{first} {second}" for first, second in halves if _is_common(first) and _is_common(second)]


def _strip_possessive(word: str) -> str:
    """Remove a possessive ending, except from a contraction as short as "it's"."""
    return word.removesuffix("'s") if len(word) > len("it's") else word


def _list_possessives(nouns: Sequence[str]) -> list[str]:
    """Return the attested possessives of `nouns`, which excludes "because's"."""
    possessives = [f"{noun}'s" for noun in nouns if noun in lexicon.load_dictionary() and len(noun) > 2]
    return [possessive for possessive in possessives if lexicon.get_zipf(possessive)]


def find_neighbours(words: Sequence[str]) -> list[list[str]]:
    """Return the possible intended words for each lower-case word. One batched call is much faster than many."""
    queries = list({*words, *map(_strip_possessive, words)})
    nearest = dict(zip(queries, _find_nearest(queries), strict=True))
    result = []
    for word in words:
        options = nearest[word] + lexicon.get_homophones(word)
        if not lexicon.is_word(word):
            options += _load_vocabulary().words_by_key.get(lexicon.compute_phonetic_key(word), [])[:SAME_KEY_COUNT]
            options += _split_in_two(word)
        if _strip_possessive(word) != word:
            options += _list_possessives(nearest[_strip_possessive(word)])
        elif word.endswith("s"):
            options += _list_possessives([word[:-1]])
        result.append([one for one in dict.fromkeys(options) if one != word and not lexicon.are_variants(word, one)])
    return result


def estimate_phrase_zipf(phrase: str) -> float:
    """Return the Zipf frequency of one word, or an estimate for two words separated by a space."""
    first, _, second = phrase.partition(" ")
    if not second:
        return lexicon.get_zipf(phrase)
    independent = lexicon.get_zipf(first) + lexicon.get_zipf(second) - lexicon.ZIPF_OFFSET
    return max(0.0, independent + BIGRAM_ZIPF_BONUS)
