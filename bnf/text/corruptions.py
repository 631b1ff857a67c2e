"""The two corruption generators of "Back-N-Forth": misspelt nouns and adjectives, and homophone substitution."""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, Literal, get_args

from bnf import limits
from bnf.errors import InputError, ModelError
from bnf.files.tables import read_table
from bnf.text.words import Span, apply_edits, find_normalized_words, find_word_spans, match_case, normalize_word

Kind = Literal["spelling", "confusion"]
Homophones = Mapping[str, Sequence[str]]
MIN_MISSPELT_LENGTH = 5
"""In letters, as in the paper."""


@dataclass(frozen=True)
class Corruption:
    """One inserted error: `word` in `original` has become `replacement` in `corrupted`."""

    original: str
    corrupted: str
    word: str
    replacement: str
    start: int
    """The offset of `replacement` in `corrupted`."""

    @classmethod
    def from_span(cls, title: str, span: Span, replacement: str) -> "Corruption":
        """Replace `span` of `title` by `replacement`, in the original word's letter case."""
        cased = match_case(replacement, span.extract(title))
        return cls(title, apply_edits(title, [(span, cased)]), span.extract(title), cased, span.start)


def group_homophones(pairs: Iterable[Sequence[str]]) -> dict[str, list[str]]:
    """Map each word of `pairs` to its substitutes, in both directions."""
    homophones = defaultdict(set)
    for first, second in (map(normalize_word, pair) for pair in pairs):
        if first != second:
            homophones[first].add(second)
            homophones[second].add(first)
    return {word: sorted(others) for word, others in homophones.items()}


def load_default_pairs() -> list[tuple[str, str]]:
    """Load the shipped list of homophone pairs."""
    text = files("bnf.text").joinpath("sound_alikes.txt").read_text(encoding="utf-8")
    return re.findall(r"(\S+)/(\S+)", text)


def read_pairs(source: str) -> list[tuple[str, str]]:
    """Read a table with the columns `word` and `homophone`, or `pun` and `target`."""
    rows = read_table(source, {"word": ("pun",), "homophone": ("target",)}).warn_and_get_rows()
    return list(zip(rows["word"], rows["homophone"], strict=True))


@cache
def _load_tagger() -> Any:
    import spacy

    try:
        return spacy.load("en_core_web_sm", exclude=["parser", "ner", "lemmatizer"])
    except OSError as error:
        raise ModelError(
            "The tagger is not installed. Run `python -m spacy download en_core_web_sm`, or leave out --tagger."
        ) from error


def triple_letter(word: str, rng: random.Random) -> str:
    """Triple one letter, as in “littllle”."""
    index = rng.randrange(len(word))
    return word[:index] + 2 * word[index] + word[index:]


def drop_letter(word: str, rng: random.Random) -> str:
    """Delete one letter."""
    index = rng.randrange(len(word))
    return word[:index] + word[index + 1 :]


def misspell_word(title: str, rng: random.Random, *, tagger: bool = False) -> Corruption | None:
    """Triple or drop a letter in a word of `MIN_MISSPELT_LENGTH` or more. With `tagger`, in a noun or adjective."""
    spans = [
        span for span in find_word_spans(title) if span.extract(title).isalpha() and span.length >= MIN_MISSPELT_LENGTH
    ]
    if tagger:
        starts = {token.idx for token in _load_tagger()(title) if token.pos_ in ("NOUN", "PROPN", "ADJ")}
        spans = [span for span in spans if span.start in starts]
    if not spans:
        return None
    span = rng.choice(spans)
    edit = rng.choice([triple_letter, drop_letter])
    return Corruption.from_span(title, span, edit(span.extract(title).lower(), rng))


def swap_homophone(title: str, rng: random.Random, pairs: Homophones | None = None) -> Corruption | None:
    """Replace one word by a homophone from `pairs`."""
    homophones = group_homophones(load_default_pairs()) if pairs is None else pairs
    words = [(span, word) for span, word in find_normalized_words(title).items() if word in homophones]
    if not words:
        return None
    span, word = rng.choice(words)
    return Corruption.from_span(title, span, rng.choice(homophones[word]))


def _apply_corruption(
    title: str, kind: Kind, rng: random.Random, tagger: bool, pairs: Homophones | None
) -> Corruption | None:
    if kind == "spelling":
        return misspell_word(title, rng, tagger=tagger)
    if kind == "confusion":
        return swap_homophone(title, rng, pairs)
    raise InputError(f"The kind must be one of {', '.join(get_args(Kind))}.")


def corrupt_titles(
    titles: Iterable[str], kind: Kind, *, seed: int = 0, tagger: bool = False, pairs: Homophones | None = None
) -> Iterator[Corruption]:
    """Yield a corruption of each title that has a suitable word."""
    rng = random.Random(limits.validate_seed(seed))
    return filter(None, (_apply_corruption(title, kind, rng, tagger, pairs) for title in titles))


def corrupt_title(
    title: str,
    kind: Kind | None = None,
    *,
    seed: int | None = None,
    tagger: bool = False,
    pairs: Homophones | None = None,
) -> Corruption:
    """Insert one error into a title, as the paper does.

    Args:
        title: The clean title.
        kind: "spelling" or "confusion". By default, either kind that the title allows.
        seed: The same seed gives the same error.
        tagger: Misspell only nouns and adjectives. This needs spaCy's `en_core_web_sm`.
        pairs: Each word's sound-alikes, instead of the shipped list.

    Returns:
        The title before and after, with the word that was changed and its offset.

    Raises:
        InputError: An argument cannot be used, or the title has no suitable word.
    """
    limits.validate_text(title, "title", limits.MAX_TITLE_LENGTH)
    rng = random.Random(None if seed is None else limits.validate_seed(seed))
    kinds = get_args(Kind) if kind is None else [kind]
    options = [_apply_corruption(title, one, rng, tagger, pairs) for one in kinds]
    if not any(options):
        raise InputError(
            f"Nothing to corrupt: a misspelling needs a word of {MIN_MISSPELT_LENGTH} letters or more, "
            "and a confusion needs a word from the pair list."
        )
    return rng.choice([option for option in options if option])
