"""Revision of the writer's context after a person's sentence introduces a new noun or name.

The title and the storyline predate that sentence, and would reintroduce what it replaced. So the sentence replaces
them in the prompt, and `Writer.replan` plans the remaining items from it.
"""

from collections.abc import Callable
from dataclasses import replace
from difflib import SequenceMatcher

from bnf.runtime.concurrency import cache_with_lock
from bnf.story.results import Draft
from bnf.text.words import contains_word, is_stop_word, split_normalized_words

MIN_EDIT_SIMILARITY = 0.3
"""An edit with this word similarity to the model's sentence still has the title's subject."""


@cache_with_lock
def _load_lemma_lookup() -> Callable[[str], dict[str, tuple[str, ...]]]:
    """lemminflect loads its table lazily and without a lock, so concurrent first calls would each load it."""
    import lemminflect  # It imports spaCy, which an unedited story does not need.

    lemminflect.getAllLemmas("story")
    return lemminflect.getAllLemmas


def _is_possible_noun(word: str) -> bool:
    """An unknown word counts as a name."""
    parts_of_speech = _load_lemma_lookup()(word)
    return not is_stop_word(word) and (not parts_of_speech or "NOUN" in parts_of_speech)


def find_diverging_sentences(draft: Draft) -> list[int]:
    """Return the indices of the person's sentences that introduce a noun or a name."""
    indices = []
    for index, original in sorted(draft.originals.items()):
        known = " ".join([draft.title, *draft.storyline[: index + 1], *draft.sentences[:index], original])
        new_words = [word for word in split_normalized_words(draft.sentences[index]) if not contains_word(known, word)]
        if any(map(_is_possible_noun, new_words)):
            indices.append(index)
    return indices


def apply_revisions(draft: Draft) -> Draft:
    """Return `draft` with each diverging sentence as its own item, and the last diverging edit as its title."""
    title, storyline = draft.title, list(draft.storyline)
    for index in find_diverging_sentences(draft):
        storyline[index] = sentence = draft.sentences[index].rstrip(".")
        original_words, words = split_normalized_words(draft.originals[index]), split_normalized_words(sentence)
        if SequenceMatcher(None, original_words, words).ratio() >= MIN_EDIT_SIMILARITY:
            title = sentence
    return replace(draft, title=title, storyline=tuple(storyline))
