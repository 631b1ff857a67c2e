"""Constrained decoding for the tuned writers: a repetition penalty, the outline's grammar, and forced prefixes."""

from itertools import product

import numpy as np
from scipy.special import softmax

from bnf.runtime.engines.generation import Logits
from bnf.story.prompts import OutlinePrompts
from bnf.text.words import normalize_text
from bnf.title.model import StoryModel

MIN_EVENT_WORDS = 3
"""A shorter storyline item names a topic, not an event."""
MAX_VERBS = 5
"""Each possible verb doubles the number of prefixes."""
_PAST_AUXILIARIES = {
    "am": "was",
    "is": "was",
    "are": "were",
    "isn't": "wasn't",
    "aren't": "weren't",
    "don't": "didn't",
    "doesn't": "didn't",
    "can": "could",
    "can't": "couldn't",
    "cannot": "could not",
    "will": "would",
    "won't": "wouldn't",
}


class RepetitionPenalty:
    """The DRY ("don't repeat yourself") sampler. It penalizes only a word's first token, so no name is respelt."""

    NATS_PER_TOKEN = 1.5

    def __init__(self, model: StoryModel) -> None:
        self._is_word_start = np.isfinite(model.build_logit_mask(r" \p{L}+"))

    def apply(self, tokens: list[int], logits: Logits) -> None:
        """Lower the logit of each word that has already followed a suffix of `tokens`, by that suffix's length."""
        max_lengths: dict[int, int] = {}
        for index, token in enumerate(tokens):
            length = 0
            while length < index and tokens[index - length - 1] == tokens[-length - 1]:
                length += 1
            if length > max_lengths.get(token, 1) and self._is_word_start[token]:
                max_lengths[token] = length
        for token, length in max_lengths.items():
            logits[token] -= self.NATS_PER_TOKEN * (length - 1)


class OutlinePlanner:
    """Constrains a storyline to one phrase a line, each after its beat. It has the methods of `KeywordPlanner`."""

    MAX_PHRASE_TOKENS = 24
    FIRST_WORD_TEMPERATURE_FACTOR = 2.5
    """The first word usually names the hero, so a higher temperature varies the names without loss of coherence."""
    NAMED_HERO_PROBABILITY = 0.3
    """A first word with this probability is a hero whom the title names, and is sampled normally."""

    def __init__(self, model: StoryModel) -> None:
        self._prompts = OutlinePrompts(model.vocabulary)
        self._phrase_mask = model.build_logit_mask(r"[\p{Latin}0-9 '.\-]+|\n")
        self._repetition_penalty = RepetitionPenalty(model)

    def list_lines(self, item_count: int) -> list[tuple[list[int], int]]:
        """Return the cue and the token limit of each line of a storyline."""
        blank = ("",) * item_count
        return [(self._prompts.encode_cue(blank, index), self.MAX_PHRASE_TOKENS) for index in range(item_count)]

    def process_logits(self, item_count: int, history: list[int], tokens: list[int], logits: Logits) -> None:
        """Mask the `logits` that follow a line's `tokens`, and penalize phrases of the earlier lines in `history`."""
        logits += self._phrase_mask
        if not history and not tokens and softmax(logits).max() < self.NAMED_HERO_PROBABILITY:
            logits /= self.FIRST_WORD_TEMPERATURE_FACTOR
        self._repetition_penalty.apply(history + tokens, logits)

    def parse_items(self, lines: list[str]) -> list[str]:
        """Return the storyline items in `lines`."""
        return lines


def _find_past_tense(word: str) -> str | None:
    """Return the past tense of `word`, or None if it cannot be a verb in the present tense."""
    import lemminflect  # It imports spaCy, which an unedited story does not need.

    if word in _PAST_AUXILIARIES:
        return _PAST_AUXILIARIES[word]
    for lemma in lemminflect.getAllLemmas(word, "VERB").get("VERB", ()):
        forms = lemminflect.getAllInflections(lemma, "VERB")
        if word.islower() and word in (lemma, *forms.get("VBZ", ())) and "VBD" in forms:
            return forms["VBD"][0]
    return None


def list_forced_prefixes(item: str) -> list[str]:
    """Return a typed storyline `item` with each possible verb in either tense. Its sentence must start with one.

    Unconstrained, a small model reverts an unexpected item: "she tells no one" becomes "she told everyone".
    """
    words = normalize_text(item).strip(" .!?").split()
    if len(words) < MIN_EVENT_WORDS:
        return []
    choices, verb_count = [], 0
    for word in words:
        past = _find_past_tense(word) if verb_count < MAX_VERBS else None
        verb_count += past is not None
        choices.append([word, past] if past else [word])
    return [text[0].upper() + text[1:] for text in map(" ".join, product(*choices))]
