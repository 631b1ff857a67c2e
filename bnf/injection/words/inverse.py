"""The inverse P(intended word | F(x)) of "Back-N-Forth", as a two-stage classifier over candidate corrections.

The outcomes are the word as typed, an unlisted other word, and each candidate. The inverse therefore cannot copy its
input: "as typed" must outscore the alternatives.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bnf.injection.words.diagnosis import Correction, WordDiagnosis
from bnf.injection.words.evidence import CandidateEvidence, ContextEvidence, WordEvidence
from bnf.injection.words.features import NO_TOKEN, Features, TextAnalysis
from bnf.injection.words.rescoring import rescore_candidates
from bnf.injection.words.spelling import SpellingModel
from bnf.injection.words.text_model import TextModel

AS_TYPED, OTHER_INDEX, FIRST_CANDIDATE = 0, 1, 2
"""The indices of the outcomes."""
KEY_SIZE, SUMMARY_SIZE = 64, 8
"""The hidden states are projected to a query, for dot products with the candidates' keys, and to a word summary."""
STATE_HIDDEN_SIZE, HIDDEN_SIZE, STATE_DROPOUT = 128, 64, 0.4
MAX_Z_SCORE, FLAG_STD, MIN_STD = 6.0, 0.5, 1e-3
MASKED_LOGIT = -1e4
"""Finite, since the first stage's output is an input of the second."""
NON_WORD_SHIFT, HOMOPHONE_SHIFT, APOSTROPHE_SHIFT, OTHER_WORD_SHIFT = 0.5, 0.5, 1.0, -1.5
"""The log-ratio of each error kind's rate in use to its rate in training, chosen on validation titles."""
TEXT_BATCH_SIZE = 64
MAX_CORRECTIONS = 4
"""Per word, in a diagnosis."""


class _Standardizer(nn.Module):
    """Converts inputs to clamped z-scores. The buffer `spread` is the standard deviation."""

    mean: Tensor
    spread: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(size))

    def fit(self, rows: Tensor) -> None:
        """Estimate the statistics from `rows` of shape (examples, size)."""
        std, self.mean = torch.std_mean(rows.float(), 0, correction=0)
        is_flag = ((rows == 0) | (rows == 1)).all(0)  # A rare flag would otherwise be clamped.
        self.spread = torch.where(is_flag, FLAG_STD, std.clamp(min=MIN_STD))

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows.float() - self.mean) / self.spread).clamp(-MAX_Z_SCORE, MAX_Z_SCORE)


class _OutcomeScorer(nn.Module):
    """Computes each outcome's log-odds against "as typed"."""

    def __init__(self, word_size: int, candidate_size: int) -> None:
        super().__init__()
        size, half = word_size + candidate_size, HIDDEN_SIZE // 2
        self.linear = nn.Linear(size, 1)
        self.candidate = nn.Sequential(
            nn.Linear(size, HIDDEN_SIZE), nn.SiLU(), nn.Linear(HIDDEN_SIZE, half), nn.SiLU(), nn.Linear(half, 1)
        )
        self.something_else = nn.Sequential(nn.Linear(word_size, half), nn.SiLU(), nn.Linear(half, 1))

    def forward(self, word: Tensor, candidates: Tensor) -> Tensor:
        """Map shapes (words, word_size) and (words, candidates, candidate_size) to (words, outcomes)."""
        inputs = torch.cat([word[:, None].expand(-1, candidates.shape[1], -1), candidates], -1)
        candidate_logits = (self.linear(inputs) + self.candidate(inputs)).squeeze(-1)
        other_logit = self.something_else(word)
        return torch.cat([torch.zeros_like(other_logit), other_logit, candidate_logits], 1).float()


def _apply_masked_log_softmax(logits: Tensor, candidate_mask: Tensor) -> Tensor:
    """Normalize `logits`. For a word without candidates, the only outcome is "as typed"."""
    has_candidate = candidate_mask.any(1, keepdim=True)
    mask = torch.cat([torch.ones_like(has_candidate), has_candidate, candidate_mask], 1)
    return logits.masked_fill(~mask, MASKED_LOGIT).log_softmax(1)


def correct_prior_shift(log_probabilities: Tensor, features: Features) -> Tensor:
    """Adjust `log_probabilities` of shape (words, outcomes) from training's error rates to those of real writing."""
    in_dictionary = features.get_word_flag("in_dictionary")
    real_word_shift = torch.where(features.get_candidate_flag("sounds_same"), HOMOPHONE_SHIFT, OTHER_WORD_SHIFT)
    real_word_shift[features.get_candidate_flag("differs_by_apostrophe")] = APOSTROPHE_SHIFT
    real_word_shift[features.get_candidate_flag("joins_words") | features.get_candidate_flag("drops_repeat")] = 0
    shift = torch.zeros_like(log_probabilities)
    shift[:, OTHER_INDEX] = torch.where(in_dictionary, OTHER_WORD_SHIFT, NON_WORD_SHIFT)
    shift[:, FIRST_CANDIDATE:] = torch.where(in_dictionary[:, None], real_word_shift, NON_WORD_SHIFT)
    return (log_probabilities + shift).log_softmax(1)


def _compute_token_keys(embeddings: Tensor) -> Tensor:
    """Return the whitened first `KEY_SIZE` principal components of the token `embeddings`."""
    centred = embeddings.detach().float().cpu()
    centred = centred - centred.mean(0)
    _, axes = torch.linalg.eigh(centred.T @ centred)  # In ascending order of eigenvalue.
    projected = centred @ axes[:, -KEY_SIZE:]
    projected = projected / projected.std(0).clamp(min=1e-6)
    return nn.functional.pad(projected, (0, KEY_SIZE - projected.shape[1])).half()


class FirstStage(nn.Module):
    """Scores each candidate from the hidden states, by query-key attention, and from the evidence."""

    keys: Tensor

    def __init__(self, state_size: int, vocabulary_size: int) -> None:
        super().__init__()
        self.register_buffer("keys", torch.zeros(vocabulary_size, KEY_SIZE, dtype=torch.half))
        self.states = _Standardizer(state_size)
        self.word = _Standardizer(len(WordEvidence._fields))
        self.candidate = _Standardizer(len(CandidateEvidence._fields))
        self.read = nn.Sequential(
            nn.Dropout(STATE_DROPOUT),
            nn.Linear(state_size, STATE_HIDDEN_SIZE),
            nn.LayerNorm(STATE_HIDDEN_SIZE),
            nn.SiLU(),
            nn.Linear(STATE_HIDDEN_SIZE, KEY_SIZE + SUMMARY_SIZE),
        )
        self.weigh = _OutcomeScorer(len(WordEvidence._fields) + SUMMARY_SIZE, len(CandidateEvidence._fields) + 1)

    def fit_buffers(self, sample: Features, embeddings: Tensor) -> None:
        """Estimate the input statistics from `sample`, and derive the keys from the model's token `embeddings`."""
        self.keys = _compute_token_keys(embeddings)
        self.states.fit(sample.states)
        self.word.fit(sample.word_evidence)
        self.candidate.fit(sample.candidate_evidence[sample.candidate_mask])

    def forward(self, features: Features) -> Tensor:
        """Return log-probabilities of shape (words, outcomes)."""
        query, summary = self.read(self.states(features.states)).float().split([KEY_SIZE, SUMMARY_SIZE], 1)
        is_token = (features.candidate_tokens != NO_TOKEN)[..., None]
        keys = (self.keys[features.candidate_tokens].float() * is_token).sum(2) / is_token.sum(2).clamp(min=1)
        similarity = keys @ query[:, :, None] / KEY_SIZE**0.5  # (words, candidates, 1)
        word = torch.cat([self.word(features.word_evidence), summary], 1)
        candidates = torch.cat([self.candidate(features.candidate_evidence), similarity], 2)
        return _apply_masked_log_softmax(self.weigh(word, candidates), features.candidate_mask)


class SecondStage(nn.Module):
    """Adds a residual to the first stage's log-probabilities, using the context evidence from rescoring."""

    def __init__(self) -> None:
        super().__init__()
        word_size = len(WordEvidence._fields) + FIRST_CANDIDATE
        candidate_size = len(CandidateEvidence._fields) + len(ContextEvidence._fields) + 1
        self.word, self.candidate = _Standardizer(word_size), _Standardizer(candidate_size)
        self.weigh = _OutcomeScorer(word_size, candidate_size)

    @staticmethod
    def _build_inputs(features: Features, first: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        word = torch.cat([features.word_evidence, first[:, :FIRST_CANDIDATE]], 1)
        return word, torch.cat([features.candidate_evidence, context, first[:, FIRST_CANDIDATE:, None]], 2)

    def fit_buffers(self, sample: Features, first: Tensor, context: Tensor) -> None:
        """Estimate the input statistics, from the rescored candidates if there are any."""
        word, candidates = self._build_inputs(sample, first, context)
        is_rescored = context.any(2)
        self.word.fit(word)
        self.candidate.fit(candidates[is_rescored if is_rescored.any() else sample.candidate_mask])

    def forward(self, features: Features, first: Tensor, context: Tensor) -> Tensor:
        """Return log-probabilities of shape (words, outcomes), given those of the `first` stage."""
        word, candidates = self._build_inputs(features, first, context)
        residual = self.weigh(self.word(word), self.candidate(candidates))
        return _apply_masked_log_softmax(first + residual, features.candidate_mask)


def _split_by_text(analyses: Sequence[TextAnalysis], rows: Tensor) -> Sequence[Tensor]:
    return rows.split([len(analysis.candidates) for analysis in analyses])


class WordLevel(nn.Module):
    """The inverse of `model`'s hidden states. Its networks are small, and always run on the CPU."""

    def __init__(self, model: TextModel, spelling: SpellingModel, state_features: int, tokens: int) -> None:
        """`tokens` is the vocabulary size. Weight files store both sizes under these names."""
        super().__init__()
        self.model, self.spelling = model, spelling
        self.sizes = {"state_features": state_features, "tokens": tokens}
        self.first, self.second = FirstStage(state_features, tokens), SecondStage()
        self.eval()

    @torch.no_grad()
    def run_first_stage(self, analyses: Sequence[TextAnalysis]) -> tuple[Features, Tensor]:
        """Return the features of all words, and the first stage's log-probabilities of shape (words, outcomes)."""
        features = Features.concatenate([analysis.features for analysis in analyses])
        return features, self.first(features)

    def compute_context(self, analyses: Sequence[TextAnalysis], first: Tensor) -> Tensor:
        """Return the context evidence of the best candidates under the `first` stage's log-probabilities."""
        return rescore_candidates(self.model, analyses, _split_by_text(analyses, first[:, FIRST_CANDIDATE:].exp()))

    @torch.no_grad()
    def diagnose(self, analyses: Sequence[TextAnalysis]) -> list[WordDiagnosis]:
        """Return a diagnosis of each text, without a level name or threshold."""
        features, outcomes = self.run_first_stage(analyses)
        if self.model.causal:
            outcomes = self.second(features, outcomes, self.compute_context(analyses, outcomes))
        return list(map(_build_diagnosis, analyses, _split_by_text(analyses, correct_prior_shift(outcomes, features))))


def _build_diagnosis(analysis: TextAnalysis, outcomes: Tensor) -> WordDiagnosis:
    text = analysis.text
    guesses: list[list[Correction]] = []
    for candidates, padded in zip(analysis.candidates, outcomes[:, FIRST_CANDIDATE:].exp().tolist(), strict=True):
        guesses.append([])
        for index in sorted(range(len(candidates)), key=padded.__getitem__, reverse=True)[:MAX_CORRECTIONS]:
            span, replacement = text.get_typed_edit(candidates[index])
            guesses[-1].append(Correction(replacement, padded[index], span.start, span.end))
    return WordDiagnosis(
        log_inverse=outcomes[:, AS_TYPED].double().numpy(),
        log_prior=analysis.log_prior,
        level="",
        names=[span.extract(text.typed) for span in text.spans],
        text=text.typed,
        spans=[(span.start, span.end) for span in text.spans],
        guesses=guesses,
    )
