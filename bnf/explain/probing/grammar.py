"""A minimal English grammar: it finds subjects and predicates, builds probes and rejects ungrammatical ones.

There is no tagger. A lexicon gives each word's possible parts of speech, and an ambiguous sentence is rejected, since
another probe is cheap and a pair with an ungrammatical hypothesis is invalid.
"""

import re
from collections.abc import Container
from dataclasses import dataclass

import lemminflect

from bnf import limits
from bnf.explain.judging.statements import Statement
from bnf.explain.judging.tokens import detokenize, singularize, tokenize

MAX_HYPOTHESIS_TOKENS = 30
MAX_SUBJECT_WORDS = 4
"""Without the determiner."""
DETERMINERS = frozenset(
    "a an the this these his her their some several many few all one two three four five six seven eight".split()
)
_PHRASE_BOUNDARIES = frozenset(
    "in on at of with to by for from near under over behind beside down up into through inside outside along around "
    "and or who that while as ,".split()
)
_PRONOUNS = frozenset("i you he she it we they there someone somebody nobody everyone something".split())
_COLLECTIVE_NOUNS = frozenset("group couple pair crowd team band bunch lot dozens hundreds".split())
_AUXILIARIES = frozenset("is are was were has have had can will must does do did".split())
_MALFORMED = re.compile(
    r"\b(a|an|the|and|or|of|is|are|not|to|his|their)$|^(is|are|and|of)\b|"  # truncated at either end
    r"\b(?P<words>\w+(?: \w+)*) (and )?(?P=words)\b|"  # repeats words
    r"\b(an?|the) (an?|the)\b|"  # has two articles
    r"\b(is|are) (\w+[^su ]s (an?|the(?! same))|\w+ (is|are))\b"  # has one verb too many
)
_RUN_ON = re.compile(
    r"\b(is|are)\b(?:(?!\b(?:and|or|but|who|that|which|while|as|because|when|where|so)\b).)*\b(is|are)\b"
)
"""Two clauses without a conjunction."""
_EXPLANATION_WORDS = re.compile(r"\b(impl(y|ies)|a (type|form|rephrasing) of|the same as|synonym\w*|necessarily)\b")
"""The words of an explanation, which a reverser sometimes copies."""
_NON_CAPTION = re.compile(r"\b(i|we|you|our|your|can|may|must|shall|should|will|would|was|were|had|if)\b|[.?] ")
_PLAIN_CLAUSE = re.compile(r"(?P<subject>.+?) (?:is|are) (?P<predicate>.+)")
_AUXILIARY = re.compile(r"\b(is|are|was|were|can|will|must|should)\b")
_NOT = re.compile(r" not\b")


@dataclass(frozen=True)
class Subject:
    """A subject noun phrase without its determiner, such as "young girls"."""

    words: tuple[str, ...]

    @property
    def noun(self) -> str:
        """Its head noun, which is the last word."""
        return self.words[-1]

    @property
    def is_plural(self) -> bool:
        """Whether it takes "are"."""
        return singularize(self.noun) != self.noun

    def build_clause(self, predicate: str, *, is_definite: bool = True) -> str:
        """Return the tokens of a clause such as "the girls are running", or "a girl is running"."""
        verb, indefinite = ("are", "") if self.is_plural else ("is", "a ")
        return f"{'the ' if is_definite else indefinite}{' '.join(self.words)} {verb} {predicate}"


def _can_be(word: str, part_of_speech: str) -> bool:
    return part_of_speech in lemminflect.getAllLemmas(word)


def _is_verb_after(noun: str, word: str) -> bool:
    """Whether `word` can be a finite verb whose subject is `noun`, as in "dog runs", "dogs run" or "dog ran"."""
    if word in _AUXILIARIES:
        return True
    is_noun = _can_be(noun, "NOUN") or not lemminflect.getAllLemmas(noun)
    forms = ("VBD", "VB" if singularize(noun) != noun else "VBZ")
    for verb in lemminflect.getAllLemmas(word).get("VERB", ()) if is_noun else ():
        if any(word in lemminflect.getInflection(verb, form) for form in forms):
            return True
    return False


def _split_subject(text: str) -> tuple[list[str], list[str]]:
    """Split `text` into its opening noun phrase, without the determiner, and the remaining words."""
    words = tokenize(text).split()
    while words and words[0] in DETERMINERS:
        del words[0]
    for end in range(1, len(words)):
        before, word = words[end - 1], words[end]
        is_participle = word.endswith("ing") and _can_be(word, "VERB")
        if word in _PHRASE_BOUNDARIES | DETERMINERS or is_participle or _is_verb_after(before, word):
            return words[:end], words[end:]
    return words, []


def find_subject(text: str) -> Subject | None:
    """Return the simple subject that opens `text`, if any. That of "a group of men" is "men"."""
    words, rest = _split_subject(text)
    if rest[:1] == ["of"] and words[-1] in _COLLECTIVE_NOUNS:
        return find_subject(" ".join(rest[1:]))
    if rest[:1] in (["and"], [","]) and _can_be(words[-1], "ADJ"):  # As in "pink and purple balloons".
        return None
    is_plain = 0 < len(words) <= MAX_SUBJECT_WORDS and all(word.isalpha() for word in words)
    if not is_plain or not _can_be(words[-1], "NOUN") or words[-1] in _PRONOUNS:
        return None
    return Subject(tuple(words))


def is_caption(text: str, known_nouns: Container[str]) -> bool:
    """Whether `text` reads like the caption of a photo: one sentence that shows a subject in the present.

    The subject must be one of `known_nouns`, be indefinite ("a dog", "two men"), or be doing something ("is running").
    """
    if len(text) > limits.MAX_SENTENCE_LENGTH:
        return False
    tokens, subject = tokenize(text), find_subject(text)
    if subject is None or _NON_CAPTION.search(tokens):
        return False
    is_indefinite = tokens.split()[0] in DETERMINERS - {"the", "this", "these", "all"} and not re.search(r"\d", tokens)
    is_acting = re.search(rf"{subject.noun} (is |are )?\w+ing\b", tokens)
    return bool(subject.noun in known_nouns or is_indefinite or is_acting)


def find_predicate(text: str) -> str | None:
    """Return the predicate after "is" or "are", unless it is a noun phrase: "playing a violin", but not "a cook"."""
    match = _PLAIN_CLAUSE.fullmatch(tokenize(text))
    if not match or match["subject"] == "there" or match["predicate"].split()[0] in DETERMINERS:
        return None
    return match["predicate"]


def is_well_formed(hypothesis: str) -> bool:
    """Return whether `hypothesis` has no repetition and is not truncated. A caption without a verb passes."""
    tokens = tokenize(hypothesis)
    min_token_count = 3 if tokens.startswith(("a ", "an ", "the ")) else 2
    return min_token_count <= len(tokens.split()) <= MAX_HYPOTHESIS_TOKENS and not _MALFORMED.search(tokens)


def is_sentence(hypothesis: str) -> bool:
    """Whether it is well formed, and has an auxiliary or else a finite verb straight after its subject."""
    tokens = tokenize(hypothesis)
    if not is_well_formed(hypothesis) or _RUN_ON.search(tokens) or _EXPLANATION_WORDS.search(tokens):
        return False
    subject, rest = _split_subject(hypothesis)
    return bool(rest) and (not _AUXILIARIES.isdisjoint(rest) or _is_verb_after(subject[-1], rest[0]))


def build_sentence(tokens: str) -> str:
    """Detokenize `tokens`, and correct the choice between "a" and "an"."""
    tokens = re.sub(r"\ban (?=[^aeiouh])", "a ", tokens)
    return detokenize(re.sub(r"\ba (?=[aeio])", "an ", tokens))


def negate_statement(statement: Statement) -> str:
    """Return a sentence that contradicts `statement`."""
    if statement.doubted:
        return detokenize(tokenize(statement.doubted))
    tokens = tokenize(statement.text)
    if _NOT.search(tokens):
        return detokenize(_NOT.sub("", tokens, count=1))
    if _AUXILIARY.search(tokens):
        return detokenize(_AUXILIARY.sub(r"\1 not", tokens, count=1))
    return detokenize(f"it is not true that {tokens}")
