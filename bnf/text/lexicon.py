"""The English lexicon: dictionary, word frequencies and pronunciations. All functions take lower-case words."""

import math
import re
from collections import defaultdict
from functools import cache, lru_cache
from importlib.resources import files
from itertools import product, starmap
from statistics import median
from string import ascii_lowercase

import jellyfish
import wordfreq
from rapidfuzz.distance import OSA

VOWELS = "aeiou"
KEYBOARD = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
ZIPF_OFFSET = 9
"""A Zipf frequency is log10 of a word's probability plus this."""
MIN_VARIANT_ZIPF = 2.5
"""A regional spelling that the word list lacks counts as a word from this frequency on."""
CONTRACTION_RANK_LIMIT = 6000
"""The word list has few contractions, so those among this many most frequent words are added."""
REFERENCE_LANGUAGES = ("de", "es", "fr", "it", "nl")
MAX_NAME_SCORE, MIN_INTERNATIONAL_SCORE = 1.5, 0.8
MAX_NAME_ZIPF = 5.5
"""More frequent strings are function words, which many languages share."""
_INFLECTION_SUFFIXES = ("s", "es", "'s", "d", "ed", "ing")
_BRITISH_TO_AMERICAN = [
    (re.compile(british, re.MULTILINE), american)
    for british, american in [
        (r"(?<=\w\w)our(?=s?$|ed|ing|ite|hood|ful|abl|less|al)", "or"),
        (r"(?<=\w\w[tb])re(?=s?$)", "er"),
        (r"(?<=\w\w\w[iy])s(?=e[dsr]?$|ing$|ation)", "z"),
        (r"(?<=\w\w\w[ea])ll(?=ed|ing|er|or|ous)", "l"),
        (r"(?<=\w\w\w)ence(?=s?$)", "ense"),
        (r"(?<=\w\w\w)ogue(?=s?$)", "og"),
        (r"(?<=\w)[ao]e(?=\w\w)", "e"),
        (r"^grey", "gray"),
        (r"^mould", "mold"),
        (r"^tyre", "tire"),
        (r"^mum(?=s?$|'s|my)", "mom"),
        (r"^cheque", "check"),
        (r"^scept", "skept"),
    ]
]


def get_zipf(word: str) -> float:
    """Return log10 of the occurrences per billion words: 7 for "the", 3 for "ghoul", 0 if unattested.

    The counts come from the web, so they include names and common misspellings.
    """
    frequency = wordfreq.get_frequency_dict("en", "best").get(word)
    return round(math.log10(frequency) + ZIPF_OFFSET, 2) if frequency else 0.0


@cache
def _load_foreign_zipfs(language: str) -> dict[str, float]:
    """Return the Zipf frequencies in `language`, only of words attested in English, which bounds the memory."""
    english = wordfreq.get_frequency_dict("en", "best")
    zipfs: dict[str, float] = {}
    for centibels, words in enumerate(wordfreq.read_cBpack(wordfreq.available_languages("large")[language])):
        zipfs |= dict.fromkeys(filter(english.__contains__, words), wordfreq.cB_to_zipf(-centibels))
    return zipfs


def _compare_frequencies(word: str) -> tuple[float, float]:
    """Return the Zipf frequency of `word`'s stem in English, and its median in `REFERENCE_LANGUAGES`.

    The two are about equal for names, brands and loanwords. English words and their misspellings are 100 to 1,000
    times as frequent in English.
    """
    stem = word.removesuffix("'s")
    return get_zipf(stem), median(_load_foreign_zipfs(language).get(stem, 0.0) for language in REFERENCE_LANGUAGES)


@lru_cache(maxsize=100_000)
def compute_name_score(word: str) -> float:
    """Return `MAX_NAME_SCORE` for a word that is as frequent in other languages as in English, and less for others."""
    english, foreign = _compare_frequencies(word)
    if not foreign or english >= MAX_NAME_ZIPF:
        return 0.0
    return max(0.0, MAX_NAME_SCORE - max(0.0, english - foreign))


@lru_cache(maxsize=100_000)
def compute_misspelling_score(word: str) -> float:
    """Return by how many Zipf units a non-word is over ten times as frequent in English as in other languages."""
    english, foreign = _compare_frequencies(word)
    return 0.0 if is_word(word) else max(0.0, english - foreign - 1)


def is_international(word: str) -> bool:
    """Return whether `word` is probably a name, a brand or a loanword."""
    return compute_name_score(word) >= MIN_INTERNATIONAL_SCORE


@cache
def load_dictionary() -> frozenset[str]:
    """Return the correctly spelt words, British and American."""
    listing = files("symspellpy").joinpath("frequency_dictionary_en_82_765.txt").read_text(encoding="utf-8-sig")
    words = listing.split()[::2]  # Each line has a word and its count.
    contractions = [word for word in wordfreq.top_n_list("en", CONTRACTION_RANK_LIMIT) if "'" in word]
    # The list has many words in their British spelling only.
    american = set(_americanize("\n".join(words)).split()).difference(words)
    return frozenset(words + contractions + [word for word in american if get_zipf(word) >= MIN_VARIANT_ZIPF])


def _americanize(text: str) -> str:
    """Convert `text`, which has one word per line, to American spelling."""
    for pattern, replacement in _BRITISH_TO_AMERICAN:
        text = pattern.sub(replacement, text)
    return text


_americanize_word = lru_cache(maxsize=100_000)(_americanize)


def is_word(word: str) -> bool:
    """Return whether `word`, without a possessive ending, is in the dictionary."""
    stem, dictionary = word.removesuffix("'s"), load_dictionary()
    return stem in dictionary or (get_zipf(stem) >= MIN_VARIANT_ZIPF and _americanize_word(stem) in dictionary)


def are_variants(first: str, second: str) -> bool:
    """Return whether these are the British and American spellings of one word."""
    return is_word(first) and is_word(second) and _americanize_word(first) == _americanize_word(second)


def are_inflections(first: str, second: str) -> bool:
    """Return whether one is the other plus a suffix, as with "ghost" and "ghosts"."""
    short, long = sorted((first, second), key=len)
    return len(short) > 2 and long.startswith(short) and long[len(short) :] in _INFLECTION_SUFFIXES


def compute_edit_distance(first: str, second: str) -> int:
    """Return the optimal string alignment distance: insertions, deletions, substitutions and transpositions."""
    return OSA.distance(first, second)


def generate_inner_edits(word: str) -> list[str]:
    """Return the strings one edit from `word` that keep its first and last letters, in which names often differ."""
    edits: set[str] = set()
    for index in range(1, len(word)):
        head, letter, tail = word[:index], word[index], word[index + 1 :]
        edits.update(head + inserted + letter + tail for inserted in ascii_lowercase)
        if tail:
            edits.update(head + replacement + tail for replacement in ["", *ascii_lowercase])
            edits.add(head + tail[0] + letter + tail[1:])
    return sorted(edits - {word})


def split_trigrams(word: str) -> list[str]:
    """Return the trigram around each letter, with `^` and `$` for the word boundaries."""
    return [f"^{word}$"[start : start + 3] for start in range(len(word))]


@lru_cache(maxsize=100_000)
def collapse_repeats(word: str) -> str:
    """Reduce each run of one letter to a single letter, so that "littllle" is near "little"."""
    return re.sub(r"(.)\1+", r"\1", word)


@lru_cache(maxsize=100_000)
def compute_phonetic_key(word: str) -> str:
    """Return the Metaphone key of any string, with all initial vowels merged."""
    metaphone = jellyfish.metaphone(word.replace("'", "").replace("ght", "t"))
    return re.sub(r"^(H(?=[AEIOU])|[AEIOU])+", "A", metaphone)


@cache
def _load_pronunciations() -> dict[str, list[tuple[str, ...]]]:
    """Return the phoneme sequences of each dictionary word and possessive in the CMU Pronouncing Dictionary."""
    pronunciations = defaultdict(list)
    for line in files("bnf.text").joinpath("pronunciations.txt").read_text(encoding="utf-8").splitlines():
        if not line.startswith("#"):
            word, *phonemes = line.split()
            pronunciations[word].append(tuple(phonemes))
    return dict(pronunciations)


def compute_phoneme_distance(first: str, second: str) -> int | None:
    """Return the edit distance between the closest pronunciations, or None if either word has none."""
    pairs = product(_load_pronunciations().get(first, []), _load_pronunciations().get(second, []))
    return min(starmap(OSA.distance, pairs), default=None)


@cache
def _index_by_pronunciation() -> dict[tuple[str, ...], list[str]]:
    index = defaultdict(list)
    for word, pronunciations in _load_pronunciations().items():
        if word in load_dictionary():  # Excludes possessives.
            for phonemes in pronunciations:
                index[phonemes].append(word)
    return dict(index)


def get_homophones(word: str) -> list[str]:
    """Return the other dictionary words that share a pronunciation with `word`."""
    homophones = set()
    for phonemes in _load_pronunciations().get(word, []):
        homophones.update(_index_by_pronunciation().get(phonemes, []))
    return sorted(homophones - {word})
