"""Claims as (X, relation, Y) triples that templates extract, and the rule for when two of them conflict.

"X is Y" conflicts with "X is not Y", with "Y is not X" and with "X is not necessarily Y". The last conflicts with
nothing else: "not a kid" and "not necessarily a kid" can both be true, and so can "X is Y" and "not every Y is X".
"""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from bnf.explain.judging.rulebook import Rules, substitute_words
from bnf.explain.judging.tokens import lemmatize, singularize, stem_word, tokenize

_STOP_WORDS = frozenset("a an the all every any both be being to also done".split())
_PRONOUNS = frozenset("he she it they him her them his their its this that there which one someone something".split())
_CONNECTIVES = frozenset(
    "not no never because since if but or either neither nor then so while can could may might must would does do "
    "mean means imply implies necessarily same different , ; type one another other some".split()
)
MAX_SENTENCE_CHARACTERS = 300
"""Templates are not matched against a longer sentence."""
_ARTICLES = ("a", "an", "the")
_CLAUSE_BREAK = re.compile(r"(?: ?, and| and| ?,) ")
_COPULA = re.compile(r"(?:^| )(?:is|are) ")


@dataclass(frozen=True)
class Term:
    """One side of a claim."""

    text: str

    @cached_property
    def lemmas(self) -> tuple[str, ...]:
        """Equal for rewordings of one term."""
        words = self.text.split()
        lemmas = [lemmatize(word) for word in words if word not in _STOP_WORDS]
        if lemmas and len(words) == 2 and words[0] in _ARTICLES:  # "A painting" is a noun, and no form of "paint".
            return (singularize(words[1]),)
        return tuple(lemmas)

    @property
    def is_plural(self) -> bool:
        """Whether its last word is a plural."""
        last = self.text.split()[-1]
        return singularize(last) != last

    @property
    def content(self) -> set[str]:
        """The stems of its content words."""
        return {stem_word(word) for word in self.text.split() if word not in _STOP_WORDS | _PRONOUNS and len(word) > 2}


def _format_topic(x: Term, y: Term) -> str:
    return " / ".join(sorted(" ".join(term.lemmas) for term in (x, y)))


@dataclass(frozen=True)
class Claim:
    """A clause that a template matches."""

    text: str
    x: Term
    relation: str
    y: Term
    copula: str
    """The "is" or "are" that followed X, if one did."""

    @property
    def is_affirmative(self) -> bool:
        """Whether it says that X is Y."""
        return self.relation in ("same", "implies")

    @property
    def is_between_kinds(self) -> bool:
        """As in "A man is a worker"."""
        return all(term.text.startswith(("a ", "an ")) for term in (self.x, self.y))

    @property
    def is_between_nouns(self) -> bool:
        """As in "A man is a worker" or "Men are workers"."""
        return self.is_between_kinds or (self.x.is_plural and self.y.is_plural)

    @cached_property
    def topic(self) -> str:
        """Equal for rewordings of one claim, and for the claims that deny it."""
        return _format_topic(self.x, self.y)

    def is_about(self, premise: str, hypothesis: str = "") -> bool:
        """Return whether the claim shares a word with `premise`, and one term is wholly in it or in `hypothesis`."""
        in_premise = set(map(stem_word, tokenize(premise).split()))
        in_input = in_premise | set(map(stem_word, tokenize(hypothesis).split()))
        sides = self.x.content, self.y.content
        return any(side & in_premise for side in sides) and any(side <= in_input for side in sides)


def _remove_shared_subject(x: str, y: str) -> tuple[str, str]:
    """Reduce two clauses with one subject ("a man is surfing", "he is wet") to their predicates."""
    *subjects_x, predicate_x = _COPULA.split(x)
    *subjects_y, predicate_y = _COPULA.split(y)
    if len(subjects_y) != 1 or len(subjects_x) > 1:
        return x, y
    subject = Term(subjects_y[0])
    is_pronoun = not subject.content
    is_repeated = bool(subjects_x) and subject.lemmas == Term(subjects_x[0]).lemmas
    return (predicate_x, predicate_y) if is_pronoun or is_repeated else (x, y)


def _is_simple(term: Term) -> bool:
    """Return whether `term` has a content word and no logical connective."""
    return bool(term.content) and _CONNECTIVES.isdisjoint(term.text.split())


def _parse_claim(clause: str, rules: Rules) -> Claim | None:
    tokens = tokenize(clause).replace('" ', "").replace(' "', "")
    for template in rules.claims:
        if slots := template.match(tokens):
            x, y = map(Term, _remove_shared_subject(*slots))
            if not (_is_simple(x) and _is_simple(y)) or x.lemmas == y.lemmas:
                return None
            verb = re.search(rf"{re.escape(x.text)} (is|are) ", tokens) if x.text == slots[0] else None
            return Claim(clause, x, template.kind, y, verb[1] if verb else "")
    return None


@lru_cache(maxsize=256)  # Else a model that loops, "a is b and a is b and ...", takes exponential time.
def parse_claims(sentence: str, rules: Rules) -> tuple[Claim, ...]:
    """Parse `sentence` as a conjunction of claims. The result is empty unless templates match all of it."""
    if len(sentence) > MAX_SENTENCE_CHARACTERS:
        return ()
    for boundary in _CLAUSE_BREAK.finditer(sentence):
        first = _parse_claim(sentence[: boundary.start()], rules)
        if first and (rest := parse_claims(sentence[boundary.end() :], rules)):
            return (first, *rest)
    claim = _parse_claim(sentence, rules)
    return (claim,) if claim else ()


def _list_opposites(term: Term, rules: Rules) -> list[Term]:
    return [Term(text) for text in substitute_words(term.text, rules.opposites)]


def list_conflicting_topics(claim: Claim, rules: Rules) -> list[str]:
    """Return the topics of all claims that could conflict with `claim`."""
    return [claim.topic, *(_format_topic(claim.x, opposite) for opposite in _list_opposites(claim.y, rules))]


def _is_denied_by(affirmed: Claim, other: Claim, rules: Rules) -> bool:
    if not affirmed.is_affirmative:
        return False
    if other.is_affirmative:
        opposites = {opposite.lemmas for opposite in _list_opposites(affirmed.y, rules)}
        return affirmed.x.lemmas == other.x.lemmas and other.y.lemmas in opposites
    if affirmed.topic != other.topic:
        return False
    if other.relation == "differs":  # A dog is an animal, and yet not the same as an animal.
        return affirmed.relation == "same"
    if other.relation == "uncertain":
        if affirmed.x.text.startswith("the ") and other.text.lower().startswith(("not all ", "not every ")):
            return False  # "Not all children are boys" leaves open whether these children are.
        return affirmed.relation == "same" or affirmed.x.lemmas == other.x.lemmas
    # "A man is not people" is about number, and does not deny that a man is a person.
    return (affirmed.x.is_plural == affirmed.y.is_plural) == (other.x.is_plural == other.y.is_plural)


def are_conflicting(first: Claim, second: Claim, rules: Rules) -> bool:
    """Return whether the two claims cannot both hold."""
    return _is_denied_by(first, second, rules) or _is_denied_by(second, first, rules)
