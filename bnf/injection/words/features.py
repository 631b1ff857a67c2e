"""Feature extraction: one forward pass over each text gives the inverse's inputs for each word."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from rapidfuzz.distance import Prefix
from torch import Tensor

from bnf.core.itr import FloatArray
from bnf.injection.words.candidates import MAX_CANDIDATES, Candidate, Text
from bnf.injection.words.evidence import CandidateEvidence, WordEvidence
from bnf.injection.words.spelling import Shortlist, SpellingModel
from bnf.injection.words.text_model import TextModel, TextOutput, TokenizedText, compute_unigram_log_prior
from bnf.text import lexicon

KEY_TOKEN_COUNT, NO_TOKEN = 3, -1
DEFAULT_CAPITALIZED_FRACTION = 0.5
HONORIFICS, HONORIFIC_BONUS = ("mr", "mrs", "ms", "dr", "prof"), 3.0
MAX_ABBREVIATION_LENGTH = 3
REPETITION_SCALE, MIN_REPETITION_LOG_PRIOR = 3, -8
MAX_ACTIVATION = 1e4
"""Some models have a few activations that overflow half precision."""


class Features(NamedTuple):
    """The inverse's inputs, with one row per word."""

    states: Tensor
    """Shape (words, 3 * features): at the word's last token, averaged over its tokens, and at the next token."""
    word_evidence: Tensor
    """Shape (words, fields of WordEvidence)."""
    candidate_evidence: Tensor
    """Shape (words, MAX_CANDIDATES, fields of CandidateEvidence)."""
    candidate_tokens: Tensor
    """Shape (words, MAX_CANDIDATES, KEY_TOKEN_COUNT): each candidate's first tokens, padded with NO_TOKEN."""
    candidate_mask: Tensor
    """Shape (words, MAX_CANDIDATES): False for padding."""

    @classmethod
    def concatenate(cls, parts: Sequence["Features"]) -> "Features":
        """Concatenate the rows of several texts."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def get_word_flag(self, name: str) -> Tensor:
        """Return the Boolean field `name` of the word evidence, of shape (words,)."""
        return self.word_evidence[:, WordEvidence._fields.index(name)].bool()

    def get_candidate_flag(self, name: str) -> Tensor:
        """Return the Boolean field `name` of the candidate evidence, of shape (words, MAX_CANDIDATES)."""
        return self.candidate_evidence[:, :, CandidateEvidence._fields.index(name)].bool()

    def select_rows(self, rows: Tensor) -> "Features":
        """Return the features of the words at the indices `rows`."""
        return Features(*(tensor[rows] for tensor in self))


@dataclass(frozen=True)
class TextAnalysis:
    """F(x) of one text. `token_log_prior` has one entry per token, and the later fields have one per word."""

    text: Text
    tokens: TokenizedText
    token_log_prior: FloatArray
    log_prior: FloatArray
    candidates: list[list[Candidate]]
    features: Features


class _FeatureExtractor:
    """Computes the features of one text from the model's output."""

    def __init__(self, model: TextModel, text: Text, tokens: TokenizedText, output: TextOutput) -> None:
        self.model, self.text, self.tokens, self.output = model, text, tokens, output
        self.token_ranges = list(map(tokens.find_token_range, text.normalized.words))
        self.is_capitalized = [span.extract(text.typed)[0].isupper() for span in text.spans]
        if model.causal:
            self.log_prior = np.array([output.log_prior[token_range].sum() for token_range in self.token_ranges])
        else:
            self.log_prior = np.array(list(map(compute_unigram_log_prior, text.words)))

    def _get_token_log_prior(self, position: int) -> float:
        return self.output.log_prior[position] if 0 <= position < len(self.tokens.ids) else 0.0

    def _pool_states(self, token_range: range) -> np.ndarray:
        states, start, stop = self.output.states, token_range.start, token_range.stop
        return np.concatenate([states[stop - 1], states[start:stop].mean(0), states[min(stop, len(states) - 1)]])

    def _compute_name_score(self, index: int) -> float:
        follows_honorific = index > 0 and self.text.words[index - 1] in HONORIFICS and self.is_capitalized[index]
        return lexicon.compute_name_score(self.text.words[index]) + HONORIFIC_BONUS * follows_honorific

    def _compute_word_evidence(self, index: int, shortlist: Shortlist) -> WordEvidence:
        text, token_range = self.text, self.token_ranges[index]
        word, span = text.words[index], text.spans[index]
        other_capitals = self.is_capitalized[1:index] + self.is_capitalized[index + 1 :]
        repeats = [one for one in (index, index + 1) if one and text.words[one - 1 : one + 1] == [word, word]]
        name_score = self._compute_name_score(index)
        return WordEvidence(
            log_prior=self.log_prior[index],
            log_prior_of_next_token=self._get_token_log_prior(token_range.stop),
            log_prior_of_second_next_token=self._get_token_log_prior(token_range.stop + 1),
            log_prior_of_previous_token=self._get_token_log_prior(token_range.start - 1),
            tokens=len(token_range),
            letters=len(word),
            zipf=lexicon.get_zipf(word.removesuffix("'s")),
            in_dictionary=lexicon.is_word(word),
            looks_meant=shortlist.typed_score,
            best_spelling_score=shortlist.best_score,
            has_tripled_letter=bool(re.search(r"(.)\1\1", word)),
            capitalised=self.is_capitalized[index],
            in_capitals=len(word) > 1 and span.extract(text.typed).isupper() and not text.typed.isupper(),
            capitalised_share=sum(other_capitals) / len(other_capitals)
            if other_capitals
            else DEFAULT_CAPITALIZED_FRACTION,
            touches_hyphen="-" in text.typed[max(0, span.start - 1) : span.end + 1],
            is_first=index == 0,
            is_last=index == len(text.words) - 1,
            log_words_in_text=math.log(len(text.words)),
            name_score=name_score,
            capitalised_name_score=name_score * self.is_capitalized[index],
            short_name_score=name_score * (len(word) <= MAX_ABBREVIATION_LENGTH),
            misspelling_score=lexicon.compute_misspelling_score(word),
            repetition_prior=REPETITION_SCALE * max([0, *(1 - self.log_prior[repeats] / MIN_REPETITION_LOG_PRIOR)]),
        )

    def _score_first_difference(self, candidate: Candidate) -> tuple[float, float]:
        """Return log P0 of the candidate's token and of the typed token, where the two first differ."""
        if not self.model.causal:
            return 0.0, 0.0
        span, replacement = self.text.get_normalized_edit(candidate)
        preceding = self.text.normalized.text[span.start - 1] if span.start else self.model.affixes.lead
        start, stop = self.token_ranges[candidate.first].start, self.token_ranges[candidate.last].stop
        replacement_ids = self.model.encode_word(" " + replacement if preceding == " " else replacement)
        # Both include the following token, in case one is a prefix of the other.
        intended, typed = replacement_ids + self.tokens.ids[stop : stop + 1], self.tokens.ids[start : stop + 1]
        offset = min(Prefix.similarity(intended, typed), len(intended) - 1, len(typed) - 1)
        prediction = self.output.predictions[start + offset]
        return prediction[intended[offset]], prediction[typed[offset]]

    def _compute_candidate_evidence(self, index: int, candidate: Candidate) -> CandidateEvidence:
        word, option = self.text.words[index], candidate.option
        candidate_log_prior, typed_log_prior = self._score_first_difference(candidate)
        may_be_near_homophone = option.phoneme_edit_count != 0 and lexicon.is_word(word)
        is_near_and_frequent = option.edit_count == 1 and option.zipf > lexicon.get_zipf(word) + 1
        return CandidateEvidence(
            typing_fit=option.typing_fit,
            zipf=option.zipf,
            edits=option.edit_count,
            sounds_same=option.phoneme_edit_count == 0,
            differs_by_apostrophe=word != option.text and word.replace("'", "") == option.text.replace("'", ""),
            differs_by_ending=lexicon.are_inflections(word, option.text),
            splits_word=" " in option.text,
            joins_words=candidate.kind == "join",
            drops_repeat=candidate.kind == "repeat",
            tokens=len(self.model.encode_word(" " + option.text)),
            log_prior_at_fork=candidate_log_prior,
            typed_log_prior_at_fork=typed_log_prior,
            differs_by_one_phoneme=may_be_near_homophone and option.phoneme_edit_count == 1,
            has_same_phonetic_key=may_be_near_homophone and option.has_same_phonetic_key,
            joint_name_score=self._compute_name_score(index) * lexicon.compute_name_score(option.text),
            near_misspelling_score=lexicon.compute_misspelling_score(word) * is_near_and_frequent,
        )

    def analyze(self, shortlists: dict[str, Shortlist]) -> TextAnalysis:
        text, word_count = self.text, len(self.text.words)
        word_evidence = np.zeros((word_count, len(WordEvidence._fields)), np.float32)
        candidate_evidence = np.zeros((word_count, MAX_CANDIDATES, len(CandidateEvidence._fields)), np.float32)
        candidate_tokens = np.full((word_count, MAX_CANDIDATES, KEY_TOKEN_COUNT), NO_TOKEN, np.int32)
        mask = np.zeros((word_count, MAX_CANDIDATES), bool)
        candidates: list[list[Candidate]] = [[] for _ in text.words]
        for index, word in compress(enumerate(text.words), text.is_checkable):
            word_evidence[index] = self._compute_word_evidence(index, shortlists[word])
            candidates[index] = text.generate_candidates(index, shortlists[word])
            for column, candidate in enumerate(candidates[index]):
                ids = self.model.encode_word(" " + candidate.option.text)[:KEY_TOKEN_COUNT]
                candidate_evidence[index, column] = self._compute_candidate_evidence(index, candidate)
                candidate_tokens[index, column, : len(ids)] = ids
                mask[index, column] = True
        states = np.stack(list(map(self._pool_states, self.token_ranges))).clip(-MAX_ACTIVATION, MAX_ACTIVATION)
        arrays = states.astype(np.float16), word_evidence, candidate_evidence, candidate_tokens, mask
        features = Features(*map(torch.from_numpy, arrays))
        return TextAnalysis(text, self.tokens, self.output.log_prior, self.log_prior, candidates, features)


def analyze_texts(model: TextModel, spelling: SpellingModel, typed_texts: Sequence[str]) -> list[TextAnalysis]:
    """Run one forward pass over each text, and extract its features."""
    texts = list(map(Text, typed_texts))
    shortlists = spelling.get_shortlists(word for text in texts for word in compress(text.words, text.is_checkable))
    tokens = [model.tokenize(text.normalized.text) for text in texts]
    analyses = {
        index: _FeatureExtractor(model, texts[index], tokens[index], output).analyze(shortlists)
        for index, output in model.run_forward(tokens)
    }
    return [analyses[index] for index in range(len(texts))]
