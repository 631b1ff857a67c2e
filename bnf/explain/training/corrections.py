"""Training targets for hardening: a majority vote decides each claim, and answers that disagree are corrected.

A correction is always a checkable claim, so that a model trained on them cannot avoid contradictions by abstaining.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from bnf.explain.judging.claims import Claim
from bnf.explain.judging.rulebook import Rules
from bnf.explain.judging.statements import extract_statements
from bnf.explain.judging.tokens import extract_content_words, is_negated, singularize, tokenize
from bnf.explain.probing.grammar import Subject, build_sentence, find_predicate, find_subject
from bnf.explain.results import Answer

HUMAN_VOTE_WEIGHT = 3.0
"""The weight of a human explanation in the training data. The model has one vote for each premise."""
RATIONALIZATION_WEIGHT = 0.1
"""The weight of a rationalization, which counts as a doubt."""
MIN_MAJORITY = 0.75
"""The fraction of votes that affirms a claim between nouns. With less, it is uncertain."""
REFUTATION = "{claim}, so it cannot be otherwise."
"""For a hypothesis that denies the majority's claim. The labeller reads "cannot" as a contradiction."""
_COPULAS = {"implies": "{be}", "uncertain": "{be} not necessarily", "excludes": "{be} not"}
_STANCES = {"same": "implies", "differs": "excludes"}
"""Relations that count as another in a vote."""

QueryFunction = Callable[[Sequence[tuple[str, str]]], list[Answer]]
"""Returns the explainer's answer for each (premise, hypothesis)."""


@dataclass(frozen=True)
class SourcedClaim:
    """A claim, and the question to which the model made it."""

    premise: str
    answer: Answer
    claim: Claim
    is_echo: bool

    @property
    def adds_words(self) -> bool:
        """Whether the hypothesis speaks of something that is in neither the premise nor the claim."""
        known = {
            *extract_content_words(f"{self.premise} {self.claim.text}"),
            "least",
            "one",
        }  # "At least one" adds nothing.
        return not known.issuperset(extract_content_words(self.answer.hypothesis))

    @property
    def is_rationalization(self) -> bool:
        """Whether the claim may only rationalize a label that other words of the hypothesis caused."""
        is_fair_doubt = self.claim.is_between_nouns and self.claim.relation == "uncertain"
        return self.adds_words and not self.claim.is_affirmative and not is_fair_doubt

    def ignores_detail(self, rules: Rules) -> bool:
        """Whether it affirms despite an added detail, as "Running is moving" does for "He is moving at home"."""
        hypothesis, known = tokenize(self.answer.hypothesis), tokenize(self.premise)
        has_detail = any(hypothesis.endswith(detail) and detail not in known for detail in rules.probes.details)
        return has_detail and self.claim.is_affirmative


def extract_sourced_claims(premise: str, answer: Answer, rules: Rules) -> Iterator[SourcedClaim]:
    """Yield the claims in `answer` that a template matches."""
    for statement in extract_statements(answer.explanation, rules):
        if statement.claim:
            yield SourcedClaim(premise, answer, statement.claim, statement.is_echo_of(answer.hypothesis))


def _get_stance(claim: Claim) -> str:
    return _STANCES.get(claim.relation, claim.relation)


def get_vote_key(claim: Claim, premise: str) -> tuple[str, ...]:
    """Return the key under which `claim` is voted on. A claim between nouns or activities has one for all premises."""
    subject = find_subject(claim.x.text)
    if subject and claim.is_between_nouns and len(claim.y.lemmas) == 1 and " and " not in claim.x.text:
        return singularize(subject.noun), claim.y.lemmas[0]
    are_activities = all(re.match(r"\w+ing\b", term.text) for term in (claim.x, claim.y))
    return (claim.topic,) if are_activities else (claim.topic, "", premise)


class MajorityVote:
    """For each vote key, the stance that the model and the human explanations take most often."""

    def __init__(self, claims: Iterable[SourcedClaim], human_claims: Iterable[Claim]) -> None:
        self._votes: dict[tuple[str, ...], dict[str, float]] = defaultdict(partial(defaultdict, float))
        self._wording: dict[tuple[object, ...], str] = {}
        voted = set()
        for one in claims:
            if one.is_echo:  # It shows no belief.
                continue
            claim, key = one.claim, get_vote_key(one.claim, one.premise)
            self._wording.setdefault((claim.x, _get_stance(claim), claim.y), claim.text)
            stance, weight = (
                ("uncertain", RATIONALIZATION_WEIGHT) if one.is_rationalization else (_get_stance(claim), 1.0)
            )
            ballot = (one.premise, key, stance, weight)
            if ballot not in voted:  # A search asks the same thing many times, so a premise has one vote for a stance.
                voted.add(ballot)
                self._votes[key][stance] += weight
        for claim in human_claims:
            if (key := get_vote_key(claim, "")) in self._votes:
                self._votes[key][_get_stance(claim)] += HUMAN_VOTE_WEIGHT

    def get_stance(self, sourced: SourcedClaim) -> str:
        """Return the majority's stance. In a tie it is the model's first, which was for the simplest hypothesis."""
        votes = self._votes.get(get_vote_key(sourced.claim, sourced.premise))
        if not votes:
            return _get_stance(sourced.claim)
        stance = max(votes, key=votes.__getitem__)
        is_disputed = votes[stance] < MIN_MAJORITY * sum(votes.values())
        return "uncertain" if sourced.claim.is_between_nouns and stance == "implies" and is_disputed else stance

    def contradicts(self, sourced: SourcedClaim) -> bool:
        """Return whether the claim and the majority differ in whether they affirm it."""
        return sourced.claim.is_affirmative != (self.get_stance(sourced) == "implies")

    def restate_claim(self, sourced: SourcedClaim) -> str:
        """Return the majority's claim, in the model's own wording if it has ever made it."""
        claim, stance = sourced.claim, self.get_stance(sourced)
        copula = _COPULAS[stance].format(be=claim.copula or ("are" if claim.x.is_plural else "is"))
        own_words = self._wording.get((claim.x, stance, claim.y))
        return build_sentence(tokenize(own_words or f"{claim.x.text} {copula} {claim.y.text}"))


def _build_plain_hypothesis(sourced: SourcedClaim) -> str | None:
    """Restore the premise's noun: "A person is asleep" becomes "The cyclist is asleep"."""
    asked, predicate = find_subject(sourced.answer.hypothesis), find_predicate(sourced.answer.hypothesis)
    meant = find_subject(sourced.claim.x.text)
    if asked and predicate and meant and sourced.claim.y.text.endswith(asked.noun):
        return build_sentence(Subject((meant.noun,)).build_clause(predicate))
    return None


def _doubt_hypothesis(hypothesis: str) -> str | None:
    """Return a doubt of the whole `hypothesis`, such as "The man is not necessarily working at home"."""
    subject, predicate = find_subject(hypothesis.lower().removeprefix("at least ")), find_predicate(hypothesis)
    return build_sentence(subject.build_clause(f"not necessarily {predicate}")) if subject and predicate else None


def correct_explanations(
    incorrect: Sequence[SourcedClaim], vote: MajorityVote, query: QueryFunction, rules: Rules
) -> list[str | None]:
    """Return a corrected explanation for each of `incorrect`, or None where no correction is certain.

    "A cyclist is not a person" is a wrong reason for a label that may be right. The right reason is the one that the
    model gives when the hypothesis uses the premise's own noun, so it is queried with that.
    """
    plain = {
        sourced: (sourced.premise, hypothesis)
        for sourced in incorrect
        if (hypothesis := _build_plain_hypothesis(sourced))
    }
    plain_answers = dict(zip(plain, query(list(plain.values())), strict=True))

    def correct_claim(sourced: SourcedClaim) -> str | None:
        hypothesis = sourced.answer.hypothesis
        if is_negated(hypothesis) and not sourced.claim.is_affirmative:
            return REFUTATION.format(claim=vote.restate_claim(sourced).removesuffix("."))
        if is_negated(hypothesis) and vote.get_stance(sourced) != "uncertain":
            return None  # The majority's denial would be an echo.
        if sourced.ignores_detail(rules) and not vote.contradicts(sourced):
            return _doubt_hypothesis(hypothesis)
        if sourced.claim.is_affirmative or not sourced.adds_words:
            return vote.restate_claim(sourced)
        if sourced not in plain_answers:
            return _doubt_hypothesis(hypothesis)
        answer = plain_answers[sourced]
        if answer.label == "entailment":
            return vote.restate_claim(sourced)
        claims = list(extract_sourced_claims(sourced.premise, answer, rules))
        return answer.explanation if claims and not any(map(vote.contradicts, claims)) else None

    return list(map(correct_claim, incorrect))
