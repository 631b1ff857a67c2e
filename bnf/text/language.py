"""Language identification from word and trigram frequencies, which keeps English corrections off other text."""

import re
from collections import Counter
from collections.abc import Container
from functools import cache

import regex
import wordfreq

from bnf.text import lexicon
from bnf.text.neighbours import find_neighbours
from bnf.text.words import find_address_spans, find_normalized_words

LANGUAGES = ("es", "fr", "de", "it", "pt", "nl", "sv", "da", "pl", "cs", "ro", "tr", "id", "fi", "hu", "vi", "fil")
"""The Latin-script languages that a title is compared with. Other scripts need no word list."""
MIN_TRIGRAM_COUNT = 8
"""A trigram is rare if fewer dictionary words contain it."""
MIN_KEY_RUN_FRACTION, MIN_RARE_TRIGRAM_FRACTION = 0.6, 0.45
"""A word is gibberish if this fraction of its trigrams are keyboard runs, or are rare."""
COMMON_ZIPF, ATTESTED_ZIPF = 3, 1.5
"""Above these frequencies, a keyboard run such as "qwerty", and a word with rare trigrams, are accepted."""
CERTAIN_ENGLISH_ZIPF = 4
"""A title whose words all exceed this frequency is not compared with other languages."""
LOANWORD_ZIPF = 2.5
"""Two foreign words with a higher mean frequency in English, such as "deja vu", count as English."""
MIN_FOREIGN_ZIPF_GAIN = 0.9
"""The mean Zipf frequency in another language minus that in English, from which a title is foreign."""
MIN_MISSPELLING_LENGTH = 4
"""Nearly every shorter string is one edit from some word."""


@cache
def _load_english_trigrams() -> frozenset[str]:
    counts = Counter(trigram for word in lexicon.load_dictionary() for trigram in lexicon.split_trigrams(word))
    return frozenset(trigram for trigram, count in counts.items() if count >= MIN_TRIGRAM_COUNT)


def _is_key_run(word: str) -> bool:
    rows = " ".join(lexicon.KEYBOARD)
    inner = lexicon.split_trigrams(word)[1:-1]
    runs = [trigram for trigram in inner if trigram in rows or trigram[::-1] in rows]
    return bool(inner) and len(runs) >= MIN_KEY_RUN_FRACTION * len(inner)


def _has_rare_trigrams(word: str) -> bool:
    trigrams = lexicon.split_trigrams(word)
    rare = [trigram for trigram in trigrams if trigram not in _load_english_trigrams()]
    return len(rare) >= MIN_RARE_TRIGRAM_FRACTION * len(trigrams) or not re.search("[aeiouy]", word)


def _is_near_dictionary_word(word: str) -> bool:
    collapsed = lexicon.collapse_repeats(word)
    if len(collapsed) < MIN_MISSPELLING_LENGTH:
        return False
    [others] = find_neighbours([word])
    return any(lexicon.compute_edit_distance(collapsed, lexicon.collapse_repeats(other)) <= 1 for other in others)


def _is_gibberish(word: str) -> bool:
    """Return whether `word` is in another script, or is neither a word, a name nor a misspelling."""
    if not regex.fullmatch(r"[\p{Latin}'\p{M}]+", word):
        return True
    stem = word.removesuffix("'s")
    if lexicon.is_word(stem) or not stem.isascii():
        return False
    if _is_key_run(stem):
        return lexicon.get_zipf(stem) < COMMON_ZIPF
    return lexicon.get_zipf(stem) <= ATTESTED_ZIPF and _has_rare_trigrams(stem) and not _is_near_dictionary_word(stem)


def _is_foreign(words: list[str]) -> bool:
    """Return whether most of `words` are at least ten times as frequent in one other language."""
    english_zipfs = [lexicon.get_zipf(word) for word in words]
    if len(words) < 2 or min(english_zipfs) > CERTAIN_ENGLISH_ZIPF:
        return False
    if len(words) == 2 and sum(english_zipfs) / 2 > LOANWORD_ZIPF:
        return False
    for language in LANGUAGES:
        foreign_zipfs = [wordfreq.zipf_frequency(word, language, wordlist="small") for word in words]
        gains = [foreign - english for foreign, english in zip(foreign_zipfs, english_zipfs, strict=True)]
        foreign_count = sum(gain >= 1 for gain in gains)
        if foreign_count >= max(2, len(words) / 2) and sum(gains) / len(words) >= MIN_FOREIGN_ZIPF_GAIN:
            return True
    return False


def is_english(title: str, kept_words: Container[str] = ()) -> bool:
    """Return False if `title` has no words, is in another language, or is mostly gibberish. Skip `kept_words`."""
    words, addresses = find_normalized_words(title), find_address_spans(title)
    checked = [
        word
        for span, word in words.items()
        if not (re.search("[0-9]", word) or any(map(span.overlaps, addresses)) or span.extract(title) in kept_words)
    ]
    gibberish_length = sum(len(word) for word in checked if _is_gibberish(word))
    return bool(words) and gibberish_length <= sum(map(len, words.values())) / 2 and not _is_foreign(checked)
