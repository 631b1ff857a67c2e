"""Rule-based segmentation of an explanation into clauses, and into the statements that it makes.

"A violin is an instrument, so the hypothesis is true" makes one statement. Its second half is a verdict on the
hypothesis, which is discarded. "Nothing shows that he is a worker" is a doubt of "he is a worker". The search attacks
statements, and the judge reports them as the contradictory clauses.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from bnf import limits
from bnf.explain.judging.claims import Claim, parse_claims
from bnf.explain.judging.rulebook import Rules
from bnf.explain.judging.tokens import extract_content_words, is_negated, split_sentences

MAX_EXPLANATION_CHARACTERS = 4000
MAX_CLAUSES = 24
"""Both limit how much of one explanation is read, and so bound the cost of judging it."""
_CACHE_SIZE = 50_000


def _compile_pattern(source: str) -> re.Pattern[str]:
    return re.compile(source, re.IGNORECASE)


_CLAUSE_START = r"(?=(?:an?|the|this|that|these|those|it|he|she|they|we|you|i|there|his|her|their|no|nobody|one)\b)"
_CONNECTIVE = _compile_pattern(
    r"(?:,? (?:(?<!just )because(?! of)|given that)\b"
    rf"|(?:, since| since {_CLAUSE_START}(?=.* (?:is|are|has|have|can)\b))(?! \d)|, as {_CLAUSE_START})"
    r"|(?:(?:[,;] (?:and )?|^)(?:so|therefore|thus|hence"
    r"|(?:which|that|this) (?:(?:means|implies|suggests|indicates|shows)(?: that)?|is why))\b,?)"
    rf"|, and (?=(?:\w+ ){{1,3}}(?:is|are) |(?:we|you|i) )|, but "
    r"|[;:] |^(?:however|also|but|and|first|unfortunately),? "
)
_REASON_FIRST = _compile_pattern(
    r"(?:because|since|given that) (?!of\b|\d|then\b)(?P<reason>[^,]+), (?P<conclusion>.+)"
)
_WEAK_CONNECTIVE = _compile_pattern(r"(,? (?:whereas|but) |, (?:and |which |as |though )?)")
_VERDICT = _compile_pattern(
    r"\b(hypothes[ie]s|entail\w*|contradict\w*|(is|it's) neutral|option [a-e]|(the|my|would) answer"
    r"|(the|this|that|both|first|second|two) (statements?|sentences?|claim)"
    r" (is|are) (not )?(true|false|right|wrong|(in)?correct|(in)?consistent|supported|refuted|uncertain)"
    r"|(statements?|sentences?) (holds?|follows?|agree|disagree|conflict|does(n't| not) (hold|follow)))\b"
    r"|^((this|that|it) is (not )?)?(yes|no|maybe|true|false|right|wrong|(in)?correct)\W*$"
)
_REPORTED = _compile_pattern(
    r"^(?:(?:the )?(?:premise|passage|text|context) (?:clearly |explicitly )?"
    r"(?:says|states|mentions|shows|tells us|describes|implies|suggests|indicates)"
    r"(?: that| an? (?:situation|scenario|scene) (?:where|in which))?"
    r"|we (?:can infer|can conclude|know|are told) that|it (?:follows|is true|is clear) that|note that"
    r"|according to the \w+,) "
)
_META_COMMENT = _compile_pattern(r"^the premise (?:is|provides|gives) (?!no\b)")
"""As in "The premise provides a clear description", which states nothing of the scene."""
_RELATIVE_CLAUSE = _compile_pattern(r", which (?:is|are)\b.*")
_EPISTEMIC_VERB = (
    r"(?:say|tell|know|stat|specif|mention|show|indicat|impl|mean|prov|suggest|follow|assum|infer|conclud|confirm|"
    r"determin|establish|guarantee)\w*"
)
_DOUBT = _compile_pattern(
    r"(?:^just because (?P<given>.+?),? (?:it |that )?do(?:es)? ?)?"
    rf"(?:(?:\bnot|n't|cannot|never|impossible to|no way (?:to|of)) (?:necessarily |explicitly |be |really )?"
    rf"(?:{_EPISTEMIC_VERB}|sure|certain|clear)"
    rf"|nothing (?:\w+ ){{0,4}}?{_EPISTEMIC_VERB}|unclear|unknown|uncertain"
    r"|(?:no|not enough|insufficient) (?:evidence|indication|information|proof|mention|sign|reason))"
    r"(?:(?: \w+){0,5}? (?:that|whether|if) |(?= (?:an?|the|he|she|they|it)\b.* (?:is|are|was|were|has|have)\b) )"
    r"(?P<doubted>.+)"
)
_OPEN_QUESTION = _compile_pattern(r"^whether (?P<doubted>.+?) (?:cannot be|can't be|is (?:not|un))")
_HEDGES = [
    (_compile_pattern(hedge), certainty)
    for hedge, certainty in (
        (r"(?: not|n't) (?:necessarily|always)\b", ""),
        (r"\b(?:may or may not|may not|might not|need not|do(?:es)?(?: not|n't) have to)\b", "must"),
        (r"^not (?=all|every)", ""),
    )
]
"""Each hedge, with the replacement that turns the clause into the assertion that it doubts."""
_GUESS = _compile_pattern(r"\b(may|might|could) (also )?be\b|^(perhaps|possibly)\b")
_SMALL_TALK = _compile_pattern(
    r"^(as an ai|sorry|thanks|let's|let me|consider|it depends|no (idea|comment)|(it is |it's )?hard to (say|tell)"
    r"|i(?: am|'m)? (sorry|not|unable|can't|cannot|don't|do not))\b"
)
_VERB_CUE = _compile_pattern(r"\b(is|are|was|were|has|have|had|can|did|does|do|will)(n't|not)?\b|^(he|she|it|they) ")


@dataclass(frozen=True)
class Statement:
    """One clause of an explanation."""

    text: str
    """A substring of the explanation."""
    claim: Claim | None = None
    """Set if a template matches it."""
    doubted: str = ""
    """If it only says that a proposition is unknown: that proposition."""

    @cached_property
    def words(self) -> tuple[str, ...]:
        """Its content words."""
        return extract_content_words(self.doubted or self.text)

    @cached_property
    def is_negative(self) -> bool:
        """Whether it denies or doubts."""
        return bool(self.doubted) or is_negated(self.text)

    def is_echo_of(self, hypothesis: str) -> bool:
        """Return whether it repeats `hypothesis`: it has the same polarity, and no additional content word.

        A relative clause is ignored, such as the end of "The man is asleep, which is a common thing".
        """
        main = _RELATIVE_CLAUSE.sub("", self.doubted or self.text)
        is_negative = bool(self.doubted) or is_negated(main)
        repeats_words = set(extract_content_words(main)) <= set(extract_content_words(hypothesis))
        return repeats_words and is_negative == is_negated(hypothesis) and "?" not in hypothesis


def _find_doubted(clause: str) -> str:
    if match := _DOUBT.search(clause) or _OPEN_QUESTION.search(clause):
        given = match.groupdict().get("given")
        return f"If {given}, {match['doubted']}" if given else match["doubted"]
    for hedge, certainty in _HEDGES:
        if hedge.search(clause):
            return hedge.sub(certainty, clause)
    return ""


def _split_sentence(sentence: str) -> list[str]:
    match = _REASON_FIRST.fullmatch(sentence)
    parts = match.groups() if match else [sentence]
    return [clause.strip(" ,") for part in parts for clause in _CONNECTIVE.split(part)]


def split_clauses(text: str) -> list[str]:
    """Split `text` at sentence ends and at connectives such as "because". Each clause is a substring of `text`."""
    clauses = [
        clause
        for sentence in split_sentences(text[:MAX_EXPLANATION_CHARACTERS])
        for clause in _split_sentence(sentence)
    ]
    return [clause[: limits.MAX_SENTENCE_LENGTH] for clause in clauses if extract_content_words(clause)][:MAX_CLAUSES]


def _split_at_verdicts(clause: str) -> list[str]:
    """Return the segments of `clause` that are not a verdict on the hypothesis."""
    if not _VERDICT.search(clause):
        return [clause]
    segments = [""]
    parts = ["", *_WEAK_CONNECTIVE.split(clause)]  # Connectives and pieces alternate.
    for connective, piece in zip(parts[::2], parts[1::2], strict=True):
        if _VERDICT.search(piece):
            segments.append("")
        else:
            segments[-1] += connective + piece if segments[-1] else piece
    return segments


def remove_verdicts(explanation: str) -> str:
    """Return `explanation` without its verdicts on the hypothesis, such as "so the hypothesis is false"."""
    clauses = split_clauses(explanation)
    if not any(map(_VERDICT.search, clauses)):
        return explanation
    segments = [segment.strip(" ,.") for clause in clauses for segment in _split_at_verdicts(clause)]
    return " ".join(f"{segment[0].upper()}{segment[1:]}." for segment in segments if segment)


def _match_templates(text: str, rules: Rules) -> list[Statement]:
    """Return `text` as claims if templates match all of it, and otherwise an empty list."""
    statements = []
    for claim in parse_claims(text, rules):
        doubted = _find_doubted(claim.text)
        if doubted and claim.is_affirmative:  # "[X] is [Y]" also fits "Nothing shows that the man is a worker".
            return []
        statements.append(Statement(claim.text, claim, doubted))
    return statements


def _parse_clause(clause: str, rules: Rules) -> list[Statement]:
    text = _REPORTED.sub("", clause).strip(" ,")
    doubted = _find_doubted(text)
    min_word_count = 1 if _VERB_CUE.search(text) else 2
    if len(extract_content_words(text)) < min_word_count or text.endswith("?"):
        return []
    if not doubted and any(kind.search(text) for kind in (_GUESS, _SMALL_TALK, _META_COMMENT)):
        return []
    return _match_templates(text, rules) or [Statement(text, None, doubted)]


def _parse_sentence(sentence: str, rules: Rules) -> Iterator[Statement]:
    is_plain = not (_VERDICT.search(sentence) or _REPORTED.search(sentence))
    if is_plain and (matched := _match_templates(sentence, rules)):
        yield from matched
        return
    for clause in _split_sentence(sentence):
        for segment in _split_at_verdicts(clause):
            yield from _parse_clause(segment, rules)


@lru_cache(maxsize=_CACHE_SIZE)
def extract_statements(explanation: str, rules: Rules) -> tuple[Statement, ...]:
    """Return what `explanation` asserts or doubts, without verdicts, guesses and questions."""
    statements: list[Statement] = []
    for sentence in split_sentences(explanation[:MAX_EXPLANATION_CHARACTERS]):
        statements += _parse_sentence(sentence[: limits.MAX_SENTENCE_LENGTH], rules)
    return tuple(statements[:MAX_CLAUSES])
