"""An inverted index that retrieves, for each text, the most similar earlier ones by tf-idf.

The work for one text is bounded, so the time of a scan is linear in its rows.
"""

import math
from collections import Counter, defaultdict, deque
from functools import partial
from itertools import pairwise

from bnf.explain.judging.tokens import extract_content_words, is_negated

MAX_POSTINGS = 64
"""The length of each term's posting list. The oldest postings are evicted."""
OPPOSITE_POLARITY_BONUS = 1.5
"""A denial of a text is likelier to contradict it than another affirmation in the same words is."""


def _list_terms(text: str) -> list[str]:
    words = extract_content_words(text)
    return list(dict.fromkeys([*words, *map(" ".join, pairwise(words))]))


class InvertedIndex[T]:
    """Items, indexed by the unigrams and bigrams of their texts."""

    def __init__(self) -> None:
        self._entries: list[tuple[T, str]] = []
        self._postings: dict[str, deque[int]] = defaultdict(partial(deque, maxlen=MAX_POSTINGS))
        self._frequencies = Counter[str]()

    def add_item(self, item: T, text: str) -> None:
        """Index `item` under `text`."""
        for term in _list_terms(text):
            self._postings[term].append(len(self._entries))
            self._frequencies[term] += 1
        self._entries.append((item, text))

    def rank_items(self, text: str, recent_count: int) -> list[T]:
        """Return the items that share a term with `text`, and the `recent_count` latest, by descending tf-idf."""
        overlaps = defaultdict(float, dict.fromkeys(range(len(self._entries))[-recent_count:], 0.0))
        for term in _list_terms(text):
            idf = math.log(1 + len(self._entries) / max(1, self._frequencies[term]))
            for index in self._postings.get(term, ()):
                overlaps[index] += idf
        is_negative = is_negated(text)

        def score_entry(index: int) -> float:
            other = self._entries[index][1]
            bonus = OPPOSITE_POLARITY_BONUS if is_negated(other) != is_negative else 1.0
            return bonus * overlaps[index] / math.sqrt(1 + len(extract_content_words(other)))

        return [self._entries[index][0] for index in sorted(overlaps, key=score_entry, reverse=True)]
