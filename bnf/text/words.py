"""Word tokenization with character offsets, and text normalization."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import regex

_RUN = r"[\p{L}\p{N}](?:\p{Cf}*[\p{L}\p{N}\p{M}])*"
"""Letters and digits. An invisible formatting character between two of them, such as a soft hyphen, does not end it."""
_WORD = regex.compile(rf"{_RUN}(?:\p{{Cf}}*['’ʼ]\p{{Cf}}*{_RUN})*")
_INVISIBLE = regex.compile(
    r"(?<=[\p{Latin}'’])\p{Default_Ignorable_Code_Point}+|[\u00ad\u200b\u200e\u200f\u2060\ufeff]"
)
"""Joiners and variation selectors go only after a Latin letter, since emoji and other scripts need them."""
_ADDRESS = regex.compile(
    r"""
      (?i: \b [a-z]+ :// | \b www\. ) \S+           # a web address
    | [\w.+-]* [@\#] \w [\w.-]*                     # an e-mail address, a handle or a tag
    | \b [\w-]+ (?: \. [a-z]{2,}\d? \b )+ (?: /\S* )?  # a bare domain or a file name
    | \b [ruRU] / \w+                               # a subreddit or its user
    | \b [^\W_]+ (?: _ [^\W_]+ )+                   # a name_like_this
    """,
    regex.VERBOSE,
)
_WHITESPACE = regex.compile(r"[\s\p{Cc}\p{Cs}]+")
MIN_KEYWORD_LENGTH = 3
MAX_ACRONYM_LENGTH = 3
"""A longer upper-case word is taken as emphasis."""
_ASCII_PUNCTUATION = str.maketrans({"’": "'", "ʼ": "'", "‘": "'", "“": '"', "”": '"', "…": "..."})


@dataclass(frozen=True)
class Span:
    """A half-open range of character offsets."""

    start: int
    end: int

    @property
    def length(self) -> int:
        """The number of characters."""
        return self.end - self.start

    def extract(self, text: str) -> str:
        """Return the covered substring of `text`."""
        return text[self.start : self.end]

    def overlaps(self, other: "Span") -> bool:
        """Return whether the two spans have a character in common."""
        return self.start < other.end and other.start < self.end


def find_word_spans(text: str) -> list[Span]:
    """Return the span of each word. An apostrophe belongs to its word, and a hyphen separates two words."""
    return [Span(*match.span()) for match in _WORD.finditer(text)]


def find_address_spans(text: str) -> list[Span]:
    """Return the spans of URLs, e-mail addresses, @handles, #tags and file names."""
    return [Span(*match.span()) for match in _ADDRESS.finditer(text)]


def normalize_text(text: str) -> str:
    """Apply NFC, straighten quotes, remove invisible characters, and collapse whitespace, including line breaks."""
    composed = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    return _WHITESPACE.sub(" ", composed.translate(_ASCII_PUNCTUATION))


def normalize_word(word: str) -> str:
    """Return the lookup key of `word`."""
    return normalize_text(word).lower()


def split_words(text: str) -> list[str]:
    """Return the words of `text` as written."""
    return _WORD.findall(text)


def split_normalized_words(text: str) -> list[str]:
    """Return the lookup key of each word of `text`."""
    return [normalize_word(word) for word in split_words(text)]


def find_normalized_words(text: str) -> dict[Span, str]:
    """Return the lookup key of each word of `text`, by its span."""
    return {Span(*match.span()): normalize_word(match[0]) for match in _WORD.finditer(text)}


def match_case(replacement: str, typed: str) -> str:
    """Return `replacement` with the letter case and the apostrophe character of `typed`."""
    if "’" in typed:
        replacement = replacement.replace("'", "’")
    if typed.isupper() and len(typed) > 1:
        return replacement.upper()
    begins_with_pronoun_i = regex.match(r"i\b", replacement)
    if typed[:1].isupper() or begins_with_pronoun_i:
        return replacement[:1].upper() + replacement[1:]
    return replacement


def apply_edits(text: str, edits: Iterable[tuple[Span, str]]) -> str:
    """Apply edits whose spans do not overlap."""
    parts, position = [], 0
    for span, replacement in sorted(edits, key=lambda edit: edit[0].start):
        parts += [text[position : span.start], replacement]
        position = span.end
    return "".join([*parts, text[position:]])


@dataclass(frozen=True)
class NormalizedText:
    """A title as the model receives it. `words[i]` is the span in `text` of the typed title's i-th word."""

    text: str
    words: list[Span]

    @classmethod
    def from_text(cls, title: str) -> "NormalizedText":
        """Normalize `title`. Upper-case words are capitalized, since tokenizers split them into rare tokens."""
        is_upper_case = title.isupper()
        text = ""
        words = []
        position = 0  # The offset in `title` after the previous word.
        for span in find_word_spans(title):
            word = normalize_text(span.extract(title))
            if word.isupper() and (is_upper_case or len(word) > MAX_ACRONYM_LENGTH):
                word = word.capitalize()
            text = (text + normalize_text(title[position : span.start])).lstrip()
            words.append(Span(len(text), len(text) + len(word)))
            text += word
            position = span.end
        return cls((text + normalize_text(title[position:])).strip(), words)


def contains_word(text: str, word: str) -> bool:
    """Return whether `text` contains `word` or an inflection of it."""
    stem = regex.sub(r"('s|s'|(?<=\w\w[^s])s)$", "", normalize_word(word))  # Without a possessive or plural ending.
    return bool(regex.search(rf"\b{regex.escape(stem)}(s|es|d|ed|ing)?\b", normalize_word(text)))


def is_stop_word(word: str) -> bool:
    """Return whether `word`, in any letter case, is in spaCy's stop list or shorter than `MIN_KEYWORD_LENGTH`."""
    from spacy.lang.en.stop_words import STOP_WORDS  # Imported lazily, since spaCy imports PyTorch.

    return len(word) < MIN_KEYWORD_LENGTH or normalize_word(word) in STOP_WORDS
