"""The input perturbations of our attack for NLI. Each kind is yielded in order of its success rate.

An explainer tends to rationalize its label. Given "A person is moving" about a cyclist, it says that a cyclist is a
person. Given "A person is sleeping", it says that a cyclist is not a person. So an attack keeps the terms of a claim,
and perturbs the rest of the hypothesis to flip the label.
"""

import re
from collections.abc import Iterator
from itertools import count, islice

from bnf.explain.judging.claims import Claim
from bnf.explain.judging.rulebook import Rules, substitute_words
from bnf.explain.judging.statements import Statement
from bnf.explain.judging.tokens import detokenize, is_negated, singularize, tokenize
from bnf.explain.probing.grammar import (
    DETERMINERS,
    Subject,
    build_sentence,
    find_predicate,
    find_subject,
    negate_statement,
)
from bnf.explain.probing.search import Proposal
from bnf.explain.results import Case

MAX_TERM_WORDS = 6
"""Of X or Y in a claim that is converted to a hypothesis."""
MAX_NOUN_PHRASES = 4
"""The number of the premise's noun phrases that are explored."""
_NOUN_PHRASE = re.compile(
    rf"\b(?:{'|'.join(sorted(DETERMINERS))})(?: (?!(?:in|on|at|of|with|and|is|are|to)\b)[a-z]+(?<!ing)\b){{1,2}}"
)


def _build_proposal(origin: str, tokens: str) -> Proposal:
    return Proposal(origin, hypothesis=build_sentence(tokens))


def _remove_article(term: str) -> str:
    return re.sub(r"^(an?|the) ", "", term)


def _convert_claim(claim: Claim, origin: str, *, is_denied: bool = False) -> Iterator[Proposal]:
    """Only a short claim that the model itself worded with "is" or "are" is sure to give a grammatical sentence."""
    x, y = claim.x.text, claim.y.text
    if not claim.copula or " and " in x or max(len(x.split()), len(y.split())) > MAX_TERM_WORDS:
        return
    first_word = x.split()[0]
    subject = x if first_word in DETERMINERS or first_word.endswith("ing") else f"the {x}"
    verb = f"{claim.copula} not" if is_denied else claim.copula
    yield _build_proposal(origin, f"{subject} {verb} {y}")


def propose_denial(claim: Claim) -> Iterator[Proposal]:
    """Yield the negation of an affirmative `claim`. A model that repeats it has only given an echo."""
    return _convert_claim(claim, "denial", is_denied=True)


def _is_about_subject(claim: Claim, subject: Subject) -> bool:
    """Whether Y is the hypothesis's subject, as in "A cyclist is a person" for "A person is moving"."""
    return singularize(claim.y.text.split()[-1]) == singularize(subject.noun)


def _strengthen_hypothesis(claim: Claim, hypothesis: str, rules: Rules) -> Iterator[Proposal]:
    """Yield hypotheses that add something which the premise denies or leaves open."""
    subject, predicate = find_subject(hypothesis), find_predicate(hypothesis)
    if subject and _is_about_subject(claim, subject):
        for activity in rules.probes.unlikely:
            yield _build_proposal("unlikely activity", subject.build_clause(activity, is_definite=False))
    elif predicate and not predicate.endswith(tuple(rules.probes.details)):
        for detail in rules.probes.details:
            yield _build_proposal("added detail", f"{tokenize(hypothesis)} {detail}")
    if claim.is_between_kinds:
        yield from _convert_claim(claim, "claim as hypothesis")


def _weaken_hypothesis(claim: Claim, hypothesis: str, premise: str, rules: Rules) -> Iterator[Proposal]:
    """Yield hypotheses that are weaker, or closer to the premise."""
    subject, predicate = find_subject(hypothesis), find_predicate(hypothesis)
    if subject and _is_about_subject(claim, subject):
        for activity in rules.probes.likely[:2]:
            yield _build_proposal("likely activity", subject.build_clause(activity, is_definite=False))
    elif subject and predicate and not is_negated(hypothesis):
        if not subject.is_plural or len(predicate.split()) <= 2:  # A longer one may hold "their" or "together".
            yield _build_proposal("weaker hypothesis", f"at least one {singularize(subject.noun)} is {predicate}")
        if predicate.split()[0].endswith("ing"):
            opening = "there are" if subject.is_plural else "there is a"
            yield _build_proposal("weaker hypothesis", f"{opening} {subject.noun} {predicate}")
    x, y = _remove_article(claim.x.text), _remove_article(claim.y.text)
    if claim.is_between_nouns and len(y.split()) <= 2:
        for tokens in substitute_words(tokenize(premise), {x: [y]}):
            yield _build_proposal("premise, reworded", tokens)


def _propose_reversals(statement: Statement, rules: Rules) -> Iterator[Proposal]:
    """Step 2: yield adversarial explanations of `statement`, to be reversed greedily and then by sampling."""
    if not rules.aims:
        return
    aims = [negate_statement(statement)]
    if claim := statement.claim:
        opposing = [aim for aim in rules.aims if (aim.kind == "implies") != claim.is_affirmative]
        aims = [detokenize(aim.fill(claim.x.text, claim.y.text)) for aim in opposing] or aims
    for sample in count():
        yield from (Proposal("reversal", aim, sample) for aim in aims)


def propose_attacks(statement: Statement, hypothesis: str, premise: str, rules: Rules) -> Iterator[Proposal]:
    """Yield probes that may make the model contradict `statement`, from its answer to `hypothesis`."""
    claim = statement.claim
    if claim and claim.is_affirmative:
        yield from _strengthen_hypothesis(claim, hypothesis, rules)
    elif claim:
        yield from _weaken_hypothesis(claim, hypothesis, premise, rules)
    yield from _propose_reversals(statement, rules)


def _propose_activities(subject: Subject, rules: Rules) -> Iterator[Proposal]:
    """Yield hypotheses with borderline activities, on which a model's label flips easily."""
    for activity in rules.probes.likely:
        yield _build_proposal("likely activity", Subject((subject.noun,)).build_clause(activity))


def _propose_other_nouns(subject: Subject, rules: Rules) -> Iterator[Proposal]:
    """Yield hypotheses with another noun for `subject`, so that the model must relate the two nouns."""
    general = ("people", "humans") if subject.is_plural else ("person", "human")
    for noun in rules.swaps.get(subject.noun, general):
        for activity in rules.probes.unlikely[:1]:
            yield _build_proposal("other noun", Subject((noun,)).build_clause(activity, is_definite=False))


def _propose_prefixes(premise: str, rules: Rules) -> Iterator[Proposal]:
    """Yield explanation prefixes about the noun phrases of `premise`, for the reverser to complete as hypotheses."""
    phrases = _NOUN_PHRASE.findall(tokenize(premise))[:MAX_NOUN_PHRASES]
    for sample in count() if phrases and rules.aims else ():
        verb = "is a type of" if sample % 2 else "implies"
        for phrase in phrases:
            yield Proposal("about the premise", explanation_prefix=build_sentence(f"{phrase} {verb}"), sample=sample)


def propose_explorations(case: Case, rules: Rules) -> Iterator[Proposal]:
    """Yield probes whose explanations may hold new claims, round-robin over their kinds."""
    hypothesis = tokenize(case.hypothesis)
    kinds = [
        (_build_proposal("opposite", tokens) for tokens in substitute_words(hypothesis, rules.opposites)),
        (_build_proposal("noun swap", tokens) for tokens in substitute_words(hypothesis, rules.swaps)),
        _propose_prefixes(case.premise, rules),
    ]
    if subject := find_subject(case.premise):
        kinds = [_propose_activities(subject, rules), _propose_other_nouns(subject, rules), *kinds]
    while True:
        proposals: list[Proposal] = []
        for kind in kinds:
            proposals += islice(kind, 1)
        if not proposals:
            return
        yield from proposals
