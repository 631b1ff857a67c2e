"""The named input features of the inverse. Weight files store these names, so new ones are only appended.

Each is a function of F(x), which includes the text's tokens as well as the hidden states. Log-probabilities are in
nats, and are zero under an encoder.
"""

from typing import NamedTuple


class WordEvidence(NamedTuple):
    """Features of the typed word."""

    log_prior: float
    log_prior_of_next_token: float
    log_prior_of_second_next_token: float
    log_prior_of_previous_token: float
    tokens: int
    letters: int
    zipf: float
    in_dictionary: bool
    looks_meant: float
    best_spelling_score: float
    """The spelling model's scores for the typed word and for its best candidate."""
    has_tripled_letter: bool
    capitalised: bool
    in_capitals: bool
    capitalised_share: float
    """The capitalized fraction of the other words, excluding the first. In title case, a capital is uninformative."""
    touches_hyphen: bool
    is_first: bool
    is_last: bool
    log_words_in_text: float
    name_score: float
    capitalised_name_score: float
    short_name_score: float
    """`lexicon.compute_name_score` plus a bonus after an honorific: alone, if capitalized, and if short."""
    misspelling_score: float
    """See `lexicon.compute_misspelling_score`."""
    repetition_prior: float
    """If an adjacent word is the same, the rescaled, clamped log P0 of the second copy. It is high for "had had"."""


class CandidateEvidence(NamedTuple):
    """Features of one candidate."""

    typing_fit: float
    """The spelling model's log P(typed | candidate)."""
    zipf: float
    edits: int
    sounds_same: bool
    differs_by_apostrophe: bool
    differs_by_ending: bool
    splits_word: bool
    joins_words: bool
    drops_repeat: bool
    tokens: int
    log_prior_at_fork: float
    typed_log_prior_at_fork: float
    """log P0 of the candidate's token and of the typed token, at the first position where they differ."""
    differs_by_one_phoneme: bool
    has_same_phonetic_key: bool
    """Both are set only for a dictionary word and a near-homophone of it."""
    joint_name_score: float
    """The product of both words' name scores, which is high for "Sara" and "Sarah"."""
    near_misspelling_score: float
    """The word's `misspelling_score`, if the candidate is one edit away and over ten times as frequent."""


class ContextEvidence(NamedTuple):
    """Features from rescoring the text with the candidate substituted. A gain is an increase in log P0."""

    was_reread: bool
    gain_at_word: float
    gain_after_word: float
    bounded_gain: float
    """The tanh of the scaled total gain."""
    best_gain_nearby: float
    """The highest total gain of a nearby word's candidates, since one error lowers its neighbours' probability."""


def get_evidence_names() -> dict[str, list[str]]:
    """Return the feature names as weight files store them."""
    groups = {"word": WordEvidence._fields, "candidate": CandidateEvidence._fields, "context": ContextEvidence._fields}
    return {group: list(names) for group, names in groups.items()}
