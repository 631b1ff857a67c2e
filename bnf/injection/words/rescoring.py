"""N-best rescoring: by how much does each of the best candidates raise the text's probability under the model?

A causal model's state at a word does not depend on the following words, which often decide between "here" and
"hear". So the text is scored again with each candidate substituted.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from rapidfuzz.distance import Postfix, Prefix
from torch import Tensor

from bnf.injection.words.candidates import MAX_CANDIDATES
from bnf.injection.words.evidence import ContextEvidence
from bnf.injection.words.features import TextAnalysis
from bnf.injection.words.text_model import TextModel
from bnf.runtime.engines.scoring import compute_log_probabilities
from bnf.text.words import apply_edits

BASE_HYPOTHESES, WORDS_PER_EXTRA_HYPOTHESIS, MAX_HYPOTHESES_PER_WORD = 8, 4, 4
MIN_PROBABILITY = 2e-4
"""Under the first stage. Context seldom compensates for less."""
LOOKAHEAD_TOKENS = 4
NEARBY_WORD_RADIUS = 2
GAIN_SCALE = 6.0
"""Nats, around which `bounded_gain` saturates."""


class _Hypothesis(NamedTuple):
    """A text with one candidate substituted, truncated `LOOKAHEAD_TOKENS` after it."""

    word_index: int
    candidate_index: int
    ids: list[int]
    start: int
    """The first position at which `ids` differs from the typed text."""
    lookahead: int
    """The number of final tokens of `ids` that the typed text has too."""
    typed_at_word: float
    typed_after_word: float
    """log P0 of the replaced tokens and of the lookahead tokens, in the typed text."""


def _select_hypotheses(model: TextModel, analysis: TextAnalysis, probabilities: Tensor) -> Iterator[_Hypothesis]:
    """Yield the most probable hypotheses. `probabilities` has shape (words, MAX_CANDIDATES)."""
    best, columns = probabilities.topk(MAX_HYPOTHESES_PER_WORD, dim=1)
    budget = BASE_HYPOTHESES + len(probabilities) // WORDS_PER_EXTRA_HYPOTHESIS
    text, typed = analysis.text, analysis.tokens.ids
    for position in best.flatten().argsort(descending=True, stable=True)[:budget].tolist():
        word_index, rank = divmod(position, MAX_HYPOTHESES_PER_WORD)
        if best[word_index, rank] < MIN_PROBABILITY:
            return
        candidate_index = int(columns[word_index, rank])
        edit = text.get_normalized_edit(analysis.candidates[word_index][candidate_index])
        ids = model.tokenize(apply_edits(text.normalized.text, [edit])).ids
        start = min(Prefix.similarity(typed, ids), len(ids) - 1)
        suffix = Postfix.similarity(typed[start:], ids[start:])
        lookahead, typed_end = min(suffix, LOOKAHEAD_TOKENS), len(typed) - suffix
        at_word = analysis.token_log_prior[start:typed_end].sum()
        after_word = analysis.token_log_prior[typed_end : typed_end + lookahead].sum()
        ids = ids[: len(ids) - suffix + lookahead]
        yield _Hypothesis(word_index, candidate_index, ids, start, lookahead, at_word, after_word)


def _compute_evidence(word_count: int, hypotheses: list[_Hypothesis], log_priors: list[list[float]]) -> Tensor:
    gains = []
    for hypothesis, log_prior in zip(hypotheses, log_priors, strict=True):
        boundary = len(log_prior) - hypothesis.lookahead
        at_word, after_word = sum(log_prior[:boundary]), sum(log_prior[boundary:])
        gains.append((at_word - hypothesis.typed_at_word, after_word - hypothesis.typed_after_word))
    evidence = torch.zeros(word_count, MAX_CANDIDATES, len(ContextEvidence._fields))
    for hypothesis, gain in zip(hypotheses, gains, strict=True):
        # A merge is a candidate of both its words, and does not compete with itself.
        nearby_gains = [
            sum(other_gain)
            for other, other_gain in zip(hypotheses, gains, strict=True)
            if 0 < abs(other.word_index - hypothesis.word_index) <= NEARBY_WORD_RADIUS and other.ids != hypothesis.ids
        ]
        context = ContextEvidence(True, *gain, math.tanh(sum(gain) / GAIN_SCALE), max([0.0, *nearby_gains]))
        evidence[hypothesis.word_index, hypothesis.candidate_index] = torch.tensor(context)
    return evidence


def rescore_candidates(model: TextModel, analyses: Sequence[TextAnalysis], probabilities: Sequence[Tensor]) -> Tensor:
    """Return the context evidence of all words, given the first stage's candidate `probabilities` for each text.

    Its shape is (words, MAX_CANDIDATES, fields of ContextEvidence). It is zero for candidates that were not rescored.
    """
    groups = [list(_select_hypotheses(model, *pair)) for pair in zip(analyses, probabilities, strict=True)]
    flat = [hypothesis for group in groups for hypothesis in group]
    log_priors = iter(compute_log_probabilities(model.engine, [one.ids for one in flat], [one.start for one in flat]))
    evidence = [
        _compute_evidence(len(analysis.candidates), group, [next(log_priors) for _ in group])
        for analysis, group in zip(analyses, groups, strict=True)
    ]
    return torch.cat(evidence)
