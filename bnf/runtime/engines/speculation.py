"""Speculative decoding (Leviathan et al. 2023) with n-gram draft tokens instead of a draft model.

A forward pass over a few tokens takes little longer than a pass over one, because both are limited by memory bandwidth.
So draft tokens are appended to a pass, and each one that the sampler then draws saves a pass. They change no result.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

MAX_MATCH_LENGTH = 4
LOOKUP_ACCEPTANCE = (0.0, 0.25, 0.3, 0.35, 0.35)
"""By match length, how often the lookup candidate is drawn in the default writer's stories."""
MAX_NGRAM_CONTEXTS = 50_000
NGRAM_SMOOTHING = 1.5
"""A pseudo-count for the continuations that have not been observed."""
PASS_COST, ROW_COST = 2.5, 2.0
"""The time of a pass and of each row in it, per generated token, relative to the time of one draft token."""


def look_up_candidate(context: list[int]) -> tuple[int, int]:
    """Prompt lookup (Saxena 2023): find the latest of the longest earlier matches of a suffix of `context`.

    Return the token that followed it and the match length, which is 0 if there is no match.
    """
    candidate, best_length, end = 0, 0, -1
    while (end := context.index(context[-1], end + 1)) < len(context) - 1:
        length = 1
        while length < MAX_MATCH_LENGTH and length <= end and context[end - length] == context[-1 - length]:
            length += 1
        if length >= best_length:
            candidate, best_length = context[end + 1], length
    return candidate, best_length


class NgramDrafter:
    """Proposes the likelier of the lookup candidate and the most frequent continuation in earlier sequences."""

    def __init__(self) -> None:
        self._counts: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)

    def observe(self, context: list[int]) -> None:
        """Count the last token of `context` as a continuation of the one and the two tokens before it."""
        if len(self._counts) > MAX_NGRAM_CONTEXTS:
            self._counts.clear()
        for key in {tuple(context[-3:-1]), tuple(context[-2:-1])}:
            self._counts[key][context[-1]] += 1

    def iter_drafts(self, context: list[int]) -> Iterator[tuple[int, float]]:
        """Yield consecutive draft tokens, each with its estimated acceptance probability."""
        while True:
            token, match_length = look_up_candidate(context)
            probability = LOOKUP_ACCEPTANCE[match_length]
            if counts := self._counts.get(tuple(context[-2:])) or self._counts.get(tuple(context[-1:])):
                [(frequent, count)] = counts.most_common(1)
                if (frequency := count / (counts.total() + NGRAM_SMOOTHING)) > probability:
                    token, probability = frequent, frequency
            yield token, probability
            context = [*context, token]


def get_min_probability(row_count: int) -> float:
    """Return the acceptance probability at which a draft token saves as much time as it costs."""
    return 1 / (PASS_COST / row_count + ROW_COST)
