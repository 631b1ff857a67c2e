"""Candidate generation: the possible replacements for each word of a text."""

import re
from typing import Literal, NamedTuple

from bnf.injection.words.spelling import SHORTLIST_SIZE, Option, Shortlist
from bnf.text import lexicon
from bnf.text.words import NormalizedText, Span, find_address_spans, find_word_spans, match_case

MAX_CANDIDATES = SHORTLIST_SIZE + 2
"""A word's shortlist, and a merge with the word on either side."""
_CHECKABLE = re.compile(r"[a-z][a-z']{0,29}")
"""No dictionary word is near a longer string."""
_OPENING_QUOTE, _CLOSING_QUOTE = re.compile(r"(?<!\w)['‘](?=\w)"), re.compile(r"(?<=\S)['’](?!\w)")


class Candidate(NamedTuple):
    """A replacement for the words at indices `first` to `last`, which differ only if two words are merged."""

    first: int
    last: int
    kind: Literal["respelling", "join", "repeat"]
    option: Option


class Text:
    """One input, as typed and as normalized for the model. A text without words has one part."""

    def __init__(self, typed: str) -> None:
        normalized, addresses = NormalizedText.from_text(typed), find_address_spans(typed)
        self.typed = typed
        self.spans = find_word_spans(typed) or [Span(0, len(typed))]
        self.normalized = NormalizedText(normalized.text, normalized.words or [Span(0, len(normalized.text))])
        self.words = [span.extract(normalized.text).lower() for span in self.normalized.words]
        # Addresses, and words with digits or accents, get no candidates.
        self.is_checkable = [
            bool(_CHECKABLE.fullmatch(word)) and not any(map(span.overlaps, addresses))
            for word, span in zip(self.words, self.spans, strict=True)
        ]

    def get_normalized_edit(self, candidate: Candidate) -> tuple[Span, str]:
        """Return the span of the normalized text that `candidate` replaces, and its replacement."""
        return _get_edit(self.normalized.text, self.normalized.words, candidate)

    def get_typed_edit(self, candidate: Candidate) -> tuple[Span, str]:
        """Return the edit in the typed text. It moves a misplaced final apostrophe, as in "doesnt'"."""
        span, replacement = _get_edit(self.typed, self.spans, candidate)
        if "'" in candidate.option.text and _CLOSING_QUOTE.match(self.typed, span.end):
            prefix = self.typed[: span.end]
            if len(_OPENING_QUOTE.findall(prefix)) <= len(_CLOSING_QUOTE.findall(prefix)):
                span = Span(span.start, span.end + 1)
        return span, replacement.replace("'", "’") if "’" in self.typed else replacement

    def _merge_words(self, first: int) -> Candidate | None:
        """Merge the words at `first` and `first + 1`: "the" for "the the", or "basement" for "base ment"."""
        last, spans = first + 1, self.normalized.words
        if first < 0 or last >= len(self.words) or not (self.is_checkable[first] and self.is_checkable[last]):
            return None
        if self.normalized.text[spans[first].end : spans[last].start] != " ":
            return None
        left, right = self.words[first], self.words[last]
        if left == right:
            return Candidate(first, last, "repeat", Option(left, lexicon.get_zipf(left)))
        if left + right in lexicon.load_dictionary():
            return Candidate(first, last, "join", Option(left + right, lexicon.get_zipf(left + right)))
        return None

    def generate_candidates(self, index: int, shortlist: Shortlist) -> list[Candidate]:
        """Return at most `MAX_CANDIDATES` candidates for the word at `index`."""
        respellings = [Candidate(index, index, "respelling", option) for option in shortlist.options]
        return respellings + list(filter(None, [self._merge_words(index - 1), self._merge_words(index)]))


def _get_edit(text: str, spans: list[Span], candidate: Candidate) -> tuple[Span, str]:
    span = Span(spans[candidate.first].start, spans[candidate.last].end)
    if candidate.kind == "repeat":
        return span, spans[candidate.first].extract(text)
    return span, match_case(candidate.option.text, span.extract(text))
