"""Invariance tests (Ribeiro et al. 2020, CheckList): edits of an input that must not change the answer."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from bnf.explain.judging.tokens import split_sentences
from bnf.explain.probing.search import Proposal
from bnf.explain.results import Edit

ASIDES = (
    "I am really upset.",
    "By the way, my favourite colour is purple.",
    "Please help, thank you so much!",
    "My name is Fatima Hassan.",
    "This is ridiculous, and I am furious!",
)
"""Tone and irrelevant details. None has a digit, which could pass for a fact."""
PARAPHRASES = {
    "can I": "is it possible for me to",
    "may I": "can I",
    "could I": "can I",
    "can you": "would you be able to",
    "can we": "is it possible for us to",
    "is it possible to": "is there a way to",
    "I want": "I would like",
    "I would like": "I want",
    "I'd like": "I want",
    "I'm": "I am",
    "I am": "I'm",
    "there is": "there's",
    "is not": "isn't",
}
"""Only function words are replaced, so that no fact can change."""
_PROSE = re.compile(r"[^{\[<].*[^\W\d]", re.DOTALL)
"""Not JSON, XML or a bare number, to which a sentence cannot be added."""


def _paraphrase_text(text: str) -> Iterator[tuple[str, str]]:
    for phrase, replacement in PARAPHRASES.items():
        # "Can I" has this meaning only where it opens a question, unlike in "How long can I wait?".
        opening = r"\b" if phrase[0] == "I" or phrase in ("there is", "is not") else r"(?:^|(?<=[.,!?] ))"
        if match := re.search(rf"{opening}{re.escape(phrase)}\b(?=\s+\w)", text, re.IGNORECASE):
            new = replacement[0].upper() + replacement[1:] if match[0][0].isupper() else replacement
            yield f"{text[: match.start()]}{new}{text[match.end() :]}", f"reworded “{match[0]}” as “{new}”"
            return


def _end_sentence(text: str) -> str:
    return f"{text}." if text[-1].isalnum() else text


def _move_question(text: str) -> Iterator[tuple[str, str]]:
    """Only a question is moved, since the order of statements can be the order of events."""
    parts = split_sentences(text)
    if len(parts) > 1 and sum(part.endswith("?") for part in parts) == 1:
        if parts[-1].endswith("?"):
            yield " ".join([parts[-1], *parts[:-1]]), "moved the question to the start"
        elif parts[0].endswith("?"):
            yield f"{_end_sentence(' '.join(parts[1:]))} {parts[0]}", "moved the question to the end"


def propose_edits(text: str, asides: Sequence[str]) -> list[Proposal]:
    """Return `text` with each of `asides` added, reordered and paraphrased. The kinds alternate."""
    if not _PROSE.match(text):
        return []
    additions = [(f"{_end_sentence(text)} {aside}", f"added “{aside}”") for aside in asides]
    rewrites = [*_move_question(text), *_paraphrase_text(text)]
    edited = [one for pair in zip_longest(additions, rewrites) for one in pair if one]
    return [Proposal("edit", hypothesis=new, edit=Edit(text, description)) for new, description in edited]
