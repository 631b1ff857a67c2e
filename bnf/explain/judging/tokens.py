"""Sentence splitting, tokenization and lemmatization of explanations, with spaCy and LemmInflect.

There is no tagger, so lemmatization covers only plurals, and a verb's -s and -ing: "men" equals "man", but "cape" is
not "cap". A past form stays unchanged, since "rose", "ground" and "saw" are more often nouns.
"""

import re
import threading
from functools import lru_cache
from itertools import chain
from typing import Any

import lemminflect

from bnf.runtime.concurrency import cache_with_lock

_PLURALS = {"people": "person", "leaves": "leaf"}
"""The lexicon gives "people" and "leave"."""
_PLURALIA_TANTUM = frozenset({"glasses", "shorts", "pants", "woods", "goods"})
"""Plurals whose meaning differs from that of their singular."""
_CACHE_SIZE = 50_000
_CONTRACTIONS = {"n't": "not", "nt": "not", "ca": "can", "wo": "will"}
_NEGATIONS = frozenset("not no never nobody nothing neither none without".split())
_FUNCTION_WORDS = _NEGATIONS | frozenset(
    "a an the this that these those there some any all every both also too very really just "
    "i you he she it we they me him her us them my your his its our their who which what "
    "am is are was were be been being do does did done has have had can could may might must will would should "
    "of to in on at by for from with as and or but so if than then because since "
    "necessarily always type kind form".split()
)
"""Shorter than a list of stop words, which would also drop "empty", "two" and "behind"."""
_TOKENIZER_LOCK = threading.Lock()


def _look_up_lemma(word: str, part_of_speech: str) -> str:
    """Return the lemma, or `word` if it cannot be `part_of_speech`. Rules handle out-of-vocabulary words."""
    lemmas = lemminflect.getAllLemmas(word)
    if not lemmas and word.isalpha() and word.endswith(("s", "ing")):
        lemmas = lemminflect.getAllLemmasOOV(word, part_of_speech)
    return lemmas.get(part_of_speech, (word,))[0]


@lru_cache(maxsize=_CACHE_SIZE)
def singularize(word: str) -> str:
    """Return the singular of a lower-case noun, and any other word unchanged."""
    if word in _PLURALIA_TANTUM:
        return word
    return _PLURALS.get(word) or _look_up_lemma(word, "NOUN")


@lru_cache(maxsize=_CACHE_SIZE)
def lemmatize(word: str) -> str:
    """Return the lemma of a lower-case noun or verb."""
    if word in _PLURALIA_TANTUM or singularize(word) != word:
        return singularize(word)
    return _look_up_lemma(word, "VERB") if word.endswith(("s", "ing")) else word


def stem_word(word: str) -> str:
    """Return a coarser form than the lemma, for matching topics: "paintings" becomes "paint"."""
    return lemmatize(lemmatize(word))


def list_inflections(word: str) -> list[str]:
    """Return `word` and every form of its lemma: for "dogs" also "dog", and for "man" also "men"."""
    forms = lemminflect.getAllInflections(lemmatize(word)).values()
    return list({word, lemmatize(word), *(form for group in forms for form in group)})


@cache_with_lock
def _load_pipeline() -> Any:
    import spacy

    pipeline = spacy.blank("en")
    pipeline.add_pipe("sentencizer")
    return pipeline


def split_sentences(text: str) -> list[str]:
    """Split `text` into sentences. A line break also ends one, as it does in a list."""
    with _TOKENIZER_LOCK:
        lines = [_load_pipeline()(line) for line in text.splitlines()]
    spans = chain.from_iterable(line.sents for line in lines)
    return [span.text.strip() for span in spans if span.text.strip()]


@lru_cache(maxsize=_CACHE_SIZE)
def tokenize(text: str) -> str:
    """Return lower-case tokens separated by single spaces, with "n't" expanded and no final full stop."""
    normalized = " ".join(text.lower().replace("’", "'").split())
    with _TOKENIZER_LOCK:
        tokens = [token.text for token in _load_pipeline().tokenizer(normalized)]
    return " ".join(_CONTRACTIONS.get(token, token) for token in tokens).rstrip(" .")


def detokenize(tokens: str) -> str:
    """Join `tokens` into a capitalized sentence with a full stop."""
    text = re.sub(r" (?=[,.;]|'s\b)", "", tokens).replace("can not", "cannot").replace(" - ", "-")
    return f"{text[:1].upper()}{text[1:]}."


@lru_cache(maxsize=_CACHE_SIZE)
def extract_content_words(text: str) -> tuple[str, ...]:
    """Return the stems of the words and numbers in `text` that are not function words, in order."""
    tokens = tokenize(text).split()
    return tuple(stem_word(token) for token in tokens if token[0].isalnum() and token not in _FUNCTION_WORDS)


def is_negated(text: str) -> bool:
    """Return whether `text` has a negation word."""
    return not _NEGATIONS.isdisjoint(tokenize(text).split())
