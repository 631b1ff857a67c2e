"""A dictionary spell checker, the baseline with which a study compares the title check."""

from bnf.text import lexicon
from bnf.text.neighbours import find_neighbours
from bnf.text.words import find_normalized_words, match_case
from bnf.title.results import Word

MAX_SUGGESTIONS = 3


def _rank_neighbours(word: str) -> list[str]:
    """Return the dictionary words near `word`, by edit distance and then by frequency."""
    [neighbours] = find_neighbours([word])
    return sorted(neighbours, key=lambda other: (lexicon.compute_edit_distance(word, other), -lexicon.get_zipf(other)))


def find_misspellings(text: str) -> list[Word]:
    """Return each word of `text` that is not in the dictionary, with suggestions."""
    flagged = []
    for span, word in find_normalized_words(text).items():
        typed = span.extract(text)
        if word.replace("'", "").isalpha() and not lexicon.is_word(word):
            suggestions = [match_case(other, typed) for other in _rank_neighbours(word)[:MAX_SUGGESTIONS]]
            flagged.append(Word(typed, span.start, span.end, itr=0.0, flagged=True, suggestions=suggestions))
    return flagged
