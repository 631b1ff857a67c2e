"""Synthetic typing errors, which need no corpus of human errors.

The word-level functions take a lower-case word of at least two letters. The text-level functions return None if
`text` has no suitable word.
"""

import random
import re
import zlib
from itertools import pairwise
from string import ascii_lowercase

from bnf.text import lexicon
from bnf.text.corruptions import Corruption, drop_letter, triple_letter
from bnf.text.words import Span, find_normalized_words, find_word_spans, normalize_word

Pair = tuple[str, str]

MAX_ATTEMPTS = 8
"""Random draws per text, since a draw often gives no usable error."""
MIN_SPLIT_LENGTH = 6
FREQUENCY_EXPONENT, MAX_WEIGHTED_ZIPF = 0.45, 6
HELD_OUT_MODULUS = 5
MAX_HELD_OUT_ZIPF = 4.5
"""Pairs of words this frequent, such as "there" and "their", are never held out."""
MIN_CONFUSABLE_ZIPF, MAX_CONFUSABLE_EDITS = 2.8, 2
MIN_APOSTROPHE_PAIR_ZIPF = 5
"""Admits "its" and "it's", but not "nations" and "nation's", which are often both correct."""
_GRAPHEME_GROUPS = [
    group.split("/")
    for group in (
        "ie/ei/ee/ea/e ai/ay/a/ei oa/ow/o/ou oo/u/ew/ue i/y er/ar/or/ur/ir/re ance/ence ant/ent able/ible le/el/al "
        "tion/sion/shun ous/us/ious ight/ite ph/f/gh c/k/ck c/s/sc s/z g/j/dg wh/w wr/r kn/n ch/tch ed/t/d x/cks ly/ley"
    ).split()
]
"""Spellings that can stand for the same sound."""


def is_held_out(pair: Pair) -> bool:
    """Return whether `pair` is in the fifth of all word pairs that is reserved for evaluation."""
    first, second = sorted(map(normalize_word, pair))
    is_frequent = min(lexicon.get_zipf(first), lexicon.get_zipf(second)) >= MAX_HELD_OUT_ZIPF
    return not is_frequent and zlib.crc32(f"{first} {second}".encode()) % HELD_OUT_MODULUS == 0


def is_confusable(first: str, second: str) -> bool:
    """Return whether these are similar dictionary words, and neither variants nor inflections of each other."""
    min_zipf = min(lexicon.get_zipf(first), lexicon.get_zipf(second))
    if min_zipf < MIN_CONFUSABLE_ZIPF or not all(lexicon.is_word(word) and len(word) > 1 for word in (first, second)):
        return False
    if lexicon.are_variants(first, second) or lexicon.are_inflections(first, second):
        return False
    if first.replace("'", "") == second.replace("'", ""):
        return min_zipf >= MIN_APOSTROPHE_PAIR_ZIPF
    has_same_key = lexicon.compute_phonetic_key(first) == lexicon.compute_phonetic_key(second)
    return has_same_key or lexicon.compute_edit_distance(first, second) <= MAX_CONFUSABLE_EDITS


def is_training_error(typed: str, intended: str) -> bool:
    """Return whether training may use `typed` as an error for `intended`."""
    if typed == intended or is_held_out((typed, intended)) or lexicon.are_variants(typed, intended):
        return False
    return not (lexicon.is_international(typed) and lexicon.is_international(intended))  # "Sara" and "Sarah".


def get_sampling_weight(word: str) -> float:
    """Return about the square root of the word's frequency, which oversamples rare words."""
    return 10 ** (FREQUENCY_EXPONENT * min(lexicon.get_zipf(word), MAX_WEIGHTED_ZIPF))


def _transpose_letters(word: str, rng: random.Random) -> str:
    index = rng.randrange(len(word) - 1)
    return word[:index] + word[index + 1] + word[index] + word[index + 2 :]


def _toggle_double_letter(word: str, rng: random.Random) -> str:
    if doubles := [match.start() for match in re.finditer(r"(.)\1", word)]:
        index = rng.choice(doubles)
        return word[:index] + word[index + 1 :]
    index = rng.randrange(len(word))
    return word[:index] + word[index] + word[index:]


def _press_adjacent_key(word: str, rng: random.Random) -> str:
    """Substitute an adjacent key, or with probability 1/3 insert it."""
    index = rng.randrange(len(word))
    row = next((row for row in lexicon.KEYBOARD if word[index] in row), ascii_lowercase)
    column = max(row.find(word[index]), 0)
    pressed = rng.choice(row[max(0, column - 1) : column + 2])
    return word[:index] + pressed + rng.choice(["", "", word[index]]) + word[index + 1 :]


def _substitute_vowel(word: str, rng: random.Random) -> str:
    indices = [index for index, letter in enumerate(word) if letter in lexicon.VOWELS]
    if not indices:
        return word
    index = rng.choice(indices)
    return word[:index] + rng.choice(lexicon.VOWELS) + word[index + 1 :]


def _substitute_grapheme(word: str, rng: random.Random) -> str:
    options = [
        (match, group) for group in _GRAPHEME_GROUPS for letters in group for match in re.finditer(letters, word)
    ]
    if not options:
        return word
    # A long match, such as "ance", is rarer than a single vowel and far more likely to be misspelt.
    [(match, group)] = rng.choices(options, [len(match[0]) ** 3 for match, _ in options])
    others = [letters for letters in group if letters != match[0]]
    return word[: match.start()] + rng.choice(others) + word[match.end() :]


_TYPO_WEIGHTS = {
    drop_letter: 7,
    _substitute_grapheme: 4,
    _transpose_letters: 3,
    _toggle_double_letter: 3,
    _press_adjacent_key: 3,
    _substitute_vowel: 2,
    triple_letter: 2,
}


def make_typo(word: str, rng: random.Random) -> str:
    """Apply one random edit. The result may be `word` itself or another dictionary word."""
    [edit] = rng.choices(list(_TYPO_WEIGHTS), list(_TYPO_WEIGHTS.values()))
    return edit(word, rng)


def make_real_word_typo(text: str, rng: random.Random) -> Corruption | None:
    """Make a typo that gives another dictionary word, such as "form" for "from"."""
    words = [(span, word) for span, word in find_normalized_words(text).items() if span.length > 1]
    for span, word in rng.choices(words, k=MAX_ATTEMPTS) if words else []:
        typed = make_typo(word, rng)
        if is_training_error(typed, word) and is_confusable(typed, word):
            return Corruption.from_span(text, span, typed)
    return None


def drop_apostrophe(text: str, rng: random.Random) -> Corruption | None:
    """Write "isnt" for "isn't", or "mothers" for "mother's"."""
    words = [(span, word) for span, word in find_normalized_words(text).items() if "'" in word]
    if not words:
        return None
    span, word = rng.choice(words)
    typed = word.replace("'", "")
    return Corruption.from_span(text, span, typed) if is_training_error(typed, word) else None


def join_words(text: str, rng: random.Random) -> Corruption | None:
    """Delete a space between two words."""
    adjacent = pairwise(find_word_spans(text))
    spans = [Span(left.start, right.end) for left, right in adjacent if text[left.end : right.start] == " "]
    if not spans:
        return None
    span = rng.choice(spans)
    joined = normalize_word(span.extract(text)).replace(" ", "")
    return None if lexicon.is_word(joined) else Corruption.from_span(text, span, joined)


def split_word(text: str, rng: random.Random) -> Corruption | None:
    """Insert a space into a long word, leaving at least two letters on each side."""
    spans = [span for span in find_word_spans(text) if span.length >= MIN_SPLIT_LENGTH and span.extract(text).isalpha()]
    if not spans:
        return None
    span = rng.choice(spans)
    word = span.extract(text)
    index = rng.randrange(2, len(word) - 1)
    return Corruption.from_span(text, span, f"{word[:index]} {word[index:]}")


def repeat_word(text: str, rng: random.Random) -> Corruption | None:
    """Duplicate a word, preferring frequent ones."""
    spans = find_word_spans(text)
    if len(spans) < 2:
        return None
    [span] = rng.choices(spans, [get_sampling_weight(normalize_word(span.extract(text))) for span in spans])
    word = span.extract(text)
    is_sentence_case = span == spans[0] and word != "I" and not text.istitle()
    return Corruption.from_span(text, span, f"{word} {word.lower() if is_sentence_case else word}")
